"""What AutoNB learns of vectors: each class's mean, and one covariance that the classes share.

A vector is compared with the means once it is whitened: centred, and transformed so that the
covariance becomes the identity. Python renews that transform now and then, at fixed counts of
labels. Until there are enough of those to need a matrix, it is only a scale.

The scores join the second blend, where the words have become a thick-tailed forecast of their own.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from bayes_stream.arrays import padded
from bayes_stream.compiled import Array, called, inlined, vectorised
from bayes_stream.features.bag import Bag
from bayes_stream.features.packed import VECTOR
from bayes_stream.shelves import grow

TALLY = np.dtype(
    [
        ("labels", "i8"),
        ("renew_at", "i8"),
        ("deviations", "i8"),
        ("unit", "f8"),  # whitens while there is no matrix
        ("squares", "f8"),  # of all the vectors
        ("spread", "f8"),  # of their deviations from their classes' means
    ]
)
MEANS, ERRORS = range(2)  # sums of whitened vectors
WEIGHT, SQUARE, SURPRISE = range(3)  # of a class; of its summed whitened vector; of its errors
# For a whitened vector z of D numbers, and the mean m of a class's k vectors, its scores are:
#   10 z·m / (|z| |m|), their cosine
#   (z·m - m·m / 2) / (4 √D), the Gaussian log-likelihood
#   4 / √k, how rough that mean is
#   5 z·(Σ error z / |z|) / (|z| √(Σ error² + 10)), the class's errors along it
COSINE, NEARNESS, ROUGHNESS, TILT = range(SCORES := 4)
FIRST_WEIGHTS = [1.5, 0.0, 0.0, 0.2]
_LEAST_ERROR = 0.02
_FOR_A_MATRIX = 128  # labels
_LONGEST_WAIT = 4000  # labels between renewals


class Meaning(NamedTuple):
    sums: Array  # by class
    whitened: Array  # by class
    sizes: Array  # by class
    transform: Array  # the centre, and then the rows of any lower-triangular matrix
    deviations: Array  # that the scatter lacks, each followed by its sign
    tally: Array


def no_meaning(classes: int = 0, width: int = 0) -> Meaning:
    by_class = np.zeros((classes, width)), np.zeros((classes, 2, width), np.float32)
    rows = np.zeros((1, width), np.float32), np.zeros((0, width + 1), np.float32)
    return Meaning(*by_class, np.zeros((classes, 3)), *rows, np.zeros(1, TALLY))


@inlined
def widen(shelf: int, meaning: Meaning, classes: int) -> None:
    width = meaning.sums.shape[1]
    if width:
        grow(shelf, meaning.sums, (classes, width))
        grow(shelf, meaning.whitened, (classes, 2, width))
        grow(shelf, meaning.sizes, (classes, 3))


@vectorised
def dot(left: Array, right: Array, width: int) -> Any:
    total = np.float32(0)
    for index in range(np.uint64(width)):
        total += left[index] * right[index]
    return total


@vectorised
def _square(vector: Array) -> float:
    total = 0.0
    for index in range(len(vector)):
        total += np.float64(vector[index]) * np.float64(vector[index])
    return total


@inlined
def has_vector(meaning: Meaning, groups: Array) -> bool:
    found = False
    for group in groups[: len(groups) * (meaning.sums.shape[1] > 0)]:
        found |= group.kind == VECTOR
    return found


@inlined
def is_due(meaning: Meaning) -> bool:
    return meaning.tally[0].labels >= meaning.tally[0].renew_at


@called
def whiten(transform: Array, unit: float, vector: Array) -> None:
    width, white = transform.shape[1], vector[1]
    for index in range(width):
        white[index] = (vector[0, index] - transform[0, index]) * np.float32(unit)
    for row in range(len(transform) - 1, 0, -1):  # the last first, as each reads those before it
        white[row - 1] = dot(transform[row], white, min((row + 31) // 32 * 32, width))


@inlined
def read(meaning: Meaning, bag: Bag, groups: Array) -> bool:
    """Whiten the record's vector, if it has one."""
    found = has_vector(meaning, groups)
    if found:
        whiten(meaning.transform, meaning.tally[0].unit, bag.vector)
    return found


@called
def shift(whitened: Array, sizes: Array, vector: Array, label: int, weight: float) -> None:
    """Put a whitened vector into its class's mean, or take it out."""
    total = whitened[label, MEANS]
    for index in range(len(total)):
        total[index] += np.float32(weight) * vector[1, index]
    square = _square(total)
    left = sizes[label, WEIGHT] + weight
    sizes[label, WEIGHT], sizes[label, SQUARE] = left * (left > abs(weight) * 1e-9), square


@called
def count(meaning: Meaning, vector: Array, label: int, weight: float) -> None:
    """By Welford's method. A negative weight takes the vector away."""
    tally, sums, before = meaning.tally[0], meaning.sums[label], meaning.sizes[label, WEIGHT]
    if weight < 0 and before <= 0:
        return
    shift(meaning.whitened, meaning.sizes, vector, label, weight)
    after, deviation = meaning.sizes[label, WEIGHT], meaning.deviations[tally.deviations]
    factor, sign = math.sqrt(abs(weight) * before / after) if after else 0.0, np.sign(weight)
    share, kept = 1 / max(before, 1e-300), 1.0 * (after > 0)
    for index in range(len(sums)):
        value = np.float64(vector[0, index])
        deviation[index] = factor * (value - sums[index] * share)
        sums[index] = (sums[index] + weight * value) * kept
    spread, squares, deviation[-1] = _square(deviation[:-1]), _square(vector[0, : len(sums)]), sign
    tally.spread, tally.squares = tally.spread + sign * spread, tally.squares + weight * squares
    tally.labels, tally.deviations = tally.labels + 1, tally.deviations + 1


