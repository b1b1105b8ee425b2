"""Writes format_1.tar.xz: state as commit e64e166 stores it, and what that commit says next.

It runs only with that commit's package first on the path:

    git worktree add /tmp/format-1 e64e166
    PYTHONPATH=/tmp/format-1 ./dev python tests/upgrades/write_format_1.py

In the archive, each folder has `state`, the `next.jsonl` that follows it, and `expected.json`.
"""

import json
import shutil
import threading
from contextlib import closing
from pathlib import Path

import apache_beam as beam
from apache_beam.utils.timestamp import Timestamp

import bayes_stream as bs
from bayes_stream import hypotheses as h
from tests import jobs, streams

ROOT = Path("/tmp/format_1")  # a job stores the paths of its inputs


def models():
    texts, (records, labels) = streams.documents(180), streams.table(180)
    numbers = streams.only(records, "height", "spend"), labels
    points, flips = streams.points(180), ([{}] * 180, [n % 5 == 0 for n in range(180)])
    counts = [{}] * 180, [n % 4 for n in range(180)]
    curves = {"line": h.Polynomial([1, -1], 0.5), "bowl": h.Polynomial([1, -1, 0.5], 0.5)}
    pseudo = {"c0": {"w1": 3, "rare": 0.5}}
    of_counts = {
        "poisson": h.Poisson(1.5),
        "gaussian": h.Gaussian(1.5, 1.1),
        "binomial": h.Distribution("binom", [4, 0.4]),
    }
    exact = {
        "multinomial": (bs.MultinomialNB(), texts),
        "pairs": (bs.MultinomialNB(pairs=True, stop_words=["w0"], pseudo_counts=pseudo), texts),
        "keywords": (bs.MultinomialNB(keywords=20, max_words=100), texts),
        "bernoulli": (bs.BernoulliNB(), texts),
        "complement": (bs.ComplementNB(), texts),
        "categorical": (bs.CategoricalNB(), (streams.only(records, "colour", "member"), labels)),
        "gaussian": (bs.GaussianNB(), numbers),
        "mixed": (bs.MixedNB(half_life=50), (records, labels)),
        "regression": (bs.BayesianRegression(degree=2), points),
        "polynomial": (bs.PolynomialPosterior(half_life=100), points),
        "curves": (bs.HypothesisPosterior(curves, switch_rate=0.01), points),
        "counts": (bs.HypothesisPosterior(of_counts), counts),
        "coins": (bs.HypothesisPosterior({"a": h.Bernoulli(0.2), "b": h.Bernoulli(0.25)}), flips),
        "learners": (
            bs.HypothesisPosterior({"m": bs.MultinomialNB(), "b": bs.BernoulliNB()}),
            texts,
        ),
    }
    for name, (model, stream) in exact.items():
        yield name, model, stream, 150
    yield "auto", bs.AutoNB(), streams.documents(1600, classes=6, length=4), 600
    yield "auto_table", bs.AutoNB(), streams.table(1600), 600
    yield "auto_trial", bs.AutoNB(), permuted(), 1000
    among = bs.HypothesisPosterior({"auto": bs.AutoNB(), "plain": bs.MultinomialNB()})
    yield "auto_hypothesis", among, streams.documents(800, length=4), 300


def permuted():
    """After 1,000 labels, a rival is 300 labels into its trial."""
    texts, labels = streams.documents(2000, classes=5, length=6)
    return texts, labels[:700] + [f"c{(int(label[1]) + 1) % 5}" for label in labels[700:]]


def save(folder, following, expected):
    folder.mkdir(parents=True, exist_ok=True)
    jobs.write(folder / "next.jsonl", following)
    (folder / "expected.json").write_text(json.dumps(expected, default=str))


def write_models():
    for name, model, (xs, ys), cut in models():
        model.predict_learn_many(xs[:cut], ys[:cut])
        assert name != "auto_trial" or model.export()["trial"]
        data, learnt = model.to_bytes(), model.labels_learnt
        said = model.predict_learn_many(xs[cut:], ys[cut:])
        said = said.round(3) if name.startswith("auto") else said
        expected = {"learnt": learnt, "classes": getattr(model, "classes_", None)}
        save(ROOT / "models" / name, zip(xs[cut:], ys[cut:]), expected | {"said": said.tolist()})
        (ROOT / "models" / name / "state").write_bytes(data)


