"""`evaluate`, `pending`, `export` and explanations."""

import csv

import pandas
import pytest
from sklearn import metrics

import bayes_stream as bs
from bayes_stream.job.evaluating import evaluate
from bayes_stream.job.exporting import export
from bayes_stream.job.pending import pending
from bayes_stream.learner.quality.evaluation import compared
from tests import jobs, streams

EVENTS = streams.events(900, keys=2, length=3)
LEARNT, HELD_OUT = EVENTS[:600], EVENTS[600:]


def without(name, events):
    return [{field: event[field] for field in event if field != name} for event in events]


@pytest.fixture
def job(out, tmp_path):
    jobs.run(out, jobs.write(tmp_path / "learnt.jsonl", LEARNT))
    return str(out)


def test_evaluate_agrees_with_scikit_learn_and_learns_nothing(job, out, tmp_path):
    before = jobs.everything_in(out)
    figures = evaluate(job, [str(jobs.write(tmp_path / "test.jsonl", HELD_OUT))])
    rows, truth = bs.Served(job).predict(HELD_OUT), [event["label"] for event in HELD_OUT]
    said, names = [row["prediction"] for row in rows], [row["name"] for row in figures["classes"]]
    chances = [[row["probabilities"][name] for name in sorted(names)] for row in rows]
    assert figures["accuracy"] == pytest.approx(metrics.accuracy_score(truth, said))
    assert figures["log_loss"] == pytest.approx(metrics.log_loss(truth, chances))
    for name, score in ("precision", metrics.precision_score), ("recall", metrics.recall_score):
        expected = score(truth, said, labels=names, average=None)
        assert [row[name] for row in figures["classes"]] == pytest.approx(expected)
    matrix = metrics.confusion_matrix(truth, said)
    assert figures["confused"][0]["count"] == max(
        matrix[a, b] for a in range(4) for b in range(4) if a != b
    )
    sure = [row["prediction"] == y for row, y in zip(rows, truth) if row["confidence"] >= 0.8]
    level = {"confidence": 0.8, "coverage": len(sure) / 300, "precision": sum(sure) / len(sure)}
    assert level in figures["by_confidence"]
    low, high = figures["interval"]
    assert (high - low) / 2 == pytest.approx(1.96 * (low * (1 - low) / 300) ** 0.5, rel=0.1)
    assert jobs.everything_in(out) == before

    apart = (
        without("text", HELD_OUT[:100])
        + without("label", HELD_OUT)
        + without("text", HELD_OUT[100:])
    )
    joined = evaluate(job, [str(jobs.write(tmp_path / "apart.jsonl", apart))])
    assert joined["log_loss"] == pytest.approx(figures["log_loss"])


def test_evaluate_accounts_for_every_row(job, tmp_path):
    odd = [{"key": "none", "text": "w1", "label": "c0"}, {"key": "k0", "text": "w1"}, {"key": "k0"}]
    path = jobs.write(tmp_path / "test.jsonl", [*LEARNT[:7], *HELD_OUT, *odd])
    figures = evaluate(job, [str(path)])
    names = "records", "already_learnt", "unanswered", "unlabelled", "unreadable"
    assert [figures[name] for name in names] == [308, 7, 1, 1, 1]
    path = jobs.write(tmp_path / "other.jsonl", [{"key": "k0", "text": "w1", "labl": "c0"}])
    with pytest.raises(ValueError, match="Did you mean 'labl'"):
        evaluate(job, [str(path)])


def test_against_tells_a_real_difference_from_none(job, tmp_path):
    jobs.run(worse := tmp_path / "worse", jobs.write(tmp_path / "few.jsonl", LEARNT[:20]))
    test = jobs.write(tmp_path / "test.jsonl", HELD_OUT)
    said = jobs.cli("evaluate", worse, test, "--against", job).stdout
    assert f"So {job} is better, beyond chance" in said
    assert not evaluate(job, [str(test)], job)["comparison"]["beyond_chance"]
    errors = pandas.Series([0] * 9 + [1] * 1 + [0] * 50), pandas.Series([1] * 9 + [0] * 51)
    assert compared(*errors)["p_value"] == pytest.approx(2 * (1 + 10) / 2**10)


