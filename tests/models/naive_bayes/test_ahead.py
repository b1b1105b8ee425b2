"""Texts that are read on a second core give just what they do on one."""

import os

import numpy as np
import pytest

import bayes_stream as bs
from bayes_stream.models.naive_bayes import ahead
from tests import streams

MODELS = {
    "multinomial": bs.MultinomialNB(pairs=True),
    "bernoulli, evicting": bs.BernoulliNB(max_words=100),
    "auto": bs.AutoNB(),
    "auto, evicting": bs.AutoNB(max_words=300, sample_size=50),
}


def awkward_stream():
    """With labels that change their meaning, and texts that are blank or too wordy for the room."""
    texts, labels = streams.documents(4000)
    texts[5], texts[700], texts[2000] = "", "?!", "a b 東京 " * 3000
    swapped = dict(zip(names := sorted(set(labels)), names[1:] + names[:1]))
    labels[500:] = map(swapped.get, labels[500:])
    return texts, [None if index % 7 == 0 else label for index, label in enumerate(labels)]


@pytest.mark.parametrize("cores", [1, 2])
@pytest.mark.parametrize("prototype", MODELS.values(), ids=MODELS)
def test_many_texts_give_what_a_few_at_a_time_do(prototype, cores, monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: cores)
    monkeypatch.setattr(ahead, "_CHARACTERS_AT_ONCE", 20_000)
    (texts, labels), whole, parts = awkward_stream(), prototype.fresh(), prototype.fresh()
    said = whole.predict_learn_many(texts, labels)
    for start in range(0, len(texts), 250):
        rows = parts.predict_learn_many(texts[start : start + 250], labels[start : start + 250])
        assert np.array_equal(said[start : start + 250], rows)
    assert whole.to_bytes() == parts.to_bytes()
