import numpy as np
import pytest
from river import drift
from sklearn import metrics

import bayes_stream as bs
from bayes_stream.learner.quality.drift import MISS, ErrorWatch
from tests import streams
from tests.learners import Driver


def test_class_scores_equal_scikit_learns():
    driver = Driver().feed(*streams.events(1500, keys=1))
    rows, report = driver.predictions[1:], driver.report
    truth, said = [row["label"] for row in rows], [row["prediction"] for row in rows]
    right, confidence = np.equal(truth, said), np.array([row["confidence"] for row in rows])
    chances = [row["probabilities"].get(row["label"], 1 / (row["learned"] + 1)) for row in rows]
    gaps = np.bincount(np.minimum(confidence * 15, 14).astype(int), right - confidence)
    labels = [row["label"] for row in driver.predictions]
    expected = {
        "accuracy": right.mean(),
        "recent_accuracy": np.average(right, weights=0.999 ** np.arange(len(rows))[::-1]),
        "repeat_accuracy": np.equal(labels[1:], labels[:-1]).mean(),
        "macro_f1": metrics.f1_score(truth, said, average="macro"),
        "log_loss": -np.log(np.maximum(chances, 1e-15)).mean(),
        "calibration_error": np.abs(gaps).sum() / len(rows),
        "estimated_accuracy": confidence.mean(),
    }
    assert {name: report[name] for name in expected} == pytest.approx(expected)
    names = [row["name"] for row in report["classes"]]
    precision, recall, *_ = metrics.precision_recall_fscore_support(
        truth, said, labels=names, average=None
    )
    assert [row["precision"] for row in report["classes"]] == pytest.approx(precision)
    assert [row["recall"] for row in report["classes"]] == pytest.approx(recall)
    matrix = driver.learner("k0").scores.confusion(4)
    np.testing.assert_array_equal(matrix, metrics.confusion_matrix(truth, said, labels=names))


def test_numeric_scores():
    xs, ys = streams.points(3000)
    driver = Driver(bs.PolynomialPosterior()).feed(*({"x": x, "label": y} for x, y in zip(xs, ys)))
    errors = [abs(row["mean"] - row["label"]) for row in driver.predictions if row["stddev"]]
    assert driver.report["mean_absolute_error"] == pytest.approx(np.mean(errors))
    assert driver.report["coverage"] == pytest.approx(0.95, abs=0.015)
    assert driver.report["log_loss"] == pytest.approx(
        np.log(0.3 * (2 * np.pi * np.e) ** 0.5), abs=0.05
    )
    assert (driver.report["leading"], driver.drift) == ("degree 2", [])


def misses(rng, *stretches):
    return [-int(rng.random() >= rate) for rate, count in stretches for _ in range(count)]


def changes(values):
    return ErrorWatch(0.002).watch(np.array(values, MISS).tobytes())


def test_our_adwin_is_rivers():
    values, theirs, expected = (
        misses(np.random.default_rng(0), (0.1, 900), (0.5, 900), (0.1, 900)),
        drift.ADWIN(clock=8),
        [],
    )
    for index, value in enumerate(values):
        theirs.update(value >= 0)
        expected += [index] * theirs.drift_detected
    assert [change.at for change in changes(values)] == expected != []


def test_steady_errors_raise_no_alarm():
    assert changes([0] * 1000) == changes([-1] * 31 + [0]) == []
    assert changes(misses(np.random.default_rng(0), (0.25, 200_000))) == []


@pytest.mark.parametrize(("before", "after", "alarm"), [(0.5, 0.05, False), (0.05, 0.5, True)])
def test_worse_is_told_from_better(before, after, alarm):
    found = changes(misses(np.random.default_rng(0), (before, 1000), (after, 1000)))
    assert [change.alarm for change in found] == [alarm]


def test_a_step_in_the_error_rate_is_noticed_soon():
    rng = np.random.default_rng(0)
    delays = [changes(misses(rng, (0.1, 2000), (0.3, 2000)))[0].at - 1999 for _ in range(200)]
    assert min(delays) > 0
    assert np.median(delays) <= 130


def test_a_shift_is_noticed_without_labels_and_says_what_moved():
    events = streams.events(6000)
    driver = Driver(bs.AutoNB()).feed(*events[:5000])
    assert not any(event["alarm"] for event in driver.drift)
    driver.feed(
        *({"key": "k0", "text": f"{e['text']} outage"} for e in events[5000:] if e["label"] == "c2")
    )
    driver.feed(*({"key": "k0", "text": "outage again"} for _ in range(200)))
    found = {event["signal"]: event for event in driver.drift if event["alarm"]}
    assert found["unseen_words"]["sequence"] < 5500
    assert next(iter(found["predicted_classes"]["classes"])) == "c2"
    assert next(iter(found["unseen_words"]["words"])) == "outage"


@pytest.mark.parametrize("late", [False, True])
def test_a_classs_first_label_is_scored_by_the_chance_of_a_new_class(late):
    driver = Driver(bs.AutoNB()).feed(*streams.events(50))
    before, record = driver.report, {"key": "k0", "id": "new", "text": "zzz"}
    driver.feed(*[record] * late, record | {"label": "unheard of"})
    loss = driver.report["log_loss"] * 50 - before["log_loss"] * 49
    assert loss == pytest.approx(-np.log(driver.predictions[-1]["novelty"]), rel=1e-6)
    assert loss < 5
