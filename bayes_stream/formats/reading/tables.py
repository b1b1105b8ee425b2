"""CSV and TSV: finding the dialect and the header, and cutting text into rows."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from bayes_stream.formats.reading.names import field_form
from bayes_stream.formats.reading.records import (
    MAX_COLUMNS,
    MAX_RECORD_SIZE,
    InputError,
    Reading,
    Table,
    Unreadable,
    check_columns,
    too_large,
    undecodable,
)

csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_SIZE))
Row = tuple[int, int, Any]  # its first line, the line after it, and its record or None if blank
_DELIMITERS = ",;\t|"
_FILLER = _DELIMITERS + " "  # a spreadsheet that is saved twice pads rows with both delimiters
LINES_TO_LOOK_AT = 30
NO_HEADER = "it seems to have no header; name its columns, as in --columns label,text"
_FRACTION = re.compile(r"\s*-?\d*[.,]\d+\s*")


def _rows(lines: Sequence[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, after the number of lines up to its end."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            check_columns(len(row) if reader.line_num == 1 else 0)
            if any(cell.strip(_FILLER) for cell in row):
                yield reader.line_num, row[: MAX_COLUMNS + 1]
    except csv.Error:
        return


def find_header(
    lines: Sequence[str],
    reading: Reading,
    wanted: Collection[str],
    sure: bool,
    delimiters: str = _DELIMITERS,
    checked: bool = True,
) -> tuple[Table, int] | None:
    """The table that some first lines begin, and how many lines its title and header take.

    The header is the row that names most of the `wanted` fields. If none names any, it is the
    first row as wide as most are, but only once we are `sure` that no other is on its way.
    """
    blank = next((at for at, line in enumerate(lines) if line.strip(_FILLER)), len(lines))
    opening = lines[blank : blank + LINES_TO_LOOK_AT]
    by_delimiter = {mark: rows for mark in delimiters if (rows := list(_rows(opening, mark)))}
    if not by_delimiter:
        return None
    given = set(map(field_form, reading.columns or ()))
    candidates = (
        (rank, mark, row, end)
        for mark, rows in by_delimiter.items()
        for rank, row, end in _ranked(rows, given or wanted)
    )
    rank, delimiter, row, end = max(candidates, key=lambda candidate: candidate[0])
    if reading.columns and rank[0] < len(given):
        width = len(reading.columns)
        fitting = {
            mark: sum(len(r) == width for _, r in rows) for mark, rows in by_delimiter.items()
        }
        return Table(max(fitting, key=fitting.__getitem__), reading.columns), blank
    if not (rank[0] or sure):
        return None
    check_columns(len(row))
    below = [other for its_end, other in by_delimiter[delimiter] if its_end > end]
    if checked and not rank[0] and _is_data(row, below):
        raise InputError(NO_HEADER)
    names = [" ".join(cell.split()) if cell.strip(_FILLER) else "" for cell in row]
    if len(below) > 1 and all(len(other) == len(row) + 1 and other[-1] for other in below):
        names.insert(0, "")  # R leaves the column of row names out of its header
    if undecodable("".join(names)):
        raise InputError("its header is not UTF-8; name the encoding with --encoding")
    return Table(delimiter, names), blank + end


def _ranked(rows: list[tuple[int, list[str]]], wanted: Collection[str]) -> Iterator[Any]:
    usual, agreeing = Counter(len(row) for _, row in reversed(rows)).most_common(1)[0]
    for order, (end, row) in enumerate(rows):
        filled = sum(1 for cell in row if cell.strip())
        named = len({field_form(cell) for cell in row if len(cell) < 500}.intersection(wanted))
        full = len(row) >= usual and 2 * filled > usual
        if (
            named
            and filled < 2
            and not full
            and order + 1 < len(rows)
            and len(row) < len(rows[order + 1][1])
        ):
            named = 0  # a title that happens to be such a word
        yield (named, full and usual > 1, agreeing if full else 0, usual, -order), row, end
        if full and (named or order + 1 < len(rows)) and filled == usual and usual > 2:
            return  # later rows are data, whatever words they hold


def _is_data(row: list[str], below: list[list[str]]) -> bool:
    """Whether it has a fraction, or a value that comes again in its column."""
    if [cell for cell in row if cell] == [str(n) for n in range(sum(map(bool, row)))]:
        return False  # as pandas names columns
    again = (a == b != "" for other in below if other != row for a, b in zip(row, other))
    return any(again) or any(map(_FRACTION.fullmatch, row))


def is_table(lines: Sequence[str], reading: Reading, wanted: Collection[str]) -> bool:
    """Whether these start with a header that a job would know, or else fit the named columns."""
    if not (found := find_header(lines, reading, wanted, sure=True, checked=False)):
        return False
    names, rows = found[0].names, split_rows(found[0], lines[found[1] : -1], LINES_TO_LOOK_AT, True)
    kinds = Counter(type(record) for _, _, record in rows)
    is_known = len(names) > 1 and any(field_form(name) in wanted for name in names)
    return is_known and kinds[dict] >= 4 * kinds[Unreadable]


def split_rows(table: Table, lines: Sequence[str], limit: int, final: bool) -> Iterator[Row]:
    """Up to `limit` rows, or up to a header in another order, whose record is the new table.

    Stops before a row whose closing quote has yet to come, unless these are the `final` lines.
    """
    start, repeated = 0, [n for n, count in Counter(table.names).items() if n and count > 1]
    names, values = set(table.names), cache(lambda: _plain_values(table, lines))
    while start < len(lines) and limit:
        base, rest = start, (lines[at] + "\n" for at in range(start, len(lines)))
        reader = csv.reader(rest, delimiter=table.delimiter, skipinitialspace=True, strict=True)
        try:
            for row in reader:
                end = base + reader.line_num
                if end > start + 1 and _are_rows(table, lines[start:end], values):
                    raise csv.Error("one opens here, and is closed in another row")
                if (record := _record(table, row, names)) and type(record) is Table:
                    yield start, end, record
                    return
                if repeated and type(record) is dict:
                    record |= {name: _cells_named(name, table, row) for name in repeated}
                yield start, end, record
                start, limit = end, limit - 1
                if not limit:
                    return
        except csv.Error as error:
            if "end of data" in str(error) and not final:
                return
            yield start, start + 1, _with_stray_quotes(table, lines[start], error)
            start, limit = start + 1, limit - 1


def _cells_named(name: str, table: Table, row: list[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(cell for own, cell in zip(table.names, row) if own == name and cell))


def _plain_values(table: Table, lines: Sequence[str]) -> set[tuple[int, str]]:
    """Each cell of the lines with no quotes, by its column."""
    rows = (line.split(table.delimiter) for line in lines[:2000] if '"' not in line)
    return {pair for row in rows if len(row) == len(table.names) for pair in enumerate(row)}


def _are_rows(table: Table, lines: Sequence[str], values: Callable[[], set[Any]]) -> bool:
    """Whether what seems one row is several, of which two have a stray quote.

    Each line must be as wide as the table. So may those of prose, but its commas have spaces after
    them, and what follows one is not a value that other rows have.
    """
    rows = [line.split(table.delimiter) for line in lines if line]
    if len(rows) < 2 or len(table.names) < 2 or any(len(row) != len(table.names) for row in rows):
        return False
    tight = all(cell[:1].strip() for row in rows for cell in row[1:])
    if table.delimiter == "\t" or (tight and len(rows) > 2):
        return True
    opened = next(at for at, cell in enumerate(rows[0]) if cell.lstrip().startswith('"'))
    swallowed = [*enumerate(rows[0])][opened + 1 :] + [*enumerate(rows[-1])][:opened]
    return any(pair[1].strip() and pair in values() for pair in swallowed)


def _with_stray_quotes(table: Table, line: str, error: Exception) -> Any:
    """Tab-separated files are seldom quoted, so there a quote may be just a character."""
    if len(line) > MAX_RECORD_SIZE:
        return too_large(line)
    with suppress(csv.Error):  # as Spark escapes a quote
        (cells,) = csv.reader([line], delimiter=table.delimiter, escapechar="\\", strict=True)
        if '\\"' in line and len(cells) == len(table.names):
            return dict(zip(table.names, cells))
    cells = line.split(table.delimiter)
    if table.delimiter == "\t" and len(cells) == len(table.names):
        return dict(zip(table.names, cells))
    return Unreadable(line, "malformed", f"the row's quotes do not pair up ({error})")


def _record(table: Table, row: list[str], known: set[str]) -> Any:
    names = table.names
    if len(row) == len(names) and row[0].strip(_FILLER + "-") and row[0] not in known:
        return dict(zip(names, row))
    cells = [cell.strip().lstrip("\ufeff") for cell in row]
    cells = [cell if cell.strip(_FILLER) else "" for cell in cells]
    if not any(cells) or cells == names:  # joined files repeat their header
        return None
    if all(cell.startswith("--") and not cell.strip("-") for cell in cells):  # a rule
        return None
    if sorted(cells) == sorted(names):
        return Table(table.delimiter, cells)
    if any(cells[len(names) :]) or any(names[len(row) :]):
        reason = f"the row has {len(row)} fields, but the header has {len(names)}"
        return Unreadable(None, "malformed", reason)
    return dict(zip(names, row))
