"""The stateful step: a shard of learners behind Beam's state."""

import time
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, groupby
from typing import Any, NamedTuple

import apache_beam as beam
import msgspec
from apache_beam import coders
from apache_beam.metrics import Metrics
from apache_beam.pvalue import TaggedOutput
from apache_beam.transforms import userstate
from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.transforms.window import GlobalWindow
from apache_beam.utils.timestamp import Timestamp

from bayes_stream import migrations
from bayes_stream.formats import state
from bayes_stream.formats.checkpoints.logfile import Entry
from bayes_stream.formats.checkpoints.saved import Saved, ShardFile
from bayes_stream.formats.predictions import Predictions
from bayes_stream.learner.events import FOREVER, micros
from bayes_stream.learner.output import Output
from bayes_stream.learner.shards import origins
from bayes_stream.learner.shards.cache import CACHE, new_stamp
from bayes_stream.learner.shards.shard import CHECKPOINT_EVERY, Block, Recipe, Shard, decode_block

REPORTS, REJECTED, CHECKPOINTS = "reports", "rejected", "checkpoints"
NAMESPACE = "bayes_stream"
_ROWS_AT_ONCE = 5000  # predictions in an element, roughly
_WORTH_A_THREAD = 2 << 20  # bytes of events
_EMIT_EVERY = 0.1  # seconds
_PIECE = 16 << 20  # bytes; Dataflow allows a state value 80 MB
_WINDOW_END = GlobalWindow().max_timestamp().micros // 1000 * 1000  # timers keep milliseconds
_COUNTED = ("records", "labels", "duplicates", "rejected", "alarms", "scored", "correct")


class Checkpoint(NamedTuple):
    """A whole shard. It is `final` if the runner is about to discard the shard's state."""

    file: ShardFile
    settings: dict[str, Any]
    entries: list[Entry]


@dataclass(frozen=True)
class Durability:
    """Where a shard comes from when its state is empty, and what it leaves behind."""

    checkpoint: str | None = None
    start_from: str | None = None
    every: float = CHECKPOINT_EVERY
    launch: int = 0
    keyed: bool = False


class Stamp(msgspec.Struct):
    version: int
    settings: int  # a checksum of them
    stamp: int = 0
    pieces: int = 0
    timer: int | None = None
    checkpointed: float = 0.0


class Change(msgspec.Struct, omit_defaults=True):
    """What one call added to the bag. The first since it was emptied has the settings."""

    entries: list[Entry]
    settings: dict[str, Any] | None = None


class Applied(NamedTuple):
    """What a block did to its shard."""

    number: int
    block: Block
    shard: Shard
    entries: list[Entry]
    whole: bool  # whether these replace all earlier entries
    out: Output


