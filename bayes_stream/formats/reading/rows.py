"""Avro and Parquet files to chunks of records, in bounded memory whatever they expand to."""

import bz2
import lzma
import zlib
from collections.abc import Iterator
from itertools import islice
from typing import IO, Any

import fastavro
import zstandard

from bayes_stream.formats.reading.records import (
    MAX_EXPANSION,
    MAX_RECORD_SIZE,
    SAMPLE,
    Chunk,
    InputError,
    Position,
    Reading,
    check_columns,
    check_expansion,
)

_BLOCK, _BYTES_AT_ONCE, _ROWS_AT_ONCE = 1 << 20, 16 << 20, 5000
_MOST_ITEMS = 10_000  # in the lists of a Parquet row, on average
_SYNC = {"type": "fixed", "name": "Sync", "size": 16}
_HEADER = [{"type": "fixed", "name": "Magic", "size": 4}, {"type": "map", "values": "bytes"}, _SYNC]
# By Avro's name: the start of what a block expands to, and the most that it can expand by.
_CODECS: dict[bytes, tuple[Any, float]] = {
    b"deflate": (lambda data, most: zlib.decompressobj(-15).decompress(data, most), 1100),
    b"bzip2": (lambda data, most: bz2.BZ2Decompressor().decompress(data, most), 1e9),
    b"xz": (lambda data, most: lzma.LZMADecompressor().decompress(data, most), 1e4),
    b"zstandard": (lambda d, most: zstandard.ZstdDecompressor().stream_reader(d).read(most), 1e5),
}


def _size(value: Any) -> int:
    if type(value) is dict or type(value) is list:
        items = value.values() if type(value) is dict else value
        return sum(len(item) + 20 if type(item) is str else _size(item) for item in items)
    return len(value) if type(value) is bytes else 20


class RowReader:
    plain = has_rest = False

    def __init__(self, name: str, file: IO[bytes], kind: Any, reading: Reading) -> None:
        self.name, self._file, self._reading = name, file, reading
        self.position = Position(*self._fingerprint(1 << 62))
        self._rows = _avro_rows(file) if kind == "avro" else _parquet_rows(file)
        self._ahead: list[tuple[Any, int]] = []

    def _fingerprint(self, size: int) -> tuple[int, int]:
        done = checksum = self._file.seek(0)
        while data := self._file.read(min(_BLOCK, size - done)):
            done, checksum = done + len(data), zlib.crc32(data, checksum)
        self._file.seek(0)
        return done, checksum

    def resume(self, old: Position) -> bool:
        if self._fingerprint(old.done) != (old.done, old.checksum):
            return False
        self.position.place = sum(1 for _ in islice(self._rows, old.place))
        told = self._reading.conventions
        self.position.conventions = old.conventions and told.completed_by(old.conventions)
        return True

    def rewind(self) -> None:
        """Nothing is ever left unfinished."""

    def read_rest(self) -> Chunk | None:
        return None

    def read(self, limit: int, final: bool) -> Chunk | None:
        position, limit = self.position, min(limit, _ROWS_AT_ONCE)
        held = sum(size for _, size in self._ahead)
        for row in islice(self._rows, max(max(limit, SAMPLE) - len(self._ahead), 0)):
            self._ahead.append((row, size := _size(row)))
            if (held := held + size) > _BYTES_AT_ONCE:
                break
        if not self._ahead:
            return None
        sample = (row for row, _ in self._ahead[:SAMPLE])
        position.conventions = position.conventions or self._reading.inferred(sample)
        (records, sizes), self._ahead = zip(*self._ahead[:limit]), self._ahead[limit:]
        places = range(position.place + 1, position.place + 1 + len(records))
        position.place += len(records)
        return Chunk(self.name, list(records), places, None, sum(sizes), position.conventions)


def _next(file: IO[bytes], schema: Any) -> Any:
    return fastavro.schemaless_reader(file, schema, None)


