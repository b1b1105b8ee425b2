"""The tickets that tests/cases holds in many forms, and what a job makes of them."""

import json

import bayes_stream as bs
from bayes_stream.cli import summary
from bayes_stream.learner.serving import Served
from tests import jobs

CASES = jobs.ROOT / "tests/cases"
TICKETS = json.loads((CASES / "array.json").read_text())


def said(progress):
    return "\n".join(summary.lines(progress, 1, "out"))


def as_csv(records, header=True):
    rows = [records[0]] * header + [record.values() for record in records]
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


def counts_of(records):
    model = bs.MultinomialNB()
    model.predict_learn_many(*zip(*((record["text"], record["label"]) for record in records)))
    return model.counts()


def learnt(out):
    return Served(out).model().counts()
