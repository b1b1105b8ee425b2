"""The arrays of an exact variant, and how they grow."""

from typing import NamedTuple

import numpy as np

from bayes_stream.compiled import Array, called
from bayes_stream.models.naive_bayes.exact import presence
from bayes_stream.models.naive_bayes.table import room
from bayes_stream.models.naive_bayes.table.layout import Table, new_table
from bayes_stream.shelves import grow, opener


class Learnt(NamedTuple):
    table: Table
    moments: Array
    presence: presence.Presence
    log_prior: Array
    pseudo_totals: Array


def nothing_learnt(table: Table) -> Learnt:
    return Learnt(table, np.zeros((0, 0, 3)), presence.no_presence(), np.zeros(0), np.zeros((0, 0)))


open_shelf = opener(nothing_learnt(new_table(1, 1.0, 0)))


@called
def widen(shelf: int, fields: int, classes: int) -> None:
    learnt = open_shelf(shelf)
    room.widen(shelf, learnt.table, learnt.moments, fields, classes)
    presence.widen(shelf, learnt.presence, classes)
    grow(shelf, learnt.log_prior, (classes,))
    grow(shelf, learnt.pseudo_totals, (fields, classes))
