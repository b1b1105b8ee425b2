"""Conjugate families. A sample is its weight, its mean and its scatter about that, as a moment."""

import math

from bayes_stream.compiled import Array, brief
from bayes_stream.models.naive_bayes.moments import MEAN, SCATTER, WEIGHT

BERNOULLI, POISSON, GAUSSIAN = range(3)


@brief
def updated(family: int, prior: Array, sample: Array) -> tuple[float, float, float, float]:
    """The parameters of a beta, of a gamma (shape and rate), or of a normal-gamma (shape, rate,
    mean and its weight)."""
    weight, total = sample[WEIGHT], sample[WEIGHT] * sample[MEAN]
    if family == BERNOULLI:
        return prior[0] + total, prior[1] + weight - total, 0.0, 0.0
    if family == POISSON:
        return prior[0] + total, prior[1] + weight, 0.0, 0.0
    strength = prior[3] + weight
    spread = sample[SCATTER] + (sample[MEAN] - prior[2]) ** 2 * prior[3] * weight / strength
    mean = (prior[2] * prior[3] + total) / strength
    return prior[0] + weight / 2, prior[1] + spread / 2, mean, strength


@brief
def log_normaliser(family: int, prior: Array, sample: Array) -> float:
    """A sample's evidence is the rise in this, apart from the factorials of Poisson counts."""
    first, second, _, strength = updated(family, prior, sample)
    if family == BERNOULLI:
        return math.lgamma(first) + math.lgamma(second) - math.lgamma(first + second)
    value = math.lgamma(first) - first * math.log(second)
    if family == GAUSSIAN:
        value -= (math.log(strength) + sample[WEIGHT] * math.log(2 * math.pi)) / 2
    return value


@brief
def deviance(family: int, weight: float, mean: float, under: float) -> float:
    """Twice the log-likelihood that Bernoulli or Poisson labels lose, if given another mean."""
    gain = mean * math.log(mean / under) if mean > 0 else 0.0
    if family == POISSON:
        gain += under - mean
    elif mean < 1:
        gain += (1 - mean) * math.log((1 - mean) / (1 - under))
    return 2 * weight * gain
