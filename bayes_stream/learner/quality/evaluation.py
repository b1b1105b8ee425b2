"""How well some predictions did against their labels, and whether others did better."""

from collections import Counter
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from bayes_stream.compiled import Array

THRESHOLDS = 0.0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99
_MOST_PAIRS = 10
_LEAST_CHANCE = 1e-15
_BY_CHANCE = 0.05


class Trial(NamedTuple):
    """One record. Of a class, `sureness` is the confidence, and of a number the stddev."""

    truth: Any
    said: Any  # None if there was no answer
    sureness: float = 0.0
    chance: float = 0.0  # of the true class
    tags: tuple[Collection[str], Collection[str]] = (), ()  # the true and the decided


def _share(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def errors_of(trials: list[Trial], classifies: bool) -> Array:
    if classifies:
        return np.array([trial.said != trial.truth for trial in trials], float)
    return np.abs(np.subtract(*np.array([trial[:2] for trial in trials], float).T))


def of_classes(trials: list[Trial]) -> dict[str, Any]:
    """A record with no answer counts as wrong. The interval is Wilson's, at 95%."""
    right = 1 - errors_of(trials, True)
    confidence, chances = np.array([trial[2:4] for trial in trials]).T
    interval = stats.binomtest(int(right.sum()), len(right)).proportion_ci(method="wilson")
    pairs = Counter(trial[:2] for trial in trials)
    labels, guesses = (Counter(trial[part] for trial in trials) for part in range(2))
    confused = [(*pair, n) for pair, n in pairs.most_common() if pair[1] not in (pair[0], None)]
    return {
        "accuracy": float(right.mean()),
        "interval": [float(interval.low), float(interval.high)],
        "majority_accuracy": max(labels.values()) / len(trials),
        "log_loss": float(-np.log(chances.clip(_LEAST_CHANCE)).mean()),
        "classes": [
            {"name": name, "labels": labels[name]}
            | {"precision": _share(pairs[name, name], guesses[name])}
            | {"recall": _share(pairs[name, name], labels[name])}
            for name, _ in (labels + Counter(guesses.keys() - labels.keys() - {None})).most_common()
        ],
        "confused": [
            dict(zip(("label", "prediction", "count"), c)) for c in confused[:_MOST_PAIRS]
        ],
        "by_confidence": [
            {"confidence": least, "coverage": float((sure := confidence >= least).mean())}
            | {"precision": _share(right[sure].sum(), sure.sum())}
            for least in THRESHOLDS
        ],
    }


def of_tags(trials: list[Trial]) -> dict[str, Any]:
    """Accuracy is that of the likeliest tag, and the rest is of the decided lists."""
    labels, guesses = (Counter(tag for t in trials for tag in t.tags[part]) for part in range(2))
    hits = Counter(tag for t in trials for tag in {*t.tags[0]} & {*t.tags[1]})
    both = labels + guesses
    classes = [
        {"name": name, "labels": labels[name]}
        | {
            "precision": _share(hits[name], guesses[name]),
            "recall": _share(hits[name], labels[name]),
        }
        for name, _ in both.most_common()
    ]
    return of_classes(trials) | {
        "majority_accuracy": max(labels.values(), default=0) / len(trials),
        "micro_f1": _share(2 * hits.total(), both.total()),
        "macro_f1": _share(sum(2 * hits[name] / both[name] for name in both), len(both)),
        "classes": classes,
    }


def of_numbers(trials: list[Trial]) -> dict[str, Any]:
    """Over the records that had an answer."""
    errors, stddevs = errors_of(trials, False), np.array([trial.sureness for trial in trials])
    errors, stddevs = errors[known := np.isfinite(errors)], stddevs[known]
    squared = _share((errors**2).sum(), len(errors))
    return {
        "accuracy": None,
        "mean_absolute_error": _share(errors.sum(), len(errors)),
        "rms_error": squared and squared**0.5,
        "coverage": _share((errors <= stats.norm.ppf(0.975) * stddevs).sum(), len(errors)),
    }


def compared(ours: Array, theirs: Array) -> dict[str, Any]:
    """Two jobs' errors on the same records, by the sign test. For classes that is McNemar's."""
    better, worse = int((ours < theirs).sum()), int((ours > theirs).sum())
    p_value = float(stats.binomtest(better, better + worse).pvalue) if better + worse else 1.0
    verdict = {"p_value": p_value, "beyond_chance": p_value < _BY_CHANCE}
    return {"records": len(ours), "better": better, "worse": worse} | verdict
