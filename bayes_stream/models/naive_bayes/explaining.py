"""What each part of a record adds to a prediction."""

from collections.abc import Sequence

from bayes_stream.features.bag import bag_of, singly
from bayes_stream.features.fields import Field
from bayes_stream.features.packed import Packed
from bayes_stream.models.naive_bayes.evidence import Evidence
from bayes_stream.models.naive_bayes.table.readout import feature_name


def effects_in(
    record: Packed, fields: Sequence[Field], evidence: Evidence, columns: list[int]
) -> dict[str, float]:
    """On the log odds of the first class against the mean of the others, largest first."""
    bag, groups = bag_of(record, evidence.pairs)
    alone = list(singly(bag, groups))
    scores = evidence.scores(bag, groups, [groups[:0], *(group for group, _ in alone)])
    if scores.shape[1] <= max(columns):
        return {}
    odds = scores[:, columns[0]] - scores[:, columns[1:]].mean(axis=1)
    effects: dict[str, float] = {}
    for (group, word), effect in zip(alone, (odds[1:] - odds[0]).tolist()):
        if abs(effect) > 1e-12:
            name = feature_name(fields[group["field"][0]], word)
            effects[name] = effects.get(name, 0.0) + effect
    return dict(sorted(effects.items(), key=lambda item: -abs(item[1])))
