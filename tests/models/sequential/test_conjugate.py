import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from scipy import integrate, stats

import bayes_stream as bs
from bayes_stream import hypotheses as h

COUNTS, AMOUNTS = [3, 0, 7, 2, 2], [1.5, -0.2, 3.1, 0.9]


def learnt(model, ys, xs=None):
    model.predict_learn_many(xs or [{}] * len(ys), ys)
    return model


def test_every_sequence_of_classes_has_the_chance_that_an_urn_gives_it():
    total = 0
    for labels in itertools.product("abc", repeat=4):
        urn, chance = {"a": 1, "b": 2, "c": 4}, Fraction(1)
        model = learnt(h.DirichletCategorical(dict(urn)), labels)
        for label in labels:
            chance *= Fraction(urn[label], sum(urn.values()))
            urn[label] += 1
        assert math.exp(model.log_evidence) == pytest.approx(chance)
        total += math.exp(model.log_evidence)
    assert total == pytest.approx(1)


def test_bernoulli_evidence_is_the_beta_binomial():
    model = learnt(h.BetaBernoulli(2, 3), [True, False, False, True, True])
    expected = stats.betabinom.pmf(3, 5, 2, 3) / math.comb(5, 3)
    assert math.exp(model.log_evidence) == pytest.approx(expected)


def test_poisson_evidence_is_the_integral_over_the_rate():
    def joint(rate):
        return stats.poisson.pmf(COUNTS, rate).prod() * stats.gamma.pdf(rate, 2, scale=1 / 0.5)

    evidence = math.exp(learnt(h.GammaPoisson(2, 0.5), COUNTS).log_evidence)
    assert evidence == pytest.approx(integrate.quad(joint, 0, 50, epsabs=0)[0])


def test_gaussian_evidence_is_a_multivariate_t():
    model = learnt(h.NormalGamma(1, 2, mean_weight=0.5, stddev_weight=3), AMOUNTS)
    expected = stats.multivariate_t([1] * 4, 2**2 * (np.eye(4) + 1 / 0.5), df=3).logpdf(AMOUNTS)
    assert model.log_evidence == pytest.approx(expected)


@pytest.mark.parametrize(
    ("kind", "ys"),
    [
        (h.BetaBernoulli, [True, False, True, False]),
        (h.GammaPoisson, COUNTS[:4]),
        (h.NormalGamma, AMOUNTS),
    ],
)
def test_a_posterior_weighs_one_parameter_against_one_for_each_group_and_unlearns(kind, ys):
    def expected(count):
        apart = sum(learnt(kind(), ys[first:count:2]).log_evidence for first in (0, 1))
        return pytest.approx(1 / (1 + math.exp(learnt(kind(), ys[:count]).log_evidence - apart)))

    xs = [{"shop": name} for name in "abab"]
    model = learnt(bs.HypothesisPosterior({"same": kind(), "apart": kind(by="shop")}), ys, xs)
    assert model.posterior["apart"] == expected(4)
    model.unlearn_one(xs[3], ys[3])
    assert model.posterior["apart"] == expected(3)


@pytest.mark.parametrize(
    ("model", "y", "cause"),
    [
        (h.GammaPoisson(), 1.5, "whole number"),
        (h.BetaBernoulli(), "yes please", "one of"),
        (h.NormalGamma(by="shop"), 1, "no 'shop'"),
    ],
)
def test_what_does_not_fit_is_refused(model, y, cause):
    with pytest.raises(ValueError, match=cause):
        model.learn_one({}, y)
