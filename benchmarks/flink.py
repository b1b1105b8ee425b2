"""On real Flink and Kafka. Run as: tests/cluster/run python -m benchmarks DATA cluster"""

import json
import sys
import threading
import time
from contextlib import closing

import numpy as np

from bayes_stream.formats.feed import Feed
from benchmarks.data import with_keys
from tests import jobs


def _counter(out):
    feed, counts = Feed(f"{out}/reports"), {}

    def count():
        for skimmed, rows, keys in feed.news():
            counts.update(zip(keys.tolist(), skimmed["records"][rows].tolist()))
        return sum(counts.values())

    return count


def _rate(count, total, patience=60):
    """Records a second from the first that is done, until all are or patience runs out."""
    first, started = jobs.eventually(count, 180), time.monotonic()
    while (done := count()) < total and time.monotonic() - started < patience:
        time.sleep(0.25)
    return (done - first) / (time.monotonic() - started)


def cluster(data, scratch):
    """Records a second at parallelism 2 over 8 keys: ours, the pickled river DoFn's, and the
    ratio. Then ours over 10,000 keys, and seconds from topic to topic at 1,000 records a second."""
    from tests.cluster.servers import Cluster, produce

    with Cluster(scratch) as flink:
        for name in data.large:
            topic, events = flink.topic(name), with_keys(data.events(name), 8)
            copies = -(-100_000 // len(events))  # a shorter run is mostly Java warming up
            produce(topic, (e | {"id": f"{n}-{e['id']}"} for n in range(copies) for e in events))
            job = flink.submit(
                [*jobs.COMMAND, "run", topic, "--out", scratch / name, "--", *flink.options]
            )
            ours = _rate(_counter(scratch / name), copies * len(events))
            flink.cancel(job)
            (tally := scratch / f"{name}.tally").touch()
            job = flink.submit(
                [sys.executable, "-m", "benchmarks.pickled", topic, tally, *flink.options]
            )
            theirs = _rate(lambda tally=tally: tally.stat().st_size, len(events), 40)
            flink.cancel(job)
            yield name, f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.1f}x"
        topic = flink.topic("keys")
        produce(topic, with_keys(events, 10_000))
        job = flink.submit(
            [*jobs.COMMAND, "run", topic, "--out", scratch / "keys", "--", *flink.options]
        )
        many = _rate(_counter(scratch / "keys"), len(events), 120)
        flink.cancel(job)
        yield name, f"10,000 keys {many:,.0f}", f"{many / ours:.2f} of 8 keys"
        delays = _topic_to_topic(flink, events, scratch / "live")
        yield name, "median {:.2f} s, 99% {:.2f} s".format(*np.percentile(delays, [50, 99]))


def _topic_to_topic(flink, events, out, warm_up=10_000, count=40_000):
    import confluent_kafka

    from tests.cluster.servers import BROKER, consumer_of

    topic, published, sent = flink.topic("live"), flink.topic("published"), {}
    flink.submit(
        [*jobs.COMMAND, "run", topic, "--out", out, "--publish", published, "--", *flink.options]
    )

    def send():
        producer, began = confluent_kafka.Producer({"bootstrap.servers": BROKER}), time.monotonic()
        for n in range(count):
            time.sleep(max(began + n / 1000 - time.monotonic(), 0) * (n % 10 == 0))
            sent[str(n)], event = time.monotonic(), events[n % len(events)]
            producer.produce("live", json.dumps(event | {"id": n}), event["key"])
        producer.flush()

    threading.Thread(target=send).start()
    delays = {}
    with closing(consumer_of(published)) as consumer:
        while len(delays) < count:
            for message in consumer.consume(1000, 0.01):
                id = json.loads(message.value())["id"]
                delays.setdefault(int(id), time.monotonic() - sent[id])
    return [delay for n, delay in delays.items() if n >= warm_up]
