"""Least squares as a triangular factor, updated by Givens rotations.

The factor R of the rows [features, y] seen so far has RᵀR equal to their cross products, but
keeps twice the digits that those would. Its last column gives the fit and, at the bottom, the
root of the residual sum of squares.
"""

import math

from bayes_stream.compiled import Array, inlined

_ROUNDING = 4e-15


@inlined
def absorb(factor: Array, row: Array) -> None:
    """Add a row, which is used up."""
    size = len(row)
    for pivot in range(size):
        entering, diagonal = row[pivot], factor[pivot, pivot]
        if entering == 0 or (diagonal == 0 and _is_rounding(factor, pivot, entering)):
            continue
        length = math.sqrt(diagonal * diagonal + entering * entering)
        if not 1e-140 < length < 1e140:
            length = math.hypot(diagonal, entering)
        cosine, sine = diagonal / length, entering / length
        factor[pivot, pivot] = length
        for column in range(pivot + 1, size):
            kept = factor[pivot, column]
            factor[pivot, column] = cosine * kept + sine * row[column]
            row[column] = cosine * row[column] - sine * kept


@inlined
def _is_rounding(factor: Array, column: int, rest: float) -> bool:
    """Whether what remains of a value is noise, because earlier columns explain it all."""
    largest = 0.0
    for above in range(column):
        largest = max(largest, abs(factor[above, column]))
    return abs(rest) <= _ROUNDING * largest


@inlined
def whiten(factor: Array, features: Array, whitened: Array) -> bool:
    """Solve Rᵀz = features. Then z · R[:, -1] is the fitted value and z · z the leverage.

    Returns whether the rows so far determine that value.
    """
    determined = True
    for column in range(len(whitened)):
        rest = features[column]
        for above in range(column):
            rest -= factor[above, column] * whitened[above]
        if factor[column, column] == 0:
            determined &= abs(rest) <= 1e-9 * abs(features[column])
            whitened[column] = 0.0
        else:
            whitened[column] = rest / factor[column, column]
    return determined


@inlined
def scale(values: Array, by: float) -> None:
    flat = values.reshape(-1)
    for index in range(len(flat)):
        flat[index] *= by


@inlined
def log_t_constant(freedom: float) -> float:
    if freedom == math.inf:
        return -0.5 * math.log(2 * math.pi)
    half = freedom / 2
    if half > 1e3:  # the difference of two large log-gammas would lose digits
        return -0.5 * math.log(2 * math.pi) - 1 / (8 * half) + 1 / (192 * half**3)
    return math.lgamma(half + 0.5) - math.lgamma(half) - 0.5 * math.log(freedom * math.pi)


@inlined
def log_t_shape(error: float, spread: float, freedom: float) -> float:
    """With `log_t_constant`, the log density of Student's t of squared scale `spread`."""
    distance = error * error / spread
    if freedom < math.inf:
        distance = (freedom + 1) * math.log1p(distance / freedom)
    return -0.5 * (math.log(spread) + distance)


@inlined
def t_variance(spread: float, freedom: float) -> float:
    return spread / (1 - 2 / freedom) if freedom > 2 and spread > 0 else math.inf
