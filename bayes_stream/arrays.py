"""Copying and growing arrays."""

import numpy as np

from bayes_stream.compiled import Array, kernel


@kernel
def copy_runs(source: Array, starts: Array, lengths: Array, target: Array, places: Array) -> None:
    """Copy `lengths[i]` items from `source[starts[i]]` to `target[places[i]]`, first to last."""
    for run in range(len(starts)):
        start, place = np.uint64(starts[run]), np.uint64(places[run])
        for offset in range(np.uint64(lengths[run])):
            target[place + offset] = source[start + offset]


def padded(array: Array, *shape: int) -> Array:
    """A copy of the array in a larger shape, with zeros in the new places."""
    larger = np.zeros(shape, array.dtype)
    larger[tuple(map(slice, array.shape))] = array
    return larger
