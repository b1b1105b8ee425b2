import fcntl
import logging
import os
import signal
import subprocess
from contextlib import closing, contextmanager

import pytest

from bayes_stream.job.local.ahead import WORTH_A_PROCESS, Helper
from bayes_stream.job.settings import SettingsError
from tests import jobs, streams


@contextmanager
def ahead(generate):
    with closing(Helper(__name__)) as helper:
        yield helper.ahead(generate)


def numbers_then_a_failure():
    yield 1
    logging.getLogger("bayes_stream.numbers").warning("%d to go", 1)
    yield 2
    raise SettingsError("no more")


def own_process_forever():
    while True:
        yield os.getpid(), bytes(1 << 20)


def test_items_messages_and_errors_come_through_in_order(caplog):
    with ahead(numbers_then_a_failure) as items:
        assert (next(items), caplog.messages) == (1, [])
        assert (next(items), caplog.messages) == (2, ["1 to go"])
        with pytest.raises(SettingsError, match="no more"):
            next(items)


def test_a_child_that_dies_is_not_taken_for_the_end_of_the_input():
    with ahead(own_process_forever) as items:
        os.kill(next(items)[0], signal.SIGKILL)
        with pytest.raises(ChildProcessError, match="has died"):
            list(items)


def test_the_child_leaves_a_request_to_stop_to_its_parent():
    with ahead(own_process_forever) as items:
        os.kill(child := next(items)[0], signal.SIGTERM)
        assert [next(items)[0] for _ in range(3)] == [child] * 3


def test_a_job_gives_the_same_whichever_process_reads(tmp_path):
    source = jobs.write(tmp_path / "in.jsonl", streams.events(300, keys=3))
    jobs.append(source, "not json\n")
    jobs.run(tmp_path / "here", source, slice=100)
    for unread in 301, 0:
        with closing(Helper("bayes_stream")) as reader:
            assert jobs.run(tmp_path / "there", source, reader=reader, slice=100).read == unread
    assert jobs.predictions(tmp_path / "there") == jobs.predictions(tmp_path / "here")
    assert jobs.rows(tmp_path / "there/rejected") == jobs.rows(tmp_path / "here/rejected")


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_the_reader_ends_quietly_with_its_job_and_holds_no_lock(how, tmp_path):
    events = [e | {"unused": "x" * 2000} for e in streams.events(3000)]
    source, out = jobs.write(tmp_path / "in.jsonl", events), tmp_path / "out"
    assert source.stat().st_size > WORTH_A_PROCESS
    command = *jobs.COMMAND, "run", source, "--out", out, "--slice", 10
    with jobs.running(*command, stderr=subprocess.PIPE, start_new_session=True) as job:
        jobs.eventually(lambda: jobs.predictions(out))
        os.killpg(job.pid, how)
        assert job.wait() == (0 if how == signal.SIGINT else -how)
        fcntl.flock(lock := os.open(out, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
        os.close(lock)
        assert b"Traceback" not in job.stderr.read()  # which ends only when the reader has
    jobs.run(out, source)
    assert [row["id"] for row in jobs.predictions(out)] == [e["id"] for e in events]
