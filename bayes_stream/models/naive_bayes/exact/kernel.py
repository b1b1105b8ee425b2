"""The kernel of the exact naive Bayes variants.

A word's likelihood under a class is written as its likelihood at a count of zero times a ratio,
so only the non-zero counts are visited. Ratios are multiplied up and logged only when the product
might overflow.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from bayes_stream.compiled import Array, fixed_kernel, flag, fused, inlined, kernel, signed
from bayes_stream.features.bag import ALL_PAIRS, Bag, indices_in
from bayes_stream.features.packed import NUMBER
from bayes_stream.instructions import on_stack
from bayes_stream.models.elementary import log, softmax, sum_of
from bayes_stream.models.naive_bayes.ahead import fill_for
from bayes_stream.models.naive_bayes.exact.learnt import open_shelf, widen
from bayes_stream.models.naive_bayes.exact.presence import (
    Presence,
    has_room,
    make_room,
    sum_absent,
    tally_counts,
)
from bayes_stream.models.naive_bayes.moments import MEAN, SCATTER, WEIGHT, observe_numbers, pooled
from bayes_stream.models.naive_bayes.table import room
from bayes_stream.models.naive_bayes.table.layout import (
    MAX_CLASSES,
    Table,
    cells_of,
    is_known,
    word_for,
)
from bayes_stream.models.naive_bayes.table.lookup import look_up
from bayes_stream.models.naive_bayes.table.updates import count_features, count_label

MULTINOMIAL, COMPLEMENT, BERNOULLI = range(3)
# No smoothing is the limit as alpha vanishes. A record that is impossible under every class then
# goes to those with the fewest impossible words, not to NaN.
VANISHING_ALPHA = 1e-120
_IMPOSSIBLE = 1e-100
_LARGEST_LOG = 700.0
_TOGETHER = 4  # words in one pass over the classes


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
def _ratio_at(
    variant: int, table: Table, feature: Any, place: int, label: int, alpha: float
) -> float:
    """For the cell at a place in the run of a feature's word."""
    count = table.counts[feature.first_cell + place]
    return _ratio(
        variant, count, table.words[np.uint64(feature.row)].total, table.class_weights[label], alpha
    )


@inlined
def _score_with_logs(variant: int, table: Table, feature: Any, alpha: float, scores: Array) -> None:
    """For a word that a product cannot take: with pseudo-counts, or a count other than one."""
    word, scale = table.words[feature.row], table.tally[0].scale
    for cell in cells_of(word):
        label, count = table.labels[cell], table.counts[cell] + table.extras[cell] * scale
        ratio = _ratio(variant, count, word.total, table.class_weights[label], alpha)
        scores[label] += feature.value * log(ratio)


@fused
def _score_product(
    variant: int, table: Table, bag: Bag, common: Array, rest: Array, alpha: float, scores: Array
) -> None:
    """Add the log of the product of some features' ratios, which must not overflow."""
    product, classes = on_stack(MAX_CLASSES, np.float64, len(scores)), np.uint64(len(scores))
    for label in range(classes):
        product[label] = 1.0
    together = len(common) - len(common) % _TOGETHER
    for first in range(0, together, _TOGETHER):
        for label in range(classes):
            for member in range(_TOGETHER):
                feature = bag.features[common[np.uint64(first + member)]]
                product[label] *= _ratio_at(variant, table, feature, label, label, alpha)
    for index in common[together:]:
        feature = bag.features[index]
        for label in range(classes):
            product[label] *= _ratio_at(variant, table, feature, label, label, alpha)
    for index in rest:
        feature = bag.features[index]
        word, known = word_for(table, feature), is_known(table, feature)
        if known & (word.pinned | (feature.value != 1)):
            _score_with_logs(variant, table, feature, alpha, scores)
            continue
        for place in range(np.uint64(word.classes * known)):
            whose = table.labels[word.first_cell + place]
            product[whose] *= _ratio_at(variant, table, feature, place, whose, alpha)
    for label in range(classes):
        scores[label] += log(product[label])


@inlined
def _score_ratios(rule: Rule, table: Table, bag: Bag, group: Any, scores: Array) -> None:
    alpha, variant = rule.alpha * table.tally[0].scale, rule.variant
    largest_log = log(2 + sum_of(table.totals[group.field]) / alpha) * (1 + (variant == BERNOULLI))
    factors, middle = max(int(_LARGEST_LOG / largest_log), 1), signed(group.middle)
    factors -= factors % _TOGETHER * (factors > _TOGETHER)
    for start in range(signed(group.first), signed(group.stop), factors):
        stop = min(start + factors, signed(group.stop))
        common, rest = bag.order[start : min(middle, stop)], bag.order[max(middle, start) : stop]
        if variant == MULTINOMIAL:  # named, so that its loops are compiled on their own
            _score_product(signed(MULTINOMIAL), table, bag, common, rest, alpha, scores)
        else:
            _score_product(variant, table, bag, common, rest, alpha, scores)


