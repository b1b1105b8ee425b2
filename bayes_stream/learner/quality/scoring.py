"""How well predictions of classes have fared, over all time and recently.

A verdict is one row of numbers: what was said of a record, and what its label turned out to be.
Sums have two rows, the second of which fades. Each key has its scores on a shelf, and the steps of
many keys are judged at once.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from bayes_stream.compiled import Array, inlined, kernel
from bayes_stream.formats.reports import CLASS_FIGURES, RATIOS, WHOLES, Reports
from bayes_stream.formats.state import from_named, named
from bayes_stream.learner.intake.memory import Held
from bayes_stream.learner.quality.judging import FADING, Judged, Steps, addresses, ratio
from bayes_stream.models.base import ABSENT, Forecasts
from bayes_stream.models.elementary import sum_of
from bayes_stream.shelves import Shelf, grow, opener

TRUTH, CHANCE, NOVELTY, PREDICTED, CONFIDENCE, MAJORITY, PREVIOUS = range(7)
CALIBRATION_BINS = 15
_LEAST_CHANCE = 1e-15  # keeps the log loss finite
_SCORED, _RIGHT, _MAJORITY_RIGHT, _PREVIOUS_RIGHT, _LOSS, _ANSWERED, _SURENESS, _UNSEEN = range(8)
_LABELS, _GUESSES, _HITS, _ALL_GUESSES = range(4)  # by class
_SPANS = ("", "recent_")
_RATIOS: tuple[str, ...] = ("accuracy", "majority_accuracy", "repeat_accuracy", "log_loss")
_RATIOS += ("calibration_error", "macro_f1", "estimated_accuracy", "unseen_share")
_RATIO_ROWS = np.array([[RATIOS.index(span + name) for name in _RATIOS] for span in _SPANS])
_SCORED_ROW, _CORRECT_ROW = WHOLES.index("scored"), WHOLES.index("correct")
_SAID = 32  # bytes of a kept forecast: a verdict from PREDICTED on. Its chances follow.
_UNKNOWN = np.array(ABSENT, "<f4").tobytes()
_NO_FORECAST = np.full(4, -1.0).tobytes() + _UNKNOWN
_MOST_PAIRS = 1000  # that wait to be counted


class _Board(NamedTuple):
    sums: Array
    bins: Array  # predictions, right ones and their confidence, by span and confidence
    by_class: Array
    counts: Array  # of labels, by class
    leaders: Array  # the commonest class and the last one: the two baselines' predictions


def _blank() -> _Board:
    sums = np.zeros((2, 8)), np.zeros((2, CALIBRATION_BINS, 3)), np.zeros((2, 4, 0))
    return _Board(*sums, np.zeros(0), np.full(2, -1))


_open, _blank_shelf = opener(_blank()), cache(lambda: Shelf(_blank()))


@inlined
def _read_posteriors(
    board: _Board, steps: range, posteriors: Array, labels: Array, weights: Array, verdicts: Array
) -> None:
    """A model that gives no chance of a new class is taken to give it one part in its labels
    plus one."""
    counts, leaders, learnt = board.counts, board.leaders, sum_of(board.counts)
    for step in steps:
        verdict, best, confidence = verdicts[step], -1, -1.0
        for column in range(len(counts)):
            if posteriors[step, column] > confidence:
                best, confidence = column, posteriors[step, column]
        verdict[TRUTH], verdict[PREDICTED], verdict[CONFIDENCE] = labels[step], best, confidence
        verdict[MAJORITY], verdict[PREVIOUS], verdict[CHANCE] = leaders[0], leaders[1], 0.0
        verdict[NOVELTY] = verdict[NOVELTY] if verdict[NOVELTY] >= 0 else 1 / (learnt + 1)
        learnt += np.sign(weights[step])
        if weights[step] > 0:
            label = leaders[1] = int(labels[step])
            chance = posteriors[step, label]
            verdict[CHANCE] = verdict[NOVELTY] if chance == ABSENT else chance
            counts[label] += 1
            if leaders[0] < 0 or counts[label] > counts[leaders[0]]:
                leaders[0] = label
        elif weights[step] < 0:
            counts[int(labels[step])] -= 1


@kernel
def _read_all(
    boards: Array,
    ends: Array,
    widths: Array,
    posteriors: Array,
    labels: Array,
    weights: Array,
    verdicts: Array,
) -> None:
    for turn, shelf in enumerate(boards):
        steps, board = range(ends[turn - 1] if turn else 0, ends[turn]), _open(shelf)
        if widths[turn] > len(board.counts):
            grow(shelf, board.counts, (widths[turn],))
            grow(shelf, board.by_class, (2, 4, widths[turn]))
        board = _open(shelf)
        if len(board.counts) > posteriors.shape[1]:
            raise RuntimeError("a model has lost a class")
        for step in steps:
            if labels[step] >= len(board.counts):
                raise RuntimeError("a label was given a class that the model does not have")
        _read_posteriors(board, steps, posteriors, labels, weights, verdicts)


@inlined
def _fade(values: Array) -> None:
    flat = values.reshape(-1)
    for index in range(len(flat)):
        flat[index] *= FADING[1]


@inlined
def _add_verdicts(
    board: _Board, steps: range, verdicts: Array, unseen: Array, predicted: Array, scored: Array
) -> None:
    sums, bins, by_class = board.sums, board.bins, board.by_class
    for step in steps:
        verdict = verdicts[step]
        guess, confidence = int(verdict[PREDICTED]), verdict[CONFIDENCE]
        if guess < 0:
            continue
        if predicted[step]:
            _fade(by_class[1, _ALL_GUESSES])
            for span, fading in enumerate(FADING):
                sums[span, _ANSWERED] = sums[span, _ANSWERED] * fading + 1
                sums[span, _SURENESS] = sums[span, _SURENESS] * fading + confidence
                sums[span, _UNSEEN] = sums[span, _UNSEEN] * fading + unseen[step]
                by_class[span, _ALL_GUESSES, guess] += 1
        if not scored[step]:
            continue
        truth, loss = int(verdict[TRUTH]), -math.log(max(verdict[CHANCE], _LEAST_CHANCE))
        right = 1.0 * (guess == truth)
        baselines = 1.0 * (verdict[MAJORITY] == truth), 1.0 * (verdict[PREVIOUS] == truth)
        place = min(int(confidence * CALIBRATION_BINS), CALIBRATION_BINS - 1)
        _fade(bins[1])
        for row in range(_ALL_GUESSES):
            _fade(by_class[1, row])
        for span, fading in enumerate(FADING):
            for column, value in enumerate((1.0, right, baselines[0], baselines[1], loss)):
                sums[span, column] = sums[span, column] * fading + value
            for column, value in enumerate((1.0, right, confidence)):
                bins[span, place, column] += value
            by_class[span, _LABELS, truth] += 1
            by_class[span, _GUESSES, guess] += 1
            by_class[span, _HITS, truth] += right


@kernel
def _add_all(
    boards: Array, ends: Array, verdicts: Array, unseen: Array, predicted: Array, scored: Array
) -> None:
    for turn, shelf in enumerate(boards):
        steps = range(ends[turn - 1] if turn else 0, ends[turn])
        _add_verdicts(_open(shelf), steps, verdicts, unseen, predicted, scored)


@kernel
def _fill_reports(boards: Array, wholes: Array, ratios: Array, widths: Array) -> None:
    for report, shelf in enumerate(boards):
        sums, bins, by_class, _, _ = _open(shelf)
        widths[report] = by_class.shape[2]
        wholes[_SCORED_ROW, report] = sums[0, _SCORED]
        wholes[_CORRECT_ROW, report] = sums[0, _RIGHT]
        for span in range(len(sums)):
            total, rows, gap, f1, classes = sums[span], _RATIO_ROWS[span], 0.0, 0.0, 0.0
            for place in range(CALIBRATION_BINS):
                gap += abs(bins[span, place, 1] - bins[span, place, 2])
            for label in range(by_class.shape[2]):
                both = by_class[span, _LABELS, label] + by_class[span, _GUESSES, label]
                if both >= 0.5:
                    f1, classes = f1 + 2 * by_class[span, _HITS, label] / both, classes + 1
            for index in range(4):
                ratios[rows[index], report] = ratio(total[_RIGHT + index], total[_SCORED])
            ratios[rows[4], report] = ratio(gap, total[_SCORED])
            ratios[rows[5], report] = ratio(f1, classes)
            ratios[rows[6], report] = ratio(total[_SURENESS], total[_ANSWERED])
            ratios[rows[7], report] = ratio(total[_UNSEEN], total[_ANSWERED])


@kernel
def _fill_classes(boards: Array, figures: Array) -> None:
    at = 0
    for shelf in boards:
        sums, _, by_class, _, _ = _open(shelf)
        for label in range(by_class.shape[2]):
            figures[0, at] = by_class[0, _LABELS, label]
            for span in range(len(sums)):
                own, first = by_class[span, :, label], 1 + 3 * span
                figures[first, at] = ratio(own[_HITS], own[_GUESSES])
                figures[first + 1, at] = ratio(own[_HITS], own[_LABELS])
                figures[first + 2, at] = ratio(own[_ALL_GUESSES], sums[span, _ANSWERED])
            at += 1


def _keep(steps: Steps, rows: list[int], verdicts: Array, posteriors: Array) -> None:
    """What scoring each prediction will need when its label comes."""
    said = verdicts[rows, PREDICTED:].tobytes()
    novel = verdicts[rows, NOVELTY].astype("<f4").tobytes()
    chances, most = posteriors[rows].astype("<f4").tobytes(), posteriors.shape[1]
    for at, row in enumerate(rows):
        own = chances[4 * at * most : 4 * (at * most + min(steps.widths[row], most))]
        forecast = said[_SAID * at : _SAID * (at + 1)] + own + novel[4 * at : 4 * (at + 1)]
        steps.held[row].forecast = forecast


def _recall(steps: Steps, rows: list[int], verdicts: Array) -> None:
    said, chances = [], []
    for row in rows:
        kept, at = steps.held[row].forecast or _NO_FORECAST, _SAID + 4 * steps.labels[row]
        said.append(kept[:_SAID])
        chances.append(kept[-4:] if kept[at : at + 4] in (b"", _UNKNOWN) else kept[at : at + 4])
    verdicts[rows, PREDICTED:] = np.frombuffer(b"".join(said), "<f8").reshape(-1, 4)
    verdicts[rows, CHANCE] = np.frombuffer(b"".join(chances), "<f4")


class ClassScores:
    __slots__ = "_confusion", "_pairs", "shelf"

    def __init__(self) -> None:
        self.shelf = _blank_shelf().copy()
        self._confusion: dict[int, int] = {}
        self._pairs: list[int] = []  # of a true and a predicted class, yet to be counted there

    @staticmethod
    def judge(each: Sequence[ClassScores], steps: Steps, forecasts: Forecasts) -> Judged:
        """A miss is the class that was missed."""
        boards, verdicts = addresses(each), np.empty((len(steps.events), 7))
        verdicts[:, NOVELTY] = ABSENT if forecasts.novelty is None else forecasts.novelty
        labelled = np.fromiter(steps.labels, float), steps.weights
        _read_all(boards, steps.ends, steps.classes, forecasts.values, *labelled, verdicts)
        if waiting := steps.held_rows(predicted=True):
            _keep(steps, waiting, verdicts, forecasts.values)
        if late := steps.held_rows(predicted=False):
            _recall(steps, late, verdicts)
        unseen = np.zeros(len(verdicts)) if forecasts.unseen is None else forecasts.unseen
        _add_all(boards, steps.ends, verdicts, unseen, steps.predicted, steps.scored)
        has_answer = verdicts[:, PREDICTED] >= 0
        (judged,) = (steps.scored & has_answer).nonzero()
        truth, _, _, guess, _, majority, previous = verdicts[judged].astype(int).T
        pairs, start = (truth << 16 | guess).tolist(), 0
        for scores, stop in zip(each, judged.searchsorted(steps.ends).tolist()):
            scores._pairs += pairs[start : (start := stop)]
            if len(scores._pairs) > _MOST_PAIRS:
                scores._counted()
        tallies = {"correct": guess, "majority_correct": majority, "repeat_correct": previous}
        totals = {name: float(np.count_nonzero(truth == said)) for name, said in tallies.items()}
        (answered,) = (steps.predicted & has_answer).nonzero()
        verdicts[:, MAJORITY] = unseen  # so that an answer's three numbers lie together
        answers = verdicts[answered, PREDICTED:PREVIOUS]
        misses = np.where(truth == guess, -1, truth)
        totals["scored"] = float(len(judged))
        return Judged(judged, misses, answered, answers, totals, verdicts[:, CONFIDENCE].copy())

    @staticmethod
    def fill(each: Sequence[ClassScores], reports: Reports, names: list[list[str]] | None) -> None:
        """With the classes too, if given their names, of which there may be more by now."""
        boards, widths = addresses(each), np.empty(len(each), np.int64)
        _fill_reports(boards, reports.wholes, reports.ratios, widths)
        if names:
            reports.classes = [own[:width] for own, width in zip(names, widths.tolist())]
            reports.class_figures = np.empty((len(CLASS_FIGURES), widths.sum()))
            _fill_classes(boards, reports.class_figures)

    @staticmethod
    def recall(kept: bytes, into: Forecasts) -> dict[str, Any]:
        """Put a kept forecast in place of a new one. Returns the fields that were kept exactly."""
        *chances, novelty = np.frombuffer(kept[_SAID:], "<f4").tolist()
        into.values[0] = ABSENT
        into.values[0, : len(chances)] = chances
        if into.novelty is not None:
            into.novelty[0] = novelty
        confidence = np.frombuffer(kept[:_SAID], "<f8").item(CONFIDENCE - PREDICTED)
        return {"confidence": confidence} if confidence >= 0 else {}

    def forget_class(self, column: int) -> int:
        """Returns how many of its labels had been learnt."""
        _, _, _, counts, leaders = self.shelf.arrays
        if column >= len(counts):
            return 0
        count, counts[column] = int(counts[column]), 0
        leaders[0] = counts.argmax()
        return count

    def merge_class(self, column: int, into: int, waiting: Iterable[Held]) -> None:
        """Scores stand, but a prediction that waits for its label now names the merged class."""
        _, _, by_class, counts, leaders = self.shelf.arrays
        for sums in (by_class.T, counts) if max(column, into) < len(counts) else ():
            sums[into] += sums[column]
            sums[column] = 0
        leaders[leaders == column] = into
        for held in (held for held in waiting if held.forecast):
            said = np.frombuffer(held.forecast[:_SAID], "<f8").copy()
            said[(said == column) & [True, False, True, True]] = into
            *chances, novelty = np.frombuffer(held.forecast[_SAID:], "<f4").tolist()
            if column < len(chances) and chances[column] != ABSENT:
                chances += [ABSENT] * (into + 1 - len(chances))
                chances[into], chances[column] = max(chances[into], 0) + chances[column], ABSENT
            held.forecast = said.tobytes() + np.array([*chances, novelty], "<f4").tobytes()

    @property
    def bins(self) -> Array:
        return self.shelf.arrays.bins

    @property
    def nbytes(self) -> int:
        return self.shelf.nbytes + 40 * len(self._pairs) + 100 * len(self._confusion)

    def _counted(self) -> dict[int, int]:
        for pair, count in Counter(self._pairs).items():
            self._confusion[pair] = self._confusion.get(pair, 0) + count
        self._pairs = []
        return self._confusion

    def confusion(self, classes: int) -> Array:
        """Counts by true class, then predicted class."""
        matrix = np.zeros((classes, classes), np.int64)
        for pair, count in self._counted().items():
            matrix[divmod(pair, 1 << 16)] = count
        return matrix

    def export(self) -> dict[str, Any]:
        return named(self.shelf.arrays) | {"confusion": self._counted()}

    def restore(self, state: dict[str, Any]) -> None:
        self.shelf = Shelf(from_named(_Board, {name: state[name] for name in _Board._fields}))
        self._confusion = dict(state["confusion"])
