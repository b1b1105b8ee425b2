"""Rows as one table for other tools: Parquet, or CSV that is safe to open in a spreadsheet."""

import csv
import os
import re
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from itertools import batched
from pathlib import Path
from typing import Any

from bayes_stream.formats.avro import to_json

Rows = Iterable[Mapping[str, Any]]
Types = dict[str, list[Any]]  # by column, its types in Avro
_ROWS_AT_ONCE = 20_000
_IN_ARROW = {"long": "int64", "bytes": "binary", "boolean": "bool"}
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def _spelt(value: Any) -> str | None:
    if value is None or type(value) is str:
        return value
    return value.isoformat() if isinstance(value, datetime) else to_json(value).decode().strip('"')


def _cell(value: Any) -> str | None:
    """A spreadsheet would run a text that starts like a formula."""
    is_formula = type(value) is str and _FORMULA.match(value) and not _NUMBER.fullmatch(value)
    return f"'{value}" if is_formula else _spelt(value)


def _write_csv(path: Path, types: Types, rows: Rows) -> None:
    with open(path, "w", encoding="utf-8-sig", newline="") as file:  # Excel needs the BOM
        (writer := csv.writer(file)).writerow(types)
        writer.writerows([_cell(row.get(name)) for name in types] for row in rows)


def _arrow_type(avro: list[Any]) -> Any:
    """None if its values are of several kinds, and so must be spelt out."""
    import pyarrow as pa

    kinds = {to_json(kind): kind for kind in avro if kind != "null"}
    if kinds.keys() == {b'"long"', b'"double"'}:
        return pa.float64()
    if len(kinds) != 1:
        return None
    match next(iter(kinds.values())):
        case {"logicalType": logical}:
            return pa.date32() if logical == "date" else pa.timestamp("us", "UTC")
        case {"items": items}:
            return None if (inner := _arrow_type(union(items))) is None else pa.list_(inner)
        case {"values": values}:
            inner = _arrow_type(union(values))
            return None if inner is None else pa.map_(pa.string(), inner)
        case name:
            return pa.type_for_alias(_IN_ARROW.get(name, name))


def union(avro: Any) -> list[Any]:
    return avro if isinstance(avro, list) else [avro]


def _write_parquet(path: Path, types: Types, rows: Rows) -> None:
    import pyarrow as pa
    from pyarrow import parquet

    kinds = {name: _arrow_type(avro) for name, avro in types.items()}
    schema = pa.schema(
        {name: pa.string() if kind is None else kind for name, kind in kinds.items()}
    )
    with parquet.ParquetWriter(path, schema) as writer:
        for some in batched(rows, _ROWS_AT_ONCE, strict=False):
            columns = {name: [row.get(name) for row in some] for name in kinds}
            spelt = {n: list(map(_spelt, columns[n])) for n, kind in kinds.items() if kind is None}
            writer.write_table(pa.table(columns | spelt, schema))


def writer_for(path: Path) -> Callable[[Types, Rows], None]:
    """It replaces the file only once all is written."""
    if not (write := {".csv": _write_csv, ".parquet": _write_parquet}.get(path.suffix.lower())):
        raise ValueError(f"cannot export to {path}: its name must end in .parquet or .csv")

    def write_whole(types: Types, rows: Rows) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            write(temporary := path.with_name(f".{path.name}.{os.getpid()}.tmp"), types, rows)
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)

    return write_whole
