"""The local job: read a slice, run the graph over it, commit, and again."""

import copy
import gc
import importlib
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from itertools import islice
from typing import TYPE_CHECKING, Any

import msgspec

from bayes_stream.features.bag import tokenize
from bayes_stream.formats.reading.records import Chunk
from bayes_stream.formats.state import StateError
from bayes_stream.job.local import spool
from bayes_stream.job.local.ahead import Helper
from bayes_stream.job.local.folder import Folder
from bayes_stream.job.local.opening import (
    starts_at_the_end,
)
from bayes_stream.job.local.progress import Progress
from bayes_stream.job.local.slices import Slice, Slicer
from bayes_stream.job.local.stored import Stored
from bayes_stream.job.sources import Options, by_kind
from bayes_stream.job.sources.pipes import Pipes
from bayes_stream.job.topics import Topic
from bayes_stream.learner.events import FOREVER, DropKey, RetireClass, micros
from bayes_stream.learner.intake.layout import Layout
from bayes_stream.learner.intake.parsing import Parser
from bayes_stream.learner.shards.lives import SNAPSHOT_AT, SNAPSHOT_IN_BACKLOG
from bayes_stream.learner.shards.shard import Block

if TYPE_CHECKING:
    from bayes_stream.beam.learning import Commit
    from bayes_stream.job.local.graph import SliceGraph

_SNAPSHOT_LAST = 0.25  # a snapshot at the end saves `show` and `predict` a replay
_MOST_UNCOLLECTED = 80 << 20  # bytes; Beam leaves slices in cycles, too few to wake the collector
_SHORTEST_NAP, _LONGEST_NAP = 0.05, 2.0


def _warm_up() -> None:
    """Beam and Numba take a second to load, which a reading process can put to use."""
    importlib.import_module("bayes_stream.job.local.graph")
    tokenize("")


def _can_wait(slicer: Slicer) -> bool:
    """Whether a slice that is not committed would be read again."""
    return Pipes not in by_kind(slicer.names)


def _snapshot_at(piece: Slice) -> float:
    return _SNAPSHOT_LAST if piece.last else SNAPSHOT_IN_BACKLOG if piece.full else SNAPSHOT_AT


