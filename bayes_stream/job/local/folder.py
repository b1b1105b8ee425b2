"""A local job's folder, and commits to it that a crash at any moment leaves whole."""

import fcntl
import io
import logging
import os
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from bayes_stream.formats import avro, storage
from bayes_stream.formats.checkpoints import appending, archive, logfile, manifest
from bayes_stream.formats.checkpoints.logfile import Entry
from bayes_stream.formats.checkpoints.manifest import Manifest
from bayes_stream.formats.checkpoints.saved import FOLDER, Saved, shard_files
from bayes_stream.formats.reading.records import UNFINISHED
from bayes_stream.formats.state import StateError
from bayes_stream.job.local import spool
from bayes_stream.job.settings import SettingsError
from bayes_stream.job.sources.ledger import added_to
from bayes_stream.learner.shards.logs import Logs

OUTPUTS = "predictions", "reports", "rejected"
_GROWTH = 4  # how far superseded entries may swell the log: a rewrite holds up a commit


class BusyError(StateError):
    """Another process has the folder."""


def new_log(checkpoint: Path, entries: Iterable[Entry], settings: Any) -> dict[str, Any]:
    """Returns the manifest's fields for it."""
    name = f"log-{(manifest.read(str(checkpoint)) or Manifest()).commit + 1:09}.avro"
    size, waste = appending.begin(checkpoint / name, settings, entries)
    return {"log": name, "log_size": size, "log_waste": waste}


def add_to_log(
    checkpoint: Path, entries: list[Entry], rewrite: bool, settings: Any
) -> dict[str, Any]:
    """The same for more entries. A log that is mostly superseded is written again in any case."""
    saved = Saved(str(checkpoint))
    last = saved.manifest or Manifest()
    if rewrite or last.log_size > _GROWTH * (last.log_size - last.log_waste) + (1 << 16):
        return new_log(checkpoint, Logs(entries, saved.archive()).entries(), settings)
    size, waste = appending.append(checkpoint / str(last.log), entries)
    return {"log": last.log, "log_size": size, "log_waste": last.log_waste + waste}


