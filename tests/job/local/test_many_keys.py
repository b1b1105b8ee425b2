"""Only the keys in use are read, and only the records in use are in memory."""

import shutil
from contextlib import closing

import pytest

import bayes_stream as bs
from bayes_stream.formats.checkpoints import appending
from bayes_stream.formats.checkpoints.logfile import Entry
from bayes_stream.formats.state import StateError
from bayes_stream.job.local.loop import LocalJob
from bayes_stream.learner.serving import Served
from bayes_stream.learner.shards.cache import CACHE
from tests import jobs, streams

EVENTS = streams.events(600, keys=30)


def kinds_in(out):
    return {entry["kind"] for entry in jobs.rows(out / "checkpoint")}


def states(out):
    served = Served(out)
    return {key: served.learner(key).to_bytes() for key in served.keys}


def test_waiting_records_leave_memory_and_still_meet_their_labels(file, out, tmp_path):
    events = streams.events(1500, keys=3, length=300)
    records = file("records.jsonl", jobs.lines_of(event | {"label": None} for event in events))
    labels = file("labels.jsonl", jobs.lines_of(event | {"text": None} for event in events[::-1]))
    jobs.run(tmp_path / "roomy", records)
    roomy = CACHE.nbytes
    assert jobs.run(out, records, cache_bytes=1 << 20, slice=400).totals["pending_records"] == 1500
    assert CACHE.nbytes < roomy / 3
    assert "page" in kinds_in(out) - kinds_in(tmp_path / "roomy")
    totals = jobs.run(out, records, labels, cache_bytes=1 << 20, slice=400).totals
    assert (totals["delayed_labels"], totals["pending_records"]) == (1500, -1500)
    jobs.run(tmp_path / "roomy", records, labels)
    assert states(out) == states(tmp_path / "roomy")
    with closing(LocalJob(str(out), {})) as job:
        job.drop("k0")
    stored = jobs.checkpoint_bytes(out)
    assert [event["text"].encode() in stored for event in events[:3]] == [False, True, True]


def test_a_key_is_read_without_the_others(file, out):
    jobs.run(
        out, file("in.jsonl", jobs.lines_of([*EVENTS, EVENTS[0] | {"key": "x", "id": "a mark"}]))
    )
    (log,) = (out / "checkpoint").glob("log-*")
    log.write_bytes(log.read_bytes().replace(b"a mark", b"a harm"))
    assert Served(out).model("k0").labels_learnt == 20
    with pytest.raises(StateError, match="wrong checksum for key 'x'"):
        Served(out).predict([{"text": "w1"}], key="x")


@pytest.mark.parametrize("harm", ["removed", "scrambled", "old"])
def test_a_log_does_without_its_index_and_gets_another(harm, file, out, tmp_path):
    source = file("in.jsonl", jobs.lines_of(EVENTS[:200]))
    jobs.run(out, source)
    (index,) = (out / "checkpoint").glob("index-*")
    old = index.read_bytes()
    jobs.append(source, jobs.lines_of(EVENTS[200:400]))
    jobs.run(out, source)
    before = states(out)
    index.unlink() if harm == "removed" else index.write_bytes(old if harm == "old" else old[::-1])
    assert states(out) == before
    jobs.append(source, jobs.lines_of(EVENTS[400:]))
    jobs.run(out, source)
    jobs.run(tmp_path / "whole", source)
    assert states(out) == states(tmp_path / "whole")
    assert len(list((out / "checkpoint").glob("index-*"))) == 1


def test_a_commit_that_was_indexed_and_never_made_is_not_seen(file, out, tmp_path):
    source = file("in.jsonl", jobs.lines_of(EVENTS[:300]))
    jobs.run(out, source)
    (log,), before = (out / "checkpoint").glob("log-*"), states(out)
    appending.append(log, [Entry("k0", "dropped", b""), Entry("new", "expired", b"7")])
    assert states(out) == before
    jobs.append(source, jobs.lines_of(EVENTS[300:]))
    assert jobs.run(out, source).keys == 30
    jobs.run(tmp_path / "whole", source)
    assert states(out) == states(tmp_path / "whole")


def test_what_is_served_can_stay_as_it_was_while_the_job_goes_on(file, out):
    source = file("in.jsonl", jobs.lines_of(EVENTS[:300]))
    jobs.run(out, source)
    served = Served(out, follow=False)
    jobs.append(source, jobs.lines_of(EVENTS[300:]))
    jobs.run(out, source)
    with closing(LocalJob(str(out), {})) as job:
        job.drop("k1")
    CACHE.clear()
    assert [served.model(key).labels_learnt for key in ("k0", "k1")] == [10, 10]


def test_keys_share_their_seed_and_keep_it_when_a_newer_one_comes(file, out, tmp_path):
    histories = [streams.events(2000, vocabulary=5000, seed=seed) for seed in (1, 2)]
    for name, history in zip(("old", "new"), histories):
        jobs.run(tmp_path / name, file(f"{name}.jsonl", jobs.lines_of(history)))
    source = file("in.jsonl", jobs.lines_of(EVENTS))
    jobs.run(out, source, start_from=tmp_path / "old")
    (log,), seed = (out / "checkpoint").glob("log-*"), Served(tmp_path / "old").model("k0")
    assert log.stat().st_size < 2 * len(seed.to_bytes())
    before = states(out)
    jobs.append(source, jobs.lines_of([EVENTS[0] | {"key": "later"}]))
    jobs.run(out, source, start_from=tmp_path / "new")
    shutil.rmtree(tmp_path / "old")
    assert states(out).items() > before.items()
    for key, history, own in (
        ("k7", histories[0], EVENTS[1::30]),
        ("later", histories[1], EVENTS[:1]),
    ):
        (plain := bs.AutoNB()).predict_learn_many(*zip(*((e["text"], e["label"]) for e in history)))
        plain.forget_records()
        plain.predict_learn_many(*zip(*((e["text"], e["label"]) for e in own)))
        assert Served(out).model(key).to_bytes() == plain.to_bytes()


def test_a_log_and_manifest_from_a_backup_do_with_the_newer_index(file, out, tmp_path):
    source = file("in.jsonl", jobs.lines_of(EVENTS[:200]))
    jobs.run(out, source)
    shutil.copytree(out, tmp_path / "backup", ignore=shutil.ignore_patterns("index-*"))
    jobs.run(out, source, file("other.jsonl", jobs.lines_of(EVENTS[400:])))
    shutil.copytree(tmp_path / "backup", out, dirs_exist_ok=True)
    jobs.append(source, jobs.lines_of(EVENTS[200:]))
    jobs.run(out, source)
    jobs.run(tmp_path / "whole", source)
    assert states(out) == states(tmp_path / "whole")


def test_small_entries_count_as_waste_with_their_keys(tmp_path):
    entries = [Entry("k" * 200, "events", b"few") for _ in range(100)]
    size, waste = appending.begin(
        tmp_path / "log-1.avro", {}, [*entries, Entry("k" * 200, "dropped", b"")]
    )
    assert 0.9 < waste / size < 1.2
