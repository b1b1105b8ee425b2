"""What the scores of classes and of numbers have in common."""

from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import astuple

from bayes_stream.compiled import Array, inlined
from bayes_stream.learner.events import Event
from bayes_stream.learner.intake.joining import Step

RECENT = 1000  # "recent" figures fade by a factor of e over this many labels or predictions
FADING = (1.0, 1 - 1 / RECENT)
NONE = 1e-3  # a count that has faded to this is no basis for a ratio


class Steps(NamedTuple):
    """Those of some keys, one key's after another's, by column."""

    events: Sequence[Event]
    labels: Sequence[Any]
    weights: Array
    predicted: Array
    scored: Array
    held: Sequence[Any]
    widths: Sequence[int]
    ends: Array  # by key
    classes: Array  # by key: how many its model has after them

    @classmethod
    def of(cls, steps: list[Step], ends: list[int]) -> Steps:
        columns = zip(*map(astuple, steps)) if steps else [()] * 7
        events, labels, weights, predicted, scored, held, widths = columns
        arrays = (
            np.fromiter(weights, float),
            np.fromiter(predicted, bool),
            np.fromiter(scored, bool),
        )
        return cls(events, labels, *arrays, held, widths, np.array(ends), np.zeros(len(ends), int))

    def held_rows(self, predicted: bool) -> list[int]:
        """Those whose forecast is to be kept for a label, or else was."""
        rows = list(compress(range(len(self.held)), self.held))
        return rows and list(compress(rows, (self.predicted[rows] == predicted).tolist()))


class Judged(NamedTuple):
    """What the drift watches are to see of some steps, and from which rows."""

    judged: Array
    misses: Array  # -1 for a right prediction
    answered: Array
    answers: Array
    totals: dict[str, float]
    confidences: Array | None = None  # of each step's prediction, whenever that was made


def addresses(scores: Sequence[Any]) -> Array:
    return np.array([each.shelf.address for each in scores], np.int64)


@inlined
def ratio(part: float, whole: float) -> float:
    return part / whole if whole > NONE else np.nan
