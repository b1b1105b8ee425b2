"""Users' own columns: carried through MessagePack with their types, and given Avro types."""

import re
from collections.abc import Iterable, Mapping
from datetime import date, datetime
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
from msgspec import msgpack

from bayes_stream.formats.reading.records import MAX_NESTING
from bayes_stream.formats.reading.values import from_micros

# MessagePack would turn these into strings. Each is an extension, by its place here.
_SPELT: dict[type, Any] = {
    datetime: datetime.fromisoformat,  # one with a zone needs no help
    date: date.fromisoformat,
    Decimal: Decimal,
    UUID: UUID,
    int: int,  # of more than 64 bits
}
_AVRO: dict[type, Any] = {
    bool: "boolean",
    int: "long",
    float: "double",
    str: "string",
    bytes: "bytes",
    date: {"type": "int", "logicalType": "date"},
    datetime: {"type": "long", "logicalType": "timestamp-micros"},
}


def plain(value: Any, depth: int = 0) -> Any:
    """In Python's own types, where it was in Beam's or NumPy's."""
    if value is None or type(value) in _AVRO:
        return value
    if depth > MAX_NESTING:
        raise ValueError(f"it is nested more than {MAX_NESTING} deep")
    if isinstance(value, np.generic | np.ndarray):
        return plain(value.tolist(), depth)
    if isinstance(value := value._asdict() if hasattr(value, "_asdict") else value, Mapping):
        return {str(name): plain(item, depth + 1) for name, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [plain(item, depth + 1) for item in value]
    if hasattr(value, "micros"):  # Beam's Timestamp
        return from_micros(value.micros)
    if isinstance(value, datetime):  # pandas', whose missing time is not itself
        return datetime.fromisoformat(value.isoformat()) if value == value else None
    if isinstance(value, Decimal | UUID):
        return value
    raise ValueError(f"a {type(value).__name__} cannot be written")


def _leaves(value: Any, convert: Any) -> Any:
    if type(value) is dict:
        return {name: _leaves(item, convert) for name, item in value.items()}
    return [_leaves(item, convert) for item in value] if type(value) is list else convert(value)


def _is_spelt(value: Any) -> bool:
    if type(value) is int:
        return abs(value) >= 1 << 63
    return type(value) in _SPELT and getattr(value, "tzinfo", None) is None


def packed(value: Any) -> Any:
    def pack(leaf: Any) -> Any:
        if not _is_spelt(leaf):
            return leaf
        return msgpack.Ext(list(_SPELT).index(type(leaf)), str(leaf).encode())

    return value if type(value) is str else _leaves(plain(value), pack)


def unpacked(value: Any) -> Any:
    def unpack(leaf: Any) -> Any:
        if type(leaf) is not msgpack.Ext:
            return leaf
        return list(_SPELT.values())[leaf.code](bytes(leaf.data).decode())

    return value if type(value) is str else _leaves(value, unpack)


def for_avro(value: Any) -> Any:
    """A time with no zone is in UTC. What Avro has no plain type for is a string."""

    def convert(leaf: Any) -> Any:
        if type(leaf) is datetime and not leaf.tzinfo:
            return leaf.replace(tzinfo=from_micros(0).tzinfo)  # type: ignore[union-attr]
        return str(leaf) if type(leaf) is not date and _is_spelt(leaf) else leaf

    return value if type(value) is str else _leaves(plain(value), convert)


def avro_type(values: Iterable[Any]) -> list[Any]:
    """A union that holds these results of `for_avro`, and null."""
    by_type: dict[type, list[Any]] = {}
    for value in values:
        by_type.setdefault(type(value), []).append(value)
    if datetime in by_type and by_type.keys() & {int, date}:
        raise ValueError("Avro cannot hold times with whole numbers or dates in one column")
    union = ["null", *(kind for name, kind in _AVRO.items() if name in by_type)]
    if lists := by_type.get(list):
        union.append({"type": "array", "items": avro_type(v for each in lists for v in each)})
    if maps := by_type.get(dict):
        union.append({"type": "map", "values": avro_type(v for m in maps for v in m.values())})
    return union


def avro_field(name: str, values: Iterable[Any], earlier: Any = None) -> dict[str, Any]:
    """A column with nothing in it keeps its `earlier` type, or else is of strings."""
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise ValueError(f"Avro does not allow {name!r} as a column's name; rename it")
    kind = avro_type(values)
    return {
        "name": name,
        "type": kind if kind[1:] else earlier or ["null", "string"],
        "default": None,
    }
