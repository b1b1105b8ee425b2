"""A local job's folder, and commits to it that a crash at any moment leaves whole."""

import fcntl
import io
import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from bayes_stream.formats import avro, storage
from bayes_stream.formats.checkpoints import logfile, manifest
from bayes_stream.formats.checkpoints.logfile import Entry
from bayes_stream.formats.checkpoints.manifest import Manifest
from bayes_stream.formats.checkpoints.saved import FOLDER, shard_files
from bayes_stream.formats.state import StateError

OUTPUTS = "predictions", "reports", "rejected"


def write_log(
    checkpoint: Path, entries: Iterable[Entry], whole: bool, settings: Any
) -> dict[str, Any]:
    """Store entries, which replace the log if `whole`. Returns the manifest's fields for that."""
    last, parts = manifest.read(str(checkpoint)) or Manifest(), logfile.blocks_of(entries)
    if last.log and not whole:
        storage.append(checkpoint / last.log, *parts)
        return {"log": last.log, "log_size": last.log_size + sum(map(len, parts))}
    name, parts = f"log-{last.commit + 1:09}.avro", [logfile.header(settings), *parts]
    storage.write(str(checkpoint / name), *parts)
    return {"log": name, "log_size": sum(map(len, parts))}


class Folder:
    """A commit stages its files, renames the manifest into place, and then publishes them.

    Rows are added by replacing an output's last file with a longer one, until that is full. So
    small commits leave no small files, and no row is ever in two files.
    """

    def __init__(self, path: str) -> None:
        self.path = Path(path).absolute()
        self.checkpoint, self.staging = self.path / FOLDER, self.path / ".staging"
        self.path.mkdir(parents=True, exist_ok=True)
        self._lock = os.open(self.path, os.O_RDONLY)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self._lock)
            raise StateError(f"another process is using {path}; stop it first") from None
        try:
            self.manifest = manifest.read(str(self.checkpoint)) or self._begin()
            self._recover()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        os.close(self._lock)

    def _begin(self) -> Manifest:
        if shard_files(str(self.checkpoint)):
            raise StateError(
                f"{self.path} is a Beam runner's; use a new folder and --start-from it"
            )
        if any(storage.files_in(str(self.path / name)) for name in (*OUTPUTS, FOLDER)):
            raise logfile.damaged(self.checkpoint, f"there is output but no {manifest.NAME}")
        manifest.write(str(self.checkpoint), Manifest())
        return Manifest()

    def _recover(self) -> None:
        """Finish what the last commit began, and remove what a later one left."""
        if self.manifest.log:
            log = self.checkpoint / self.manifest.log
            if not log.exists() or log.stat().st_size < self.manifest.log_size:
                raise logfile.damaged(log, "it is missing or was cut short")
            os.truncate(log, self.manifest.log_size)
        for name in OUTPUTS:
            (self.path / name).mkdir(exist_ok=True)
        self._publish()

    def _publish(self) -> None:
        for staged, target in self.manifest.to_publish.items():
            if (self.path / staged).exists():
                storage.replace(self.path / staged, self.path / target)
        for stale in *self.checkpoint.glob("log-*.avro"), *self.checkpoint.glob(".*.tmp"):
            if stale.name != self.manifest.log:
                stale.unlink()
        shutil.rmtree(self.staging, ignore_errors=True)

    def commit(self, new: Manifest) -> None:
        """Commit the staged output, and the log as far as `new` says."""
        new.commit = self.manifest.commit + 1
        staged = {a: b for name in OUTPUTS for a, b in self._stage(name, new.commit)}
        new.to_publish = staged | new.to_publish
        manifest.write(str(self.checkpoint), new)
        self.manifest = new
        self._publish()

    def _stage(self, output: str, commit: int) -> Iterable[tuple[str, str]]:
        parts = [Path(path) for path in storage.files_in(str(self.staging / output))]
        if not parts:
            return
        last = max((self.path / output).glob("part-*.avro"), default=None)
        for index, part in enumerate(parts):
            target = f"{output}/part-{commit:09}-{index}.avro"
            if len(parts) == 1 and last and last.stat().st_size < avro.FULL_FILE:
                header = avro.header_of(added := part.read_bytes())
                whole, extends = avro.appended(last.read_bytes(), header, added[len(header) :])
                if extends:
                    storage.write(str(part), *whole)
                    target = f"{output}/{last.name}"
            yield str(part.relative_to(self.path)), target

    def staged_without(self, key: str) -> dict[str, str]:
        """Stage a copy, less a key's rows, of each output file that has any."""
        renames = {}
        for output in OUTPUTS:
            shutil.rmtree(self.staging / output, ignore_errors=True)
            for path in map(Path, storage.files_in(str(self.path / output))):
                reader = avro.open_rows(io.BytesIO(path.read_bytes()), str(path))
                rows = list(reader)
                if len(kept := [row for row in rows if (row["key"] or "") != key]) < len(rows):
                    container = avro.Container(reader.writer_schema, reader.codec)
                    staged = f"{self.staging.name}/{output}-{self.manifest.commit}-{path.name}"
                    storage.write(str(self.path / staged), container.header, container.encode(kept))
                    renames[staged] = f"{output}/{path.name}"
        return renames
