"""The kernel of AutoNB: several scores for each class from one table of counts, then a blend."""

import math
from typing import Any, NamedTuple

import numpy as np

from bayes_stream.compiled import Array, fixed_kernel, flag, fused, inlined, kernel, signed
from bayes_stream.features.bag import Bag, fill_bag, indices_in
from bayes_stream.features.fields import NUMBER, PAIR
from bayes_stream.instructions import on_stack
from bayes_stream.models.elementary import dot, largest, log, rough_log, softmax, sum_of
from bayes_stream.models.naive_bayes.auto.blend import add_blended, update
from bayes_stream.models.naive_bayes.moments import (
    MEAN,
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
    cells_of,
    find_cell,
    is_dense,
    is_known,
    prefetch_run,
    word_for,
)
from bayes_stream.models.naive_bayes.table.lookup import is_ready, look_up
from bayes_stream.models.naive_bayes.table.updates import count_features, count_label

# The scores that do not depend on the record. The first three are also the rows of `habits`.
LATELY, JUST_NOW, BIAS, PRIOR = range(4)
# The scores of a counted field: the multinomial likelihood, the class's share of each word, the
# errors made on each word, and the part of the likelihood that is due to the class's size.
LIKELIHOOD, SHARE, ERRORS, SIZE = range(4)
# The scores of a numeric field: the likelihood over all time and lately, and a slope.
GAUSSIAN, RECENT_GAUSSIAN, SLOPE = range(3)
SLOPE_SUM, SLOPE_SURPRISE = 3, 4  # kept after the recent moment

PAIRS_READ = 40  # a text's opening says most, and pairs would swamp the table of a long one
BLEND_VARIANCE, CALIBRATION_VARIANCE = 1.0, 0.05
ALARM = 20.0  # nats lost to a forecast that ignores the record
_ALPHA = 0.02
_PRIOR_COUNT = 0.2
_PRIOR_SURPRISE = 0.1
_FADING = (0.998, 0.9)  # for LATELY and JUST_NOW, per label
_BIAS_RATE = 0.02
_RECENT_FADING = 0.8
_LEAST_ERROR = 0.02  # smaller errors are not recorded
# The error needed to bring new pairs, in an empty table and in a full one. No error is over 1, so
# pairs alone never force an eviction.
_ERROR_FOR_PAIRS = (0.2, 1.1)
_TAIL = 8.0  # degrees of freedom of the t distribution that stands in for a Gaussian
_ALARM_ALLOWANCE = 0.1
_single: Any = np.float32
_LOG_COUNTS = np.log1p(np.arange(64.0))


class Tuning(NamedTuple):
    """What AutoNB knows besides counts and moments."""

    places: Array  # by field: the row of each of its scores
    blend: Array
    calibration: Array  # a second blend, of three functions of the first one's result
    habits: Array  # by class: two fading counts of labels, and the summed errors
    trends: Array  # by field and class: a fading moment, and a slope
    doubt: Array  # the nats lost lately to a blind forecast, and the step at which that alarmed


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
def _score_habits(table: Table, habits: Array, scores: Array) -> None:
    unit = 1 / table.tally[0].scale
    for label in range(scores.shape[1]):
        scores[LATELY, label] = rough_log(habits[LATELY, label] + 0.1)
        scores[JUST_NOW, label] = rough_log(habits[JUST_NOW, label] + 0.1)
        scores[BIAS, label] = habits[BIAS, label]
        scores[PRIOR, label] = rough_log(table.class_weights[label] * unit + 0.1)


@inlined
def _rates(table: Table, feature: Any, unit: Any) -> tuple[Any, Any, Any]:
    """A word's weight in the record, and what each count and each error adds to a score."""
    word, value = table.words[np.uint64(feature.row)], _single(feature.value)
    per_count = value * unit / (_single(word.total) * unit + _single(_PRIOR_COUNT))
    per_error = value * unit / np.sqrt(word.surprise * unit + _single(_PRIOR_SURPRISE))
    return value, per_count, per_error


@fused
def _score_counted(table: Table, bag: Bag, group: Any, places: Array, scores: Array) -> None:
    """Words or categories. Single precision is ample for a score, and faster."""
    field, classes, mass = group.field, scores.shape[1], 0.0
    likelihood = on_stack(MAX_CLASSES, np.float32, classes)
    share = on_stack(MAX_CLASSES, np.float32, classes)
    errors = on_stack(MAX_CLASSES, np.float32, classes)
    for label in range(classes):
        likelihood[label] = share[label] = errors[label] = 0.0
    unit = _single(1 / table.tally[0].scale)
    for place in range(group.first, group.stop):
        feature = bag.features[bag.order[place]]
        if not is_known(table, feature):
            continue
        word, mass = table.words[np.uint64(feature.row)], mass + feature.value
        value, per_count, per_error = _rates(table, feature, unit)
        first, dense = np.uint64(word.first_cell), is_dense(table, word)
        for cell in cells_of(word):
            whose = cell - first if dense else np.uint64(table.labels[cell])
            count = _single(table.counts[cell])
            likelihood[whose] += value * rough_log(_single(1) + count * (unit / _single(_ALPHA)))
            share[whose] += per_count * count
            errors[whose] += per_error * table.extras[cell]
    if mass == 0:
        return
    totals, slope = table.totals[field], 1 / (_ALPHA * table.sizes[field] * table.tally[0].scale)
    per_total = mass / max(sum_of(totals), 1e-300)
    for label in range(classes):
        at_zero = mass * rough_log(1 + totals[label] * slope)
        scores[places[LIKELIHOOD], label] += likelihood[label] - at_zero
        scores[places[SHARE], label] += share[label]
        scores[places[ERRORS], label] += errors[label]
        scores[places[SIZE], label] += per_total * totals[label]


