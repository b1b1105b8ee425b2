"""An Excel workbook as the CSV that it would be saved as."""

import csv
import io
import logging
import warnings
import zipfile
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice
from typing import IO, Any

import msgspec
import openpyxl

from bayes_stream.formats.reading import tables
from bayes_stream.formats.reading.records import (
    MAX_RECORD_SIZE,
    InputError,
    Reading,
    check_expansion,
    field_form,
)


class AsCsv:
    """The sheet that names most of the `wanted` fields, and the others with the same columns."""

    def __init__(self, name: str, file: IO[bytes], given: Reading, wanted: Collection[str]) -> None:
        try:
            parts = zipfile.ZipFile(file).infolist()
        except zipfile.BadZipFile:
            raise InputError(
                "it is not an .xlsx workbook, or it is encrypted or cut short"
            ) from None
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
        headers = {sheet: self._header_of(sheet) for sheet in book.worksheets}
        shown = [s for s in headers if headers[s] and s.sheet_state == "visible"]
        forms = {s: [field_form(name) for name in headers[s][0].names if name] for s in shown}
        best = max(
            shown,
            key=lambda s: (sum(f in self._wanted for f in forms[s]), len(forms[s])),
            default=None,
        )
        first = None
        for sheet, header in headers.items():
            if sheet in forms and sorted(forms[sheet]) == sorted(forms[best]):
                own = list(map(field_form, header[0].names))
                order = (
                    [own.index(f) if f else len(own) for f in first]
                    if first and first != own
                    else None
                )
                rows = islice(self._rows(sheet), header[1] if first else 0, None)
                yield from self._lines_of(rows, len(first := first or own), order)
            elif header:
                message = "Passed over the sheet %r of %s: it is hidden, or has other columns"
                logging.getLogger(__name__).warning(message, sheet.title, self._name)

    def _header_of(self, sheet: Any) -> Any:
        """Its table, and how many rows go before the data. None if it is empty."""
        rows = list(islice(self._rows(sheet), 200))
        flat = [[" ".join(cell.split()) for cell in row] for row in rows]
        lines = list(self._lines_of(flat, max(map(len, rows), default=0)))
        return tables.find_header(lines, self.reading, self._wanted, True, ",", checked=False)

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

    @staticmethod
    def _lines_of(
        rows: Iterable[list[str]], width: int, order: list[int] | None = None
    ) -> Iterator[str]:
        for row in rows:
            cells = list(islice(chain(row, [""] * (width + 1)), max(width, len(row))))
            cells = [(cells + [""] * (at + 1))[at] for at in order] if order else cells
            csv.writer(out := io.StringIO(), quoting=csv.QUOTE_ALL, lineterminator="").writerow(
                cells
            )
            yield out.getvalue() if row else ""
