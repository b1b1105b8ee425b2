"""Speed beside the peers. A row is ours, the peer's and their ratio, as medians of runs by turns.

Slow peers run on the start of a stream only, where their models are smallest and so fastest.
"""

import compileall
import os
import pickle
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import partial
from statistics import median
from types import SimpleNamespace

import apache_beam as beam
import numpy as np
from apache_beam.options.pipeline_options import PipelineOptions
from river import linear_model, naive_bayes

import bayes_stream as bs
from bayes_stream.beam import PredictAndLearn, WritePredictions
from bayes_stream.learner.shards.cache import CACHE
from benchmarks import pickled, vowpal
from benchmarks.data import with_keys, with_late_labels
from benchmarks.pickled import river_model
from tests import jobs
from tests.learners import Driver
from tests.runner_state import RunnerState

RUNS = 3
CLOSE_RUNS = 5  # against Vowpal Wabbit, where the margins are small


def seconds(action):
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def _race(name, ours, count, theirs, their_count=None, runs=RUNS):
    """Records a second. Ours runs once beforehand, to load its kernels."""
    ours()
    times = [(seconds(ours), seconds(theirs)) for _ in range(runs)]
    our_time, their_time = map(median, zip(*times))
    our_rate, their_rate = count / our_time, (their_count or count) / their_time
    return name, f"{our_rate:,.0f}", f"{their_rate:,.0f}", f"{our_rate / their_rate:.1f}x"


def _in_a_block(make, xs, ys):
    return lambda: make().predict_learn_many(xs, ys)


def _one_by_one(make, xs, ys):
    def loop():
        model = make()
        predict = getattr(model, "predict_proba_one", model.predict_one)
        for x, y in zip(xs, ys):
            predict(x)
            model.learn_one(x, y)

    return loop


@contextmanager
def _one_core():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def blocks(data, scratch):
    """predict_learn_many from raw text, against Vowpal Wabbit on a tokenised file and river."""
    for name in data.large:
        xs, ys = data.pairs(name)
        words = (vowpal.words_in(text.lower()) for text in xs)
        classes = len(vowpal.write_examples(scratch / "examples", words, ys))
        plain, auto = (_in_a_block(kind, xs, ys) for kind in (bs.MultinomialNB, bs.AutoNB))
        peer = partial(vowpal.run, scratch / "examples", classes)
        yield _race(f"{name}: MultinomialNB, Vowpal Wabbit", plain, len(ys), peer, runs=CLOSE_RUNS)
        with _one_core():
            yield _race(
                f"{name}: the same, both on one core", plain, len(ys), peer, runs=CLOSE_RUNS
            )
        peer = partial(peer, scratch / "out")
        yield _race(
            f"{name}: AutoNB, the same with probabilities", auto, len(ys), peer, runs=CLOSE_RUNS
        )
        peer = _one_by_one(river_model, xs[:2000], ys[:2000])
        yield _race(f"{name}: MultinomialNB, river", plain, len(ys), peer, 2000)


def single_records(data, scratch):
    """predict_proba_one then learn_one, against river's same variant."""
    for name in data.large:
        xs, ys = (part[:10_000] for part in data.pairs(name))
        for variant, few in ("MultinomialNB", 2000), ("ComplementNB", 40), ("BernoulliNB", 40):
            peer = _one_by_one(partial(river_model, variant), xs[:few], ys[:few])
            yield _race(
                f"{name}: {variant}", _one_by_one(getattr(bs, variant), xs, ys), len(ys), peer, few
            )
        ours, peer = (_one_by_one(make, xs[:100], ys[:100]) for make in (bs.AutoNB, river_model))
        yield _race(f"{name}: AutoNB on 100 records, river's MultinomialNB", ours, 100, peer)


