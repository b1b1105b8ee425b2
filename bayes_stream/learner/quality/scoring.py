"""How well predictions have fared, over all time and recently.

A verdict is one row of numbers: what was said of a record, and what its label turned out to be.
Sums have two rows, the second of which fades.
"""

import math
from collections import Counter
from typing import Any

import numpy as np

from bayes_stream.compiled import Array, inlined, kernel, padded
from bayes_stream.models.base import ABSENT, Forecasts
from bayes_stream.models.elementary import sum_of
from bayes_stream.models.regression.numeric import LOG_DENSITY, MEAN, STDDEV

TRUTH, CHANCE, NOVELTY, PREDICTED, CONFIDENCE, MAJORITY, PREVIOUS = range(7)
RECENT = 1000  # "recent" figures fade by a factor of e over this many labels or predictions
CALIBRATION_BINS = 15
_FADING = (1.0, 1 - 1 / RECENT)
_LEAST_CHANCE = 1e-15  # keeps the log loss finite
_SCORED, _RIGHT, _MAJORITY_RIGHT, _PREVIOUS_RIGHT, _LOSS, _ANSWERED, _SURENESS, _UNSEEN = range(8)
_LABELS, _GUESSES, _HITS, _ALL_GUESSES = range(4)  # by class
_NONE = 1e-3  # a count that has faded to this is no basis for a ratio
_SPANS = ("", "recent_")


@kernel
def _read_posteriors(
    posteriors: Array, labels: Array, weights: Array, counts: Array, leaders: Array, verdicts: Array
) -> None:
    """`leaders` holds the commonest class and the last one: the two baselines' predictions.

    A model that gives no chance of a new class is taken to give it one part in its labels plus one.
    """
    learnt = sum_of(counts)
    for step in range(len(labels)):
        verdict, best, confidence = verdicts[step], -1, -1.0
        for column in range(posteriors.shape[1]):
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


@inlined
def _fade(values: Array) -> None:
    flat = values.reshape(-1)
    for index in range(len(flat)):
        flat[index] *= _FADING[1]


@kernel
def _add_verdicts(
    verdicts: Array,
    unseen: Array,
    predicted: Array,
    scored: Array,
    sums: Array,
    bins: Array,
    by_class: Array,
) -> None:
    for step in range(len(verdicts)):
        verdict = verdicts[step]
        guess, confidence = int(verdict[PREDICTED]), verdict[CONFIDENCE]
        if guess < 0:
            continue
        if predicted[step]:
            _fade(by_class[1, _ALL_GUESSES])
            for span, fading in enumerate(_FADING):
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
        for span, fading in enumerate(_FADING):
            for column, value in enumerate((1.0, right, baselines[0], baselines[1], loss)):
                sums[span, column] = sums[span, column] * fading + value
            for column, value in enumerate((1.0, right, confidence)):
                bins[span, place, column] += value
            by_class[span, _LABELS, truth] += 1
            by_class[span, _GUESSES, guess] += 1
            by_class[span, _HITS, truth] += right


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole > _NONE else None


