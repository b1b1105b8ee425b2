import apache_beam as beam
import numpy as np
import pytest

import bayes_stream as bs
from bayes_stream.beam import PredictAndLearn, WritePredictions
from tests import jobs, streams
from tests.learners import Driver

XS, YS = streams.vectors(400)
EVENTS = [{"id": n, "v": x["v"].tolist(), "label": y} for n, (x, y) in enumerate(zip(XS, YS))]


def confidences(xs):
    return bs.AutoNB().predict_learn_many(xs, YS).max(axis=1)[2:].tolist()


def said(out):
    return [row["confidence"] for row in jobs.predictions(out)][2:]


def test_every_door_gives_the_librarys_answers(tmp_path):
    jobs.run(tmp_path / "found", jobs.write(tmp_path / "a.jsonl", EVENTS), slice=90)
    (table := tmp_path / "a.csv").write_text(
        "v,label\n" + "".join(f'"{e["v"]}",{e["label"]}\n' for e in EVENTS)
    )
    jobs.run(tmp_path / "table", table, fields={"types": {"v": "vector"}})
    with beam.Pipeline("FnApiRunner") as pipeline:
        records = pipeline | beam.Create([e | x for e, x in zip(EVENTS, XS)], reshuffle=False)
        _ = (records | PredictAndLearn(bs.AutoNB())).predictions | WritePredictions(
            tmp_path / "own/predictions"
        )
    for name in "found", "table", "own":
        assert said(tmp_path / name) == confidences(XS)


def test_a_declared_vector_is_used_beside_the_text(out, tmp_path):
    events = [event | {"text": f"w{event['id'] % 7}"} for event in EVENTS]
    jobs.run(out, jobs.write(tmp_path / "a.jsonl", events), fields={"types": {"v": "vector"}})
    assert said(out) == confidences([{"text": e["text"]} | x for e, x in zip(events, XS)])
    rows = bs.Served(out).predict(events[:50], explain=True)
    assert np.mean([row["prediction"] == y for row, y in zip(rows, YS)]) > 0.6
    assert next(iter(rows[0]["explanation"])) == "(vector)"


def test_late_labels_repeats_and_bad_vectors():
    driver = Driver(bs.AutoNB()).feed(
        *(event | {"label": None} for event in EVENTS), EVENTS[0] | {"label": None}
    )
    driver.feed({"v": [0.5] * 23, "label": "new"}, {"v": [float("nan")] * 24, "label": "new"})
    driver.restart().feed(*({"id": event["id"], "label": event["label"]} for event in EVENTS))
    assert (driver.codes, driver.report["duplicates"]) == (["bad_value"] * 2, 1)
    (model := bs.AutoNB()).predict_learn_many(XS, YS)
    assert driver.learner().model.predict_proba_one(XS[0]) == model.predict_proba_one(XS[0])


def test_a_model_that_takes_no_vectors_says_so():
    with pytest.raises(ValueError, match="takes no vectors"):
        PredictAndLearn(bs.MultinomialNB(), types={"v": "vector"})