@inlined
def _log_density(moment: Array, unit: float, value: float, mean: float, variance: float) -> float:
    """Under a class's moment, drawn a little towards the overall mean and variance."""
    weight = moment[WEIGHT] * unit
    centre = moment[MEAN] + (mean - moment[MEAN]) * (0.01 / (weight + 0.01))
    spread = (moment[SCATTER] * unit / variance + 1 / (1 + weight) ** 2) / (weight + 1)
    spread = max(spread, 1e-4)
    distance = min((value - centre) ** 2 / variance / spread, 1e12)
    return -0.5 * (log(spread) + (_TAIL + 1) * log(1 + distance / _TAIL))


@inlined
def _standardised(value: float, mean: float, variance: float) -> float:
    return min(max((value - mean) / math.sqrt(variance), -4.0), 4.0)


@inlined
def _score_number(
    by_class: Array, trends: Array, unit: float, value: float, places: Array, scores: Array
) -> None:
    mean, variance = pooled(by_class)
    if variance == 0:
        return
    deviation = _standardised(value, mean, variance)
    for label in range(scores.shape[1]):
        trend = trends[label]
        slope = trend[SLOPE_SUM] / math.sqrt(trend[SLOPE_SURPRISE] + 1)
        scores[places[GAUSSIAN], label] += _log_density(
            by_class[label], unit, value, mean, variance
        )
        scores[places[RECENT_GAUSSIAN], label] += _log_density(trend, 1.0, value, mean, variance)
        scores[places[SLOPE], label] += slope * deviation


@kernel
def blended_scores(
    table: Table,
    moments: Array,
    tuning: Tuning,
    bag: Bag,
    groups: Array,
    scores: Array,
    total: Array,
) -> None:
    """Fill in every score of each class, and their blend, for a weighed and looked-up record."""
    flat = scores.reshape(-1)
    for index in range(len(flat)):
        flat[index] = 0.0
    _score_habits(table, tuning.habits, scores)
    unit = 1 / table.tally[0].scale
    for group in groups:
        field = group.field
        if field >= len(table.sizes):
            continue
        places = tuning.places[field]
        if group.kind == NUMBER:
            _score_number(moments[field], tuning.trends[field], unit, group.number, places, scores)
        else:
            _score_counted(table, bag, group, places, scores)
    for label in range(len(total)):
        total[label] = 0.0 if table.class_weights[label] > 0 else -np.inf
    add_blended(tuning.blend, scores, total)


@inlined
def _calibrate(calibration: Array, total: Array, chances: Array, shapes: Array, out: Array) -> None:
    """Reshape the blend's probabilities, whose tails are too thin, without reordering much."""
    best = largest(total)
    for label in range(len(total)):
        gap = min(best - total[label], 1e3)
        shapes[0, label], shapes[1, label], shapes[2, label] = -gap, -log(1 + gap), chances[label]
        total[label] = 0.0 if total[label] > -np.inf else -np.inf
    add_blended(calibration, shapes, total)
    softmax(total, out)


@inlined
def _learn_errors(table: Table, bag: Bag, groups: Array, errors: Array, weight: float) -> None:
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
        word.surprise += surprise * feature.value**2
        first, dense = np.uint64(word.first_cell), is_dense(table, word)
        for index in range(np.uint64(mistakes if dense else word.classes)):
            cell = first + (np.uint64(mistaken[index]) if dense else index)
            label = mistaken[index] if dense else table.labels[cell]
            table.extras[cell] += amount * errors[label] * (table.counts[cell] > 0)


@inlined
def _learn_trends(moments: Array, trends: Array, groups: Array, errors: Array, step: Any) -> None:
    for group in groups:
        if group.kind != NUMBER:
            continue
        by_class = trends[group.field]
        by_class[step.label, WEIGHT] *= _RECENT_FADING
        by_class[step.label, SCATTER] *= _RECENT_FADING
        observe(by_class[step.label], group.number, step.weight)
        mean, variance = pooled(moments[group.field])
        deviation = _standardised(group.number, mean, variance) if variance else 0.0
        for label in range(len(errors)):
            by_class[label, SLOPE_SUM] += step.weight * errors[label] * deviation
            by_class[label, SLOPE_SURPRISE] += step.weight * (errors[label] * deviation) ** 2


