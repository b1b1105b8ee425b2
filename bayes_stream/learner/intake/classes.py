"""Labels to a model's classes."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from bayes_stream.features.fields import spelling
from bayes_stream.formats.reading.names import comparable, exact_form
from bayes_stream.learner.events import RefusalError
from bayes_stream.learner.intake.cells import TAG_MARK
from bayes_stream.models.base import Model
from bayes_stream.models.naive_bayes.table.layout import MAX_CLASSES

_MOST_SETS = 1_000_000
_ALIASES = {True: ("1", "yes", "y"), False: ("0", "no", "n")}


@lru_cache(1 << 12)  # keys tend to have the same classes
def _form(label: str) -> str:
    return exact_form(comparable(label)).rstrip(".") or label


def _forms(name: Any) -> list[str]:
    return [_form(spelling(name)), *(_ALIASES[name] if type(name) is bool else ())]


class Classes:
    """Gives each label its column in the model's forecasts, whatever its case.

    A new class takes the next column, as it will in the model, so it must be learnt next.
    """

    __slots__ = "_columns", "_expected", "_model", "names", "renamed", "values"

    def __init__(self, model: Model) -> None:
        self._model = model
        self.follow({})

    def follow(self, renamed: dict[str, str]) -> None:
        """Take on the model's classes. `renamed` has the new names, by the form of the old."""
        model, self.renamed = self._model, renamed
        self.values: list[Any] = []  # as the model knows them
        self.names: list[str] = []  # as they are written
        self._columns: dict[str, int] = {}
        self._expected = {form: name for name in model.expected_classes for form in _forms(name)}
        for value in model.classes_:
            self._add(value)

    def _add(self, value: Any) -> int:
        column = len(self.values)
        self.values.append(value)
        self.names.append(name := spelling(value))
        for form in _form(name), *(_ALIASES[value] if type(value) is bool else ()), name:
            if not (self.renamed and _form(form) in self.renamed):
                self._columns.setdefault(form, column)
        return column

    @property
    def tags(self) -> Classes:
        return self

    def spelt(self, label: float) -> str:
        return self.names[int(label)]

    def current(self, label: str) -> str:
        return self.renamed.get(_form(label), label)

    def find(self, label: str) -> int | None:
        column = self._columns.get(label)
        return self._columns.get(_form(self.current(label))) if column is None else column

    def rename(self, old: str, new: str) -> tuple[int, int] | None:
        """If that merges two classes, returns the column that is emptied and the one that stays."""
        source, form, earlier = self.find(old), _form(new), _form(self.current(old))
        target = next((at for at, name in enumerate(self.names) if _form(name) == form), source)
        if source is not None and target is not None:
            merges = source != target
            self._model.rename_class(self.values[source], self.values[target] if merges else new)
        renamed = {f: new if _form(name) == earlier else name for f, name in self.renamed.items()}
        self.follow({f: name for f, name in (renamed | {earlier: new}).items() if f != form})
        return None if source is None or target in (None, source) else (source, target)

    def column_for(self, label: str) -> int:
        if (column := self._columns.get(label)) is not None:
            return column
        label = self.current(label) if self.renamed else label
        if (column := self._columns.get(form := _form(label))) is not None:
            return column
        if len(self.values) >= MAX_CLASSES:
            reason = f"the key has reached the limit of {MAX_CLASSES:,} classes"
            raise RefusalError("too_many_classes", reason)
        value = self._expected.get(form, label)
        try:
            self._model.check(None, value)
        except ValueError as error:
            raise RefusalError("bad_value", str(error)) from None
        return self._add(value)


class TagSets:
    """As `Classes`, where a label is a set of tags. Each set that is met gets a number, which
    stands for it among the records that a key remembers. `names` are still the columns'."""

    def __init__(self, model: Model) -> None:
        self.tags = Classes(model)
        self.restore([])

    def restore(self, sets: Iterable[Iterable[int]]) -> None:
        self.sets = [tuple(sorted(set(columns))) for columns in sets]
        self._numbers = {columns: number for number, columns in enumerate(self.sets)}
        self.values = [[self.tags.values[column] for column in columns] for columns in self.sets]

    names = property(lambda self: self.tags.names)
    renamed = property(lambda self: self.tags.renamed)

    def follow(self, renamed: dict[str, str]) -> None:
        self.tags.follow(renamed)

    def spelt(self, label: float) -> str:
        return ", ".join(sorted(self.names[column] for column in self.sets[int(label)]))

    def current(self, label: str) -> str:
        """Of one that is `spelt`."""
        return ", ".join(sorted(set(map(self.tags.current, label.split(", ")))))

    def listed(self, label: str) -> list[str]:
        return sorted(map(self.tags.current, filter(None, label.split(TAG_MARK))))

    def find(self, label: str) -> int | None:
        columns: set[Any] = set(map(self.tags.find, self.listed(label)))
        return None if None in columns else self._numbers.get(tuple(sorted(columns)))

    def column_for(self, label: str) -> int:
        if (number := self.find(label)) is not None:
            return number
        new = sum(self.tags.find(tag) is None for tag in self.listed(label))
        if len(self.names) + new >= MAX_CLASSES or len(self.sets) >= _MOST_SETS:
            reason = f"a key may have {MAX_CLASSES - 1:,} tags, in {_MOST_SETS:,} combinations"
            raise RefusalError("too_many_classes", reason)
        columns = tuple(sorted(set(map(self.tags.column_for, self.listed(label)))))
        self._numbers[columns] = len(self.sets)
        self.sets.append(columns)
        self.values.append([self.tags.values[column] for column in columns])
        return len(self.sets) - 1

    def rename(self, old: str, new: str) -> tuple[int, int] | None:
        merged = self.tags.rename(old, new)
        self.move(*merged or (-1, None))
        return merged

    def move(self, column: int, to: int | None) -> None:
        moved = ([to if each == column else each for each in columns] for columns in self.sets)
        self.restore([each for each in columns if each is not None] for columns in moved)
