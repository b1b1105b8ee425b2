from contextlib import closing

import pytest
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from bayes_stream.formats import avro, schemas, storage
from bayes_stream.formats.reports import Reports
from bayes_stream.job.local.loop import LocalJob
from bayes_stream.job.vitals import vitals
from bayes_stream.learner.events import DropKey
from bayes_stream.monitoring import metrics
from bayes_stream.monitoring.exporter import ReportCollector
from tests import jobs, streams
from tests.learners import Driver


def scrape(collector, name):
    collector.refresh()
    (registry := CollectorRegistry()).register(collector)
    families = text_string_to_metric_families(generate_latest(registry).decode())
    samples = [s for family in families for s in family.samples if s.name == metrics.PREFIX + name]
    found = {tuple(sample.labels.values()): sample.value for sample in samples}
    assert len(found) == len(samples)
    return found


def test_keys_and_classes_past_the_cap_are_summed(tmp_path):
    jobs.run(tmp_path / "out", jobs.write(tmp_path / "in.jsonl", streams.events(500, keys=5)))
    collector, rows = (
        ReportCollector(str(tmp_path / "out"), 2, 3),
        jobs.predictions(tmp_path / "out"),
    )
    assert scrape(collector, "records_total") == {("k0",): 100, ("k2",): 100, ("__other__",): 300}
    rest = [
        r["prediction"] == r["label"]
        for r in rows
        if r["key"] not in ("k0", "k2") and r["prediction"]
    ]
    assert scrape(collector, "accuracy_ratio")["__other__",] == pytest.approx(sum(rest) / len(rest))
    labels = {
        names: n for names, n in scrape(collector, "class_labels_total").items() if "k0" in names
    }
    assert (len(labels), sum(labels.values()), ("__other__", "k0") in labels) == (4, 99, True)
    with closing(LocalJob(str(tmp_path / "out"), {})) as job:
        job.drop("k0")
    assert sum(scrape(collector, "records_total").values()) == 500


def test_the_backlog_is_what_the_job_has_yet_to_read(tmp_path):
    jobs.run(out := tmp_path / "out", path := jobs.write(tmp_path / "in.jsonl", streams.events(50)))
    collector = ReportCollector(str(out), vitals=vitals)
    assert scrape(collector, "backlog_bytes") == {(): 0}
    jobs.append(path, more := jobs.lines_of(streams.events(5)))
    assert scrape(collector, "backlog_bytes") == {(): len(more)}


def test_the_rest_are_summed_as_they_come_and_go_and_no_counter_falls(tmp_path):
    collector, driver = ReportCollector(str(tmp_path), 0), Driver()
    header = avro.Container(schemas.REPORT, "deflate").header

    def after(*events):
        rows = Reports.joined(driver.feed(*events).out.reports).to_avro()
        storage.write(f"{tmp_path}/reports/all-{len(driver.log)}.avro", header, *rows)
        names = "records_total", "pending_records", "rejected_total", "keys"
        return [sum(scrape(collector, name).values()) for name in names]

    waiting = [event | {"label": None} for event in streams.events(90, keys=3)]
    assert after(*waiting, {"key": "k1"}) == [90, 90, 1, 3]
    assert after(DropKey("k1")) == [90, 60, 1, 2]
    assert after(*waiting[:2]) == [91, 61, 1, 3]


def test_a_key_that_moves_to_another_worker_keeps_one_series_that_does_not_fall(tmp_path):
    collector, container = ReportCollector(str(tmp_path)), avro.Container(schemas.REPORT)

    def report(worker, count, dropped=False):
        row = next(Reports.blank(["k"], dropped=dropped).rows()) | {
            "events": count,
            "records": count,
        }
        storage.write(
            f"{tmp_path}/reports/{worker}.avro", container.header, container.encode([row])
        )
        return scrape(collector, "records_total")

    assert [report("b", 9), report("a", 5), report("c", 12)] == [{("k",): n} for n in (9, 9, 12)]
    assert [report("d", 0, dropped=True), report("e", 1)] == [{}, {("k",): 1}]


def test_the_docs_list_every_metric():
    page = (jobs.ROOT / "docs/monitoring.md").read_text()
    assert [
        m.name
        for m in metrics.ALL
        if f"`{m.name.removeprefix('recent_')}`" not in page and f"`{m.name}`" not in page
    ] == []