@inlined
def _words_scored(rule: Rule, table: Table, bag: Bag, group: Any) -> float:
    words = np.float64(group.middle - group.first)
    smooth = rule.smooth_unseen and table.sizes[group.field] > 0
    for place in range(group.middle, group.stop):
        feature = bag.features[bag.order[place]]
        unseen = (feature.row < 0) | word_for(table, feature).used
        words += feature.value * (is_known(table, feature) | (smooth & unseen))
    return words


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
def read_counts(rule: Rule, table: Table, bag: Bag, groups: Array) -> float:
    """Look a record up as this variant counts it. Returns the share of it that is unseen."""
    if rule.variant == BERNOULLI:
        for index in indices_in(groups):
            bag.features[index].value = 1.0
    return look_up(table, bag, groups, flag(False))


@kernel
def log_joint(
    rule: Rule,
    table: Table,
    moments: Array,
    presence: Presence,
    bag: Bag,
    groups: Array,
    scores: Array,
) -> None:
    """log P(class) + log P(record | class), once its counts have been read."""
    _score_prior(rule, table, scores)
    if rule.variant == BERNOULLI:
        _score_absence(rule, table, presence, scores)
    floor = -1.0
    for group in groups:
        if group.field >= len(table.sizes):
            continue
        if group.kind == NUMBER:
            floor = floor if floor >= 0 else rule.var_smoothing * _widest_variance(moments)
            _score_number(moments[group.field], group.number, floor, scores)
            continue
        words = _words_scored(rule, table, bag, group)
        if words:
            _score_ratios(rule, table, bag, group, scores)
            _score_at_zero(rule, table, group.field, words, scores)


@inlined
def _learn(
    rule: Rule,
    table: Table,
    moments: Array,
    presence: Presence,
    bag: Bag,
    groups: Array,
    step: Any,
) -> None:
    label, weight = step.label, count_label(table, step.label, step.weight)
    features = bag.features[: len(indices_in(groups))]
    if rule.variant == BERNOULLI:
        tally_counts(presence, table, features, label, signed(-1))
    count_features(table, bag, groups, label, weight)
    observe_numbers(moments, groups, label, weight)
    if rule.variant == BERNOULLI:
        tally_counts(presence, table, features, label, signed(1))
        fading = table.tally[0].growth > 1
        first, stop = (0, len(presence.sizes)) if fading else (label, label + 1)
        sum_absent(presence, table, rule.alpha, first, stop)


@fixed_kernel
def predict_and_learn(
    turns: Array,
    settings: Any,
    has_priors: bool,
    bag: Bag,
    data: bytes,
    parts: Array,
    ready: Array,
    steps: Array,
    prepared: int,
    posteriors: Array,
) -> None:
    """See `Evidence.take_turns`. With no rows of posteriors to fill, it only learns.

    `settings` are the first fields of a `Rule`. If it `has_priors`, Python adds each new class.
    """
    taken = 0
    while taken < len(turns):  # a turn is taken up again each time that its shelf grows
        turn, taken = turns[taken], taken + 1
        table, moments, presence, log_prior, pseudo_totals = open_shelf(turn.shelf)
        variant, alpha, var_smoothing, smooth_unseen, learn_prior = settings
        rule = Rule(
            variant, alpha, var_smoothing, smooth_unseen, learn_prior, log_prior, pseudo_totals
        )
        classes = len(table.class_weights)
        scores = on_stack(MAX_CLASSES, np.float64, classes)
        chances = on_stack(MAX_CLASSES, np.float64, classes)
        least = _IMPOSSIBLE if rule.alpha == VANISHING_ALPHA else 0.0
        # The others' likelihoods are linear in the counts: repeats cost less to score than to find.
        pairs, distinct = signed(ALL_PAIRS), rule.variant == BERNOULLI
        for index in range(turn.next, turn.stop):
            step, turn.next = steps[index], index + 1
            groups = bag.groups[: fill_for(bag, data, parts, ready, step, pairs, distinct)]
            unseen = read_counts(rule, table, bag, groups)
            if index != prepared and len(posteriors):
                step.unseen = unseen
                log_joint(rule, table, moments, presence, bag, groups, scores)
                softmax(scores, chances)
                for label in range(classes):
                    if table.class_weights[label] > 0:
                        posteriors[index, label] = (
                            chances[label] if chances[label] >= least else 0.0
                        )
            if step.weight == 0:
                continue
            is_new, features = step.label >= classes, signed(len(indices_in(groups)))
            if index != prepared and (room.needs_upkeep(table, groups) or (is_new and has_priors)):
                turn.next = index
                break
            if not room.has_room(table, step.label):
                room.make_room(turn.shelf, table)
                widen(turn.shelf, len(table.sizes), max(classes, step.label + 1))
                turn.next, prepared, taken = index, index, taken - 1
                break
            if rule.variant == BERNOULLI and not has_room(presence, step.label, features):
                make_room(turn.shelf, presence, step.label, features)
                turn.next, prepared, taken = index, index, taken - 1
                break
            _learn(rule, table, moments, presence, bag, groups, step)
