"""A job's input files, through growth, renaming, rotation and restarts."""

import glob
import logging
import os
import re
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from bayes_stream.formats import storage
from bayes_stream.formats.reading.readers import (
    COMPRESSIONS,
    SAMPLE,
    Position,
    Reading,
    TextReader,
    format_of,
    open_reader,
)
from bayes_stream.formats.reading.records import Chunk, InputError, blaming
from bayes_stream.job.sources.base import Options, Source

SETTLED = 10.0  # seconds; a followed file left alone so long is taken to end where it does
_MOST_OPEN, _MOST_GONE = 64, 100
_TELLING = 1024  # characters; two files that share fewer may do so by chance
_WITNESS = 64  # bytes kept of where reading stopped, to notice a truncation that has regrown
_UNFINISHED = re.compile(r"^[._~]|\.(tmp|temp|part|partial|crdownload|swp)$", re.IGNORECASE)
_log = logging.getLogger(__name__)


class _Known(msgspec.Struct):
    position: Position
    seen: tuple[int, int] | None = None  # its size and time when it was read to its end
    rotated: bool = False  # it is no input by name, but was renamed from one


class _State(msgspec.Struct):
    known: dict[str, _Known] = {}
    gone: list[tuple[str, _Known]] = []  # may turn up under another name


def _signature(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


def in_natural_order(paths: Iterable[str]) -> list[str]:
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), path))


def is_finished(path: str) -> bool:
    """Whether its name is not that of a hidden file, or of one that is being written."""
    return not _UNFINISHED.search(os.path.basename(path))


class _Open:
    def __init__(self, path: str, reading: Reading, wanted: Collection[str]) -> None:
        self.file = open(path, "rb", buffering=0)  # noqa: SIM115
        self.reader = open_reader(path, self.file, reading, wanted)
        self.status = os.fstat(self.file.fileno())
        compressed = Path(path).suffix.lower() in COMPRESSIONS
        self._grows = type(self.reader) is TextReader and not compressed
        self.witness()

    def _last_read(self) -> bytes:
        end = self.file.tell()
        return os.pread(self.file.fileno(), min(end, _WITNESS), max(end - _WITNESS, 0))

    def witness(self) -> None:
        self._witness = self._last_read()

    def is_still(self, status: os.stat_result) -> bool:
        """Whether the file at its path is this one, changed only by appending."""
        if not self._grows:
            return _signature(status) == _signature(self.status)
        return status.st_ino == self.status.st_ino and self._last_read() == self._witness


