"""Records to events by key, or to rejections. This half of the intake remembers next to nothing,
so it can run anywhere; `fields` is the half that learns from each key's stream."""

import difflib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import repeat
from typing import Any, Literal, NamedTuple

from msgspec.structs import astuple

from bayes_stream.formats import kept
from bayes_stream.formats.reading.records import (
    MAX_COLUMNS,
    MAX_RECORD_SIZE,
    SAMPLE,
    Chunk,
    Unreadable,
    as_text,
    comparable,
    field_form,
    too_large,
)
from bayes_stream.formats.reading.values import Conventions, to_micros, to_number
from bayes_stream.learner.events import (
    AnyEvent,
    Batch,
    Drop,
    DropKey,
    Event,
    RefusalError,
    Rejection,
    RetireClass,
    Retirement,
    Untyped,
    encode_batches,
    size_of,
)
from bayes_stream.learner.intake import cells
from bayes_stream.learner.intake.cells import CONVERTERS, clean, to_name
from bayes_stream.learner.intake.guesses import count_times, holds_no_times
from bayes_stream.learner.intake.layout import NO_LABEL, ROLES, Layout, lacks
from bayes_stream.models.base import Model

NO_KEY = ""
Content = Literal["records", "labels"] | None  # what an input is said to hold
_MAX_SHAPES = 1000


class _Shape(NamedTuple):
    """The layout as it applies to records with one set of fields."""

    text: Any  # only if the text is all that is used
    label: Any
    key: Any
    id: Any
    time: Any
    weight: Any
    features: list[tuple[str, Any, Any]]  # its name to us and in the record, and any converter
    kept: list[Any]
    guessed: dict[str, str]
    doubt: str | None
    refusal: tuple[str, str] | None  # its code and reason


