"""A base for a classifier of your own, which takes one record at a time."""

import abc
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bayes_stream.models.base import ABSENT, Forecasts, Model


class Classifier(Model):
    """Give it these four methods, and keep each argument of `__init__` under its own name.

    >>> class Commonest(Classifier):
    ...     def __init__(self):
    ...         self.counts = {}
    ...     def learn_one(self, x, y):
    ...         self.counts[y] = self.counts.get(y, 0) + 1
    ...     def predict_proba_one(self, x):
    ...         return {y: n / sum(self.counts.values()) for y, n in self.counts.items()}
    ...     def get_state(self):
    ...         return self.counts
    ...     def set_state(self, state):
    ...         self.counts = dict(state)
    >>> Commonest().step_many(["a", "b"], ["spam", None], [1, 0]).values[1].tolist()
    [1.0]
    """

    classifies = True
    classes_: list[Any] = []  # noqa: RUF012 - replaced, never changed
    labels_learnt = 0

    @abc.abstractmethod
    def learn_one(self, x: Any, y: Any) -> None:
        """It is also given `w` for a record whose weight is not 1."""

    @abc.abstractmethod
    def predict_proba_one(self, x: Any) -> Mapping[Any, float]: ...

    @abc.abstractmethod
    def get_state(self) -> Any:
        """What it has learnt, in dicts, lists, strings, numbers and NumPy arrays."""

    @abc.abstractmethod
    def set_state(self, state: Any) -> None:
        """Take on a copy of what `get_state` gave."""

    def step_many(
        self, xs: Sequence[Any], ys: Sequence[Any], weights: Sequence[float]
    ) -> Forecasts:
        labels, rows = [y for y, weight in zip(ys, weights) if weight], []
        self.classes_ = list(dict.fromkeys([*self.classes_, *labels]))
        self.labels_learnt += len(labels)
        for x, y, weight in zip(xs, ys, weights):
            said = self.predict_proba_one(x)
            rows.append([said.get(name, ABSENT) for name in self.classes_])
            if weight:
                self.learn_one(x, y, **({} if weight == 1 else {"w": weight}))
        return Forecasts(np.array(rows, float).reshape(len(xs), len(self.classes_)))

    def export(self) -> dict[str, Any]:
        return {"classes": self.classes_, "labels": self.labels_learnt, "own": self.get_state()}

    def restore(self, learnt: Mapping[str, Any]) -> None:
        self.classes_, self.labels_learnt = list(learnt["classes"]), learnt["labels"]
        self.set_state(learnt["own"])
