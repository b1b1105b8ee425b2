"""Bayes' rule over a finite set of hypotheses, one label at a time, in log space."""

import math
from typing import NamedTuple

import numpy as np

from bayes_stream.compiled import Array, inlined, kernel

EVIDENCE, _ROUNDED_OFF, LABELS, DECIDED, DECIDED_AT = range(5)


class Belief(NamedTuple):
    log_weights: Array  # normalised over those with the fewest strikes
    strikes: Array  # labels that the hypothesis called impossible; counted, so they can be undone
    log_likelihoods: Array  # relative to a common level
    tally: Array


@inlined
def _normalise(belief: Belief, log_posterior: Array) -> float:
    """Returns the log of what the weights summed to."""
    weights, fewest, most, total = belief.log_weights, math.inf, -math.inf, 0.0
    for h in range(len(weights)):
        fewest = min(fewest, belief.strikes[h] if weights[h] > -math.inf else math.inf)
    for h in range(len(weights)):
        log_posterior[h] = weights[h] if belief.strikes[h] <= fewest + 1e-9 else -math.inf
        most = max(most, log_posterior[h])
    for h in range(len(weights)):
        total += math.exp(log_posterior[h] - most)
    for h in range(len(weights)):
        weights[h] = weights[h] - most - math.log(total)
        log_posterior[h] = log_posterior[h] - most - math.log(total)
    return most + math.log(total)


@inlined
def _condition(belief: Belief, log_likelihoods: Array, weight: float, after: Array) -> None:
    tally, level = belief.tally, -math.inf
    for value in log_likelihoods:
        level = max(level, value)
    for h, value in enumerate(log_likelihoods):
        if value == -math.inf:
            belief.strikes[h] += weight
        else:
            belief.log_weights[h] += weight * (value - level)
            belief.log_likelihoods[h] += weight * (value - level)
    # Kahan's summation keeps the evidence's digits over millions of labels.
    gain = weight * level + _normalise(belief, after) - tally[_ROUNDED_OFF]
    total = tally[EVIDENCE] + gain
    tally[_ROUNDED_OFF], tally[EVIDENCE] = total - tally[EVIDENCE] - gain, total


@inlined
def _switch(belief: Belief, log_prior: Array, rate: float, log_posterior: Array) -> None:
    for h in range(len(log_prior)):
        stays, arrives = log_posterior[h] + math.log1p(-rate), log_prior[h] + math.log(rate)
        log_posterior[h] = belief.log_weights[h] = np.logaddexp(stays, arrives)
        belief.strikes[h] = 0.0


@kernel
def update(
    belief: Belief,
    log_prior: Array,
    switch_rate: float,
    threshold: float,
    log_likelihoods: Array,
    weights: Array,
    log_posteriors: Array,
    likeliest: Array,
) -> None:
    """Row i of `log_posteriors` is the posterior before record i; the first is given."""
    tally, count = belief.tally, len(log_prior)
    for index in range(len(weights)):
        after, best = log_posteriors[index + 1], 0
        for h in range(count):
            after[h] = log_posteriors[index, h]
            fit = -belief.strikes[h], belief.log_likelihoods[h]
            best = h if fit > (-belief.strikes[best], belief.log_likelihoods[best]) else best
        likeliest[index] = best
        if weights[index] == 0:
            continue
        _condition(belief, log_likelihoods[index], weights[index], after)
        if switch_rate:
            _switch(belief, log_prior, switch_rate, after)
        tally[LABELS] += math.copysign(1, weights[index])
        decided = -1
        for h in range(count):
            decided = h if after[h] >= math.log(threshold) else decided
        if decided != tally[DECIDED]:
            tally[DECIDED], tally[DECIDED_AT] = decided, tally[LABELS]
