"""A table of counts in words that people can read."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bayes_stream.features.fields import BIN, CATEGORY, TEXT_FIELD, Field
from bayes_stream.models import upkeep
from bayes_stream.models.table import Table


def feature_name(field: Field, word: str) -> str:
    """`refund` in the text, `subject:refund` in another, `plan=free`, or a number's field."""
    name = field.name.lstrip("\0")
    if field.kind >= BIN:
        return name
    if field.kind == CATEGORY:
        return f"{name}={word}"
    return word if name == TEXT_FIELD else f"{name}:{word}"


def counts(table: Table, fields: Sequence[int], classes: Sequence[Any]) -> dict[str, Any]:
    """By word in use, then by class. A word that only the settings name has no classes."""
    words = upkeep.words_of(table)
    in_use = words["used"] & ((words["total"] > 0) | words["pinned"])
    wanted = in_use & np.isin(words["field"], fields) & (words["kind"] != BIN)
    by_row: dict[int, dict[Any, float]] = {row: {} for row in np.flatnonzero(wanted).tolist()}
    rows, cells = upkeep.all_cells(table)
    cells["count"] /= table.tally["scale"]
    for row, (count, _, label) in zip(rows.tolist(), cells.tolist()):
        if count and row in by_row:
            by_row[row][classes[label]] = count
    return {upkeep.spelling_of(table, row): found for row, found in by_row.items()}


def top_words(
    table: Table, fields: Sequence[Field], classes: Sequence[Any], count: int
) -> dict[Any, list[str]]:
    """Words whose count most exceeds that expected if the class made no difference."""
    rows, cells = upkeep.all_cells(table)
    shown = table.words["used"][rows] & (table.words["kind"][rows] != BIN) & (cells["count"] > 0)
    rows, seen, labels = rows[shown], cells["count"][shown], cells["label"][shown]
    field = table.words["field"][rows]
    share = table.totals[field, labels] / table.totals.sum(axis=1)[field]
    # Cubing keeps out common words that are only a little commoner in the class.
    weight = seen * np.log(seen / (table.words["total"][rows] * share)) ** 3
    order = np.lexsort((-weight, labels))
    order = order[weight[order] > 0]
    starts = np.searchsorted(labels[order], np.arange(len(classes) + 1))
    return {
        name: [
            feature_name(fields[table.words["field"][row]], upkeep.spelling_of(table, row))
            for row in rows[order[start:stop][:count]]
        ]
        for name, records, start, stop in zip(classes, table.class_weights, starts, starts[1:])
        if records
    }
