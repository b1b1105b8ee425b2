"""CLUSTER_DATA may name a JSON Lines file of ids, texts and labels, in place of made-up ones."""

import gzip
import io
import json
import os
import random
import time
from contextlib import closing

import fastavro
import pytest

from bayes_stream.job import results
from bayes_stream.learner.serving import Served
from bayes_stream.monitoring.exporter import ReportCollector
from tests import jobs, streams
from tests.cluster.servers import consumer_of, produce
from tests.jobs import COMMAND, eventually
from tests.monitoring.test_exporter import scrape

KEYS, DELAY = [f"k{n}" for n in range(8)], 1000
EVENT = {
    "type": "record",
    "name": "Event",
    "fields": [{"name": n, "type": ["null", "string"]} for n in ("id", "key", "text", "label")],
}
CONFLUENT_FRAME = bytes([0, 0, 0, 0, 7])


@pytest.fixture(scope="module")
def events():
    """Records over eight keys, each with its label a thousand records later."""
    if path := os.environ.get("CLUSTER_DATA"):
        with (gzip.open if path.endswith(".gz") else open)(path, "rt") as file:
            documents = list(map(json.loads, file))
    else:
        documents = streams.events(12_000, classes=20, vocabulary=20_000, length=100)
    stream = []
    for n, document in enumerate(documents):
        head = {"id": document["id"], "key": KEYS[n % 8]}
        stream += [
            (n, head | {"text": document["text"]}),
            (n + DELAY, head | {"label": document["label"]}),
        ]
    return [event for _, event in sorted(stream, key=lambda pair: pair[0])]


def taken(out):
    return sum(report["events"] for report in jobs.last_reports(out).values())


def assert_learnt_as_the_local_job(outs, events, tmp_path):
    jobs.run(
        local := tmp_path / "local",
        jobs.write(tmp_path / "all.jsonl", events),
        model=jobs.MULTINOMIAL,
    )
    rows = [row for out in outs for row in results.rows_at(str(out))]
    assert sorted(row["id"] for row in rows) == sorted(e["id"] for e in events if "text" in e)
    for key in KEYS:
        assert Served(outs[-1]).model(key).counts() == Served(local).model(key).counts()
    return local


def assert_equals_the_local_job(outs, events, tmp_path):
    local = assert_learnt_as_the_local_job(outs, events, tmp_path)
    for name in "records_total", "labels_total", "correct_total", "pending_records":
        assert scrape(ReportCollector(str(outs[-1])), name) == scrape(
            ReportCollector(str(local)), name
        )


def test_the_local_job_killed_and_restarted_writes_each_prediction_once(cluster, events, tmp_path):
    topic, published, out = cluster.topic("local"), cluster.topic("local-out"), tmp_path / "out"
    produce(topic, events)
    command = (
        "run",
        topic,
        "--out",
        out,
        "--model",
        "multinomial",
        "--slice",
        500,
        "--publish",
        published,
    )
    for _ in range(4):
        before = taken(out)
        with jobs.running(*COMMAND, *command, "--follow"):
            eventually(lambda before=before: taken(out) > before)
            time.sleep(random.Random(before).uniform(0, 0.3))
    jobs.cli(*command)
    assert_equals_the_local_job([out], events, tmp_path)
    with closing(consumer_of(published)) as consumer:
        ids = {json.loads(message.value())["id"] for message in consumer.consume(100_000, 5)}
    assert ids == {event["id"] for event in events}


def test_flink_comes_through_kills_and_both_kinds_of_savepoint(cluster, events, tmp_path):
    topic, start, out = cluster.topic("flink"), tmp_path / "start", tmp_path / "out"
    parts = [events[len(events) * n // 7 : len(events) * (n + 1) // 7] for n in range(7)]
    command, sent = ["run", topic, "--out", out, "--start-from", start, "--", *cluster.options], 0

    def send(wait=True):
        nonlocal sent
        produce(topic, part := parts.pop(0))
        sent += len(part)
        eventually(lambda: taken(out) == sent if wait else taken(out) > sent - len(part), 240)

    produce(topic, parts[0])
    jobs.cli("run", topic, "--out", start, "--model", "multinomial")
    sent = len(parts.pop(0))
    job = cluster.submit([*COMMAND, *command])
    send()
    eventually(lambda: cluster.checkpoints(job)["completed"])

    send(wait=False)
    cluster.kill_a_python_worker()
    send()
    eventually(lambda: cluster.checkpoints(job)["restored"] >= 1)

    send(wait=False)
    cluster.kill("taskmanager")
    cluster.start_task_manager()
    completed = cluster.checkpoints(job)["completed"]
    eventually(lambda: cluster.checkpoints(job)["completed"] > completed + 1, 240)

    stopped = cluster.savepoint(job, stop=True)
    assert "learn its input twice" in jobs.cli(*command, status=1).stderr
    job = cluster.submit([*COMMAND, *command, f"--savepoint_path={stopped}"])
    send(wait=False)

    savepoint = cluster.savepoint(job, stop=False)
    send(wait=False)
    cluster.cancel(job)
    job = cluster.submit([*COMMAND, *command, f"--savepoint_path={savepoint}"])
    eventually(
        lambda: cluster.checkpoints(job)["completed"] >= 2 and taken(out) == len(events), 240
    )
    jobs.cli("drain", out)
    cluster.cancel(job)

    assert "was drained" in jobs.cli(*command, f"--savepoint_path={stopped}", status=1).stderr
    assert len(jobs.predictions(out)) > len(list(results.rows_at(str(out)))), "nothing was replayed"
    assert_equals_the_local_job([start, out], events, tmp_path)


def framed_avro(event):
    fastavro.schemaless_writer(out := io.BytesIO(), EVENT, event | {"id": str(event["id"])})
    return CONFLUENT_FRAME + out.getvalue()


@pytest.mark.parametrize("engine", ["local", "flink"])
def test_avro_values_with_labels_on_a_second_topic(cluster, events, tmp_path, engine):
    texts, labels = cluster.topic(f"{engine}-texts"), cluster.topic(f"{engine}-labels")
    produce(labels, (event for event in events if "label" in event), framed_avro)
    produce(texts, (event for event in events if "text" in event), framed_avro)
    (schema := tmp_path / "event.avsc").write_text(json.dumps(EVENT))
    (config := tmp_path / "job.toml").write_text(
        f'[input]\navro_schema = "{schema}"\navro_prefix = {len(CONFLUENT_FRAME)}'
    )
    out = tmp_path / "out"
    command = "run", texts, labels, "--out", out, "--model", "multinomial", "--config", config
    if engine == "local":
        jobs.cli(*command)
    else:
        job = cluster.submit([*COMMAND, *command, "--", *cluster.options])
        eventually(lambda: taken(out) == len(events), 240)
        jobs.cli("drain", out)
        cluster.cancel(job)
    # Two topics have no order between them, so accuracy may differ; what is learnt may not.
    assert_learnt_as_the_local_job([out], events, tmp_path)
