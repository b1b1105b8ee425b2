"""One input file to chunks of records, from where an earlier run left off."""

import bz2
import codecs
import gzip
import io
import lzma
import zlib
from collections.abc import Callable, Collection, Iterator
from itertools import islice
from pathlib import PurePath
from typing import IO, Any, Literal

import fastavro
import msgspec
import zstandard

from bayes_stream.formats.reading import tables
from bayes_stream.formats.reading.records import (
    MAX_RECORD_SIZE,
    Chunk,
    InputError,
    Unreadable,
    from_json,
    too_large,
    undecodable,
)
from bayes_stream.formats.reading.values import Conventions

Format = Literal["jsonl", "csv", "tsv", "avro", "parquet"]
FORMATS: dict[str, Format] = {
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
    **dict.fromkeys((".csv", ".tsv"), "csv"),
    ".avro": "avro",
    ".parquet": "parquet",
}
COMPRESSIONS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda file: zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True),
}
SAMPLE = 1000  # records, from which conventions and types are inferred
_BLOCK = 1 << 20
_HEAD = 256
_ROWS_AT_ONCE = 5000


class Reading(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What a job is told about its inputs."""

    format: Format | None = None
    encoding: str = "utf-8"
    decimal: Literal[".", ","] | None = None
    day_first: bool | None = None
    avro_schema: str | None = None  # the schema file of a topic's values, if they are Avro
    avro_prefix: int = 0  # bytes before each value's Avro: 5 under Confluent's framing

    def __post_init__(self) -> None:
        try:
            "".encode(self.encoding)
        except LookupError as error:
            raise ValueError(error) from None


class Position(msgspec.Struct):
    """How far an input has been read, and how to know it again."""

    done: int = 0  # characters of a text, or bytes of a binary file
    checksum: int = 0  # of those
    head: int = 0  # of their start, to tell other files apart quickly
    place: int = 0  # lines or rows
    skipping: bool = False  # within a line that is over the limit
    table: tables.Table | None = None
    conventions: Conventions | None = None


def format_of(name: str) -> Format | None:
    suffixes = PurePath(name.lower()).suffixes
    return next((FORMATS[suffix] for suffix in reversed(suffixes) if suffix in FORMATS), None)


def open_reader(
    name: str, file: IO[bytes], reading: Reading, wanted: Collection[str]
) -> "TextReader | RowReader":
    """`wanted` holds names that a header is likely to have, made `comparable`."""
    kind = format_of(f"_.{reading.format}" if reading.format else name)
    if decompress := COMPRESSIONS.get(PurePath(name.lower()).suffix):
        file = decompress(file)
    if kind in ("avro", "parquet"):
        # Both need to go back, which a pipe or a decompressor cannot.
        rewindable = file if not decompress and file.seekable() else io.BytesIO(file.read())
        return RowReader(name, rewindable, kind, reading)
    return TextReader(name, file, kind, reading, wanted)


def _checksum(text: str, start: int = 0) -> int:
    return zlib.crc32(text.encode(errors="surrogatepass"), start)


def _conventions(reading: Reading, records: list[Any]) -> Conventions:
    values = (value for record in records if type(record) is dict for value in record.values())
    cells = {value for value in values if type(value) is str and not value.isalpha()}
    return Conventions(reading.decimal, reading.day_first).completed_from(cells)


class TextReader:
    """JSON Lines, CSV or TSV that may still be growing."""

    def __init__(
        self, name: str, file: IO[bytes], kind: Any, reading: Reading, wanted: Collection[str]
    ) -> None:
        self.name, self.position = name, Position()
        self._file, self._kind, self._reading, self._wanted = file, kind, reading, wanted
        encoding = codecs.lookup(reading.encoding).name.replace("utf-8-sig", "utf-8")
        decoder = codecs.getincrementaldecoder(encoding.replace("utf-8", "utf-8-sig"))
        self._decoder = io.IncrementalNewlineDecoder(decoder("surrogateescape"), translate=True)
        self._text = self._start = ""  # decoded but not yet done; the file's first characters
        self._ended_line, self._unfinished = True, ""

    def _fill(self, size: int) -> bool:
        """Have so many characters ready. Returns False if the file has no more for now."""
        parts, ready, more = [self._text], len(self._text), True
        while ready < size and more:
            more = bool(data := self._file.read(_BLOCK))
            parts.append(self._decoder.decode(data or b""))  # never final: a file may grow
            ready += len(parts[-1])
        self._text = "".join(parts)
        return more

    def _advance(self, size: int) -> None:
        done, self._text, position = self._text[:size], self._text[size:], self.position
        if position.done < _HEAD:
            self._start += done[: _HEAD - position.done]
            position.head = _checksum(self._start)
        position.done += len(done)
        position.checksum = _checksum(done, position.checksum)
        position.place += done.count("\n")
        self._ended_line = done.endswith("\n") if done else self._ended_line

    def resume(self, old: Position) -> bool:
        """Skip what was read before. Returns False if the file no longer starts that way."""
        for end, expected in (min(old.done, _HEAD), "head"), (old.done, "checksum"):
            while self.position.done < end:
                self._fill(1)
                if not self._text:
                    return False
                self._advance(end - self.position.done)
            if getattr(self.position, expected) != getattr(old, expected):
                return False
        self.position = msgspec.structs.replace(old)
        return True

    def read(self, limit: int, final: bool) -> Chunk | None:
        """Up to `limit` records. Unless the file is `final`, an unfinished last one must wait."""
        size = _BLOCK
        while True:
            more, before = self._fill(size), self.position.done
            overlong = len(self._text) > MAX_RECORD_SIZE + _BLOCK
            if chunk := self._cut(limit, final and not more, overlong):
                return chunk
            if self.position.done == before:
                if not more:
                    return None
                size = len(self._text) + _BLOCK

    def _cut(self, limit: int, final: bool, overlong: bool) -> Chunk | None:
        position = self.position
        *lines, rest = self._text.split("\n")
        if position.skipping:
            self._advance(len(lines[0]) + 1 if lines else len(rest))
            position.skipping = not lines
            return None
        if position.table and not self._ended_line and lines and lines[0].strip():
            reason = "this is the end of a row that had seemed complete, and was read without it"
            return self._chunk(lines[:1], [Unreadable(None, "malformed", reason)], [0], lines[:1])
        if final and not lines and (cut_short := self._decoder.getstate()[0]) and rest:
            return self._reject_unfinished(
                rest, undecodable(rest + cut_short.decode("ascii", "surrogateescape"))
            )
        if overlong and not lines:
            position.skipping = True
            return Chunk(self.name, [too_large(rest)], [position.place + 1])
        if not self._kind and self._text.strip():
            self._kind = "jsonl" if self._text.lstrip().startswith("{") else "csv"
        if not position.done and self._text.count("\0", 0, _HEAD) > 3:
            raise InputError("it is not UTF-8 text; try --encoding utf-16, or name its --format")
        if self._kind == "csv":
            return self._cut_table(
                [*lines, rest] if final and rest and not self._decoder.getstate()[0] else lines,
                limit,
                final,
                overlong,
            )
        return self._cut_json(lines, rest, limit, final)

    def _cut_json(self, lines: list[str], rest: str, limit: int, final: bool) -> Chunk | None:
        if not lines and rest.strip():
            if type(record := from_json(rest)) is dict:
                lines = [rest]
            elif final:
                return self._reject_unfinished(rest, record)
        if self.position.conventions is None and any(map(str.strip, lines)):
            sample = list(map(from_json, lines[:SAMPLE]))
            self.position.conventions = _conventions(self._reading, sample)
        lines = lines[:limit]
        kept = [at for at, line in enumerate(lines) if line and not line.isspace()]
        raws = lines if len(kept) == len(lines) else [lines[at] for at in kept]
        return self._chunk(lines, list(map(from_json, raws)), kept, raws)

    def _reject_unfinished(self, line: str, why: Any) -> Chunk:
        """The line is not counted as read, so it is learnt if it is ever finished."""
        self._text, self._unfinished = "", line
        return Chunk(
            self.name,
            [why or Unreadable(line, "malformed", "it is cut short")],
            [self.position.place + 1],
        )

    def rewind(self) -> None:
        """Take up a last line again that was rejected as unfinished, for the file has grown."""
        self._text, self._unfinished = self._unfinished + self._text, ""

    def _cut_table(self, lines: list[str], limit: int, final: bool, overlong: bool) -> Chunk | None:
        position = self.position
        if position.table is None:
            sure = final or len(lines) >= tables.LINES_TO_LOOK_AT
            if found := tables.find_header(lines, self._wanted, sure):
                position.table = found[0]
                self._chunk(lines[: found[1]], [], [], [])
            return None
        if position.conventions is None and lines:
            sample = [row[2] for row in tables.split_rows(position.table, lines, SAMPLE, final)]
            found_out = _conventions(self._reading, sample)
            usual: Any = "." if position.table.delimiter == "," else None
            position.conventions = Conventions(found_out.decimal or usual, found_out.day_first)
        rows = list(
            tables.split_rows(position.table, lines, 1 if overlong else limit, final or overlong)
        )
        kept = [row for row in rows if row[2] is not None]
        raws = [lines[a] if b == a + 1 else "\n".join(lines[a:b]) for a, b, _ in kept]
        records = [_checked(row[2], raw) for row, raw in zip(kept, raws)]
        return self._chunk(lines[: rows[-1][1] if rows else 0], records, [r[0] for r in kept], raws)

    def _chunk(
        self, lines: list[str], records: list[Any], offsets: list[int], raws: list[str]
    ) -> Chunk | None:
        first, size = self.position.place + 1, sum(map(len, lines)) + len(lines)
        self._advance(size)
        places, conventions = [first + at for at in offsets], self.position.conventions
        return (
            Chunk(self.name, records, places, raws, size, conventions or Conventions())
            if records
            else None
        )


def _checked(record: Any, raw: str) -> Any:
    if len(raw) > MAX_RECORD_SIZE:
        return too_large(raw)
    return record if raw.isascii() or type(record) is Unreadable else undecodable(raw) or record


class RowReader:
    """Avro or Parquet."""

    def __init__(self, name: str, file: IO[bytes], kind: Any, reading: Reading) -> None:
        self.name, self._file, self._reading = name, file, reading
        self.position = Position(*self._fingerprint(1 << 62))
        self._rows = self._avro_rows() if kind == "avro" else self._parquet_rows()
        self._ahead: list[Any] = []

    def _fingerprint(self, size: int) -> tuple[int, int]:
        done = checksum = self._file.seek(0)
        while data := self._file.read(min(_BLOCK, size - done)):
            done, checksum = done + len(data), zlib.crc32(data, checksum)
        self._file.seek(0)
        return done, checksum

    def _avro_rows(self) -> Iterator[Any]:
        yield from fastavro.reader(self._file)

    def _parquet_rows(self) -> Iterator[Any]:
        import pyarrow as pa
        from pyarrow import parquet

        for batch in parquet.ParquetFile(self._file).iter_batches(SAMPLE):
            for index, field in enumerate(batch.schema):
                if pa.types.is_timestamp(field.type):  # Python's times have no nanoseconds
                    times = batch[index].cast(pa.timestamp("us", field.type.tz), safe=False)
                    batch = batch.set_column(index, field.name, times)
            yield from batch.to_pylist()

    def resume(self, old: Position) -> bool:
        if self._fingerprint(old.done) != (old.done, old.checksum):
            return False
        self.position.place = sum(1 for _ in islice(self._rows, old.place))
        self.position.conventions = old.conventions
        return True

    def rewind(self) -> None:
        """Nothing is ever left unfinished."""

    def read(self, limit: int, final: bool) -> Chunk | None:
        position, limit = self.position, min(limit, _ROWS_AT_ONCE)
        self._ahead += islice(self._rows, max(max(limit, SAMPLE) - len(self._ahead), 0))
        position.conventions = position.conventions or _conventions(
            self._reading, self._ahead[:SAMPLE]
        )
        records, self._ahead = self._ahead[:limit], self._ahead[limit:]
        places = range(position.place + 1, position.place + 1 + len(records))
        position.place += len(records)
        texts = (v for r in records if type(r) is dict for v in r.values() if type(v) is str)
        size = sum(map(len, texts)) + 100 * len(records)
        return (
            Chunk(self.name, records, places, None, size, position.conventions) if records else None
        )
