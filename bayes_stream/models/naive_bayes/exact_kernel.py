"""The kernel of the exact naive Bayes variants.

A word's likelihood under a class is written as its likelihood at a count of zero times a ratio,
so only the non-zero counts are visited. Ratios are multiplied up and logged only when the product
might overflow.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from bayes_stream.compiled import Array, fixed_kernel, fused, inlined, kernel, signed
from bayes_stream.features.bag import ALL_PAIRS, Bag, ends_field, fill_bag
from bayes_stream.features.fields import NUMBER
from bayes_stream.instructions import on_stack
from bayes_stream.models.elementary import log, softmax, sum_of
from bayes_stream.models.naive_bayes.moments import MEAN, SCATTER, WEIGHT, observe_numbers, pooled
from bayes_stream.models.naive_bayes.presence import Presence, sum_absent, tally_counts
from bayes_stream.models.naive_bayes.table import (
    MAX_CLASSES,
    Table,
    cells_of,
    count_features,
    count_label,
    is_dense,
    is_ready,
    look_up,
)

MULTINOMIAL, COMPLEMENT, BERNOULLI = range(3)
# No smoothing is the limit as alpha vanishes. A record that is impossible under every class then
# goes to those with the fewest impossible words, not to NaN.
VANISHING_ALPHA = 1e-120
_IMPOSSIBLE = 1e-100
_REPEATS = 8  # of a word, which are queued without counting
_LARGEST_LOG = 700.0
_QUEUED, _GROUP = 256, 4  # words in one product, and in one pass over the classes


class Rule(NamedTuple):
    variant: int
    alpha: float
    var_smoothing: float
    smooth_unseen: bool
    learn_prior: bool
    log_prior: Array  # by class, unless it is learnt
    pseudo_totals: Array  # by field and class


@fused
def _ratio(variant: int, count: float, total: float, records: float, alpha: float) -> float:
    """`total` is the word's count in all classes, and `records` the weight of this class."""
    if variant == MULTINOMIAL:
        return 1 + count * (1 / alpha)
    if variant == COMPLEMENT:
        return (total + alpha) / (max(total - count, 0.0) + alpha)
    return (1 + count * (1 / alpha)) * (records + alpha) / (max(records - count, 0.0) + alpha)


@inlined
def _multiply(
    variant: int, table: Table, row: int, place: int, label: int, alpha: float, product: Array
) -> None:
    """By the ratio of the cell at a place in a word's run."""
    word = table.words[row]
    count, records = table.counts[word.first_cell + place], table.class_weights[label]
    product[label] *= _ratio(variant, count, word.total, records, alpha)


@inlined
def _score_rows(
    variant: int, table: Table, dense: Array, sparse: Array, alpha: float, scores: Array
) -> None:
    """Add the log of the product of some words' ratios, which must not overflow."""
    product, classes = on_stack(MAX_CLASSES, np.float64, len(scores)), np.uint64(len(scores))
    for label in range(classes):
        product[label] = 1.0
    grouped = len(dense) - len(dense) % _GROUP
    for first in range(0, grouped, _GROUP):
        for label in range(classes):
            for member in range(_GROUP):
                row = dense[np.uint64(first + member)]
                _multiply(variant, table, row, label, label, alpha, product)
    for row in dense[grouped:]:
        for label in range(classes):
            _multiply(variant, table, row, label, label, alpha, product)
    for row in sparse:
        word = table.words[row]
        for place in range(np.uint64(word.classes)):
            label = table.labels[word.first_cell + place]
            _multiply(variant, table, row, place, label, alpha, product)
    for label in range(classes):
        scores[label] += log(product[label])


@inlined
def _score_word(variant: int, table: Table, feature: Any, alpha: float, scores: Array) -> None:
    """For a word that the products cannot take: with pseudo-counts, or an awkward count."""
    word, scale = table.words[feature.row], table.tally[0].scale
    for cell in cells_of(word):
        label, count = table.labels[cell], table.counts[cell] + table.extras[cell] * scale
        ratio = _ratio(variant, count, word.total, table.class_weights[label], alpha)
        scores[label] += feature.value * log(ratio)


