"""The values in a record: finding nested ones, and making them plain."""

import re
import unicodedata
from collections.abc import Collection, Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np

from bayes_stream.features.fields import spelling
from bayes_stream.features.vectors import checked_vector
from bayes_stream.formats.reading.names import exact_form, field_form
from bayes_stream.formats.reading.records import MAX_NESTING, MAX_RECORD_SIZE
from bayes_stream.formats.reading.values import Conventions, to_micros, to_number
from bayes_stream.models.checks import checked_weight

MAX_NAME = 1024  # characters in a key, an id or a class
LISTS = (list, tuple, set, frozenset, np.ndarray)
_NAMES = (str, int, float, np.generic, Decimal, date, time, timedelta, UUID)
_NO_ID = frozenset(["", "NA", "N/A", "#N/A", "NaN", "nan", "NULL", "null", "\\N"])
TAG_MARK = "\x1f"
_BETWEEN_TAGS = re.compile(r"[,;|\n]")
_OUTCOMES = dict.fromkeys(["true", "yes", "y"], 1.0) | dict.fromkeys(["false", "no", "n"], 0.0)
_ROUNDED = re.compile(r"\d[.,]\d+E\+\d+")


def as_mapping(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if hasattr(value, "_asdict"):  # a named tuple or a Beam Row
        return value._asdict()
    return vars(value) if hasattr(value, "__dataclass_fields__") else None


def dig(value: Any, path: str) -> Any:
    """The value at a dotted path, or a list of them if a list is on the way. May raise KeyError."""
    if (record := as_mapping(value)) is None:
        if not isinstance(value, LISTS):
            raise KeyError(path)
        return [dig(item, path) for item in value]
    first, _, rest = path.partition(".")
    if first not in record:
        first = {field_form(name): name for name in record}[field_form(first)]
    return dig(record[first], rest) if rest else record[first]


def flatten(
    name: str, value: Any, into: dict[str, Any], taken: Collection[str], depth: int = 0
) -> None:
    """An object's fields get dotted names, less those `taken`. A list is a set of categories."""
    if depth > MAX_NESTING:
        raise ValueError(f"it is nested more than {MAX_NESTING} deep")
    if (record := as_mapping(value)) is not None:
        for field, item in record.items():
            if not taken or field_form(f"{name}.{field}") not in taken:
                flatten(f"{name}.{field}", item, into, taken, depth + 1)
    elif isinstance(value, LISTS):
        sets: dict[str, set[str | None]] = {}
        for item in value:
            found: dict[str, Any] = {}
            flatten(name, item, found, taken, depth + 1)
            for field, leaf in found.items():
                leaves = leaf if type(leaf) is list else [leaf]
                sets.setdefault(field, set()).update(map(to_category, leaves))
        into |= {
            field: sorted(names) for field, of in sets.items() if (names := set(filter(None, of)))
        }
    elif (plain := to_plain(value)) is not None:
        into[name] = plain


def to_plain(value: Any) -> str | bool | int | float | None:
    """A value whose field's type is yet to be settled."""
    if isinstance(value, str):
        return str(value) or None
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if type(value) is int and abs(value) < 1 << 63:  # it may be a code, and need every digit
        return value
    if isinstance(value, bytes | UUID | time):
        return to_category(value)
    is_time = isinstance(value, date) or hasattr(value, "micros")
    return (to_seconds if is_time else to_number)(value, Conventions())


def to_text(value: Any, _: Any = None) -> str | None:
    if isinstance(value, str):
        return str(value)
    if value is None or value != value:
        return None
    if isinstance(value, int | float):
        return spelling(value)
    if type(value) is tuple and all(type(part) is str for part in value):
        return "\n".join(value)  # the cells of a repeated column
    raise ValueError(f"a text was expected, not a {type(value).__name__}")


def to_category(value: Any, _: Any = None) -> str | None:
    name = to_name(value, "a category", MAX_RECORD_SIZE)
    if name is None or (name := name.strip()) in ("", "?"):
        return None
    return name.lower() if name in ("True", "TRUE", "False", "FALSE") else name


def to_vector(value: Any, _: Any = None) -> bytes | None:
    """A table's cell spells it out, as JSON or NumPy would."""
    if type(value) is str:
        value = value.strip("[](){} \n").replace(",", " ").split()
    if value is None or (type(value) is list and not value):
        return None
    return checked_vector(value).tobytes()


def to_seconds(value: Any, conventions: Conventions) -> float | None:
    micros = to_micros(value, conventions)
    return None if micros is None else micros / 1e6


CONVERTERS: dict[str, Any] = {"text": to_text, "category": to_category, "number": to_number}


def to_name(value: Any, what: str, longest: int = MAX_NAME) -> str | None:
    """A key, an id or a class as text. None if it is missing."""
    if type(value) is not str:
        if type(value) is tuple and len(value) < 2:  # a repeated column
            return to_name(value[0], what, longest) if value else None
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


def to_key(value: Any, _: Any = None) -> str:
    return clean(exact_form(to_name(value, "the key") or ""))


def to_id(value: Any, _: Any = None) -> str | None:
    is_plain = type(value) is str and len(value) <= MAX_NAME
    id = exact_form(value if is_plain else to_name(value, "the id") or "")
    if "E+" in id and _ROUNDED.fullmatch(id):
        raise ValueError(f"a spreadsheet has rounded the id to {id}; format that column as text")
    return None if id in _NO_ID else id


def to_label(value: Any, _: Any = None) -> str | None:
    name = to_name(tuple(value) if type(value) is list else value, "the label")
    return unicodedata.normalize("NFC", name or "").strip() or None


def to_tags(value: Any, _: Any = None) -> str | None:
    """A list, or a cell that spells one, as its distinct tags in order, each after `TAG_MARK`."""
    if type(value) is str:
        if not value.strip():
            return None
        is_listed = value.strip()[0] + value.strip()[-1] in ("[]", "{}")
        cell = _BETWEEN_TAGS.split(value.strip()[1:-1] if is_listed else value)
        value = [tag.strip().strip("'\"") if is_listed else tag for tag in cell]
    elif type(value) is tuple and not value:  # a repeated column with every cell blank
        return None
    elif isinstance(value, Mapping):
        value = [tag for tag in value if value[tag]]
    elif not isinstance(value, LISTS):
        return (tag := to_label(value)) and TAG_MARK + tag
    tags = {tag.replace(TAG_MARK, " ") for tag in map(to_label, value) if tag}
    return TAG_MARK + TAG_MARK.join(sorted(tags))


def to_outcome(value: Any, conventions: Conventions) -> float | None:
    """A number, or a yes or no."""
    word = (
        _OUTCOMES.get(str(value).strip().lower())
        if isinstance(value, str | bool | np.bool_)
        else None
    )
    return to_number(value, conventions) if word is None else word


def to_weight(value: Any, conventions: Conventions) -> float:
    return 1.0 if (weight := to_number(value, conventions)) is None else checked_weight(weight)


def clean(value: Any) -> Any:
    """With lone surrogates, which neither MessagePack nor Avro can hold, as escapes."""
    if type(value) is str:
        return value if value.isascii() else value.encode(errors="backslashreplace").decode()
    if type(value) is dict:
        return {clean(name): clean(item) for name, item in value.items()}
    return list(map(clean, value)) if type(value) is list else value
