"""What learners give out: predictions, reports and rejected records."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, repeat
from typing import Any

import numpy as np

from bayes_stream.compiled import Array
from bayes_stream.formats.columns import NO_TIME, Chances, Column
from bayes_stream.formats.kept import unpacked
from bayes_stream.formats.predictions import Predictions, first_names, likeliest
from bayes_stream.formats.reports import Reports
from bayes_stream.learner.events import Event, Rejection, full_place, rejection_of
from bayes_stream.models.base import ABSENT, ANY_OTHER, Forecasts, Model
from bayes_stream.models.regression.numeric import MEAN, STDDEV

TOP = 10  # classes in a prediction, by default
_PARTICULARS = re.compile(r"""(?<!field )'[^']*'|"[^"]*"|\(.*|\d+""")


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
    reports: list[Reports] = field(default_factory=list)
    rejected: list[dict[str, Any]] = field(default_factory=list)
    totals: Counter[str] = field(default_factory=Counter)  # how far the learners' tallies moved
    types: dict[str, str] = field(default_factory=dict)  # of the fields that they have read
    unreported: set[str] | None = None  # if given, keys are listed here and not reported on

    def fresh(self) -> Output:
        return Output(self.top, self.kept)


class Rejects:
    """One key's rejections: counted, and kept until they are collected."""

    __slots__ = "_key", "counts", "rows", "source"

    def __init__(self, key: str) -> None:
        self._key, self.source = key, ""
        self.counts: dict[str, int] = {}
        self.rows: list[dict[str, Any]] = []

    def add(self, rejection: Rejection, counted: bool = True) -> None:
        row = {"key": self._key or None, "place": full_place(self.source, rejection.place)}
        self.rows.append(row | {n: getattr(rejection, n) for n in ("raw", "code", "reason", "id")})
        if counted:
            self.counts[rejection.code] = self.counts.get(rejection.code, 0) + 1

    def refuse(self, event: Event, code: str, reason: str) -> None:
        self.add(rejection_of(event, code, reason))

    def collect(self) -> list[dict[str, Any]]:
        rows, self.rows = self.rows, []
        return rows


def predictions_of(
    keys: list[Any], events: list[Event], columns: dict[str, Column], kept: Sequence[str]
) -> Predictions:
    """With the columns that come from the records. Their own columns are then let go."""
    times = np.array([NO_TIME if e.time is None else e.time for e in events])
    timestamps = np.array([NO_TIME if e.timestamp is None else e.timestamp for e in events])
    columns |= {"id": [event.id for event in events], "time": times, "key": keys}
    own: dict[str, list[Any]] = {name: [] for name in kept}
    for event in events if kept else ():
        values, event.kept = event.kept or (), None
        for column, value in zip(own.values(), chain(values, repeat(None))):
            column.append(unpacked(value))
    return Predictions(columns, own, timestamps)


def _classes_listed(
    model: Model, names: list[str], firsts: Any, values: Array, top: int
) -> Chances:
    width = values.shape[1]
    if model.knows_novelty and (lone := (values != ABSENT).sum(axis=1) == 1).any():
        values = np.column_stack([values, np.where(lone, 1 - values.max(axis=1), ABSENT)])
    chances = likeliest([*names, ANY_OTHER], values, top)
    other = chances.indices == width
    np.add(chances.indices, firsts, out=chances.indices, where=chances.indices >= 0)
    chances.indices[other] = len(names)
    return chances


def forecast_columns(
    model: Model, names: list[str], firsts: Any, forecasts: Forecasts, rows: Any, top: int
) -> dict[str, Column]:
    """The fields of a prediction that come from the model, for some rows of its forecasts.

    `firsts` is a column that says where among the `names` each row's classes start.
    """
    columns: dict[str, Column] = {}
    if model.classifies:
        chances = _classes_listed(model, names, firsts, forecasts.values[rows], top)
        columns["prediction"] = first_names(chances)
        columns["confidence"] = chances.values[:, 0].copy()
        columns["probabilities"] = chances
        if model.has_tags:
            decided = False if forecasts.decided is None else forecasts.decided[rows]
            chosen = np.where(decided, forecasts.values[rows], ABSENT)
            most = int((chosen != ABSENT).sum(axis=1).max(initial=1))
            columns["tags"] = _classes_listed(model, names, firsts, chosen, most)
        else:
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
