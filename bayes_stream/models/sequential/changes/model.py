"""ChangePoint."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bayes_stream.arrays import padded
from bayes_stream.compiled import quietly
from bayes_stream.formats.state import from_named, named
from bayes_stream.models.base import Finding, Forecasts
from bayes_stream.models.checks import require
from bayes_stream.models.regression.numeric import Regressor, targets, with_densities
from bayes_stream.models.sequential.changes import kernel, regime
from bayes_stream.models.sequential.changes.regime import WINDOW, Series

MOST_CHANGES = 1000


class Change(NamedTuple):
    onset: int  # the index, from 0, of the first label after it
    probability: float  # that there had been a change, when it was declared
    before: float
    after: float
    declared: int  # the index of the label that settled it


class ChangePoint(Regressor):
    """Whether a series of numbers, rates or counts has changed, and when. It needs no tuning.

    A change is a step or a sharp bend. A smooth trend, correlated noise and lone spikes are not.
    Records are ignored, and each label counts once whatever its weight.

    Args:
        threshold: the posterior probability at which a change is declared.

    >>> series = ChangePoint()
    >>> _ = series.predict_learn_many([{}] * 60, [n * 7 % 5 + 10 * (n >= 40) for n in range(60)])
    >>> [change.onset for change in series.changes]
    [40]
    """

    reads_booleans, needs_features, fields_read = True, False, ()

    def __init__(self, threshold: float = 0.95) -> None:
        require(0.5 < threshold < 1, "threshold", threshold, "between 0.5 and 1")
        self.threshold = threshold
        self.changes: list[Change] = []  # the last thousand
        self.findings: list[Finding] = []
        self._series = regime.new_series(8, 2 * kernel.AHEAD + 1)
        self._account = np.zeros(1, np.int64)

    @quietly
    def step_many(
        self, xs: Sequence[Any], ys: Sequence[Any], weights: Sequence[float]
    ) -> Forecasts:
        require(
            min(weights, default=0) >= 0, "a weight", weights, "zero or more, as it cannot unlearn"
        )
        labels, earlier = targets(ys, weights), self.labels_learnt
        counts = earlier + np.isfinite(labels).cumsum()
        self._make_room(int(counts[-1]) if len(counts) else 0)
        said, found = np.empty((len(labels), 3)), np.empty((len(labels), kernel.FOUND))
        odds, work = self.threshold / (1 - self.threshold), np.empty(WINDOW)
        count = kernel.predict_and_learn(
            self._series, odds, labels, self._account, said, work, found
        )
        self.findings = []
        for step, onset, chance, before, after in found[:count].tolist():
            self.changes.append(
                Change(int(onset), chance, before, after, last := int(counts[int(step)]) - 1)
            )
            self.findings.append(
                Finding(int(step), "change_point", True, before, after, last - int(onset), chance)
            )
        del self.changes[:-MOST_CHANGES]
        return with_densities(said, labels)

    def _make_room(self, labels: int) -> None:
        """The rings grow before they first come round, so a short series stays small."""
        if (ring := min(1 << labels.bit_length(), WINDOW)) > len(self._series.values):
            values, sums = self._series.values, self._series.sums
            self._series = self._series._replace(
                values=padded(values, ring), sums=padded(sums, len(sums), ring, 2)
            )

    @property
    def posterior(self) -> dict[int, float]:
        """The chance that the present regime began at each label, by its index."""
        tally, odds = self._series.tally[0], np.zeros(WINDOW)
        _, total = kernel.weigh_places(self._series, True, odds)
        ages, now = np.flatnonzero(odds)[::-1], int(tally["start"] + tally["count"])
        return {int(tally["start"]): 1 / (1 + total)} | {
            now - age: odds[age] / (1 + total) for age in ages.tolist()
        }

    @property
    def recent(self) -> dict[int, float]:
        """The last labels that it has judged, by index, with spikes removed."""
        stop, values = max(self.labels_learnt - kernel.AHEAD, 0), self._series.values.tolist()
        return {index: values[index % len(values)] for index in range(max(stop - WINDOW, 0), stop)}

    @property
    def labels_learnt(self) -> int:
        return int(self._series.tally["labels"][0])

    @property
    def nbytes(self) -> int:
        return (
            2000 + self._series.sums.nbytes + self._series.values.nbytes + 200 * len(self.changes)
        )

    def export(self) -> dict[str, Any]:
        return {"series": named(self._series), "account": self._account, "changes": self.changes}

    def restore(self, learnt: Mapping[str, Any]) -> None:
        self._series = from_named(Series, learnt["series"], regime.TALLY)
        self._account = learnt["account"].copy()
        self.changes = list(map(Change._make, learnt["changes"]))
