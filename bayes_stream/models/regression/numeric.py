"""The interface that models of a numeric label share."""

import abc
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from river import base

from bayes_stream.compiled import Array, quietly
from bayes_stream.features.fields import MAX_NUMBER, checked_number
from bayes_stream.models.base import Forecasts, Model, steps_of
from bayes_stream.models.checks import checked_weight, require

MEAN, STDDEV, LOG_DENSITY = range(3)  # the columns of a numeric forecast
NO_FORECASTS = np.empty((0, 3))
_FEW = 20  # labels, which are quicker to check one by one


class Predictive(NamedTuple):
    mean: float
    stddev: float  # infinite while the records so far say too little


def number(name: Any, value: Any, most: float = MAX_NUMBER) -> float:
    if type(value) is float and -most <= value <= most:
        return value
    return checked_number(name, value, -most, most)


def numbers(values: Iterable[Any], name: str) -> Array:
    return np.array([number(name, value) for value in values], float)


def targets(ys: Sequence[Any], weights: Sequence[float]) -> Array:
    """The labels that are to be learnt, and NaN for the others."""
    if len(ys) > _FEW and set(map(type, ys)) <= {float, bool}:
        labels = np.where(np.asarray(weights, bool), np.array(ys, float), 0.0)
        if np.abs(labels).max(initial=0) <= MAX_NUMBER:
            return np.where(np.asarray(weights, bool), labels, math.nan)
    return np.array([number("label", y) if w else math.nan for y, w in zip(ys, weights)], float)


def with_densities(said: Array, labels: Array) -> Forecasts:
    """From means and stddevs, as if each forecast were Gaussian."""
    distances = (labels - said[:, MEAN]) / said[:, STDDEV]
    said[:, LOG_DENSITY] = -(distances**2) / 2 - np.log(said[:, STDDEV] * math.sqrt(2 * math.pi))
    return Forecasts(said)


def single_number(x: Any, field: str | None) -> float:
    """The x of a record, which is a number, or a dict with that one field."""
    is_record = type(x) is not float and isinstance(x, Mapping)
    return number(field or "x", _only_value(x, field) if is_record else x)


def _only_value(record: Mapping[Any, Any], field: str | None) -> Any:
    if field is not None:
        return record.get(field)
    if len(record) != 1:
        raise ValueError(
            f"a curve needs one x, but the record has the fields {list(record)!r:.200};"
            " name the one to use with `field`"
        )
    (value,) = record.values()
    return value


class Regressor(Model, base.Regressor):
    def learn_one(self, x: Any, y: float, w: float = 1.0) -> None:
        self.step_many([x], [y], [checked_weight(w)])

    def predict_one(self, x: Any, **kwargs: Any) -> float:
        return self.step_many([x], [None], [0.0]).values.item(MEAN)

    def predict_distribution_one(self, x: Any) -> Predictive:
        """The mean and standard deviation of the next y at x, noise included."""
        return Predictive(*self.step_many([x], [None], [0.0]).values[0, :LOG_DENSITY].tolist())

    def predict_learn_many(
        self,
        xs: Iterable[Any],
        ys: Iterable[Any] | None = None,
        weights: Sequence[float] | None = None,
    ) -> Array:
        """A mean and a standard deviation for each record, from exactly the labels before it."""
        return self.step_many(*steps_of(xs, ys, weights)).values[:, :LOG_DENSITY]


class StudentRegressor(Regressor):
    """A regressor whose predictive distribution is a mixture of Student's t distributions."""

    field_type = "number"
    terms: Any
    coefficients: Any

    @property
    def coefficients_by_term(self) -> dict[str, float]:
        return dict(zip(self.terms, self.coefficients.tolist()))

    @abc.abstractmethod
    def _mixture(self, x: Any) -> tuple[Array, Array, Array, float]:
        """The components' weights, centres and squared scales, and their degrees of freedom."""

    @quietly
    def predict_interval_one(self, x: Any, level: float = 0.95) -> tuple[float, float]:
        """The central interval that holds the next y at x with this probability."""
        from scipy import optimize, special  # slow to import, and jobs do not need them

        require(0 < level < 1, "level", level, "between 0 and 1")
        weights, centres, spreads, freedom = self._mixture(x)
        used = weights > 1e-15
        weights, centres, scales = weights[used], centres[used], np.sqrt(spreads[used])
        if not (freedom > 0 and used.any() and np.all((scales > 0) & (scales < np.inf))):
            return -math.inf, math.inf

        def quantile(share: float) -> float:
            def excess(y: float) -> float:
                return weights @ special.stdtr(freedom, (y - centres) / scales) - share

            ends = centres + scales * special.stdtrit(freedom, share)
            low, high = float(ends.min()), float(ends.max())
            if not excess(low) < 0 < excess(high):
                return float(weights @ ends)
            return optimize.brentq(excess, low, high, xtol=scales.min() * 1e-12)

        return quantile((1 - level) / 2), quantile((1 + level) / 2)
