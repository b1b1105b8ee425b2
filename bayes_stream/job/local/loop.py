"""The local job: read a slice, run the graph over it, commit, and again."""

import copy
import gc
import importlib
import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import msgspec

from bayes_stream.features.words import character_roles
from bayes_stream.job.local import requests
from bayes_stream.job.local.ahead import Helper
from bayes_stream.job.local.amending import Amender
from bayes_stream.job.local.folder import Folder
from bayes_stream.job.local.journal import Journal
from bayes_stream.job.local.opening import (
    starts_at_the_end,
)
from bayes_stream.job.local.progress import Progress
from bayes_stream.job.local.slices import Slice, Slicer
from bayes_stream.job.local.stored import Stored
from bayes_stream.job.settings import SettingsError
from bayes_stream.job.sources import Files, Options, by_kind
from bayes_stream.job.sources.pipes import Pipes
from bayes_stream.job.topics import Topic
from bayes_stream.learner.policy import FOREVER, micros
from bayes_stream.learner.shards.lives import SNAPSHOT_AT, SNAPSHOT_IN_BACKLOG
from bayes_stream.learner.shards.shard import Block

if TYPE_CHECKING:
    from bayes_stream.beam.learning import Commit
    from bayes_stream.job.local.desk import Desk
    from bayes_stream.job.local.graph import SliceGraph

_SNAPSHOT_LAST = 0.25  # a snapshot at the end saves `show` and `predict` a replay
_MOST_UNCOLLECTED = 80 << 20  # bytes; Beam leaves slices in cycles, too few to wake the collector
_SHORTEST_NAP, _LONGEST_NAP = 0.05, 2.0
_SMALL_SLICE = 2000  # records, if requests wait for each slice or an encoder makes it slow


