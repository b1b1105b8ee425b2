import csv
import json
import os
import socket

import pytest
from openapi_spec_validator import validate

import bayes_stream as bs
from tests import jobs, streams
from tests.server.kills import survive
from tests.servers import Client, serving

EVENTS = streams.events(1200, keys=2)
SECRET = "Zebediah Quux lives at Xanadu Terrace"


def unlabelled(event):
    return {name: value for name, value in event.items() if name != "label"}


def test_the_whole_loop(tmp_path):
    out, history = tmp_path / "out", jobs.write(tmp_path / "history.jsonl", EVENTS[:1000])
    jobs.cli("run", history, "--out", out, "--keep", "text")
    held_out = jobs.write(tmp_path / "held_out.jsonl", EVENTS[1000:])
    accuracy = json.loads(jobs.cli("evaluate", out, held_out, "--json").stdout)["accuracy"]

    with serving("run", "--out", out, "--min-confidence", 0.9, "--serve") as desk:
        answers = desk.ok("/predict", list(map(unlabelled, EVENTS[1000:])))
        right = [a["prediction"] == e["label"] for a, e in zip(answers, EVENTS[1000:])]
        assert sum(right) / len(right) == accuracy > 0.7
        assert [a["needs_review"] for a in answers] == [a["confidence"] < 0.9 for a in answers]

        ticket, probe = {"id": "T1", "key": "k0", "text": SECRET}, {"key": "k0", "text": "xanadu"}
        before = desk.ok("/predict", probe)["probabilities"]
        answers.append(desk.ok("/predict", ticket))
        desk.ok("/label", {"id": "T1", "key": "k0", "label": "c1"})
        assert desk.ok("/predict", probe)["probabilities"]["c1"] > before["c1"] + 0.1
        desk.ok("/label", {"id": "T1", "key": "k0", "label": None})
        assert desk.ok("/predict", probe)["probabilities"] == pytest.approx(before, abs=0.02)
        labels = [{"id": f"r{n}", "key": EVENTS[n]["key"]} for n in (0, 1, 1000)]
        desk.ok("/label", [each | {"label": y} for each, y in zip(labels, ("new", None, "c2"))])

        desk.ok("/label", {"id": "T1", "key": "k0", "label": "c1"})
        assert desk.send("/predict", ticket | {"time": "never"})[0] == 422
        jobs.eventually(lambda: jobs.rows(out / "rejected"))
        assert b"zebediah" in jobs.everything_in(out)
        jobs.cli("forget", out, "--id", "T1")
        assert b"zebediah" not in jobs.everything_in(out)
        assert 'bayes_stream_corrections_total{key="k0"} 2.0' in desk.ok("/metrics")

    written = {row["id"]: row for row in map(json.loads, jobs.cli("cat", out).stdout.splitlines())}
    assert [written.get(answer["id"]) for answer in answers] == [*answers[:-1], None]
    jobs.cli("export", out, "--to", table := tmp_path / "all.csv")
    with open(table, encoding="utf-8-sig") as file:
        exported = {row["id"]: (row["label"], row["text"]) for row in csv.DictReader(file)}
    for n, label in (0, "new"), (1, ""), (2, EVENTS[2]["label"]), (1000, "c2"), (1001, ""):
        assert exported[f"r{n}"] == (label, EVENTS[n]["text"])


def test_what_was_acknowledged_survives_kills(tmp_path):
    assert survive(tmp_path / "out", streams.events(30_000, keys=3), kills=3)


def test_records_on_pages_can_be_labelled_and_forgotten_after_a_kill(tmp_path):
    run = "run", "--out", tmp_path, "--model", "multinomial", "--serve"
    events = [
        {"id": e["id"], "text": f"{e['text']} " * 100, "label": e["label"]}
        for e in streams.events(1000)
    ]
    events[0]["text"] = SECRET
    with serving(*run, stop=False) as desk:
        for start in range(0, 1000, 100):
            desk.ok("/predict", list(map(unlabelled, events[start : start + 100])))
    with serving(*run) as desk:
        desk.ok("/label", [{"id": e["id"], "label": e["label"]} for e in events[::-7] + events[:1]])
        jobs.cli("forget", tmp_path, "--id", events[0]["id"])
    expected, served = bs.MultinomialNB(), bs.Served(tmp_path)
    for event in events[::-7]:
        expected.learn_one(event["text"], event["label"])
    assert served.learner("").recall.is_paged
    assert served.model().counts() == expected.counts()
    assert b"zebediah" not in jobs.everything_in(tmp_path)


def test_answers_are_those_of_a_plain_loop_beside_a_followed_file(tmp_path):
    out, file = tmp_path / "out", jobs.write(tmp_path / "in.jsonl", EVENTS[:100])
    flags = "--model", "multinomial", "--follow", "--serve"
    with serving("run", file, "--out", out, *flags) as desk:
        jobs.eventually(lambda: len(jobs.predictions(out)) == 100)
        for event in EVENTS[100:150]:
            desk.ok("/predict", event)
        jobs.append(file, jobs.lines_of(EVENTS[150:200]))
        jobs.eventually(lambda: len(jobs.predictions(out)) == 200)
        desk.ok("/predict", EVENTS[200:250])
    expected = jobs.plain_loop(bs.MultinomialNB(), EVENTS[:250])
    assert {row["id"]: row["probabilities"] for row in jobs.predictions(out)} == expected
    assert not jobs.run(out, file).read


