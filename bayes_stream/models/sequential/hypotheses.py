"""The kinds of hypothesis that `HypothesisPosterior` weighs."""

import abc
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from bayes_stream.compiled import Array
from bayes_stream.models.checks import positive, require
from bayes_stream.models.descriptions import Described, imported
from bayes_stream.models.regression.numeric import numbers, single_number, targets
from bayes_stream.models.sequential.conjugate import BetaBernoulli as BetaBernoulli
from bayes_stream.models.sequential.conjugate import DirichletCategorical as DirichletCategorical
from bayes_stream.models.sequential.conjugate import GammaPoisson as GammaPoisson
from bayes_stream.models.sequential.conjugate import NormalGamma as NormalGamma

Function = Callable[..., float] | str  # a string is an import path, "package.module:name"


class Hypothesis(Described, abc.ABC):
    """A fixed account of how labels arise."""

    classes: Sequence[Any] | None = None  # None if labels are numbers
    needs_features = False
    fields_read: Collection[str] | None = None  # as for a model

    @abc.abstractmethod
    def forecast(self, xs: Sequence[Any], ys: Sequence[Any], weights: Sequence[float]) -> Array:
        """A row for each record: the probability of each of `classes`, or else a mean, a stddev
        and the log density of the label."""

    def check(self, x: Any, y: Any) -> None:
        """Raise ValueError if there would be no forecast for this record or label."""
        if x is not None:
            self.forecast([x], [y], [float(y is not None)])

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in self.settings().items())
        return f"{type(self).__name__}({settings})"


def _columns(count: int, *columns: Any) -> Array:
    return np.column_stack([np.broadcast_to(column, count) for column in columns])


def _normal(means: Any, stddev: float, ys: Sequence[Any], weights: Sequence[float]) -> Array:
    distance = np.clip((targets(ys, weights) - means) / stddev, -1e140, 1e140)
    log_density = -0.5 * distance**2 - math.log(stddev * math.sqrt(2 * math.pi))
    return _columns(len(ys), means, stddev, log_density)


def _resolved(function: Function) -> Callable[..., float]:
    found = imported(function) if isinstance(function, str) else function
    require(callable(found), "function", function, "a function or its import path")
    return found


def _call(function: Callable[..., float], *arguments: Any) -> float:
    try:
        return float(function(*arguments))
    except Exception as error:
        name = getattr(function, "__name__", "the function")
        given = ", ".join(f"{argument!r:.80}" for argument in arguments)
        raise ValueError(f"{name}({given}) raised {type(error).__name__}: {error}") from error


class Categorical(Hypothesis):
    """Each class has a fixed probability.

    Args:
        probabilities: by class. They must sum to 1.
    """

    fields_read = ()

    def __init__(self, probabilities: Mapping[Any, float]) -> None:
        chances = list(probabilities.values())
        valid = min(chances, default=-1) >= 0 and math.isclose(sum(chances), 1, abs_tol=1e-6)
        require(valid, "probabilities", probabilities, "from 0 up, and sum to 1")
        self.probabilities, self.classes = probabilities, list(probabilities)
        self._row = np.array(chances) / math.fsum(chances)

    def forecast(self, xs: Sequence[Any], ys: Sequence[Any], weights: Sequence[float]) -> Array:
        return np.broadcast_to(self._row, (len(xs), len(self._row)))


class Bernoulli(Categorical):
    """The label is true, or 1, with probability `p`.

    Args:
        p: from 0 to 1.
    """

    def __init__(self, p: float) -> None:
        require(0 <= p <= 1, "p", p, "from 0 to 1")
        super().__init__({False: 1 - p, True: p})
        self.p = p


class Gaussian(Hypothesis):
    """The label is normally distributed, whatever the record.

    Args:
        mean: the label's mean.
        stddev: its standard deviation, above zero.
    """

    fields_read = ()

    def __init__(self, mean: float, stddev: float) -> None:
        require(math.isfinite(mean), "mean", mean, "finite")
        self.mean, self.stddev = mean, positive("stddev", stddev)

    def forecast(self, xs: Sequence[Any], ys: Sequence[Any], weights: Sequence[float]) -> Array:
        return _normal(self.mean, self.stddev, ys, weights)


class Poisson(Hypothesis):
    """The label is a count of events that come at this rate.

    Args:
        rate: the mean count for one label, above zero.
    """

    fields_read = ()

    def __init__(self, rate: float) -> None:
        self.rate = positive("rate", rate)

    def check(self, x: Any, y: Any) -> None:
        self.forecast([x], [y], [float(y is not None)])

    def forecast(self, xs: Sequence[Any], ys: Sequence[Any], weights: Sequence[float]) -> Array:
        counts = targets(ys, weights)
        for bad in counts[(counts < 0) | (counts % 1 > 0)].tolist():
            raise ValueError(f"a Poisson label must be a whole number from 0 up, got {bad}")
        log_factorials = np.array([math.lgamma(count + 1) for count in counts.tolist()])
        log_mass = counts * math.log(self.rate) - self.rate - log_factorials
        return _columns(len(ys), self.rate, math.sqrt(self.rate), log_mass)


