"""Reports by column: with many keys, there may be one for each record."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, pairwise
from typing import Any

import fastavro
import numpy as np

from bayes_stream.compiled import Array
from bayes_stream.formats import avro, schemas
from bayes_stream.formats.columns import NO_TIME, encoded_rows
from bayes_stream.formats.reading.values import from_micros
from bayes_stream.formats.storage import Part

WHOLES = ("scheduled", "dropped", "written_at", "event_time", *schemas.COUNTERS, *schemas.LEVELS)
RATIOS = tuple(f"{span}{name}" for span in ("", "recent_") for name in schemas.SCORES)
_FLAGS, _TIMES = slice(2), slice(2, 4)
_FLAT = 1 + len(WHOLES) + len(RATIOS)
_CLASS = schemas.REPORT["fields"][_FLAT + 2]["type"]["items"]
CLASS_FIGURES = [field["name"] for field in _CLASS["fields"][1:]]
_NO_CLASSES = np.zeros((len(CLASS_FIGURES), 0))


def _no_details() -> dict[str, Any]:
    """In the schema's order."""
    first: dict[str, Any] = {"rejects": {}, "alarms": {}, "classes": [], "drift": []}
    decision = dict.fromkeys(("leading", "decided", "decided_after"))
    return first | {"posterior": {}, **decision, "arms": [], "missing": {}, "field_alarms": {}}


class _Details:
    """Encodes some of a report's fields that are nearly always empty."""

    def __init__(self, fields: list[Any]) -> None:
        self._schema = fastavro.parse_schema(schemas.REPORT | {"fields": fields})
        self._names = [f["name"] for f in fields]
        self._empty = avro.encoded(self._schema, _no_details())

    def encoded(self, details: dict[str, Any] | None) -> bytes:
        if details and any(map(details.get, self._names)):
            return avro.encoded(self._schema, _no_details() | details)
        return self._empty


_BEFORE_CLASSES = _Details(schemas.REPORT["fields"][_FLAT : _FLAT + 2])
_AFTER_CLASSES = _Details(schemas.REPORT["fields"][_FLAT + 3 :])


def class_rows(names: Sequence[str], figures: Array) -> list[dict[str, Any]]:
    rows = zip(names, figures[0].astype(int).tolist(), *figures[1:].tolist())
    return [dict(zip(("name", *CLASS_FIGURES), row)) for row in rows]


@dataclass
class Reports:
    """`wholes` and `ratios` have a row for each field of those names, and a column for each report.
    `details` has whichever of a report's other fields are not empty, apart from its classes."""

    keys: list[Any]
    wholes: Array
    ratios: Array
    details: list[dict[str, Any] | None]
    classes: list[list[Any]]  # each one's names
    class_figures: Array  # a row for each of `CLASS_FIGURES`, and a column for each of those names

    @classmethod
    def blank(cls, keys: list[str], scheduled: bool = False, dropped: bool = False) -> Reports:
        wholes = np.zeros((len(WHOLES), len(keys)), np.int64)
        wholes[:4].T[:] = scheduled, dropped, time.time_ns() // 1000, NO_TIME
        ratios = np.full((len(RATIOS), len(keys)), np.nan)
        return cls(keys, wholes, ratios, [None] * len(keys), [[]] * len(keys), _NO_CLASSES)

    @classmethod
    def joined(cls, parts: Sequence[Reports]) -> Reports:
        if len(parts) == 1:
            return parts[0]
        return cls(
            list(chain.from_iterable(part.keys for part in parts)),
            np.hstack([part.wholes for part in parts]),
            np.hstack([part.ratios for part in parts]),
            list(chain.from_iterable(part.details for part in parts)),
            list(chain.from_iterable(part.classes for part in parts)),
            np.hstack([part.class_figures for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def timestamps(self) -> Array:
        """They take those of the blocks that led to them."""
        return np.full(len(self), NO_TIME)

    def rows(self, start: int = 0, stop: int | None = None, kind: Any = dict) -> Iterator[Any]:
        firsts = [0, *accumulate(map(len, self.classes))]
        for index in range(start, stop or len(self)):
            wholes, ratios = self.wholes[:, index].tolist(), self.ratios[:, index].tolist()
            wholes[_FLAGS] = map(bool, wholes[_FLAGS])
            wholes[_TIMES] = (None if t == NO_TIME else from_micros(t) for t in wholes[_TIMES])
            row = kind(zip(("key", *WHOLES), (self.keys[index], *wholes)))
            row.update(zip(RATIOS, (ratio if math.isfinite(ratio) else None for ratio in ratios)))
            row.update(_no_details() | (self.details[index] or {}))
            figures = self.class_figures[:, firsts[index] : firsts[index + 1]]
            row["classes"] = class_rows(self.classes[index], figures)
            yield row

    def _encoded_classes(self) -> Iterator[bytes]:
        labels, *ratios = self.class_figures
        columns = [list(chain.from_iterable(self.classes)), labels.astype(np.int64), *ratios]
        rows, places = encoded_rows(_CLASS["fields"], columns)
        for first, stop in pairwise([0, *accumulate(map(len, self.classes))]):
            some = (
                stop > first
                and avro.encoded("long", stop - first) + rows[places[first] : places[stop]]
            )
            yield (some or b"") + b"\0"

    def to_avro(self) -> list[Part]:
        """Blocks for a deflated container."""
        endings = [
            _BEFORE_CLASSES.encoded(details) + classes + _AFTER_CLASSES.encoded(details)
            for details, classes in zip(self.details, self._encoded_classes())
        ]
        flags = self.wholes[_FLAGS].astype(bool)
        columns = [self.keys, *flags, *self.wholes[_FLAGS.stop :], *self.ratios]
        return avro.blocks(*encoded_rows(schemas.REPORT["fields"], columns, endings), deflated=True)
