"""Against a real Prometheus, which Debian's package `prometheus` provides."""

import json
import shutil
import subprocess
from contextlib import ExitStack
from urllib.parse import urlencode
from urllib.request import urlopen

import pytest

from tests import jobs, streams
from tests.jobs import ROOT, eventually, free_port, running

pytestmark = pytest.mark.skipif(not shutil.which("promtool"), reason="Prometheus is not installed")
AWKWARD = '<script>"\\'


def test_each_alert_fires_and_stays_quiet():
    subprocess.run(
        ["promtool", "check", "config", ROOT / "deploy/prometheus/prometheus.yml"], check=True
    )
    subprocess.run(
        ["promtool", "test", "rules", ROOT / "deploy/prometheus/alerts_test.yml"], check=True
    )


def fetch(url):
    try:
        with urlopen(url) as reply:
            return reply.read()
    except OSError:  # it is still starting
        return None


def accuracy_in(out):
    rows = [row for row in jobs.predictions(out) if row["prediction"]]
    return sum(row["prediction"] == row["label"] for row in rows) / len(rows)


def test_prometheus_scrapes_a_following_job_through_a_kill(tmp_path):
    job_port, exporter_port, test_port, port = (free_port() for _ in range(4))
    targets = [f"127.0.0.1:{each}" for each in (job_port, exporter_port, test_port)]
    scraping = {"job_name": "bayes-stream", "static_configs": [{"targets": targets}]}
    config = {"global": {"scrape_interval": "250ms"}, "scrape_configs": [scraping]}
    (tmp_path / "prometheus.yml").write_text(json.dumps(config))
    events = [e | {"label": e["label"].replace("c0", AWKWARD)} for e in streams.events(900)]
    source, out, curve = (
        jobs.write(tmp_path / "in.jsonl", events[:500]),
        tmp_path / "out",
        tmp_path / "curve",
    )
    points = [
        {"key": "curve", "x": x, "label": y, "time": 1.7e9} for x, y in zip(*streams.points(250))
    ]
    arms = [{"key": "curve", "variant": "ab"[n % 2], "label": n % 3 == 0} for n in range(30)]
    jobs.run(
        test := tmp_path / "test", jobs.write(tmp_path / "arms.jsonl", arms), model={"kind": "ab"}
    )
    jobs.run(curve, jobs.write(tmp_path / "points.jsonl", points), model={"kind": "polynomial"})

    def query(expression):
        reply = fetch(f"http://127.0.0.1:{port}/api/v1/query?{urlencode({'query': expression})}")
        return reply and [float(row["value"][1]) for row in json.loads(reply)["data"]["result"]]

    follow = [*jobs.COMMAND, "run", source, "--out", out, "--follow", "--metrics-port", job_port]
    flags = f"--config.file={tmp_path}/prometheus.yml", f"--storage.tsdb.path={tmp_path}/tsdb"
    with ExitStack() as stack:
        stack.enter_context(running("prometheus", *flags, f"--web.listen-address=127.0.0.1:{port}"))
        stack.enter_context(running(*jobs.COMMAND, "exporter", curve, "--port", exporter_port))
        stack.enter_context(running(*jobs.COMMAND, "exporter", test, "--port", test_port))
        for count in 500, 900:
            with running(*follow):
                eventually(lambda n=count: query('bayes_stream_records_total{key="k0"}') == [n])
                assert query("bayes_stream_accuracy_ratio") == [accuracy_in(out)]
            jobs.append(source, jobs.lines_of(events[count:]))
        stack.enter_context(running(*follow))
        for target in targets:
            page = eventually(lambda target=target: fetch(f"http://{target}/metrics"))
            subprocess.run(["promtool", "check", "metrics"], input=page, check=True)
        for panel in json.loads((ROOT / "deploy/grafana/dashboard.json").read_text())["panels"]:
            for target in panel["targets"]:
                eventually(lambda target=target: query(target["expr"].replace("$key", ".*")), 30)
        eventually(
            lambda: (
                query("up") == [1, 1, 1]
                and query(f"bayes_stream_class_labels_total{{class={json.dumps(AWKWARD)}}}")
            )
        )
