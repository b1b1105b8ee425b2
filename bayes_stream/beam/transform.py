"""PredictAndLearn."""

import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, get_args

import apache_beam as beam
from apache_beam.transforms.window import GlobalWindows

from bayes_stream.beam.learning import Durability, Learn, learn
from bayes_stream.beam.packing import Pack
from bayes_stream.beam.sinks import as_rows, runs_locally, runs_on_flink, write_checkpoint
from bayes_stream.formats.checkpoints.saved import Saved
from bayes_stream.learner.events import Policy
from bayes_stream.learner.intake.layout import FieldType, Layout, with_types
from bayes_stream.learner.output import TOP
from bayes_stream.learner.shards.cache import DEFAULT_CACHE_BYTES
from bayes_stream.learner.shards.origins import require_same, require_same_model
from bayes_stream.learner.shards.shard import CHECKPOINT_EVERY, CLUSTER_SHARDS, Recipe
from bayes_stream.models.base import Model
from bayes_stream.models.checks import require

_LOCAL_SHARDS = 2  # each costs a local runner some milliseconds


class Result(NamedTuple):
    """The first three hold dicts with the fields of their Avro schemas."""

    predictions: Any
    reports: Any
    rejected: Any
    checkpoints: Any


class PredictAndLearn(beam.PTransform):
    """Predict each record with its key's model, then learn from its label.

    Elements are dicts, Rows or named tuples, or pairs of a key and one of those. Each key's
    records are taken as they arrive, unless `policy.wait` asks for event-time order. Input of any
    windowing is put in the global window, and nothing is dropped as late. A record that will not
    do goes to `rejected`. A bundle that is retried counts once.

    Args:
        model: every new key starts from a copy of it, with whatever it has learnt.
        key, text, label, id, time, weight: the fields that play those parts, if not so named.
        features: the fields to learn from; by default the text, or else all others.
        types: "text", "category" or "number" by field, for values that come as strings.
        top: how many classes a prediction lists; 0 for all.
        policy: order, memory limits and drift sensitivity.
        checkpoint: a folder for portable checkpoints. A later pipeline given the same folder goes
            on from where this one ended. Flink needs it, since its `stop` discards Python's state.
        checkpoint_every: seconds between the checkpoints of a shard that keeps changing.
        start_from: another job's checkpoint, to take keys from that have no state here.
        shards: how many units of Beam state the keys are spread over, which bounds the
            parallelism. On a cluster the default is 128.
        cache_bytes: the memory that a worker process may use for live models.
    """

    def __init__(
        self,
        model: Model,
        key: str | None = None,
        *,
        text: str | None = None,
        label: str | None = None,
        id: str | None = None,
        time: str | None = None,
        weight: str | None = None,
        features: Sequence[str] | None = None,
        types: Mapping[str, FieldType] | None = None,
        top: int = TOP,
        policy: Policy | None = None,
        checkpoint: Any = None,
        checkpoint_every: float = CHECKPOINT_EVERY,
        start_from: Any = None,
        shards: int | None = None,
        cache_bytes: int = DEFAULT_CACHE_BYTES,
    ) -> None:
        super().__init__()
        require(not isinstance(model, type), "model", model, "an instance, such as AutoNB()")
        if not isinstance(model, Model):
            raise TypeError(
                f"{type(model).__name__} has no pickle-free state, so it cannot run in a pipeline."
                " Pass one of bayes-stream's models, such as AutoNB()."
            )
        require(top >= 0, "top", top, "0 for all classes, or more")
        require(shards is None or 1 <= shards <= 99_999, "shards", shards, "from 1 to 99,999")
        require(not isinstance(features, str), "features", features, "a list of fields")
        for kind in (types or {}).values():
            require(kind in get_args(FieldType), "a type", kind, '"text", "category" or "number"')
        listed = None if features is None else list(features)
        self._layout = Layout(text, label, key, id, time, weight, listed, dict(types or {}))
        self._recipe = Recipe(with_types(model, self._layout), policy or Policy(), cache_bytes)
        self._settings = self._recipe.settings  # refuses a hypothesis that cannot be stored
        self._top, self._shards, self._every = top, shards, checkpoint_every
        self._checkpoint = checkpoint and str(checkpoint)
        self._start_from = start_from and str(start_from)

    def expand(self, events: Any) -> Any:  # a Result, which Beam would warn of as a type hint
        self._check_durability(events)
        launch, keyed = time.time_ns() // 1000, self._layout.key is not None
        durability = Durability(self._checkpoint, self._start_from, self._every, launch, keyed)
        if not events.windowing.is_default():
            events |= "GlobalWindow" >> beam.WindowInto(GlobalWindows())
        shards = self._shards or (
            _LOCAL_SHARDS if runs_locally(events.pipeline) else CLUSTER_SHARDS
        )
        pack = beam.ParDo(Pack(self._layout, self._recipe, shards))
        blocks = events | "Pack" >> pack.with_output_types(tuple[int, bytes])
        learnt = learn(blocks, Learn(self._recipe, shards, self._top, durability))
        if self._checkpoint:
            _ = learnt.checkpoints | "Checkpoint" >> beam.Map(write_checkpoint, self._checkpoint)
        predictions = self._predictions(learnt.predictions)
        return Result(predictions, learnt.reports, learnt.rejected, learnt.checkpoints)

    def _predictions(self, columns: Any) -> Any:
        return as_rows(columns)

    def _check_durability(self, events: Any) -> None:
        if runs_on_flink(events.pipeline) and not events.is_bounded and not self._checkpoint:
            raise ValueError(
                "Flink's `stop` discards Python's state, which would reset every model."
                " Give PredictAndLearn a `checkpoint` folder, and it will come through."
            )
        if self._checkpoint and (saved := Saved(self._checkpoint)):
            require(not saved.manifest, "checkpoint", self._checkpoint, "apart from a local job's")
            require_same(saved.settings, self._settings, saved.folder)
        if self._start_from:
            saved = Saved(self._start_from).required()
            require_same_model(saved.settings["model"], self._settings["model"], saved.folder)

    def display_data(self) -> dict[str, Any]:
        return {
            "model": type(self._recipe.model).__name__,
            "key": self._layout.key or "key",
            "order": "arrival" if self._recipe.policy.wait is None else "event time",
            "shards": self._shards or "default",
            "checkpoint": self._checkpoint or "none",
        }
