"""Arrays that a kernel can find by one address, and can make larger.

A shelf holds a named tuple of arrays, perhaps nested. So one kernel call can work on the models of
thousands of keys, and a new key costs Python nothing but a copy of a shelf.

It lies in memory as a row of numbers for each array, after one for the whole. An array belongs to
the shelf until Python asks for it, and then to NumPy. So no array that Python holds is ever freed
under it, though it goes out of date when a kernel grows it.
"""

import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from bayes_stream.compiled import Array, brief, called, inlined, signed
from bayes_stream.instructions import arrays_at, calloc, free, madvise, memcpy, rows_at

_ROW = 6
_DATA, _OWNED, _ITEM, _SHAPE = range(4)  # an array's row; three axes, with ones before its own
_COUNT, _CHANGES = range(2)  # the first row
_ALIGNED = 32  # bytes, so that no word of a table lies across two cache lines
_HUGE, _PAGE, _USE_HUGE_PAGES = 4 << 20, 4096, 14
_FEW_ITEMS = 1 << 16
_row = rows_at(_ROW)


def opener(example: tuple[Any, ...]) -> Any:
    """For kernels: a function from a shelf's address to its arrays, which are like these."""
    return arrays_at(example, _ROW)


@inlined
def _size(row: Array) -> int:
    return row[_ITEM] * row[_SHAPE] * row[_SHAPE + 1] * row[_SHAPE + 2]


@inlined
def _zeroed(size: int) -> int:
    memory = calloc(size, 1)
    if not memory:
        raise MemoryError
    if size >= _HUGE:  # as NumPy does: a large table is read all over
        madvise((memory + _PAGE) & -_PAGE, size - _PAGE, _USE_HUGE_PAGES)
    return memory


@inlined
def _allocate(shelf: int, index: int, size: int) -> None:
    """An empty array gets its row's address, so that each has its own."""
    row = _row(shelf, index)
    row[_OWNED] = _zeroed(size + _ALIGNED) if size else 0
    row[_DATA] = (row[_OWNED] + _ALIGNED) & -_ALIGNED if size else shelf + 8 * _ROW * index


@called
def _grow(shelf: int, data: int, planes: int, lines: int, items: int) -> None:
    index = 1
    while _row(shelf, index)[_DATA] != data:
        index += 1
    row = _row(shelf, index)
    owned, line, new_line = row[_OWNED], row[_ITEM] * row[_SHAPE + 2], row[_ITEM] * items
    if planes == row[_SHAPE] and lines == row[_SHAPE + 1] and items == row[_SHAPE + 2]:
        return
    _allocate(shelf, index, planes * lines * new_line)
    for plane in range(row[_SHAPE]):
        for at in range(row[_SHAPE + 1]):
            source = data + (plane * row[_SHAPE + 1] + at) * line
            memcpy(row[_DATA] + (plane * lines + at) * new_line, source, line)
    row[_SHAPE], row[_SHAPE + 1], row[_SHAPE + 2] = planes, lines, items
    _row(shelf, 0)[_CHANGES] += 1
    free(owned)


@inlined
def grow(shelf: int, array: Array, shape: tuple[int, ...]) -> None:
    """Pad one of a shelf's arrays with zeros. Open the shelf again before using that array."""
    axes = (1, 1) + shape  # noqa: RUF005
    _grow(shelf, signed(array.ctypes.data), signed(axes[-3]), signed(axes[-2]), signed(axes[-1]))


@inlined
def roomy(items: int) -> int:
    """A length for an array that must hold so many. Small models are many, so they get less."""
    return 2 * items if items > _FEW_ITEMS else items + items // 4


@brief
def _new(count: int) -> int:
    shelf = _zeroed(8 * _ROW * (count + 1))
    _row(shelf, 0)[_COUNT] = count
    return shelf


@brief
def _copy(shelf: int) -> int:
    count = _row(shelf, 0)[_COUNT]
    twin = _new(count)
    for index in range(1, count + 1):
        old, new = _row(shelf, index), _row(twin, index)
        for column in range(_ITEM, _ROW):
            new[column] = old[column]
        _allocate(twin, index, _size(old))
        memcpy(new[_DATA], old[_DATA], _size(old))
    return twin


@brief
def _total_size(shelf: int) -> int:
    total = 0
    for index in range(1, _row(shelf, 0)[_COUNT] + 1):
        total += _size(_row(shelf, index)) + 8 * _ROW + _ALIGNED
    return total