def test_evaluate_scores_numbers(out, tmp_path):
    rows = [{"x": x, "label": y} for x, y in zip(*streams.points(600))]
    model = {"kind": "regression", "degree": 2}
    jobs.run(out, jobs.write(tmp_path / "a.jsonl", rows[:300]), model=model)
    figures = evaluate(str(out), [str(jobs.write(tmp_path / "b.jsonl", rows[300:]))])
    assert (figures["rms_error"], figures["coverage"]) == pytest.approx((0.3, 0.95), abs=0.03)


def test_pending_lists_what_was_sent_to_review(job, out, tmp_path):
    fresh = jobs.write(tmp_path / "fresh.jsonl", without("label", HELD_OUT))
    jobs.run(out, fresh, stream={"min_confidence": 0.7, "audit": 0.1})
    rows = [row for row in jobs.predictions(out) if row["label"] is None]
    listed = list(pending(bs.Served(job), None, None))
    assert {row["id"] for row in listed} == {row["id"] for row in rows if row["needs_review"]}
    assert listed[0]["confidence"] >= 0.7 > listed[-1]["confidence"]
    least = list(pending(bs.Served(job), None, 5))
    assert [row["confidence"] for row in least] == sorted(row["confidence"] for row in rows)[:5]
    texts = {event["id"]: event["text"] for event in HELD_OUT}
    assert all(row["text"] == texts[row["id"]] for row in least)


def test_export_gives_each_record_its_latest_label(out, tmp_path):
    monday = [{"id": n, "text": f"={n}+1", "label": "a", "score": n} for n in range(5)]
    tuesday = [{"id": n, "text": f"later {n}", "score": 0.5} for n in range(3)]
    labels = [{"id": 0, "label": "b"}, {"id": 3, "label": "c"}, {"id": 4, "label": None}]
    for name, events in ("a", monday), ("b", tuesday + labels):
        path = jobs.write(tmp_path / f"{name}.jsonl", events)
        jobs.run(out, path, fields={"keep": ["text", "score"]})
    export(str(out), parquet := tmp_path / "all.parquet")
    table = pandas.read_parquet(parquet)
    assert table["label"].fillna("").tolist() == ["a", "a", "a", "c", "", "b", "", ""]
    assert table["score"].tolist() == [0, 1, 2, 3, 4, 0.5, 0.5, 0.5]
    assert table["text"][1] == "=1+1"
    export(str(out), sheet := tmp_path / "all.csv")
    with open(sheet, encoding="utf-8-sig") as file:
        assert [row["text"] for row in csv.DictReader(file)][4:6] == ["'=4+1", "later 0"]
    with pytest.raises(ValueError, match=r"\.parquet or \.csv"):
        export(str(out), tmp_path / "all.xlsx")


def test_an_explanation_names_both_classes(out, tmp_path):
    events = [
        {"text": "late late late", "label": "post"},
        {"text": "card card pay", "label": "bill"},
    ]
    jobs.run(out, jobs.write(tmp_path / "a.jsonl", events), model=jobs.MULTINOMIAL)
    (row,) = bs.Served(out).predict([{"text": "late card"}], top=1, explain=True)
    assert row["reasons"] == [
        "'late' speaks for post and against bill, by 4.0 to 1",
        "'card' speaks for bill and against post, by 3.0 to 1",
    ]


def test_evaluate_reads_label_rows_as_a_job_does(job, tmp_path):
    expected = evaluate(job, [str(jobs.write(tmp_path / "plain.jsonl", HELD_OUT))])["accuracy"]
    labels, records = without("text", HELD_OUT), without("label", HELD_OUT)
    for events in (
        records + [label | {"text": ""} for label in labels],
        records + [label | {"by": "desk"} for label in labels],
        [record | {"label": "c0"} for record in records] + labels,
    ):
        figures = evaluate(job, [str(jobs.write(tmp_path / "rows.jsonl", events))])
        assert (figures["records"], figures["accuracy"]) == (300, pytest.approx(expected))
