"""Seeded, made-up streams for the tests."""

import numpy as np


def documents(count, classes=4, vocabulary=300, length=12, seed=0):
    """Texts whose words follow a Zipf law that each class bends its own way."""
    rng = np.random.default_rng(seed)
    chances = rng.gamma(0.6, size=(classes, vocabulary)) / np.arange(1, vocabulary + 1)
    ladders = np.cumsum(chances / chances.sum(axis=1, keepdims=True), axis=1)
    labels = rng.integers(classes, size=count)
    words = [np.searchsorted(ladders[c], rng.random(rng.integers(1, 2 * length))) for c in labels]
    return [" ".join(f"w{word}" for word in text) for text in words], [f"c{c}" for c in labels]


def table(count, seed=0):
    """Records with a text, two categories and two numbers, some of them missing."""
    rng = np.random.default_rng(seed)
    texts, labels = documents(count, classes=3, length=4, seed=seed)
    records = []
    for text, label in zip(texts, labels):
        shift = int(label[1])
        record = {
            "text": text,
            "colour": "rgby"[rng.binomial(3, 0.2 + 0.25 * shift)],
            "member": bool(rng.random() < 0.3 + 0.2 * shift),
            "height": float(rng.normal(shift, 1)),
            "spend": float(rng.normal(100 - 20 * shift, 30)),
        }
        records.append({name: value for name, value in record.items() if rng.random() > 0.1})
    return records, labels


def in_class_order(xs, ys, runs_of=None):
    """Sorted by class, or within each stretch that holds such a run of each."""
    stretch = runs_of * len(set(ys)) if runs_of else len(ys)
    order = sorted(range(len(ys)), key=lambda n: (n // stretch, ys[n]))
    return [xs[n] for n in order], [ys[n] for n in order]


def only(records, *names):
    return [{name: record[name] for name in names if name in record} for record in records]


def points(count, seed=0):
    rng = np.random.default_rng(seed)
    xs = rng.uniform(-2, 2, count)
    return xs.tolist(), (1 - xs + 0.5 * xs**2 + rng.normal(0, 0.3, count)).tolist()


def events(count, keys=1, **options):
    """Labelled documents as a job receives them."""
    texts, labels = documents(count, **options)
    return [
        {"id": f"r{n}", "key": f"k{n * 7 % keys}", "text": text, "label": label}
        for n, (text, label) in enumerate(zip(texts, labels))
    ]


def vectors(count, classes=5, width=24, seed=0):
    """Gaussian classes that share a covariance, with most of the noise in a few directions."""
    rng = np.random.default_rng(seed)
    means, labels = rng.normal(0, 0.5, (classes, width)), rng.integers(classes, size=count)
    noise = rng.normal(size=(count, width)) + rng.normal(size=(count, 3)) @ rng.normal(
        0, 2, (3, width)
    )
    return [{"v": row} for row in (means[labels] + noise).astype("f4")], [f"c{c}" for c in labels]


def tagged(count, tags=6, seed=0):
    """Texts with none to several tags, each of which brings some of its own words."""
    rng, texts, lists = np.random.default_rng(seed), [], []
    for _ in range(count):
        own = np.flatnonzero(rng.random(tags) < np.linspace(0.5, 0.1, tags)).tolist()
        words = [f"w{word}" for word in rng.integers(200, size=5)]
        words += [f"t{(tag + (rng.random() < 0.1)) % tags}x{rng.integers(15)}" for tag in own * 2]
        texts.append(" ".join(rng.permutation(words)))
        lists.append([f"t{tag}" for tag in own])
    return texts, lists
