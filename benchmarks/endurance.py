"""The local job at full size: exactness, kills, latency, memory and scale."""

import json
import os
import random
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np

import bayes_stream as bs
from bayes_stream.formats.checkpoints import manifest
from bayes_stream.learner.reporting import report_on
from bayes_stream.learner.serving import Served
from benchmarks.data import with_keys, with_late_labels
from tests import jobs

_MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def measured(*command):
    """A process's seconds and peak megabytes. A fresh one measures it, since a child starts out
    as large as its parent."""
    started = time.perf_counter()
    kilobytes = subprocess.check_output([sys.executable, "-c", _MEASURE, *map(str, command)])
    return time.perf_counter() - started, int(kilobytes) / 1024


def run(source, out, *flags):
    return measured(*jobs.COMMAND, "run", source, "--out", out, *flags)


def _records(out):
    found = manifest.read(str(out / "checkpoint"))
    return found.totals.get("records", 0) if found else 0


def _await(out, records):
    jobs.eventually(lambda: _records(out) == records)


def exactness(data, scratch):
    """Whether `run` gives each record one prediction, equal to a plain loop's to the last bit."""
    for name in data.large:
        for keys, size in (1, 200_000), (1000, 7001):
            events, out = with_keys(data.events(name), keys), scratch / f"{name}-{keys}"
            run(jobs.write(scratch / "in.jsonl", events), out, "--slice", size)
            said, rows = jobs.plain_loop(bs.AutoNB(), events), jobs.predictions(out)
            top = {
                id: dict(sorted(p.items(), key=lambda item: -item[1])[:10])
                for id, p in said.items()
            }
            same = len(rows) == len(events) and {r["id"]: r["probabilities"] for r in rows} == top
            yield name, f"{keys} keys, slices of {size}", str(same)
    events, model, right = data.events(data.large[0]), bs.MultinomialNB(), []
    stream, said = with_late_labels(events, 1000), {}
    for event in stream:
        if "text" in event:
            said[event["id"]] = event["text"], model.predict_one(event["text"])
        else:
            text, guess = said[event["id"]]
            right += [guess == event["label"]] if guess else []
            model.learn_one(text, event["label"])
    run(jobs.write(scratch / "in.jsonl", stream), scratch / "late", "--model", "multinomial")
    accuracy = report_on(Served(scratch / "late").learner(""))["accuracy"]
    yield (
        data.large[0],
        "labels 1,000 late",
        f"accuracy {accuracy}, in a plain loop {np.mean(right)}",
    )


def kills(data, scratch):
    """SIGKILL at 50 random moments of work, against an unbroken run."""
    stream = with_late_labels(with_keys(data.events(data.large[0]), 4), 1000)
    source, out, rng = jobs.write(scratch / "in.jsonl", stream), scratch / "out", random.Random(0)
    run(source, scratch / "whole")
    for _ in range(50):
        with jobs.running(*jobs.COMMAND, "run", source, "--out", out, "--slice", 150) as job:
            before = _records(out)
            jobs.eventually(lambda before=before: _records(out) > before)
            time.sleep(rng.uniform(0, 0.25))
            assert job.poll() is None
    run(source, out)
    states = [
        [Served(folder).learner(f"k{n}").to_bytes() for n in range(4)]
        for folder in (out, scratch / "whole")
    ]
    yield (
        f"same predictions: {jobs.predictions(out) == jobs.predictions(scratch / 'whole')}",
        f"same state: {states[0] == states[1]}",
    )


def latency(data, scratch):
    """Seconds from a line to its commit under --follow, at 1,000 records a second for 40 s, after
    the whole set has been learnt; and the share of a core that the job takes when idle."""
    for keys in 1, 1000:
        events, out = with_keys(data.events(data.large[0]), keys), scratch / f"out-{keys}"
        run(source := jobs.write(scratch / "in.jsonl", events), out)
        lines = [json.dumps(events[n % len(events)] | {"id": n}) + "\n" for n in range(43_000)]
        with jobs.running(*jobs.COMMAND, "run", source, "--out", out, "--follow") as job:
            jobs.append(source, "".join(lines[:3000]))
            _await(out, len(events) + 3000)
            delays = _delays(lines[3000:], source, out)
            time.sleep(12)
            before = _processor_seconds(job.pid)
            time.sleep(10)
            idle = (_processor_seconds(job.pid) - before) / 10
        figures = np.percentile(delays, [50, 99, 100])
        yield (
            f"{keys} keys",
            "median {:.2f}, 99% {:.2f}, most {:.2f}".format(*figures),
            f"idle {idle:.1%}",
        )


def _delays(lines, source, out):
    written, committed, before = [], [], _records(out)

    def write():
        for start in range(0, len(lines), 10):
            time.sleep(max(began + start / 1000 - time.monotonic(), 0))
            written.extend([time.monotonic()] * 10)
            jobs.append(source, "".join(lines[start : start + 10]))

    began = time.monotonic()
    threading.Thread(target=write).start()
    while len(committed) < len(lines):
        time.sleep(0.01)
        committed += [time.monotonic()] * int(_records(out) - before - len(committed))
    return np.subtract(committed, written)


def _processor_seconds(pid):
    return sum(map(int, Path(f"/proc/{pid}/stat").read_text().split()[13:15])) / os.sysconf(
        "SC_CLK_TCK"
    )


def scale(data, scratch):
    """Seconds and peak memory of `run` on the largest set, and on ten times as many records."""
    events, figures = data.events(data.large[-1]), []
    for copies in 1, 10:
        with open(scratch / "in.jsonl", "w") as file:
            for copy in range(copies):
                file.write(
                    jobs.lines_of(event | {"id": f"{copy}-{event['id']}"} for event in events)
                )
        figures.append(run(scratch / "in.jsonl", scratch / f"out-{copies}"))
        yield f"{copies * len(events):,} records", "{:.1f} s, {:,.0f} MB".format(*figures[-1])
    yield "ratio", "{:.1f}x the time, {:.2f}x the memory".format(*np.divide(figures[1], figures[0]))


_WIDE = """
import sys, bayes_stream as bs
model = getattr(bs, sys.argv[1])(max_words=2**21)
for start in range(0, 100_000, 1000):
    rows = range(start, start + 1000)
    texts = [" ".join(f"w{(n * 100 + k) % 10**6}" for k in range(100)) for n in rows]
    model.predict_learn_many(texts, [(n + n // 10_000 * 37) % 1000 for n in rows])
assert not model.evicted_words
"""


def wide_model(data, scratch):
    """Peak memory of a process with 1,000 classes, a million words and ten million counts."""
    for kind in "MultinomialNB", "BernoulliNB", "AutoNB":
        yield kind, "{:.0f} s, {:,.0f} MB".format(*measured(sys.executable, "-c", _WIDE, kind))
