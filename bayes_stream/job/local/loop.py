"""The local job: read a slice, run the graph over it, commit, and again."""

import copy
import importlib
import os
import threading
import time
import zlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any

import msgspec

from bayes_stream.features.bag import tokenize
from bayes_stream.formats import avro, schemas, storage
from bayes_stream.formats.checkpoints.logfile import Entry
from bayes_stream.formats.checkpoints.manifest import Manifest
from bayes_stream.formats.checkpoints.saved import Saved
from bayes_stream.formats.reading.records import Chunk
from bayes_stream.formats.state import VERSION, StateError
from bayes_stream.job.local import spool
from bayes_stream.job.local.ahead import Helper
from bayes_stream.job.local.folder import Folder, write_log
from bayes_stream.job.local.opening import (
    UNKNOWN_START,
    opening_plan,
    sources_named,
    starts_at_the_end,
)
from bayes_stream.job.local.progress import Progress
from bayes_stream.job.local.slices import Slice, Slicer
from bayes_stream.job.plan import make_plan, remembered
from bayes_stream.job.settings import merged
from bayes_stream.job.sources import Options, by_kind
from bayes_stream.job.sources.pipes import Pipes
from bayes_stream.job.topics import Topic
from bayes_stream.learner.events import FOREVER, DropKey, RetireClass, micros
from bayes_stream.learner.intake.layout import Layout
from bayes_stream.learner.intake.parsing import Parser
from bayes_stream.learner.shards.cache import CACHE, new_stamp
from bayes_stream.learner.shards.origins import (
    entries_in,
    recipe_of,
    require_same_model,
    snapshots_of,
)
from bayes_stream.learner.shards.shard import SNAPSHOT_AT, SNAPSHOT_IN_BACKLOG, Block, Shard

if TYPE_CHECKING:
    from bayes_stream.beam.learning import Commit
    from bayes_stream.job.local.graph import SliceGraph

_SNAPSHOT_LAST = 0.25  # a snapshot at the end saves `show` and `predict` a replay
_SHORTEST_NAP, _LONGEST_NAP = 0.05, 2.0


def _warm_up() -> None:
    """Beam and Numba take a second to load, which a reading process can put to use."""
    importlib.import_module("bayes_stream.job.local.graph")
    tokenize("")


def _absolute(path: str) -> str:
    return path if storage.is_remote(path) else os.path.realpath(path)


