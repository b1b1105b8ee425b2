"""The sparse table of counts by word and class: its layout, and the kernels that use it.

A word here is any counted feature: a word of a text, a pair, a category or a bin. Each has a run
of cells, one for each class that it was seen with. Once that is a third of all classes the run is
made dense, with a cell for every class in order, so that loops over it use vector instructions.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from bayes_stream.compiled import Array, inlined, kernel, prefetch, signed, view
from bayes_stream.features.bag import hash_of
from bayes_stream.features.fields import NUMBER, PAIR

WORD = np.dtype(
    [
        ("hash", "u8"),
        ("total", "f8"),
        ("surprise", "f4"),  # AutoNB: its summed squared errors
        ("first_cell", "u4"),
        ("spelt_at", "u4"),
        ("classes", "u2"),  # the length of its run, which has room up to the next power of two
        ("field", "u2"),
        ("length", "u1"),
        ("kind", "u1"),
        ("used", "?"),  # whether it takes part in predictions
        ("dense", "?"),  # whether each cell's place in the run is its class
        ("pinned", "?"),  # named in the settings, so never evicted
    ],
    align=True,
)
# `extra` is a pseudo-count in the exact variants and a summed error in AutoNB.
CELL = np.dtype([("count", "f8"), ("extra", "f4"), ("label", "u4")])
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
COUNTS_PER_WORD = 16  # the cap on cells, as a multiple of the cap on words
MAX_SCALE = 2.0**32
_ROUNDING = 1e-9  # what is left of a count after unlearning it, relative to that count
_PREFETCHED = 48  # cells of a run; the processor sees the rest coming
_SPARSE, _SHORTEST_DENSE = 3, 4
_ROW_BITS = np.uint64(32)


class Table(NamedTuple):
    slots: Array  # open addressing: the upper half of a word's hash, then its row + 1
    words: Array
    cells: Array
    spellings: Array
    totals: Array  # by field and class, over the words in use
    sizes: Array  # by field: how many words are in use
    class_weights: Array
    tally: Array


@view
def cells_of(table: Table, word: Any) -> Array:
    return table.cells[word.first_cell : word.first_cell + word.classes]


@inlined
def in_use(word: Any) -> bool:
    return word.used and (word.total > 0 or word.pinned)


@inlined
def is_known(table: Table, feature: Any) -> bool:
    return feature.row >= 0 and in_use(table.words[feature.row])


@inlined
def _find(table: Table, hashed: np.uint64) -> int:
    mask = np.uint64(len(table.slots) - 1)
    slot = hashed & mask
    while table.slots[slot]:
        entry = table.slots[slot]
        if (entry ^ hashed) >> _ROW_BITS == 0:
            row = signed(np.uint32(entry)) - 1
            if table.words[row].hash == hashed:
                return row
        slot = (slot + np.uint64(1)) & mask
    return -1


@inlined
def _index(table: Table, row: int) -> None:
    hashed, mask = table.words[row].hash, np.uint64(len(table.slots) - 1)
    slot = hashed & mask
    while table.slots[slot]:
        slot = (slot + np.uint64(1)) & mask
    table.slots[slot] = hashed >> _ROW_BITS << _ROW_BITS | np.uint64(row + 1)


@kernel
def look_up(table: Table, features: Array) -> float:
    """Set each feature's row and note the room that learning them may take.

    Returns the share of the words and categories that have never been seen.
    """
    mask = np.uint64(len(table.slots) - 1)
    for feature in features:
        prefetch(table.slots, feature.hash & mask)
    for feature in features:
        prefetch(table.words, signed(np.uint32(table.slots[feature.hash & mask])) - 1)
    new_words = new_cells = new_bytes = counted = unseen = 0
    classes = len(table.class_weights)
    for feature in features:
        if feature.kind == NUMBER:
            continue
        feature.row = _find(table, feature.hash)
        counted += feature.kind != PAIR
        if feature.row >= 0:
            word = table.words[feature.row]
            for cell in range(0, min(word.classes + 3, _PREFETCHED), 4):  # four to a cache line
                prefetch(table.cells, word.first_cell + cell)
            if not (word.dense and word.classes == classes):
                new_cells += 2 * (
                    classes if _SPARSE * (word.classes + 1) >= classes else word.classes
                )
        else:
            new_words, new_bytes = new_words + 1, new_bytes + feature.length
            unseen += feature.kind != PAIR
    tally = table.tally[0]
    tally.new_words, tally.new_bytes = new_words, new_bytes
    tally.new_cells = new_cells + len(features)
    return unseen / max(counted, 1)


@inlined
def is_ready(table: Table, features: Array, label: int) -> bool:
    """Whether the record last looked up can be learnt without help from Python."""
    tally = table.tally[0]
    for feature in features:
        if feature.field >= len(table.sizes):
            return False
    return (
        label < len(table.class_weights)
        and tally.words + tally.new_words <= min(len(table.words), tally.max_words)
        and tally.cells + tally.new_cells <= len(table.cells)
        and tally.bytes + tally.new_bytes + 8 <= len(table.spellings)
        and tally.counts <= COUNTS_PER_WORD * tally.max_words
        and tally.labels < tally.next_selection
        and tally.scale < MAX_SCALE
    )


@inlined
def _new_word(table: Table, feature: Any, text: Array) -> int:
    tally = table.tally[0]
    row, word = tally.words, table.words[tally.words]
    word.hash, word.field, word.kind = feature.hash, feature.field, feature.kind
    word.spelt_at, word.length = tally.bytes, feature.length
    word.used = feature.kind > PAIR or tally.new_text == USE
    for offset in range(feature.length):
        table.spellings[word.spelt_at + offset] = text[feature.start + offset]
    tally.words += 1
    tally.bytes += feature.length
    _index(table, row)
    return row


@inlined
def find_cell(table: Table, word: Any, label: int) -> int:
    if word.dense:
        return signed(word.first_cell) + label if label < word.classes else -1
    for cell in range(word.first_cell, word.first_cell + word.classes):
        if table.cells[np.uint64(cell)].label == label:
            return signed(cell)
    return -1


@inlined
def _make_dense(table: Table, word: Any) -> None:
    tally, classes, room = table.tally[0], len(table.class_weights), 1
    for label in range(classes):
        table.cells[tally.cells + label].label = label
    for cell in cells_of(table, word):
        table.cells[tally.cells + cell.label] = cell
    while room < classes:
        room *= 2
    tally.counts += classes - word.classes
    word.first_cell, word.classes = tally.cells, classes
    tally.cells += room


@inlined
def _cell_for(table: Table, word: Any, label: int) -> int:
    found = find_cell(table, word, label)
    if found >= 0:
        return found
    tally, size, filled = table.tally[0], signed(word.classes), 1
    for cell in cells_of(table, word):
        filled += cell.count > 0
    word.dense = filled >= _SHORTEST_DENSE and _SPARSE * filled >= len(table.class_weights)
    if word.dense:
        _make_dense(table, word)
        return word.first_cell + label
    if size & (size - 1) == 0:  # the run is full, so it moves to one twice as long
        for offset in range(size):
            table.cells[tally.cells + offset] = table.cells[word.first_cell + offset]
        word.first_cell = tally.cells
        tally.cells += max(2 * size, 1)
    table.cells[word.first_cell + size].label = label
    word.classes += 1
    tally.counts += 1
    return word.first_cell + size


@inlined
def _plus(count: float, change: float) -> float:
    return count + change if count + change > -change * _ROUNDING else 0.0


@inlined
def count_label(table: Table, label: int, weight: float) -> float:
    """Count one more record of a class, or one fewer. Returns its weight in the table's scale."""
    tally = table.tally[0]
    tally.scale *= tally.growth
    tally.labels += 1
    table.class_weights[label] = _plus(table.class_weights[label], weight * tally.scale)
    return weight * tally.scale


