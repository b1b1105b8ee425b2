"""PredictAndLearn."""

import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Optional, get_args

import apache_beam as beam
from apache_beam.transforms.window import GlobalWindows, SlidingWindows
from apache_beam.typehints.schemas import named_fields_from_element_type

from bayes_stream.beam.durability import Durability
from bayes_stream.beam.learning import CHECKPOINTS, REJECTED, REPORTS, Checkpoint, Commit, Learn
from bayes_stream.beam.packing import Pack, gather, once_each
from bayes_stream.beam.rows import ToRows, ToRuns, decisions_in, row_type
from bayes_stream.beam.sinks import runs_locally, runs_on_flink, takes_batches, write_checkpoint
from bayes_stream.formats import schemas
from bayes_stream.formats.checkpoints.saved import Saved
from bayes_stream.formats.predictions import Predictions
from bayes_stream.formats.reports import Reports
from bayes_stream.learner.intake.layout import FieldType, Layout, with_types
from bayes_stream.learner.output import TOP, Output
from bayes_stream.learner.policy import Policy
from bayes_stream.learner.shards.cache import DEFAULT_CACHE_BYTES
from bayes_stream.learner.shards.origins import require_same, require_same_model
from bayes_stream.learner.shards.recipe import Recipe
from bayes_stream.learner.shards.shard import CHECKPOINT_EVERY, CLUSTER_SHARDS, Block
from bayes_stream.models.base import Model
from bayes_stream.models.checks import require

_BLOCK = tuple[int, bytes]
_LOCAL_SHARDS = 2  # each costs a local runner some milliseconds


class Result(NamedTuple):
    """The PCollections that `PredictAndLearn` gives.

    All but `checkpoints` hold dicts with the fields of their Avro schemas, and have Beam schemas.

    Args:
        predictions: a row for each record, for `WritePredictions`.
        reports: each key's counts and scores, for `WriteReports`.
        rejected: the records that could not be used, and why, for `WriteRejected`.
        checkpoints: the shards' saved states. They need no sink, as `PredictAndLearn` writes them
            to its `checkpoint` folder.
        decisions: of an A/B test, a row for each key once it has decided. Otherwise None.
    """

    predictions: Any
    reports: Any
    rejected: Any
    checkpoints: Any
    decisions: Any = None