def _start_of(path: str, entries: list[Entry]) -> tuple[str, int]:
    return _absolute(path), sum(zlib.crc32(entry.data) for entry in entries if entry.kind == "seed")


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
        self._start_from, self._given, self._folder = start_from, given, Folder(out)
        try:
            if self._folder.has_grown_within_a_row():
                self._folder.go_back()
            old = self._folder.manifest
            self._plan, self._resuming = opening_plan(old, given, start_from, inputs, out)
            self._base, self._recipe = old if self._resuming else Manifest(), self._plan.recipe
            self._graph: SliceGraph | None = None
            self.progress, self._names = Progress(encoding=self._plan.job.input.encoding), inputs
            self._sure_progress: Progress | None = None  # before a doubtful commit
            self._load()
        except BaseException:
            self._folder.close()
            raise

    def close(self) -> None:
        self._folder.close()

    def _load(self) -> None:
        """Reading the whole checkpoint now shows any damage before anything is added to it."""
        saved = Saved(str(self._folder.checkpoint))
        shard = Shard(entries_in(saved) if self._base.log else ())
        if self._base.log:
            shard = self._adjusted(shard, saved)
        self._clock, self._due = shard.clock, shard.due
        self.progress.all_time, self.progress.keys = self._base.totals, set(shard.logs)
        CACHE.put(self._base.stamp or new_stamp(), shard, shard.nbytes, self._recipe.cache_bytes)

    def _adjusted(self, shard: Shard, saved: Saved) -> Shard:
        """In this format, under these settings, and with any newer model to start keys from."""
        base, entries, changes = self._base, None, dict[str, Any]()
        if base.format < VERSION:
            shard = Shard(entries := list(map(self._recipe.up_to_date, shard.entries())))
            base = self._base = msgspec.structs.replace(base, start=(UNKNOWN_START, 0))
        if base.settings != self._recipe.settings:
            old = recipe_of(saved, allow_imports=True)
            if old.settings["model"] != self._recipe.settings["model"]:
                shard = Shard(entries := snapshots_of(shard, old))
            CACHE.clear()
        if start := self._newer_start():
            changes["start"], seeds = start
            shard = Shard(entries := [*shard.entries(), *seeds])
        if entries is not None or self._plan.corrected or base.settings != self._recipe.settings:
            corrected = base.corrected or self._plan.corrected
            self._plan = self._plan._replace(corrected=False)
            self._save(entries, format=VERSION, corrected=corrected, stamp=new_stamp(), **changes)
        return shard

    def _newer_start(self) -> tuple[tuple[str, int], list[Entry]] | None:
        """What the manifest is to say of it, and its seed."""
        path, (old_path, old_checksum) = self._start_from, self._base.start
        is_same = path and old_path in (UNKNOWN_START, _absolute(path))
        if not path or (is_same and not storage.exists(path)):
            return None
        given = merged(remembered(self._base.settings, self._base.job), self._given)
        plan = make_plan(given, path, {}, {}, str(self._folder.path))
        require_same_model(self._recipe.settings["model"], plan.recipe.settings["model"], path)
        seeds = [entry for entry in plan.first_entries() if entry.kind == "seed"]
        if not (seeds or is_same):
            raise StateError(
                f"{path} has several keys, and this job has begun. Leave out --start-from, or use a"
                " new folder."
            )
        return (
            None
            if (start := _start_of(path, seeds)) == (old_path, old_checksum)
            else (start, seeds)
        )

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
        while not self._take(self._slicer(names, follow), stop, tell, reader):
            self._folder.go_back()
            self._base, self._resuming, reader = self._folder.manifest, True, None
            self.progress = self._sure_progress or self.progress
            self._load()
        self.progress.has_hypotheses = bool(self._plan.model.hypothesis_names)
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
                self._plan = self._plan._replace(layout=piece.layout)
                self.progress.files, self.progress.layout = piece.files, piece.layout
                quiet = 0 if piece.records else time.monotonic() - busy_at
                release = self._release(piece.last, slicer.options.follow, quiet)
                is_due = release is not None or piece.again or (piece.ending and self.progress.read)
                if piece.size or piece.records or is_due or self._has_yet_to_begin:
                    self._commit(
                        piece, Block({}, release, _snapshot_at(piece), ending=piece.ending)
                    )
                    busy_at = time.monotonic() if piece.records else busy_at
                    tell(self.progress)
                elif piece.last or piece.again is not None:
                    self._note_positions(piece)
                else:  # looking for input takes a hundredth of a core at most
                    nap = 100 * (time.process_time() - looked_at)
                    stop.wait(min(max(nap, _SHORTEST_NAP), _LONGEST_NAP))
                looked_at = time.process_time()
        return True

    @property
    def _has_yet_to_begin(self) -> bool:
        return not self._base.log and bool(self._start_from or starts_at_the_end(self._names))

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
        positions = self._base.positions if self._base.log else plan.positions(names)
        return Slicer(
            names=names,
            options=Options(plan.job.input, plan.layout, follow, str(self._folder.path), positions),
            most_records=plan.job.slice,
            model=self._recipe.model.description(),
            is_new=not self._base.totals.get("accepted"),
            trained=bool(self._start_from or self._base.start[0]),
            needs_times=plan.job.stream.needs_times,
            again=self._folder.rejected_places() if self._base.corrected else None,
        )

    def _save(self, whole: list[Entry] | None = None, **changes: Any) -> None:
        """Commit what is staged, with changes to the manifest, and perhaps a `whole` new log."""
        fixed: dict[str, Any] = {"settings": self._recipe.settings, "job": self._plan.to_store()}
        fixed |= {"to_publish": {}, "to_remove": [], "doubtful": {}, "before": None}
        if whole is not None:
            fixed |= write_log(self._folder.checkpoint, whole, True, self._recipe.settings)
        self._folder.commit(msgspec.structs.replace(self._base, **fixed | changes))
        self._base = self._folder.manifest

    def _begin(self) -> None:
        """Commit the state that the job starts from, without the output of any false start."""
        entries, totals = self._plan.first_entries(), Counter[str]()
        if self._plan.start:
            shard, container = Shard(entries), avro.Container(schemas.REPORT, "deflate")
            reports = [shard.learner(key, self._recipe).report() for key in shard.keys]
            for name in "records", "pending_records", "pending_labels":
                totals[name] = sum(report[name] for report in reports)
            staged = self._folder.staging / "reports/inherited.avro"
            storage.write(str(staged), container.header, container.encode(reports))
        again = sources_named(self._names)

        def is_stale(row: Any) -> bool:
            source = row.get("place", "").rpartition(":")[0]
            return "place" not in row or not again.isdisjoint([source, source.rpartition("/")[0]])

        start = _start_of(self._start_from, entries) if self._start_from else ("", 0)
        positions = self._plan.positions(self._names)
        stale = self._folder.staged_without(is_stale)
        self._save(
            entries,
            stamp=new_stamp(),
            start=start,
            positions=positions,
            totals=dict(totals),
            **stale,
        )
        self.progress.keys = {entry.key for entry in entries if entry.kind != "seed"}

    def _learn(self, block: Block, spooled: str | None) -> tuple["Commit", dict[str, Any]]:
        if not self._base.log:
            self._begin()
        if not self._graph:
            from bayes_stream.job.local.graph import SliceGraph

            transform = self._plan.transform(str(self._folder.checkpoint), shards=1)
            self._graph = SliceGraph(transform, self._folder, self._publish)
        block.stamp = self._base.stamp
        return self._graph.run(block, spooled)

    def _commit(self, piece: Slice, block: Block) -> None:
        change, changes = self._learn(block, piece.spooled)
        totals, again = Counter(self._base.totals), set(piece.again or ())
        totals.update(change.totals)
        totals["accepted"] += max(piece.records - change.totals.get("rejected", 0), 0)
        totals["rejected"] -= len(again)
        if again:
            changes |= self._folder.staged_without(lambda row: row["place"] in again, ["rejected"])
        if piece.doubtful:
            before = msgspec.structs.replace(self._base, doubtful={}, before=None)
            changes |= {"doubtful": piece.doubtful, "before": before}
            self._sure_progress = copy.deepcopy(self.progress)
        changes |= {"corrected": self._base.corrected and piece.full and piece.again is not None}
        self._save(stamp=change.stamp, positions=piece.positions, totals=dict(totals), **changes)
        self._clock, self._due = change.clock, change.due
        progress = self.progress
        progress.all_time, progress.share = totals, piece.share
        progress.read, progress.read_again = (
            progress.read + piece.records,
            progress.read_again + len(again),
        )
        for name in "passed", "notes", "hints", "guessed":
            getattr(progress, name).update(getattr(piece, name))
        progress.keys.update(piece.keys)
        progress.types |= change.types
        progress.totals.update(change.totals)
        progress.add_causes(change.causes)

    def _note_positions(self, piece: Slice) -> None:
        """So that the next run need not read a finished file again to know it."""
        base, (now, stored) = (
            self._base,
            map(msgspec.json.encode, (piece.positions, self._base.positions)),
        )
        if base.log and (now != stored or base.corrected):
            self._save(
                positions=piece.positions,
                corrected=False,
                doubtful=base.doubtful,
                before=base.before,
            )

    def drop(self, key: str, label: str | None = None) -> None:
        """Remove a key, with its rows in the output; or else retire one of its classes."""
        if key not in self.progress.keys:
            raise StateError(
                f"there is no key {key!r}, only {sorted(filter(None, self.progress.keys))[:10]}"
            )
        parser = Parser(Layout(), self._recipe.model)
        parser.add(Chunk.of([DropKey(key) if label is None else RetireClass(key, label)]))
        change, log = self._learn(Block({}), spool.put(str(self._folder.path), parser.take()))
        if change.totals.get("rejected"):
            raise StateError(f"key {key!r} has no class {label!r} that can be retired")
        if label is None:
            self._folder.discard_staged()
            log |= self._folder.staged_without(lambda row: (row["key"] or "") == key)
        self._save(stamp=change.stamp, **log)
