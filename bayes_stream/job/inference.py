"""Working out from the first records which field is which, and of what type."""

import difflib
import re
from collections.abc import Iterator
from datetime import date
from typing import Any

import msgspec

from bayes_stream.formats.readers import SAMPLE
from bayes_stream.formats.records import Chunk, fold
from bayes_stream.formats.values import Conventions, to_number
from bayes_stream.job.settings import SettingsError
from bayes_stream.learner.parsing import ROLES, FieldType, Layout
from bayes_stream.models.classifier import NaiveBayes
from bayes_stream.models.stored import Model
from bayes_stream.models.variants import CategoricalNB, GaussianNB

_MOST_SOURCES = 20
_MOSTLY = 0.9  # of a column's values; the others are then rejected as not numbers
_WORDS_IN_TEXT, _LENGTH_OF_TEXT = 4, 40
_CODE = re.compile(r"\s*0\d+\s*")  # a leading zero marks a code, not an amount
_Cell = tuple[Any, Conventions]


class _Sample:
    """The first values of each field. Later records are looked at only for names still `sought`."""

    def __init__(self, sources: Iterator[Iterator[Chunk]], sought: set[str]) -> None:
        self.names: dict[str, str] = {}  # as first spelt, by folded name
        self.cells: dict[str, list[_Cell]] = {}
        for number, chunks in enumerate(sources):
            count = 0 if number < _MOST_SOURCES else SAMPLE
            while (count < SAMPLE or sought - self.names.keys()) and (chunk := next(chunks, None)):
                for record in chunk.records:
                    if type(record) is dict:
                        self._add(record, chunk.conventions, count < SAMPLE)
                    count += 1

    def _add(self, record: dict[Any, Any], conventions: Conventions, early: bool) -> None:
        for name, value in record.items():
            if name not in self.cells:
                if not name or (not early and fold(name) in self.names):
                    continue
                first = self.names.setdefault(fold(name), name)
                self.cells[name] = self.cells.setdefault(first, [])
            if early and value not in (None, ""):
                self.cells[name].append((value, conventions))

    def lacks(self, name: str) -> str:
        close = difflib.get_close_matches(fold(name), self.names, 1)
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
    if numbers >= _MOSTLY * (numbers + others) and not coded:
        return "number"
    distinct = set(texts)
    wordy = sum(len(text.split()) for text in distinct) >= _WORDS_IN_TEXT * len(distinct)
    long = sum(len(text.encode(errors="replace")) for text in distinct) >= _LENGTH_OF_TEXT * len(
        distinct
    )
    return "text" if distinct and (wordy or long) else "category"


def _type_for(model: Model, name: str, cells: list[_Cell]) -> FieldType:
    if isinstance(model, CategoricalNB):
        return "category"
    found = _type_of(cells)
    numeric = isinstance(model, GaussianNB) or hasattr(model, "predict_interval_one")
    if numeric and found in ("text", "category") and not all(type(v) is bool for v, _ in cells):
        raise SettingsError(
            f"{type(model).__name__} takes numbers, but field {name!r} has values such as"
            f" {cells[0][0]!r:.40}. Name the fields to use with --feature, or say --type {name}=number."
        )
    return "number" if numeric else found


def infer_layout(
    given: Layout, model: Model, sources: Iterator[Iterator[Chunk]], follow: bool, trained: bool
) -> Layout | None:
    """The layout with its features and their types settled. None until a record shows them."""
    named = [name for name in msgspec.structs.astuple(given)[:6] if name]
    named += [*(given.features or ()), *given.types]
    sample = _Sample(sources, set(map(fold, named)))
    if not sample.names:
        return None
    taken = set(map(fold, named[: len(named) - len(given.features or ()) - len(given.types)]))
    roles = {role: getattr(given, role) for role in ROLES}
    roles |= {
        role: role for role in ROLES if not roles[role] and role in sample.names.keys() - taken
    }
    parts = {fold(name) for name in (*roles.values(), given.weight) if name}
    others = [name for folded, name in sample.names.items() if folded not in parts]
    only_labels = roles["id"] and fold(roles["label"]) in sample.names and not others
    if only_labels and fold(roles["text"]) not in sample.names and model.needs_features:
        if roles["time"] is None or model.classifies:
            return None
    _check_names(named, sample, given, roles, follow or trained)
    features = given.features
    if features is None and not roles["text"]:
        features = [
            n for n in others if not any(isinstance(v, dict | list) for v, _ in sample.cells[n])
        ]
        if not features and roles["time"] and not model.classifies and model.needs_features:
            features = [roles["time"]]
        if not features and model.needs_features:
            raise SettingsError(
                f"the input has nothing to learn from; its fields are {sample.listed}"
            )
    declared = {fold(name): kind for name, kind in given.types.items()}
    if isinstance(model, NaiveBayes):  # a model that was trained before keeps its types
        declared = {
            fold(n): kind for n, kind in (getattr(model, "types", None) or {}).items()
        } | declared
    types: dict[str, Any] = {}
    if features is not None:
        text = roles["text"] if given.text else None
        for name in [*([text] if text else []), *features]:
            if fold(name) == fold(roles["text"]):
                types[name] = declared.get(fold(name), "text")
            elif roles["time"] and fold(name) == fold(roles["time"]):
                types[name] = "number"
            else:
                cells = sample.cells[sample.names[fold(name)]]
                types[name] = declared.get(fold(name)) or _type_for(model, name, cells)
        roles["text"] = text
    return Layout(**roles, weight=given.weight, features=features, types=types)


def _check_names(
    named: list[str], sample: _Sample, given: Layout, roles: dict[str, Any], may_wait: bool
) -> None:
    labels_may_come = may_wait or roles["id"] is not None
    for name in named:
        if fold(name) not in sample.names:
            misspelt = difflib.get_close_matches(fold(name), sample.names, 1)
            has_fields_to_spare = len(sample.names) > sum(map(bool, roles.values())) - 1
            if (
                name != given.label
                or misspelt
                or not labels_may_come
                or (has_fields_to_spare and not may_wait)
            ):
                raise SettingsError(sample.lacks(name))
    if not roles["label"] and not labels_may_come:
        raise SettingsError(f"{sample.lacks('label')} Name the one to predict with --label.")
