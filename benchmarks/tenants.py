"""Many keys: speed beside one key and beside river, memory, and storage."""

import json
import pickle
import shutil
from collections import defaultdict
from functools import partial
from statistics import median
from urllib.request import urlopen

import numpy as np

import bayes_stream as bs
from bayes_stream.learner.shards.shard import CLUSTER_SHARDS
from benchmarks.data import with_keys, with_late_labels
from benchmarks.endurance import measured, run
from benchmarks.pickled import river_model
from benchmarks.speed import RUNS, pipeline, seconds
from tests import jobs
from tests.runner_state import RunnerState

RECORDS = 200_000
RIVERS_FEW = 20_000  # below 10,000 keys, as its models grow slow


def _drawn(events, keys, skewed=False):
    """Keys at random: evenly, or by Zipf's law."""
    shares = 1 / np.arange(1, keys + 1) ** skewed
    drawn = np.random.default_rng(0).choice(keys, len(events), p=shares / shares.sum())
    return [event | {"key": f"k{key}"} for event, key in zip(events, drawn.tolist())]


def _job(source, scratch, *flags):
    shutil.rmtree(scratch / "out", ignore_errors=True)
    return run(source, scratch / "out", *flags)[0]


def _dict_of_river(events):
    models, waiting = defaultdict(river_model), {}
    for event in events:
        if "text" in event:
            models[event["key"]].predict_proba_one(event["text"])
            waiting[event["id"]] = event["text"]
        if "label" in event:
            models[event["key"]].learn_one(waiting.pop(event["id"]), event["label"])


def _rates(timers):
    """Records a second for each, as medians of runs by turns."""
    times = [[timer() for timer in timers] for _ in range(RUNS)]
    return [RECORDS / median(each) for each in zip(*times)]


def _against_one_key(name, streams, scratch):
    sources = [jobs.write(scratch / f"{keys}.jsonl", streams[keys]) for keys in streams]
    by_job = _rates([partial(_job, source, scratch) for source in sources])
    by_transform = _rates([partial(seconds, pipeline(s, scratch)) for s in streams.values()])
    for (keys, stream), *rates in zip(streams.items(), by_job, by_transform):
        few = stream if keys >= 10_000 and name != "skewed" else stream[:RIVERS_FEW]
        river = sum("text" in event for event in few) / seconds(partial(_dict_of_river, few))
        yield (
            f"{name}, {keys:,} keys",
            f"river {river:,.0f}",
            *(
                f"{door} {rate:,.0f}, {rate / each[0]:.2f} of one key, {rate / river:.1f}x"
                for door, rate, each in zip(("run", "transform"), rates, (by_job, by_transform))
            ),
        )


def keys(data, scratch):
    """`run` and the transform over keys drawn at random, against a dict of river models."""
    events = data.events(data.large[-1])[:RECORDS]
    kinds = {
        "even": ((1, 100, 1000, 10_000, 50_000), partial(_drawn, events)),
        "skewed": ((1, 1000, 50_000), partial(_drawn, events, skewed=True)),
        "late": ((1, 1000, 50_000), lambda keys: with_late_labels(_drawn(events, keys), 1000)),
    }
    for name, (counts, stream) in kinds.items():
        yield from _against_one_key(name, {count: stream(count) for count in counts}, scratch)


def keys_in_bundles(data, scratch):
    """Bundles of 100 over 10,000 keys that have had ten records each, through our two DoFns,
    against river models that are loaded and pickled once for each bundle."""
    events = _drawn(data.events(data.large[-1])[:130_000], 10_000)
    history, fresh = events[:100_000], events[100_000:]
    bundles = [fresh[start : start + 100] for start in range(0, len(fresh), 100)]
    stored = {}

    def river(bundle):
        models = {}
        for event in bundle:
            if (key := event["key"]) not in models:
                models[key] = pickle.loads(stored[key]) if key in stored else river_model()
            models[key].predict_proba_one(event["text"])
            models[key].learn_one(event["text"], event["label"])
        stored.update((key, pickle.dumps(model)) for key, model in models.items())

    river(history)
    theirs = len(fresh) / seconds(lambda: list(map(river, bundles)))
    for shards in 2, CLUSTER_SHARDS:
        (runner := RunnerState(bs.AutoNB(), shards=shards).restart()).feed(history)
        ours = len(fresh) / seconds(lambda runner=runner: [len(runner.feed(b)) for b in bundles])
        yield f"{shards} shards", f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.1f}x"


