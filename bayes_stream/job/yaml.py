"""The transforms for Beam YAML, which take settings as plain data and give rows with a schema."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Optional

import apache_beam as beam
import msgspec
from apache_beam.typehints.row_type import RowTypeConstraint
from apache_beam.utils.timestamp import Timestamp

from bayes_stream import beam as transforms
from bayes_stream.formats import schemas
from bayes_stream.job.settings import model_from

_TYPES = {"string": str, "long": int, "double": float, "boolean": bool}


def _type_of(avro: Any) -> Any:
    if isinstance(avro, str):
        return _TYPES[avro]
    if isinstance(avro, list):
        return Optional[_type_of(avro[1])]  # noqa: UP045
    if avro["type"] == "record":
        return RowTypeConstraint.from_fields(
            [(f["name"], _type_of(f["type"])) for f in avro["fields"]]
        )
    if avro["type"] == "map":
        return Mapping[str, _type_of(avro["values"])]  # type: ignore[misc]
    return Sequence[_type_of(avro["items"])] if avro["type"] == "array" else Timestamp  # type: ignore[misc]


def _to_row(record: Mapping[str, Any]) -> Any:
    def convert(value: Any) -> Any:
        if isinstance(value, datetime):
            return Timestamp.from_utc_datetime(value)
        return list(map(_to_row, value)) if isinstance(value, list) else value

    return beam.Row(**{name: convert(value) for name, value in record.items()})


def _to_dict(row: Any) -> dict[str, Any]:
    def convert(value: Any) -> Any:
        if isinstance(value, Timestamp):
            return value.to_utc_datetime(has_tz=True)
        return list(map(_to_dict, value)) if isinstance(value, list | tuple) else value

    return {name: convert(value) for name, value in row._asdict().items()}


class PredictAndLearn(beam.PTransform):
    """Predict each row and then learn from it. The outputs are predictions, reports and rejected.

    Args:
        model: as a job file's [model] table.
        policy: as a job file's [stream] table.
        options: the other arguments of `bayes_stream.beam.PredictAndLearn`.
    """

    def __init__(
        self,
        model: Mapping[str, Any] | None = None,
        policy: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        built, rules = model_from(model or {}), msgspec.convert(policy or {}, transforms.Policy)
        self._learn = transforms.PredictAndLearn(built, policy=rules, **options)
        self._schemas = {
            "predictions": schemas.prediction(
                built.classifies, bool(built.hypothesis_names), False
            ),
            "reports": schemas.REPORT,
            "rejected": schemas.REJECTED,
        }

    def expand(self, rows: Any) -> Any:
        result = rows | self._learn
        return {
            name: getattr(result, name)
            | f"To rows ({name})" >> beam.Map(_to_row).with_output_types(_type_of(schema))
            for name, schema in self._schemas.items()
        }

    def display_data(self) -> dict[str, Any]:
        return self._learn.display_data()


class _Write(beam.PTransform):
    sink: Any

    def __init__(self, path: str) -> None:
        super().__init__()
        self._path = path

    def expand(self, rows: Any) -> Any:
        return rows | beam.Map(_to_dict) | self.sink(self._path)


class WritePredictions(_Write):
    """Write predictions as Avro files in the folder `path`."""

    sink = transforms.WritePredictions


class WriteReports(_Write):
    """Write reports as Avro files in the folder `path`."""

    sink = transforms.WriteReports


class WriteRejected(_Write):
    """Write rejected records as Avro files in the folder `path`."""

    sink = transforms.WriteRejected
