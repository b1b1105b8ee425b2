"""Records as they come from a file or a topic, before their fields mean anything."""

import io
import json
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import fastavro
import msgspec

from bayes_stream.formats.reading.values import Conventions

MAX_RECORD_SIZE = 4 << 20  # characters, or bytes of a message
MAX_NESTING = 100
_KEPT_OF_OVERSIZED = 1 << 16
_NOT_JSON_LINES = "this is not one JSON object on one line; for an array, use jq -c '.[]' first"
_decode = msgspec.json.Decoder().decode


class InputError(ValueError):
    """An input as a whole cannot be read."""


@contextmanager
def blaming(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # decoders raise whatever the stray bytes lead to
        hint = "; is --encoding right?" if isinstance(error, UnicodeError) else ""
        raise InputError(f"cannot read {name}: {str(error) or repr(error)}{hint}") from error


class Unreadable(NamedTuple):
    """In place of a record that could not be decoded."""

    raw: str | None  # None if the chunk has it
    code: str
    reason: str


class Chunk(NamedTuple):
    """Consecutive records of one source."""

    source: str
    records: Sequence[Any]
    places: Sequence[int]  # lines, rows or offsets
    raws: Sequence[str] | None = None  # the records as written, if they were text
    size: int = 0  # roughly, in bytes
    conventions: Conventions = Conventions()

    @classmethod
    def of(cls, records: Sequence[Any], conventions: Conventions | None = None) -> "Chunk":
        """Records that came from no place."""
        return cls("", records, [0] * len(records), conventions=conventions or Conventions())


def comparable(name: Any) -> str:
    """The form in which the names of fields and classes are compared."""
    return unicodedata.normalize("NFC", " ".join(str(name).split()).casefold())


def too_large(raw: str) -> Unreadable:
    reason = f"the record is over the limit of {MAX_RECORD_SIZE >> 20} MiB; only its start is kept"
    return Unreadable(raw[:_KEPT_OF_OVERSIZED], "too_large", reason)


def undecodable(raw: str) -> Unreadable | None:
    """The rejection of a text that holds bytes which its encoding could not decode."""
    try:
        raw.encode()
    except UnicodeEncodeError:
        return Unreadable(raw, "malformed", "this is not UTF-8; name the encoding with --encoding")
    return None


def from_json(line: str) -> Any:
    if len(line) > MAX_RECORD_SIZE:
        return too_large(line)
    try:
        try:
            record = _decode(line)
        except ValueError:
            # Python's own JSON, which many producers write, also has NaN and lone surrogates.
            record = undecodable(line) or json.loads(line.lstrip("\ufeff"), strict=False)
        if ("[" in line or line.rfind("{") > 0) and _is_too_deep(line, record):
            raise RecursionError
    except RecursionError:
        return Unreadable(line, "too_deep", f"the record is nested more than {MAX_NESTING} deep")
    except ValueError as error:
        return Unreadable(line, "malformed", f"{_NOT_JSON_LINES} ({error})")
    if type(record) is dict or type(record) is Unreadable:
        return record
    return Unreadable(line, "malformed", _NOT_JSON_LINES)


def _is_too_deep(line: str, record: Any) -> bool:
    if line.count("{") + line.count("[") <= MAX_NESTING:
        return False
    depth, level = 0, [record]
    while level := [item for item in level if isinstance(item, dict | list)]:
        depth += 1
        level = [
            inner for item in level for inner in (item.values() if type(item) is dict else item)
        ]
    return depth > MAX_NESTING


def from_message(value: bytes | None, schema: Any = None, prefix: int = 0) -> Any:
    """A message's value: JSON, or Avro if a schema is given, after `prefix` bytes of framing."""
    value = value or b""
    if schema is None or len(value) > MAX_RECORD_SIZE:
        return from_json(value.decode(errors="surrogateescape"))
    try:
        return fastavro.schemaless_reader(io.BytesIO(value[prefix:]), schema, None)
    except Exception as error:  # fastavro raises whatever the stray bytes lead to
        return Unreadable(repr(value), "malformed", f"this does not fit the Avro schema: {error!r}")


def as_text(record: Any) -> str:
    """A record that did not come as text, for `rejected/`."""
    try:
        return json.dumps(record, ensure_ascii=False, default=str)
    except (TypeError, ValueError, RecursionError):
        return f"a {type(record).__name__} that cannot be written as JSON"
