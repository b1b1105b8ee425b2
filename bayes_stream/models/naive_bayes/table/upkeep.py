"""What Python does for a table of counts between kernel calls: prune, merge and store it.

Each function changes the table in place or returns its successor.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bayes_stream.arrays import copy_runs, padded
from bayes_stream.compiled import Array
from bayes_stream.features.bag import FEATURE
from bayes_stream.features.hashing import HASHED_AT_ONCE, SEED
from bayes_stream.features.packed import PAIR
from bayes_stream.models.naive_bayes.table import bulk, room
from bayes_stream.models.naive_bayes.table.layout import (
    CELL_COLUMNS,
    COUNTS_PER_WORD,
    USE,
    WORD,
    Table,
)
from bayes_stream.shelves import Shelf

_KEPT_ON_EVICTION = 0.75
_STORED_WORD = ("total", "surprise", "classes", "field", "length", "kind", "used", "pinned")
_STORED_TALLY = ("labels", "evicted", "next_selection", "scale")
_RUN_ROOM = np.append(0, 2 ** np.ceil(np.log2(np.arange(1, 1 << 16)))).astype(np.uint32)


class Cells(NamedTuple):
    """Cells apart from a table, each with the row of its word."""

    rows: Array
    counts: Array
    extras: Array
    labels: Array

    def where(self, chosen: Array) -> Cells:
        return Cells(*(column[chosen] for column in self))


def words_of(table: Table) -> Array:
    return table.words[: table.tally["words"][0]]


def spellings_of(table: Table, rows: Array) -> list[str]:
    lengths = words_of(table)["length"]
    spans = zip(_starts(lengths)[rows].tolist(), lengths[rows].tolist())
    return [table.spellings[at : at + size].tobytes().decode(errors="ignore") for at, size in spans]


def _starts(lengths: Array) -> Array:
    return np.cumsum(lengths, dtype=np.int64) - lengths


def _runs(sources: Iterable[Array], starts: Array, lengths: Array) -> Iterator[Array]:
    """The same runs of each source, end to end."""
    starts, lengths = starts.astype(np.int64), lengths.astype(np.int64)
    places, size = _starts(lengths), lengths.sum()
    for source in sources:
        copy_runs(source, starts, lengths, target := np.empty(size, source.dtype), places)
        yield target


def _cell_columns(table: Table) -> dict[str, Array]:
    """Those that hold anything: most exact models have no extras."""
    words = words_of(table)
    has_extras = words["pinned"].any() or words["surprise"].any()
    return {name: getattr(table, name) for name in CELL_COLUMNS if has_extras or name != "extras"}


def _blank_cells(size: int) -> dict[str, Array]:
    return {name: np.zeros(size, kind) for name, kind in CELL_COLUMNS.items()}


def _cells_in_use(table: Table) -> dict[str, Array]:
    words, columns = words_of(table), _cell_columns(table)
    return dict(zip(columns, _runs(columns.values(), words["first_cell"], words["classes"])))


def all_cells(table: Table) -> Cells:
    lengths = words_of(table)["classes"]
    rows = np.repeat(np.arange(len(lengths)), lengths)
    return Cells(rows, **_blank_cells(len(rows)) | _cells_in_use(table))


def _with_cells(table: Table, source: Mapping[str, Array], starts: Array) -> Table:
    """Lay each word's run out afresh, which also frees the runs that words have outgrown."""
    words = words_of(table)
    starts, lengths = starts.astype(np.int64), words["classes"].astype(np.int64)
    sizes = _RUN_ROOM[lengths]
    places, taken = _starts(sizes), int(sizes.sum())
    cells = _blank_cells(taken * 3 // 2)
    for name, column in source.items():
        copy_runs(column, starts, lengths, cells[name], places)
    words["first_cell"] = places
    table.tally[["cells", "counts"]] = (taken, lengths.sum())
    return table._replace(**cells)


def packed(table: Table) -> Table:
    return _with_cells(table, _cell_columns(table), words_of(table)["first_cell"])


def _with_room(table: Table, words: int, cells: int, size: int) -> Table:
    room.reserve((shelf := Shelf(table)).address, words, cells, size)
    return shelf.arrays


def recount(table: Table) -> None:
    table.totals[:] = table.sizes[:] = 0
    bulk.recount(table)


def _best_first(table: Table) -> Array:
    """Rows by falling worth, after the pinned ones. Between equals, the newer comes first."""
    words = words_of(table)
    worth = np.empty(len(words))
    bulk.rate_words(table, table.class_weights / (table.class_weights.sum() or 1), worth)
    worth[words["pinned"]] = np.inf
    return np.argsort(worth, kind="stable")[::-1]


def is_over_cap(table: Table, new_words: int) -> bool:
    words, counts, cap = table.tally[["words", "counts", "max_words"]][0].tolist()
    return words + new_words > cap or counts > COUNTS_PER_WORD * cap


def evict(table: Table, new_words: int) -> tuple[Table, Array]:
    """Drop the words of least worth, until the table is well below its cap.

    Also returns each word's new row, or -1.
    """
    words, order = words_of(table), _best_first(table)
    target = _KEPT_ON_EVICTION * table.tally["max_words"][0]
    within_counts = np.searchsorted(np.cumsum(words["classes"][order]), COUNTS_PER_WORD * target)
    kept = max(min(int(target) - new_words, int(within_counts)), words["pinned"].sum())
    table.tally["evicted"] += len(order[kept:])
    return _only(table, np.sort(order[:kept]))


def erase(table: Table, rows: Array, counts: Array) -> tuple[Table, Array]:
    """As `evict`, for words with no count, and those in `rows` with no more than these."""
    words = words_of(table)
    most = np.zeros(len(words))
    most[rows] = counts * table.tally["scale"] * (1 + 1e-9)
    return _only(table, np.flatnonzero((words["total"] > most) | words["pinned"]))


def _only(table: Table, rows: Array) -> tuple[Table, Array]:
    survivors = (words := words_of(table))[rows]
    (spellings,) = _runs([table.spellings], _starts(words["length"])[rows], survivors["length"])
    table = _rebuilt(table, survivors, spellings, _cell_columns(table), survivors["first_cell"])
    recount(table)
    new_rows = np.full(len(words), -1)
    new_rows[rows] = range(len(rows))
    return table, new_rows


def _rebuilt(
    table: Table, words: Array, spellings: Array, cells: Mapping[str, Array], starts: Array
) -> Table:
    table.tally[["words", "cells", "bytes"]] = (len(words), 0, len(spellings))
    spelt = padded(spellings, len(spellings) + HASHED_AT_ONCE)
    table = table._replace(slots=np.zeros(0, np.uint64), words=words, spellings=spelt)
    bulk.hash_words(table, SEED)
    return _with_cells(_with_room(table, 1, 0, 0), cells, starts)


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
    table.counts[: table.tally["cells"][0]] /= scale
    table.class_weights[:] /= scale
    table.tally["scale"] = 1.0
    recount(table)
    return scale


def drop_class(table: Table, label: int) -> None:
    table.counts[table.labels == label] = table.class_weights[label] = 0
    recount(table)


def add_class_to(table: Table, label: int, other: int) -> Table:
    cells = all_cells(table)
    cells = cells.where((cells.labels == label) & (cells.counts > 0))
    cells.labels[:] = other
    table.class_weights[other] += table.class_weights[label]
    return insert_cells(table, cells)


def _insert_words(
    table: Table, spellings: Array, lengths: Array, fields: Any, kinds: Any
) -> tuple[Table, Array]:
    features = np.zeros(len(lengths), FEATURE)
    features["start"], features["length"] = _starts(lengths), lengths
    fields, kinds = (np.full(len(lengths), given, np.int64) for given in (fields, kinds))
    table = _with_room(table, len(features), 0, len(spellings))
    text = padded(spellings, len(spellings) + HASHED_AT_ONCE)
    bulk.insert_words(table, features, text, fields, kinds, SEED)
    return table, features["row"].astype(np.int64)


def pin(table: Table, tokens: Sequence[bytes], field: int, kind: int, used: bool) -> Any:
    """Add words that the settings name. Returns the table and their rows."""
    spellings, lengths = np.frombuffer(b"".join(tokens), np.uint8), list(map(len, tokens))
    table, rows = _insert_words(table, spellings, np.array(lengths, np.int64), field, kind)
    table.words["pinned"][rows], table.words["used"][rows] = True, used
    recount(table)
    return table, rows


def unpin(table: Table, tokens: Sequence[bytes], field: int, kind: int) -> Table:
    table, rows = pin(table, tokens, field, kind, table.tally["new_text"][0] == USE)
    table.words["pinned"][rows] = False
    recount(table)
    return table


def insert_cells(table: Table, cells: Cells) -> Table:
    # However a run grows on the way, its moves take under ten times its final count of classes.
    moving = len(cells.rows) + int(table.words["classes"][np.unique(cells.rows)].sum())
    table = _with_room(table, 0, 10 * moving, 0)
    bulk.insert_cells(table, *cells)
    recount(table)
    return table


def merge(table: Table, other: Table, fields: Array, labels: Array) -> Table:
    """Add another table's counts, given our index for each of its fields and classes."""
    words = words_of(other)
    spellings = other.spellings[: other.tally["bytes"][0]]
    table, rows = _insert_words(
        table, spellings, words["length"], fields[words["field"]], words["kind"]
    )
    cells = all_cells(other)
    cells = cells.where(cells.counts > 0)
    cells.rows[:], cells.labels[:] = rows[cells.rows], labels[cells.labels]
    cells.extras[:] = 0  # the prior counts once
    table.class_weights[labels] += other.class_weights
    table.tally["labels"] += other.tally["labels"]
    table = insert_cells(table, cells)
    return evict(table, 0)[0] if is_over_cap(table, 0) else table


def export(table: Table) -> dict[str, Any]:
    """The evidence in a table, column by column, free of how it happens to lie in memory."""
    words = words_of(table)
    return {
        "words": {name: words[name].copy() for name in _STORED_WORD},
        "cells": _cells_in_use(table),
        "spellings": table.spellings[: table.tally["bytes"][0]],
        "tally": {name: table.tally[name].item() for name in _STORED_TALLY},
        "totals": table.totals,
        "sizes": table.sizes,
        "class_weights": table.class_weights,
    }


def restore(empty: Table, state: Mapping[str, Any]) -> Table:
    words = np.zeros(len(state["words"]["total"]), WORD)
    for name, column in state["words"].items():
        words[name] = column
    for name, value in state["tally"].items():
        empty.tally[name] = value
    sums = {name: state[name].copy() for name in ("totals", "sizes", "class_weights")}
    starts = _starts(words["classes"])
    return _rebuilt(empty._replace(**sums), words, state["spellings"], state["cells"], starts)
