"""Many keys' learners, kept as logs that grow in proportion to what each key is given."""

import time
import zlib
from collections.abc import Iterable, Iterator, Mapping

import msgspec

from bayes_stream import migrations
from bayes_stream.formats.checkpoints.archive import Archive
from bayes_stream.formats.checkpoints.logfile import Entry
from bayes_stream.learner.events import (
    Ageing,
    AnyEvent,
    Batch,
    Release,
    Renaming,
    decode_batches,
    encode_batches,
)
from bayes_stream.learner.learner import Learner
from bayes_stream.learner.output import Output
from bayes_stream.learner.policy import FOREVER, micros
from bayes_stream.learner.rounds import take_turns
from bayes_stream.learner.shards import seeds
from bayes_stream.learner.shards.lives import SNAPSHOT_AT, Life, Pages
from bayes_stream.learner.shards.logs import Logs
from bayes_stream.learner.shards.recipe import Recipe
from bayes_stream.learner.shards.visit import Visit

CLUSTER_SHARDS = 128
CHECKPOINT_EVERY = 300.0  # seconds between a busy shard's checkpoints on a cluster


class Block(msgspec.Struct, omit_defaults=True):
    """Work for one shard."""

    batches: dict[str, bytes]  # encoded, by key
    release: int | None = None  # afterwards, let the events up to this time have their turn
    snapshot_at: float = SNAPSHOT_AT
    stamp: int = 0  # in a local job's slice, that of its checkpoint
    ending: bool = False  # whether the input ends with it
    digest: int = 0  # of the shard's whole input, if that is known
    reached: dict[str, int] = {}  # the offsets that its topics had been read to
    renaming: Renaming | None = None  # for every key, and those to come


encode_block = msgspec.msgpack.Encoder().encode
_decode_block = msgspec.msgpack.Decoder(Block).decode


def decode_block(data: bytes) -> Block:
    return _decode_block(migrations.block(data))


def shard_of(key: str, shards: int) -> int:
    return zlib.crc32(key.encode()) % shards


class Shard:
    """A learner is built from its log only when its key is touched."""

    def __init__(self, entries: Iterable[Entry] = (), archive: Archive | None = None) -> None:
        self.logs = Logs(entries, archive)
        self.must_rewrite = False
        self.clock = self._next_sweep = self._next_ageing = -FOREVER
        self._due: dict[str, int] = {}
        self._knows_times = False

    def read_times(self, recipe: Recipe) -> None:
        """Set `clock` and `due`. An archive is searched only if the policy uses them."""
        if not self._knows_times and (recipe.policy.needs_times or not self.logs.is_archived):
            self._knows_times = True
            for key, _, clock, due in self.logs.heads():
                self._note_times(key, clock, due)

    def _note_times(self, key: str, clock: int | None, due: int | None) -> None:
        self.clock = max(self.clock, -FOREVER if clock is None else clock)
        self._due.pop(key, None)
        if due is not None:
            self._due[key] = due

    @property
    def due(self) -> int | None:
        """The earliest time among the events that wait for their turn."""
        return min(self._due.values(), default=None)

    @property
    def keys(self) -> list[str]:
        return [key for key, kind, _, _ in self.logs.heads() if kind != "expired"]

    def learners(self, keys: list[str], recipe: Recipe) -> Iterator[list[Learner]]:
        """A few at a time, for the caller alone. An unknown key gets a new one."""
        for group in Visit(self.logs, recipe, Output()).groups(keys, {}):
            yield [life.learner for life in group]

    def learner(self, key: str, recipe: Recipe) -> Learner:
        return next(self.learners([key], recipe))[0]

    def catch_up(self, learner: Learner, stamp: int, is_intact: bool) -> bool:
        """Bring one that stands for an earlier entry up to date, if a replay is enough for that."""
        key = learner.key
        is_current = self.logs.last_stamps([key]).get(key, 0) == stamp > 0
        entries = [] if is_current else self.logs.after(key, stamp) if is_intact else None
        if entries is None:
            return False
        learner.recall.page_with(Pages(self.logs, key, []))
        life = Life(learner, batches=[b for e in entries for b in decode_batches(e.data)])
        take_turns([life.replay()])
        life.replayed()
        return True

    def take(self, block: Block, recipe: Recipe, out: Output) -> list[Entry]:
        """Returns the new entries."""
        entries = self.apply(block.batches, recipe, out, block.snapshot_at)
        if block.release is not None:
            entries += self.release(block.release, recipe, out)
        if renaming := block.renaming:
            entries += self._tell(self.keys, renaming, recipe, out)
            seed = self.logs.seed or recipe.seed
            seed = seeds.renamed(seed, recipe.learner("", seed), renaming.old, renaming.new)
            entries.append(self.logs.add(seed))
        entries += self._age(recipe, out)
        return entries + self._settle(recipe) if block.ending else entries

    def _tell(self, keys: list[str], event: AnyEvent, recipe: Recipe, out: Output) -> list[Entry]:
        return self.apply(dict.fromkeys(keys, encode_batches([Batch("", [event])])), recipe, out)

    def _age(self, recipe: Recipe, out: Output) -> list[Entry]:
        """Ten times within the age limit. A stream with no times goes by this machine's clock."""
        limit = micros(recipe.policy.max_remembered_age)
        now = self.clock if self.clock > -FOREVER else time.time_ns() // 1000
        if limit == FOREVER or now < self._next_ageing:
            return []
        self._next_ageing, live = now + limit // 10, set(self.keys)
        keys = [key for key in self.logs.holding_more_than(0) if key in live]
        return self._tell(keys, Ageing(now), recipe, out)

    def take_rewrite(self, growth: int) -> bool:
        """Whether storage should now be replaced by the logs' entries: when it is `growth` times
        their size, or holds what must go."""
        if rewrite := self.must_rewrite or self.logs.is_swollen(growth):
            self.must_rewrite = False
            self.logs.rewritten()
        return rewrite

    def apply(
        self,
        work: Mapping[str, bytes],
        recipe: Recipe,
        out: Output,
        snapshot_at: float = SNAPSHOT_AT,
    ) -> list[Entry]:
        """Give each key its encoded batches. Returns the new entries."""
        self.read_times(recipe)
        (visit := Visit(self.logs, recipe, out)).apply(work, snapshot_at)
        is_timed = recipe.policy.needs_times or self._due
        self.must_rewrite |= visit.must_rewrite
        for entry in visit.entries:
            if is_timed and (entry.kind == "events" or entry.replaces_all):
                self._note_times(entry.key, entry.clock, entry.due)
        idle = micros(recipe.policy.expire_after)
        if idle != FOREVER and self.clock >= self._next_sweep:
            self._next_sweep, heads = self.clock + idle // 10, self.logs.heads()
            gone = [key for key, _, at, _ in heads if at is not None and self.clock - at > idle]
            visit.expire(gone)
            for key in gone:
                self._note_times(key, None, None)
        return visit.entries

    def release(self, until: int, recipe: Recipe, out: Output) -> list[Entry]:
        """Let the events up to a time have their turn."""
        self.read_times(recipe)
        keys = [key for key, due in self._due.items() if due <= until]
        return self._tell(keys, Release(until), recipe, out)

    def _settle(self, recipe: Recipe) -> list[Entry]:
        """Before storage is left alone, rid it of records that the policy would not have kept."""
        keys = self.logs.holding_more_than(2 * recipe.policy.most_kept)
        self.must_rewrite |= bool(keys)
        (visit := Visit(self.logs, recipe, Output())).snapshot(keys)
        return visit.entries
