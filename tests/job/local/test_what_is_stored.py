"""A checkpoint holds no more of people's data than the job needs."""

import pytest

import bayes_stream as bs
from bayes_stream.learner.serving import Served
from tests import jobs, streams

EVENTS = [event | {"email": f"{event['id']}@example.com"} for event in streams.events(900)]
TEXTS = [event["text"].encode() for event in EVENTS if len(event["text"]) > 40]
RATES = {name: {"kind": "bernoulli", "p": p} for name, p in (("low", 0.2), ("high", 0.3))}
LINES = {"flat": {"kind": "polynomial", "coefficients": [0], "noise": 1, "field": "x"}}


def stored_after(tmp_path, events, name="out", **settings):
    jobs.run(tmp_path / name, jobs.write(tmp_path / f"{name}.jsonl", events), **settings)
    return jobs.checkpoint_bytes(tmp_path / name)


@pytest.mark.parametrize("count", [5, 900])
@pytest.mark.parametrize(
    ("model", "fields"),
    [
        ({}, {"text": "w1", "label": "a"}),
        ({"hypotheses": RATES}, {"label": True}),
        ({"hypotheses": LINES}, {"x": 1, "label": 2}),
        ({"kind": "polynomial", "field": "x"}, {"x": 1, "label": 2}),
    ],
)
def test_a_column_that_no_model_reads_is_not_stored(model, fields, count, tmp_path):
    events = [{"id": f"r{n}", "email": f"{n}@example.com"} | fields for n in range(count)]
    rejected = events[0] | {"id": ["no id"]}
    stored = stored_after(tmp_path, [*events, rejected], model=model)
    assert b"r4" in stored
    assert b"@example.com" not in stored
    assert "@example.com" in jobs.rows(tmp_path / "out/rejected")[0]["raw"]


@pytest.mark.parametrize("count", [20, 900])
@pytest.mark.parametrize("limit", ["max_remembered", "max_remembered_bytes"])
def test_texts_are_kept_only_as_the_settings_allow(limit, count, tmp_path):
    usual = stored_after(tmp_path, EVENTS[:count], "usual")
    stored = stored_after(tmp_path, EVENTS[:count], stream={limit: 0}, slice=300)
    assert any(text in usual for text in TEXTS)
    assert not any(text in stored for text in TEXTS)


def test_a_seed_holds_a_model_and_no_records(tmp_path):
    history = [{name: event[name] for name in ("id", "text", "label")} for event in EVENTS]
    stored_after(tmp_path, history, "history")
    tenant = [{"key": "new", "text": "w1", "label": "c0"}]
    stored = stored_after(tmp_path, tenant, start_from=tmp_path / "history")
    assert not any(text in stored for text in TEXTS)
    served = Served(tmp_path / "out")
    assert served.keys == ["new"]
    assert served.model("new").labels_learnt == 901
    assert len(served.model("new").export()["evidence"]["sample"]["records"]["label"]) == 1


def test_an_unlearnt_record_leaves_the_sample():
    model = bs.AutoNB()
    model.predict_learn_many(["one two", "three four five", "six"], ["a", "b", "a"])
    model.unlearn_one("three four five", "b")
    sample = model.export()["evidence"]["sample"]
    assert sample["records"]["weight"].tolist() == [1, 0, 1]
    assert (sample["values"] > 0).sum() == 4