def test_serve_and_served_follow_commits(tmp_path):
    out, file = tmp_path / "out", jobs.write(tmp_path / "in.jsonl", EVENTS[:10])
    jobs.run(out, file)
    served, probe = bs.Served(out), {"key": "k0", "text": "w1 w2"}
    with serving("serve", out, "--port") as server:
        for start, stop in (10, 20), (20, 30), (30, 1200):
            jobs.append(file, jobs.lines_of(EVENTS[start:stop]))
            jobs.run(out, file)
            (expected,) = bs.Served(out).predict([probe])
            assert expected["learned"] == stop // 2
            jobs.eventually(lambda expected=expected: server.ok("/predict", probe) == expected, 5)
            jobs.eventually(lambda expected=expected: served.predict([probe]) == [expected], 5)
        assert server.send("/label", {"id": 1, "label": "a"})[0] == 405
        assert server.send("/predict", {"key": "other", "text": "a"})[0] == 422
    assert len(jobs.predictions(out)) == 1200


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    with serving("run", "--out", tmp_path_factory.mktemp("job"), "--serve") as client:
        client.ok("/predict", [{"text": "late", "label": "a"}, {"text": "paid", "label": "b"}])
        yield client


def test_a_record_that_comes_again_gets_the_same_answer(desk):
    first = desk.ok("/predict", {"text": "late again"})
    desk.ok("/predict", {"text": "late again", "label": "b"})
    again = desk.ok("/predict", {"text": "late again", "id": first["id"]})
    assert (again["sequence"], again["confidence"]) == (None, first["confidence"])
    assert again["probabilities"] == pytest.approx(first["probabilities"])


@pytest.mark.parametrize(
    ("path", "body", "headers", "status", "cause"),
    [
        ("/predict", b"{", {}, 400, "not JSON"),
        ("/predict", b'{"text": "\xe9"}', {}, 400, "UTF-8"),
        ("/predict", b"[" * 200_000, {}, 400, "not JSON"),
        ("/predict", b'"late"', {}, 400, "JSON object"),
        ("/predict", [{"text": "a"}] * 1001, {}, 413, "1,000"),
        ("/predict", {"body": "late"}, {}, 422, "'body'"),
        ("/label", {"label": "a"}, {}, 422, "'id'"),
        ("/label", {"id": "unknown", "label": None}, {}, 422, "no record has its id"),
        ("/predict", {"text": "a"}, {"Origin": "http://a.example"}, 403, "web pages"),
        ("/metrics", None, {"Host": "a.example"}, 403, "web pages"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_refusals_name_their_cause(desk, path, body, headers, status, cause):
    given, reply = Client(desk.port).send(path, body, **headers)
    assert given == status
    assert cause in reply["error"]


def test_a_large_body_is_refused_before_it_is_sent(desk):
    with socket.create_connection(("127.0.0.1", desk.port)) as connection:
        connection.sendall(b"POST /predict HTTP/1.0\r\nContent-Length: 5000000\r\n\r\n")
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_one_bad_record_spoils_no_other_in_its_list(desk):
    good, bad = Client(desk.port).ok("/predict", [{"text": "paid"}, 7])
    assert good["prediction"]
    assert bad["code"] == "malformed"


def test_its_description_is_valid_and_has_every_field(desk):
    validate(described := Client(desk.port).ok("/openapi.json"))
    fields = described["components"]["schemas"]["Prediction"]["properties"]
    assert Client(desk.port).ok("/predict", {"text": "paid"}).keys() <= fields.keys()


def test_any_other_address_needs_a_token(tmp_path):
    flags = "--out", tmp_path, "--serve", jobs.free_port(), "--serve-host", "0.0.0.0"
    assert "BAYES_STREAM_TOKEN" in jobs.cli("run", *flags, status=1).stderr
    with_token = os.environ | {"BAYES_STREAM_TOKEN": (token := "s" * 20)}
    with serving("run", "--out", tmp_path, "--serve", env=with_token) as desk:
        for given, status in ("", 401), ("Bearer wrong", 401), (f"Bearer {token}", 200):
            assert desk.send("/predict", {"text": "a"}, Authorization=given)[0] == status
    assert token.encode() not in jobs.everything_in(tmp_path)


def test_a_job_with_its_own_names_and_keys_is_the_same_after_an_early_kill(tmp_path):
    run = "run", "--out", tmp_path, "--id", "meta.id", "--label", "queue", "--serve"
    with serving(*run, stop=False) as desk:
        desk.ok("/predict", [{"key": "shop", "meta": {"id": n}, "text": "late"} for n in range(3)])
    with serving(*run) as desk:
        assert desk.send("/predict", {"text": "late"})[1]["code"] == "no_key"
        desk.ok("/label", {"key": "shop", "meta": {"id": 0}, "queue": "post"})
        desk.ok("/label", {"key": "shop", "id": 1, "label": "post"})
        noted = {"key": "shop", "meta": {"id": 2}, "queue": "post", "by": "desk"}
        assert desk.ok("/predict", noted) == {"accepted": True}
    assert bs.Served(tmp_path).model("shop").class_counts == {"post": 3}
