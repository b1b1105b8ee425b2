"""The sequential posterior over a finite set of hypotheses."""

import copy
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from river import base

from bayes_stream.compiled import Array, quietly
from bayes_stream.models.base import ABSENT, Forecasts, Model
from bayes_stream.models.checks import checked_weight, require
from bayes_stream.models.descriptions import as_key
from bayes_stream.models.regression.numeric import (
    LOG_DENSITY,
    MEAN,
    STDDEV,
    Regressor,
    numbers,
    targets,
)
from bayes_stream.models.sequential import hypotheses as kinds
from bayes_stream.models.sequential.belief import DECIDED, EVIDENCE, LABELS, Belief, update
from bayes_stream.models.sequential.hypotheses import Hypothesis
from bayes_stream.models.sequential.river_models import RiverModel
from bayes_stream.models.sequential.stepwise import Stepwise

_LEAST_CHANCE = 1e-300  # for a model that learns: it may yet be right, so is never ruled out


class Decision(NamedTuple):
    hypothesis: Hashable
    after_labels: int  # how many labels it took to pass the threshold


def figures_of(decision: Decision | None) -> dict[str, Any]:
    return {"decided": str(decision[0]), "decided_after": decision[1]} if decision else {}


def _prepared(name: Hashable, given: Any) -> Any:
    if isinstance(given, Hypothesis):
        return given
    if isinstance(given, Model):
        return copy.deepcopy(given)
    if isinstance(given, base.Estimator):
        return RiverModel(copy.deepcopy(given))
    if hasattr(given, "dist"):
        return kinds.Distribution(given)
    require(callable(given), f"hypothesis {name!r}", given, "a hypothesis, a model or a function")
    return kinds.LogLikelihood(given)


def _classifies(hypothesis: Any) -> bool:
    return bool(hypothesis.classes) if isinstance(hypothesis, Hypothesis) else hypothesis.classifies


