"""Adding a record to a table, or taking it away. The caller has made `room`."""

from typing import Any

import numpy as np

from bayes_stream.compiled import Array, inlined, signed
from bayes_stream.features.bag import Bag
from bayes_stream.features.packed import PAIR
from bayes_stream.models.naive_bayes.table.layout import (
    IGNORE,
    SPARSE,
    USE,
    Table,
    cells_of,
    find_cell,
    find_row,
    has_cells_to_spare,
    in_use,
    index_row,
    is_dense,
)

_ROUNDING = 1e-9  # what is left of a count after unlearning it, relative to that count
_SHORTEST_DENSE = 4


@inlined
def row_for(table: Table, feature: Any, text: Array, field: int, kind: int) -> int:
    """The feature's word, which is added if there is none."""
    found, tally = find_row(table, feature.hash), table.tally[0]
    if found >= 0:
        return found
    row, word = tally.words, table.words[tally.words]
    word.hash, word.field, word.kind, word.length = feature.hash, field, kind, feature.length
    word.used = kind > PAIR or tally.new_text == USE
    for offset in range(np.uint64(feature.length)):
        table.spellings[np.uint64(tally.bytes) + offset] = text[feature.start + offset]
    tally.words += 1
    tally.bytes += feature.length
    index_row(table, row)
    return row


@inlined
def _room_for(size: int) -> int:
    room = 1
    while room < size:
        room *= 2
    return room


@inlined
def _move_run(table: Table, word: Any, size: int, in_order: bool) -> None:
    """To new room for so many cells; `in_order`, each goes to the place of its class."""
    tally = table.tally[0]
    for cell in cells_of(word):
        place = table.labels[cell] if in_order else signed(cell) - word.first_cell
        new = np.uint64(tally.cells + place)
        table.counts[new], table.labels[new] = table.counts[cell], table.labels[cell]
        if word.surprise or word.pinned:  # no others have extras, and to look is a cache miss
            table.extras[new] = table.extras[cell]
    word.first_cell = tally.cells
    tally.cells += _room_for(size)


@inlined
def _can_widen_in_place(table: Table, word: Any) -> bool:
    """As a run that was dense can, usually, when a new class has come."""
    can = word.classes > 0 and _room_for(signed(word.classes)) >= len(table.class_weights)
    for cell in cells_of(word):
        can &= table.labels[cell] == cell - word.first_cell
    return can


@inlined
def _deserves_all_classes(table: Table, word: Any, adding: bool) -> bool:
    classes, filled = len(table.class_weights), signed(adding)
    if SPARSE * (word.classes + adding) < classes:
        return False
    for cell in cells_of(word):
        filled += table.counts[cell] > 0
    crowded = filled >= _SHORTEST_DENSE and SPARSE * filled >= classes
    return crowded or word.classes + adding == classes


@inlined
def cell_for(table: Table, word: Any, label: int, frequent: bool) -> int:
    found, size = find_cell(table, word, label), signed(word.classes)
    if is_dense(table, word):
        return found
    if (frequent and has_cells_to_spare(table)) or _deserves_all_classes(table, word, found < 0):
        if not _can_widen_in_place(table, word):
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
        table.counts[feature.first_cell + np.uint64(label)] += amount
        word.total += amount
        added += amount
    return added


@inlined
def _count_any(table: Table, feature: Any, label: int, weight: float) -> float:
    """Returns what that adds to the total of the feature's field."""
    word = table.words[np.uint64(feature.row)]
    cell = np.uint64(cell_for(table, word, label, feature.frequent))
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
                feature.row = row_for(table, feature, bag.text, group.field, group.kind)
            if feature.row >= 0:
                added += _count_any(table, feature, label, weight)
        table.totals[group.field, label] = _plus(table.totals[group.field, label], added)
