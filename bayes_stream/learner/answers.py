"""What a learner would say of records, which teach it nothing."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from bayes_stream.learner.events import Event
from bayes_stream.learner.learner import Learner
from bayes_stream.learner.output import Output, forecast_columns, predictions_of
from bayes_stream.learner.quality.review import ACT, routes_of
from bayes_stream.models.base import Forecasts, Model

_MOST_REASONS, _REASONS_FOR_A_TAG = 10, 3


def forecasts_for(model: Model, events: list[Event]) -> Forecasts:
    count = len(events)
    return model.step_many([event.features for event in events], [None] * count, [0.0] * count)


def rows_of(
    learner: Learner, events: list[Event], forecasts: Forecasts, blank: Output
) -> list[dict[str, Any]]:
    """As predictions, but for their `sequence` and `label`."""
    keys, rows = [learner.key] * len(events), np.arange(len(events))
    columns: Any = forecast_columns(learner.model, learner.names, 0, forecasts, rows, blank.top)
    if learner.policy.min_confidence is not None:
        ids = [event.id for event in events]
        columns["needs_review"] = routes_of(learner.policy, keys, ids, columns["confidence"]) != ACT
    columns["learned"] = np.full(len(events), learner.counters["learned"])
    return list(predictions_of(keys, events, columns, blank.kept).rows())


def repeated(learner: Learner, event: Event, blank: Output) -> dict[str, Any]:
    """For a record that has come before: what was said then, if it still waits for its label."""
    model = learner.model if learner.model.is_settled else learner.model.copy()
    held, forecasts = learner.recall.waiting(event), forecasts_for(model, [event])
    said = learner.scores.recall(held.forecast, forecasts) if held and held.forecast else {}
    (row,) = rows_of(learner, [event], forecasts, blank)
    if held and held.route and "needs_review" in row:
        said["needs_review"] = held.route != ACT
    return row | said | {"sequence": None, "label": None}


def explained(learner: Learner, event: Event, chances: Any) -> dict[str, Any]:
    """More fields for a prediction, if the model can say why it gave these `chances`."""
    if (effects := learner.model.explain_one(event.features)) is None:
        return {}
    effects = dict(list(effects.items())[:_MOST_REASONS])
    if learner.model.has_tags:
        return {"explanation": effects, "reasons": list(_reasons_for_tags(learner.model, event))}
    classes = [learner.names[column] for column in np.argsort(-chances, kind="stable")[:2]]
    return {"explanation": effects, "reasons": list(_reasons(effects, classes))}


def _reasons_for_tags(model: Any, event: Event) -> Iterator[str]:
    for tag in model.predict_tags_one(event.features):
        effects = model.explain_one(event.features, tag)
        strongest = dict([pair for pair in effects.items() if pair[1] > 0][:_REASONS_FOR_A_TAG])
        yield from _reasons(strongest, [tag, "the other tags"])


def _reasons(effects: dict[str, float], classes: list[str]) -> Iterator[str]:
    for word, effect in effects.items():
        favoured, other = classes if effect > 0 else classes[::-1]
        odds = math.exp(min(abs(effect), 20))
        by = f"{odds:.1f}" if odds < 10 else f"{odds:,.0f}" if odds < 1e6 else "over a million"
        if by != "1.0":
            yield f"'{word}' speaks for {favoured} and against {other}, by {by} to 1"