@called
def score(whitened: Array, sizes: Array, vector: Array, unit: float, scores: Array) -> None:
    """`unit` is one over the weight of a record now."""
    white, width = vector[1], whitened.shape[2]
    length = math.sqrt(dot(white, white, width) + 1e-30)
    for label in range(len(sizes)):
        weight, square = sizes[label, WEIGHT], sizes[label, SQUARE]
        if weight > 0:
            along = dot(whitened[label, MEANS], white, width)
            tilt = dot(whitened[label, ERRORS], white, width) * unit / length
            scores[COSINE, label] = 10 * along / length / math.sqrt(square + 1e-30)
            scores[NEARNESS, label] = (along - square / weight / 2) / weight / (4 * width**0.5)
            scores[ROUGHNESS, label] = 4 / math.sqrt(max(weight * unit, 1.0))
            scores[TILT, label] = 5 * tilt / math.sqrt(sizes[label, SURPRISE] * unit + 10)


@called
def add_errors(
    whitened: Array, sizes: Array, vector: Array, chances: Array, label: int, weight: float
) -> None:
    """To each class, along the whitened vector."""
    length = math.sqrt(dot(vector[1], vector[1], whitened.shape[2]) + 1e-30)
    for other, chance in enumerate(chances):
        error = (other == label) - chance
        if abs(error) >= _LEAST_ERROR:
            total, step = whitened[other, ERRORS], np.float32(weight * error / length)
            for index in range(len(total)):
                total[index] += step * vector[1, index]
            sizes[other, SURPRISE] += weight * error**2


def folded(meaning: Meaning, scatter: Array) -> Array:
    """The scatter with the deviations, which are then let go."""
    rows, width = meaning.deviations[: meaning.tally["deviations"][0]], meaning.sums.shape[1]
    more = (rows[:, :-1] * rows[:, -1:]).T @ rows[:, :-1]
    rows[:] = meaning.tally["deviations"] = 0
    return padded(scatter, width, width) + more


def renewed(
    meaning: Meaning, scatter: Array, scale: float, coming: Any = 0, weight: float = 0
) -> tuple[Meaning, Array]:
    """The covariance is shrunk towards a multiple of the identity, as if by as many records as the
    vectors have numbers. `scale` is the weight of a record now. The centre takes in the vector
    that is `coming` to be learnt, or among few classes that one's would stand out."""
    from scipy.linalg import cholesky, lapack

    tally, weights, width = meaning.tally[0], meaning.sizes[:, WEIGHT], meaning.sums.shape[1]
    labels, coming = int(tally["labels"]), np.asarray(coming, float)
    total = max(weights.sum() + weight * scale, 1e-300)
    centre = (meaning.sums.sum(axis=0) + weight * scale * coming) / total
    square = (tally["squares"] + weight * scale * np.sum(coming**2)) / total
    freedom = (weights - weights.clip(0, scale)).sum() / scale
    overall = square - centre @ centre  # stands in for one deviation
    variance = max(tally["spread"] / scale + overall, 0) / (freedom + 1) / width
    variance = max(variance, 1e-12 * square) or 1.0
    tally["unit"], matrix = variance**-0.5, np.zeros((0, width))
    means = (meaning.sums - np.outer(weights, centre)) * tally["unit"]
    if labels >= _FOR_A_MATRIX:
        scatter = folded(meaning, scatter)
        covariance = (scatter / (scale * variance) + width * np.eye(width)) / (freedom + width)
        matrix = lapack.dtrtri(cholesky(covariance, lower=True), lower=True)[0]
        means = means @ matrix.T
    meaning.whitened[:, MEANS], meaning.sizes[:, SQUARE] = means, (means**2).sum(axis=1)
    tally["renew_at"] = labels + (
        wait := min(labels // (8 if labels < _FOR_A_MATRIX else 3) + 1, _LONGEST_WAIT)
    )
    held = meaning.deviations[: tally["deviations"]]
    transform = np.vstack([centre, matrix]).astype(np.float32, "C")
    room = padded(held, len(held) + wait, width + 1)
    return meaning._replace(transform=transform, deviations=room), scatter


def rescale(meaning: Meaning, scale: float) -> None:
    for sums in meaning.sums, meaning.whitened, meaning.sizes:
        sums /= scale
    meaning.sizes[:, SQUARE] /= scale
    meaning.deviations[:, :-1] /= math.sqrt(scale)
    for name in "squares", "spread":
        meaning.tally[name] /= scale


def between(meaning: Meaning, label: int, other: int) -> Array:
    """The deviation that merging two classes adds to the scatter."""
    weights = meaning.sizes[[label, other], WEIGHT]
    means = meaning.sums[[label, other]] / weights.clip(1e-300)[:, None]
    return (means[0] - means[1]) * math.sqrt(weights.prod() / max(weights.sum(), 1e-300))


def move_class(meaning: Meaning, label: int, into: int | None) -> None:
    """Or else drop it. Its part in the covariance stays."""
    for sums in (meaning.sums, meaning.whitened, meaning.sizes) if len(meaning.sums) else ():
        if into is not None:
            sums[into] += sums[label]
        sums[label] = 0
    meaning.sizes[:, SQUARE] = (meaning.whitened[:, MEANS].astype(float) ** 2).sum(axis=1)
