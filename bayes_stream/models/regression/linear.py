"""Bayesian linear and polynomial regression."""

import copy
import math
from collections.abc import Mapping, Sequence
from itertools import repeat
from typing import Any

import numpy as np

from bayes_stream.compiled import Array, inlined, kernel
from bayes_stream.features.fields import MAX_NUMBER
from bayes_stream.models.base import Forecasts
from bayes_stream.models.checks import fading, require
from bayes_stream.models.descriptions import as_key
from bayes_stream.models.regression.factor import (
    absorb,
    log_t_constant,
    log_t_shape,
    scale,
    t_variance,
    whiten,
)
from bayes_stream.models.regression.numeric import (
    LOG_DENSITY,
    MEAN,
    STDDEV,
    StudentRegressor,
    number,
)

MAX_COEFFICIENTS = 1000
_SEQUENCES, _ZEROS = (list, tuple, np.ndarray), repeat(0.0)
_SPREAD, _FREEDOM = 3, 4  # further columns of the kernel's output


@inlined
def _fill_row(row: Array, record: Array, degree: int) -> None:
    """From y, a weight and the fields' values, to any constant, each field's powers and y."""
    row[0], column = 1.0, len(row) - 1 - degree * (len(record) - 2)
    for value in record[2:]:
        for power in range(degree):
            row[column] = value * row[column - 1] if power else value
            column += 1
    row[column] = record[0]


@kernel
def _predict_and_learn(
    factor: Array,
    prior: Array,
    seen: Array,
    noise: float,
    kept: float,
    degree: int,
    records: Array,
    forecasts: Array,
    scratch: Array,
) -> None:
    """Both factors are in units of the noise's stddev. `noise` is its variance, or 0 if unknown."""
    last = len(factor) - 1
    row, spare, whitened = scratch[0], scratch[1], scratch[2, :last]
    for index in range(len(records)):
        forecast, weight = forecasts[index], records[index, 1]
        _fill_row(row, records[index], degree)
        determined = whiten(factor, row, whitened)
        mean, leverage, fitted = 0.0, 0.0, 0
        for column in range(last):
            mean += whitened[column] * factor[column, last]
            leverage += whitened[column] ** 2
            fitted += prior[column, column] == 0 and factor[column, column] != 0
        freedom = math.inf if noise else seen[0] - fitted
        spread = (noise if noise else factor[last, last] ** 2 / freedom) * (1 + leverage)
        spread = spread if determined and freedom > 0 and spread > 0 else math.inf
        forecast[MEAN], forecast[STDDEV] = mean, math.sqrt(t_variance(spread, freedom))
        forecast[_SPREAD], forecast[_FREEDOM], forecast[LOG_DENSITY] = spread, freedom, math.nan
        if weight == 0:
            continue
        if spread < math.inf:
            shape = log_t_shape(row[last] - mean, spread, freedom)
            forecast[LOG_DENSITY] = log_t_constant(freedom) + shape
        if kept < 1:  # the prior must not fade with the records, so its loss is made good
            scale(factor, math.sqrt(kept))
            for line in range(last):
                for column in range(last + 1):
                    spare[column] = prior[line, column] * math.sqrt(1 - kept)
                absorb(factor, spare)
        scale(row, math.sqrt(weight))
        absorb(factor, row)
        seen[0] = seen[0] * kept + weight