class ClassScores:
    def __init__(self) -> None:
        self._sums = np.zeros((2, 8))
        self.bins = np.zeros((2, CALIBRATION_BINS, 3))  # predictions, right ones, their confidence
        self._by_class = np.zeros((2, 4, 0))
        self._counts, self._leaders = np.zeros(0), np.full(2, -1)
        self._confusion: Counter[int] = Counter()

    def verdicts(self, forecasts: Forecasts, labels: Array, weights: Array) -> Array:
        posteriors, classes = forecasts.values, forecasts.values.shape[1]
        if (labels >= classes).any():  # kernels do not check their bounds
            raise RuntimeError("a label was given a class that the model does not have")
        if classes > len(self._counts):
            self._counts = padded(self._counts, classes)
            self._by_class = padded(self._by_class, 2, 4, classes)
        verdicts = np.empty((len(labels), 7))
        verdicts[:, NOVELTY] = ABSENT if forecasts.novelty is None else forecasts.novelty
        _read_posteriors(posteriors, labels, weights, self._counts, self._leaders, verdicts)
        return verdicts

    def keep(self, verdict: Array, posterior: Array, width: int) -> bytes:
        """What scoring a prediction will need when its label comes."""
        chances = np.empty(width + 1, "<f4")
        chances[:width], chances[width] = posterior[:width], verdict[NOVELTY]
        return verdict[PREDICTED:].tobytes() + chances.tobytes()

    def recall(self, kept: bytes, verdict: Array) -> None:
        verdict[PREDICTED:] = np.frombuffer(kept, "<f8", 4)
        chances, truth = np.frombuffer(kept, "<f4", offset=32), int(verdict[TRUTH])
        known = truth < len(chances) and chances[truth] != ABSENT
        verdict[CHANCE] = chances[truth if known else -1]

    def add(self, verdicts: Array, unseen: Array, predicted: Array, scored: Array) -> Any:
        """Returns the steps that were judged, and for each -1 if it was right, else its class."""
        _add_verdicts(verdicts, unseen, predicted, scored, self._sums, self.bins, self._by_class)
        (steps,) = (scored & (verdicts[:, PREDICTED] >= 0)).nonzero()
        truth, guess = verdicts[steps, TRUTH].astype(int), verdicts[steps, PREDICTED].astype(int)
        self._confusion.update((truth << 16 | guess).tolist())
        return steps, np.where(truth == guess, -1, truth)

    def forget_class(self, column: int) -> int:
        """Returns how many of its labels had been learnt."""
        if column >= len(self._counts):
            return 0
        count, self._counts[column] = int(self._counts[column]), 0
        self._leaders[0] = self._counts.argmax()
        return count

    def tallies(self) -> dict[str, float]:
        names = "scored", "correct", "majority_correct", "repeat_correct"
        return dict(zip(names, self._sums[0].tolist()))

    def confusion(self, classes: int) -> Array:
        """Counts by true class, then predicted class."""
        matrix = np.zeros((classes, classes), np.int64)
        for pair, count in self._confusion.items():
            matrix[divmod(pair, 1 << 16)] = count
        return matrix

    def report(self, names: list[str]) -> dict[str, Any]:
        sums, by_class = self._sums.tolist(), self._by_class.tolist()
        gaps = np.abs(self.bins[..., 1] - self.bins[..., 2]).sum(axis=1).tolist()
        classes = [
            {"name": n, "labels": int(count)} for n, count in zip(names, by_class[0][_LABELS])
        ]
        report = {
            "scored": int(sums[0][_SCORED]),
            "correct": int(sums[0][_RIGHT]),
            "classes": classes,
        }
        for span, total, gap, columns in zip(_SPANS, sums, gaps, by_class):
            scored, answered = total[_SCORED], total[_ANSWERED]
            f1s = [2 * hit / (n + guess) for n, guess, hit, _ in zip(*columns) if n + guess >= 0.5]
            report |= {
                f"{span}accuracy": _ratio(total[_RIGHT], scored),
                f"{span}majority_accuracy": _ratio(total[_MAJORITY_RIGHT], scored),
                f"{span}repeat_accuracy": _ratio(total[_PREVIOUS_RIGHT], scored),
                f"{span}log_loss": _ratio(total[_LOSS], scored),
                f"{span}calibration_error": _ratio(gap, scored),
                f"{span}macro_f1": _ratio(sum(f1s), len(f1s)),
                f"{span}estimated_accuracy": _ratio(total[_SURENESS], answered),
                f"{span}unseen_share": _ratio(total[_UNSEEN], answered),
            }
            precision, recall, share = f"{span}precision", f"{span}recall", f"{span}predicted_share"
            for row, labels, guesses, hits, all_guesses in zip(classes, *columns):
                row[precision] = hits / guesses if guesses > _NONE else math.nan
                row[recall] = hits / labels if labels > _NONE else math.nan
                row[share] = all_guesses / answered if answered else math.nan
        return report

    def export(self) -> dict[str, Any]:
        sums = {"sums": self._sums, "bins": self.bins, "by_class": self._by_class}
        baselines = {"counts": self._counts, "leaders": self._leaders}
        return sums | baselines | {"confusion": dict(self._confusion)}

    def restore(self, state: dict[str, Any]) -> None:
        self._sums, self.bins, self._by_class = state["sums"], state["bins"], state["by_class"]
        self._counts, self._leaders = state["counts"], state["leaders"]
        self._confusion = Counter(state["confusion"])


