"""What AutoNB answers does not depend on the order in which it learnt."""

import numpy as np
import pytest
from sklearn.datasets import load_iris

import bayes_stream as bs
from bayes_stream.learner.serving import Served
from tests import jobs, reviews, streams
from tests.orders import held_out, mislabelled, reordered

SETS = {
    "twenty classes": streams.documents(6000, classes=20, vocabulary=2000, length=15),
    "two classes": streams.documents(6000, classes=2, length=5),
    "table": streams.table(6000),
}


def split(name):
    pairs = list(zip(*SETS[name]))
    return pairs[:4000], pairs[4000:]


@pytest.mark.parametrize("name", SETS)
@pytest.mark.parametrize(("orders", "loss"), [(reordered, 0.03), (mislabelled, 0.05)])
def test_held_out_accuracy_and_sure_answers_survive(name, orders, loss):
    learnt, test = split(name)
    shuffled = held_out(bs.AutoNB(), learnt, test)[0].mean()
    for order, pairs in orders(learnt).items():
        right, confidence = held_out(bs.AutoNB(), pairs, test)
        assert right.mean() > shuffled - loss, order
        assert (~right[confidence >= 0.95]).sum() <= 0.05 * (confidence >= 0.95).sum(), order


@pytest.mark.parametrize(("count", "alarm"), [(13, False), (200, True)])
def test_a_job_shrugs_off_labels_given_in_bulk(count, alarm, tmp_path):
    learnt, test = split("twenty classes")
    events = [{"text": x, "label": y} for x, y in learnt]
    events += [{"text": x, "label": "c0"} for x, _ in test[:count]]
    done = jobs.run(tmp_path / "out", jobs.write(tmp_path / "in.jsonl", events))
    rows = Served(tmp_path / "out").predict([x for x, _ in test[500:]])
    right = np.equal([row["prediction"] for row in rows], [y for _, y in test[500:]])
    clean = held_out(bs.AutoNB(), learnt, test[500:])[0]
    assert right.mean() > clean.mean() - (0.03 if alarm else 0.01)
    assert done.totals["alarms"] >= alarm


def test_iris_in_its_usual_order():
    rows, kinds = load_iris(return_X_y=True)
    pairs = [(dict(enumerate(row)), kind) for row, kind in zip(rows.tolist(), kinds.tolist())]
    assert held_out(bs.AutoNB(), pairs, pairs)[0].mean() >= 0.93


def test_sorted_labels_after_a_seed_do_not_cost_its_classes():
    learnt, test = split("twenty classes")
    seed = bs.AutoNB()
    before = held_out(seed, learnt[:3000], test)[0].mean()
    seed.forget_records()
    two_classes = sorted((p for p in learnt if p[1] in ("c1", "c2")), key=lambda pair: pair[1])
    assert held_out(seed, two_classes, test)[0].mean() > before - 0.02


def test_rehearsal_leaves_the_counts_as_they_were():
    learnt, _ = split("two classes")
    shuffled, in_order = bs.AutoNB(pairs=False), bs.AutoNB(pairs=False)
    shuffled.predict_learn_many(*zip(*learnt))
    in_order.predict_learn_many(*zip(*reordered(learnt)["sorted"]))
    assert (in_order.counts(), in_order.class_counts) == (shuffled.counts(), shuffled.class_counts)


def test_the_sample_is_bounded_and_even():
    learnt, _ = split("two classes")
    (model := bs.AutoNB(sample_size=300)).predict_learn_many(*zip(*reordered(learnt)["sorted"]))
    labels = model.export()["evidence"]["sample"]["records"]["label"]
    assert 200 < len(labels) <= 300
    assert labels.mean() == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize(("classes", "renamed"), [(2, False), (10, True)])
def test_a_lasting_swap_of_two_classes_or_new_names_for_all_is_followed(classes, renamed):
    texts, labels = streams.documents(7000, classes=classes, vocabulary=1000, length=20)
    changed = [f"new {y}" if renamed else f"c{1 - int(y[1])}" for y in labels]
    test = list(zip(texts[6000:], changed[6000:]))
    pairs = list(zip(texts[:6000], labels[:4000] + changed[4000:]))
    fresh = held_out(bs.AutoNB(), pairs[4000:], test)[0].mean()
    assert held_out(bs.AutoNB(), pairs, test)[0].mean() > fresh - 0.02


@pytest.mark.parametrize("kind", ["last, any", "scattered, one"])
@pytest.mark.parametrize("source", [streams.documents, streams.table])
def test_corrected_labels_leave_accuracy_and_confidence_as_if_they_were_never_wrong(source, kind):
    pairs = list(zip(*source(5000)))
    learnt, test = pairs[:3000], pairs[3000:]
    clean, mended = (
        reviews.accuracy_and_coverage(reviews.corrected(learnt, wrong), test)
        for wrong in ({}, dict(reviews.mistakes(learnt, 300))[kind])
    )
    assert mended == pytest.approx(clean, abs=0.02)


def test_corrections_give_the_same_answers_however_they_are_cut():
    texts, labels = streams.documents(900)
    steps = [(x, y, 1.0) for x, y in zip(texts[:600], labels)]
    for n in range(40):
        steps += [(texts[n], labels[n], -1.0), (texts[n], "c0", 1.0)]
        steps += [(texts[600 + n], None, 0.0)] * (n % 7 == 6)
    steps += [(x, y, 1.0) for x, y in zip(texts[700:], labels[700:])]
    whole, single = bs.AutoNB().step_many(*zip(*steps)).values, bs.AutoNB()
    for step, row in zip(steps, whole):
        said = single.step_many(*zip(step)).values[0]
        assert said.tolist() == row[: len(said)].tolist()
        single = single if step[2] >= 0 else bs.load_model(single.to_bytes())
