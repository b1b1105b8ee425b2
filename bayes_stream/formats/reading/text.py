"""A text file to chunks of records, from where an earlier run left off."""

import codecs
import io
import json
import re
import zlib
from collections.abc import Collection, Mapping
from typing import IO, Any

import msgspec

from bayes_stream.formats.reading import envelopes, tables
from bayes_stream.formats.reading.kinds import foreign_kind, kind_of_text
from bayes_stream.formats.reading.margins import Margins
from bayes_stream.formats.reading.records import (
    MAX_EXPANSION,
    MAX_NESTING,
    MAX_RECORD_SIZE,
    SAMPLE,
    UNFINISHED,
    Chunk,
    InputError,
    Position,
    Reading,
    Table,
    Unreadable,
    from_json,
    too_large,
    undecodable,
)
from bayes_stream.formats.reading.values import Conventions

HEAD = 256
_BLOCK = 1 << 20
_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)")
_BETWEEN_DOCUMENTS = re.compile(r"[\s,\[\]]*")
_BLANK_LINES = re.compile(r"\0+(?=\{)|\s*\n")  # a log truncated under its writer starts with zeros
_next_document = json.JSONDecoder(strict=False).raw_decode


def _checksum(text: str, start: int = 0) -> int:
    return zlib.crc32(text.encode(errors="surrogatepass"), start)


def _from_fasttext(line: str) -> Any:
    record = {"text": _FASTTEXT_LABEL.sub("", line).strip()}
    return _checked(record | {"label": _FASTTEXT_LABEL.findall(line)}, line)


def _checked(record: Any, raw: str) -> Any:
    if len(raw) > MAX_RECORD_SIZE:
        return too_large(raw)
    return record if raw.isascii() or type(record) is Unreadable else undecodable(raw) or record