class PredictAndLearn(beam.PTransform):
    """Predict each record with its key's model, then learn from its label.

    Elements are dicts, Rows or named tuples, or pairs of a key and one of those. Records and
    labels may come in one PCollection, or as `{"records": ..., "labels": ...}`. Each key's
    records are taken as they arrive, unless `policy.wait` asks for event-time order. Input of any
    windowing is put in the global window, and nothing is dropped as late. A record that will not
    do goes to `rejected`. A bundle that is retried counts once.

    Args:
        model: every new key starts from a copy of it, with whatever it has learnt.
        key, text, label, id, time, weight: the fields that play those parts, if not so named.
        tags: in place of `label`, for a `MultiLabelNB`.
        features: the fields to learn from; by default the text, or else all others.
        types: "text", "category", "number" or "vector" by field, if its values do not show it.
        keep: fields to copy to predictions. Like any field here, one may be a dotted path.
        ordinary: parts, such as "key", that no field plays, even if one has that name.
        no_label: the labels that mean that there is none; by default "N/A", "NULL" and the like.
        edits: whether other content under a known id replaces that record, or is another.
        top: how many classes a prediction lists; 0 for all.
        policy: order, memory limits, drift sensitivity, and which predictions need review.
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
        tags: str | None = None,
        id: str | None = None,
        time: str | None = None,
        weight: str | None = None,
        features: Sequence[str] | None = None,
        types: Mapping[str, FieldType] | None = None,
        keep: Sequence[str] = (),
        ordinary: Sequence[str] = (),
        no_label: Sequence[str] | None = None,
        edits: bool = False,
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
                " Pass one of our models, such as AutoNB(), or subclass bayes_stream.Classifier."
            )
        require(top >= 0, "top", top, "0 for all classes, or more")
        require(shards is None or 1 <= shards <= 99_999, "shards", shards, "from 1 to 99,999")
        lists = {"features": features, "keep": keep, "ordinary": ordinary, "no_label": no_label}
        for name, given in lists.items():
            require(not isinstance(given, str), name, given, "a list")
        for kind in (types or {}).values():
            require(kind in get_args(FieldType), "a type", kind, "text, category, number or vector")
        listed: Any = {
            name: None if given is None else list(given) for name, given in lists.items()
        }
        require(not tags or model.has_tags, "tags", tags, "None, or the model a MultiLabelNB")
        parts = text, label or tags, key, id, time, weight
        self._layout = Layout(*parts, types=dict(types or {}), edits=edits, **listed)
        self._recipe = Recipe(
            with_types(model, self._layout.types.items()), policy or Policy(), cache_bytes
        )
        self._settings = self._recipe.settings  # refuses a hypothesis that cannot be stored
        self._top, self._shards, self._every = top, shards, checkpoint_every
        self._checkpoint = checkpoint and str(checkpoint)
        self._start_from = start_from and str(start_from)

    def expand(self, inputs: Any) -> Any:  # a Result, which Beam would warn of as a type hint
        named = inputs if isinstance(inputs, dict) else {"events": inputs}
        valid = {"events"}, {"records"}, {"records", "labels"}, {"blocks"}
        require(set(named) in valid, "the inputs", list(named), '"records" and "labels"')
        first, commits = next(iter(named.values())), "blocks" in named
        pipeline, bounded = first.pipeline, all(each.is_bounded for each in named.values())
        shards = self._shards or (_LOCAL_SHARDS if runs_locally(pipeline) else CLUSTER_SHARDS)
        if not commits:
            self._check_durability(pipeline, bounded)
        launch, keyed = 0 if commits else time.time_ns() // 1000, self._layout.key is not None
        folders = self._checkpoint, self._start_from
        where = Durability(*folders, self._every, launch, keyed, commits, bounded)
        step = Learn(self._recipe, shards, Output(self._top, self._layout.kept_columns), where)
        learn = (
            beam.ParDo(step)
            .with_input_types(tuple[int, Block] if commits else _BLOCK)
            .with_output_types(Any)
        )
        blocks = first if commits else self._blocks(named, shards, bounded)
        learnt = blocks | "Learn" >> learn.with_outputs(REPORTS, REJECTED, CHECKPOINTS, main="main")
        learnt.main.element_type = Predictions
        learnt.checkpoints.element_type = Commit if commits else Checkpoint
        learnt.reports.element_type = Reports
        learnt.rejected.element_type = row_type(schemas.REJECTED)
        if self._checkpoint and not commits:
            _ = learnt.checkpoints | "Checkpoint" >> beam.Map(write_checkpoint, self._checkpoint)
        rows = ToRuns if takes_batches(pipeline) else ToRows
        kinds = self._prediction_type(named.get("records", first)), row_type(schemas.REPORT)
        predictions, reports = (beam.ParDo(rows()).with_output_types(kind) for kind in kinds)
        decisions = None
        if self._recipe.model.decides and not commits:
            finding = beam.FlatMap(decisions_in).with_output_types(row_type(schemas.DECISION))
            decisions = learnt.reports | "Decisions" >> finding
        return Result(
            learnt.main | "Rows" >> predictions,
            learnt.reports | "ReportRows" >> reports,
            learnt.rejected,
            learnt.checkpoints,
            decisions,
        )

    def _blocks(self, named: Mapping[str, Any], shards: int, bounded: bool) -> Any:
        parts = []
        for name, events in named.items():
            content: Any = None if name == "events" else name
            step = "" if name == "events" else f" {name}"
            if isinstance(windows := events.windowing.windowfn, SlidingWindows):
                events |= f"OnceEach{step}" >> beam.FlatMap(once_each, windows)
            if not events.windowing.is_default():
                events |= f"GlobalWindow{step}" >> beam.WindowInto(GlobalWindows())
            pack = beam.ParDo(Pack(self._layout, self._recipe, shards, content))
            parts.append(events | f"Pack{step}" >> pack.with_output_types(_BLOCK))
        blocks = parts[0] if len(parts) == 1 else parts | beam.Flatten()
        guesses = "events" in named and not self._layout.text and self._layout.features is None
        if bounded and (guesses or self._checkpoint):
            gathering = beam.FlatMap(gather, bool(self._checkpoint)).with_output_types(_BLOCK)
            blocks = blocks | beam.GroupByKey() | "Gather" >> gathering
        return blocks

    def _prediction_type(self, records: Any) -> Any:
        model, layout = self._recipe.model, self._layout
        try:
            given = dict(named_fields_from_element_type(records.element_type))
        except TypeError:  # it has no schema
            given = {}
        own = [(c, Optional[given.get(n, Any)]) for n, c in zip(layout.keep, layout.kept_columns)]  # noqa: UP045
        reviews = self._recipe.policy.min_confidence is not None
        schema = schemas.prediction(
            model.classifies, bool(model.hypothesis_names), False, reviews, model.has_tags
        )
        return row_type(schema, own)

    def _check_durability(self, pipeline: Any, bounded: bool) -> None:
        if runs_on_flink(pipeline) and not bounded and not self._checkpoint:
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
