"""The stateful step: a shard of learners behind Beam's state."""

import logging
import pickle
import time
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate, groupby
from typing import Any, NamedTuple, Self

import apache_beam as beam
import msgspec
from apache_beam import coders
from apache_beam.metrics import Metrics
from apache_beam.pvalue import TaggedOutput
from apache_beam.transforms import userstate
from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.utils.timestamp import Timestamp

from bayes_stream.beam.durability import Durability
from bayes_stream.beam.gathering import WINDOW_END
from bayes_stream.beam.rows import Row
from bayes_stream.beam.shard_state import ALLOWANCE, Backlog, ShardState, Stamp
from bayes_stream.formats.checkpoints.logfile import Entry
from bayes_stream.formats.checkpoints.saved import Saved, ShardFile, furthest
from bayes_stream.formats.predictions import Predictions
from bayes_stream.formats.reports import Reports
from bayes_stream.formats.state import StateError
from bayes_stream.learner.output import Cause, Output, causes_of
from bayes_stream.learner.policy import FOREVER, micros
from bayes_stream.learner.shards.cache import CACHE, COPYING, new_stamp
from bayes_stream.learner.shards.lives import SNAPSHOT_IN_BACKLOG
from bayes_stream.learner.shards.recipe import Recipe
from bayes_stream.learner.shards.shard import (
    Block,
    Shard,
    decode_block,
    encode_block,
)

REPORTS, REJECTED, CHECKPOINTS = "reports", "rejected", "checkpoints"
NAMESPACE = "bayes_stream"
_ROWS_AT_ONCE = 5000  # in an element, roughly
_COUNTED = "records", "labels", "duplicates", "rejected", "alarms", "scored", "correct"
_COUNTERS = {name: Metrics.counter(NAMESPACE, name) for name in (*_COUNTED, "state_bytes_written")}
_GROWTH = 2  # how far superseded entries may swell the state


class Checkpoint(NamedTuple):
    """A whole shard. It is `final` if the runner is about to discard the shard's state."""

    file: ShardFile
    settings: dict[str, Any]
    entries: list[Entry]


class Commit(msgspec.Struct):
    """What a block did to its shard, for a caller that stores it."""

    entries: list[Entry]
    rewrite: bool  # whether the entries that these supersede must go now
    settings: dict[str, Any]
    stamp: int
    totals: dict[str, Any]
    types: dict[str, str]
    causes: dict[str, Cause]
    clock: int
    due: int | None

    @classmethod
    def of(cls, shard: Shard, out: Output, entries: list[Entry], recipe: Recipe) -> Self:
        rewrite, shard.must_rewrite = shard.must_rewrite, False
        figures = dict(out.totals), out.types, causes_of(out.rejected), shard.clock, shard.due
        return cls(entries, rewrite, recipe.settings, new_stamp(), *figures)


class _Unmeasured(coders.Coder):
    """For what stays within a worker, which Beam would otherwise encode just to learn its size."""

    encode, decode = staticmethod(pickle.dumps), staticmethod(pickle.loads)

    def estimate_size(self, _: Any) -> int:
        return 1 << 20


for _large in Predictions, Reports, Block, Commit, Checkpoint:
    coders.registry.register_coder(_large, _Unmeasured)