class LocalJob:
    def __init__(
        self,
        out: str,
        given: Mapping[str, Any],
        start_from: str | None = None,
        publish: str | None = None,
        inputs: Sequence[str] = (),
    ) -> None:
        """Told its `inputs`, a job that has learnt nothing may begin again with other settings."""
        self._publish = Topic.parse(publish) if publish else None
        self._folder, self._names, self._uncollected = Folder(out), inputs, 0
        try:
            self._stored = Stored(self._folder, given, start_from, inputs)
            self._graph: SliceGraph | None = None
            self.progress = Progress(encoding=self._stored.plan.job.input.encoding)
            self._sure_progress: Progress | None = None  # before a doubtful commit
            self._load()
        except BaseException:
            self._folder.close()
            raise

    def close(self) -> None:
        self._folder.close()

    def _load(self) -> None:
        shard = self._stored.load()
        self._clock, self._due = shard.clock, shard.due
        self.progress.all_time = self._stored.manifest.totals

    def run(
        self,
        names: Sequence[str],
        follow: bool = False,
        stop: threading.Event | None = None,
        tell: Callable[[Progress], Any] = id,
        reader: Helper | None = None,
    ) -> Progress:
        """Until the inputs end or `stop` is set. `tell` hears of each commit."""
        self._names, stop = names, stop or threading.Event()
        while not self._take(self._slicer(follow), stop, tell, reader):
            self._stored.go_back()
            self.progress, reader = self._sure_progress or self.progress, None
            self._load()
        self.progress.note_keys(self._stored.shard().logs)
        self.progress.has_hypotheses = bool(self._stored.plan.model.hypothesis_names)
        return self.progress

    def _take(
        self, slicer: Slicer, stop: threading.Event, tell: Callable[..., Any], reader: Helper | None
    ) -> bool:
        """Returns False, having committed no more, if the last commit is to be taken back."""
        with closing(reader.ahead(slicer.slices) if reader else slicer.slices()) as slices:
            _warm_up()
            busy_at, looked_at = time.monotonic(), time.process_time()
            while not stop.is_set() and (piece := next(slices, None)):
                if self._folder.has_grown_within_a_row() and _can_wait(slicer):
                    return False
                self._stored.plan = self._stored.plan._replace(layout=piece.layout)
                self.progress.files, self.progress.layout = piece.files, piece.layout
                quiet = 0 if piece.records else time.monotonic() - busy_at
                release = self._release(piece.last, slicer.options.follow, quiet)
                if release is not None or self._has_news(piece):
                    self._commit(piece, release)
                    busy_at = time.monotonic() if piece.records else busy_at
                    tell(self.progress)
                elif piece.last or piece.again is not None:
                    self._note_positions(piece)
                else:  # looking for input takes a hundredth of a core at most
                    nap = 100 * (time.process_time() - looked_at)
                    stop.wait(min(max(nap, _SHORTEST_NAP), _LONGEST_NAP))
                looked_at = time.process_time()
        return True

    def _has_news(self, piece: Slice) -> bool:
        has_a_start = self._stored.start_from or starts_at_the_end(self._names)
        is_due = (piece.ending and self.progress.read) or (
            has_a_start and not self._stored.manifest.log
        )
        return bool(piece.size or piece.records or is_due)

    def _release(self, last: bool, follow: bool, quiet: float) -> int | None:
        """Up to when the events that wait for their turn may have it, whatever their key."""
        wait = self._stored.plan.job.stream.wait
        if wait is None:
            return None
        if last or (follow and self._due is not None and quiet > wait):
            return FOREVER
        until = self._clock - micros(wait)
        return until if follow and self._due is not None and self._due <= until else None

    def _slicer(self, follow: bool) -> Slicer:
        plan, manifest = self._stored.plan, self._stored.manifest
        positions = manifest.positions if manifest.log else plan.positions(self._names)
        return Slicer(
            names=self._names,
            options=Options(plan.job.input, plan.layout, follow, str(self._folder.path), positions),
            most_records=plan.job.slice,
            model=self._stored.recipe.model.description(),
            is_new=not manifest.totals.get("accepted"),
            trained=bool(self._stored.start_from or manifest.start[0]),
            needs_times=plan.job.stream.needs_times,
            again=self._folder.rejected_places() if manifest.corrected else None,
        )

    def _learn(self, block: Block, spooled: str | None) -> tuple[Commit, dict[str, Any]]:
        if not self._stored.manifest.log:
            self._stored.begin(self._names)
        if not self._graph:
            from bayes_stream.job.local.graph import SliceGraph

            transform = self._stored.plan.transform(str(self._folder.checkpoint), shards=1)
            self._graph = SliceGraph(transform, self._folder, self._publish)
        block.stamp = self._stored.manifest.stamp
        return self._graph.run(block, spooled)

    def _commit(self, piece: Slice, release: int | None) -> None:
        block = Block({}, release, _snapshot_at(piece), ending=piece.ending)
        (change, fields), old = self._learn(block, piece.spooled), self._stored.manifest
        totals = Counter(old.totals)
        totals.update(change.totals)
        totals["accepted"] += max(piece.records - change.totals.get("rejected", 0), 0)
        if again := set(piece.again or ()):
            totals["rejected"] -= len(again)
            fields |= self._folder.staged_without(lambda row: row["place"] in again, ["rejected"])
        if piece.doubtful:
            before = msgspec.structs.replace(old, doubtful={}, before=None)
            fields |= {"doubtful": piece.doubtful, "before": before}
            self._sure_progress = copy.deepcopy(self.progress)
        fields |= {"corrected": piece.again is not None and piece.full, "totals": dict(totals)}
        self._stored.save(stamp=change.stamp, positions=piece.positions, **fields)
        self._clock, self._due = change.clock, change.due
        self.progress.add(piece, change, totals)
        self._uncollected += piece.size
        if self._uncollected > _MOST_UNCOLLECTED:
            self._uncollected = 0
            gc.collect(1)

    def _note_positions(self, piece: Slice) -> None:
        """So that the next run need not read a finished file again to know it."""
        old, encode = self._stored.manifest, msgspec.json.encode
        if old.log and (encode(piece.positions) != encode(old.positions) or old.corrected):
            doubts: dict[str, Any] = {"doubtful": old.doubtful, "before": old.before}
            self._stored.save(positions=piece.positions, corrected=False, **doubts)

    def drop(self, key: str, label: str | None = None) -> None:
        """Remove a key, with its rows in the output; or else retire one of its classes."""
        if not (logs := self._stored.shard().logs).last_stamps([key]):
            others = [other for other, *_ in islice(logs.heads(), 10) if other]
            raise StateError(f"there is no key {key!r}, only {others}")
        parser = Parser(Layout(), self._stored.recipe.model)
        parser.add(Chunk.of([DropKey(key) if label is None else RetireClass(key, label)]))
        change, log = self._learn(Block({}), spool.put(str(self._folder.path), parser.take()))
        if change.totals.get("rejected"):
            raise StateError(f"key {key!r} has no class {label!r} that can be retired")
        if label is None:
            self._folder.discard_staged()
            log |= self._folder.staged_without(lambda row: (row["key"] or "") == key)
        self._stored.save(stamp=change.stamp, **log)
