"""What a server has acknowledged since its job's last commit, in files that are only added to."""

import os
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

import msgspec

from bayes_stream.formats import state, storage

FOLDER = "journal"
_HEAD = struct.Struct(">II")  # a page's size and checksum


class Page(msgspec.Struct):
    batches: dict[str, bytes]
    events: int
    version: int = state.VERSION


class Journal:
    """Its files are numbered. Those up to `covered` are in a commit."""

    def __init__(self, checkpoint: Path, covered: int) -> None:
        self._folder, self._file = checkpoint / FOLDER, -1
        self.discard(covered)
        self._number = max([covered, *self._numbers()]) + 1

    def _numbers(self) -> list[int]:
        return sorted(int(path.name) for path in self._folder.glob("[0-9]*"))

    def __bool__(self) -> bool:
        return bool(self._numbers())

    def pages(self) -> Iterator[Page]:
        """One that was cut short was never acknowledged."""
        for number in self._numbers():
            rest = memoryview((self._folder / str(number)).read_bytes())
            while len(rest) > _HEAD.size:
                size, checksum = _HEAD.unpack_from(rest)
                data, rest = rest[_HEAD.size :][:size], rest[_HEAD.size + size :]
                if not data or zlib.crc32(data) != checksum:
                    break
                page = msgspec.msgpack.decode(data, type=Page)
                state.check_version(page.version, "the server's journal")
                yield page

    def add(self, page: Page) -> None:
        """It is on disk when this returns."""
        if self._file < 0:
            self._folder.mkdir(exist_ok=True)
            flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_DSYNC
            self._file = os.open(self._folder / str(self._number), flags, 0o666)
            storage.sync(self._folder)
        data = msgspec.msgpack.encode(page)
        rest = memoryview(_HEAD.pack(len(data), zlib.crc32(data)) + data)
        while rest:
            rest = rest[os.write(self._file, rest) :]

    def turn(self) -> int:
        """Go on in a new file. Returns the number that covers all so far."""
        if self._file >= 0:
            os.close(self._file)
        self._file, self._number = -1, self._number + 1
        return self._number - 1

    def discard(self, covered: int) -> None:
        for number in self._numbers():
            if number <= covered:
                (self._folder / str(number)).unlink()
