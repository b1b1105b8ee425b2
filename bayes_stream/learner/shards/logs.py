"""Each key's entries: in memory, and on top of any that are in a local job's archive."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from bayes_stream.formats.checkpoints.archive import STAMP, Archive, Span
from bayes_stream.formats.checkpoints.logfile import SEEDS, Entry, seed_entry
from bayes_stream.formats.state import StateError

_ENTRY_OVERHEAD = 200  # bytes


def _size(entry: Entry) -> int:
    return len(entry.data) + len(entry.key) + _ENTRY_OVERHEAD


class Logs:
    def __init__(self, entries: Iterable[Entry] = (), archive: Archive | None = None) -> None:
        self.seeds: dict[int, Entry] = {}  # by stamp, oldest first
        self.seed: Entry | None = None  # that new keys start from
        self.lie_on(archive)
        for entry in archive.seeds() if archive else ():
            self.add(entry)
        for entry in entries:
            self.add(entry)

    def lie_on(self, archive: Archive | None) -> None:
        """Let go of the keys' entries in memory, which the archive now has."""
        self._archive = archive
        self._logs: dict[str, list[Entry]] = {}
        self._pages: dict[str, dict[int, Entry]] = {}
        self._spans: dict[str, list[Span]] = {}
        self._records: dict[str, int] = {}  # in all the entries written, superseded or not
        self.nbytes = sum(map(_size, self.seeds.values()))  # of the entries in memory
        self._written = self.nbytes  # of all since storage was last rewritten

    def add(self, entry: Entry) -> Entry:
        key, size = entry.key, _size(entry)
        self._written += size
        self.nbytes += size
        if entry.kind == "events":
            self._logs.setdefault(key, []).append(entry)
        elif entry.kind == "page":
            self._pages.setdefault(key, {})[entry.stamp] = entry
        elif entry.kind not in SEEDS:
            pages = self._pages.pop(key, {})  # those that it names may also come after it
            if kept := {s: pages.pop(s) for s in entry.page_stamps if s in pages}:
                self._pages[key] = kept
            self.nbytes -= sum(map(_size, [*self._logs.get(key, ()), *pages.values()]))
            self._logs[key] = [entry]
        elif entry.kind == "seed":
            entry.stamp = entry.stamp or seed_entry(entry.data).stamp  # format 1 gave it none
            self.nbytes -= size * (self.seeds.pop(entry.stamp, None) is not None)
            self.seed = self.seeds[entry.stamp] = entry
        else:
            self.nbytes -= size * (entry.stamp in self.seeds)
            if not self.seed or self.seed.stamp != entry.stamp:
                self.seeds[entry.stamp] = entry
        if entry.records:
            self._records[key] = self._records.get(key, 0) + entry.records
        return entry

    def last_stamps(self, keys: Sequence[str]) -> dict[str, int]:
        """Of the keys that have any entries."""
        cold = [key for key in keys if key not in self._logs]
        stamps = self._archive.last_stamps(cold) if self._archive else {}
        return stamps | {key: self._logs[key][-1].stamp for key in keys if key in self._logs}

    def expect(self, keys: Sequence[str]) -> None:
        """That these keys are about to be read, which is quicker in one query."""
        self._spans = self._archive.spans(keys) if self._archive else {}

    def of(self, key: str) -> list[Entry]:
        """Oldest first, without its pages."""
        log = self._logs.get(key, [])
        if self._archive and not (log and log[0].replaces_all):
            spans = self._spans.pop(key, None) or self._archive.spans([key])[key]
            log = [*map(self._archive.read, spans), *log]
        return log[1:] if log and log[0].kind == "dropped" else log

    def after(self, key: str, stamp: int) -> list[Entry] | None:
        """Its events since an entry, if they alone have come since."""
        spans = self._archive.spans([key])[key] if self._archive and key not in self._logs else []
        stamps = [span[STAMP] for span in spans]
        if not self._archive or stamp not in stamps:
            return None
        return list(map(self._archive.read, spans[stamps.index(stamp) + 1 :]))

    def page(self, key: str, stamp: int) -> bytes:
        if entry := self._pages.get(key, {}).get(stamp):
            return entry.data
        if not self._archive:
            raise StateError(f"the state is damaged: key {key!r:.80} lacks a page of records")
        return self._archive.page(key, stamp).data

    def count_pages(self, key: str) -> int:
        """Those written since its snapshot, and those that the snapshot needs."""
        archived = self._archive.count_pages(key) if self._archive else 0
        return archived + len(self._pages.get(key, ()))

    def heads(self) -> Iterator[tuple[str, str, int | None, int | None]]:
        """The key, kind, clock and `due` of each key's last entry."""
        archived = self._archive.heads() if self._archive else ()
        yield from (head for head in archived if head[0] not in self._logs)
        for key, log in self._logs.items():
            if (last := log[-1]).kind != "dropped":
                yield key, last.kind, last.clock, last.due

    def count_keys(self) -> int:
        """Apart from the one that stands for no key."""
        if self._archive and not self._logs:
            return self._archive.count_keys()
        return sum(bool(key) for key, *_ in self.heads())

    def entries(self) -> Iterator[Entry]:
        """Those that still count."""
        sown = {self.seed and self.seed.stamp}
        for entry in self._of_keys():
            sown.add(entry.seed)
            yield entry
        yield from (seed for stamp, seed in self.seeds.items() if stamp in sown)

    def _of_keys(self) -> Iterator[Entry]:
        bases = (log[0] for log in self._logs.values() if log[0].replaces_all)
        needed = {base.key: set(base.page_stamps) for base in bases}
        for entry in self._archive.entries() if self._archive else ():
            if entry.key not in needed or entry.stamp in needed[entry.key]:
                yield entry
        for key, log in self._logs.items():
            yield from (entry for entry in log if entry.kind != "dropped")
            yield from self._pages.get(key, {}).values()

    def holding_more_than(self, records: int) -> list[str]:
        """The keys of which storage holds so many, in entries that are superseded or not."""
        counts = Counter(self._records)
        if self._archive:
            counts.update(self._archive.records(records, list(counts)))
        return [key for key, count in counts.items() if count > records]

    @property
    def is_archived(self) -> bool:
        return self._archive is not None

    def is_swollen(self, growth: int) -> bool:
        return self._written > growth * self.nbytes + (1 << 16)

    def rewritten(self) -> None:
        """Storage now has only `entries()`."""
        self._logs = {key: log for key, log in self._logs.items() if log[-1].kind != "dropped"}
        self._records = {key: sum(e.records for e in log) for key, log in self._logs.items()}
        self.seeds = {e.stamp: e for e in self.entries() if e.kind in SEEDS}
        self._written = self.nbytes = sum(map(_size, self.entries()))
