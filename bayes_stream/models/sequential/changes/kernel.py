"""Weighing a change at each earlier place against none, after every label.

A change is a step or a bend, added to one of the regime's accounts. Running sums give the evidence
for any place in constant time. Places are tried more sparsely the further back they are.
"""

import math

import numpy as np

from bayes_stream.compiled import Array, called, fused, inlined, kernel
from bayes_stream.instructions import on_stack
from bayes_stream.models.naive_bayes.moments import SCATTER, WEIGHT, observe
from bayes_stream.models.sequential.changes import regime
from bayes_stream.models.sequential.changes.regime import (
    FILTERS,
    LAGS,
    SUM,
    TIMED,
    WALK,
    WHITE,
    WINDOW,
    Series,
)
from bayes_stream.models.sequential.families import BERNOULLI, POISSON, deviance

AHEAD = 2  # labels that a value waits for, to tell a spike from a step
_SPIKE = 3.5  # times the usual step
_FEWEST_AFTER, _FEWEST_BEFORE = 3, LAGS + 3
_SPARSER = 4  # places are tried at gaps of their age over this
_RARITY, _RARITY_PER_POINT = 2500.0, 10.0  # the prior odds against a change; less in a young regime
_WORTH_A_LOG = 6.0  # twice the nats that a place must gain, to count at all
_STEP_VARIANCE, _BEND_VARIANCE = 1.0, 0.001  # of their sizes, in units of the noise, at least
_VISIBLE = 0.5  # of the whole series' stddev: the least that a bend or a walk's step must come to
_FINEST = 0.003  # of the regime's stddev: the least noise that it is taken to have
_RARE_EVENTS = 2.0  # the mean below which counts are not taken as Gaussian
_ROW, _ACCOUNTS = regime.DEGREES + 1, 2 * len(FILTERS)
_ACCOUNT_CELLS = 3 * _ACCOUNTS
STEP, ONSET, PROBABILITY, BEFORE, AFTER = range(FOUND := 5)


@inlined
def _without_spike(series: Series, labels: int) -> float:
    """The middle one of the latest labels, unless it is far from their median. That is first
    drawn towards the regime's mean, or a chance run of labels would be made longer."""
    latest, tally, median = series.latest, series.tally[0], 0.0
    value = latest[(labels - 1 - AHEAD) % len(latest)]
    if labels < len(latest):
        return value
    for candidate in latest:
        below = above = 0
        for other in latest:
            below, above = below + (other < candidate), above + (other > candidate)
        median = candidate if max(below, above) <= AHEAD else median
    mean = series.lines[WHITE, 0] + tally.origin
    usual = min(max(mean, median - tally.jitter), median + tally.jitter)
    return usual if abs(value - usual) > _SPIKE * tally.jitter else value


@inlined
def _family(series: Series) -> int:
    """That of rates and of rare events, or else -1."""
    tally = series.tally[0]
    if not tally.not_binary:
        return BERNOULLI
    return POISSON if not tally.not_counts and series.overall[1] < _RARE_EVENTS else -1


@inlined
def _take(series: Series, label: float, row: Array) -> bool:
    """Returns whether the regime has another point."""
    tally, latest = series.tally[0], series.latest
    if tally.labels:
        step = abs(label - latest[(tally.labels - 1) % len(latest)])
        step = min(step, _SPIKE * tally.jitter) if tally.jitter and tally.labels > 5 else step
        tally.jitter += (step - tally.jitter) / min(tally.labels, 50)
    latest[tally.labels % len(latest)], tally.labels = label, tally.labels + 1
    tally.not_binary += label not in (0.0, 1.0)
    tally.not_counts += label < 0 or label % 1 != 0
    if tally.labels <= AHEAD:
        return False
    value = latest[(tally.labels - 1 - AHEAD) % len(latest)]
    if _family(series) < 0:
        value = _without_spike(series, tally.labels)
    series.values[(tally.labels - 1 - AHEAD) & (len(series.values) - 1)] = value
    tally.origin = tally.origin if tally.count else value
    observe(series.overall, value, 1.0)
    regime.extend(series, row)
    return True


@inlined
def _since(series: Series, kind: int, place: int, column: int) -> float:
    sums, mask = series.sums[kind], len(series.values) - 1
    return sums[(series.tally[0].count - 1) & mask, column] - sums[(place - 1) & mask, column]


