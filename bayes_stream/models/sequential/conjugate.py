"""Hypotheses that learn their parameters, with exact evidence and unlearning.

Each is also a model by itself. With `by`, it has a parameter for each value of that field.
"""

import abc
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bayes_stream.compiled import Array
from bayes_stream.features.fields import spelling
from bayes_stream.models.base import Forecasts, Model
from bayes_stream.models.checks import checked_weight, positive, require
from bayes_stream.models.naive_bayes.moments import WEIGHT, combined
from bayes_stream.models.regression.numeric import Regressor, number, targets
from bayes_stream.models.sequential.families import GAUSSIAN, POISSON, log_normaliser, updated
from bayes_stream.models.sequential.stepwise import Stepwise


def group_of(x: Any, field: str) -> str:
    """A record's value of a field, as text."""
    value = x.get(field) if isinstance(x, Mapping) else None
    if value is None or value != value:
        present = list(x) if isinstance(x, Mapping) else x
        raise ValueError(f"the record has no {field!r}, only {present!r:.200}")
    return spelling(value.decode() if type(value) is bytes else value).strip()


class Conjugate(Model):
    """A record that is unlearnt is forecast from all the others, which is what takes its evidence
    back exactly."""

    by: str | None
    can_unlearn = is_exchangeable = True

    def _start(self, by: str | None, width: int) -> None:
        self.by, self._blank = by, np.zeros(width)
        self._groups: dict[str, Array] = {}
        self._labels = 0.0

    def _names(self, xs: Sequence[Any]) -> list[str]:
        return [group_of(x, self.by) for x in xs] if self.by else [""] * len(xs)

    def check(self, x: Any, y: Any) -> None:
        self._names([] if x is None else [x])

    def unlearn_one(self, x: Any, y: Any, w: float = 1.0) -> None:
        self.step_many([x], [y], [-checked_weight(w)])

    @property
    @abc.abstractmethod
    def log_evidence(self) -> float:
        """log p(all labels | all records)."""

    @property
    def needs_features(self) -> bool:
        return bool(self.by)

    @property
    def fields_read(self) -> list[str]:
        return [self.by] if self.by else []

    @property
    def labels_learnt(self) -> int:
        return round(self._labels)

    @property
    def nbytes(self) -> int:
        return (300 + self._blank.nbytes) * len(self._groups)

    def export(self) -> dict[str, Any]:
        return {"groups": self._groups, "labels": self._labels}

    def restore(self, learnt: Mapping[str, Any]) -> None:
        self._groups = {name: row.copy() for name, row in learnt["groups"].items()}
        self._labels = learnt["labels"]


class DirichletCategorical(Stepwise, Conjugate):
    """Each class has an unknown probability.

    Args:
        counts: the Dirichlet prior, as a made-up count for each class. A list gives each one.
        by: a field, each of whose values has its own probabilities.
    """

    def __init__(self, counts: Mapping[Any, float] | Sequence[Any], by: str | None = None) -> None:
        given = counts if isinstance(counts, Mapping) else dict.fromkeys(counts, 1.0)
        require(
            len(given) > 1 and not isinstance(counts, str),
            "counts",
            counts,
            "for two classes or more",
        )
        for name, count in given.items():
            positive(f"the count of {name!r}", count)
        self.counts = counts
        self.classes_ = list(given)
        self._prior = np.array([*given.values()], float)
        self._start(by, len(given))

    def check(self, x: Any, y: Any) -> None:
        super().check(x, y)
        require(y is None or y in self.classes_, "a label", y, f"one of {self.classes_}")

    def step_many(
        self, xs: Sequence[Any], ys: Sequence[Any], weights: Sequence[float]
    ) -> Forecasts:
        names, rows = self._names(xs), np.empty((len(xs), len(self._prior)))
        for y in {y for y, weight in zip(ys, weights) if weight}:
            self.check(None, y)
        for row, name, y, weight in zip(rows, names, ys, weights):
            row[:] = self._groups.get(name, self._blank)
            if weight:
                counts, column = self._groups.setdefault(name, row.copy()), self.classes_.index(y)
                counts[column] = max(counts[column] + weight, 0)
                self._labels = self._labels + weight
                row[column] = min(row[column], counts[column])
        rows += self._prior
        return Forecasts(rows / rows.sum(axis=1, keepdims=True))

    @property
    def log_evidence(self) -> float:
        def log_beta(counts: Array) -> float:
            return sum(map(math.lgamma, counts)) - math.lgamma(counts.sum())

        return sum(
            log_beta(self._prior + own) - log_beta(self._prior) for own in self._groups.values()
        )


