"""Avro's encoding of rows that are given by column. It is compiled: fastavro would take longer
to write a prediction than a model takes to make it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bayes_stream.arrays import copy_runs
from bayes_stream.compiled import Array, inlined, kernel

NO_TIME = np.iinfo(np.int64).min  # or no number of any other kind
_LONGEST_NUMBER = 12  # bytes, with its union's tag


class Chances(NamedTuple):
    """A column of maps, or of lists of their keys. A row's entries end at its first index of -1."""

    names: list[str]
    indices: Array
    values: Array


Column = list[str | None] | Array | Chances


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
        present = np.isfinite(value) or not optional
        at = _put_tag(out, cursors[row], optional, present)
        cursors[row] = _put_double(out, at, value) if present else at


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
    is_list: bool,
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
            at = at if is_list else _put_double(out, at, values[row, entry])
        out[at] = 0
        cursors[row] = at + 1


def _spelt(texts: Sequence[Any]) -> tuple[Array, Array, Array]:
    """The texts' bytes, and each one's start and size, which is -1 for None."""
    if texts and type(texts[0]) is bytes:
        lengths = np.fromiter(map(len, texts), np.int64, len(texts))
        return np.frombuffer(b"".join(texts), np.uint8), np.cumsum(lengths) - lengths, lengths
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
    if column.dtype == bool:  # true is spelt as the number -1 is
        column = -column.astype(np.int64)
    return _put_doubles if column.dtype == float else _put_longs, (column,), 0


def encoded_rows(
    fields: Sequence[Any], columns: Sequence[Column], endings: Sequence[bytes] = ()
) -> tuple[memoryview, list[int]]:
    """The rows end to end, and where each starts and the last ends. `endings` are each row's
    further fields, already encoded.

    Each column is written into the rows' slots, and then their spare room is squeezed out.
    """
    encoders = list(map(_encoder, columns))
    sizes = np.fromiter(map(len, endings), np.int64) if endings else 0
    room = np.full(len(columns[0]), _LONGEST_NUMBER * len(columns)) + sum(e[2] for e in encoders)
    room += sizes
    starts = np.cumsum(room) - room
    slots, cursors = np.empty(room.sum(), np.uint8), starts.copy()
    for field, (put, arguments, _) in zip(fields, encoders):
        kind = field["type"]
        put(slots, cursors, isinstance(kind, list) or "items" in kind, *arguments)
    if isinstance(sizes, np.ndarray):
        data = np.frombuffer(bytearray().join(endings), np.uint8)
        copy_runs(data, np.cumsum(sizes) - sizes, sizes, slots, cursors)
        cursors += sizes
    places = np.append(0, np.cumsum(cursors - starts))
    copy_runs(slots, starts, cursors - starts, slots, places)
    return slots.data, places.tolist()
