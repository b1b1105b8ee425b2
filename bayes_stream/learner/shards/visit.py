"""One block's work on a shard. Its keys are loaded, learnt and stored a group at a time."""

import gc
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from operator import itemgetter

import msgspec

from bayes_stream.formats.checkpoints.logfile import Entry
from bayes_stream.formats.reports import Reports
from bayes_stream.learner.events import AnyEvent, Batch, Drop, Event, decode_batches, joined
from bayes_stream.learner.intake.memory import Held
from bayes_stream.learner.learner import STANDING, Learner, Work
from bayes_stream.learner.output import Output
from bayes_stream.learner.policy import FOREVER, micros
from bayes_stream.learner.reporting import reports_now
from bayes_stream.learner.rounds import take_turns
from bayes_stream.learner.shards import seeds
from bayes_stream.learner.shards.cache import CACHE
from bayes_stream.learner.shards.lives import SNAPSHOT_AT, Life, Pages
from bayes_stream.learner.shards.logs import Logs
from bayes_stream.learner.shards.recipe import Recipe

_MOST_DETAILED = 50  # keys in a block; a report's classes cost more than a few records do
_KEYS_LOOKED_UP, _GROUP_BYTES = 2000, 96 << 20
# Keys with a few events each go in small groups, which stay in the processor's cache.
_GROUP_KEYS, _FEW_EVENTS = 40, 2000
_LIVE_TO_EVENTS = 30  # at most, roughly, in size
_WORTH_A_THREAD = 300_000  # bytes of events
# Bytes of events. Fewer are as quickly replayed as fetched from cold memory. Below the second, a
# key only now and then pushes another out of a full cache, which costs as much as a replay.
_WORTH_CACHING, _WORTH_EVICTING, _NOW_AND_THEN = 1000, 16 << 10, 16
# A key's records go to pages once they take its part of this share of the cache, or so many bytes.
_WARM_SHARE, _LEAST_WARM = 1 / 4, 64 << 10
_TALLIED: tuple[str, ...] = ("records", "labels", "delayed_labels", "early_labels", "duplicates")
_TALLIED += ("corrections", "edits", "reused_ids", "held_events", "rejected", "alarms")
_TALLIED += ("pending_records", "pending_labels")
_tallied = itemgetter(*map(STANDING.index, _TALLIED))


