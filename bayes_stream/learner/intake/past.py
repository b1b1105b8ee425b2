"""Records that are no longer held, in 16 bytes each: enough to know one if it comes again."""

import math
from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest, xxh32_intdigest

from bayes_stream.compiled import Array
from bayes_stream.features.fields import spelling
from bayes_stream.learner.policy import FOREVER

_RECENT, _LARGEST_RUNS, _MOST_FOR_AN_ID = 4096, 8, 10_000
_SIDES: Any = "left", "right"
WEIGHTED = 0.5  # added to a class's column, as the weight itself is not kept
ERASED = -math.inf  # in place of a label, so that the record is not learnt if it comes again


class Run(msgspec.Struct):
    """Sorted by id, and within an id from old to new."""

    ids: Array
    contents: Array
    labels: Array  # a class's column, or the number; NaN if it was not learnt


def spelt(x: Any) -> Any:
    """A record whose field has since changed its type is still the same record."""
    if type(x) is not dict:
        return x
    return {name: v.decode() if type(v) is bytes else spelling(v) for name, v in x.items()}


def _digest(x: Any) -> int:
    return xxh32_intdigest(
        x.encode() if type(x) is str else msgspec.msgpack.encode(spelt(x), order="sorted")
    )


def _hash(id: str) -> int:
    return xxh3_64_intdigest(id.encode())


def _sorted(ids: Array, contents: Array, labels: Array) -> Run:
    order = np.argsort(ids, kind="stable")
    return Run(ids[order], contents[order], labels[order])


class Past:
    """At least the last `most` records. Runs of like size are merged, so that there are few."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._runs: list[Run] = []
        self._recent: dict[int, dict[int, float]] = {}  # labels by id and content
        self._count = 0  # of those

    def __bool__(self) -> bool:
        return bool(self._runs or self._recent)

    def add(self, id: str, x: Any, label: float) -> None:
        if self._most:
            own, content = self._recent.setdefault(_hash(id), {}), _digest(x)
            self._count += own.pop(content, None) is None
            own[content] = label
            if self._count == _RECENT:
                self._file_recent()

    def _recent_run(self) -> Run:
        ids = [id for id, own in self._recent.items() for _ in own]
        contents, labels = np.reshape(
            [p for own in self._recent.values() for p in own.items()], (-1, 2)
        ).T
        with np.errstate(over="ignore"):
            return _sorted(np.array(ids, "<u8"), contents.astype("<u4"), labels.astype("<f4"))

    def _file_recent(self) -> None:
        runs, largest = self._runs, self._most // _LARGEST_RUNS
        runs.append(self._recent_run())
        self._recent, self._count = {}, 0
        while len(runs) > 1 and len(runs[-2].ids) <= min(len(runs[-1].ids), largest // 2):
            columns = zip(*map(msgspec.structs.astuple, runs[-2:]))
            runs[-2:] = [_sorted(*map(np.concatenate, columns))]
        while sum(len(run.ids) for run in runs[1:]) >= self._most:
            del runs[0]

    def among(self, ids: Sequence[str | None]) -> set[str | None]:
        if not self:
            return set()
        present = list(filter(None, ids))
        hashes = list(map(xxh3_64_intdigest, map(str.encode, present)))
        found = np.fromiter(map(self._recent.__contains__, hashes), bool, len(hashes))
        wanted = np.array(hashes, "<u8")
        wanted = wanted[order := wanted.argsort()]  # in order, searches share what they read
        for run in self._runs:
            found[order] |= run.ids.take(run.ids.searchsorted(wanted), mode="clip") == wanted
        return set(compress(present, found.tolist()))

    def _with_id(self, id: str) -> Iterator[tuple[Array, Array]]:
        """The contents and labels in each run, newest first."""
        if own := self._recent.get(hashed := _hash(id)):
            yield np.fromiter(own, "<u4")[::-1], np.fromiter(own.values(), float)[::-1]
        for run in reversed(self._runs):
            start, stop = (int(run.ids.searchsorted(np.uint64(hashed), side)) for side in _SIDES)
            if some := range(max(start, stop - _MOST_FOR_AN_ID), stop):
                yield run.contents[some.start : stop][::-1], run.labels[some.start : stop][::-1]

    def label_of(self, id: str, x: Any) -> float | None:
        """That of the last record with this id, and this content unless `x` is None."""
        content = None if x is None else _digest(x)
        if (own := self._recent.get(_hash(id))) and content in own:
            return own[content]
        for contents, labels in self._with_id(id):
            if len(fitting := labels if x is None else labels[contents == content]):
                return float(fitting[0])
        return None

    def labels_of(self, id: str) -> list[float]:
        """Of each record with this id that was not erased, oldest first."""
        latest: dict[int, float] = {}
        for contents, labels in self._with_id(id):
            for content, label in zip(contents.tolist(), labels.tolist()):
                latest.setdefault(content, label)
        return [label for label in reversed(latest.values()) if label != ERASED]

    def labels(self) -> dict[tuple[int, int], float]:
        """By the digests of id and content."""
        runs = ((column.tolist() for column in msgspec.structs.astuple(r)) for r in self.export())
        return {(id, content): label for run in runs for id, content, label in zip(*run)}

    def move_class(self, column: int, to: float) -> None:
        """To another column, or to NaN."""
        for run in self._runs:
            run.labels[np.floor(run.labels) == column] += to - column
        for own in self._recent.values():
            own |= {c: label + to - column for c, label in own.items() if label // 1 == column}

    def copy(self) -> Past:
        """With no limit."""
        twin = Past(FOREVER)
        twin.restore([Run(run.ids, run.contents, run.labels.copy()) for run in self.export()])
        return twin

    @property
    def nbytes(self) -> int:
        return 16 * sum(len(run.ids) for run in self._runs) + 300 * self._count if self else 0

    def export(self) -> list[Run]:
        return [*self._runs, self._recent_run()] if self else []

    def restore(self, runs: list[Run]) -> None:
        self._runs = runs[:-1]
        for run in runs[-1:]:
            for id, content, label in zip(*(a.tolist() for a in msgspec.structs.astuple(run))):
                self._recent.setdefault(id, {})[content] = label
            self._count = len(run.ids)
