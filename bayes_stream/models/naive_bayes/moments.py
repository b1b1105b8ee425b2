"""Running means and variances, by Welford's method. A moment is (weight, mean, scatter)."""

import numpy as np

from bayes_stream.compiled import Array, inlined
from bayes_stream.features.packed import NUMBER

WEIGHT, MEAN, SCATTER = range(3)
_ROUNDING = 1e-12


@inlined
def observe(moment: Array, value: float, weight: float) -> None:
    """Add a value. A negative weight takes it away."""
    total = moment[WEIGHT] + weight
    if total <= abs(weight) * _ROUNDING:
        moment[WEIGHT] = moment[MEAN] = moment[SCATTER] = 0.0
        return
    deviation = value - moment[MEAN]
    moment[WEIGHT] = total
    moment[MEAN] += deviation * (weight / total)
    change = weight * deviation * (value - moment[MEAN])
    scatter = moment[SCATTER] + change
    moment[SCATTER] = scatter if scatter > -change * _ROUNDING else 0.0


@inlined
def observe_numbers(moments: Array, groups: Array, label: int, weight: float) -> None:
    for group in groups:
        if group.kind == NUMBER:
            observe(moments[group.field, label], group.number, weight)


@inlined
def pooled(by_class: Array) -> tuple[float, float]:
    """The mean and variance of a field over all classes together."""
    weight = mean = scatter = 0.0
    for label in range(len(by_class)):
        more = by_class[label, WEIGHT]
        if more > 0:
            deviation = by_class[label, MEAN] - mean
            share = more / (weight + more)
            scatter += by_class[label, SCATTER] + deviation * deviation * weight * share
            weight, mean = weight + more, mean + deviation * share
    return mean, scatter / weight if weight > 0 else 0.0


def combined(ours: Array, theirs: Array) -> Array:
    """The moments of two sets of values together."""
    both = ours + theirs
    share = theirs[..., WEIGHT] / np.where(both[..., WEIGHT] > 0, both[..., WEIGHT], 1)
    deviation = theirs[..., MEAN] - ours[..., MEAN]
    both[..., MEAN] = ours[..., MEAN] + deviation * share
    both[..., SCATTER] += deviation**2 * ours[..., WEIGHT] * share
    return both
