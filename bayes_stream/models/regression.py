"""Bayesian linear and polynomial regression."""

import copy
import math
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from bayes_stream.compiled import Array, kernel
from bayes_stream.features.fields import MAX_NUMBER
from bayes_stream.models.factor import (
    absorb,
    log_t_constant,
    log_t_shape,
    scale,
    t_variance,
    whiten,
)
from bayes_stream.models.numeric import (
    LOG_DENSITY,
    MEAN,
    STDDEV,
    StudentRegressor,
    numbers,
    targets,
)
from bayes_stream.models.stored import Forecasts, as_key, check_half_life, require

MAX_COEFFICIENTS = 1000
_SPREAD, _FREEDOM = 3, 4  # further columns of the kernel's output


@kernel
def _predict_and_learn(
    factor: Array,
    prior: Array,
    seen: Array,
    noise: float,
    fading: float,
    rows: Array,
    weights: Array,
    forecasts: Array,
    whitened: Array,
    spare: Array,
) -> None:
    """Both factors are in units of the noise's stddev. `noise` is its variance, or 0 if unknown."""
    last = len(whitened)
    for index in range(len(rows)):
        row, forecast = rows[index], forecasts[index]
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
        if weights[index] == 0:
            continue
        if spread < math.inf:
            shape = log_t_shape(row[last] - mean, spread, freedom)
            forecast[LOG_DENSITY] = log_t_constant(freedom) + shape
        if fading < 1:  # the prior must not fade with the records, so its loss is made good
            scale(factor, math.sqrt(fading))
            for line in range(last):
                for column in range(last + 1):
                    spare[column] = prior[line, column] * math.sqrt(1 - fading)
                absorb(factor, spare)
        scale(row, math.sqrt(weights[index]))
        absorb(factor, row)
        seen[0] = seen[0] * fading + weights[index]


class BayesianRegression(StudentRegressor):
    """y = w · features(x) + noise, with a Gaussian prior on w and Gaussian noise.

    The features are a constant and the powers of each field up to `degree`. A record is a number,
    a sequence or a dict; a missing field counts as zero. With `noise_variance=None` the noise is
    integrated out under the prior 1/σ², and `prior_variance` is in units of σ².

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
        check_half_life(half_life)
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
            valid = valid and np.all(np.linalg.eigvalsh(variance) > 0)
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

    def _columns(self, xs: Sequence[Any]) -> list[tuple[int, dict[Any, Array]]]:
        """Runs of records that have the same fields: how many, and their values by field."""
        most = MAX_NUMBER ** (1 / (self.degree or 1))
        sole = self._names[0] if self.fields and len(self._names) == 1 else "x"
        if all(issubclass(kind, float | int | np.number) for kind in set(map(type, xs))):
            return [(len(xs), {sole: numbers(xs, sole, most)})]
        runs = []
        for names, run in groupby(
            [x if type(x) is dict else self._dict(x, sole) for x in xs], tuple
        ):
            records = list(run)
            values = {n: [0.0 if r[n] is None else r[n] for r in records] for n in names}
            runs.append((len(records), {n: numbers(v, n, most) for n, v in values.items()}))
        return runs

    def _dict(self, x: Any, sole: Any) -> Mapping[Any, Any]:
        if not isinstance(x, list | tuple | np.ndarray):
            return x if isinstance(x, Mapping) else {sole: x}
        names = self.fields or ([sole] if len(x) == 1 else range(len(x)))
        require(len(x) == len(names), "a record", x, f"{len(names)} numbers")
        return dict(zip(names, x))

    def check(self, x: Any, y: Any) -> None:
        if x is not None:
            self._new_names(self._columns([x])[0][1], self._names)
        if y is not None:
            numbers([y], "label")

    def step_many(
        self, xs: Sequence[Any], ys: Sequence[Any], weights: Sequence[float]
    ) -> Forecasts:
        return Forecasts(self._forecasts(xs, ys, weights)[:, :_SPREAD])

    def _forecasts(self, xs: Sequence[Any], ys: Sequence[Any], weights: Sequence[float]) -> Array:
        runs, labels, amounts = self._columns(xs), targets(ys, weights), np.array(weights, float)
        self._new_names({name for _, columns in runs for name in columns}, self._names)
        forecasts, start = np.empty((len(xs), 5)), 0
        for count, columns in runs:
            stop = start + count
            if new := self._new_names(columns, self._names):
                # Until one of these records is learnt, its fields leave no trace in the model.
                first = int(np.append(amounts[start:stop], 1).astype(bool).argmax())
                trial, early = copy.copy(self), slice(start, start + first)
                trial._widen(new)
                trial._run(columns, slice(first), labels[early], amounts[early], forecasts[early])
                start += first
                if start < stop:
                    self._widen(new)
            rest, own = slice(start, stop), slice(count - (stop - start), count)
            self._run(columns, own, labels[rest], amounts[rest], forecasts[rest])
            start = stop
        return forecasts

    def _run(
        self, columns: dict[Any, Array], own: slice, labels: Array, weights: Array, forecasts: Array
    ) -> None:
        size = len(self._factor)
        rows = np.zeros((len(labels), size))
        rows[:, : self.intercept], rows[:, -1] = 1, labels
        for place, name in enumerate(self._names):
            if name in columns:
                first = self.intercept + place * self.degree
                powers = np.vander(columns[name][own], self.degree + 1, increasing=True)
                rows[:, first : first + self.degree] = powers[:, 1:]
        fading = 0.5 ** (1 / self.half_life) if self.half_life else 1.0
        model = self._factor, self._prior, self._seen, float(self.noise_variance or 0), fading
        _predict_and_learn(*model, rows, weights, forecasts, np.empty(size - 1), np.empty(size))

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
    def _freedom(self) -> float:
        flat = (np.diag(self._prior) == 0) & (np.diag(self._factor) != 0)
        return float(self._seen[0] - flat[:-1].sum())

    @property
    def log_evidence(self) -> float:
        """log p(all y | all x). A flat prior on w, and the prior 1/σ², count as densities of one."""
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
