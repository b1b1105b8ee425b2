"""Flink, Kafka and Beam's helpers, each a process on loopback. `run` fetches their jars."""

import json
import os
import signal
import socket
import subprocess
import sys
import zipfile
from contextlib import suppress
from pathlib import Path
from urllib.request import Request, urlopen

import confluent_kafka as kafka
from confluent_kafka import admin

from tests.jobs import eventually

BROKER, FLINK, EXPANSION, WORKERS = (f"127.0.0.1:{port}" for port in (9092, 8081, 8097, 50000))
GUARDED, PASSWORD = "127.0.0.1:9094", "pass+word/1"  # the same broker, behind a login
_OPENS = [
    f"--add-opens=java.base/{p}=ALL-UNNAMED"
    for p in ("java.lang", "java.util", "java.nio", "sun.nio.ch")
]
_KAFKA_TRANSFORMS = "sdks:java:io:expansion-service:shadowJar"
_RUNTIME = "org.apache.flink.runtime"
_FLINK_SETTINGS = {
    **dict.fromkeys(
        ["jobmanager.rpc.address", "jobmanager.bind-host", "rest.address"], "127.0.0.1"
    ),
    **dict.fromkeys(
        ["rest.bind-address", "taskmanager.host", "taskmanager.bind-host"], "127.0.0.1"
    ),
    "taskmanager.numberOfTaskSlots": 2,
    "heartbeat.interval": 1000,
    "heartbeat.timeout": 20_000,
    "restart-strategy.type": "fixed-delay",
    "restart-strategy.fixed-delay.attempts": 10,
    # Flink's start scripts would work these out.
    "taskmanager.cpu.cores": 2,
    **{
        f"taskmanager.memory.{part}": size
        for part, size in {
            **{"task.heap.size": "3g", "managed.size": "64m", "task.off-heap.size": "256m"},
            **{"framework.heap.size": "128m", "framework.off-heap.size": "128m"},
            **{"network.min": "128m", "network.max": "128m", "jvm-metaspace.size": "512m"},
            **{"jvm-overhead.min": "256m", "jvm-overhead.max": "256m"},
        }.items()
    },
}
_BROKER_SETTINGS = {
    **{"process.roles": "broker,controller", "node.id": 1},
    "listeners": f"PLAINTEXT://{BROKER},SASL_PLAINTEXT://{GUARDED},CONTROLLER://127.0.0.1:9093",
    "advertised.listeners": f"PLAINTEXT://{BROKER},SASL_PLAINTEXT://{GUARDED}",
    "listener.security.protocol.map": (
        "PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT"
    ),
    "sasl.enabled.mechanisms": "PLAIN",
    "listener.name.sasl_plaintext.plain.sasl.jaas.config": (
        f'org.apache.kafka.common.security.plain.PlainLoginModule required user_job="{PASSWORD}";'
    ),
    "controller.listener.names": "CONTROLLER",
    "controller.quorum.voters": "1@127.0.0.1:9093",
    "offsets.topic.replication.factor": 1,
}


def _class_path(part):
    return (Path(__file__).parent / part / "target/classpath").read_text().strip()


def _java(part, *arguments):
    return ["java", *_OPENS, "-XX:+UseSerialGC", "-cp", _class_path(part), *map(str, arguments)]


def _listens(address):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", int(address.split(":")[1]))) == 0


