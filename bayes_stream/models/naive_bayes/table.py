"""The sparse table of counts by word and class: its layout, and the kernels that use it.

A word here is any counted feature: a word of a text, a pair, a category or a bin. Each has a run
of cells, one for each class that it was seen with. Once that is a third of all classes, or the
word is frequent, the run is made dense: it gets a cell for every class, in order, so that loops
over it use vector instructions. A cell is one place in each of `counts`, `extras` and `labels`.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from bayes_stream.compiled import Array, flag, inlined, kernel, signed
from bayes_stream.features.bag import HASHED_AT_ONCE, Bag, hash_of, indices_in, keys_for
from bayes_stream.features.fields import PAIR
from bayes_stream.instructions import prefetch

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
_ROUNDING = 1e-9  # what is left of a count after unlearning it, relative to that count
_SPARSE, _SHORTEST_DENSE = 3, 4
_FEW_CLASSES, _FREQUENT = 64, 4
_ONE, _ROW_BITS = np.uint64(1), np.uint64(32)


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


@inlined
def cells_of(word: Any) -> range:
    return range(np.uint64(word.first_cell), np.uint64(word.first_cell) + np.uint64(word.classes))


@inlined
def is_dense(table: Table, word: Any) -> bool:
    return word.classes == len(table.class_weights)


@inlined
def prefetch_run(column: Array, word: Any) -> None:
    for part in range(4):  # always as many, since a missed branch would cost more
        prefetch(column, word.first_cell + (signed(word.classes) * part * 5 >> 4))


@inlined
def in_use(word: Any) -> bool:
    return word.used & ((word.total > 0) | word.pinned)


@inlined
def _find(table: Table, hashed: np.uint64, surely: bool) -> int:
    """The row of a hash, or -1. Unless `surely`, only the hash's upper half is compared."""
    mask = np.uint64(len(table.slots) - 1)
    slot = hashed & mask
    while table.slots[slot]:
        entry = table.slots[slot]
        if (entry ^ hashed) >> _ROW_BITS == 0:
            row = signed(np.uint32(entry)) - 1
            if not surely or table.words[np.uint64(row)].hash == hashed:
                return row
        slot = (slot + _ONE) & mask
    return -1


@inlined
def _index(table: Table, row: int) -> None:
    hashed, mask = table.words[row].hash, np.uint64(len(table.slots) - 1)
    slot = hashed & mask
    while table.slots[slot]:
        slot = (slot + _ONE) & mask
    table.slots[slot] = hashed >> _ROW_BITS << _ROW_BITS | np.uint64(row + 1)


@inlined
def word_for(table: Table, feature: Any) -> Any:
    """Without a branch, so any word at all if the feature has none."""
    return table.words[np.uint64(max(feature.row, 0))]


@inlined
def is_known(table: Table, feature: Any) -> bool:
    return (feature.row >= 0) & in_use(word_for(table, feature))


@inlined
def _frequent_total(table: Table) -> float:
    """From what total a word is made dense for speed alone, which only a small table affords."""
    tally = table.tally[0]
    small = len(table.class_weights) <= _FEW_CLASSES and tally.counts < 2 * tally.max_words
    return _FREQUENT * tally.scale if small else np.inf


@inlined
def _sort_group(table: Table, bag: Bag, group: Any, any_count: bool) -> None:
    """Common features go to the front of `bag.order`, and the rest to the back, last first."""
    front, back = group.first, group.stop
    for index in range(group.first, group.stop):
        feature = bag.features[index]
        if (word_for(table, feature).hash != feature.hash) & (feature.row >= 0):
            feature.row = _find(table, feature.hash, True)
        word = word_for(table, feature)
        prefetch_run(table.counts, word)
        ordinary = (feature.row >= 0) & word.used & (word.total > 0) & (not word.pinned)
        common = ordinary & is_dense(table, word) & (any_count | (feature.value == 1))
        bag.order[front] = bag.order[back - _ONE] = index
        front, back = front + np.uint64(common), back + np.uint64(common) - _ONE
    group.middle = front


