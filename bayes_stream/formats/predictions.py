"""Predictions by column."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np

from bayes_stream.compiled import Array, kernel
from bayes_stream.formats import avro, schemas
from bayes_stream.formats.columns import NO_TIME, Chances, Column, encoded_rows
from bayes_stream.formats.reading.values import from_micros
from bayes_stream.formats.storage import Part

_DICTS_AT_ONCE = 200  # so few that the garbage collector does not wake for them


@kernel
def _select(values: Array, indices: Array, best: Array) -> None:
    most = indices.shape[1]
    for row in range(len(values)):
        chosen, top, count = indices[row], best[row], 0
        for index in range(values.shape[1]):
            value = values[row, index]
            if value < 0 or (count == most and value <= top[most - 1]):
                continue
            place = min(count, most - 1)
            while place and top[place - 1] < value:
                top[place], chosen[place] = top[place - 1], chosen[place - 1]
                place -= 1
            top[place], chosen[place] = value, index
            count = min(count + 1, most)


def likeliest(names: list[str], values: Array, top: int) -> Chances:
    """The `top` largest of each row that are not negative, in falling order; all if 0."""
    shape = len(values), max(min(top or values.shape[1], values.shape[1]), 1)
    chances = Chances(names, np.full(shape, -1), np.full(shape, np.nan))
    _select(values, chances.indices, chances.values)
    return chances


def first_names(chances: Chances) -> list[str | None]:
    return list(map([*chances.names, None].__getitem__, chances.indices[:, 0].tolist()))


def _joined(parts: Sequence[Any]) -> Column:
    if isinstance(parts[0], list):
        return list(chain.from_iterable(parts))
    if not isinstance(parts[0], Chances):
        return np.concatenate(parts)
    shape = sum(len(part.indices) for part in parts), max(part.indices.shape[1] for part in parts)
    whole, row = Chances([], np.full(shape, -1), np.zeros(shape)), 0
    for names, indices, values in parts:
        into = slice(row, row + len(indices)), slice(indices.shape[1])
        whole.indices[into] = np.where(indices < 0, -1, indices + len(whole.names))
        whole.values[into] = values
        whole.names.extend(names)
        row += len(indices)
    return whole


def _as_list(name: str, column: Column, rows: slice) -> list[Any]:
    if isinstance(column, Chances):
        indices, values = column.indices[rows], column.values[rows].tolist()
        names, counts = column.names.__getitem__, (indices >= 0).sum(axis=1).tolist()
        maps = [
            dict(zip(map(names, i[:n]), v)) for i, v, n in zip(indices.tolist(), values, counts)
        ]
        return list(map(list, maps)) if name == "tags" else maps
    if isinstance(column, list):
        return column[rows]
    if name == "time":
        return [None if time == NO_TIME else from_micros(time) for time in column[rows].tolist()]
    return [value if math.isfinite(value) else None for value in column[rows].tolist()]


class Predictions:
    """Rows of one of the prediction schemas, by column, and then the user's `own` columns."""

    def __init__(
        self, columns: dict[str, Column], own: dict[str, list[Any]], timestamps: Array
    ) -> None:
        self.columns, self.own, self.timestamps = columns, own, timestamps

    @classmethod
    def joined(cls, parts: Sequence[Predictions]) -> Predictions:
        if len(parts) == 1:
            return parts[0]
        columns = {name: _joined([p.columns[name] for p in parts]) for name in parts[0].columns}
        own = {name: [value for p in parts for value in p.own[name]] for name in parts[0].own}
        return cls(columns, own, np.concatenate([part.timestamps for part in parts]))

    def __len__(self) -> int:
        return len(self.timestamps)

    @property
    def schema(self) -> schemas.Schema:
        return schemas.prediction_with(self.columns)

    def rows(self, start: int = 0, stop: int | None = None, kind: Any = dict) -> Iterator[Any]:
        names = [field["name"] for field in self.schema["fields"] if field["name"] in self.columns]
        columns, stop = {name: self.columns[name] for name in names} | self.own, stop or len(self)
        for first in range(start, stop, _DICTS_AT_ONCE):
            rows = slice(first, min(first + _DICTS_AT_ONCE, stop))
            for row in zip(*(_as_list(name, column, rows) for name, column in columns.items())):
                yield kind(zip(columns, row))

    def to_avro(self, endings: Sequence[bytes] = ()) -> list[Part]:
        """Blocks for an uncompressed container, with each row's `own` columns already encoded."""
        fields = self.schema["fields"]
        return avro.blocks(
            *encoded_rows(fields, [self.columns[f["name"]] for f in fields], endings)
        )