def tables(data, scratch):
    """Tables and regression against river, in blocks and one record at a time."""
    for name in data.tables:
        xs, ys = (part[:10_000] for part in data.pairs(name))
        numbers = [{f: v for f, v in x.items() if type(v) is float} for x in xs]
        indicators = [dict.fromkeys(x.items(), 1) for x in xs]
        if numbers[0]:
            kind, records, peer = (
                bs.GaussianNB,
                numbers,
                _one_by_one(naive_bayes.GaussianNB, numbers, ys),
            )
        else:
            kind, records, peer = (
                bs.CategoricalNB,
                xs,
                _one_by_one(naive_bayes.MultinomialNB, indicators, ys),
            )
        yield _race(f"{name}: AutoNB, block", _in_a_block(bs.AutoNB, records, ys), len(ys), peer)
        yield _race(
            f"{name}: {kind.__name__}, block", _in_a_block(kind, records, ys), len(ys), peer
        )
        yield _race(
            f"{name}: {kind.__name__}, single", _one_by_one(kind, records, ys), len(ys), peer
        )
    rng = np.random.default_rng(0)
    xs, ys = rng.uniform(-1, 1, 20_000).tolist(), rng.normal(size=20_000).tolist()
    powers = [{power: x**power for power in range(6)} for x in xs]
    peer, quintic = (
        _one_by_one(linear_model.BayesianLinearRegression, powers, ys),
        partial(bs.BayesianRegression, 5),
    )
    for name, make in (
        ("BayesianRegression(5)", quintic),
        ("PolynomialPosterior", bs.PolynomialPosterior),
    ):
        yield _race(f"{name}, block", _in_a_block(make, xs, ys), len(ys), peer)
        yield _race(f"{name}, single", _one_by_one(make, xs, ys), len(ys), peer)


# Create would copy a pipeline's input into its graph, which takes longer than learning it.
_given = SimpleNamespace(events=[])


def _elements(_):
    return _given.events


def pipeline(events, scratch, river=False, **options):
    def run():
        _given.events = events
        CACHE.clear()
        shutil.rmtree(scratch / "out", ignore_errors=True)
        with beam.Pipeline("FnApiRunner", PipelineOptions([])) as root:
            source = root | beam.Impulse() | beam.FlatMap(_elements).with_output_types(dict)
            if river:
                _ = pickled.predictions(source) | beam.io.WriteToAvro(
                    f"{scratch}/out/river", pickled.SCHEMA
                )
            else:
                result = source | PredictAndLearn(bs.AutoNB(), **options)
                _ = result.predictions | WritePredictions(scratch / "out")

    return run


def transform(data, scratch):
    """PredictAndLearn(AutoNB()) and WritePredictions, against a pickled river model in a DoFn."""
    for name in data.large:
        events = data.events(name)
        peer = pipeline(events[:3000], scratch, river=True)
        yield _race(name, pipeline(events, scratch), len(events), peer, 3000)
    events = events[:20_000]
    for what, stream, few in (
        ("labels 1,000 records late", with_late_labels(events, 1000), 8000),
        ("100 records", events[:100], 100),
    ):
        peer = pipeline(stream[:few], scratch, river=True)
        yield _race(f"{name}, {what}", pipeline(stream, scratch), len(stream), peer, few)


def cache_misses(data, scratch):
    """Bundles of one record over 40 keys, with a cache that holds half of them, against loading,
    using and pickling each key's river model."""
    events = with_keys(data.events(data.large[-1])[:40_200], 40)
    history, fresh = events[:-200], events[-200:]
    trained = Driver(bs.AutoNB()).feed(*history)
    half = sum(trained.learner(key).nbytes for key in trained.shard.keys) // 2
    stored = pickle.dumps(_trained_river([e for e in history if e["key"] == "k0"]))

    def ours():
        driver = Driver(bs.AutoNB(), cache_bytes=half)
        driver.log = list(trained.log)
        driver.restart()
        for event in fresh:
            driver.feed(event)

    yield _race("40 keys", ours, len(fresh), lambda: [_pickled_step(stored, e) for e in fresh])


def _trained_river(events):
    model = river_model()
    for event in events:
        model.learn_one(event["text"], event["label"])
    return model


def _pickled_step(stored, event):
    model = pickle.loads(stored)
    model.predict_proba_one(event["text"])
    model.learn_one(event["text"], event["label"])
    return pickle.dumps(model)


def state(data, scratch):
    """A trained MultinomialNB as bytes, against river's pickle."""
    for name in data.large:
        events = data.events(name)
        (model := bs.MultinomialNB()).predict_learn_many(*data.pairs(name))
        theirs = _trained_river(events)
        ours, pickled_size = len(model.to_bytes()), len(pickle.dumps(theirs))
        yield f"{name}: bytes", f"{ours:,}", f"{pickled_size:,}", f"{pickled_size / ours:.1f}x"
        trips = (
            partial(lambda m: bs.load_model(m.to_bytes()), model),
            partial(lambda m: pickle.loads(pickle.dumps(m)), theirs),
        )
        yield _race(f"{name}: saves and loads a minute", trips[0], 60, trips[1])


