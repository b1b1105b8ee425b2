import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import bayes_stream as bs
from tests import streams


def outcomes(model, xs, ys):
    """Whether each prediction was right, its confidence, and the probability of the label."""
    posteriors = model.predict_learn_many(xs, ys)
    truth = np.array([model.classes_.index(y) for y in ys])
    return posteriors.argmax(1) == truth, posteriors.max(1), posteriors[range(len(ys)), truth]


def test_it_is_calibrated_where_plain_naive_bayes_is_not():
    texts, labels = streams.documents(6000, classes=6, length=3)
    texts = [f"{text} {text.replace('w', 'v')} {text.replace('w', 'u')}" for text in texts]
    right, confidence, chances = outcomes(bs.AutoNB(), texts, labels)
    plain_right, plain_confidence, plain_chances = outcomes(bs.MultinomialNB(), texts, labels)
    assert (
        abs(confidence.mean() - right.mean()) < 0.02 < plain_confidence.mean() - plain_right.mean()
    )
    assert np.log(chances[100:]).mean() > np.log(plain_chances[100:]).mean() + 0.1


def test_shuffled_labels_leave_nothing_to_learn():
    texts, _ = streams.documents(5000)
    labels = np.random.default_rng(0).choice(list("abc"), 5000, p=[0.6, 0.3, 0.1]).tolist()
    right, _, _ = outcomes(bs.AutoNB(), texts, labels)
    assert right.mean() == pytest.approx(labels.count("a") / 5000, abs=0.02)


def permuted_stream():
    texts, labels = streams.documents(12_000, classes=10, vocabulary=3000)
    return texts, labels[:8000] + [f"c{(int(label[1]) + 1) % 10}" for label in labels[8000:]]


def test_it_recovers_from_permuted_labels_like_a_new_model():
    texts, labels = permuted_stream()
    right = outcomes(bs.AutoNB(), texts, labels)[0][8000:]
    assert right.mean() > outcomes(bs.AutoNB(), texts[8000:], labels[8000:])[0].mean() - 0.02


def test_a_trial_does_not_depend_on_blocks_or_restarts():
    texts, labels = permuted_stream()
    labels = [None if n % 11 == 5 else label for n, label in enumerate(labels)]
    whole, parts = bs.AutoNB(), bs.AutoNB()
    expected = whole.predict_learn_many(texts, labels)
    parts.predict_learn_many(texts[:7990], labels[:7990])
    for text, label in zip(texts[7990:8100], labels[7990:8100]):
        if label:
            parts.learn_one(text, label)
    assert parts.export()["trial"]
    for start in range(8100, 12_000, 650):
        parts, rest = bs.load_model(parts.to_bytes()), slice(start, start + 650)
        posteriors = parts.predict_learn_many(texts[rest], labels[rest])
        np.testing.assert_array_equal(posteriors, expected[rest])
    assert not parts.export()["trial"]
    assert parts.to_bytes() == whole.to_bytes()


def test_a_burst_of_wrong_labels_does_not_cost_it_its_counts():
    texts, labels = permuted_stream()
    true = streams.documents(12_000, classes=10, vocabulary=3000)[1]
    model = bs.AutoNB()
    model.predict_learn_many(texts, labels[:8050] + true[8050:])
    assert sum(model.class_counts.values()) == 12_000


def test_unlearning_takes_back_the_counts():
    texts, labels = streams.documents(100)
    model = bs.AutoNB()
    model.predict_learn_many(texts, labels)
    before = model.counts(), model.class_counts
    model.learn_one("w1 brand new words", "c0")
    model.unlearn_one("w1 brand new words", "c0")
    assert (model.counts(), model.class_counts) == before


def test_unlearning_what_it_does_not_hold_takes_nothing():
    model = bs.AutoNB()
    model.predict_learn_many(["new words", "other"], ["rare", "common"])
    model.unlearn_one("forgotten words", "rare")
    assert (model.class_counts["rare"], list(model.counts()["words"])) == (1, ["rare"])


def test_an_explanation_names_words_and_fields():
    records, labels = streams.table(500)
    model = bs.AutoNB()
    model.predict_learn_many(records, labels)
    effects = model.explain_one({"text": "w0 unheard", "colour": "r", "height": -2.0})
    assert set(effects) == {"w0", "colour=r", "height"}
    assert effects["height"] > 0


