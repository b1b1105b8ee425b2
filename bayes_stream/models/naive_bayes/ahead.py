"""Reading texts on one core while another learns those before them.

A text that has been read lies in an array of bytes as the contents of its bag. Its words have the
rows that they seemed to have by then, which `look_up` checks. So results are the same either way.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise, starmap
from typing import Any

import numpy as np

from bayes_stream.compiled import Array, flag, inlined, kernel, signed
from bayes_stream.features.bag import FEATURE, GROUP, Bag, bag_for, fill_bag, indices_in
from bayes_stream.instructions import memcpy, prefetch
from bayes_stream.models.base import ABSENT
from bayes_stream.models.naive_bayes.evidence import Evidence
from bayes_stream.models.naive_bayes.steps import PackedSteps
from bayes_stream.models.naive_bayes.table.layout import guess_row
from bayes_stream.overlap import overlapped

_GROUP_BYTES, _FEATURE_BYTES = GROUP.itemsize, FEATURE.itemsize
_CHARACTERS_AT_ONCE, _LEAST_CHARACTERS = 1_000_000, 200  # any text costs as much as the second
_ROOM = 16  # for each byte of the texts. Any that then do not fit are left unread.


@inlined
def _copy(array: Array, size: int, address: int, into_array: bool) -> int:
    """So many of its first bytes, to an address or from it. Returns the address after them."""
    own = signed(array.ctypes.data)
    memcpy(own if into_array else address, address if into_array else own, size)
    return address + size


@inlined
def _copy_bag(bag: Bag, ready: Array, step: Any, into_bag: bool) -> None:
    at = signed(ready.ctypes.data) + step.ready_at
    at = _copy(bag.groups, step.groups * _GROUP_BYTES, at, into_bag)
    features = signed(len(indices_in(bag.groups[: step.groups])))
    at = _copy(bag.features, features * _FEATURE_BYTES, at, into_bag)
    _copy(bag.text, signed(step.spelt), at, into_bag)


@inlined
def fill_for(
    bag: Bag, data: bytes, parts: Array, ready: Array, step: Any, pairs: int, distinct: bool
) -> int:
    """As `fill_bag`, for a step."""
    if step.groups:
        _copy_bag(bag, ready, step, flag(True))
        return signed(step.groups)
    return fill_bag(bag, data, parts, step.first, step.end, pairs, distinct)


@kernel
def _read(
    bag: Bag,
    data: bytes,
    parts: Array,
    steps: Array,
    pairs: int,
    distinct: bool,
    slots: Array,
    ready: Array,
) -> None:
    at, mask = 0, np.uint64(len(slots) - 1)
    for step in steps:
        groups = fill_bag(bag, data, parts, step.first, step.end, pairs, distinct)
        features, spelt = bag.features[: len(indices_in(bag.groups[:groups]))], 0
        for feature in features:
            prefetch(slots, feature.hash & mask)
            spelt = max(spelt, signed(feature.start) + feature.length)
        for feature in features:
            feature.row = guess_row(slots, feature.hash)
        size = groups * _GROUP_BYTES + len(features) * _FEATURE_BYTES + spelt
        if at + size <= len(ready):
            step.ready_at, step.groups, step.spelt = at, groups, spelt
            _copy_bag(bag, ready, step, flag(False))
            at += size


def _read_ahead(block: PackedSteps, evidence: Evidence, slots: Array) -> PackedSteps:
    """The `slots` of its table may be out of date, or changing meanwhile."""
    packed, how = block.packed, (evidence.pairs, evidence.distinct)
    ready = np.empty(_ROOM * len(packed.data), np.uint8)
    _read(bag_for(packed), packed.data, packed.parts, block.steps, *how, slots, ready)
    return block._replace(ready=ready)


def _slices_of(texts: Sequence[str]) -> Iterator[slice]:
    sizes = np.fromiter(map(len, texts), np.int64, len(texts)) + _LEAST_CHARACTERS
    cuts = np.flatnonzero(np.diff(sizes.cumsum() // _CHARACTERS_AT_ONCE)) + 1
    return starmap(slice, pairwise([0, *cuts.tolist(), len(texts)]))


def run_texts(
    texts: Sequence[str],
    block_of: Callable[[slice], PackedSteps],
    run: Callable[[PackedSteps, Array], None],
    evidence: Callable[[], Evidence],
    posteriors: Array,
) -> Iterator[Array]:
    """Take the texts a block at a time, and yield its rows of the posteriors."""
    has_two_cores, slots = (os.process_cpu_count() or 1) > 1, evidence().table.slots

    def read(rows: slice) -> tuple[PackedSteps, Array]:
        block, posteriors[rows] = block_of(rows), ABSENT
        return _read_ahead(block, evidence(), slots) if has_two_cores else block, posteriors[rows]

    def learn(work: tuple[PackedSteps, Array]) -> Array:
        nonlocal slots
        run(*work)
        slots = evidence().table.slots  # which may be asked for only while no kernel has it
        return work[1]

    return (overlapped if has_two_cores else map)(learn, map(read, _slices_of(texts)))
