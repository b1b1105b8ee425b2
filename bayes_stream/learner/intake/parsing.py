"""Records to events, or to rejections if their values will not do."""

import difflib
import functools
import logging
from collections.abc import Callable, Mapping
from datetime import date
from decimal import Decimal
from typing import Any, NamedTuple
from uuid import UUID

import msgspec
import numpy as np

from bayes_stream.features.fields import spelling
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
    DROP,
    REJECT,
    RETIRE,
    Batch,
    DropKey,
    Event,
    RefusalError,
    RetireClass,
    encode_batches,
    size_of,
)
from bayes_stream.learner.intake.layout import ROLES, Layout
from bayes_stream.models.base import Model
from bayes_stream.models.checks import checked_weight
from bayes_stream.models.naive_bayes.classifier import NaiveBayes

NO_KEY = ""
MAX_NAME = 1024  # characters in a key, an id or a class
_MAX_SHAPES = 1000
_NAMES = (str, int, float, np.generic, Decimal, date, UUID)
_NO_CONVENTIONS = Conventions()


class _Shape(NamedTuple):
    """The layout as it applies to records with one set of fields."""

    text: Any  # only if the text is all that is used
    label: Any
    key: Any
    id: Any
    time: Any
    weight: Any
    features: list[tuple[str, Any, Callable[[Any, Conventions], Any]]]


def _to_text(value: Any, _: Conventions) -> str | None:
    if isinstance(value, str):
        return str(value)
    if value is None or value != value:
        return None
    if isinstance(value, int | float):
        return spelling(value)
    raise ValueError(f"a text was expected, not a {type(value).__name__}")


def _to_category(value: Any, _: Conventions) -> str | None:
    name = to_name(value, "a category", MAX_RECORD_SIZE)
    if name is None or (name := name.strip()) in ("", "?"):
        return None
    return name.lower() if name in ("True", "TRUE", "False", "FALSE") else name


def _to_any(value: Any, conventions: Conventions) -> Any:
    if isinstance(value, str):
        return str(value) if value else None
    if isinstance(value, bool | np.bool_):
        return bool(value)
    return (
        _to_seconds(value, conventions)
        if isinstance(value, date)
        else to_number(value, conventions)
    )


def _to_seconds(value: Any, conventions: Conventions) -> float | None:
    time = to_micros(value, conventions)
    return None if time is None else time / 1e6


_CONVERTERS = {"text": _to_text, "category": _to_category, "number": to_number, "any": _to_any}


def to_name(value: Any, what: str, longest: int = MAX_NAME) -> str | None:
    """A key, an id or a class as text. None if it is missing."""
    if type(value) is not str:
        if value is None or (isinstance(value, float) and value != value):
            return None
        if isinstance(value, bytes):
            value = value.decode(errors="backslashreplace")
        elif not isinstance(value, _NAMES):
            raise ValueError(f"{what} must be a string or a number, got {value!r:.80}")
        value = str(spelling(value))
    if len(value) > longest:
        raise ValueError(f"{what} is over the limit of {longest:,} characters")
    return value or None


def _as_mapping(record: Any) -> Mapping[Any, Any]:
    if isinstance(record, Mapping):
        return record
    if isinstance(record, str):
        return {"text": record}
    if hasattr(record, "_asdict"):  # a named tuple or a Beam Row
        return record._asdict()
    if hasattr(record, "__dataclass_fields__"):
        return vars(record)
    kind = type(record).__name__
    raise RefusalError("malformed", f"a record is a dict, a Row or a named tuple, not a {kind}")


