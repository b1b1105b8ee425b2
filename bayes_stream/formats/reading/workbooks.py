"""An Excel workbook as the CSV that it would be saved as."""

import csv
import io
import logging
import warnings
import zipfile
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import IO, Any, NamedTuple

import msgspec
import openpyxl

from bayes_stream.formats.reading import tables
from bayes_stream.formats.reading.names import field_form
from bayes_stream.formats.reading.records import (
    MAX_RECORD_SIZE,
    InputError,
    Reading,
    check_expansion,
)

_ROWS_TO_LOOK_AT = 200


class _Header(NamedTuple):
    names: dict[tuple[str, int], tuple[int, str]]  # by form and repeat: its column and spelling
    rows: int  # before the data


def _line(cells: Sequence[str]) -> str:
    csv.writer(out := io.StringIO(), quoting=csv.QUOTE_ALL, lineterminator="").writerow(cells)
    return out.getvalue() if any(cells) else ""


class AsCsv:
    """One table, from the sheets that name most of the `wanted` fields."""

    def __init__(self, name: str, file: IO[bytes], given: Reading, wanted: Collection[str]) -> None:
        try:
            parts = zipfile.ZipFile(file).infolist()
        except zipfile.BadZipFile:
            raise InputError("it is no .xlsx workbook, or is encrypted or cut short") from None
        check_expansion(sum(p.file_size for p in parts), sum(p.compress_size for p in parts))
        self.reading = msgspec.structs.replace(
            given, encoding="utf-8", decimal=given.decimal or "."
        )
        self._name, self._wanted = name, wanted
        warnings.filterwarnings("ignore", module="openpyxl")  # of styles and the like
        self._lines = self._all_lines(openpyxl.load_workbook(file, read_only=True, data_only=True))

    def read(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size and (line := next(self._lines, None)) is not None:
            data += f"{line}\n".encode()
        return bytes(data)

    def _all_lines(self, book: Any) -> Iterator[str]:
        sheets = self._chosen(book)
        columns = {form: n for h in reversed(sheets.values()) for form, (_, n) in h.names.items()}
        order = list(dict.fromkeys(form for header in sheets.values() for form in header.names))
        for number, (sheet, header) in enumerate(sheets.items()):
            if not number:  # so that lines are numbered as its rows are
                yield from [""] * (header.rows - 1) + [_line([columns[form] for form in order])]
            places = [header.names.get(form, (-1,))[0] for form in order]
            for row in islice(self._rows(sheet), header.rows, None):
                yield _line([row[at] if 0 <= at < len(row) else "" for at in places])

    def _chosen(self, book: Any) -> dict[Any, _Header]:
        headers = {sheet: found for sheet in book.worksheets if (found := self._header_of(sheet))}

        def worth(sheet: Any) -> tuple[bool, int, int]:
            named = sum(form in self._wanted for form, _ in headers[sheet].names)
            return sheet.sheet_state == "visible", named, 0 if named else len(headers[sheet].names)

        best = max(map(worth, headers), default=None)
        for sheet in [sheet for sheet in headers if worth(sheet) != best]:
            why = "it lacks the job's fields" if worth(sheet)[0] else "it is hidden"
            message = "Passed over the sheet %r of %s: %s"
            logging.getLogger(__name__).warning(message, sheet.title, self._name, why)
            del headers[sheet]
        return headers

    def _header_of(self, sheet: Any) -> _Header | None:
        rows = list(islice(self._rows(sheet), _ROWS_TO_LOOK_AT))
        width = max(map(len, rows), default=0)
        lines = [
            _line([" ".join(c.split()) for c in row] + [""] * (width - len(row))) for row in rows
        ]
        if not (found := tables.find_header(lines, self.reading, self._wanted, True, ",", False)):
            return None
        names, repeats = {}, Counter[str]()
        for column, name in enumerate(found[0].names):
            if form := field_form(name):
                names[form, repeats[form]] = column, name
                repeats[form] += 1
        return _Header(names, found[1])

    def _rows(self, sheet: Any) -> Iterator[list[str]]:
        sheet.reset_dimensions()  # writers get them wrong
        for values in sheet.iter_rows(values_only=True):
            row = list(map(self._spelt, values))
            while row and not row[-1]:
                row.pop()
            yield row

    def _spelt(self, value: Any) -> str:
        if type(value) is float:
            return repr(value).removesuffix(".0").replace(".", self.reading.decimal or ".")
        if len(text := "" if value is None else str(value)) > MAX_RECORD_SIZE:
            raise InputError(f"a cell is over the limit of {MAX_RECORD_SIZE >> 20} MiB")
        return text