def keys_of_numbers(data, scratch):
    """`run` with models of a rate and of a line, on made-up records."""
    rng = np.random.default_rng(0)
    xs, noise = rng.uniform(-1, 1, RECORDS).tolist(), rng.normal(size=RECORDS).tolist()
    rates = "".join(f'[model.hypotheses.p{p}]\nkind = "bernoulli"\np = 0.{p}\n' for p in (2, 3))
    (settings := scratch / "rates.toml").write_text(rates)
    lines = [{"id": n, "x": x, "label": 2 * x + e} for n, (x, e) in enumerate(zip(xs, noise))]
    for name, flags, events in (
        (
            "hypotheses",
            ("--config", settings),
            [{"id": n, "label": x > 0.5} for n, x in enumerate(xs)],
        ),
        ("regression", ("--model", "regression"), lines),
        ("polynomial", ("--model", "polynomial"), lines),
    ):
        sources = [jobs.write(scratch / f"{n}.jsonl", _drawn(events, n)) for n in (1, 10_000)]
        one, many = _rates([partial(_job, source, scratch, *flags) for source in sources])
        yield name, f"one key {one:,.0f}", f"10,000 keys {many:,.0f}", f"{many / one:.2f}"


def _write(path, events):
    with open(path, "w") as file:
        file.writelines(json.dumps(event) + "\n" for event in events)
    return path


def _repeated(events, count):
    return (events[n % len(events)] | {"id": n} for n in range(count))


def _command(*arguments):
    return "{:.1f} s, {:,.0f} MB".format(*measured(*jobs.COMMAND, *arguments))


def million_keys(data, scratch):
    """Two million records, on one key and on a million, whose two records are a million apart."""
    events, count, times = data.events(data.large[-1]), 2_000_000, []
    for keys in 1, count // 2:
        stream = (e | {"key": f"k{e['id'] % keys}"} for e in _repeated(events, count))
        spent, peak = run(_write(scratch / "in.jsonl", stream), out := scratch / f"out-{keys}")
        times.append(spent)
        yield (
            f"{keys:,} keys",
            f"{count / spent:,.0f}",
            f"{times[0] / spent:.2f}",
            f"{peak:,.0f} MB",
        )
    yield "stored", f"{_bytes_in(out / 'checkpoint') / keys:,.0f} bytes a key"
    yield "show", _command("show", out)
    yield "predict", _command("predict", out, "--for", "k7", "--say", "a storm")
    jobs.append(scratch / "in.jsonl", jobs.lines_of(with_keys(events[:10], 10)))
    yield "ten more records", _command("run", scratch / "in.jsonl", "--out", out)
    port = jobs.free_port()

    def scrape():
        try:
            with urlopen(f"http://127.0.0.1:{port}/metrics") as reply:
                return b"\nbayes_stream_keys 1e+06" in reply.read()
        except OSError:
            return False

    with jobs.running(*jobs.COMMAND, "exporter", out, "--port", port):
        ready = seconds(partial(jobs.eventually, scrape))
        yield "exporter", f"ready in {ready:.1f} s", f"a scrape in {seconds(scrape):.3f} s"


def _bytes_in(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def waiting_records(data, scratch):
    """4 GB of records with no labels over 1,000 keys, beside 4 MB; then labels for one in 100."""
    events = data.events(data.large[0])
    events = [{"text": event["text"][:2000].ljust(2000, ".")} for event in events]
    for count in 2000, 2_000_000:
        stream = (e | {"key": f"k{e['id'] % 1000}"} for e in _repeated(events, count))
        source, out = _write(scratch / f"{count}.jsonl", stream), scratch / f"out-{count}"
        yield f"{count:,} records", "{:.1f} s, {:,.0f} MB".format(*run(source, out))
        yield "predict", _command("predict", out, "--for", "k7", "--say", "a storm")
        more = _write(scratch / "more.jsonl", [{"key": "k7", "id": "new", "text": "a storm"}])
        yield "one more record", _command("run", source, more, "--out", out)
        ids = np.random.default_rng(0).permutation(count)[: count // 100].tolist()
        labels = ({"key": f"k{id % 1000}", "id": id, "label": f"c{id % 7}"} for id in ids)
        yield "labels", _command("run", _write(scratch / "labels.jsonl", labels), "--out", out)
        totals = json.loads((out / "checkpoint/manifest.json").read_text())["manifest"]["totals"]
        yield f"{totals['delayed_labels']:,.0f} joined", f"{totals['pending_records']:,.0f} wait"


def seeded_keys(data, scratch):
    """10,000 keys that start from a model of Banking77, and get 20 labels each."""
    events = data.events("banking77")
    run(jobs.write(scratch / "history.jsonl", events), scratch / "history")
    source = jobs.write(scratch / "in.jsonl", _drawn(list(_repeated(events, RECORDS)), 10_000))
    spent, peak = run(source, scratch / "out", "--start-from", scratch / "history")
    stored = _bytes_in(scratch / "out/checkpoint") / 10_000
    yield (
        f"{stored:,.0f} bytes a key",
        f"{RECORDS / spent:,.0f} records a second",
        f"{peak:,.0f} MB",
    )