@inlined
def _shape(series: Series, kind: int, place: int, bends: bool) -> tuple[float, float, float, float]:
    """For a unit change there, as the filter leaves it, r: Σ r, Σ r j, Σ r² and Σ r e, where j
    counts from the place. After two points, r is a line."""
    (first, second), age = FILTERS[kind], series.tally[0].count - place
    gain = 1 - first - second
    level, slope = (gain + first + 2 * second, gain) if bends else (gain, 0.0)
    ones, squares = age * (age - 1) / 2, age * (age - 1) * (2 * age - 1) / 6
    errors = _since(series, kind, place, SUM)
    total, timed = level * age + slope * ones, level * ones + slope * squares
    square = level * total + slope * timed
    fit = level * errors + slope * (_since(series, kind, place, TIMED) - place * errors)
    for at, own in enumerate((1.0, 1.0 + bends - first)):
        line = level + slope * at
        if own != line:
            total, timed = total + own - line, timed + (own - line) * at
            square += own**2 - line**2
            fit += (own - line) * regime.filtered(series, kind, place + at)
    return total, timed, square, fit


@inlined
def _factor_of_rates(series: Series, family: int, place: int) -> float:
    """The Bayes factor of another rate from there on, under a unit normal prior on its log."""
    size = series.tally[0].count - LAGS
    age = series.tally[0].count - place
    origin = series.tally[0].origin
    mean, after = series.lines[WHITE, 0] + origin, _since(series, WHITE, place, SUM) / age + origin
    variance = mean * (1 - mean) if family == BERNOULLI else mean
    information = variance * age * (size - age) / size
    if variance < 1e-12 or ((after - mean) * age) ** 2 < _WORTH_A_LOG / 2 * information:
        return 0.0
    before = max((mean * size - after * age) / (size - age), 0.0)
    fit = deviance(family, 1.0 * age, max(after, 0.0), mean) + deviance(
        family, 1.0 * size - age, before, mean
    )
    unexplained = series.lines[WHITE, 1] - (after - before) ** 2 * age * (size - age) / size
    fit /= max(unexplained / size / variance, 1.0)
    gain = information * max(1.0, fit / information)
    return math.exp(min(fit / 2 * gain / (1 + gain), 300.0)) / math.sqrt(1 + gain)


@fused
def _factor(series: Series, place: int, accounts: Array, level: float, floor: float) -> float:
    """The Bayes factor of a change there. Each account has its errors, its penalty, and the errors
    that a change must bring it under to count. `level` is the log evidence for no change."""
    size, age, total = series.tally[0].count - LAGS, series.tally[0].count - place, 0.0
    middle, spread = (series.tally[0].count + LAGS - 1) / 2, regime.spread_of_places(size)
    visible = _VISIBLE**2 * series.overall[SCATTER] / series.overall[WEIGHT]
    for kind in range(len(FILTERS)):
        if accounts[2 * kind, 2] <= 0 and accounts[2 * kind + 1, 2] <= 0:
            continue
        for bends in False, True:
            ones, timed, square, fit = _shape(series, kind, place, bends)
            square, fit = square - ones**2 / size, fit - ones * series.lines[kind, 0]
            for slopes in range(2):
                if slopes:
                    lean = timed + (place - middle) * ones
                    square -= lean**2 / spread
                    fit -= lean * series.lines[kind, 2] / spread
                errors = accounts[2 * kind + slopes, 0]
                penalty = accounts[2 * kind + slopes, 1]
                bar = accounts[2 * kind + slopes, 2]
                if (errors - bar) * square >= fit**2 or square < 1e-9:
                    continue
                change, left = fit / square, max(errors - fit**2 / square, 0.0) + floor
                if (bends or kind >= WALK) and (change * (age if bends else 1)) ** 2 < visible:
                    continue
                prior = max(_BEND_VARIANCE if bends else _STEP_VARIANCE, change**2 * size / left)
                left += fit**2 / square / (1 + prior * square)
                evidence = -(size - 1) / 2 * math.log(left) - math.log1p(prior * square) / 2
                total += math.exp(min(evidence - penalty - level - bends, 300.0))
    return total


