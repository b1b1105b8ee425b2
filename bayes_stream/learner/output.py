"""What learners give out: predictions, reports and rejected records."""

import re
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, repeat
from typing import Any

import numpy as np

from bayes_stream.compiled import Array
from bayes_stream.formats import schemas
from bayes_stream.formats.kept import unpacked
from bayes_stream.formats.predictions import (
    NO_TIME,
    Chances,
    Column,
    Predictions,
    first_names,
    likeliest,
)
from bayes_stream.formats.reading.values import from_micros
from bayes_stream.learner.events import Event, Rejection, full_place, rejection_of
from bayes_stream.models.base import ABSENT, ANY_OTHER, Forecasts, Model
from bayes_stream.models.regression.numeric import MEAN, STDDEV

TOP = 10  # classes in a prediction, by default
_PARTICULARS = re.compile(r"""(?<!field )'[^']*'|"[^"]*"|\(.*|\d+""")
_BLANK_REPORT = {field["name"]: None for field in schemas.REPORT["fields"]} | dict.fromkeys(
    schemas.COUNTERS + schemas.LEVELS, 0
)


@dataclass
class Cause:
    """The first of some rejections that are alike."""

    code: str
    place: str
    reason: str
    count: int = 0


def causes_of(rejected: Iterable[Mapping[str, Any]]) -> dict[str, Cause]:
    causes: dict[str, Cause] = {}
    for row in rejected:
        kind = row["code"] + _PARTICULARS.sub("", row["reason"])
        causes.setdefault(kind, Cause(row["code"], row["place"], row["reason"])).count += 1
    return causes


@dataclass
class Output:
    """What learners have produced. `top` is how many classes a prediction lists; 0 is all."""

    top: int = TOP
    kept: Sequence[str] = ()  # the names of the user's own columns
    brief: bool = False  # whether unscheduled reports leave out their classes
    predictions: list[Predictions] = field(default_factory=list)
    reports: list[dict[str, Any]] = field(default_factory=list)
    rejected: list[dict[str, Any]] = field(default_factory=list)
    totals: Counter[str] = field(default_factory=Counter)  # how far the learners' tallies moved
    types: dict[str, str] = field(default_factory=dict)  # of the fields that they have read

    def fresh(self) -> "Output":
        return Output(self.top, self.kept)


def blank_report(key: str, dropped: bool = False) -> dict[str, Any]:
    lists: dict[str, Any] = {
        "rejects": {},
        "alarms": {},
        "classes": [],
        "drift": [],
        "posterior": {},
    }
    written_at = from_micros(time.time_ns() // 1000)
    head = {"key": key, "scheduled": False, "dropped": dropped, "written_at": written_at}
    return _BLANK_REPORT | lists | head


def model_figures(model: Any) -> dict[str, Any]:
    """The fields of a report that only some kinds of model have."""
    figures = {"evicted_words": model.evicted_words}
    if names := model.hypothesis_names:
        posterior = dict(zip(names, model.posterior.values()))
        figures |= {"posterior": posterior, "leading": max(posterior, key=posterior.__getitem__)}
        if decision := getattr(model, "decision", None):
            figures |= {"decided": str(decision[0]), "decided_after": decision[1]}
    return figures


class Rejects:
    """One key's rejections: counted, and kept until they are collected."""

    def __init__(self, key: str) -> None:
        self._key, self.source = key, ""
        self.counts: Counter[str] = Counter()
        self._rows: list[dict[str, Any]] = []

    def add(self, rejection: Rejection) -> None:
        row = {"key": self._key or None, "place": full_place(self.source, rejection.place)}
        self._rows.append(row | {n: getattr(rejection, n) for n in ("raw", "code", "reason")})
        self.counts[rejection.code] += 1

    def refuse(self, event: Event, code: str, reason: str) -> None:
        self.add(rejection_of(event, code, reason))

    def collect(self) -> list[dict[str, Any]]:
        rows, self._rows = self._rows, []
        return rows


def predictions_of(
    key: str, events: list[Event], columns: dict[str, Column], kept: Sequence[str]
) -> Predictions:
    """With the columns that come from the records. Their own columns are then let go."""
    times = np.array([NO_TIME if e.time is None else e.time for e in events])
    timestamps = np.array([NO_TIME if e.timestamp is None else e.timestamp for e in events])
    columns |= {"id": [event.id for event in events], "time": times, "key": [key] * len(events)}
    own: dict[str, list[Any]] = {name: [] for name in kept}
    for event in events if kept else ():
        values, event.kept = event.kept or (), None
        for column, value in zip(own.values(), chain(values, repeat(None))):
            column.append(unpacked(value))
    return Predictions(columns, own, timestamps)


def _classes_listed(model: Model, names: list[str], values: Array, top: int) -> Chances:
    names = names[: values.shape[1]]
    if model.knows_novelty and (lone := (values != ABSENT).sum(axis=1) == 1).any():
        values = np.column_stack([values, np.where(lone, 1 - values.max(axis=1), ABSENT)])
        names = [*names, ANY_OTHER]
    return likeliest(names, values, top)


def forecast_columns(
    model: Model, names: list[str], forecasts: Forecasts, rows: Any, top: int
) -> dict[str, Column]:
    """The fields of a prediction that come from the model, for some rows of its forecasts."""
    columns: dict[str, Column] = {}
    if model.classifies:
        chances = _classes_listed(model, names, forecasts.values[rows], top)
        columns["prediction"] = first_names(chances)
        columns["confidence"] = chances.values[:, 0].copy()
        columns["probabilities"] = chances
        novelty = np.nan if forecasts.novelty is None else forecasts.novelty[rows]
        columns["novelty"] = np.where(chances.indices[:, 0] < 0, np.nan, novelty)
    else:
        mean, stddev = forecasts.values[rows, MEAN], forecasts.values[rows, STDDEV]
        # A model that knows nothing says zero, give or take infinity.
        columns["mean"] = np.where((mean == 0) & np.isinf(stddev), np.nan, mean)
        columns["stddev"] = stddev
    if forecasts.posteriors is not None:
        chances = likeliest(model.hypothesis_names, forecasts.posteriors[rows], 0)
        columns["leading"], columns["posterior"] = first_names(chances), chances
    return columns
