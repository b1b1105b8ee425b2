from typing import NamedTuple

import apache_beam as beam
import pytest
from apache_beam.ml.inference.base import RunInference
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.testing import test_stream
from apache_beam.testing.util import assert_that, equal_to
from apache_beam.transforms.window import FixedWindows, TimestampedValue
from river import naive_bayes

import bayes_stream as bs
from bayes_stream.beam import (
    ModelHandler,
    Policy,
    PredictAndLearn,
    TrainFn,
    WritePredictions,
    WriteRejected,
    learning,
    shard_state,
)
from bayes_stream.formats.checkpoints.saved import shard_files
from bayes_stream.learner.serving import Served
from bayes_stream.learner.shards.cache import CACHE
from bayes_stream.learner.shards.shard import Shard
from tests import jobs, streams

EVENTS = streams.events(120, keys=3)


def batch():
    return beam.Pipeline("FnApiRunner", PipelineOptions([]))


def streaming():
    return beam.Pipeline("BundleBasedDirectRunner", PipelineOptions(["--streaming"]))


def run(pipeline, source, out, model=None, **options):
    source = beam.Create(source, reshuffle=False) if isinstance(source, list) else source
    with pipeline as p:
        result = p | source | PredictAndLearn(model or bs.MultinomialNB(), **options)
        _ = result.predictions | WritePredictions(out / "predictions")
        _ = result.rejected | WriteRejected(out / "rejected")
    return jobs.predictions(out)


def one_by_one(events):
    stream = test_stream.TestStream()
    for second, event in enumerate(events):
        stream.add_elements([TimestampedValue(event, second)]).advance_watermark_to(second + 1)
    return stream.advance_watermark_to_infinity()


def assert_equals_plain_loop(rows, events):
    assert len(rows) == len(events)
    assert {r["id"]: r["probabilities"] for r in rows} == jobs.plain_loop(
        bs.MultinomialNB(), events
    )


class Ticket(NamedTuple):
    id: str
    key: str
    text: str
    label: str


@pytest.mark.parametrize(
    "shape",
    [dict, lambda e: beam.Row(**e), lambda e: Ticket(**e), lambda e: (e["key"], e | {"key": None})],
    ids=["dict", "Row", "named tuple", "pair"],
)
def test_each_shape_of_element_equals_a_plain_loop(shape, tmp_path):
    assert_equals_plain_loop(run(batch(), list(map(shape, EVENTS)), tmp_path), EVENTS)


def test_predictions_are_dicts_that_can_be_filtered_and_written(tmp_path):
    with batch() as p:
        result = (
            p | beam.Create([*EVENTS, 42], reshuffle=False) | PredictAndLearn(bs.MultinomialNB())
        )
        _ = (
            result.predictions
            | beam.Filter(lambda row: row["key"] == "k1")
            | WritePredictions(tmp_path)
        )
        assert_that(result.rejected | beam.Map(lambda row: row["raw"]), equal_to(["42"]))
    assert_equals_plain_loop(jobs.rows(tmp_path), [e for e in EVENTS if e["key"] == "k1"])
    counters = {c.key.metric.name: c.result for c in p.result.metrics().query()["counters"]}
    assert (counters["records"], counters["rejected"]) == (120, 1)
    assert counters["state_bytes_written"] > 1000


@pytest.mark.parametrize("cached", [True, False])
def test_a_bundle_that_fails_after_learning_counts_once(cached, tmp_path, monkeypatch):
    real, calls = learning.Learn._emit, []

    def failing(*arguments):
        calls.append(None)
        if not cached:
            CACHE.clear()
        if len(calls) % 3 == 0:
            raise RuntimeError("the worker failed")
        return real(*arguments)

    monkeypatch.setattr(learning.Learn, "_emit", failing)
    monkeypatch.setattr(shard_state, "_PIECE", 100)
    events = [{name: e[name] for name in ("text", "label")} for e in EVENTS[:30]]
    rows = run(streaming(), one_by_one(events), tmp_path)
    expected = jobs.plain_loop(bs.MultinomialNB(), [e | {"id": n} for n, e in enumerate(events)])
    assert len(calls) > 40
    assert [row["probabilities"] for row in rows] == list(expected.values())


def test_state_survives_being_rewritten(tmp_path, monkeypatch):
    monkeypatch.setattr(Shard, "take_rewrite", lambda self, growth: len(self.keys) % 2)
    monkeypatch.setattr(CACHE, "put", lambda *arguments: None)
    assert_equals_plain_loop(
        run(streaming(), one_by_one(EVENTS[:20]), tmp_path, shards=1), EVENTS[:20]
    )


