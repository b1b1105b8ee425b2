"""Polynomial regression with the degree, the noise and the prior's width integrated out.

The coefficients have Zellner's g-prior, the constant a flat prior and the noise 1/σ², so no
result depends on the units or the offset of x or y. One triangular factor holds every degree's
fit, and the evidence of each degree and width follows from it in closed form.
"""

import math
from typing import NamedTuple

import numpy as np

from bayes_stream.compiled import Array, fused, inlined, kernel, vectorised
from bayes_stream.instructions import on_stack
from bayes_stream.models.elementary import dot, exp, largest, log, softmax, sum_of
from bayes_stream.models.regression.factor import absorb, log_t_constant, scale, t_variance, whiten
from bayes_stream.models.regression.numeric import (
    LOG_DENSITY,
    MEAN,
    STDDEV,
)

# The prior's widths: the variance of the curve over that of the noise, which is g / n.
WIDTHS = 10.0 ** np.arange(-2, 14)
SEEN, ORIGIN, _UNIT, _LEVEL = range(4)  # x is measured from an origin in a unit, y from a level
MAX_DEGREE, WIDTH_COUNT = 12, len(WIDTHS)
_LONGEST_ROW, _MOST_MODELS = MAX_DEGREE + 2, (MAX_DEGREE + 1) * WIDTH_COUNT
_LEAST_PIVOT = 1e-10  # below this share of its column, a power adds nothing to the lower ones
_FARTHEST = 1e12  # units from the origin; keeps the powers finite


class Grid(NamedTuple):
    """For each model, by degree and then by width."""

    scores: Array
    weights: Array
    centres: Array
    spreads: Array


@inlined
def _standardised(frame: Array, x: float) -> float:
    return (x - frame[ORIGIN]) / frame[_UNIT] if frame[_UNIT] else 0.0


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
def _weigh_models(factor: Array, frame: Array, whitened: Array, grid: Grid) -> None:
    """Each model's log evidence against a constant, and its prediction at a whitened x."""
    seen, last = frame[SEEN], len(whitened)
    rests = on_stack(WIDTH_COUNT, np.float64, WIDTH_COUNT)
    log_rests = on_stack(WIDTH_COUNT, np.float64, WIDTH_COUNT)
    for width in range(WIDTH_COUNT):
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
        for width in range(WIDTH_COUNT):
            at, rest = np.uint64(degree * WIDTH_COUNT + width), rests[width]
            squares = residual + explained * rest
            score = 0.5 * (degree * log_rests[width] - freedom * log(squares / total))
            grid.scores[at] = (score if degree else 0.0) if supported else -np.inf
            grid.centres[at] = level + (1 - rest) * fit
            grid.spreads[at] = squares * per_freedom * (1 + per_record + (1 - rest) * leverage)


@inlined
def _choose(grid: Grid, integrate: bool, posterior: Array) -> None:
    """Set any posterior over degrees, and the weights with which the models predict."""
    scores, weights = grid.scores, grid.weights
    softmax(scores, weights)
    for degree in range(len(posterior)):
        posterior[degree] = sum_of(weights[degree * WIDTH_COUNT : (degree + 1) * WIDTH_COUNT])
    if not integrate:
        best = largest(scores)
        for at in range(len(weights)):
            weights[at] = scores[at] == best
        scale(weights, 1 / sum_of(weights))


@vectorised
def _mean(grid: Grid) -> float:
    """Measured from one model's, so that equal predictions give just that."""
    first, offset = grid.centres[0], 0.0
    for at in range(len(grid.weights)):
        offset += grid.weights[at] * (grid.centres[at] - first)
    return first + offset


@vectorised
def _variance_between(grid: Grid, mean: float) -> float:
    variance = 0.0
    for at in range(len(grid.weights)):
        variance += grid.weights[at] * (grid.centres[at] - mean) ** 2
    return variance


