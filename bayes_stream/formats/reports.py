"""Reports by column: with many keys, there may be one for each record."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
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
_REST = fastavro.parse_schema(schemas.REPORT | {"fields": schemas.REPORT["fields"][_FLAT:]})


def _no_details() -> dict[str, Any]:
    lists: dict[str, Any] = {
        "rejects": {},
        "alarms": {},
        "classes": [],
        "drift": [],
        "posterior": {},
    }
    return lists | dict.fromkeys(("leading", "decided", "decided_after"))


_NO_DETAILS = avro.encoded(_REST, _no_details())


@dataclass
class Reports:
    """`wholes` and `ratios` have a row for each field of those names, and a column for each report.
    `details` has whichever of a report's other fields are not empty."""

    keys: list[Any]
    wholes: Array
    ratios: Array
    details: list[dict[str, Any] | None]

    @classmethod
    def blank(cls, keys: list[str], scheduled: bool = False, dropped: bool = False) -> "Reports":
        wholes = np.zeros((len(WHOLES), len(keys)), np.int64)
        wholes[:4].T[:] = scheduled, dropped, time.time_ns() // 1000, NO_TIME
        return cls(keys, wholes, np.full((len(RATIOS), len(keys)), np.nan), [None] * len(keys))

    @classmethod
    def joined(cls, parts: Sequence["Reports"]) -> "Reports":
        if len(parts) == 1:
            return parts[0]
        return cls(
            list(chain.from_iterable(part.keys for part in parts)),
            np.hstack([part.wholes for part in parts]),
            np.hstack([part.ratios for part in parts]),
            list(chain.from_iterable(part.details for part in parts)),
        )

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def timestamps(self) -> Array:
        """They take those of the blocks that led to them."""
        return np.full(len(self), NO_TIME)

    def rows(self, start: int = 0, stop: int | None = None, kind: Any = dict) -> Iterator[Any]:
        for index in range(start, stop or len(self)):
            wholes, ratios = self.wholes[:, index].tolist(), self.ratios[:, index].tolist()
            wholes[_FLAGS] = map(bool, wholes[_FLAGS])
            wholes[_TIMES] = (None if t == NO_TIME else from_micros(t) for t in wholes[_TIMES])
            row = kind(zip(("key", *WHOLES), (self.keys[index], *wholes)))
            row.update(zip(RATIOS, (ratio if math.isfinite(ratio) else None for ratio in ratios)))
            row.update(_no_details() | (self.details[index] or {}))
            yield row

    def to_avro(self) -> list[Part]:
        """Blocks for a deflated container."""
        endings = [
            avro.encoded(_REST, _no_details() | details) if details else _NO_DETAILS
            for details in self.details
        ]
        flags = self.wholes[_FLAGS].astype(bool)
        columns = [self.keys, *flags, *self.wholes[_FLAGS.stop :], *self.ratios]
        return avro.blocks(*encoded_rows(schemas.REPORT["fields"], columns, endings), deflated=True)
