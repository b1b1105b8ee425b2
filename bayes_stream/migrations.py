"""Stored state of earlier formats, brought up to this one.

Each function takes plain data and the format that it was stored in, and applies each later step in
turn. The steps spell out old layouts in full, as the code that wrote them is gone.
"""

import zlib
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from msgspec import msgpack, structs

from bayes_stream.features.listing import words_in
from bayes_stream.formats import state
from bayes_stream.formats.checkpoints.logfile import Entry
from bayes_stream.formats.reading.names import exact_form

Plain = dict[str, Any]
FieldsRead = Collection[str] | None


def model_bytes(stored: Plain, version: int) -> Plain:
    if version < 2:
        stored = stored | {"learnt": _model_1(stored["learnt"])}
    return stored


def entry(old: Entry, fields: FieldsRead) -> Entry:
    """Of its records it keeps only the `fields` that the model reads."""
    data, records = old.data, old.records
    if old.version < 2 and old.kind == "events":
        batches = _batches_1(data, fields)
        for _, events in batches:
            events[:] = (event[:2] if event[0] == _REJECTION else event for event in events)
        data, records = msgpack.encode(batches), sum(len(events) for _, events in batches)
    elif old.version < 2 and old.kind in ("snapshot", "seed"):
        snapshot, records = _snapshot_1(state.load(data), fields)
        data = state.dump(snapshot)
    return structs.replace(old, data=data, records=records, version=state.VERSION)


def keys(entries: list[Entry]) -> list[Entry]:
    """Of a whole job. A key of format 1 takes the form that its records will now have, unless
    another already has that."""
    taken, new = {entry.key for entry in entries}, dict[str, str]()
    for key in dict.fromkeys(entry.key for entry in entries if entry.version < 2):
        if (form := exact_form(key)) not in taken:
            taken.add(new.setdefault(key, form))
    return [structs.replace(e, key=new[e.key]) if e.key in new else e for e in entries]


def block(data: bytes) -> bytes:
    """One may be on its way between two steps when a pipeline is updated."""
    if data[0] >> 4 != 0x9:  # MessagePack's short array
        return data
    batches = msgpack.decode(data)[0].items()
    return msgpack.encode({"batches": {k: msgpack.encode(_batches_1(b, None)) for k, b in batches}})


def runner_stamp(stored: Any) -> Plain:
    if isinstance(stored, list):
        names = "version", "settings", "stamp", "pieces", "timer", "checkpointed"
        stored = dict(zip(names, stored))
    return stored


def runner_change(stored: Any) -> Plain:
    if isinstance(stored, list):
        names = "key", "kind", "data", "stamp", "clock", "due"
        stored = {"entries": [dict(zip(names, entry), version=1) for entry in stored]}
    return stored


def settings_checksum_1(settings: Mapping[str, Any]) -> int:
    """All that a runner's state of format 1 kept of its settings."""
    policy = {name: settings["policy"][name] for name in _SETTINGS_1["policy"].split()}
    old = {"model": _description_1(settings["model"]), "policy": policy}
    return zlib.crc32(state.pack([old, settings["shards"]]))


_WORDS = "half_life pairs stop_words vocabulary keywords max_words"
_SETTINGS_1 = {
    "policy": "wait max_age max_pending max_pending_bytes max_remembered max_remembered_bytes"
    " expire_after drift_delta",
    "AutoNB": f"types {_WORDS}",
    "MultinomialNB": f"alpha class_prior decision pseudo_counts unseen {_WORDS}",
    "BernoulliNB": f"alpha class_prior decision pseudo_counts unseen {_WORDS}",
    "ComplementNB": f"alpha class_prior decision unseen {_WORDS}",
    "CategoricalNB": "alpha class_prior decision pseudo_counts unseen half_life max_words",
    "GaussianNB": "var_smoothing class_prior decision half_life",
    "MixedNB": f"alpha var_smoothing types class_prior decision pseudo_counts unseen {_WORDS}",
    "BayesianRegression": "degree prior_variance prior_mean noise_variance intercept fields"
    " half_life",
    "PolynomialPosterior": "max_degree hyperparameters field half_life",
    "HypothesisPosterior": "hypotheses prior predict threshold switch_rate",
    "Bernoulli": "p",
    "Categorical": "probabilities",
    "Gaussian": "mean stddev",
    "Poisson": "rate",
    "Distribution": "name args kwargs",
    "Polynomial": "coefficients noise field",
    "Curve": "function noise field",
    "LogLikelihood": "function classes",
}