@fused
def _log_density(grid: Grid, freedom: float, y: float) -> float:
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
def _forecast(grid: Grid, freedom: float, y: float, forecast: Array) -> None:
    forecast[MEAN], forecast[STDDEV], forecast[LOG_DENSITY] = _mean(grid), math.inf, math.nan
    if freedom > 0 and 0 < grid.spreads[0] < math.inf:
        within = t_variance(dot(grid.weights, grid.spreads), freedom)
        forecast[STDDEV] = math.sqrt(within + _variance_between(grid, forecast[MEAN]))
        forecast[LOG_DENSITY] = _log_density(grid, freedom, y) if y == y else math.nan


@inlined
def _follow(factor: Array, frame: Array, x: float, y: float) -> None:
    """Keep x's origin and unit near the records, so that high powers keep their digits."""
    last = len(factor) - 1
    if frame[SEEN] == 0:
        frame[ORIGIN], frame[_LEVEL] = x, y
    away = abs(x - frame[ORIGIN])
    if away > 16 * frame[_UNIT]:
        for power in range(1, last):
            for line in range(power + 1):
                factor[line, power] *= (frame[_UNIT] / away) ** power
        frame[_UNIT] = away
    if last > 1 and abs(factor[0, 1]) > 2 * abs(factor[1, 1]):  # the mean is two stddevs out
        origin = frame[ORIGIN] + factor[0, 1] / factor[0, 0] * frame[_UNIT]
        shift, frame[ORIGIN] = _standardised(frame, origin), origin
        for lowest in range(1, last):  # the binomial theorem, by Pascal's rule
            for power in range(last - 1, lowest - 1, -1):
                for line in range(power):
                    factor[line, power] -= shift * factor[line, power - 1]


@kernel
def learn(factor: Array, frame: Array, kept: float, x: float, y: float, weight: float) -> None:
    row = on_stack(_LONGEST_ROW, np.float64, len(factor))
    _follow(factor, frame, x, y)
    _fill_powers(row, _standardised(frame, x))
    row[-1] = y - frame[_LEVEL]
    scale(row, math.sqrt(weight))
    scale(factor, math.sqrt(kept))
    absorb(factor, row)
    frame[SEEN] = frame[SEEN] * kept + weight


@kernel
def fill_grid(
    factor: Array, frame: Array, integrate: bool, x: float, grid: Grid, posterior: Array
) -> None:
    row = on_stack(_LONGEST_ROW, np.float64, len(factor))
    whitened = on_stack(_LONGEST_ROW, np.float64, len(factor) - 1)
    _fill_powers(row, min(max(_standardised(frame, x), -_FARTHEST), _FARTHEST))
    whiten(factor, row, whitened)
    _weigh_models(factor, frame, whitened, grid)
    _choose(grid, integrate, posterior)


@kernel
def mean_at(factor: Array, frame: Array, integrate: bool, x: float) -> float:
    size = (len(factor) - 1) * WIDTH_COUNT
    grid = Grid(
        on_stack(_MOST_MODELS, np.float64, size),
        on_stack(_MOST_MODELS, np.float64, size),
        on_stack(_MOST_MODELS, np.float64, size),
        on_stack(_MOST_MODELS, np.float64, size),
    )
    fill_grid(factor, frame, integrate, x, grid, frame[:0])
    return _mean(grid)


@kernel
def predict_and_learn(
    factor: Array,
    frame: Array,
    kept: float,
    integrate: bool,
    points: Array,
    grid: Grid,
    forecasts: Array,
    posteriors: Array,
) -> None:
    """Each of the `points` is x, y and a weight."""
    for index in range(len(points)):
        x, y, weight = points[index, 0], points[index, 1], points[index, 2]
        fill_grid(factor, frame, integrate, x, grid, posteriors[index])
        freedom = frame[SEEN] - 1 if integrate or frame[SEEN] <= 1 else math.inf
        _forecast(grid, freedom, y, forecasts[index])
        if weight:
            learn(factor, frame, kept, x, y, weight)
