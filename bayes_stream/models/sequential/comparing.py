"""Comparing the arms of a test after every label, in a way that stays valid however often.

For two arms, the Bayes factor of "they differ" against "they do not" has a normal prior on the
difference. If they do not, the chance that it ever passes 1 / risk is about that risk at most.
"""

import math
from typing import NamedTuple

from bayes_stream.compiled import Array, inlined, kernel
from bayes_stream.models.naive_bayes.moments import MEAN, SCATTER, WEIGHT, observe
from bayes_stream.models.sequential.families import BERNOULLI, GAUSSIAN, POISSON, deviance

# An arm is a moment of its outcomes, and then these.
ROWS, AMOUNTS, SHARE = range(3, COLUMNS := 6)  # labels; those that are no conversions; of trials
LABELS, WINNER, DECIDED_AT, IS_UNEVEN = range(4)  # in the tally
UNDECIDED, EQUIVALENT, AUTOMATIC = -1, -2, -1
# The prior's variance: of a log odds ratio, and else of a difference in standard deviations
_OF_LOG_ODDS, _OF_STDDEVS = 0.5**2, 0.15**2
_FEWEST = 10  # labels of an arm whose variance must be learnt
_UNEVEN = math.log(1000)


class Rules(NamedTuple):
    family: int
    risk: float
    margin: float
    sign: float  # -1 if lower is better


@inlined
def _variance(arm: Array, family: int) -> float:
    """Of one trial. Counts vary at least as Poisson's do."""
    if family == BERNOULLI:
        rate = (arm[MEAN] * arm[WEIGHT] + 1) / (arm[WEIGHT] + 2)
        return rate * (1 - rate)
    return max(arm[SCATTER] / max(arm[ROWS] - 1, 1), arm[MEAN] * (family == POISSON))


@inlined
def _misfit(arm: Array, rate: float) -> float:
    return deviance(BERNOULLI, arm[WEIGHT], min(max(arm[MEAN], 0.0), 1.0), rate)


@inlined
def _compare(first: Array, second: Array, family: int, risk: float) -> tuple[float, float]:
    """The log Bayes factor, and a bound on the arms' difference that holds at all times."""
    both, gap = first[WEIGHT] + second[WEIGHT], abs(first[MEAN] - second[MEAN])
    size = first[WEIGHT] * second[WEIGHT] / both
    noise = _variance(first, family) / first[WEIGHT] + _variance(second, family) / second[WEIGHT]
    if family == BERNOULLI:
        rate = (first[WEIGHT] * first[MEAN] + second[WEIGHT] * second[MEAN]) / both
        gain = _OF_LOG_ODDS * size * rate * (1 - rate)
        fit = _misfit(first, rate) + _misfit(second, rate) if gain > 0 else 0.0
        fit *= gain / (1 + gain) / 2
    else:
        freedom, gain = first[ROWS] + second[ROWS] - 2, _OF_STDDEVS * size
        if min(first[ROWS], second[ROWS]) < _FEWEST:
            return 0.0, math.inf
        pooled = (first[SCATTER] + second[SCATTER]) / freedom / size
        square = gap**2 / max(noise, pooled, 1e-300) / freedom
        fit = (freedom + 1) / 2 * (math.log1p(square) - math.log1p(square / (1 + gain)))
    gain = max(gain, 1e-9)
    reach = (1 + 1 / gain) * math.log((1 + gain) / risk**2)
    return fit - math.log1p(gain) / 2, gap + math.sqrt(noise * reach)


@inlined
def _verdict(arms: Array, rules: Rules) -> int:
    """The winner must beat every other arm. With more arms, each pair is held to a smaller risk."""
    best, amounts, count = -1, 0.0, 0
    for index, arm in enumerate(arms):
        if arm[WEIGHT] > 0:
            is_better = best < 0 or rules.sign * arm[MEAN] > rules.sign * arms[best, MEAN]
            best, amounts, count = index if is_better else best, amounts + arm[AMOUNTS], count + 1
        elif arm[SHARE] > 0:  # it was declared
            return UNDECIDED
    family = rules.family if rules.family != AUTOMATIC else GAUSSIAN if amounts > 0 else BERNOULLI
    wins = count > 1
    are_close = count > 1 and rules.margin > 0
    risk = 2 * rules.risk / max(count, 2)
    for index, arm in enumerate(arms):
        for other in range(index if arm[WEIGHT] > 0 else 0):
            is_rival = best in (index, other)
            if arms[other, WEIGHT] > 0 and (are_close or (wins and is_rival)):
                log_factor, bound = _compare(arm, arms[other], family, risk)
                wins &= log_factor >= -math.log(risk) or not is_rival
                are_close &= bound < rules.margin
    return best if wins else EQUIVALENT if are_close else UNDECIDED


@inlined
def _unevenness(arms: Array) -> float:
    """The log Bayes factor of any shares of the trials against those intended."""
    trials = intended = total = 0.0
    count = 0
    for arm in arms:
        if arm[WEIGHT] > 0 or arm[SHARE] > 0:
            share = arm[SHARE] if arm[SHARE] > 0 else 1.0
            trials, intended, count = trials + arm[WEIGHT], intended + share, count + 1
            total += math.lgamma(arm[WEIGHT] + 1) - arm[WEIGHT] * math.log(share)
    return total + trials * math.log(intended) + math.lgamma(count) - math.lgamma(trials + count)


@inlined
def _ends_a_round(arms: Array) -> bool:
    """Totals come an arm at a time, and are uneven until the last has had its turn."""
    turns = 0
    for arm in arms:
        turns += arm[ROWS] == arms[0, ROWS]
    return turns == len(arms)


@kernel
def predict_and_learn(
    arms: Array, tally: Array, rules: Rules, steps: Array, said: Array, found: Array
) -> None:
    """A step is an arm, trials, their total and a weight. `found` gets the steps at which it
    decides, and at which it finds the arms uneven."""
    for index, step in enumerate(steps):
        trials, total, weight = step[1], step[2], step[3]
        said[index, 0], said[index, 1] = 0.0, math.inf
        if step[0] < 0:
            continue
        arm = arms[int(step[0])]
        family = (
            rules.family if rules.family != AUTOMATIC else GAUSSIAN if arm[AMOUNTS] else BERNOULLI
        )
        if arm[ROWS] >= (1 if family == BERNOULLI else 2):
            spread = _variance(arm, family) * trials * (1 + trials / arm[WEIGHT])
            said[index, 0], said[index, 1] = arm[MEAN] * trials, math.sqrt(spread)
        if not weight:
            continue
        sign = math.copysign(1.0, weight)
        observe(arm, total / trials, weight * trials)
        arm[AMOUNTS] += sign * (total % 1 != 0 or not 0 <= total <= trials)
        arm[ROWS], tally[LABELS] = arm[ROWS] + sign, tally[LABELS] + sign
        if tally[WINNER] == UNDECIDED and weight > 0:
            tally[WINNER], tally[DECIDED_AT] = _verdict(arms, rules), tally[LABELS]
            found[0] = found[0] if tally[WINNER] == UNDECIDED else index
        if weight > 0 and (trials == 1 or _ends_a_round(arms)):
            unevenness = _unevenness(arms)
            found[1] = index if unevenness > _UNEVEN and not tally[IS_UNEVEN] else found[1]
            tally[IS_UNEVEN] = unevenness > (0 if tally[IS_UNEVEN] else _UNEVEN)
