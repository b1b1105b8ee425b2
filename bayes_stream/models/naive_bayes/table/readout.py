"""A table of counts in words that people can read."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np

from bayes_stream.features.fields import TEXT_FIELD, Field
from bayes_stream.features.packed import BIN, CATEGORY, VECTOR
from bayes_stream.features.vectors import VECTOR_FIELD
from bayes_stream.models.naive_bayes.table import upkeep
from bayes_stream.models.naive_bayes.table.layout import Table


def feature_name(field: Field, word: str) -> str:
    """`refund` in the text, `subject:refund` in another, `plan=free`, or a number's field."""
    name = field.name.lstrip("\0")
    if field.kind >= BIN:
        return VECTOR_FIELD if field.kind == VECTOR else name
    if field.kind == CATEGORY:
        return f"{name}={word}"
    return word if name == TEXT_FIELD else f"{name}:{word}"


def counts(table: Table, fields: Sequence[int], classes: Sequence[Any]) -> dict[str, Any]:
    """By word in use, then by class. A word that only the settings name has no classes."""
    words = upkeep.words_of(table)
    in_use = words["used"] & ((words["total"] > 0) | words["pinned"])
    wanted = in_use & np.isin(words["field"], fields) & (words["kind"] != BIN)
    rows = np.flatnonzero(wanted)
    by_row: dict[int, dict[Any, float]] = {row: {} for row in rows.tolist()}
    cells = upkeep.all_cells(table)
    cells = cells.where(wanted[cells.rows] & (cells.counts > 0))
    unscaled = cells.counts / table.tally["scale"]
    for row, label, count in zip(cells.rows.tolist(), cells.labels.tolist(), unscaled.tolist()):
        by_row[row][classes[label]] = count
    return dict(zip(upkeep.spellings_of(table, rows), by_row.values()))


def top_words(
    table: Table, fields: Sequence[Field], classes: Sequence[Any], count: int
) -> dict[Any, list[str]]:
    """Words whose count most exceeds that expected if the class made no difference."""
    cells, shown = upkeep.all_cells(table), table.words["used"] & (table.words["kind"] != BIN)
    rows, seen, _, labels = cells.where(shown[cells.rows] & (cells.counts > 0))
    field = table.words["field"][rows]
    share = table.totals[field, labels] / table.totals.sum(axis=1)[field]
    # Cubing keeps out common words that are only a little commoner in the class.
    weight = seen * np.log(seen / (table.words["total"][rows] * share)) ** 3
    order = np.lexsort((-weight, labels))
    order = order[weight[order] > 0]
    ranks = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
    best = order[ranks < count]
    top: dict[Any, list[str]] = {name: [] for name in compress(classes, table.class_weights)}
    for label, place, word in zip(
        labels[best], field[best], upkeep.spellings_of(table, rows[best])
    ):
        top.get(classes[label], []).append(feature_name(fields[place], word))
    return top
