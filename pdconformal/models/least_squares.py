"""Least squares and ridge, and their leave-one-out fits in closed form."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pdconformal.core.layout import Layout
from pdconformal.core.rows import Array, Rows, blocks
from pdconformal.models.base import LinearModel, Regressor
from pdconformal.models.factorisation import Factorisation
from pdconformal.models.quantile import LinearQuantile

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
        e = self._target - self.Z @ self._fit
        e[[i for i, alone in self.pivots.items() if alone]] = 0
        return e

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
        sizes = np.abs(self.e).mean(), np.abs(self._target).mean(), np.abs(self.rows.y).max()
        return float(np.dot([1e-10, 1e-14, 4e-16], sizes))

    @cached_property
    def pivots(self) -> dict[int, bool]:
        """The rows of leverage near 1, and whether each alone determines some coefficient."""
        near = np.flatnonzero(1 - self.h < MIN_SLACK)
        found: dict[int, bool] = {}
        for run in blocks(len(near), len(self.h), cells=2**22):
            i = near[run]
            hat = self.Z[i] @ self.Z.T
            hat[np.arange(len(i)), i] = 0
            pull = np.sqrt(self.w[i] * (hat**2 @ self.w))  # on the other rows' fits
            alone = (pull < self.factors.noise / 10) & (not self.learner.penalty)
            found |= dict(zip(i.tolist(), alone.tolist(), strict=True))
        return found

    @cached_property
    def outliers(self) -> list[int]:
        """Rows so far out, in x or in y, that taking them out by formula would lose digits."""
        found = {i for i, alone in self.pivots.items() if not alone}
        if len(self.h) > self.factors.rank + 1:
            squares = self.w * self.e**2
            rest = squares.sum() - squares / np.maximum(1 - self.h, MIN_SLACK)
            found |= {*np.flatnonzero(rest < 1e-10 * squares.sum())[:2].tolist()}
        return sorted(i for i in found if not self.pivots.get(i))

    @cached_property
    def r(self) -> Array:
        """Leave-one-out residuals. Without row i the prediction at z drops by w_i r_i z . z_i."""
        r = self.e / np.maximum(1 - self.h, MIN_SLACK)
        if len(ids := self.apart.ids):
            r[ids] = self.rows.y[ids] - self.apart(self.rows[ids]).diagonal()
        return r

    @cached_property
    def apart(self) -> Apart:
        """The fits without each row for which that formula fails."""
        alone = [i for i, alone in self.pivots.items() if alone]
        coefficients = np.empty((len(self.model.coefficients), 0))
        if alone:
            # Without such a row, the others leave free the direction that moves its fit alone.
            free = self.factors.T @ (self.Z[alone].T * self.w[alone])
            error = (self.rows.X - self.factors.centre) @ free
            error[alone, np.arange(len(alone))] -= 1
            free -= self.factors.T @ ((self.Z.T * self.w) @ error)  # one step of refinement
            step = self.factors.least_effects_each(free, self.model.coefficients)
            coefficients = self.model.coefficients[:, None] + free * step
        refits = [self.learner.fit(self.rows[np.arange(len(self.h)) != i]) for i in self.outliers]
        return Apart(np.array(alone + self.outliers, int), self.model, coefficients, refits)


@dataclass(frozen=True, eq=False)
class Apart:
    """Held-out fits that are kept whole: first changed coefficients, then real refits."""

    ids: Array  # the row that each leaves out
    model: LinearModel
    coefficients: Array
    refits: list[LinearModel]

    def __call__(self, rows: Rows) -> Array:
        """Their predictions, with a column for each fit."""
        level = rows.plus_offset(np.full(len(rows), self.model.level))[:, None]
        changed = level + (rows.X - self.model.centre) @ self.coefficients
        return np.column_stack([changed, *(refit(rows) for refit in self.refits)])
