"""A shuffled list of (record, label) pairs, in the awkward orders in which people bring them."""

import random
from collections import Counter, defaultdict

import numpy as np


def in_runs(pairs, length):
    by_class = defaultdict(list)
    for pair in pairs:
        by_class[pair[1]].append(pair)
    runs = [each[n : n + length] for each in by_class.values() for n in range(0, len(each), length)]
    return [pair for run in random.Random(1).sample(runs, len(runs)) for pair in run]


def reordered(pairs):
    counts = Counter(label for _, label in pairs)
    names, commonest = sorted(counts), counts.most_common(1)[0][0]
    return {
        "sorted": sorted(pairs, key=lambda pair: pair[1]),
        "runs of 5": in_runs(pairs, 5),
        "runs of 100": in_runs(pairs, 100),
        "four groups": sorted(pairs, key=lambda pair: names.index(pair[1]) % 4),
        "commonest last": sorted(pairs, key=lambda pair: pair[1] == commonest),
    }


def mislabelled(pairs):
    """The last twentieth of the labels are wrong, or a twentieth in the middle."""
    counts, rng, size = Counter(label for _, label in pairs), random.Random(1), len(pairs) // 20
    names, rarest = sorted(counts), counts.most_common()[-1][0]

    def burst(start, wrong):
        spoilt = [(x, wrong(y)) for x, y in pairs[start : start + size]]
        return pairs[:start] + spoilt + pairs[start + size :]

    end = len(pairs) - size
    return {
        "any other class": burst(end, lambda y: rng.choice([n for n in names if n != y])),
        "all one class": burst(end, lambda _: rarest),
        "the next class, midway": burst(end // 2, lambda y: names[names.index(y) - 1]),
    }


def held_out(model, pairs, test):
    """After learning the pairs: whether each answer on the test is right, and its confidence."""
    model.predict_learn_many(*zip(*pairs))
    posteriors = model.predict_learn_many([x for x, _ in test])
    said = [model.classes_[column] for column in posteriors.argmax(axis=1)]
    return np.equal(said, [y for _, y in test]), posteriors.max(axis=1)
