"""From each tag's share of a record to the chance that the record has it, and to a decision.

One logistic regression is common to all tags, and a second for each tag corrects it. Given
calibrated chances, the threshold that maximises F1 is half of that F1. So
each tag's lies midway between half its own recent F1 and half that of all tags together. The
likeliest tag is given in any case, unless the record is more like those that had none.
"""

import math

import numpy as np

from bayes_stream.compiled import Array, inlined, kernel, padded
from bayes_stream.instructions import on_stack
from bayes_stream.models.base import ABSENT

_INPUTS, _BOTH_INPUTS = 3, 6  # of one regression, and of the two
_MEANS, _TALLY = _INPUTS, _INPUTS + 1  # rows of a regression, after its covariance
_HITS, _BOTH = range(2)  # twice the right decisions; the decisions and the labels
_VARIANCES = 0.02, 0.02, 0.1
_WANDER = 1e-5  # how far the covariance returns to the prior's at each label
_FADING = 1 - 1 / 10_000
_FIRST_F1, _TRUST = 0.5, 20.0  # and the made-up decisions that bear an F1 out


def extended(regressions: Array, tags: int) -> Array:
    """The common one comes first."""
    larger = padded(regressions, tags + 1, _INPUTS + 2, _INPUTS)
    larger[len(regressions) :, :_INPUTS] = np.diag(_VARIANCES)
    larger[len(regressions) :, _MEANS, 0] = 1.0
    return larger


@inlined
def _log_odds(regression: Array, inputs: Array) -> float:
    total = 0.0
    for index in range(_INPUTS):
        total += regression[_MEANS, index] * inputs[index]
    return min(max(total, -30.0), 30.0)


@inlined
def _update(regression: Array, inputs: Array, error: float, chance: float, wander: float) -> None:
    """One Laplace step, kept short after a confident mistake."""
    direction, spread = on_stack(_INPUTS, np.float64, _INPUTS), 0.0
    for row in range(_INPUTS):
        direction[row] = 0.0
        for column in range(_INPUTS):
            direction[row] += regression[row, column] * inputs[column]
        spread += direction[row] * inputs[row]
    curvature = max(chance * (1 - chance), abs(error) / 4)
    damping = 1 / (1 + curvature * max(spread, 0.0))
    for row in range(_INPUTS):
        regression[_MEANS, row] += error * damping * direction[row]
        for column in range(_INPUTS):
            shrunk = (
                regression[row, column] - curvature * damping * direction[row] * direction[column]
            )
            regression[row, column] = shrunk * (1 - wander) + wander * _VARIANCES[row] * (
                row == column
            )


@inlined
def _f1(regression: Array, otherwise: float) -> float:
    tally = regression[_TALLY]
    return (tally[_HITS] + _TRUST * otherwise) / (tally[_BOTH] + _TRUST)


@inlined
def _chances(
    common: Array, own: Array, share: float, best: float, inputs: Array
) -> tuple[float, float]:
    """By each regression, whose inputs it also sets."""
    share = min(max(share, 1e-9), 1 - 1e-9)
    inputs[0], inputs[1], inputs[2] = math.log(share / (1 - share)), math.log(best), 1.0
    inputs[3], inputs[4], inputs[5] = _log_odds(common, inputs), inputs[1], 1.0
    return 1 / (1 + math.exp(-inputs[3])), 1 / (1 + math.exp(-_log_odds(own, inputs[_INPUTS:])))


@inlined
def _learn(regressions: Array, shares: Array, best: float, truth: Array, decided: Array) -> None:
    common, inputs = regressions[0], on_stack(_BOTH_INPUTS, np.float64, _BOTH_INPUTS)
    for index in range(_INPUTS):
        common[_TALLY, index] *= _FADING
    for tag, share in enumerate(shares):
        if share != ABSENT:
            own = regressions[tag + 1]
            rough, chance = _chances(common, own, share, best, inputs)
            _update(common, inputs, truth[tag] - rough, rough, _WANDER / len(shares))
            _update(own, inputs[_INPUTS:], truth[tag] - chance, chance, _WANDER)
            for index, count in enumerate(
                (2.0 * truth[tag] * decided[tag], 1.0 * truth[tag] + decided[tag])
            ):
                own[_TALLY, index] = own[_TALLY, index] * _FADING + count
                common[_TALLY, index] += count


@kernel
def decide(
    regressions: Array, shares: Array, truths: Array, taught: Array, chances: Array, decided: Array
) -> None:
    """Fill in each row's `chances` and `decided`, and then learn from it if it `taught`."""
    common, inputs = regressions[0], on_stack(_BOTH_INPUTS, np.float64, _BOTH_INPUTS)
    for row in range(len(shares)):
        best, untagged, overall, first = 1e-9, 1.0, _f1(common, _FIRST_F1), -1
        for share in shares[row]:
            best, untagged = max(best, share), untagged - max(share, 0.0)
        for tag, share in enumerate(shares[row]):
            if share != ABSENT:
                own = regressions[tag + 1]
                chances[row, tag] = _chances(common, own, share, best, inputs)[1]
                decided[row, tag] = chances[row, tag] >= (_f1(own, overall) + overall) / 4
                first = tag if first < 0 or chances[row, tag] > chances[row, first] else first
        if first >= 0 and best > untagged:
            decided[row, first] = True
        if taught[row]:
            _learn(regressions, shares[row], best, truths[row], decided[row])