def _description_1(described: Any) -> Any:
    if isinstance(described, list):
        return list(map(_description_1, described))
    if not isinstance(described, dict):
        return described
    if described.get("kind") in _SETTINGS_1:
        names = _SETTINGS_1[described["kind"]].split()
        described = described | {"settings": {name: described["settings"][name] for name in names}}
    return {name: _description_1(value) for name, value in described.items()}


def _model_1(learnt: Plain) -> Plain:
    if "learners" in learnt:
        return learnt | {"learners": list(map(_model_1, learnt["learners"]))}
    if "evidence" not in learnt:
        return learnt
    fields = [{"name": name, "kind": kind} for name, kind in learnt["fields"]]
    evidence = _evidence_1(learnt["evidence"], fields)
    new = learnt | {"tokeniser": 2, "fields": fields, "evidence": evidence}
    if learnt.get("trial"):
        rival, log_odds, labels_left = learnt["trial"]
        rival = _evidence_1(rival, fields)
        standing = _standing_1(evidence["mix"], rival["mix"], log_odds, 3000 - labels_left)
        new["trial"] = {"rival": rival, "standing": standing}
    return new


def _evidence_1(evidence: Plain, fields: list[Plain]) -> Plain:
    tally = dict(zip(("labels", "evicted", "next_selection", "scale"), evidence["table"]["tally"]))
    new: Plain = evidence | {"table": _respelt_1(evidence["table"]) | {"tally": tally}}
    if not (tuning := new.pop("tuning", None)):
        return new
    habits, trends, blend = tuning["habits"], tuning["trends"], tuning["blend"]
    labels = evidence["table"]["class_weights"] / tally["scale"]
    if labels.sum() > tally["labels"]:  # they were weighted
        labels = labels * tally["labels"] / labels.sum()
    sums = {"recent_labels": habits[0], "latest_labels": habits[1], "bias": habits[2]}
    sums |= {"latest_moments": trends[..., :3], "slopes": trends[..., 3]}
    # Its sure answers were not counted, but were calibrated on all its labels.
    sure = min(labels.sum() - labels.max(initial=0), 2000.0)
    return new | {
        "sums": sums | {"slope_squares": trends[..., 4]},
        "weights": {
            "names": _score_names_1(tuning["places"], fields),
            "means": blend[-1],
            "covariance": blend[:-1],
        },
        "confidence": {"calibration": tuning["calibration"], "tally": {"sure": sure}},
        "mix": {"labels": labels, "sampled": 0 * labels, "last_labels": habits[1], "tally": {}},
        "sample": None,
    }


def _respelt_1(table: Plain) -> Plain:
    """Without the dot that İ left on i. Words that are then the same are merged."""
    text, words, cells = table["spellings"].tobytes(), table["words"], table["cells"]
    if (dotted := "i\u0307".encode()) not in text:
        return table
    ends, rows = np.cumsum(words["length"], dtype=int).tolist(), dict[tuple[int, bytes], int]()
    spelt = (text[start:end].replace(dotted, b"i") for start, end in zip([0, *ends], ends))
    new = np.array(
        [rows.setdefault(word, len(rows)) for word in zip(words["field"].tolist(), spelt)]
    )
    merged = {name: column[np.unique(new, return_index=True)[1]] for name, column in words.items()}
    for name in "total", "surprise", "used", "pinned":
        merged[name] = np.bincount(new, words[name]).astype(words[name].dtype)
    pairs, cell = np.unique(
        new.repeat(words["classes"]) << 16 | cells["labels"], return_inverse=True
    )
    sums = {n: np.bincount(cell, cells[n]).astype(cells[n].dtype) for n in cells}
    merged["classes"] = np.bincount(pairs >> 16, minlength=len(rows)).astype("u2")
    merged["length"] = np.array([len(word) for _, word in rows], "u1")
    in_use = merged["used"] & ((merged["total"] > 0) | merged["pinned"])
    return table | {
        "words": merged,
        "cells": sums | {"labels": (pairs & 0xFFFF).astype("u2")},
        "spellings": np.frombuffer(b"".join(word for _, word in rows), np.uint8),
        "sizes": np.bincount(merged["field"], in_use, len(table["sizes"])).astype(
            table["sizes"].dtype
        ),
    }


def _score_names_1(places: Any, fields: list[Plain]) -> list[tuple[int, str]]:
    names = dict(
        enumerate((-1, name) for name in ("recent_prior", "latest_prior", "bias", "prior"))
    )
    of_numbers = "density", "latest_density", "slope"
    of_counts = "likelihood", "share", "errors", "size"
    for index, (rows, field) in enumerate(zip(places.tolist(), fields)):
        for row, name in zip(rows, of_numbers if field["kind"] == 4 else of_counts):
            names.setdefault(row, (index, name))
    return [names[row] for row in sorted(names)]