class BetaBernoulli(DirichletCategorical):
    """The label is true, or 1, with an unknown probability.

    Args:
        a, b: the beta prior, as made-up counts of true and of false.
        by: a field, each of whose values has its own probability.
    """

    def __init__(self, a: float = 1.0, b: float = 1.0, by: str | None = None) -> None:
        super().__init__({False: b, True: a}, by)
        self.a, self.b = a, b


class _OfNumbers(Conjugate, Regressor):
    """A group has its moment, and then its summed log factorials."""

    _family: int
    _prior: Array

    @abc.abstractmethod
    def _moments(
        self, first: float, second: float, mean: float, strength: float
    ) -> tuple[float, float]:
        """The mean and variance of the next label, under these parameters."""

    def _log_normaliser(self, group: Array) -> float:
        return log_normaliser(self._family, self._prior, group) - group[-1]

    def step_many(
        self, xs: Sequence[Any], ys: Sequence[Any], weights: Sequence[float]
    ) -> Forecasts:
        names, labels, rows = self._names(xs), targets(ys, weights).tolist(), np.empty((len(xs), 3))
        for y in {y for y, weight in zip(labels, weights) if weight}:
            self.check(None, y)
        for row, name, y, weight in zip(rows, names, labels, weights):
            before, density = self._groups.get(name, self._blank), math.nan
            if weight:
                after = self._groups[name] = self._with(before, y, weight)
                density = (self._log_normaliser(after) - self._log_normaliser(before)) / weight
                before, self._labels = before if weight > 0 else after, self._labels + weight
            mean, variance = self._moments(*updated(self._family, self._prior, before))
            row[:] = mean, math.sqrt(variance), density
        return Forecasts(rows)

    def _with(self, group: Array, y: float, weight: float) -> Array:
        if group[WEIGHT] + weight <= abs(weight) * 1e-12:
            return self._blank.copy()
        factorials = weight * math.lgamma(y + 1) if self._family == POISSON else 0.0
        return np.append(combined(group[:-1], np.array([weight, y, 0])), group[-1] + factorials)

    @property
    def log_evidence(self) -> float:
        return sum(
            self._log_normaliser(own) - self._log_normaliser(self._blank)
            for own in self._groups.values()
        )


class GammaPoisson(_OfNumbers):
    """The label is a count of events that come at an unknown rate.

    Args:
        shape, rate: the gamma prior, as so many made-up events in so many made-up labels.
        by: a field, each of whose values has its own rate.
    """

    _family = POISSON

    def __init__(self, shape: float = 0.5, rate: float = 0.01, by: str | None = None) -> None:
        positive("shape", shape)
        positive("rate", rate)
        self.shape, self.rate, self._prior = shape, rate, np.array([shape, rate], float)
        self._start(by, 4)

    def check(self, x: Any, y: Any) -> None:
        super().check(x, y)
        is_count = y is None or (number("label", y) >= 0 and y % 1 == 0)
        require(is_count, "a Poisson label", y, "a whole number from 0 up")

    def _moments(
        self, first: float, second: float, mean: float, strength: float
    ) -> tuple[float, float]:
        return first / second, first / second * (1 + 1 / second)


class NormalGamma(_OfNumbers):
    """The label is Gaussian, with an unknown mean and variance.

    Args:
        mean, stddev: guesses at them.
        mean_weight, stddev_weight: how many labels each guess is worth.
        by: a field, each of whose values has its own mean and variance.
    """

    _family = GAUSSIAN

    def __init__(
        self,
        mean: float = 0.0,
        stddev: float = 1.0,
        mean_weight: float = 0.01,
        stddev_weight: float = 1.0,
        by: str | None = None,
    ) -> None:
        positive("stddev", stddev)
        positive("mean_weight", mean_weight)
        positive("stddev_weight", stddev_weight)
        self.mean, self.stddev = number("mean", mean), stddev
        self.mean_weight, self.stddev_weight = mean_weight, stddev_weight
        shape = stddev_weight / 2
        self._prior = np.array([shape, shape * stddev**2, mean, mean_weight], float)
        self._start(by, 4)

    def _moments(
        self, first: float, second: float, mean: float, strength: float
    ) -> tuple[float, float]:
        return mean, second * (1 + 1 / strength) / (first - 1) if first > 1 else math.inf
