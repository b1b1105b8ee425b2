"""Records to events by key, or to rejections. This half of the intake remembers next to nothing,
so it can run anywhere; `fields` is the half that learns from each key's stream."""

import difflib
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from msgspec.structs import astuple

from bayes_stream.formats import kept
from bayes_stream.formats.reading.records import (
    MAX_RECORD_SIZE,
    Chunk,
    Unreadable,
    as_text,
    comparable,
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
from bayes_stream.learner.intake.layout import ROLES, Layout, lacks
from bayes_stream.models.base import Model
from bayes_stream.models.checks import checked_weight

NO_KEY = ""
Content = Literal["records", "labels"] | None  # what an input is said to hold
_MAX_SHAPES = 1000
_NO_CONVENTIONS = Conventions()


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
    doubt: str | None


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
        self._taken = {comparable(name) for name in self._paths}
        self._shapes: dict[tuple[Any, ...], _Shape] = {}
        self._batches: dict[str, list[Batch]] = {}
        self._keyless: list[Any] = []  # as they came, in case they turn out to need a key
        self.names: dict[Any, None] = {}  # of the first fields met
        self.count = 0  # since the last `take`

    def add(
        self,
        record: Any,
        source: str = "",
        place: int = 0,
        raw: str | None = None,
        conventions: Conventions = _NO_CONVENTIONS,
    ) -> AnyEvent:
        key, event = self.parse(record, conventions)
        if type(event) is Rejection:
            event.raw, event.place = (event.raw or raw or as_text(record))[:MAX_RECORD_SIZE], place
        elif type(event) is Event:
            event.place = place
            if not key:
                self._keyless.append(raw or record)
        self.count += 1
        batches = self._batches.get(key)
        if batches and batches[-1].source == source:
            batches[-1].events.append(event)
        else:
            batch = Batch(source, [event], self.untyped(conventions))
            self._batches.setdefault(key, []).append(batch)
        return event

    def untyped(self, conventions: Conventions) -> Untyped:
        return Untyped(conventions, list(self._types))

    @property
    def keys(self) -> int:
        return len(self._batches)

    def add_chunk(self, chunk: Chunk) -> None:
        for record, place, raw in chunk.placed():
            self.add(record, chunk.source, place, raw, chunk.conventions)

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
            for index, event in enumerate(events):
                if type(event) is Event:
                    record, what = next(records), "label" if event.x is None else "record"
                    raw = record if type(record) is str else as_text(record)
                    reason = f"the {what} has no key in field {field!r}"
                    events[index] = Rejection("no_key", reason, raw, event.place)

    def parse(self, record: Any, conventions: Conventions) -> tuple[str, AnyEvent]:
        key = None
        try:
            if type(record) is not dict:
                if type(record) is tuple and len(record) == 2:
                    key, record = to_name(record[0], "the key"), record[1]
                if isinstance(record, Unreadable | DropKey | RetireClass):
                    return _special(key, record)
                record = _as_record(record)
            if self._paths:
                record = self._with_paths(record)
            shape = self._shapes.get(tuple(record)) or self._shape_of(tuple(record))
            key = key or to_name(record.get(shape.key), "the key")
            return clean(key) if key else NO_KEY, self._event(record, shape, conventions)
        except ValueError as error:
            code = error.code if isinstance(error, RefusalError) else "bad_value"
            return clean(key or NO_KEY), Rejection(code, str(error))

    def _with_paths(self, record: Mapping[Any, Any]) -> dict[Any, Any]:
        lifted = dict(record)
        for path in self._paths:
            try:
                lifted[path] = record[path] if path in record else cells.dig(record, path)
            except (KeyError, RecursionError):
                continue
        return lifted

    def _event(self, record: Mapping[Any, Any], shape: _Shape, conventions: Conventions) -> Event:
        event, name = Event(record.get(shape.text)), shape.text
        try:
            if type(event.x) is not str:
                event.x = cells.to_text(event.x)
            if shape.features:
                event.x = {}
                for feature, name, convert in shape.features:
                    self._read(feature, record[name], convert, conventions, event.x)
            label = record.get(name := shape.label)
            if not self._classifies:
                event.label = to_number(label, conventions)
            elif label := to_name(label, "the label"):
                event.label = label.strip() or None
            event.id = to_name(record.get(name := shape.id), "the id")
            if (name := shape.time) is not None:
                event.time = to_micros(record[name], conventions)
            if (weight := record.get(name := shape.weight)) is not None:
                weight = to_number(weight, conventions)
                event.weight = 1.0 if weight is None else checked_weight(weight)
                event.label = event.label if event.weight else None
            if shape.kept:
                event.kept = [kept.packed(record.get(name := field)) for field in shape.kept]
        except ValueError as error:
            raise ValueError(f"field {name!r}: {error}") from None
        event.doubt = shape.doubt
        if type(event.x) is not str or not 0 < len(event.x) < MAX_RECORD_SIZE:
            self._settle(event, record)
        return event

    def _read(
        self, name: str, value: Any, convert: Any, conventions: Conventions, x: dict[str, Any]
    ) -> None:
        if convert and not (convert is cells.to_category and isinstance(value, cells.LISTS)):
            if (value := convert(value, conventions)) is not None:
                x[name] = value
        elif type(value) is str:
            if value:
                x[name] = value
        else:
            cells.flatten(name, value, x, self._taken)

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

    def _shape_of(self, names: tuple[Any, ...]) -> _Shape:
        layout = self._layout
        # Of names that differ only in case, the one spelt as the layout spells it is meant.
        actual = {comparable(name): name for name in reversed(names)}

        def find(name: str | None) -> Any:
            return name if name in names else actual.get(comparable(name)) if name else None

        named = set(map(comparable, layout.parts.values()))
        roles = {
            role: find(getattr(layout, role) or (None if role in named else role)) for role in ROLES
        }
        roles["weight"], kept_names = find(layout.weight), list(map(find, layout.keep))
        spare = [name for name in names if name not in (*roles.values(), *kept_names, "")]
        typed, read = {comparable(name): name for name in self._types}, self._model.fields_read
        features = []
        for wanted in self._wanted(roles, spare):
            name = wanted if wanted in self._types else typed.get(comparable(wanted), str(wanted))
            if (found := find(wanted)) is not None and (read is None or name in read):
                kind = "text" if found == roles["text"] else self._types.get(name, "")
                convert = cells.to_seconds if found == roles["time"] else CONVERTERS.get(kind)
                features.append((name, found, convert))
        if layout.features is not None or read is not None or self._content == "labels":
            roles["text"] = None
        if len(self.names) < _MAX_SHAPES:
            self.names |= dict.fromkeys(names)
        if not features and roles["text"] is None:
            self._check_spelling(names, spare)
        doubt = self._doubt(names, spare, roles)
        if len(self._shapes) >= _MAX_SHAPES:
            self._shapes.clear()
        shape = _Shape(**roles, features=features, kept=kept_names, doubt=doubt)
        return self._shapes.setdefault(names, shape)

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

    def _check_spelling(self, names: tuple[Any, ...], spare: list[Any]) -> None:
        """A record that lacks every feature would pass for a label, unless we notice why."""
        if self._model.needs_features and self._content != "labels":
            for name in filter(None, [self._layout.text, *(self._layout.features or ())]):
                if _is_misspelt(name, spare) or (name == self._layout.text and "text" in names):
                    raise RefusalError("no_features", f"it has {lacks(name, names)}")

    def _doubt(self, names: tuple[Any, ...], spare: list[Any], roles: Any) -> str | None:
        """Why the label's field may have been misnamed."""
        label = self._layout.label
        if not label or roles["label"] is not None or self._content:
            return None
        unusable = roles["id"] is None and spare and roles["text"] is not None
        if unusable or _is_misspelt(label, spare) or "label" in map(comparable, spare):
            return f"no label has come, and it has {lacks(label, names)}"
        return None


def _is_misspelt(name: str, fields: list[Any]) -> bool:
    alike = [comparable(field) for field in fields if abs(len(str(field)) - len(name)) <= 1]
    return bool(difflib.get_close_matches(comparable(name), alike, 1, 0.75))


def _as_record(record: Any) -> Mapping[Any, Any]:
    if (found := {"text": record} if isinstance(record, str) else cells.as_mapping(record)) is None:
        kind = type(record).__name__
        raise RefusalError("malformed", f"a record is a dict, a Row or a named tuple, not a {kind}")
    return found


def _special(key: str | None, record: Any) -> tuple[str, AnyEvent]:
    if isinstance(record, Unreadable):
        return key or NO_KEY, Rejection(record.code, record.reason, record.raw or "")
    key = to_name(record.key, "the key") or NO_KEY
    if isinstance(record, DropKey):
        return key, Drop()
    return key, Retirement(to_name(record.label, "the class") or "")


def _encoded(batches: list[Batch]) -> bytes:
    try:
        return encode_batches(batches)
    except UnicodeEncodeError:
        for batch in batches:
            batch.source = clean(batch.source)
            batch.events = [type(event)(*map(clean, astuple(event))) for event in batch.events]
        return encode_batches(batches)
