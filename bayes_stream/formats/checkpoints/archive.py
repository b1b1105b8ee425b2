"""A local job's log of entries, with an index by key, so that only the keys in use are read.

The index is an SQLite file beside the log. It says nothing that the log does not, and a log that
has none is written again. Both only grow, so either can be read as it was at an earlier size.
"""

import os
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

from bayes_stream.formats import storage
from bayes_stream.formats.checkpoints import logfile
from bayes_stream.formats.checkpoints.logfile import SEEDS, Entry, damaged

# `at` is where an entry's data lies in the log, and `gone` is where that of its successor does.
# `part` is a page's stamp, and 0 for the rest of a key's entries.
_FIELDS = "key, kind, stamp, clock, due, records, version, seed, pages"
_TABLES = f"""
CREATE TABLE entries (part, at, size, checksum, gone, {_FIELDS}, PRIMARY KEY (key, part, at))
    WITHOUT ROWID;
CREATE TABLE seeds (part, at, size, checksum, gone, {_FIELDS});
CREATE TABLE covered (size);
INSERT INTO covered VALUES (0);
"""
_ROW = f"at, size, checksum, {_FIELDS}"
_LIVE = "at < ?1 AND (gone IS NULL OR gone >= ?1)"
_AT_ONCE = 500  # keys in a query
_PATIENCE = 600  # seconds; a reader waits while a commit is written
_WRITERS_CACHE = 64 << 10  # kB
Span = tuple[Any, ...]


def index_of(log: Path) -> Path:
    return log.with_name(log.stem.replace("log", "index", 1) + ".sqlite")


