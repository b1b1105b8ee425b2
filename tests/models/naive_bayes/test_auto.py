import numpy as np
import pytest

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
    np.testing.assert_allclose(posteriors[1:].sum(axis=1), 1)


def test_counts_are_weighed_together_whatever_lies_between_them():
    model = bs.AutoNB(types={"cat": "count", "dog": "count"})
    model.predict_learn_many([{"cat": 1}, {"dog": 3}, {"cat": 2, "dog": 1}], [0, 1, 0])
    alone = model.predict_proba_one({"cat": 1, "dog": 2})
    (learning,) = model.predict_learn_many([{"cat": 1, "new": "field", "dog": 2}], [1])
    assert learning.tolist() == list(alone.values())
