"""What learners give out: predictions, reports and rejected records."""

import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayes_stream.formats import schemas
from bayes_stream.formats.columns import NO_TIME, Column, Predictions, first_names, likeliest
from bayes_stream.formats.values import from_micros
from bayes_stream.learner.events import Event
from bayes_stream.models.numeric import MEAN, STDDEV
from bayes_stream.models.stored import Forecasts, Model

_BLANK_REPORT = {field["name"]: None for field in schemas.REPORT["fields"]} | dict.fromkeys(
    schemas.COUNTERS + schemas.LEVELS, 0
)


@dataclass
class Output:
    """What learners have produced. `top` is how many classes a prediction lists; 0 is all."""

    top: int = 10
    brief: bool = False  # whether unscheduled reports leave out their classes
    predictions: list[Predictions] = field(default_factory=list)
    reports: list[dict[str, Any]] = field(default_factory=list)
    rejected: list[dict[str, Any]] = field(default_factory=list)
    totals: Counter[str] = field(default_factory=Counter)  # how far the learners' tallies moved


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


def record_columns(key: str, events: list[Event]) -> dict[str, Column]:
    times = np.array([NO_TIME if event.time is None else event.time for event in events])
    return {"id": [event.id for event in events], "time": times, "key": [key] * len(events)}


def forecast_columns(
    model: Model, names: list[str], forecasts: Forecasts, rows: Any, top: int
) -> dict[str, Column]:
    """The fields of a prediction that come from the model, for some rows of its forecasts."""
    columns: dict[str, Column] = {}
    if model.classifies:
        chances = likeliest(names[: forecasts.values.shape[1]], forecasts.values[rows], top)
        columns["prediction"], columns["confidence"] = (
            first_names(chances),
            chances.values[:, 0].copy(),
        )
        columns["probabilities"] = chances
    else:
        mean, stddev = forecasts.values[rows, MEAN], forecasts.values[rows, STDDEV]
        # A model that knows nothing says zero, give or take infinity.
        columns["mean"] = np.where((mean == 0) & np.isinf(stddev), np.nan, mean)
        columns["stddev"] = stddev
    if forecasts.posteriors is not None:
        chances = likeliest(model.hypothesis_names, forecasts.posteriors[rows], 0)  # type: ignore
        columns["leading"], columns["posterior"] = first_names(chances), chances
    return columns
