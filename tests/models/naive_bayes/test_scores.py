"""AutoNB's scores against their formulas, worked from the records and each lesson's errors."""

from collections import Counter

import numpy as np
import pytest
from scipy import special, stats

import bayes_stream as bs
from bayes_stream.features.bag import bag_of
from bayes_stream.models.naive_bayes.auto import scores
from bayes_stream.models.naive_bayes.table.lookup import look_up
from tests import streams

RECORDS, LABELS = streams.table(400)
STREAM = [(x, y) for x, y in zip(streams.only(RECORDS, "text", "height"), LABELS) if len(x) == 2]


def scores_of(model, record):
    """The kernel's scores by field's kind and name, and the first blend's probabilities."""
    evidence, fields = model._evidence, model._fields.known
    bag, groups = bag_of(model._fields.pack([record], [0]))
    scores.weigh(bag, groups)
    look_up(evidence.table, bag, groups, True)
    rows = np.empty((len(evidence.weights.names), len(model.classes_)))
    learnt = evidence.table, evidence.moments, evidence.sums, evidence.places
    known = scores.fill_scores(*learnt, bag, groups, rows)
    names = [(fields[f].kind if f >= 0 else f, name) for f, name in evidence.weights.names]
    prior = (1 - known) * np.log(evidence.table.class_weights)
    return dict(zip(names, rows)), special.softmax(evidence.blend[-1] @ rows + prior)


def rough_log(x):
    """Exact at powers of two, and straight between them."""
    doublings = np.floor(np.log2(x))
    return (doublings + x / 2**doublings - 1) * np.log(2)


def weighed(text, words):
    counts = Counter(text.split())
    values = np.log1p([counts[word] for word in words])
    return np.ceil(values / np.linalg.norm(values) * 4096 - 1e-6) / 4096


def log_density(x, values, weights, everything):
    weight, variance = weights.sum(), everything.var()
    mean = np.average(values, weights=weights)
    centre = (weight * mean + 0.01 * everything.mean()) / (weight + 0.01)
    spread = (weights @ (values - mean) ** 2 + variance / (1 + weight) ** 2) / (weight + 1)
    t = stats.t(scores.TAIL)
    return t.logpdf((x - centre) / spread**0.5) - t.logpdf(0) - np.log(spread / variance) / 2


def standardised(x, values):
    return np.clip((x - values.mean()) / values.std(), -4, 4) if len(values) > 1 else 0


@pytest.fixture(scope="module")
def both():
    model = bs.AutoNB(pairs=False, time_series=True)
    (*learnt, (record, _)), classes = STREAM, list(dict.fromkeys(y for _, y in STREAM))
    truth = np.array([[y == name for name in classes] for _, y in learnt], float)
    chances = np.zeros_like(truth)
    for row, (x, y) in zip(chances, learnt):
        if model.classes_:
            row[: len(model.classes_)] = scores_of(model, x)[1]
        model.learn_one(x, y)
        assert not model._evidence.is_doubted  # so every label is a lesson
    raw = truth - chances
    errors = np.where(abs(raw) >= 0.02, raw, 0)
    words = sorted({word for x, _ in STREAM for word in x["text"].split()})
    bags, v = (
        np.array([weighed(x["text"], words) for x, _ in learnt]),
        weighed(record["text"], words),
    )
    n = bags.T @ truth
    seen, totals = n.sum(axis=1) > 0, n.sum(axis=0)
    v *= seen
    had_word = np.cumsum(bags[:, :, None] * truth[:, None, :], axis=0) > 0
    word_errors = (bags[:, :, None] * errors[:, None, :] * had_word).sum(axis=0)
    surprise = bags.T**2 @ (errors**2).sum(axis=1)
    heights, x = np.array([x["height"] for x, _ in learnt]), record["height"]
    moves = errors * np.array([[standardised(h, heights[:i])] for i, h in enumerate(heights)])
    age = np.arange(len(learnt))[::-1]

    def densities(fading):
        own = [heights[column > 0] for column in truth.T]
        return [log_density(x, h, fading ** np.arange(len(h))[::-1], heights) for h in own]

    at_zero = rough_log(1 + totals / (scores.ALPHA * seen.sum()))
    expected = {
        "prior": rough_log(truth.sum(axis=0) + 0.1),
        "bias": 0.02 * raw.sum(axis=0),
        "recent_prior": rough_log(0.998**age @ truth + 0.1),
        "latest_prior": rough_log(0.9**age @ truth + 0.1),
        "likelihood": v @ (rough_log(1 + n / scores.ALPHA) - at_zero),
        "share": v @ (n / (n.sum(axis=1, keepdims=True) + scores.PRIOR_COUNT)),
        "errors": v @ (word_errors / np.sqrt(surprise + scores.PRIOR_SURPRISE)[:, None]),
        "size": v.sum() * totals / totals.sum(),
        "density": densities(1.0),
        "latest_density": densities(0.8),
        "slope": standardised(x, heights) * moves.sum(axis=0) / np.sqrt((moves**2).sum(axis=0) + 1),
    }
    found = {
        name: row for (kind, name), row in scores_of(model, record)[0].items() if kind != scores.BIN
    }
    return found, expected


@pytest.mark.parametrize("name", [score.name for score in scores.SCORES])
def test_a_score_equals_its_formula(name, both):
    found, expected = both
    assert np.abs(expected[name]).max() > 0.01
    np.testing.assert_allclose(found[name], expected[name], rtol=1e-4, atol=1e-5)
