"""A softmax over a weighted sum of scores, with a Gaussian posterior over the weights.

A blend is one array: the weights' covariance, with their means as one more row.
"""

import numpy as np

from bayes_stream.arrays import padded
from bayes_stream.compiled import Array, vectorised
from bayes_stream.instructions import on_stack
from bayes_stream.models.elementary import dot

MAX_SCORES = 128
NO_BLEND = np.zeros((1, 0))
_WANDER = 1e-6  # how far the covariance returns to the prior's at each label


def extended(blend: Array, means: list[float], variance: float) -> Array:
    """The blend with more scores, whose weights start at these means."""
    old = blend.shape[1]
    size = old + len(means)
    larger = padded(blend[:old], size + 1, size)
    larger[size] = [*blend[old], *means]
    larger[range(old, size), range(old, size)] = variance
    return larger


@vectorised
def add_blended(blend: Array, scores: Array, total: Array) -> None:
    """`scores` has a row for each score and a column for each class."""
    for score in range(len(scores)):
        weight, row = blend[-1, score], scores[score]
        for label in range(len(total)):
            total[label] += weight * row[label]


@vectorised
def update(
    blend: Array,
    scores: Array,
    chances: Array,
    label: int,
    weight: float,
    variance: float,
) -> None:
    """One Laplace step. The curvature is taken along the gradient alone, which makes the step
    quadratic in the number of scores, and is that of an even chance, which keeps it short after
    a confident mistake."""
    size = len(scores)
    gradient = on_stack(MAX_SCORES, np.float64, size)
    direction = on_stack(MAX_SCORES, np.float64, size)
    for score in range(size):
        gradient[score] = scores[score, label] - dot(scores[score], chances)
    for score in range(size):
        direction[score] = dot(blend[score], gradient)
    curvature = 0.5 * weight / max(1 - chances[label], 1e-6)
    damping = 1 / (1 + curvature * max(dot(gradient, direction), 0.0))
    for score in range(size):
        blend[size, score] += weight * damping * direction[score]
        row, shrink = blend[score], curvature * damping * direction[score]
        for other in range(size):
            row[other] = (row[other] - shrink * direction[other]) * (1 - _WANDER)
        row[score] += _WANDER * variance
