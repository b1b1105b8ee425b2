"""Noticing that one field of the records has changed, or gone missing."""

import math
import zlib
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np

from bayes_stream.compiled import Array
from bayes_stream.learner.quality.drift import Change

WINDOW = 200  # records
_MOST_FIELDS = 200
_WARM_UP, _FADING, _SIGMAS = 5, 0.9, 6.0  # the first in windows, at the start and after an alarm
_LEAST_SHARE, _LEAST_STDDEVS = 0.25, 0.75
# What a window has of a field: its values, its numbers with their sums, and categories by a hash
_PRESENT, _NUMBERS, _SUM, _SQUARES, _BUCKETS, _WIDTH = 0, 1, 2, 3, 4, 12


class Watched(msgspec.Struct):
    window: list[float]
    origin: float = 0.0  # is taken from its numbers
    windows: int = 0
    usual: Array | None = None  # fading means of the figures of a window, and of their squares
    missing: float = 0.0  # in the last window
    alarms: int = 0


@lru_cache(1 << 14)
def _bucket(category: str) -> int:
    return _BUCKETS + zlib.crc32(category.encode(errors="replace")) % (_WIDTH - _BUCKETS)


class FieldWatch(msgspec.Struct):
    """Compares each window with those before it. A field that has always wandered, as a date does,
    has to move that much further."""

    fields: dict[str, Watched] = {}
    records: int = 0

    def watch(self, records: Sequence[Any]) -> list[Change]:
        fields, changes = self.fields, list[Change]()
        for index, record in enumerate(records):
            for name, value in record.items() if type(record) is dict else ():
                if (own := fields.get(name)) is None:
                    if len(fields) >= _MOST_FIELDS:
                        continue
                    own = fields[name] = Watched(
                        [0.0] * _WIDTH, value if type(value) is float else 0.0
                    )
                window = own.window
                window[_PRESENT] += 1
                if type(value) is float:
                    window[_NUMBERS] += 1
                    window[_SUM] += value - own.origin
                    window[_SQUARES] += min(abs(value - own.origin), 1e70) ** 2
                elif type(value) is str:
                    window[_bucket(value)] += 1
            self.records += 1
            if self.records % WINDOW == 0:
                changes += (c for name, own in fields.items() for c in _judge(name, own, index))
        return changes


def _judge(name: str, own: Watched, index: int) -> Iterator[Change]:
    now, own.window = np.array(own.window), [0.0] * _WIDTH
    numbers, present = now[_NUMBERS], now[_PRESENT]
    now[_SUM:_BUCKETS] /= max(numbers, 1)
    now[_BUCKETS:] /= max(present, 1)
    now[:_SUM], own.missing = now[:_SUM] / WINDOW, float(1 - present / WINDOW)
    usual = np.zeros((2, _WIDTH)) if own.usual is None else own.usual
    was, wander = usual[0], (usual[1] - usual[0] ** 2).clip(0)
    noise, least = np.full(_WIDTH, 0.25 / max(present, 1)), np.full(_WIDTH, _LEAST_SHARE)
    spreads = [max(each[_SQUARES] - each[_SUM] ** 2, 0.0) for each in (was, now)]
    noise[_SUM] = max(spreads) / max(numbers, 1)
    least[_SUM] = _LEAST_STDDEVS * math.sqrt(spreads[0])
    noise[:_SUM], least[_SQUARES] = 0.25 / WINDOW, math.inf
    now[_SUM:_BUCKETS] = now[_SUM:_BUCKETS] if numbers else was[_SUM:_BUCKETS]
    now[_BUCKETS:] = now[_BUCKETS:] if present else was[_BUCKETS:]
    moved = np.abs(now - was) > np.maximum(least, _SIGMAS * np.sqrt(np.maximum(wander, noise)))
    if own.windows >= _WARM_UP and moved.any():
        own.windows, own.alarms, at = 0, own.alarms + 1, int(moved.argmax())
        before, after = (
            1 - v if at == _PRESENT else v + own.origin * (at == _SUM) for v in (was[at], now[at])
        )
        yield Change(index, "field", True, float(before), float(after), {}, WINDOW - 1, field=name)
    own.windows += 1
    own.usual = usual + (np.array([now, now**2]) - usual) * max(1 / own.windows, 1 - _FADING)
