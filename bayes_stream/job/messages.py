"""Messages' values to records: JSON, or Avro by a schema file or a schema registry."""

import base64
import io
import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import Request, urlopen

import fastavro

from bayes_stream.formats.reading.records import (
    MAX_RECORD_SIZE,
    Chunk,
    InputError,
    Reading,
    Unreadable,
    from_json,
    too_large,
)
from bayes_stream.job.topics import Topic

REGISTRY, REGISTRY_LOGIN = "schema.registry.url", "basic.auth.user.info"
_FRAME = 5  # Confluent's: a zero byte, then the schema's id
_USE_A_REGISTRY = f"add ?{REGISTRY}=URL to the topic's address"


class Decoder:
    def __init__(self, topic: Topic, reading: Reading) -> None:
        path, self._prefix, self._topic = reading.avro_schema, reading.avro_prefix, topic
        self._schema = fastavro.parse_schema(json.loads(Path(path).read_bytes())) if path else None
        self._conventions = reading.conventions
        self._by_id: dict[int, Any] = {}  # a schema, None for JSON, or why there is neither

    def chunk(self, source: str, values: Sequence[bytes | None], offsets: Sequence[int]) -> Chunk:
        records = [self._record(value) for value in values if value is not None]
        places = [offset for offset, value in zip(offsets, values) if value is not None]
        size = sum(len(value or b"") for value in values)
        passed = +Counter(tombstones=len(values) - len(records))
        return Chunk(source, records, places, None, size, self._conventions, passed)

    def _record(self, value: bytes) -> Any:
        if len(value) > MAX_RECORD_SIZE:
            return too_large(value.decode(errors="replace"))
        schema, start = self._schema, self._prefix
        is_framed = value.startswith(b"\0") and len(value) >= _FRAME
        if is_framed and (REGISTRY in self._topic.options or not schema or start == _FRAME):
            schema, start = self._schema_with(int.from_bytes(value[1:_FRAME])), _FRAME
        if schema is None:
            return from_json(value[start:].decode(errors="surrogateescape"))
        if isinstance(schema, ValueError):
            return Unreadable(repr(value), "malformed", str(schema))
        try:
            record = fastavro.schemaless_reader(rest := io.BytesIO(value[start:]), schema, None)
            if rest.read(1):
                raise ValueError("it has more fields")
            return record
        except Exception as error:  # fastavro raises whatever the stray bytes lead to
            reason = f"this does not fit the Avro schema ({error!r}); if that changes, "
            return Unreadable(repr(value), "malformed", reason + _USE_A_REGISTRY)

    def _schema_with(self, id: int) -> Any:
        if id not in self._by_id:
            if REGISTRY in self._topic.options:
                self._by_id[id] = self._registered(id)
            elif self._schema and not self._by_id:  # a file can be only one id's schema
                self._by_id[id] = self._schema
            else:
                return ValueError(f"this was written with schema {id}; {_USE_A_REGISTRY}")
        return self._by_id[id]

    def _registered(self, id: int) -> Any:
        if not (found := self._ask(f"schemas/ids/{id}")):
            return ValueError(f"the schema registry has no schema {id}")
        if (kind := found.get("schemaType", "AVRO")) == "AVRO":
            return self._parsed(found, {})
        return None if kind == "JSON" else ValueError(f"schema {id} is {kind}, not Avro or JSON")

    def _parsed(self, found: Any, named: dict[str, Any]) -> Any:
        for other in found.get("references", ()):
            if other["name"] not in named:
                path = f"subjects/{quote(other['subject'], safe='')}/versions/{other['version']}"
                self._parsed(self._ask(path), named)
        return fastavro.parse_schema(json.loads(found["schema"]), named)

    def _ask(self, path: str) -> Any:
        """A registry that is away stops the job, as the messages may well be good."""
        url = (self._topic.option(REGISTRY) or "").rstrip("/")
        if "@" in url:
            raise InputError(f"give the schema registry's login as {REGISTRY_LOGIN}=env:NAME")
        request = Request(f"{url}/{path}")
        if login := self._topic.option(REGISTRY_LOGIN):
            basic = f"Basic {base64.b64encode(login.encode()).decode()}"
            request.add_unredirected_header("Authorization", basic)
        try:
            with urlopen(request, timeout=30) as reply:
                return json.load(reply)
        except OSError as error:
            if isinstance(error, HTTPError) and b"40403" in error.read():  # its "no such schema"
                return None
            raise InputError(f"cannot ask the schema registry at {url}: {error}") from None
