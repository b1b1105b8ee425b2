"""A model's typed fields, and how a record's values are checked and packed by them."""

import hashlib
import struct
from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache
from numbers import Real
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from bayes_stream.features import vectors
from bayes_stream.features.packed import (
    BIN,
    CATEGORY,
    COUNT,
    LONGEST_WORD,
    NO_PARTNER,
    NUMBER,
    PAIR,
    PART,
    TEXT,
    VECTOR,
    Packed,
    pack_texts,
)
from bayes_stream.features.words import SPARE, folded

Record = str | Mapping[Any, Any]

TYPES = {"text": TEXT, "category": CATEGORY, "number": NUMBER, "count": COUNT, "vector": VECTOR}
TEXT_FIELD = "text"
MAX_FIELDS = 10_000
_MOST_PLACES = 3 * MAX_FIELDS  # a field has one for each type that it has had
MAX_NUMBER = 1e100  # its square, summed over any stream, is still finite
MAX_COUNT = 1e15
_SPACES_IN_TEXT, _SHORT = 4, 64

_pack_part = struct.Struct("=qdiiq").pack
_Part = tuple[tuple[str, int], int, bytes, float]
_field_of = itemgetter(0)
_THE_TEXT, _ONLY_TEXT = (TEXT_FIELD, TEXT), {str}
_SCALARS = {str, float, int, bool, bytes, type(None)}
_BOOLEANS, _FLOATS = (bool, np.bool_), (float, np.floating)
_NUMBERS: Any = (float, int, Real, np.bool_)
_last_packed: list[tuple[Any, Any]] = [(None, None)]


class Field(NamedTuple):
    name: str
    kind: int


def spelling(value: Hashable) -> str:
    """How a value is written: 1, 1.0 and "1" are one, and so are True and "true"."""
    if isinstance(value, str):
        return value
    if isinstance(value, _BOOLEANS):
        return "true" if value else "false"
    if isinstance(value, _FLOATS) and value.is_integer():
        return str(int(value))
    return str(value)


def category(value: Hashable) -> str:
    """As with words, case and Unicode's equivalent spellings make no difference."""
    name = value if type(value) is str else spelling(value)
    return name.lower() if name.isascii() else folded(name).decode()


def token(name: str) -> bytes:
    """A word or category as stored. A long one is cut and ends in a digest, to bound memory."""
    data = name.encode("utf-8", "backslashreplace")
    if len(data) <= LONGEST_WORD:
        return data
    return data[: LONGEST_WORD - 24] + hashlib.sha256(data).hexdigest()[:24].encode()


def checked_number(name: Hashable, value: Any, least: float, most: float) -> float:
    if not isinstance(value, _NUMBERS) or not least <= value <= most:
        raise ValueError(
            f"field {name!r} must be a number from {least:g} to {most:g}, got {value!r:.80}"
        )
    return float(value)


