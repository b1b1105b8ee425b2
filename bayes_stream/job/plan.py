"""Settling what a job is, from what was asked and what its folders already hold."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from bayes_stream.features.fields import TEXT_FIELD
from bayes_stream.formats import storage
from bayes_stream.formats.checkpoints import launches
from bayes_stream.formats.checkpoints.logfile import Entry
from bayes_stream.formats.checkpoints.saved import Saved
from bayes_stream.formats.reading.records import Reading
from bayes_stream.formats.state import StateError
from bayes_stream.job.settings import Job, job_from, kind_named, made, merged, model_from
from bayes_stream.job.sources import Files, Options, by_kind
from bayes_stream.job.sources.listing import Listing
from bayes_stream.job.topics import topics_in
from bayes_stream.learner.intake.layout import Layout, stored_layout, with_types
from bayes_stream.learner.serving import Served
from bayes_stream.learner.shards.origins import carried_over, require_same, require_same_model
from bayes_stream.learner.shards.recipe import Recipe
from bayes_stream.models.base import Model, load_model
from bayes_stream.models.descriptions import build


class Plan(NamedTuple):
    job: Job
    model: Model  # trained, if a model file was named to start from
    start: Saved | None  # a checkpoint to start from
    layout: Layout  # the job's fields, with what an earlier run added
    corrected: bool = False  # whether it reads records otherwise than the run before did

    @property
    def recipe(self) -> Recipe:
        typed = with_types(self.model, self.layout.types.items())
        return Recipe(typed, self.job.stream, self.job.cache_bytes)

    def first_entries(self) -> Iterable[Entry]:
        """The state that a new job starts from."""
        if self.start:
            return carried_over(self.start, self.recipe, bool(self.layout.key))
        return [seed] if (seed := self.recipe.seed) else []

    def positions(self, inputs: Sequence[str]) -> dict[str, Any]:
        """How much of the inputs the checkpoint to start from has learnt."""
        if not self.start:
            return {}
        launch, positions = launches.read(self.start.folder), self.start.positions
        for topic in topics_in(inputs) if launch and positions is None else ():
            if (
                launch
                and topic.scheme == "kafka"
                and topic.place in launch.topics
                and not topic.starts_at_the_end
            ):
                raise StateError(
                    f"the job in {self.start.folder} read {topic.url} too and was not drained, so"
                    " this one would learn the topic twice. Run `bayes-stream drain` on that job,"
                    " or add ?auto.offset.reset=latest to read only what is new."
                )
        files = (
            Listing(by_kind(inputs).get(Files, []), Options(follow=True)).paths() if launch else []
        )
        if launch and (again := set(launch.files).intersection(files)):
            raise StateError(
                f"the job in {self.start.folder} has learnt {min(again)}; leave it out"
            )
        old, new = stored_layout(self.start.job), self.layout
        asks_more = (new.key and not old.key) or (new.label or "label") != (old.label or "label")
        left_out = ("pipes", "files") if asks_more else ("pipes",)
        return {name: at for name, at in (positions or {}).items() if name not in left_out}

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
    has_learnt: bool = True,
) -> Plan:
    """`settings` and `stored` are what an earlier run left in the folder `where`, if any."""
    job = job_from(merged(remembered(settings, stored), given))
    if settings:  # the folder's own state comes before any other
        require_same({"policy": settings["policy"]}, {"policy": job.stream}, where)
        changes = _changes(stored, job.fields, has_learnt, where)
        corrected = (
            changes.keys() - {"keep"} or msgspec.convert(stored["input"], Reading) != job.input
        )
        layout = msgspec.structs.replace(stored_layout(stored), **changes)
        return Plan(job, _continued(settings["model"], job, where), None, layout, bool(corrected))
    if start_from and storage.is_file(start_from):
        trained = load_model(storage.read(start_from) or b"", job.allow_imports)
        model = _continued(trained.description(), job, start_from)
        model.restore(trained.export())
        return Plan(job, model, None, _with_text(job.fields, Layout(), model))
    if start_from:
        start = Saved(start_from).required()
        model = _continued(start.settings["model"], job, start_from)
        layout = job.fields
        if (
            layout.features
            and (served := Served(start_from, allow_imports=True, follow=False)).keys
        ):
            layout = _with_text(layout, served.layout, served.learner(max(served.keys)).model)
        return Plan(job, model, start, layout)
    return Plan(job, model_from(job.model), None, job.fields)


def remembered(settings: Mapping[str, Any], stored: Mapping[str, Any]) -> dict[str, Any]:
    """What an earlier run was given, apart from its model."""
    job = {name: value for name, value in stored.items() if name != "layout"}
    return merged({}, job | {"stream": settings.get("policy", {})})


def _changes(
    stored: Mapping[str, Any], fields: Layout, has_learnt: bool, where: str
) -> dict[str, Any]:
    """To the layout. They are refused if they would change the meaning of what was learnt."""
    old, layout = msgspec.convert(stored["fields"], Layout), stored_layout(stored)
    free = ["keep", "types", "ordinary", "no_label", "edits", *["label"] * (not has_learnt)]
    free += [part for part in ("id", "time", "weight") if not getattr(old, part)]
    free += ["key"] * (fields.key == layout.key)
    changes = {n: getattr(fields, n) for n in free if getattr(fields, n) != getattr(old, n)}
    require_same({"fields": msgspec.structs.replace(old, **changes)}, {"fields": fields}, where)
    return changes | ({"types": layout.types | fields.types} if "types" in changes else {})


def _with_text(layout: Layout, earlier: Layout, trained: Model) -> Layout:
    """Features are added to a model that has read texts alone, and do not replace them."""
    if (
        layout.features
        and not (layout.text or earlier.features)
        and TEXT_FIELD in trained.text_fields
    ):
        return msgspec.structs.replace(layout, text=earlier.text or TEXT_FIELD)
    return layout


def _continued(earlier: Mapping[str, Any], job: Job, where: str) -> Model:
    """The earlier model, with any change that was asked for and that its state can bear."""
    model = build(earlier, job.allow_imports or "kind" in job.model or "hypotheses" in job.model)
    adjustable = model.settings().keys() & model.adjustable
    changes = {name: value for name, value in job.model.items() if name in adjustable}
    given = dict(job.model)
    if model.embed and given.get("embed") in (model.embed, model.embed.rpartition("@")[0]):
        given["embed"] = model.embed  # the revision that it began with
    if {n for n in given if given[n] != model.settings().get(n)} - changes.keys() - {"kind"}:
        asked = model_from(given).description()
        require_same_model(_comparable(earlier), _comparable(asked), where)
    elif "kind" in job.model and (kind := kind_named(job.model["kind"])) is not type(model):
        require_same({"kind": type(model).__name__}, {"kind": kind.__name__}, where)
    return made(type(model), model.settings() | changes, "the model") if changes else model


def _comparable(description: Mapping[str, Any]) -> dict[str, Any]:
    """Without the types of fields, which jobs infer."""
    settings = {name: value for name, value in description["settings"].items() if name != "types"}
    return {"kind": description["kind"], "settings": settings}
