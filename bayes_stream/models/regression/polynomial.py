"""A curve of unknown degree through noisy points."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from numpy.polynomial import Polynomial

from bayes_stream.compiled import Array, quietly
from bayes_stream.models.base import Forecasts
from bayes_stream.models.checks import checked_weight, fading, require
from bayes_stream.models.regression.degrees import (
    MAX_DEGREE,
    ORIGIN,
    SEEN,
    WIDTH_COUNT,
    WIDTHS,
    Grid,
    fill_grid,
    learn,
    mean_at,
    predict_and_learn,
)
from bayes_stream.models.regression.numeric import (
    StudentRegressor,
    number,
    single_number,
)


class PolynomialPosterior(StudentRegressor):
    """The posterior over the degree of a curve through noisy points, and predictions from it.

    Args:
        max_degree: the highest degree that is weighed.
        hyperparameters: "integrate" averages over the degree, the noise and the prior's width.
            "best" predicts from those of greatest evidence.
        field: the one that holds x, if records have several.
        half_life: the number of labels after which a point counts half. None forgets nothing.

    >>> model = PolynomialPosterior()
    >>> for x in range(30):
    ...     model.learn_one(1_700_000_000 + 60 * x, (x - 12) ** 2 + x % 3)
    >>> model.leading
    2
    """

    def __init__(
        self,
        max_degree: int = 8,
        hyperparameters: Literal["integrate", "best"] = "integrate",
        field: str | None = None,
        half_life: float | None = None,
    ) -> None:
        self.max_degree, self.hyperparameters = max_degree, hyperparameters
        self.field, self.half_life = field, half_life
        valid = isinstance(max_degree, int) and 0 <= max_degree <= MAX_DEGREE
        require(valid, "max_degree", max_degree, f"from 0 to {MAX_DEGREE}")
        known = hyperparameters in ("integrate", "best")
        require(known, "hyperparameters", hyperparameters, '"integrate" or "best"')
        self._kept, self._integrate = fading(half_life), hyperparameters == "integrate"
        self._factor, self._frame = np.zeros((max_degree + 2, max_degree + 2)), np.zeros(4)

    def check(self, x: Any, y: Any) -> None:
        if x is not None:
            single_number(x, self.field)
        if y is not None:
            number("label", y)

    def step_many(
        self, xs: Sequence[Any], ys: Sequence[Any], weights: Sequence[float]
    ) -> Forecasts:
        flat: list[float] = []
        for x, y, weight in zip(xs, ys, weights):
            flat += single_number(x, self.field), number("label", y) if weight else math.nan, weight
        forecasts, posteriors = np.empty((len(xs), 3)), np.empty((len(xs), self.max_degree + 1))
        model = self._factor, self._frame, self._kept, self._integrate
        points = np.array(flat, float).reshape(-1, 3)
        predict_and_learn(*model, points, self._blank_grid(), forecasts, posteriors)
        return Forecasts(forecasts, None, posteriors)

    def learn_one(self, x: Any, y: float, w: float = 1.0) -> None:
        x, y = single_number(x, self.field), number("label", y)
        if checked_weight(w):
            learn(self._factor, self._frame, self._kept, x, y, float(w))

    def predict_one(self, x: Any, **kwargs: Any) -> float:
        return mean_at(self._factor, self._frame, self._integrate, single_number(x, self.field))

    def _blank_grid(self) -> Grid:
        return Grid(*np.empty((len(Grid._fields), (self.max_degree + 1) * WIDTH_COUNT)))

    def _at(self, x: float) -> tuple[Array, Grid]:
        posterior, grid = np.empty(self.max_degree + 1), self._blank_grid()
        fill_grid(self._factor, self._frame, self._integrate, x, grid, posterior)
        return posterior, grid

    def _mixture(self, x: Any) -> tuple[Array, Array, Array, float]:
        _, grid = self._at(single_number(x, self.field))
        freedom = self._frame[SEEN] - 1 if self._integrate else math.inf
        return grid.weights, grid.centres, grid.spreads, freedom

    @property
    def fields_read(self) -> list[str] | None:
        return None if self.field is None else [self.field]

    @property
    def hypothesis_names(self) -> list[str]:
        return [f"degree {degree}" for degree in range(self.max_degree + 1)]

    @property
    def posterior(self) -> dict[int, float]:
        """The probability of each degree. One that the points cannot yet test has none."""
        return dict(enumerate(self._at(self._frame[ORIGIN])[0].tolist()))

    @property
    def leading(self) -> int:
        """The most probable degree."""
        posterior = self.posterior
        return max(posterior, key=posterior.__getitem__)

    @property
    def terms(self) -> list[str]:
        """The name of each of `coefficients`."""
        return ["1", "x", *(f"x^{power}" for power in range(2, MAX_DEGREE + 1))][: self.leading + 1]

    @property
    @quietly
    def coefficients(self) -> Array:
        """Their posterior mean under the leading degree, constant first."""
        size, (seen, origin, _, level) = self.leading + 1, self._frame
        if not seen:
            return np.zeros(1)
        scores = self._at(origin)[1].scores.reshape(-1, WIDTH_COUNT)[size - 1]
        kept = np.average(1 - 1 / (1 + seen * WIDTHS), weights=np.exp(scores - scores.max()))
        fits = self._factor[:size, -1] * [1, *[kept] * (size - 1)]
        return self._in_x(fits) + level * (np.arange(size) == 0)

    def _in_x(self, fits: Array) -> Array:
        size, (_, origin, unit, _) = len(fits), self._frame
        standardised = Polynomial(np.linalg.solve(self._factor[:size, :size], fits))
        in_x = standardised(Polynomial([-origin, 1]) / (unit or 1))
        return np.pad(in_x.coef, (0, size - len(in_x.coef)))

    @property
    def coefficient_stddevs(self) -> dict[str, float]:
        """Under the leading degree and a flat prior."""
        size = self.leading + 1
        if (freedom := self._frame[SEEN] - size) <= 2:
            return {}
        noise = np.linalg.norm(self._factor[size:, -1]) / math.sqrt(freedom - 2)
        roots = np.array(list(map(self._in_x, np.eye(size))))
        return dict(zip(self.terms, (noise * np.linalg.norm(roots, axis=0)).tolist()))

    @property
    @quietly
    def log_evidence(self) -> float:
        """log p(all y | all x), with the improper priors counted as densities of one."""
        seen, total = self._frame[SEEN], float((self._factor[1:, -1] ** 2).sum())
        if seen <= 1 or not total:
            return 0.0
        scores, half = self._at(self._frame[ORIGIN])[1].scores, (seen - 1) / 2
        constant = math.lgamma(half) - half * math.log(math.pi * total) - 0.5 * math.log(seen)
        return float(constant + np.logaddexp.reduce(scores) - math.log(np.isfinite(scores).sum()))

    @property
    def labels_learnt(self) -> int:
        return round(self._frame[SEEN])

    @property
    def nbytes(self) -> int:
        return self._factor.nbytes

    def export(self) -> dict[str, Any]:
        return {"factor": self._factor, "frame": self._frame}

    def restore(self, learnt: Mapping[str, Any]) -> None:
        self._factor, self._frame = learnt["factor"].copy(), learnt["frame"].copy()
