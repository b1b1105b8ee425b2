import weakref
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayes_stream as bs
from bayes_stream import hypotheses
from bayes_stream.learner.shards import lives, origins, visit
from tests import streams
from tests.jobs import in_order
from tests.learners import Driver


def unruly(numeric, keys=2):
    """Labels late, early, wrong and repeated; times out of order; a change halfway."""
    rng, stream = np.random.default_rng(0), []
    for n, event in enumerate(streams.events(2600, keys=keys)):
        name, content = event["label"], {"text": event["text"]}
        if n > 2000:
            name, content = f"c{rng.integers(3)}", {"text": event["text"].replace("w", "new")}
        if numeric:
            name, content = n % 7 + rng.normal() * (1 + 9 * (n > 2000)), {"x": n % 7}
        head = {"id": n, "key": event["key"], "time": n + int(rng.integers(30))}
        stream.append((n, head | content | ({"label": name} if n % 3 == 0 else {})))
        stream.append((n + rng.integers(-20, 90), head | {"label": name}))
        if n % 40 == 0:
            stream.append((n + 100, head | {"label": 1}))
    return [event for _, event in sorted(stream, key=lambda pair: pair[0])]


def outcome(driver, keys=("k0", "k1")):
    # These show the moment of writing, or the events that had been read by then.
    blank = dict.fromkeys(["written_at", "state_bytes", "held_events", "late_events", "drift"])
    scheduled = [report | blank for report in driver.reports if report["scheduled"]]
    return (
        in_order(driver.predictions),
        sorted(map(str, scheduled)),
        sorted(map(str, driver.drift)),
        sorted(row["raw"] for row in driver.out.rejected),
        [driver.learner(key).to_bytes() for key in keys],
    )


@pytest.mark.parametrize("policy", [{}, {"wait": 20, "max_age": 70, "max_remembered": 40}])
@pytest.mark.parametrize(
    "model", [bs.AutoNB(), bs.BernoulliNB(), bs.PolynomialPosterior()], ids=str
)
@settings(max_examples=3)
@given(cuts=st.lists(st.integers(0, 5000), min_size=3, max_size=8))
def test_nothing_depends_on_blocks_or_restarts(model, policy, cuts):
    stream, cuts = unruly(not model.classifies), [0, *sorted(cuts), None]
    unbroken, broken = Driver(model, **policy).feed(*stream).finish(), Driver(model, **policy)
    for start, stop in pairwise(cuts):
        broken.feed(*stream[start:stop]).restart()
    assert unbroken.drift
    assert outcome(broken.finish()) == outcome(unbroken)


@pytest.mark.parametrize("policy", [{}, {"max_age": 500, "max_remembered": 300, "max_pending": 40}])
def test_nothing_depends_on_which_records_are_on_pages(policy, monkeypatch):
    stream, paged = unruly(False), Driver(bs.AutoNB(), cache_bytes=0, **policy)
    expected = outcome(Driver(bs.AutoNB(), **policy).feed(*stream))
    monkeypatch.setattr(visit, "_LEAST_WARM", 0)
    monkeypatch.setattr(lives, "_FEW_EVENTS", 0)
    for start in range(0, len(stream), 150):
        paged.feed(*stream[start : start + 150])
        paged.restart() if start % 600 else None
    assert any(entry.pages for entry in paged.log)
    assert outcome(paged) == expected


@pytest.mark.parametrize(
    "model", [bs.AutoNB(), bs.BernoulliNB(), bs.PolynomialPosterior()], ids=str
)
def test_each_of_many_keys_is_as_if_alone(model):
    """Half the events are of two keys, whose labels change enough to put a rival on trial."""
    numeric, outcomes = not model.classifies, []
    small = [event | {"key": f"s{event['key']}"} for event in unruly(numeric, keys=60)]
    stream = [event for pair in zip(unruly(numeric), small) for event in pair]
    together, keys = Driver(model), sorted({event["key"] for event in stream})
    for start in range(0, len(stream), 1700):
        together.feed(*stream[start : start + 1700])
    for key in keys:
        outcomes.append(outcome(Driver(model).feed(*(e for e in stream if e["key"] == key)), [key]))
    alone = [[item for part in parts for item in part] for parts in zip(*outcomes)]
    assert outcome(together, keys) == (alone[0], *map(sorted, alone[1:4]), alone[4])


def test_a_trained_model_is_stored_once_for_all_the_keys_that_start_from_it():
    (model := bs.AutoNB()).predict_learn_many(*streams.documents(500))
    driver = Driver(model).feed(*streams.events(100, keys=20))
    before = driver.learner("k3").to_bytes()
    assert sorted({entry.kind for entry in driver.log}) == ["base", "events"]
    assert len(driver.log) == 21
    driver.recipe = Driver(bs.AutoNB()).recipe  # as when a later pipeline has another
    assert driver.restart().learner("k3").to_bytes() == before
    assert driver.learner("new").model.labels_learnt == 0


def test_a_small_block_writes_in_proportion_to_itself():
    events = streams.events(6000, vocabulary=20_000, length=40)
    driver = Driver(max_remembered=0).feed(*events[:3000])
    model_size, driver.log = len(driver.log[0].data), []
    for event in events[3000:]:
        driver.feed(event)
    written = sum(len(entry.data) for entry in driver.log)
    assert any(entry.kind == "snapshot" for entry in driver.log)
    assert written / 3000 < 600 < model_size / 50


def test_a_learner_is_freed_without_waiting_for_the_garbage_collector():
    learner = Driver(bs.AutoNB()).feed(*streams.events(10)).learner("k0")
    gone = weakref.ref(learner)
    del learner
    assert gone() is None


def test_a_block_touches_only_its_keys():
    driver = Driver().feed(*streams.events(300, keys=100))
    driver.log = []
    assert [entry.key for entry in driver.feed({"key": "k7", "text": "w1"}).log] == ["k7"]


def test_a_block_that_gives_a_model_no_steps_is_harmless():
    rates = {"low": hypotheses.Bernoulli(0.2), "high": hypotheses.Bernoulli(0.8)}
    driver = Driver(bs.HypothesisPosterior(rates)).feed({"id": 1, "label": False})
    assert driver.feed({"id": 1, "label": False}).report["duplicates"] == 1


def test_a_seed_that_a_rewrite_left_out_is_stored_again():
    (model := bs.AutoNB()).predict_learn_many(*streams.documents(50))
    driver = Driver(model).feed(*streams.events(5000))
    driver.shard.must_rewrite = True
    assert driver.shard.take_rewrite(2)
    driver.log = list(driver.shard.logs.entries())
    assert [entry.kind for entry in driver.log] == ["snapshot"]
    driver.feed({"key": "new", "text": "w1", "label": "c0"}).restart()
    assert driver.learner("new").model.labels_learnt == 51


def test_pages_that_scattered_labels_have_outdated_do_not_pile_up():
    events = streams.events(6000)
    driver = Driver(cache_bytes=0).feed(*(event | {"label": None} for event in events))
    before, order = driver.shard.logs.nbytes, np.random.default_rng(0).permutation(6000)
    for some in order[:1200].reshape(-1, 40).tolist():
        driver.feed(*(events[n] | {"text": None} for n in some))
        assert driver.shard.logs.nbytes < 4 * before


def test_events_that_were_held_under_another_policy_are_released_at_the_end():
    held = Driver(wait=100).feed({"text": "w1", "time": 1})
    later = Driver()
    later.log = list(origins.snapshots_of(held.shard, held.recipe))
    assert (len(held.predictions), len(later.restart().finish().predictions)) == (0, 1)
