"""Changes to the code leave stored state usable, or fail a test here."""

import hashlib

import msgspec
import pytest

import bayes_stream as bs
from bayes_stream.beam import Policy
from bayes_stream.features import words
from bayes_stream.formats import state
from bayes_stream.formats.checkpoints import manifest
from bayes_stream.formats.state import StateError
from bayes_stream.learner.events import Batch, Event, Rejection, Untyped
from bayes_stream.learner.intake.joining import Held
from bayes_stream.learner.learner import Learner
from bayes_stream.learner.reporting import report_on
from tests import jobs, streams
from tests.learners import Driver
from tests.runner_state import RunnerState

EVENTS = streams.events(200)


def test_the_structs_that_are_stored_by_position_only_grow_at_their_ends():
    for kind, fields in {
        Event: "x label id time place weight timestamp kept doubt",
        Rejection: "code reason raw place",
        Batch: "source events untyped",
        Untyped: "conventions declared",
        Held: "event size since label forecast",
    }.items():
        assert " ".join(kind.__struct_fields__).startswith(fields)


def reversed_maps(value):
    """Not those by class, whose keys are numbers."""
    if isinstance(value, dict) and all(isinstance(name, str) for name in value):
        return {name: reversed_maps(value[name]) for name in reversed(value)}
    return list(map(reversed_maps, value)) if isinstance(value, list) else value


def test_the_order_of_named_fields_does_not_matter():
    driver = Driver(bs.AutoNB()).feed(*EVENTS, {"key": "k0", "id": "waits", "text": "w1"})
    data = driver.learner("k0").to_bytes()
    shuffled = state.dump(reversed_maps(state.load(data)))
    expected, found = (Learner.from_bytes("k0", bs.AutoNB(), Policy(), d) for d in (data, shuffled))
    assert found.model.to_bytes() == expected.model.to_bytes()
    assert report_on(found) | {"written_at": 0} == report_on(expected) | {"written_at": 0}


def test_a_folder_that_predates_a_setting_opens(tmp_path):
    out, given = tmp_path / "out", {"model": {"kind": "auto"}, "stream": {"max_pending": 50}}
    jobs.run(out, jobs.write(tmp_path / "a.jsonl", EVENTS[:100]), **given)
    stored = manifest.read(folder := str(out / "checkpoint"))
    del stored.settings["model"]["settings"]["pairs"], stored.settings["policy"]["drift_delta"]
    del stored.job["fields"]["weight"]
    manifest.write(folder, stored)
    jobs.run(out, jobs.write(tmp_path / "b.jsonl", EVENTS[100:]), **given)
    assert [row["learned"] for row in jobs.predictions(out)] == list(range(200))


def test_a_savepoint_that_predates_a_setting_opens(monkeypatch):
    settings = bs.AutoNB.settings
    with monkeypatch.context() as earlier:
        lacking = lambda self: {n: v for n, v in settings(self).items() if n != "pairs"}  # noqa: E731
        earlier.setattr(bs.AutoNB, "settings", lacking)
        (runner := RunnerState(bs.AutoNB())).feed(EVENTS[:100])
    assert runner.deploy(bs.AutoNB()).feed(EVENTS[100:])[0]["learned"] == 100
    with pytest.raises(StateError, match="pairs was True and is now False"):
        runner.deploy(bs.AutoNB(pairs=False)).feed(EVENTS[:1])


def test_time_series_can_be_turned_on_in_a_folder_and_is_then_remembered(tmp_path):
    out, runs = tmp_path / "out", [{"x": 1, "label": n // 50 % 2} for n in range(900)]
    scores = []
    for number, model in enumerate([{"pairs": False}, {"time_series": True}, {}]):
        part = [event | {"id": f"{number}-{n}"} for n, event in enumerate(runs)]
        totals = jobs.run(out, jobs.write(tmp_path / f"{number}.jsonl", part), model=model).totals
        scores.append(totals["correct"] / totals["scored"])
    assert scores[0] < 0.6 < 0.75 < min(scores[1:])


def test_a_change_to_the_tokeniser_needs_a_new_revision():
    blocks = range(0x20, 0x250), range(0x370, 0x500), range(0x900, 0x940), range(0xE01, 0xE3B)
    text = " ".join(f"a{chr(point)}b {chr(point) * 2}" for block in blocks for point in block)
    found = bs.tokenize(f"{text} 東京タワー ﬁn🙂 it's e-mail", pairs=True)
    digest = hashlib.sha256(msgspec.json.encode(found)).hexdigest()[:12]
    assert (words.REVISION, digest) == (2, "86d22082939c")


def test_a_model_whose_words_were_cut_otherwise_is_refused(monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(words, "REVISION", words.REVISION + 1)
        data = bs.MultinomialNB().to_bytes()
    with pytest.raises(StateError, match="tokeniser"):
        bs.load_model(data)