def test_wild_numbers_give_finite_probabilities():
    values = [0.0, 1e-300, 1e100, -1e100, 1.0, 1.0, 5e-324, 3.0] * 20
    posteriors = bs.AutoNB().predict_learn_many([{"x": x} for x in values], [0, 1, 2, 1] * 40)
    np.testing.assert_allclose(posteriors[2:].sum(axis=1), 1)


def test_counts_are_weighed_together_whatever_lies_between_them():
    model = bs.AutoNB(types={"cat": "count", "dog": "count"})
    model.predict_learn_many([{"cat": 1}, {"dog": 3}, {"cat": 2, "dog": 1}], [0, 1, 0])
    alone = model.predict_proba_one({"cat": 1, "dog": 2})
    (learning,) = model.predict_learn_many([{"cat": 1, "new": "field", "dog": 2}], [1])
    assert learning.tolist() == list(alone.values())


def test_a_record_with_nothing_known_gets_the_classes_shares():
    labels = list("aaaaaabbbc") * 200
    texts = [f"the {label}{n % 30} w{n % 97}" for n, label in enumerate(labels)]
    (model := bs.AutoNB()).predict_learn_many(texts, labels)
    for text in "zzz qqq", "":
        assert model.predict_proba_one(text) == pytest.approx(dict(a=0.6, b=0.3, c=0.1), abs=0.01)  # noqa: C408


@pytest.mark.parametrize("labels", [1, 500])
def test_a_lone_class_is_never_sure(labels):
    (model := bs.AutoNB()).predict_learn_many(["late parcel"] * labels, ["delivery"] * labels)
    for text in "late parcel", "refund":
        posterior = model.predict_proba_one(text)
        assert 0.5 < posterior["delivery"] == 1 - posterior[""] <= 0.9
        assert model.predict_one(text) == "delivery"


def test_sure_answers_are_right_from_the_first_label():
    right = []
    for seed in range(40):
        found, confidence, _ = outcomes(bs.AutoNB(), *streams.documents(200, classes=3, seed=seed))
        right += found[confidence >= 0.95].tolist()
    assert len(right) > 500
    assert np.mean(right) > 0.95


def test_novelty_falls_as_the_classes_are_met_and_marks_records_of_others():
    texts, labels = streams.documents(6000, classes=30, vocabulary=2000, length=20)
    known = [(text, label) for text, label in zip(texts, labels) if int(label[1:]) < 24]
    model = bs.AutoNB()
    assert model.novelty_one("anything") == 1
    novelty = model.step_many(*zip(*known[:4000]), [1.0] * 4000).novelty
    first = np.unique([label for _, label in known[:4000]], return_index=True)[1]
    assert novelty[1:100].sum() == pytest.approx((first < 100).sum(), rel=0.4)
    assert novelty[1000:].mean() < 0.001
    is_new = [int(label[1:]) >= 24 for label in labels[-900:]]
    assert roc_auc_score(is_new, list(map(model.novelty_one, texts[-900:]))) > 0.8


def test_a_time_series_is_predicted_from_its_last_labels_only_if_asked():
    rng = np.random.default_rng(0)
    labels = (np.cumsum(rng.random(4000) < 0.02) % 2).tolist()
    readings = [{"x": value} for value in rng.normal(size=4000).tolist()]
    assert outcomes(bs.AutoNB(), readings, labels)[0].mean() < 0.65
    assert outcomes(bs.AutoNB(time_series=True), readings, labels)[0].mean() > 0.85


def test_every_class_stays_possible_while_a_rival_leads():
    texts, labels = permuted_stream()
    model = bs.AutoNB()
    model.predict_learn_many([*texts[:8000], "rare"], [*labels[:8000], "rare"])
    model.predict_learn_many(texts[8000:9500], labels[8000:9500])
    assert model.export()["trial"]
    assert model.predict_proba_one("rare")["rare"] > 0
    for name in set(labels):
        model.retire_class(name)
    assert model.predict_one("rare") == "rare"


def test_a_record_learnt_in_a_block_leaves_the_sample_when_it_is_erased_alone():
    model, texts = bs.AutoNB(), ["Café Zebediah", "Don’t Pay", "plain"]
    model.predict_learn_many(texts, "aba")
    for text, label in zip(texts[:2], "ab"):
        model.erase_one(text, label)
    assert len(model.export()["evidence"]["sample"]["records"]["stop"]) == 1
