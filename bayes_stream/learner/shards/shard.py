"""Many keys' learners, kept as logs that grow in proportion to what each key is given."""

import copy
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec

from bayes_stream import migrations
from bayes_stream.formats import state
from bayes_stream.formats.checkpoints.logfile import Entry
from bayes_stream.learner.events import (
    FOREVER,
    AnyEvent,
    Batch,
    Drop,
    Event,
    Policy,
    Rejection,
    Release,
    decode_batches,
    encode_batches,
    joined,
    micros,
)
from bayes_stream.learner.intake.fields import Known
from bayes_stream.learner.learner import Learner
from bayes_stream.learner.output import Output, blank_report
from bayes_stream.learner.shards.cache import CACHE, DEFAULT_CACHE_BYTES, new_stamp
from bayes_stream.models.base import Model

CLUSTER_SHARDS = 128
CHECKPOINT_EVERY = 300.0  # seconds between a busy shard's checkpoints on a cluster
SNAPSHOT_AT, SNAPSHOT_IN_BACKLOG = 2.0, 6.0  # one in mid-backlog is soon out of date
_FEW_EVENTS = 4096  # bytes; so few are cheaper to replay than a snapshot is to write
_LIVE_TO_STORED = 10  # roughly, in size
_ENTRY_OVERHEAD = 64
_MOST_DETAILED = 50  # keys in a block; a report's classes cost more than a few records do


class Block(msgspec.Struct, omit_defaults=True):
    """Work for one shard."""

    batches: dict[str, bytes]  # encoded, by key
    release: int | None = None  # afterwards, let the events up to this time have their turn
    snapshot_at: float = SNAPSHOT_AT
    stamp: int = 0  # in a local job's slice, that of its checkpoint
    ending: bool = False  # whether the input ends with it
    digest: int = 0  # of the shard's whole input, if that is known
    reached: dict[str, int] = {}  # the offsets that its topics had been read to


encode_block = msgspec.msgpack.Encoder().encode
_decode_block = msgspec.msgpack.Decoder(Block).decode


def decode_block(data: bytes) -> Block:
    return _decode_block(migrations.block(data))


def shard_of(key: str, shards: int) -> int:
    return zlib.crc32(key.encode()) % shards


@dataclass(frozen=True)
class Recipe:
    """How learners are made. New keys start from a copy of `model`, with what it has learnt."""

    model: Model
    policy: Policy
    cache_bytes: int = DEFAULT_CACHE_BYTES

    @cached_property
    def settings(self) -> dict[str, Any]:
        """What stored state depends on, as it reads back from JSON."""
        described = {"model": self.model.description(), "policy": self.policy}
        return msgspec.json.decode(msgspec.json.encode(described))

    @cached_property
    def seed(self) -> bytes | None:
        """The snapshot of a learner around the model, if that has learnt anything."""
        if state.pack(self.model.export()) == state.pack(self.model.fresh().export()):
            return None
        return seed_from(self.model, self.policy, self.model.labels_learnt)

    def up_to_date(self, entry: Entry) -> Entry:
        if entry.version == state.VERSION:
            return entry
        return migrations.entry(entry, self.model.fields_read)

    def learner(self, key: str, snapshot: bytes | None) -> Learner:
        if snapshot is None:
            return Learner(key, self.model.fresh(), self.policy)
        return Learner.from_bytes(key, self.model, self.policy, snapshot)


def seed_from(model: Model, policy: Policy, learned: int, fields: Known | None = None) -> bytes:
    """A snapshot with the model and no one's records."""
    (model := copy.copy(model)).forget_records()
    learner = Learner("", model, policy)
    learner.counters["learned"], learner.intake.known = learned, fields or Known()
    return learner.to_bytes()


def _size(entry: Entry) -> int:
    return len(entry.data) + len(entry.key) + _ENTRY_OVERHEAD


