"""What kind of file an input is, and the reader for it."""

import bz2
import gzip
import io
import lzma
import tempfile
from collections.abc import Callable, Collection
from pathlib import PurePath
from typing import IO, Any

import zstandard

from bayes_stream.formats.reading import tables
from bayes_stream.formats.reading.kinds import foreign_kind, kind_of_text
from bayes_stream.formats.reading.records import Format, Reading, check_expansion
from bayes_stream.formats.reading.rows import RowReader
from bayes_stream.formats.reading.text import TextReader

Reader = TextReader | RowReader
FORMATS: dict[str, Format] = {
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "json"),
    **dict.fromkeys((".csv", ".tsv"), "csv"),
    **dict.fromkeys((".xlsx", ".xlsm"), "xlsx"),
    ".fasttext": "fasttext",
    ".avro": "avro",
    ".parquet": "parquet",
}
_COMPRESSIONS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda file: zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True),
}
_BY_START = {
    b"\x1f\x8b": ".gz",
    b"\xfd7zXZ": ".xz",
    b"\x28\xb5\x2f\xfd": ".zst",
    b"Obj\x01": "avro",
    b"PAR1\x15": "parquet",
}
PROSE = "text with no header or JSON; if it is a table, give --columns"
_BLOCK, _OPENING = 1 << 20, 1 << 16


def format_of(name: str) -> Format | None:
    """By its suffixes. A rotated file has one among others."""
    suffixes = PurePath(name.lower()).suffixes
    if suffixes[-1:] == [".zip"]:
        return None
    return next((FORMATS[suffix] for suffix in reversed(suffixes) if suffix in FORMATS), None)


def uncompressed_name(name: str) -> str:
    suffix = PurePath(name).suffix
    return name.removesuffix(suffix) if suffix.lower() in _COMPRESSIONS else name


def _opened(name: str, file: IO[bytes], reading: Reading) -> tuple[IO[bytes], Any]:
    """Its content, decompressed, and its format if its name or its first bytes say."""
    shown = None
    if file.seekable():
        start, _ = file.read(8), file.seek(0)
        shown = next((kind for magic, kind in _BY_START.items() if start.startswith(magic)), None)
    kind = format_of(f"_.{reading.format}" if reading.format else name)
    if decompress := _COMPRESSIONS.get(shown or PurePath(name.lower()).suffix):
        return decompress(file), kind
    return file, shown or kind


def open_reader(name: str, file: IO[bytes], reading: Reading, wanted: Collection[str]) -> Reader:
    """`wanted` holds names that a header is likely to have, in their `field_form`."""
    content, kind = _opened(name, file, reading)
    if kind not in ("avro", "parquet", "xlsx"):
        return TextReader(name, content, kind, reading, wanted, plain=content is file)
    if content is not file or not file.seekable():  # these formats need to go back
        content = _spooled(content, file)
    if kind != "xlsx":
        return RowReader(name, content, kind, reading)
    from bayes_stream.formats.reading.workbooks import AsCsv  # slow to load

    as_csv: Any = AsCsv(name, content, reading, wanted)
    return TextReader(name, as_csv, "csv", as_csv.reading, wanted, plain=False)


def _spooled(content: IO[bytes], file: IO[bytes]) -> IO[bytes]:
    copy = tempfile.SpooledTemporaryFile(32 * _BLOCK)  # noqa: SIM115
    while data := content.read(_BLOCK):
        copy.write(data)
        check_expansion(copy.tell(), file.tell() if file.seekable() else copy.tell())
    copy.seek(0)
    return copy


def why_no_records(
    name: str, file: IO[bytes], reading: Reading, wanted: Collection[str]
) -> str | None:
    """For a file whose name does not say: what it is, unless it holds records."""
    content, kind = _opened(name, file, reading)
    if kind in ("avro", "parquet", "xlsx"):
        return None
    text = io.TextIOWrapper(io.BytesIO(content.read(_OPENING)), reading.encoding, "surrogateescape")
    if foreign := foreign_kind(opening := text.read().lstrip("\ufeff\0")):
        return foreign
    if kind_of_text(opening) != "csv" or tables.is_table(opening.split("\n"), reading, wanted):
        return None
    return PROSE if opening.strip() else "empty"