@contextmanager
def _uncollected() -> Iterator[None]:
    """A block's objects make no cycles. If the collector met them, it would soon search every
    cached learner too, which takes longer than the block."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Visit:
    """`entries` are those that it has added to the logs."""

    def __init__(self, logs: Logs, recipe: Recipe, out: Output) -> None:
        self._logs, self._recipe, self._out = logs, recipe, out
        self._idle = micros(recipe.policy.expire_after)
        self.entries: list[Entry] = []
        self.must_rewrite = False  # whether the entries that they supersede must go at once
        self._erased: list[Event] = []

    def groups(self, keys: Sequence[str], work: Mapping[str, bytes]) -> Iterator[list[Life]]:
        """The keys' learners, for the caller alone. An unknown key gets a new one.

        Those in the cache come first, or the others would push them out before their turn.
        """
        stamps = self._logs.last_stamps(keys)
        keys = sorted(keys, key=lambda key: stamps.get(key) not in CACHE)
        for first in range(0, len(keys), _KEYS_LOOKED_UP):
            some, size = keys[first : first + _KEYS_LOOKED_UP], 0
            self._logs.expect([key for key in some if key in stamps and stamps[key] not in CACHE])
            group: list[Life] = []
            for key in some:
                if not (life := key in stamps and CACHE.take(stamps[key])):
                    life = self._from_log(key, self._logs.of(key) if key in stamps else [])
                    size += _LIVE_TO_EVENTS * (life.start + life.to_replay)
                if life.learner.recall.is_paged:
                    life.learner.recall.page_with(self._pages(life))
                group.append(life)
                size += _LIVE_TO_EVENTS * len(work.get(key, b""))
                is_light = size < len(group) * _LIVE_TO_EVENTS * _FEW_EVENTS
                if size > _GROUP_BYTES or (len(group) >= _GROUP_KEYS and is_light):
                    yield self._replayed(group)
                    group, size = [], 0
            if group:
                yield self._replayed(group)

    def _from_log(self, key: str, log: list[Entry]) -> Life:
        return Life.from_log(key, log, self._logs, self._recipe)

    def _pages(self, life: Life) -> Pages:
        return Pages(self._logs, life.learner.key, self.entries)

    def _replayed(self, group: list[Life]) -> list[Life]:
        if behind := [life for life in group if life.batches]:
            threaded = self._is_worth_a_thread(sum([life.to_replay for life in behind]))
            take_turns([life.replay() for life in behind], None, threaded)
            for life in behind:
                life.replayed()
        return group

    def _is_worth_a_thread(self, size: int) -> bool:
        return self._recipe.model.releases_gil and size >= _WORTH_A_THREAD

    @_uncollected()
    def apply(self, work: Mapping[str, bytes], snapshot_at: float = SNAPSHOT_AT) -> None:
        """Give each key its encoded batches."""
        out, holds = self._out, self._recipe.policy.wait is not None
        out.brief = len(work) > _MOST_DETAILED
        share = self._recipe.cache_bytes * _WARM_SHARE / max(len(work), len(CACHE), 1)
        most_warm = min(max(share, _LEAST_WARM), self._recipe.most_warm)
        for group in self.groups(list(work), work):
            self._tally([life for life in group if life.is_old], -1)
            given = [work[life.learner.key] for life in group]
            threaded = self._is_worth_a_thread(sum(map(len, given)))
            take_turns(map(self._live, group, given), out, threaded)
            self._report(group)
            for life, encoded in zip(group, given):
                if life.reborn and not life.learner.is_used:
                    continue
                pages = self._pages(life)
                if life.learner.recall.warm_bytes > most_warm:
                    life.freeze(pages)
                self._sow(life.seed)
                self._keep(life, life.entry_for(encoded, snapshot_at, holds, pages))
        if self._erased:
            out.totals["erasures"] += len(self._erased)
            self._erase_from_seeds()

    def _erase_from_seeds(self) -> None:
        """And from the keys that started from them. Those with no snapshot get it by a replay."""
        erased, self._erased, logs = self._erased, [], self._logs
        for seed in list(logs.seeds.values()):
            seed, found = seeds.without(seed, self._recipe.learner("", seed), erased)
            if not found:
                continue
            self._add(seed)
            self._out.totals["erased"] += 1
            keys = [key for key, kind, _, _ in logs.heads() if kind != "expired"]
            for stamp in logs.last_stamps(keys).values():
                CACHE.take(stamp)
            firsts = (logs.of(key)[0] for key in keys)
            apart = [first.key for first in firsts if first.seed != seed.stamp]
            for life in chain.from_iterable(self.groups(apart, {})):
                if _unlearn(life.learner, seed, found):
                    self._keep(life, life.snapshot(self._pages(life)))

    def _live(self, life: Life, encoded: bytes) -> Work:
        batches = life.batches = joined(decode_batches(encoded))
        life.changed, life.reborn = bool(self._out.kept), False
        for batch in batches:
            while (cut := _end_of_life(batch.events, life.learner.clock, self._idle)) is not None:
                yield from life.learner.take(
                    Batch(batch.source, batch.events[:cut], batch.untyped), batches
                )
                dropping = type(batch.events[cut]) is Drop
                yield from self._end(life, dropping)
                batch.events = batch.events[cut + dropping :]
                born = self._from_log(key := life.learner.key, self._logs.of(key))
                life.learner, life.reborn = born.learner, True
                self._tally([life], -1)
            life.changed |= yield from life.learner.take(batch, batches)
            if life.changed and (types := life.learner.intake.types):
                self._out.types |= types

    def _end(self, life: Life, dropping: bool) -> Work:
        learner = life.learner
        if not dropping:
            yield from learner.close("its key had been idle too long")
        yield None
        learner.unreported &= not dropping
        self._report([life])
        self._out.reports.append(Reports.blank([learner.key], dropped=True))
        left = b"" if dropping else b"%d" % learner.counters["records"]
        self.must_rewrite |= dropping
        self._add(Entry(learner.key, "dropped" if dropping else "expired", left))

    def _tally(self, lives: list[Life], sign: int) -> list[tuple[int, ...]]:
        standings, totals = [life.learner.standing() for life in lives], self._out.totals
        for name, column in zip(_TALLIED, _tallied([*zip(*standings)])) if lives else ():
            totals[name] += sign * sum(column)
        return standings

    def _report(self, group: list[Life]) -> None:
        """Whatever has happened since their last reports."""
        standings, learners = self._tally(group, 1), [life.learner for life in group]
        for learner in learners:
            if learner.rejects.rows:
                self._out.rejected += learner.rejects.collect()
        due = [index for index, learner in enumerate(learners) if learner.unreported]
        if due and self._out.unreported is not None:
            self._out.unreported.update(learners[at].key for at in due)
        elif due:
            reporting, standings = [learners[at] for at in due], [standings[at] for at in due]
            self._out.reports.append(reports_now(reporting, self._out.brief, standings))

    def _sow(self, seed: Entry | None) -> None:
        """A later job may have another model, so a replay needs this one to be stored."""
        if seed and seed.stamp not in self._logs.seeds:
            self._add(msgspec.structs.replace(seed, kind="base"))

    def _add(self, entry: Entry) -> None:
        self.entries.append(self._logs.add(entry))

    def _keep(self, life: Life, entry: Entry) -> None:
        self._add(entry)
        if life.learner.erased is not None:
            self._erased += life.learner.erased
            self.must_rewrite, life.learner.erased = True, None
        self._release(life)
        if life.start or life.to_replay > _WORTH_CACHING:
            size, limit = life.learner.nbytes, self._recipe.cache_bytes
            is_dear = life.is_cached or life.start or life.to_replay > _WORTH_EVICTING
            if is_dear or CACHE.nbytes + size <= limit or entry.stamp % _NOW_AND_THEN == 0:
                life.is_cached = True
                CACHE.put(entry.stamp, life, size, limit)

    def _release(self, life: Life) -> None:
        if life.learner.recall.is_paged:
            life.learner.recall.page_with(None)  # or the cache would hold on to these logs

    def expire(self, keys: Sequence[str]) -> None:
        for group in self.groups(keys, {}):
            self._tally(group, -1)
            take_turns([self._end(life, dropping=False) for life in group], self._out)

    def borrowed(self, keys: Sequence[str]) -> Iterator[list[Learner]]:
        """To look at. Those that came from the cache go back to it."""
        stamps = self._logs.last_stamps(keys)
        for group in self.groups(keys, {}):
            yield [life.learner for life in group]
            for life in (life for life in group if life.is_cached):
                self._release(life)
                size = life.learner.nbytes
                CACHE.put(stamps[life.learner.key], life, size, self._recipe.cache_bytes)

    def report(self, keys: Sequence[str]) -> None:
        """On keys whose reports were put off."""
        for group in self.borrowed(keys):
            if used := [each for each in group if each.is_used or each.rejects.counts]:
                self._out.reports.append(reports_now(used, len(keys) > _MOST_DETAILED))

    def snapshot(self, keys: Sequence[str]) -> None:
        """Of those that have any events to replay."""
        for life in (life for group in self.groups(keys, {}) for life in group if life.to_replay):
            self._keep(life, life.snapshot(self._pages(life)))


def _unlearn(learner: Learner, seed: Entry, records: list[Held]) -> bool:
    """What a seed had learnt, if this key started from it or taught it. Returns whether it did."""
    if learner.origin == seed.stamp:
        for held in records:
            learner.unlearn(held)
        return True
    own = [held.event for held in records if learner.recall.count_learnt([held.event])]
    for record in own:
        learner.erase(record.id or "", record)
    return bool(own)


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
