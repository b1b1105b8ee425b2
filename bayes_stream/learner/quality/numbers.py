"""How well predictions of numbers have fared, over all time and recently."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from bayes_stream.compiled import Array, kernel
from bayes_stream.formats.reports import RATIOS, WHOLES, Reports
from bayes_stream.formats.state import from_named, named
from bayes_stream.learner.quality.judging import FADING, Judged, Steps, addresses, ratio
from bayes_stream.models.base import Forecasts
from bayes_stream.models.regression.numeric import LOG_DENSITY, with_densities
from bayes_stream.shelves import Shelf, opener

_Z_95, _Z_80 = 1.959963984540054, 1.2815515655446004
_RATIOS = ("mean_absolute_error", "rms_error", "coverage", "log_loss")
_RATIO_ROWS = np.array(
    [[RATIOS.index(span + name) for name in _RATIOS] for span in ("", "recent_")]
)
_SCORED_ROW, _SQUARED = WHOLES.index("scored"), _RATIOS.index("rms_error")
_NO_FORECAST = np.full(2, np.nan).tobytes()


class _Board(NamedTuple):
    sums: Array  # by span and score: a sum and a count of its own, as a forecast may lack any part


def _blank() -> _Board:
    return _Board(np.zeros((2, len(_RATIOS), 2)))


_open, _blank_shelf = opener(_blank()), cache(lambda: Shelf(_blank()))


@kernel
def _add_all(boards: Array, ends: Array, values: Array) -> None:
    for turn, shelf in enumerate(boards):
        sums = _open(shelf).sums
        for row in values[ends[turn - 1] if turn else 0 : ends[turn]]:
            for column, value in enumerate(row):
                if np.isfinite(value):
                    for span, fading in enumerate(FADING):
                        sums[span, column, 0] = sums[span, column, 0] * fading + value
                        sums[span, column, 1] = sums[span, column, 1] * fading + 1


@kernel
def _fill_reports(boards: Array, wholes: Array, ratios: Array) -> None:
    for report, shelf in enumerate(boards):
        sums = _open(shelf).sums
        for column in range(sums.shape[1]):
            wholes[_SCORED_ROW, report] = max(wholes[_SCORED_ROW, report], int(sums[0, column, 1]))
            for span in range(len(sums)):
                mean = ratio(sums[span, column, 0], sums[span, column, 1])
                ratios[_RATIO_ROWS[span, column], report] = (
                    mean**0.5 if column == _SQUARED else mean
                )


def _with_late(steps: Steps, values: Array, labels: Array) -> Array:
    """Only a mean and a stddev are kept for a late label, so its density is a Gaussian's."""
    for row in steps.held_rows(predicted=True):
        steps.held[row].forecast = values[row, :LOG_DENSITY].tobytes()
    if late := steps.held_rows(predicted=False):
        kept = b"".join(steps.held[row].forecast or _NO_FORECAST for row in late)
        values = values.copy()
        values[late, :LOG_DENSITY] = np.frombuffer(kept).reshape(-1, 2)
        values[late] = with_densities(values[late], labels[late]).values
    return values


class NumberScores:
    __slots__ = ("shelf",)
    nbytes = 0

    def __init__(self) -> None:
        self.shelf = _blank_shelf().copy()

    @staticmethod
    def judge(each: Sequence[NumberScores], steps: Steps, forecasts: Forecasts) -> Judged:
        """For drift, a prediction counts as a miss if the label is outside its 80% interval."""
        labels, (rows,) = np.fromiter(steps.labels, float), steps.scored.nonzero()
        means, stddevs, densities = _with_late(steps, forecasts.values, labels)[rows].T
        sure = np.isfinite(stddevs)
        errors = np.where(sure, np.abs(labels[rows] - means), np.nan)
        covered = np.where(sure, errors <= _Z_95 * stddevs, np.nan)
        values = np.column_stack([errors, errors**2, covered, -densities])
        _add_all(addresses(each), rows.searchsorted(steps.ends), values)
        known = errors[np.isfinite(errors)]
        totals = {
            "scored": len(known),
            "absolute_error": known.sum(),
            "covered": np.nansum(covered),
        }
        misses = np.where(errors > _Z_80 * stddevs, 0, -1)[sure]
        return Judged(
            rows[sure], misses, rows[:0], values[:0], {n: float(totals[n]) for n in totals}
        )

    @staticmethod
    def fill(each: Sequence[NumberScores], reports: Reports, names: Any) -> None:
        _fill_reports(addresses(each), reports.wholes, reports.ratios)

    @staticmethod
    def recall(kept: bytes, into: Forecasts) -> dict[str, Any]:
        into.values[0, :LOG_DENSITY] = np.frombuffer(kept)
        return {}

    def export(self) -> dict[str, Any]:
        return named(self.shelf.arrays)

    def restore(self, state: dict[str, Any]) -> None:
        self.shelf = Shelf(from_named(_Board, state))
