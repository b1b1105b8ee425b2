"""Which scores a model's fields have, and the posterior over their weights, by name."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bayes_stream.compiled import Array
from bayes_stream.features.fields import PAIR, TEXT, Field
from bayes_stream.models.naive_bayes.auto.blend import MAX_SCORES, extended, new_blend
from bayes_stream.models.naive_bayes.auto.kernel import BLEND_VARIANCE
from bayes_stream.models.naive_bayes.auto.scores import NO_FIELD, SCORES

# Beyond this, a new field shares the scores of the first of its kind, for which room is left.
_MOST_SCORES = MAX_SCORES - 32


class Weights:
    def __init__(self, time_series: bool) -> None:
        self._time_series = time_series
        self.names: list[tuple[int, str]] = []  # of the blend's rows: a field, and its score
        self._first_weights: list[float] = []
        self._first_of_kind: dict[int, list[int]] = {}
        self.places = np.array([self._place(NO_FIELD, NO_FIELD)], np.uint32)
        self.blend = new_blend(self._first_weights, BLEND_VARIANCE)

    def _place(self, field: int, kind: int) -> list[int]:
        """Name a field's own scores, and return the rows of all that it has."""
        first = kind not in self._first_of_kind
        rows = list(self._first_of_kind.get(kind, [0] * len(SCORES)))
        self._first_of_kind.setdefault(kind, rows)
        for column, score in enumerate(SCORES):
            used = kind in score.first_weights and (self._time_series or not score.recent)
            own = (score.separate or kind in (TEXT, PAIR)) and len(self.names) < _MOST_SCORES
            if used and (first or own):
                rows[column] = len(self.names)
                self.names.append((field, score.name))
                self._first_weights.append(score.first_weights[kind])
        return rows

    def add_fields(self, fields: Sequence[Field]) -> None:
        if fields:
            old, first = len(self.names), len(self.places) - 1
            rows = [self._place(index, field.kind) for index, field in enumerate(fields, first)]
            self.places = np.insert(self.places, NO_FIELD, rows, axis=0)
            self.blend = extended(self.blend, self._first_weights[old:], BLEND_VARIANCE)

    def of_fields(self) -> Array:
        """The mean weights, with zero for the scores that come from labels alone."""
        return self.blend[-1] * [field != NO_FIELD for field, _ in self.names]

    def export(self) -> dict[str, Any]:
        return {"names": self.names, "means": self.blend[-1], "covariance": self.blend[:-1]}

    def restore(self, state: Mapping[str, Any], fields: Sequence[Field]) -> None:
        """A score that is new starts afresh. One that has gone hands its part to those like it."""
        self.add_fields(fields)
        rows = {name: row for row, name in enumerate(self.names)}
        places = np.array([rows.get(tuple(name), -1) for name in state["names"]])
        means, covariance, gone = state["means"], state["covariance"], places < 0
        if gone.any():  # the posterior, given that their weights are zero
            gain = covariance[:, gone] @ np.linalg.pinv(covariance[np.ix_(gone, gone)])
            means, covariance = means - gain @ means[gone], covariance - gain @ covariance[gone]
        kept = places[~gone]
        self.blend[-1, kept] = means[~gone]
        self.blend[np.ix_(kept, kept)] = covariance[np.ix_(~gone, ~gone)]
