"""Records to events by key, or to rejections. This half of the intake remembers next to nothing,
so it can run anywhere; `fields` is the half that learns from each key's stream."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import repeat
from typing import Any

from msgspec.structs import astuple
from xxhash import xxh3_64_hexdigest

from bayes_stream.features.vectors import VECTOR_FIELD, embeddings, is_vector
from bayes_stream.formats import kept
from bayes_stream.formats.reading.names import comparable, field_form
from bayes_stream.formats.reading.records import (
    MAX_RECORD_SIZE,
    Chunk,
    Unreadable,
    as_text,
    too_large,
)
from bayes_stream.formats.reading.values import Conventions, to_micros, to_number
from bayes_stream.learner.events import (
    NULL,
    AnyEvent,
    Batch,
    Drop,
    DropKey,
    Erasure,
    Event,
    ForgetRecord,
    RefusalError,
    Rejection,
    RenameClass,
    Renaming,
    RetireClass,
    Retirement,
    Untyped,
    encode_batches,
    size_of,
)
from bayes_stream.learner.intake import cells
from bayes_stream.learner.intake.cells import clean, to_name
from bayes_stream.learner.intake.columns import Table, at, grouped
from bayes_stream.learner.intake.layout import NO_LABEL, Layout, lacks
from bayes_stream.learner.intake.shapes import Content, Shape, Shapes
from bayes_stream.models.base import Model

NO_KEY = ""
_MOST_NOTES = 100


class Parser:
    """Turns records into events, and gathers them by key.

    Unless the key's field is named, `keyed` says whether records must have one. If it is None,
    they must as soon as any has.
    """

    def __init__(
        self, layout: Layout, model: Model, content: Content = None, keyed: bool | None = None
    ) -> None:
        self._layout, self._model, self._content = layout, model, content
        self.keyed, self._classifies = True if layout.key else keyed, model.classifies
        self._to_label = _reader_of_labels(model)
        if model.has_tags and "tags" in layout.kept_columns:
            raise ValueError("cannot keep 'tags': predictions have them already, as `label`")
        self.shapes, self._met = Shapes(layout, model, content), 0
        self._paths = [name for name in layout.named if "." in name]
        self._taken = set(map(field_form, self._paths))
        self._no_label = set(
            map(comparable, NO_LABEL if layout.no_label is None else layout.no_label)
        )
        self._batches: dict[str, list[Batch]] = {}
        self._keyless: list[Any] = []  # as they came, in case they turn out to need a key
        self.notes: Counter[tuple[str, str]] = Counter()  # for a summary, by kind and subject
        self.count = 0  # since the last `take`

    def add(self, chunk: Chunk) -> list[AnyEvent]:
        keys, events = self.parse(chunk)
        for index, event in enumerate(events) if Rejection in map(type, events) else ():
            if type(event) is Rejection:
                raw = event.raw or (
                    chunk.raws[index] if chunk.raws else as_text(chunk.records[index])
                )
                event.raw, event.place = raw[:MAX_RECORD_SIZE], chunk.places[index]
        untyped = self.untyped(chunk.conventions)
        for key, indices in grouped(keys).items():
            batches = self._batches.setdefault(key, [])
            if not batches or batches[-1].source != chunk.source:
                batches.append(Batch(chunk.source, [], untyped))
            batches[-1].events += at(events, indices)
            if key == NO_KEY:
                self._keyless += at(chunk.raws or chunk.records, indices)
        self.count += len(events)
        return events

    def untyped(self, conventions: Conventions) -> Untyped:
        text = self._layout.text if self._layout.features else None
        return Untyped(conventions, list(self.shapes.types), text)

    @property
    def keys(self) -> int:
        return len(self._batches)

    def take(self) -> dict[str, bytes]:
        """Each key's batches, encoded."""
        if self.keyed is None and self._batches.keys() - {NO_KEY}:
            self.keyed = True
        if self.keyed:
            self._reject_keyless()
        taken, self._batches, self._keyless, self.count = self._batches, {}, [], 0
        return {key: _encoded(batches) for key, batches in taken.items()}

    def _reject_keyless(self) -> None:
        records, field = iter(self._keyless), self._layout.key or "key"
        for events in (batch.events for batch in self._batches.get(NO_KEY, ())):
            for index, (event, record) in enumerate(zip(events, records)):
                if type(event) is Event:
                    what = "label" if event.x is None else "record"
                    raw = record if type(record) is str else as_text(record)
                    reason = f"the {what} has no key in field {field!r}"
                    events[index] = Rejection("no_key", reason, raw, event.place, event.id)

    def parse(self, chunk: Chunk) -> tuple[list[str], list[AnyEvent]]:
        """Each record's key and event. Records with the same fields are read column by column."""
        records = list(chunk.records)
        self._met += len(records)
        keys, events = [NO_KEY] * len(records), records.copy()
        if records and (self._paths or set(map(type, records)) != {dict}):
            keys, events = map(list, zip(*map(self._unwrapped, records)))
            records = [event if type(event) is dict else None for event in events]
        for names, indices in grouped([r if r is None else tuple(r) for r in records]).items():
            if names is not None:
                table = Table(at(records, indices), chunk.conventions)
                shape = self.shapes.of(names, table.records, self._met)
                own = table.column(shape.key, cells.to_key, NO_KEY)
                made = self._events(table, shape, at(chunk.places, indices))
                for index, key, event in zip(indices, own, made):
                    keys[index], events[index] = keys[index] or key or NO_KEY, event
        return keys, events

    def _unwrapped(self, record: Any) -> tuple[str, Any]:
        """The key that it came with, and the record as a dict, or else its event."""
        key = NO_KEY
        try:
            if type(record) is tuple and len(record) == 2:
                key, record = cells.to_key(record[0]), record[1]
            if isinstance(record, Unreadable):
                return key, Rejection(record.code, record.reason, record.raw or "")
            if isinstance(record, DropKey):
                return cells.to_key(record.key), Drop()
            if isinstance(record, RetireClass):
                return cells.to_key(record.key), Retirement(to_name(record.label, "a class") or "")
            if isinstance(record, RenameClass):
                names = (_given(cells.to_label(n), "a class") for n in (record.old, record.new))
                return cells.to_key(record.key), Renaming(*names)
            if isinstance(record, ForgetRecord):
                return cells.to_key(record.key), self._erasure(record)
            return key, self._with_paths(_as_record(record))
        except ValueError as error:
            return key, _rejection(error)

    def _erasure(self, asked: ForgetRecord) -> Erasure:
        erasure = Erasure(_given(cells.to_id(asked.id), "an id"))
        for event in () if asked.record is None else self.parse(Chunk.of([asked.record]))[1]:
            if type(event) is not Event:
                raise ValueError(getattr(event, "reason", "that is no record"))
            erasure.record = event
        return erasure

    def _with_paths(self, record: Mapping[Any, Any]) -> dict[Any, Any]:
        lifted = dict(record)
        for path in self._paths:
            try:
                lifted[path] = record[path] if path in record else cells.dig(record, path)
            except KeyError, RecursionError:
                continue
        return lifted

    def _events(self, table: Table, shape: Shape, places: Sequence[int]) -> list[AnyEvent]:
        if shape.refusal:
            return [Rejection(*shape.refusal, id=id) for id in table.column(shape.id, cells.to_id)]
        xs = self._features(table, shape) if shape.features else table.texts(shape.text)
        faults = len(table.errors)
        labels = table.column(shape.label, self._to_label)
        if self._classifies:
            labels = self._without_blanks(labels)
        self.notes["labelled", ""] += len(labels) - labels.count(None) + len(table.errors) - faults
        ids, times = table.column(shape.id, cells.to_id), table.column(shape.time, to_micros)
        weights = table.column(shape.weight, cells.to_weight, 1.0)
        if 0 in weights:
            labels = [label if weight else None for label, weight in zip(labels, weights)]
        own = [table.column(name, lambda value, _: kept.packed(value)) for name in shape.kept]
        columns = map(list, zip(*own)) if own else repeat(None)
        rest = repeat(None), columns, repeat(shape.doubt), repeat(self._layout.edits)
        events: list[Any] = list(map(Event, xs, labels, ids, times, places, weights, *rest))
        if self._model.takes_vectors and (shape.features or shape.vector is not None):
            _take_vectors(events, table.column(shape.vector, cells.to_vector))
        for index, x in enumerate(xs):
            if type(x) is not str or not 0 < len(x) < MAX_RECORD_SIZE:
                try:
                    self._settle(events[index], table.records[index], shape.label)
                except RefusalError as error:
                    table.errors.setdefault(index, error)
        if (
            lacking := len(xs)
            if shape.features and "text" in self.shapes.guessed
            else xs.count(None)
        ):
            self._note(
                "no text" if shape.features or shape.text else "no field for text", table, lacking
            )
        if shape.label is None and shape.id is None:
            self._note("no field for labels", table, len(xs))
        for index, cause in table.errors.items():
            events[index] = _rejection(cause, ids[index])
        if self._model.embed:
            bare = [event for event in events if type(event) is Event and not event.vector]
            for index, vector in embeddings(self._model.embed, [e.x for e in bare]).items():
                bare[index].vector = vector.tobytes()
        return events

    def _note(self, kind: str, table: Table, count: int) -> None:
        if len(self.notes) < _MOST_NOTES:
            self.notes[kind, ", ".join(map(repr, table.records[0]))[:300]] += count

    def _without_blanks(self, labels: list[Any]) -> list[Any]:
        blanks = {name for name in set(labels) if name and comparable(name) in self._no_label}
        self.notes.update({("no label", name): labels.count(name) for name in blanks})
        return [None if label in blanks else label for label in labels] if blanks else labels

    def _features(self, table: Table, shape: Shape) -> list[Any]:
        xs: list[dict[str, Any]] = [{} for _ in table.records]
        for feature, name, convert in shape.features:
            values = table.column(name, partial(self._read, feature, convert))
            for x, value in zip(xs, values):
                if type(value) is dict:
                    x |= value
                elif value is not None:
                    x[feature] = value
        return xs

    def _read(self, name: str, convert: Any, value: Any, conventions: Conventions) -> Any:
        """A feature's value, or a dict of the features that it holds."""
        if convert and not (convert is cells.to_category and isinstance(value, cells.LISTS)):
            return convert(value, conventions)
        if type(value) is str:
            return value or None
        if self._model.takes_vectors and is_vector(value):
            return {VECTOR_FIELD: cells.to_vector(value)}
        found: dict[str, Any] = {}
        cells.flatten(name, value, found, self._taken)
        return found

    def _settle(self, event: Event, record: Mapping[Any, Any], label: Any) -> None:
        """What becomes of a record that has no features, or blank ones, or too much."""
        if size_of(event.x) > MAX_RECORD_SIZE:
            raise RefusalError(*too_large("")[1:])
        # A blank cell takes nothing back: it may only be that its row has yet to be labelled.
        is_null = event.label is None and label is not None and _is_null(record[label])
        may_be_label = event.id is not None and self._content != "records"
        if (
            is_null
            and may_be_label
            and event.weight
            and (self._model.needs_features or self._content)
        ):
            event.label = NULL
        is_label = may_be_label and event.label is not None
        if self._content == "labels" and not is_label:
            part = "id" if event.id is None else "label"
            name = getattr(self._layout, part) or part
            raise RefusalError("no_features", f"the label has {lacks(name, record)}")
        if not self._model.needs_features and self._content != "labels":
            event.x = event.x or {}
        elif is_label and event.x in (None, {}):
            event.x = None
        elif event.x is None:
            wanted = (self._layout.features or [self._layout.text or "text"])[0]
            subject = "it" if self._content == "records" else "it is no label for an id, and"
            raise RefusalError("no_features", f"{subject} has {lacks(wanted, record)}")


