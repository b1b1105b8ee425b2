import math
from fractions import Fraction
from itertools import pairwise, product

import numpy as np
import pytest
from river import base, naive_bayes
from scipy import special, stats

import bayes_stream as bs
from bayes_stream import hypotheses as h
from tests import streams

COINS = {"fair": h.Bernoulli(0.5), "loaded": h.Bernoulli(0.75), "trick": h.Bernoulli(1)}


def fit(model, ys, xs=None):
    model.predict_learn_many(xs or [{}] * len(ys), ys)
    return model


def test_coins_equal_exact_fractions():
    model = fit(bs.HypothesisPosterior(COINS, {"fair": 6, "loaded": 3, "trick": 1}), [1, 1, 1])
    joint = [Fraction(6, 80), Fraction(3 * 27, 640), Fraction(1, 10)]
    assert list(model.posterior.values()) == pytest.approx([p / sum(joint) for p in joint])
    assert model.log_evidence == pytest.approx(math.log(sum(joint)))
    assert model.log_bayes_factor("loaded", "fair") == pytest.approx(math.log(27 / 8))
    heads = (joint[0] / 2 + joint[1] * 3 / 4 + joint[2]) / sum(joint)
    assert model.predict_proba_one({})[True] == pytest.approx(heads)
    assert isinstance(model, base.Classifier)


@pytest.mark.parametrize(("predict", "heads"), [("map", 0.5), ("ml", 1.0)])
def test_predicting_by_one_hypothesis(predict, heads):
    model = bs.HypothesisPosterior(COINS, {"fair": 98, "loaded": 1, "trick": 1}, predict)
    assert fit(model, [1, 1]).predict_proba_one({})[True] == heads


def test_an_impossible_label_rules_out_until_it_is_taken_back():
    model = fit(bs.HypothesisPosterior(COINS), [1, 0])
    assert model.posterior["trick"] == 0
    model.unlearn_one({}, 0)
    assert model.posterior["trick"] == pytest.approx(1 / 2.25)


def test_every_numeric_kind_equals_scipy():
    ys, xs = [3, 0, 5, 2], [1.0, 2.0, 3.0, 4.0]
    kinds = {
        "poisson": (h.Poisson(2.5), stats.poisson.logpmf(ys, 2.5), 2.5),
        "gaussian": (h.Gaussian(2, 3), stats.norm.logpdf(ys, 2, 3), 2),
        "frozen": (stats.nbinom(4, 0.5), stats.nbinom.logpmf(ys, 4, 0.5), 4),
        "named": (h.Distribution("t", [3], {"loc": 1}), stats.t.logpdf(ys, 3, 1), 1),
        "line": (h.Polynomial([1, 0.5], 2), stats.norm.logpdf(ys, 1 + np.array(xs) / 2, 2), 5.5),
        "root": (h.Curve("math:sqrt", 2), stats.norm.logpdf(ys, np.sqrt(xs), 2), 3),
    }
    given, log_likelihoods, means = zip(*kinds.values())
    model = fit(bs.HypothesisPosterior(dict(zip(kinds, given))), ys, xs)
    totals = np.sum(log_likelihoods, axis=1)
    np.testing.assert_allclose(list(model.posterior.values()), special.softmax(totals), rtol=1e-12)
    assert model.log_evidence == pytest.approx(special.logsumexp(totals) - math.log(6), rel=1e-12)
    assert model.predict_one(9.0) == pytest.approx(special.softmax(totals) @ means, rel=1e-12)
    assert bs.load_model(model.to_bytes(), allow_imports=True).posterior == model.posterior
    with pytest.raises(ValueError, match="would import and run 'math:sqrt'"):
        bs.load_model(model.to_bytes())


def test_a_users_log_likelihood():
    model = fit(bs.HypothesisPosterior({"a": lambda x, y: -y, "b": lambda x, y: -2 * y}), [1, 2])
    assert model.log_bayes_factor("a", "b") == pytest.approx(3)


def test_a_tiny_probability_is_kept_and_recovers():
    pair = {"low": h.Gaussian(0, 1), "high": h.Gaussian(1, 1)}
    model = bs.HypothesisPosterior(pair, {"low": 1, "high": 4e-31})
    assert fit(model, [0.5]).posterior["high"] == pytest.approx(4e-31, rel=1e-12)
    assert fit(model, [0.0] * 5000).decision == ("low", 1)
    assert fit(model, [1.0] * 5200).decision == ("high", 1 + 5000 + 5146)


