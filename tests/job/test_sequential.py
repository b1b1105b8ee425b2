import apache_beam as beam
import numpy as np
import pytest
from apache_beam.testing.util import assert_that, equal_to

import bayes_stream as bs
from bayes_stream.beam import PredictAndLearn
from bayes_stream.monitoring.exporter import ReportCollector
from bayes_stream.monitoring.page import render
from tests import jobs
from tests.learners import Driver
from tests.monitoring.test_exporter import scrape
from tests.series import changes_in

START = 1_700_000_000
RATES = {("web", "a"): 0.1, ("web", "b"): 0.4, ("app", "a"): 0.4, ("app", "b"): 0.1}


def exposures(count):
    rng = np.random.default_rng(0)
    for n, which in enumerate(rng.integers(4, size=count).tolist()):
        (key, arm), rate = list(RATES.items())[which]
        yield {"id": n, "key": key, "group": arm, "time": START + n, "label": rng.random() < rate}


def alone(events, key):
    test = bs.ABTest(arm="group")
    for event in events:
        if event["key"] == key:
            test.learn_one(event, event["label"])
    return test


def test_each_key_is_decided_as_the_library_decides_it(tmp_path):
    events, out = list(exposures(1200)), tmp_path / "out"
    path = jobs.write(tmp_path / "in.jsonl", events)
    jobs.cli("run", path, "--out", out, "--model", "ab", "--arm", "group")
    last = {report["key"]: report for report in jobs.rows(out / "reports")}
    for key, winner in ("web", "b"), ("app", "a"):
        assert last[key]["decided"] == alone(events, key).decision.hypothesis == winner
        assert last[key]["arms"] == [arm._asdict() for arm in alone(events, key).arms.values()]
    assert "web: b wins" in jobs.cli("show", out).stdout
    assert "Arms" in render(str(out))
    assert scrape(ReportCollector(str(out)), "decided") == {("a", "app"): 1, ("b", "web"): 1}
    with beam.Pipeline("FnApiRunner") as pipeline:
        result = (
            pipeline
            | beam.Create(events, reshuffle=False)
            | PredictAndLearn(bs.ABTest(arm="group"))
        )
        said = result.decisions | beam.Map(lambda row: (row["key"], row["decided"]))
        assert_that(said, equal_to([("web", "b"), ("app", "a")]))


def test_an_exposure_with_no_conversion_in_time_is_a_failure():
    events, timeline = list(exposures(600)), []
    for event in events:
        timeline.append(event | {"label": None})
        delay = 50 if event["label"] else 150 if event["id"] % 5 == 0 else None
        if delay:
            timeline.append(
                {
                    "id": event["id"],
                    "key": event["key"],
                    "label": True,
                    "time": event["time"] + delay,
                }
            )
    timeline.sort(key=lambda event: event["time"])
    closing = {"id": "last", "key": "web", "group": "a", "time": START + 1000}
    driver = Driver(bs.ABTest(arm="group"), within=100)
    driver.feed(*timeline[:300]).restart().feed(*timeline[300:], closing)
    for name, arm in alone(events, "web").arms.items():
        assert driver.learner("web").model.arms[name][1:] == pytest.approx(arm[1:])


def test_changes_are_reported_for_each_key_across_runs(tmp_path):
    rng, out = np.random.default_rng(0), tmp_path / "out"
    events = [
        {"key": key, "time": START + n, "label": rng.normal(20 + 6 * (n >= onset))}
        for n in range(300)
        for key, onset in (("early", 100), ("late", 200), ("never", 300))
    ]
    jobs.run(out, jobs.write(tmp_path / "1.jsonl", events[:604]), model={"kind": "changepoint"})
    jobs.run(out, jobs.write(tmp_path / "2.jsonl", events[604:]))
    found = {
        report["key"]: (change["onset"], change["before"], change["after"])
        for report in jobs.rows(out / "reports")
        for change in report["drift"]
    }
    for key, onset in ("early", 100), ("late", 200):
        (change,) = changes_in([event["label"] for event in events if event["key"] == key])
        assert found.pop(key) == (change.onset, change.before, change.after)
        assert change.onset == pytest.approx(onset, abs=1)
    assert not found
    assert "The series" in render(str(out))
