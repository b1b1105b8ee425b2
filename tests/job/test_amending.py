"""Taking labels back, renaming classes, changing settings and erasing records."""

import apache_beam as beam
import pytest

import bayes_stream as bs
from bayes_stream.beam import ForgetRecord, PredictAndLearn, RenameClass
from bayes_stream.job.local import requests
from bayes_stream.job.local.amending import tried
from bayes_stream.job.local.loop import LocalJob
from tests import jobs, streams
from tests.learners import Driver

EVENTS = [{n: e[n] for n in ("id", "text", "label")} for e in streams.events(400)]
SECRET = {"id": "S1", "text": "w1 Zebediah w2 owes Xanadu", "label": "c1"}
TRACES = b"zebediah", b"xanadu", b"owes"
PROBES = [*(event["text"] for event in EVENTS[:20]), SECRET["text"]]
EXACT = "multinomial", "bernoulli", "complement", "mixed"


def ask(out, request):
    def see_to_it():
        job = LocalJob(str(out), {})
        job.attend()
        job.close()

    return requests.ask(str(out), request, see_to_it)


def forget(out, id="S1", **more):
    return ask(out, requests.Forget(id, **more))


def relabel(out, old, new, key=None):
    return ask(out, tried(bs.Served(out), old, new, key))


def traces(out):
    found = jobs.everything_in(out)
    return [word for word in TRACES if word in found]


def same(model, events, **settings):
    clean = type(model)(**model.settings() | settings)
    clean.predict_learn_many([e["text"] for e in events], [e["label"] for e in events])
    assert model.counts() == clean.counts()
    for text in PROBES:
        assert model.predict_proba_one(text) == pytest.approx(clean.predict_proba_one(text))
    return True


@pytest.fixture
def run(out, tmp_path):
    def run_on(events, into=out, **settings):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.jsonl"
        return jobs.run(into, jobs.write(path, events), **settings)

    return run_on


def test_a_null_label_takes_one_back_and_a_blank_cell_does_not(run, out, file):
    run([*EVENTS, {"id": "r5", "label": None}, {"id": "r6", "label": None}], model=jobs.MULTINOMIAL)
    assert jobs.run(out, file("blank.csv", "id,label\nr7,\nr8,NULL\n")).totals["corrections"] == 1
    done = run([{"id": "r6", "label": "c0"}, EVENTS[9] | {"label": None}])
    assert not done.totals["scored"]
    kept = [*EVENTS[:5], EVENTS[6] | {"label": "c0"}, EVENTS[7], *EVENTS[9:]]
    assert same(bs.Served(out).model(), kept)


def test_a_null_label_takes_back_one_that_came_early():
    driver = Driver().feed({"id": 1, "label": "a"}, {"id": 1, "label": None})
    assert not driver.restart().feed({"id": 1, "text": "b"}).learner().model.class_counts


@pytest.mark.parametrize("kind", EXACT)
def test_a_forgotten_record_leaves_an_exact_model_as_if_it_never_came(run, out, kind):
    run([*EVENTS[:200], SECRET, *EVENTS[200:]], model={"kind": kind})
    forget(out)
    assert same(bs.Served(out).model(), EVENTS)
    assert not traces(out)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"model": {"half_life": 100}},
        {"cache_bytes": 1},
        {"fields": {"keep": ["text"]}},
        {"fields": {"features": ["text"]}},
        {"stream": {"wait": 5}},
    ],
    ids=str,
)
@pytest.mark.parametrize("label", ["c1", None])
def test_no_trace_of_a_forgotten_record_is_left(run, out, file, settings, label):
    run([*EVENTS, SECRET | {"label": label}], **settings)
    run([SECRET | {"time": "never"}, {"id": "S2", "text": "w1", "time": "never"}])
    jobs.run(out, file("cut.jsonl", jobs.lines_of([SECRET])[:-9] + "\n"))
    assert traces(out)
    forget(out)
    assert not traces(out)
    assert [row["id"] for row in jobs.rows(out / "rejected")] == ["S2"]
    assert run([SECRET, {"id": "S1", "label": "c2"}]).totals["duplicates"] == 2
    assert len(jobs.predictions(out)) == len(EVENTS)


