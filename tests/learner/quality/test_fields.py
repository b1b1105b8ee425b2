import pytest

import bayes_stream as bs
from tests import streams
from tests.learners import Driver

RECORDS, LABELS = streams.table(2400)
RECORDS = streams.only(RECORDS, "colour", "member", "height", "spend")


@pytest.mark.parametrize(
    ("fault", "named"),
    [
        (lambda x: x, []),
        (lambda x: x | {"height": x.get("height") and x["height"] * 12}, ["height"]),
        (lambda x: x | {"colour": ""}, ["colour"]),
        (lambda x: x | {"colour": "unknown colour"}, ["colour"]),
    ],
    ids=["steady", "other units", "blank", "one value"],
)
def test_an_alarm_names_the_field_that_changed(fault, named):
    events = [x | {"label": y} for x, y in zip(RECORDS, LABELS)]
    driver = Driver(bs.AutoNB()).feed(*events[:1500]).restart().feed(*map(fault, events[1500:]))
    assert [change["field"] for change in driver.drift if change["signal"] == "field"] == named