@contextmanager
def _explained(index: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise OSError(f"cannot use {index}: {error}") from error
    except sqlite3.DatabaseError as error:
        raise damaged(index, f"{error}; remove it, and the next run will make another") from error


def _connected(index: Path, mode: str) -> sqlite3.Connection:
    address = f"{index.absolute().as_uri()}?mode={mode}"
    return sqlite3.connect(address, _PATIENCE, uri=True, check_same_thread=False)


class Archive:
    """The first `size` bytes of a log. They stay readable even if the log is then replaced."""

    def __init__(self, log: Path, size: int, database: sqlite3.Connection) -> None:
        self._log, self._size, self._database = log, size, database
        self._file = os.open(log, os.O_RDONLY)

    def __del__(self) -> None:
        self._database.close()
        if hasattr(self, "_file"):
            os.close(self._file)

    @classmethod
    def open(cls, log: Path, size: int) -> "Archive | None":
        """None unless the log is here, and has an index that reaches so far."""
        try:
            database = _connected(index_of(log), "rw")  # to finish undoing a commit that was killed
            (covered,) = database.execute("SELECT size FROM covered").fetchone()
            return cls(log, size, database) if size <= min(covered, log.stat().st_size) else None
        except (sqlite3.DatabaseError, FileNotFoundError):
            return None

    def _rows(self, query: str, *values: Any) -> list[Any]:
        with _explained(index_of(self._log)):
            return self._database.execute(query, (self._size, *values)).fetchall()

    def _by_key(self, query: str, keys: Sequence[str]) -> Iterator[Any]:
        for start in range(0, len(keys), _AT_ONCE):
            some = keys[start : start + _AT_ONCE]
            names = ",".join(f"(?{number})" for number in range(2, len(some) + 2))
            asked = f"WITH asked(name) AS (VALUES {names})"
            yield from self._rows(f"{asked} {query}", *some)

    def read(self, span: Span) -> Entry:
        at, size, checksum, key, kind, *rest = span
        entry = Entry(key, kind, os.pread(self._file, size, at), *rest)
        if entry.checksum() != checksum:
            raise damaged(self._log, f"wrong checksum for key {key!r:.80}")
        return entry

    def last_stamps(self, keys: Sequence[str]) -> dict[str, int]:
        last = (
            "SELECT stamp FROM entries WHERE key = name AND part = 0 AND at < ?1 ORDER BY at DESC"
        )
        found = self._by_key(f"SELECT name, ({last} LIMIT 1) FROM asked", keys)
        return {key: stamp for key, stamp in found if stamp is not None}

    def spans(self, keys: Sequence[str]) -> dict[str, list[Span]]:
        """Where each key's entries are, oldest first, apart from its pages."""
        query = (
            f"SELECT {_ROW} FROM asked CROSS JOIN entries ON key = name AND part = 0 AND {_LIVE}"
        )
        found = defaultdict(list)
        for span in sorted(self._by_key(query, keys)):
            found[span[3]].append(span)
        return found

    def page(self, key: str, stamp: int) -> Entry:
        query = f"SELECT {_ROW} FROM entries WHERE at < ?1 AND key = ? AND part = ?"
        if not (spans := self._rows(query, key, stamp)):
            raise damaged(self._log, f"key {key!r:.80} lacks a page of records")
        return self.read(spans[0])

    def seeds(self) -> list[Entry]:
        return list(
            map(self.read, self._rows(f"SELECT {_ROW} FROM seeds WHERE at < ?1 ORDER BY at"))
        )

    def _scan(self, columns: str, condition: str) -> Iterator[Any]:
        """By key. No query is left open, as it would hold up the job's next commit."""
        query = f"SELECT key, part, at, {columns} FROM entries WHERE {_LIVE} AND {condition}"
        query += f" AND (key, part, at) > (?, ?, ?) ORDER BY key, part, at LIMIT {20 * _AT_ONCE}"
        last = "", -1, 0
        while rows := self._rows(query, *last):
            last = rows[-1][:3]
            yield from (row[3:] for row in rows)

    def entries(self) -> Iterator[Entry]:
        """Those of keys, that still count."""
        return map(self.read, self._scan(_ROW, "kind != 'dropped'"))

    def heads(self) -> Iterator[tuple[str, str, int | None, int | None]]:
        """The key, kind, clock and `due` of each key's last entry."""
        by_key = groupby(self._scan("key, kind, clock, due", "part = 0"), itemgetter(0))
        return (list(rows)[-1] for _, rows in by_key)

    def count_keys(self) -> int:
        """Apart from the one that stands for no key."""
        query = f"SELECT count(DISTINCT key) FROM entries WHERE key > '' AND part = 0 AND {_LIVE}"
        return self._rows(query)[0][0]

    def records(self, over: int, keys: Sequence[str]) -> dict[str, int]:
        """How many the log holds for a key, superseded or not: if over so many, or if asked."""
        total = "SELECT key, sum(records) FROM {} WHERE at < ?1 GROUP BY key"
        asked = self._by_key(total.format("asked CROSS JOIN entries ON key = name"), keys)
        many = self._rows(total.format("entries") + " HAVING sum(records) > ?", over)
        return dict([*asked, *many])


def begin(log: Path, settings: Any, entries: Iterable[Entry]) -> tuple[int, int]:
    """A new log of entries, which are taken a few at a time. Returns what `append` does."""
    for path in log.parent.glob(index_of(log).name + "*"):
        path.unlink()
    storage.write(str(log), logfile.header(settings))
    with _explained(index_of(log)), closing(_connected(index_of(log), "rwc")) as database:
        database.executescript(f"BEGIN; {_TABLES} COMMIT;")
    return append(log, entries)


def append(log: Path, entries: Iterable[Entry]) -> tuple[int, int]:
    """Returns the log's new size, and how many bytes in it these entries have superseded."""
    freed = 0
    with _explained(index_of(log)), closing(_connected(index_of(log), "rw")) as database:
        database.execute(f"PRAGMA cache_size = -{_WRITERS_CACHE}")
        with database, open(log, "ab") as file:
            for some in logfile.in_blocks(entries):
                parts, places, checksums = logfile.block_of(some, file.tell())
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
        database.executemany(f"INSERT INTO {table} VALUES ({','.join('?' * 14)})", added)
    return sum(_supersede(database, e, at) for e, at in zip(entries, places) if e.replaces_all)


def _supersede(database: sqlite3.Connection, entry: Entry, at: int) -> int:
    query = "SELECT part, at, size FROM entries WHERE key = ? AND at < ? AND gone IS NULL"
    needed = set(entry.page_stamps)
    gone = [row for row in database.execute(query, (entry.key, at)) if row[0] not in needed]
    change = "UPDATE entries SET gone = ? WHERE key = ? AND part = ? AND at = ?"
    database.executemany(change, [(at, entry.key, part, place) for part, place, _ in gone])
    return sum(size for _, _, size in gone)


def cut(log: Path, size: int) -> None:
    """Remove what was added after the log had this size."""
    if Archive.open(log, size) and log.stat().st_size > size:
        with _explained(index_of(log)), closing(_connected(index_of(log), "rw")) as database:
            database.execute("DELETE FROM entries WHERE at >= ?", [size])
            database.execute("DELETE FROM seeds WHERE at >= ?", [size])
            database.execute("UPDATE entries SET gone = NULL WHERE gone >= ?", [size])
            database.execute("UPDATE covered SET size = ?", [size])
            database.commit()
    os.truncate(log, size)
