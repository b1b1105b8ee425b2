import errno
import json
import os
from contextlib import closing

import pytest

import bayes_stream as bs
from bayes_stream.formats import storage
from bayes_stream.formats.reading.records import InputError
from bayes_stream.formats.state import StateError
from bayes_stream.job.local.loop import LocalJob
from bayes_stream.job.settings import SettingsError
from bayes_stream.learner.serving import Served
from tests import jobs, streams
from tests.jobs import MULTINOMIAL

EVENTS = streams.events(300, keys=3)
NO_IDS = [{"text": event["text"], "label": event["label"]} for event in EVENTS]


@pytest.fixture
def source(tmp_path):
    return jobs.write(tmp_path / "in.jsonl", EVENTS)


@pytest.mark.parametrize(("keys", "size"), [(1, 1000), (1, 77), (100, 130)])
def test_any_slices_equal_a_plain_loop(keys, size, tmp_path, out):
    events = streams.events(300, keys=keys)
    jobs.run(out, jobs.write(tmp_path / "in.jsonl", events), slice=size)
    rows = jobs.predictions(out)
    assert len(rows) == 300
    assert {row["id"]: row["probabilities"] for row in rows} == jobs.plain_loop(bs.AutoNB(), events)
    assert [len(list((out / name).iterdir())) for name in ("predictions", "checkpoint")] == [1, 3]


def test_a_later_run_learns_only_what_is_new(tmp_path, out):
    source = jobs.write(tmp_path / "in.jsonl", NO_IDS[:100])
    assert [jobs.run(out, source, model=MULTINOMIAL).read, jobs.run(out, source).read] == [100, 0]
    jobs.append(source, jobs.lines_of(NO_IDS[100:200]))
    assert jobs.run(out, source).read == 100
    jobs.append(moved := source.rename(tmp_path / "moved.jsonl"), jobs.lines_of(NO_IDS[200:]))
    assert jobs.run(out, moved).read == 100
    jobs.run(tmp_path / "whole", moved, model=MULTINOMIAL)
    assert jobs.predictions(out) == jobs.predictions(tmp_path / "whole")


def test_a_moved_folder_is_not_learnt_again_but_a_new_file_like_an_old_one_is(tmp_path, out):
    (folder := tmp_path / "a").mkdir()
    for n in range(150):
        jobs.write(folder / f"{n}.jsonl", NO_IDS[n : n + 1])
    assert jobs.run(out, folder).read == 150
    (tmp_path / "link").symlink_to(folder := folder.rename(tmp_path / "b"))
    assert [jobs.run(out, folder).read, jobs.run(out, tmp_path / "link").read] == [0, 0]
    (folder / "0.jsonl").unlink()
    jobs.write(folder / "new.jsonl", NO_IDS[:2])
    assert jobs.run(out, folder).read == 2


def test_an_unfinished_last_line_is_learnt_once_it_is_finished(tmp_path, out):
    text, source = jobs.lines_of(NO_IDS[:3]), tmp_path / "in.jsonl"
    source.write_text(text[:-9])
    assert jobs.run(out, source).totals["rejected"] == 1
    assert jobs.run(out, source).read == 0
    source.write_text(text)
    assert jobs.run(out, source).totals["records"] == 1


def test_labels_may_come_in_an_earlier_or_a_later_run(tmp_path, out):
    records, labels = streams.table(40)
    early, late = (
        [{"id": n, "label": labels[n]} for n in part] for part in (range(20), range(20, 40))
    )
    for name, events in (
        ("a", early),
        ("b", [x | {"id": n} for n, x in enumerate(records)]),
        ("c", late),
    ):
        jobs.run(
            out,
            jobs.write(tmp_path / f"{name}.jsonl", events),
            fields={"features": ["colour", "height"]},
        )
    assert Served(out).learner("").counters["learned"] == len(jobs.predictions(out)) == 40


def test_a_bad_record_is_kept_with_its_place_and_reason(source, out):
    jobs.append(
        source,
        'not json\n{"key": "k0", "text": "x", "time": "soon"}\n{"key":"k0","text":"\\ud800"}\n',
    )
    assert jobs.run(out, source).totals["records"] == 301
    first, second = sorted(jobs.rows(out / "rejected"), key=lambda row: row["place"])
    assert (first["place"], first["raw"], first["code"]) == (
        f"{source}:301",
        "not json",
        "malformed",
    )
    assert (second["key"], second["reason"][:34]) == ("k0", "field 'time': 'soon' is not a time")


