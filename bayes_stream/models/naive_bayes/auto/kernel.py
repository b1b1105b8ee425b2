"""The kernel of AutoNB: forecast a record, count it, and take a lesson from it or from others."""

from typing import Any, NamedTuple

import numpy as np

from bayes_stream.compiled import Array, fixed_kernel, flag, inlined, signed
from bayes_stream.features.bag import Bag, indices_in
from bayes_stream.features.packed import PAIR, TEXT
from bayes_stream.instructions import on_stack
from bayes_stream.models.elementary import log, softmax
from bayes_stream.models.naive_bayes.ahead import fill_for
from bayes_stream.models.naive_bayes.auto import lessons, meaning, mixing, sample
from bayes_stream.models.naive_bayes.auto.blend import add_blended, update
from bayes_stream.models.naive_bayes.auto.confidence import (
    SHAPES,
    calibrate,
    hedge,
    learn_confidence,
    novelty,
)
from bayes_stream.models.naive_bayes.auto.learnt import Learnt, make_room, open_shelf
from bayes_stream.models.naive_bayes.auto.scores import (
    ERRORS,
    SCORES,
    fill_scores,
    is_time_series,
    weigh,
)
from bayes_stream.models.naive_bayes.moments import observe_numbers
from bayes_stream.models.naive_bayes.table import room
from bayes_stream.models.naive_bayes.table.layout import MAX_CLASSES
from bayes_stream.models.naive_bayes.table.lookup import look_up
from bayes_stream.models.naive_bayes.table.updates import count_features, count_label

PAIRS_READ = 40  # a text's opening says most, and pairs would swamp the table of a long one
BLEND_VARIANCE = 1.0
_FIRST_ERROR_WEIGHTS = tuple(SCORES[ERRORS].first_weights[kind] for kind in (TEXT, PAIR))
_RETURN = 1e-3


class _Sheet(NamedTuple):
    """Working space, with a column for each class."""

    scores: Array
    shapes: Array
    total: Array
    chances: Array
    calibrated: Array
    errors: Array


@inlined
def _forecast(learnt: Learnt, bag: Bag, groups: Array, sheet: _Sheet, sampled: bool) -> None:
    """As far as a record is unknown, the classes' shares stand in for its scores."""
    table, mix, total = learnt.table, learnt.mix, sheet.total
    known = fill_scores(
        table, learnt.moments, learnt.sums, learnt.places, bag, groups, sheet.scores
    )
    for label in range(len(total)):
        weight = table.class_weights[label]
        total[label] = (1 - known) * log(weight + 1e-300) if weight > 0 else -np.inf
    for label in range(len(total) if sampled else 0):  # after a seed, it lacks some classes
        total[label] += log((mix.sampled[label] + 1e-9) / (mix.labels[label] + 1e-9))
    add_blended(learnt.blend, sheet.scores, total)
    softmax(total, sheet.chances)
    of_vector = sheet.shapes[SHAPES:]
    for row in range(len(of_vector)):
        for label in range(len(total)):
            of_vector[row, label] = 0.0
    if meaning.has_vector(learnt.meaning, groups):
        unit = 1 / table.tally[0].scale
        meaning.score(learnt.meaning.whitened, learnt.meaning.sizes, bag.vector, unit, of_vector)
    calibrate(learnt.confidence, known, total, sheet.chances, sheet.shapes, sheet.calibrated)


@inlined
def _take_lesson(
    learnt: Learnt, bag: Bag, groups: Array, sheet: _Sheet, label: int, weight: float, worth: float
) -> None:
    """From a forecast made without the record. The caller adds `sheet.errors` to its words."""
    if learnt.table.class_weights[label] > 0:
        update(learnt.blend, sheet.scores, sheet.chances, label, weight, BLEND_VARIANCE)
        learn_confidence(learnt.confidence, sheet.shapes, sheet.calibrated, label, weight, worth)
    lessons.learn_bias(learnt.sums.bias, sheet.chances, label, weight, sheet.errors)
    lessons.learn_slopes(learnt.moments, learnt.sums, groups, sheet.errors, weight)
    if meaning.has_vector(learnt.meaning, groups):
        whitened = learnt.meaning.whitened
        sizes = learnt.meaning.sizes
        scale = learnt.table.tally[0].scale
        meaning.add_errors(
            whitened, sizes, bag.vector, sheet.calibrated, label, weight * worth * scale
        )