@inlined
def count_features(table: Table, features: Array, text: Array, label: int, weight: float) -> None:
    """Add a record's features to a class. A negative weight takes them away, down to zero."""
    open_to_text = table.tally[0].new_text != IGNORE
    for feature in features:
        if feature.kind == NUMBER or feature.value == 0:
            continue
        if feature.row < 0:
            if weight < 0 or (feature.kind <= PAIR and not open_to_text):
                continue
            feature.row = _new_word(table, feature, text)
        word = table.words[feature.row]
        cell = table.cells[_cell_for(table, word, label)]
        was_in_use, before = in_use(word), cell.count
        cell.count = _plus(before, weight * feature.value)
        word.total = _plus(word.total, cell.count - before)
        if word.used:
            total = table.totals[word.field, label]
            table.totals[word.field, label] = _plus(total, cell.count - before)
            if in_use(word) != was_in_use:
                table.sizes[word.field] += -1 if was_in_use else 1


@kernel
def index_words(table: Table, seed: int, rehash: bool) -> None:
    """Fill empty slots from the words, and first their hashes from their spellings if asked."""
    words, mask = table.words[: table.tally[0].words], np.uint64(len(table.slots) - 1)
    if rehash:
        for word in words:
            start, length = signed(word.spelt_at), signed(word.length)
            word.hash = hash_of(table.spellings, start, length, signed(word.field), seed)
    for row in range(len(words)):
        prefetch(table.slots, words[min(row + 16, len(words) - 1)].hash & mask)
        _index(table, row)


@kernel
def insert_words(table: Table, features: Array, text: Array, seed: int) -> None:
    """Set the row of each feature, given by its spelling, adding those that are new."""
    for feature in features:
        start, length = signed(feature.start), signed(feature.length)
        feature.hash = hash_of(text, start, length, signed(feature.field), seed)
        feature.row = _find(table, feature.hash)
        if feature.row < 0:
            feature.row = _new_word(table, feature, text)


@kernel
def insert_cells(table: Table, rows: Array, cells: Array) -> None:
    for index in range(len(rows)):
        given = cells[index]
        cell = table.cells[_cell_for(table, table.words[rows[index]], signed(given.label))]
        cell.count += given.count
        cell.extra += given.extra


@kernel
def recount(table: Table) -> None:
    """Derive the totals and sizes, which must be zero, from the cells."""
    for word in table.words[: table.tally[0].words]:
        word.total = 0.0
        for cell in cells_of(table, word):
            word.total += cell.count
            table.totals[word.field, cell.label] += cell.count * word.used
        table.sizes[word.field] += in_use(word)


@kernel
def rate_words(table: Table, class_shares: Array, worth: Array) -> None:
    """How much each word tells about the class: its count times the divergence of its classes
    from all records'. Between words that tell as much, the commoner is worth more."""
    scale = table.tally[0].scale
    for row in range(len(worth)):
        word, information = table.words[row], 0.0
        for cell in cells_of(table, word):
            expected = word.total * class_shares[cell.label]
            if cell.count > 0 and expected > 0:
                information += cell.count * math.log(cell.count / expected)
        worth[row] = information / scale + math.log1p(word.total / scale)
