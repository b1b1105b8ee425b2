"""A job's predictions as one table, each with the label that its record has now."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from bayes_stream.formats import avro, exports, storage
from bayes_stream.job.results import rows_at
from bayes_stream.learner.learner import Learner
from bayes_stream.learner.serving import Served

_Said = tuple[int, str | None, Any]  # a prediction's number in the table, its id and its own label


def export(folder: str, path: Path, allow_imports: bool = False) -> int:
    """Returns the number of rows."""
    write, predictions = exports.writer_for(path), storage.join(folder, "predictions")
    by_key: dict[str, list[tuple[int, _Said]]] = defaultdict(list)
    for number, row in enumerate(rows_at(predictions)):
        by_key[row["key"]].append((row["sequence"], (number, row["id"], row["label"])))
    if not by_key:
        raise ValueError(f"there are no predictions in {folder}")
    served = Served(folder, allow_imports, follow=False)
    labels: list[Any] = [None] * sum(map(len, by_key.values()))
    for key, own in by_key.items():
        for number, label in _latest(served.learner(key), [said for _, said in sorted(own)]):
            labels[number] = label
    rows = islice(rows_at(predictions), len(labels))  # a running job may have added more
    write(_types(predictions), (row | {"label": label} for row, label in zip(rows, labels)))
    return len(labels)


def _latest(learner: Learner, predictions: list[_Said]) -> Iterator[tuple[int, Any]]:
    """Records that share an id take its labels in order. Any left over keep their own."""
    classes, known = learner.classes, dict[str, list[float]]()
    for number, id, own in reversed(predictions):
        if id is not None and id not in known:
            known[id] = learner.recall.labels_of(id)
        if id is None or not known[id]:
            yield number, classes.current(own) if classes and own else own
        elif (label := known[id].pop()) != label:
            yield number, None
        elif classes:
            yield number, classes.spelt(label)
        else:  # an old one is remembered in single precision
            yield number, own if own is not None and np.float32(own) == label else label


def _types(predictions: str) -> exports.Types:
    types: exports.Types = defaultdict(list)
    for path in storage.files_in(predictions):
        with storage.open_file(path) as file:
            for field in avro.open_rows(file, path).writer_schema["fields"]:
                types[field["name"]] += exports.union(field["type"])
    types.pop("attempt", None)
    return types
