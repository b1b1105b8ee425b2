"""With a real encoder, which is downloaded."""

import json
import shutil

import apache_beam as beam
import pytest
from apache_beam.testing.util import assert_that, equal_to
from huggingface_hub import try_to_load_from_cache

import bayes_stream as bs
from bayes_stream.beam import Embed, PredictAndLearn, WritePredictions
from bayes_stream.features.encoder import encoder, pinned
from tests import jobs
from tests.servers import serving

MODEL = "Xenova/all-MiniLM-L6-v2"
CLASSES = {"delivery": "Late or lost parcels", "payment": "Charges, cards and refunds"}
SAMPLE = (jobs.ROOT / "pipeline/samples/tickets.jsonl").read_text().splitlines()[:60]
EVENTS = [{name: json.loads(line).get(name) for name in ("text", "label")} for line in SAMPLE]
EVENTS = [event for event in EVENTS if all(event.values())]


def test_a_vector_does_not_depend_on_its_batch():
    texts = ["Short", "A much longer text. " * 200, "\ud800 odd"]
    together = encoder(pinned(MODEL))(texts)
    assert [encoder(pinned(MODEL))([t])[0].tolist() for t in texts] == [
        v.tolist() for v in together
    ]


def test_described_classes_answer_the_very_first_record_by_its_meaning():
    model = bs.AutoNB(embed=MODEL, classes=CLASSES)
    assert model.predict_one("The courier never showed up") == "delivery"
    assert bs.load_model(model.to_bytes()).predict_one("You billed me twice") == "payment"


def test_every_door_embeds_as_the_library_does(tmp_path):
    model = bs.AutoNB(embed=MODEL)
    chances = model.predict_learn_many(*zip(*(event.values() for event in EVENTS)))
    file = jobs.write(tmp_path / "in.jsonl", EVENTS)
    jobs.cli("run", file, "--out", job := tmp_path / "job", "--embed", MODEL)
    with beam.Pipeline("FnApiRunner") as pipeline:
        records = pipeline | beam.Create(EVENTS, reshuffle=False)
        for name, events, learn in (
            ("own", records, PredictAndLearn(model.fresh())),
            (
                "apart",
                records | Embed(MODEL),
                PredictAndLearn(bs.AutoNB(), types={"embedding": "vector"}),
            ),
        ):
            result = events | f"Learn {name}" >> learn
            _ = result.predictions | name >> WritePredictions(tmp_path / name / "predictions")
    for name in "job", "own", "apart":
        said = [row["confidence"] for row in jobs.predictions(tmp_path / name)]
        assert said[5:] == chances.max(axis=1)[5:].tolist()
    expected = model.predict_proba_one(text := "The courier never showed up")
    assert json.loads(jobs.cli("predict", job, "--say", text).stdout)["probabilities"] == expected
    right = [model.predict_one(event["text"]) == event["label"] for event in EVENTS]
    figures = json.loads(jobs.cli("evaluate", job, file, "--json").stdout)
    assert figures["accuracy"] == pytest.approx(sum(right) / len(right))
    with serving("run", "--out", job, "--embed", MODEL, "--serve") as desk:
        assert desk.ok("/predict", {"text": text})["probabilities"] == expected


def test_another_encoder_is_refused(tmp_path):
    pinned(MODEL)
    for name in "tokenizer.json", "onnx/model_quantized.onnx":
        (tmp_path / "encoder/onnx").mkdir(parents=True, exist_ok=True)
        shutil.copy(try_to_load_from_cache(MODEL, name), tmp_path / "encoder" / name)
    run = "run", jobs.write(tmp_path / "in.jsonl", EVENTS), "--out", tmp_path / "out", "--embed"
    jobs.cli(*run, tmp_path / "encoder")
    assert "embed was" in jobs.cli(*run, MODEL, status=1).stderr
    jobs.append(tmp_path / "encoder/tokenizer.json", "\n")
    assert "has changed" in jobs.cli("predict", tmp_path / "out", "--say", "a", status=1).stderr


def test_a_record_with_no_text_gets_no_vector():
    with beam.Pipeline("FnApiRunner") as pipeline:
        embedded = pipeline | beam.Create([{"id": 1}]) | Embed(MODEL)
        assert_that(embedded, equal_to([{"id": 1, "embedding": None}]))
