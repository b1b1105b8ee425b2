"""What AutoNB takes from its error on a record, and how it takes a record back."""

from typing import Any

import numpy as np

from bayes_stream.compiled import Array, inlined
from bayes_stream.features.bag import Bag, indices_in
from bayes_stream.features.packed import NUMBER, PAIR
from bayes_stream.instructions import on_stack
from bayes_stream.models.elementary import dot, sum_of
from bayes_stream.models.naive_bayes.auto.sample import ERRORS_KEPT
from bayes_stream.models.naive_bayes.auto.scores import Sums, standardised
from bayes_stream.models.naive_bayes.moments import (
    SCATTER,
    WEIGHT,
    observe,
    observe_numbers,
    pooled,
)
from bayes_stream.models.naive_bayes.table.layout import (
    IGNORE,
    MAX_CLASSES,
    Table,
    find_cell,
    is_dense,
)

LEAST_ERROR = 0.02  # smaller errors on words and numbers are not recorded
BIAS_RATE = 0.02
RECENT_FADING, LATEST_FADING, MOMENT_FADING = 0.998, 0.9, 0.8
# The error needed to bring new pairs, in an empty table and in a full one. No error is over 1, so
# pairs alone never force an eviction.
_ERROR_FOR_PAIRS = (0.2, 1.1)


@inlined
def learn_bias(bias: Array, chances: Array, label: int, weight: float, errors: Array) -> None:
    """Also sets `errors`: the label, less the probability that each class was given."""
    for other in range(len(chances)):
        error = (other == label) - chances[other]
        errors[other] = error if abs(error) >= LEAST_ERROR else 0.0
        bias[other] += BIAS_RATE * min(weight, 1.0) * error


@inlined
def add_errors(table: Table, bag: Bag, groups: Array, errors: Array, weight: float) -> None:
    """To each word, for the classes that have had it. A negative weight takes them away."""
    surprise = weight * dot(errors, errors)
    if surprise == 0:
        return
    mistaken, mistakes = on_stack(MAX_CLASSES, np.uint16, len(errors)), 0
    for label in range(len(errors)):
        mistaken[mistakes] = label
        mistakes += errors[label] != 0
    for place in indices_in(groups):
        feature = bag.features[bag.order[place]]
        if feature.row < 0:
            continue
        word, amount = table.words[np.uint64(feature.row)], weight * feature.value
        word.surprise = max(word.surprise + surprise * feature.value**2, 1e-30)
        first, dense = np.uint64(word.first_cell), is_dense(table, word)
        for index in range(np.uint64(mistakes if dense else word.classes)):
            cell = first + (np.uint64(mistaken[index]) if dense else index)
            label = mistaken[index] if dense else table.labels[cell]
            table.extras[cell] += amount * errors[label] * (table.counts[cell] > 0)


@inlined
def learn_slopes(moments: Array, sums: Sums, groups: Array, errors: Array, weight: float) -> None:
    for group in groups:
        if group.kind == NUMBER:
            deviation = standardised(group.number, *pooled(moments[group.field]))
            for label in range(len(errors)):
                sums.slopes[group.field, label] += weight * errors[label] * deviation
                sums.slope_squares[group.field, label] += weight * (errors[label] * deviation) ** 2


@inlined
def follow(sums: Sums, groups: Array, label: int, weight: float) -> None:
    """Keep up the sums that only a time series is scored by."""
    for other in range(len(sums.recent_labels)):
        sums.recent_labels[other] *= RECENT_FADING
        sums.latest_labels[other] *= LATEST_FADING
    sums.recent_labels[label] += weight
    sums.latest_labels[label] += weight
    for group in groups:
        if group.kind == NUMBER:
            moment = sums.latest_moments[group.field, label]
            moment[WEIGHT] *= MOMENT_FADING
            moment[SCATTER] *= MOMENT_FADING
            observe(moment, group.number, weight)


@inlined
def store_errors(record: Any, errors: Array) -> None:
    """Keep the largest with a sampled record. They are taken out of `errors`."""
    for place in range(ERRORS_KEPT):
        worst = 0
        for label in range(len(errors)):
            worst = label if abs(errors[label]) > abs(errors[worst]) else worst
        record.mistaken[place], record.errors[place], errors[worst] = worst, errors[worst], 0.0


@inlined
def load_errors(record: Any, errors: Array) -> None:
    for label in range(len(errors)):
        errors[label] = 0.0
    for place in range(ERRORS_KEPT):
        errors[record.mistaken[place]] += record.errors[place]


@inlined
def has_others(table: Table, label: int) -> bool:
    """Whether there is another class to tell this one from."""
    return sum_of(table.class_weights) > table.class_weights[label]


@inlined
def shift_counts(
    table: Table, moments: Array, bag: Bag, groups: Array, label: int, weight: float
) -> None:
    """Take a sampled record out of the counts for a moment, or put it back."""
    table.class_weights[label] += weight
    observe_numbers(moments, groups, label, weight)
    for group in groups:
        for index in range(group.first, group.stop):
            feature = bag.features[index]
            word, amount = table.words[np.uint64(feature.row)], weight * feature.value
            cell = find_cell(table, word, label)
            if cell >= 0:
                table.counts[cell] += amount
                table.totals[group.field, label] += amount * word.used
                word.total += amount


@inlined
def ration_pairs(table: Table, bag: Bag, groups: Array, error: float) -> None:
    """Most pairs are never seen again, so only a record that surprised us may add new ones."""
    tally, (least, most) = table.tally[0], _ERROR_FOR_PAIRS
    if error < least + (most - least) * tally.words / tally.max_words:
        for group in groups:
            for index in range(group.first, group.stop if group.kind == PAIR else group.first):
                bag.features[index].value *= bag.features[index].row >= 0


@inlined
def was_learnt(table: Table, bag: Bag, groups: Array, label: int) -> bool:
    """Evidence that began as a rival lacks the records from before it, and must not lose others."""
    tally = table.tally[0]
    for group in groups:
        for feature in bag.features[group.first : group.stop]:
            found = find_cell(table, table.words[feature.row], label) if feature.row >= 0 else -1
            may_be_lost = tally.evicted > 0 or (feature.row < 0 and tally.new_text == IGNORE)
            if group.kind != PAIR and not may_be_lost and (found < 0 or table.counts[found] == 0):
                return False
    return True


@inlined
def unlearn_errors(table: Table, features: Array, label: int, weight: float) -> None:
    """The error made on a record is not kept, so it leaves in proportion to its count."""
    for feature in features:
        found = find_cell(table, table.words[feature.row], label) if feature.row >= 0 else -1
        if found >= 0 and table.counts[found] > 0:
            table.extras[found] *= max(1 + weight * feature.value / table.counts[found], 0.0)
