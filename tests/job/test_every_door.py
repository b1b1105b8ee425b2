"""The job, the transform and a cluster submit make the same of the same untidy records."""

import random

import pytest

import bayes_stream as bs
from bayes_stream.job.submit import submit
from bayes_stream.learner.serving import Served
from tests import jobs, streams
from tests.beam.test_transform import batch, run


def untidy(seed):
    rng, stream = random.Random(seed), []
    for n, (record, label) in enumerate(zip(*streams.table(240, seed=seed))):
        x = {"note" if name == "text" else name: value for name, value in record.items()}
        x = {
            name: str(v) if type(v) is float and rng.random() < 0.5 else v for name, v in x.items()
        }
        x |= {"zip": rng.choice(["01234", 98765, "SW1A 1AA"]), "trace": f"t{n}"}
        x |= {"Late": {"tags": [label, "any"], "depth": {"m": n}}} if n > 100 else {}
        x |= {"time": "soon"} if rng.random() < 0.02 else {}
        head = {"meta": {"id": n}} | (
            {"key": rng.choice("abc")} if n < 1 or rng.random() < 0.95 else {}
        )
        if rng.random() < 0.5:
            stream.append((n, head | x | {"label": label}))
        else:
            answer = {"label": label} | ({"agent": "bot"} if rng.random() < 0.5 else {})
            stream += [(n, head | x), (n + rng.randint(1, 30), head | answer)]
    return [event for _, event in sorted(stream, key=lambda pair: pair[0])]


def outcome(out):
    rejected = jobs.rows(out / "rejected")
    return jobs.predictions(out), sorted((r["code"], r["reason"], r["raw"]) for r in rejected)


@pytest.mark.parametrize("seed", range(4))
def test_predictions_and_rejections_are_equal(seed, tmp_path):
    events, fields = untidy(seed), {"id": "meta.id", "keep": ["trace"]}
    source = jobs.write(tmp_path / "in.jsonl", events)
    jobs.run(tmp_path / "job", source, fields=fields, slice=[1000, 130, 57, 90][seed])
    run(batch(), events, tmp_path / "transform", bs.AutoNB(), **fields)
    given = {"fields": fields, "shards": 3}
    submit([str(source)], str(tmp_path / "cluster"), given, None, None, ["--runner=FnApiRunner"])
    rows, rejected = outcome(tmp_path / "job")
    assert (rows, rejected) == outcome(tmp_path / "transform") == outcome(tmp_path / "cluster")
    assert {code for code, *_ in rejected} == {"no_key", "bad_value"}
    usable = [e for e in events if "key" in e and "trace" in e and "time" not in e]
    assert sorted(row["trace"] for row in rows) == sorted(e["trace"] for e in usable)
    assert (
        Served(tmp_path / "job").types("a")
        == Served(tmp_path / "cluster").types("a")
        == {
            **{"note": "text", "colour": "category", "member": "category", "zip": "category"},
            **{
                "height": "number",
                "spend": "number",
                "Late.depth.m": "number",
                "Late.tags": "category",
            },
        }
    )
    probes = [{name: e[name] for name in e.keys() - {"label"}} for e in usable[-20:]]
    assert Served(tmp_path / "job").predict(probes) == Served(tmp_path / "cluster").predict(probes)