@inlined
def _safe_factors(variant: int, table: Table, features: Array, alpha: float) -> int:
    """How many of these words' ratios can be multiplied without overflow."""
    most = 0.0
    for feature in features:
        if feature.known:
            most = max(most, table.words[np.uint64(feature.row)].total)
    largest_log = math.log1p(most / alpha) * (2 if variant == BERNOULLI else 1)
    return int(min(_LARGEST_LOG / largest_log, _QUEUED - _REPEATS))


@inlined
def _enqueue(queue: Array, size: int, row: int, repeats: int) -> None:
    for member in range(_REPEATS):  # nearly always enough, so the next loop is predicted
        queue[np.uint64(size + member)] = row
    for member in range(_REPEATS, repeats):
        queue[np.uint64(size + member)] = row


@inlined
def _score_ratios(variant: int, table: Table, features: Array, alpha: float, scores: Array) -> None:
    """Words are sorted into dense and sparse ones without a branch, and scored by the batch."""
    dense = on_stack(_QUEUED, np.uint32, _QUEUED)
    sparse = on_stack(_QUEUED, np.uint32, _QUEUED)
    room, index = _safe_factors(variant, table, features, alpha), 0
    while index < len(features):
        denses = sparses = 0
        for feature in features[index:]:
            if feature.known:
                word, repeats = table.words[np.uint64(feature.row)], int(feature.value)
                if repeats != feature.value or repeats > room or word.pinned:
                    _score_word(variant, table, feature, alpha, scores)
                elif denses + sparses + repeats > room:
                    break
                else:
                    as_dense = repeats * is_dense(table, word)
                    _enqueue(dense, denses, feature.row, as_dense)
                    _enqueue(sparse, sparses, feature.row, repeats - as_dense)
                    denses, sparses = denses + as_dense, sparses + repeats - as_dense
            index += 1
        if variant == MULTINOMIAL:  # named, so that its loops are compiled on their own
            _score_rows(signed(MULTINOMIAL), table, dense[:denses], sparse[:sparses], alpha, scores)
        else:
            _score_rows(variant, table, dense[:denses], sparse[:sparses], alpha, scores)


@inlined
def _score_at_zero(rule: Rule, table: Table, field: int, words: float, scores: Array) -> None:
    """Score so many words of a field as if all their counts were zero."""
    unit, totals, pseudo = 1 / table.tally[0].scale, table.totals[field], rule.pseudo_totals[field]
    smoothing = rule.alpha * table.sizes[field]
    if rule.variant == MULTINOMIAL:
        for label in range(len(scores)):
            total = totals[label] * unit + pseudo[label] + smoothing
            scores[label] -= words * log(total * (1 / rule.alpha))
    elif rule.variant == COMPLEMENT:
        everything = sum_of(totals)
        for label in range(len(scores)):
            scores[label] += words * log(max(everything - totals[label], 0.0) * unit + smoothing)
    else:
        for label in range(len(scores)):
            scores[label] -= words * log(1 + table.class_weights[label] * unit / rule.alpha)


@inlined
def _score_absence(rule: Rule, table: Table, presence: Presence, scores: Array) -> None:
    alpha, words = rule.alpha * table.tally[0].scale, sum_of(table.sizes)
    for label in range(len(scores)):
        at_zero = math.log1p(alpha / (table.class_weights[label] + alpha))
        scores[label] += presence.absent[label] - words * at_zero


@inlined
def _widest_variance(moments: Array) -> float:
    widest = 0.0
    for field in range(len(moments)):
        widest = max(widest, pooled(moments[field])[1])
    return widest


@inlined
def _score_number(by_class: Array, value: float, floor: float, scores: Array) -> None:
    overall_mean, overall_variance = pooled(by_class)
    if overall_variance == 0:  # a constant tells nothing, and would drown the rest in rounding
        return
    for label in range(len(scores)):
        mean, variance = overall_mean, overall_variance  # for a class that never had this field
        if by_class[label, WEIGHT] > 0:
            mean = by_class[label, MEAN]
            variance = by_class[label, SCATTER] / by_class[label, WEIGHT]
        variance = max(variance + floor, overall_variance * _IMPOSSIBLE, 1e-300)
        distance = min((value - mean) ** 2 / variance, 1e290)
        scores[label] -= 0.5 * (log(2 * math.pi * variance) + distance)


