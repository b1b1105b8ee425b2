"""What Python does for a table of counts between kernel calls: grow, prune, merge and store it.

Each function changes the table in place or returns its successor.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bayes_stream.compiled import Array, copy_runs, padded
from bayes_stream.features.bag import FEATURE, SEED
from bayes_stream.features.fields import PAIR
from bayes_stream.models import table as kernels
from bayes_stream.models.table import CELL, COUNTS_PER_WORD, TALLY, WORD, Table

NEVER = np.iinfo(np.int64).max
_KEPT_ON_EVICTION = 0.75
_STORED_WORD = (
    "total",
    "surprise",
    "classes",
    "field",
    "length",
    "kind",
    "used",
    "dense",
    "pinned",
)
_STORED_TALLY = ("labels", "evicted", "next_selection", "scale")
_RUN_ROOM = np.append(0, 2 ** np.ceil(np.log2(np.arange(1, 1 << 16)))).astype(np.uint32)


def new_table(max_words: int, growth: float, new_text: int) -> Table:
    tally = np.zeros(1, TALLY)
    selection = 0 if new_text == kernels.WATCH else NEVER
    tally[["max_words", "next_selection", "new_text", "scale", "growth"]] = (
        max_words,
        selection,
        new_text,
        1.0,
        growth,
    )
    words, cells, spellings = np.zeros(0, WORD), np.zeros(0, CELL), np.zeros(8, np.uint8)
    totals, sizes, class_weights = np.zeros((0, 0)), np.zeros(0), np.zeros(0)
    slots = np.zeros(1, np.uint64)
    return Table(slots, words, cells, spellings, totals, sizes, class_weights, tally)


def words_of(table: Table) -> Array:
    return table.words[: table.tally["words"][0]]


def spelling_of(table: Table, row: int) -> str:
    start, length = table.words[["spelt_at", "length"]][row].tolist()
    return table.spellings[start : start + length].tobytes().decode(errors="ignore")


def _starts(lengths: Array) -> Array:
    return np.cumsum(lengths, dtype=np.int64) - lengths


def _gathered(source: Array, starts: Array, lengths: Array, places: Array, size: int) -> Array:
    target = np.zeros(size, source.dtype)
    copy_runs(source, starts.astype(np.int64), lengths.astype(np.int64), target, places)
    return target


def _runs(source: Array, starts: Array, lengths: Array) -> Array:
    return _gathered(source, starts, lengths, _starts(lengths), int(lengths.sum()))


def all_cells(table: Table) -> tuple[Array, Array]:
    """The row of every cell in use, and a copy of those cells."""
    words = words_of(table)
    rows = np.repeat(np.arange(len(words)), words["classes"])
    return rows, _runs(table.cells, words["first_cell"], words["classes"])


def _with_cells(table: Table, source: Array, starts: Array, spare: int) -> Table:
    """Lay each word's run out afresh, which also frees the runs that words have outgrown."""
    words = words_of(table)
    room = _RUN_ROOM[words["classes"]]
    places, taken = _starts(room), int(room.sum())
    cells = _gathered(source, starts, words["classes"], places, (taken + spare) * 3 // 2)
    words["first_cell"] = places
    table.tally[["cells", "counts"]] = (taken, words["classes"].sum())
    return table._replace(cells=cells)


def _with_words(table: Table, words: Array, spare: int, rehash: bool = False) -> Table:
    room = 1 << (len(words) + spare).bit_length()
    table.tally["words"] = len(words)
    table = table._replace(words=padded(words, room), slots=np.zeros(2 * room, np.uint64))
    kernels.index_words(table, SEED, rehash)
    return table


def reserve(table: Table, words: int, cells: int, size: int) -> Table:
    """Make room for so many more words, cells and bytes of spelling."""
    words_taken, cells_taken, bytes_taken = table.tally[0].tolist()[:3]
    if words_taken + words > len(table.words):
        table = _with_words(table, words_of(table), words)
    if cells_taken + cells > len(table.cells):
        table = _with_cells(table, table.cells, words_of(table)["first_cell"], cells)
    if bytes_taken + size + 8 > len(table.spellings):
        table = table._replace(spellings=padded(table.spellings, 2 * (bytes_taken + size) + 8))
    return table


def widen(table: Table, fields: int, classes: int) -> Table:
    return table._replace(
        totals=padded(table.totals, fields, classes),
        sizes=padded(table.sizes, fields),
        class_weights=padded(table.class_weights, classes),
    )


def recount(table: Table) -> None:
    table.totals[:] = table.sizes[:] = 0
    kernels.recount(table)


def _best_first(table: Table) -> Array:
    """Rows by falling worth, after the pinned ones. Between equals, the newer comes first."""
    words = words_of(table)
    worth = np.empty(len(words))
    kernels.rate_words(table, table.class_weights / (table.class_weights.sum() or 1), worth)
    worth[words["pinned"]] = np.inf
    return np.argsort(worth, kind="stable")[::-1]


def is_over_cap(table: Table, new_words: int) -> bool:
    words, counts, cap = table.tally[["words", "counts", "max_words"]][0].tolist()
    return words + new_words > cap or counts > COUNTS_PER_WORD * cap


def evict(table: Table, new_words: int) -> Table:
    """Drop the words of least worth, until the table is well below its cap."""
    words, order = words_of(table), _best_first(table)
    target = _KEPT_ON_EVICTION * table.tally["max_words"][0]
    within_counts = np.searchsorted(np.cumsum(words["classes"][order]), COUNTS_PER_WORD * target)
    kept = max(min(int(target) - new_words, int(within_counts)), words["pinned"].sum())
    survivors = words[np.sort(order[:kept])]
    table.tally["evicted"] += len(words) - len(survivors)
    spellings = _runs(table.spellings, survivors["spelt_at"], survivors["length"])
    table = _rebuilt(table, survivors, spellings, table.cells, survivors["first_cell"], False)
    recount(table)
    return table


def _rebuilt(
    table: Table, words: Array, spellings: Array, cells: Array, starts: Array, rehash: bool
) -> Table:
    words["spelt_at"] = _starts(words["length"])
    table.tally["bytes"] = len(spellings)
    table = table._replace(spellings=padded(spellings, len(spellings) + 8))
    return _with_cells(_with_words(table, words, 0, rehash), cells, starts, 0)


def select_keywords(table: Table, keywords: int) -> None:
    """Use only so many words of the texts, until a tenth more labels have come."""
    words, order = words_of(table), _best_first(table)
    order = order[(words["kind"][order] <= PAIR) & ~words["pinned"][order]]
    words["used"][order] = np.arange(len(order)) < keywords
    labels = table.tally["labels"][0]
    table.tally["next_selection"] = labels + 1 + min(labels // 10, 10_000)
    recount(table)


def rescale(table: Table) -> float:
    """Bring the counts back to a scale of one, and return the scale that they had."""
    scale = float(table.tally["scale"][0])
    table.cells["count"][: table.tally["cells"][0]] /= scale
    table.class_weights[:] /= scale
    table.tally["scale"] = 1.0
    recount(table)
    return scale


def drop_class(table: Table, label: int) -> None:
    cells = table.cells[: table.tally["cells"][0]]
    dropped = cells["label"] == label
    cells["count"][dropped] = table.class_weights[label] = 0
    recount(table)


def _insert_words(
    table: Table, spellings: Array, lengths: Array, fields: Any, kinds: Any
) -> tuple[Table, Array]:
    features = np.zeros(len(lengths), FEATURE)
    features["start"], features["length"] = _starts(lengths), lengths
    features["field"], features["kind"] = fields, kinds
    table = reserve(table, len(features), 0, len(spellings))
    kernels.insert_words(table, features, padded(spellings, len(spellings) + 8), SEED)
    return table, features["row"].copy()


def pin(table: Table, tokens: Sequence[bytes], field: int, kind: int, used: bool) -> Any:
    """Add words that the settings name. Returns the table and their rows."""
    spellings, lengths = np.frombuffer(b"".join(tokens), np.uint8), list(map(len, tokens))
    table, rows = _insert_words(table, spellings, np.array(lengths, np.int64), field, kind)
    table.words["pinned"][rows], table.words["used"][rows] = True, used
    recount(table)
    return table, rows


def insert_cells(table: Table, rows: Array, cells: Array) -> Table:
    # However a run grows on the way, its moves take under ten times its final count of classes.
    moving = len(rows) + int(table.words["classes"][np.unique(rows)].sum())
    table = reserve(table, 0, 10 * moving, 0)
    kernels.insert_cells(table, rows, cells)
    recount(table)
    return table


def merge(table: Table, other: Table, fields: Array, labels: Array) -> Table:
    """Add another table's counts, given our index for each of its fields and classes."""
    words = words_of(other)
    spellings = other.spellings[: other.tally["bytes"][0]]
    table, rows = _insert_words(
        table, spellings, words["length"], fields[words["field"]], words["kind"]
    )
    other_rows, cells = all_cells(other)
    other_rows, cells = other_rows[cells["count"] > 0], cells[cells["count"] > 0]
    cells["label"], cells["extra"] = labels[cells["label"]], 0  # the prior counts once
    table.class_weights[labels] += other.class_weights
    table.tally["labels"] += other.tally["labels"]
    table = insert_cells(table, rows[other_rows], cells)
    return evict(table, 0) if is_over_cap(table, 0) else table


def export(table: Table) -> dict[str, Any]:
    """The evidence in a table, column by column, free of how it happens to lie in memory."""
    words = words_of(table)
    cells = _runs(table.cells, words["first_cell"], words["classes"])
    return {
        "words": {name: words[name].copy() for name in _STORED_WORD},
        "cells": {name: cells[name].copy() for name in ("count", "extra", "label")},
        "spellings": table.spellings[: table.tally["bytes"][0]],
        "tally": table.tally[list(_STORED_TALLY)][0].tolist(),
        "totals": table.totals,
        "sizes": table.sizes,
        "class_weights": table.class_weights,
    }


def _from_columns(columns: Mapping[str, Array], dtype: Any) -> Array:
    records = np.zeros(len(next(iter(columns.values()))), dtype)
    for name, column in columns.items():
        records[name] = column
    return records


def restore(empty: Table, state: Mapping[str, Any]) -> Table:
    words, cells = _from_columns(state["words"], WORD), _from_columns(state["cells"], CELL)
    empty.tally[list(_STORED_TALLY)] = tuple(state["tally"])
    sums = {name: state[name].copy() for name in ("totals", "sizes", "class_weights")}
    starts = _starts(words["classes"])
    return _rebuilt(empty._replace(**sums), words, state["spellings"], cells, starts, True)
