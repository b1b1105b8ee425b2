"""Bernoulli's term for the words that a record lacks, without visiting the vocabulary.

That term depends on a word only through its count, so a histogram of counts per class gives it.
"""

import math
from typing import NamedTuple

import numpy as np

from bayes_stream.compiled import Array, inlined, kernel
from bayes_stream.models.naive_bayes.table import upkeep
from bayes_stream.models.naive_bayes.table.layout import Table, find_cell
from bayes_stream.shelves import grow

COUNT, WORDS = range(2)


class Presence(NamedTuple):
    levels: Array  # by class: (count, words with that count), by rising count
    sizes: Array  # by class: how many levels there are
    absent: Array  # by class: log P(no word), relative to that with every count at zero


def no_presence() -> Presence:
    return Presence(np.zeros((0, 0, 2)), np.zeros(0, np.int64), np.zeros(0))


def presence_of(table: Table, alpha: float) -> Presence:
    cells = upkeep.all_cells(table)
    cells = cells.where(table.words["used"][cells.rows] & (cells.counts > 0))
    counts, ranks = np.unique(cells.counts, return_inverse=True)
    pairs, words = np.unique(cells.labels.astype(int) * len(counts) + ranks, return_counts=True)
    labels, ranks = np.divmod(pairs, len(counts) or 1)
    sizes = np.bincount(labels, minlength=len(table.class_weights))
    levels = np.zeros((len(sizes), sizes.max(initial=0), 2))
    places = np.arange(len(pairs)) - np.searchsorted(labels, labels)
    levels[labels, places] = np.column_stack([counts[ranks], words])
    presence = Presence(levels, sizes, np.zeros(len(sizes)))
    sum_absent(presence, table, alpha, 0, len(sizes))
    return presence


@inlined
def has_room(presence: Presence, label: int, new_levels: int) -> bool:
    return presence.sizes[label] + new_levels <= presence.levels.shape[1]


@inlined
def make_room(shelf: int, presence: Presence, label: int, new_levels: int) -> None:
    if not has_room(presence, label, new_levels):
        levels = 2 * (presence.sizes[label] + new_levels)
        grow(shelf, presence.levels, (len(presence.sizes), levels, 2))


@inlined
def widen(shelf: int, presence: Presence, classes: int) -> None:
    grow(shelf, presence.levels, (classes, presence.levels.shape[1], 2))
    grow(shelf, presence.sizes, (classes,))
    grow(shelf, presence.absent, (classes,))


@kernel
def sum_absent(presence: Presence, table: Table, alpha: float, first: int, stop: int) -> None:
    alpha *= table.tally[0].scale
    for label in range(first, stop):
        records, total, levels = table.class_weights[label], 0.0, presence.levels[label]
        for level in range(presence.sizes[label]):
            without = max(records - levels[level, COUNT], 0.0)
            total += levels[level, WORDS] * math.log((without + alpha) / (records + alpha))
        presence.absent[label] = total


@inlined
def _tally(levels: Array, size: int, count: float, change: int) -> int:
    """Change how many words have a count. Returns the new number of levels."""
    place, end = 0, size
    while place < end:
        middle = (place + end) // 2
        place, end = (middle + 1, end) if levels[middle, COUNT] < count else (place, middle)
    flat = levels.reshape(-1)
    if place == size or levels[place, COUNT] != count:
        for at in range(2 * size - 1, 2 * place - 1, -1):
            flat[np.uint64(at + 2)] = flat[np.uint64(at)]
        levels[place, COUNT], levels[place, WORDS] = count, change
        return size + 1
    levels[place, WORDS] += change
    if levels[place, WORDS]:
        return size
    for at in range(2 * place, 2 * size - 2):
        flat[np.uint64(at)] = flat[np.uint64(at + 2)]
    return size - 1


@inlined
def tally_counts(
    presence: Presence, table: Table, features: Array, label: int, change: int
) -> None:
    """Take a record's counts out of a class's histogram (-1), or put them in (1)."""
    for feature in features:
        if feature.row >= 0 and table.words[feature.row].used:
            cell = find_cell(table, table.words[feature.row], label)
            if cell >= 0 and table.counts[cell] > 0:
                levels, size = presence.levels[label], presence.sizes[label]
                presence.sizes[label] = _tally(levels, size, table.counts[cell], change)