def _standing_1(old: Plain, rival: Plain, log_odds: float, labels: int) -> Plain:
    """The rival keeps its lead, as far as its labels were of all the classes."""
    seen = np.pad(rival["labels"], (0, len(old["labels"]) - len(rival["labels"])))
    before, lead = (old["labels"] - seen).clip(0), min(max(log_odds + 15, 0.0), 100.0)
    shares = before / max(before.sum(), 1)
    leads = dict.fromkeys(("over_old", "over_shares", "over_last", "over_opposite"), lead)
    spread = np.minimum(shares, seen / max(seen.sum(), 1)).sum() >= 0.5
    say = spread / (1 + np.exp(15 - lead))
    tally = leads | {"labels": labels, "labels_before": before.sum(), "say": say}
    by_class = {"before": shares, "labels": seen, "recognised": 0 * seen}
    return by_class | {"tally": tally}


_EVENT, _REJECTION, _RELEASE, _RETIREMENT, _DROP = range(5)
_EDITS = True  # other content under a known id was always an edit


def _batches_1(data: bytes, fields: FieldsRead) -> list[list[Any]]:
    return [
        [source, [_event_1(e, fields) for e in events]] for source, events in msgpack.decode(data)
    ]


def _event_1(old: list[Any], fields: FieldsRead) -> list[Any]:
    x, label, id, time, place, weight, kind = old + [None, None, None, None, 0, 1.0, 0][len(old) :]
    if kind == _EVENT:
        id = id and (exact_form(id) or id)
        return [kind, _pruned(x, fields), label, id, time, place, weight, None, None, None, _EDITS]
    if kind == _REJECTION:
        return [kind, label, x[1], x[0], place]
    return [kind, *{_RELEASE: [time or 0], _RETIREMENT: [label], _DROP: []}[kind]]


def _pruned(x: Any, fields: FieldsRead) -> Any:
    if fields is None or x is None:
        return x
    return {name: x[name] for name in x if name in fields} if isinstance(x, dict) else {}


def _snapshot_1(stored: Plain, fields: FieldsRead) -> tuple[Plain, int]:
    """A key's state, and the number of learnt records in it."""
    (counters, rejects), (scores, order, join, alarms) = stored["counts"], stored["parts"]
    clock, texts_ahead, memories = join
    records, labels, learnt = msgpack.decode(memories)
    labels_come_apart = bool(records or labels or counters.get("delayed_labels"))
    for held in records + labels + learnt:
        held[0] = _event_1(held[0], fields)
    for waiting in order[0]:
        waiting[2] = _event_1(waiting[2], fields)
    classifies = len(scores) > 1
    for held in records if classifies else ():  # the chance of a new class, after the others
        held[4] += np.array(1 / (counters.get("learned", 0) + 1), "<f4").tobytes()
    held = {"records": records, "labels": labels, "learnt": learnt}
    snapshot = {
        "model": _model_1(stored["model"]),
        "counters": counters,
        "rejects": rejects,
        "clock": stored["clock"],
        "scores": dict(zip(("sums", "bins", "by_class", "counts", "leaders", "confusion"), scores)),
        "order": dict(zip(("held", "newest", "released", "arrivals", "size"), order)),
        "join": {"clock": clock, "held": np.frombuffer(msgpack.encode(held), np.uint8)},
        "fields": {"texts_ahead": texts_ahead, "labels_come_apart": labels_come_apart},
        "alarms": _alarms_1(alarms, classifies, fields),
    }
    return snapshot, len(learnt)


def _alarms_1(alarms: list[Any], classifies: bool, fields: FieldsRead) -> Plain:
    misses, shifts, counts, improvements, recent = alarms
    new = {"misses": misses, "shifts": dict(zip(("window", "windows", "usual"), shifts))}
    if classifies:
        windows = [recent[start : start + 100] for start in range(0, len(recent), 100)]
        words = [words_in(_pruned(x, fields) for x in xs) for xs in windows]
        new["words"] = [
            {"records": len(xs), "words": dict(sorted(found.items()))}
            for xs, found in zip(windows, words)
        ]
    else:
        single = ((*x.items(), y) for x, y in recent if isinstance(x, dict) and len(x) == 1)
        new["points"] = [(name, x, y) for (name, x), y in single if isinstance(x, float)]
    return new | {"counts": counts, "improvements": improvements}