def test_a_record_that_was_let_go_is_forgotten_when_it_is_given(run, out):
    run([SECRET, *EVENTS], model=jobs.MULTINOMIAL, stream={"max_remembered": 10})
    with pytest.raises(ValueError, match="--record"):
        forget(out)
    with pytest.raises(ValueError, match="no record with the id 'S9'"):
        forget(out, "S9")
    assert not jobs.rows(out / "rejected")
    forget(out, record={"text": SECRET["text"]})
    assert same(bs.Served(out).model(), EVENTS)
    assert not traces(out)


def test_forgetting_reaches_a_seed_and_the_keys_that_started_from_it(run, out, tmp_path):
    first = tmp_path / "first"
    run([e | {"key": "old"} for e in (SECRET, *EVENTS[:300])], first, model=jobs.MULTINOMIAL)
    keyed = [event | {"key": key} for key in ("small", "other") for event in EVENTS[300:]]
    run(keyed, start_from=first)
    forget(out, "r399", key="other")  # which leaves it a snapshot
    forget(out, key="old")
    served = bs.Served(out)
    for key, count in ("old", 300), ("new", 300), ("small", 400), ("other", 399):
        assert same(served.model(key), EVENTS[:count])
    assert not traces(out)


def test_an_id_of_two_keys_needs_one_named(run, out):
    run([SECRET | {"key": "a"}, SECRET | {"key": "b"}, EVENTS[0] | {"key": "b"}])
    with pytest.raises(ValueError, match="--for"):
        forget(out)
    forget(out, key="a")
    forget(out, "r0")
    assert [(row["key"], row["id"]) for row in jobs.predictions(out)] == [("b", "S1")]


def test_the_transform_forgets_and_renames(out):
    for elements in [*EVENTS, SECRET], [ForgetRecord("", "S1"), RenameClass("", "c0", "c1")]:
        with beam.Pipeline("FnApiRunner") as pipeline:
            learn = PredictAndLearn(bs.MultinomialNB(), checkpoint=out / "checkpoint")
            _ = pipeline | beam.Create(elements, reshuffle=False) | learn
    merged = [event | {"label": event["label"].replace("0", "1")} for event in EVENTS]
    assert same(bs.Served(out).model(), merged)
    assert not traces(out)


def test_learnt_texts_have_an_age_limit(run, out):
    day, text = 86_400, SECRET["text"].lower().encode()
    run([SECRET | {"key": "idle", "time": 1.7e9}], stream={"max_remembered_age": 30 * day})
    for days, is_there in (20, True), (40, False):
        run([EVENTS[days] | {"key": "busy", "time": 1.7e9 + days * day}])
        assert (text in jobs.everything_in(out)) == is_there
    assert bs.Served(out).model("idle").class_counts == {"c1": 1}


@pytest.mark.parametrize("kind", ["multinomial", "bernoulli", "auto"])
def test_merged_and_renamed_classes_and_their_later_labels(run, out, kind):
    keyed = [event | {"key": "a"} for event in EVENTS]
    waiting = [{name: event[name] for name in ("id", "key", "text")} for event in keyed[200:300]]
    run(keyed[:200] + waiting, model={"kind": kind})
    relabel(out, "C0", "c1")
    relabel(out, "c1", "Both")
    later = [{name: event[name] for name in ("id", "key", "label")} for event in keyed[200:300]]
    done = run([*later, *keyed[300:], *(event | {"key": "new"} for event in EVENTS)])
    corrected = next(event for event in keyed if event["label"] == "c0")
    run([{"key": "a", "id": corrected["id"], "label": "c2"}])
    names = {"c0": "Both", "c1": "Both"}
    renamed = [event | {"label": names.get(event["label"], event["label"])} for event in EVENTS]
    assert done.totals["correct"] > 0.7 * done.totals["scored"]
    assert bs.Served(out).model("new").class_counts.keys() == {"Both", "c2", "c3"}
    renamed[keyed.index(corrected)]["label"] = "c2"
    model = bs.Served(out).model("a")
    assert model.class_counts["Both"] == sum(event["label"] == "Both" for event in renamed)
    assert kind == "auto" or same(model, renamed)


