"""A classifier's usual methods, for one that has only `step_many`."""

from collections.abc import Iterable, Sequence
from typing import Any

from river import base

from bayes_stream.compiled import Array
from bayes_stream.models.base import ABSENT, Model, steps_of
from bayes_stream.models.checks import checked_weight


class Stepwise(Model, base.Classifier):
    classifies = _multiclass = True

    def learn_one(self, x: Any, y: Any, w: float = 1.0) -> None:
        self.step_many([x], [y], [checked_weight(w)])

    def predict_proba_one(self, x: Any, **kwargs: Any) -> dict[Any, float]:
        row = self.step_many([x], [None], [0.0]).values[0].tolist()
        return {name: chance for name, chance in zip(self.classes_, row) if chance != ABSENT}

    def predict_learn_many(
        self,
        xs: Iterable[Any],
        ys: Iterable[Any] | None = None,
        weights: Sequence[float] | None = None,
    ) -> Array:
        """Each record's probabilities from exactly the labels before it; columns are `classes_`."""
        return self.step_many(*steps_of(xs, ys, weights)).values.clip(0)