def _warm_up() -> None:
    """Beam takes a second to load, which a reading process can put to use."""
    importlib.import_module("bayes_stream.job.local.graph")
    character_roles()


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
            self._graph: SliceGraph | None = None
            self._desk: Desk | None = None
            self._journal = Journal(self._folder.checkpoint, self._folder.manifest.journal)
            if self._journal:
                self._recover(given.get("allow_imports", False))
            self._stored = Stored(self._folder, given, start_from, inputs)
            self.progress = Progress(encoding=self._stored.plan.job.input.encoding)
            self._sure_progress: Progress | None = None  # before a doubtful commit
            self._load()
        except BaseException:
            self._folder.close()
            raise

    def close(self) -> None:
        self._folder.close()

    def _recover(self, allow_imports: bool) -> None:
        """Commit what a server had acknowledged, under the settings that it had."""
        from bayes_stream.job.local.desk import Desk

        self._stored = Stored(self._folder, {"allow_imports": allow_imports}, None, (), True)
        self._stored.load()
        self._desk = Desk(self._stored, self._journal, self._publish)
        with self._committing(Block({}), None):
            self._desk = None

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
        serving: Callable[[Desk], AbstractContextManager[Any]] | None = None,
    ) -> Progress:
        """Until the inputs end or `stop` is set. `tell` hears of each commit.

        With `serving`, it goes on until `stop`. Inputs that will end are learnt first.
        """
        self._names, stop = names, stop or threading.Event()
        if serving and self._stored.plan.job.stream.wait is not None:
            raise SettingsError("a job that serves answers at once, so it cannot also --wait")
        is_live = follow or Pipes in by_kind(names)
        while names and not (serving and is_live):
            if self._take(self._slicer(follow), stop, tell, reader):
                break
            self._stored.go_back()
            self.progress, reader = self._sure_progress or self.progress, None
            self._load()
        if serving and not stop.is_set():
            self._serve(serving, self._slicer(follow) if names and is_live else None, stop, tell)
        self.progress.layout = self._stored.plan.layout
        self.progress.note_keys(self._stored.shard().logs)
        model = self._stored.plan.model
        self.progress.has_hypotheses = bool(model.hypothesis_names) or model.findings is not None
        return self.progress

    def _serve(
        self, serving: Any, slicer: Slicer | None, stop: threading.Event, tell: Callable[..., Any]
    ) -> None:
        from bayes_stream.job.local.desk import Desk

        self._stored.save() if self._stored.manifest.log else self._stored.begin(self._names)
        self._desk = desk = Desk(self._stored, self._journal, self._publish)
        with serving(desk):
            if slicer:  # small slices, as requests wait for each
                most = min(slicer.most_records, _SMALL_SLICE)
                self._take(replace(slicer, most_records=most), stop, tell, None)
            while not stop.wait(_SHORTEST_NAP):
                self.attend(tell)
        self._flush()

    def attend(self, tell: Callable[..., Any] = id) -> None:
        """To whatever is not its input."""
        if self._desk and self._desk.patience <= 0 and self._flush():
            tell(self.progress)
        requests.answer(self._folder.path, self._obey)

    def _flush(self) -> bool:
        if has_news := bool(self._desk and self._desk.has_news):
            self._commit(Slice(positions=self._stored.manifest.positions), None)
        return has_news

    def _obey(self, request: requests.Request) -> str:
        self._flush()
        return Amender(self._stored, self._committing).obey(request)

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
                if self._desk:  # what it has acknowledged cannot be taken back
                    piece.doubtful = {}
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
                    stop.wait(min(max(nap, _SHORTEST_NAP), 0.2 if self._desk else _LONGEST_NAP))
                self.attend(tell)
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
            most_records=min(plan.job.slice, _SMALL_SLICE) if plan.model.embed else plan.job.slice,
            model=self._stored.recipe.model.description(),
            is_new=not manifest.totals.get("accepted"),
            trained=bool(self._stored.start_from or manifest.start[0]),
            needs_times=plan.job.stream.needs_times,
            again=self._folder.rejected_places() if manifest.corrected else None,
        )

    def _engine(self) -> Desk | SliceGraph:
        if not self._stored.manifest.log:
            self._stored.begin(self._names)
        if self._desk:
            return self._desk
        if not self._graph:
            from bayes_stream.job.local.graph import SliceGraph

            transform = self._stored.plan.transform(str(self._folder.checkpoint), shards=1)
            self._graph = SliceGraph(transform, self._folder, self._publish)
        return self._graph

    @contextmanager
    def _committing(
        self, block: Block, spooled: str | None, records: int = 0
    ) -> Iterator[tuple[Commit, dict[str, Any]]]:
        """Learn a block of so many records. The caller may add to the manifest's fields."""
        engine, block.stamp = self._engine(), self._stored.manifest.stamp
        began, files = time.monotonic(), by_kind(self._names).get(Files, [])
        with engine.learning(block, spooled) as (change, fields):
            fields |= {"files": list(map(os.path.abspath, files)), "took": time.monotonic() - began}
            totals = fields["totals"] = Counter(self._stored.manifest.totals)
            totals.update(change.totals)
            records += change.totals.get("received", 0)
            totals["accepted"] += max(records - change.totals.get("rejected", 0), 0)
            yield change, fields
            self._stored.save(stamp=change.stamp, **fields | {"totals": dict(totals)})
        self._clock, self._due = change.clock, change.due

    def _commit(self, piece: Slice, release: int | None) -> None:
        block = Block({}, release, _snapshot_at(piece), ending=piece.ending)
        with self._committing(block, piece.spooled, piece.records) as (change, fields):
            if again := set(piece.again or ()):
                fields["totals"]["rejected"] -= len(again)
                fields |= self._folder.staged_without(lambda r: r["place"] in again, ["rejected"])
            if piece.doubtful:
                before = msgspec.structs.replace(self._stored.manifest, doubtful={}, before=None)
                fields |= {"doubtful": piece.doubtful, "before": before}
                self._sure_progress = copy.deepcopy(self.progress)
            fields["corrected"] = piece.again is not None and piece.full
            fields["positions"] = piece.positions
        self.progress.add(piece, change, fields["totals"])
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
        Amender(self._stored, self._committing).drop(key, label)
