"""The records that wait for a label, with those most worth labelling first."""

import heapq
from collections.abc import Iterator
from itertools import batched, chain
from typing import Any

from bayes_stream.learner.answers import forecasts_for, rows_of
from bayes_stream.learner.intake.memory import Held
from bayes_stream.learner.output import Output
from bayes_stream.learner.quality.review import ACT, AUDIT
from bayes_stream.learner.serving import Served

_AT_ONCE = 5000
_SHOWN = "id", "time", "key", "prediction", "confidence", "probabilities", "tags", "mean", "stddev"
_Pending = tuple[Held, dict[str, Any]]


def pending(served: Served, key: str | None, least_sure: int | None) -> Iterator[dict[str, Any]]:
    """So many of the least sure. Or else each key's audits, and then its others by falling doubt,
    less those that were to be acted on."""
    each_key = (_waiting(served, k) for k in (served.keys if key is None else [served.known(key)]))
    if least_sure is not None:
        chosen: Any = heapq.nsmallest(least_sure, chain.from_iterable(each_key), _sureness)
    else:
        wanted = ([each for each in own if each[0].route != ACT] for own in each_key)
        chosen = (
            each
            for own in wanted
            for each in sorted(own, key=lambda each: (each[0].route != AUDIT, _sureness(each)))
        )
    return (row for _, row in chosen)


def _sureness(each: _Pending) -> float:
    row = each[1]
    if "confidence" in row:
        return row["confidence"] or 0.0
    return -(row["stddev"] or float("inf"))


def _waiting(served: Served, key: str) -> Iterator[_Pending]:
    """By the model as it is now, which may since have learnt what it doubted."""
    learner = served.learner(key)
    for some in batched(learner.recall.records.all(), _AT_ONCE, strict=False):
        events = [held.event for held in some]
        rows = rows_of(learner, events, forecasts_for(learner.model, events), Output(top=3))
        for held, row in zip(some, rows):
            shown = {name: row[name] for name in _SHOWN if name in row}
            yield held, shown | _content(held.event.x, served.layout.text or "text")


def _content(x: Any, text: str) -> dict[str, Any]:
    if type(x) is not dict:
        return {"text": x}
    fields = {name: v.decode() if type(v) is bytes else v for name, v in x.items()}
    return {"text": fields.get(text), "fields": fields}