@inlined
def _score_prior(rule: Rule, table: Table, scores: Array) -> None:
    weights = table.class_weights
    unit = 1 / sum_of(weights)
    for label in range(len(scores)):
        prior = log(weights[label] * unit) if rule.learn_prior else rule.log_prior[label]
        scores[label] = prior if weights[label] > 0 else -np.inf


@kernel
def log_joint(
    rule: Rule,
    table: Table,
    moments: Array,
    presence: Presence,
    features: Array,
    scores: Array,
) -> None:
    """log P(class) + log P(features | class), for features that have been looked up."""
    _score_prior(rule, table, scores)
    if rule.variant == BERNOULLI:
        _score_absence(rule, table, presence, scores)
        for feature in features:
            feature.value = 1.0
    _score_ratios(rule.variant, table, features, rule.alpha * table.tally[0].scale, scores)
    words, floor = 0.0, -1.0
    for index, feature in enumerate(features):
        field = signed(feature.field)
        if field >= len(table.sizes):
            continue
        if feature.kind == NUMBER:
            floor = floor if floor >= 0 else rule.var_smoothing * _widest_variance(moments)
            _score_number(moments[field], feature.value, floor, scores)
        elif feature.known or (
            rule.smooth_unseen and table.sizes[field] > 0 and _is_unseen(table, feature)
        ):
            words += feature.value
        if ends_field(features, index) and words:
            _score_at_zero(rule, table, field, words, scores)
            words = 0.0


@inlined
def _is_unseen(table: Table, feature: Any) -> bool:
    return feature.row < 0 or table.words[feature.row].used


@inlined
def _learn(
    rule: Rule,
    table: Table,
    moments: Array,
    presence: Presence,
    features: Array,
    text: Array,
    step: Any,
) -> None:
    label, weight = step.label, count_label(table, step.label, step.weight)
    if rule.variant == BERNOULLI:
        for feature in features:
            feature.value = 1.0
        tally_counts(presence, table, features, label, signed(-1))
    count_features(table, features, text, label, weight)
    observe_numbers(moments, features, label, weight)
    if rule.variant == BERNOULLI:
        tally_counts(presence, table, features, label, signed(1))
        fading = table.tally[0].growth > 1
        first, stop = (0, len(presence.sizes)) if fading else (label, label + 1)
        sum_absent(presence, table, rule.alpha, first, stop)


@fixed_kernel
def predict_and_learn(
    rule: Rule,
    table: Table,
    moments: Array,
    presence: Presence,
    bag: Bag,
    data: bytes,
    parts: Array,
    steps: Array,
    start: int,
    stop: int,
    prepared: int,
    posteriors: Array,
) -> int:
    """See `Evidence.run`. With no rows of posteriors to fill, it only learns."""
    classes = len(table.class_weights)
    scores = on_stack(MAX_CLASSES, np.float64, classes)
    chances = on_stack(MAX_CLASSES, np.float64, classes)
    least = _IMPOSSIBLE if rule.alpha == VANISHING_ALPHA else 0.0
    for index in range(start, stop):
        step, first = steps[index], steps[index - 1].end if index else 0
        features = bag.features[: fill_bag(bag, data, parts, first, step.end, signed(ALL_PAIRS))]
        unseen = look_up(table, features)
        if index != prepared and len(posteriors):
            step.unseen = unseen
            log_joint(rule, table, moments, presence, features, scores)
            softmax(scores, chances)
            for label in range(classes):
                if table.class_weights[label] > 0:
                    posteriors[index, label] = chances[label] if chances[label] >= least else 0.0
        if step.weight == 0:
            continue
        if index != prepared and not (
            is_ready(table, features, step.label)
            and (
                rule.variant != BERNOULLI
                or presence.sizes[step.label] + len(features) <= presence.levels.shape[1]
            )
        ):
            return index
        _learn(rule, table, moments, presence, features, bag.text, step)
    return stop
