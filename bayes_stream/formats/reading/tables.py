"""CSV and TSV: finding the dialect and the header, and cutting text into rows."""

import csv
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import msgspec

from bayes_stream.formats.reading.records import (
    MAX_RECORD_SIZE,
    InputError,
    Unreadable,
    comparable,
    too_large,
    undecodable,
)

csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_SIZE))
_DELIMITERS = ",;\t|"
LINES_TO_LOOK_AT = 30


class Table(msgspec.Struct):
    delimiter: str
    names: list[str]


def _rows(lines: Sequence[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, after the number of lines up to its end."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        yield from ((reader.line_num, row) for row in reader if any(map(str.strip, row)))
    except csv.Error:
        return


def find_header(
    lines: Sequence[str], wanted: Collection[str], sure: bool
) -> tuple[Table, int] | None:
    """The table that some first lines begin, and how many lines its title and header take.

    The header is the row that names most of the `wanted` fields. If none names any, it is the
    first row as wide as most are, but only once we are `sure` that no other is on its way.
    """
    candidates = []
    blank = next((at for at, line in enumerate(lines) if line.strip(_DELIMITERS + " ")), len(lines))
    for delimiter in _DELIMITERS:
        if not (rows := list(_rows(lines[blank : blank + LINES_TO_LOOK_AT], delimiter))):
            continue
        usual, agreeing = Counter(len(row) for _, row in reversed(rows)).most_common(1)[0]
        for order, (end, row) in enumerate(rows):
            filled = sum(1 for cell in row if cell.strip())
            named = len({comparable(cell) for cell in row}.intersection(wanted))
            full = len(row) >= usual and 2 * filled > usual
            if named and not full and order + 1 < len(rows) and len(row) < len(rows[order + 1][1]):
                named = 0  # a title that happens to be such a word
            rank = named, full and usual > 1, agreeing if full else 0, usual, -order
            candidates.append((rank, delimiter, row, end))
            if full and (named or order + 1 < len(rows)) and filled == usual and usual > 2:
                break  # later rows are data, whatever words they hold
    if not candidates:
        return None
    rank, delimiter, row, end = max(candidates, key=lambda candidate: candidate[0])
    if not (rank[0] or sure):
        return None
    names = [" ".join(cell.split()) for cell in row]
    if undecodable("".join(names)):
        raise InputError("its header is not UTF-8; name the encoding with --encoding")
    if repeated := [name for name, count in Counter(filter(None, names)).items() if count > 1]:
        raise InputError(f"its header has the field {repeated[0]!r} twice")
    return Table(delimiter, names), blank + end


def split_rows(
    table: Table, lines: Sequence[str], limit: int, final: bool
) -> Iterator[tuple[int, int, Any]]:
    """Up to `limit` rows as (first line, line after, record); a blank row's record is None.

    Stops before a row whose closing quote has yet to come, unless these are the `final` lines.
    """
    start = 0
    while start < len(lines) and limit:
        base, rest = start, (lines[at] + "\n" for at in range(start, len(lines)))
        reader = csv.reader(rest, delimiter=table.delimiter, skipinitialspace=True, strict=True)
        try:
            for row in reader:
                yield start, base + reader.line_num, _record(table, row)
                start, limit = base + reader.line_num, limit - 1
                if not limit:
                    return
        except csv.Error as error:
            if "end of data" in str(error) and not final:
                return
            yield start, start + 1, _with_stray_quotes(table, lines[start], error)
            start, limit = start + 1, limit - 1


def _with_stray_quotes(table: Table, line: str, error: Exception) -> Any:
    """Tab-separated files are seldom quoted, so there a quote may be just a character."""
    if len(line) > MAX_RECORD_SIZE:
        return too_large(line)
    cells = line.split(table.delimiter)
    if table.delimiter == "\t" and len(cells) == len(table.names):
        return dict(zip(table.names, cells))
    return Unreadable(line, "malformed", f"the row's quotes do not pair up ({error})")


def _record(table: Table, row: list[str]) -> Any:
    names = table.names
    if len(row) == len(names) and row[0].strip() and row[0] != names[0]:
        return dict(zip(names, row))
    cells = [cell.strip().lstrip("\ufeff") for cell in row]
    if not any(cells) or cells == names:  # joined files repeat their header
        return None
    if any(cells[len(names) :]) or any(names[len(row) :]):
        reason = f"the row has {len(row)} fields, but the header has {len(names)}"
        return Unreadable(None, "malformed", reason)
    return dict(zip(names, row))
