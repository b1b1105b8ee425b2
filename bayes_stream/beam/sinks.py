"""Avro sinks. Beam's own loses records on unbounded input, and its file writer overwrites them."""

import time
from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import Any

import apache_beam as beam
import numpy as np
from apache_beam.runners.direct.direct_runner import BundleBasedDirectRunner, SwitchingDirectRunner
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.transforms.window import GlobalWindows

from bayes_stream.beam.gathering import LARGE_FILE, Gather, piece
from bayes_stream.beam.learning import Checkpoint, gathered
from bayes_stream.beam.rows import Run
from bayes_stream.formats import avro, kept, schemas, storage
from bayes_stream.formats.checkpoints import appending, logfile
from bayes_stream.formats.checkpoints.saved import shard_files
from bayes_stream.formats.predictions import Predictions
from bayes_stream.formats.storage import Part
from bayes_stream.learner.output import Output

_ROWS_AT_ONCE = 5000
_LARGEST_FILE = 64 << 20
_PATIENCE, _PATIENCE_OF_REPORTS = 60.0, 10.0  # seconds that rows wait to go to an object store


def runs_locally(pipeline: Any) -> bool:
    """Whether its runner is one of Beam's own, which use one worker and replay no output."""
    local = FnApiRunner, BundleBasedDirectRunner, SwitchingDirectRunner
    return isinstance(pipeline.runner, local)


def takes_batches(pipeline: Any) -> bool:
    return not isinstance(pipeline.runner, BundleBasedDirectRunner | SwitchingDirectRunner)


def runs_on_flink(pipeline: Any) -> bool:
    return "Flink" in type(pipeline.runner).__name__


