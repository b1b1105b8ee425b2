"""The kernels that `upkeep` runs over a whole table."""

import math

from bayes_stream.compiled import Array, flag, kernel, signed
from bayes_stream.features.hashing import hash_of, keys_for
from bayes_stream.models.naive_bayes.table.layout import (
    Table,
    cells_of,
    in_use,
)
from bayes_stream.models.naive_bayes.table.updates import cell_for, row_for


@kernel
def hash_words(table: Table, seed: int) -> None:
    start = signed(0)
    for word in table.words[: table.tally[0].words]:
        keys = keys_for(signed(word.field), seed)
        word.hash = hash_of(table.spellings, start, signed(word.length), keys)
        start += word.length


@kernel
def insert_words(
    table: Table, features: Array, text: Array, fields: Array, kinds: Array, seed: int
) -> None:
    """Set the row of each feature, given by its spelling, adding those that are new."""
    for feature, field, kind in zip(features, fields, kinds):
        start, length = signed(feature.start), signed(feature.length)
        feature.hash = hash_of(text, start, length, keys_for(field, seed))
        feature.row = row_for(table, feature, text, field, kind)


@kernel
def insert_cells(table: Table, rows: Array, counts: Array, extras: Array, labels: Array) -> None:
    for index in range(len(rows)):
        cell = cell_for(table, table.words[rows[index]], signed(labels[index]), flag(False))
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