class Learn(beam.DoFn):
    """State is a bag of checkpoint entries and a stamp, so a bundle writes only what it adds."""

    STAMP = userstate.ReadModifyWriteStateSpec("stamp", coders.BytesCoder())
    LOG = userstate.BagStateSpec("log", coders.BytesCoder())
    SPARE = userstate.BagStateSpec("spare", coders.BytesCoder())
    TIMER = userstate.TimerSpec("due", TimeDomain.WATERMARK)

    def __init__(self, recipe: Recipe, shards: int, blank: Output, durability: Durability) -> None:
        self._recipe, self._shards, self._blank, self._where = recipe, shards, blank, durability
        self._state = ShardState(recipe.settings | {"shards": shards})
        self._has_warned = durability.commits

    def start_bundle(self) -> None:
        self._written: Counter[int] = Counter()  # by shard

    def process(
        self,
        element: tuple[int, Any],
        stamp: Any = beam.DoFn.StateParam(STAMP),  # noqa: B008
        log: Any = beam.DoFn.StateParam(LOG),  # noqa: B008
        spare: Any = beam.DoFn.StateParam(SPARE),  # noqa: B008
        timer: Any = beam.DoFn.TimerParam(TIMER),  # noqa: B008
    ) -> Iterator[Any]:
        if self._where.commits:
            return self._commit(*element)
        return self._apply(*element, stamp, (log, spare), timer)

    @userstate.on_timer(TIMER)
    def on_timer(
        self,
        number: Any = beam.DoFn.KeyParam,
        now: Any = beam.DoFn.TimestampParam,
        stamp: Any = beam.DoFn.StateParam(STAMP),  # noqa: B008
        log: Any = beam.DoFn.StateParam(LOG),  # noqa: B008
        spare: Any = beam.DoFn.StateParam(SPARE),  # noqa: B008
        timer: Any = beam.DoFn.TimerParam(TIMER),  # noqa: B008
    ) -> Iterator[Any]:
        # Runners drop state when the global window ends, and Flink's `stop` ends it.
        ending = now.micros >= WINDOW_END
        until = FOREVER if ending else now.micros + 1000 - micros(self._recipe.policy.wait)
        block = encode_block(Block({}, until, ending=ending))
        return self._apply(number, block, stamp, (log, spare), timer)

    def _commit(self, number: int, block: Block) -> Iterator[Any]:
        archive, out = Saved(self._where.checkpoint or "").archive(), self._blank.fresh()
        if not archive:
            raise StateError(f"the log in {self._where.checkpoint} or its index has gone")
        shard = CACHE.take(block.stamp) or Shard((), archive)
        shard.logs.lie_on(archive)
        commit = Commit.of(shard, out, shard.take(block, self._recipe, out), self._recipe)
        shard.logs.lie_on(None)
        CACHE.put(commit.stamp, shard, shard.logs.nbytes, self._recipe.cache_bytes)
        return self._emit(out, commit)

    def _apply(self, number: int, data: bytes, stamp: Any, bags: Any, timer: Any) -> Iterator[Any]:
        head = self._state.read_stamp(stamp.read())
        block = decode_block(data)
        out = self._blank.fresh()
        head.digest, ending = block.digest or head.digest, block.ending
        head.reached = furthest(head.reached, block.reached)
        if self._where.passing:
            block.snapshot_at, block.ending = SNAPSHOT_IN_BACKLOG, False
        cached = self._state.is_current(head) and (
            COPYING.take(head.stamp) or CACHE.take(head.stamp)
        )
        shard, backlog = cached or (self._load(number, head, bags), Backlog())
        entries, whole = shard.take(block, self._recipe, out), shard.take_rewrite(_GROWTH)
        if out.totals["erasures"] and self._where.checkpoint:
            self._where.erase_from_origin(self._recipe, number, self._shards, block, head.launch)
            head.checkpointed = 0
        allowance = ALLOWANCE - self._written[number]
        written = self._state.write(
            head, bags, shard, backlog, data, None if whole else entries, allowance
        )
        self._written[number] += written
        _COUNTERS["state_bytes_written"].inc(written)
        fired = block.release is not None
        saved = self._checkpoint(number, shard, head, ending, fired)
        if not ending:
            self._arm(timer, head, shard.due, fired, unsaved=not saved)
        head.stamp = new_stamp()
        stamp.write(msgspec.msgpack.encode(head))
        if not (backlog and COPYING.admit(head.stamp, (shard, backlog))):
            CACHE.put(head.stamp, (shard, backlog), shard.logs.nbytes, self._recipe.cache_bytes)
        return self._emit(out, saved)

    def _load(self, number: int, head: Stamp, bags: Any) -> Shard:
        if not head.pieces:
            head.launch = self._where.launch_with(head.digest, number, self._shards)
            head.origin = head.launch or self._where.launch
            if self._where.checkpoint and not self._where.bounded:
                head.checkpointed = 0  # so that the folder shows that the shard is no longer final
        changes = self._state.read(head, bags)
        entries: list[Entry] = []
        if head.origin is not None:
            entries = self._where.origin(self._recipe, number, self._shards, head.origin)
        entries += (entry for change in changes for entry in change.entries)
        shard = Shard(map(self._recipe.up_to_date, entries))
        blocks = [decode_block(change.block) for change in changes if change.block]
        for block in blocks:
            shard.take(block, self._recipe, self._blank.fresh())
        shard.must_rewrite = bool(
            blocks or head.origin is not None or not self._state.is_current(head)
        )
        return shard

    def _checkpoint(
        self, number: int, shard: Shard, head: Stamp, final: bool, fired: bool
    ) -> Checkpoint | None:
        is_due = time.time() - head.checkpointed >= self._where.every
        if not (final or is_due or (fired and head.timer == self._next_checkpoint(head))):
            return None
        head.checkpointed, launch = time.time(), head.launch or self._where.launch
        file = ShardFile(launch, final, number, self._shards, head.digest * final)
        settings = self._recipe.settings | {"reached": head.reached}
        return Checkpoint(file, settings, list(shard.logs.entries()))

    def _next_checkpoint(self, head: Stamp) -> int:
        """For a shard that falls quiet. A live stream's watermark follows the clock."""
        if self._where.bounded or not self._where.checkpoint:
            return WINDOW_END
        return micros(round(head.checkpointed + self._where.every))

    def _arm(self, timer: Any, head: Stamp, due: int | None, fired: bool, unsaved: bool) -> None:
        """One timer serves all ends, as Beam's timer tags are not portable."""
        wanted = min(self._next_checkpoint(head), WINDOW_END) if unsaved else WINDOW_END
        if due is not None and due > -FOREVER:
            wanted = min(due + micros(self._recipe.policy.wait), wanted)
        if fired or wanted != head.timer:  # each `set` is a message to the runner
            timer.set(Timestamp(micros=wanted))
            head.timer = wanted

    def _emit(self, out: Output, saved: Checkpoint | Commit | None) -> Iterator[Any]:
        for name in _COUNTED:
            if out.totals[name]:
                _COUNTERS[name].inc(int(out.totals[name]))
        if out.rejected and not self._has_warned:
            self._has_warned, reason = True, out.rejected[0]["reason"]
            message = "A record went to `rejected`, and others may follow: %s"
            logging.getLogger(__name__).warning(message, reason)
        yield from gathered(out.predictions)
        yield from (TaggedOutput(REPORTS, reports) for reports in gathered(out.reports))
        yield from (TaggedOutput(REJECTED, Row(rejected)) for rejected in out.rejected)
        if saved:
            yield TaggedOutput(CHECKPOINTS, saved)


def gathered(tables: list[Any]) -> Iterator[Any]:
    ends = accumulate(map(len, tables))
    for _, some in groupby(tables, lambda _: next(ends) // _ROWS_AT_ONCE):
        yield type(tables[0]).joined(list(some))
