"""The local job: read a slice, run the graph over it, commit, and again."""

import importlib
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import msgspec

from bayes_stream.features.bag import tokenize
from bayes_stream.formats import avro, schemas, storage
from bayes_stream.formats.checkpoints.logfile import Entry
from bayes_stream.formats.checkpoints.manifest import Manifest
from bayes_stream.formats.checkpoints.saved import Saved
from bayes_stream.formats.reading.records import Chunk
from bayes_stream.formats.state import VERSION, StateError
from bayes_stream.job.local.ahead import Helper
from bayes_stream.job.local.folder import Folder, write_log
from bayes_stream.job.local.slices import Slice, Slicer
from bayes_stream.job.plan import make_plan, offsets_learnt
from bayes_stream.job.sources import Options
from bayes_stream.job.topics import Topic, topics_in
from bayes_stream.learner.events import FOREVER, DropKey, RetireClass, micros
from bayes_stream.learner.intake.layout import Layout
from bayes_stream.learner.intake.parsing import Parser
from bayes_stream.learner.shards.cache import CACHE, new_stamp
from bayes_stream.learner.shards.origins import entries_in
from bayes_stream.learner.shards.shard import SNAPSHOT_AT, SNAPSHOT_IN_BACKLOG, Block, Shard

if TYPE_CHECKING:
    from bayes_stream.beam.learning import Commit
    from bayes_stream.job.local.graph import SliceGraph

_SNAPSHOT_LAST = 0.25  # a snapshot at the end saves `show` and `predict` a replay
_SHORTEST_NAP, _LONGEST_NAP = 0.05, 2.0


@dataclass
class Progress:
    """Of this run. `all_time` holds the folder's totals."""

    read: int = 0
    totals: Counter[str] = field(default_factory=Counter)
    all_time: Mapping[str, float] = field(default_factory=dict)
    share: float | None = None  # of the input's bytes
    keys: int = 0
    types: dict[str, str] = field(default_factory=dict)  # of the features
    has_hypotheses: bool = False


def _warm_up() -> None:
    """Beam and Numba take a second to load, which a reading process can put to use."""
    importlib.import_module("bayes_stream.job.local.graph")
    tokenize("")


def _snapshot_at(piece: Slice) -> float:
    return _SNAPSHOT_LAST if piece.last else SNAPSHOT_IN_BACKLOG if piece.full else SNAPSHOT_AT


