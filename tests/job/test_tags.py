import csv
import json

import apache_beam as beam
import pandas
import pytest
from sklearn.metrics import f1_score

import bayes_stream as bs
from bayes_stream.beam import PredictAndLearn, WritePredictions
from bayes_stream.job.evaluating import evaluate
from bayes_stream.job.exporting import export
from bayes_stream.monitoring.page import render
from tests import jobs, streams
from tests.job.test_amending import forget, relabel, traces
from tests.learners import Driver

TEXTS, LISTS = streams.tagged(900)
EVENTS = [{"id": n, "text": text, "tags": tags} for n, (text, tags) in enumerate(zip(TEXTS, LISTS))]
TAGS = {"model": {"kind": "tags"}, "fields": {"label": "tags"}}


def f1(truths, lists, average):
    rows = ([[f"t{n}" in tags for n in range(6)] for tags in each] for each in (truths, lists))
    return pytest.approx(f1_score(*rows, average=average))


def test_the_library_the_job_the_transform_and_a_table_agree(tmp_path):
    model, expected = bs.MultiLabelNB(), []
    for text, tags in zip(TEXTS[:300], LISTS):
        expected.append(model.predict_tags_one(text))
        model.learn_one(text, tags)
    with open(table := tmp_path / "in.csv", "w") as file:
        cells = (
            ", ".join(tags[::-1]) or "[]" if n % 2 else repr(tags) for n, tags in enumerate(LISTS)
        )
        csv.writer(file).writerows([("text", "topics"), *zip(TEXTS[:300], cells)])
    said = jobs.cli("run", table, "--out", tmp_path / "table", "--tags", "topics").stdout
    assert "Micro F1" in said
    jobs.run(tmp_path / "job", jobs.write(tmp_path / "in.jsonl", EVENTS[:300]), slice=70, **TAGS)
    with beam.Pipeline("FnApiRunner") as pipeline:
        result = (
            pipeline
            | beam.Create(EVENTS[:300], reshuffle=False)
            | PredictAndLearn(bs.MultiLabelNB())
        )
        _ = result.predictions | beam.Map(dict) | WritePredictions(tmp_path / "own/predictions")
    for name in "table", "job", "own":
        rows = jobs.predictions(tmp_path / name)
        assert [row["tags"] for row in rows] == expected
        assert [row["label"] for row in rows] == list(map(", ".join, LISTS[:300]))


def test_late_labels_score_what_was_said_over_many_keys():
    driver, events = Driver(bs.MultiLabelNB()), [e | {"key": f"k{e['id'] % 3}"} for e in EVENTS]
    driver.feed(*events[:300], *(event | {"tags": None} for event in events[300:])).restart()
    driver.feed(*({"id": e["id"], "key": e["key"], "tags": e["tags"]} for e in events[300:]))
    rows = [
        row
        for row in driver.predictions
        if row["key"] == driver.report["key"] and row["prediction"]
    ]
    truths, said = [LISTS[int(row["id"])] for row in rows], [row["tags"] for row in rows]
    assert driver.report["micro_f1"] == f1(truths, said, "micro")
    assert driver.report["macro_f1"] == f1(truths, said, "macro")
    assert driver.report["correct"] == sum(r["prediction"] in y for r, y in zip(rows, truths))


def test_a_job_of_tags_is_evaluated_corrected_explained_erased_and_exported(out, tmp_path):
    secret = {"id": "S1", "text": "Zebediah owes Xanadu", "tags": ["t0", "t1"]}
    jobs.run(out, jobs.write(tmp_path / "a.jsonl", [*EVENTS[:600], secret]), **TAGS)
    figures = evaluate(str(out), [str(jobs.write(tmp_path / "b.jsonl", EVENTS[600:]))])
    said = [row["tags"] for row in bs.Served(out).predict(EVENTS[600:])]
    assert figures["micro_f1"] == f1(LISTS[600:], said, "micro")
    assert figures["macro_f1"] == f1(LISTS[600:], said, "macro")

    labels = [
        {"id": 0, "tags": "new; T1"},
        {"id": 1, "tags": LISTS[1][::-1]},
        {"id": 2, "tags": None},
    ]
    totals = jobs.run(out, jobs.write(tmp_path / "c.jsonl", labels)).totals
    assert (totals["corrections"], totals["duplicates"]) == (2, 1)
    forget(out)
    relabel(out, "t1", "billing")
    assert not traces(out)
    (row,) = bs.Served(out).predict([{"text": "w1 w2 w3 w4 w5 t1x1 t1x2 t3x1 t3x2"}], explain=True)
    assert {"billing", "t3"} <= set(row["tags"]) - {"t1"}
    assert any(reason.startswith("'t3x1' speaks for t3") for reason in row["reasons"])
    export(str(out), table := tmp_path / "all.parquet")
    assert pandas.read_parquet(table)["label"][:3:2].fillna("").tolist() == ["billing, new", ""]
    assert json.loads(jobs.cli("show", out, "--json").stdout)["micro_f1"] > 0.7
    assert "billing" in render(str(out))
