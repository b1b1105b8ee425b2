"""The transform on records as people have them, and among Beam's other steps."""

import datetime as dt
import json
from decimal import Decimal
from typing import NamedTuple

import apache_beam as beam
import numpy as np
import pandas as pd
import pytest
from apache_beam.testing.util import assert_that, equal_to
from apache_beam.transforms.window import FixedWindows, SlidingWindows, TimestampedValue

import bayes_stream as bs
from bayes_stream import hypotheses as h
from bayes_stream.beam import PredictAndLearn, WritePredictions, WriteRejected
from bayes_stream.learner.serving import Served
from tests import jobs, own_models, streams
from tests.beam.test_transform import batch, run, streaming

EVENTS = [{name: e[name] for name in ("id", "text", "label")} for e in streams.events(20)]
PLANS = [{"id": n, "plan": "ab"[n % 2]} for n in range(6)]
NOTED_LABELS = [{"id": n, "label": "xy"[n % 2], "agent": "night shift"} for n in range(6)]


def learn(events, out, model=None, **options):
    rows = run(batch(), events, out, model or bs.AutoNB(), checkpoint=out / "checkpoint", **options)
    return rows, jobs.rows(out / "rejected")


def create(pipeline, name, events):
    return pipeline | name >> beam.Create(events, reshuffle=False)


def test_numbers_as_strings_are_numbers(tmp_path):
    values = np.random.default_rng(0).normal(size=300).tolist()
    floats, strings = (
        learn([{"x": kind(x), "label": x > 0} for x in values], tmp_path / kind.__name__)[0]
        for kind in (float, str)
    )
    assert strings == floats
    assert np.mean([row["prediction"] == row["label"] for row in strings]) > 0.9


@pytest.mark.parametrize("events", [PLANS + NOTED_LABELS, NOTED_LABELS + PLANS])
def test_labels_with_columns_of_their_own(events, tmp_path):
    rows, rejected = learn(events, tmp_path)
    assert (len(rows), rejected, Served(tmp_path).model().labels_learnt) == (6, [], 6)
    assert b"night shift" not in jobs.checkpoint_bytes(tmp_path)


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"text": "bdy"}, "bdy"),
        ({"label": "category"}, "category"),
        ({"features": ["amuont"]}, "amuont"),
    ],
)
@pytest.mark.parametrize("ids", [True, False])
def test_a_misnamed_field_is_named_with_those_present(options, name, ids, tmp_path):
    events = [
        {"body": "late", "amount": 3, "label": "a"} | ({"id": n} if ids else {}) for n in range(4)
    ]
    rows, rejected = learn(events, tmp_path, **options)
    assert (rows, len(rejected)) == ([], 4)
    assert f"no field {name!r}; its fields are 'body', 'amount', 'label'" in rejected[0]["reason"]


def test_objects_are_flattened_and_lists_are_sets(tmp_path):
    events = [
        {
            "doc": {"Kind": y, "size": n, "tags": [y, "any", y]},
            "by": [{"name": "bot"}],
            "meta": {"id": n},
        }
        for n, y in enumerate("abab")
    ]
    rows, _ = learn(
        events, tmp_path, bs.MixedNB(), label="doc.kind", id="meta.id", keep=["doc.size"]
    )
    assert [(row["id"], row["doc_size"], row["prediction"]) for row in rows[2:]] == [
        ("2", 2, "a"),
        ("3", 3, "b"),
    ]
    model = Served(tmp_path).model()
    assert model.counts("doc.tags") == {"a": {"a": 2}, "any": {"a": 2, "b": 2}, "b": {"b": 2}}
    assert list(Served(tmp_path).types()) == ["doc.tags", "by.name"]


def test_records_that_lack_the_key_are_rejected(tmp_path):
    rows, rejected = learn([EVENTS[0], EVENTS[1] | {"key": "shop"}], tmp_path)
    assert ([row["key"] for row in rows], rejected[0]["code"]) == (["shop"], "no_key")
    assert json.loads(rejected[0]["raw"]) == EVENTS[0]


