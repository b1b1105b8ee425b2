"""The scores that AutoNB gives each class, and their place in its blend.

In the formulas, v is a word's weight in the record, n its count in the class, N its count in all
classes, T the class's count of all the field's words, and V the number of those words.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from bayes_stream.compiled import ONE, Array, fused, inlined, kernel, signed
from bayes_stream.features.bag import Bag
from bayes_stream.features.packed import BIN, CATEGORY, NUMBER, PAIR, TEXT
from bayes_stream.instructions import on_stack, prefetch
from bayes_stream.models.elementary import log, rough_log, sum_of
from bayes_stream.models.naive_bayes.moments import MEAN, SCATTER, WEIGHT, pooled
from bayes_stream.models.naive_bayes.table.layout import (
    MAX_CLASSES,
    Table,
    cells_of,
    is_dense,
    is_known,
    word_for,
)

NO_FIELD = -1  # the kind, and the row of `places`, of the scores that come from labels alone


class Score(NamedTuple):
    name: str
    first_weights: Mapping[int, float]  # for each kind of field that has this score
    separate: bool  # whether each category or number has a weight of its own, as each text has
    recent: bool  # whether it looks at the last few labels, so is for time series only


SCORES: list[Score] = []


def _score(name: str, first_weights: Mapping[int, float], **traits: bool) -> int:
    SCORES.append(Score(name, first_weights, **{"separate": False, "recent": False} | traits))
    return len(SCORES) - 1


# log(the class's labels + 0.1)
PRIOR = _score("prior", {NO_FIELD: 0.3})
# The class's errors, summed over all lessons
BIAS = _score("bias", {NO_FIELD: 0.0})
# As the prior, with labels that fade over about 500 others, and over about 10
RECENT_PRIOR = _score("recent_prior", {NO_FIELD: 0.0}, recent=True)
LATEST_PRIOR = _score("latest_prior", {NO_FIELD: 0.0}, recent=True)
# Σ v (log(1 + n / ALPHA) - log(1 + T / (ALPHA V))): the multinomial log-likelihood
LIKELIHOOD = _score("likelihood", {TEXT: 0.4, PAIR: 0.0, CATEGORY: 0.2, BIN: 0.0}, separate=True)
# Σ v n / (N + PRIOR_COUNT): the class's share of each word
SHARE = _score("share", {TEXT: 4.0, PAIR: 1.0, CATEGORY: 0.0, BIN: 0.0})
# Σ v (the class's errors on the word) / √(the word's squared errors + PRIOR_SURPRISE)
ERRORS = _score("errors", {TEXT: 2.0, PAIR: 1.0, CATEGORY: 0.3, BIN: 0.1})
# Σ v T / (T of all classes): the share that a word would have if it told nothing
SIZE = _score("size", {TEXT: -3.0, PAIR: 0.0, CATEGORY: 0.0, BIN: 0.0})
# The log density of Student's t about the class's mean, over all its records or the last few
DENSITY = _score("density", {NUMBER: 0.2}, separate=True)
LATEST_DENSITY = _score("latest_density", {NUMBER: 0.0}, separate=True, recent=True)
# z Σ (error z) / √(Σ (error z)² + 1), for the standardised number z and the class's errors
SLOPE = _score("slope", {NUMBER: 0.1})

ALPHA, PRIOR_COUNT, PRIOR_SURPRISE = 0.02, 0.2, 0.1
TAIL = 8.0  # the t distribution's degrees of freedom
ENOUGH_KNOWN = 0.25  # of one field
_AHEAD = np.uint64(5)  # words; how early their cells are fetched
_single: Any = np.float32
_LOG_COUNTS = np.log1p(np.arange(64.0))


class Sums(NamedTuple):
    """What the scores are made from, besides the table and the moments."""

    bias: Array  # by class
    recent_labels: Array  # by class
    latest_labels: Array  # by class
    latest_moments: Array  # by field and class
    slopes: Array  # by field and class: Σ error z
    slope_squares: Array  # by field and class: Σ (error z)²


@kernel
def weigh(bag: Bag, groups: Array) -> None:
    """Give each word log(1 + count), scaled so that each field has unit length."""
    for group in groups:
        squares = 0.0
        for index in range(group.first, group.stop):
            given = bag.features[index].value
            count = int(min(given, len(_LOG_COUNTS) - 1))
            bag.features[index].value = _LOG_COUNTS[count] if count == given else math.log1p(given)
            squares += bag.features[index].value ** 2
        unit = 4096 / math.sqrt(max(squares, 1e-300))
        for index in range(group.first, group.stop):  # sums of these round numbers are exact
            feature = bag.features[index]
            feature.value = np.ceil(feature.value * unit - 1e-6) * (1 / 4096)


@inlined
def _rates(table: Table, feature: Any, unit: Any) -> tuple[Any, Any, Any, Any]:
    """A word's weight in the record, and what each count and each error adds to a score."""
    word, value = table.words[np.uint64(feature.row)], _single(feature.value)
    per_count = value * unit / (_single(word.total) * unit + _single(PRIOR_COUNT))
    per_error = value * unit / np.sqrt(word.surprise * unit + _single(PRIOR_SURPRISE))
    return value, unit / _single(ALPHA), per_count, per_error


@inlined
def _prefetch_cells(table: Table, feature: Any) -> None:
    """Always as many lines of the cache, since a missed branch would cost more."""
    word = word_for(table, feature)
    for line in range(6):
        prefetch(table.counts, word.first_cell + min(8 * line, signed(word.classes)))
    for line in range(4):
        prefetch(table.extras, word.first_cell + min(16 * line, signed(word.classes)))


