"""How good the answers are. Every record is predicted before it is learnt."""

import csv
import json
import math
import random
import re
from collections import Counter
from itertools import product

import numpy as np
from sklearn.metrics import roc_auc_score

import bayes_stream as bs
from bayes_stream.learner.quality.drift import MISS, ErrorWatch
from bayes_stream.models.base import ABSENT
from benchmarks import vowpal
from tests.learners import Driver


def judged(posteriors, columns, novelty=None):
    """Accuracy, log loss, and calibration error in 15 bins of the top class's probability."""
    confidence = posteriors.max(axis=1).clip(0)
    right = (posteriors.argmax(axis=1) == columns) & (confidence > 0)
    chances = posteriors[range(len(columns)), columns]
    if novelty is not None:
        chances = np.where(chances == ABSENT, novelty, chances)
    losses = -np.log(chances.clip(1e-15))
    gaps = np.bincount(np.minimum(confidence * 15, 14).astype(int), right - confidence)
    return right.mean(), losses.mean(), np.abs(gaps).sum() / len(right)


def _ours(xs, ys, model=None, skip=0):
    model = model or bs.AutoNB()
    said = model.step_many(xs, ys, [1.0] * len(ys))
    column = {name: n for n, name in enumerate(model.classes_)}
    columns = np.array([column[y] for y in ys[skip:]])
    return judged(said.values[skip:], columns, said.novelty[skip:])


def _vowpal(texts, labels, scratch):
    """The best accuracy and the best log loss of eight settings, each on our tokens."""
    words = (re.sub(r"[|:]", " ", " ".join(bs.tokenize(text))).split() for text in texts)
    numbers = vowpal.write_examples(scratch / "examples", words, labels)
    columns, found = np.array([numbers[label] - 1 for label in labels]), []
    for rate, pairs in product(("0.5", "1", "2", "4"), ((), ("--ngram", "2"))):
        vowpal.run(
            scratch / "examples", len(numbers), scratch / "out", "-b", "24", "-l", rate, *pairs
        )
        values = re.findall(r":(\S+)", (scratch / "out").read_text())
        found.append(judged(np.array(values, float).reshape(len(labels), -1), columns))
    accuracies, losses, _ = zip(*found)
    return max(accuracies), min(losses)


def _figures(values):
    return [f"{value:.4f}" for value in values]


def accuracy(data, scratch):
    """AutoNB's accuracy, log loss and calibration error; then, with the labels shuffled, its
    accuracy and the commonest class's share."""
    for name in data.texts + data.tables:
        xs, ys = data.pairs(name)
        shuffled = random.Random(0).sample(ys, len(ys))
        commonest = Counter(ys).most_common(1)[0][1] / len(ys)
        yield name, *_figures([*_ours(xs, ys), _ours(xs, shuffled)[0], commonest])
        if name == "elec2":
            yield f"{name}, time_series", *_figures(_ours(xs, ys, bs.AutoNB(time_series=True)))


def short_streams(data, scratch):
    """On the first 2,000 records, AutoNB and then a tuned Vowpal Wabbit: accuracy and log loss.
    Only Vowpal Wabbit is told the classes."""
    for name in data.texts:
        xs, ys = (part[:2000] for part in data.pairs(name))
        yield name, *_figures([*_ours(xs, ys)[:2], *_vowpal(xs, ys, scratch)])


def first_labels(data, scratch):
    """Of the answers at confidence 0.95 or more in 30 streams of 500 records: how many there
    were, and the share that were right."""
    for name in data.texts + data.tables:
        pairs, right = list(zip(*data.pairs(name))), []
        for seed in range(30):
            xs, ys = zip(*random.Random(seed).sample(pairs, 500))
            rows = (model := bs.AutoNB()).predict_learn_many(xs, ys)
            right += [model.classes_[p.argmax()] == y for p, y in zip(rows, ys) if p.max() >= 0.95]
        yield name, str(len(right)), f"{np.mean(right):.3f}" if right else "-"