@pytest.mark.parametrize("notes", [{}, {"text": ""}, {"agent": "bot"}])
@pytest.mark.parametrize("flattened", [True, False])
def test_labels_that_come_first_from_another_collection(notes, flattened, tmp_path):
    with batch() as p:
        labels = create(p, "L", [{"id": e["id"], "label": e["label"]} | notes for e in EVENTS])
        records = create(p, "R", [{"id": e["id"], "text": e["text"]} for e in EVENTS])
        both = (
            (labels, records) | beam.Flatten()
            if flattened
            else {"labels": labels, "records": records}
        )
        result = both | PredictAndLearn(bs.AutoNB(), checkpoint=tmp_path / "checkpoint")
        assert_that(result.predictions | beam.combiners.Count.Globally(), equal_to([20]))
    assert Served(tmp_path).model().labels_learnt == 20


def test_an_input_of_labels_takes_nothing_else(tmp_path):
    with batch() as p:
        inputs = {
            "records": create(p, "R", PLANS),
            "labels": create(p, "L", [{"id": 1, "lable": "a"}]),
        }
        _ = (inputs | PredictAndLearn(bs.AutoNB())).rejected | WriteRejected(tmp_path)
    assert "Did you mean 'lable'?" in jobs.rows(tmp_path)[0]["reason"]


def stamped(pipeline, events, step):
    timed = beam.MapTuple(lambda n, event: TimestampedValue(event, n * step))
    return create(pipeline, "In", list(enumerate(events))) | timed


def test_a_record_in_sliding_windows_is_learnt_once():
    with batch() as p:
        events = stamped(p, [{"text": e["text"], "label": e["label"]} for e in EVENTS[:4]], 7)
        result = events | beam.WindowInto(SlidingWindows(30, 10)) | PredictAndLearn(bs.AutoNB())
        assert_that(result.predictions | beam.Map(lambda r: r["learned"]), equal_to([0, 1, 2, 3]))


