"""Noticing that a stream has changed, with labels and without."""

import heapq
import math
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec
import numpy as np

# The core of `river.drift.ADWIN`. That module takes over a second to import.
from river._river_rust.drift import AdaptiveWindowing

from bayes_stream.compiled import Array, padded

_MOST_MOVED = 10


class Change(NamedTuple):
    at: int  # among the values just given
    signal: str
    alarm: bool  # False if things got better
    before: float
    after: float
    classes: dict[int, float]  # those that moved most, by column


def most_moved(moves: dict[Any, float]) -> dict[Any, float]:
    ranked = heapq.nsmallest(_MOST_MOVED, moves.items(), lambda item: (-abs(item[1]), item[0]))
    return {name: move for name, move in ranked if move}


def share_moves(before: Counter[Any], old: int, after: Counter[Any], new: int) -> dict[Any, float]:
    return {name: after[name] / new - before[name] / old for name in before.keys() | after.keys()}


class ErrorWatch:
    """ADWIN on whether predictions were wrong.

    ADWIN's state cannot be exported, so we keep its input. To bound that, the live detector is
    rebuilt from the newer half at fixed counts; a restored one then behaves exactly like it.
    """

    _KEPT = 4096
    _CLOCK = 8  # ADWIN looks for a change after every so many labels

    def __init__(self, delta: float) -> None:
        self._delta = delta
        self._rebuild([])

    def _rebuild(self, misses: list[int]) -> None:
        self._misses, self._adwin = misses, AdaptiveWindowing(self._delta, self._CLOCK)
        for miss in misses:
            self._adwin.update(miss >= 0)

    def watch(self, misses: list[int]) -> Iterator[Change]:
        """Each value is -1 for a right prediction, or else the class that was missed."""
        for index, miss in enumerate(misses):
            self._misses.append(miss)
            if self._adwin.update(miss >= 0):
                yield self._change(index)
                self._rebuild([])
            elif len(self._misses) == 2 * self._KEPT:
                self._rebuild(self._misses[self._KEPT :])

    def _change(self, index: int) -> Change:
        """ADWIN says only that there was a change, so we find the sharpest split ourselves."""
        errors = np.cumsum(np.array(self._misses) >= 0)
        count, old = len(errors), np.arange(1, len(errors))
        before, after = errors[:-1] / old, (errors[-1] - errors[:-1]) / (count - old)
        sharpness = (after - before) ** 2 * old * (count - old)
        cut = int(sharpness[4:-4].argmax()) + 5
        earlier, later = Counter(self._misses[:cut]), Counter(self._misses[cut:])
        moves = share_moves(earlier, cut, later, count - cut)
        moves.pop(-1, None)
        was, now = float(before[cut - 1]), float(after[cut - 1])
        return Change(index, "errors", now > was, was, now, most_moved(moves))

    def export(self) -> Array:
        return np.array(self._misses, np.int16)

    def restore(self, misses: Array) -> None:
        self._rebuild(misses.tolist())


class ShiftState(msgspec.Struct):
    window: Array
    windows: int
    usual: Array


class ShiftWatch:
    """Compares each window of predictions with a fading average of the windows before it.

    A shift must be both beyond chance and large enough to matter, for a model that is learning
    moves a little all the time.
    """

    WINDOW = 200
    _WARM_UP = 4  # windows, at the start and after an alarm
    _FADING = 0.8
    _SIGMAS = 6.0
    _LEAST_CLASS_SHIFT, _LEAST_UNSEEN_RISE, _LEAST_CONFIDENCE_FALL = 0.25, 0.02, 0.1

    def __init__(self) -> None:
        self._window = np.zeros((0, 3))
        self._windows = 0
        self._usual = np.zeros(3)  # sums of: one, confidence, unseen share; then of each class

    def watch(self, predictions: Array) -> Iterator[Change]:
        """Each row is a predicted class, its confidence and the record's share of unseen words."""
        held, rows = len(self._window), np.concatenate([self._window, predictions])
        for stop in range(self.WINDOW, len(rows) + 1, self.WINDOW):
            yield from self._judge(rows[stop - self.WINDOW : stop], stop - held - 1)
        self._window = rows[len(rows) - len(rows) % self.WINDOW :].copy()

    def _judge(self, window: Array, index: int) -> list[Change]:
        classes = np.bincount(window[:, 0].astype(int), minlength=len(self._usual) - 3)
        sums = np.concatenate([[len(window)], window[:, 1:].sum(axis=0), classes])
        usual = padded(self._usual, len(sums))
        changes = []
        if self._windows >= self._WARM_UP:
            changes = list(self._shifts(usual / usual[0], sums / sums[0], window, index))
        self._usual = sums + (0 if changes else self._FADING) * usual
        self._windows = 1 if changes else self._windows + 1
        return changes

    def _shifts(self, was: Array, now: Array, window: Array, index: int) -> Iterator[Change]:
        moves = now[3:] - was[3:]
        found = []
        if (shift := np.abs(moves).sum() / 2) > self._LEAST_CLASS_SHIFT:
            both = (was[3:] * 4 + now[3:]) / 5
            chi_squared = 0.8 * len(window) * (moves[both > 0] ** 2 / both[both > 0]).sum()
            freedom = np.count_nonzero(both) - 1
            if chi_squared > freedom + 2 * self._SIGMAS * math.sqrt(2 * freedom):
                found.append(("predicted_classes", 0.0, shift))
        for signal, column, least in (
            ("confidence", 1, -self._LEAST_CONFIDENCE_FALL),
            ("unseen_words", 2, self._LEAST_UNSEEN_RISE),
        ):
            move = now[column] - was[column]
            noise = window[:, column].std() / math.sqrt(len(window))
            if move / least > 1 and abs(move) > self._SIGMAS * noise:
                found.append((signal, was[column], now[column]))
        for signal, before, after in found:
            classes = most_moved(dict(enumerate(moves.tolist())))
            yield Change(index, signal, True, float(before), float(after), classes)

    def export(self) -> ShiftState:
        return ShiftState(self._window, self._windows, self._usual)

    def restore(self, state: ShiftState) -> None:
        self._window, self._windows, self._usual = state.window, state.windows, state.usual