class Parser:
    """Turns records into events and gathers them by key. One that will not do becomes a REJECT."""

    def __init__(self, layout: Layout, model: Model, learning: bool = True) -> None:
        self._layout, self._model = layout, model
        self._learning, self._require_keys = learning, learning and layout.key is not None
        self._classifies, self._takes_any_text = model.classifies, _takes_any_text(model)
        self._shapes: dict[tuple[Any, ...], _Shape] = {}
        self._batches: dict[str, list[Batch]] = {}
        self.count = self.rejected = 0  # since the last `take`

    def add(
        self,
        record: Any,
        source: str = "",
        place: int = 0,
        raw: str | None = None,
        conventions: Conventions = _NO_CONVENTIONS,
    ) -> Event:
        key, event = self.parse(record, conventions)
        event.place = place
        self.count += 1
        if event.action == REJECT:
            self.rejected += 1
            if event.x[0] is None:
                event.x[0] = (raw or as_text(record))[:MAX_RECORD_SIZE]
        batches = self._batches.get(key)
        if batches and batches[-1].source == source:
            batches[-1].events.append(event)
        else:
            self._batches.setdefault(key, []).append(Batch(source, [event]))
        return event

    @property
    def keys(self) -> int:
        return len(self._batches)

    def add_chunk(self, chunk: Chunk) -> None:
        for record, place, raw in chunk.placed():
            self.add(record, chunk.source, place, raw, chunk.conventions)

    def take(self) -> dict[str, bytes]:
        """Each key's batches, encoded."""
        taken, self._batches = self._batches, {}
        self.count = self.rejected = 0
        return {key: _encoded(batches) for key, batches in taken.items()}

    def parse(self, record: Any, conventions: Conventions) -> tuple[str, Event]:
        key = None
        try:
            if type(record) is not dict:
                if type(record) is tuple and len(record) == 2:
                    key, record = to_name(record[0], "the key"), record[1]
                if isinstance(record, Unreadable | DropKey | RetireClass):
                    return _special(key, record)
                record = _as_mapping(record)
            shape = self._shapes.get(tuple(record)) or self._shape_of(tuple(record))
            key = key or to_name(record.get(shape.key), "the key")
            if key is None and self._require_keys:
                what = "record" if shape.text or shape.features else "label"
                raise RefusalError("no_key", f"the {what} has no key in field {self._layout.key!r}")
            return _clean(key) if key else NO_KEY, self._event(record, shape, conventions)
        except ValueError as error:
            code = error.code if isinstance(error, RefusalError) else "bad_value"
            return _clean(key or NO_KEY), Event([None, str(error)], code, action=REJECT)

    def _event(self, record: Mapping[Any, Any], shape: _Shape, conventions: Conventions) -> Event:
        event, name = Event(record.get(shape.text)), shape.text
        try:
            if type(event.x) is not str:
                event.x = _to_text(event.x, conventions)
            if shape.features:
                event.x = {}
                for feature, name, convert in shape.features:
                    if (value := convert(record[name], conventions)) is not None:
                        event.x[feature] = value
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
        except ValueError as error:
            raise ValueError(f"field {name!r}: {error}") from None
        if not (type(event.x) is str and self._takes_any_text and len(event.x) < MAX_RECORD_SIZE):
            self._check(event, record)
        return event

    def _check(self, event: Event, record: Mapping[Any, Any]) -> None:
        if event.x is None and not self._model.needs_features:
            event.x = {}
        if size_of(event.x) > MAX_RECORD_SIZE:
            raise RefusalError(*too_large("")[1:])
        is_label = event.id is not None and event.label is not None
        if event.x == {} and is_label and not self._classifies and self._model.needs_features:
            event.x = None  # a row whose features are blank
        if event.x is None and (event.id is None or event.label is None):
            wanted = self._layout.features or self._layout.text
            lacking = f"field {wanted!r}" if wanted else "text or other features"
            reason = (
                f"it has no {lacking}, and is no label for an id; its fields are {[*record]!r:.300}"
            )
            raise RefusalError("no_features", reason)
        self._model.check(event.x, None if self._classifies else event.label)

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
        roles["weight"] = find(layout.weight)
        if layout.features is not None:
            wanted = [*([layout.text] if layout.text else []), *layout.features]
        elif layout.text or roles["text"] is not None:
            wanted = []
        else:
            wanted = [name for name in names if name not in roles.values() and name != ""]
        features: list[Any] = []
        typed = {comparable(name): name for name in layout.types}
        for name in dict.fromkeys(
            n if n in layout.types else typed.get(comparable(n), n) for n in wanted
        ):
            if (found := find(name)) is not None:
                kind = layout.types.get(name, "text" if found == roles["text"] else "any")
                convert = _to_seconds if found == roles["time"] else _CONVERTERS[kind]
                features.append((name if type(name) is str else str(name), found, convert))
        if (read := self._model.fields_read) is not None:
            features = [feature for feature in features if feature[0] in read]
        if layout.features is not None or read is not None:
            roles["text"] = None
        if self._learning and layout.label and roles["label"] is None:
            self._doubt_label(names, roles["id"] is not None)
        if layout.text and find(layout.text) is None and "text" in actual:
            _warn_once(f"Records have a field 'text' but no {layout.text!r}, which is to be read.")
        if len(self._shapes) >= _MAX_SHAPES:
            self._shapes.clear()
        shape = self._shapes[names] = _Shape(**roles, features=features)
        return shape

    def _doubt_label(self, names: tuple[Any, ...], has_id: bool) -> None:
        label = comparable(self._layout.label)
        if not has_id or difflib.get_close_matches(label, list(map(comparable, names)), 1, 0.75):
            _warn_once(
                f"Records with the fields {[*names]!r:.300} have no {label!r} to learn from."
            )


@functools.lru_cache(16)
def _warn_once(message: str) -> None:
    logging.getLogger(__name__).warning(message)


def _takes_any_text(model: Model) -> bool:
    try:
        model.check("", None)
    except ValueError:
        return False
    return model.classifies and (isinstance(model, NaiveBayes) or model.needs_features)


def _special(key: str | None, record: Any) -> tuple[str, Event]:
    if isinstance(record, Unreadable):
        return key or NO_KEY, Event([record.raw, record.reason], record.code, action=REJECT)
    key = to_name(record.key, "the key") or NO_KEY
    if isinstance(record, DropKey):
        return key, Event(action=DROP)
    return key, Event(label=to_name(record.label, "the class"), action=RETIRE)


def _clean(value: Any) -> Any:
    """With lone surrogates, which neither MessagePack nor Avro can hold, as escapes."""
    if type(value) is str:
        return value if value.isascii() else value.encode(errors="backslashreplace").decode()
    if type(value) is dict:
        return {_clean(name): _clean(item) for name, item in value.items()}
    return list(map(_clean, value)) if type(value) is list else value


def _encoded(batches: list[Batch]) -> bytes:
    try:
        return encode_batches(batches)
    except UnicodeEncodeError:
        for batch in batches:
            batch.source = _clean(batch.source)
            batch.events = [Event(*map(_clean, msgspec.structs.astuple(e))) for e in batch.events]
        return encode_batches(batches)
