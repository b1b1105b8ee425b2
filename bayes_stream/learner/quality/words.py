"""Which words have come to be used more, or less."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import msgspec

from bayes_stream.features.bag import words_in
from bayes_stream.learner.quality.drift import most_moved, share_moves

_WINDOW, _WINDOWS = 100, 7  # records in each; the last is still filling


class Window(msgspec.Struct):
    records: int = 0
    words: dict[str, int] = {}  # how many of them had each


class RecentWords:
    """Counts of the words in the last few windows of records.

    Most windows are never asked about, so records wait in memory and are counted only on demand.
    """

    def __init__(self, windows: Iterable[Window] = ()) -> None:
        self._windows: list[tuple[Window, list[Any]]] = [(window, []) for window in windows]

    def add(self, records: list[Any]) -> None:
        start = 0
        while start < len(records):
            if not self._windows or self._windows[-1][0].records == _WINDOW:
                self._windows = [*self._windows[1 - _WINDOWS :], (Window(), [])]
            window, waiting = self._windows[-1]
            waiting += (part := records[start : start + _WINDOW - window.records])
            window.records, start = window.records + len(part), start + len(part)

    def counted(self) -> list[Window]:
        # Sorted, so that they spell out no text.
        each = (_together([window]) for window in self._windows)
        return [Window(records, dict(sorted(words.items()))) for records, words in each]

    def moved(self) -> dict[str, float]:
        """The change in the share of records with each word, from the first two windows to the
        last that is full and any after it."""
        if len(windows := self._windows) < 4:
            return {}
        old, earlier = _together(windows[:2])
        new, later = _together(windows[-1 if windows[-1][0].records == _WINDOW else -2 :])
        moves = share_moves(earlier, old, later, new)
        # Ranked against their noise, or the commonest words would always lead.
        sharpness = {word: moves[word] / (earlier[word] + later[word] + 5) ** 0.5 for word in moves}
        return {word: moves[word] for word in most_moved(sharpness)}


def _together(windows: list[tuple[Window, list[Any]]]) -> tuple[int, Counter[str]]:
    total: Counter[str] = Counter()
    for window, waiting in windows:
        if waiting:
            (words := words_in(waiting)).update(window.words)
            window.words = words
            waiting.clear()
        total.update(window.words)
    return sum(window.records for window, _ in windows), total
