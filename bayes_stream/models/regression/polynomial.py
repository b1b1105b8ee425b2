"""Polynomial regression with the degree, the noise and the prior's width integrated out.

The coefficients have Zellner's g-prior, the constant a flat prior and the noise 1/σ², so no
result depends on the units or the offset of x or y. One triangular factor holds every degree's
fit, and the evidence of each degree and width follows from it in closed form.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.polynomial import Polynomial

from bayes_stream.compiled import Array, fused, inlined, kernel, quietly, vectorised
from bayes_stream.instructions import on_stack
from bayes_stream.models.base import Forecasts
from bayes_stream.models.checks import checked_weight, fading, require
from bayes_stream.models.elementary import dot, exp, largest, log, softmax, sum_of
from bayes_stream.models.regression.factor import absorb, log_t_constant, scale, t_variance, whiten
from bayes_stream.models.regression.numeric import (
    LOG_DENSITY,
    MEAN,
    STDDEV,
    StudentRegressor,
    number,
    single_number,
)

# The prior's widths: the variance of the curve over that of the noise, which is g / n.
WIDTHS = 10.0 ** np.arange(-2, 14)
_SEEN, _ORIGIN, _UNIT, _LEVEL = range(4)  # x is measured from an origin in a unit, y from a level
MAX_DEGREE, _WIDTHS = 12, len(WIDTHS)
_LONGEST_ROW, _MOST_MODELS = MAX_DEGREE + 2, (MAX_DEGREE + 1) * _WIDTHS
_LEAST_PIVOT = 1e-10  # below this share of its column, a power adds nothing to the lower ones
_FARTHEST = 1e12  # units from the origin; keeps the powers finite


class _Grid(NamedTuple):
    """For each model, by degree and then by width."""

    scores: Array
    weights: Array
    centres: Array
    spreads: Array


@inlined
def _standardised(frame: Array, x: float) -> float:
    return (x - frame[_ORIGIN]) / frame[_UNIT] if frame[_UNIT] else 0.0


@inlined
def _fill_powers(row: Array, u: float) -> None:
    row[0] = 1.0
    for power in range(1, len(row) - 1):
        row[power] = row[power - 1] * u


@inlined
def _is_supported(factor: Array, degree: int) -> bool:
    for lower in range(degree):
        if abs(factor[degree, degree]) <= _LEAST_PIVOT * abs(factor[lower, degree]):
            return False
    return factor[degree, degree] != 0


@fused
def _weigh_models(factor: Array, frame: Array, whitened: Array, grid: _Grid) -> None:
    """Each model's log evidence against a constant, and its prediction at a whitened x."""
    seen, last = frame[_SEEN], len(whitened)
    rests = on_stack(_WIDTHS, np.float64, _WIDTHS)
    log_rests = on_stack(_WIDTHS, np.float64, _WIDTHS)
    for width in range(_WIDTHS):
        rests[width] = 1 / (1 + seen * WIDTHS[width])
        log_rests[width] = log(rests[width])
    freedom, total = seen - 1, 0.0
    for line in range(1, last + 1):
        total += factor[line, last] ** 2
    level = frame[_LEVEL] + whitened[0] * factor[0, last]
    fit = leverage = explained = 0.0
    supported, per_freedom, per_record = True, 1 / freedom, 1 / seen
    for degree in range(last):
        if degree:
            supported &= total > 0 and freedom > degree and _is_supported(factor, degree)
        if degree and supported:
            fit += whitened[degree] * factor[degree, last]
            leverage += whitened[degree] ** 2
            explained += factor[degree, last] ** 2
        residual = 0.0
        for line in range(degree + 1, last + 1):
            residual += factor[line, last] ** 2
        for width in range(_WIDTHS):
            at, rest = np.uint64(degree * _WIDTHS + width), rests[width]
            squares = residual + explained * rest
            score = 0.5 * (degree * log_rests[width] - freedom * log(squares / total))
            grid.scores[at] = (score if degree else 0.0) if supported else -np.inf
            grid.centres[at] = level + (1 - rest) * fit
            grid.spreads[at] = squares * per_freedom * (1 + per_record + (1 - rest) * leverage)