@brief
def _free_shelf(shelf: int) -> None:
    for index in range(1, _row(shelf, 0)[_COUNT] + 1):
        free(_row(shelf, index)[_OWNED])
    free(shelf)


@brief
def _free(memory: int) -> None:
    free(memory)


class _Memory:
    """Bytes for NumPy to make an array of. Those `owned` are freed with its last view."""

    def __init__(self, data: int, size: int, owned: int = 0) -> None:
        self._owned, self._free = owned, _free
        self.__array_interface__ = {"data": (data, False), "shape": (size,), "typestr": "|u1"}

    def __del__(self) -> None:
        self._free(self._owned)


def _flat(arrays: Any) -> list[Array]:
    return [a for part in arrays for a in _flat(part)] if isinstance(arrays, tuple) else [arrays]


def _nested(like: Any, arrays: Iterator[Array]) -> Any:
    if not isinstance(like, tuple):
        return next(arrays)
    return like._make([_nested(part, arrays) for part in like])  # type: ignore[attr-defined]


def _without_contents(like: Any) -> Any:
    return _nested(like, (np.empty((0,) * array.ndim, array.dtype) for array in _flat(like)))


class Shelf[Arrays: tuple[Any, ...]]:
    __slots__ = "_arrays", "_changes", "_like", "_rows", "address"
    _free = staticmethod(_free_shelf)  # a module's names may go before its last shelf does

    def __init__(self, arrays: Arrays) -> None:
        _free_shelf(_new(0)), _free(0)  # loads them now, which cannot be done as a program ends
        self._start(_new(len(_flat(arrays))), _without_contents(arrays))
        self._arrays: Any = self._like  # those that Python has been given, if any
        self._changes = 0
        self.arrays = arrays

    def _start(self, address: int, like: Any) -> None:
        self.address, self._like = address, like
        self._rows: Any = None
        self._arrays = None

    def copy(self) -> Self:
        twin = object.__new__(type(self))
        twin._start(_copy(self.address), self._like)
        return twin

    def __del__(self) -> None:
        self._free(self.address)

    def __reduce__(self) -> tuple[Any, ...]:
        return Shelf, (self.arrays,)

    @property
    def nbytes(self) -> int:
        if self._arrays is not None:
            self._catch_up()  # which lets go of those outgrown
        return _total_size(self.address)

    def _table(self) -> Array:
        if self._rows is None:
            rows = _Memory(self.address, 8 * _ROW * (len(_flat(self._like)) + 1))
            self._rows = np.asarray(rows).view(np.int64).reshape(-1, _ROW)
        return self._rows

    def _catch_up(self) -> None:
        rows = self._table()
        if self._arrays is None or self._changes != rows[0, _CHANGES]:
            arrays = map(_array_of, rows[1:].tolist(), _flat(self._arrays or self._like))
            self._arrays, self._changes = _nested(self._like, arrays), rows[0, _CHANGES]
            rows[1:, _OWNED] = 0

    @property
    def arrays(self) -> Arrays:
        self._catch_up()
        return self._arrays

    @arrays.setter
    def arrays(self, arrays: Arrays) -> None:
        self._catch_up()
        given = zip(_flat(arrays), _flat(self._arrays), _flat(self._like), strict=True)
        for index, (new, old, like) in enumerate(given, 1):
            if new is old:
                continue
            if (new.dtype, new.ndim, new.flags.c_contiguous) != (like.dtype, like.ndim, True):
                raise ValueError(f"a stored array is {new.dtype} {new.shape}, not {like.dtype}")
            data = new.ctypes.data if new.size else self.address + 8 * _ROW * index
            self._rows[index] = data, 0, new.itemsize, *(1, 1, *new.shape)[-3:]
        self._arrays = arrays


def _array_of(row: list[int], old: Array) -> Array:
    data, owned, item, *axes = row
    shape, size = axes[3 - old.ndim :], item * math.prod(axes)
    if owned:
        return np.asarray(_Memory(data, size, owned)).view(old.dtype).reshape(shape)
    return old if size else np.empty(shape, old.dtype)


class Shelved:
    """An attribute that is the part of the same name on its object's `shelf`."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, holder: Any, owner: Any = None) -> Any:
        return getattr(holder.shelf.arrays, self._name)

    def __set__(self, holder: Any, part: Any) -> None:
        holder.shelf.arrays = holder.shelf.arrays._replace(**{self._name: part})