def test_types_are_learnt_from_the_stream_or_declared(tmp_path, out):
    lines = [f"{n},5;0{n % 3};{n % 4};note {n} of several more words;{n % 2}" for n in range(30)]
    (source := tmp_path / "in.csv").write_text(
        "\n".join(["Price;Zip;Floor;Note; LABEL ", *lines, "x;01;1;n;0"])
    )
    types = {"Floor": "category", "Price": "number"}
    done = jobs.run(out, source, model={"kind": "mixed"}, fields={"types": types})
    assert done.types == {
        "Price": "number",
        "Zip": "category",
        "Floor": "category",
        "Note": "text",
    }
    assert Served(out).model().gaussians("Price")["0"][0] == 14.5
    assert jobs.rows(out / "rejected")[0]["reason"] == "field 'Price': 'x' is not a finite number"
    (later := tmp_path / "later.csv").write_text("label,zip,price\n1,7,99\n")
    jobs.run(out, later)
    assert "7" in Served(out).model().counts("Zip")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (
            {"fields": {"text": "txet"}},
            r"fields are 'id', 'key', 'text', 'label'\. Did you mean 'text'",
        ),
        ({"fields": {"label": "lable"}}, "Did you mean 'label'"),
        ({"model": {"kind": "nb"}}, "choose from auto"),
        ({"model": {"kind": "multinomial", "alpa": 1}}, "Did you mean 'alpha'"),
        ({"model": {"hypotheses": {"r": {"model": "river.tree:Tree"}}}}, "no pickle-free state"),
        ({"stream": {"wait": -1}}, "wait must be zero or more"),
        ({"tpo": 3}, "unknown field `tpo`; it has model, fields"),
        ({"stream": {"max_aeg": 3}}, "it has wait, max_age"),
        ({"fields": {"types": {"text": "txt"}}}, "choose from text category"),
    ],
)
def test_a_wrong_setting_is_named_and_the_folder_stays_usable(settings, cause, source, out):
    with pytest.raises(SettingsError, match=cause):
        jobs.run(out, source, **settings)
    assert jobs.run(out, source).read == 300


def test_a_spreadsheets_day_numbers_are_not_taken_for_seconds(tmp_path, out):
    (source := tmp_path / "in.csv").write_text("time,text,label\n45376,x,a\n45377.5,y,b\n")
    with pytest.raises(SettingsError, match="day numbers"):
        jobs.run(out, source)


def test_a_run_that_accepted_nothing_can_be_put_right(tmp_path, out):
    (source := tmp_path / "in.csv").write_bytes("text,label\ncafé,a\n".encode("cp1252"))
    assert jobs.run(out, source).totals["rejected"] == 1
    assert jobs.run(out, source, input={"encoding": "cp1252"}).totals["records"] == 1


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) * 2 // 3] ^= 1
    path.write_bytes(data)


def log_in(folder):
    return next(folder.glob("log-*"))


def newer(path):
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (lambda folder: flip(log_in(folder)), "damaged"),
        (lambda folder: os.truncate(log_in(folder), 2000), "cut short"),
        (lambda folder: log_in(folder).unlink(), "missing"),
        (lambda folder: flip(folder / "manifest.json"), "damaged"),
        (lambda folder: (folder / "manifest.json").unlink(), "no manifest"),
        (lambda folder: newer(folder / "manifest.json"), "newer bayes-stream"),
    ],
)
def test_a_harmed_checkpoint_is_never_a_fresh_start(harm, cause, source, out):
    jobs.run(out, source)
    harm(out / "checkpoint")
    with pytest.raises(StateError, match=cause):
        jobs.run(out, source)
    assert len(jobs.predictions(out)) == 300


def test_changed_settings_a_rewritten_input_and_a_second_process_are_refused(source, out):
    jobs.run(out, source, model=MULTINOMIAL)
    for change in {"model": {"kind": "auto"}}, {"stream": {"wait": 5}}, {"fields": {"key": "id"}}:
        with pytest.raises(StateError, match="other settings"):
            jobs.run(out, source, **change)
    with closing(LocalJob(str(out), {})), pytest.raises(StateError, match="another process"):
        jobs.run(out, source)
    source.write_text(source.read_text().replace('"r150"', '"r15x"'))
    with pytest.raises(InputError, match="has changed"):
        jobs.run(out, source)