def tenants(count, more):
    """A large key and a tiny one, each with records and labels that wait, and what follows."""
    events = streams.events(count + more, length=5)
    for n, event in enumerate(events):
        event |= {"key": "tiny" if n % (count // 12) == 5 else "large", "time": 1_700_000_000 + n}
    first, following = events[:count], events[count:]
    late = [e for n, e in enumerate(first) if n > 30 and n % 41 == 0] + [first[5 + count // 12]]
    labels = [{"id": e["id"], "key": e["key"], "label": e.pop("label")} for e in late]
    early = [{"id": e["id"], "key": e["key"], "label": e.pop("label")} for e in following[:9]]
    broken = {"key": "tiny", "text": ["no text"], "email": "someone@example.com"}
    corrected = {"id": first[-2]["id"], "key": first[-2]["key"], "label": "c0"}
    newcomer = events[0] | {"key": "new", "time": events[-1]["time"]}
    return [*first, broken, *early], [*labels, corrected, first[-3], *following, newcomer]


def outcome(out, before):
    from bayes_stream.monitoring import reports

    old = {(row["key"], row["sequence"]) for row in before}
    said = [row for row in jobs.predictions(out) if (row["key"], row["sequence"]) not in old]
    return {"before": len(before), "said": said, "reports": reports.latest(str(out))}


def write_job(name, first, following, hold=False, **settings):
    from bayes_stream.job.local.loop import LocalJob

    folder = ROOT / "jobs" / name
    folder.mkdir(parents=True)
    source = jobs.write(folder / "first.jsonl", first if hold else first[:-15])
    if hold:  # stopped after its first commit, before the input is known to have ended
        stop = threading.Event()
        with closing(LocalJob(str(folder / "state"), settings)) as job:
            job.run([str(source)], True, stop, lambda _: stop.set())
    else:  # the second run leaves events after a snapshot
        jobs.run(folder / "state", source, **settings)
        jobs.run(folder / "state", jobs.write(source, first))
    shutil.copytree(folder / "state", scratch := ROOT / "scratch" / name)
    before = jobs.predictions(scratch)
    jobs.run(scratch, source, jobs.write(folder / "next.jsonl", following))
    save(folder, following, outcome(scratch, before))


def write_jobs():
    plain = {"model": jobs.MULTINOMIAL}
    write_job("tenants", *tenants(900, 150), **plain)
    write_job("auto", *tenants(700, 700))
    first, following = tenants(300, 60)
    shuffled = [
        e | {"time": e["time"] + n % 7 * 3} if "time" in e else e for n, e in enumerate(first)
    ]
    write_job("held", shuffled, following, hold=True, stream={"wait": 40}, **plain)
    idle = [{"key": "idle", "time": 1_600_000_000, "text": "w1", "label": "c0"}]
    back = [idle[0] | {"time": 1_700_000_400}]
    write_job("expired", idle + first, following + back, stream={"expire_after": 1e6}, **plain)
    history = [{"text": t, "label": y} for t, y in zip(*streams.documents(300, length=5))]
    source = jobs.write(ROOT / "scratch/history.jsonl", history)
    for name, settings in ("seeded", plain), ("auto_seeded", {}):
        jobs.run(start := ROOT / f"scratch/start_{name}", source, **settings)
        write_job(name, *tenants(60, 300 if name != "seeded" else 40), start_from=start)
    events = [{"text": text, "label": label} for text, label in zip(*permuted())]
    write_job("auto_trial", events[:1000], events[1000:])
    points = [{"id": n, "x": x, "label": y} for n, (x, y) in enumerate(zip(*streams.points(400)))]
    labels = [{"id": point["id"], "label": point.pop("label")} for point in points[330:340]]
    write_job("numbers", points[:360], labels + points[360:], model={"kind": "polynomial"})
    rates = {name: {"kind": "bernoulli", "p": p} for name, p in (("low", 0.2), ("high", 0.25))}
    visits = [{"id": n, "email": f"{n}@example.com", "label": n % 5 == 0} for n in range(240)]
    write_job("hypotheses", visits[:200], visits[200:], model={"hypotheses": rates})


def write_spellings():
    """Keys, ids and words that format 2 spells otherwise."""
    keys, towns = (" shop ", "7.0", "cafe\u0301"), ("İzmir", "izmir", "İÇEL", "ankara", "İ")
    events = streams.events(660, length=3)
    for n, event in enumerate(events):
        event |= {"key": keys[n % 3], "id": f"{n}.0", "text": f"{event['text']} {towns[n % 5]}"}
    label = {name: events[0][name] for name in ("key", "id")} | {"label": events[0].pop("label")}
    write_job("spellings", events[:600], [label, *events[600:]], model=jobs.MULTINOMIAL)
    shutil.move(ROOT / "jobs/spellings", ROOT / "spellings")


def write_pipeline():
    from bayes_stream.beam import PredictAndLearn, WritePredictions, WriteRejected, WriteReports

    def run(events, out):
        with beam.Pipeline("FnApiRunner") as pipeline:
            step = PredictAndLearn(bs.MultinomialNB(), key="key", checkpoint=out / "checkpoint")
            result = pipeline | beam.Create(events, reshuffle=False) | step
            _ = result.predictions | WritePredictions(out / "predictions")
            _ = result.reports | WriteReports(out / "reports")
            _ = result.rejected | WriteRejected(out / "rejected")

    (first, following), folder = tenants(300, 60), ROOT / "pipeline"
    run(first, folder / "state")
    shutil.copytree(folder / "state", scratch := ROOT / "scratch/pipeline")
    before = jobs.predictions(scratch)
    run(following, scratch)
    save(folder, following, outcome(scratch, before))


class Cell:
    """Holds what a runner would, for a value, a bag or a timer."""

    def __init__(self, value=None):
        self.value = value

    def read(self):
        return self.value

    def write(self, value):
        self.value = value

    def add(self, piece):
        self.value.append(piece)

    def clear(self):
        self.value = []

    set = write


def write_savepoint(name, model, more):
    """The state of the only shard, and one block that is on its way to it."""
    from bayes_stream.beam.learning import Durability, Learn
    from bayes_stream.beam.packing import Pack
    from bayes_stream.formats.predictions import Predictions
    from bayes_stream.learner.events import Policy
    from bayes_stream.learner.intake.layout import Layout
    from bayes_stream.learner.shards.shard import Recipe

    recipe, cells = Recipe(model, Policy(wait=5)), (Cell(), Cell([]), Cell())
    pack, learn = Pack(Layout(key="key"), recipe, 1), Learn(recipe, 1, 10, Durability())

    def packed(events):
        pack.start_bundle()
        for event in events:
            pack.process(event, Timestamp(-1))
        return next(pack.finish_bundle()).value

    def learnt(block):
        outputs = learn.process(block, *cells)
        return [row for out in outputs if type(out) is Predictions for row in out.rows()]

    (first, following), folder = tenants(300, more), ROOT / "savepoints" / name
    for start in range(0, len(first), 50):
        learnt(packed(first[start : start + 50]))
    (folder / "state").mkdir(parents=True)
    (folder / "state/stamp").write_bytes(cells[0].value)
    for number, piece in enumerate(cells[1].value):
        (folder / f"state/log-{number}").write_bytes(piece)
    (folder / "state/block").write_bytes((block := packed(following[:20]))[1])
    said = learnt(block) + learnt(packed(following[20:]))
    save(folder, following[20:], {"said": jobs.in_order(said)})


if __name__ == "__main__":
    from bayes_stream.formats.state import VERSION

    assert VERSION == 1, "this is not the package of e64e166"
    shutil.rmtree(ROOT, ignore_errors=True)
    write_models()
    write_jobs()
    write_spellings()
    write_pipeline()
    write_savepoint("multinomial", bs.MultinomialNB(stop_words=["w0"]), 60)
    write_savepoint("auto", bs.AutoNB(), 500)
    shutil.rmtree(ROOT / "scratch")
    shutil.make_archive(str(Path(__file__).with_name("format_1")), "xztar", ROOT)
    shutil.rmtree(ROOT)
