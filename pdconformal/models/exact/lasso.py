"""The lasso and the elastic net, whose residuals are piecewise linear in a new response."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from pdconformal.core.rows import Array
from pdconformal.models.exact import active_set, lasso_path
from pdconformal.models.exact.active_set import PenalisedProblems
from pdconformal.models.exact.base import Abilities, ColumnScales, Scaling
from pdconformal.models.exact.lasso_path import PathState
from pdconformal.models.exact.penalised import PenalisedFit, PenalisedModel
from pdconformal.models.solver import ResidualPaths

#: With under three rows a column, a path may run to its end, and solve this many at each step.
MAX_ACTIVE = 400


def lasso_settings(estimator: Any) -> LassoModel | None:
    """Of a Lasso or an ElasticNet, unless it is told to stop short of the solution."""
    alpha, ratio = estimator.alpha, estimator.l1_ratio
    if alpha == 0 or estimator.max_iter < 1000 or estimator.tol > 1e-4:
        return None
    if not isinstance(estimator.precompute, bool | np.bool_):  # the Gram matrix of other rows
        return None
    intercept, positive = bool(estimator.fit_intercept), bool(estimator.positive)
    return LassoModel(float(alpha * ratio), float(alpha * (1 - ratio)), intercept, positive)


class LassoModel(PenalisedModel):
    def fit(self, scaling: Scaling, X: Array, y: Array) -> LassoFit:
        return LassoFit(self, scaling, X, y)

    def penalties(self, rows: int) -> tuple[float, float]:
        return rows * self.l1, rows * self.l2  # scikit-learn's are for each row

    def abilities(self, scaling: Scaling, X: Array, y: Array) -> Abilities:
        (n, p), able = X.shape, super().abilities(scaling, X, y)
        too_slow = 3 * p > n and self._most_active(n, p) > MAX_ACTIVE
        return able._replace(adds_rows=False) if too_slow else able

    def is_lost_in_rounding(self, scaling: Scaling, X: Array, y: Array) -> bool:
        """A fit that all but passes through every row has residuals of the size of its penalty."""
        n, columns = len(X), ColumnScales(X, scaling)
        spreads = (np.sqrt(columns.squares / n) / columns.scale)[columns.squares > 0]
        if 2 * len(spreads) <= n:
            return False
        spread = np.median(spreads)
        return bool(self.l1 < 1e-10 * spread * y.std() and self.l2 < 1e-10 * spread**2)

    def path_width(self, n: int, p: int) -> int:
        # With high leverage a path cannot stop early, and meets each column several times.
        return n * (16 + self._most_active(n, p) * (6 if 3 * p <= n else 16))

    def _most_active(self, n: int, p: int) -> int:
        return p if self.l2 else min(n, p)


class LassoFit(PenalisedFit):
    def solve(self, problems: PenalisedProblems) -> Array:
        # Columns stay independent without two rows if no leverage reaches a half.
        unique = problems.grams.ridge.min() > 1e-8 or (
            self._leverages.max() < 0.49 and self._spectrum[0][0] > 1e-8
        )
        return active_set.solve(problems, self._coefficients, unique)

    def follow(self, start: PathState, own: Array | None) -> ResidualPaths:
        most = self._leverages.max()
        # By Cauchy-Schwarz, residual i moves at most sqrt(h_i h) times as fast as the new row's.
        if own is None:
            outruns = self._leverage(start.x) * most < 0.999
        else:  # without row i, its leverage is h / (1 - h), and another's at most h_j / (1 - h)
            h = self._leverages[own]
            outruns = (h * np.minimum(most, 1 - h) < 0.999 * (1 - h) ** 2) & (h < 0.999)
        return lasso_path.follow(start, self.Z, outruns, self.tolerance)

    @cached_property
    def _coefficients(self) -> Array:
        """Of the fit to all the rows, from which the others start."""
        return active_set.solve(self.problem_of_all_rows(), np.zeros(self.p), unique=True)[0]

    @cached_property
    def _spectrum(self) -> tuple[Array, Array]:
        """Of the Gram matrix, with no more l2 than any fit to these rows or to one more has."""
        scale = self.columns.scale * ((self.columns.squares > 0) | ~self.columns.scaling.scaled)
        l2 = (self.n - 1) * self.settings.l2 * (scale / self.length) ** 2
        values, vectors = np.linalg.eigh(self.gram + np.diag(l2))
        return np.maximum(values, 1e-15), vectors

    @cached_property
    def _leverages(self) -> Array:
        return np.minimum(self._leverage(self.Z), 1)

    def _leverage(self, x: Array) -> Array:
        """With every column active, which no active set exceeds."""
        if self.p >= self.n and not self.settings.l2:
            return np.full(len(x), np.inf)
        values, vectors = self._spectrum
        return self.settings.intercept / self.n + (x @ vectors) ** 2 @ (1 / values)