@inlined
def _choose(grid: _Grid, integrate: bool, posterior: Array) -> None:
    """Set any posterior over degrees, and the weights with which the models predict."""
    scores, weights = grid.scores, grid.weights
    softmax(scores, weights)
    for degree in range(len(posterior)):
        posterior[degree] = sum_of(weights[degree * _WIDTHS : (degree + 1) * _WIDTHS])
    if not integrate:
        best = largest(scores)
        for at in range(len(weights)):
            weights[at] = scores[at] == best
        scale(weights, 1 / sum_of(weights))


@vectorised
def _mean(grid: _Grid) -> float:
    """Measured from one model's, so that equal predictions give just that."""
    first, offset = grid.centres[0], 0.0
    for at in range(len(grid.weights)):
        offset += grid.weights[at] * (grid.centres[at] - first)
    return first + offset


@vectorised
def _variance_between(grid: _Grid, mean: float) -> float:
    variance = 0.0
    for at in range(len(grid.weights)):
        variance += grid.weights[at] * (grid.centres[at] - mean) ** 2
    return variance


@fused
def _log_density(grid: _Grid, freedom: float, y: float) -> float:
    weights = grid.weights
    spreads = grid.spreads
    shapes = on_stack(_MOST_MODELS, np.float64, len(grid.weights))
    for at in range(len(weights)):
        distance = min((y - grid.centres[at]) ** 2 / spreads[at], 1e300)
        tail = (freedom + 1) * log(1 + distance / freedom) if freedom < math.inf else distance
        shapes[at] = log(weights[at]) - 0.5 * (log(spreads[at]) + tail) if weights[at] else -np.inf
    most = largest(shapes)
    for at in range(len(weights)):
        shapes[at] = exp(shapes[at] - most)
    return log_t_constant(freedom) + most + math.log(sum_of(shapes))


@inlined
def _forecast(grid: _Grid, freedom: float, y: float, forecast: Array) -> None:
    forecast[MEAN], forecast[STDDEV], forecast[LOG_DENSITY] = _mean(grid), math.inf, math.nan
    if freedom > 0 and 0 < grid.spreads[0] < math.inf:
        within = t_variance(dot(grid.weights, grid.spreads), freedom)
        forecast[STDDEV] = math.sqrt(within + _variance_between(grid, forecast[MEAN]))
        forecast[LOG_DENSITY] = _log_density(grid, freedom, y) if y == y else math.nan


@inlined
def _follow(factor: Array, frame: Array, x: float, y: float) -> None:
    """Keep x's origin and unit near the records, so that high powers keep their digits."""
    last = len(factor) - 1
    if frame[_SEEN] == 0:
        frame[_ORIGIN], frame[_LEVEL] = x, y
    away = abs(x - frame[_ORIGIN])
    if away > 16 * frame[_UNIT]:
        for power in range(1, last):
            for line in range(power + 1):
                factor[line, power] *= (frame[_UNIT] / away) ** power
        frame[_UNIT] = away
    if last > 1 and abs(factor[0, 1]) > 2 * abs(factor[1, 1]):  # the mean is two stddevs out
        origin = frame[_ORIGIN] + factor[0, 1] / factor[0, 0] * frame[_UNIT]
        shift, frame[_ORIGIN] = _standardised(frame, origin), origin
        for lowest in range(1, last):  # the binomial theorem, by Pascal's rule
            for power in range(last - 1, lowest - 1, -1):
                for line in range(power):
                    factor[line, power] -= shift * factor[line, power - 1]


@kernel
def _learn(factor: Array, frame: Array, kept: float, x: float, y: float, weight: float) -> None:
    row = on_stack(_LONGEST_ROW, np.float64, len(factor))
    _follow(factor, frame, x, y)
    _fill_powers(row, _standardised(frame, x))
    row[-1] = y - frame[_LEVEL]
    scale(row, math.sqrt(weight))
    scale(factor, math.sqrt(kept))
    absorb(factor, row)
    frame[_SEEN] = frame[_SEEN] * kept + weight


