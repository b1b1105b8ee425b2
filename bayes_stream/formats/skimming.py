"""The keys and numbers of reports, read from Avro by column: fastavro would take a minute over
those of a million keys. Any report can then be read in full."""

import io
import json
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import fastavro
import numpy as np

from bayes_stream.compiled import Array, inlined, kernel, signed
from bayes_stream.formats import avro, schemas
from bayes_stream.instructions import load_eight, on_stack

Report = dict[str, Any]
# A time is in microseconds, a list is its length, a map of counts is their sum, and null is NaN.
COLUMNS = {field["name"]: index for index, field in enumerate(schemas.REPORT["fields"])}
_LONG, _DOUBLE, _BOOLEAN, _STRING, _OPTIONAL, _ITEMS, _NEXT_ITEM = range(7)
_OPERATIONS = {"long": _LONG, "double": _DOUBLE, "boolean": _BOOLEAN, "string": _STRING}
_NO_COLUMN, _DEEPEST = -1, 8
_AT_ONCE = 8 << 20  # bytes of rows
_BETWEEN_KEYS = 0xFF  # which UTF-8 never uses
_SPARE = bytes(32)


def _compile(kind: Any, column: int, program: list[list[int]]) -> None:
    """Add the operations that read a value, each with its column and where it may jump to."""
    name = kind if isinstance(kind, str) else "union" if isinstance(kind, list) else kind["type"]
    if name in _OPERATIONS:
        program.append([_OPERATIONS[name], column, 0])
    elif name == "record":
        for field in kind["fields"]:
            _compile(field["type"], _NO_COLUMN, program)
    elif name == "union":
        program.append(first := [_OPTIONAL, column, 0])
        _compile(kind[1], column, program)
        first[2] = len(program)
    else:
        start, is_map = len(program), name == "map"
        program.append(first := [_ITEMS, _NO_COLUMN if is_map else column, 0])
        program += [[_STRING, _NO_COLUMN, 0]] * is_map
        _compile(kind["values" if is_map else "items"], column if is_map else _NO_COLUMN, program)
        program.append([_NEXT_ITEM, _NO_COLUMN, start])
        first[2] = len(program)


@lru_cache(8)
def _readers(schema: str) -> tuple[Array, Any]:
    program: list[list[int]] = []
    for field in json.loads(schema)["fields"]:
        _compile(field["type"], COLUMNS.get(field["name"], _NO_COLUMN), program)
    return np.array(program), fastavro.parse_schema(json.loads(schema))


@inlined
def _long(data: bytes, at: int) -> tuple[int, int]:
    value, shift = np.uint64(0), np.uint64(0)
    while data[at] >= 0x80 and shift < 63:
        value |= np.uint64(data[at] & 0x7F) << shift
        at, shift = at + 1, shift + np.uint64(7)
    value |= np.uint64(data[at]) << shift
    return signed(value >> np.uint64(1)) ^ -signed(value & np.uint64(1)), at + 1


@kernel
def _skim(program: Array, data: bytes, numbers: Array, places: Array, keys: Array) -> int:
    """Returns the size of the keys, each with `_BETWEEN_KEYS` after it, or -1 for bad data."""
    left, end = on_stack(_DEEPEST, np.int64, _DEEPEST), len(data) - len(_SPARE)
    at = size = signed(0)
    for row in range(len(numbers)):
        step = depth = 0
        while step < len(program):
            operation, column, jump = program[step, 0], program[step, 1], program[step, 2]
            value, step = 0.0, step + 1
            if operation == _DOUBLE:
                value, at = np.uint64(load_eight(data, at)).view(np.float64), at + 8
            elif operation == _BOOLEAN:
                value, at = np.float64(data[at]), at + 1
            elif operation == _NEXT_ITEM:
                left[depth - 1] -= 1
                step, depth = (jump + 1, depth) if left[depth - 1] else (jump, depth - 1)
            else:
                number, at = _long(data, at)
                if operation != _LONG and not 0 <= number <= end - at + 1:
                    return -1
                if operation == _OPTIONAL and not number:
                    value, step = np.nan, jump
                elif operation == _ITEMS and not number:
                    step = jump
                elif operation == _ITEMS:
                    value, left[depth], depth = np.float64(number), number, depth + 1
                elif operation == _STRING:
                    for offset in range(number if column == 0 else 0):
                        keys[size + offset] = data[at + offset]
                    size, at = size + number * (column == 0), at + number
                elif operation == _LONG:
                    value = np.float64(number)
            if at > end or depth == _DEEPEST:
                return -1
            if column >= 0:
                numbers[row, column] += value
        keys[size], size, places[row + 1] = _BETWEEN_KEYS, size + 1, at
    return size if at == end else -1


@dataclass(frozen=True)
class Stretch:
    """Some blocks of a file, as they were stored."""

    schema: str
    deflated: bool
    blocks: list[bytes]

    def inflated(self) -> bytes:
        blocks = (zlib.decompress(b, -zlib.MAX_WBITS) if self.deflated else b for b in self.blocks)
        return b"".join([*blocks, _SPARE])

    def report(self, row: bytes) -> Any:
        return fastavro.schemaless_reader(io.BytesIO(row), _readers(self.schema)[1])


@dataclass(frozen=True)
class Skimmed:
    stretch: Stretch
    data: bytes
    places: Array  # where each row starts, and the last ends
    keys: list[bytes]
    numbers: Array  # a row of `COLUMNS` for each

    def __getitem__(self, name: str) -> Array:
        return self.numbers[:, COLUMNS[name]]

    def of(self, rows: Array, names: Sequence[str]) -> Array:
        return self.numbers[rows[:, None], np.array([COLUMNS[name] for name in names], int)]

    def report(self, row: int) -> Report:
        return self.stretch.report(self.data[self.places[row] : self.places[row + 1]])


def skim(data: bytes, start: int, name: str) -> Iterator[Skimmed]:
    """A file's reports from byte `start` on, if that is past its header."""
    reader = avro.open_rows(file := io.BytesIO(data), name, fastavro.block_reader)
    schema, deflated = reader.metadata["avro.schema"], reader.codec == "deflate"
    file.seek(max(start, file.tell()))
    while file.tell() < len(data):
        stretch, count = Stretch(schema, deflated, []), 0
        try:
            while file.tell() < len(data) and 300 * count < _AT_ONCE:
                rows, block = avro.next_block(file)
                stretch.blocks.append(block)
                count += rows
            yield _skimmed(stretch, count)
        except (zlib.error, EOFError) as error:
            raise ValueError(f"{name} is damaged: {error}") from None


def _skimmed(stretch: Stretch, count: int) -> Skimmed:
    if not 0 <= count <= len(data := stretch.inflated()):
        raise EOFError("a block lacks some of its rows")
    numbers, places = np.zeros((count, len(COLUMNS))), np.zeros(count + 1, np.int64)
    keys = np.empty(len(data), np.uint8)
    if (size := _skim(_readers(stretch.schema)[0], data, numbers, places, keys)) < 0:
        raise EOFError("its rows are not reports")
    spelt = keys[:size].tobytes().split(bytes([_BETWEEN_KEYS]))[:-1]
    return Skimmed(stretch, data, places, spelt, numbers)
