"""The arrays of AutoNB, and how they grow."""

from typing import NamedTuple

import numpy as np

from bayes_stream.compiled import Array, called, inlined
from bayes_stream.models.naive_bayes.auto import meaning, mixing, sample
from bayes_stream.models.naive_bayes.auto.blend import NO_BLEND
from bayes_stream.models.naive_bayes.auto.confidence import Confidence, new_confidence
from bayes_stream.models.naive_bayes.auto.scores import Sums
from bayes_stream.models.naive_bayes.table import room
from bayes_stream.models.naive_bayes.table.layout import Table, new_table
from bayes_stream.shelves import grow, opener


class Learnt(NamedTuple):
    table: Table
    moments: Array
    sums: Sums
    places: Array  # by field: the row of each of its scores
    blend: Array
    confidence: Confidence
    mix: mixing.Mix
    sample: sample.Sample
    meaning: meaning.Meaning


def nothing_learnt(table: Table, places: Array, blend: Array, sample_size: int) -> Learnt:
    none, no_fields, no_moments = np.zeros(0), np.zeros((0, 0)), np.zeros((0, 0, 3))
    sums = Sums(none, none, none, no_moments, no_fields, no_fields)
    mix = mixing.Mix(none, none, none, np.zeros(1, mixing.TALLY))
    kept = sample.new_sample(sample_size)
    return Learnt(
        table, no_moments, sums, places, blend, new_confidence(), mix, kept, meaning.no_meaning()
    )


open_shelf = opener(nothing_learnt(new_table(1, 1.0, 0), np.zeros((1, 1), np.uint32), NO_BLEND, 0))


@called
def widen(shelf: int, fields: int, classes: int) -> None:
    learnt = open_shelf(shelf)
    sums, mix = learnt.sums, learnt.mix
    room.widen(shelf, learnt.table, learnt.moments, fields, classes)
    for by_class in sums.bias, sums.recent_labels, sums.latest_labels:
        grow(shelf, by_class, (classes,))
    for by_class in mix.labels, mix.sampled, mix.last_labels:
        grow(shelf, by_class, (classes,))
    for by_field in sums.slopes, sums.slope_squares:
        grow(shelf, by_field, (fields, classes))
    grow(shelf, sums.latest_moments, (fields, classes, 3))
    meaning.widen(shelf, learnt.meaning, classes)


@inlined
def make_room(shelf: int, learnt: Learnt, groups: Array, label: int) -> None:
    """For the record last looked up."""
    fields, classes = learnt.table.totals.shape
    room.make_room(shelf, learnt.table)
    sample.make_room(shelf, learnt.sample, groups)
    if label >= classes:
        widen(shelf, fields, label + 1)
