"""Outputs as dicts that also have a Beam schema."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple, Optional

import apache_beam as beam
import numpy as np
from apache_beam import coders
from apache_beam.transforms.window import GlobalWindows
from apache_beam.typehints.batch import BatchConverter
from apache_beam.typehints.row_type import RowTypeConstraint
from apache_beam.utils.timestamp import Timestamp
from apache_beam.utils.windowed_value import HomogeneousWindowedBatch

from bayes_stream.formats.columns import NO_TIME
from bayes_stream.formats.predictions import Predictions
from bayes_stream.formats.reports import Reports
from bayes_stream.formats.schemas import Schema

_TYPES = {"string": str, "long": int, "double": float, "boolean": bool}


class Row(dict[str, Any]):
    """Its fields are also attributes, as Beam's schemas expect, and there a time is a Timestamp."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return _for_beam(self[name])

    def _asdict(self) -> dict[str, Any]:
        return {name: _for_beam(value) for name, value in self.items()}


def _for_beam(value: Any) -> Any:
    if isinstance(value, datetime) and value.tzinfo:
        return Timestamp.from_utc_datetime(value)
    if type(value) is list:
        return [beam.Row(**Row(item)._asdict()) if type(item) is dict else item for item in value]
    return value


class _RowType(RowTypeConstraint):
    """Beam's own coder for rows would give named tuples back after a shuffle."""


coders.registry.register_coder(_RowType, coders.FastPrimitivesCoder)


def _fields(schema: Schema) -> list[tuple[str, Any]]:
    return [(field["name"], _type_of(field["type"])) for field in schema["fields"]]


def _type_of(avro: Any) -> Any:
    if isinstance(avro, str):
        return _TYPES[avro]
    if isinstance(avro, list):
        return Optional[_type_of(avro[1])]  # noqa: UP045
    if avro["type"] == "record":
        return RowTypeConstraint.from_fields(_fields(avro))
    if avro["type"] == "map":
        return Mapping[str, _type_of(avro["values"])]  # type: ignore[misc]
    return Sequence[_type_of(avro["items"])] if avro["type"] == "array" else Timestamp  # type: ignore[misc]


def row_type(schema: Schema, more: Sequence[tuple[str, Any]] = ()) -> Any:
    fields = [*_fields(schema), *more]
    return _RowType(fields, NamedTuple("Row", fields))


class Run(NamedTuple):
    """Some rows, still in columns. Beam makes rows of them for steps that need rows."""

    table: Any
    start: int
    stop: int

    def rows(self) -> Iterator[Row]:
        return self.table.rows(self.start, self.stop, Row)


class _Runs(BatchConverter):
    def explode_batch(self, batch: Run) -> Iterator[Row]:
        return batch.rows()

    def get_length(self, batch: Run) -> int:
        return batch.stop - batch.start

    def estimate_byte_size(self, batch: Run) -> int:
        return 200 * self.get_length(batch)

    def __eq__(self, other: object) -> bool:
        return type(other) is _Runs

    __hash__ = BatchConverter.__hash__


@BatchConverter.register(name="bayes_stream")
def _converter(element_type: Any, batch_type: Any) -> _Runs:
    if batch_type is not Run:
        raise TypeError("the batch type is not Run")
    return _Runs(batch_type, element_type)


def _runs(table: Predictions | Reports, otherwise: Any) -> Iterator[tuple[Run, Any]]:
    """Each with one timestamp, which is that of its records if they had one."""
    times = table.timestamps
    cuts = [0, *(np.flatnonzero(times[1:] != times[:-1]) + 1).tolist(), len(times)]
    for start, stop, time in zip(cuts, cuts[1:], times[cuts[:-1]].tolist()):
        yield (
            Run(table, start, stop),
            otherwise if time == NO_TIME else Timestamp(micros=time),
        )


class ToRows(beam.DoFn):
    def process(self, table: Any, now: Any = beam.DoFn.TimestampParam) -> Any:
        for run, time in _runs(table, now):
            yield from (GlobalWindows.windowed_value(row, time) for row in run.rows())


class ToRuns(beam.DoFn):
    """As `ToRows`, but no row is made unless a step needs it. Our sinks do not."""

    @beam.DoFn.yields_batches
    def process(self, table: Any, now: Any = beam.DoFn.TimestampParam) -> Iterator[Run]:
        for run, time in _runs(table, now):
            yield HomogeneousWindowedBatch(GlobalWindows.windowed_value(run, time))


def decisions_in(reports: Reports) -> Iterator[Row]:
    for key, details in zip(reports.keys, reports.details):
        for event in details["drift"] if details else ():
            if details and event["signal"] == "decision":
                decided = {"decided": details["decided"], "after_labels": details["decided_after"]}
                yield Row({"key": key} | decided | {"time": event["time"]})