class Learn(beam.DoFn):
    """State is a bag of checkpoint entries and a stamp, so a bundle writes only what it adds."""

    STAMP = userstate.ReadModifyWriteStateSpec("stamp", coders.BytesCoder())
    LOG = userstate.BagStateSpec("log", coders.BytesCoder())
    TIMER = userstate.TimerSpec("due", TimeDomain.WATERMARK)

    GROWTH = 2  # how far superseded entries may swell storage

    def __init__(self, recipe: Recipe, shards: int, top: int, durability: Durability) -> None:
        self._recipe, self._shards, self._top, self._durability = recipe, shards, top, durability
        self._settings = recipe.settings | {"shards": shards}
        self._checksum = zlib.crc32(state.pack(self._settings))

    def process(
        self,
        element: tuple[int, bytes],
        stamp: Any = beam.DoFn.StateParam(STAMP),  # noqa: B008
        log: Any = beam.DoFn.StateParam(LOG),  # noqa: B008
        timer: Any = beam.DoFn.TimerParam(TIMER),  # noqa: B008
    ) -> Iterator[Any]:
        return self._apply(element[0], self._block_in(element[1]), stamp, log, timer)

    def _block_in(self, value: bytes) -> Block:
        return decode_block(value)

    @userstate.on_timer(TIMER)
    def on_timer(
        self,
        number: Any = beam.DoFn.KeyParam,
        now: Any = beam.DoFn.TimestampParam,
        stamp: Any = beam.DoFn.StateParam(STAMP),  # noqa: B008
        log: Any = beam.DoFn.StateParam(LOG),  # noqa: B008
        timer: Any = beam.DoFn.TimerParam(TIMER),  # noqa: B008
    ) -> Iterator[Any]:
        # Runners drop state when the global window ends, and Flink's `stop` ends it.
        ending = now.micros >= _WINDOW_END
        until = FOREVER if ending else now.micros + 1000 - micros(self._recipe.policy.wait)
        return self._apply(number, Block({}, until, ending=ending), stamp, log, timer)

    def _apply(self, number: int, block: Block, stamp: Any, log: Any, timer: Any) -> Iterator[Any]:
        head, recipe, out = self._read(stamp, block), self._recipe, Output(self._top)
        shard = self._is_current(head) and CACHE.take(head.stamp)
        shard = shard or self._load(number, head, log)
        apply = partial(shard.apply, block.batches, recipe, out, block.snapshot_at)
        large = sum(map(len, block.batches.values())) >= _WORTH_A_THREAD
        entries = (yield from _emitting(apply, out)) if large else apply()
        if block.release is not None:
            entries += shard.release(block.release, recipe, out)
        if block.ending:
            entries += shard.settle(recipe)
        whole = shard.take_rewrite(self.GROWTH)
        head.stamp = new_stamp()
        applied = Applied(number, block, shard, shard.entries() if whole else entries, whole, out)
        saved = self._keep(applied, head, log, timer)
        stamp.write(msgspec.msgpack.encode(head))
        CACHE.put(head.stamp, shard, shard.nbytes, recipe.cache_bytes)
        yield from _emit(out, saved)

    def _keep(self, applied: Applied, head: Stamp, log: Any, timer: Any) -> Checkpoint | None:
        """Make a block's effects durable. Only the timer asks for a release."""
        self._store(applied.entries, applied.whole, head, log)
        ending, fired = applied.block.ending, applied.block.release is not None
        if not ending:
            self._arm(timer, head, applied.shard.due, fired)
        return self._checkpoint(applied.number, applied.shard, head, ending)

    def _read(self, stamp: Any, block: Block) -> Stamp:
        if not (stored := stamp.read()):
            return Stamp(state.VERSION, self._checksum, block.stamp, checkpointed=time.time())
        head = msgspec.convert(migrations.runner_stamp(msgspec.msgpack.decode(stored)), Stamp)
        state.check_version(head.version, "the runner's state")
        return head

    def _is_current(self, head: Stamp) -> bool:
        return head.version == state.VERSION and head.settings == self._checksum

    def _load(self, number: int, head: Stamp, log: Any) -> Shard:
        if not head.pieces:
            entries = self._origin(number)
        else:
            changes = list(_changes_in(log.read()))
            entries = [entry for change in changes for entry in change.entries]
            if self._is_current(head):
                return Shard(entries)
            self._require_same_settings(head, changes[0])
        shard = Shard(map(self._recipe.up_to_date, Shard(entries).entries()))
        head.version, head.settings = state.VERSION, self._checksum
        self._store(shard.entries(), True, head, log)
        return shard

    def _require_same_settings(self, head: Stamp, first: Change) -> None:
        if first.settings:
            origins.require_same(first.settings, self._settings, "the runner")
        elif head.settings != migrations.settings_checksum_1(self._settings, self._shards):
            raise state.StateError(
                "the runner's state was made under another model, policy or number of shards."
                " Restore the old settings, or start a new job from the old one's checkpoint."
            )

    def _origin(self, number: int) -> list[Entry]:
        where, recipe = self._durability, self._recipe
        # This launch's own checkpoints are ahead of a runner that is replaying its input.
        if where.checkpoint and (saved := Saved(where.checkpoint, where.launch)):
            origins.require_same(saved.settings, recipe.settings, saved.folder)
            if saved.has(number, self._shards) or not where.start_from:
                return origins.entries_in(saved, number, self._shards)
        if where.start_from:
            saved = Saved(where.start_from).required()
            return origins.carried_over(saved, recipe, where.keyed, number, self._shards)
        return []

    def _store(self, entries: list[Entry], whole: bool, head: Stamp, log: Any) -> None:
        if whole:
            log.clear()
        change = msgspec.msgpack.encode(Change(entries, self._settings if whole else None))
        framed = len(change).to_bytes(8) + change
        for start in range(0, len(framed), _PIECE):
            log.add(head.pieces.to_bytes(8) + framed[start : start + _PIECE])
            head.pieces += 1
        Metrics.counter(NAMESPACE, "state_bytes_written").inc(len(framed))

    def _checkpoint(self, number: int, shard: Shard, head: Stamp, final: bool) -> Checkpoint | None:
        if not final and time.time() - head.checkpointed < self._durability.every:
            return None
        head.checkpointed = time.time()
        file = ShardFile(self._durability.launch, final, number, self._shards)
        return Checkpoint(file, self._recipe.settings, shard.entries())

    def _arm(self, timer: Any, head: Stamp, due: int | None, fired: bool) -> None:
        """One timer serves both ends, as Beam's timer tags are not portable."""
        wanted = _WINDOW_END
        if due is not None and due > -FOREVER:
            wanted = min(due + micros(self._recipe.policy.wait), wanted)
        if fired or wanted != head.timer:  # each `set` is a message to the runner
            timer.set(Timestamp(micros=wanted))
            head.timer = wanted


