"""Numbers and times as people write them."""

import math
import re
import unicodedata
from collections.abc import Iterable
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any, Literal

import msgspec
from dateutil import parser, tz

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)
_EARLIEST, _LATEST = -62_135_596_800 * 10**6, 253_402_300_799 * 10**6  # the years 1 and 9999
_NUMBERS: Any = (float, int, Real, Decimal)
_MISSING = frozenset(["", "?", "-", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "\\n"])
_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]")
_DECORATION = str.maketrans({"−": "-"} | dict.fromkeys("$€£¥ '’\u00a0\u202f"))
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{group}\d{{2,3}})*\{group}\d{{3}}(\{mark}\d*)?")
    for mark, group in (".,", ",.")
}
_PLAIN = {mark: re.compile(rf"[-+]?\d*\{mark}\d+([eE][-+]?\d+)?") for mark in ".,"}
_NUMERIC_DATE = re.compile(r"(?<![\d/.:-])(\d\d?)([/.-])(\d\d?)\2(\d{4}|\d\d)(?!\d)")
_EPOCH_NUMBER = re.compile(r"(?!\d{8}$)-?\d+(\.\d+)?")  # eight digits are a date


class AmbiguousError(ValueError):
    pass


class Conventions(msgspec.Struct, frozen=True):
    """How a file writes what would otherwise be ambiguous. None is unknown."""

    decimal: Literal[".", ","] | None = None
    day_first: bool | None = None

    def completed_by(self, other: Conventions) -> Conventions:
        day_first = other.day_first if self.day_first is None else self.day_first
        return Conventions(self.decimal or other.decimal, day_first)

    def completed_from(self, cells: Iterable[Any]) -> Conventions:
        """With the unknowns settled by those cells that can be read only one way."""
        marks: set[Any] = set()
        orders: set[bool] = set()
        for cell in cells:
            if isinstance(cell, str) and len(cell) < 40:
                if len(fitting := _decimal_marks(cell.translate(_DECORATION).strip("%()"))) == 1:
                    marks |= fitting
                elif (order := _day_first(cell)) is not None:
                    orders.add(order)
        found = (each.pop() if len(each) == 1 else None for each in (marks, orders))
        return self.completed_by(Conventions(*found))  # type: ignore[arg-type]


def is_missing(cell: str) -> bool:
    """Whether it is one of the ways to write that there is no number or time."""
    return cell.strip().casefold() in _MISSING or bool(_SPREADSHEET_ERROR.fullmatch(cell))


def _decimal_marks(text: str) -> set[str]:
    return {mark for mark in ".," if _PLAIN[mark].fullmatch(text) or _GROUPED[mark].fullmatch(text)}


def _day_first(text: str) -> bool | None:
    if not (found := _NUMERIC_DATE.search(text)):
        return None
    first, second = int(found[1]), int(found[3])
    return True if first > 12 >= second else False if second > 12 >= first else None


def to_number(value: Any, conventions: Conventions) -> float | None:
    """None if the value is missing."""
    if isinstance(value, str):
        return _parse_number(value, conventions.decimal)
    if value is None or value != value:
        return None
    if isinstance(value, timedelta):
        return value.total_seconds()
    if (
        not isinstance(value, _NUMBERS)
        or not -math.inf < value < math.inf
        or (type(value) is int and abs(value) > 1e308)
    ):
        raise ValueError(f"{value!r:.80} is not a finite number")
    return float(value)


def _parse_number(cell: str, decimal: str | None) -> float | None:
    if decimal != ",":
        try:
            if -1e308 < (number := float(cell)) < 1e308:
                return number
        except ValueError:
            pass
    text, factor = unicodedata.normalize("NFKC", cell).translate(_DECORATION).strip(), 1
    if is_missing(text):
        return None
    if text.startswith("(") and text.endswith(")"):
        text = f"-{text[1:-1]}"
    elif text.endswith("-"):
        text = f"-{text[:-1]}"
    if text.endswith("%"):
        text, factor = text[:-1], 100
    marks = _decimal_marks(text)
    if len(marks) == 2 and decimal is None and "," in text:
        raise AmbiguousError(f"{cell!r} is ambiguous; say which the decimal mark is with --decimal")
    if marks == {","} or ("," in marks and decimal == ","):
        text = text.replace(".", "").replace(",", ".")
    elif marks:
        text = text.replace(",", "")
    try:
        return to_number(float(text) / factor, Conventions())
    except ValueError:
        raise ValueError(f"{cell!r:.80} is not a finite number") from None


def to_micros(value: Any, conventions: Conventions) -> int | None:
    """A time as microseconds since 1970, or None if it is missing. With no zone it is in UTC."""
    if isinstance(value, str):
        value = _parse_time(value.strip(), conventions.day_first)
    if isinstance(value, datetime) and value == value:  # pandas' missing time is not itself
        micros = ((value if value.tzinfo else value.replace(tzinfo=UTC)) - EPOCH) // MICROSECOND
    elif value is None or value != value:
        return None
    elif isinstance(value, date):
        micros = (value - EPOCH.date()) // MICROSECOND
    elif hasattr(value, "micros"):  # Beam's Timestamp
        micros = value.micros
    elif isinstance(value, _NUMBERS) and not isinstance(value, bool) and abs(value) < 1e20:
        # Seconds, or a finer unit if that many seconds would be past the year 5000.
        per_second = 1000 ** sum(abs(value) >= limit for limit in (1e11, 1e14, 1e17))
        micros = round(Decimal(str(value)) * 10**6 / per_second)
    else:
        raise ValueError(f"{value!r:.80} is not a time")
    if not _EARLIEST <= micros <= _LATEST:
        raise ValueError(f"{value!r:.80} is not between the years 1 and 9999")
    return micros


def _parse_time(text: str, day_first: bool | None) -> datetime | float | None:
    if text[4:5] != "-" and _EPOCH_NUMBER.fullmatch(text):
        return float(text) if "." in text else int(text)
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        if is_missing(text):
            return None
    found = _NUMERIC_DATE.search(text)
    if found and day_first is None:
        day_first = _day_first(text) or found[2] == "."  # no one writes month.day.year
        if not day_first and int(found[1]) != int(found[3]) <= 12:
            raise ValueError(f"{text!r} is ambiguous; use --day-first or --month-first")
    try:
        # Whatever the text leaves out comes from the default, so two defaults expose it.
        first, second = (
            parser.parse(
                text[:80], default=default, dayfirst=bool(found and day_first), tzinfos=_zone
            )
            for default in (datetime(2000, 1, 1), datetime(2004, 1, 1))
        )
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{text!r:.80} is not a time ({error})") from None
    if first != second:
        raise ValueError(f"{text!r:.80} is not a time: it has no year")
    return first


def _zone(name: str | None, offset: int | None) -> Any:
    if name and offset is None:
        raise ValueError(f"the zone {name} is ambiguous; write an offset such as +01:00")
    return None if offset is None else tz.tzoffset(name, offset)


def from_micros(micros: int | None) -> datetime | None:
    return None if micros is None else EPOCH + micros * MICROSECOND
