"""Finding a record's features in a table."""

from typing import Any

import numpy as np

from bayes_stream.compiled import ONE, Array, inlined, kernel, signed
from bayes_stream.features.bag import Bag, indices_in
from bayes_stream.features.packed import PAIR
from bayes_stream.instructions import prefetch
from bayes_stream.models.naive_bayes.table.layout import (
    SPARSE,
    Table,
    find_row,
    guess_row,
    has_cells_to_spare,
    is_dense,
    word_for,
)

_FREQUENT = 4  # a word's total


@inlined
def _guess_rows(table: Table, bag: Bag, groups: Array) -> None:
    """For the features that have come with no guess. Memory is asked for all before any is used."""
    mask, words = np.uint64(len(table.slots) - 1), table.tally[0].words
    for index in indices_in(groups):
        feature = bag.features[index]
        prefetch(table.slots, feature.hash & mask if feature.row < 0 else np.uint64(0))
        prefetch(table.words, max(feature.row, 0))
    for index in indices_in(groups):
        feature = bag.features[index]
        if not 0 <= feature.row < words:
            feature.row = guess_row(table.slots, feature.hash)
            prefetch(table.words, feature.row)


@inlined
def _sort_group(table: Table, bag: Bag, group: Any, any_count: bool) -> None:
    """Common features go to the front of `bag.order`, and the rest to the back, last first."""
    front, back = group.first, group.stop
    for index in range(group.first, group.stop):
        feature = bag.features[index]
        if (word_for(table, feature).hash != feature.hash) & (feature.row >= 0):
            feature.row = find_row(table, feature.hash)
        word = word_for(table, feature)
        prefetch(table.counts, word.first_cell)
        feature.first_cell = word.first_cell
        ordinary = (feature.row >= 0) & word.used & (word.total > 0) & (not word.pinned)
        common = ordinary & is_dense(table, word) & (any_count | (feature.value == 1))
        bag.order[front] = bag.order[back - ONE] = index
        front, back = front + np.uint64(common), back + np.uint64(common) - ONE
    group.middle = front


@kernel
def look_up(table: Table, bag: Bag, groups: Array, any_count: bool) -> float:
    """Set each feature's row, sort each group, and note the room that learning may take.

    A common feature is a dense word in ordinary use that comes once, or with `any_count`. Nine in
    ten are, and loops over them need no checks. Returns the share of the words and categories
    that have never been seen.
    """
    _guess_rows(table, bag, groups)
    new_words = new_cells = new_bytes = counted = unseen = 0
    classes, tally = len(table.class_weights), table.tally[0]
    frequent = _FREQUENT * tally.scale if has_cells_to_spare(table) else np.inf
    for group in groups:
        _sort_group(table, bag, group, any_count)
        new = 0
        for place in range(group.middle, group.stop):
            feature = bag.features[bag.order[place]]
            word, is_new = word_for(table, feature), feature.row < 0
            prefetch(table.labels, word.first_cell)
            feature.frequent = (word.total >= frequent) & (not is_new)
            size = signed(word.classes)
            moved = classes if (SPARSE * (size + 1) >= classes) | feature.frequent else size
            new_cells += 2 * moved * ((size < classes) & (not is_new))
            new, new_bytes = new + is_new, new_bytes + signed(feature.length) * is_new
        new_words += new
        if group.kind != PAIR:
            counted, unseen = counted + signed(group.stop - group.first), unseen + new
    tally.new_words, tally.new_bytes = new_words, new_bytes
    tally.new_cells = new_cells + signed(len(indices_in(groups)))
    return unseen / max(counted, 1)