class Distribution(Hypothesis):
    """A distribution of `scipy.stats` by name, or a frozen one.

    Args:
        name: such as "gamma". Or a frozen distribution, which brings its own parameters.
        args, kwargs: the parameters of a named distribution, as scipy takes them.
    """

    fields_read = ()

    def __init__(
        self, name: Any, args: Sequence[float] = (), kwargs: Mapping[str, float] | None = None
    ) -> None:
        from scipy import stats

        if isinstance(name, str):
            family = getattr(stats, name, None)
            known = isinstance(family, stats.rv_continuous | stats.rv_discrete)
            require(known, "name", name, "a distribution of scipy.stats")
            self._frozen = family(*args, **(kwargs or {}))  # type: ignore[misc]
        else:
            self._frozen = name
            family_name = name.dist.name
            if type(getattr(stats, family_name, None)) is type(name.dist):
                name, args, kwargs = family_name, self._frozen.args, self._frozen.kwds
        self.name, self.args, self.kwargs = name, args, kwargs
        require(not np.isnan(self._frozen.support()[0]), "args", args, f"valid for {name}")
        self._moments = self._frozen.mean(), self._frozen.std()

    def check(self, x: Any, y: Any) -> None:
        """Every number has a density, if only zero."""

    def forecast(self, xs: Sequence[Any], ys: Sequence[Any], weights: Sequence[float]) -> Array:
        log_density = getattr(self._frozen, "logpdf", None) or self._frozen.logpmf
        return _columns(len(ys), *self._moments, log_density(targets(ys, weights)))


class Polynomial(Hypothesis):
    """y = coefficients[0] + coefficients[1] x + ... plus Gaussian noise of stddev `noise`.

    Args:
        coefficients: from the constant term up.
        noise: the standard deviation of the label about the curve, above zero.
        field: the field that holds x. Without it, a record is a number or has only one field.
    """

    needs_features = True

    def __init__(self, coefficients: Sequence[float], noise: float, field: str | None = None):
        self.coefficients, self.noise, self.field = coefficients, positive("noise", noise), field
        self.fields_read = [field] if field else None
        self._highest_first = numbers(coefficients, "coefficients")[::-1]

    def forecast(self, xs: Sequence[Any], ys: Sequence[Any], weights: Sequence[float]) -> Array:
        with np.errstate(over="ignore"):
            means = np.polyval(self._highest_first, [single_number(x, self.field) for x in xs])
        return _normal(numbers(means.tolist(), "the curve's value"), self.noise, ys, weights)


class Curve(Hypothesis):
    """y = function(x) plus Gaussian noise of stddev `noise`. x is the record, or its `field`.

    Args:
        function: gives the label's mean. A string is an import path, "package.module:name".
        noise: the standard deviation of the label about the curve, above zero.
        field: a numeric field to pass as x, in place of the whole record.
    """

    needs_features = True

    def __init__(self, function: Function, noise: float, field: str | None = None) -> None:
        self.function, self.noise, self.field = function, positive("noise", noise), field
        self.fields_read = [field] if field else None
        self._function = _resolved(function)

    def forecast(self, xs: Sequence[Any], ys: Sequence[Any], weights: Sequence[float]) -> Array:
        inputs = [single_number(x, self.field) for x in xs] if self.field else xs
        means = numbers([_call(self._function, x) for x in inputs], "the curve's value")
        return _normal(means, self.noise, ys, weights)


class LogLikelihood(Hypothesis):
    """`function(x, y)` is log p(y | x). It predicts only if `classes` lists the possible labels.

    Args:
        function: takes a record and a label. A string is an import path, "package.module:name".
        classes: the possible labels, or None if labels are numbers.
    """

    def __init__(self, function: Function, classes: Sequence[Any] | None = None) -> None:
        self.function, self.classes = function, classes
        self._function = _resolved(function)

    def _at(self, x: Any, y: Any) -> float:
        value = _call(self._function, x, y)
        require(value < math.inf, "a log-likelihood", value, "a number or -inf")
        return value

    def forecast(self, xs: Sequence[Any], ys: Sequence[Any], weights: Sequence[float]) -> Array:
        if self.classes:
            values = [self._at(x, y) for x in xs for y in self.classes]
            return np.exp(values).reshape(len(xs), len(self.classes))
        log_density = [self._at(x, y) if w else math.nan for x, y, w in zip(xs, ys, weights)]
        return _columns(len(xs), math.nan, math.nan, log_density)