def _avro_rows(file: IO[bytes]) -> Iterator[Any]:
    end, _ = file.seek(0, 2), file.seek(0)
    fastavro.reader(file)  # for its complaint, if this is no Avro file
    file.seek(0)
    _, metadata, _ = (_next(file, part) for part in _HEADER)
    expand, most_times = _CODECS.get(metadata.get("avro.codec"), (None, 0))
    expanded = 0
    while expand and file.tell() < end:  # fastavro expands a block whole, so each is tried first
        rows, size = _next(file, "long"), _next(file, "long")
        data = file.read(size + 16)[:size]
        if len(data) * most_times > MAX_RECORD_SIZE:
            full = len(expand(data, MAX_EXPANSION + 1))
            if full > MAX_EXPANSION:
                raise InputError(f"a block of it expands to over {MAX_EXPANSION >> 20} MiB")
            _check_oversized(expanded := expanded + full * (full > rows * MAX_RECORD_SIZE))
    file.seek(0)
    yield from fastavro.reader(file)


def _check_oversized(size: int) -> None:
    if size > MAX_EXPANSION:
        raise InputError(
            f"it expands to over {MAX_EXPANSION >> 20} MiB of records that are each over the limit"
            f" of {MAX_RECORD_SIZE >> 20} MiB"
        )


def _parquet_rows(file: IO[bytes]) -> Iterator[Any]:
    import pyarrow as pa
    from pyarrow import parquet

    table = parquet.ParquetFile(file, buffer_size=_BLOCK, pre_buffer=False)
    check_columns(table.metadata.num_columns)
    oversized = 0
    for group in range(table.num_row_groups):
        widest, over = _measure(file, table.metadata, group)
        _check_oversized(oversized := oversized + over)
        for batch in table.iter_batches(min(_BYTES_AT_ONCE // widest + 1, SAMPLE), [group]):
            for index, field in enumerate(batch.schema):
                if pa.types.is_timestamp(field.type):  # Python's times have no nanoseconds
                    times = batch[index].cast(pa.timestamp("us", field.type.tz), safe=False)
                    batch = batch.set_column(index, field.name, times)
            indexes = [name for name in batch.schema.names if name.startswith("__index_level_")]
            yield from batch.drop_columns(indexes).to_pylist()  # pandas' row numbers


def _measure(file: IO[bytes], metadata: Any, group: int) -> tuple[int, int]:
    """How large a row of a group may be, and the bytes in its values that are over the limit.

    A dictionary holds a value once however many rows have it, so the stored size is no guide.
    """
    from pyarrow import compute, parquet

    stored = metadata.row_group(group)
    rows, columns = max(stored.num_rows, 1), list(map(stored.column, range(stored.num_columns)))
    widest, oversized = 1, 0
    for column in columns:
        size, items = column.total_uncompressed_size, column.num_values / rows
        check_expansion(size, column.total_compressed_size)
        if items > _MOST_ITEMS and column.num_values * 8 > MAX_EXPANSION:
            raise InputError(f"its lists in {column.path_in_schema!r} have {items:,.0f} items each")
        largest = size / rows + 8 * items
        oversized += size * (size > rows * MAX_RECORD_SIZE)
        if "DELTA_BYTE_ARRAY" in column.encodings:  # a value may be stored as its difference
            largest = max(largest, min(size, _BLOCK // 4) if size > rows * 20 else size)
        elif column.physical_type == "BYTE_ARRAY" and column.has_dictionary_page:
            name = column.path_in_schema
            coded = parquet.ParquetFile(file, metadata=metadata, read_dictionary=[name])
            for batch in coded.iter_batches(min(rows, 10_000), [group], [name]):
                values = _leaf(batch[0])
                if hasattr(values, "dictionary") and len(values.dictionary):
                    lengths = compute.binary_length(values.dictionary)
                    largest = max(largest, compute.max(lengths).as_py() * max(items, 1))
                    each = lengths.take(values.indices.drop_null()).to_numpy()
                    oversized += int(each[each > MAX_RECORD_SIZE].sum())
                if largest <= MAX_RECORD_SIZE:  # the first batch has the whole dictionary
                    break
        widest += int(largest)
    return widest, oversized


def _leaf(array: Any) -> Any:
    while array.type.num_fields:
        flat = array.flatten()
        array = flat[0] if isinstance(flat, list) else flat
    return array