class _Write(beam.DoFn):
    """A bundle's rows are in a file before it finishes, so none is lost when a worker dies.

    A file is replaced, whole, by a longer one until it is full or its columns change. For an
    object store, a few rows are instead passed on to be gathered.
    """

    def __init__(self, folder: str, schema: schemas.Schema | None, attempts: bool = False) -> None:
        self._folder, self._schema, self._attempts = folder, schema, attempts

    def setup(self) -> None:
        self._path, self._written = "", b""
        self._container: Any = None
        self._own_types: dict[str, Any] = {}

    def start_bundle(self) -> None:
        self._rows: list[dict[str, Any]] = []
        self._blocks: list[Part] = []
        self._pieces: list[tuple[int, bytes]] = []

    def process(self, element: Any) -> None:
        self._rows.append(element if isinstance(element, dict) else kept.plain(element))
        if len(self._rows) >= _ROWS_AT_ONCE:
            self._encode_rows()

    def _encode_rows(self) -> None:
        rows, self._rows = self._rows, []
        attempt = self._attempt()
        schema = self._schema or schemas.prediction_with({*rows[0], *attempt})
        ours = {field["name"] for field in schema["fields"]}
        names = (name for row in rows if not row.keys() <= ours for name in row if name not in ours)
        own = {
            name: [kept.for_avro(row.get(name)) for row in rows] for name in dict.fromkeys(names)
        }
        self._use(schema, own)
        if own or attempt:
            more = zip(*own.values()) if own else repeat(())
            rows = [row | dict(zip(own, values)) | attempt for row, values in zip(rows, more)]
        self._add(self._container.encode(rows))

    def _attempt(self) -> dict[str, int]:
        return {"attempt": time.time_ns() // 1000} if self._attempts else {}

    def _use(self, schema: schemas.Schema, own: dict[str, list[Any]]) -> list[dict[str, Any]]:
        """Go on in a file with these columns, and return the fields for the user's own."""
        fields = [kept.avro_field(name, own[name], self._own_types.get(name)) for name in own]
        self._own_types = {field["name"]: field["type"] for field in fields}
        schema = schema | {"fields": schema["fields"] + fields}
        if not self._container or self._container.schema != schema:
            self._flush()
            # Probabilities do not compress; reports, which repeat themselves, do.
            self._container = avro.Container(schema, "deflate" if self._schema else "null")
        return fields

    def _add(self, *blocks: Part) -> None:
        self._blocks += blocks
        if sum(map(len, self._blocks)) >= _LARGEST_FILE:
            self._flush()

    def _flush(self) -> None:
        blocks, self._blocks = self._blocks, []
        if not blocks:
            return
        if storage.is_remote(self._folder) and sum(map(len, blocks)) < LARGE_FILE:
            self._pieces.append(piece(self._container.header, b"".join(blocks)))
            return
        parts, extends = avro.appended(self._written, self._container.header, *blocks)
        if not extends:
            self._path = storage.join(self._folder, avro.new_name())
        storage.write(self._path, *parts)
        self._written = b"" if sum(map(len, parts)) >= avro.FULL_FILE else b"".join(parts)

    def finish_bundle(self) -> Iterable[Any]:
        if self._rows:
            self._encode_rows()
        self._flush()
        return list(map(GlobalWindows.windowed_value, self._pieces))


class _WritePredictions(_Write):
    def process_batch(self, run: Run) -> Iterator[Run]:
        """The runs of some predictions all come, one after another, so the first stands for all."""
        if run.start == 0:
            self._encode_columns(run.table)
        return iter(())

    def _encode_columns(self, given: Predictions) -> None:
        attempt = {name: np.full(len(given), now) for name, now in self._attempt().items()}
        predictions = Predictions(given.columns | attempt, {}, given.timestamps)
        own = {name: list(map(kept.for_avro, column)) for name, column in given.own.items()}
        fields = self._use(predictions.schema, own)
        endings = avro.each_encoded(fields, (dict(zip(own, row)) for row in zip(*own.values())))
        self._add(*predictions.to_avro(endings))


class _WriteReports(_Write):
    def process_batch(self, run: Run) -> Iterator[Run]:
        self._use(schemas.REPORT, {})
        self._add(*run.table.to_avro())
        return iter(())


class _WriteRows(beam.PTransform):
    def __init__(self, folder: Any) -> None:
        super().__init__()
        self._folder = str(folder)

    def _write(self, rows: Any, write: _Write, of_reports: bool = False) -> Any:
        if not storage.is_remote(self._folder):
            return rows | "Write" >> beam.ParDo(write)
        if not rows.windowing.is_default():
            rows |= beam.WindowInto(GlobalWindows())
        pieces = rows | "Write" >> beam.ParDo(write).with_output_types(tuple[int, bytes])
        seconds = _PATIENCE_OF_REPORTS if of_reports else _PATIENCE
        return pieces | Gather(self._folder, seconds, of_reports)

    def display_data(self) -> dict[str, Any]:
        return {"folder": self._folder}


class WritePredictions(_WriteRows):
    """Write predictions to Avro files in a folder on any Beam file system.

    The input may be bounded or not, in any windows, and may have more columns. Every `*.avro`
    file is complete. A runner that replays after a failure may write a prediction twice; there
    each row has an `attempt`, and the greatest for a key and sequence is the one that counts.

    Args:
        folder: where the files go, on any Beam file system.
    """

    def expand(self, predictions: Any) -> Any:
        attempts = not runs_locally(predictions.pipeline)
        kind = _WritePredictions if takes_batches(predictions.pipeline) else _Write
        return self._write(predictions, kind(self._folder, None, attempts))


class WriteReports(_WriteRows):
    """Write reports to a folder, from which `bayes-stream exporter` serves them.

    Args:
        folder: where the files go, on any Beam file system.
    """

    def expand(self, reports: Any) -> Any:
        kind = _WriteReports if takes_batches(reports.pipeline) else _Write
        return self._write(reports, kind(self._folder, schemas.REPORT), of_reports=True)


class WriteRejected(_WriteRows):
    """Write the records that could not be used to Avro files, each with the reason.

    Args:
        folder: where the files go, on any Beam file system.
    """

    def expand(self, rejected: Any) -> Any:
        return self._write(rejected, _Write(self._folder, schemas.REJECTED))


def write_checkpoint(shard: Checkpoint, folder: str) -> None:
    """Store a shard, and remove those of its older files that no restart can need."""
    file, blocks = shard.file, appending.blocks_of(shard.entries)
    storage.write(storage.join(folder, file.name), logfile.header(shard.settings), *blocks)
    older = [other for other in shard_files(folder) if other[2:4] == file[2:4] and other < file]
    needed = [other for other in older if other.final][-1:]  # if this launch has to replay
    for other in older:
        if other not in needed:
            storage.delete(storage.join(folder, other.name))


def write_without_a_pipeline(out: Output, folder: str) -> None:
    """As the three sinks would, to their folders in one on this machine."""
    for name, kind, schema, rows in (
        ("predictions", _WritePredictions, None, out.predictions),
        ("reports", _WriteReports, schemas.REPORT, out.reports),
        ("rejected", _Write, schemas.REJECTED, out.rejected),
    ):
        (write := kind(storage.join(folder, name), schema)).setup()
        write.start_bundle()
        for each in rows if kind is _Write else gathered(rows):
            write.process(each) if kind is _Write else write.process_batch(Run(each, 0, len(each)))
        write.finish_bundle()