@inlined
def _learn_habits(habits: Array, chances: Array, step: Any, errors: Array) -> None:
    """Also sets `errors`: the label, less the probability that each class was given."""
    rate = _BIAS_RATE * min(step.weight, 1.0)
    for label in range(len(chances)):
        error = (label == step.label) - chances[label]
        errors[label] = error if abs(error) >= _LEAST_ERROR else 0.0
        habits[LATELY, label] *= _FADING[LATELY]
        habits[JUST_NOW, label] *= _FADING[JUST_NOW]
        habits[BIAS, label] += rate * error
    habits[LATELY, step.label] += step.weight
    habits[JUST_NOW, step.label] += step.weight


@inlined
def _watch(tuning: Tuning, chance: float, label: int, index: int) -> None:
    """Page's cumulative sum of the evidence that the classes' frequencies alone do better."""
    lately = tuning.habits[LATELY]
    blind = lately[label] / sum_of(lately)
    lost = math.log((blind + 1e-3) / (chance + 1e-3)) - _ALARM_ALLOWANCE
    tuning.doubt[0] = max(tuning.doubt[0] + lost, 0.0)
    if tuning.doubt[0] > ALARM:
        tuning.doubt[0] = 0.0
        tuning.doubt[1] = min(tuning.doubt[1], index)


@inlined
def _ration_pairs(table: Table, bag: Bag, groups: Array, error: float) -> None:
    """Most pairs are never seen again, so only a record that surprised us may add new ones."""
    tally, (least, most) = table.tally[0], _ERROR_FOR_PAIRS
    if error < least + (most - least) * tally.words / tally.max_words:
        for group in groups:
            for index in range(group.first, group.stop if group.kind == PAIR else group.first):
                bag.features[index].value *= bag.features[index].row >= 0


@inlined
def _was_learnt(table: Table, bag: Bag, groups: Array, label: int) -> bool:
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
def _unlearn_errors(table: Table, features: Array, label: int, weight: float) -> None:
    """The error made on a record is not kept, so it leaves in proportion to its count."""
    for feature in features:
        found = find_cell(table, table.words[feature.row], label) if feature.row >= 0 else -1
        if found >= 0 and table.counts[found] > 0:
            table.extras[found] *= max(1 + weight * feature.value / table.counts[found], 0.0)


@fixed_kernel
def predict_and_learn(
    table: Table,
    moments: Array,
    tuning: Tuning,
    sheet: Array,
    bag: Bag,
    data: bytes,
    parts: Array,
    steps: Array,
    start: int,
    stop: int,
    prepared: int,
    posteriors: Array,
) -> int:
    """See `Evidence.run`. `sheet` has a column for each class and three rows more than scores."""
    scores, shapes, classes = sheet[:-3], sheet[-3:], sheet.shape[1]
    total = on_stack(MAX_CLASSES, np.float64, classes)
    chances = on_stack(MAX_CLASSES, np.float64, classes)
    calibrated = on_stack(MAX_CLASSES, np.float64, classes)
    errors = on_stack(MAX_CLASSES, np.float64, classes)
    pairs, yes = signed(PAIRS_READ), flag(True)
    for index in range(start, stop):
        step, first = steps[index], steps[index - 1].end if index else 0
        groups = bag.groups[: fill_bag(bag, data, parts, first, step.end, pairs, yes)]
        unseen, features = look_up(table, bag, groups, yes), bag.features[: len(indices_in(groups))]
        for feature in features:
            prefetch_run(table.extras, word_for(table, feature))
        weigh(bag, groups)
        blended_scores(table, moments, tuning, bag, groups, scores, total)
        softmax(total, chances)
        _calibrate(tuning.calibration, total, chances, shapes, calibrated)
        if index != prepared and len(posteriors):
            step.unseen = unseen
            for label in range(len(total)):
                if table.class_weights[label] > 0:
                    posteriors[index, label] = calibrated[label]
        if step.weight == 0:
            continue
        if index != prepared and not is_ready(table, groups, step.label):
            return index
        label = step.label
        if step.weight < 0:
            if not _was_learnt(table, bag, groups, label):
                continue
            _unlearn_errors(table, features, label, step.weight)
        else:
            if table.class_weights[label] > 0:
                _watch(tuning, calibrated[label], label, index)
                update(tuning.blend, scores, chances, label, step.weight, BLEND_VARIANCE)
                update(
                    tuning.calibration, shapes, calibrated, label, step.weight, CALIBRATION_VARIANCE
                )
            _learn_habits(tuning.habits, chances, step, errors)
            _ration_pairs(table, bag, groups, errors[label])
        weight = count_label(table, label, step.weight)
        count_features(table, bag, groups, label, weight)
        observe_numbers(moments, groups, label, weight)
        if weight > 0:
            _learn_errors(table, bag, groups, errors, weight)
            _learn_trends(moments, tuning.trends, groups, errors, step)
    return stop
