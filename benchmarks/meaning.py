"""Vectors and tags. The encoder is slow, so its vectors are kept among temporary files."""

import gzip
import json
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.multiclass import OneVsRestClassifier

import bayes_stream as bs
from bayes_stream.features.encoder import encoder, pinned
from benchmarks.endurance import run
from benchmarks.quality import judged
from benchmarks.speed import RUNS, seconds
from tests import jobs

MODEL = "Xenova/all-MiniLM-L6-v2"
FIRSTS = 500, 5000, 10_000, 20_000


def _embedded(data, name):
    events, path = (
        data.events(name)[: None if name == "clinc150" else FIRSTS[-1]],
        Path(tempfile.gettempdir(), f"v_{name}.npy"),
    )
    if not path.exists():
        np.save(path, encoder(pinned(MODEL))([event["text"] for event in events]))
    return [e | {"x": {"text": e["text"], "v": v}} for e, v in zip(events, np.load(path))]


def _prequential(xs, ys):
    said = (model := bs.AutoNB()).step_many(xs, ys, [1.0] * len(ys))
    columns = np.array(list(map(model.classes_.index, ys)))
    accuracies = [judged(said.values[:count], columns[:count])[0] for count in FIRSTS]
    return *accuracies, judged(said.values, columns)[2]


def _refitted(vectors, ys):
    """Whether a logistic regression was right, if refitted each time the data has grown by 15%."""
    right, known = np.zeros(len(ys)), next(n for n in range(len(ys)) if len(set(ys[:n])) > 1)
    while known < len(ys):
        fresh = slice(known, int(known * 1.15) + 1)
        peer = LogisticRegression(alpha=1 / 30, tol=1e-3).fit(vectors[:known], ys[:known])
        right[fresh], known = peer.predict(vectors[fresh]) == ys[fresh], fresh.stop
    return right


def embeddings(data, scratch):
    """Accuracy on so many `FIRSTS`, and calibration error: AutoNB with words alone, with vectors
    too, and a logistic regression on the vectors. Then the share of speed kept."""
    for name in data.texts:
        events = [event for event in _embedded(data, name) if event["label"]]
        texts, xs, ys = ([event[part] for event in events] for part in ("text", "x", "label"))
        peer = _refitted(np.array([x["v"] for x in xs]), ys)
        timers = [
            lambda own=own, ys=ys: bs.AutoNB().predict_learn_many(own, ys) for own in (texts, xs)
        ]
        figures = (
            _prequential(texts, ys),
            _prequential(xs, ys),
            [peer[:n].mean() for n in FIRSTS],
        )
        words, both = map(median, zip(*(map(seconds, timers) for _ in range(RUNS))))
        cells = (", ".join(f"{value:.4f}" for value in each) for each in figures)
        yield name, *cells, f"{len(ys) / both:,.0f} a second, {words / both:.2f}"


def embedded_out_of_scope(data, scratch):
    """CLINC150's test rows: accuracy in scope, and the AUROC of `novelty` for the others."""
    events = _embedded(data, "clinc150")
    train = [(e["x"], e["label"]) for e in events if e["split"] == "train" and e["label"]]
    xs, ys = zip(*((e["x"], e["label"]) for e in events if e["split"] == "test"))
    (model := bs.AutoNB()).predict_learn_many(*zip(*train))
    said = model.step_many(xs, [None] * len(xs), [0.0] * len(xs))
    right = [model.classes_[best] == y for best, y in zip(said.values.argmax(axis=1), ys) if y]
    yield f"{np.mean(right):.4f}", f"{roc_auc_score([y is None for y in ys], said.novelty):.4f}"


def embedding_job(data, scratch):
    """The whole process of `run --embed` on Banking77, against the encoder alone."""
    events = data.events("banking77")
    run(jobs.write(scratch / "few.jsonl", events[:200]), scratch / "warm", "--embed", MODEL)
    alone = seconds(partial(encoder(pinned(MODEL)), [event["text"] for event in events]))
    job, _ = run(jobs.write(scratch / "in.jsonl", events), scratch / "out", "--embed", MODEL)
    yield (
        f"encoder {len(events) / alone:,.0f}",
        f"job {len(events) / job:,.0f}",
        f"{alone / job:.2f}",
    )


def tags(data, scratch):
    """GoEmotions, learnt from `train` and scored on `test`: micro and macro F1, and seconds."""
    with gzip.open(data.path("goemotions"), "rt") as file:
        events = list(map(json.loads, file))
    train, test = ([e for e in events if e["split"] == split] for split in ("train", "test"))
    names, texts = sorted({tag for e in events for tag in e["tags"]}), [e["text"] for e in test]
    known, truth = ([[n in e["tags"] for n in names] for e in some] for some in (train, test))

    def row(what, decided, began):
        f1s = (f1_score(truth, decided, average=kind) for kind in ("micro", "macro"))
        return what, *(f"{f1:.4f}" for f1 in f1s), f"{time.perf_counter() - began:.1f} s"

    bs.MultiLabelNB().learn_one("so that compiling is not timed", ["a"])
    for order, some in ("ours", train), ("ours, sorted", sorted(train, key=lambda e: e["tags"])):
        model, began = bs.MultiLabelNB(), time.perf_counter()
        model.predict_learn_many([e["text"] for e in some], [e["tags"] for e in some])
        decided = model.step_many(texts, [None] * len(test), [0.0] * len(test)).decided
        yield row(order, decided[:, list(map(model.classes_.index, names))], began)
    learnt, began, chances = [e["text"] for e in train], time.perf_counter(), []
    for column in zip(*known):
        (model := bs.AutoNB()).predict_learn_many(learnt, column)
        chances.append(model.predict_learn_many(texts)[:, model.classes_.index(True)])
    yield row("an AutoNB for each tag, at 0.25", np.transpose(chances) > 0.25, began)
    words, began = TfidfVectorizer(), time.perf_counter()
    peer = OneVsRestClassifier(LogisticRegression(alpha=1 / 3, max_iter=300)).fit(
        words.fit_transform(learnt), known
    )
    yield row(
        "TF-IDF and logistic regression, at 0.25",
        peer.predict_proba(words.transform(texts)) > 0.25,
        began,
    )
