import pytest

import bayes_stream as bs
from bayes_stream import hypotheses as h
from bayes_stream.learner.events import DropKey, RetireClass
from bayes_stream.learner.intake.layout import Layout
from tests import streams
from tests.learners import Driver


def record(id, text="some words", **more):
    return {"id": id, "text": text, **more}


def label(id, name, **more):
    return {"id": id, "label": name, **more}


def test_delayed_labels_equal_a_plain_loop():
    events, delay = streams.events(600), 50
    model, stream, said, right = bs.MultinomialNB(), [], [], []
    for n in range(len(events) + delay):
        if n < len(events):
            stream.append(record(events[n]["id"], events[n]["text"]))
            said.append(model.predict_proba_one(events[n]["text"]))
        if n >= delay:
            old, chances = events[n - delay], said[n - delay]
            stream.append(label(old["id"], old["label"]))
            model.learn_one(old["text"], old["label"])
            right += [max(chances, key=chances.get) == old["label"]] if chances else []
    driver = Driver().feed(*stream)
    assert [row["probabilities"] for row in driver.predictions] == said
    assert [row["learned"] for row in driver.predictions] == [max(n - delay, 0) for n in range(600)]
    assert driver.report["accuracy"] == sum(right) / len(right)
    assert (driver.report["delayed_labels"], driver.report["pending_records"]) == (600, 0)


def test_a_correction_and_its_repeat_equal_learning_once():
    driver = Driver().feed(record("X"), label("X", "a"), label("X", "b"), label("X", " B "))
    assert driver.learner().model.counts() == {"some": {"b": 1}, "words": {"b": 1}}
    assert (driver.report["corrections"], driver.report["duplicates"]) == (1, 1)
    assert driver.feed(record("Y")).predictions[-1]["probabilities"] == {"b": 1}


def test_a_model_that_cannot_unlearn_rejects_a_correction():
    driver = Driver(bs.MultinomialNB(half_life=10)).feed(record(1, label="a"), label(1, "b"))
    assert driver.codes == ["cannot_unlearn"]
    assert driver.learner().model.class_counts == {"a": 1}


def test_repeats_are_neither_predicted_nor_learnt_again():
    driver = Driver().feed(
        record(1), record(1), record(1, label="a"), record(1, label="a"), record(1)
    )
    assert (len(driver.predictions), driver.report["learned"], driver.report["duplicates"]) == (
        1,
        1,
        3,
    )


@pytest.mark.parametrize(
    "events",
    [
        [record(1, "old"), record(1, "new"), label(1, "a")],
        [record(1, "old", label="a"), record(1, "new")],
        [record(1, "old", label="b"), record(1, "new", label="a")],
    ],
)
def test_an_edited_record_replaces_the_old(events):
    driver = Driver(layout=Layout(edits=True)).feed(*events)
    assert [row["probabilities"] for row in driver.predictions] == [{}, {}]
    assert driver.learner().model.counts() == {"new": {"a": 1}}


def test_labels_that_run_years_ahead_wait_for_their_records():
    labels = [label(n, "a", time=1e9 + n * 1e6) for n in range(100)]
    driver = Driver(max_age=10).feed(*labels).restart()
    driver.feed(*(record(n, time=1e9 + n * 1e6 - 5) for n in range(100)))
    assert (driver.report["learned"], driver.report["pending_labels"], driver.codes) == (100, 0, [])


def test_a_label_with_further_fields_is_still_a_label():
    driver = Driver().feed(record(1), label(1, "a", agent="night shift"))
    assert (len(driver.predictions), driver.learner().model.class_counts) == (1, {"a": 1})


def test_a_blank_text_is_a_label_where_labels_come_late():
    assert len(Driver().feed(record(1, "", label="a")).predictions) == 1
    driver = Driver().feed(record(1), record(2, "", label="a"), record(2, "real"))
    assert (len(driver.predictions), driver.learner().model.counts()) == (2, {"real": {"a": 1}})


def test_labels_with_blank_texts_reach_records_that_come_in_a_later_run():
    driver = Driver().feed(record(1, "", label="a"), record(2, "", label="b"))
    model = driver.feed(record(2, "two"), record(1, "one")).learner().model
    assert model.counts() == {"one": {"a": 1}, "two": {"b": 1}}
    assert model.class_counts == {"a": 1, "b": 1}


def test_one_text_does_not_turn_a_key_from_tables():
    rows = {"a": 1, "label": "x"}, {"a": 2, "text": "note", "label": "y"}, {"a": 3, "label": "x"}
    assert Driver(bs.AutoNB()).feed(*rows).codes == []


def test_a_record_of_no_weight_brings_no_class():
    driver = Driver(layout=Layout(weight="w")).feed(record(1, w=0), label(1, "ghost"))
    assert driver.feed(record(2, label="a"), record(3)).predictions[-1]["probabilities"] == {"a": 1}


def test_what_waits_is_bounded_by_count_bytes_and_age():
    counted = Driver(max_pending=10).feed(
        *map(record, range(30)), *(label(-n, "a") for n in range(1, 14))
    )
    assert (counted.report["pending_records"], counted.report["expired_records"]) == (10, 20)
    assert (counted.report["expired_labels"], counted.codes) == (3, ["no_record"] * 3)
    sized = Driver(max_pending_bytes=10_000).feed(*(record(n, "x" * 800) for n in range(30)))
    assert sized.report["pending_records"] == 10
    aged = Driver(max_age=60).feed(
        record(1, time=0), label(9, "a"), record(2, time=30), record(3, time=61)
    )
    assert (aged.report["expired_records"], aged.codes) == (1, ["no_record"])


