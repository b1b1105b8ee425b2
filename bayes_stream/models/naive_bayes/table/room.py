"""Growing a table on its shelf, and telling when it needs more than that."""

import numpy as np

from bayes_stream.compiled import Array, called, inlined, kernel
from bayes_stream.features.hashing import HASHED_AT_ONCE
from bayes_stream.instructions import prefetch
from bayes_stream.models.naive_bayes.table.layout import (
    COUNTS_PER_WORD,
    MAX_SCALE,
    Table,
    index_row,
    new_table,
)
from bayes_stream.shelves import grow, opener, roomy

_FEW_CELLS = 1 << 21  # so many may lie outgrown before it pays to pack the rest
_open = opener(new_table(1, 1.0, 0))  # a model's shelf begins with its table


@kernel
def is_wasteful(tally: Array) -> bool:
    return tally[0].cells > 2 * tally[0].counts + _FEW_CELLS


@inlined
def needs_upkeep(table: Table, groups: Array) -> bool:
    """Whether Python must see to something before the record last looked up is learnt."""
    tally = table.tally[0]
    for group in groups:
        if group.field >= len(table.sizes):
            return True
    return (
        tally.words + tally.new_words > tally.max_words
        or tally.counts > COUNTS_PER_WORD * tally.max_words
        or tally.labels >= tally.next_selection
        or tally.scale >= MAX_SCALE
        or is_wasteful(table.tally)
    )


@inlined
def has_room(table: Table, label: int) -> bool:
    tally = table.tally[0]
    return (
        label < len(table.class_weights)
        and tally.words + tally.new_words <= len(table.words)
        and tally.cells + tally.new_cells <= len(table.counts)
        and tally.bytes + tally.new_bytes + HASHED_AT_ONCE <= len(table.spellings)
    )


@inlined
def _index_words(table: Table) -> None:
    words, mask = table.words[: table.tally[0].words], np.uint64(len(table.slots) - 1)
    for slot in range(len(table.slots) // 2):  # the rest is new
        table.slots[slot] = 0
    for row in range(len(words)):
        prefetch(table.slots, words[min(row + 16, len(words) - 1)].hash & mask)
        index_row(table, row)


@called
def reserve(shelf: int, words: int, cells: int, size: int) -> None:
    """Make room for so many more words, cells and bytes of spelling."""
    table = _open(shelf)
    tally = table.tally[0]
    if tally.cells + cells > len(table.counts):
        room = (roomy(tally.cells + cells),)
        grow(shelf, table.counts, room)
        grow(shelf, table.extras, room)
        grow(shelf, table.labels, room)
    if tally.bytes + size + HASHED_AT_ONCE > len(table.spellings):
        grow(shelf, table.spellings, (roomy(tally.bytes + size + HASHED_AT_ONCE),))
    if tally.words + words > len(table.words):
        slots = 2
        while slots < 2 * (tally.words + words):
            slots *= 2
        grow(shelf, table.words, (min(roomy(tally.words + words), slots // 2),))
        if slots > len(table.slots):
            grow(shelf, table.slots, (slots,))
            _index_words(_open(shelf))


@inlined
def make_room(shelf: int, table: Table) -> None:
    """For the record last looked up."""
    tally = table.tally[0]
    reserve(shelf, tally.new_words, tally.new_cells, tally.new_bytes)


@inlined
def widen(shelf: int, table: Table, moments: Array, fields: int, classes: int) -> None:
    grow(shelf, table.totals, (fields, classes))
    grow(shelf, table.sizes, (fields,))
    grow(shelf, table.class_weights, (classes,))
    grow(shelf, moments, (fields, classes, 3))
