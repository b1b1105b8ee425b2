"""Which scores a model's fields have, and the posterior over their weights, by name."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bayes_stream.compiled import Array
from bayes_stream.features.fields import Field
from bayes_stream.features.packed import PAIR, TEXT
from bayes_stream.models.naive_bayes.auto.blend import MAX_SCORES, NO_BLEND, extended
from bayes_stream.models.naive_bayes.auto.kernel import BLEND_VARIANCE
from bayes_stream.models.naive_bayes.auto.scores import NO_FIELD, SCORES

# Beyond this, a new field shares the scores of the first of its kind, for which room is left.
_MOST_SCORES = MAX_SCORES - 32


class Weights:
    """It does not change, so models share it. Their blends are their own."""

    def __init__(self, time_series: bool) -> None:
        self._time_series = time_series
        self.names: list[tuple[int, str]] = []  # of the blend's rows: a field, and its score
        self._first_weights: list[float] = []
        self._first_of_kind: dict[int, list[int]] = {}
        self.places = np.array([self._place(NO_FIELD, NO_FIELD)], np.uint32)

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

    def with_fields(self, more: Sequence[Field]) -> Weights:
        wider = copy.copy(self)
        wider.names, wider._first_weights = self.names.copy(), self._first_weights.copy()
        wider._first_of_kind, first = self._first_of_kind.copy(), len(self.places) - 1
        if rows := [wider._place(index, field.kind) for index, field in enumerate(more, first)]:
            wider.places = np.insert(self.places, NO_FIELD, rows, axis=0)
        return wider

    def filled(self, blend: Array = NO_BLEND) -> Array:
        """The blend, with the scores that it lacks at their first weights."""
        return extended(blend, self._first_weights[blend.shape[1] :], BLEND_VARIANCE)

    def of_fields(self, blend: Array) -> Array:
        """The mean weights, with zero for the scores that come from labels alone."""
        return blend[-1] * [field != NO_FIELD for field, _ in self.names]

    def export(self, blend: Array) -> dict[str, Any]:
        return {"names": self.names, "means": blend[-1], "covariance": blend[:-1]}

    def restored(self, state: Mapping[str, Any]) -> Array:
        """A score that is new starts afresh. One that has gone hands its part to those like it."""
        rows = {name: row for row, name in enumerate(self.names)}
        places = np.array([rows.get(tuple(name), -1) for name in state["names"]])
        means, covariance, gone = state["means"], state["covariance"], places < 0
        if gone.any():  # the posterior, given that their weights are zero
            gain = covariance[:, gone] @ np.linalg.pinv(covariance[np.ix_(gone, gone)])
            means, covariance = means - gain @ means[gone], covariance - gain @ covariance[gone]
        blend, kept = self.filled(), places[~gone]
        blend[-1, kept] = means[~gone]
        blend[np.ix_(kept, kept)] = covariance[np.ix_(~gone, ~gone)]
        return blend
