"""A job's input files, through growth, renaming, rotation, copies and restarts."""

import logging
import os
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from bayes_stream.formats import storage
from bayes_stream.formats.reading.records import SAMPLE, Chunk, InputError, Position, blaming
from bayes_stream.job.sources import ledger
from bayes_stream.job.sources.base import Options, Source
from bayes_stream.job.sources.ledger import Ending, Ledger, Signature, signature
from bayes_stream.job.sources.listing import Listing
from bayes_stream.job.sources.opened import Opened
from bayes_stream.job.sources.recognition import Recogniser

SETTLED = 10.0  # seconds; a file left alone so long is taken to end where it does
_MOST_OPEN = 64
_log = logging.getLogger(__name__)


class Files(Source):
    """Files, folders and globs. A file is known by its content, so none is learnt twice."""

    def __init__(self, patterns: Sequence[str], options: Options) -> None:
        self._listing, self._follow = Listing(patterns, options), options.follow
        self._ledger, self._wary = Ledger(options.positions.get("files", {})), options.wary
        self._recogniser = Recogniser(self._listing, self._ledger, self._follow)
        self._open: dict[str, Opened] = {}
        self._unreadable: dict[str, Signature | None] = {}
        self._queue: list[str] = []
        self._put_off: list[str] = []  # those whose last row may yet grow
        self._has_read: set[str] = set()
        if remote := next(filter(storage.is_remote, patterns), None):
            raise InputError(f"{remote} can be read only on a runner; copy it to this machine")
        self._paths = self._listing.paths()
        self.bytes_read, self.size = 0, sum(map(os.path.getsize, self._paths))

    @staticmethod
    def claims(name: str) -> bool:
        return True

    @staticmethod
    def expand(pipeline: Any, names: Sequence[str], options: Options) -> list[Any]:
        import apache_beam as beam

        listing = Listing(names, options)
        files = pipeline | "Files" >> beam.Create(listing.paths())
        for path, why in listing.passed.items():
            _log.warning("Passed over %s: it is %s", path, why)
        known = Ledger(options.positions.get("files", {}))
        earlier = [each.position for _, each in (*known.gone, *known.known.items())]
        return [files | "Read" >> beam.FlatMap(chunks_of, listing, earlier).with_output_types(Any)]

    @staticmethod
    def ahead(names: Sequence[str], options: Options) -> Iterator[Chunk]:
        listing = Listing(names, options)
        for path in listing.paths():
            with suppress(InputError):  # it is named when its turn comes
                yield from chunks_of(path, listing)

    @property
    def is_live(self) -> bool:
        return self._follow

    @property
    def share(self) -> float | None:
        return min(self.bytes_read / self.size, 1) if self.size and not self._follow else None

    @property
    def positions(self) -> dict[str, Any]:
        return {"files": self._ledger.export()}

    @property
    def outcomes(self) -> dict[str, str]:
        unreadable = dict.fromkeys(self._unreadable, "it cannot be read")
        states = {p: "read" if p in self._has_read else "nothing new" for p in self._paths}
        return states | dict.fromkeys(self._has_read, "read") | self._listing.passed | unreadable

    def _is_settled(self, path: str) -> bool:
        return time.time() - os.stat(path).st_mtime > SETTLED

    def read(self, limit: int) -> list[Chunk]:
        for rescan in False, True:
            if rescan:
                self._queue = self._scan()
            while self._queue:
                if chunk := self._read_from(self._queue[0], limit):
                    return [chunk]
                self._queue.pop(0)
        return []

    def read_doubtful(self) -> tuple[list[Chunk], dict[str, Ending]]:
        paths, self._put_off, chunks, endings = self._put_off, [], [], {}
        for path in paths:
            if self._ledger.has_others(path):
                self._close(path)  # a copy may just have given the same row
            while chunk := self._read_from(path, SAMPLE, rest=True):
                chunks.append(chunk)
                endings[path] = ledger.ending_of(self._open[path].file)
        return chunks, endings

    def _read_from(self, path: str, limit: int, rest: bool = False) -> Chunk | None:
        try:
            with blaming(path):
                return self._read_on(path, limit, rest)
        except InputError as error:
            self._close(path)
            if not self._follow:
                raise
            if os.path.exists(path):  # it may be half written, so it is tried again when it changes
                _log.warning("%s", error)
                self._unreadable[path] = signature(path)
            return None

    def _read_on(self, path: str, limit: int, rest: bool) -> Chunk | None:
        now = signature(path)
        if not now or not (opened := self._reader_for(path)):
            return None
        known, reader, before = self._ledger.known[path], opened.reader, opened.file.tell()
        settled, was_at_start = self._is_settled(path), not reader.position.done
        final = settled or not self._follow
        chunk = reader.read(limit, final)
        if final and not chunk and reader.has_rest:
            if rest or not (reader.plain and self._wary) or (settled and len(self._queue) > 1):
                chunk = reader.read_rest()
            else:
                self._put_off.append(path)
        opened.witness()
        self.bytes_read += max(opened.file.tell() - before, 0)
        known.position, known.modified = msgspec.structs.replace(reader.position), now[1]
        known.seen = now if final and not chunk and path not in self._put_off else None
        if chunk:
            self._has_read.add(path)
            self._listing.passed.pop(path, None)
        if chunk and chunk.records and was_at_start and known.position.done:
            self._ledger.note_first(
                path, ledger.marks_of(chunk, self._listing.partitions.get(path))
            )
        return chunk and self._listing.completed(path, chunk)

    def _reader_for(self, path: str) -> Opened | None:
        if path in self._open:
            return self._open[path] if self._open[path].is_still(path) else None
        known = self._ledger.known.get(path) or self._ledger.add(path)
        if self._wary:
            self._recogniser.catch_up(path)
        return self._resumed(path, known.position)

    def _resumed(self, path: str, position: Position) -> Opened | None:
        self._close(path)
        opened = Opened(self._listing, path, self._ledger.name_of(path))
        if position.done and not opened.reader.resume(position):
            opened.close()
            return None
        if len(self._open) >= _MOST_OPEN:
            self._close(next(iter(self._open)))
        opened.witness()
        self.bytes_read += opened.file.tell()
        self._open[path] = opened
        return opened

    def _close(self, path: str) -> None:
        if opened := self._open.pop(path, None):
            opened.close()

    def _scan(self) -> list[str]:
        """The files that may have something new, rotated ones first."""
        known, self._paths = self._ledger.known, self._listing.paths()
        followed = {*self._paths, *(path for path in known if known[path].rotated)}
        lost = {path: known[path] for path in known if not self._is_intact(path, path in followed)}
        for path in lost:
            self._close(path)
            self._ledger.lose(path)
        self._recogniser.trace({p: lost[p] for p in self._paths if p in lost}, self._paths)
        rotated = sorted((p for p in known if known[p].rotated), key=lambda p: known[p].modified)
        found = [p for p in dict.fromkeys([*rotated, *self._paths]) if self._has_news(p)]
        for path in found:
            if path in self._open and self._ledger.has_others(path):
                self._close(path)  # another copy may have got further
        self._put_off = [path for path in self._put_off if path not in found]
        return found

    def _is_intact(self, path: str, followed: bool) -> bool:
        known, now = self._ledger.known[path], signature(path)
        if now and (not followed or now in (known.seen, self._unreadable.get(path))):
            return True
        if now and path in self._open and self._open[path].is_still(path):
            if known.seen:
                self._open[path].reader.rewind()
            return True
        with suppress(InputError), blaming(path):
            return self._resumed(path, known.position) is not None
        return bool(now) and not known.position.done

    def _has_news(self, path: str) -> bool:
        if (now := signature(path)) is None or self._unreadable.get(path) == now:
            return False
        self._unreadable.pop(path, None)
        known = self._ledger.known.get(path)
        if known and path in self._put_off and path in self._open:
            return now[0] != self._open[path].file.tell()
        return not known or known.seen != now

    def again(self, places: Mapping[str, Collection[str]]) -> Iterator[Chunk]:
        self._scan()
        for path in self._paths:
            self._recogniser.recognised(path)
        for path, known in list(self._ledger.known.items()):
            for name in (name for name in known.names or [path] if name in places):
                if self._recogniser.after(path, known.position) is not None:
                    chunks = chunks_of(path, self._listing, (), name, known.position.encoding)
                    yield from (chunk.only(places[name]) for chunk in chunks)

    def close(self) -> None:
        for path in list(self._open):
            self._close(path)


def chunks_of(
    path: str,
    listing: Listing,
    earlier: Sequence[Position] = (),
    name: str = "",
    encoding: str | None = None,
) -> Iterator[Chunk]:
    """A whole file, less the longest of the `earlier` starts that it has."""
    starts = sorted(filter(ledger.is_substantial, earlier), key=lambda start: -start.done)
    for start in *starts, Position(encoding=encoding):
        with blaming(path), storage.open_file(path) as file:
            if (reader := listing.reader(path, name or path, file)).resume(start):
                while chunk := reader.read(SAMPLE, final=True) or reader.read_rest():
                    yield listing.completed(path, chunk)
                return
