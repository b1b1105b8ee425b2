import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import bayes_stream as bs
from tests import reviews, streams

XS, YS = streams.vectors(5000)
PAIRS = list(zip(XS, YS))
HELD_OUT = PAIRS[3000:]


def accuracy(xs, ys):
    (model := bs.AutoNB()).predict_learn_many(xs, ys)
    return reviews.accuracy_and_coverage(model, HELD_OUT)[0]


@pytest.fixture(scope="module")
def best():
    rows = [x["v"] for x in XS]
    return LinearDiscriminantAnalysis().fit(rows[:3000], YS[:3000]).score(rows[3000:], YS[3000:])


@pytest.mark.parametrize("runs_of", ["shuffled", None, 5, 100])
def test_it_does_as_well_as_discriminant_analysis_in_any_order(best, runs_of):
    given = XS[:3000], YS[:3000]
    assert (
        accuracy(*given if runs_of == "shuffled" else streams.in_class_order(*given, runs_of))
        > best - 0.03
    )


def test_units_and_origin_do_not_matter():
    moved = [{"v": 1000 * x["v"] + 5000} for x in XS[:600]]
    ours, theirs = (bs.AutoNB().predict_learn_many(xs, YS[:600]) for xs in (XS[:600], moved))
    assert np.abs(theirs - ours)[100:].mean() < 0.01


def test_unlearning_leaves_the_means_and_the_scatter_of_the_rest():
    (model := bs.AutoNB()).predict_learn_many(XS[:405], YS[:405])
    for x, y in PAIRS[400:405]:
        model.erase_one(x, y)
    stored, rows = (
        model.export()["evidence"]["meaning"],
        np.array([x["v"] for x in XS[:400]], float),
    )
    groups = [rows[np.equal(YS[:400], name)] for name in model.classes_]
    assert stored["sums"] == pytest.approx(np.array([own.sum(axis=0) for own in groups]))
    expected = sum(np.cov(own.T) * (len(own) - 1) for own in groups)
    assert stored["scatter"] == pytest.approx(expected, rel=1e-3, abs=0.05)
    assert XS[404]["v"].tobytes() not in model.export()["evidence"]["sample"]["vectors"].tobytes()


def test_corrections_leave_it_as_if_the_labels_had_been_right():
    learnt = PAIRS[:2000]
    clean, mended = (
        reviews.accuracy_and_coverage(reviews.corrected(learnt, wrong), HELD_OUT)
        for wrong in ({}, dict(reviews.mistakes(learnt, 200))["scattered, any"])
    )
    assert mended == pytest.approx(clean, abs=0.02)


def test_merged_classes_share_their_vectors():
    (model := bs.AutoNB()).predict_learn_many(XS[:1000], YS[:1000])
    model.rename_class("c0", "c1")
    merged = [(x, y.replace("0", "1")) for x, y in HELD_OUT]
    (clean := bs.AutoNB()).predict_learn_many(XS[:1000], [y.replace("0", "1") for y in YS[:1000]])
    ours, theirs = (reviews.accuracy_and_coverage(each, merged)[0] for each in (model, clean))
    assert ours > theirs - 0.03


@pytest.mark.parametrize(
    ("vector", "cause"),
    [([0.5] * 23, "23 numbers"), ([np.nan] * 24, "NaN"), ([[0.5] * 24], "shape"), ("a", "vector")],
)
def test_a_bad_vector_is_refused_and_teaches_nothing(vector, cause):
    (model := bs.AutoNB(types={"v": "vector"})).predict_learn_many(XS[:10], YS[:10])
    before = model.to_bytes()
    with pytest.raises(ValueError, match=cause):
        model.predict_learn_many([XS[10], {"v": vector}], ["c0", "new"])
    assert model.to_bytes() == before


def test_a_small_model_has_no_covariance():
    xs, ys = streams.vectors(20, width=768)
    (model := bs.AutoNB()).predict_learn_many(xs, ys)
    assert model.nbytes < 768 * 768 * 4 / 5


@pytest.mark.parametrize("classes", [2, 3, 5])
def test_with_one_vector_for_each_class_the_last_is_not_favoured(classes):
    rng, model = np.random.default_rng(0), bs.AutoNB()
    centres = rng.normal(size=(classes, 64)) + 2
    for label, centre in enumerate(centres):
        model.learn_one({"v": centre}, label)
    near = 0.3 * centres + 0.7 * (rng.normal(size=centres.shape) + 2)
    assert [model.predict_one({"v": vector}) for vector in near] == list(range(classes))
