"""How a table of counts lies in memory.

A word here is any counted feature: a word of a text, a pair, a category or a bin. Each has a run
of cells, one for each class that it was seen with. Once that is a third of all classes, or the
word is frequent, the run is made dense: it gets a cell for every class, in order, so that loops
over it use vector instructions. A cell is one place in each of `counts`, `extras` and `labels`.
"""

from typing import Any, NamedTuple

import numpy as np

from bayes_stream.compiled import ONE, Array, inlined, signed
from bayes_stream.features.hashing import HASHED_AT_ONCE

WORD = np.dtype(
    [
        ("hash", "u8"),
        ("total", "f8"),
        ("surprise", "f4"),  # AutoNB: its summed squared errors
        ("first_cell", "u4"),
        ("classes", "u2"),  # the length of its run, which has room up to the next power of two
        ("field", "u2"),
        ("length", "u1"),
        ("kind", "u1"),
        ("used", "?"),  # whether it takes part in predictions
        ("pinned", "?"),  # named in the settings, so never evicted
    ],
    align=True,
)
CELL_COLUMNS = {"counts": np.float64, "extras": np.float32, "labels": np.uint16}
TALLY = np.dtype(
    [
        *((name, "i8") for name in ("words", "cells", "bytes")),  # how much of each array is taken
        *((name, "i8") for name in ("new_words", "new_cells", "new_bytes")),  # for this record
        ("counts", "i8"),  # cells in use
        ("labels", "i8"),
        ("evicted", "i8"),
        ("max_words", "i8"),
        ("next_selection", "i8"),  # the number of labels at which keywords are next chosen
        ("new_text", "i8"),  # what becomes of a text's new word
        # Rather than shrink all counts at each label, we count each label for a little more.
        ("scale", "f8"),
        ("growth", "f8"),
    ]
)
USE, WATCH, IGNORE = range(3)
MAX_CLASSES = 10_000
COUNTS_PER_WORD = 16  # the cap on cells, as a multiple of the cap on words
MAX_SCALE = 2.0**32
NEVER = np.iinfo(np.int64).max
SPARSE = 3  # a word with under one class in so many need not be dense
_FEW_CLASSES = 64
_ROW_BITS = np.uint64(32)


class Table(NamedTuple):
    slots: Array  # open addressing: the upper half of a word's hash, then its row + 1
    words: Array
    counts: Array
    extras: Array  # pseudo-counts in the exact variants, and summed errors in AutoNB
    labels: Array
    spellings: Array  # of the words, in their order
    totals: Array  # by field and class, over the words in use
    sizes: Array  # by field: how many words are in use
    class_weights: Array
    tally: Array


def new_table(max_words: int, growth: float, new_text: int) -> Table:
    tally = np.zeros(1, TALLY)
    tally["max_words"], tally["new_text"] = max_words, new_text
    tally["scale"], tally["growth"] = 1.0, growth
    tally["next_selection"] = 0 if new_text == WATCH else NEVER
    return Table(
        slots=np.zeros(2, np.uint64),
        words=np.zeros(1, WORD),
        **{name: np.zeros(0, kind) for name, kind in CELL_COLUMNS.items()},
        spellings=np.zeros(HASHED_AT_ONCE, np.uint8),
        totals=np.zeros((0, 0)),
        sizes=np.zeros(0),
        class_weights=np.zeros(0),
        tally=tally,
    )


@inlined
def cells_of(word: Any) -> range:
    return range(np.uint64(word.first_cell), np.uint64(word.first_cell) + np.uint64(word.classes))


@inlined
def is_dense(table: Table, word: Any) -> bool:
    return word.classes == len(table.class_weights)


@inlined
def has_cells_to_spare(table: Table) -> bool:
    """Whether a frequent word may be made dense for speed alone, which a small table affords."""
    tally, classes = table.tally[0], len(table.class_weights)
    return classes <= _FEW_CLASSES and tally.counts + classes <= 2 * tally.max_words


@inlined
def in_use(word: Any) -> bool:
    return word.used & ((word.total > 0) | word.pinned)


@inlined
def _probe(slots: Array, hashed: np.uint64, slot: np.uint64) -> tuple[int, np.uint64]:
    """From a slot on, the first row with the same upper half of a hash, or -1; and the next."""
    mask = np.uint64(len(slots) - 1)
    while True:
        entry, slot = slots[slot & mask], slot + ONE
        if entry == 0 or (entry ^ hashed) >> _ROW_BITS == 0:
            return signed(np.uint32(entry)) - 1, slot


@inlined
def guess_row(slots: Array, hashed: np.uint64) -> int:
    """Nearly always that of the hash. It is -1 only if the hash has none."""
    return _probe(slots, hashed, hashed)[0]


@inlined
def find_row(table: Table, hashed: np.uint64) -> int:
    """The row of a hash, or -1."""
    row, slot = _probe(table.slots, hashed, hashed)
    while row >= 0 and table.words[np.uint64(row)].hash != hashed:
        row, slot = _probe(table.slots, hashed, slot)
    return row


@inlined
def index_row(table: Table, row: int) -> None:
    hashed, mask = table.words[row].hash, np.uint64(len(table.slots) - 1)
    slot = hashed & mask
    while table.slots[slot]:
        slot = (slot + ONE) & mask
    table.slots[slot] = hashed >> _ROW_BITS << _ROW_BITS | np.uint64(row + 1)


@inlined
def word_for(table: Table, feature: Any) -> Any:
    """Without a branch, so any word at all if the feature has none."""
    return table.words[np.uint64(max(feature.row, 0))]


@inlined
def is_known(table: Table, feature: Any) -> bool:
    return (feature.row >= 0) & in_use(word_for(table, feature))


@inlined
def find_cell(table: Table, word: Any, label: int) -> int:
    if is_dense(table, word):
        return signed(word.first_cell) + label
    for cell in cells_of(word):
        if table.labels[cell] == label:
            return signed(cell)
    return -1