@pytest.mark.parametrize("pipeline", [batch, streaming])
def test_each_prediction_has_its_records_timestamp(pipeline, tmp_path):
    def start(row, window=beam.DoFn.WindowParam):
        return row["id"], window.start.micros // 10**6

    with pipeline() as p:
        rows = (stamped(p, EVENTS[:6], 30) | PredictAndLearn(bs.AutoNB())).predictions
        _ = rows | WritePredictions(tmp_path)
        starts = rows | beam.WindowInto(FixedWindows(60)) | beam.Map(start)
        assert_that(starts, equal_to([(f"r{n}", n // 2 * 60) for n in range(6)]))
    assert len(jobs.rows(tmp_path)) == 6


def test_a_batch_that_fails_late_and_is_run_again_loses_nothing(tmp_path):
    def attempt(events, fails):
        with batch() as p:
            step = PredictAndLearn(bs.AutoNB(), checkpoint=tmp_path / "checkpoint")
            rows = (create(p, "In", events) | step).predictions | beam.Reshuffle()
            _ = rows | beam.Map(lambda row: 1 / (not fails) and row) | WritePredictions(tmp_path)

    attempt(EVENTS[:8], False)
    for _ in range(2):
        with pytest.raises(Exception, match="division by zero"):
            attempt(EVENTS[8:], True)
    attempt(EVENTS[8:], False)
    said = {row["id"]: row["probabilities"] for row in jobs.rows(tmp_path)}
    assert (len(jobs.rows(tmp_path)), said) == (20, jobs.plain_loop(bs.AutoNB(), EVENTS))
    assert Served(tmp_path).model().labels_learnt == 20


NOON = dt.datetime(2024, 1, 2, 12, tzinfo=dt.UTC)
OWN = {"trace": "t", "n": 2**60, "on": NOON.date(), "at": NOON, "ok": True, "blob": b"\xff"}
OWN |= {"tags": ["a", None], "meta": {"depth": 1.5}, "absent": None}


@pytest.mark.parametrize(
    "between", [None, beam.Reshuffle(), beam.Map(lambda r: r | {"added": 1.5})]
)
def test_own_columns_are_written_with_their_types(between, tmp_path):
    own = OWN | {"price": Decimal("1.10")}
    with batch() as p:
        events = create(p, "In", [event | own for event in EVENTS])
        step = PredictAndLearn(bs.AutoNB(), keep=list(own), checkpoint=tmp_path / "checkpoint")
        rows = (events | step).predictions
        assert_that(rows | beam.Map(lambda r: {n: r[n] for n in own} == own), equal_to([True] * 20))
        _ = (rows | between if between else rows) | WritePredictions(tmp_path)
    expected = OWN | {"price": "1.10"} | ({"added": 1.5} if type(between) is beam.ParDo else {})
    assert [{name: row[name] for name in expected} for row in jobs.rows(tmp_path)] == [
        expected
    ] * 20
    assert b"depth" not in jobs.checkpoint_bytes(tmp_path)


def test_a_kept_field_may_not_hide_one_of_the_predictions():
    with pytest.raises(ValueError, match="cannot keep 'confidence'"):
        PredictAndLearn(bs.AutoNB(), keep=["confidence"])


class Ticket(NamedTuple):
    text: str
    label: str
    time: int
    seats: int


def test_outputs_have_a_schema_and_stay_dicts(tmp_path):
    tickets = [Ticket(e["text"], e["label"], n, n) for n, e in enumerate(EVENTS)]
    with batch() as p:
        source = p | beam.Create(tickets, reshuffle=False).with_output_types(Ticket)
        result = source | PredictAndLearn(bs.AutoNB(), keep=["seats"])
        chosen = result.predictions | beam.Select("prediction", "seats")
        _ = chosen | beam.io.WriteToCsv(str(tmp_path / "chosen.csv"))
        timeless = result.predictions | "No time" >> beam.Select("sequence", "probabilities")
        _ = timeless | beam.io.WriteToParquet(str(tmp_path / "all.parquet"))
        _ = result.reports | "Report" >> beam.Select("key", "accuracy")
        shuffled = result.predictions | beam.Reshuffle() | beam.Map(lambda row: row["seats"])
        assert_that(shuffled, equal_to(range(20)))
    assert pd.read_csv(next(tmp_path.glob("chosen*")))["seats"].tolist() == list(range(20))
    assert pd.read_parquet(next(tmp_path.glob("all*")))["sequence"].tolist() == list(range(20))


@pytest.mark.parametrize(
    ("model", "table"),
    [
        (
            own_models.Commonest(head_start=2),
            {"kind": "tests.own_models:Commonest", "head_start": 2},
        ),
        (
            bs.HypothesisPosterior({"own": own_models.Even(), "c0": h.Categorical({"c0": 1})}),
            {
                "hypotheses": {
                    "own": {"kind": "tests.own_models:Even"},
                    "c0": {"kind": "categorical", "probabilities": {"c0": 1}},
                }
            },
        ),
    ],
)
def test_someone_elses_class_works_in_the_transform_and_in_a_job(model, table, tmp_path):
    events = streams.events(400)
    learn(events[:300], tmp_path / "pipeline", model)
    rows, _ = learn(events[300:], tmp_path / "pipeline", model)
    for number, part in enumerate((events[:300], events[300:])):
        jobs.run(tmp_path / "job", jobs.write(tmp_path / f"{number}.jsonl", part), model=table)
    assert jobs.predictions(tmp_path / "job") == rows
    assert {row["id"]: row["probabilities"] for row in rows} == jobs.plain_loop(model, events)
    with pytest.raises(ValueError, match="would import and run 'tests.own_models"):  # noqa: RUF043
        Served(tmp_path / "job")
