"""What the first release stored opens, and goes on as it would have."""

import json
import tarfile
from pathlib import Path

import apache_beam as beam
import numpy as np
import pytest

import bayes_stream as bs
from bayes_stream.beam import Policy, PredictAndLearn, WritePredictions, WriteReports
from bayes_stream.formats import state
from bayes_stream.formats.checkpoints.saved import Saved
from bayes_stream.formats.state import StateError
from bayes_stream.job import results
from bayes_stream.learner.serving import Served
from bayes_stream.monitoring import reports
from bayes_stream.monitoring.page import render
from tests import jobs
from tests.runner_state import RunnerState

ARCHIVE = Path(__file__).with_name("format_1.tar.xz")
with tarfile.open(ARCHIVE) as archive:
    FOLDERS = [Path(name).parent for name in archive.getnames() if name.endswith("expected.json")]
MODELS, JOBS = ([f.name for f in FOLDERS if f.parent.name == kind] for kind in ("models", "jobs"))
# These depend on the moment, the layout in memory, or what a class's first label costs.
CHANGED = {"written_at", "state_bytes", "log_loss", "recent_log_loss", "drift"}
COUNTS = {"events", "records", "labels", "learned", "scored", "duplicates", "corrections"}
COUNTS |= {"pending_records", "pending_labels", "delayed_labels", "early_labels", "rejects"}


@pytest.fixture
def stored(tmp_path):
    def unpack(name):
        with tarfile.open(ARCHIVE) as archive:
            members = [m for m in archive if m.name.startswith(f"./{name}/")]
            archive.extractall(tmp_path, members, filter="data")
        folder = tmp_path / name
        following = list(map(json.loads, (folder / "next.jsonl").read_text().splitlines()))
        return folder, following, json.loads((folder / "expected.json").read_text())

    return unpack


def assert_close(ours, theirs):
    """Other processors round differently."""
    if isinstance(theirs, dict):
        for name in theirs.keys() - CHANGED:
            assert_close(ours[name], theirs[name])
    elif isinstance(theirs, list):
        assert len(ours) == len(theirs)
        list(map(assert_close, ours, theirs))
    elif isinstance(theirs, float):
        assert ours == pytest.approx(theirs, rel=1e-7, abs=1e-12, nan_ok=True)
    else:
        assert str(ours) == str(theirs)


def assert_as_accurate(ours, theirs, labels):
    """By a sign test, on the records where the two differ."""
    ours, theirs = np.equal(ours, labels), np.equal(theirs, labels)
    assert theirs.sum() - ours.sum() <= 2 * (ours != theirs).sum() ** 0.5


def assert_goes_on(said, expected, exactly):
    if exactly:
        return assert_close(said, expected)
    names = "key", "sequence", "id", "label", "learned"
    assert_close(said, [{name: row[name] for name in names} for row in expected])
    ours, theirs = ([str(row["prediction"]) for row in rows] for rows in (said, expected))
    return assert_as_accurate(ours, theirs, [str(row["label"]) for row in said])


def assert_outcome(out, before, expected, exactly):
    assert len(before) == expected["before"]
    rows = jobs.predictions(out)
    assert [row for row in rows if "novelty" not in row and "mean" not in row] in (before, [])
    old = {(row["key"], row["sequence"]) for row in before}
    said = [row for row in rows if (row["key"], row["sequence"]) not in old]
    assert_goes_on(said, expected["said"], exactly)
    latest = jobs.last_reports(out)
    assert latest.keys() == expected["reports"].keys()
    for key, report in expected["reports"].items():
        assert_close(latest[key], report if exactly else {name: report[name] for name in COUNTS})


@pytest.mark.parametrize("name", MODELS)
def test_model_bytes(name, stored):
    folder, following, expected = stored(f"models/{name}")
    model = bs.load_model(bs.load_model((folder / "state").read_bytes()).to_bytes())
    assert model.labels_learnt == expected["learnt"]
    xs, ys = zip(*following)
    said = model.predict_learn_many(xs, ys)
    assert getattr(model, "classes_", None) == expected["classes"]
    if name.startswith("auto"):
        columns = [model.classes_.index(y) for y in ys]
        assert_as_accurate(said.argmax(1), np.argmax(expected["said"], 1), columns)
    else:
        assert_close(said.tolist(), expected["said"])


