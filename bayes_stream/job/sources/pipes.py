"""Standard input and named pipes as inputs."""

import os
import select
import sys
import time
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, cast

from bayes_stream.formats.reading.readers import open_reader
from bayes_stream.formats.reading.records import Chunk, Reading, blaming
from bayes_stream.job.sources.base import Options, Source


class _Pipe:
    """A stream whose `read` gives up at a deadline, so that what has come can be committed."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self.deadline, self.ended = descriptor, 0.0, False

    def read(self, size: int = -1) -> bytes:
        if size < 0:
            return os.fdopen(self._descriptor, "rb", closefd=False).read()
        left = self.deadline - time.monotonic()
        if self.ended or left <= 0 or not select.select([self._descriptor], [], [], left)[0]:
            return b""
        data = os.read(self._descriptor, size)
        self.ended = not data
        return data

    def seekable(self) -> bool:
        return False


class Pipes(Source):
    def __init__(self, names: Sequence[str], options: Options) -> None:
        self._streams = [_Stream(name, options.reading, options.likely_names) for name in names]

    @staticmethod
    def claims(name: str) -> bool:
        return name == "-" or Path(name).is_fifo()

    def read(self, limit: int) -> list[Chunk]:
        return [chunk for stream in self._streams if (chunk := stream.read(limit))]

    @property
    def positions(self) -> dict[str, Any]:
        return {"pipes": True}

    @property
    def is_live(self) -> bool:
        return not all(stream.ended for stream in self._streams)


class _Stream:
    """Standard input or a named pipe. It cannot be read again, so it has no position."""

    def __init__(self, name: str, reading: Reading, wanted: Collection[str]) -> None:
        descriptor = sys.stdin.fileno() if name == "-" else os.open(name, os.O_RDONLY)
        self._name = "stdin" if name == "-" else name
        self._pipe = _Pipe(descriptor)
        with blaming(self._name):
            self._reader = open_reader(self._name, cast(Any, self._pipe), reading, wanted)
        self.ended = False

    def read(self, limit: int) -> Chunk | None:
        final = self._pipe.ended or not self._reader.plain
        with blaming(self._name):
            self._pipe.deadline = time.monotonic() + 0.1
            chunk = self._reader.read(limit, final) or (self._reader.read_rest() if final else None)
        self.ended = final and not chunk
        return chunk
