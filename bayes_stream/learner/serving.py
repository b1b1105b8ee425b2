"""Predictions from a checkpoint, which learn nothing."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np

from bayes_stream.formats.checkpoints.saved import Saved
from bayes_stream.formats.reading.records import Chunk, exact_form
from bayes_stream.formats.reading.values import Conventions
from bayes_stream.learner.events import Event, Rejection
from bayes_stream.learner.intake.layout import Layout, stored_layout, with_types
from bayes_stream.learner.intake.parsing import NO_KEY, Parser
from bayes_stream.learner.learner import Learner
from bayes_stream.learner.output import TOP, forecast_columns, predictions_of
from bayes_stream.learner.shards.origins import entries_in, recipe_of
from bayes_stream.learner.shards.shard import Shard
from bayes_stream.models.base import Model

_MOST_LIVE = 10_000
_MOST_REASONS = 10


class Served:
    """The models in a job's folder or checkpoint folder, by key.

    Records are read as the job read them, unless a `layout` is given.
    """

    def __init__(
        self, path: Any, allow_imports: bool = False, layout: Layout | None = None
    ) -> None:
        saved = Saved(str(path)).required()
        self._recipe, self._shard = recipe_of(saved, allow_imports), Shard(entries_in(saved))
        self.job = saved.job
        self.layout = layout or stored_layout(self.job)
        told = self.job.get("input", {})
        self.conventions = Conventions(told.get("decimal"), told.get("day_first"))
        self._parser = Parser(self.layout, self._recipe.model, "records")
        self.unknown_fields: set[str] = set()  # that records have had, and their keys have not
        self._live: dict[str, Learner] = {}

    @property
    def keys(self) -> list[str]:
        return self._shard.keys

    def learner(self, key: str) -> Learner:
        if key not in self._live:
            if len(self._live) >= _MOST_LIVE:
                del self._live[next(iter(self._live))]
            self._live[key] = self._shard.learner(key, self._recipe)
        return self._live[key]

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

    def _known(self, key: str) -> str:
        keys = self._shard.logs
        key = key if key in keys else exact_form(key)
        if key == NO_KEY and len(keys) == 1:
            return next(iter(keys))
        if key == NO_KEY and len(keys) > (key in keys) and (self.layout.key or key not in keys):
            raise ValueError(f"name a key, as with --for; for example one of {self._examples()}")
        if key not in keys and not self._shard.seed:
            raise ValueError(f"there is no model for key {key!r}, only for {self._examples()}")
        return key

    def _examples(self) -> list[str]:
        keys = self._shard.logs
        return [*islice(filter(None, keys), 10)] or [*keys]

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
        by_key: dict[str, dict[int, Event]] = defaultdict(dict)
        untyped = self._parser.untyped(conventions or self.conventions)
        parsed = self._parser.parse(Chunk.of(records, untyped.conventions))
        for index, (own, event) in enumerate(zip(*parsed)):
            try:
                if not isinstance(event, Event):
                    raise ValueError(
                        event.reason if type(event) is Rejection else "it is no record"
                    )
                learner = self.learner(name := self._known(own if key is None else key))
                event.x = learner.intake.read(event.x, untyped)
                by_key[name][index] = event
            except ValueError as error:
                results[index] = {"error": str(error)}
        for name, events in by_key.items():
            for index, row in zip(events, self._rows(name, list(events.values()), top, explain)):
                results[index] = row
        return results

    def _rows(self, key: str, events: list[Event], top: int, explain: bool) -> list[dict[str, Any]]:
        learner, count = self.learner(key), len(events)
        model, names = learner.model, {n for e in events if type(e.x) is dict for n in e.x}
        if known := learner.intake.types:
            self.unknown_fields |= names - known.keys() - self.layout.types.keys()
        forecasts = model.step_many([event.x for event in events], [None] * count, [0.0] * count)
        columns = forecast_columns(model, learner.names, forecasts, np.arange(count), top)
        columns["learned"] = np.full(count, learner.counters["learned"])
        rows = list(predictions_of(key, events, columns, self.layout.kept_columns).rows())
        for row, event in zip(rows, events) if explain else ():
            if (reasons := model.explain_one(event.x)) is not None:
                row["explanation"] = dict(list(reasons.items())[:_MOST_REASONS])
        return rows
