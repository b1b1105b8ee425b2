"""Laws that every model obeys."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from river import checks, linear_model, naive_bayes, preprocessing

import bayes_stream as bs
from bayes_stream import hypotheses as h
from bayes_stream.models.base import Turns
from tests import streams

TEXTS = streams.documents(300)
RECORDS, LABELS = streams.table(300)
CATEGORIES = streams.only(RECORDS, "colour", "member"), LABELS
NUMBERS = streams.only(RECORDS, "height", "spend"), LABELS
POINTS = streams.points(300)
CURVES = {"line": h.Polynomial([1, -1], 0.5), "bowl": h.Polynomial([1, -1, 0.5], 0.5)}
ARMS = [{"variant": label} for label in LABELS]
AMOUNTS = ARMS, POINTS[1]
CONVERSIONS = ARMS, [y > 1 for y in POINTS[1]]
STEPS = ARMS, [y + 20 * (n // 100) for n, y in enumerate(POINTS[1])]
PSEUDO = {"c0": {"w1": 3, "rare": 0.5}, "c2": {"w2": 2}}

PLAIN = {
    "multinomial": (bs.MultinomialNB(), TEXTS),
    "pairs": (bs.MultinomialNB(pairs=True, stop_words=["w0"], pseudo_counts=PSEUDO), TEXTS),
    "bernoulli": (bs.BernoulliNB(), TEXTS),
    "complement": (bs.ComplementNB(), TEXTS),
    "categorical": (bs.CategoricalNB(), CATEGORIES),
    "gaussian": (bs.GaussianNB(), NUMBERS),
    "mixed": (bs.MixedNB(), (RECORDS, LABELS)),
}
CONJUGATE = {
    "beta": (h.BetaBernoulli(by="variant"), CONVERSIONS),
    "gamma": (h.GammaPoisson(by="variant"), (ARMS, [abs(round(y)) for y in POINTS[1]])),
    "normal": (h.NormalGamma(stddev_weight=3, by="variant"), AMOUNTS),
    "conversions": (bs.ABTest(), CONVERSIONS),
    "amounts": (bs.ABTest(), AMOUNTS),
}
ALL = (
    PLAIN
    | CONJUGATE
    | {
        "changes": (bs.ChangePoint(), STEPS),
        "auto": (bs.AutoNB(), TEXTS),
        "auto table": (bs.AutoNB(), (RECORDS, LABELS)),
        "auto capped": (bs.AutoNB(max_words=200, half_life=4), TEXTS),
        "auto sorted": (bs.AutoNB(sample_size=40), streams.in_class_order(*TEXTS)),
        "auto sorted table": (
            bs.AutoNB(max_words=100, half_life=6),
            streams.in_class_order(RECORDS, LABELS, runs_of=30),
        ),
        "auto vectors": (bs.AutoNB(), streams.vectors(300)),
        "auto sorted vectors": (
            bs.AutoNB(half_life=7, sample_size=40),
            streams.in_class_order(*streams.vectors(300)),
        ),
        "auto declared": (bs.AutoNB(classes={"c1": "w1 w2", "other": None}), TEXTS),
        "auto series": (bs.AutoNB(time_series=True), (RECORDS, LABELS)),
        "capped": (bs.BernoulliNB(max_words=60), TEXTS),
        "fading": (bs.MixedNB(half_life=3), (RECORDS, LABELS)),
        "keywords": (bs.MultinomialNB(keywords=20), TEXTS),
        "regression": (bs.BayesianRegression(degree=2), POINTS),
        "fields": (bs.BayesianRegression(half_life=50), (NUMBERS[0], POINTS[1])),
        "polynomial": (bs.PolynomialPosterior(half_life=100), POINTS),
        "curves": (bs.HypothesisPosterior(CURVES, switch_rate=0.01), POINTS),
        "learners": (
            bs.HypothesisPosterior({"m": bs.MultinomialNB(), "b": bs.BernoulliNB()}),
            TEXTS,
        ),
    }
)


def each(models):
    return pytest.mark.parametrize(("prototype", "stream"), models.values(), ids=models)


def trained(prototype, xs, ys):
    model = prototype.fresh()
    model.predict_learn_many(xs, ys)
    return model


def answer(model, x):
    return model.predict_proba_one(x) if model.classifies else [*model.predict_distribution_one(x)]


def assert_same_answers(first, second, xs):
    for x in xs:
        assert answer(first, x) == pytest.approx(answer(second, x), abs=1e-9)


@each(ALL)
def test_a_block_equals_a_plain_loop(prototype, stream):
    xs, ys = stream
    ys = [None if index % 7 == 0 else y for index, y in enumerate(ys)]
    whole, single = prototype.fresh(), prototype.fresh()
    for x, y, row in zip(xs, ys, whole.predict_learn_many(xs, ys).tolist()):
        said = answer(single, x)
        assert row == ([said.get(c, 0) for c in whole.classes_] if whole.classifies else said)
        if y is not None:
            single.learn_one(x, y)
    assert whole.to_bytes() == single.to_bytes()


@each(ALL)
@settings(max_examples=4)
@given(cut=st.integers(0, 300))
def test_a_restored_model_equals_an_unbroken_one(prototype, stream, cut):
    xs, ys = stream
    unbroken = prototype.fresh()
    expected = unbroken.predict_learn_many(xs, ys)
    restored = bs.load_model(trained(prototype, xs[:cut], ys[:cut]).to_bytes())
    np.testing.assert_array_equal(restored.predict_learn_many(xs[cut:], ys[cut:]), expected[cut:])
    assert restored.to_bytes() == unbroken.to_bytes()


@each(ALL)
def test_predicting_and_copying_leave_the_state_alone(prototype, stream):
    xs, ys = stream
    model = trained(prototype, xs[:2], ys[:2])
    before = model.to_bytes()
    model.predict_learn_many(xs)
    pickle.loads(pickle.dumps(model)).predict_learn_many(xs, ys)
    assert model.to_bytes() == before


@each(PLAIN)
@settings(max_examples=4)
@given(cut=st.integers(0, 300))
def test_merged_parts_equal_the_whole(prototype, stream, cut):
    xs, ys = stream
    merged = trained(prototype, xs[cut:], ys[cut:]).merge(trained(prototype, xs[:cut], ys[:cut]))
    assert_same_answers(merged, trained(prototype, xs, ys), xs[:30])


@each(PLAIN | CONJUGATE | {"curves": (bs.HypothesisPosterior(CURVES), POINTS)})
def test_unlearning_undoes_learning(prototype, stream):
    xs, ys = stream
    model = trained(prototype, xs, ys)
    for x, y in zip(xs[:200], ys[:200]):
        model.unlearn_one(x, y)
    assert_same_answers(model, trained(prototype, xs[200:], ys[200:]), xs[:30])


@each(PLAIN | {"regression": ALL["regression"], "polynomial": (bs.PolynomialPosterior(), POINTS)})
def test_a_weight_equals_repeats(prototype, stream):
    xs, ys = stream
    weighted = prototype.fresh()
    weighted.predict_learn_many(xs[:50], ys[:50], [3] * 50)
    assert_same_answers(weighted, trained(prototype, xs[:50] * 3, ys[:50] * 3), xs[50:70])


@each(ALL)
def test_a_refused_record_leaves_the_whole_block_unlearnt(prototype, stream):
    xs, ys = stream
    ys = ys if prototype.fields_read != () else [*ys[:20], object()]
    model = trained(prototype, xs[:5], ys[:5])
    before = model.to_bytes()
    with pytest.raises(ValueError, match=r"got|has no"):
        model.predict_learn_many([*xs[:20], object()], ys[:21])
    assert model.to_bytes() == before


@pytest.mark.parametrize(
    "model",
    [
        *(bs.AutoNB(), bs.MultinomialNB(), bs.BernoulliNB(), bs.ComplementNB()),
        *(bs.CategoricalNB(), bs.GaussianNB(), bs.MixedNB(), bs.BayesianRegression()),
        bs.HypothesisPosterior({"low": h.Gaussian(35, 2), "high": h.Gaussian(45, 2)}),
        bs.HypothesisPosterior({"ours": bs.GaussianNB(), "river": naive_bayes.GaussianNB()}),
        bs.HypothesisPosterior(
            {
                "ours": bs.BayesianRegression(prior_variance=1),
                "river": preprocessing.StandardScaler() | linear_model.LinearRegression(),
            }
        ),
    ],
    ids=lambda model: type(model).__name__,
)
def test_rivers_checks_pass(model):
    assert not model._unit_test_skips()
    checks.check_estimator(model)


@each(ALL)
def test_models_that_take_their_steps_together_are_each_as_if_alone(prototype, stream):
    rng, (xs, ys) = np.random.default_rng(0), stream
    ys = [None if index % 7 == 0 else y for index, y in enumerate(ys)]
    together, alone, start = [prototype.copy() for _ in range(5)], {}, 0
    while start < len(xs) - 40:
        chosen, sizes = rng.permutation(5)[:4].tolist(), rng.integers(10, size=4)
        ends, part = sizes.cumsum().tolist(), slice(start, start := start + sizes.sum())
        steps = xs[part], ys[part], [float(y is not None) for y in ys[part]]
        turns = Turns([together[n] for n in chosen], ends, *steps)
        said = prototype.accept_together(turns).forecast().values
        for n, first, stop in zip(chosen, turns.starts, ends):
            if first < stop:
                own = alone.setdefault(n, prototype.fresh()).step_many(
                    *(s[first:stop] for s in steps)
                )
                np.testing.assert_array_equal(said[first:stop, : own.values.shape[1]], own.values)
    assert [model.to_bytes() for model in together] == [alone[n].to_bytes() for n in range(5)]


@each(ALL)
def test_a_copy_goes_its_own_way(prototype, stream):
    xs, ys = stream
    model = trained(prototype, xs[:3], ys[:3])
    before, twin = model.to_bytes(), model.copy()
    twin.predict_learn_many(xs[3:], ys[3:])
    assert (model.to_bytes(), twin.to_bytes()) == (before, trained(prototype, xs, ys).to_bytes())