def _changes_in(pieces: Iterable[bytes]) -> Iterator[Change]:
    """A bag has no order, so each piece starts with its number, and each change with its size."""
    rest = memoryview(b"".join(piece[8:] for piece in sorted(pieces)))
    while rest:
        end = 8 + int.from_bytes(rest[:8])
        yield msgspec.convert(migrations.runner_change(msgspec.msgpack.decode(rest[8:end])), Change)
        rest = rest[end:]


def _take_predictions(out: Output) -> Iterator[Predictions]:
    ready = out.predictions[:]
    del out.predictions[: len(ready)]  # another thread may be adding more
    ends = accumulate(map(len, ready))
    for _, parts in groupby(ready, lambda _: next(ends) // _ROWS_AT_ONCE):
        yield Predictions.joined(list(parts))


def _emitting(apply: Callable[[], list[Entry]], out: Output) -> Generator[Any, None, list[Entry]]:
    """Learn in another thread, so that the later steps can work on the first predictions."""
    with ThreadPoolExecutor(1) as thread:
        applying = thread.submit(apply)
        while not wait([applying], _EMIT_EVERY).done:
            yield from _take_predictions(out)
    return applying.result()


def _emit(out: Output, saved: Checkpoint | None) -> Iterator[Any]:
    for name in _COUNTED:
        if out.totals[name]:
            Metrics.counter(NAMESPACE, name).inc(int(out.totals[name]))
    yield from _take_predictions(out)
    yield from (TaggedOutput(REPORTS, report) for report in out.reports)
    yield from (TaggedOutput(REJECTED, rejected) for rejected in out.rejected)
    if saved:
        yield TaggedOutput(CHECKPOINTS, saved)


def learn(blocks: Any, dofn: Learn) -> Any:
    """The step's outputs. The main one is `predictions`, in columns."""
    step = beam.ParDo(dofn).with_input_types(tuple[int, bytes]).with_output_types(Any)
    return blocks | "Learn" >> step.with_outputs(REPORTS, REJECTED, CHECKPOINTS, main="predictions")
