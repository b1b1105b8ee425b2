"""Predictions by column, and their compiled Avro encoding: fastavro would take longer to write a
prediction than a model takes to make it."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np

from bayes_stream.compiled import Array, copy_runs, inlined, kernel
from bayes_stream.formats import avro, schemas
from bayes_stream.formats.reading.values import from_micros
from bayes_stream.formats.storage import Part

NO_TIME = np.iinfo(np.int64).min
_LONGEST_NUMBER = 12  # bytes, with its union's tag
_ROWS_PER_BLOCK = 2048
_DICTS_AT_ONCE = 200  # so few that the garbage collector does not wake for them


class Chances(NamedTuple):
    """A column of maps. A row's entries end at its first index of -1."""

    names: list[str]
    indices: Array
    values: Array


Column = list[str | None] | Array | Chances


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
    shape = len(values), max(min(top or len(names), len(names)), 1)
    chances = Chances(names, np.full(shape, -1), np.full(shape, np.nan))
    _select(values, chances.indices, chances.values)
    return chances


def first_names(chances: Chances) -> list[str | None]:
    return list(map([*chances.names, None].__getitem__, chances.indices[:, 0].tolist()))


@inlined
def _put_long(out: Array, at: int, value: int) -> int:
    rest = np.uint64(value << 1 ^ value >> 63)
    while rest >= np.uint64(0x80):
        out[at] = rest | np.uint64(0x80)
        at, rest = at + 1, rest >> np.uint64(7)
    out[at] = rest
    return at + 1


@inlined
def _put_double(out: Array, at: int, value: float) -> int:
    bits = np.float64(value).view(np.int64)
    for byte in range(8):
        out[np.uint64(at + byte)] = bits >> 8 * byte
    return at + 8


@inlined
def _put_text(out: Array, at: int, data: Array, start: int, size: int) -> int:
    at = _put_long(out, at, size)
    for offset in range(size):
        out[np.uint64(at + offset)] = data[np.uint64(start + offset)]
    return at + size


@inlined
def _put_tag(out: Array, at: int, optional: bool, present: bool) -> int:
    out[at] = 2 * present  # the branch of ["null", ...], as a long
    return at + optional


@kernel
def _put_longs(out: Array, cursors: Array, optional: bool, values: Array) -> None:
    for row, value in enumerate(values):
        at = _put_tag(out, cursors[row], optional, value != NO_TIME)
        cursors[row] = _put_long(out, at, value) if value != NO_TIME else at


@kernel
def _put_doubles(out: Array, cursors: Array, optional: bool, values: Array) -> None:
    for row, value in enumerate(values):
        at = _put_tag(out, cursors[row], optional, np.isfinite(value))
        cursors[row] = _put_double(out, at, value) if np.isfinite(value) else at


@kernel
def _put_texts(
    out: Array, cursors: Array, optional: bool, data: Array, starts: Array, sizes: Array
) -> None:
    for row, size in enumerate(sizes):
        at = _put_tag(out, cursors[row], optional, size >= 0)
        cursors[row] = _put_text(out, at, data, starts[row], size) if size >= 0 else at


@kernel
def _put_maps(
    out: Array,
    cursors: Array,
    _: bool,
    data: Array,
    starts: Array,
    sizes: Array,
    indices: Array,
    values: Array,
) -> None:
    for row in range(len(indices)):
        at, count = cursors[row], 0
        for index in indices[row]:
            count += index >= 0
        if count:
            at = _put_long(out, at, count)
        for entry in range(count):
            name = indices[row, entry]
            at = _put_text(out, at, data, starts[name], sizes[name])
            at = _put_double(out, at, values[row, entry])
        out[at] = 0
        cursors[row] = at + 1


def _spelt(texts: Sequence[str | None]) -> tuple[Array, Array, Array]:
    """The texts' bytes, and each one's start and size, which is -1 for None."""
    present = [text or "" for text in texts]
    data, lengths = "".join(present).encode(), np.fromiter(map(len, present), np.int64, len(texts))
    if len(data) > lengths.sum():  # some characters took more than a byte
        lengths = np.fromiter(map(len, map(str.encode, present)), np.int64, len(texts))
    sizes = lengths.copy()
    sizes[[index for index in np.flatnonzero(lengths == 0).tolist() if texts[index] is None]] = -1
    return np.frombuffer(data, np.uint8), np.cumsum(lengths) - lengths, sizes


def _encoder(column: Column) -> tuple[Any, tuple[Array, ...], Any]:
    """A column's kernel, its arguments, and a bound on its size in each row."""
    if isinstance(column, Chances):
        data, starts, sizes = _spelt(column.names)
        bound = np.append(sizes + _LONGEST_NUMBER, 0)[column.indices].sum(axis=1)
        return _put_maps, (data, starts, sizes, column.indices, column.values), bound
    if isinstance(column, list):
        spelt = _spelt(column)
        return _put_texts, spelt, spelt[2]
    return _put_doubles if column.dtype == float else _put_longs, (column,), 0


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
        return [
            dict(zip(map(names, i[:n]), v)) for i, v, n in zip(indices.tolist(), values, counts)
        ]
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
    def joined(cls, parts: Sequence["Predictions"]) -> "Predictions":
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
        """Blocks for an uncompressed container, with each row's `own` columns already encoded.
        Each column is written into the rows' slots, and then their spare room is squeezed out."""
        fields = self.schema["fields"]
        encoders = [_encoder(self.columns[field["name"]]) for field in fields]
        sizes = np.fromiter(map(len, endings), np.int64) if endings else 0
        room = np.full(len(self), _LONGEST_NUMBER * len(fields)) + sum(e[2] for e in encoders)
        room += sizes
        starts = np.cumsum(room) - room
        slots, cursors = np.empty(room.sum(), np.uint8), starts.copy()
        for field, (put, arguments, _) in zip(fields, encoders):
            put(slots, cursors, isinstance(field["type"], list), *arguments)
        if isinstance(sizes, np.ndarray):
            data = np.frombuffer(bytearray().join(endings), np.uint8)
            copy_runs(data, np.cumsum(sizes) - sizes, sizes, slots, cursors)
            cursors += sizes
        places = np.append(0, np.cumsum(cursors - starts))
        copy_runs(slots, starts, cursors - starts, slots, places)
        cuts = [*range(0, len(self), _ROWS_PER_BLOCK), len(self)]
        blocks = (
            avro.block(stop - first, slots[places[first] : places[stop]].data)
            for first, stop in pairwise(cuts)
        )
        return list(chain.from_iterable(blocks))