class HypothesisPosterior(Model, base.Estimator):
    """P(hypothesis | labels so far), kept in log space, and predictions from all hypotheses.

    It is a river classifier or regressor, according to the labels that its hypotheses describe.

    Args:
        hypotheses: by name. Each is a kind from `bayes_stream.hypotheses`, a model (whose copy
            learns), a frozen scipy distribution, or a function of x and y that gives log p(y | x).
            They must all describe classes, or all numbers.
        prior: a probability for every name, scaled to sum to one. It is uniform by default.
        predict: "average" weighs all hypotheses by the posterior. "map" uses the most probable,
            and "ml" the likeliest.
        threshold: the probability, between 0.5 and 1, at which a hypothesis is the `decision`.
        switch_rate: the chance, at each label, that the truth is drawn afresh from the prior. It
            lets the posterior follow a world that changes, but rules out unlearning.

    >>> from bayes_stream.models.sequential.hypotheses import Bernoulli
    >>> model = HypothesisPosterior({"fair": Bernoulli(0.5), "loaded": Bernoulli(0.9)})
    >>> for _ in range(6):
    ...     model.learn_one({}, True)
    >>> round(model.posterior["loaded"], 3), model.decision
    (0.971, Decision(hypothesis='loaded', after_labels=6))
    """

    def __new__(cls, hypotheses: Any = None, *args: Any, **kwargs: Any) -> Any:
        valid = isinstance(hypotheses, Mapping) and hypotheses
        require(valid, "hypotheses", hypotheses, "a dict of at least one, by name")
        prepared = {name: _prepared(name, given) for name, given in hypotheses.items()}
        if len(found := set(map(_classifies, prepared.values()))) > 1:
            raise ValueError("the hypotheses must all describe classes, or all numbers")
        model = super().__new__(_OfClasses if found.pop() else _OfNumbers)
        model.hypotheses_ = prepared
        return model

    hypotheses_: dict[Hashable, Any]  # those that learn are copies, which do the learning

    def __init__(
        self,
        hypotheses: Mapping[Any, Any],
        prior: Mapping[Any, float] | None = None,
        predict: Literal["average", "map", "ml"] = "average",
        threshold: float = 0.95,
        switch_rate: float = 0.0,
    ) -> None:
        self.hypotheses, self.prior, self.predict = hypotheses, prior, predict
        self.threshold, self.switch_rate = threshold, switch_rate
        require(predict in ("average", "map", "ml"), "predict", predict, '"average", "map" or "ml"')
        require(0.5 < threshold < 1, "threshold", threshold, "between 0.5 and 1")
        require(0 <= switch_rate < 1, "switch_rate", switch_rate, "from 0 to below 1")
        chances = prior or dict.fromkeys(hypotheses, 1.0)
        require(
            chances.keys() == hypotheses.keys(), "prior", prior, f"given for {list(hypotheses)}"
        )
        shares = np.array([chances[name] for name in hypotheses], float)
        valid = shares.min() >= 0 and 0 < shares.sum() < math.inf
        require(valid, "prior", prior, "from 0 up, and not all zero")
        with np.errstate(divide="ignore"):
            self._log_prior = np.log(shares) - math.log(shares.sum())
        self._log_posterior = self._log_prior.copy()
        zeros, tally = np.zeros(len(shares)), np.array([0.0, 0, 0, -1, 0])
        self._belief = Belief(self._log_prior.copy(), zeros, zeros.copy(), tally)
        names = (name for h in self.hypotheses_.values() for name in _classes_of(h))
        self.classes_ = list(dict.fromkeys(names))

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        yield {"hypotheses": {"low": kinds.Gaussian(0, 1), "high": kinds.Gaussian(1, 1)}}

    def description(self) -> dict[str, Any]:
        return super().description() | {"kind": "HypothesisPosterior"}

    def settings(self) -> dict[str, Any]:
        given = {
            name: prepared if isinstance(prepared, Hypothesis) else self.hypotheses[name]
            for name, prepared in self.hypotheses_.items()
        }
        return super().settings() | {"hypotheses": given}

    @property
    def hypothesis_names(self) -> list[str]:
        return list(map(str, self.hypotheses))

    @property
    def log_posterior(self) -> dict[Any, float]:
        return dict(zip(self.hypotheses, self._log_posterior.tolist()))

    @property
    def posterior(self) -> dict[Any, float]:
        return {name: math.exp(value) for name, value in self.log_posterior.items()}

    @property
    def leading(self) -> Any:
        """The most probable hypothesis."""
        return list(self.hypotheses)[self._log_posterior.argmax()]

    @property
    def decision(self) -> Decision | None:
        """The hypothesis whose probability has passed the threshold and not fallen back."""
        decided, after = map(int, self._belief.tally[DECIDED:])
        return None if decided < 0 else Decision(list(self.hypotheses)[decided], after)

    def figures(self) -> dict[str, Any]:
        return super().figures() | figures_of(self.decision)

    @property
    def log_evidence(self) -> float:
        """log p(all labels | all records), over all hypotheses."""
        possible = self._belief.strikes[self._log_posterior.argmax()] < 1e-9
        return float(self._belief.tally[EVIDENCE]) if possible else -math.inf

    def log_bayes_factor(self, first: Hashable, second: Hashable) -> float:
        """log p(all labels | first) - log p(all labels | second)."""
        belief = self._belief
        fits = np.where(belief.strikes > 1e-9, -np.inf, belief.log_likelihoods).tolist()
        by_name = dict(zip(self.hypotheses, fits))
        return by_name[first] - by_name[second]

    @property
    def _learners(self) -> list[Any]:
        return [h for h in self.hypotheses_.values() if not isinstance(h, Hypothesis)]

    @property
    def needs_features(self) -> bool:
        return any(h.needs_features for h in self.hypotheses_.values())

    @property
    def fields_read(self) -> set[str] | None:
        each = [h.fields_read for h in self.hypotheses_.values()]
        return None if None in each else set().union(*each)

    def forget_records(self) -> None:
        for learner in self._learners:
            learner.forget_records()

    @property
    def can_unlearn(self) -> bool:
        return not self.switch_rate and all(each.is_exchangeable for each in self._learners)

    def unlearn_one(self, x: Any, y: Any, w: float = 1.0) -> None:
        if not self.can_unlearn:
            raise ValueError("only fixed or conjugate hypotheses, with no switch_rate, can unlearn")
        self.step_many([x], [y], [-checked_weight(w)])

    def check(self, x: Any, y: Any) -> None:
        for hypothesis in self.hypotheses_.values():
            hypothesis.check(x, y)

    def _forecasts(self, xs: Any, ys: Any, weights: Sequence[float]) -> list[Array]:
        """Each hypothesis's forecasts. All refusals come before any of them has learnt."""
        hypotheses = list(self.hypotheses_.values())
        fixed = {
            id(h): h.forecast(xs, ys, weights) for h in hypotheses if isinstance(h, Hypothesis)
        }
        for learner in self._learners[1:]:
            for x, y in zip(xs, ys):
                learner.check(x, y)
        return [
            fixed[id(h)] if id(h) in fixed else h.step_many(xs, ys, weights).values
            for h in hypotheses
        ]

    def _weigh(self, log_likelihoods: Array, weights: Any) -> tuple[Array, Array]:
        """Update on each label. Returns the posterior before each, and the shares to predict by.

        A label counts for nothing if all call it impossible, or one cannot judge it yet.
        """
        telling = np.isfinite(log_likelihoods.max(axis=1, initial=-np.inf))
        log_posteriors = np.empty((len(weights) + 1, len(self._log_prior)))
        log_posteriors[0], likeliest = self._log_posterior, np.empty(len(weights), np.int64)
        rule = self._log_prior, float(self.switch_rate), float(self.threshold)
        amounts = np.where(telling, weights, 0.0)
        update(self._belief, *rule, log_likelihoods, amounts, log_posteriors, likeliest)
        self._log_posterior, before = log_posteriors[-1].copy(), log_posteriors[:-1]
        if self.predict == "average":
            return before, before
        chosen = likeliest if self.predict == "ml" else before.argmax(axis=1)
        return before, np.where(chosen[:, None] == np.arange(before.shape[1]), 0.0, -np.inf)

    @property
    def labels_learnt(self) -> int:
        return round(self._belief.tally[LABELS])

    @property
    def nbytes(self) -> int:
        return sum(learner.nbytes for learner in self._learners)

    def export(self) -> dict[str, Any]:
        learners = [h.export() if isinstance(h, Model) else h for h in self._learners]
        belief = self._belief._asdict()
        return {"belief": belief, "log_posterior": self._log_posterior, "learners": learners}

    def restore(self, learnt: Mapping[str, Any]) -> None:
        self._belief = Belief(**{name: array.copy() for name, array in learnt["belief"].items()})
        self._log_posterior = learnt["log_posterior"].copy()
        names = [name for name, h in self.hypotheses_.items() if not isinstance(h, Hypothesis)]
        for name, state in zip(names, learnt["learners"], strict=True):
            if isinstance(state, RiverModel):  # a copy within one program; never from storage
                self.hypotheses_[name] = copy.deepcopy(state)
            else:
                self.hypotheses_[name] = self.hypotheses_[name].fresh()
                self.hypotheses_[name].restore(state)


