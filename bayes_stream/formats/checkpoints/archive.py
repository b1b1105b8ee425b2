"""A local job's log of entries, with an index by key, so that only the keys in use are read.

The index is an SQLite file beside the log. It says nothing that the log does not, and a log that
has none is written again. Both only grow, so either can be read as it was at an earlier size.
"""

import os
import sqlite3
import weakref
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

from bayes_stream.formats.checkpoints.logfile import Entry, damaged

# `at` is where an entry's data lies in the log, and `gone` is where that of its successor does.
# `part` is a page's stamp, and 0 for the rest of a key's entries.
_FIELDS = "key, kind, stamp, clock, due, records, version, seed, pages"
TABLES = f"""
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
_CACHE = 64 << 10  # kB
Span = tuple[Any, ...]
STAMP = _ROW.split(", ").index("stamp")  # in a span


def index_of(log: Path) -> Path:
    return log.with_name(log.stem.replace("log", "index", 1) + ".sqlite")


@contextmanager
def explained(index: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise OSError(f"cannot use {index}: {error}") from error
    except sqlite3.DatabaseError as error:
        raise damaged(index, f"{error}; remove it, and the next run will make another") from error


def connected(index: Path, mode: str) -> sqlite3.Connection:
    address = f"{index.absolute().as_uri()}?mode={mode}"
    database = sqlite3.connect(address, timeout=_PATIENCE, uri=True, check_same_thread=False)
    database.execute(f"PRAGMA cache_size = -{_CACHE}")
    return database


class Archive:
    """The first `size` bytes of a log. They stay readable even if the log is then replaced."""

    def __init__(self, log: Path, size: int, covered: int, database: sqlite3.Connection) -> None:
        self.covered = covered  # how much of the log its index has
        self._log, self._size, self._database = log, size, database
        weakref.finalize(self, database.close)
        self._file = os.open(log, os.O_RDONLY)
        weakref.finalize(self, os.close, self._file)

    @classmethod
    def open(cls, log: Path, size: int) -> Archive | None:
        """None unless the log is here, and has an index that reaches so far."""
        try:
            database = connected(index_of(log), "rw")  # to finish undoing a commit that was killed
            (covered,) = database.execute("SELECT size FROM covered").fetchone()
            reaches = size <= min(covered, log.stat().st_size)
            return cls(log, size, covered, database) if reaches else None
        except sqlite3.DatabaseError, FileNotFoundError:
            return None

    def _rows(self, query: str, *values: Any) -> list[Any]:
        with explained(index_of(self._log)):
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

    def count_pages(self, key: str) -> int:
        query = f"SELECT count(*) FROM entries WHERE {_LIVE} AND key = ? AND part > 0"
        return self._rows(query, key)[0][0]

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
