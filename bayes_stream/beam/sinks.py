"""Avro sinks. Beam's own loses records on unbounded input, and its file writer overwrites them."""

import secrets
import time
from collections import defaultdict
from typing import Any

import apache_beam as beam
import numpy as np
from apache_beam.runners.direct.direct_runner import BundleBasedDirectRunner, SwitchingDirectRunner
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from bayes_stream.beam.learning import Checkpoint
from bayes_stream.formats import avro, schemas, storage
from bayes_stream.formats.checkpoints import logfile
from bayes_stream.formats.checkpoints.saved import shard_files
from bayes_stream.formats.predictions import Predictions
from bayes_stream.formats.storage import Part

_ROWS_AT_ONCE = 5000
_LARGEST_FILE = 64 << 20


def runs_locally(pipeline: Any) -> bool:
    """Whether its runner is one of Beam's own, which use one worker and replay no output."""
    local = FnApiRunner, BundleBasedDirectRunner, SwitchingDirectRunner
    return isinstance(pipeline.runner, local)


def runs_on_flink(pipeline: Any) -> bool:
    return "Flink" in type(pipeline.runner).__name__


def as_rows(columns: Any) -> Any:
    """A collection of predictions as dicts, which remembers the faster form that it came from."""
    rows = columns | "Rows" >> beam.FlatMap(Predictions.rows)
    rows.in_columns = columns
    return rows


def in_columns(predictions: Any) -> Any:
    """The same predictions by column if they are straight from `as_rows`, and else as they are."""
    return getattr(predictions, "in_columns", predictions)


class _GrowingFile:
    """A file that is replaced, whole, by a longer one until it is full; then another starts."""

    def __init__(self, folder: str, container: avro.Container) -> None:
        self._folder, self.container = folder, container
        self._path, self._written = "", b""
        self._new: list[Part] = []

    def add(self, *blocks: Part) -> None:
        self._new += blocks
        if sum(map(len, self._new)) >= _LARGEST_FILE:
            self.flush()

    def flush(self) -> None:
        new, self._new = self._new, []
        if not new:
            return
        if not self._written:
            name = f"part-{time.time_ns() // 1000}-{secrets.token_hex(4)}.avro"
            self._path = storage.join(self._folder, name)
        parts = self._written or self.container.header, *new
        storage.write(self._path, *parts)
        # Object stores limit how often one name may be written.
        full = sum(map(len, parts)) >= avro.FULL_FILE or storage.is_remote(self._folder)
        self._written = b"" if full else b"".join(parts)

    def discard(self) -> None:
        self._new = []


class _Write(beam.DoFn):
    """A bundle's rows are in a file before it finishes, so none is lost when a worker dies."""

    def __init__(self, folder: str, schema: schemas.Schema | None, attempts: bool = False) -> None:
        self._folder, self._schema, self._attempts = folder, schema, attempts

    def setup(self) -> None:
        self._files: dict[int, _GrowingFile] = {}

    def start_bundle(self) -> None:
        self._rows: dict[_GrowingFile, list[Any]] = defaultdict(list)
        for file in self._files.values():
            file.discard()

    def process(self, element: Any) -> None:
        attempt = time.time_ns() // 1000
        if isinstance(element, Predictions):
            if self._attempts:
                element = Predictions(element.columns | {"attempt": np.full(len(element), attempt)})
            self._file(element.schema).add(*element.to_avro())
            return
        row = element._asdict() if hasattr(element, "_asdict") else element
        row = row | {"attempt": attempt} if self._attempts else row
        file = self._file(self._schema or schemas.prediction_with(row))
        self._rows[file].append(row)
        if len(self._rows[file]) >= _ROWS_AT_ONCE:
            file.add(file.container.encode(self._rows.pop(file)))

    def _file(self, schema: schemas.Schema) -> _GrowingFile:
        if id(schema) not in self._files:
            # Probabilities do not compress; reports, which repeat themselves, do.
            container = avro.Container(schema, "deflate" if self._schema else "null")
            self._files[id(schema)] = _GrowingFile(self._folder, container)
        return self._files[id(schema)]

    def finish_bundle(self) -> None:
        for file, rows in self._rows.items():
            file.add(file.container.encode(rows))
        for file in self._files.values():
            file.flush()


class _WriteRows(beam.PTransform):
    def __init__(self, folder: Any) -> None:
        super().__init__()
        self._folder = str(folder)

    def display_data(self) -> dict[str, Any]:
        return {"folder": self._folder}


class WritePredictions(_WriteRows):
    """Write predictions to Avro files in a folder on any Beam file system.

    The input may be bounded or not, in any windows. Every `*.avro` file is complete. A runner that
    replays after a failure may write a prediction twice; there each row has an `attempt`, and the
    greatest for a key and sequence is the one that counts.
    """

    def expand(self, predictions: Any) -> Any:
        attempts = not runs_locally(predictions.pipeline)
        return in_columns(predictions) | "Write" >> beam.ParDo(_Write(self._folder, None, attempts))


class WriteReports(_WriteRows):
    """Write reports to a folder, from which `bayes-stream exporter` serves them."""

    def expand(self, reports: Any) -> Any:
        return reports | "Write" >> beam.ParDo(_Write(self._folder, schemas.REPORT))


class WriteRejected(_WriteRows):
    def expand(self, rejected: Any) -> Any:
        return rejected | "Write" >> beam.ParDo(_Write(self._folder, schemas.REJECTED))


def write_checkpoint(shard: Checkpoint, folder: str) -> None:
    """Store a shard, and remove those of its older files that no restart can need."""
    file, blocks = shard.file, logfile.blocks_of(shard.entries)
    storage.write(storage.join(folder, file.name), logfile.header(shard.settings), *blocks)
    older = [other for other in shard_files(folder) if other[2:] == file[2:] and other < file]
    needed = [other for other in older if other.final][-1:]  # if this launch has to replay
    for other in older:
        if other not in needed:
            storage.delete(storage.join(folder, other.name))
