"""Reading a folder of reports as they come."""

import io
import json
import os
import time
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from bayes_stream.formats import avro, schemas, storage

Report = dict[str, Any]
_WITNESS = 48  # bytes: a block's end and the marker after it
_SUMMARY, _COVERS = "summary", "bayes_stream.covers"
_PERIOD = 1000  # seconds; a file appears within this long of the time in its name


class RewrittenError(Exception):
    """Reports that were read have since been removed, as when a key is dropped."""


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
        self._reached: dict[str, tuple[int, int, datetime]] = {}
        self._dropped: dict[str, datetime] = {}

    def news(self) -> Iterator[Report]:
        return (report for report in self.everything() if self._is_news(report))

    def everything(self) -> Iterator[Report]:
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
            new = avro.header_of(data) + data[done:] if done else data
            yield from avro.open_rows(io.BytesIO(new), path)
            self._read[path] = len(data), data[-_WITNESS:]
        if self._is_remote:
            self._since, oldest = now - 1, storage.join(self._folder, f"part-{now - 1}")
            self._read = {path: read for path, read in self._read.items() if path >= oldest}

    @property
    def covered(self) -> tuple[int, dict[str, int]]:
        return self._since, {os.path.basename(path): read[0] for path, read in self._read.items()}

    def _summary(self) -> Iterator[Report]:
        if self._wants_summary and (data := storage.read(storage.join(self._folder, _SUMMARY))):
            yield from (reader := avro.open_rows(io.BytesIO(data), _SUMMARY))
            self._since, sizes = json.loads(reader.metadata[_COVERS])
            self._read = {storage.join(self._folder, n): (size, b"") for n, size in sizes.items()}
        self._wants_summary = False

    def _is_news(self, report: Report) -> bool:
        key, written = report["key"], report["written_at"]
        reached = self._reached.get(key)
        if key in self._dropped and written <= self._dropped[key]:
            return False
        if report["dropped"]:
            if reached and reached[-1] > written:  # the key has already come back
                return False
            self._dropped[key] = written
            return self._reached.pop(key, None) is not None
        progress = report["events"], sum(report["rejects"].values()), written
        if reached and progress < reached:
            return False
        self._reached[key] = progress
        return True


def latest(feed: Feed) -> dict[str, Report]:
    """Each key's last report, with the last classes that it reported."""
    found: dict[str, Report] = {}
    for report in feed.news():
        earlier = found.get(report["key"], report)
        found[report["key"]] = report | {"classes": report["classes"] or earlier["classes"]}
        if report["dropped"]:
            del found[report["key"]]
    return found


def summarise(folder: str) -> None:
    """So that a reader need not start from the first file."""
    reports = latest(feed := Feed(folder))
    container = avro.Container(schemas.REPORT, "deflate", **{_COVERS: json.dumps(feed.covered)})
    storage.write(
        storage.join(folder, _SUMMARY), container.header, container.encode(reports.values())
    )


def _prefixes(first: int, last: int) -> Iterator[int]:
    """The first digits of all the numbers from one to another, and of no smaller ones."""
    while first <= last:
        yield (prefix := int(str(first).rstrip("0")))
        first += first // prefix
