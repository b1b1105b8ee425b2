import numpy as np
import pytest
from river import base
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.multiclass import OneVsRestClassifier

import bayes_stream as bs
from tests import streams

TEXTS, LISTS = streams.tagged(5000)
NAMES = [f"t{n}" for n in range(6)]
TRUTH = np.array([[name in tags for name in NAMES] for tags in LISTS])


def held_out(order):
    model = bs.MultiLabelNB()
    model.predict_learn_many([TEXTS[n] for n in order], [LISTS[n] for n in order])
    said, columns = (
        model.step_many(TEXTS[3000:], [None] * 2000, [0] * 2000),
        list(map(model.classes_.index, NAMES)),
    )
    return said.values[:, columns], f1_score(
        TRUTH[3000:], said.decided[:, columns], average="micro"
    )


def test_it_is_calibrated_and_does_as_well_as_logistic_regression():
    rows = TfidfVectorizer().fit_transform(TEXTS)
    peer = OneVsRestClassifier(LogisticRegression(alpha=1 / 3)).fit(rows[:3000], TRUTH[:3000])
    chances, f1 = held_out(range(3000))
    assert f1 > f1_score(TRUTH[3000:], peer.predict(rows[3000:]), average="micro") - 0.02
    gaps = np.bincount((chances * 10).astype(int).ravel(), (TRUTH[3000:] - chances).ravel())
    assert np.abs(gaps).sum() / chances.size < 0.02


def test_sorted_tags_still_give_useful_lists():
    assert held_out(sorted(range(3000), key=LISTS.__getitem__))[1] > 0.8


def test_blocks_single_records_restores_and_any_order_of_tags_agree():
    whole, single = bs.MultiLabelNB(), bs.MultiLabelNB()
    rows = whole.predict_learn_many(TEXTS[:200], LISTS[:200])
    for n, (text, tags, row) in enumerate(zip(TEXTS, LISTS, rows.tolist())):
        said = single.predict_proba_one(text)
        assert row == pytest.approx([said[t][True] if t in said else 0 for t in whole.classes_])
        single.learn_one(text, tags[::-1] if n % 2 else {name: name in tags for name in NAMES})
        single = single if n % 50 else bs.load_model(single.to_bytes())
    assert isinstance(whole, base.MultiLabelClassifier)


def test_a_text_is_no_list_of_tags():
    with pytest.raises(ValueError, match="a list or a dict"):
        bs.MultiLabelNB().learn_one("late", "billing")
