"""What a job has read of its files, and how it knows the same content under another name."""

import os
import re
import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import IO, Any

import msgspec

from bayes_stream.formats.reading.readers import uncompressed_name
from bayes_stream.formats.reading.records import Chunk, Position

Signature = tuple[int, int]  # a file's size and time
Ending = tuple[int, int]  # a file's size, and a checksum of its last bytes
_LAST_BYTES, _OPENING = 4096, 8
_MOST_GONE = 10_000
_LONG, _SEVERAL = 1024, 3  # characters and records
_VARIED = 56  # bytes when compressed; records with less in them may be equal by chance


class Known(msgspec.Struct, omit_defaults=True):
    position: Position
    seen: Signature | None = None  # when it was read to its end
    rotated: bool = False  # it was found beside an input, as that one's earlier content
    modified: int = 0  # when it was last read
    first: int | None = None  # a checksum of its first record
    opening: tuple[int, int] = (0, 0)  # a few records, and a checksum of them
    names: list[str] = []  # that the places of its records have, if not just its path


class _Stored(msgspec.Struct):
    known: dict[str, Known] = {}
    gone: list[tuple[str, Known]] = []  # may turn up under another name
    reused: int = 0  # how often a path has come to hold other content


def signature(path: str) -> Signature | None:
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    return status.st_size, status.st_mtime_ns


def ending_of(file: IO[bytes], size: int | None = None) -> Ending:
    size = file.tell() if size is None else size
    return size, zlib.crc32(
        os.pread(file.fileno(), min(size, _LAST_BYTES), max(size - _LAST_BYTES, 0))
    )


def added_to(path: str, ending: Ending) -> bytes | None:
    """The byte after where a file ended, or None if it is no longer that file."""
    with suppress(FileNotFoundError), open(path, "rb") as file:
        if ending_of(file, ending[0]) == tuple(ending):
            return os.pread(file.fileno(), 1, ending[0])
    return None


def _texts(chunk: Chunk) -> Sequence[str]:
    return chunk.raws or list(map(repr, chunk.records))


def marks_of(chunk: Chunk, partition: Mapping[str, str] | None) -> list[int]:
    """Checksums up to each of the first few records, which are the same in any encoding."""
    texts = _texts(chunk._replace(records=chunk.records[:_OPENING]))[:_OPENING]
    marks = accumulate(
        texts,
        lambda mark, text: zlib.crc32(text.encode("ascii", "ignore"), mark),
        initial=zlib.crc32(ascii(partition or {}).encode()),
    )
    return list(marks)[1:]


def is_varied(chunk: Chunk, position: Position) -> bool:
    """Whether its records, up to a position, have too much in them to be equal by chance."""
    last = position.documents or position.place + 1
    count = sum(type(place) is str or place <= last for place in chunk.places)
    text = "\n".join(_texts(chunk)[:count])[: 1 << 16]
    return len(zlib.compress(text.encode(errors="replace"))) >= _VARIED


def is_substantial(position: Position) -> bool:
    """Whether a file that starts with this much, and has more, is the same file."""
    records = position.documents or position.place - bool(position.table)
    return position.done >= _LONG or records >= _SEVERAL


def was_moved(old_path: str, old: Known, path: str) -> bool:
    """Whether its name or its time shows that it is a file that has gone."""
    names = (os.path.basename(uncompressed_name(each)) for each in (old_path, path))
    times = (old.seen or (0, old.modified))[1], (signature(path) or (0, None))[1]
    return len(set(names)) == 1 or len(set(times)) == 1


def is_kin(other: str, path: str) -> bool:
    """Whether it is beside the path, with a name that starts the same way."""
    folder, name = os.path.split(path)
    return os.path.dirname(other) == folder and os.path.basename(other).startswith(
        name.split(".")[0]
    )


def rotations_of(path: str, beside: Sequence[str]) -> list[str]:
    """Where a rotation may have put its content, oldest first."""
    start = os.path.join(os.path.dirname(path), os.path.basename(path).split(".")[0])
    found = [
        other
        for other in beside
        if other.startswith(start) and other != path and os.path.isfile(other)
    ]
    return sorted(found, key=lambda other: (os.stat(other).st_mtime_ns, _backwards(other)))


def _backwards(path: str) -> int:
    number = re.search(r"\.(\d{1,3})$", uncompressed_name(path))
    return -int(number[1]) if number else 0


def is_named_as_rotation(other: str, path: str) -> bool:
    """Whether its name is the path's with only a number or a date added."""
    stem, suffix = map(re.escape, os.path.splitext(path))
    mark = r"[._-]\d[\d._:T-]*"
    return bool(re.fullmatch(f"{stem}({mark}{suffix}|{suffix}{mark})", uncompressed_name(other)))


class Ledger:
    def __init__(self, stored: Mapping[str, Any]) -> None:
        self._stored = msgspec.convert(stored, _Stored)
        self.known, self.gone = self._stored.known, self._stored.gone
        self._by_first: dict[int | None, list[tuple[str, Known]]] = defaultdict(list)
        self._names: set[str] = set()
        for path, known in (*self.gone, *self.known.items()):
            self._by_first[known.first].append((path, known))
            self._names.update(known.names or [path])

    def export(self) -> dict[str, Any]:
        del self.gone[:-_MOST_GONE]
        return msgspec.to_builtins(self._stored)

    def add(self, path: str) -> Known:
        """Each content has a name of its own, so that a place is one row for good."""
        known = self.known[path] = Known(Position())
        if path in self._names:
            self._stored.reused += 1
            known.names = [f"{path}#{self._stored.reused}"]
        self._names.update(known.names or [path])
        return known

    def name_of(self, path: str) -> str:
        return (self.known[path].names or [path])[-1]

    def note_first(self, path: str, marks: list[int]) -> None:
        if (known := self.known[path]).first is None:
            known.first, known.opening = marks[0], (len(marks), marks[-1])
            self._by_first[known.first].append((path, known))

    def forget(self, path: str) -> None:
        """Take back `add`."""
        self._names.discard(self.name_of(path))
        del self.known[path]

    def lose(self, path: str) -> None:
        if (known := self.known.pop(path)).position.done:
            self.gone.append((path, known))

    def is_gone(self, path: str, known: Known) -> bool:
        return self.known.get(path) is not known

    def relatives(self, path: str, marks: list[int], probe: Position) -> list[tuple[str, Known]]:
        """The others that may start as it does, those read furthest first."""
        own, opened = self.known[path], [0, *marks]
        found = [
            (other, known)
            for other, known in self._by_first[marks[0]]
            if known.opening[0] > len(marks) or opened[known.opening[0]] == known.opening[1]
        ]
        found += (  # format 1 has no marks
            (other, known)
            for other, known in self._by_first[None]
            if known.first is None
            and (known.position.head == probe.head or self.is_gone(other, known))
        )
        others = (entry for entry in found if entry[1] is not own and entry[1].position.done)
        return sorted(others, key=lambda entry: -entry[1].position.done)

    def has_others(self, path: str) -> bool:
        first = self.known[path].first
        return len(self.known) + len(self.gone) > 1 and (
            first is None or len(self._by_first[first]) > 1
        )

    def succeed(self, path: str, old_path: str, old: Known) -> None:
        """A file takes the place of one that has gone."""
        self.gone[:] = (entry for entry in self.gone if entry[1] is not old)
        self.known[path].names = [*(old.names or [old_path]), self.name_of(path)]
        old.position = Position()
