"""The part that each field plays, for each set of fields that records have."""

import difflib
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from bayes_stream.formats.reading.names import field_form
from bayes_stream.formats.reading.records import MAX_COLUMNS, SAMPLE
from bayes_stream.learner.intake import cells
from bayes_stream.learner.intake.cells import CONVERTERS
from bayes_stream.learner.intake.guesses import count_times, holds_no_times
from bayes_stream.learner.intake.layout import ROLES, Layout, lacks
from bayes_stream.models.base import Model

Content = Literal["records", "labels"] | None  # what an input is said to hold
_MAX_SHAPES = 1000


class Shape(NamedTuple):
    """The layout as it applies to records with one set of fields."""

    text: Any  # only if the text is all that is used
    label: Any
    key: Any
    id: Any
    time: Any
    weight: Any
    features: list[tuple[str, Any, Any]]  # its name to us and in the record, and any converter
    kept: list[Any]
    vector: Any
    guessed: dict[str, str]
    doubt: str | None
    refusal: tuple[str, str] | None  # its code and reason


class Shapes:
    def __init__(self, layout: Layout, model: Model, content: Content) -> None:
        self._layout, self._model, self._content = layout, model, content
        types = {**(model.settings().get("types") or {}), **layout.types}
        self.types = {name: kind for name, kind in types.items() if kind in CONVERTERS}
        self._vector = next((name for name, kind in types.items() if kind == "vector"), None)
        self.types |= {layout.text: "text"} if layout.text else {}
        self.names: dict[Any, None] = {}  # of the first fields met
        self.guessed: dict[str, str] = {}  # the fields that play the part of their name
        self._known: dict[tuple[Any, ...], Shape] = {}
        self._has_times, self._not_times = bool(layout.time), 0

    def of(self, names: tuple[Any, ...], records: Sequence[Any], met: int) -> Shape:
        """That of these records, which are the last of so many `met`.

        Until a field called time has held times, it may turn out to be an ordinary one.
        """
        shape = self._cached(names, *self._layout.ordinary)
        if shape.time is not None and not self._has_times:
            times, others = count_times(record[shape.time] for record in records)
            self._not_times += others
            if holds_no_times(times, self._not_times, met - len(records[SAMPLE:])):
                return self._cached(names, *self._layout.ordinary, "time")
            self._has_times = times > others
        self.guessed |= shape.guessed
        return shape

    def _cached(self, names: tuple[Any, ...], *ordinary: str) -> Shape:
        if (shape := self._known.get((names, ordinary))) is None:
            if len(self._known) >= _MAX_SHAPES:
                self._known.clear()
            shape = self._known[names, ordinary] = self._shape_of(names, ordinary)
        return shape

    def _shape_of(self, names: tuple[Any, ...], ordinary: Sequence[str]) -> Shape:
        layout, given = self._layout, set(names)
        # Of names that differ only in case, the one spelt as the layout spells it is meant.
        actual = {field_form(name): name for name in reversed(names)}

        def find(name: str | None) -> Any:
            return name if name in given else actual.get(field_form(name)) if name else None

        named = {*map(field_form, layout.parts.values()), *ordinary}
        roles = {
            role: find(getattr(layout, role) or (None if role in named else role)) for role in ROLES
        }
        if self._model.has_tags and roles["label"] is None and not layout.label:
            roles["label"] = find("tags")
        roles["weight"], kept_names = find(layout.weight), list(map(find, layout.keep))
        vector = None if self._content == "labels" else find(self._vector)
        spare = [name for name in names if name not in (*roles.values(), *kept_names, vector, "")]
        read = self._model.fields_read
        typed = {field_form(name): name for name in (*(read or ()), *self.types)}
        features = []
        for wanted in self._wanted(roles, spare):
            name = wanted if wanted in self.types else typed.get(field_form(wanted), str(wanted))
            if (found := find(wanted)) not in (None, vector) and (read is None or name in read):
                kind = "text" if found == roles["text"] else self.types.get(name, "")
                convert = cells.to_seconds if found == roles["time"] else CONVERTERS.get(kind)
                features.append((name, found, convert))
        if layout.features is not None or read is not None or self._content == "labels":
            roles["text"] = None
        if len(self.names) < _MAX_SHAPES:
            self.names |= dict.fromkeys(names)
        misspelt = (
            None
            if features or (roles["text"], vector) != (None, None)
            else self._misspelt(names, spare)
        )
        refusal = ("no_features", misspelt) if misspelt else None
        if (count := len(features)) > MAX_COLUMNS:
            refusal = "too_large", f"it has {count:,} fields, and the limit is {MAX_COLUMNS:,}"
        rest = self._doubt(names, spare, roles), refusal
        guessed = {role: name for role, name in roles.items() if name and role not in layout.parts}
        return Shape._make([*roles.values(), features, kept_names, vector, guessed, *rest])

    def _wanted(self, roles: Mapping[str, Any], spare: list[Any]) -> list[Any]:
        """The features, unless the text is all."""
        layout, model = self._layout, self._model
        if self._content == "labels":
            return []
        if layout.features is not None:
            return list(dict.fromkeys([*filter(None, [layout.text]), *layout.features]))
        if layout.text or (roles["text"] is not None and model.fields_read is None):
            return []
        over_time = not spare and not model.classifies and model.needs_features
        return [*filter(None, [roles["time"]])] if over_time else spare

    def _misspelt(self, names: tuple[Any, ...], spare: list[Any]) -> str | None:
        """A record that lacks every feature would pass for a label, unless we notice why."""
        if self._model.needs_features and self._content != "labels":
            for name in filter(None, [self._layout.text, *(self._layout.features or ())]):
                if _is_misspelt(name, spare) or (name == self._layout.text and "text" in names):
                    return f"it has {lacks(name, names)}"
        return None

    def _doubt(self, names: tuple[Any, ...], spare: list[Any], roles: Any) -> str | None:
        """Why the label's field may have been misnamed."""
        label = self._layout.label
        if not label or roles["label"] is not None or self._content:
            return None
        unusable = roles["id"] is None and spare and roles["text"] is not None
        if unusable or _is_misspelt(label, spare) or "label" in map(field_form, spare):
            return f"no label has come, and it has {lacks(label, names)}"
        return None


def _is_misspelt(name: str, fields: list[Any]) -> bool:
    alike = [field_form(field) for field in fields if abs(len(str(field)) - len(name)) <= 1]
    return bool(difflib.get_close_matches(field_form(name), alike, 1, 0.75))
