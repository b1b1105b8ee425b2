"""Running jobs in tests."""

import json
import socket
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path

import fastavro
import zstandard

from bayes_stream.formats.feed import Feed
from bayes_stream.formats.latest import Latest
from bayes_stream.job.local.loop import LocalJob
from bayes_stream.learner.shards.cache import CACHE

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-m", "bayes_stream"]
MULTINOMIAL = {"kind": "multinomial"}


def lines_of(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def write(path, records):
    path.write_text(lines_of(records))
    return path


def append(path, text):
    with open(path, "a") as file:
        file.write(text)


def run(out, *inputs, start_from=None, reader=None, **settings):
    """As a new process would: nothing is left in the cache."""
    CACHE.clear()
    names = list(map(str, inputs))
    with closing(LocalJob(str(out), settings, start_from and str(start_from), None, names)) as job:
        return job.run(names, reader=reader)


def rows(folder):
    found = []
    for path in sorted(Path(folder).glob("*.avro")):
        with open(path, "rb") as file:
            found += fastavro.reader(file)
    return found


def last_reports(out):
    found = Latest(Feed(f"{out}/reports"))
    return {report["key"]: report for report in found.reports(found.present)}


def checkpoint_bytes(out):
    """All that its files hold, with snapshots decompressed."""
    found = [path.read_bytes() for path in Path(out, "checkpoint").glob("*.*")]
    entries = rows(Path(out, "checkpoint"))
    packed = [row["data"][5:] for row in entries if row["data"][:4] == b"BYST"]
    packed += [row["data"] for row in entries if row["kind"] == "page"]
    return b"".join([*found, *map(zstandard.decompress, packed)])


def everything_in(out):
    """All that a job's files hold, decompressed, in lower case."""
    files = [path for path in Path(out).rglob("*") if path.is_file()]
    decoded = [repr(rows(Path(out, name))) for name in ("predictions", "reports", "rejected")]
    found = [checkpoint_bytes(out), *map(Path.read_bytes, files), *map(str.encode, decoded)]
    return b"".join(found).lower()


def predictions(out):
    return in_order(rows(Path(out) / "predictions"))


def in_order(found):
    return sorted(found, key=lambda row: (row["key"], row["sequence"]))


def plain_loop(model, events):
    """The probabilities that the library gives each record, by id."""
    models, said = {}, {}
    for event in events:
        key = event.get("key")
        own = models[key] = models.get(key) or model.fresh()
        said[event["id"]] = own.predict_proba_one(event["text"])
        own.learn_one(event["text"], event["label"])
    return said


def cli(*arguments, status=0, **options):
    command = [*COMMAND, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, **options)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def running(*command, **options):
    """A process that is killed, without warning, when the block ends."""
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            process.kill()


def eventually(condition, seconds=90):
    """The first true result of a condition that another process or thread will bring about."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.05)
    return result