@kernel
def _fill_grid(
    factor: Array, frame: Array, integrate: bool, x: float, grid: _Grid, posterior: Array
) -> None:
    row = on_stack(_LONGEST_ROW, np.float64, len(factor))
    whitened = on_stack(_LONGEST_ROW, np.float64, len(factor) - 1)
    _fill_powers(row, min(max(_standardised(frame, x), -_FARTHEST), _FARTHEST))
    whiten(factor, row, whitened)
    _weigh_models(factor, frame, whitened, grid)
    _choose(grid, integrate, posterior)


@kernel
def _mean_at(factor: Array, frame: Array, integrate: bool, x: float) -> float:
    size = (len(factor) - 1) * _WIDTHS
    grid = _Grid(
        on_stack(_MOST_MODELS, np.float64, size),
        on_stack(_MOST_MODELS, np.float64, size),
        on_stack(_MOST_MODELS, np.float64, size),
        on_stack(_MOST_MODELS, np.float64, size),
    )
    _fill_grid(factor, frame, integrate, x, grid, frame[:0])
    return _mean(grid)


@kernel
def _predict_and_learn(
    factor: Array,
    frame: Array,
    kept: float,
    integrate: bool,
    points: Array,
    grid: _Grid,
    forecasts: Array,
    posteriors: Array,
) -> None:
    """Each of the `points` is x, y and a weight."""
    for index in range(len(points)):
        x, y, weight = points[index, 0], points[index, 1], points[index, 2]
        _fill_grid(factor, frame, integrate, x, grid, posteriors[index])
        freedom = frame[_SEEN] - 1 if integrate or frame[_SEEN] <= 1 else math.inf
        _forecast(grid, freedom, y, forecasts[index])
        if weight:
            _learn(factor, frame, kept, x, y, weight)