class TextReader:
    """JSON, CSV, TSV or fastText's lines. A `plain` file, which is no more than that, may grow.

    A file keeps the encoding that it was first read in. A later one serves where that fails.
    """

    def __init__(
        self,
        name: str,
        file: IO[bytes],
        kind: Any,
        reading: Reading,
        wanted: Collection[str],
        plain: bool,
    ) -> None:
        self.name, self.position, self.plain = name, Position(), plain
        self._file, self._kind, self._reading, self._wanted = file, kind, reading, wanted
        self._text = self._start = ""  # decoded but not yet done; the file's first characters
        self._ended_line, self._unfinished, self._margins = True, "", Margins()
        self._decode_as(reading.encoding)

    def _decode_as(self, encoding: str) -> None:
        self.position.encoding = codecs.lookup(encoding).name.replace("utf-8-sig", "utf-8")
        decoder = codecs.getincrementaldecoder(self.position.encoding.replace("utf-8", "utf-8-sig"))
        self._decoder = io.IncrementalNewlineDecoder(decoder("surrogateescape"), translate=True)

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
        if position.done < HEAD:
            self._start += done[: HEAD - position.done]
            position.head = _checksum(self._start)
        position.done += len(done)
        position.checksum = _checksum(done, position.checksum)
        position.place += done.count("\n")
        self._ended_line = done.endswith("\n") if done else self._ended_line

    def resume(self, old: Position) -> bool:
        """Skip what was read before. Returns False if the file no longer starts that way."""
        self._decode_as(old.encoding or self._reading.encoding)
        for end, expected in (min(old.done, HEAD), "head"), (old.done, "checksum"):
            while self.position.done < end:
                self._fill(1)
                if not self._text:
                    return False
                self._advance(end - self.position.done)
            if getattr(self.position, expected) != getattr(old, expected):
                return False
        told = old.conventions and self._reading.conventions.completed_by(old.conventions)
        self.position = msgspec.structs.replace(
            old, encoding=self.position.encoding, conventions=told
        )
        return True

    def read(self, limit: int, final: bool) -> Chunk | None:
        """Up to `limit` records, but not a last one that may be unfinished: see `read_rest`."""
        size, start, is_first = _BLOCK, self.position.done, self.position.conventions is None
        while True:
            more, before = self._fill(size), self.position.done
            overlong = len(self._text) > MAX_RECORD_SIZE + _BLOCK
            if chunk := self._cut(limit, final and not more, overlong):
                return self._unwrapped(chunk, is_first)
            if self.position.done - start > MAX_EXPANSION and not self.plain:
                raise InputError(f"it has over {MAX_EXPANSION >> 20} MiB with no record in them")
            if self.position.done == before:
                if not more:
                    return None
                size = len(self._text) + _BLOCK

    def _unwrapped(self, chunk: Chunk, is_first: bool) -> Chunk:
        position = self.position
        if is_first and chunk.records and position.kind in ("jsonl", "documents"):
            position.envelope = envelopes.list_of_records(chunk.records[0], self._wanted)
        return envelopes.opened(chunk, position.envelope) if position.envelope else chunk

    @property
    def has_rest(self) -> bool:
        position = self.position
        if position.skipping or (
            position.kind == "csv" and not (position.table and self._ended_line)
        ):
            return False
        return bool(self._text.strip(" \t\n,[]" if position.kind == "documents" else None))

    def read_rest(self) -> Chunk | None:
        """The last record, once `read` has no more, if nothing shows that it has ended."""
        position, text = self.position, self._text
        left = text.lstrip(" \t\n,[]") if position.kind == "documents" else text
        if not self.has_rest:
            return None
        if position.table and (lines := text.split("\n"))[:-1]:  # a quote that was never closed
            _, end, _ = next(tables.split_rows(position.table, self._mended(lines), 1, final=True))
            if end < len(lines):
                return self._cut_table(lines[:-1], 1, True, closed=True)
        if cut_short := self._decoder.getstate()[0]:
            why = undecodable(text + cut_short.decode("ascii", "surrogateescape"))
        elif position.kind == "fasttext":
            return self._cut_lines([text], 1)
        elif position.kind == "csv" and position.table:
            lines = self._mended(text.split("\n"))
            _, end, why = next(tables.split_rows(position.table, lines, 1, final=True))
            if end == len(lines) and type(why) is not Unreadable:
                return self._cut_table(text.split("\n"), 1, True, closed=True)
        else:
            why = from_json(left)
        # It is not counted as read, so it is learnt if it is ever finished.
        self._text, self._unfinished = "", text
        cause = why if type(why) is Unreadable else Unreadable(left, "malformed", "it has no end")
        why = cause._replace(reason=f"{UNFINISHED}: {cause.reason}")
        place = position.documents if position.kind == "documents" else position.place
        return Chunk(self.name, [why], [place + 1], [left])

    def rewind(self) -> None:
        """Take up a last line again that was rejected as unfinished, for the file has grown."""
        self._text, self._unfinished = self._unfinished + self._text, ""

    def _cut(self, limit: int, final: bool, overlong: bool) -> Chunk | None:
        position = self.position
        if position.skipping:
            end = self._text.find("\n")
            self._advance(len(self._text) if end < 0 else end + 1)
            position.skipping = end < 0
            return None
        if position.kind != "documents" and (blank := _BLANK_LINES.match(self._text)):
            self._advance(blank.end())
        if not self._settle_kind(final):
            return None
        if position.kind == "documents":
            return self._cut_documents(limit, overlong)
        *lines, rest = self._text.split("\n")
        if not self._ended_line and lines and position.kind != "jsonl":
            reason = f"{UNFINISHED}: this is its end, and it was read without that"
            return self._chunk(lines[:1], [Unreadable(None, "malformed", reason)], [0], lines[:1])
        if overlong and not lines:
            if position.kind == "csv" and not position.table:
                raise InputError(f"its header is over {MAX_RECORD_SIZE >> 20} MiB")
            position.skipping = True
            return Chunk(self.name, [too_large(rest)], [position.place + 1])
        if position.kind == "csv":
            return self._cut_table(lines, limit, final, overlong, rest)
        if (
            not lines
            and position.kind == "jsonl"
            and type(from_json(*self._mended([rest]))) is dict
        ):
            lines = [rest]
        return self._cut_lines(lines, limit)

    def _settle_kind(self, final: bool) -> bool:
        position, opening = self.position, self._text[:_BLOCK]
        if position.kind:
            return True
        if not opening.strip() or not (final or "\n" in opening or len(opening.strip()) > 1):
            return False
        if not position.table and (foreign := foreign_kind(opening)):
            raise InputError(f"it is {foreign}")
        shown = "csv" if position.table else kind_of_text(opening)
        if self._kind == "json":
            position.kind = "documents" if shown == "documents" else "jsonl"
        elif self._kind or shown != "csv" or final or "\n" in opening or len(opening) == _BLOCK:
            position.kind = self._kind or shown
        return bool(position.kind)

    def _mended(self, lines: list[str]) -> list[str]:
        old, new = self.position.encoding or "", self._reading.encoding
        if codecs.lookup(new).name.startswith(old):
            return lines
        return [
            line.encode(old, "surrogateescape").decode(new, "surrogateescape")
            if undecodable(line)
            else line
            for line in lines
        ]

    def _cut_lines(self, lines: list[str], limit: int) -> Chunk | None:
        parse = from_json if self.position.kind == "jsonl" else _from_fasttext
        if self.position.conventions is None and lines:
            self.position.conventions = self._reading.inferred(map(parse, lines[:SAMPLE]))
        mended = self._mended(lines := lines[:limit])
        kept = [at for at, line in enumerate(lines) if line and not line.isspace()]
        raws = mended if len(kept) == len(lines) else [mended[at] for at in kept]
        return self._chunk(lines, list(map(parse, raws)), kept, raws)

    def _cut_documents(self, limit: int, overlong: bool) -> Chunk | None:
        """A place is an element's number, as an array may be all one line."""
        position, ends, raws = self.position, [0], list[str]()
        while len(raws) < max(limit, 0 if position.conventions else SAMPLE):
            start = _BETWEEN_DOCUMENTS.match(self._text, ends[-1]).end()  # type: ignore[union-attr]
            try:
                ends.append(_next_document(self._text, start)[1])
            except (ValueError, RecursionError) as error:
                if not raws:
                    self._explain(error, start, overlong)
                break
            raws.append(self._text[start : ends[-1]])
        if not raws:
            return None
        records = list(map(from_json, raws := self._mended(raws)))
        position.conventions = position.conventions or self._reading.inferred(records)
        count, first = min(limit, len(raws)), position.documents + 1
        position.documents += count
        self._advance(size := ends[count])
        places = range(first, first + count)
        return Chunk(self.name, records[:count], places, raws[:count], size, position.conventions)

    def _explain(self, error: Any, start: int, overlong: bool) -> None:
        """Raise, unless the element has merely yet to end. After a fault there is no going on."""
        which = f"its element {self.position.documents + 1}"
        if isinstance(error, RecursionError):
            raise InputError(f"{which} is nested more than {MAX_NESTING} deep")
        if error.pos < len(self._text) - 6 and not error.msg.startswith("Unterminated"):
            line = self.position.place + error.lineno
            raise InputError(f"{which} is not JSON: {error.msg} on line {line}")
        if overlong:
            raise InputError(f"{which} is over the limit of {MAX_RECORD_SIZE >> 20} MiB")

    def _cut_table(
        self,
        given: list[str],
        limit: int,
        final: bool,
        overlong: bool = False,
        rest: str = "",
        closed: bool = False,
    ) -> Chunk | None:
        """`rest` is a last line that has not ended. Unless `closed`, an open quote waits."""
        position, lines = self.position, self._mended(given)
        whole = [*lines, rest] if final and rest else lines
        if position.table is None:
            sure = final or overlong or len(lines) >= tables.LINES_TO_LOOK_AT
            found = tables.find_header(whole, self._reading, self._wanted, sure)
            if not found or found[1] > len(lines):
                return None
            position.table = found[0]
            self._chunk(given[: found[1]], [], [], [])
            given, lines, whole = (each[found[1] :] for each in (given, lines, whole))
        if position.conventions is None and whole:
            sample = [row[2] for row in tables.split_rows(position.table, whole, SAMPLE, final)]
            usual = Conventions("." if position.table.delimiter == "," else None)
            position.conventions = self._reading.inferred(sample).completed_by(usual)
            self._margins.look_for_units(sample)
        cut = tables.split_rows(position.table, whole, 1 if overlong else limit, closed or overlong)
        rows = [row for row in cut if row[1] <= len(lines)]
        rows, passed = self._margins.without(rows, whole, final)
        if rows and type(rows[-1][2]) is Table:
            position.table, rows[-1], self._margins = rows[-1][2], (*rows[-1][:2], None), Margins()
        kept = [row for row in rows if row[2] is not None]
        raws = [lines[a] if b == a + 1 else "\n".join(lines[a:b]) for a, b, _ in kept]
        records = [_checked(row[2], raw) for row, raw in zip(kept, raws)]
        done = given[: rows[-1][1] if rows else 0]
        return self._chunk(done, records, [row[0] for row in kept], raws, passed)

    def _chunk(
        self,
        lines: list[str],
        records: list[Any],
        offsets: list[int],
        raws: list[str],
        passed: Mapping[str, int] | None = None,
    ) -> Chunk | None:
        first, size = self.position.place + 1, sum(map(len, lines)) + len(lines)
        self._advance(size)
        places, conventions = [first + at for at in offsets], self.position.conventions
        if not (records or passed):
            return None
        known = conventions or Conventions()
        return Chunk(self.name, records, places, raws, size, known, passed or {})