def out_of_scope(data, scratch):
    """CLINC150, learnt from the labelled training rows. On the test rows: accuracy in scope, and
    the AUROC for out of scope of the chance of no known class, and of low confidence."""
    events = data.events("clinc150")
    train = [(e["text"], e["label"]) for e in events if e["split"] == "train" and e["label"]]
    texts, labels = zip(*((e["text"], e["label"]) for e in events if e["split"] == "test"))
    (model := bs.AutoNB()).predict_learn_many(*zip(*train))
    outside = [label is None for label in labels]
    right = [model.predict_one(text) == label for text, label in zip(texts, labels) if label]
    scores = list(map(model.novelty_one, texts)), -model.predict_learn_many(texts).max(axis=1)
    yield _figures([np.mean(right), *(roc_auc_score(outside, score) for score in scores)])


def permuted_labels(data, scratch):
    """Accuracy on the 5,000 records after all labels are permuted halfway, and a new model's."""
    for name in data.large:
        xs, ys = data.pairs(name)
        half, names = len(ys) // 2, sorted(set(ys))
        random.Random(0).shuffle(names)
        moved = dict(zip(names, names[1:] + names[:1]))
        xs, ys = xs[: half + 5000], ys[:half] + [moved[y] for y in ys[half : half + 5000]]
        yield name, *_figures([_ours(xs, ys, skip=half)[0], _ours(xs[half:], ys[half:])[0]])


def drift(data, scratch):
    """Alarms on shuffled streams, the accuracy estimated without labels, and delays to an alarm."""
    for name in data.texts:
        events = data.events(name)
        report = Driver(bs.AutoNB()).feed(*events).report
        shuffled = Driver(bs.AutoNB()).feed(*random.Random(0).sample(events, len(events)))
        estimate = (
            f"accuracy {report['accuracy']:.4f}, estimated {report['estimated_accuracy']:.4f}"
        )
        yield name, estimate, f"alarms: {report['alarms']}, shuffled: {shuffled.report['alarms']}"
    if len(data.large) > 1:
        after, before = data.large[:2]
        driver = Driver(bs.AutoNB()).feed(*(first := data.events(before)[:50_050]))
        driver.feed(*({"text": event["text"]} for event in data.events(after)[:1000]))
        alarms = [(d["sequence"] + 1 - len(first), d["signal"]) for d in driver.drift if d["alarm"]]
        yield (
            f"{before} to {after}, no labels",
            f"records to an alarm: {[a for a in alarms if a[0] > 0]}",
        )
    rng, delays = np.random.default_rng(0), []
    for steady in rng.integers(1000, 10_000, 500):
        misses = -(rng.random(steady + 2000) >= np.repeat([0.1, 0.3], [steady, 2000])).astype(int)
        delays.append(
            next(
                c.at + 1 - steady
                for c in ErrorWatch(0.002).watch(misses.astype(MISS).tobytes())
                if c.at >= steady
            )
        )
    yield "error rate 0.1 to 0.3", f"median labels to an alarm: {np.median(delays):.0f}"


def nist(data, scratch):
    """Correct digits in the worst coefficient, fed a point at a time under a flat prior."""
    for name, certified in json.loads((data.folder / "nist/certified.json").read_text()).items():
        model = bs.BayesianRegression(certified["degree"], prior_variance=math.inf)
        with open(data.folder / f"nist/{name}.csv") as file:
            for row in csv.DictReader(file):
                model.learn_one(float(row["x"]), float(row["y"]))
        error = np.abs(model.coefficients / certified["coefficients"] - 1).max()
        yield name, f"{-math.log10(max(error, 1e-16)):.1f}"


def cubics(data, scratch):
    """PolynomialPosterior on 100 cubics of 300 points, at scales from 1e-6 to 1e6."""
    rng, found, covered = np.random.default_rng(1), 0, []
    for _ in range(100):
        u, (x_unit, y_unit) = rng.uniform(-1, 1, 350), 10 ** rng.uniform(-6, 6, 2)
        curve = np.polyval([rng.choice([-1, 1]) * rng.uniform(0.5, 2), *rng.normal(size=3)], u)
        xs, ys = (u + rng.normal(0, 100)) * x_unit, (curve + rng.normal(0, 0.2, 350)) * y_unit
        (model := bs.PolynomialPosterior()).predict_learn_many(xs[:300], ys[:300])
        found += model.leading == 3
        covered += [
            a <= y <= b for (a, b), y in zip(map(model.predict_interval_one, xs[300:]), ys[300:])
        ]
    yield f"degree 3 leads in {found}", f"95% intervals hold {np.mean(covered):.1%}"