def test_windows_and_late_records_lose_nothing(tmp_path):
    events = streams.events(13)
    stream = test_stream.TestStream()
    stream.add_elements([TimestampedValue(e, 8 * n) for n, e in enumerate(events[:12])])
    stream.advance_watermark_to(120).add_elements([TimestampedValue(events[12], 10)])
    stream.advance_watermark_to_infinity()
    with streaming() as p:
        windowed = p | stream | beam.WindowInto(FixedWindows(32))
        rows = (windowed | PredictAndLearn(bs.MultinomialNB())).predictions
        _ = rows | "Again" >> beam.WindowInto(FixedWindows(32)) | WritePredictions(tmp_path)
    assert_equals_plain_loop(jobs.rows(tmp_path), events)


def test_the_watermark_releases_events_in_time_order(tmp_path):
    def at(*times):
        return [TimestampedValue({"id": t, "text": "x", "label": "a"}, t) for t in times]

    stream = test_stream.TestStream().add_elements(at(30, 10)).add_elements(at(20))
    stream.advance_watermark_to(200).add_elements(at(15, 300, 290)).advance_watermark_to_infinity()
    rows = run(streaming(), stream, tmp_path, policy=Policy(wait=60))
    assert [row["id"] for row in rows] == ["10", "20", "30", "15", "290", "300"]


def test_a_later_pipeline_goes_on_from_the_checkpoint_with_any_shards(tmp_path):
    folder = tmp_path / "checkpoint"
    for part, shards in zip(
        (EVENTS[:30], EVENTS[30:31], EVENTS[31:60], EVENTS[60:90], EVENTS[90:]), (2, 2, 2, 5, 2)
    ):
        CACHE.clear()
        rows = run(batch(), part, tmp_path, checkpoint=folder, shards=shards, checkpoint_every=0)
    assert_equals_plain_loop(rows, EVENTS)
    assert all(file.final for file in shard_files(str(folder)))
    assert sum(Served(tmp_path).model("k0").class_counts.values()) == 40
    with pytest.raises(ValueError, match=r"pairs was False and is now True"):
        run(batch(), EVENTS, tmp_path, bs.MultinomialNB(pairs=True), checkpoint=folder)


def test_from_a_local_job_to_a_pipeline_and_back(tmp_path):
    jobs.run(tmp_path / "a", jobs.write(tmp_path / "a.jsonl", EVENTS[:40]), model=jobs.MULTINOMIAL)
    middle = run(
        batch(), EVENTS[40:80], tmp_path / "b", start_from=tmp_path / "a", checkpoint=tmp_path / "b"
    )
    jobs.run(
        tmp_path / "c", jobs.write(tmp_path / "c.jsonl", EVENTS[80:]), start_from=tmp_path / "b"
    )
    assert_equals_plain_loop(
        jobs.predictions(tmp_path / "a") + middle + jobs.predictions(tmp_path / "c"), EVENTS
    )


def test_river_models_are_refused():
    for model in naive_bayes.GaussianNB(), bs.HypothesisPosterior({"r": naive_bayes.GaussianNB()}):
        with pytest.raises(TypeError, match="no pickle-free state"):
            PredictAndLearn(model)


def test_training_in_parallel_equals_training_in_turn():
    texts, labels = streams.documents(5000)
    whole = bs.BernoulliNB()
    whole.predict_learn_many(texts, labels)
    with batch() as p:
        train = beam.CombineGlobally(TrainFn(bs.BernoulliNB())).with_fanout(3)
        counts = (
            p | beam.Create(zip(texts, labels)) | train | beam.Map(lambda model: model.counts())
        )
        assert_that(counts, equal_to([whole.counts()]))


@pytest.mark.parametrize("fields", [{}, {"key": "key", "text": "text", "tags": "topics"}])
def test_run_inference_scores_from_a_checkpoint(tmp_path, fields):
    jobs.run(tmp_path / "out", jobs.write(tmp_path / "in.jsonl", EVENTS))
    expected = Served(tmp_path / "out").model("k1").predict_proba_one("w1 w2")
    with batch() as p:
        records = p | beam.Create([{"key": key, "text": "w1 w2"} for key in ("k1", "unknown")])
        results = records | RunInference(ModelHandler(tmp_path / "out", **fields))
        assert_that(
            results | beam.Map(lambda r: r.inference.get("probabilities")),
            equal_to([expected, None]),
        )


def test_types_reach_the_model_whatever_their_case(tmp_path):
    events = [{"Subject": f"Late parcel {n}", "label": n % 2} for n in range(4)]
    run(
        batch(),
        events,
        tmp_path,
        bs.MixedNB(),
        types={"subject": "text"},
        checkpoint=tmp_path / "c",
    )
    assert Served(tmp_path / "c").model().counts("subject")["parcel"] == {"0": 2, "1": 2}
    with pytest.raises(ValueError, match="got 'txt'"):
        PredictAndLearn(bs.MixedNB(), types={"subject": "txt"})


def test_rejections_are_logged_once_for_those_who_do_not_collect_them(tmp_path, caplog):
    assert run(batch(), ['{"tenant": "not parsed"}'] * 3, tmp_path, key="tenant") == []
    assert sum("went to `rejected`" in message for message in caplog.messages) == 1
