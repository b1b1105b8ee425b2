"""Whether the order of the labels matters. Every figure is on records that were held out."""

import random

import numpy as np
from sklearn.datasets import load_iris

import bayes_stream as bs
from bayes_stream.learner.serving import Served
from tests import jobs
from tests.orders import held_out, in_runs, mislabelled, reordered


def order(data, scratch):
    """Four fifths of a set are learnt. Accuracy when shuffled; the points gained in each other
    order; and, at its lowest, the share right of the answers at confidence 0.95 or more."""
    for number, name in enumerate(data.texts + data.tables):
        pairs = list(zip(*data.pairs(name)))
        random.Random(0).shuffle(pairs)
        learnt, test = pairs[: len(pairs) * 4 // 5], pairs[len(pairs) * 4 // 5 :]
        orders = {"shuffled": learnt} | reordered(learnt) | mislabelled(learnt)
        if not number:
            yield "", *orders, "sure and right"
        found = [held_out(bs.AutoNB(), each, test) for each in orders.values()]
        first, *others = (right.mean() for right, _ in found)
        sure = [right[confidence >= 0.95] for right, confidence in found]
        worst, count = min(((each.mean(), len(each)) for each in sure if len(each)), default=(1, 0))
        gains = (f"{100 * (other - first):+.1f}" for other in others)
        yield name, f"{first:.3f}", *gains, f"{worst:.3f} of {count:,}"


def _in_a_job(pairs, test, folder):
    def records(stream):
        return [(x if isinstance(x, dict) else {"text": x}) | {"label": y} for x, y in stream]

    done = jobs.run(folder, jobs.write(folder.with_suffix(".jsonl"), records(pairs)))
    said = [row["prediction"] for row in Served(folder).predict(records(test))]
    return np.equal(said, [y for _, y in test]).mean(), done.totals["alarms"]


def bursts(data, scratch):
    """Accuracy in the library and in a job, and the job's drift alarms. Banking77 learns its first
    9,000 and holds out its last 2,083; SMS learns 2,000 and holds out 1,074."""
    banking, sms = (list(zip(*data.pairs(name))) for name in ("banking77", "sms_spam"))
    first, test, rng = banking[:9000], banking[-2083:], random.Random(0)
    others = [x for x, y in banking[9000:-2083] if y != "card_arrival"]
    names, spam = sorted({y for _, y in first}), [p for p in sms[2000:-1074] if p[1] == "spam"]
    rows, kinds = load_iris(return_X_y=True)
    iris = [(dict(zip("abcd", row)), str(kind)) for row, kind in zip(rows.tolist(), kinds)]
    cases = {
        "shuffled": (first, test),
        "sorted": (sorted(first, key=lambda pair: pair[1]), test),
        "runs of 5": (in_runs(first, 5), test),
        **{
            f"then {count} as card_arrival": (
                first + [(x, "card_arrival") for x in others[:count]],
                test,
            )
            for count in (13, 20, 500)
        },
        "then 500 at random": (first + [(x, rng.choice(names)) for x in others[:500]], test),
        "SMS, then 300 spam": (sms[:2000] + spam[:300], sms[-1074:]),
        "Iris in its order, on itself": (iris, iris),
    }
    for number, (name, case) in enumerate(cases.items()):
        in_job, alarms = _in_a_job(*case, scratch / str(number))
        yield name, f"{held_out(bs.AutoNB(), *case)[0].mean():.3f}", f"{in_job:.3f}", f"{alarms}"
