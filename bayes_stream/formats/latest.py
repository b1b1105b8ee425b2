"""Each key's last report: a few of its numbers, and the rest still compressed."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from bayes_stream.compiled import Array
from bayes_stream.formats import avro, schemas, storage
from bayes_stream.formats.feed import COVERS, SUMMARY, Feed, lengthen
from bayes_stream.formats.skimming import Report

_STRETCH, _START, _STOP = range(3)  # of a report's bytes
_AT_ONCE = 200_000  # reports
_STRETCHES_AT_ONCE = 64  # read before those that are out of date are let go


class Latest:
    """Keys are known by their numbers in the feed."""

    def __init__(self, feed: Feed, fields: Sequence[str] = ()) -> None:
        self._fields, self._stretches = list(fields), list[Any]()
        self._numbers = np.zeros((0, len(fields)))
        # Where its last report is, and the last that had classes. Zeros are nowhere.
        self._places = np.zeros((0, 2, 3), np.int64)
        for skimmed, rows, keys in feed.news():
            lengthen(self._numbers, len(feed.keys))
            lengthen(self._places, len(feed.keys))
            self._stretches.append(skimmed.stretch)
            spans = skimmed.places[rows], skimmed.places[rows + 1]
            places = np.column_stack([np.full(len(rows), len(self._stretches) - 1), *spans])
            places[gone := skimmed["dropped"][rows] > 0] = 0
            last = _last_of_each(keys)
            self._places[keys[last], 0] = places[last]
            self._numbers[keys[last]] = skimmed.of(rows[last], fields)
            (detailed,) = (gone | (skimmed["classes"][rows] > 0)).nonzero()
            last = detailed[_last_of_each(keys[detailed])]
            self._places[keys[last], 1] = places[last]
            if len(self._stretches) % _STRETCHES_AT_ONCE == 0:
                needed = np.bincount(
                    self._places[..., _STRETCH].ravel(), None, len(self._stretches)
                )
                self._stretches = [s if n else None for s, n in zip(self._stretches, needed)]
        self.present = np.flatnonzero(self._places[:, 0, _STOP])  # the keys that are not gone

    def __getitem__(self, field: str) -> Array:
        return self._numbers[:, self._fields.index(field)]

    def reports(self, keys: Array) -> Iterator[Report]:
        """Each with the last classes that its key reported."""
        for start in range(0, len(keys), _AT_ONCE):
            places = self._places[keys[start : start + _AT_ONCE]].reshape(-1, 3)
            rows = iter(zip(places[:, _STRETCH].tolist(), self._rows(places)))
            for (stretch, row), (earlier, with_classes) in zip(rows, rows):
                report = self._stretches[stretch].report(row)
                if with_classes and not report["classes"]:
                    report["classes"] = self._stretches[earlier].report(with_classes)["classes"]
                yield report

    def _rows(self, places: Array) -> list[bytes]:
        rows, at, data = [b""] * len(places), -1, b""
        order = np.argsort(places[:, _STRETCH], kind="stable")
        for index, (stretch, start, stop) in zip(order.tolist(), places[order].tolist()):
            if stop and stretch != at:
                at, data = stretch, self._stretches[stretch].inflated()
            rows[index] = data[start:stop]
        return rows


def _last_of_each(keys: Array) -> Array:
    return len(keys) - 1 - np.unique(keys[::-1], return_index=True)[1]


def summarise(folder: str) -> None:
    """So that a reader need not start from the first file."""
    latest = Latest(feed := Feed(folder))
    container = avro.Container(schemas.REPORT, "deflate", **{COVERS: json.dumps(feed.covered)})
    rows = container.encode(latest.reports(latest.present))
    storage.write(storage.join(folder, SUMMARY), container.header, rows)
