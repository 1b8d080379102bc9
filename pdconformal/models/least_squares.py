"""Least squares and ridge, and their leave-one-out fits in closed form."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..layout import Layout
from ..rows import Array, Rows
from .base import LinearModel, Regressor
from .factorisation import Factorisation
from .quantile import LinearQuantile

#: Dividing by a smaller 1 - h would lose too many digits.
MIN_SLACK = 1e-4


@dataclass(frozen=True, eq=False)
class LeastSquares(Regressor):
    """Least squares, with an optional ridge penalty that spares the intercept."""

    layout: Layout
    penalty: float = 0
    name: str = "least squares"
    linear = True

    def fit(self, rows: Rows) -> LinearModel:
        return Solution(self, rows).model

    def at_quantile(self, level: float) -> Regressor | None:
        return None if self.penalty else LinearQuantile(self.layout, level)


class Solution:
    """One least-squares fit, with all that is needed to leave rows out of it or add one."""

    def __init__(self, learner: LeastSquares, rows: Rows) -> None:
        self.learner, self.rows = learner, rows
        self.factors = Factorisation(rows.X, rows.weight, learner.layout, learner.penalty)
        self.w = self.factors.relative(rows.weight, len(rows))
        self.Z = self.factors.whiten(rows.X)
        target = rows.target
        level = float(self.w @ target / len(rows)) if learner.layout.intercept else 0.0
        self._target = target - level
        self._fit = (self.w * self._target) @ self.Z
        self.model = LinearModel(self.factors.centre, level, self.factors.T @ self._fit)

    @cached_property
    def e(self) -> Array:
        """Residuals."""
        return self._target - self.Z @ self._fit

    @cached_property
    def norm(self) -> Array:
        return np.sqrt(np.einsum("ij,ij->i", self.Z, self.Z))

    @cached_property
    def h(self) -> Array:
        """Leverages."""
        return self.w * self.norm**2

    @cached_property
    def tolerance(self) -> float:
        """A residual smaller than this is rounding error."""
        return float(1e-11 * np.abs(self._target).mean() + 1e-15 * np.abs(self.rows.y).max())

    @cached_property
    def pivots(self) -> dict[int, bool]:
        """The rows of leverage near 1, and whether each alone determines some coefficient."""
        found = {}
        for i in np.flatnonzero(1 - self.h < MIN_SLACK):
            hat = np.sqrt(self.w * self.w[i]) * (self.Z @ self.Z[i])
            hat[i] = 0
            found[int(i)] = not self.learner.penalty and bool(np.linalg.norm(hat) < 1e-11)
        return found

    @cached_property
    def r(self) -> Array:
        """Leave-one-out residuals. Without row i the prediction at z drops by w_i r_i z . z_i."""
        r = self.e / np.maximum(1 - self.h, MIN_SLACK)
        for i, alone in self.pivots.items():
            if alone:  # the other rows leave this direction free
                free = self.w[i] * self.factors.T @ self.Z[i][:, None]
                r[i] = -self.factors.least_effects(free, self.model.coefficients[:, None])[0, 0]
            else:
                r[i] = self.rows.y[i] - self.without(i).model(self.rows[i : i + 1])[0]
        return r

    def without(self, i: int) -> Solution:
        """A real refit."""
        return Solution(self.learner, self.rows[np.delete(np.arange(len(self.rows)), i)])
