"""On an S3 server of the test's own. Needs the `aws` extra and the `s3` group."""

import json
import time

import apache_beam as beam
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.testing import test_stream

import bayes_stream as bs
from bayes_stream.beam import PredictAndLearn, WritePredictions, WriteReports
from bayes_stream.formats import avro, latest, schemas, storage
from bayes_stream.formats.reports import Reports
from bayes_stream.job import results
from bayes_stream.monitoring.exporter import ReportCollector
from tests import jobs, streams
from tests.extras import stores
from tests.monitoring.test_exporter import scrape

EVENTS = streams.events(60, keys=2)


@pytest.fixture
def store(dummy_keys):
    with stores.s3("jobs") as (options, requests):
        storage.configure(options)
        yield options, requests


def test_every_command_takes_the_endpoint(store, tmp_path):
    source, out, (options, _) = jobs.write(tmp_path / "a.jsonl", EVENTS), "s3://jobs/cli", store
    storage.write("s3://jobs/in/part-0", source.read_bytes())
    (config := tmp_path / "job.toml").write_text("shards = 1")
    jobs.cli(
        "run",
        "s3://jobs/in",
        "--out",
        out,
        "--config",
        config,
        "--",
        "--runner=FnApiRunner",
        *options,
    )
    assert len(jobs.cli("cat", out, *options).stdout.splitlines()) == 60
    shown = jobs.cli("show", out, "--json", "--", *options).stdout.splitlines()
    assert [json.loads(line)["records"] for line in shown] == [30, 30]


def test_many_bundles_make_one_file(store):
    stream = test_stream.TestStream()
    for event in EVENTS:
        stream.add_elements([event])
    with beam.Pipeline("BundleBasedDirectRunner", PipelineOptions(["--streaming", *store[0]])) as p:
        result = p | stream.advance_watermark_to_infinity() | PredictAndLearn(bs.MultinomialNB())
        _ = result.predictions | WritePredictions("s3://jobs/few/predictions")
        _ = result.reports | WriteReports("s3://jobs/few/reports")
    assert len(store[1]) < 25
    assert len(storage.files_in("s3://jobs/few/predictions")) == 1
    assert sorted(row["id"] for row in results.rows_at("s3://jobs/few")) == sorted(
        e["id"] for e in EVENTS
    )


def test_the_exporters_cost_does_not_grow_with_the_jobs_age(store):
    container, folder = avro.Container(schemas.REPORT), "s3://jobs/old/reports"

    def report(key, count, days_ago):
        name = f"part-{int((time.time() - 86_400 * days_ago) * 1e6)}-0.avro"
        row = next(Reports.blank([key]).rows()) | {"events": count, "records": count}
        storage.write(f"{folder}/{name}", container.header, container.encode([row]))

    report("idle", 7, 400)
    for day in range(5):
        report("busy", day, 5 - day)
    latest.summarise(folder)
    report("busy", 50, 0)
    store[1].clear()
    collector = ReportCollector("s3://jobs/old")
    assert scrape(collector, "records_total") == {("idle",): 7, ("busy",): 50}
    report("busy", 60, 0)
    assert scrape(collector, "records_total")["busy",] == 60
    assert len({uri for method, uri in store[1] if method == "GET" and "list" not in uri}) == 3
    assert all("part-" in uri for _, uri in store[1] if "list" in uri)
