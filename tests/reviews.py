"""A desk where people label only what they are sent, and labels that are put right."""

import random
from itertools import batched

import bayes_stream as bs
from tests.learners import Driver


def reviewed(events, history, delay=100, model=None, **policy):
    """After some labelled `history`. Returns the driver, and whether each answer was right."""
    driver = Driver(model or bs.AutoNB(), **policy).feed(*events[:history])
    truth, labels = {event["id"]: event["label"] for event in events}, []
    for some in batched(events[history:], delay, strict=False):
        written = len(driver.out.predictions)
        driver.feed(*({"id": event["id"], "text": event["text"]} for event in some), *labels)
        rows = [row for table in driver.out.predictions[written:] for row in table.rows()]
        labels = [{"id": r["id"], "label": truth[r["id"]]} for r in rows if r["needs_review"]]
    rows = driver.feed(*labels).predictions
    return driver, [row["prediction"] == truth[row["id"]] for row in rows if row["prediction"]]


def mistakes(pairs, count):
    """By kind: the wrong labels, by their records' places."""
    names, rng = sorted({y for _, y in pairs}), random.Random(0)
    places = {
        "last": range(len(pairs) - count, len(pairs)),
        "middle": range(len(pairs) // 2, len(pairs) // 2 + count),
        "scattered": rng.sample(range(len(pairs)), count),
    }
    for where, chosen in places.items():
        yield (
            f"{where}, any",
            {n: rng.choice([y for y in names if y != pairs[n][1]]) for n in chosen},
        )
        yield f"{where}, one", {n: names[0] for n in chosen if pairs[n][1] != names[0]}


def corrected(pairs, wrong):
    """A model that learnt the wrong labels, and then had them corrected."""
    model, (xs, ys) = bs.AutoNB(), zip(*pairs)
    model.predict_learn_many(xs, [wrong.get(n, y) for n, y in enumerate(ys)])
    for n, label in wrong.items():
        model.unlearn_one(xs[n], label)
        model.learn_one(xs[n], ys[n])
    return model


def accuracy_and_coverage(model, pairs):
    chances = model.predict_learn_many([x for x, _ in pairs])
    right = [model.classes_[best] == y for best, (_, y) in zip(chances.argmax(axis=1), pairs)]
    return sum(right) / len(pairs), (chances.max(axis=1) >= 0.95).mean()
