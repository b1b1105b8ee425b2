"""From each tag's share of a record to the chance that the record has it, and to a decision.

One logistic regression is common to all tags, and a second for each tag corrects it. Given
calibrated chances, the threshold that maximises F1 is half of that F1. So
each tag's is half of a mean of recent F1s: its own, and twice that of all tags together. The
likeliest tag is given in any case, unless the record is more like those that had none.
"""

import math
from typing import NamedTuple

import numpy as np

from bayes_stream.arrays import padded
from bayes_stream.compiled import Array, inlined, kernel
from bayes_stream.instructions import on_stack
from bayes_stream.models.base import ABSENT

# A regression's inputs: of the tag's share, its log odds, itself and its rank; of all the shares,
# the largest, the mean logarithm and the entropy; the record's length; and a constant.
_ODDS, _SHARE, _RANK, _BEST, _MEAN, _ENTROPY, _LENGTH, _ONE = range(_INPUTS := 8)
_MEANS, _TALLY = _INPUTS, _INPUTS + 1  # rows of a regression, after its covariance
# Twice the right decisions; the decisions and the labels; the records learnt; and their tags
_HITS, _BOTH, _RECORDS, _TAGS = range(4)
_VARIANCES = 0.02, 0.3, 0.05, 0.05, 0.02, 0.05, 0.1, 0.5
_OWN_VARIANCE = 0.3  # of a tag's own regression, as a share of those
_WANDER = 1e-5  # how far the covariance returns to the prior's at each label
_LEAST, _USUAL_WORDS = 1e-9, 20
_FADING = 1 - 1 / 10_000
_FIRST_F1, _TRUST = 0.5, 20.0  # and the made-up decisions that bear an F1 out


def extended(regressions: Array, tags: int) -> Array:
    """The common one comes first."""
    larger = padded(regressions, tags + 1, _INPUTS + 2, _INPUTS)
    larger[len(regressions) :, :_INPUTS] = np.diag(_VARIANCES) * _OWN_VARIANCE
    larger[0, :_INPUTS] /= 1 if len(regressions) else _OWN_VARIANCE
    larger[len(regressions) :, _MEANS, 0] = 1.0
    return larger


@inlined
def _log_odds(regression: Array, inputs: Array) -> float:
    total = 0.0
    for index in range(_INPUTS):
        total += regression[_MEANS, index] * inputs[index]
    return min(max(total, -30.0), 30.0)


@inlined
def _update(regression: Array, inputs: Array, truth: float, chance: float, wander: float) -> None:
    """One Laplace step, kept short after a confident mistake."""
    direction, spread = on_stack(_INPUTS, np.float64, _INPUTS), 0.0
    for row in range(_INPUTS):
        direction[row] = 0.0
        for column in range(_INPUTS):
            direction[row] += regression[row, column] * inputs[column]
        spread += direction[row] * inputs[row]
    error = truth - chance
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
def _read_record(shares: Array, words: int, inputs: Array) -> tuple[int, float]:
    """Set the inputs that its tags have in common. Returns their count and their sum of shares."""
    best, logs, entropy, tags, total = _LEAST, 0.0, 0.0, 0, 0.0
    for share in shares:
        if share != ABSENT:
            logarithm = math.log(max(share, _LEAST))
            best, tags, total = max(best, share), tags + 1, total + share
            logs, entropy = logs + logarithm, entropy - share * logarithm
    inputs[_BEST], inputs[_MEAN] = math.log(best), logs / max(tags, 1) + math.log(max(tags, 1))
    inputs[_ENTROPY] = entropy
    inputs[_LENGTH] = math.log((words + 1) / _USUAL_WORDS)
    inputs[_ONE] = 1.0
    return tags, total


@inlined
def _read_tag(common: Array, share: float, rank: int, inputs: Array) -> None:
    """With no lessons, as in a sorted stream, the answer is the chance that the tag is drawn in as
    many draws as a record has tags."""
    draws = (common[_TALLY, _TAGS] + 1) / (common[_TALLY, _RECORDS] + 1)
    share = min(max(1 - (1 - share) ** draws, _LEAST), 1 - _LEAST)
    inputs[_ODDS] = math.log(share / (1 - share))
    inputs[_SHARE] = share
    inputs[_RANK] = math.log(rank + 1)


@inlined
def _chance(log_odds: float) -> float:
    return 1 / (1 + math.exp(-log_odds))


class Rows(NamedTuple):
    """By record, and then by tag."""

    shares: Array
    ranks: Array
    words: Array
    truths: Array
    signs: Array  # of the weights
    taught: Array
    chances: Array  # to be filled in, as is the next
    decided: Array


@inlined
def _forecast(regressions: Array, rows: Rows, row: int, inputs: Array, untagged: float) -> None:
    common, chances, first = regressions[0], rows.chances[row], -1
    overall = _f1(common, _FIRST_F1)
    for tag, share in enumerate(rows.shares[row]):
        if share != ABSENT:
            own = regressions[tag + 1]
            _read_tag(common, share, rows.ranks[row, tag], inputs)
            inputs[_ODDS] = _log_odds(common, inputs)
            chances[tag] = _chance(_log_odds(own, inputs))
            rows.decided[row, tag] = chances[tag] >= (_f1(own, overall) + 2 * overall) / 6
            first = tag if first < 0 or chances[tag] > chances[first] else first
    if first >= 0 and rows.shares[row, first] > untagged:
        rows.decided[row, first] = True


@inlined
def _learn(regressions: Array, rows: Rows, row: int, inputs: Array, tags: int) -> None:
    common = regressions[0]
    for index in _HITS, _BOTH:
        common[_TALLY, index] *= _FADING
    for tag, share in enumerate(rows.shares[row]):
        if share != ABSENT:
            own = regressions[tag + 1]
            truth = 1.0 * rows.truths[row, tag]
            said = rows.decided[row, tag]
            _read_tag(common, share, rows.ranks[row, tag], inputs)
            rough = _log_odds(common, inputs)
            _update(common, inputs, truth, _chance(rough), _WANDER / tags)
            inputs[_ODDS] = rough
            _update(own, inputs, truth, _chance(_log_odds(own, inputs)), _WANDER)
            for index, count in enumerate((2 * truth * said, truth + said)):
                own[_TALLY, index] = own[_TALLY, index] * _FADING + count
                common[_TALLY, index] += count


@kernel
def decide(regressions: Array, rows: Rows) -> None:
    """Forecast each row, and then learn from it if it `taught`."""
    inputs = on_stack(_INPUTS, np.float64, _INPUTS)
    for row in range(len(rows.shares)):
        tags, total = _read_record(rows.shares[row], rows.words[row], inputs)
        _forecast(regressions, rows, row, inputs, 1 - total)
        if rows.taught[row]:
            _learn(regressions, rows, row, inputs, tags)
        own = 0
        for truth in rows.truths[row]:
            own += truth
        for index, count in (_RECORDS, 1), (_TAGS, max(own, 1)):
            tally = regressions[0, _TALLY]
            tally[index] = max(tally[index] + rows.signs[row] * count, 0.0)