class PolynomialPosterior(StudentRegressor):
    """The posterior over the degree of a curve through noisy points, and predictions from it.

    Args:
        max_degree: the highest degree that is weighed.
        hyperparameters: "integrate" averages over the degree, the noise and the prior's width.
            "best" predicts from those of greatest evidence.
        field: the one that holds x, if records have several.
        half_life: the number of labels after which a point counts half. None forgets nothing.

    >>> model = PolynomialPosterior()
    >>> for x in range(30):
    ...     model.learn_one(1_700_000_000 + 60 * x, (x - 12) ** 2 + x % 3)
    >>> model.leading
    2
    """

    def __init__(
        self,
        max_degree: int = 8,
        hyperparameters: Literal["integrate", "best"] = "integrate",
        field: str | None = None,
        half_life: float | None = None,
    ) -> None:
        self.max_degree, self.hyperparameters = max_degree, hyperparameters
        self.field, self.half_life = field, half_life
        valid = isinstance(max_degree, int) and 0 <= max_degree <= MAX_DEGREE
        require(valid, "max_degree", max_degree, f"from 0 to {MAX_DEGREE}")
        known = hyperparameters in ("integrate", "best")
        require(known, "hyperparameters", hyperparameters, '"integrate" or "best"')
        self._kept, self._integrate = fading(half_life), hyperparameters == "integrate"
        self._factor, self._frame = np.zeros((max_degree + 2, max_degree + 2)), np.zeros(4)

    def check(self, x: Any, y: Any) -> None:
        if x is not None:
            single_number(x, self.field)
        if y is not None:
            number("label", y)

    def step_many(
        self, xs: Sequence[Any], ys: Sequence[Any], weights: Sequence[float]
    ) -> Forecasts:
        flat: list[float] = []
        for x, y, weight in zip(xs, ys, weights):
            flat += single_number(x, self.field), number("label", y) if weight else math.nan, weight
        forecasts, posteriors = np.empty((len(xs), 3)), np.empty((len(xs), self.max_degree + 1))
        model = self._factor, self._frame, self._kept, self._integrate
        points = np.array(flat, float).reshape(-1, 3)
        _predict_and_learn(*model, points, self._blank_grid(), forecasts, posteriors)
        return Forecasts(forecasts, None, posteriors)

    def learn_one(self, x: Any, y: float, w: float = 1.0) -> None:
        x, y = single_number(x, self.field), number("label", y)
        if checked_weight(w):
            _learn(self._factor, self._frame, self._kept, x, y, float(w))

    def predict_one(self, x: Any, **kwargs: Any) -> float:
        return _mean_at(self._factor, self._frame, self._integrate, single_number(x, self.field))

    def _blank_grid(self) -> _Grid:
        return _Grid(*np.empty((len(_Grid._fields), (self.max_degree + 1) * _WIDTHS)))

    def _at(self, x: float) -> tuple[Array, _Grid]:
        posterior, grid = np.empty(self.max_degree + 1), self._blank_grid()
        _fill_grid(self._factor, self._frame, self._integrate, x, grid, posterior)
        return posterior, grid

    def _mixture(self, x: Any) -> tuple[Array, Array, Array, float]:
        _, grid = self._at(single_number(x, self.field))
        freedom = self._frame[_SEEN] - 1 if self._integrate else math.inf
        return grid.weights, grid.centres, grid.spreads, freedom

    @property
    def fields_read(self) -> list[str] | None:
        return None if self.field is None else [self.field]

    @property
    def hypothesis_names(self) -> list[str]:
        return [f"degree {degree}" for degree in range(self.max_degree + 1)]

    @property
    def posterior(self) -> dict[int, float]:
        """The probability of each degree. One that the points cannot yet test has none."""
        return dict(enumerate(self._at(self._frame[_ORIGIN])[0].tolist()))

    @property
    def leading(self) -> int:
        """The most probable degree."""
        posterior = self.posterior
        return max(posterior, key=posterior.__getitem__)

    @property
    def terms(self) -> list[str]:
        """The name of each of `coefficients`."""
        return ["1", "x", *(f"x^{power}" for power in range(2, MAX_DEGREE + 1))][: self.leading + 1]

    @property
    @quietly
    def coefficients(self) -> Array:
        """Their posterior mean under the leading degree, constant first."""
        size, (seen, origin, _, level) = self.leading + 1, self._frame
        if not seen:
            return np.zeros(1)
        scores = self._at(origin)[1].scores.reshape(-1, _WIDTHS)[size - 1]
        kept = np.average(1 - 1 / (1 + seen * WIDTHS), weights=np.exp(scores - scores.max()))
        fits = self._factor[:size, -1] * [1, *[kept] * (size - 1)]
        return self._in_x(fits) + level * (np.arange(size) == 0)

    def _in_x(self, fits: Array) -> Array:
        size, (_, origin, unit, _) = len(fits), self._frame
        standardised = Polynomial(np.linalg.solve(self._factor[:size, :size], fits))
        in_x = standardised(Polynomial([-origin, 1]) / (unit or 1))
        return np.pad(in_x.coef, (0, size - len(in_x.coef)))

    @property
    def coefficient_stddevs(self) -> dict[str, float]:
        """Under the leading degree and a flat prior."""
        size = self.leading + 1
        if (freedom := self._frame[_SEEN] - size) <= 2:
            return {}
        noise = np.linalg.norm(self._factor[size:, -1]) / math.sqrt(freedom - 2)
        roots = np.array(list(map(self._in_x, np.eye(size))))
        return dict(zip(self.terms, (noise * np.linalg.norm(roots, axis=0)).tolist()))

    @property
    @quietly
    def log_evidence(self) -> float:
        """log p(all y | all x), with the improper priors counted as densities of one."""
        seen, total = self._frame[_SEEN], float((self._factor[1:, -1] ** 2).sum())
        if seen <= 1 or not total:
            return 0.0
        scores, half = self._at(self._frame[_ORIGIN])[1].scores, (seen - 1) / 2
        constant = math.lgamma(half) - half * math.log(math.pi * total) - 0.5 * math.log(seen)
        return float(constant + np.logaddexp.reduce(scores) - math.log(np.isfinite(scores).sum()))

    @property
    def labels_learnt(self) -> int:
        return round(self._frame[_SEEN])

    @property
    def nbytes(self) -> int:
        return self._factor.nbytes

    def export(self) -> dict[str, Any]:
        return {"factor": self._factor, "frame": self._frame}

    def restore(self, learnt: Mapping[str, Any]) -> None:
        self._factor, self._frame = learnt["factor"].copy(), learnt["frame"].copy()