@kernel
def look_up(table: Table, bag: Bag, groups: Array, any_count: bool) -> float:
    """Set each feature's row, sort each group, and note the room that learning may take.

    A common feature is a dense word in ordinary use that comes once, or with `any_count`. Nine in
    ten are, and loops over them need no checks. Returns the share of the words and categories
    that have never been seen.
    """
    features, mask = bag.features, np.uint64(len(table.slots) - 1)
    for index in indices_in(groups):
        prefetch(table.slots, features[index].hash & mask)
    for index in indices_in(groups):
        features[index].row = row = _find(table, features[index].hash, False)
        prefetch(table.words, row)
    new_words = new_cells = new_bytes = counted = unseen = 0
    classes, frequent = len(table.class_weights), _frequent_total(table)
    for group in groups:
        _sort_group(table, bag, group, any_count)
        new = 0
        for place in range(group.middle, group.stop):
            feature = bag.features[bag.order[place]]
            word, is_new = word_for(table, feature), feature.row < 0
            prefetch(table.labels, word.first_cell)
            feature.frequent = (word.total >= frequent) & (not is_new)
            size = signed(word.classes)
            moved = classes if (_SPARSE * (size + 1) >= classes) | feature.frequent else size
            new_cells += 2 * moved * ((size < classes) & (not is_new))
            new, new_bytes = new + is_new, new_bytes + signed(feature.length) * is_new
        new_words += new
        if group.kind != PAIR:
            counted, unseen = counted + signed(group.stop - group.first), unseen + new
    tally = table.tally[0]
    tally.new_words, tally.new_bytes = new_words, new_bytes
    tally.new_cells = new_cells + signed(len(indices_in(groups)))
    return unseen / max(counted, 1)


@inlined
def is_ready(table: Table, groups: Array, label: int) -> bool:
    """Whether the record last looked up can be learnt without help from Python."""
    tally = table.tally[0]
    for group in groups:
        if group.field >= len(table.sizes):
            return False
    return (
        label < len(table.class_weights)
        and tally.words + tally.new_words <= min(len(table.words), tally.max_words)
        and tally.cells + tally.new_cells <= len(table.counts)
        and tally.bytes + tally.new_bytes + HASHED_AT_ONCE <= len(table.spellings)
        and tally.counts <= COUNTS_PER_WORD * tally.max_words
        and tally.labels < tally.next_selection
        and tally.scale < MAX_SCALE
    )


@inlined
def _row_for(table: Table, feature: Any, text: Array, field: int, kind: int) -> int:
    """The feature's word, which is added if there is none."""
    found, tally = _find(table, feature.hash, True), table.tally[0]
    if found >= 0:
        return found
    row, word = tally.words, table.words[tally.words]
    word.hash, word.field, word.kind, word.length = feature.hash, field, kind, feature.length
    word.used = kind > PAIR or tally.new_text == USE
    for offset in range(np.uint64(feature.length)):
        table.spellings[np.uint64(tally.bytes) + offset] = text[feature.start + offset]
    tally.words += 1
    tally.bytes += feature.length
    _index(table, row)
    return row


@inlined
def find_cell(table: Table, word: Any, label: int) -> int:
    if is_dense(table, word):
        return signed(word.first_cell) + label
    for cell in cells_of(word):
        if table.labels[cell] == label:
            return signed(cell)
    return -1


@inlined
def _move_run(table: Table, word: Any, size: int, in_order: bool) -> None:
    """To new room for so many cells; `in_order`, each goes to the place of its class."""
    tally, room = table.tally[0], 1
    for cell in cells_of(word):
        place = table.labels[cell] if in_order else signed(cell) - word.first_cell
        new = np.uint64(tally.cells + place)
        table.counts[new], table.labels[new] = table.counts[cell], table.labels[cell]
        if word.surprise or word.pinned:  # no others have extras, and to look is a cache miss
            table.extras[new] = table.extras[cell]
    while room < size:
        room *= 2
    word.first_cell = tally.cells
    tally.cells += room


@inlined
def _deserves_all_classes(table: Table, word: Any, adding: bool) -> bool:
    classes, filled = len(table.class_weights), signed(adding)
    if _SPARSE * (word.classes + adding) < classes:
        return False
    for cell in cells_of(word):
        filled += table.counts[cell] > 0
    crowded = filled >= _SHORTEST_DENSE and _SPARSE * filled >= classes
    return crowded or word.classes + adding == classes


