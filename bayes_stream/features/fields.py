"""Records to typed fields, packed into the flat arrays that kernels read."""

import hashlib
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import accumulate
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from bayes_stream.compiled import Array
from bayes_stream.features.words import folded

Record = str | Mapping[Any, Any]

# Kinds of field. PAIR and BIN are the partners of TEXT and NUMBER: word pairs, and a number's
# rough size. A COUNT is one word of the text field, given with its count.
TEXT, PAIR, CATEGORY, BIN, NUMBER, COUNT = range(6)
TYPES = {"text": TEXT, "category": CATEGORY, "number": NUMBER, "count": COUNT}
TEXT_FIELD = "text"
MAX_FIELDS = 10_000
MAX_NUMBER = 1e100  # its square, summed over any stream, is still finite
MAX_COUNT = 1e15
_LONGEST_SPELLING = 128
_SPACES_IN_TEXT = 4

PART = np.dtype(
    [("end", "i8"), ("value", "f8"), ("kind", "i4"), ("field", "i4"), ("partner", "i8")]
)
NO_PARTNER = -1


class Field(NamedTuple):
    name: str
    kind: int


class Packed(NamedTuple):
    """Records as parts, one for each value. Part i is spelt `data[parts[i - 1].end:parts[i].end]`."""

    data: bytes
    parts: Array
    ends: Sequence[int]  # of each record, in parts
    largest: int  # bounds any one record's bytes plus parts


def spelling(value: Hashable) -> str:
    """How a category is written: 1, 1.0 and "1" are one, and so are True and "true"."""
    if isinstance(value, str):
        return value
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    return str(value)


def token(name: str) -> bytes:
    """A word or category as stored. A long one is cut and ends in a digest, to bound memory."""
    data = name.encode(errors="backslashreplace")
    if len(data) <= _LONGEST_SPELLING:
        return data
    return data[: _LONGEST_SPELLING - 24] + hashlib.sha256(data).hexdigest()[:24].encode()


def checked_number(name: Hashable, value: Any, least: float, most: float) -> float:
    if not isinstance(value, float | int | Real | np.bool_) or not least <= value <= most:
        raise ValueError(
            f"field {name!r} must be a number from {least:g} to {most:g}, got {value!r:.80}"
        )
    return float(value)


class Fields:
    """The fields that a model has learnt from, in order, and how it reads a record's values.

    `types` gives the type of a field by its name; "*" stands for all the others. A field with no
    type is read by its value. `partners` names the kinds that bring a partner field with them.
    """

    def __init__(
        self, types: Mapping[str, str], partners: Mapping[int, int], known: Sequence[Field] = ()
    ) -> None:
        if unknown := set(types.values()) - TYPES.keys():
            raise ValueError(f"a field's type is one of {list(TYPES)}, got {unknown.pop()!r}")
        self._kinds: dict[Hashable, int] = {name: TYPES[kind] for name, kind in types.items()}
        self._other_kind = self._kinds.get("*")
        self._reads_text = self._kinds.get(TEXT_FIELD, self._other_kind) in (None, TEXT, COUNT)
        self._partners = partners
        self.known: list[Field] = []
        self._places: dict[tuple[str, int], tuple[int, int]] = {}
        for field in known:
            self.add(Field(*field))

    def add(self, field: Field) -> None:
        if field in self._places or field.kind in (PAIR, BIN) or len(self.known) >= MAX_FIELDS:
            return
        index, partner = len(self.known), self._partners.get(field.kind)
        self.known.append(field)
        if partner is not None and partner != field.kind:
            self.known.append(Field(field.name, partner))
        self._places[field] = index, NO_PARTNER if partner is None else len(self.known) - 1

    def values(self, record: Record) -> list[tuple[tuple[str, int], int, bytes, float]]:
        """Each value's field, kind, spelling and number. Raises ValueError for a bad value."""
        if isinstance(record, str):
            record = {TEXT_FIELD: record}
        elif not isinstance(record, dict | Mapping):
            raise ValueError(f"a record is a text or a dict, got {type(record).__name__}")
        return list(self._typed(record))

    def _typed(self, record: Mapping[Any, Any]) -> Iterator[Any]:
        for name, value in record.items():
            kind = self._kinds.get(name, self._other_kind)
            if value is None or (kind != COUNT and value != value):  # NaN is a missing value
                continue
            if kind is None:
                kind = _kind_of(name, value)
            label = name if isinstance(name, str) else f"\0{name!r}"
            if kind == NUMBER:
                yield (
                    (label, NUMBER),
                    NUMBER,
                    b"",
                    checked_number(name, value, -MAX_NUMBER, MAX_NUMBER),
                )
            elif kind == CATEGORY:
                yield (label, CATEGORY), CATEGORY, token(spelling(value)), 1.0
            elif kind == TEXT:
                yield (label, TEXT), TEXT, folded(spelling(value)), 1.0
            elif isinstance(value, str):
                yield (TEXT_FIELD, TEXT), TEXT, folded(value), 1.0
            elif count := checked_number(name, value, 0, MAX_COUNT):
                yield (TEXT_FIELD, TEXT), COUNT, token(label), count

    def pack(self, records: Sequence[Record], learnt: Sequence[Any]) -> Packed:
        """Pack records. Those marked as `learnt` add their new fields, unless any is refused."""
        if self._reads_text and set(map(type, records)) == {str}:
            if (TEXT_FIELD, TEXT) not in self._places and any(learnt):
                self.add(Field(TEXT_FIELD, TEXT))
            if place := self._places.get((TEXT_FIELD, TEXT)):
                return _pack_texts(records, *place)  # type: ignore[arg-type]
        typed = [self.values(record) for record in records]
        spellings, parts, ends = [], [], []
        size = largest = 0
        for values, learning in zip(typed, learnt):
            if learning and (new := [v[0] for v in values if v[0] not in self._places]):
                # Sorted, so that the order of a dict's keys does not matter.
                for field in sorted(new, key=lambda field: (field[0].casefold(), field)):
                    self.add(Field(*field))
            before = size
            for field, kind, spelt, number in values:
                if place := self._places.get(field):
                    size += len(spelt)
                    spellings.append(spelt)
                    parts.append((size, number, kind, *place))
            largest = max(largest, size - before + len(values))
            ends.append(len(parts))
        return Packed(b"".join(spellings), np.array(parts, PART), ends, largest)


def _kind_of(name: Hashable, value: Any) -> int:
    if isinstance(value, str):
        return TEXT if name == TEXT_FIELD or value.count(" ") >= _SPACES_IN_TEXT else CATEGORY
    if isinstance(value, bool | np.bool_):
        return CATEGORY
    if isinstance(value, float | int | Real):
        return NUMBER
    raise ValueError(f"field {name!r} must be a text, a category or a number, got {value!r:.80}")


def _pack_texts(texts: Sequence[str], field: int, partner: int) -> Packed:
    spellings = list(map(folded, texts))
    sizes = list(map(len, spellings))
    parts = np.array([(0, 1.0, TEXT, field, partner)], PART).repeat(len(texts))
    parts["end"] = list(accumulate(sizes))
    return Packed(b"".join(spellings), parts, range(1, len(texts) + 1), max(sizes) + 1)