class Shard:
    """The logs of some keys. A learner is built from its log only when its key is touched."""

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.logs: dict[str, list[Entry]] = {}
        self.seed: Entry | None = None
        self.nbytes = 0  # of the entries that still count
        self.clock = -FOREVER
        self._written = 0  # of all entries since storage was last rewritten
        self._replay_bytes: dict[str, int] = {}
        self._stored_records: Counter[str] = Counter()  # by key, in all those entries
        self._due: dict[str, int] = {}
        self.must_rewrite = False
        self._next_sweep = -FOREVER
        for entry in entries:
            self._add(entry)

    def _add(self, entry: Entry) -> Entry:
        key = entry.key
        self._written += _size(entry)
        self.nbytes += _size(entry)
        self._stored_records[key] += entry.records
        if entry.kind == "seed":
            self.seed = entry
            return entry
        if entry.kind != "events":
            self.nbytes -= sum(map(_size, self.logs.pop(key, ())))
            self._replay_bytes.pop(key, None)
        else:
            self._replay_bytes[key] = self._replay_bytes.get(key, 0) + len(entry.data)
        if entry.kind == "dropped":
            self.nbytes -= _size(entry)
        else:
            self.logs.setdefault(key, []).append(entry)
        self._due.pop(key, None)
        if entry.due is not None:
            self._due[key] = entry.due
        self.clock = max(self.clock, -FOREVER if entry.clock is None else entry.clock)
        return entry

    def entries(self) -> list[Entry]:
        return [*filter(None, [self.seed]), *(entry for log in self.logs.values() for entry in log)]

    def take_rewrite(self, growth: int) -> bool:
        """Whether storage should now be replaced by `entries()`: when it is `growth` times
        their size, or holds a dropped key's data."""
        rewrite = self.must_rewrite or self._written > growth * self.nbytes + (1 << 16)
        if rewrite:
            self._written, self.must_rewrite = self.nbytes, False
            logs = self.logs.items()
            self._stored_records = Counter({k: sum(e.records for e in log) for k, log in logs})
        return rewrite

    @property
    def due(self) -> int | None:
        """The earliest time among the events that wait for their turn."""
        return min(self._due.values(), default=None)

    @property
    def keys(self) -> list[str]:
        return [key for key, log in self.logs.items() if log[-1].kind != "expired"]

    def learner(self, key: str, recipe: Recipe) -> Learner:
        """A key's learner, for the caller alone. An unknown key gets a new one."""
        log = self.logs.get(key, [])
        if log and (cached := CACHE.take(log[-1].stamp)):
            return cached
        log = list(map(recipe.up_to_date, log))
        if log and log[0].kind == "snapshot":
            learner = recipe.learner(key, log[0].data)
        else:
            # Events with no snapshot before them met no seed, whatever came later.
            replayed = log and log[-1].kind == "events"
            learner = recipe.learner(key, None if replayed else self._seed(recipe))
        if log and log[0].kind == "expired":
            learner.counters["records"] = int(log[0].data)
        batches = (b for entry in log if entry.kind == "events" for b in decode_batches(entry.data))
        for batch in joined(batches):
            batch.untyped = None
            learner.take(batch, Output(top=1))
        learner.flush(Output())
        return learner

    def _seed(self, recipe: Recipe) -> bytes | None:
        return recipe.up_to_date(self.seed).data if self.seed else recipe.seed

    def take(
        self, block: Block, recipe: Recipe, out: Output, growth: int
    ) -> tuple[list[Entry], bool]:
        """The entries to store, and whether they replace all earlier ones; see `take_rewrite`."""
        entries = self.apply(block.batches, recipe, out, block.snapshot_at)
        if block.release is not None:
            entries += self.release(block.release, recipe, out)
        if block.ending:
            entries += self.settle(recipe)
        return (self.entries(), True) if self.take_rewrite(growth) else (entries, False)

    def apply(
        self,
        work: Mapping[str, bytes],
        recipe: Recipe,
        out: Output,
        snapshot_at: float = SNAPSHOT_AT,
    ) -> list[Entry]:
        """Give each key its encoded batches. Returns the new entries.

        A key gets a new snapshot once its events are `snapshot_at` times the size of the old one.
        """
        out.brief = len(work) > _MOST_DETAILED
        entries = [e for key in work for e in self._apply(key, work[key], recipe, out, snapshot_at)]
        idle = micros(recipe.policy.expire_after)
        if idle != FOREVER and self.clock >= self._next_sweep:
            self._next_sweep = self.clock + idle // 10
            for key in self.keys:
                if (clock := self.logs[key][-1].clock) is not None and self.clock - clock > idle:
                    entries.append(self._expire(self.learner(key, recipe), out))
        return entries

    def release(self, until: int, recipe: Recipe, out: Output) -> list[Entry]:
        """Let the events up to a time have their turn."""
        batch = encode_batches([Batch("", [Release(until)])])
        return self.apply(
            {key: batch for key, due in self._due.items() if due <= until}, recipe, out
        )

    def settle(self, recipe: Recipe) -> list[Entry]:
        """Before storage is left alone, rid it of records that the policy would not have kept."""
        entries, most = [], 2 * recipe.policy.most_kept
        for key in [key for key, count in self._stored_records.items() if count > most]:
            self.must_rewrite = True
            if key in self._replay_bytes:
                entries.append(self._snapshot(self.learner(key, recipe), recipe))
        return entries

    def _apply(
        self, key: str, encoded: bytes, recipe: Recipe, out: Output, snapshot_at: float
    ) -> Iterator[Entry]:
        learner, idle = self.learner(key, recipe), micros(recipe.policy.expire_after)
        reborn, changed, batches = False, bool(out.kept), joined(decode_batches(encoded))
        for batch in batches:
            while (cut := _end_of_life(batch.events, learner.clock, idle)) is not None:
                learner.take(Batch(batch.source, batch.events[:cut], batch.untyped), out, batches)
                dropping = type(batch.events[cut]) is Drop
                yield self._drop(key, out) if dropping else self._expire(learner, out)
                batch.events = batch.events[cut + dropping :]
                learner, reborn = self.learner(key, recipe), True
            changed |= learner.take(batch, out, batches)
        if reborn and not learner.is_used:
            return
        learner.flush(out)
        to_replay = self._replay_bytes.get(key, 0) + len(encoded)
        stale, learner.intake.needs_snapshot = reborn or learner.intake.needs_snapshot, False
        if stale or to_replay > self._most_to_replay(learner, recipe, snapshot_at):
            yield self._snapshot(learner, recipe)
            return
        events = [event for batch in batches for event in batch.events]
        if changed or Rejection in map(type, events):
            _strip(events, holds=recipe.policy.wait is not None)
            encoded = encode_batches(batches)
        yield self._keep(learner, recipe, "events", encoded, len(events))

    def _snapshot(self, learner: Learner, recipe: Recipe) -> Entry:
        return self._keep(learner, recipe, "snapshot", learner.to_bytes(), learner.remembered)

    def _keep(
        self, learner: Learner, recipe: Recipe, kind: Any, data: bytes, records: int
    ) -> Entry:
        entry = Entry(learner.key, kind, data, new_stamp(), learner.clock, learner.due, records)
        CACHE.put(entry.stamp, learner, learner.nbytes, recipe.cache_bytes)
        return self._add(entry)

    def _most_to_replay(self, learner: Learner, recipe: Recipe, snapshot_at: float) -> float:
        log = self.logs.get(learner.key)
        if log and log[0].kind == "snapshot":
            return max(snapshot_at * len(log[0].data), _FEW_EVENTS)
        if self._seed(recipe):  # it may differ in a later job, so no replay may depend on it
            return 0
        # In a backlog a first snapshot would soon be out of date, so it waits like any other.
        guess = learner.nbytes / _LIVE_TO_STORED if snapshot_at > SNAPSHOT_AT else 0
        return max(snapshot_at * guess, _FEW_EVENTS)

    def _drop(self, key: str, out: Output) -> Entry:
        out.reports.append(blank_report(key, dropped=True))
        self.must_rewrite = True
        return self._add(Entry(key, "dropped", b""))

    def _expire(self, learner: Learner, out: Output) -> Entry:
        learner.close(out, "its key had been idle too long")
        out.reports.append(blank_report(learner.key, dropped=True))
        return self._add(Entry(learner.key, "expired", b"%d" % learner.counters["records"]))


def _strip(events: list[AnyEvent], holds: bool) -> None:
    """Leave what a replay needs. It only counts rejections, and predicts only events it `holds`."""
    for event in events:
        if type(event) is Rejection:
            event.reason = event.raw = ""
        elif type(event) is Event and not holds:
            event.kept = None


def _end_of_life(events: list[AnyEvent], clock: int | None, idle: int) -> int | None:
    """Where the key is dropped, or turns out to have been idle too long."""
    if idle == FOREVER:
        kinds = list(map(type, events))
        return kinds.index(Drop) if Drop in kinds else None
    for index, event in enumerate(events):
        if type(event) is Drop:
            return index
        if type(event) is Event and event.time is not None:
            if clock is not None and event.time - clock > idle:
                return index
            clock = event.time if clock is None else max(clock, event.time)
    return None