class LocalJob:
    def __init__(
        self,
        out: str,
        given: Mapping[str, Any],
        start_from: str | None = None,
        publish: str | None = None,
    ) -> None:
        self._publish = Topic.parse(publish) if publish else None
        self._inherits = bool(start_from)
        self._folder = Folder(out)
        try:
            # Until a record has been accepted, a run may put right how the input is read.
            old = self._folder.manifest
            self._resuming = bool(old.totals.get("accepted"))
            self._base = old if self._resuming else Manifest()
            self._plan = make_plan(given, start_from, self._base.settings, self._base.job, out)
            self._recipe = self._plan.recipe
            self._graph: SliceGraph | None = None
            self._load()
        except BaseException:
            self._folder.close()
            raise

    def close(self) -> None:
        self._folder.close()

    def _load(self) -> None:
        """Reading the whole checkpoint now shows any damage before anything is added to it."""
        shard = Shard(entries_in(Saved(str(self._folder.checkpoint))) if self._resuming else ())
        if self._base.format < VERSION:
            shard = Shard(map(self._recipe.up_to_date, shard.entries()))
            self._save(shard.entries(), format=VERSION)
        self._clock, self._due = shard.clock, shard.due
        self.progress = Progress(all_time=self._base.totals, keys=len(shard.logs))
        self._keys_at_start = set(shard.logs)
        CACHE.put(self._base.stamp or new_stamp(), shard, shard.nbytes, self._recipe.cache_bytes)

    def run(
        self,
        names: Sequence[str],
        follow: bool = False,
        stop: threading.Event | None = None,
        tell: Callable[[Progress], Any] = id,
        reader: Helper | None = None,
    ) -> Progress:
        """Until the inputs end or `stop` is set. `tell` hears of each commit."""
        stop, slicer = stop or threading.Event(), self._slicer(names, follow)
        with closing(reader.ahead(slicer.slices) if reader else slicer.slices()) as slices:
            _warm_up()
            busy_at, looked_at = time.monotonic(), time.process_time()
            while not stop.is_set() and (piece := next(slices, None)):
                if piece.keyed and not self._plan.layout.key:  # so later runs require them too
                    layout = msgspec.structs.replace(self._plan.layout, key="key")
                    self._plan = self._plan._replace(layout=layout)
                quiet = 0 if piece.records else time.monotonic() - busy_at
                release = self._release(piece.last, follow, quiet)
                if piece.records or release is not None or (piece.last and self.progress.read):
                    block = Block(piece.batches, release, _snapshot_at(piece), ending=piece.last)
                    self._commit(piece, block)
                    busy_at = time.monotonic() if piece.records else busy_at
                    tell(self.progress)
                elif piece.last:
                    self._note_positions(piece)
                else:  # looking for input takes a hundredth of a core at most
                    nap = 100 * (time.process_time() - looked_at)
                    stop.wait(min(max(nap, _SHORTEST_NAP), _LONGEST_NAP))
                looked_at = time.process_time()
        self.progress.has_hypotheses = bool(self._plan.model.hypothesis_names)
        return self.progress

    def _release(self, last: bool, follow: bool, quiet: float) -> int | None:
        """Up to when the events that wait for their turn may have it, whatever their key."""
        wait = self._plan.job.stream.wait
        if wait is None:
            return None
        if last or (follow and self._due is not None and quiet > wait):
            return FOREVER
        until = self._clock - micros(wait)
        return until if follow and self._due is not None and self._due <= until else None

    def _slicer(self, names: Sequence[str], follow: bool) -> Slicer:
        plan = self._plan
        positions = offsets_learnt(plan.start, topics_in(names)) | self._base.positions
        return Slicer(
            names=names,
            options=Options(plan.job.input, plan.layout, follow, str(self._folder.path), positions),
            most_records=plan.job.slice,
            model=self._recipe.model.description(),
            keyed=False if self._resuming else None,
            is_new=not self._resuming,
            trained=self._inherits,
        )

    def _save(self, whole: list[Entry] | None = None, **changes: Any) -> None:
        """Commit what is staged, with changes to the manifest, and perhaps a `whole` new log."""
        fixed = {"settings": self._recipe.settings, "job": self._plan.to_store(), "to_publish": {}}
        if whole is not None:
            fixed |= write_log(self._folder.checkpoint, whole, True, self._recipe.settings)
        self._folder.commit(msgspec.structs.replace(self._base, **fixed | changes))
        self._base = self._folder.manifest

    def _begin(self) -> None:
        """Commit the state that the job starts from."""
        entries = self._plan.first_entries()
        if self._plan.start:
            shard, container = Shard(entries), avro.Container(schemas.REPORT, "deflate")
            reports = (shard.learner(key, self._recipe).report() for key in shard.keys)
            staged = self._folder.staging / "reports/inherited.avro"
            storage.write(str(staged), container.header, container.encode(reports))
        self._save(entries, stamp=new_stamp())

    def _learn(self, block: Block) -> tuple["Commit", dict[str, Any]]:
        if not self._base.log:
            self._begin()
        elif self._base.settings != self._recipe.settings:  # an adjustable one has changed
            CACHE.clear()
            self._save()
        if not self._graph:
            from bayes_stream.job.local.graph import SliceGraph

            transform = self._plan.transform(str(self._folder.checkpoint), shards=1)
            self._graph = SliceGraph(transform, self._folder, self._publish)
        block.stamp = self._base.stamp
        return self._graph.run(block)

    def _commit(self, piece: Slice, block: Block) -> None:
        change, log = self._learn(block)
        totals = Counter(self._base.totals)
        totals.update(
            change.totals | {"accepted": max(piece.records - change.totals.get("rejected", 0), 0)}
        )
        self._save(stamp=change.stamp, positions=piece.positions, totals=dict(totals), **log)
        self._clock, self._due = change.clock, change.due
        progress = self.progress
        progress.types |= change.types
        progress.read += piece.records
        progress.totals.update(change.totals)
        progress.all_time, progress.share, progress.keys = totals, piece.share, change.keys

    def _note_positions(self, piece: Slice) -> None:
        """So that the next run need not read a finished file again to know it."""
        now, stored = map(msgspec.json.encode, (piece.positions, self._base.positions))
        if self._base.log and now != stored:
            self._save(positions=piece.positions)

    def drop(self, key: str, label: str | None = None) -> None:
        """Remove a key, with its rows in the output; or else retire one of its classes."""
        if key not in self._keys_at_start:
            raise StateError(
                f"there is no key {key!r}, only {sorted(filter(None, self._keys_at_start))[:10]}"
            )
        parser = Parser(Layout(), self._recipe.model)
        parser.add(Chunk.of([DropKey(key) if label is None else RetireClass(key, label)]))
        change, log = self._learn(Block(parser.take()))
        if change.totals.get("rejected"):
            raise StateError(f"key {key!r} has no class {label!r} that can be retired")
        renames = self._folder.staged_without(key) if label is None else {}
        self._save(stamp=change.stamp, to_publish=renames, **log)
