import io

import fastavro
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayes_stream as bs
from bayes_stream.formats import avro
from bayes_stream.formats.predictions import NO_TIME, Predictions, first_names, likeliest
from bayes_stream.formats.state import StateError
from tests.learners import Driver


def read_back(predictions):
    data = avro.Container(predictions.schema).header + b"".join(predictions.to_avro())
    return list(fastavro.reader(io.BytesIO(data)))


ROWS = st.tuples(
    st.none() | st.text(max_size=80),
    st.just(NO_TIME) | st.integers(-(10**16), 10**17),
    st.integers(0, 2**63 - 1),
    st.lists(st.just(-1.0) | st.floats(0, 1), min_size=3, max_size=3),
)


@given(st.lists(ROWS, min_size=1, max_size=6), st.integers(0, 4))
def test_fastavro_reads_what_our_encoder_writes(rows, top):
    ids, times, numbers, values = map(list, zip(*rows))
    names = ["a", "é" * 70, ""]
    chances = likeliest(names, np.array(values), top)
    columns = {"id": ids, "time": np.array(times), "key": ["k"] * len(ids), "label": ids}
    columns |= {
        "sequence": np.array(numbers),
        "learned": np.array(numbers),
        "probabilities": chances,
    }
    columns |= {"prediction": first_names(chances), "confidence": chances.values[:, 0].copy()}
    columns["novelty"] = chances.values[:, -1].copy()
    predictions = Predictions.joined([Predictions(columns, {}, np.array(times))] * 2)
    found = read_back(predictions)
    assert found == list(predictions.rows())
    for row, given_values in zip(found, values):
        ranked = sorted(zip(names, given_values), key=lambda pair: -pair[1])
        assert list(row["probabilities"].items()) == [p for p in ranked if p[1] >= 0][: top or 3]


def test_extreme_values_come_through_unchanged():
    model = bs.MultinomialNB(class_prior={"a": 1, "b": 1e-300})
    driver = Driver(model).feed(
        *({"id": 2**53 + n, "text": "", "label": y} for n, y in zip((3, 2, 1), "aba"))
    )
    last = read_back(driver.out.predictions[0])[-1]
    assert last["id"] == "9007199254740993"
    assert last["probabilities"]["b"] == pytest.approx(1e-300, rel=1e-9, abs=0)


def test_damaged_or_newer_state_is_refused():
    data = bs.AutoNB().to_bytes()
    for bad, cause in (
        (data[:-1], "damaged"),
        (b"\x80\x04", "not bayes"),
        (data[:4] + b"\x63" + data[5:], "newer"),
    ):
        with pytest.raises(StateError, match=cause):
            bs.load_model(bad)


def test_the_latest_attempt_wins():
    rows = [{"key": "k", "sequence": s, "attempt": a} for s, a in ((0, 1), (1, 1), (1, 2), (2, 2))]
    assert list(avro.latest_attempts(lambda: iter(rows))) == [rows[0], rows[2], rows[3]]
