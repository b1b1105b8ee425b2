"""The data sets in a folder: NAME.jsonl.gz with `id`, `text` and `label`, or NAME.csv.gz.

In a set with `tags`, a record's first tag is its label.
"""

import csv
import gzip
import json

LARGE_TEXTS = "20newsgroups", "nyt_sections"


def _typed(cell):
    try:
        return float(cell)
    except ValueError:
        return None if cell == "?" else cell


class Data:
    def __init__(self, folder):
        self.folder = folder
        self.texts = sorted(path.name.split(".")[0] for path in folder.glob("*.jsonl.gz"))
        self.tables = sorted(path.name.split(".")[0] for path in folder.glob("*.csv.gz"))
        self.large = [name for name in LARGE_TEXTS if name in self.texts] or self.texts

    def path(self, name):
        return self.folder / f"{name}.{'csv' if name in self.tables else 'jsonl'}.gz"

    def events(self, name):
        with gzip.open(self.path(name), "rt", encoding="utf-8") as file:
            events = list(map(json.loads, file))
        for event in events:
            if tags := event.pop("tags", None):
                event["label"] = tags[0]
        return events

    def pairs(self, name):
        """The records, and their labels."""
        if name in self.texts:
            events = [event for event in self.events(name) if event["label"] is not None]
            return [event["text"] for event in events], [event["label"] for event in events]
        with gzip.open(self.path(name), "rt", encoding="utf-8") as file:
            rows = list(csv.DictReader(file))
        labels = [row.pop("label") for row in rows]
        return [{field: _typed(cell) for field, cell in row.items()} for row in rows], labels


def with_keys(events, keys):
    return [event | {"key": f"k{n % keys}"} for n, event in enumerate(events)]


def with_late_labels(events, delay):
    stream = []
    for n, event in enumerate(events):
        stream.append((n, {name: value for name, value in event.items() if name != "label"}))
        stream.append(
            (n + delay, {name: event[name] for name in ("id", "key", "label") if name in event})
        )
    return [event for _, event in sorted(stream, key=lambda pair: pair[0])]
