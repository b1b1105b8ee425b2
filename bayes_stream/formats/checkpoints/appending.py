"""Writing entries: as Avro blocks, and to a local job's log and its index."""

import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import accumulate
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import astuple

from bayes_stream.formats import avro, schemas, storage
from bayes_stream.formats.checkpoints import logfile
from bayes_stream.formats.checkpoints.archive import TABLES, Archive, connected, explained, index_of
from bayes_stream.formats.checkpoints.logfile import SEEDS, Entry
from bayes_stream.formats.columns import NO_TIME, encoded_rows
from bayes_stream.formats.storage import Part

_BLOCK = 4 << 20  # bytes
_HEAD = 50  # bytes, roughly: an entry's other fields, and its share of its block's


def _in_blocks(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    block, size = list[Entry](), 0
    for entry in entries:
        block.append(entry)
        if (size := size + len(entry.data) + 100) >= _BLOCK:
            yield block
            block, size = [], 0
    if block:
        yield block


def _block_of(entries: list[Entry], start: int = 0) -> tuple[list[Part], list[int], list[int]]:
    """The parts of a block that will lie at `start`, where each entry's data will, and their
    checksums. The data, the last field, is not copied: it may be a large model."""
    own: dict[str, Any] = dict(zip(Entry.__struct_fields__, map(list, zip(*map(astuple, entries)))))
    contents, checksums = own["data"], list(map(Entry.checksum, entries))
    own |= {"checksum": checksums, "data": list(map(len, contents))}
    columns, fields = [], schemas.ENTRY["fields"]
    for name in (field["name"] for field in fields):
        is_spelt, values = name in ("key", "kind", "pages"), own[name]
        columns.append(
            values if is_spelt else np.array([NO_TIME if v is None else v for v in values])
        )
    (heads, ends), rows = encoded_rows(fields, columns), list[Part]()
    for data, first, stop in zip(contents, ends, ends[1:]):
        rows += heads[first:stop], data
    parts = avro.block(len(entries), *rows)
    return parts, list(accumulate(map(len, parts), initial=start))[3:-1:2], checksums


def blocks_of(entries: Iterable[Entry]) -> list[Part]:
    return [part for some in _in_blocks(entries) for part in _block_of(some)[0]]


@contextmanager
def _changing(log: Path, mode: str = "rw") -> Iterator[sqlite3.Connection]:
    """Its index, in one transaction."""
    with explained(index_of(log)), closing(connected(index_of(log), mode)) as database, database:
        yield database


def begin(log: Path, settings: Any, entries: Iterable[Entry]) -> tuple[int, int]:
    """A new log of entries, which are taken a few at a time. Returns what `append` does."""
    for path in log.parent.glob(index_of(log).name + "*"):
        path.unlink()
    storage.write(str(log), logfile.header(settings))
    with _changing(log, "rwc") as database:
        database.executescript(f"BEGIN; {TABLES} COMMIT;")
    return append(log, entries)


def append(log: Path, entries: Iterable[Entry]) -> tuple[int, int]:
    """Returns the log's new size, and about how many bytes of it these entries have superseded."""
    freed = 0
    with _changing(log) as database, open(log, "ab") as file:
        for some in _in_blocks(entries):
            parts, places, checksums = _block_of(some, file.tell())
            file.writelines(parts)
            freed += _index(database, some, places, checksums)
        file.flush()
        os.fsync(file.fileno())
        database.execute("UPDATE covered SET size = ?", [size := file.tell()])
    return size, freed


def _index(
    database: sqlite3.Connection, entries: list[Entry], places: list[int], checksums: list[int]
) -> int:
    rows: dict[str, list[Any]] = {"entries": [], "seeds": []}
    for e, at, checksum in zip(entries, places, checksums):
        row = e.stamp * (e.kind == "page"), at, len(e.data), checksum, None, e.key, e.kind, e.stamp
        row += e.clock, e.due, e.records, e.version, e.seed, e.pages  # type: ignore[assignment]
        rows["seeds" if e.kind in SEEDS else "entries"].append(row)
    for table, added in rows.items():
        added.sort(key=itemgetter(5))  # by key, as the table is
        database.executemany(f"INSERT INTO {table} VALUES ({','.join('?' * 14)})", added)
    return sum(_supersede(database, e, at) for e, at in zip(entries, places) if e.replaces_all)


def _supersede(database: sqlite3.Connection, entry: Entry, at: int) -> int:
    query = "SELECT part, at, size FROM entries WHERE key = ? AND at < ? AND gone IS NULL"
    needed = set(entry.page_stamps)
    gone = [row for row in database.execute(query, (entry.key, at)) if row[0] not in needed]
    change = "UPDATE entries SET gone = ? WHERE key = ? AND part = ? AND at = ?"
    database.executemany(change, [(at, entry.key, part, place) for part, place, _ in gone])
    return sum(size + len(entry.key.encode()) + _HEAD for _, _, size in gone)


def cut(log: Path, size: int) -> None:
    """Remove what was added after the log had this size."""
    if (found := Archive.open(log, size)) and found.covered > size:
        with _changing(log) as database:
            database.execute("DELETE FROM entries WHERE at >= ?", [size])
            database.execute("DELETE FROM seeds WHERE at >= ?", [size])
            database.execute("UPDATE entries SET gone = NULL WHERE gone >= ?", [size])
            database.execute("UPDATE covered SET size = ?", [size])
    os.truncate(log, size)