class _Table:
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
        types = {**(model.settings().get("types") or {}), **layout.types}
        self._types = {name: kind for name, kind in types.items() if kind in CONVERTERS}
        self._types |= {layout.text: "text"} if layout.text else {}
        self._paths = [name for name in layout.named if "." in name]
        self._taken = {field_form(name) for name in self._paths}
        self._shapes: dict[tuple[Any, ...], _Shape] = {}
        self._batches: dict[str, list[Batch]] = {}
        self._keyless: list[Any] = []  # as they came, in case they turn out to need a key
        self._no_label = set(
            map(comparable, NO_LABEL if layout.no_label is None else layout.no_label)
        )
        self._has_times, self._not_times, self._met = bool(layout.time), 0, 0
        self.notes: Counter[tuple[str, str]] = Counter()  # for a summary, by kind and subject
        self.guessed: dict[str, str] = {}  # the fields that play the part of their name
        self.names: dict[Any, None] = {}  # of the first fields met
        self.count = 0  # since the last `take`

    def add(self, chunk: Chunk) -> list[AnyEvent]:
        keys, events = self.parse(chunk)
        for index, event in enumerate(events) if Rejection in map(type, events) else ():
            if type(event) is Rejection:
                raw = event.raw or (
                    chunk.raws[index] if chunk.raws else as_text(chunk.records[index])
                )
                event.raw, event.place = raw[:MAX_RECORD_SIZE], chunk.places[index]
        for key, indices in _grouped(keys).items():
            batches = self._batches.setdefault(key, [])
            if not batches or batches[-1].source != chunk.source:
                batches.append(Batch(chunk.source, [], self.untyped(chunk.conventions)))
            batches[-1].events += _at(events, indices)
            if key == NO_KEY:
                self._keyless += _at(chunk.raws or chunk.records, indices)
        self.count += len(events)
        return events

    def untyped(self, conventions: Conventions) -> Untyped:
        return Untyped(
            conventions, list(self._types), (self._layout.features and self._layout.text) or None
        )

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
                    events[index] = Rejection("no_key", reason, raw, event.place)

    def parse(self, chunk: Chunk) -> tuple[list[str], list[AnyEvent]]:
        """Each record's key and event. Records with the same fields are read column by column."""
        records = list(chunk.records)
        self._met += len(records)
        keys, events = [NO_KEY] * len(records), records.copy()
        if records and (self._paths or set(map(type, records)) != {dict}):
            keys, events = map(list, zip(*map(self._unwrapped, records)))
            records = [event if type(event) is dict else None for event in events]
        for names, indices in _grouped([r if r is None else tuple(r) for r in records]).items():
            if names is not None:
                table = _Table(_at(records, indices), chunk.conventions)
                shape = self._shape_for(names, table.records)
                own = table.column(shape.key, cells.to_key, NO_KEY)
                made = self._events(table, shape, _at(chunk.places, indices))
                for index, key, event in zip(indices, own, made):
                    keys[index], events[index] = keys[index] or key or NO_KEY, event
        return keys, events

    def _shape_for(self, names: tuple[Any, ...], records: Sequence[Any]) -> _Shape:
        """Until a field called time has held times, it may turn out to be an ordinary one."""
        shape = self._shapes.get(names) or self._shape_of(names, self._layout.ordinary)
        if len(self._shapes) >= _MAX_SHAPES:
            self._shapes.clear()
        self._shapes[names] = shape
        if shape.time is not None and not self._has_times:
            times, others = count_times(record[shape.time] for record in records)
            self._not_times += others
            if holds_no_times(times, self._not_times, self._met - len(records[SAMPLE:])):
                return self._shape_of(names, [*self._layout.ordinary, "time"])
            self._has_times = times > others
        self.guessed |= shape.guessed
        return shape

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
            return key, self._with_paths(_as_record(record))
        except ValueError as error:
            return key, _rejection(error)

    def _with_paths(self, record: Mapping[Any, Any]) -> dict[Any, Any]:
        lifted = dict(record)
        for path in self._paths:
            try:
                lifted[path] = record[path] if path in record else cells.dig(record, path)
            except (KeyError, RecursionError):
                continue
        return lifted

    def _events(self, table: _Table, shape: _Shape, places: Sequence[int]) -> list[AnyEvent]:
        if shape.refusal:
            return [Rejection(*shape.refusal) for _ in places]
        xs = self._features(table, shape) if shape.features else table.texts(shape.text)
        faults = len(table.errors)
        labels = table.column(shape.label, cells.to_label if self._classifies else to_number)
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
        for index, x in enumerate(xs):
            if type(x) is not str or not 0 < len(x) < MAX_RECORD_SIZE:
                try:
                    self._settle(events[index], table.records[index])
                except RefusalError as error:
                    table.errors.setdefault(index, error)
        if lacking := len(xs) if shape.features and "text" in self.guessed else xs.count(None):
            kind = "no text" if shape.features or shape.text else "no field for text"
            self.notes[kind, ", ".join(map(repr, table.records[0]))[:300]] += lacking
        if shape.label is None and shape.id is None and not self._content:
            self.notes["no field for labels", ", ".join(map(repr, table.records[0]))[:300]] += len(
                xs
            )
        for index, cause in table.errors.items():
            events[index] = _rejection(cause)
        return events

    def _without_blanks(self, labels: list[Any]) -> list[Any]:
        blanks = {name for name in set(labels) if name and comparable(name) in self._no_label}
        self.notes.update({("no label", name): labels.count(name) for name in blanks})
        return [None if label in blanks else label for label in labels] if blanks else labels

    def _features(self, table: _Table, shape: _Shape) -> list[Any]:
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
        found: dict[str, Any] = {}
        cells.flatten(name, value, found, self._taken)
        return found

    def _settle(self, event: Event, record: Mapping[Any, Any]) -> None:
        """What becomes of a record that has no features, or blank ones, or too much."""
        if size_of(event.x) > MAX_RECORD_SIZE:
            raise RefusalError(*too_large("")[1:])
        is_label = event.id is not None and event.label is not None and self._content != "records"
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
            raise RefusalError(
                "no_features", f"it is no label for an id, and has {lacks(wanted, record)}"
            )

    def _shape_of(self, names: tuple[Any, ...], ordinary: Sequence[str]) -> _Shape:
        layout, given = self._layout, set(names)
        # Of names that differ only in case, the one spelt as the layout spells it is meant.
        actual = {field_form(name): name for name in reversed(names)}

        def find(name: str | None) -> Any:
            return name if name in given else actual.get(field_form(name)) if name else None

        named = {*map(field_form, layout.parts.values()), *ordinary}
        roles = {
            role: find(getattr(layout, role) or (None if role in named else role)) for role in ROLES
        }
        roles["weight"], kept_names = find(layout.weight), list(map(find, layout.keep))
        spare = [name for name in names if name not in (*roles.values(), *kept_names, "")]
        typed, read = {field_form(name): name for name in self._types}, self._model.fields_read
        features = []
        for wanted in self._wanted(roles, spare):
            name = wanted if wanted in self._types else typed.get(field_form(wanted), str(wanted))
            if (found := find(wanted)) is not None and (read is None or name in read):
                kind = "text" if found == roles["text"] else self._types.get(name, "")
                convert = cells.to_seconds if found == roles["time"] else CONVERTERS.get(kind)
                features.append((name, found, convert))
        if layout.features is not None or read is not None or self._content == "labels":
            roles["text"] = None
        if len(self.names) < _MAX_SHAPES:
            self.names |= dict.fromkeys(names)
        misspelt = None if features or roles["text"] is not None else self._misspelt(names, spare)
        refusal = ("no_features", misspelt) if misspelt else None
        if len(features) > MAX_COLUMNS:
            refusal = (
                "too_large",
                f"it has {len(features):,} fields, and the limit is {MAX_COLUMNS:,}",
            )
        doubt = self._doubt(names, spare, roles)
        guessed = {role: name for role, name in roles.items() if name and role not in layout.parts}
        return _Shape(
            **roles,
            features=features,
            kept=kept_names,
            guessed=guessed,
            doubt=doubt,
            refusal=refusal,
        )

    def _wanted(self, roles: Mapping[str, Any], spare: list[Any]) -> list[Any]:
        """The features, unless the text is all."""
        layout, model = self._layout, self._model
        if self._content == "labels":
            return []
        if layout.features is not None:
            return list(dict.fromkeys([*filter(None, [layout.text]), *layout.features]))
        if layout.text or roles["text"] is not None:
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


def _as_record(record: Any) -> Mapping[Any, Any]:
    if (found := {"text": record} if isinstance(record, str) else cells.as_mapping(record)) is None:
        kind = type(record).__name__
        raise RefusalError("malformed", f"a record is a dict, a Row or a named tuple, not a {kind}")
    return found


def _rejection(error: ValueError) -> Rejection:
    return Rejection(error.code if isinstance(error, RefusalError) else "bad_value", str(error))


def _grouped(values: list[Any]) -> Mapping[Any, Sequence[int]]:
    """Where each value is."""
    if values and values.count(values[0]) == len(values):
        return {values[0]: range(len(values))}
    groups = defaultdict(list)
    for index, value in enumerate(values):
        groups[value].append(index)
    return groups


def _at(values: Sequence[Any], indices: Sequence[int]) -> Sequence[Any]:
    return values if len(indices) == len(values) else [values[index] for index in indices]


def _encoded(batches: list[Batch]) -> bytes:
    try:
        return encode_batches(batches)
    except UnicodeEncodeError:
        for batch in batches:
            batch.source = clean(batch.source)
            batch.events = [type(event)(*map(clean, astuple(event))) for event in batch.events]
        return encode_batches(batches)
