"""A checkpoint folder, whether a local job or a cluster wrote it."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from bayes_stream.formats import avro, storage
from bayes_stream.formats.checkpoints import launches, logfile, manifest
from bayes_stream.formats.checkpoints.archive import Archive
from bayes_stream.formats.checkpoints.logfile import Entry
from bayes_stream.formats.state import StateError

FOLDER = "checkpoint"
_SHARD_FILE = re.compile(r"shard-(\d+)-of-(\d+)-(\d+)-(running|final)(?:-(\d+))?\.avro$")


class ShardFile(NamedTuple):
    """A whole shard as one launch of a pipeline left it, or saw it on the way."""

    launch: int  # microseconds since 1970
    final: bool
    shard: int
    shards: int
    digest: int = 0  # of its input, if that was bounded

    @property
    def name(self) -> str:
        stage = ("final" if self.final else "running") + f"-{self.digest}" * bool(self.digest)
        return f"shard-{self.shard:05}-of-{self.shards:05}-{self.launch}-{stage}.avro"


def shard_files(folder: str) -> list[ShardFile]:
    """Oldest first."""
    return sorted(_sizes(folder))


def _sizes(folder: str) -> dict[ShardFile, int]:
    return {
        ShardFile(int(m[3]), m[4] == "final", int(m[1]), int(m[2]), int(m[5] or 0)): size
        for path, size in storage.files_in(folder).items()
        if (m := _SHARD_FILE.search(path))
    }


def furthest(*offsets: dict[str, int]) -> dict[str, int]:
    return dict(sorted(pair for each in offsets for pair in each.items()))


class Saved:
    """`path` is a checkpoint folder, or a job's folder that holds one.

    With `final_before`, only what earlier launches wrote as they ended is seen.
    """

    def __init__(self, path: str, final_before: int | None = None) -> None:
        for folder in storage.join(path, FOLDER), path:
            self.folder, self.manifest = folder, manifest.read(folder)
            self._sizes = _sizes(folder)
            self._files = sorted(self._sizes)
            if self.manifest or self._files:
                break
        if final_before:
            self._files = [
                file for file in self._files if file.final and file.launch < final_before
            ]
        self._path = path

    def __bool__(self) -> bool:
        return bool(self._files or (self.manifest and self.manifest.log))

    def required(self) -> Saved:
        if not self:
            raise StateError(f"there is no checkpoint in {self._path}")
        return self

    @property
    def settings(self) -> dict[str, Any]:
        if self.manifest:
            return self.manifest.settings
        return {n: value for n, value in self._header(self._files[-1]).items() if n != "reached"}

    def _header(self, file: ShardFile) -> dict[str, Any]:
        with storage.open_file(path := storage.join(self.folder, file.name)) as opened:
            return logfile.read(opened, path)[0]

    @property
    def _newest(self) -> list[ShardFile]:
        return sorted({(file.shard, file.shards): file for file in self._files}.values())

    @property
    def positions(self) -> dict[str, Any] | None:
        """How far its job had read each source. None if only the job's runner can know."""
        if self.manifest:
            return self.manifest.positions
        launch = launches.read(self.folder) or launches.Launch()
        if launch.java_reader or not all(file.final for file in self._newest):
            return None
        positions = dict(launch.offsets)
        for name, offset in furthest(
            *(self._header(f).get("reached", {}) for f in self._newest)
        ).items():
            topic, _, partition = name.rpartition("/")
            positions[topic] = furthest(positions.get(topic, {}), {partition: offset})
        return positions

    @property
    def job(self) -> dict[str, Any]:
        """The other settings of the job that wrote it. A user's own pipeline stores none."""
        written = self.manifest or launches.read(self.folder)
        return written.job if written else {}

    @property
    def shards(self) -> int:
        """How many parts it can be read in. Format 1 cannot, as its keys may have to be respelt."""
        if not self._files:
            return 1
        with storage.open_file(path := storage.join(self.folder, self._newest[0].name)) as file:
            is_old = avro.open_rows(file, path).metadata[avro.VERSION_KEY] == "1"
        return 1 if is_old else self._files[-1].shards

    def has(self, shard: int, shards: int) -> bool:
        """Whether any file may hold keys of this shard."""
        files = (file.shards != shards or file.shard == shard for file in self._files)
        return bool(self.manifest) or any(files)

    def state_of(self, shard: int, shards: int) -> Any:
        """Something that changes whenever that shard's entries do."""
        if self.manifest:
            return self.manifest.log, self.manifest.log_size
        return {f: n for f, n in self._sizes.items() if f.shards != shards or f.shard == shard}

    def archive(self) -> Archive | None:
        """A local job's log, if it can be read by key."""
        if not (self.manifest and self.manifest.log) or storage.is_remote(self.folder):
            return None
        return Archive.open(Path(self.folder, self.manifest.log), self.manifest.log_size)

    def logs(
        self, shard: int = 0, shards: int = 1
    ) -> Iterator[tuple[ShardFile | None, Iterator[Entry]]]:
        """The entries of each file that may hold keys of a shard, oldest first."""
        if self.manifest and self.manifest.log:
            yield None, self._read(self.manifest.log, self.manifest.log_size)
        for file in self._newest:
            if file.shards != shards or file.shard == shard:
                yield file, self._read(file.name)

    def _read(self, name: str, size: int | None = None) -> Iterator[Entry]:
        if not storage.is_file(path := storage.join(self.folder, name)):
            raise logfile.damaged(path, "it is missing")
        with storage.open_file(path) as file:
            yield from logfile.read(file, path, size)[1]
