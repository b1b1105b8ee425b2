"""Avro container files, built from blocks that can be joined without decoding them."""

import io
import secrets
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import IO, Any

import fastavro
import msgspec

from bayes_stream.formats import state
from bayes_stream.formats.schemas import Schema
from bayes_stream.formats.storage import Part

FULL_FILE = 4 << 20  # bytes; a smaller output file is extended rather than followed by another
_ROWS_PER_BLOCK = 2048
VERSION_KEY = "bayes_stream.format"
# One marker for all our files. It is not UTF-8, so no user's text can hold it.
_SYNC = b"\xff\xfebayes-stream\xfd\xfc"


class Container:
    """A file is `header` followed by any number of results of `encode`, or parts of a `block`."""

    def __init__(self, schema: Schema, codec: str = "null", **metadata: str) -> None:
        self.schema = schema
        self._schema, self._codec = fastavro.parse_schema(schema), codec
        self._metadata = {VERSION_KEY: str(state.VERSION), **metadata}
        self.header = self._file(())

    def _file(self, rows: Iterable[Mapping[str, Any]]) -> bytes:
        out = io.BytesIO()
        fastavro.writer(
            out,
            self._schema,
            rows,
            self._codec,
            sync_interval=1 << 18,
            metadata=dict(self._metadata),
            sync_marker=_SYNC,
            codec_compression_level=1,
        )
        return out.getvalue()

    def encode(self, rows: Iterable[Mapping[str, Any]]) -> bytes:
        """A refused row spoils fastavro's writer, so each call has its own."""
        return self._file(rows)[len(self.header) :]


def new_name() -> str:
    """For a file that a worker writes. They sort by time."""
    return f"part-{time.time_ns() // 1000}-{secrets.token_hex(4)}.avro"


def encoded(schema: Any, value: Any) -> bytes:
    fastavro.schemaless_writer(out := io.BytesIO(), schema, value)
    return out.getvalue()


def each_encoded(fields: list[Any], rows: Iterable[Mapping[str, Any]]) -> list[bytes]:
    schema = fields and fastavro.parse_schema({"type": "record", "name": "Row", "fields": fields})
    return [encoded(schema, row) for row in rows]


def block(count: int, *rows: Part) -> list[Part]:
    """Rows that are already in Avro's binary encoding, as the parts of an uncompressed block."""
    return [encoded("long", count), encoded("long", sum(map(len, rows))), *rows, _SYNC]


def blocks(rows: memoryview, places: list[int], deflated: bool = False) -> list[Part]:
    """The same for any number of rows, given where each starts and the last ends."""
    parts: list[Part] = []
    for first, stop in pairwise([*range(0, len(places) - 1, _ROWS_PER_BLOCK), len(places) - 1]):
        some = rows[places[first] : places[stop]]
        parts += block(stop - first, zlib.compress(some, 1, -zlib.MAX_WBITS) if deflated else some)
    return parts


def next_block(file: IO[bytes]) -> tuple[int, bytes]:
    """Its count of rows, and their bytes as stored."""
    count, size = (fastavro.schemaless_reader(file, "long") for _ in range(2))
    rows = file.read(size)  # type: ignore[arg-type]
    if file.read(len(_SYNC)) != _SYNC:
        raise EOFError("a block is cut short")
    return count, rows  # type: ignore[return-value]


def header_of(data: bytes) -> bytes:
    return data[: data.index(_SYNC) + len(_SYNC)]


def after_first_marker(data: bytes) -> bytes:
    """The whole blocks in the end of a file."""
    return data.partition(_SYNC)[2]


def whole_blocks(data: bytes) -> bytes:
    """Of a file that may have been cut short."""
    return data[: data.rfind(_SYNC) + len(_SYNC)] if _SYNC in data else b""


def appended(last: bytes, header: bytes, *blocks: Part) -> tuple[list[Part], bool]:
    """A file with these blocks, and whether it is the `last` one made longer. That is so unless it
    is full or has another schema."""
    extends = len(last) < FULL_FILE and last.startswith(header) and last.endswith(_SYNC)
    return [last if extends else header, *blocks], extends


def open_rows(file: IO[bytes], name: str, kind: Any = fastavro.reader) -> Any:
    """fastavro's reader, once the file is known not to be from a newer version."""
    reader = kind(file)
    state.check_version(int(reader.metadata.get(VERSION_KEY, 0)), name)
    return reader


def latest_attempts(read: Any) -> Iterator[dict[str, Any]]:
    """Rows without those that a runner's replay superseded. `read()` gives them all, each time."""
    latest: dict[tuple[str, int], int] | None = None
    for row in read():
        if "attempt" not in row:
            yield row
            continue
        if latest is None:
            latest = {}
            for other in read():
                place = other["key"], other["sequence"]
                latest[place] = max(latest.get(place, 0), other.get("attempt", 0))
        if latest.get(place := (row["key"], row["sequence"])) == row["attempt"]:
            del latest[place]
            yield row


to_json = msgspec.json.Encoder(enc_hook=str).encode