@fused
def _add_cell(
    table: Table, cell: Any, label: Any, rates: Any, likelihood: Array, share: Array, errors: Array
) -> None:
    (value, smoothed, per_count, per_error), count = rates, _single(table.counts[cell])
    likelihood[label] += value * rough_log(_single(1) + count * smoothed)
    share[label] += per_count * count
    errors[label] += per_error * table.extras[cell]


@fused
def _score_counted(table: Table, bag: Bag, group: Any, places: Array, scores: Array) -> float:
    """Words or categories; returns Σ v² of the known ones. Single precision is ample."""
    field, classes, mass, known = group.field, scores.shape[1], 0.0, 0.0
    likelihood = on_stack(MAX_CLASSES, np.float32, classes)
    share = on_stack(MAX_CLASSES, np.float32, classes)
    errors = on_stack(MAX_CLASSES, np.float32, classes)
    for label in range(classes):
        likelihood[label] = share[label] = errors[label] = 0.0
    unit = _single(1 / table.tally[0].scale)
    for place in range(group.first, group.stop):
        _prefetch_cells(table, bag.features[bag.order[min(place + _AHEAD, group.stop - ONE)]])
        feature = bag.features[bag.order[place]]
        if not is_known(table, feature):
            continue
        word = table.words[np.uint64(feature.row)]
        mass, known = mass + feature.value, known + feature.value**2
        rates, first = _rates(table, feature, unit), np.uint64(word.first_cell)
        if is_dense(table, word):  # apart, so that its loop uses vector instructions
            for label in range(np.uint64(classes)):
                _add_cell(table, first + label, label, rates, likelihood, share, errors)
        else:
            for cell in cells_of(word):
                _add_cell(
                    table, cell, np.uint64(table.labels[cell]), rates, likelihood, share, errors
                )
    if mass == 0:
        return 0.0
    totals, slope = table.totals[field], 1 / (ALPHA * table.sizes[field] * table.tally[0].scale)
    per_total = mass / max(sum_of(totals), 1e-300)
    for label in range(classes):
        at_zero = mass * rough_log(1 + totals[label] * slope)
        scores[places[LIKELIHOOD], label] += likelihood[label] - at_zero
        scores[places[SHARE], label] += share[label]
        scores[places[ERRORS], label] += errors[label]
        scores[places[SIZE], label] += per_total * totals[label]
    return known


@inlined
def _log_density(moment: Array, unit: float, value: float, mean: float, variance: float) -> float:
    """Under a class's moment, drawn a little towards the overall mean and variance."""
    weight = moment[WEIGHT] * unit
    centre = moment[MEAN] + (mean - moment[MEAN]) * (0.01 / (weight + 0.01))
    spread = (moment[SCATTER] * unit / variance + 1 / (1 + weight) ** 2) / (weight + 1)
    spread = max(spread, 1e-4)
    distance = min((value - centre) ** 2 / variance / spread, 1e12)
    return -0.5 * (log(spread) + (TAIL + 1) * log(1 + distance / TAIL))


@inlined
def standardised(value: float, mean: float, variance: float) -> float:
    return min(max((value - mean) / math.sqrt(variance), -4.0), 4.0) if variance else 0.0


@inlined
def _score_number(
    moments: Array, sums: Sums, unit: float, group: Any, places: Array, scores: Array
) -> float:
    """Returns 1, or 0 if the field has never varied."""
    field, value = group.field, group.number
    mean, variance = pooled(moments[field])
    if variance == 0:
        return 0.0
    deviation = standardised(value, mean, variance)
    for label in range(scores.shape[1]):
        slope = sums.slopes[field, label] / math.sqrt(sums.slope_squares[field, label] + 1)
        scores[places[SLOPE], label] += slope * deviation
        density = _log_density(moments[field, label], unit, value, mean, variance)
        scores[places[DENSITY], label] += density
        if places[LATEST_DENSITY]:
            density = _log_density(sums.latest_moments[field, label], 1.0, value, mean, variance)
            scores[places[LATEST_DENSITY], label] += density
    return 1.0


@inlined
def is_time_series(places: Array) -> bool:
    return places[NO_FIELD, RECENT_PRIOR] > 0


@inlined
def _score_labels(table: Table, sums: Sums, known: float, places: Array, scores: Array) -> None:
    """The first two correct the other scores, so they count as far as there are any."""
    unit = 1 / table.tally[0].scale
    for label in range(scores.shape[1]):
        scores[places[PRIOR], label] = known * rough_log(table.class_weights[label] * unit + 0.1)
        scores[places[BIAS], label] = known * sums.bias[label]
    if places[RECENT_PRIOR]:
        for label in range(scores.shape[1]):
            scores[places[RECENT_PRIOR], label] = rough_log(sums.recent_labels[label] + 0.1)
            scores[places[LATEST_PRIOR], label] = rough_log(sums.latest_labels[label] + 0.1)


@kernel
def fill_scores(
    table: Table, moments: Array, sums: Sums, places: Array, bag: Bag, groups: Array, scores: Array
) -> float:
    """Every score of each class, for a weighed and looked-up record.

    `places` has the row of each field's scores, or zero for one that is not in use. Returns how
    far the record is known, from 0 to 1.
    """
    flat = scores.reshape(-1)
    for index in range(len(flat)):
        flat[index] = 0.0
    known, unit = 0.0, 1 / table.tally[0].scale
    for group in groups:
        if group.field >= len(table.sizes):
            continue
        if group.kind == NUMBER:
            known += _score_number(moments, sums, unit, group, places[group.field], scores)
        else:
            known += _score_counted(table, bag, group, places[group.field], scores)
    known = min(known / ENOUGH_KNOWN, 1.0)
    _score_labels(table, sums, known, places[NO_FIELD], scores)
    return known
