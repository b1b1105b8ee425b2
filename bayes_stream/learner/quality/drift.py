"""Noticing that a stream has changed, with labels and without."""

import heapq
import math
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec
import numpy as np

from bayes_stream.arrays import padded
from bayes_stream.compiled import Array, inlined, kernel

# The watches take their values as bytes, which cost a key with one record far less than arrays.
MISS, ANSWER = np.dtype("<i2"), np.dtype(("<f8", 3))
_MOST_MOVED = 10
_CLOCK = 8  # ADWIN looks for a change after every so many labels
_BUCKETS = _SHORTEST = 5


class Change(NamedTuple):
    at: int  # among the values just given
    signal: str
    alarm: bool  # False if things got better
    before: float
    after: float
    classes: dict[int, float]  # those that moved most, by column
    ago: int | None = None  # the values since it began
    probability: float | None = None
    field: str | None = None


def most_moved(moves: dict[Any, float]) -> dict[Any, float]:
    ranked = heapq.nsmallest(_MOST_MOVED, moves.items(), lambda item: (-abs(item[1]), item[0]))
    return {name: move for name, move in ranked if move}


def share_moves(before: Counter[Any], old: int, after: Counter[Any], new: int) -> dict[Any, float]:
    return {name: after[name] / new - before[name] / old for name in before.keys() | after.keys()}


@inlined
def _has_changed(errors: Array, delta: float) -> bool:
    """ADWIN's test (Bifet and Gavaldà, 2007) of a window, given its running count of errors.

    It tries the cuts between buckets whose sizes double, with four or five of each size.
    """
    count, total = len(errors), errors[-1]
    confidence = math.log(2 * math.log(count) / delta)
    variance, newer, size, buckets = total / count * (1 - total / count), 0, 1, count
    while buckets:
        of_size = buckets if buckets <= _BUCKETS else _BUCKETS - (buckets - _BUCKETS) % 2
        for _ in range(of_size):
            newer += size
            older = count - newer
            if min(newer, older) >= _SHORTEST:
                gap = errors[older - 1] / older - (total - errors[older - 1]) / newer
                noise = (1 / (older - _SHORTEST + 1) + 1 / (newer - _SHORTEST + 1)) * confidence
                if abs(gap) > math.sqrt(2 * noise * variance) + 2 / 3 * noise:
                    return True
        buckets, size = (buckets - of_size) // 2, 2 * size
    return False


@kernel
def _first_change(errors: Array, seen: int, delta: float) -> int:
    """The length at which the window is found to have changed, or 0. So many were `seen` before."""
    for count in range(max(seen // _CLOCK + 1, 2) * _CLOCK, len(errors) + 1, _CLOCK):
        if _has_changed(errors[:count], delta):
            return count
    return 0


class ErrorWatch:
    """ADWIN on whether predictions were wrong. Its window starts afresh after a change."""

    _KEPT = 4096  # of a window that has reached twice that

    __slots__ = "_delta", "misses"

    def __init__(self, delta: float) -> None:
        self._delta, self.misses = delta, b""

    def watch(self, misses: bytes) -> list[Change]:
        """Each `MISS` is -1 for a right prediction, or else the class that was missed."""
        start, size = 0, MISS.itemsize
        changes: list[Change] = []
        while start * size < len(misses):
            seen = len(self.misses) // size
            self.misses += misses[start * size : (start + 2 * self._KEPT - seen) * size]
            if (length := len(self.misses) // size) // _CLOCK <= max(seen // _CLOCK, 1):
                break
            window = np.frombuffer(self.misses, MISS)
            if count := _first_change((window >= 0).cumsum(), seen, self._delta):
                start += count - seen
                changes.append(self._change(window[:count].tolist(), start - 1))
                self.misses = b""
            else:
                start += length - seen
                self.misses = self.misses[self._KEPT * size * (length == 2 * self._KEPT) :]
        return changes

    def _change(self, misses: list[int], index: int) -> Change:
        """ADWIN says only that there was a change, so we find the sharpest split ourselves."""
        errors = np.cumsum(np.array(misses) >= 0)
        count, old = len(errors), np.arange(1, len(errors))
        before, after = errors[:-1] / old, (errors[-1] - errors[:-1]) / (count - old)
        sharpness = (after - before) ** 2 * old * (count - old)
        cut = int(sharpness[4:-4].argmax()) + 5
        earlier, later = Counter(misses[:cut]), Counter(misses[cut:])
        moves = share_moves(earlier, cut, later, count - cut)
        moves.pop(-1, None)
        was, now = float(before[cut - 1]), float(after[cut - 1])
        return Change(index, "errors", now > was, was, now, most_moved(moves), count - 1 - cut)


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

    _window, _windows = b"", 0
    _usual = np.zeros(3)  # sums of: one, confidence, unseen share; then of each class

    def watch(self, answers: bytes) -> list[Change]:
        """Each `ANSWER` is a predicted class, its confidence and the share of unseen words."""
        held = len(self._window) // ANSWER.itemsize
        self._window += answers
        if len(self._window) < self.WINDOW * ANSWER.itemsize:
            return []
        rows, changes = np.frombuffer(self._window, ANSWER), []
        for stop in range(self.WINDOW, len(rows) + 1, self.WINDOW):
            changes += self._judge(rows[stop - self.WINDOW : stop], stop - held - 1)
        self._window = rows[len(rows) - len(rows) % self.WINDOW :].tobytes()
        return changes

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
            yield Change(index, signal, True, float(before), float(after), classes, self.WINDOW - 1)

    def export(self) -> ShiftState:
        return ShiftState(np.frombuffer(self._window, ANSWER), self._windows, self._usual)

    def restore(self, state: ShiftState) -> None:
        self._window, self._windows = state.window.tobytes(), state.windows
        self._usual = state.usual
