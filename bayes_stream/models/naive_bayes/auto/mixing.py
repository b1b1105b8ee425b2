"""Which labels may teach.

Every label is counted, and counts do not depend on order. Errors and weights do, so they take
lessons only from a stream that is mixed, and whose labels seem to fit their records. Both are
watched by Page's cumulative sum of log-likelihood ratios.
"""

import math
from typing import NamedTuple

import numpy as np

from bayes_stream.compiled import Array, inlined
from bayes_stream.models.elementary import largest, rough_log, sum_of

TALLY = np.dtype(
    [
        ("order", "f8"),  # nats that the last labels have lately gained, as a forecast of the next
        ("sorted", "?"),  # from when that passes _SORTED until it is zero again
        ("in_order", "i8"),  # labels that came so, less the others
        ("previous", "i8"),  # label
        ("doubt", "f8"),  # nats that the model has lately lost; see `watch_fit`
        ("doubted", "f8"),  # labels since that passed _DOUBTED, until it is zero again
    ],
    align=True,
)
_SORTED = 5.0
_SORTED_GAIN = 0.25  # the share of a label's surprise that order may explain in a mixed stream
_MOST_LOST, _MOST_SURPRISE = -1.5, 1.5  # nats on one label; the second, above the usual
_LABELS_PER_CLASS = 4  # how far back "the last labels" go
_DOUBTED, ALARM = 8.0, 20.0
_ALLOWANCE = 0.1  # nats a label
_LEAST_CHANCE = 1e-3


class Mix(NamedTuple):
    """By class, and whatever the labels' weights."""

    labels: Array
    sampled: Array  # those that had their chance to be in the sample; a seed's had none
    last_labels: Array  # a fading count
    tally: Array


@inlined
def log_ratio(chance: float, other: float) -> float:
    """Bounded, so that no one label settles a comparison."""
    return math.log((chance + _LEAST_CHANCE) / (other + _LEAST_CHANCE))


@inlined
def watch_order(mix: Mix, label: int) -> bool:
    """Whether the stream is sorted here, or has had only this class."""
    tally, unit, entropy = mix.tally[0], 1 / max(sum_of(mix.labels), 1e-300), 0.0
    for count in mix.labels:
        entropy -= count * unit * rough_log(count * unit)
    share = mix.labels[label] * unit
    if share > 0:
        lately = (mix.last_labels[label] + share) / (sum_of(mix.last_labels) + 1)
        surprise = -math.log(share)
        if label != tally.previous:  # a few new classes among the old are drift
            surprise = min(surprise, entropy + _MOST_SURPRISE)
        elif tally.sorted:  # the start of a run is no sign of mixing
            lately = max(lately, 0.5)
        gain = math.log(lately) + (1 - _SORTED_GAIN) * surprise
        tally.order = min(max(tally.order + max(gain, _MOST_LOST), 0.0), 4 * _SORTED)
        tally.sorted = tally.order > (0 if tally.sorted else _SORTED)
    fading = 1 - math.exp(-entropy) / _LABELS_PER_CLASS
    for other in range(len(mix.last_labels)):
        mix.last_labels[other] *= fading
    mix.last_labels[label] += 1
    tally.previous = label
    in_order = tally.sorted or share > 1 - 1e-9
    tally.in_order += 1 if in_order else -1
    return in_order


@inlined
def watch_fit(mix: Mix, label: int, chances: Array) -> None:
    """The model must beat the classes' shares. Those mean little in a sorted stream, so there it
    must give the label half the chance that it gave its own answer."""
    tally, share = mix.tally[0], mix.labels[label] / max(sum_of(mix.labels), 1e-300)
    lost = log_ratio(largest(chances) / 2 if tally.sorted else share, chances[label]) - _ALLOWANCE
    tally.doubt = min(max(tally.doubt + lost, 0.0), 2 * ALARM)
    tally.doubted = tally.doubted + 1 if tally.doubt > (0 if tally.doubted else _DOUBTED) else 0


@inlined
def patience(labels: float) -> float:
    """How many bad labels in a row, after so many others, may still be a mishap."""
    return max(min(labels / 3, 600.0), labels / 10)


@inlined
def is_in_doubt(mix: Mix) -> bool:
    doubted = mix.tally[0].doubted
    return 0 < doubted <= patience(sum_of(mix.labels) - doubted)


@inlined
def count_label(mix: Mix, label: int, change: float, growth: float) -> None:
    for other in range(len(mix.labels) if growth > 1 else 0):
        mix.labels[other] /= growth
        mix.sampled[other] /= growth
    mix.labels[label] = max(mix.labels[label] + change, 0.0)
    mix.sampled[label] = max(mix.sampled[label] + change, 0.0)
