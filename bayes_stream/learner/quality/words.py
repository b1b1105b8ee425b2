"""Which words have come to be used more, or less."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import msgpack

from bayes_stream.features.bag import OPENING
from bayes_stream.features.listing import words_in
from bayes_stream.learner.events import size_of
from bayes_stream.learner.quality.drift import most_moved, share_moves

_WINDOW, _WINDOWS = 100, 7  # records in each; the last is still filling
_SIGMAS = 4.5  # as there are thousands of words to move by chance
_FEWEST = 5  # records with a word; a report must not give away one record's
_NONE = msgpack.encode({})


class Window(msgspec.Struct):
    records: int = 0
    words: dict[str, int] = {}  # how many of them had each


class _Filling(msgspec.Struct):
    records: int
    counted: bytes  # a map of counts in MessagePack, a tenth the size of a dict
    waiting: list[Any]


class RecentWords:
    """Counts of the words in the last few windows of records.

    Most windows are never asked about, so records wait in memory and are counted only on demand.
    """

    __slots__ = ("_windows",)

    def __init__(self, windows: Iterable[Window] = ()) -> None:
        self._windows = [_Filling(each.records, msgpack.encode(each.words), []) for each in windows]

    def add(self, records: list[Any]) -> None:
        start = 0
        while start < len(records):
            if not self._windows or self._windows[-1].records == _WINDOW:
                self._windows = [*self._windows[1 - _WINDOWS :], _Filling(0, _NONE, [])]
            window = self._windows[-1]
            part = records[start : start + _WINDOW - window.records]
            window.records, start = window.records + len(part), start + len(part)
            if len(records) - start < _WINDOW * _WINDOWS:  # or it is about to go
                window.waiting += [x[:OPENING] if type(x) is str else x for x in part]

    @property
    def nbytes(self) -> int:
        size = 0
        for each in self._windows:
            size += len(each.counted) + len(each.waiting) * size_of(
                each.waiting and each.waiting[0]
            )
        return size

    def counted(self) -> list[Window]:
        return [Window(each.records, _words_of(each)) for each in self._windows]

    def moved(self) -> dict[str, float]:
        """The change in the share of records with each word, from the first two windows to the
        last that is full and any after it."""
        if len(windows := self._windows) < 4:
            return {}
        old, earlier = _together(windows[:2])
        new, later = _together(windows[-1 if windows[-1].records == _WINDOW else -2 :])
        moves = share_moves(earlier, old, later, new)
        # Ranked against their noise, or the commonest words would always lead.
        counts = {word: n for word, n in (earlier + later).items() if n >= _FEWEST}
        sharpness = {word: moves[word] / (count + 5) ** 0.5 for word, count in counts.items()}
        noise = (1 / old + 1 / new) / (old + new)
        beyond = (
            w
            for w in counts
            if moves[w] ** 2 > _SIGMAS**2 * noise * counts[w] * (1 - counts[w] / (old + new))
        )
        return {word: moves[word] for word in most_moved({w: sharpness[w] for w in beyond})}


def _words_of(window: _Filling) -> dict[str, int]:
    if window.waiting:
        (words := words_in(window.waiting)).update(msgpack.decode(window.counted))
        # Sorted, so that they spell out no text.
        window.counted, window.waiting = msgpack.encode(dict(words), order="sorted"), []
    return msgpack.decode(window.counted)


def _together(windows: list[_Filling]) -> tuple[int, Counter[str]]:
    total: Counter[str] = Counter()
    for window in windows:
        total.update(_words_of(window))
    return sum(window.records for window in windows), total