@inlined
def _spare_errors(learnt: Learnt, groups: Array, scores: Array) -> None:
    """Others' errors on a sampled record's rare words bear its mark, so it can say nothing of the
    weight of a text's errors. That returns slowly to where it began."""
    for group in groups:
        if group.kind <= PAIR:
            row, first = learnt.places[group.field, ERRORS], _FIRST_ERROR_WEIGHTS[group.kind]
            learnt.blend[-1, row] += _RETURN * (first - learnt.blend[-1, row])
            for label in range(scores.shape[1]):
                scores[row, label] = 0.0


@inlined
def _shift(learnt: Learnt, bag: Bag, groups: Array, label: int, weight: float) -> None:
    lessons.shift_counts(learnt.table, learnt.moments, bag, groups, label, weight)
    if meaning.has_vector(learnt.meaning, groups):
        meaning.shift(learnt.meaning.whitened, learnt.meaning.sizes, bag.vector, label, weight)


@inlined
def _rehearse(learnt: Learnt, bag: Bag, sheet: _Sheet, index: int, worth: float) -> None:
    """Take a lesson from a sampled record, forecast as if it had never been learnt.

    Its new errors replace its old ones.
    """
    table, record = learnt.table, learnt.sample.records[index]
    label, weight = signed(record.label), record.weight
    groups = bag.groups[: sample.recall(learnt.sample, index, table, bag)]
    look_up(table, bag, groups, flag(True))
    meaning.read(learnt.meaning, bag, groups)
    lessons.load_errors(record, sheet.errors)
    lessons.add_errors(table, bag, groups, sheet.errors, -weight)
    first, stop = sample.copies(learnt.sample, index)
    for copy in learnt.sample.records[first:stop]:
        _shift(learnt, bag, groups, signed(copy.label), -copy.weight)
    _forecast(learnt, bag, groups, sheet, flag(True))
    _spare_errors(learnt, groups, sheet.scores)
    _take_lesson(learnt, bag, groups, sheet, label, weight / table.tally[0].scale, worth)
    for copy in learnt.sample.records[first:stop]:
        _shift(learnt, bag, groups, signed(copy.label), copy.weight)
    lessons.store_errors(record, sheet.errors)
    lessons.load_errors(record, sheet.errors)
    lessons.add_errors(table, bag, groups, sheet.errors, weight)


@inlined
def _count(learnt: Learnt, bag: Bag, groups: Array, step: Any) -> float:
    """Returns the record's weight in the table's scale."""
    weight = count_label(learnt.table, step.label, step.weight)
    count_features(learnt.table, bag, groups, step.label, weight)
    observe_numbers(learnt.moments, groups, step.label, weight)
    if meaning.has_vector(learnt.meaning, groups):
        meaning.count(learnt.meaning, bag.vector, step.label, weight)
    mixing.count_label(learnt.mix, step.label, np.sign(weight), learnt.table.tally[0].growth)
    return weight


@inlined
def _judge_label(learnt: Learnt, bag: Bag, groups: Array, sheet: _Sheet, step: Any) -> bool:
    """Take a lesson from a label that is about to be counted, if it may teach."""
    table, label = learnt.table, step.label
    in_order = not is_time_series(learnt.places) and mixing.watch_order(learnt.mix, label)
    if table.class_weights[label] > 0:
        mixing.watch_fit(learnt.mix, label, sheet.calibrated)
    doubted = mixing.is_in_doubt(learnt.mix)
    surprise = 0.0 if doubted else 1 - sheet.chances[label]
    # Where most labels were sorted, what surprised was a matter of order, so all bring their pairs.
    lessons.ration_pairs(table, bag, groups, 1.0 if learnt.mix.tally[0].in_order > 0 else surprise)
    if in_order or doubted:
        return False
    _take_lesson(learnt, bag, groups, sheet, label, step.weight, 1.0)
    return True


