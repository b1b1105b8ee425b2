"""From the blend's scores to probabilities that can be used as a gate.

A second blend corrects their shape. Then two doubts are shared evenly among the classes: that the
record is of no class seen so far, and that answers which look sure are not.
"""

import math
from typing import NamedTuple

import numpy as np

from bayes_stream.compiled import Array, inlined, vectorised
from bayes_stream.models.elementary import largest, log, softmax
from bayes_stream.models.naive_bayes.auto.blend import NO_BLEND, add_blended, extended, update
from bayes_stream.models.naive_bayes.auto.meaning import COSINE

TALLY = np.dtype(  # fading sums
    [
        ("lessons", "f8"),
        ("perplexity", "f8"),
        ("sure", "f8"),  # lessons whose best class had a chance over _SURE
        ("excess", "f8"),  # errors in those, beyond the number expected
    ]
)
GAP, LOG_GAP, CHANCE = range(SHAPES := 3)  # of a class: how far it is behind the best; its chance
_VARIANCE, _LEAST_SLOPE = 0.05, 0.1
_SHARED, _USUAL_COSINE = 0.7, 5.0
_LEAST_ERRORS = 0.5
_FADING = 1 - 1 / 2000
_SURE = 0.9
_FIRST_ERRORS, _FIRST_SURE = 2.0, 20.0  # made-up answers, so that the gate opens only on evidence


class Confidence(NamedTuple):
    calibration: Array
    tally: Array


def new_confidence() -> Confidence:
    first_weights = [float(shape == GAP) for shape in range(SHAPES)]
    return Confidence(extended(NO_BLEND, first_weights, _VARIANCE), np.zeros(1, TALLY))


def joined_by(confidence: Confidence, weights: list[float]) -> Confidence:
    """With more scores. They tell much of what the first blend does, so that counts for less."""
    calibration = extended(confidence.calibration, weights, _VARIANCE)
    calibration[-1, :SHAPES] *= _SHARED
    return confidence._replace(calibration=calibration)


@inlined
def calibrate(
    confidence: Confidence, known: float, total: Array, chances: Array, shapes: Array, out: Array
) -> None:
    """Thicken the tails of the blend's probabilities, as far as the record is known."""
    best = largest(total)
    for label in range(len(total)):
        gap = min(best - total[label], 1e3)
        shapes[GAP, label], shapes[LOG_GAP, label] = -gap * known, -log(1 + gap) * known
        shapes[CHANCE, label] = chances[label] * known
        total[label] = -gap * (1 - known) if total[label] > -np.inf else -np.inf
    add_blended(confidence.calibration, shapes, total)
    softmax(total, out)


@vectorised
def _perplexity(chances: Array) -> float:
    """How many classes the record might be of."""
    entropy = 0.0
    for label in range(len(chances)):
        entropy -= chances[label] * log(chances[label] + 1e-300)
    return math.exp(entropy)


@inlined
def _strangeness(shapes: Array, chances: Array) -> float:
    """Its perplexity, raised as far as any vector of its is unlike every class's."""
    nearest = largest(shapes[SHAPES + COSINE]) if len(shapes) > SHAPES else 0.0
    return _perplexity(chances) * (math.exp((_USUAL_COSINE - nearest) / 2) if nearest else 1.0)


@inlined
def learn_confidence(
    confidence: Confidence, shapes: Array, chances: Array, label: int, weight: float, worth: float
) -> None:
    """`worth` is the part of one new label that this lesson stands for."""
    update(confidence.calibration, shapes, chances, label, weight, _VARIANCE)
    means = confidence.calibration[-1]  # a class that is further behind must stay less likely
    means[GAP] = max(means[GAP], _LEAST_SLOPE)
    means[LOG_GAP] = max(means[LOG_GAP], _LEAST_SLOPE - means[GAP])
    tally, best = confidence.tally[0], largest(chances)
    tally.lessons = tally.lessons * _FADING + 1
    tally.perplexity = tally.perplexity * _FADING + _strangeness(shapes, chances)
    if best > _SURE:
        fading = 1 - worth * (1 - _FADING)
        tally.sure = tally.sure * fading + worth
        tally.excess = tally.excess * fading + worth * (best - (chances[label] == best))


@inlined
def novelty(confidence: Confidence, labels: Array, shapes: Array, chances: Array) -> float:
    """The chance of a new class: by Good and Turing, the share of labels whose class came once,
    with its odds raised as far as the record is more perplexing than usual."""
    once = others = 1.0
    for count in labels:
        alone = (count > 0.5) & (count < 1.5)
        once, others = once + alone, others + count * (not alone)
    tally, perplexity = confidence.tally[0], _strangeness(shapes, chances)
    odds = once / others * perplexity * (tally.lessons + 1) / (tally.perplexity + perplexity)
    return odds / (1 + odds)


@inlined
def hedge(confidence: Confidence, novel: float, weights: Array, chances: Array, out: Array) -> None:
    """Write the final probabilities of the classes that have any weight. A lone one gets only
    half of what is shared."""
    tally, classes = confidence.tally[0], 0
    for weight in weights:
        classes += weight > 0
    classes = max(classes, 2)
    errors = max(tally.excess + _FIRST_ERRORS, _LEAST_ERRORS) / (tally.sure + _FIRST_SURE)
    too_sure = errors * largest(chances) ** 6 * classes / (classes - 1)
    kept = (1 - novel) * (1 - min(too_sure, 0.5))
    shared = (1 - kept) / classes
    for label in range(len(chances)):
        if weights[label] > 0:
            out[label] = kept * chances[label] + shared
