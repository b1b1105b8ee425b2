"""The points since the last change, and the accounts of them that have no further change.

An account is a kind of noise about a level or a line, or else a smooth curve. Noise is made white
by a filter, e = y - a y₋₁ - b y₋₂. With its variance and the coefficients integrated out, the log
evidence for an account is about -(n / 2) log S, less a penalty, for its summed squared errors S.
"""

import math
from typing import NamedTuple

import numpy as np

from bayes_stream.compiled import Array, inlined
from bayes_stream.models.regression.factor import absorb

# White noise, two strengths of correlated noise, a random walk, and a walk whose steps persist
FILTERS = (0.0, 0.0), (0.5, 0.0), (0.8, 0.0), (1.0, 0.0), (1.8, -0.8)
WHITE, WALK = 0, 3
LAGS = 2  # a regime's first points, which only start the filters
WINDOW = 1024  # the most points back that a change is looked for
DEGREES = 5  # of the smooth curves, from 0
_SMOOTHING = 0.03, 0.1, 0.3  # of levels and slopes that follow the series
SUM, TIMED = range(2)  # running sums, of e and of e times its place
TALLY = np.dtype(
    [
        ("labels", "i8"),
        ("start", "i8"),  # the label that the regime began with
        ("count", "i8"),  # its points so far
        ("origin", "f8"),  # its first value, which is taken from all
        ("jitter", "f8"),  # a robust, fading mean of the size of a step
        ("not_binary", "i8"),  # labels
        ("not_counts", "i8"),
    ]
)


class Series(NamedTuple):
    latest: Array  # the last labels as they came
    values: Array  # by label, in a ring, with spikes removed
    sums: Array  # by filter and place in the regime, in a ring
    lines: Array  # by filter: the mean of e, its scatter, and its covariance with its place
    curve: Array  # a triangular factor of the powers of the place, and the value
    followers: Array  # a level, a slope and summed squared errors
    overall: Array  # a moment of all the values
    tally: Array


def new_series(ring: int, latest: int) -> Series:
    rings = np.zeros(ring), np.zeros((len(FILTERS), ring, 2))
    fits = np.zeros((len(FILTERS), 3)), np.zeros((DEGREES + 1,) * 2), np.zeros((len(_SMOOTHING), 3))
    return Series(np.zeros(latest), *rings, *fits, np.zeros(3), np.zeros(1, TALLY))


@inlined
def value_at(series: Series, place: int) -> float:
    tally = series.tally[0]
    return series.values[(tally.start + place) & (len(series.values) - 1)] - tally.origin


@inlined
def filtered(series: Series, kind: int, place: int) -> float:
    first, second = FILTERS[kind]
    earlier = first * value_at(series, place - 1) + second * value_at(series, place - 2)
    return value_at(series, place) - earlier


@inlined
def extend(series: Series, row: Array) -> None:
    """Take the regime's next value from the ring. `row` is working space."""
    tally = series.tally[0]
    place, mask = tally.count, len(series.values) - 1
    tally.count, value, size = place + 1, value_at(series, place), place + 1 - LAGS
    for kind in range(len(FILTERS) if size > 0 else 0):
        error, line = filtered(series, kind, place), series.lines[kind]
        deviation = error - line[0]
        line[0] += deviation / size
        line[1] += deviation * (error - line[0])
        line[2] += deviation * (size - 1) / 2
        for column, more in enumerate((error, error * place)):
            before = series.sums[kind, (place - 1) & mask, column] if size > 1 else 0.0
            series.sums[kind, place & mask, column] = before + more
    for index, follower in enumerate(series.followers):
        rate, error = max(_SMOOTHING[index], 2 / (place + 2)), value - follower[0] - follower[1]
        follower[2] += error**2 * (size > 0)
        follower[0] += follower[1] + rate * (2 - rate) * error
        follower[1] += rate**2 * error
    if size > 0:
        for degree in range(DEGREES):
            row[degree] = row[degree - 1] * place if degree else 1.0
        row[DEGREES] = value
        absorb(series.curve, row)


@inlined
def restart(series: Series, place: int, row: Array) -> None:
    """Begin a regime at one of this one's places."""
    tally = series.tally[0]
    count, tally.start = tally.count - place, tally.start + place
    tally.count, tally.origin = 0, series.values[tally.start & (len(series.values) - 1)]
    for sums in series.lines, series.curve, series.followers:
        for own in sums:
            for index in range(len(own)):
                own[index] = 0.0
    for _ in range(count):
        extend(series, row)


@inlined
def spread_of_places(size: float) -> float:
    return size * (size**2 - 1) / 12


@inlined
def errors_of(series: Series, kind: int, slopes: bool) -> float:
    line, size = series.lines[kind], series.tally[0].count - LAGS
    return line[1] - slopes * line[2] ** 2 / max(spread_of_places(size), 1.0)


@inlined
def penalty(size: float, kind: int, slopes: bool) -> float:
    """In nats: each coefficient's, and the prior's against all but a level in white noise."""
    return slopes * (math.log(size) / 2 + 1) + 1.5 * (kind != WHITE)


@inlined
def best_smooth(series: Series, floor: float) -> float:
    """The log evidence for the best of the accounts that are smooth curves."""
    size, best = series.tally[0].count - LAGS, -math.inf
    errors = series.curve[DEGREES, DEGREES] ** 2
    for degree in range(DEGREES - 1, 1, -1):
        if size > 2 * degree + 2:
            fit = -(size - 1) / 2 * math.log(errors + floor)
            best = max(best, fit - degree * (math.log(size) / 2 + 0.5))
        errors += series.curve[degree, DEGREES] ** 2
    for follower in series.followers:
        best = max(best, -(size - 1) / 2 * math.log(follower[2] + floor))
    return best