class Folder:
    """A commit stages its files, renames the manifest into place, and then publishes them.

    Rows are added by replacing an output's last file with a longer one, until that is full. So
    small commits leave no small files, and no row is ever in two files.
    """

    def __init__(self, path: str) -> None:
        if storage.is_remote(path):
            raise SettingsError(
                f"a job on this machine needs a folder here, not {path}. Copy its output there, or"
                " name a runner after --."
            )
        self.path = Path(path).absolute()
        self.checkpoint, self.staging = self.path / FOLDER, self.path / ".staging"
        self.path.mkdir(parents=True, exist_ok=True)
        self._lock = os.open(self.path, os.O_RDONLY)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self._lock)
            raise BusyError(f"another process is using {path}; stop it first") from None
        try:
            self.manifest = manifest.read(str(self.checkpoint)) or self._begin()
            self._recover()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        shutil.rmtree(self.path / spool.FOLDER, ignore_errors=True)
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
            appending.cut(log, self.manifest.log_size)
        for name in OUTPUTS:
            (self.path / name).mkdir(exist_ok=True)
        self._publish()
        for output in OUTPUTS:
            self._mend(output)

    def _files(self, output: str) -> list[Path]:
        return sorted((self.path / output).glob("part-*.avro"))

    def _mend(self, output: str) -> None:
        """Cut the last file back to its whole blocks, if something has cut it short."""
        for path in self._files(output)[-1:]:
            name, size = self.manifest.last_files.get(output, ("", 0))
            if name == path.name and size == path.stat().st_size:
                return
            whole = avro.whole_blocks(data := path.read_bytes())
            if whole == data != b"" and not (name == path.name and len(data) < size):
                return
            logging.getLogger(__name__).warning(
                "%s is damaged: it was cut short, and its last rows are lost",
                path,
            )
            storage.write(f"{path}.damaged", data)
            storage.write(str(path), whole) if whole else path.unlink()
            self.manifest.doubtful, self.manifest.before = {}, None

    def _publish(self) -> None:
        for staged, target in self.manifest.to_publish.items():
            if (self.path / staged).exists():
                storage.replace(self.path / staged, self.path / target)
        for name in self.manifest.to_remove:
            (self.path / name).unlink(missing_ok=True)
        logs = [each.log for each in (self.manifest, self.manifest.before) if each and each.log]
        needed = [path for name in logs for path in (Path(name), archive.index_of(Path(name)))]
        for pattern in "log-*.avro", "index-*.sqlite*", ".*.tmp":
            for stale in self.checkpoint.glob(pattern):
                if Path(stale.name.removesuffix("-journal")) not in needed:
                    stale.unlink()
        self.discard_staged()

    def commit(self, new: Manifest) -> None:
        """Commit the staged output, and the log as far as `new` says."""
        new.commit = self.manifest.commit + 1
        new.last_files = {}
        for output in OUTPUTS:
            self._stage(output, new)
        manifest.write(str(self.checkpoint), new)
        self.manifest = new
        self._publish()

    def _stage(self, output: str, new: Manifest) -> None:
        old = {f"{output}/{path.name}": path for path in self._files(output)}
        files = {name: path for name, path in old.items() if name not in new.to_remove}
        files |= {to: self.path / staged for staged, to in new.to_publish.items() if to in old}
        parts = [Path(path) for path in storage.files_in(str(self.staging / output))]
        for index, part in enumerate(parts):
            target = f"{output}/part-{new.commit:09}-{index}.avro"
            if (
                len(parts) == 1
                and files
                and files[last := max(files)].stat().st_size < avro.FULL_FILE
            ):
                header = avro.header_of(added := part.read_bytes())
                whole, extends = avro.appended(
                    files[last].read_bytes(), header, added[len(header) :]
                )
                if extends:
                    storage.write(str(part), *whole)
                    target = last
            new.to_publish[str(part.relative_to(self.path))], files[target] = target, part
        if files:
            new.last_files[output] = Path(max(files)).name, files[max(files)].stat().st_size

    def has_grown_within_a_row(self) -> bool:
        """Whether the last commit took a row as whole that was still being written, and all that it
        read can be read again."""
        added = [added_to(path, ending) for path, ending in self.manifest.doubtful.items()]
        return None not in added and any(byte and byte.strip(b"\r\n") for byte in added)

    def go_back(self) -> None:
        """To how it was before a doubtful commit."""
        old = msgspec.structs.replace(
            self.manifest.before or self.manifest, to_publish={}, to_remove=[]
        )
        for output in OUTPUTS:
            name, size = old.last_files.get(output, ("", 0))
            for path in self._files(output):
                if path.name > name:
                    old.to_remove.append(f"{output}/{path.name}")
                elif path.name == name:
                    old.to_publish |= self._restaged(path, path.read_bytes()[:size])
        self.commit(old)
        self._recover()

    def _restaged(self, path: Path, *parts: bytes) -> dict[str, str]:
        output = path.parent.name
        staged = f"{self.staging.name}/{output}-{self.manifest.commit}-{path.name}"
        storage.write(str(self.path / staged), *parts)
        return {staged: f"{output}/{path.name}"}

    def readers(self, outputs: Iterable[str], clue: str = "") -> Iterator[tuple[Path, Any]]:
        """Of the files that may hold this text."""
        for path in (path for output in outputs for path in self._files(output)):
            reader = avro.open_rows(io.BytesIO(data := path.read_bytes()), str(path))
            if reader.codec != "null" or clue.encode(errors="replace") in data:
                yield path, reader

    def staged_without(
        self, unwanted: Callable[[Any], bool], outputs: Iterable[str] = OUTPUTS, clue: str = ""
    ) -> dict[str, Any]:
        """Stage a copy of each file that has such rows, less them. Returns a manifest's fields."""
        renames, emptied = dict[str, str](), []
        for path, reader in self.readers(outputs, clue):
            rows = list(reader)
            if not (kept := [row for row in rows if not unwanted(row)]):
                emptied.append(str(path.relative_to(self.path)))
            elif len(kept) < len(rows):
                version = {avro.VERSION_KEY: reader.metadata[avro.VERSION_KEY]}
                container = avro.Container(reader.writer_schema, reader.codec, **version)
                renames |= self._restaged(path, container.header, container.encode(kept))
        return {"to_publish": renames, "to_remove": emptied}

    def discard_staged(self) -> None:
        shutil.rmtree(self.staging, ignore_errors=True)

    def rejected_places(self) -> dict[str, set[str]]:
        """By source. Format 1 kept rejections whose rows were later learnt, so its are left out."""
        places = defaultdict(set)
        for _, reader in self.readers(["rejected"]):
            for row in reader if reader.metadata[avro.VERSION_KEY] != "1" else ():
                if not row["reason"].startswith(UNFINISHED):
                    places[row["place"].rpartition(":")[0]].add(row["place"])
        return dict(places)
