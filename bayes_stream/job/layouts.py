"""Working out from the first records which field is which, and of what type."""

import difflib
import logging
import re
from collections.abc import Iterator
from datetime import date
from typing import Any

from bayes_stream.formats.reading.readers import SAMPLE
from bayes_stream.formats.reading.records import Chunk, comparable
from bayes_stream.formats.reading.values import Conventions, to_number
from bayes_stream.job.settings import SettingsError
from bayes_stream.learner.intake.layout import ROLES, FieldType, Layout
from bayes_stream.models.base import Model
from bayes_stream.models.naive_bayes.exact.variants import CategoricalNB, GaussianNB
from bayes_stream.models.regression.numeric import StudentRegressor

_MOST_SOURCES = 20
_STRAYS = 0.1  # of a numeric column's values may be something else, and are then rejected
_SPREADSHEET_DAY = re.compile(r"[3-5]\d{4}([.,]\d+)?")  # since 1900, for 1982 to 2064
_WORDS_IN_TEXT, _LENGTH_OF_TEXT = 4, 40
_FRACTION = re.compile(r"-?\d+[.,]\d*[1-9]\d*")
_CODE = re.compile(r"\s*0\d+\s*")  # a leading zero marks a code, not an amount
_BLANK = None, ""
_Cell = tuple[Any, Conventions]


class _Sample:
    """The first values of each field. Later records are looked at only for names still `sought`."""

    def __init__(self, sources: Iterator[Iterator[Chunk]], sought: set[str]) -> None:
        self.names: dict[str, str] = {}  # as first spelt, by `comparable` name
        self.cells: dict[str, list[_Cell]] = {}
        self._records: list[dict[Any, Any]] = []
        for number, chunks in enumerate(sources):
            count = 0 if number < _MOST_SOURCES else SAMPLE
            while (count < SAMPLE or sought - self.names.keys()) and (chunk := next(chunks, None)):
                for record in chunk.records:
                    if type(record) is dict:
                        self._add(record, chunk.conventions, count < SAMPLE)
                    count += 1

    def _add(self, record: dict[Any, Any], conventions: Conventions, early: bool) -> None:
        if early:
            self._records.append(record)
        for name, value in record.items():
            if name not in self.cells:
                if not name or (not early and comparable(name) in self.names):
                    continue
                first = self.names.setdefault(comparable(name), name)
                self.cells[name] = self.cells.setdefault(first, [])
            if early and value not in _BLANK:
                self.cells[name].append((value, conventions))

    def cells_of(self, name: str) -> list[_Cell]:
        return self.cells[self.names[comparable(name)]]

    def about_labels(self, parts: dict[str, str]) -> set[str]:
        """Fields, such as who gave a label, that come only with labels for other rows' records."""
        forms = {name: comparable(name) for name in self.cells}
        rows = [
            {forms[name]: value for name, value in record.items() if name and value not in _BLANK}
            for record in self._records
        ]
        id, label = (comparable(parts.get(role, role)) for role in ("id", "label"))
        waiting = {str(row[id]): row for row in rows if id in row and label not in row}
        theirs = set[str]().union(*waiting.values()) - set(map(comparable, parts.values()))
        answers = [row for row in rows if label in row and str(row.get(id)) in waiting]
        extras = set[str]().union(*(row for row in answers if theirs.isdisjoint(row)))
        return extras.difference(*(row for row in rows if not theirs.isdisjoint(row)))

    def is_nested(self, name: str) -> bool:
        return any(isinstance(value, dict | list) for value, _ in self.cells_of(name))

    def lacks(self, name: str) -> str:
        close = difflib.get_close_matches(comparable(name), self.names, 1)
        guess = f" Did you mean {self.names[close[0]]!r}?" if close else ""
        return f"the input has no field {name!r}; its fields are {self.listed}.{guess}"

    @property
    def listed(self) -> str:
        return ", ".join(map(repr, list(self.names.values())[:50]))


def _type_of(cells: list[_Cell]) -> FieldType:
    numbers = others = 0
    for value, conventions in cells:
        try:
            numbers += to_number(value, Conventions(conventions.decimal or ".")) is not None
        except ValueError:
            others += 1
    values = [value for value, _ in cells]
    if not numbers + others or all(isinstance(value, date) for value in values):
        return "any"
    texts = [value for value in values if isinstance(value, str)]
    coded = any(map(_CODE.fullmatch, texts)) or all(type(value) is bool for value in values)
    if others < numbers and others <= max(_STRAYS * (numbers + others), 1) and not coded:
        return "number"
    distinct = set(texts)
    wordy = sum(len(text.split()) for text in distinct) >= _WORDS_IN_TEXT * len(distinct)
    size = sum(len(text.encode(errors="replace")) for text in distinct)
    long = size >= _LENGTH_OF_TEXT * len(distinct)
    return "text" if distinct and (wordy or long) else "category"


