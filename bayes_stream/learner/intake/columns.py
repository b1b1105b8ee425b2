"""Reading records by column, which takes far less Python than reading them one by one."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from bayes_stream.formats.reading.values import Conventions
from bayes_stream.learner.intake import cells


class Table:
    """Records that have the same fields, and the first fault of any, by its index."""

    def __init__(self, records: Sequence[Any], conventions: Conventions) -> None:
        self.records, self._conventions = records, conventions
        self.errors: dict[int, ValueError] = {}

    def texts(self, name: Any) -> list[Any]:
        texts = [record.get(name) for record in self.records]
        return texts if set(map(type, texts)) == {str} else self.column(name, cells.to_text)

    def column(self, name: Any, convert: Any, default: Any = None) -> list[Any]:
        if name is None:
            return [default] * len(self.records)
        values = [record[name] for record in self.records]
        with suppress(ValueError):  # the loop below finds whose it is
            if set(map(type, values)) == {str} and 2 * len(distinct := set(values)) < len(values):
                known = {value: convert(value, self._conventions) for value in distinct}
                return list(map(known.__getitem__, values))
        for index, value in enumerate(values):
            try:
                values[index] = convert(value, self._conventions)
            except ValueError as error:
                values[index] = default
                self.errors.setdefault(index, ValueError(f"field {name!r}: {error}"))
        return values


def grouped(values: list[Any]) -> Mapping[Any, Sequence[int]]:
    """Where each value is."""
    if values and values.count(values[0]) == len(values):
        return {values[0]: range(len(values))}
    groups = defaultdict(list)
    for index, value in enumerate(values):
        groups[value].append(index)
    return groups


def at(values: Sequence[Any], indices: Sequence[int]) -> Sequence[Any]:
    return values if len(indices) == len(values) else [values[index] for index in indices]
