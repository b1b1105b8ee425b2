import numpy as np
import pytest

import bayes_stream as bs
from bayes_stream.learner.policy import Policy
from tests import reviews, streams
from tests.learners import Driver

EVENTS = [event | {"key": None} for event in streams.events(9000, classes=6, length=8)]


@pytest.mark.parametrize(
    ("model", "audit"), [(bs.AutoNB, 0), (bs.AutoNB, 0.05), (bs.MultinomialNB, 0.1)]
)
def test_accuracy_allows_for_labelling_only_the_unsure(model, audit):
    driver, right = reviews.reviewed(EVENTS, 1500, model=model(), min_confidence=0.9, audit=audit)
    report = driver.report
    assert report["correct"] / report["scored"] < np.mean(right) - 0.05
    assert report["accuracy"] == pytest.approx(np.mean(right), abs=0.015)
    assert report["recent_accuracy"] == pytest.approx(np.mean(right[-2000:]), abs=0.03)
    assert not report["alarms"]
    sure = [row["needs_review"] for row in driver.predictions if (row["confidence"] or 0) >= 0.9]
    assert np.mean(sure) == pytest.approx(audit, abs=0.015)
    assert report["reviews"] == sum(row["needs_review"] for row in driver.predictions)


def test_with_every_label_the_accuracy_is_the_plain_one():
    report = Driver(min_confidence=0.9, audit=0.02).feed(*EVENTS[:2000]).report
    assert report["accuracy"] == pytest.approx(report["correct"] / report["scored"])


def test_the_audit_finds_sure_answers_that_have_gone_wrong():
    moved = [
        event | {"label": f"c{(int(event['label'][1]) + 1) % 6}"} for event in EVENTS[6000:6600]
    ]
    driver, _ = reviews.reviewed(EVENTS[:6000] + moved, 1500, min_confidence=0.01, audit=0.1)
    assert driver.report["alarms"]["errors"]
    assert driver.report["recent_accuracy"] < 0.7


def test_a_restart_changes_nothing():
    whole, cut = (Driver(min_confidence=0.9, audit=0.1) for _ in range(2))
    records = [{"id": event["id"], "text": event["text"]} for event in EVENTS[3000:6000]]
    labels = [{"id": event["id"], "label": event["label"]} for event in EVENTS[3000:6000:3]]
    whole.feed(*EVENTS[:3000], *records, *labels)
    cut.feed(*EVENTS[:3000], *records).restart().feed(*labels)
    assert cut.predictions == whole.predictions
    assert cut.report["recent_accuracy"] == whole.report["recent_accuracy"]


def test_settings_that_cannot_work_are_refused():
    with pytest.raises(ValueError, match="given with min_confidence"):
        Policy(audit=0.1)
    with pytest.raises(ValueError, match="from 0 to 1"):
        Policy(min_confidence=95)
    with pytest.raises(ValueError, match="predicts classes"):
        Driver(bs.BayesianRegression(), min_confidence=0.9)


def test_recent_accuracy_does_not_start_afresh_when_review_begins():
    before = Driver().feed(*EVENTS[:1000])
    after = Driver(min_confidence=0.9)
    after.log = before.log
    wrong = [
        event | {"label": f"c{(int(event['label'][1]) + 1) % 6}"} for event in EVENTS[1000:1004]
    ]
    after.restart().feed(*wrong)
    assert after.report["recent_accuracy"] == pytest.approx(
        before.report["recent_accuracy"], abs=0.03
    )
