"""Settling what a job is, from what was asked and what its folders already hold."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from bayes_stream.formats import storage
from bayes_stream.formats.checkpoints import launches
from bayes_stream.formats.checkpoints.logfile import Entry
from bayes_stream.formats.checkpoints.saved import Saved
from bayes_stream.formats.state import StateError
from bayes_stream.job.settings import Job, job_from, merged, model_from
from bayes_stream.job.topics import Topic
from bayes_stream.learner.intake.layout import Layout, stored_layout, with_types
from bayes_stream.learner.shards.origins import carried_over, require_same, require_same_model
from bayes_stream.learner.shards.shard import Recipe
from bayes_stream.models.base import Model, load_model
from bayes_stream.models.descriptions import build


class Plan(NamedTuple):
    job: Job
    model: Model  # trained, if a model file was named to start from
    start: Saved | None  # a checkpoint to start from
    layout: Layout  # the job's fields, with what an earlier run added

    @property
    def recipe(self) -> Recipe:
        typed = with_types(self.model, self.layout.types.items())
        return Recipe(typed, self.job.stream, self.job.cache_bytes)

    def first_entries(self) -> list[Entry]:
        """The state that a new job starts from."""
        if self.start:
            return carried_over(self.start, self.recipe, bool(self.layout.key))
        return [Entry("", "seed", seed)] if (seed := self.recipe.seed) else []

    def to_store(self) -> dict[str, Any]:
        """The settings that a later run on the same folder need not repeat."""
        kept = {name: getattr(self.job, name) for name in ("fields", "input", "top", "shards")}
        return msgspec.to_builtins(kept | {"layout": self.layout})

    def transform(self, checkpoint: str, shards: int) -> Any:
        from bayes_stream.beam.transform import PredictAndLearn

        return PredictAndLearn(
            self.model.fresh(),  # what it has learnt is in the folder, not in the graph
            **msgspec.structs.asdict(self.layout),
            top=self.job.top,
            policy=self.job.stream,
            checkpoint=checkpoint,
            checkpoint_every=self.job.checkpoint_every,
            shards=shards,
            cache_bytes=self.job.cache_bytes,
        )


def make_plan(
    given: Mapping[str, Any],
    start_from: str | None,
    settings: Mapping[str, Any],
    stored: Mapping[str, Any],
    where: str,
) -> Plan:
    """`settings` and `stored` are what an earlier run left in the folder `where`, if any."""
    base = {name: value for name, value in stored.items() if name != "layout"}
    job = job_from(merged(base | {"stream": settings.get("policy", {})}, given))
    model, start = model_from(job.model) if job.model else None, None
    layout = job.fields
    if settings:  # the folder's own state comes before any other
        earlier = settings["model"]
        fields = msgspec.structs.replace(job.fields, keep=stored["fields"].get("keep", []))
        require_same({"fields": stored["fields"]}, {"fields": fields}, where)
        layout = msgspec.structs.replace(stored_layout(stored), keep=job.fields.keep)
        require_same({"policy": settings["policy"]}, {"policy": job.stream}, where)
    elif start_from and storage.is_file(start_from):
        trained = load_model(storage.read(start_from) or b"", job.allow_imports)
        model = _continued(trained.description(), model, job, start_from)
        model.restore(trained.export())
        return Plan(job, model, None, layout)
    elif start_from:
        start = Saved(start_from).required()
        earlier, where = start.settings["model"], start_from
    else:
        return Plan(job, model or model_from({}), None, layout)
    return Plan(job, _continued(earlier, model, job, where), start, layout)


def _continued(earlier: Mapping[str, Any], asked: Model | None, job: Job, where: str) -> Model:
    """The earlier model, with any change that was asked for and that its state can bear."""
    if asked is None:
        return build(earlier, job.allow_imports)
    if job.model.keys() - asked.adjustable or earlier["kind"] != asked.description()["kind"]:
        require_same_model(_comparable(earlier), _comparable(asked.description()), where)
    changes = {name: job.model[name] for name in asked.adjustable if name in job.model}
    return build({**earlier, "settings": earlier["settings"] | changes}, allow_imports=True)


def offsets_learnt(start: Saved | None, topics: Sequence[Topic]) -> dict[str, dict[str, int]]:
    """How far into each of these Kafka topics the checkpoint to start from has got."""
    if not start:
        return {}
    if start.manifest:
        return {t.place: start.manifest.positions.get(t.place, {}) for t in topics}
    launch = launches.read(start.folder)
    for topic in topics:
        unbounded = topic.scheme == "kafka" and "auto.offset.reset" not in topic.options
        if launch and topic.place in launch.topics and unbounded:
            raise StateError(
                f"the job in {start.folder} read {topic.url} too, and only its runner knows how"
                " far, so this one would learn the topic twice. Restore that job from a savepoint,"
                " or add ?auto.offset.reset=latest to read only what is new."
            )
    return {}


def _comparable(description: Mapping[str, Any]) -> dict[str, Any]:
    """Without the types of fields, which jobs infer."""
    settings = {name: value for name, value in description["settings"].items() if name != "types"}
    return {"kind": description["kind"], "settings": settings}
