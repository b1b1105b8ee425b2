"""Whether evidence begun afresh should replace what was learnt before a change.

The rival has to forecast better than the old evidence, and than three forecasts that would fit bad
labels: the labels' shares, the last label, and the opposite of the old evidence. It must also have
met most of the old classes, by their labels or their records, or it might be better only at a few.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from bayes_stream.arrays import padded
from bayes_stream.compiled import Array, inlined, kernel
from bayes_stream.formats.state import from_named, named
from bayes_stream.models.base import ABSENT
from bayes_stream.models.naive_bayes.auto.evidence import AutoEvidence
from bayes_stream.models.naive_bayes.auto.mixing import log_ratio, patience
from bayes_stream.models.naive_bayes.steps import PackedSteps

_TALLY = np.dtype(
    [
        ("labels", "f8"),
        ("labels_before", "f8"),
        ("of_old_classes", "f8"),  # labels
        ("previous", "i8"),  # label
        ("repeats", "f8"),  # of the previous label
        # The rival's lead in nats over each forecast, from 0 to _MOST_LEAD
        ("over_old", "f8"),
        ("over_shares", "f8"),
        ("over_last", "f8"),
        ("over_opposite", "f8"),
        ("say", "f8"),  # the rival's share in a forecast
    ]
)
_MARGIN, _MOST_LEAD = 15.0, 100.0
_ALLOWANCE, _OLD_ALLOWANCE = 0.05, 0.3  # nats a label that the rival must gain to take the lead
_LEAST_OVERLAP = 0.6
_MOST_SAY = 0.999  # a class that the rival has yet to meet stays possible
_OLD_CLASS, _LONG = 30, 1000  # labels
_RARER = 4  # a class may become so much rarer, and still count as met
_ROUND = 500  # labels between verdicts
_SHORTEST_WIN = 3000  # labels, or a fifth of those before


class _Standing(NamedTuple):
    """By class."""

    before: Array  # its share of the labels before the trial
    labels: Array
    recognised: Array  # the records that the old evidence took to be of it
    tally: Array


@inlined
def _lead(lead: float, chance: float, other: float, allowance: float) -> float:
    return min(max(lead + log_ratio(chance, other) - allowance, 0.0), _MOST_LEAD)


@inlined
def _say(standing: _Standing) -> float:
    tally, overlap = standing.tally[0], 0.0
    # The first records of a new class are always taken for an old one's, so those prove nothing.
    telling = 2 * tally.of_old_classes > tally.labels or tally.labels >= _LONG
    for label in range(len(standing.before)):
        met = max(_RARER * standing.labels[label], standing.recognised[label] * telling)
        overlap += min(standing.before[label], met / (tally.labels + 1))
    lead = min(tally.over_old, tally.over_shares, tally.over_last)
    # Of two classes, a swapped label is just a wrong one, and only time can tell.
    if tally.labels <= patience(tally.labels_before):
        lead = min(lead, tally.over_opposite)
    has_met_most = overlap >= _LEAST_OVERLAP or tally.say > 0.5
    return 1 / (1 + math.exp(_MARGIN - lead)) if lead and has_met_most else 0.0


@inlined
def _judge(standing: _Standing, old: Array, chance: float, label: int) -> None:
    tally, classes = standing.tally[0], 0
    for other in range(len(old)):
        standing.recognised[other] += old[other] if old[other] > 0.5 else 0.0
        classes += old[other] != ABSENT
    if old[label] != ABSENT:
        share = (standing.labels[label] + 1) / (tally.labels + classes)
        repeating = (tally.repeats + 1) / (tally.labels + 2)
        last = repeating * (label == tally.previous) + (1 - repeating) * share
        opposite = (1 - old[label]) / max(classes - 1, 1)
        allowance = _OLD_ALLOWANCE if tally.say < 0.5 else 0.0
        # A class that has only become commoner is no reason to forget the others.
        commoner = min(max(share / max(standing.before[label], 1e-9), 1.0), 2.0)
        tally.over_old = _lead(tally.over_old, chance, min(old[label] * commoner, 1.0), allowance)
        tally.over_shares = _lead(tally.over_shares, chance, share, _ALLOWANCE)
        tally.over_last = _lead(tally.over_last, chance, last, _ALLOWANCE)
        tally.over_opposite = _lead(tally.over_opposite, chance, opposite, _ALLOWANCE)
        tally.say = _say(standing)
    tally.of_old_classes += standing.before[label] * tally.labels_before >= _OLD_CLASS
    tally.repeats, tally.previous = tally.repeats + (label == tally.previous), label
    standing.labels[label] += 1
    tally.labels += 1


@kernel
def _weigh(standing: _Standing, steps: Array, ours: Array, its_steps: Array, its: Array) -> None:
    """Mix the rival's forecasts into ours, and judge it on each label."""
    for index, step in enumerate(steps):
        old, rival, has_a_class = ours[index], its[index], False
        for chance in rival:
            has_a_class |= chance > 0
        say = min(standing.tally[0].say, _MOST_SAY) * has_a_class
        if step.weight > 0:
            _judge(standing, old, max(rival[step.label], 0.0), step.label)
        step.novelty += say * (its_steps[index].novelty - step.novelty)
        for label in range(len(old)):
            if old[label] != ABSENT:
                old[label] += say * (max(rival[label], 0.0) - old[label])


class Trial:
    def __init__(self, rival: AutoEvidence, standing: _Standing) -> None:
        self.rival, self._standing = rival, standing

    @classmethod
    def against(cls, old: AutoEvidence) -> Self:
        labels, tally = old.mix.labels, np.zeros(1, _TALLY)
        tally["labels_before"] = labels.sum()
        standing = _Standing._make([labels / labels.sum(), *np.zeros((2, len(labels))), tally])
        return cls(old.fresh(), standing)

    def copy(self) -> Trial:
        return Trial(self.rival.copy(), _Standing._make(each.copy() for each in self._standing))

    def run(
        self, old: AutoEvidence, block: PackedSteps, start: int, posteriors: Array
    ) -> tuple[int, AutoEvidence | None]:
        """Take steps up to the next verdict. Returns the next step, and any winner."""
        tally = self._standing.tally[0]
        earlier = int(tally["labels"])
        stop = min(start + _ROUND - earlier % _ROUND, len(block.steps))
        old.run(block, start, stop, posteriors)
        self._run_rival(block, start, stop, posteriors)
        if tally["labels"] == earlier or tally["labels"] % _ROUND:
            return stop, None
        leads = tally["say"] > 0.5
        if tally["labels"] >= max(_SHORTEST_WIN, tally["labels_before"] / 5):
            return stop, self.rival if leads else old
        return stop, None if leads or old.is_doubted else old

    def _run_rival(self, block: PackedSteps, start: int, stop: int, posteriors: Array) -> None:
        steps, classes = block.steps[start:stop].copy(), posteriors.shape[1]
        its = np.full((len(steps), classes), ABSENT)
        self.rival.run(block._replace(steps=steps), 0, len(steps), its)
        *by_class, tally = self._standing
        if classes > len(by_class[0]):
            self._standing = _Standing._make([*(padded(each, classes) for each in by_class), tally])
        ours = block.steps[start:stop], posteriors[start:stop]
        _weigh(self._standing, *ours, steps, its)

    def export(self) -> dict[str, Any]:
        return {"rival": self.rival.export(), "standing": named(self._standing)}

    @classmethod
    def restored(cls, state: Mapping[str, Any], rival: AutoEvidence, *names: Any) -> Self:
        rival.restore(state["rival"], *names)
        return cls(rival, from_named(_Standing, state["standing"], _TALLY))
