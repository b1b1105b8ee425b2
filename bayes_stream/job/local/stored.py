"""A local job's state in its folder, made ready for a run."""

import os
import zlib
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

import msgspec

from bayes_stream.formats import avro, schemas, storage
from bayes_stream.formats.checkpoints import logfile
from bayes_stream.formats.checkpoints.archive import Archive
from bayes_stream.formats.checkpoints.logfile import Entry
from bayes_stream.formats.checkpoints.manifest import Manifest
from bayes_stream.formats.checkpoints.saved import Saved
from bayes_stream.formats.reports import WHOLES
from bayes_stream.formats.state import VERSION, StateError
from bayes_stream.job.local.folder import Folder, new_log
from bayes_stream.job.local.opening import (
    UNKNOWN_START,
    opening_plan,
    sources_named,
)
from bayes_stream.job.plan import make_plan, remembered
from bayes_stream.job.settings import merged
from bayes_stream.learner.reporting import reports_now
from bayes_stream.learner.shards import seeds
from bayes_stream.learner.shards.cache import CACHE, new_stamp
from bayes_stream.learner.shards.origins import (
    recipe_of,
    require_same_model,
    shard_in,
    snapshots_of,
)
from bayes_stream.learner.shards.shard import Shard

_INHERITED = "records", "pending_records", "pending_labels"


def _start_of(path: str, seed: Entry | None = None) -> tuple[str, int]:
    """As a manifest names what a job starts from."""
    whole = path if storage.is_remote(path) else os.path.realpath(path)
    return whole, zlib.crc32(seed.data) if seed else 0


class Stored:
    """`manifest` is that of the last commit, or a blank one while the job has yet to begin."""

    def __init__(
        self,
        folder: Folder,
        given: Mapping[str, Any],
        start_from: str | None,
        inputs: Sequence[str],
        must_go_on: bool = False,
    ) -> None:
        self.folder, self._given, self.start_from = folder, given, start_from
        if folder.has_grown_within_a_row():
            folder.go_back()
        self.plan, goes_on = opening_plan(
            folder.manifest, given, start_from, inputs, str(folder.path), must_go_on
        )
        self.manifest, self.recipe = folder.manifest if goes_on else Manifest(), self.plan.recipe

    def save(self, whole: Iterable[Entry] | None = None, **changes: Any) -> None:
        """Commit what is staged, with changes to the manifest, and perhaps a `whole` new log."""
        fixed: dict[str, Any] = {"settings": self.recipe.settings, "job": self.plan.to_store()}
        fixed |= {"to_publish": {}, "to_remove": [], "doubtful": {}, "before": None}
        if whole is not None:
            fixed |= new_log(self.folder.checkpoint, whole, self.recipe.settings)
            fixed["stamp"] = new_stamp()
        self.folder.commit(msgspec.structs.replace(self.manifest, **fixed | changes))
        self.manifest = self.folder.manifest

    def go_back(self) -> None:
        self.folder.go_back()
        self.manifest = self.folder.manifest

    def shard(self) -> Shard:
        """As of the last commit."""
        return shard_in(Saved(str(self.folder.checkpoint))) if self.manifest.log else Shard()

    def load(self) -> Shard:
        if self.manifest.log:
            logfile.check_end(self.folder.checkpoint / self.manifest.log, self.manifest.log_size)
            self._adjust(Saved(str(self.folder.checkpoint)))
        (shard := self.shard()).read_times(self.recipe)
        return shard

    def _adjust(self, saved: Saved) -> None:
        """To this format, to these settings, and to any newer model to start keys from."""
        old, logs = self.manifest, (shard := shard_in(saved)).logs
        start = old.start if old.format == VERSION else (UNKNOWN_START, 0)
        entries: Any = None if saved.archive() else map(self.recipe.up_to_date, logs.entries())
        if old.settings != self.recipe.settings:
            earlier = recipe_of(saved, allow_imports=True)
            if earlier.settings != self.recipe.settings:
                entries = map(self.recipe.up_to_date, snapshots_of(shard, earlier))
        seed = self._seed(path, start[0]) if (path := self.start_from) else None
        if path and seed and _start_of(path, seed) != start:
            start = _start_of(path, seed)
            if logs.seed:
                seed = seeds.successor(logs.seed, seed, partial(self.recipe.learner, ""), path)
            entries = chain(entries or logs.entries(), [seed])
        if entries is not None or self.plan.corrected or old.settings != self.recipe.settings:
            corrected = old.corrected or self.plan.corrected
            self.plan = self.plan._replace(corrected=False)
            self.save(entries, format=VERSION, corrected=corrected, start=start)
            CACHE.clear()

    def _seed(self, path: str, old_path: str) -> Entry | None:
        is_same = old_path in (UNKNOWN_START, _start_of(path)[0])
        if is_same and not storage.exists(path):
            return None
        given = merged(remembered(self.manifest.settings, self.manifest.job), self._given)
        plan = make_plan(given, path, {}, {}, str(self.folder.path))
        require_same_model(self.recipe.settings["model"], plan.recipe.settings["model"], path)
        found = [entry for entry in plan.first_entries() if entry.kind == "seed"]
        if not (found or is_same):
            raise StateError(
                f"{path} has several keys, and this job has begun. Leave out --start-from, or use a"
                " new folder."
            )
        return found[-1] if found else None

    def begin(self, inputs: Sequence[str]) -> None:
        """Commit the state to start from, less the output of any false start."""
        checkpoint, again = self.folder.checkpoint, sources_named(inputs)
        log = new_log(checkpoint, self.plan.first_entries(), self.recipe.settings)
        shard = Shard((), Archive.open(checkpoint / log["log"], log["log_size"]))
        totals, parts = dict.fromkeys(_INHERITED, 0), []
        for reports in map(reports_now, shard.learners(shard.keys, self.recipe)):
            parts += reports.to_avro()
            for name in totals:
                totals[name] += int(reports.wholes[WHOLES.index(name)].sum())
        if parts:
            header = avro.Container(schemas.REPORT, "deflate").header
            storage.write(str(self.folder.staging / "reports/inherited.avro"), header, *parts)

        def is_stale(row: Any) -> bool:
            source = row.get("place", "").rpartition(":")[0]
            return "place" not in row or not again.isdisjoint([source, source.rpartition("/")[0]])

        changes = self.folder.staged_without(is_stale) | {
            "start": _start_of(self.start_from, shard.logs.seed) if self.start_from else ("", 0),
            "positions": self.plan.positions(inputs),
            "totals": totals,
        }
        self.save(None, stamp=new_stamp(), **log, **changes)