class BayesianRegression(StudentRegressor):
    """y = w · features(x) + noise, with a Gaussian prior on w and Gaussian noise.

    The features are a constant and the powers of each field up to `degree`. A record is a number,
    a sequence or a dict; a missing field counts as zero. With `noise_variance=None` the noise is
    integrated out under the prior 1/σ², and `prior_variance` is in units of σ².

    Args:
        degree: the highest power of each field.
        prior_variance: of the coefficients: one number, or a covariance matrix.
        prior_mean: of the coefficients: one number, or one for each.
        noise_variance: of y about the curve, if it is known.
        intercept: whether there is a constant.
        fields: the only fields that a record may have, in the order of a sequence's numbers.
        half_life: the number of labels after which a record counts half. None forgets nothing.

    >>> model = BayesianRegression(prior_variance=1, noise_variance=1, intercept=False)
    >>> model.learn_one(1, 2)
    >>> [round(value, 6) for value in model.predict_distribution_one(1)]
    [1.0, 1.224745]
    """

    def __init__(
        self,
        degree: int = 1,
        prior_variance: float | Sequence[Sequence[float]] = 1e12,
        prior_mean: float | Sequence[float] = 0.0,
        noise_variance: float | None = None,
        intercept: bool = True,
        fields: Sequence[Any] | None = None,
        half_life: float | None = None,
    ) -> None:
        self.degree, self.prior_variance, self.prior_mean = degree, prior_variance, prior_mean
        self.noise_variance, self.intercept = noise_variance, intercept
        self.fields, self.half_life = fields, half_life
        require(isinstance(degree, int) and 0 <= degree <= 20, "degree", degree, "from 0 to 20")
        known = noise_variance is None or 0 < noise_variance < math.inf
        require(known, "noise_variance", noise_variance, "positive, or None to learn it")
        self._rule = float(noise_variance or 0), fading(half_life), degree
        self._most = MAX_NUMBER ** (1 / (degree or 1))
        self._sole = fields[0] if fields and len(fields) == 1 else "x"  # the field of a bare number
        self._names: list[Any] = []
        self._seen = np.zeros(1)
        self._factor = self._prior = self._prior_factor(int(intercept))
        if np.ndim(prior_variance) or np.ndim(prior_mean):
            self._factor = self._prior = self._prior_factor(None)
            count = (len(self._prior) - 1 - intercept) / (degree or 1)
            self._names = list(fields or (["x"] if count == 1 else range(int(count))))
            if intercept + degree * len(self._names) != len(self._prior) - 1:
                raise ValueError(
                    "the prior needs one entry for the constant and each field's power"
                )
        elif fields:
            self._widen(list(fields))
        self._factor = self._factor.copy()

    def _prior_factor(self, size: int | None) -> Array:
        """The prior as made-up records, for `size` coefficients or as many as it lists."""
        variance, mean = np.asarray(self.prior_variance, float), np.asarray(self.prior_mean, float)
        if variance.ndim or mean.ndim:
            size = len(variance) if variance.ndim else len(mean)
        assert size is not None
        factor = np.zeros((size + 1, size + 1))
        if variance.ndim < 2:
            require(np.all(variance > 0), "prior_variance", self.prior_variance, "positive")
            factor[range(size), range(size)] = variance**-0.5
        else:
            valid = variance.shape == (size, size) and np.allclose(variance, variance.T, atol=0)
            valid = valid and bool(np.all(np.linalg.eigvalsh(variance) > 0))
            require(valid, "prior_variance", self.prior_variance, "symmetric and positive definite")
            upper_root = np.linalg.cholesky(variance[::-1, ::-1])[::-1, ::-1]
            factor[:size, :size] = np.triu(np.linalg.inv(upper_root))
        fits = mean.shape in ((), (size,)) and np.isfinite(mean).all()
        require(fits, "prior_mean", self.prior_mean, f"one number or {size}")
        factor[:size, size] = factor[:size, :size] @ np.broadcast_to(mean, size)
        return factor * math.sqrt(self.noise_variance or 1)

    def _widen(self, names: Sequence[Any]) -> None:
        """Take in new fields. That is exact, as they were zero in every record so far."""
        old = len(self._factor) - 1
        self._names = [*self._names, *names]
        self._prior = self._prior_factor(old + self.degree * len(names))
        factor, kept = self._prior.copy(), [*range(old), -1]
        factor[np.ix_(kept, kept)] = self._factor
        self._factor = factor

    def _new_names(self, names: Any, known: Sequence[Any]) -> list[Any]:
        new = sorted(set(names).difference(known), key=lambda name: (len(str(name)), str(name)))
        if new and (self.fields or np.ndim(self.prior_variance) or np.ndim(self.prior_mean)):
            raise ValueError(f"the fields are {self._names}, not {new[0]!r}; see `fields`")
        if (len(known) + len(new)) * self.degree > MAX_COEFFICIENTS:
            raise ValueError(f"the fields need more than {MAX_COEFFICIENTS:,} coefficients")
        return new

    def _values(self, x: Any) -> dict[Any, float]:
        """A record's numbers, by field."""
        if type(x) is float and -self._most <= x <= self._most:
            return {self._sole: x}
        if isinstance(x, _SEQUENCES):
            names = self.fields or ([self._sole] if len(x) == 1 else range(len(x)))
            require(len(x) == len(names), "a record", x, f"{len(names)} numbers")
            x = dict(zip(names, x))
        items = x.items() if isinstance(x, Mapping) else [(self._sole, x)]
        return {name: number(name, v, self._most) for name, v in items if v is not None}

    def check(self, x: Any, y: Any) -> None:
        if x is not None:
            self._new_names(self._values(x), self._names)
        if y is not None:
            number("label", y)

    def step_many(
        self, xs: Sequence[Any], ys: Sequence[Any], weights: Sequence[float]
    ) -> Forecasts:
        return Forecasts(self._forecasts(xs, ys, weights)[:, :_SPREAD])

    def _forecasts(self, xs: Sequence[Any], ys: Sequence[Any], weights: Sequence[float]) -> Array:
        runs = self._runs(xs, ys, weights)  # so any refusal comes before anything is learnt
        return self._run(*runs[0]) if len(runs) == 1 else np.vstack([self._run(*r) for r in runs])

    def _runs(self, *steps: Sequence[Any]) -> list[tuple[list[Any], list[float]]]:
        """Labels, weights and values, end to end, in runs that need the same fields."""
        names, known = self._names, set(self._names)
        flat: list[float] = []
        runs = [(names, flat)]
        for x, y, weight in zip(*steps):
            values, label = self._values(x), number("label", y) if weight else math.nan
            if known.issuperset(values):
                flat += label, weight
                flat += map(values.get, names, _ZEROS)
                continue
            wider = [*names, *self._new_names(values, names)]
            runs.append((wider, [label, weight, *map(values.get, wider, _ZEROS)]))
            names, flat = wider if weight else names, []
            known = set(names)
            runs.append((names, flat))
        return runs

    def _run(self, names: list[Any], flat: list[float]) -> Array:
        records, model = np.array(flat, float).reshape(-1, 2 + len(names)), self
        if len(names) > len(self._names):
            model = self if records[0, 1] else copy.copy(self)  # predicting must leave no trace
            model._widen(names[len(self._names) :])
        forecasts, spare = np.empty((len(records), 5)), np.empty((3, len(model._factor)))
        state = model._factor, model._prior, model._seen
        _predict_and_learn(*state, *self._rule, records, forecasts, spare)
        return forecasts

    def _mixture(self, x: Any) -> tuple[Array, Array, Array, float]:
        forecast = self._forecasts([x], [None], [0.0])
        return np.ones(1), forecast[:, MEAN], forecast[:, _SPREAD], forecast[0, _FREEDOM]

    @property
    def terms(self) -> list[str]:
        """The name of each coefficient."""
        powers = ["", *(f"^{power}" for power in range(2, self.degree + 1))][: self.degree]
        return ["1"] * self.intercept + [f"{name}{p}" for name in self._names for p in powers]

    def _solved(self, right: Array) -> Array:
        from scipy.linalg import solve_triangular

        triangle = self._factor[:-1, :-1]
        return solve_triangular(triangle + np.diag(np.diag(triangle) == 0), right)

    @property
    def coefficients(self) -> Array:
        """The posterior mean of w, in the order of `terms`."""
        return self._solved(self._factor[:-1, -1])

    @property
    def covariance(self) -> Array:
        """The posterior covariance of w. It is not finite while the noise or w is undetermined."""
        root, freedom = self._solved(np.eye(len(self._factor) - 1)), self._freedom
        noise = self._factor[-1, -1] ** 2 / (freedom - 2) if freedom > 2 else math.nan
        covariance = root @ root.T * (self.noise_variance or noise)
        return covariance if np.diag(self._factor)[:-1].all() else covariance + np.inf

    @property
    def coefficient_stddevs(self) -> dict[str, float]:
        return dict(zip(self.terms, np.sqrt(np.diag(self.covariance)).tolist()))

    @property
    def _freedom(self) -> float:
        flat = (np.diag(self._prior) == 0) & (np.diag(self._factor) != 0)
        return float(self._seen[0] - flat[:-1].sum())

    @property
    def log_evidence(self) -> float:
        """log p(all y | all x), with any improper prior counted as a density of one."""
        if not self._seen[0]:
            return 0.0
        prior, posterior = np.diag(self._prior)[:-1], np.diag(self._factor)[:-1]
        volume = np.log(prior[prior != 0]).sum() - np.log(posterior[posterior != 0]).sum()
        squares, half = float(self._factor[-1, -1]) ** 2, self._freedom / 2
        if noise := self.noise_variance:
            return float(volume - half * math.log(2 * math.pi * noise) - squares / (2 * noise))
        if not (squares and half > 0):
            return math.inf
        return float(volume + math.lgamma(half) - half * math.log(math.pi * squares))

    @property
    def labels_learnt(self) -> int:
        return round(self._seen[0])

    @property
    def nbytes(self) -> int:
        return 2 * self._factor.nbytes

    def export(self) -> dict[str, Any]:
        return {"names": self._names, "factor": self._factor, "seen": self._seen}

    def restore(self, learnt: Mapping[str, Any]) -> None:
        self._names = list(map(as_key, learnt["names"]))
        self._factor, self._seen = learnt["factor"].copy(), learnt["seen"].copy()
        self._prior = self._prior_factor(len(self._factor) - 1)
