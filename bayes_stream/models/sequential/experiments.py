"""A/B tests."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from bayes_stream.arrays import padded
from bayes_stream.compiled import Array, quietly
from bayes_stream.models.base import Finding, Forecasts
from bayes_stream.models.checks import checked_weight, require
from bayes_stream.models.naive_bayes.moments import MEAN, SCATTER, WEIGHT
from bayes_stream.models.regression.numeric import Regressor, number, targets, with_densities
from bayes_stream.models.sequential import comparing
from bayes_stream.models.sequential.conjugate import group_of
from bayes_stream.models.sequential.families import BERNOULLI, GAUSSIAN, POISSON, updated
from bayes_stream.models.sequential.posterior import Decision, figures_of

MOST_ARMS = 100
_FAMILIES = {
    None: comparing.AUTOMATIC,
    "conversion": BERNOULLI,
    "count": POISSON,
    "amount": GAUSSIAN,
}
_JEFFREYS = {BERNOULLI: np.array([0.5, 0.5]), POISSON: np.array([0.5, 0.0])}
_LEVELS = np.append((np.arange(400) + 0.5) / 400, [0.025, 0.975])


class Arm(NamedTuple):
    """NaN stands for what is not known yet."""

    name: str
    trials: float
    rate: float  # the mean outcome of a trial
    low: float  # its 95% interval
    high: float
    chance_best: float
    lift: float  # over the control, as a share of the control's rate
    expected_loss: float  # for each trial, if this arm is chosen and not the best


class ABTest(Regressor):
    """Which arm of a test is best, with a decision that is safe to watch after every label.

    A record names its arm, and its label is the outcome: converted or not, a count, or an amount.

    Args:
        arm: the field that names the arm.
        trials: a field that says how many trials a record stands for. Its label is their total.
        outcome: by default "conversion" until some label cannot be one, and then "amount".
        control: the arm that lifts are measured from. By default one named so, or else the first
            by name.
        margin: arms whose rates surely differ by less than this are "equivalent".
        risk: of ever naming a winner among equal arms.
        shares: of the trials that each arm is meant to get, if not equal ones.
        better: whether a "higher" or a "lower" rate wins.

    >>> test = ABTest(arm="variant")
    >>> for n in range(400):
    ...     test.learn_one({"variant": "ab"[n % 2]}, n % 8 in (0, 1, 3))
    >>> test.decision.hypothesis, round(test.arms["b"].rate, 3)
    ('b', 0.5)
    """

    can_unlearn = reads_booleans = decides = True

    def __init__(
        self,
        arm: str = "variant",
        trials: str | None = None,
        outcome: Literal["conversion", "count", "amount"] | None = None,
        control: str | None = None,
        margin: float | None = None,
        risk: float = 0.05,
        shares: Mapping[str, float] | None = None,
        better: Literal["higher", "lower"] = "higher",
    ) -> None:
        self.arm, self.trials, self.outcome, self.control = arm, trials, outcome, control
        self.margin, self.risk, self.shares, self.better = margin, risk, shares, better
        require(outcome in _FAMILIES, "outcome", outcome, '"conversion", "count" or "amount"')
        require(better in ("higher", "lower"), "better", better, '"higher" or "lower"')
        require(margin is None or 0 < margin < math.inf, "margin", margin, "positive")
        require(0 < risk < 0.5, "risk", risk, "between 0 and 0.5")
        require(
            all(0 < s < math.inf for s in (shares or {}).values()), "shares", shares, "positive"
        )
        sign = 1.0 if better == "higher" else -1.0
        self._rules = comparing.Rules(_FAMILIES[outcome], float(risk), float(margin or 0), sign)
        self._rows = {group_of({arm: name}, arm): row for row, name in enumerate(shares or ())}
        self._arms, self._tally = np.zeros((len(self._rows), comparing.COLUMNS)), np.zeros(4)
        self._arms[:, comparing.SHARE] = [*(shares or {}).values()]
        self._tally[comparing.WINNER] = comparing.UNDECIDED
        self.findings: list[Finding] = []

    def _read(self, x: Any) -> tuple[str, float]:
        name = group_of(x, self.arm)
        trials = number(self.trials, x.get(self.trials)) if self.trials else 1.0
        require(trials > 0, f"field {self.trials!r}", trials, "positive")
        require(not self.shares or name in self._rows, "the arm", name, "among those with shares")
        return name, trials

    def _check_total(self, total: float, trials: float) -> None:
        if self.outcome in ("conversion", "count"):
            most = trials if self.outcome == "conversion" else math.inf
            require(0 <= total <= most and total % 1 == 0, "the label", total, f"a {self.outcome}")

    def check(self, x: Any, y: Any) -> None:
        trials = (math.inf if self.trials else 1) if x is None else self._read(x)[1]
        if y is not None:
            self._check_total(number("label", y), trials)

    @quietly
    def step_many(
        self, xs: Sequence[Any], ys: Sequence[Any], weights: Sequence[float]
    ) -> Forecasts:
        read, totals, rows = list(map(self._read, xs)), targets(ys, weights), self._rows.copy()
        for (name, trials), total, weight in zip(read, totals.tolist(), weights):
            if weight:
                self._check_total(total, trials)
                rows.setdefault(name, len(rows))
        require(len(rows) <= MOST_ARMS, "the number of arms", len(rows), f"{MOST_ARMS} at most")
        self._rows, self._arms = rows, padded(self._arms, len(rows), comparing.COLUMNS)
        given = np.reshape([(rows.get(name, -1), trials) for name, trials in read], (-1, 2))
        said, found = np.empty((len(xs), 3)), np.full(2, -1)
        comparing.predict_and_learn(
            self._arms,
            self._tally,
            self._rules,
            np.column_stack([given, totals, weights]),
            said,
            found,
        )
        signals = zip(found.tolist(), ("decision", "uneven_assignment"), (False, True))
        self.findings = [Finding(*each) for each in signals if each[0] >= 0]
        return with_densities(said, totals)

    def unlearn_one(self, x: Any, y: Any, w: float = 1.0) -> None:
        """Take a label back. A decision stands."""
        self.step_many([x], [y], [-checked_weight(w)])

    @property
    def decision(self) -> Decision | None:
        """The winning arm or "equivalent", and after how many labels. It stands once made."""
        winner, after = map(int, self._tally[[comparing.WINNER, comparing.DECIDED_AT]])
        if winner == comparing.UNDECIDED:
            return None
        return Decision(
            "equivalent" if winner == comparing.EQUIVALENT else list(self._rows)[winner], after
        )

    @property
    def is_uneven(self) -> bool:
        """Whether the arms' trials have strayed from their shares, far beyond chance."""
        return bool(self._tally[comparing.IS_UNEVEN])

    def _quantiles(self, arm: Array) -> Array:
        """Of the posterior of its rate, under Jeffreys' prior."""
        from scipy import special  # slow to import

        family = self._rules.family
        if family == comparing.AUTOMATIC:
            family = GAUSSIAN if self._arms[:, comparing.AMOUNTS].any() else BERNOULLI
        if family == GAUSSIAN:
            freedom = arm[comparing.ROWS] - 1
            return arm[MEAN] + np.sqrt(arm[SCATTER] / freedom / arm[WEIGHT]) * special.stdtrit(
                freedom, _LEVELS
            )
        first, second, _, _ = updated(family, _JEFFREYS[family], arm)
        if family == BERNOULLI:
            return special.betaincinv(first, second, _LEVELS)
        rates = special.gammaincinv(first, _LEVELS) / second
        spread = arm[SCATTER] / max(arm[comparing.ROWS] - 1, 1)
        return first / second + (rates - first / second) * max(spread * second / first, 1) ** 0.5

    @property
    @quietly
    def arms(self) -> dict[str, Arm]:
        """Those that have had a label, by name."""
        if not (
            own := {
                n: self._arms[row]
                for n, row in sorted(self._rows.items())
                if self._arms[row, WEIGHT]
            }
        ):
            return {}
        quantiles = np.array(list(map(self._quantiles, own.values())))
        chances, losses = _standings(np.sort(self._rules.sign * quantiles[:, :-2]))
        named = next((name for name in own if name.casefold() == "control"), next(iter(own)))
        base = own[name][MEAN] if (name := self.control or named) in own else math.nan
        base = base or math.nan
        rows = zip(own, np.array([*own.values()])[:, :2], quantiles[:, -2:], chances, losses)
        return {
            name: Arm(
                name, *map(float, (*sample, *ends, chance, (sample[MEAN] - base) / abs(base), loss))
            )
            for name, sample, ends, chance, loss in rows
        }

    def figures(self) -> dict[str, Any]:
        return {"arms": [arm._asdict() for arm in self.arms.values()]} | figures_of(self.decision)

    @property
    def fields_read(self) -> list[str]:
        return [*filter(None, [self.arm, self.trials])]

    @property
    def labels_learnt(self) -> int:
        return round(self._tally[comparing.LABELS])

    @property
    def nbytes(self) -> int:
        return 1000 + 200 * len(self._rows)

    def export(self) -> dict[str, Any]:
        return {"names": list(self._rows), "arms": self._arms, "tally": self._tally}

    def restore(self, learnt: Mapping[str, Any]) -> None:
        self._rows = {name: row for row, name in enumerate(learnt["names"])}
        self._arms, self._tally = learnt["arms"].copy(), learnt["tally"].copy()


def _standings(quantiles: Array) -> tuple[Array, Array]:
    """Each arm's chance of being the largest, and how far it is expected to fall short of that."""
    if np.isnan(quantiles).any():
        return np.full(len(quantiles), np.nan), np.full(len(quantiles), np.nan)
    sides = [[own.searchsorted(quantiles, side) for own in quantiles] for side in ("left", "right")]
    below = np.sum(sides, axis=0) / (2 * quantiles.shape[1])
    beats = below.prod(axis=0) / np.einsum("aaq->aq", below)
    beats /= beats.sum()
    return beats.sum(axis=1), ((beats * quantiles).sum() - quantiles.mean(axis=1)).clip(0)