def test_a_failure_at_any_write_leaves_the_last_commit_whole(tmp_path, monkeypatch):
    source, fsync, left = jobs.write(tmp_path / "in.jsonl", NO_IDS[:60]), os.fsync, [0]
    jobs.run(tmp_path / "whole", source, slice=30)

    def full_disk(descriptor):
        left[0] -= 1
        if left[0] == 0:
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    monkeypatch.setattr(storage.os, "fsync", full_disk)
    for count in range(1, 100):
        out, left[0] = tmp_path / str(count), count
        try:
            jobs.run(out, source, slice=30)
            break
        except OSError:
            assert len(jobs.predictions(out)) in (0, 30, 60)
        jobs.run(out, source, slice=30)
        assert jobs.predictions(out) == jobs.predictions(tmp_path / "whole")
    assert 20 < count < 99


@pytest.mark.parametrize("as_file", [True, False])
def test_one_trained_model_seeds_every_key(as_file, tmp_path, source, out):
    jobs.run(start := tmp_path / "start", jobs.write(tmp_path / "start.jsonl", NO_IDS))
    model = Served(start).model()
    if as_file:
        (start := tmp_path / "model.bin").write_bytes(model.to_bytes())
    jobs.run(out, source, start_from=start)
    jobs.run(out, jobs.write(tmp_path / "later.jsonl", [EVENTS[0] | {"key": "later"}]))
    firsts = [row for row in jobs.predictions(out) if row["sequence"] == 0]
    texts = {event["id"]: event["text"] for event in EVENTS}
    assert [row["learned"] for row in firsts] == [300] * 4
    assert all(row["probabilities"] == model.predict_proba_one(texts[row["id"]]) for row in firsts)


def test_dropping_a_key_removes_it_from_every_file(tmp_path, out):
    events = [*EVENTS, {"key": "leaver", "text": "confidential", "label": "a"}, {"key": "leaver"}]
    jobs.run(out, jobs.write(tmp_path / "in.jsonl", events))
    with closing(LocalJob(str(out), {})) as job:
        job.drop("leaver")
    stored = [row for name in out.iterdir() for row in jobs.rows(name)]
    assert {row["key"] for row in stored} == {"k0", "k1", "k2"}
    assert len(jobs.predictions(out)) == 300


def test_time_order_is_flushed_when_the_input_ends(tmp_path, out):
    events = [
        event | {"time": 1000 - n % 7 + n // 7 * 7} for n, event in enumerate(streams.events(70))
    ]
    jobs.run(out, jobs.write(tmp_path / "in.jsonl", events), stream={"wait": 10}, slice=35)
    times = [row["time"] for row in jobs.predictions(out)]
    assert (len(times), times) == (70, sorted(times))


def test_a_key_with_no_snapshot_is_not_replayed_onto_its_own_seed(tmp_path):
    events = streams.events(11)
    jobs.run(tmp_path / "old", jobs.write(tmp_path / "old.jsonl", events[:10]))
    later = jobs.write(tmp_path / "new.jsonl", events[10:])
    jobs.run(tmp_path / "new", later, start_from=tmp_path / "old")
    (row,) = jobs.predictions(tmp_path / "new")
    assert row["learned"] == 10
    assert row["probabilities"] == jobs.plain_loop(bs.AutoNB(), events)["r10"]


def test_a_column_that_comes_only_with_late_labels_is_no_feature(tmp_path, out):
    (records := tmp_path / "r.csv").write_text("id,plan,seats\n1,free,1\n2,team,9\n")
    (labels := tmp_path / "l.csv").write_text("id,label,closed by\n1,stays,bot\n2,leaves,desk\n")
    done = jobs.run(out, records, labels)
    assert list(done.types) == ["plan", "seats"]
    assert [done.totals[name] for name in ("records", "labels", "edits")] == [2, 2, 0]


def test_a_sparse_field_of_labelled_records_is_a_feature(tmp_path, out):
    records = [{"id": 1, "cat": 1, "label": "a"}, {"id": 2, "dog": 1}]
    done = jobs.run(out, jobs.write(tmp_path / "in.jsonl", records))
    assert list(done.types) == ["cat", "dog"]
