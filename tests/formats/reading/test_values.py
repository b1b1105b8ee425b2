from datetime import UTC, date, datetime

import pytest

from bayes_stream.formats.reading.values import Conventions, from_micros, to_micros, to_number

UNKNOWN = Conventions()


@pytest.mark.parametrize(
    ("cell", "decimal", "number"),
    [
        *((" 1.5 ", None, 1.5), ("1,5", None, 1.5), ("0,439", None, 0.439), ("1e-3", ",", 0.001)),
        *(("1,234", ".", 1234), ("1,234", ",", 1.234), ("1.234", ",", 1234), ("1.5", ",", 1.5)),
        *(("1.234,5", None, 1234.5), ("1,234.5", None, 1234.5), ("1\u202f234,5", None, 1234.5)),
        *(
            ("$1,200.00", None, 1200),
            ("(3)", None, -3),
            ("−3", None, -3),
            ("12%", None, 0.12),
            ("３.５-", None, -3.5),
            ("#DIV/0!", None, None),
        ),
        *(("N/A", None, None), ("?", None, None), ("", None, None), ("NaN", None, None)),
    ],
)
def test_numbers(cell, decimal, number):
    assert to_number(cell, Conventions(decimal)) == number


@pytest.mark.parametrize(
    "cell", ["1,234", "inf", "1e999", "1,2,3", "twelve", 10**400, [1]], ids=range(7)
)
def test_what_is_not_plainly_a_number_is_refused(cell):
    with pytest.raises(ValueError, match=r"ambiguous|not a finite number"):
        to_number(cell, UNKNOWN)


@pytest.mark.parametrize(
    "value",
    [
        *("2024-03-25T00:00:00Z", "2024-03-25 01:00+01:00", "2024-03-25", "20240325", "2024/03/25"),
        *("25/03/2024", "3/25/2024 12:00 AM", "25.03.2024", "25 March 2024", "Mar 25, 2024"),
        *(
            "Mon, 25 Mar 2024 00:00:00 GMT",
            "2024-03-25 00:00:00 UTC",
            "1711324800",
            "1711324800000",
        ),
        *(1711324800, 1711324800.0, 1711324800 * 10**9, date(2024, 3, 25), datetime(2024, 3, 25)),
    ],
)
def test_times(value):
    assert from_micros(to_micros(value, UNKNOWN)) == datetime(2024, 3, 25, tzinfo=UTC)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("01/02/2024", "--day-first"),
        ("10:30", "no year"),
        ("2024-03-25 10:30 EST", "zone EST"),
        ("soon", "not a time"),
        (True, "not a time"),
    ],
)
def test_what_is_not_plainly_a_time_is_refused(value, cause):
    with pytest.raises(ValueError, match=cause):
        to_micros(value, UNKNOWN)


def test_other_cells_settle_what_is_ambiguous():
    assert UNKNOWN.completed_from(["1,234", "2,5", "01/02/2024", "13/02/2024"]) == Conventions(
        ",", True
    )
    assert UNKNOWN.completed_from(["1,234", "01/02/2024", "2024-02-13"]) == UNKNOWN
