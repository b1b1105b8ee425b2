import json
import random
import signal
import subprocess
import sys
import time

import pytest

from bayes_stream.learner.serving import Served
from tests import jobs, streams
from tests.jobs import cli, eventually
from tests.models.naive_bayes.test_variants import FIELDS, WEATHER


def json_lines(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_help_and_the_library_load_no_more_than_they_need():
    script = """if True:
        import sys, bayes_stream.cli
        assert "numba" not in sys.modules
        from bayes_stream import *
        assert "apache_beam" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(("alpha", "chance"), [(0, 0.795417349), (1, 0.720066651)])
def test_the_weather_from_standard_input(alpha, chance, tmp_path):
    table = "\n".join(map(",".join, [(*FIELDS, "play"), *WEATHER[:-1], (*WEATHER[-1][:-1], "No")]))
    cli(
        "run",
        "-",
        "--label",
        "play",
        "--model",
        "categorical",
        "--alpha",
        alpha,
        "--out",
        tmp_path,
        input=table,
    )
    query = "Outlook,Temperature,Humidity,Windy\nsunny,cool,high,TRUE\n"
    (row,) = json_lines(cli("predict", tmp_path, "--explain", input=query))
    assert row["probabilities"] == pytest.approx({"no": chance, "yes": 1 - chance}, abs=1e-9)
    assert next(iter(row["explanation"])).startswith(("outlook=sunny", "humidity=high"))


def test_the_tickets_sample(tmp_path):
    assert (
        "272 records predicted"
        in cli("run", "pipeline/samples/tickets.jsonl", "--out", tmp_path).stdout
    )
    assert len(json_lines(cli("cat", tmp_path))) == 272
    shop, notes = json_lines(cli("show", tmp_path, "--json"))
    assert min(report["accuracy"] - report["majority_accuracy"] for report in (shop, notes)) > 0.3
    assert "parcel" in shop["keywords"]["delivery"]
    (row,) = json_lines(cli("predict", tmp_path, "--say", "Where is my parcel?", "--for", "shop"))
    assert row["prediction"] == "delivery"
    assert "name a key" in cli("predict", tmp_path, "--say", "Hello", status=1).stderr


def test_the_hypothesis_samples(tmp_path):
    for name in "curves", "conversions":
        cli(
            "run",
            f"pipeline/samples/{name}.csv",
            "--config",
            f"pipeline/{name}.toml",
            "--out",
            tmp_path / name,
        )
    third = jobs.predictions(tmp_path / "curves")[2]
    assert (third["leading"], third["posterior"]["square"] > 0.999) == ("square", True)
    reports = json_lines(cli("show", tmp_path / "conversions", "--json"))
    assert {report["key"]: report["leading"] for report in reports} == {"A": "5%", "B": "10%"}
    assert "--allow-imports" in cli("predict", tmp_path / "curves", "--say", "2", status=1).stderr
    (row,) = json_lines(cli("predict", tmp_path / "curves", "--say", "2", "--allow-imports"))
    assert (row["mean"], row["stddev"]) == pytest.approx((4, 0.3))


def test_exit_statuses(tmp_path):
    (bad := tmp_path / "bad.jsonl").write_text("{oops\n")
    assert (
        "every record was rejected" in cli("run", bad, "--out", tmp_path / "out", status=1).stderr
    )
    assert (
        "no input file" in cli("run", tmp_path / "none", "--out", tmp_path / "out", status=1).stderr
    )
    assert (
        "choose from" in cli("run", bad, "--out", tmp_path / "out", "--model", "x", status=2).stderr
    )
    assert "--out" in cli("run", bad, status=2).stderr


def test_users_text_stays_text_in_a_terminal(tmp_path):
    name = "[red]\x1b[2J\x9b"
    jobs.run(
        tmp_path / "out",
        jobs.write(tmp_path / "in.jsonl", [{"key": name, "text": "x", "label": name}]),
    )
    assert r"[red]\x1b[2J\x9b" in cli("show", tmp_path / "out").stdout
    listed = cli("cat", tmp_path / "out")
    assert (listed.stdout.strip().isprintable(), json_lines(listed)[0]["key"]) == (True, name)


def test_following_commits_as_lines_come_and_stops_cleanly(tmp_path):
    source, out, events = tmp_path / "in.jsonl", tmp_path / "out", streams.events(20)
    with subprocess.Popen([*jobs.COMMAND, "run", source, "--out", out, "--follow"]) as job:
        try:
            for count in 10, 20:
                jobs.append(source, jobs.lines_of(events[count - 10 : count]))
                eventually(lambda count=count: len(jobs.predictions(out)) == count)
        finally:
            job.send_signal(signal.SIGTERM)
    assert job.returncode == 0


def test_kills_at_random_moments_change_nothing(tmp_path):
    events = [
        {name: e[name] for name in ("key", "text", "label")} for e in streams.events(3000, keys=3)
    ]
    source, out, rng = jobs.write(tmp_path / "in.jsonl", events), tmp_path / "out", random.Random(0)
    jobs.run(tmp_path / "whole", source)
    for _ in range(4):
        before = len(jobs.predictions(out))
        with jobs.running(*jobs.COMMAND, "run", source, "--out", out, "--slice", 50):
            eventually(lambda before=before: len(jobs.predictions(out)) > before)
            time.sleep(rng.uniform(0, 0.2))
    assert jobs.run(out, source).read > 0
    assert jobs.predictions(out) == jobs.predictions(tmp_path / "whole")
    assert (
        Served(out).learner("k0").to_bytes() == Served(tmp_path / "whole").learner("k0").to_bytes()
    )


def test_predict_reads_numbers_as_the_job_was_told_to(tmp_path):
    (source := tmp_path / "in.csv").write_text(
        "price;label\n1;low\n2;low\n1.200;high\n1.300;high\n"
    )
    jobs.cli("run", source, "--out", tmp_path / "out", "--model", "gaussian", "--decimal", ",")
    (query := tmp_path / "query.csv").write_text("id;price\na;1.250\n")
    answers = jobs.cli("predict", tmp_path / "out", query, "--say", "1.250").stdout.splitlines()
    assert [json.loads(answer)["prediction"] for answer in answers] == ["high", "high"]


def test_the_summary_says_when_the_input_is_sorted(tmp_path):
    events = streams.events(400)
    for name, stream in ("mixed", events), ("sorted", sorted(events, key=lambda e: e["label"])):
        source, out = jobs.write(tmp_path / f"{name}.jsonl", stream), tmp_path / name
        for said in jobs.cli("run", source, "--out", out), jobs.cli("show", out):
            assert ("The input is sorted" in said.stdout) == (name == "sorted")