class Files(Source):
    """Files, folders and globs. A file is known by its content, so none is learnt twice."""

    def __init__(self, patterns: Sequence[str], options: Options) -> None:
        self._patterns, self._follow = patterns, options.follow
        self._reading, self._wanted = options.reading, options.likely_names
        self._out = options.out and os.path.join(os.path.realpath(options.out), "")
        self._state = msgspec.convert(options.positions.get("files", {}), _State)
        self._open: dict[str, _Open] = {}
        self._unreadable: dict[str, tuple[int, int]] = {}
        self._queue: list[str] = []
        for pattern in patterns:
            if not (self._follow or self._expand(pattern)):
                raise InputError(f"there is no input file at {pattern}")
        self.bytes_read, self.size = 0, 0 if self._follow else sum(map(os.path.getsize, self.paths))

    @staticmethod
    def claims(name: str) -> bool:
        return True

    @staticmethod
    def expand(pipeline: Any, names: Sequence[str], options: Options) -> list[Any]:
        import apache_beam as beam

        files = pipeline | "Files" >> beam.Create(matching_files(names))
        read = beam.FlatMap(_chunks_of, options.reading, options.likely_names)
        return [files | "Read" >> read.with_output_types(Any)]

    @property
    def is_live(self) -> bool:
        return self._follow

    @property
    def share(self) -> float | None:
        return min(self.bytes_read / self.size, 1) if self.size else None

    def _expand(self, pattern: str) -> list[str]:
        paths = []
        named = os.path.exists(pattern)
        for match in [pattern] if named else in_natural_order(glob.iglob(pattern, recursive=True)):
            if os.path.isdir(match):
                inside = glob.iglob(os.path.join(glob.escape(match), "**"), recursive=True)
                paths += [path for path in in_natural_order(inside) if self._is_input(path, True)]
            elif named or self._is_input(match, False):
                paths.append(match)
        # A link to a file may be pointed elsewhere, so only links to folders are followed here.
        return [
            os.path.join(os.path.realpath(folder), name)
            for folder, name in map(os.path.split, paths)
        ]

    def _is_input(self, path: str, needs_suffix: bool) -> bool:
        if not is_finished(path) or (needs_suffix and not format_of(path)):
            return False
        ours = self._out and os.path.realpath(path).startswith(self._out)
        return os.path.isfile(path) and not ours

    @property
    def paths(self) -> list[str]:
        named = (path for pattern in self._patterns for path in self._expand(pattern))
        return list({os.path.realpath(path): path for path in named}.values())

    @property
    def positions(self) -> dict[str, Any]:
        return {"files": msgspec.to_builtins(self._state)}

    def _is_final(self, path: str) -> bool:
        return not self._follow or time.time() - os.stat(path).st_mtime > SETTLED

    def read(self, limit: int) -> list[Chunk]:
        for rescan in False, True:
            if rescan:
                self._queue = self._scan()
            while self._queue:
                if chunk := self._read_from(self._queue[0], limit):
                    return [chunk]
                self._queue.pop(0)
        return []

    def _read_from(self, path: str, limit: int) -> Chunk | None:
        try:
            with blaming(path):
                status = os.stat(path)
                if not (opened := self._reader_for(path, status)):
                    return None
                final, before = self._is_final(path), opened.file.tell()
                chunk = opened.reader.read(limit, final)
        except InputError as error:
            self._close(path)
            if not self._follow:
                raise
            if os.path.exists(path):  # it may be half written, so it is tried again when it changes
                _log.warning("%s", error)
                self._unreadable[path] = _signature(os.stat(path))
            return None
        opened.witness()
        self.bytes_read += max(opened.file.tell() - before, 0)
        known = self._state.known[path]
        known.position = msgspec.structs.replace(opened.reader.position)
        known.seen = _signature(status) if final and not chunk else None
        return chunk

    def _reader_for(self, path: str, status: os.stat_result) -> _Open | None:
        if path in self._open:
            return self._open[path] if self._open[path].is_still(status) else None
        if path in self._state.known:
            return self._resumed(path, self._state.known[path].position)
        self._state.known[path] = _Known(Position())
        return self._resumed(path, Position())

    def _resumed(self, path: str, position: Position) -> _Open | None:
        self._close(path)
        opened = _Open(path, self._reading, self._wanted)
        if not opened.reader.resume(position):
            opened.file.close()
            return None
        if len(self._open) >= _MOST_OPEN:
            self._close(next(iter(self._open)))
        opened.witness()
        self.bytes_read += opened.file.tell()
        self._open[path] = opened
        return opened

    def _close(self, path: str) -> None:
        if opened := self._open.pop(path, None):
            opened.file.close()

    def _scan(self) -> list[str]:
        """The files that may have something new, rotated ones first."""
        known, paths = self._state.known, self.paths
        followed = {*paths, *(path for path in known if known[path].rotated)}
        lost = [path for path in list(known) if not self._is_intact(path, path in followed)]
        for path in lost:
            self._close(path)
            self._state.gone.append((path, known.pop(path)))
        siblings = [s for path in lost for s in _siblings(path)] if self._follow else []
        for path in dict.fromkeys([*siblings, *paths]):
            if path not in known and self._recognise(path, path in siblings):
                known[path].rotated = path in siblings
        del self._state.gone[:-_MOST_GONE]
        for path in lost:
            if path in paths and any(path == old for old, _ in self._state.gone):
                _log.warning("%s was truncated or replaced, so it is read from its start", path)
        rotated = [path for path in known if known[path].rotated and self._follow]
        return [path for path in dict.fromkeys([*rotated, *paths]) if self._has_news(path)]

    def _is_intact(self, path: str, followed: bool) -> bool:
        try:
            status = os.stat(path)
        except FileNotFoundError:
            return False
        known = self._state.known[path]
        if not followed or _signature(status) in (known.seen, self._unreadable.get(path)):
            return True
        if path in self._open and self._open[path].is_still(status):
            if known.seen:
                self._open[path].reader.rewind()
            return True
        if self._try_resuming(path, known.position):
            return True
        if not self._follow:
            raise InputError(
                f"{path} has changed within the part that this job has already learnt. Learn it"
                " afresh in a new --out folder; or, if its records are new or have ids, give it a"
                " new name. With --follow, a replaced file is read from its start."
            )
        return False

    def _try_resuming(self, path: str, position: Position) -> bool:
        try:
            with blaming(path):
                return self._resumed(path, position) is not None
        except InputError:
            return False

    def _recognise(self, path: str, is_rotation: bool) -> bool:
        """Whether this is a file that we were reading under another name."""
        gone, name = self._state.gone, os.path.basename(path)
        if not gone or path in self._unreadable or not os.path.exists(path):
            return False
        namesakes = [entry for entry in gone if os.path.basename(entry[0]) == name]
        for entry in *namesakes, *reversed(gone[-_MOST_GONE:]):
            position, untouched = entry[1].position, entry[1].seen == _signature(os.stat(path))
            likely = position.done >= _TELLING or (position.done and (is_rotation or untouched))
            if likely and self._try_resuming(path, position):
                gone.remove(entry)
                self._state.known[path] = _Known(position)
                return True
        return False

    def _has_news(self, path: str) -> bool:
        try:
            signature = _signature(os.stat(path))
        except FileNotFoundError:
            return False
        if self._unreadable.get(path) == signature:
            return False
        self._unreadable.pop(path, None)
        return path not in self._state.known or self._state.known[path].seen != signature

    def close(self) -> None:
        for path in list(self._open):
            self._close(path)


def _siblings(path: str) -> list[str]:
    """Where a rotation may have put a file."""
    folder, name = os.path.split(path)
    found = glob.iglob(os.path.join(glob.escape(folder), glob.escape(name.split(".")[0]) + "*"))
    return [other for other in found if other != path and os.path.isfile(other)]


def matching_files(patterns: Sequence[str]) -> list[str]:
    """On any of Beam's file systems."""
    from apache_beam.io.filesystems import FileSystems

    paths: list[str] = []
    for pattern in patterns:
        pattern = pattern if storage.is_remote(pattern) else os.path.abspath(pattern)
        found = [file.path for file in FileSystems.match([pattern])[0].metadata_list]
        found = [p for p in found if storage.is_file(p) and (p == pattern or is_finished(p))]
        found = found or [
            p for p in storage.files_in(pattern, "") if format_of(p) and is_finished(p)
        ]
        if not found:
            raise InputError(f"there is no input file at {pattern}")
        paths += in_natural_order(found)
    return list(dict.fromkeys(paths))


def _chunks_of(path: str, reading: Reading, wanted: set[str]) -> Iterator[Chunk]:
    with blaming(path), storage.open_file(path) as file:
        reader = open_reader(path, file, reading, wanted)
        while chunk := reader.read(SAMPLE, final=True):
            yield chunk