@inlined
def _cell_for(table: Table, word: Any, label: int, frequent: bool) -> int:
    found, size = find_cell(table, word, label), signed(word.classes)
    if is_dense(table, word):
        return found
    if frequent or _deserves_all_classes(table, word, found < 0):
        _move_run(table, word, len(table.class_weights), True)
        word.classes = len(table.class_weights)
        for place in range(word.classes):
            table.labels[word.first_cell + place] = place
        found = word.first_cell + label
    elif found < 0:
        if size & (size - 1) == 0:  # the run is full
            _move_run(table, word, size + 1, False)
        found, word.classes = word.first_cell + size, size + 1
        table.labels[found] = label
    table.tally[0].counts += word.classes - size
    return found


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
def _count_common(table: Table, bag: Bag, group: Any, label: int, weight: float) -> float:
    added = 0.0
    for place in range(group.first, group.middle):
        feature = bag.features[bag.order[place]]
        word, amount = table.words[np.uint64(feature.row)], weight * feature.value
        table.counts[word.first_cell + np.uint64(label)] += amount
        word.total += amount
        added += amount
    return added


@inlined
def _count_any(table: Table, feature: Any, label: int, weight: float) -> float:
    """Returns what that adds to the total of the feature's field."""
    word = table.words[np.uint64(feature.row)]
    cell = np.uint64(_cell_for(table, word, label, feature.frequent))
    was_in_use, before = in_use(word), table.counts[cell]
    table.counts[cell] = after = _plus(before, weight * feature.value)
    word.total = _plus(word.total, after - before)
    table.sizes[word.field] += signed(in_use(word)) - was_in_use
    return (after - before) * word.used


@inlined
def count_features(table: Table, bag: Bag, groups: Array, label: int, weight: float) -> None:
    """Add a record's features to a class. A negative weight takes them away, down to zero."""
    for group in groups:
        may_add = weight > 0 and (group.kind > PAIR or table.tally[0].new_text != IGNORE)
        added = _count_common(table, bag, group, label, weight) if weight > 0 else 0.0
        for index in bag.order[group.middle if weight > 0 else group.first : group.stop][::-1]:
            feature = bag.features[index]
            if feature.row < 0 and may_add and feature.value:
                feature.row = _row_for(table, feature, bag.text, group.field, group.kind)
            if feature.row >= 0:
                added += _count_any(table, feature, label, weight)
        table.totals[group.field, label] = _plus(table.totals[group.field, label], added)


@kernel
def index_words(table: Table, seed: int, rehash: bool) -> None:
    """Fill empty slots from the words, and first their hashes from their spellings if asked."""
    words, mask = table.words[: table.tally[0].words], np.uint64(len(table.slots) - 1)
    if rehash:
        start = signed(0)
        for word in words:
            keys = keys_for(signed(word.field), seed)
            word.hash = hash_of(table.spellings, start, signed(word.length), keys)
            start += word.length
    for row in range(len(words)):
        prefetch(table.slots, words[min(row + 16, len(words) - 1)].hash & mask)
        _index(table, row)


@kernel
def insert_words(
    table: Table, features: Array, text: Array, fields: Array, kinds: Array, seed: int
) -> None:
    """Set the row of each feature, given by its spelling, adding those that are new."""
    for feature, field, kind in zip(features, fields, kinds):
        start, length = signed(feature.start), signed(feature.length)
        feature.hash = hash_of(text, start, length, keys_for(field, seed))
        feature.row = _row_for(table, feature, text, field, kind)


@kernel
def insert_cells(table: Table, rows: Array, counts: Array, extras: Array, labels: Array) -> None:
    for index in range(len(rows)):
        cell = _cell_for(table, table.words[rows[index]], signed(labels[index]), flag(False))
        table.counts[cell] += counts[index]
        table.extras[cell] += extras[index]


@kernel
def recount(table: Table) -> None:
    """Derive the totals and sizes, which must be zero, from the cells."""
    for word in table.words[: table.tally[0].words]:
        word.total = 0.0
        for cell in cells_of(word):
            word.total += table.counts[cell]
            table.totals[word.field, table.labels[cell]] += table.counts[cell] * word.used
        table.sizes[word.field] += in_use(word)


@kernel
def rate_words(table: Table, class_shares: Array, worth: Array) -> None:
    """How much each word tells about the class: its count times the divergence of its classes
    from all records'. Between words that tell as much, the commoner is worth more."""
    scale = table.tally[0].scale
    for row in range(len(worth)):
        word, information = table.words[row], 0.0
        for cell in cells_of(word):
            count, expected = table.counts[cell], word.total * class_shares[table.labels[cell]]
            if count > 0 and expected > 0:
                information += count * math.log(count / expected)
        worth[row] = information / scale + math.log1p(word.total / scale)
