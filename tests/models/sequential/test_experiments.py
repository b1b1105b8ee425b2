import numpy as np
import pytest
from scipy import integrate, stats

import bayes_stream as bs
from tests.series import ab_test


def from_totals(totals, **settings):
    test = bs.ABTest(trials="n", **settings)
    for name, (successes, trials) in totals.items():
        test.learn_one({"variant": name, "n": trials}, successes)
    return test


def test_arms_agree_with_their_beta_posteriors():
    arms = from_totals({"new": (31, 400), "Control": (20, 390)}).arms
    new, old = stats.beta(31.5, 369.5), stats.beta(20.5, 370.5)
    assert (arms["new"].low, arms["new"].high) == pytest.approx(new.interval(0.95))
    chance = integrate.quad(lambda rate: new.pdf(rate) * old.cdf(rate), 0, 0.3)[0]
    assert arms["new"].chance_best == pytest.approx(chance, abs=0.002)
    assert arms["new"].lift == pytest.approx(31 / 400 / (20 / 390) - 1)
    shortfall = (new.rvs(200_000, 0) - old.rvs(200_000, 1)).clip(0).mean()
    assert arms["Control"].expected_loss == pytest.approx(shortfall, rel=0.02)


def test_totals_equal_single_events():
    single = ab_test([0.2, 0.3], 600, 0).arms
    totals = from_totals({n: (round(a.rate * a.trials), a.trials) for n, a in single.items()}).arms
    assert [*totals["b"][1:]] == pytest.approx(single["b"][1:])


@pytest.mark.parametrize(
    ("draw", "outcome"),
    [
        (lambda rng, rates: rng.random(len(rates)) < rates, None),
        (lambda rng, rates: rng.poisson(10 * rates), "count"),
        (lambda rng, rates: rng.exponential(100 * rates), None),
    ],
    ids=["conversions", "counts", "amounts"],
)
def test_equal_arms_seldom_have_a_winner_and_unequal_ones_have_the_right_one(draw, outcome):
    def winners(rates, runs, **settings):
        tests = (ab_test(rates, 4000, s, draw, outcome=outcome, **settings) for s in range(runs))
        return [test.decision.hypothesis for test in tests if test.decision]

    assert len(winners([0.2, 0.2], 60)) <= 5
    assert winners([0.2, 0.3, 0.1], 5) == ["b"] * 5
    assert winners([0.2, 0.3, 0.1], 5, better="lower") == ["c"] * 5


def test_close_arms_are_equivalent_within_a_margin():
    assert ab_test([0.2, 0.2], 6000, 0, margin=0.05).decision.hypothesis == "equivalent"
    assert ab_test([0.2, 0.2], 6000, 0, margin=0.005).decision is None


def test_a_decision_stands():
    decision = (test := ab_test([0.1, 0.4], 500, 0)).decision
    test.predict_learn_many([{"variant": "a"}] * 2000, [True] * 2000)
    assert (decision.hypothesis, test.decision) == ("b", decision)


def test_uneven_assignment_is_judged_against_the_shares_intended():
    totals = {"a": (900, 9000), "b": (100, 1000)}
    assert from_totals(totals).is_uneven
    assert not from_totals(totals, shares={"a": 9, "b": 1}).is_uneven
    assert not ab_test([0.1, 0.1], 5000, 0).is_uneven


def test_daily_totals_are_not_uneven_between_one_arm_and_the_next():
    test = bs.ABTest(trials="n")
    test.predict_learn_many([{"variant": name, "n": 1000} for name in "abcabcab"], [50] * 8)
    assert (test.findings, test.is_uneven) == ([], False)


def test_more_conversions_than_trials_are_refused():
    with pytest.raises(ValueError, match="a conversion"):
        from_totals({"a": (5, 3)}, outcome="conversion")


def test_amounts_have_students_interval():
    amounts, test = np.random.default_rng(0).normal(30, 5, 12), bs.ABTest()
    test.predict_learn_many([{"variant": "a"}] * 12, amounts)
    expected = stats.ttest_1samp(amounts, 0).confidence_interval()
    assert (test.arms["a"].low, test.arms["a"].high) == pytest.approx(expected)