def test_a_million_records_equal_the_direct_sum():
    ys = np.random.default_rng(0).normal(0.0005, 1, 1_000_000)
    model = bs.HypothesisPosterior({"a": h.Gaussian(0, 1), "b": h.Gaussian(0.001, 1)})
    assert np.isfinite(model.predict_learn_many(ys, ys)).all()
    odds = math.fsum(0.001 * ys - 0.001**2 / 2)
    assert model.posterior["b"] == pytest.approx(special.expit(odds), abs=1e-9)
    evidence = math.fsum(stats.norm.logpdf(ys)) + np.logaddexp(0, odds) - math.log(2)
    assert model.log_evidence == pytest.approx(evidence, rel=1e-13)


def test_switching_equals_enumerating_every_path():
    heads, prior, rate, ys = [0.5, 0.75, 1], [0.5, 0.3, 0.2], 0.1, [1, 0, 1, 1]
    ends = np.zeros(3)
    for path in product(range(3), repeat=len(ys) + 1):
        moves = [(1 - rate) * (a == b) + rate * prior[b] for a, b in pairwise(path)]
        tosses = [heads[coin] if y else 1 - heads[coin] for coin, y in zip(path, ys)]
        ends[path[-1]] += prior[path[0]] * math.prod(moves) * math.prod(tosses)
    model = fit(bs.HypothesisPosterior(COINS, dict(zip(COINS, prior)), switch_rate=rate), ys)
    np.testing.assert_allclose(list(model.posterior.values()), ends / ends.sum())
    assert model.log_evidence == pytest.approx(math.log(ends.sum()))


def test_regressions_are_weighed_by_their_evidence():
    xs, ys = streams.points(30)
    fits = {k: bs.BayesianRegression(k, prior_variance=1, noise_variance=0.1) for k in range(4)}
    model = fit(bs.HypothesisPosterior(fits), ys, xs)
    expected = special.softmax([fit(each, ys, xs).log_evidence for each in fits.values()])
    np.testing.assert_allclose(list(model.posterior.values()), expected, rtol=1e-9)


def test_a_river_model_competes_but_cannot_be_stored():
    texts, labels = streams.documents(100)
    bags = [bs.tokenize(text) for text in texts]
    twins = {"ours": bs.MultinomialNB(unseen="smooth"), "river": naive_bayes.MultinomialNB()}
    model = fit(bs.HypothesisPosterior(twins), labels, bags)
    assert model.posterior == pytest.approx({"ours": 0.5, "river": 0.5})
    with pytest.raises(TypeError, match="no pickle-free state"):
        model.to_bytes()


def test_classes_and_numbers_do_not_mix():
    with pytest.raises(ValueError, match="all describe classes, or all numbers"):
        bs.HypothesisPosterior({"a": h.Bernoulli(0.5), "b": h.Poisson(1)})


def test_a_classs_first_label_costs_a_hypothesis_that_learns_nothing():
    model = bs.HypothesisPosterior({"rare": h.Bernoulli(0.05), "learns": bs.CategoricalNB()})
    labels = [0, 0, 0, 1] + [0, 0, 0, 0, 1] * 200
    model.predict_learn_many([{}] * 4, labels[:4])
    assert model.decision is None
    model.predict_learn_many([{}] * 1000, labels[4:])
    assert model.log_bayes_factor("learns", "rare") == pytest.approx(137, abs=0.5)


def test_a_posterior_that_underflows_is_no_error_whatever_numpy_was_told():
    coins = bs.HypothesisPosterior({"fair": h.Bernoulli(0.5), "loaded": h.Bernoulli(0.99)})
    levels = bs.HypothesisPosterior({"low": h.Gaussian(0, 1), "high": h.Gaussian(50, 1)})
    curve = bs.PolynomialPosterior()
    with np.errstate(all="raise"):
        coins.predict_learn_many([{}] * 2000, [True] * 2000)
        levels.predict_learn_many([{}] * 5, [50.0] * 5)
        curve.predict_learn_many(range(900), [x * x + x % 2 for x in range(900)])
        assert (coins.posterior["loaded"], levels.posterior["high"]) == (1, 1)
        assert np.isfinite([curve.log_evidence, *curve.coefficients]).all()
