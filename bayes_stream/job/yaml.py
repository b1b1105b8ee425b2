"""The transforms for Beam YAML, which take settings as plain data and give Beam's own rows."""

from collections.abc import Mapping
from typing import Any

import apache_beam as beam
import msgspec
from apache_beam.typehints.schemas import named_fields_from_element_type

from bayes_stream import beam as transforms
from bayes_stream.job.settings import model_from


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

    def expand(self, rows: Any) -> Any:
        result, outputs = rows | self._learn, {}
        for name in "predictions", "reports", "rejected":
            output = getattr(result, name)
            fields = dict(named_fields_from_element_type(output.element_type))
            outputs[name] = output | f"To rows ({name})" >> beam.Select(*fields)
        return outputs

    def display_data(self) -> dict[str, Any]:
        return self._learn.display_data()


class _Write(beam.PTransform):
    sink: Any

    def __init__(self, path: str) -> None:
        super().__init__()
        self._path = path

    def expand(self, rows: Any) -> Any:
        return rows | self.sink(self._path)


class WritePredictions(_Write):
    """Write predictions as Avro files in the folder `path`."""

    sink = transforms.WritePredictions


class WriteReports(_Write):
    """Write reports as Avro files in the folder `path`."""

    sink = transforms.WriteReports


class WriteRejected(_Write):
    """Write rejected records as Avro files in the folder `path`."""

    sink = transforms.WriteRejected
