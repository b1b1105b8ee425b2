import gc
import pickle
from typing import NamedTuple

import numba
import numpy as np
import pytest

from bayes_stream.arrays import padded
from bayes_stream.shelves import Shelf, grow, opener


class Inner(NamedTuple):
    cube: np.ndarray
    none: np.ndarray


class Outer(NamedTuple):
    line: np.ndarray
    inner: Inner


def example():
    return Outer(np.arange(3, dtype="u2"), Inner(np.arange(12.0).reshape(2, 3, 2), np.zeros(0)))


_open = opener(example())


@numba.njit
def _enlarge(shelf):
    arrays = _open(shelf)
    grow(shelf, arrays.line, (5,))
    grow(shelf, arrays.inner.cube, (3, 4, 2))
    grow(shelf, arrays.inner.none, (1,))
    _open(shelf).line[4] = 9


def enlarge(shelf):
    _enlarge(shelf.address)
    return shelf.arrays


def test_a_kernel_pads_the_arrays_of_one_shelf_and_not_of_its_copy():
    shelf = Shelf(example())
    twin = shelf.copy()
    line, (cube, none) = enlarge(twin)
    assert (line.tolist(), none.tolist()) == ([0, 1, 2, 0, 9], [0])
    assert np.array_equal(cube, padded(example().inner.cube, 3, 4, 2))
    assert shelf.arrays.line.tolist() == [0, 1, 2]
    assert twin.nbytes - shelf.nbytes == 2 * 2 + 12 * 8 + 8
    assert pickle.loads(pickle.dumps(twin)).arrays.line.tolist() == line.tolist()


def test_an_array_that_python_holds_outlives_its_growth_and_its_shelf():
    shelf = Shelf(example()).copy()
    before, after = shelf.arrays.inner.cube, enlarge(shelf).inner.cube
    del shelf
    gc.collect()
    others = [
        Shelf(Outer(np.ones(3, "u2"), Inner(np.ones((3, 4, 2)), np.ones(12)))).copy()
        for _ in range(50)
    ]
    assert before.ravel().tolist() == list(range(12))
    assert (after.sum(), len(others)) == (66, 50)


@pytest.mark.parametrize("line", [np.zeros(3), np.zeros((3, 1), "u2"), np.zeros(6, "u2")[::2]])
def test_an_array_that_a_kernel_would_misread_is_refused(line):
    with pytest.raises(ValueError, match="a stored array"):
        Shelf(example()).arrays = example()._replace(line=line)