class _OfNumbers(HypothesisPosterior, Regressor):
    """A posterior over hypotheses about a number."""

    def check(self, x: Any, y: Any) -> None:
        numbers([] if y is None else [y], "label")
        super().check(x, y)

    @quietly
    def step_many(
        self, xs: Sequence[Any], ys: Sequence[Any], weights: Sequence[float]
    ) -> Forecasts:
        if self._learners:
            targets(ys, weights)
        each = np.stack(self._forecasts(xs, ys, weights), axis=1)
        log_likelihoods = np.minimum(each[..., LOG_DENSITY], 1e3)  # a density can be infinite
        log_posteriors, log_shares = self._weigh(log_likelihoods, weights)
        shares, forecasts = np.exp(log_shares), np.empty((len(xs), 3))
        mean = forecasts[:, MEAN] = (shares * each[..., MEAN]).sum(axis=1, where=shares > 0)
        spreads = each[..., STDDEV] ** 2 + (each[..., MEAN] - mean[:, None]) ** 2
        forecasts[:, STDDEV] = np.sqrt((shares * spreads).sum(axis=1, where=shares > 0))
        forecasts[:, LOG_DENSITY] = np.logaddexp.reduce(log_shares + log_likelihoods, axis=1)
        return Forecasts(forecasts, posteriors=np.exp(log_posteriors))


class _OfClasses(Stepwise, HypothesisPosterior):
    """A posterior over hypotheses about a class."""

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        yield {"hypotheses": {"fair": kinds.Bernoulli(0.5), "loaded": kinds.Bernoulli(0.9)}}

    def check(self, x: Any, y: Any) -> None:
        if y is not None and not self._learners and y not in self.classes_:
            raise ValueError(f"no hypothesis allows the label {y!r:.80}, only {self.classes_}")
        super().check(x, y)

    @quietly
    def step_many(
        self, xs: Sequence[Any], ys: Sequence[Any], weights: Sequence[float]
    ) -> Forecasts:
        labels = dict.fromkeys(y for y, weight in zip(ys, weights) if weight)
        for label in labels:
            self.check(None, label)
        forecasts = self._forecasts(xs, ys, weights)
        offered = [name for h in self._learners for name in h.classes_]
        self.classes_ = list(dict.fromkeys([*self.classes_, *labels, *offered]))
        column = {name: index for index, name in enumerate(self.classes_)}
        each = np.full((len(forecasts), len(xs), len(column) + 1), ABSENT)
        for into, forecast, hypothesis in zip(each, forecasts, self.hypotheses_.values()):
            into[:, [column[name] for name in _classes_of(hypothesis)]] = forecast
        truth = [column[y] if weight else -1 for y, weight in zip(ys, weights)]
        chances = each[:, np.arange(len(xs)), truth].T
        learns = np.array([not isinstance(h, Hypothesis) for h in self.hypotheses_.values()])
        log_likelihoods = np.log(np.maximum(chances, learns * _LEAST_CHANCE), order="C")
        # One that learns cannot judge the first label of a class.
        silent = (chances[:, learns] == ABSENT).any(axis=1) | (chances.max(axis=1) <= 0)
        log_posteriors, log_shares = self._weigh(log_likelihoods, np.where(silent, 0, weights))
        average = sum(share[:, None] * p.clip(0) for share, p in zip(np.exp(log_shares).T, each))
        total = np.cumsum(average, axis=1)[:, -1:]
        known = (each.max(axis=0) != ABSENT) & (total > 0)
        values = np.where(known, average / np.where(total > 0, total, 1), ABSENT)
        return Forecasts(np.ascontiguousarray(values[:, :-1]), posteriors=np.exp(log_posteriors))

    def export(self) -> dict[str, Any]:
        return super().export() | {"classes": self.classes_}

    def restore(self, learnt: Mapping[str, Any]) -> None:
        super().restore(learnt)
        self.classes_ = list(map(as_key, learnt["classes"]))


def _classes_of(hypothesis: Any) -> Sequence[Any]:
    if isinstance(hypothesis, Hypothesis):
        return hypothesis.classes or ()
    return getattr(hypothesis, "classes_", ())
