"""Records as they come from a file or a topic, before their fields mean anything."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import compress
from typing import Any, Literal, NamedTuple

import msgspec

from bayes_stream.formats.reading.values import Conventions

Format = Literal["jsonl", "json", "csv", "tsv", "fasttext", "xlsx", "avro", "parquet"]
MAX_RECORD_SIZE = 4 << 20  # characters, or bytes of a message
MAX_NESTING, MAX_COLUMNS = 100, 10_000
MAX_EXPANSION, _MOST_TIMES = 128 << 20, 100  # past these bytes, by no more than this factor
SAMPLE = 1000  # records, from which conventions and the parts of fields are inferred
UNFINISHED = "the row was unfinished"  # starts a reason; such a row is read again by itself
_KEPT_OF_OVERSIZED = 1 << 16
_NOT_JSON_LINES = "this is not one JSON object on one line"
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


class Reading(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What a job is told about its inputs."""

    format: Format | None = None
    encoding: str = "utf-8"
    columns: list[str] | None = None  # of tables that have no header
    decimal: Literal[".", ","] | None = None
    day_first: bool | None = None
    avro_schema: str | None = None  # the schema file of a topic's values, if they are Avro
    avro_prefix: int = 0  # bytes before each value's Avro: 5 under Confluent's framing

    def __post_init__(self) -> None:
        try:
            "".encode(self.encoding)
        except LookupError as error:
            raise ValueError(error) from None

    @property
    def conventions(self) -> Conventions:
        return Conventions(self.decimal, self.day_first)

    def inferred(self, records: Iterable[Any]) -> Conventions:
        """What it is told, and else what these records show."""
        values = (value for record in records if type(record) is dict for value in record.values())
        cells = {value for value in values if type(value) is str and not value.isalpha()}
        return self.conventions.completed_from(cells)


class Table(msgspec.Struct):
    delimiter: str
    names: list[str]


class Position(msgspec.Struct, omit_defaults=True):
    """How far an input has been read, and how to know it again."""

    done: int = 0  # characters of a text, or bytes of a binary file
    checksum: int = 0  # of those
    head: int = 0  # of their start, to tell other files apart quickly
    place: int = 0  # lines or rows
    skipping: bool = False  # within a line that is over the limit
    table: Table | None = None
    conventions: Conventions | None = None
    kind: str | None = None  # of text
    encoding: str | None = None
    documents: int = 0  # elements of a JSON array
    envelope: str | None = None  # the field of each JSON object that holds the records


class Unreadable(NamedTuple):
    """In place of a record that could not be decoded."""

    raw: str | None  # None if the chunk has it
    code: str
    reason: str


class Chunk(NamedTuple):
    """Consecutive records of one source."""

    source: str
    records: Sequence[Any]
    places: Sequence[Any]  # lines, rows or offsets; or whole places, as text
    raws: Sequence[str] | None = None  # the records as written, if they were text
    size: int = 0  # roughly, in bytes
    conventions: Conventions = Conventions()
    passed: Mapping[str, int] = {}  # what was passed over among them, counted by what it was
    timestamps: Sequence[int] | None = None  # of messages, in microseconds
    reached: Mapping[str, int] = {}  # the next offset, by topic and partition

    @property
    def whole_places(self) -> list[str]:
        return [at if type(at) is str else f"{self.source}:{at}" for at in self.places]

    def only(self, places: Collection[str]) -> Chunk:
        """The records with these whole places."""
        chosen = [place in places for place in self.whole_places]
        parts = self.records, self.places, self.raws or ()
        records, at, raws = (list(compress(part, chosen)) for part in parts)
        size = self.size * len(records) // max(len(chosen), 1)
        return Chunk(self.source, records, at, raws or None, size, self.conventions)

    @classmethod
    def of(cls, records: Sequence[Any], conventions: Conventions | None = None) -> Chunk:
        """Records that came from no place."""
        return cls("", records, [0] * len(records), conventions=conventions or Conventions())


def check_columns(count: int) -> None:
    if count > MAX_COLUMNS:
        raise InputError(f"it has {count:,} fields, and the limit is {MAX_COLUMNS:,}")


def check_expansion(size: int, stored: int) -> None:
    if size > max(MAX_EXPANSION, _MOST_TIMES * stored):
        raise InputError(
            f"it expands to over {MAX_EXPANSION >> 20} MiB, and over {_MOST_TIMES} times its size."
            " If that is right, save it uncompressed."
        )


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


def as_text(record: Any) -> str:
    """A record that did not come as text, for `rejected/`."""
    try:
        return json.dumps(record, ensure_ascii=False, default=str)
    except TypeError, ValueError, RecursionError:
        return f"a {type(record).__name__} that cannot be written as JSON"
