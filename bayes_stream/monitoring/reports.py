"""Reading the reports in a job's folder, as they come."""

import io
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from bayes_stream.formats import avro, storage

Report = dict[str, Any]
_WITNESS = 48  # bytes: a block's end and the marker after it


class RewrittenError(Exception):
    """Reports that were read have since been removed, as when a key is dropped."""


class Feed:
    """Gives each report that brings its key up to date, and each that says that a key is gone.

    After a runner's replay, reports repeat earlier counts. Those are passed over, so no count
    ever falls.
    """

    def __init__(self, folder: str) -> None:
        self._folder = storage.join(folder, "reports")
        self._read: dict[str, tuple[int, bytes]] = {}
        self._reached: dict[str, tuple[int, int, datetime]] = {}
        self._dropped: dict[str, datetime] = {}

    def news(self) -> Iterator[Report]:
        return (report for report in self.everything() if self._is_news(report))

    def everything(self) -> Iterator[Report]:
        """Every report since the last call."""
        for path, size in storage.files_in(self._folder).items():
            done, witness = self._read.get(path, (0, b""))
            if size == done or (data := storage.read(path)) is None:
                continue
            if data[done - len(witness) : done] != witness:  # files only ever grow by blocks
                raise RewrittenError(path)
            new = avro.header_of(data) + data[done:] if done else data
            yield from avro.open_rows(io.BytesIO(new), path)
            self._read[path] = len(data), data[-_WITNESS:]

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


def latest(folder: str) -> dict[str, Report]:
    """Each key's last report."""
    found: dict[str, Report] = {}
    for report in Feed(folder).news():
        found[report["key"]] = report
    return {key: report for key, report in found.items() if not report["dropped"]}


def busiest(folder: str, key: str | None = None) -> list[Report]:
    """The last report of each key that has had events, or of one; those with most records first."""
    if not storage.files_in(storage.join(folder, "reports")):
        raise ValueError(
            f"there are no reports in {folder}. A job writes them once it has read a record; a"
            " pipeline of your own needs WriteReports."
        )
    used = {name: report for name, report in latest(folder).items() if report["events"]}
    if key is not None and key not in used:
        raise ValueError(f"there is no key {key!r}, only {list(used)[:10]}")
    found = used.values() if key is None else [used[key]]
    return sorted(found, key=lambda report: (-report["records"], report["key"]))


def histories(folder: str, keys: list[str]) -> dict[str, list[Report]]:
    """For each key, one report for each count of events that has one, and all its drift events."""
    by_key: dict[str, dict[int, Report]] = {key: {} for key in keys}
    for report in Feed(folder).everything():
        if (history := by_key.get(report["key"])) is None:
            continue
        if report["dropped"]:
            history.clear()
            continue
        earlier = history.get(report["events"], {}).get("drift", [])
        drift = earlier + [event for event in report["drift"] if event not in earlier]
        labels = [row["labels"] for row in report.pop("classes")]
        labels = labels or next(reversed(history.values()), {}).get("class_labels", [])
        history[report["events"]] = report | {"class_labels": labels, "drift": drift}
    return {key: [history[events] for events in sorted(history)] for key, history in by_key.items()}
