"""A routing desk: the server, review and corrections."""

import asyncio
import gc
import json
import sys
import time
from itertools import count
from statistics import mean, median

import numpy as np

from benchmarks.endurance import run
from benchmarks.speed import RUNS
from tests import jobs, reviews
from tests.server.kills import survive
from tests.servers import serving

HISTORY, SECONDS = 20_000, 5
REQUEST = b"POST %b HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%b"


async def _load(port, events, connections, rate=None, labels=False):
    """Requests a second, and their delays. At a fixed `rate`, those count from when due."""
    loop, numbers, delays = asyncio.get_running_loop(), count(), []
    start = loop.time()

    async def post(reader, writer, path, body):
        due = loop.time() if rate is None else start + next(numbers) / rate
        await asyncio.sleep(due - loop.time()) if due > loop.time() else None
        data = json.dumps(body).encode()
        writer.write(REQUEST % (path, len(data), data))
        head = await reader.readuntil(b"\r\n\r\n")
        assert head[9:12] == b"200", head
        await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
        delays.append(loop.time() - due)

    async def client():
        streams = await asyncio.open_connection("127.0.0.1", port)
        while loop.time() < start + SECONDS * (1 if rate is None else 4):
            event = next(events)
            await post(*streams, b"/predict", {"id": event["id"], "text": event["text"]})
            if labels:
                await post(*streams, b"/label", {"id": event["id"], "label": event["label"]})
        streams[1].close()

    await asyncio.gather(*(client() for _ in range(connections)))
    return len(delays) / (loop.time() - start), np.array(delays)


def server(data, scratch):
    """One record in each request, after 20,000 were learnt: requests a second against river's
    MultinomialNB behind the same stack, and the delay at half the top rate."""
    events = data.events(data.large[-1])
    run(history := jobs.write(scratch / "history.jsonl", events[:HISTORY]), out := scratch / "out")
    fresh = (events[HISTORY + n % (len(events) - HISTORY)] | {"id": f"n{n}"} for n in count())
    gc.freeze()  # or this process would pause, and the server be blamed
    peer = [sys.executable, "-m", "benchmarks.river_server"]
    with (
        serving("run", "--out", out, "--serve") as ours,
        serving(history, command=peer, stop=False) as theirs,
    ):
        for connections, labels in (64, False), (64, True), (1, False):
            rates = [
                [
                    asyncio.run(_load(s.port, fresh, connections, None, labels))[0]
                    for s in (ours, theirs)
                ]
                for _ in range(RUNS)
            ]
            top, peers = map(median, zip(*rates))
            delays = 1000 * asyncio.run(_load(ours.port, fresh, connections, top / 2, labels))[1]
            yield (
                f"{connections} connections" + ", each record labelled" * labels,
                f"{top:,.0f}, river {peers:,.0f}, {top / peers:.1f}x",
                "half in {:.1f} ms, 99% in {:.1f} ms".format(*np.percentile(delays, [50, 99])),
            )
        with serving("serve", out, "--port") as follower:
            for door in ours, follower:
                yield (
                    "a label shows",
                    f"{max(_shows(ours, door) for _ in range(20)):.3f} s at worst",
                )


def _shows(desk, door):
    word, deadline = f"word{time.time_ns()}", time.monotonic() + 60
    id = desk.ok("/predict", {"text": word})["id"]
    before, start = door.ok("/predict", {"text": word})["probabilities"], time.monotonic()
    desk.ok("/label", {"id": id, "label": list(before)[-1]})
    while door.ok("/predict", {"text": word})["probabilities"] == before:
        assert time.monotonic() < deadline
    return time.monotonic() - start


def server_kills(data, scratch):
    """20 SIGKILLs while 8 clients send records and labels."""
    events = [
        e | {"id": f"r{n}", "key": f"k{n % 5}"} for n, e in enumerate(data.events(data.large[-1]))
    ]
    yield f"{survive(scratch / 'out', events, 20):,} answers and labels", "each on file once"


def review(data, scratch):
    """Only what is sent to review gets a label, 100 records late. True and reported accuracy over
    all time, the mean gap in the recent figure, and alarms. Sets are shuffled, so any is false."""
    for name in data.texts:
        events = [e | {"id": f"r{n}"} for n, e in enumerate(data.events(name)) if e["label"]]
        np.random.default_rng(0).shuffle(events)
        for history, audit in (0, 0.02), (len(events) // 3, 0.02), (len(events) // 3, 0):
            driver, right = reviews.reviewed(events, history, min_confidence=0.95, audit=audit)
            report, later = driver.report, [r for r in driver.reports if r["records"] > 2000]
            gaps = [r["recent_accuracy"] - mean(right[: r["records"]][-2000:]) for r in later[::20]]
            yield (
                f"{name}, {history:,} labelled first, audit {audit}",
                f"true {mean(right):.3f}, reported {report['accuracy']:.3f}",
                f"labelled alone {report['correct'] / report['scored']:.3f}",
                f"recent {100 * np.abs(gaps).mean():.1f} points off",
                f"{report['reviews'] / report['records']:.0%} reviewed, alarms {report['alarms']}",
            )


def corrections(data, scratch):
    """Held-out accuracy and coverage at 0.95 of a clean run, and the points gained by one that had
    500 wrong labels and then their corrections. Up to 9,000 records are learnt."""
    for number, name in enumerate(data.texts):
        pairs = list(zip(*data.pairs(name)))[:13_083]
        learnt, test = pairs[: min(9000, len(pairs) - 2083)], pairs[-2083:]
        wrong = dict(reviews.mistakes(learnt, 500))
        if not number:
            yield "", "clean", *wrong
        clean = np.array(reviews.accuracy_and_coverage(reviews.corrected(learnt, {}), test))
        found = [
            reviews.accuracy_and_coverage(reviews.corrected(learnt, w), test)
            for w in wrong.values()
        ]
        gains = ("{:+.1f}, {:+.1f}".format(*100 * (each - clean)) for each in found)
        yield name, "{:.3f}, {:.3f}".format(*clean), *gains