@inlined
def _weigh_accounts(series: Series, accounts: Array) -> tuple[int, float, float]:
    """Fill them in. Returns the best one, the log evidence for no change, and the errors that
    are too small to matter."""
    size, best, level = series.tally[0].count - LAGS, 0, -math.inf
    floor = (
        _FINEST**2 * series.lines[WHITE, 1] + size * (1e-9 * series.tally[0].origin) ** 2 + 1e-300
    )
    for index, account in enumerate(accounts):
        account[0] = max(regime.errors_of(series, index // 2, index % 2 == 1), 0.0)
        account[1] = regime.penalty(size, index // 2, index % 2 == 1)
        evidence = -(size - 1) / 2 * math.log(account[0] + floor) - account[1]
        best, level = (index, evidence) if evidence > level else (best, level)
    level = max(level, regime.best_smooth(series, floor))
    for account in accounts:
        account[2] = math.exp(-(2 * (level + account[1]) + _WORTH_A_LOG) / (size - 1))
    return best, level, floor


@called
def weigh_places(series: Series, densely: bool, odds: Array) -> tuple[int, float]:
    """Returns the best account, and the posterior odds of a change. If `densely`, every place is
    tried, and `odds` gets its part by age."""
    count, family, total = series.tally[0].count, _family(series), 0.0
    if count < LAGS + 3:
        return 0, 0.0
    accounts = on_stack(_ACCOUNT_CELLS, np.float64, _ACCOUNT_CELLS).reshape(_ACCOUNTS, 3)
    best, level, floor = (0, 0.0, 0.0) if family >= 0 else _weigh_accounts(series, accounts)
    age, prior = _FEWEST_AFTER - densely, 1 / min(_RARITY, _RARITY_PER_POINT * (count + 10))
    while age <= min(count - _FEWEST_BEFORE, WINDOW - LAGS - 2):
        gap = 1 if densely else max(age // _SPARSER, 1)
        if family >= 0:
            own = gap * prior * _factor_of_rates(series, family, count - age)
        else:
            own = gap * prior * _factor(series, count - age, accounts, level, floor)
        if densely:
            odds[age] = own
        total, age = total + own, age + gap
    return best, total


@inlined
def _forecast(series: Series, account: int, said: Array) -> None:
    """The next label, from the labels as they came."""
    tally = series.tally[0]
    first, second = FILTERS[account // 2]
    line = series.lines[account // 2]
    size, latest, slopes = tally.count - LAGS, series.latest, account % 2 == 1
    if size < 3:
        said[0] = latest[(tally.labels - 1) % len(latest)] if tally.labels else 0.0
        said[1] = math.inf
        return
    drift = line[0] + slopes * line[2] / regime.spread_of_places(size) * ((size + 1) / 2 + AHEAD)
    for back, weight in enumerate((first, second), 1):
        drift += weight * (latest[(tally.labels - back) % len(latest)] - tally.origin)
    errors = max(regime.errors_of(series, account // 2, slopes), 0.0)
    said[0], said[1] = tally.origin + drift, math.sqrt(errors / (size - 2) * (1 + 1 / size))


@inlined
def _mean(series: Series, first: int, stop: int) -> float:
    total = 0.0
    for place in range(first, stop):
        total += regime.value_at(series, place)
    return series.tally[0].origin + total / (stop - first)


@inlined
def _median_age(odds: Array, total: float) -> int:
    age, mass = _FEWEST_AFTER - 1, odds[_FEWEST_AFTER - 1]
    while mass < total / 2 and age < len(odds) - 1:
        age, mass = age + 1, mass + odds[age + 1]
    return age


@inlined
def _declare(series: Series, age: int, total: float, found: Array, row: Array) -> None:
    """The values are means on either side; near ones, if the regime was more than a level."""
    count = series.tally[0].count
    place = count - age
    far = _mean(series, max(count - WINDOW + AHEAD, 0), place)
    near = _mean(series, max(place - 5, count - WINDOW + AHEAD, 0), place)
    is_level = (far - near) ** 2 < 3 * series.tally[0].jitter ** 2 or _family(series) >= 0
    found[ONSET], found[PROBABILITY] = series.tally[0].start + place, total / (1 + total)
    found[BEFORE], found[AFTER] = far if is_level else near, _mean(series, place, count)
    regime.restart(series, place, row)


@kernel
def predict_and_learn(
    series: Series,
    threshold: float,
    labels: Array,
    account: Array,
    said: Array,
    odds: Array,
    found: Array,
) -> int:
    """A label of NaN is only predicted. Returns how many rows of `found` are changes."""
    row, changes = on_stack(_ROW, np.float64, _ROW), 0
    for step, label in enumerate(labels):
        _forecast(series, account[0], said[step])
        if label == label and _take(series, label, row):
            account[0], total = weigh_places(series, False, odds)
            total = weigh_places(series, True, odds)[1] if total > threshold else total
            # A large step makes every late place likely, so wait until its own can be tried.
            if total > threshold and _median_age(odds, total) >= _FEWEST_AFTER:
                found[changes, STEP] = step
                _declare(series, _median_age(odds, total), total, found[changes], row)
                account[0], changes = weigh_places(series, False, odds)[0], changes + 1
    return changes
