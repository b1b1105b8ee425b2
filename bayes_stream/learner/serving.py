"""Predictions from a checkpoint, which learn nothing."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np

from bayes_stream.formats.checkpoints.saved import Saved
from bayes_stream.formats.reading.records import Chunk, exact_form
from bayes_stream.formats.reading.values import Conventions
from bayes_stream.formats.state import StateError
from bayes_stream.learner.events import Event, Untyped
from bayes_stream.learner.intake.layout import Layout, stored_layout, with_types
from bayes_stream.learner.intake.parsing import NO_KEY, Parser
from bayes_stream.learner.learner import Learner
from bayes_stream.learner.output import TOP, forecast_columns, predictions_of
from bayes_stream.learner.shards.cache import Cache
from bayes_stream.learner.shards.origins import recipe_of, shard_in
from bayes_stream.learner.shards.shard import Shard, shard_of
from bayes_stream.models.base import Model

_MOST_REASONS = 10


class Served:
    """The models in a job's folder or checkpoint folder, by key.

    Records are read as the job read them, unless a `layout` is given.
    """

    def __init__(
        self, path: Any, allow_imports: bool = False, layout: Layout | None = None
    ) -> None:
        saved = Saved(str(path)).required()
        self._recipe, self._folder = recipe_of(saved, allow_imports), saved.folder
        self._shards: list[Shard | None] = [None] * saved.shards  # each is read when first needed
        self.job = saved.job
        self.layout = layout or stored_layout(self.job)
        told = self.job.get("input", {})
        self.conventions = Conventions(told.get("decimal"), told.get("day_first"))
        self._parser = Parser(self.layout, self._recipe.model, "records")
        self.unknown_fields: set[str] = set()  # that records have had, and their keys have not
        self._live = Cache()
        heads = (head for shard in self._each_shard() for head in shard.logs.heads())
        self._first_keys = [key for key, *_ in islice(heads, 11)]

    def _shard(self, number: int) -> Shard:
        shard = self._shards[number] or shard_in(Saved(self._folder), number, len(self._shards))
        self._shards[number] = shard
        return shard

    def _each_shard(self) -> Iterator[Shard]:
        return map(self._shard, range(len(self._shards)))

    def _shard_with(self, key: str) -> Shard:
        return self._shard(shard_of(key, len(self._shards)))

    @property
    def keys(self) -> list[str]:
        return [key for shard in self._each_shard() for key in shard.keys]

    def learner(self, key: str) -> Learner:
        learner = self._live.take(key) or self._shard_with(key).learner(key, self._recipe)
        self._live.put(key, learner, learner.nbytes, self._recipe.cache_bytes)
        return learner

    def model(self, key: str = NO_KEY) -> Model:
        """A key's model. A job with one key does not need it named."""
        learner = self.learner(self._known(key))
        learnt = ((n, kind) for n, kind in learner.intake.types.items() if kind != "number")
        return with_types(learner.model, learnt)

    def types(self, key: str = NO_KEY) -> dict[str, str]:
        """Of the fields that a key has read, if it can be told which key that is."""
        try:
            return self.learner(self._known(key)).intake.types
        except ValueError:
            return {}

    def _has(self, key: str) -> bool:
        return bool(self._shard_with(key).logs.last_stamps([key]))

    def _known(self, key: str) -> str:
        first, key = self._first_keys, key if self._has(key) else exact_form(key)
        if key == NO_KEY and len(first) == 1:
            return first[0]
        has, examples = self._has(key), [*filter(None, first)][:10] or first
        if key == NO_KEY and len(first) > has and (self.layout.key or not has):
            raise ValueError(f"name a key, as with --for; for example one of {examples}")
        if not has and not self._shard_with(key).logs.seed:
            raise ValueError(f"there is no model for key {key!r}, only for {examples}")
        return key

    def predict(
        self,
        records: Sequence[Any],
        key: str | None = None,
        top: int = TOP,
        explain: bool = False,
        conventions: Conventions | None = None,
    ) -> list[dict[str, Any]]:
        """A prediction for each record, or else `{"error": reason}`. `key` overrides their own."""
        results: list[dict[str, Any]] = [{}] * len(records)
        by_key: dict[str, dict[int, Any]] = defaultdict(dict)
        untyped = self._parser.untyped(conventions or self.conventions)
        parsed = self._parser.parse(Chunk.of(records, untyped.conventions))
        for index, (own, event) in enumerate(zip(*parsed)):
            if isinstance(event, Event):
                by_key[own if key is None else key][index] = event
            else:
                results[index] = {"error": getattr(event, "reason", "it is no record")}
        for name, events in by_key.items():
            for index, row in self._answers(name, events, untyped, top, explain):
                results[index] = row
        return results

    def _answers(
        self, key: str, events: dict[int, Event], untyped: Untyped, top: int, explain: bool
    ) -> Iterator[tuple[int, dict[str, Any]]]:
        try:
            key = self._known(key)
        except StateError:
            raise
        except ValueError as error:
            yield from ((index, {"error": str(error)}) for index in events)
            return
        learner, read = self.learner(key), {}
        for index, event in events.items():
            try:
                event.x, read[index] = learner.intake.read(event.x, untyped), event
            except ValueError as error:
                yield index, {"error": str(error)}
        if read:
            yield from zip(read, self._rows(learner, list(read.values()), top, explain))

    def _rows(
        self, learner: Learner, events: list[Event], top: int, explain: bool
    ) -> list[dict[str, Any]]:
        count = len(events)
        model, names = learner.model, {n for e in events if type(e.x) is dict for n in e.x}
        if known := learner.intake.types:
            self.unknown_fields |= names - known.keys() - self.layout.types.keys()
        forecasts = model.step_many([event.x for event in events], [None] * count, [0.0] * count)
        columns = forecast_columns(model, learner.names, 0, forecasts, np.arange(count), top)
        columns["learned"] = np.full(count, learner.counters["learned"])
        rows = list(
            predictions_of([learner.key] * count, events, columns, self.layout.kept_columns).rows()
        )
        for row, event in zip(rows, events) if explain else ():
            if (reasons := model.explain_one(event.x)) is not None:
                row["explanation"] = dict(list(reasons.items())[:_MOST_REASONS])
        return rows
