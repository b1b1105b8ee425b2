"""A river classifier or regressor, seen as a hypothesis that learns."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from river import base

from bayes_stream.models.base import ABSENT, Forecasts


class RiverModel:
    """A regressor's errors are taken to be Gaussian, of a variance learnt from its past errors."""

    needs_features, fields_read = True, None

    is_exchangeable = False

    def __init__(self, model: Any) -> None:
        self.model = model
        self.classifies = isinstance(base.estimator.unwrap_estimator(model), base.Classifier)
        self.classes_: list[Any] = []
        self._errors, self._squares = 0, 0.0

    def step_many(
        self, xs: Sequence[Any], ys: Sequence[Any], weights: Sequence[float]
    ) -> Forecasts:
        rows = []
        for x, y, weight in zip(xs, ys, weights):
            if self.classifies:
                rows.append(self.model.predict_proba_one(x))
            else:
                rows.append(self._numeric(self.model.predict_one(x), y if weight else None))
            if weight:
                self.model.learn_one(x, y, **({} if weight == 1 else {"w": weight}))
        if self.classifies:
            self.classes_ = list(dict.fromkeys(name for row in rows for name in row))
            rows = [[row.get(name, ABSENT) for name in self.classes_] for row in rows]
        return Forecasts(np.array(rows, float).reshape(len(xs), -1))

    def _numeric(self, mean: float, y: float | None) -> tuple[float, float, float]:
        from scipy import stats

        count, squares = self._errors, self._squares
        stddev = math.sqrt(squares / (count - 2)) if count > 2 and squares else math.inf
        if y is None:
            return mean, stddev, math.nan
        self._errors, self._squares = count + 1, squares + (y - mean) ** 2
        if not squares:
            return mean, stddev, math.nan
        return mean, stddev, stats.t.logpdf(y, count, mean, math.sqrt(squares / count))

    def check(self, x: Any, y: Any) -> None:
        """river models have no way to tell beforehand."""
