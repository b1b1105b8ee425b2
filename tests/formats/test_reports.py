import io

import fastavro
import numpy as np
import pytest

import bayes_stream as bs
from bayes_stream.formats import avro, schemas
from bayes_stream.formats.reports import Reports
from bayes_stream.formats.skimming import skim
from tests import streams
from tests.learners import Driver

CONTAINER = avro.Container(schemas.REPORT, "deflate")


@pytest.fixture(scope="module")
def reports():
    """With and without classes, rejects, drift, times and a posterior, under awkward keys."""
    events = streams.events(3000)
    events[1500:] = [event | {"label": "other", "time": n} for n, event in enumerate(events[1500:])]
    few = [event | {"key": f"\0é{n % 70}"} for n, event in enumerate(events[:200])]
    driver = Driver(bs.AutoNB()).feed(*events, {"key": "k0"}).feed(*few)
    learners = bs.HypothesisPosterior({"m": bs.MultinomialNB(), "b": bs.BernoulliNB()})
    parts = driver.out.reports + Driver(learners).feed(*events[:150]).out.reports
    return Reports.joined([*parts, Reports.blank(["gone"], dropped=True)])


def test_our_encoding_is_fastavros(reports):
    ours = fastavro.reader(io.BytesIO(b"".join([CONTAINER.header, *reports.to_avro()])))
    theirs = fastavro.reader(io.BytesIO(CONTAINER.header + CONTAINER.encode(reports.rows())))
    assert repr(rows := list(ours)) == repr(list(theirs))
    assert all(
        any(row[name] for row in rows) for name in ("drift", "rejects", "classes", "leading")
    )


@pytest.mark.parametrize("codec", ["deflate", "null"])
def test_skimming_reads_what_fastavro_wrote(reports, codec):
    container, rows = avro.Container(schemas.REPORT, codec), list(reports.rows())
    (found,) = skim(container.header + container.encode(rows), 0, "a file")
    assert found.keys == [row["key"].encode() for row in rows]
    for name in "events", "dropped", "recent_accuracy", "decided_after":
        np.testing.assert_array_equal(found[name], np.array([row[name] for row in rows], float))
    assert found["rejects"].tolist() == [sum(row["rejects"].values()) for row in rows]
    assert found["classes"].tolist() == [len(row["classes"]) for row in rows]
    assert repr([found.report(n) for n in range(len(rows))]) == repr(rows)


def test_damaged_reports_are_named_or_read_but_never_overrun(reports):
    container, rng, refused = avro.Container(schemas.REPORT), np.random.default_rng(0), 0
    whole = container.header + container.encode(reports.rows())
    for at in rng.integers(len(container.header), len(whole), 300).tolist():
        try:
            list(skim(whole[:at] + rng.bytes(4) + whole[at + 4 :], 0, "a file"))
        except ValueError as error:
            refused += "a file is damaged" in str(error)
    assert refused > 50
