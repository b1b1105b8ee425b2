"""For a key too hot for one core: train in parallel, and score in parallel."""

from collections.abc import Iterable, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.ml.inference import base as inference

from bayes_stream.learner.intake.layout import Layout
from bayes_stream.learner.output import TOP
from bayes_stream.learner.serving import Served
from bayes_stream.models.base import load_model
from bayes_stream.models.naive_bayes.exact.model import ExactNB

_RECORDS_AT_ONCE = 2000


class _Part:
    """A model, and the records that it has yet to learn."""

    def __init__(self, model: ExactNB) -> None:
        self._model = model
        self.waiting: list[tuple[Any, Any]] = []

    @property
    def model(self) -> ExactNB:
        if self.waiting:
            self._model.predict_learn_many(*zip(*self.waiting))
            self.waiting = []
        return self._model


class _PartCoder(beam.coders.Coder):
    def encode(self, part: _Part) -> bytes:
        return part.model.to_bytes()

    def decode(self, data: bytes) -> _Part:
        return _Part(load_model(data))  # type: ignore[arg-type]


class TrainFn(beam.CombineFn):
    """Combine (record, label) pairs into a copy of `model` that has learnt them all.

    Workers each count a part and the parts are merged, so it takes an exact variant with no
    half-life. Labels are left as they are.

    Args:
        model: gives the settings. What it has learnt already counts once, and it is not changed.
    """

    def __init__(self, model: ExactNB) -> None:
        if not isinstance(model, ExactNB) or model.half_life is not None:
            raise TypeError("only the exact naive Bayes variants, with no half_life, can be merged")
        self._model = model

    def create_accumulator(self) -> _Part:
        return _Part(self._model.fresh())

    def add_input(self, part: _Part, element: tuple[Any, Any]) -> _Part:
        part.waiting.append(element)
        return part if len(part.waiting) < _RECORDS_AT_ONCE else _Part(part.model)

    def merge_accumulators(self, parts: Iterable[_Part]) -> _Part:
        merged = self._model.fresh()
        for part in parts:
            merged.merge(part.model)
        return _Part(merged)

    def extract_output(self, part: _Part) -> ExactNB:
        return self._model.fresh().merge(self._model).merge(part.model)

    def get_accumulator_coder(self) -> Any:
        return _PartCoder()


class ModelHandler(inference.ModelHandler[Any, inference.PredictionResult, Served]):
    """For `RunInference`: score records from a checkpoint, each by its key's model.

    A result's `inference` is a prediction as a dict, or `{"error": reason}`.

    Args:
        checkpoint: a job's folder, or a checkpoint folder. Later commits are not followed.
        top: how many classes a prediction lists; 0 for all.
        allow_imports: whether to import the Python code that a model of your own names.
        **fields: how to read records, as for `PredictAndLearn`: `key`, `text`, `id`, `features`,
            `keep` and so on. If any is given, they replace all that a job stored.
    """

    def __init__(
        self, checkpoint: Any, top: int = TOP, allow_imports: bool = False, **fields: Any
    ) -> None:
        super().__init__()
        self._checkpoint, self._top, self._allow_imports = str(checkpoint), top, allow_imports
        if "tags" in fields:
            fields["label"] = fields.pop("tags")
        self._layout = Layout(**fields) if fields else None

    def load_model(self) -> Served:
        return Served(self._checkpoint, self._allow_imports, self._layout, follow=False)

    def run_inference(
        self, batch: Sequence[Any], model: Served, inference_args: Any = None
    ) -> Iterable[inference.PredictionResult]:
        return map(inference.PredictionResult, batch, model.predict(batch, top=self._top))

    def update_model_path(self, model_path: str | None = None) -> None:
        self._checkpoint = model_path or self._checkpoint

    def get_metrics_namespace(self) -> str:
        return "bayes_stream"