def _reader_of_labels(model: Model) -> Any:
    if model.classifies:
        return cells.to_tags if model.has_tags else cells.to_label
    return cells.to_outcome if model.reads_booleans else to_number


def _take_vectors(events: list[Event], declared: list[bytes | None]) -> None:
    """A record with nothing else keeps a digest of its vector, by which it is known again."""
    for event, vector in zip(events, declared):
        found = event.x.pop(VECTOR_FIELD, None) if type(event.x) is dict else None
        event.vector = vector or found
        if event.vector and event.x in (None, {}):
            event.x = {VECTOR_FIELD: f"#{xxh3_64_hexdigest(event.vector)}"}


def _as_record(record: Any) -> Mapping[Any, Any]:
    if (found := {"text": record} if isinstance(record, str) else cells.as_mapping(record)) is None:
        kind = type(record).__name__
        raise RefusalError("malformed", f"a record is a dict, a Row or a named tuple, not a {kind}")
    return found


def _is_null(label: Any) -> bool:
    return label is None or (type(label) is str and label.lower() == "null")


def _given(name: str | None, what: str) -> str:
    if name is None:
        raise ValueError(f"{what} must not be blank")
    return clean(name)


def _rejection(error: ValueError, id: str | None = None) -> Rejection:
    code = error.code if isinstance(error, RefusalError) else "bad_value"
    return Rejection(code, str(error), id=id)


def _encoded(batches: list[Batch]) -> bytes:
    try:
        return encode_batches(batches)
    except UnicodeEncodeError:
        for batch in batches:
            batch.source = clean(batch.source)
            batch.events = [type(event)(*map(clean, astuple(event))) for event in batch.events]
        return encode_batches(batches)
