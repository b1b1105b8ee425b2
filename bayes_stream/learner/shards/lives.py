"""A key's learner beside its log: how it is rebuilt from the log, and what it adds to it."""

from typing import Any

import msgspec

from bayes_stream.formats.checkpoints.logfile import Entry, stamps_as_bytes
from bayes_stream.formats.state import StateError
from bayes_stream.learner.events import (
    Event,
    Rejection,
    decode_batches,
    encode_batches,
    joined,
)
from bayes_stream.learner.learner import Learner, Work
from bayes_stream.learner.shards.cache import new_stamp
from bayes_stream.learner.shards.logs import Logs
from bayes_stream.learner.shards.recipe import Recipe

SNAPSHOT_AT, SNAPSHOT_IN_BACKLOG = 2.0, 6.0  # one in mid-backlog is soon out of date
# Bytes of events. So few are cheaper to replay than a snapshot is to write, unless they have had
# to be replayed over many commits.
_FEW_EVENTS, _FEW_IF_REPLAYED, _MANY_COMMITS = 256 << 10, 16 << 10, 8
_LIVE_TO_STORED = 10  # roughly, in size
_STORED_PAGE = 8 << 10  # bytes, roughly


class Pages:
    """One key's pages. Those that it writes are added to `new`."""

    def __init__(self, logs: Logs, key: str, new: list[Entry]) -> None:
        self._logs, self._key, self._new = logs, key, new

    def count(self) -> int:
        return self._logs.count_pages(self._key)

    def read_page(self, stamp: int) -> bytes:
        return self._logs.page(self._key, stamp)

    def write_page(self, data: bytes) -> int:
        self._new.append(self._logs.add(Entry(self._key, "page", data, new_stamp())))
        return self._new[-1].stamp


class Life(msgspec.Struct):
    learner: Learner
    start: int = 0  # the size of the snapshot or seed that its log starts from
    seed: Entry | None = None  # that it has just started from
    to_replay: int = 0  # bytes of events since
    outdated: int = 0  # bytes of pages that only a new snapshot will free
    was_replayed: bool = False  # over many commits
    is_cached: bool = False
    # Of the block in hand
    batches: Any = None
    changed: bool = False  # whether the batches differ from their bytes
    reborn: bool = False

    @classmethod
    def from_log(cls, key: str, log: list[Entry], logs: Logs, recipe: Recipe) -> Life:
        """It has yet to `replay` its batches."""
        log = list(map(recipe.up_to_date, log))
        events, seed = [entry for entry in log if entry.kind == "events"], None
        if log and log[0].kind == "snapshot":
            start: Entry | None = log[0]
        elif events:
            if not (start := logs.seeds.get(events[0].seed)) and events[0].seed:
                raise StateError(f"the state is damaged: key {key!r:.80} lacks its seed")
        else:
            start = seed = logs.seed or recipe.seed
        life = cls(recipe.learner(key, start), len(start.data) if start else 0, seed)
        if log and log[0].kind == "expired":
            life.learner.counters["records"] = int(log[0].data)
        if events:
            life.batches = joined([b for entry in events for b in decode_batches(entry.data)])
            life.to_replay = sum([len(entry.data) for entry in events])
            life.was_replayed = len(events) > _MANY_COMMITS
        return life

    @property
    def is_old(self) -> bool:
        """Whether any of its figures may be other than zero."""
        return bool(self.start or self.to_replay or self.learner.counters["records"])

    def replay(self) -> Work:
        learner, batches, self.batches = self.learner, self.batches, None
        for batch in batches:
            batch.untyped = None
            yield from learner.take(batch)

    def replayed(self) -> None:
        """All that it has to tell was told at the time."""
        self.learner.unreported = False
        self.learner.alarms.news()
        self.learner.rejects.collect()

    def freeze(self, pages: Pages) -> None:
        (recall := self.learner.recall).freeze(pages)
        self.outdated = _STORED_PAGE * (pages.count() - len(recall.pages))

    def entry_for(self, encoded: bytes, snapshot_at: float, holds: bool, pages: Pages) -> Entry:
        """The block's events, or a snapshot once the events since the last one are `snapshot_at`
        times its size. It `holds` events if they wait for their turn."""
        learner, batches, self.batches = self.learner, self.batches, None
        self.to_replay += len(encoded)
        few = _FEW_IF_REPLAYED if self.was_replayed else _FEW_EVENTS
        surplus = self.to_replay + self.outdated
        is_long = surplus > few and surplus > snapshot_at * self._size(snapshot_at)
        if is_long or self.reborn or learner.intake.needs_snapshot or learner.erased is not None:
            return self.snapshot(pages)
        events = batches[0].events if len(batches) == 1 else [e for b in batches for e in b.events]
        if self.changed or Rejection in map(type, events):
            _strip(events, holds)
            encoded = encode_batches(batches)
        entry = self._entry("events", encoded, len(events))
        entry.seed, self.seed = self.seed.stamp if self.seed else 0, None
        return entry

    def _size(self, snapshot_at: float) -> float:
        """In a backlog a first snapshot would soon be out of date, so it waits like any other."""
        in_backlog = snapshot_at > SNAPSHOT_AT
        return self.start or in_backlog * self.learner.nbytes / _LIVE_TO_STORED

    def snapshot(self, pages: Pages) -> Entry:
        learner, recall = self.learner, self.learner.recall
        if recall.is_paged:
            recall.freeze(pages)
        data = learner.to_bytes(whole=not recall.is_paged)
        self.start, self.seed, self.to_replay, self.was_replayed = len(data), None, 0, False
        self.outdated, learner.intake.needs_snapshot = 0, False
        entry = self._entry("snapshot", data, recall.learnt.count)
        entry.pages = stamps_as_bytes(recall.pages)
        return entry

    def _entry(self, kind: Any, data: bytes, records: int) -> Entry:
        learner = self.learner
        return Entry(learner.key, kind, data, new_stamp(), learner.clock, learner.due, records)


def _strip(events: list[Any], holds: bool) -> None:
    """Leave what a replay needs. It only counts rejections, and predicts only events it `holds`."""
    for event in events:
        if type(event) is Rejection:
            event.reason, event.raw, event.id = "", "", None
        elif type(event) is Event and not holds:
            event.kept = None


def coalesced(entries: list[Entry]) -> list[Entry]:
    """With each key's neighbouring events in one entry."""
    runs: list[list[Entry]] = []
    last: dict[str, list[Entry]] = {}
    for entry in entries:
        if entry.kind == "events" and entry.key in last:
            last[entry.key].append(entry)
            continue
        runs.append([entry])
        if entry.kind == "events":
            last[entry.key] = runs[-1]
        elif entry.replaces_all:
            last.pop(entry.key, None)
    return [run[0] if len(run) == 1 else _as_one(run) for run in runs]


def _as_one(run: list[Entry]) -> Entry:
    data = encode_batches(joined([batch for entry in run for batch in decode_batches(entry.data)]))
    records = sum(entry.records for entry in run)
    return msgspec.structs.replace(run[-1], data=data, records=records, seed=run[0].seed)