def test_a_label_without_its_key_is_rejected():
    driver = Driver(layout=Layout(key="tenant")).feed(record(1, tenant="t"), label(1, "a"))
    assert driver.out.rejected[0]["reason"] == "the label has no key in field 'tenant'"


def test_labels_compare_without_case_and_numbers_by_value():
    names = [" Spam ", "SPAM", 1, 1.0, "1", "1.0", "007", "7"]
    driver = Driver().feed(*({"text": "x", "label": name} for name in names))
    assert driver.learner().model.class_counts == {"Spam": 2, "1": 4, "007": 1, "7": 1}


def test_outcomes_without_features_in_any_spelling():
    driver = Driver(bs.HypothesisPosterior({"a": h.Bernoulli(0.5), "b": h.Bernoulli(1)}))
    driver.feed({"label": 1}, {"label": "Yes"}, {"id": 1}, label(1, True), {"label": "maybe"})
    assert driver.report["posterior"] == pytest.approx({"a": 1 / 9, "b": 8 / 9})
    assert (len(driver.predictions), driver.codes) == (3, ["bad_value"])


def test_late_numbers_score_the_prediction_made_at_the_time():
    driver = Driver(bs.BayesianRegression(noise_variance=1, prior_variance=1, intercept=False))
    driver.feed({"id": 1, "x": 1}, {"id": 2, "x": 1, "label": 2}, label(1, 4))
    assert driver.report["mean_absolute_error"] == 3
    assert driver.learner().model.coefficients == pytest.approx([2])


def test_a_function_that_fails_on_a_late_label_costs_only_that_label():
    driver = Driver(
        bs.HypothesisPosterior({"a": h.LogLikelihood(lambda x, y: -1 / (x["v"] - y) ** 2)})
    )
    driver.feed({"id": 1, "v": 2}, label(1, 2), {"v": 1, "label": 3})
    assert (driver.codes, len(driver.predictions), driver.report["learned"]) == (
        ["bad_value"],
        2,
        1,
    )


def test_event_time_order_and_late_events():
    times = [20, 10, 30, 25, 120, 15, 110]
    driver = Driver(wait=60).feed(*(record(time, time=time, label="a") for time in times))
    driver.restart().finish()
    assert [row["id"] for row in driver.predictions] == ["10", "20", "25", "30", "15", "110", "120"]
    assert (driver.report["late_events"], driver.report["learned"]) == (1, 7)


def test_idle_keys_expire_only_on_request():
    events = [
        record(n, key=k, time=t, label="a") for n, (k, t) in enumerate(zip("aba", (0, 0, 100)))
    ]
    assert Driver().feed(*events).learner("a").counters["learned"] == 2
    driver = Driver(expire_after=50).feed(*events).restart()
    assert driver.shard.keys == ["a"]
    assert [(r["sequence"], r["learned"]) for r in driver.predictions if r["key"] == "a"] == [
        (0, 0),
        (1, 0),
    ]


def test_a_dropped_key_leaves_nothing_and_may_return():
    driver = (
        Driver()
        .feed(record(1, "secret", key="a", label="x"), record(1, key="b"))
        .feed(DropKey("a"))
    )
    assert driver.shard.take_rewrite(100)
    assert [entry.key for entry in driver.shard.logs.entries()] == ["b"]
    assert driver.feed(record(1, "secret", key="a")).predictions[-1]["learned"] == 0


def test_a_retired_class_is_no_longer_predicted():
    driver = (
        Driver().feed(record(1, label="a"), record(2, label="b"), RetireClass("", "A")).restart()
    )
    assert driver.feed(record(3)).predictions[-1]["probabilities"] == {"b": 1}


def test_a_trained_model_seeds_each_new_key():
    model = bs.MultinomialNB()
    model.predict_learn_many(["cat", "dog"], [0, 1])
    driver = Driver(model).feed(record(1, "cat", key="a", label="1"), record(1, "cat", key="b"))
    assert [(row["prediction"], row["learned"]) for row in driver.predictions] == [("0", 2)] * 2
    assert driver.restart().learner("a").model.class_counts == {0: 1, 1: 2}
    assert model.class_counts == {0: 1, 1: 1}


def test_the_limit_on_classes(monkeypatch):
    monkeypatch.setattr("bayes_stream.learner.intake.classes.MAX_CLASSES", 3)
    assert Driver().feed(*(record(n, label=n) for n in range(4))).codes == ["too_many_classes"]


@pytest.mark.parametrize(
    ("bad", "code"),
    [
        (42, "malformed"),
        ({"label": "a"}, "no_features"),
        (record(1, ["a", "list"]), "bad_value"),
        (record(1, label={"a": 1}), "bad_value"),
        (record(1, time="soon"), "bad_value"),
        (record("i" * 2000), "bad_value"),
        (record(1, "x" * (5 << 20)), "too_large"),
        ({"count": -1, "label": "a"}, "bad_value"),
    ],
    ids=range(8),
)
def test_a_bad_record_touches_no_model(bad, code):
    driver = Driver().feed(bad)
    assert (driver.codes, driver.predictions) == ([code], [])
    assert driver.learner().model.to_bytes() == bs.MultinomialNB().to_bytes()
