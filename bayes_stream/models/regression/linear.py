"""Bayesian linear and polynomial regression."""

import copy
import math
from array import array
from collections.abc import Mapping, Sequence
from itertools import repeat
from typing import Any

import numpy as np

from bayes_stream.compiled import Array, fixed_kernel, inlined
from bayes_stream.features.fields import MAX_NUMBER
from bayes_stream.instructions import on_stack
from bayes_stream.models.base import Forecasts
from bayes_stream.models.checks import checked_weight, fading, require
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
    NO_FORECASTS,
    STDDEV,
    StudentRegressor,
    number,
)

MAX_COEFFICIENTS = 1000
_SEQUENCES, _MAPPINGS, _ZEROS = (list, tuple, np.ndarray), (dict, Mapping), repeat(0.0)
_LONGEST_ROW = 10_000  # settings may name more fields than records may bring
_Forecast = tuple[float, float, float, float]  # mean, stddev, squared scale and degrees of freedom


@inlined
def _fill_row(row: Array, numbers: Any, start: int, width: int, degree: int) -> None:
    """From y, a weight and the fields' values, to any constant, each field's powers and y."""
    row[0], column = 1.0, len(row) - 1 - degree * (width - 2)
    for field in range(start + 2, start + width):
        for power in range(degree):
            row[column] = numbers[field] * row[column - 1] if power else numbers[field]
            column += 1
    row[column] = numbers[start]


@inlined
def _forecast(factor: Array, prior: Array, seen: float, noise: float, row: Array) -> _Forecast:
    last = len(factor) - 1
    whitened = on_stack(_LONGEST_ROW, np.float64, last)
    determined = whiten(factor, row, whitened)
    mean, leverage, fitted = 0.0, 0.0, 0
    for column in range(last):
        mean += whitened[column] * factor[column, last]
        leverage += whitened[column] ** 2
        fitted += prior[column, column] == 0 and factor[column, column] != 0
    freedom = math.inf if noise else seen - fitted
    spread = (noise if noise else factor[last, last] ** 2 / freedom) * (1 + leverage)
    spread = spread if determined and freedom > 0 and spread > 0 else math.inf
    return mean, math.sqrt(t_variance(spread, freedom)), spread, freedom


@inlined
def _fade(factor: Array, prior: Array, kept: float) -> None:
    """The prior must not fade with the records, so its loss is made good."""
    scale(factor, math.sqrt(kept))
    lost = on_stack(_LONGEST_ROW, np.float64, len(factor))
    for line in range(len(factor) - 1):
        for column in range(len(factor)):
            lost[column] = prior[line, column] * math.sqrt(1 - kept)
        absorb(factor, lost)


@fixed_kernel
def _predict_and_learn(
    factor: Array,
    prior: Array,
    seen: Array,
    rule: Any,
    numbers: Any,
    width: int,
    forecasts: Array,
) -> _Forecast:
    """Each record is `width` of the `numbers`. It forecasts as many as `forecasts` has
    rows for, and any that it is not to learn, of which it returns the last.

    Both factors are in units of the noise's stddev. `noise` is its variance, or 0 if unknown.
    """
    noise, kept, degree = rule
    row, said = on_stack(_LONGEST_ROW, np.float64, len(factor)), (0.0, 0.0, 0.0, 0.0)
    for index in range(len(numbers) // width):
        _fill_row(row, numbers, index * width, width, degree)
        weight = numbers[index * width + 1]
        if weight == 0 or len(forecasts):
            said = _forecast(factor, prior, seen[0], noise, row)
        if len(forecasts):
            (mean, stddev, spread, freedom), density = said, math.nan
            if weight and spread < math.inf:
                density = log_t_constant(freedom) + log_t_shape(row[-1] - mean, spread, freedom)
            forecasts[index, MEAN], forecasts[index, STDDEV] = mean, stddev
            forecasts[index, LOG_DENSITY] = density
        if weight:
            if kept < 1:
                _fade(factor, prior, kept)
            scale(row, math.sqrt(weight))
            absorb(factor, row)
            seen[0] = seen[0] * kept + weight
    return said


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
        require(size < _LONGEST_ROW, "the number of coefficients", size, f"under {_LONGEST_ROW:,}")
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
        items = x.items() if isinstance(x, _MAPPINGS) else [(self._sole, x)]
        return {name: number(name, v, self._most) for name, v in items if v is not None}

    def check(self, x: Any, y: Any) -> None:
        if x is not None:
            self._new_names(self._values(x), self._names)
        if y is not None:
            number("label", y)

    def learn_one(self, x: Any, y: float, w: float = 1.0) -> None:
        if checked_weight(w):
            self._step(x, number("label", y), w)

    def predict_one(self, x: Any, **kwargs: Any) -> float:
        return self._step(x, math.nan, 0.0)[0]

    def _step(self, x: Any, label: float, weight: float) -> _Forecast:
        values, names = self._values(x), self._names
        if [*values] == names:
            return self._run(names, [label, weight, *values.values()], NO_FORECASTS)
        names = [*names, *self._new_names(values, names)]
        return self._run(names, [label, weight, *map(values.get, names, _ZEROS)], NO_FORECASTS)

    def step_many(
        self, xs: Sequence[Any], ys: Sequence[Any], weights: Sequence[float]
    ) -> Forecasts:
        forecasts, start = np.empty((len(xs), 3)), 0
        for names, flat in self._runs(xs, ys, weights):  # any refusal comes before the first
            stop = start + len(flat) // (2 + len(names))
            self._run(names, flat, forecasts[start : (start := stop)])
        return Forecasts(forecasts)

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

    def _run(self, names: list[Any], flat: list[float], forecasts: Array) -> _Forecast:
        model, numbers = self, array("d", flat)  # in half the time that NumPy takes
        if len(names) > len(self._names):
            model = self if flat[1] else copy.copy(self)  # predicting must leave no trace
            model._widen(names[len(self._names) :])
        return _predict_and_learn(
            model._factor, model._prior, model._seen, self._rule, numbers, 2 + len(names), forecasts
        )

    def _mixture(self, x: Any) -> tuple[Array, Array, Array, float]:
        mean, _, spread, freedom = self._step(x, math.nan, 0.0)
        return np.ones(1), np.array([mean]), np.array([spread]), freedom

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
