"""A job that the release of format 1 ran, as it is in this repository's history."""

import subprocess

from bayes_stream.learner.serving import Served
from tests import jobs, streams
from tests.cluster.servers import produce
from tests.cluster.test_brokers import taken
from tests.jobs import COMMAND, eventually

RELEASE = "e64e166"


def test_its_savepoint_is_restored(cluster, tmp_path):
    archive = subprocess.check_output(["git", "archive", RELEASE, "bayes_stream"], cwd=jobs.ROOT)
    subprocess.run(["tar", "x"], input=archive, cwd=tmp_path, check=True)
    as_released, events = ["env", "-C", tmp_path], streams.events(600, keys=2)
    topic, out = cluster.topic("upgraded"), tmp_path / "out"
    command = [
        *COMMAND,
        "run",
        topic,
        "--out",
        out,
        "--model",
        "multinomial",
        "--",
        *cluster.options,
    ]

    cluster.start_workers(*as_released)
    produce(topic, events[:400])
    job = cluster.submit([*as_released, *command])
    eventually(lambda: taken(out) == 400, 180)
    savepoint = cluster.savepoint(job, stop=False)
    cluster.cancel(job)

    cluster.start_workers()
    produce(topic, events[400:])
    job = cluster.submit([*command, f"--savepoint_path={savepoint}"])
    eventually(lambda: taken(out) == 600)
    cluster.savepoint(job, stop=True)
    jobs.run(
        local := tmp_path / "local",
        jobs.write(tmp_path / "a.jsonl", events),
        model=jobs.MULTINOMIAL,
    )
    assert Served(out).model("k0").counts() == Served(local).model("k0").counts()
    assert len(jobs.predictions(out)) == 600
