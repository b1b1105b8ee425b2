"""The stateful step: a shard of learners behind Beam's state."""

import logging
import pickle
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, groupby
from typing import Any, NamedTuple

import apache_beam as beam
import msgspec
from apache_beam import coders
from apache_beam.metrics import Metrics
from apache_beam.pvalue import TaggedOutput
from apache_beam.transforms import userstate
from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.utils.timestamp import Timestamp

from bayes_stream.beam.gathering import WINDOW_END
from bayes_stream.beam.rows import Row
from bayes_stream.beam.shard_state import ALLOWANCE, Backlog, ShardState, Stamp
from bayes_stream.formats import storage
from bayes_stream.formats.checkpoints import appending, logfile
from bayes_stream.formats.checkpoints.logfile import Entry
from bayes_stream.formats.checkpoints.saved import Saved, ShardFile, furthest, shard_files
from bayes_stream.formats.predictions import Predictions
from bayes_stream.formats.reports import Reports
from bayes_stream.formats.state import StateError
from bayes_stream.learner.events import (
    FOREVER,
    Batch,
    Erasure,
    decode_batches,
    encode_batches,
    micros,
)
from bayes_stream.learner.output import Cause, Output, causes_of
from bayes_stream.learner.shards import origins
from bayes_stream.learner.shards.cache import CACHE, COPYING, new_stamp
from bayes_stream.learner.shards.lives import SNAPSHOT_IN_BACKLOG
from bayes_stream.learner.shards.recipe import Recipe
from bayes_stream.learner.shards.shard import (
    CHECKPOINT_EVERY,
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


class _Unmeasured(coders.Coder):
    """For what stays within a worker, which Beam would otherwise encode just to learn its size."""

    encode, decode = staticmethod(pickle.dumps), staticmethod(pickle.loads)

    def estimate_size(self, _: Any) -> int:
        return 1 << 20


for _large in Predictions, Reports, Block, Commit, Checkpoint:
    coders.registry.register_coder(_large, _Unmeasured)


@dataclass(frozen=True)
class Durability:
    """Where a shard comes from when its state is empty, and what it leaves behind.

    With `commits`, the runner keeps nothing: each block gives a `Commit`, which the caller adds to
    the checkpoint before it sends the next.
    """

    checkpoint: str | None = None
    start_from: str | None = None
    every: float = CHECKPOINT_EVERY
    launch: int = 0
    keyed: bool = False
    commits: bool = False
    bounded: bool = False

    @property
    def passing(self) -> bool:
        """Whether nothing will read the state after this launch."""
        return self.bounded and not self.checkpoint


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
        entries = shard.take(block, self._recipe, out)
        rewrite, shard.must_rewrite = shard.must_rewrite, False
        shard.logs.lie_on(None)
        CACHE.put(stamp := new_stamp(), shard, shard.logs.nbytes, self._recipe.cache_bytes)
        figures = dict(out.totals), out.types, causes_of(out.rejected), shard.clock, shard.due
        return self._emit(out, Commit(entries, rewrite, self._recipe.settings, stamp, *figures))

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
            self._erase_from_origin(number, block, head.launch or self._where.launch)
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
            head.launch = self._launch_with(head.digest, number)
            head.origin = head.launch or self._where.launch
            if self._where.checkpoint and not self._where.bounded:
                head.checkpointed = 0  # so that the folder shows that the shard is no longer final
        changes = self._state.read(head, bags)
        entries = [] if head.origin is None else self._origin(number, head.origin)
        entries += (entry for change in changes for entry in change.entries)
        shard = Shard(map(self._recipe.up_to_date, entries))
        blocks = [decode_block(change.block) for change in changes if change.block]
        for block in blocks:
            shard.take(block, self._recipe, self._blank.fresh())
        shard.must_rewrite = bool(
            blocks or head.origin is not None or not self._state.is_current(head)
        )
        return shard

    def _launch_with(self, digest: int, number: int) -> int:
        """If the last launch had this very input, its later steps may have failed. So we go back
        to where it began, and give its predictions again."""
        files = shard_files(self._where.checkpoint) if digest and self._where.checkpoint else []
        own = [f for f in files if f.final and (f.shards != self._shards or f.shard == number)]
        return own[-1].launch if own and own[-1].digest == digest else 0

    def _origin(self, number: int, launch: int = 0) -> list[Entry]:
        where, recipe = self._where, self._recipe
        # This launch's own checkpoints are ahead of a runner that is replaying its input.
        if where.checkpoint and (saved := Saved(where.checkpoint, launch or where.launch)):
            origins.require_same(saved.settings, recipe.settings, saved.folder)
            if saved.has(number, self._shards) or not where.start_from:
                return origins.entries_in(saved, number, self._shards)
        if where.start_from:
            saved = Saved(where.start_from).required()
            return list(origins.carried_over(saved, recipe, where.keyed, number, self._shards))
        return []

    def _erase_from_origin(self, number: int, block: Block, launch: int) -> None:
        """An earlier launch's file has to stay, in case this one is replayed."""
        folder, work = self._where.checkpoint or "", dict[str, list[Batch]]()
        for key, data in block.batches.items():
            for batch in decode_batches(data):
                if erasures := [event for event in batch.events if type(event) is Erasure]:
                    work.setdefault(key, []).append(Batch("", [*erasures], batch.untyped))
        for file in shard_files(folder):
            if file.launch < launch and (file.shard, file.shards) == (number, self._shards):
                with storage.open_file(path := storage.join(folder, file.name)) as opened:
                    settings, entries = logfile.read(opened, path)
                    shard = Shard(map(self._recipe.up_to_date, entries))
                known = {key: encode_batches(work[key]) for key in shard.logs.last_stamps([*work])}
                shard.apply(known, self._recipe, Output())
                blocks = appending.blocks_of(shard.logs.entries())
                storage.write(path, logfile.header(settings), *blocks)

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