class Cluster:
    def __init__(self, folder):
        self.folder, self._processes = Path(folder), {}

    def __enter__(self):
        folder = self.folder
        flink = _FLINK_SETTINGS | {"execution.checkpointing.dir": (folder / "flink").as_uri()}
        (folder / "config.yaml").write_text("".join(f"{k}: {v}\n" for k, v in flink.items()))
        broker = _BROKER_SETTINGS | {"log.dirs": folder / "kafka"}
        (properties := folder / "kafka.properties").write_text(
            "".join(f"{k}={v}\n" for k, v in broker.items())
        )
        self._write_job_server()
        format_storage = "kafka.tools.StorageTool", "format", "-t", "A" * 21 + "g", "-c", properties
        subprocess.run(_java("kafka", *format_storage), check=True, capture_output=True)
        self.start("broker", _java("kafka", "kafka.Kafka", properties))
        entry = f"{_RUNTIME}.entrypoint.StandaloneSessionClusterEntrypoint"
        self.start("jobmanager", _java("flink", entry, "--configDir", folder))
        flags = "--defaultEnvironmentType=EMBEDDED", "--experiments=use_deprecated_read"
        self.start(
            "expansion",
            _java("flink", "org.apache.beam.sdk.expansion.service.ExpansionService", 8097, *flags),
        )
        self.start_workers()
        self.start_task_manager()
        try:
            eventually(lambda: all(map(_listens, (BROKER, FLINK, EXPANSION, WORKERS))))
            eventually(lambda: self.rest("overview")["slots-total"] == 2)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for name in list(self._processes):
            self.kill(name)

    def _write_job_server(self):
        """Beam's job server as a jar that holds nothing but a class path."""
        line = "Class-Path: " + " ".join(
            Path(jar).as_uri() for jar in _class_path("flink").split(":")
        )
        wrapped = "\n ".join(line[at : at + 70] for at in range(0, len(line), 70))
        main = "Main-Class: org.apache.beam.runners.flink.FlinkJobServerDriver"
        with zipfile.ZipFile(self.folder / "job-server.jar", "w") as jar:
            jar.writestr("META-INF/MANIFEST.MF", f"Manifest-Version: 1.0\n{main}\n{wrapped}\n")

    def start(self, name, command):
        environment = os.environ | {"JDK_JAVA_OPTIONS": " ".join(_OPENS)}
        with open(self.folder / f"{name}.log", "ab") as log:
            self._processes[name] = subprocess.Popen(
                list(map(str, command)),
                stdout=log,
                stderr=log,
                env=environment,
                start_new_session=True,
            )

    def kill(self, name):
        process = self._processes.pop(name)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def start_workers(self, *prefix):
        if "workers" in self._processes:
            self.kill("workers")
        pool = "apache_beam.runners.worker.worker_pool_main", "--service_port=50000"
        self.start("workers", [*prefix, sys.executable, "-m", *pool])

    def start_task_manager(self):
        runner = f"{_RUNTIME}.taskexecutor.TaskManagerRunner"
        self.start("taskmanager", _java("flink", "-Xmx3200m", runner, "--configDir", self.folder))

    def kill_a_python_worker(self):
        tasks = Path(f"/proc/{self._processes['workers'].pid}/task").glob("*/children")
        children = [int(pid) for path in tasks for pid in path.read_text().split()]
        alive = [pid for pid in children if Path(f"/proc/{pid}/cmdline").read_bytes()]
        os.kill(max(alive), signal.SIGKILL)

    @property
    def options(self):
        return [
            *(
                "--runner=FlinkRunner",
                f"--flink_master={FLINK}",
                "--flink_version=2.1",
                "--parallelism=2",
            ),
            f"--flink_job_server_jar={self.folder}/job-server.jar",
            f"--beam_services={json.dumps({_KAFKA_TRANSFORMS: EXPANSION})}",  # for format 1
            *("--environment_type=EXTERNAL", f"--environment_config={WORKERS}"),
        ]

    def rest(self, path, body=None, method=None):
        data = None if body is None else json.dumps(body).encode()
        with urlopen(Request(f"http://{FLINK}/{path}", data, method=method)) as reply:
            return json.load(reply)

    def submit(self, command, stay=False):
        """Start a command that submits a job, and return its id once it runs."""
        self.start("submitter", command)

        def running():
            log = self.folder / "submitter.log"
            assert self._processes["submitter"].poll() is None, log.read_text()[-4000:]
            jobs = self.rest("jobs/overview")["jobs"]
            return [
                j["jid"]
                for j in jobs
                if j["state"] == "RUNNING" and j["tasks"]["running"] == j["tasks"]["total"]
            ]

        (job,) = eventually(running, 180)
        if not stay:
            self.kill("submitter")
        return job

    def cancel_all(self):
        for job in self.rest("jobs/overview")["jobs"]:
            if job["end-time"] < 0:
                self.cancel(job["jid"])

    def checkpoints(self, job):
        return self.rest(f"jobs/{job}/checkpoints")["counts"]

    def savepoint(self, job, stop):
        target = (self.folder / "savepoints").as_uri()
        body = {"targetDirectory": target, "drain": False} if stop else {"target-directory": target}
        request = self.rest(f"jobs/{job}/{'stop' if stop else 'savepoints'}", body)["request-id"]
        done = eventually(lambda: self.rest(f"jobs/{job}/savepoints/{request}").get("operation"))
        assert "location" in done, done
        return done["location"]

    def cancel(self, job):
        self.rest(f"jobs/{job}?mode=cancel", method="PATCH")
        eventually(lambda: self.rest(f"jobs/{job}")["state"] == "CANCELED")

    def topic(self, name, partitions=2, config=None):
        client = admin.AdminClient({"bootstrap.servers": BROKER})
        client.create_topics([admin.NewTopic(name, partitions, 1, config=config or {})])[
            name
        ].result(60)
        return f"kafka://{BROKER}/{name}"

    def add_partitions(self, name, total):
        client = admin.AdminClient({"bootstrap.servers": BROKER})
        client.create_partitions([admin.NewPartitions(name, total)])[name].result(60)
        eventually(lambda: len(client.list_topics(name, 10).topics[name].partitions) == total)


def produce(url, events, encode=json.dumps):
    producer = kafka.Producer({"bootstrap.servers": BROKER, "queue.buffering.max.messages": 0})
    for event in events:
        producer.produce(url.rpartition("/")[2], encode(event), event.get("key"))
    assert producer.flush(60) == 0


def consumer_of(url, partitions=2):
    settings = {"bootstrap.servers": BROKER, "group.id": "test", "enable.auto.commit": False}
    consumer, name = kafka.Consumer(settings | {"fetch.wait.max.ms": 10}), url.rpartition("/")[2]
    consumer.assign([kafka.TopicPartition(name, number, 0) for number in range(partitions)])
    return consumer
