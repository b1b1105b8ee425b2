"""Labels to a model's classes."""

from functools import lru_cache
from typing import Any

from bayes_stream.features.fields import spelling
from bayes_stream.formats.reading.records import comparable, exact_form
from bayes_stream.learner.events import RefusalError
from bayes_stream.models.base import Model
from bayes_stream.models.naive_bayes.table.layout import MAX_CLASSES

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

    __slots__ = "_columns", "_expected", "_model", "names", "values"

    def __init__(self, model: Model) -> None:
        self._model = model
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
            self._columns.setdefault(form, column)
        return column

    def find(self, label: str) -> int | None:
        column = self._columns.get(label)
        return self._columns.get(_form(label)) if column is None else column

    def column_for(self, label: str) -> int:
        column = self._columns.get(label)
        if column is not None or (column := self._columns.get(form := _form(label))) is not None:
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
