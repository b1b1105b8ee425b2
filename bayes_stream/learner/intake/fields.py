"""What a key's stream has shown of its fields: their types, and which come only with labels."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import msgspec

from bayes_stream.features.fields import TEXT_FIELD
from bayes_stream.features.vectors import VECTOR_FIELD, check_width
from bayes_stream.formats.reading.names import field_form
from bayes_stream.formats.reading.records import MAX_COLUMNS
from bayes_stream.formats.reading.values import AmbiguousError, Conventions, to_number
from bayes_stream.learner.events import NULL, Batch, Event, RefusalError, Untyped, rejection_of
from bayes_stream.learner.intake.cells import CONVERTERS, to_category
from bayes_stream.models.base import Model

_WORDS_IN_TEXT, _LENGTH_OF_TEXT = 4, 40
_CODE = re.compile(r"\s*0\d+\s*")  # a leading zero marks a code, not an amount
_STRAYS = 4  # a field is no number once it has had so many more other values than numbers


class Column(msgspec.Struct):
    """Its type only ever moves on: from number to category, and from either to text."""

    name: str  # as it was first spelt
    type: str = "number"
    numbers: int = 0
    others: int = 0

    def observe(self, value: Any) -> None:
        if type(value) is float:
            self.numbers += 1
            return
        self.others += 1
        if self.type == "text":
            return
        if self.others > self.numbers and (type(value) is bytes or _is_wordy(value)):
            self.type = "text"
        elif self.others > self.numbers + _STRAYS or _is_code(value):
            self.type = "category"

    @property
    def likeliest_type(self) -> str:
        return "category" if self.type == "number" and self.others > self.numbers else self.type


def _is_wordy(value: Any) -> bool:
    if type(value) is not str:
        return False
    return len(value.encode()) >= _LENGTH_OF_TEXT or len(value.split()) >= _WORDS_IN_TEXT


def _is_code(value: Any) -> bool:
    return type(value) is str and bool(_CODE.fullmatch(value))


class Known(msgspec.Struct):
    columns: dict[str, Column] = {}  # by the form of their names
    of_labels: list[str] = []  # the fields, such as who gave it, that come only with a label
    texts_ahead: int = 0  # texts, less other records; while it is positive, the key reads texts
    has_labels: bool = False
    labels_come_apart: bool = False  # from their records
    vector_width: int = 0


class Intake:
    """Settles what each event is, and the types of its values. It changes the events in place,
    and an event that has been through once only teaches it the same again."""

    def __init__(self, model: Model, known: Known | None = None) -> None:
        self._model, self.known = model, known or Known()
        self._field_type, self._takes_any_text = model.field_type, model.takes_any_text
        self._by_name: dict[str, Column] = {}
        self._ids: set[str | None] | None = None  # of the records in this block
        self.needs_snapshot = False  # whether it has learnt what a replay would not show

    def take(self, batch: Batch, record_with: Callable[[str], Any], ahead: Sequence[Batch]) -> bool:
        """`record_with` finds a remembered record by id. Returns whether any event changed."""
        known, changed = self.known, False
        if batch.untyped and batch.untyped.text and known.texts_ahead > 0:  # it has more fields now
            known.texts_ahead, self.needs_snapshot = 0, True
        for index, event in enumerate(batch.events):
            if type(event) is not Event:
                continue
            if event.label == NULL:
                self._settle_null(event, record_with, ahead)
                changed = True
            if event.label is None or event.x is None:
                known.labels_come_apart |= event.id is not None
            elif event.x == "" and event.id and self._is_a_label(event, ahead):
                # A table's row for a label has a blank text.
                event.x, changed, known.labels_come_apart = None, True, True
            known.has_labels |= event.label is not None
            if type(event.x) is str and self._takes_any_text and not (event.doubt or event.vector):
                known.texts_ahead += 1
                continue
            changed |= event.x is not None and not (event.vector and type(event.x) is str)
            try:
                if (
                    type(event.x) is dict
                    and event.x
                    and event.id
                    and event.label is not None
                    and not event.vector
                ):
                    self._drop_if_label(event, record_with, ahead if batch.untyped else None)
                    known.labels_come_apart |= event.x is None
                self._admit(event, batch.untyped)
            except ValueError as error:
                code = error.code if isinstance(error, RefusalError) else "bad_value"
                batch.events[index] = rejection_of(event, code, str(error))
        batch.untyped = self._ids = None
        return changed

    def _is_a_label(self, blank: Event, ahead: Sequence[Batch]) -> bool:
        return not blank.vector and (
            self.known.labels_come_apart or blank.id in self._ids_in(ahead)
        )

    def _ids_in(self, ahead: Sequence[Batch]) -> set[str | None]:
        if self._ids is None:
            self._ids = {event.id for event in _records_in(ahead)}
        return self._ids

    def _settle_null(self, event: Event, record_with: Any, ahead: Sequence[Batch]) -> None:
        """It takes a label back if it is a label's row. If it is a record, it just has none."""
        if event.x == "" and (record_with(event.id) or event.id in self._ids_in(ahead)):
            event.x = None
        elif type(event.x) is dict and event.x and not event.vector:
            self._drop_if_label(event, record_with, ahead)
        event.label = None

    def _drop_if_label(self, event: Event, record_with: Any, ahead: Sequence[Batch] | None) -> None:
        """An id and a label, with fields that no record has, may be a label with notes."""
        known = self.known
        if known.texts_ahead <= 0:
            if ahead is None or self._has_a_column(event.x):
                return
            if not event.x.keys() <= set(known.of_labels):
                if not self._has_record(event, record_with, ahead):
                    return
                known.of_labels, self.needs_snapshot = sorted({*known.of_labels, *event.x}), True
        event.x = None

    def _has_a_column(self, x: Iterable[str]) -> bool:
        return any(field_form(name) in self.known.columns for name in x)

    def _has_record(self, label: Event, record_with: Any, ahead: Iterable[Batch]) -> bool:
        """Whether any event with the same fields has the id of a record that has none of them.

        A time is a feature only where there is no other, so for a time any such record will do.
        """
        events, fields = _records_in(ahead), label.x.keys()
        alike = (e for e in events if type(e.x) is dict and e.x.keys() == fields)
        ids = {e.id for e in alike if e.label is not None}
        only_a_time = label.time is not None and [*label.x.values()] == [label.time / 1e6]
        records = [*map(record_with, ids)] + [
            e.x
            for e in events
            if only_a_time or e.id in ids
            if e.label in (None, NULL) or type(e.x) is str or self._has_a_column(e.x)
        ]
        return any(type(x) is str or (x and fields.isdisjoint(x)) for x in records)

    def _admit(self, event: Event, untyped: Untyped | None) -> None:
        known = self.known
        if event.doubt and not (known.has_labels or self._model.labels_learnt):
            raise RefusalError("no_label", event.doubt)
        x = self.read(event, untyped, None if self._model.classifies else event.label)
        if type(x) is dict and len(known.columns) + len(x) > MAX_COLUMNS:
            self._check_room(x)
        event.x, event.doubt = x, None
        known.vector_width = len(event.vector or b"") // 4 or known.vector_width
        known.texts_ahead += (type(x) is str) - (type(x) is dict and VECTOR_FIELD not in x)
        for name, value in x.items() if type(x) is dict and VECTOR_FIELD not in x else ():
            (self._by_name.get(name) or self._column(name, keep=True)).observe(value)

    def _check_room(self, x: dict[str, Any]) -> None:
        new = {field_form(name) for name in x if name not in self._by_name}
        if len(self.known.columns) + len(new - self.known.columns.keys()) > MAX_COLUMNS:
            reason = f"its fields would take the key past {MAX_COLUMNS:,}; name those to use"
            raise RefusalError("too_large", reason)

    def _column(self, name: str, keep: bool = False) -> Column:
        columns, form = self.known.columns, field_form(name)
        column = columns.get(form) or Column(name)
        if form in columns or keep:
            self._by_name[column.name] = columns[form] = column
        return column

    def read(self, event: Event, untyped: Untyped | None, number: Any = None) -> Any:
        """A record with each value as its field's type, as far as that is known, if the model will
        take it and any number that is its label."""
        x = event.x
        if event.vector:
            check_width(len(event.vector) // 4, self.known.vector_width or self._model.vector_width)
            if type(x) is dict and VECTOR_FIELD in x:
                return x
        if type(x) is dict and self.known.texts_ahead > 0 and not (untyped and untyped.text):
            reason = f"this key reads texts, but the record has only {list(x)!r:.300}"
            raise RefusalError("no_features", reason)
        if type(x) is dict and untyped:
            x = self._typed(x, untyped)
        if type(x) is not str or not self._takes_any_text:
            self._model.check(x, number)
        return x

    def _typed(self, x: dict[str, Any], untyped: Untyped) -> dict[str, Any]:
        typed = {}
        for name, value in x.items():
            column = self._by_name.get(name) or self._column(name)
            if name in untyped.declared:
                typed[self._name_of_text(name, x) if name == untyped.text else name] = value
                continue
            try:
                value = self._read(value, column, untyped.conventions)
            except ValueError as error:
                hint = "; name the fields to use" if self._field_type == "number" else ""
                raise ValueError(f"field {name!r}: {error}{hint}") from None
            if value is not None:
                typed[name if column.name in x else column.name] = value
        return typed

    def _name_of_text(self, name: str, x: dict[str, Any]) -> str:
        """A model that began with texts alone knows them by that name."""
        known = self._model.text_fields
        return (
            TEXT_FIELD
            if TEXT_FIELD in known and TEXT_FIELD not in x and name not in known
            else name
        )

    def _read(self, value: Any, column: Column, conventions: Conventions) -> Any:
        if type(value) is list:
            return None if self._field_type == "number" else value
        if self._field_type:
            return CONVERTERS[self._field_type](value, conventions)
        if type(value) is bool:
            return value
        if column.type == "number" and not _is_code(value):
            try:
                return to_number(value, conventions)
            except AmbiguousError:
                raise
            except ValueError:
                pass
        name = to_category(value)
        is_text = column.type == "text" or _is_wordy(name)
        return name.encode() if name and is_text and self._model.reads_bytes else name

    @property
    def types(self) -> dict[str, str]:
        return {column.name: column.likeliest_type for column in self.known.columns.values()}


def _records_in(batches: Iterable[Batch]) -> list[Event]:
    return [e for batch in batches for e in batch.events if type(e) is Event and e.id and e.x]
