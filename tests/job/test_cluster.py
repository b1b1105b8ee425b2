"""Submitting, on the runner that needs no cluster. tests/cluster has the real ones."""

import os
import shutil

import pytest

import bayes_stream as bs
from bayes_stream.formats.state import StateError
from bayes_stream.job.sources import Options
from bayes_stream.job.sources.listing import Listing
from bayes_stream.job.submit import runner_options, submit
from tests import jobs, streams

EVENTS = streams.events(90, keys=3)
FLINK = ["--runner=FlinkRunner", "--flink_master=127.0.0.1:1"]


@pytest.fixture
def ran(tmp_path):
    jobs.run(tmp_path / "local", jobs.write(tmp_path / "a.jsonl", EVENTS[:40]))
    source = str(jobs.write(tmp_path / "b.jsonl", EVENTS[40:]))
    submit(
        [source], str(tmp_path / "out"), {}, str(tmp_path / "local"), None, ["--runner=FnApiRunner"]
    )
    return tmp_path / "out"


def test_a_cluster_job_goes_on_from_a_local_one(ran, tmp_path):
    rows = jobs.predictions(tmp_path / "local") + jobs.predictions(ran)
    assert {row["id"]: row["probabilities"] for row in rows} == jobs.plain_loop(bs.AutoNB(), EVENTS)


def test_a_restart_that_would_lose_or_repeat_is_refused(ran, tmp_path):
    (savepoint := tmp_path / "savepoint").mkdir()
    (savepoint / "_metadata").touch()
    os.utime(savepoint / "_metadata", (0, 0))
    for out, given, options, cause in (
        (ran, {}, FLINK, "learn its input twice"),
        (tmp_path / "new", {}, [*FLINK, "--savepoint_path=s"], "does not hold the job"),
        (ran, {}, ["--runner=FlinkRunner", "--savepoint_path", "s"], "embedded Flink ignores"),
        (ran, {}, [*FLINK, f"--savepoint_path=file:{savepoint}"], "stopped after"),
        (ran, {"shards": 3}, [*FLINK, "--savepoint_path=s"], "shards was 128"),
        (tmp_path / "local", {}, FLINK, "local job's"),
    ):
        with pytest.raises(StateError, match=cause):
            submit(["kafka://127.0.0.1:1/topic"], str(out), given, None, None, options)


def test_models_outlast_a_second_submission_after_the_reports_were_cleared(ran, tmp_path):
    shutil.rmtree(ran / "reports")
    stored = sorted((ran / "checkpoint").iterdir())
    with pytest.raises(StateError, match="learn its input twice"):
        submit([str(tmp_path / "b.jsonl")], str(ran), {}, None, None, ["--runner=FnApiRunner"])
    assert sorted((ran / "checkpoint").iterdir()) == stored


def test_flink_checkpoints_unless_told_otherwise():
    assert "--checkpointing_interval=10000" in runner_options(FLINK, True)._flags
    given = runner_options([*FLINK, "--checkpointing_interval", "5"], True)._flags
    assert "--checkpointing_interval=10000" not in given


def test_a_folder_is_read_as_the_local_job_reads_it(tmp_path):
    for name in "10.jsonl", "9.jsonl", "8.jsonl.tmp", ".7.jsonl":
        (tmp_path / name).touch()
    for pattern in tmp_path, tmp_path / "*":
        assert list(map(os.path.basename, Listing([str(pattern)], Options()).paths())) == [
            "9.jsonl",
            "10.jsonl",
        ]


def test_topics_of_one_name_and_a_missing_runner_are_refused(tmp_path):
    namesakes = ["kafka://127.0.0.1:1/tickets", "kafka://127.0.0.1:2/tickets"]
    with pytest.raises(ValueError, match="named twice"):
        jobs.run(tmp_path / "local", *namesakes)
    for inputs, options, cause in (
        (namesakes, FLINK, "named twice"),
        (namesakes[:1], [], "a runner"),
    ):
        with pytest.raises(ValueError, match=cause):
            submit(inputs, str(tmp_path / "out"), {}, None, None, options)
    assert not (tmp_path / "out").exists()


def test_pubsub_on_flink_is_refused_before_anything_is_sent(tmp_path):
    with pytest.raises(ValueError, match="cannot read Pub/Sub on Flink"):
        submit(["pubsub://project/tickets"], str(tmp_path / "a"), {}, None, None, FLINK)
    source = str(jobs.write(tmp_path / "b.jsonl", EVENTS))
    with pytest.raises(ValueError, match="cannot write to Pub/Sub on Flink"):
        submit([source], str(tmp_path / "b"), {}, None, "pubsub://project/routed", FLINK)