@pytest.mark.parametrize("name", JOBS)
def test_a_jobs_folder(name, stored):
    folder, _, expected = stored(f"jobs/{name}")
    before = jobs.predictions(out := folder / "state")
    assert list(results.status(str(out), reports.Busiest(str(out)).first()))
    jobs.run(out, folder / "next.jsonl")
    assert_outcome(out, before, expected, exactly=not name.startswith("auto"))
    assert len(list(results.rows_at(str(out)))) == len(before) + len(expected["said"])
    assert {e.version for _, log in Saved(str(out)).logs() for e in log} == {state.VERSION}


def test_a_job_whose_keys_ids_and_words_are_now_spelt_otherwise(stored, tmp_path):
    folder, following, _ = stored("spellings")
    jobs.run(folder / "state", folder / "next.jsonl")
    jobs.run(
        tmp_path / "new", folder / "first.jsonl", folder / "next.jsonl", model=jobs.MULTINOMIAL
    )
    upgraded, fresh = (
        [row for row in jobs.predictions(out) if float(row["id"]) >= 600]
        for out in (folder / "state", tmp_path / "new")
    )
    assert len(fresh) == len(following) - 1
    assert_close(upgraded, fresh)


def test_a_file_that_was_read_is_still_known(stored):
    folder, _, _ = stored("jobs/tenants")
    assert jobs.run(folder / "state", folder / "first.jsonl").read == 0


def test_a_folder_can_be_read_or_started_from_without_changing(stored, tmp_path):
    folder, following, expected = stored("jobs/tenants")
    files = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    assert "large" in render(str(folder / "state"))
    assert Served(folder / "state").predict(following[-2:-1])[0]["prediction"]
    jobs.run(tmp_path / "new", folder / "next.jsonl", start_from=folder / "state")
    assert_close(jobs.predictions(tmp_path / "new"), expected["said"])
    assert files == {path: path.read_bytes() for path in files}


@pytest.mark.parametrize("name", ["tenants", "hypotheses"])
def test_an_upgrade_sheds_the_fields_that_no_model_reads(name, stored):
    folder, _, _ = stored(f"jobs/{name}")
    assert b"@example.com" in jobs.checkpoint_bytes(folder / "state")
    jobs.run(folder / "state", folder / "first.jsonl")
    assert b"@example.com" not in jobs.checkpoint_bytes(folder / "state")


def test_a_pipelines_checkpoint(stored):
    folder, following, expected = stored("pipeline")
    before = jobs.predictions(out := folder / "state")
    with beam.Pipeline("FnApiRunner") as pipeline:
        step = PredictAndLearn(bs.MultinomialNB(), key="key", checkpoint=out / "checkpoint")
        result = pipeline | beam.Create(following, reshuffle=False) | step
        _ = result.predictions | WritePredictions(out / "predictions")
        _ = result.reports | WriteReports(out / "reports")
    assert_outcome(out, before, expected, exactly=True)


def restored(folder, model, wait=5):
    runner = RunnerState(model, Policy(wait=wait), key="key")
    runner.stamp.write((folder / "state/stamp").read_bytes())
    for path in folder.glob("state/log-*"):
        runner.log.add(path.read_bytes())
    return runner


@pytest.mark.parametrize(
    ("name", "model"), [("multinomial", bs.MultinomialNB(stop_words=["w0"])), ("auto", bs.AutoNB())]
)
def test_a_savepoint_with_a_block_on_its_way(name, model, stored):
    folder, following, expected = stored(f"savepoints/{name}")
    runner = restored(folder, model)
    said = runner.learn((folder / "state/block").read_bytes()) + runner.restart().feed(following)
    assert_goes_on(jobs.in_order(said), expected["said"], exactly=name != "auto")


@pytest.mark.parametrize(("stop_words", "wait"), [(None, 5), (["w0"], 6)])
def test_a_savepoint_under_other_settings_is_refused(stop_words, wait, stored):
    folder, following, _ = stored("savepoints/multinomial")
    with pytest.raises(StateError, match="another model, policy"):
        restored(folder, bs.MultinomialNB(stop_words=stop_words), wait).feed(following)
