import random

import pytest

import bayes_stream as bs
from bayes_stream.beam import learning, shard_state
from bayes_stream.learner.shards.cache import CACHE
from tests import streams
from tests.runner_state import RunnerState

EVENTS = streams.events(3000, vocabulary=5000)
BUNDLES = [EVENTS[start : start + 20] for start in range(0, len(EVENTS), 20)]


@pytest.mark.parametrize("restarts", [0, 0.1, 1])
def test_a_large_shard_is_rewritten_over_several_bundles(restarts, monkeypatch):
    expected = RunnerState(bs.MultinomialNB()).feed(EVENTS)
    monkeypatch.setattr(learning, "ALLOWANCE", 20_000)
    monkeypatch.setattr(shard_state, "_PIECE", 2000)
    runner, said, commits, chance = RunnerState(bs.MultinomialNB()), [], [], random.Random(0)
    for bundle in BUNDLES:
        before = runner.written
        said += (runner.restart() if chance.random() < restarts else runner).feed(bundle)
        commits.append(runner.written - before)
    assert said == expected
    stored = sum(map(len, runner.log.value + runner.spare.value))
    assert max(commits) < 30_000 < stored / 3


def test_a_rewrite_ends_though_the_cache_keeps_nothing(monkeypatch):
    monkeypatch.setattr(learning, "ALLOWANCE", 20_000)
    monkeypatch.setattr(shard_state, "_PIECE", 2000)
    runner = RunnerState(bs.MultinomialNB()).restart()
    for bundle in BUNDLES:
        CACHE.clear()
        runner.feed(bundle)
    assert sum(b"block" in piece for piece in runner.log.value + runner.spare.value) < 20
