"""Topics as people have them."""

import io
import json
from contextlib import closing

import confluent_kafka as kafka
import fastavro
import pytest

from bayes_stream.formats import storage
from bayes_stream.job import results
from bayes_stream.learner.serving import Served
from tests import jobs, streams
from tests.cluster.servers import BROKER, GUARDED, PASSWORD, produce
from tests.extras import stores
from tests.jobs import COMMAND, eventually

EVENTS = streams.events(600, keys=4)
LOGIN = "security.protocol=SASL_PLAINTEXT&sasl.mechanism=PLAIN&sasl.username=job&sasl.password="


def schema_of(*names):
    return {"type": "record", "name": "E", "fields": [{"name": n, "type": "string"} for n in names]}


SCHEMAS = {1: schema_of("text", "label"), 2: schema_of("text", "channel", "label")}


def framed(event):
    fastavro.schemaless_writer(out := io.BytesIO(), SCHEMAS[min(event["schema"], 2)], event)
    return event["schema"].to_bytes(5) + out.getvalue()


def taken(out):
    return sum(report["events"] for report in jobs.last_reports(out).values())


def committed(group, name, partitions):
    with closing(kafka.Consumer({"bootstrap.servers": BROKER, "group.id": group})) as consumer:
        found = consumer.committed([kafka.TopicPartition(name, n) for n in range(partitions)], 30)
    return sum(max(partition.offset, 0) for partition in found)


def test_each_message_is_read_by_its_own_schema(cluster, tmp_path):
    topic, event = cluster.topic("schemas", 1), {"text": "late", "channel": "web", "label": "post"}
    produce(topic, (event | {"schema": id} for id in (1, 2, 9)), framed)
    produce(topic, [{}], lambda _: None)
    with stores.registry(SCHEMAS) as url:
        done = jobs.run(tmp_path / "a", f"{topic}?schema.registry.url={url}")
        (schema := tmp_path / "1.avsc").write_text(json.dumps(SCHEMAS[1]))
        by_file = {"avro_schema": str(schema), "avro_prefix": 5}
        assert jobs.run(tmp_path / "b", topic, input=by_file).totals["rejected"] == 2
    assert Served(tmp_path / "a").model().class_counts == {"post": 2}
    assert Served(tmp_path / "b").model().class_counts == {"post": 1}
    assert (done.passed, done.totals["rejected"]) == ({"tombstones": 1}, 1)
    assert "no schema 9" in jobs.rows(tmp_path / "a/rejected")[0]["reason"]
    assert (
        "cannot ask"
        in jobs.cli(
            "run", f"{topic}?schema.registry.url={url}", "--out", tmp_path / "c", status=1
        ).stderr
    )


def test_rejected_messages_are_read_again_after_a_corrected_flag(cluster, tmp_path):
    produce(topic := cluster.topic("again"), [{"x": x, "label": "a"} for x in (1, "1,234", 2)])
    assert jobs.run(tmp_path, topic).totals["rejected"] == 1
    assert jobs.run(tmp_path, topic, input={"decimal": ","}).totals["labels"] == 1
    assert (len(jobs.predictions(tmp_path)), jobs.rows(tmp_path / "rejected")) == (3, [])


def test_a_job_that_starts_at_the_end_keeps_that_place(cluster, tmp_path):
    topic, counts = cluster.topic("latest"), []
    for start in 0, 10, 20:
        produce(topic, EVENTS[start : start + 10])
        counts.append(jobs.run(tmp_path, f"{topic}?auto.offset.reset=latest").read)
    assert counts == [0, 10, 10]


def test_a_login_and_a_group_on_this_machine(cluster, tmp_path):
    produce(cluster.topic("guarded"), EVENTS)
    topic, out = f"kafka://{GUARDED}/guarded?group.id=here&{LOGIN}", tmp_path / "out"
    wrong = jobs.cli("run", f"{topic}wr0ng", "--out", out, status=1).stderr
    assert ("refused the login" in wrong, "wr0ng" in wrong) == (True, False)
    assert (
        "wr0ng"
        not in jobs.cli("run", f"kafka://{GUARDED}?{LOGIN}wr0ng", "--out", out, status=1).stderr
    )
    assert jobs.run(out, topic + PASSWORD).read == committed("here", "guarded", 2) == 600
    assert PASSWORD.encode() not in jobs.checkpoint_bytes(out)
    refusal = jobs.cli(
        "run", topic + PASSWORD, "--out", tmp_path / "far", "--", *cluster.options, status=1
    )
    assert ("env:NAME" in refusal.stderr, PASSWORD in refusal.stderr) == (True, False)


def test_a_cluster_job_through_a_new_partition_a_drain_and_a_second_launch(cluster, tmp_path):
    open_topic = cluster.topic("grows", 1, {"message.timestamp.type": "LogAppendTime"})
    (secret := tmp_path / "secret").write_text(f"{PASSWORD}\n")
    topic = f"kafka://{GUARDED}/grows?group.id=far&readers=2&{LOGIN}file:{secret}"
    out, anonymous = tmp_path / "out", [{**event, "id": None} for event in EVENTS]
    command = [*COMMAND, "run", topic, "--out", out, "--", *cluster.options]
    produce(open_topic, anonymous[:100])
    job = cluster.submit(command)
    eventually(lambda: taken(out) == 100)
    cluster.add_partitions("grows", 4)
    produce(
        open_topic, [*anonymous[100:300], {}], lambda event: json.dumps(event) if event else None
    )
    eventually(lambda: taken(out) == 300 and committed("far", "grows", 4) == 301)
    again = (
        f"{open_topic}?auto.offset.reset=earliest",
        "--out",
        tmp_path / "local",
        "--start-from",
        out,
    )
    assert "twice" in jobs.cli("run", *again, status=1).stderr

    jobs.cli("drain", out)
    cluster.cancel(job)
    produce(open_topic, anonymous[300:400])
    job = cluster.submit(command)
    eventually(lambda: taken(out) == 400)
    jobs.cli("drain", out)
    cluster.cancel(job)
    produce(open_topic, anonymous[400:])
    jobs.cli("run", *again)
    served = Served(tmp_path / "local")
    assert [served.learner(key).counters["learned"] for key in served.keys] == [150] * 4
    assert len(jobs.predictions(out)) == 400
    stored = [
        *out.rglob("*"),
        *cluster.folder.glob("flink/**/*"),
        *cluster.folder.glob("*manager.log"),
    ]
    assert not any(PASSWORD.encode() in path.read_bytes() for path in stored if path.is_file())


@pytest.mark.usefixtures("dummy_keys")
def test_an_object_store_gets_few_files(cluster):
    topic, out = cluster.topic("stored"), "s3://jobs/a"
    with stores.s3("jobs") as (options, _):
        storage.configure(options)
        # A bare worker pool is not given the pipeline's options, so the submitter does the work.
        here = [o for o in cluster.options if "environment" not in o] + [
            "--environment_type=LOOPBACK"
        ]
        job = cluster.submit(
            [*COMMAND, "run", topic, "--out", out, "--", *here, *options], stay=True
        )
        for start in range(0, 600, 10):
            produce(topic, EVENTS[start : start + 10])
        eventually(lambda: taken(out) == 600)
        jobs.cli("drain", out, *options)
        eventually(lambda: len(list(results.rows_at(out))) == 600)
        cluster.cancel(job)
        assert len(storage.files_in(f"{out}/predictions")) <= 2
