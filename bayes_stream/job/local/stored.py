"""A local job's state in its folder, made ready for a run."""

import os
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from bayes_stream.formats import avro, schemas, storage
from bayes_stream.formats.checkpoints.logfile import Entry
from bayes_stream.formats.checkpoints.manifest import Manifest
from bayes_stream.formats.checkpoints.saved import Saved
from bayes_stream.formats.state import VERSION, StateError
from bayes_stream.job.local.folder import Folder, write_log
from bayes_stream.job.local.opening import (
    UNKNOWN_START,
    opening_plan,
    sources_named,
)
from bayes_stream.job.plan import make_plan, remembered
from bayes_stream.job.settings import merged
from bayes_stream.learner.shards.cache import CACHE, new_stamp
from bayes_stream.learner.shards.origins import (
    entries_in,
    recipe_of,
    require_same_model,
    snapshots_of,
)
from bayes_stream.learner.shards.shard import Shard

_INHERITED = "records", "pending_records", "pending_labels"


def _start_of(path: str, entries: list[Entry]) -> tuple[str, int]:
    """As a manifest names what a job starts from."""
    whole = path if storage.is_remote(path) else os.path.realpath(path)
    return whole, sum(zlib.crc32(entry.data) for entry in entries if entry.kind == "seed")


class Stored:
    """`manifest` is that of the last commit, or a blank one while the job has yet to begin."""

    def __init__(
        self,
        folder: Folder,
        given: Mapping[str, Any],
        start_from: str | None,
        inputs: Sequence[str],
    ) -> None:
        self.folder, self._given, self.start_from = folder, given, start_from
        if folder.has_grown_within_a_row():
            folder.go_back()
        self.plan, goes_on = opening_plan(
            folder.manifest, given, start_from, inputs, str(folder.path)
        )
        self.manifest, self.recipe = folder.manifest if goes_on else Manifest(), self.plan.recipe

    def save(self, whole: list[Entry] | None = None, **changes: Any) -> None:
        """Commit what is staged, with changes to the manifest, and perhaps a `whole` new log."""
        fixed: dict[str, Any] = {"settings": self.recipe.settings, "job": self.plan.to_store()}
        fixed |= {"to_publish": {}, "to_remove": [], "doubtful": {}, "before": None}
        if whole is not None:
            fixed |= write_log(self.folder.checkpoint, whole, True, self.recipe.settings)
            fixed["stamp"] = new_stamp()
        self.folder.commit(msgspec.structs.replace(self.manifest, **fixed | changes))
        self.manifest = self.folder.manifest

    def go_back(self) -> None:
        self.folder.go_back()
        self.manifest = self.folder.manifest

    def load(self) -> Shard:
        """Reading the whole checkpoint now shows any damage before anything is added to it."""
        if not self.manifest.log:
            return Shard()
        saved = Saved(str(self.folder.checkpoint))
        shard = self._adjusted(Shard(entries_in(saved)), saved)
        CACHE.put(self.manifest.stamp, shard, shard.nbytes, self.recipe.cache_bytes)
        return shard

    def _adjusted(self, shard: Shard, saved: Saved) -> Shard:
        """In this format, under these settings, and with any newer model to start keys from."""
        old, entries = self.manifest, None
        start = old.start if old.format == VERSION else (UNKNOWN_START, 0)
        if old.format < VERSION:
            shard = Shard(entries := list(map(self.recipe.up_to_date, shard.entries())))
        if old.settings != self.recipe.settings:
            earlier = recipe_of(saved, allow_imports=True)
            if earlier.settings["model"] != self.recipe.settings["model"]:
                shard = Shard(entries := snapshots_of(shard, earlier))
            CACHE.clear()
        seeds = self._seeds(path, start[0]) if (path := self.start_from) else []
        if path and seeds and _start_of(path, seeds) != start:
            start, shard = _start_of(path, seeds), Shard(entries := [*shard.entries(), *seeds])
        if entries is not None or self.plan.corrected or old.settings != self.recipe.settings:
            corrected, self.plan = (
                old.corrected or self.plan.corrected,
                self.plan._replace(corrected=False),
            )
            self.save(entries, format=VERSION, corrected=corrected, start=start)
        return shard

    def _seeds(self, path: str, old_path: str) -> list[Entry]:
        is_same = old_path in (UNKNOWN_START, _start_of(path, [])[0])
        if is_same and not storage.exists(path):
            return []
        given = merged(remembered(self.manifest.settings, self.manifest.job), self._given)
        plan = make_plan(given, path, {}, {}, str(self.folder.path))
        require_same_model(self.recipe.settings["model"], plan.recipe.settings["model"], path)
        seeds = [entry for entry in plan.first_entries() if entry.kind == "seed"]
        if not (seeds or is_same):
            raise StateError(
                f"{path} has several keys, and this job has begun. Leave out --start-from, or use a"
                " new folder."
            )
        return seeds

    def begin(self, inputs: Sequence[str]) -> list[str]:
        """Commit the state to start from, less the output of any false start. Returns its keys."""
        shard, again = Shard(entries := self.plan.first_entries()), sources_named(inputs)
        reports = [shard.learner(key, self.recipe).report() for key in shard.keys]
        if reports:
            container = avro.Container(schemas.REPORT, "deflate")
            staged = self.folder.staging / "reports/inherited.avro"
            storage.write(str(staged), container.header, container.encode(reports))

        def is_stale(row: Any) -> bool:
            source = row.get("place", "").rpartition(":")[0]
            return "place" not in row or not again.isdisjoint([source, source.rpartition("/")[0]])

        changes = self.folder.staged_without(is_stale) | {
            "start": _start_of(self.start_from, entries) if self.start_from else ("", 0),
            "positions": self.plan.positions(inputs),
            "totals": {name: sum(report[name] for report in reports) for name in _INHERITED},
        }
        self.save(entries, **changes)
        return shard.keys