class Fields:
    """The fields that a model has learnt from, in order, and how it reads a record's values.

    `types` gives the type of a field by its name; "*" stands for all the others. A field with no
    type is read by its value: bytes are a text in UTF-8, and a list is a set of categories.
    `partners` names the kinds that bring a partner field with them. If it `takes_vectors`, an array
    of floats is one, and the encoder that `embed` names gives one to each record with a text.
    """

    def __init__(
        self,
        types: Mapping[str, str],
        partners: Mapping[int, int],
        known: Sequence[Field] = (),
        takes_vectors: bool = False,
        embed: str | None = None,
    ) -> None:
        if unknown := set(types.values()) - TYPES.keys():
            raise ValueError(f"a field's type is one of {list(TYPES)}, got {unknown.pop()!r}")
        if "vector" in types.values() and not takes_vectors:
            raise ValueError("this model takes no vectors; use AutoNB")
        self._takes_vectors, self._embed, self.width = takes_vectors, embed, 0
        self._kinds: dict[Hashable, int] = {name: TYPES[kind] for name, kind in types.items()}
        self.other_kind: Any = self._kinds.get("*")
        self._reads_text = self._kinds.get(TEXT_FIELD, self.other_kind) in (None, TEXT, COUNT)
        self._takes_counts = COUNT in self._kinds.values()
        self._partners = partners
        self.known: list[Field] = []
        self.texts: set[str] = set()
        self._places: dict[tuple[str, int], tuple[int, int]] = {}
        for field in known:
            self.add(Field(*field))

    def copy(self) -> Fields:
        twin = object.__new__(Fields)
        twin.__dict__ = self.__dict__.copy()
        twin.known, twin.texts = self.known.copy(), self.texts.copy()
        twin._places = self._places.copy()
        return twin

    def of(self, record: Record) -> Hashable:
        """Equal for records that have the same fields."""
        return TEXT if type(record) is str else frozenset(map(_field_of, self._parts(record)))

    def add(self, field: Field) -> None:
        if field in self._places or field.kind in (PAIR, BIN):
            return
        if len(self._places) >= _MOST_PLACES:
            raise ValueError(f"field {field.name!r} would take the model past {_MOST_PLACES:,}")
        if field.kind == TEXT:
            self.texts.add(field.name)
        if field.kind == VECTOR:
            self.width = int(field.name)
        index, partner = len(self.known), self._partners.get(field.kind)
        self.known.append(field)
        if partner is not None and partner != field.kind:
            self.known.append(Field(field.name, partner))
        self._places[field] = index, NO_PARTNER if partner is None else len(self.known) - 1

    def _parts(self, record: Record) -> list[_Part]:
        """Each value's field, kind, spelling and number. Raises ValueError for a bad value."""
        if type(record) is not dict:
            record = _as_dict(record)
        parts: list[_Part] = []
        counts: list[_Part] = []
        for name, value in record.items():
            kind = self._kinds.get(name, self.other_kind)
            if type(value) is str and len(value) <= _SHORT and type(name) is str:
                parts.append(_short_part(name, value, kind))
            elif type(value) not in _SCALARS and self._is_vector(value, kind):
                parts.append(self._vector_part(value, parts))
            elif type(value) is list and kind != NUMBER:
                field, names = (_field_name(name), CATEGORY), dict.fromkeys(map(category, value))
                parts += [(field, CATEGORY, token(each), 1.0) for each in names]
            elif value is not None and (value == value or kind == COUNT):  # NaN is a missing value
                if kind != COUNT or isinstance(value, str | bytes):
                    parts.append(_part(name, value, kind))
                elif count := checked_number(name, value, 0, MAX_COUNT):
                    counts.append((_THE_TEXT, COUNT, token(_field_name(name)), count))
        # A field is weighed as a whole, so no other may come between its parts.
        if self._takes_counts:
            return counts + sorted(parts, key=lambda part: part[0] != _THE_TEXT)
        return parts

    def _is_vector(self, value: Any, kind: int | None) -> bool:
        return kind == VECTOR or (kind is None and self._takes_vectors and vectors.is_vector(value))

    def _vector_part(self, value: Any, others: list[_Part]) -> _Part:
        vector = vectors.checked_vector(value)
        vectors.check_width(len(vector), self.width)
        if any(part[1] == VECTOR for part in others):
            raise ValueError("a record may have only one vector; join them into one")
        return (str(len(vector)), VECTOR), VECTOR, vector.tobytes(), vector.item(0)

    def check(self, record: Record) -> None:
        if type(record) is dict and len(record) <= MAX_FIELDS and not self._takes_counts:
            record = {  # without the usual values, which cannot be refused
                name: value
                for name, value in record.items()
                if not (type(value) is float and -MAX_NUMBER <= value <= MAX_NUMBER)
                and (type(value) is not str or self._kinds.get(name, self.other_kind) == NUMBER)
            }
        parts = self._parts(record)
        if len(parts) > MAX_FIELDS and len({part[0] for part in parts}) > MAX_FIELDS:
            raise ValueError(f"the record has more than {MAX_FIELDS:,} fields")

    def are_texts(self, records: Sequence[Record]) -> bool:
        """Whether these are plain texts, which cannot be refused."""
        return self._reads_text and not self._embed and set(map(type, records)) == _ONLY_TEXT

    def place_of_text(self, learnt: Sequence[Any]) -> tuple[int, int] | None:
        """The field of plain texts, and its partner. They are added if any text is `learnt`."""
        if _THE_TEXT not in self._places and any(learnt):
            self.add(Field(*_THE_TEXT))
        return self._places.get(_THE_TEXT)

    def pack(self, records: Sequence[Record], learnt: Sequence[Any]) -> Packed:
        """Pack records. Those marked as `learnt` add their new fields, unless any is refused."""
        if len(records) == 1 and type(record := records[0]) is dict:
            return self._pack_one(record, learnt)
        return self._pack(records, learnt)

    def _pack_one(self, record: dict[Any, Any], learnt: Sequence[Any]) -> Packed:
        """A record is usually learnt just after it is predicted, so the last one is kept."""
        types, (last, packed) = [*map(type, record.values())], _last_packed[0]
        if (given := (self, types, [*record], [*record.values()])) != last:
            packed = self._pack([record], learnt)
            is_whole = len(packed.parts) == len(record) - types.count(type(None))
            if is_whole and _SCALARS.issuperset(types) and not self._embed:
                _last_packed[0] = given, packed
        return packed

    def _pack(self, records: Sequence[Record], learnt: Sequence[Any]) -> Packed:
        if self.are_texts(records) and (place := self.place_of_text(learnt)):
            return pack_texts(records, *place)  # type: ignore[arg-type]
        known, width = len(self.known), self.width
        records = self.embedded(records)
        try:
            return self._pack_dicts(records, learnt)
        except ValueError:
            del self.known[known:]
            self.width = width
            self._places = {f: place for f, place in self._places.items() if place[0] < known}
            raise

    def embedded(self, records: Sequence[Record]) -> Sequence[Record]:
        found = vectors.embeddings(self._embed, records) if self._embed else None
        if not found:
            return records
        return [
            vectors.with_vector(x, found[at]) if at in found else x for at, x in enumerate(records)
        ]

    def _pack_dicts(self, records: Sequence[Record], learnt: Sequence[Any]) -> Packed:
        spellings, packed, ends, places = [], [], [], self._places
        size = largest = 0
        for record, learning in zip(records, learnt):
            parts, before = self._parts(record), size
            if learning and not all(map(places.__contains__, map(_field_of, parts))):
                # Sorted, so that the order of a dict's keys does not matter.
                for field in sorted(map(_field_of, parts), key=lambda f: (f[0].casefold(), f)):
                    self.add(Field(*field))
            for field, kind, spelt, number in parts:
                if place := places.get(field):
                    size += len(spelt)
                    spellings.append(spelt)
                    packed.append(_pack_part(size, number, kind, place[0], place[1]))
            largest = max(largest, size - before + len(parts))
            ends.append(len(packed))
        as_array = np.frombuffer(bytearray().join(packed), PART)
        return Packed(b"".join([*spellings, SPARE]), as_array, ends, largest)