def _type_for(model: Model, name: str, cells: list[_Cell]) -> FieldType:
    if isinstance(model, CategoricalNB):
        return "category"
    found = _type_of(cells)
    if not isinstance(model, GaussianNB | StudentRegressor):
        return found
    if found in ("text", "category") and not all(type(value) is bool for value, _ in cells):
        raise SettingsError(
            f"{type(model).__name__} takes numbers, but field {name!r} has values such as"
            f" {cells[0][0]!r:.40}. Name the fields to use with --feature, or say"
            f" --type {name}=number."
        )
    return "number"


def infer_layout(
    given: Layout, model: Model, sources: Iterator[Iterator[Chunk]], labels_may_wait: bool
) -> Layout | None:
    """The layout with its features and their types settled. None until a record shows them.

    Unless `labels_may_wait`, or records have ids, an input with no label is a mistake.
    """
    named = [*given.parts.values(), *(given.features or ()), *given.types]
    sample = _Sample(sources, set(map(comparable, named)))
    free = sample.names.keys() - set(map(comparable, given.parts.values()))
    parts = {role: role for role in ROLES if role in free} | given.parts
    taken = set(map(comparable, parts.values()))
    others = [name for form, name in sample.names.items() if form not in taken]
    present = {role for role, name in parts.items() if comparable(name) in sample.names}
    over_time = not model.classifies and "time" in present and not given.features
    bare = not others and "text" not in present and model.needs_features and not over_time
    if not sample.names or (bare and {"id", "label"} <= present):
        return None
    _check_names(named, sample, parts.get("label"), others, labels_may_wait, "id" in present)
    times = [value for value, _ in sample.cells_of(parts["time"])] if "time" in present else []
    if times and all(type(time) is str and _SPREADSHEET_DAY.fullmatch(time) for time in times):
        raise SettingsError(
            f"times such as {times[0]!r} look like a spreadsheet's day numbers, and would be read"
            " as seconds since 1970. Format that column as dates."
        )
    labels = (
        {str(value) for value, _ in sample.cells_of(parts["label"])} if "label" in present else ()
    )
    if model.classifies and sum(bool(_FRACTION.fullmatch(label)) for label in labels) > 30:
        logging.getLogger(__name__).warning(
            "Each label is taken as a class. To predict a number, use --model regression."
        )
    if given.features is None and "text" in parts:
        return Layout(**parts)  # type: ignore[arg-type]
    unused = () if given.features else sample.about_labels(parts)
    usable = [n for n in others if not sample.is_nested(n) and comparable(n) not in unused]
    read = model.fields_read
    features = given.features or [name for name in usable if read is None or name in read]
    if not features and model.needs_features:
        if not over_time:
            raise SettingsError(f"there is nothing to learn from; the fields are {sample.listed}")
        features = [parts["time"]]
    fixed: dict[str, FieldType] = {parts.get("text", ""): "text", parts.get("time", ""): "number"}
    fixed |= (getattr(model, "types", None) or {}) | given.types  # a trained model keeps its own
    declared = {comparable(name): kind for name, kind in fixed.items()}
    types = {
        name: declared.get(comparable(name)) or _type_for(model, name, sample.cells_of(name))
        for name in [*filter(None, [given.text]), *features]
    }
    return Layout(**parts | {"text": given.text}, features=features, types=types)


def _check_names(
    named: list[str], sample: _Sample, label: str | None, others: list[str], wait: bool, ids: bool
) -> None:
    for name in named:
        if comparable(name) in sample.names:
            continue
        # Labels may be yet to come, unless it looks as if they are here under another name.
        misspelt = difflib.get_close_matches(comparable(name), sample.names, 1)
        if (
            name != label
            or misspelt
            or not (wait or (ids and "label" not in map(comparable, others)))
        ):
            raise SettingsError(sample.lacks(name))
    if not (label or wait or ids):
        raise SettingsError(f"{sample.lacks('label')} Name the one to predict with --label.")
