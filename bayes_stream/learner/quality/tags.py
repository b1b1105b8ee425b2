"""How well predictions of tags have fared, over all time and recently.

Precision, recall and F1 are of the decided lists. A prediction counts as right, also for drift and
review, if its likeliest tag is among the record's.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from bayes_stream.arrays import padded
from bayes_stream.compiled import Array, kernel
from bayes_stream.formats.reports import RATIOS, WHOLES, Reports
from bayes_stream.learner.intake.classes import TagSets
from bayes_stream.learner.intake.memory import Held
from bayes_stream.learner.quality.judging import FADING, NONE, Judged, Steps
from bayes_stream.learner.quality.scoring import CALIBRATION_BINS
from bayes_stream.models.base import ABSENT, Forecasts

_SCORED, _RIGHT, _MAJORITY_RIGHT, _LOSS, _ANSWERED, _SURENESS, _UNSEEN = range(_SUMS := 7)
_LABELS, _GUESSES, _HITS, _ALL_GUESSES = range(4)  # by tag
_RATIOS = "accuracy", "majority_accuracy", "log_loss", "estimated_accuracy", "unseen_share"
_RATIOS += ("calibration_error", "micro_f1", "macro_f1")  # type: ignore[assignment]
_DECIDED = 2.0  # added to a chance, in a forecast that is kept or judged


@kernel
def _add(sums: Array, bins: Array, by_tag: Array, said: Array, truths: Array, steps: Array) -> None:
    """A row of `steps` has its likeliest tag, its unseen share, and whether it is predicted and
    whether scored. The fifth is set to whether the commonest tag was right."""
    for row, step in enumerate(steps):
        best, commonest, loss = int(step[0]), 0, 0.0
        if best < 0:
            continue
        confidence, right = said[row, best] % _DECIDED, 1.0 * truths[row, best]
        for tag in range(said.shape[1]):
            chance = (
                said[row, tag] % _DECIDED
                if said[row, tag] >= 0
                else truths[row, tag] / (sums[0, _SCORED] + 2)
            )
            loss -= math.log(max(chance if truths[row, tag] else 1 - chance, 1e-15))
            commonest = (
                tag if by_tag[0, _LABELS, tag] > by_tag[0, _LABELS, commonest] else commonest
            )
        step[4] = truths[row, commonest]
        for span, fading in enumerate(FADING):
            own = by_tag[span]
            for column, value in enumerate((1.0, confidence, step[1])):
                sums[span, _ANSWERED + column] += step[2] * (
                    value - (1 - fading) * sums[span, _ANSWERED + column]
                )
            for column, value in enumerate((1.0, right, step[4], loss)):
                sums[span, column] += step[3] * (value - (1 - fading) * sums[span, column])
            for tag in range(said.shape[1]):
                guess, truth = 1.0 * (said[row, tag] >= _DECIDED), 1.0 * truths[row, tag]
                for column, value in enumerate((truth, guess, guess * truth, guess)):
                    counts = step[2 if column == _ALL_GUESSES else 3]
                    own[column, tag] += counts * (value - (1 - fading) * own[column, tag])
            for place in range(CALIBRATION_BINS):
                within = place == min(int(confidence * CALIBRATION_BINS), CALIBRATION_BINS - 1)
                for column, value in enumerate((1.0, right, confidence)):
                    bins[span, place, column] += step[3] * (
                        within * value - (1 - fading) * bins[span, place, column]
                    )


def _ratios(parts: Any, wholes: Any) -> Array:
    return np.divide(
        parts, wholes, np.full(np.shape(parts), np.nan), where=np.greater(wholes, NONE)
    )


class TagScores:
    def __init__(self, sets: TagSets) -> None:
        self._sets, self._by_tag = sets, np.zeros((2, 4, 0))
        self._sums, self.bins = np.zeros((2, _SUMS)), np.zeros((2, CALIBRATION_BINS, 3))

    @staticmethod
    def judge(each: Sequence[TagScores], steps: Steps, forecasts: Forecasts) -> Judged:
        """A miss is the tag that was wrongly put first."""
        decided = False if forecasts.decided is None else forecasts.decided
        said = (forecasts.values + _DECIDED * decided).astype("<f4").astype(float)
        for row in steps.held_rows(predicted=True):
            steps.held[row].forecast = said[row, : steps.widths[row]].astype("<f4").tobytes()
        for row in steps.held_rows(predicted=False):
            said[row] = _kept(steps.held[row].forecast, said.shape[1])
        chances = np.column_stack(
            [np.full(len(said), ABSENT), np.where(said < 0, ABSENT, said % _DECIDED)]
        )
        best = chances.argmax(axis=1) - 1
        confidences = chances.max(axis=1)
        truths = np.zeros(said.shape, bool)
        unseen = 0 * best if forecasts.unseen is None else forecasts.unseen
        table = np.column_stack([best, unseen, steps.predicted, steps.scored, 0 * best]).astype(
            float
        )
        for scores, start, stop, width in zip(each, [0, *steps.ends], steps.ends, steps.classes):
            for row in (start + np.flatnonzero(steps.scored[start:stop])).tolist():
                truths[row, scores._sets.sets[steps.labels[row]]] = True
            scores._by_tag = padded(scores._by_tag, 2, 4, width)
            own = slice(start, stop), slice(width)
            _add(
                scores._sums,
                scores.bins,
                scores._by_tag,
                said[own].copy(),
                truths[own].copy(),
                table[own[0]],
            )
        (judged,), (answered,) = (
            (flags & (best >= 0)).nonzero() for flags in (steps.scored, steps.predicted)
        )
        right, guesses = truths[judged, best[judged]], said[judged] >= _DECIDED
        totals = {
            "scored": len(judged),
            "correct": right.sum(),
            "majority_correct": table[judged, 4].sum(),
        }
        totals |= {
            "tag_hits": (guesses & truths[judged]).sum(),
            "tags": guesses.sum() + truths[judged].sum(),
        }
        answers = np.column_stack([best, confidences, unseen])[answered]
        floats = {name: float(total) for name, total in totals.items()}
        return Judged(
            judged, np.where(right, -1, best[judged]), answered, answers, floats, confidences
        )

    @staticmethod
    def fill(each: Sequence[TagScores], reports: Reports, names: list[list[str]] | None) -> None:
        for index, scores in enumerate(each):
            reports.wholes[[WHOLES.index("scored"), WHOLES.index("correct")], index] = scores._sums[
                0, :2
            ]
            for span, prefix in enumerate(("", "recent_")):
                reports.ratios[[RATIOS.index(prefix + name) for name in _RATIOS], index] = (
                    scores._figures(span)
                )
        if names:
            reports.classes = [own[: scores._by_tag.shape[2]] for own, scores in zip(names, each)]
            reports.class_figures = np.hstack([scores._by_class() for scores in each])

    def _figures(self, span: int) -> Array:
        sums = self._sums[span]
        labels, guesses, hits, _ = self._by_tag[span]
        bins = self.bins[span]
        both, gap = labels + guesses, np.abs(bins[:, 1] - bins[:, 2]).sum()
        f1s = 2 * hits[both >= 0.5] / both[both >= 0.5]
        parts = [
            *sums[[_RIGHT, _MAJORITY_RIGHT, _LOSS, _SURENESS, _UNSEEN]],
            gap,
            2 * hits.sum(),
            f1s.sum(),
        ]
        return _ratios(
            parts, [*sums[[_SCORED] * 3 + [_ANSWERED] * 2 + [_SCORED]], both.sum(), len(f1s)]
        )

    def _by_class(self) -> Array:
        rows = [self._by_tag[0, _LABELS]]
        for sums, (labels, guesses, hits, given) in zip(self._sums, self._by_tag):
            rows += _ratios(hits, guesses), _ratios(hits, labels), _ratios(given, sums[_ANSWERED])
        return np.array(rows)

    @staticmethod
    def recall(kept: bytes, into: Forecasts) -> dict[str, Any]:
        said = _kept(kept, into.values.shape[1])
        into.values[0] = np.where(said < 0, ABSENT, said % _DECIDED)
        if into.decided is not None:
            into.decided[0] = said >= _DECIDED
        return {}

    def forget_class(self, column: int) -> int:
        """Its records stay learnt, under their other tags."""
        return 0

    def merge_class(self, column: int, into: int, waiting: Iterable[Held]) -> None:
        if max(column, into) < (width := self._by_tag.shape[2]):
            self._by_tag[..., into] += self._by_tag[..., column]
            self._by_tag[..., column] = 0
            for held in (held for held in waiting if held.forecast):
                said = _kept(held.forecast, width)
                said[into], said[column] = max(said[into], said[column]), ABSENT
                held.forecast = said.astype("<f4").tobytes()

    @property
    def nbytes(self) -> int:
        return self._by_tag.nbytes + 300 * len(self._sets.sets)

    def export(self) -> dict[str, Any]:
        return {"sums": self._sums, "bins": self.bins, "by_tag": self._by_tag}

    def restore(self, state: dict[str, Any]) -> None:
        self._sums, self.bins, self._by_tag = (state[n].copy() for n in ("sums", "bins", "by_tag"))


def _kept(forecast: bytes, width: int) -> Array:
    said = np.frombuffer(forecast, "<f4")
    return np.append(said, np.full(width - len(said), ABSENT))
