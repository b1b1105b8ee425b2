"""exp and log in plain arithmetic, which vectorises. The C library's take one number a call."""

import math

import numpy as np

from bayes_stream.compiled import Array, fused, inlined, vectorised

_LN2 = math.log(2)
_LN2_HIGH = float(np.float32(_LN2))  # so short that its multiples are exact
_LN2_LOW = _LN2 - _LN2_HIGH + 2.3190468138462996e-17  # the last term is what _LN2 itself lacks
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(12, -1, -1))
_ATANH_SERIES = tuple(2 / power for power in range(19, 0, -2))
_ROUNDER = 1.5 * 2.0**52  # adding it leaves a whole number in the low bits
_ROUNDER_BITS = int(np.float64(_ROUNDER).view(np.int64))
_ROOT_HALF_BITS = int(np.float64(0.5**0.5).view(np.int64))
_ONE_BITS = int(np.float32(1).view(np.int32))
_LEAST_EXPONENT = -708.0


@fused
def exp(x: float) -> float:
    """For x up to 709. Results under 1e-307 are zero."""
    shifted = x * (1 / _LN2) + _ROUNDER
    halvings = shifted - _ROUNDER
    rest = x - halvings * _LN2_HIGH - halvings * _LN2_LOW
    series = 0.0
    for coefficient in _EXP_SERIES:
        series = series * rest + coefficient
    power = np.int64(np.float64(shifted).view(np.int64) + 1023 << 52).view(np.float64)
    return series * power if x > _LEAST_EXPONENT else 0.0


@fused
def log(x: float) -> float:
    """For finite x from 1e-307 up."""
    bits = np.float64(x).view(np.int64)
    doublings = bits - _ROOT_HALF_BITS >> 52
    near_one = np.int64(bits - (doublings << 52)).view(np.float64)
    ratio = (near_one - 1) / (near_one + 1)
    series = 0.0
    for coefficient in _ATANH_SERIES:
        series = series * (ratio * ratio) + coefficient
    whole = np.int64(_ROUNDER_BITS + doublings).view(np.float64) - _ROUNDER
    return whole * _LN2 + ratio * series


@inlined
def rough_log(x: float) -> np.float32:
    """Exact at powers of two and straight between them, so within 0.06: a float's own bits."""
    steps = np.int32(np.float32(x).view(np.int32) - _ONE_BITS)
    return np.float32(steps) * np.float32(_LN2 / 2**23)


@vectorised
def dot(left: Array, right: Array) -> float:
    total = 0.0
    for index in range(len(left)):
        total += left[index] * right[index]
    return total


@vectorised
def sum_of(values: Array) -> float:
    total = 0.0
    for index in range(len(values)):
        total += values[index]
    return total


@inlined
def largest(values: Array) -> float:
    most = -np.inf
    for value in values:
        most = value if value > most else most
    return most


@inlined
def softmax(scores: Array, probabilities: Array) -> None:
    """All zero if every score is -inf."""
    most = largest(scores)
    for index in range(len(scores)):
        probabilities[index] = exp(scores[index] - most)
    total = max(sum_of(probabilities), 1.0)
    for index in range(len(scores)):
        probabilities[index] /= total