def _field_name(name: Hashable) -> str:
    return name if isinstance(name, str) else f"\0{name!r}"


def _part(name: Hashable, value: Any, kind: int | None) -> _Part:
    """Of one number, category or text."""
    label = name if type(name) is str else _field_name(name)
    if type(value) is bytes:
        value, kind = value.decode(errors="replace"), TEXT if kind is None else kind
    if kind is None:
        kind = NUMBER if type(value) is float else _kind_of(name, value)
    if kind == NUMBER:
        if not (type(value) is float and -MAX_NUMBER <= value <= MAX_NUMBER):
            value = checked_number(name, value, -MAX_NUMBER, MAX_NUMBER)
        return (label, NUMBER), NUMBER, b"", value
    if kind == CATEGORY:
        return (label, CATEGORY), CATEGORY, token(category(value)), 1.0
    if kind == VECTOR:
        raise ValueError(f"field {name!r} must be a vector, got {value!r:.80}")
    return (label, TEXT) if kind == TEXT else _THE_TEXT, TEXT, folded(spelling(value)), 1.0


_short_part = lru_cache(1 << 14)(_part)  # a table's categories come again and again


def _as_dict(record: Any) -> Mapping[Any, Any]:
    if isinstance(record, str):
        return {TEXT_FIELD: record}
    if not isinstance(record, Mapping):
        raise ValueError(f"a record is a text or a dict, got {type(record).__name__}")
    return record


def _kind_of(name: Hashable, value: Any) -> int:
    if isinstance(value, str):
        return TEXT if name == TEXT_FIELD or value.count(" ") >= _SPACES_IN_TEXT else CATEGORY
    if isinstance(value, _BOOLEANS):
        return CATEGORY
    if isinstance(value, _NUMBERS):
        return NUMBER
    raise ValueError(f"field {name!r} must be a text, a category or a number, got {value!r:.80}")