@fixed_kernel
def predict_and_learn(
    turns: Array,
    space: Array,
    wary: bool,
    bag: Bag,
    data: bytes,
    parts: Array,
    ready: Array,
    steps: Array,
    prepared: int,
    posteriors: Array,
) -> None:
    """See `Evidence.take_turns`. `space` has room for each score and shape of each class."""
    taken = 0
    while taken < len(turns):  # a turn is taken up again each time that its shelf grows
        turn, taken = turns[taken], taken + 1
        learnt = open_shelf(turn.shelf)
        table, kept, classes = learnt.table, learnt.sample, len(learnt.table.class_weights)
        rows, second = learnt.blend.shape[1], learnt.confidence.calibration.shape[1]
        shapes = space[: second * classes].reshape(second, classes)
        scores = space[second * classes : (second + rows) * classes].reshape(rows, classes)
        total = on_stack(MAX_CLASSES, np.float64, classes)
        chances = on_stack(MAX_CLASSES, np.float64, classes)
        calibrated = on_stack(MAX_CLASSES, np.float64, classes)
        errors = on_stack(MAX_CLASSES, np.float64, classes)
        sheet = _Sheet(scores, shapes, total, chances, calibrated, errors)
        pairs, yes = signed(PAIRS_READ), flag(True)
        for index in range(turn.next, turn.stop):
            step, turn.next = steps[index], index + 1
            groups = bag.groups[: fill_for(bag, data, parts, ready, step, pairs, yes)]
            unseen = look_up(table, bag, groups, yes)
            features = bag.features[: len(indices_in(groups))]
            weigh(bag, groups)
            has_vector = meaning.read(learnt.meaning, bag, groups)
            _forecast(learnt, bag, groups, sheet, flag(False))
            if index != prepared and len(posteriors):
                novel = novelty(learnt.confidence, learnt.mix.labels, shapes, calibrated)
                hedge(learnt.confidence, novel, table.class_weights, calibrated, posteriors[index])
                step.words, step.unseen, step.novelty = len(features), unseen, novel
            if step.weight == 0:
                continue
            label, lot = step.label, sample.lot_of(table.tally[0].labels - step.repeats)
            due = room.needs_upkeep(table, groups) or sample.is_full(kept, groups, lot)
            due |= has_vector and meaning.is_due(learnt.meaning)
            if due and index != prepared:
                turn.next = index
                break
            if not (room.has_room(table, label) and sample.has_room(kept, groups, lot)):
                make_room(turn.shelf, learnt, groups, label)
                turn.next, prepared, taken = index, index, taken - 1
                break
            if step.weight < 0 and not lessons.was_learnt(table, bag, groups, label):
                continue
            if step.weight < 0:
                lessons.unlearn_errors(table, features, label, step.weight)
                sample.discard(kept, label, sample.fingerprint(bag, groups))
            is_first = step.weight > 0 and not step.repeats
            teaches = is_first and _judge_label(learnt, bag, groups, sheet, step)
            if step.repeats:
                lessons.ration_pairs(table, bag, groups, 0.0)
            step.taught = teaches and learnt.mix.tally[0].in_order <= 0
            weight = _count(learnt, bag, groups, step)
            if weight < 0:
                continue
            if is_time_series(learnt.places):
                lessons.follow(learnt.sums, groups, label, step.weight)
            if teaches:
                lessons.add_errors(table, bag, groups, errors, weight)
            if lot < kept.tally[0].threshold:
                record = sample.keep(kept, bag, groups, label, weight, lot)
                record.fingerprint = sample.fingerprint(bag, groups)
                if teaches:
                    lessons.store_errors(record, errors)
            draws = 0 if teaches or not is_first else sample.rehearsals(kept)
            for draw in range(draws):
                drawn = sample.pick(kept, table.tally[0].labels, draw)
                if drawn >= 0 and lessons.has_others(table, signed(kept.records[drawn].label)):
                    _rehearse(learnt, bag, sheet, drawn, 1 / draws)
            if wary and learnt.mix.tally[0].doubt > mixing.ALARM:
                turn.next = ~(index + 1)
                break