def bundles(data, scratch):
    """Bundles of one record through our two DoFns, with a whole set in state and a warm cache,
    against river's load and save. There are enough to include new snapshots and rewrites."""
    events = data.events(data.large[0])
    (runner := RunnerState(bs.AutoNB())).feed(events)
    before, count = runner.written, 3 * len(events)
    fresh = (events[n % len(events)] | {"id": n} for n in range(count))
    ours = seconds(lambda: [runner.feed([event]) for event in fresh])
    yield "bytes written by each", f"{(runner.written - before) / count:,.0f}"
    stored = pickle.dumps(_trained_river(events))
    theirs = median(seconds(lambda: pickle.dumps(pickle.loads(stored))) for _ in range(RUNS))
    yield "a second", f"{count / ours:,.0f}", f"{1 / theirs:.2f}", f"{theirs * count / ours:,.0f}x"


def _command(*arguments):
    return partial(subprocess.run, list(map(str, arguments)), check=True, stdout=subprocess.DEVNULL)


def command_line(data, scratch):
    """Whole processes. `run` against a script around Vowpal Wabbit, and the pickled river DoFn."""
    compileall.compile_dir(jobs.ROOT / "bayes_stream", quiet=1)  # as installing does

    def run(source):
        shutil.rmtree(scratch / "job", ignore_errors=True)
        _command(*jobs.COMMAND, "run", source, "--out", scratch / "job")()

    for name in data.large:
        events, ours = data.events(name), partial(run, data.path(name))
        script = _command(sys.executable, "-m", "benchmarks.vowpal", data.path(name), scratch)
        yield _race(f"{name}: run, Vowpal Wabbit", ours, len(events), script, runs=CLOSE_RUNS)
        yield _race(
            f"{name}: run, river",
            ours,
            len(events),
            pipeline(events[:3000], scratch, river=True),
            3000,
        )
    trained = _trained_river(events[:5000])
    predict = _command(*jobs.COMMAND, "predict", scratch / "job", data.path(name))
    yield _race(
        f"{name}: predict, river",
        predict,
        len(events),
        lambda: [trained.predict_proba_one(e["text"]) for e in events[:2000]],
        2000,
    )
    sample = partial(run, jobs.ROOT / "pipeline/samples/tickets.jsonl")
    cold = "env", f"NUMBA_CACHE_DIR={scratch}/kernels", *jobs.COMMAND, "run"
    yield "--help", f"{median(seconds(_command(*jobs.COMMAND, '--help')) for _ in range(5)):.2f} s"
    yield "the sample job", f"{median(seconds(sample) for _ in range(5)):.2f} s"
    yield (
        "the same, compiling",
        f"{seconds(_command(*cold, sample.args[0], '--out', scratch / 'cold')):.1f} s",
    )


def growth(data, scratch):
    """Microseconds a record of 30 words, at vocabularies of 1,000 and 100,000."""
    rng, count = np.random.default_rng(0), 120_000
    labels, streams = rng.integers(20, size=count).tolist(), []
    for size in 1000, 100_000:
        zipf = 1 / np.arange(1, size + 1)
        words = rng.choice(size, (count, 30), p=zipf / zipf.sum())
        words[:4000] = np.arange(4000 * 30).reshape(-1, 30) % size
        streams.append([" ".join(f"w{word:05}" for word in row) for row in words.tolist()])

    def each(kind, texts):
        (model := kind()).predict_learn_many(texts[: count // 2], labels[: count // 2])
        return (
            seconds(lambda: model.predict_learn_many(texts[count // 2 :], labels[count // 2 :]))
            / count
            * 2e6
        )

    for kind in bs.AutoNB, bs.MultinomialNB, bs.ComplementNB, bs.BernoulliNB, bs.MixedNB:
        small, large = (median(each(kind, texts) for _ in range(RUNS)) for texts in streams)
        yield kind.__name__, f"{small:.1f}", f"{large:.1f}", f"{large / small:.2f}x"
