"""The rows of a table that are about its data: units under the header, and totals."""

import math
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, takewhile
from typing import Any

from bayes_stream.formats.reading.tables import Row
from bayes_stream.formats.reading.values import Conventions, is_missing, to_number

_TOTAL = re.compile(
    r"(?P<part>grand |sub[- ]?)?(totals?|totale|totaal|sum|summe|summa|suma|gesamt(summe)?|average"
    r"|итого|合計|合计|总计):?",
    re.IGNORECASE,
)
_LAST_ROWS, _REMEMBERED, _LONGEST_UNIT = 3, 5000, 24


def _number(cell: Any) -> float | None:
    """NaN for a word, and None for a blank."""
    try:
        return to_number(cell, Conventions(".")) if type(cell) is str else None
    except ValueError:
        return math.nan


def _is_numeric(cells: Iterable[Any]) -> bool:
    numbers = [number for number in map(_number, cells) if number is not None]
    return 5 * sum(map(math.isnan, numbers)) < len(numbers)


class Margins:
    def __init__(self) -> None:
        self._above: deque[Any] = deque(maxlen=_REMEMBERED)
        self._earlier: list[Any] = []
        self._units: Any = None

    def look_for_units(self, sample: Sequence[Any]) -> None:
        """A first row with no number, that has a word over numbers, and nothing that recurs."""
        first, *rest = [record for record in sample if type(record) is dict][:50] or [{}]
        said = {n: c for n, c in first.items() if type(c) is str and not is_missing(c)}
        if any(_is_numeric([cell]) or len(cell) > _LONGEST_UNIT for cell in said.values()):
            return
        recurs = any(record[name] == said[name] for record in rest for name in said)
        if not recurs and any(_is_numeric(record[name] for record in rest) for name in said):
            self._units = first

    def without(
        self, rows: list[Row], lines: Sequence[str], final: bool
    ) -> tuple[list[Row], Counter[str]]:
        """The rows with None for such records, and a count of those. They are the first of `lines`.

        Unless the file is `final`, a row that would be a total if it were last is left for later.
        """
        passed, filled = Counter[str](), [at for at, row in enumerate(rows) if type(row[2]) is dict]
        if self._units and filled:
            passed["rows of units"], self._units, at = 1, None, filled.pop(0)
            rows[at] = (*rows[at][:2], None)
        end = rows[-1][1] if rows else 0
        more = sum(1 for line in lines[end : end + 100] if any(map(str.isalnum, line)))
        last = filled[len(filled) - min(max(_LAST_ROWS - more, 0), len(filled)) :]
        suspects = {at for at in filled if "otal" in (line := lines[rows[at][0]]) or "OTAL" in line}
        self._earlier = list(self._above) if suspects else []
        self._above += (rows[at][2] for at in filled[-_REMEMBERED:])
        for at in sorted({*suspects, *last}):
            is_subtotal = at in suspects and _is_subtotal(rows[at][2], self._before(rows, at))
            if is_subtotal or self._is_total(rows[at][2], at in last):
                if at in last and not (final or is_subtotal):
                    return rows[:at], passed
                rows[at] = (*rows[at][:2], None)
                passed["rows of totals"] += 1
        return rows, passed

    def _before(self, rows: list[Row], at: int) -> Iterator[Any]:
        """The records above a row, nearest first, as far as the total before."""
        records = chain((rows[n][2] for n in range(at - 1, -1, -1)), reversed(self._earlier))
        return takewhile(lambda record: type(record) is dict, islice(records, _REMEMBERED))

    def _is_total(self, record: dict[str, Any], is_last: bool) -> bool:
        cells = [cell.strip() for cell in record.values() if type(cell) is str]
        named = next(filter(None, (_TOTAL.fullmatch(c) for c in cells if 0 < len(c) < 20)), None)
        if not (named or is_last):
            return False
        numbers = {name: n for name, cell in record.items() if (n := _number(cell)) is not None}
        words = [name for name in numbers if math.isnan(numbers[name])]
        amounts, has_blanks = [name for name in numbers if name not in words], "" in cells
        if len(words) > 1 or not (is_last or has_blanks or (named and named["part"])):
            return False
        others = [other for other in self._above if other is not record]

        def times(name: str) -> int:
            return sum(other[name] == record[name] for other in others)

        if named and (named["part"] or not times(words[0])):
            return has_blanks or not all(map(times, amounts))
        enough = len(amounts) >= (1 if words or has_blanks else 2)
        return enough and all(_is_sum(numbers[n], [o[n] for o in others]) for n in amounts)


def _is_sum(total: float, cells: Sequence[Any]) -> bool:
    parts = [number for number in map(_number, cells) if number and not math.isnan(number)]
    return len(parts) > 3 and math.isclose(total, sum(parts), rel_tol=1e-6)


def _is_subtotal(record: dict[str, Any], above: Iterator[Any]) -> bool:
    """Whether it is called "North Total", say, and the rows of North add up to it."""
    cells = {name: cell for name, cell in record.items() if type(cell) is str and cell.strip()}
    name = next((name for name in cells if cells[name].lower().endswith(" total")), None)
    left = {other: _number(cells[other]) or 0 for other in cells if other != name}
    if name is None or not left:
        return False
    for part in takewhile(lambda part: part[name] == cells[name][:-6], above):
        left = {other: rest - (_number(part[other]) or 0) for other, rest in left.items()}
        if all(abs(rest) < 1e-6 for rest in left.values()):
            return True
    return False