def test_a_class_that_is_not_there_is_refused_and_a_name_can_return(run, out):
    run(EVENTS[:200], model=jobs.MULTINOMIAL)
    with pytest.raises(ValueError, match="no class 'c9'"):
        relabel(out, "c9", "c1")
    relabel(out, "c0", "other")
    relabel(out, "other", "c0")
    run(EVENTS[200:])
    assert same(bs.Served(out).model(), EVENTS)


@pytest.mark.parametrize("kind", ["multinomial", "bernoulli"])
def test_smoothing_and_stop_words_can_change(run, out, kind):
    run(EVENTS[:100], model={"kind": kind, "stop_words": ["w0", "w1"]})
    run(EVENTS[100:200], model={"alpha": 0.1, "stop_words": ["w1", "w2"]})
    run(EVENTS[200:])
    assert same(bs.Served(out).model(), EVENTS, alpha=0.1, stop_words=["w1", "w2"])


def test_a_half_life_can_come_and_go(run, out):
    run(EVENTS[:100], model=jobs.MULTINOMIAL)
    run(EVENTS[100:200], model={"half_life": 100})
    done = run([*EVENTS[200:], {"id": "r0", "label": None}], model={"half_life": float("inf")})
    faded = 100 / 2 + sum(0.5 ** (n / 100) for n in range(100))
    assert sum(bs.Served(out).model().class_counts.values()) == pytest.approx(faded + 200)
    assert [cause.code for cause in done.causes.values()] == ["cannot_unlearn"]


def test_a_tables_row_and_a_row_with_a_note_take_a_label_back(run, out, file):
    run([*EVENTS, {"id": "r5", "label": None, "by": "desk"}], model=jobs.MULTINOMIAL)
    done = jobs.run(out, file("undo.csv", "id,text,label\nr6,,NULL\nr7,,\nnew,,NULL\n"))
    assert (done.totals["corrections"], done.totals["records"]) == (1, 1)
    assert same(bs.Served(out).model(), EVENTS[:5] + EVENTS[7:])


def test_a_null_label_with_a_note_is_no_record_of_a_table():
    rows = [{"id": n, "plan": "ab"[n % 2], "label": "xy"[n % 2]} for n in range(6)]
    driver = Driver(bs.AutoNB()).feed(*rows, {"id": 6, "plan": "a", "label": None})
    driver.feed({"id": 0, "label": None, "by": "desk"}).restart()
    assert driver.learner().model.class_counts == {"x": 2, "y": 3}
    assert (len(driver.predictions), list(driver.learner().intake.types)) == (7, ["plan"])


def test_forget_refuses_a_record_that_is_not_the_one_learnt(run, out):
    run([SECRET, *EVENTS], stream={"max_remembered": 10})
    with pytest.raises(ValueError, match="was not this"):
        forget(out, record={"text": "Zebediah owes"})
    assert len(jobs.predictions(out)) == len(EVENTS) + 1


def test_a_newer_seed_undoes_neither_a_forgetting_nor_a_renaming(run, out, tmp_path):
    first, keyed = tmp_path / "first", [event | {"key": "new"} for event in EVENTS]
    run([event | {"key": "old"} for event in (SECRET, *EVENTS[:100])], first)
    run(keyed[100:110], start_from=first)
    forget(out, key="new", record={"text": SECRET["text"]})
    assert not traces(out)
    relabel(out, "c0", "zero")
    run([EVENTS[110] | {"key": "old"}], first)
    with pytest.raises(ValueError, match="Forget it there too"):
        run(keyed[111:120], start_from=first)
    forget(first)
    run(keyed[111:120], start_from=first)
    assert "zero" in bs.Served(out).model("newer").class_counts
    assert not traces(out)


def test_renaming_does_not_give_unknown_keys_a_model(run, out):
    run([event | {"key": "shop"} for event in EVENTS])
    relabel(out, "c0", "zero")
    assert (
        "no model for key" in bs.Served(out).predict([{"key": "shoop", "text": "w1"}])[0]["error"]
    )
