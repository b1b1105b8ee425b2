"""Reading a folder of reports as they come."""

import io
import json
import os
import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bayes_stream.compiled import Array, kernel
from bayes_stream.formats import avro, storage
from bayes_stream.formats.skimming import COLUMNS, Skimmed, skim

_WITNESS = 48  # bytes: a block's end and the marker after it
SUMMARY, COVERS = "summary", "bayes_stream.covers"
_PERIOD = 1000  # seconds; a file appears within this long of the time in its name
_EVENTS, _REJECTS, _WRITTEN, _DROPPED = map(
    COLUMNS.get, ("events", "rejects", "written_at", "dropped")
)


class RewrittenError(Exception):
    """Reports that were read have since been removed, as when a key is dropped."""


class News(NamedTuple):
    skimmed: Skimmed
    rows: Array
    keys: Array  # their numbers in the feed


def lengthen(array: Array, rows: int) -> None:
    """In place, with zeros."""
    if rows > len(array):
        array.resize((rows + rows // 8, *array.shape[1:]), refcheck=False)


@kernel
def _mark_news(reached: Array, keys: Array, numbers: Array, is_news: Array) -> None:
    """`reached` has each key's events, rejects and time of writing, and when it was dropped."""
    for row, key in enumerate(keys):
        own, written = reached[key], numbers[row, _WRITTEN]
        progress = numbers[row, _EVENTS], numbers[row, _REJECTS], written
        if written <= own[3]:
            continue
        if not numbers[row, _DROPPED]:
            is_news[row] = progress >= (own[0], own[1], own[2])
            if is_news[row]:
                own[0], own[1], own[2] = progress
        elif own[2] <= written:  # or the key has already come back
            is_news[row] = own[2] > 0
            own[0], own[1], own[2], own[3] = 0.0, 0.0, 0.0, written


class Feed:
    """Gives each report that brings its key up to date, and each that says that a key is gone.

    After a runner's replay, reports repeat earlier counts. Those are passed over, so no count
    ever falls. On an object store it starts from a summary, and lists only recent names.
    """

    def __init__(self, folder: str, from_the_first: bool = False) -> None:
        self._folder, self._is_remote = folder, storage.is_remote(folder)
        self._wants_summary = self._is_remote and not from_the_first
        self._since = 0  # the earliest period that may have files yet to be read
        self._read: dict[str, tuple[int, bytes]] = {}
        self.keys: dict[bytes, int] = {}  # numbered as they first report
        self._reached = np.zeros((0, 4))

    def news(self) -> Iterator[News]:
        for skimmed in self.everything():
            known = self.keys
            keys = np.array([known.setdefault(key, len(known)) for key in skimmed.keys], np.int64)
            lengthen(self._reached, len(known))
            _mark_news(self._reached, keys, skimmed.numbers, is_news := np.zeros(len(keys), bool))
            yield News(skimmed, np.flatnonzero(is_news), keys[is_news])

    def everything(self) -> Iterator[Skimmed]:
        """Every report since the last call."""
        yield from self._summary()
        now = int(time.time()) // _PERIOD
        starts = (
            [f"part-{prefix}" for prefix in _prefixes(self._since, now + 1)]
            if self._since
            else [""]
        )
        files = {
            path: size
            for start in starts
            for path, size in storage.files_in(self._folder, start=start).items()
        }
        for path, size in files.items():
            done, witness = self._read.get(path, (0, b""))
            if size == done or (data := storage.read(path)) is None:
                continue
            if data[done - len(witness) : done] != witness:  # files only ever grow by blocks
                raise RewrittenError(path)
            yield from skim(data, done, path)
            self._read[path] = len(data), data[-_WITNESS:]
        if self._is_remote:
            self._since, oldest = now - 1, storage.join(self._folder, f"part-{now - 1}")
            self._read = {path: read for path, read in self._read.items() if path >= oldest}

    @property
    def covered(self) -> tuple[int, dict[str, int]]:
        return self._since, {os.path.basename(path): read[0] for path, read in self._read.items()}

    def _summary(self) -> Iterator[Skimmed]:
        if self._wants_summary and (data := storage.read(storage.join(self._folder, SUMMARY))):
            yield from skim(data, 0, SUMMARY)
            self._since, sizes = json.loads(
                avro.open_rows(io.BytesIO(data), SUMMARY).metadata[COVERS]
            )
            self._read = {storage.join(self._folder, n): (size, b"") for n, size in sizes.items()}
        self._wants_summary = False


def _prefixes(first: int, last: int) -> Iterator[int]:
    """The first digits of all the numbers from one to another, and of no smaller ones."""
    while first <= last:
        yield (prefix := int(str(first).rstrip("0")))
        first += first // prefix
