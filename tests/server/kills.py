"""Clients that go on asking while their server is killed again and again."""

import http.client
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import bayes_stream as bs
from tests import jobs
from tests.servers import Client, serving


def _work(port, events, answers, labelled):
    """As a careful application does: whatever was not acknowledged is sent again."""
    with suppress(OSError, http.client.HTTPException), closing(Client(port)) as client:
        while events:
            id, key, text, label = map(events[-1].get, ("id", "key", "text", "label"))
            if id not in answers:
                answers[id] = client.ok("/predict", {"id": id, "key": key, "text": text})
            client.ok("/label", {"id": id, "key": key, "label": label})
            labelled.append(events.pop())


def survive(out, events, kills, clients=8):
    """Checks that all is on file once, as it was answered. Returns how many were labelled."""
    shares, answers, labelled = [events[n::clients] for n in range(clients)], {}, []
    run, rng = ("run", "--out", out, "--model", "multinomial", "--serve"), random.Random(0)
    for _ in range(kills):
        with ThreadPoolExecutor(clients) as pool, serving(*run, stop=False) as client:
            before = len(labelled)
            working = [pool.submit(_work, client.port, own, answers, labelled) for own in shares]
            jobs.eventually(lambda before=before: len(labelled) > before)
            time.sleep(rng.uniform(0, 1))
        for each in working:
            each.result()
    assert all(shares), "the clients ran out of work"
    with serving(*run) as client:
        for own in shares:
            _work(client.port, own[-1:], answers, labelled)
    written = {row["id"]: row for row in jobs.predictions(out)}
    assert len(written) == len(jobs.predictions(out)) == len(answers) == len(labelled)
    for id, answer in answers.items():
        if answer["sequence"] is None:  # its first answer was lost with the server
            assert answer["confidence"] == written[id]["confidence"]
        else:
            assert answer == written[id]
    served = bs.Served(out)
    learnt = {(k, y): n for k in served.keys for y, n in served.model(k).class_counts.items()}
    assert learnt == Counter((event["key"], event["label"]) for event in labelled)
    return len(labelled)