_Y = 3  # a numeric verdict is a forecast with the label after it
_Z_95, _Z_80 = 1.959963984540054, 1.2815515655446004
_NUMERIC_SCORES = ("mean_absolute_error", "rms_error", "coverage", "log_loss")


@kernel
def _add_numbers(values: Array, sums: Array) -> None:
    """Each column has a sum and a count of its own, for a forecast may lack any part."""
    for row in values:
        for column, value in enumerate(row):
            if np.isfinite(value):
                for span, fading in enumerate(_FADING):
                    sums[span, column, 0] = sums[span, column, 0] * fading + value
                    sums[span, column, 1] = sums[span, column, 1] * fading + 1


class NumberScores:
    def __init__(self) -> None:
        self._sums = np.zeros((2, len(_NUMERIC_SCORES), 2))

    def verdicts(self, forecasts: Forecasts, labels: Array, weights: Array) -> Array:
        return np.column_stack([forecasts.values, labels])

    def keep(self, verdict: Array, forecast: Array, width: int) -> bytes:
        return verdict[:LOG_DENSITY].tobytes()

    def recall(self, kept: bytes, verdict: Array) -> None:
        """Only the mean and stddev were kept, so the density is that of a Gaussian."""
        mean, stddev = verdict[:LOG_DENSITY] = np.frombuffer(kept or _NO_FORECAST)
        distance = (verdict[_Y] - mean) / stddev
        verdict[LOG_DENSITY] = -0.5 * distance**2 - np.log(stddev * math.sqrt(2 * math.pi))

    def add(self, verdicts: Array, unseen: Array, predicted: Array, scored: Array) -> Any:
        """For drift, a prediction counts as wrong if the label is outside its 80% interval."""
        (steps,) = scored.nonzero()
        rows = verdicts[steps]
        errors, stddevs = np.abs(rows[:, _Y] - rows[:, MEAN]), rows[:, STDDEV]
        sure = np.isfinite(stddevs)
        covered = np.where(sure, errors <= _Z_95 * stddevs, np.nan)
        errors[~sure] = np.nan
        _add_numbers(
            np.column_stack([errors, errors**2, covered, -rows[:, LOG_DENSITY]]), self._sums
        )
        return steps[sure], np.where(errors > _Z_80 * stddevs, 0, -1)[sure]

    def tallies(self) -> dict[str, float]:
        (error, count), _, (covered, _), _ = self._sums[0].tolist()
        return {"scored": count, "absolute_error": error, "covered": covered}

    def report(self, names: list[str]) -> dict[str, Any]:
        report: dict[str, Any] = {"scored": int(self._sums[0, :, 1].max())}
        for span, sums in zip(_SPANS, self._sums.tolist()):
            report |= {f"{span}{name}": _ratio(*pair) for name, pair in zip(_NUMERIC_SCORES, sums)}
            if report[f"{span}rms_error"]:
                report[f"{span}rms_error"] **= 0.5
        return report

    def export(self) -> dict[str, Any]:
        return {"sums": self._sums}

    def restore(self, state: dict[str, Any]) -> None:
        self._sums = state["sums"]


_NO_FORECAST = np.full(2, np.nan).tobytes()
