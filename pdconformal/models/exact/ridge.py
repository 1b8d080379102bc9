"""Ridge on standardised columns. Each refit has penalties of its own, and is one linear system.

Without scaling, ridge has the quicker closed forms of `models/least_squares/`.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import linalg

from pdconformal.core.rows import Array
from pdconformal.models.exact.active_set import PenalisedProblems
from pdconformal.models.exact.gram import ROUGH, SweptMatrices, largest
from pdconformal.models.exact.lasso_path import PathState, slopes_along
from pdconformal.models.exact.penalised import PenalisedFit, PenalisedModel
from pdconformal.models.exact.scaling import Scaling
from pdconformal.models.paths import ResidualPaths


def ridge_settings(estimator: Any) -> RidgeModel | None:
    """Of a Ridge with one positive penalty, unless it is told to solve by iteration."""
    penalty = np.ravel(estimator.alpha)
    if estimator.positive or estimator.solver not in ("auto", "cholesky", "svd"):
        return None
    if len(penalty) != 1 or not 0 < penalty[0] < np.inf:
        return None
    return RidgeModel(0.0, float(penalty[0]), bool(estimator.fit_intercept))


class RidgeModel(PenalisedModel):
    def fit(self, scaling: Scaling, X: Array, y: Array) -> RidgeFit:
        return RidgeFit(self, scaling, X, y)

    def is_lost_in_rounding(self, scaling: Scaling, X: Array, y: Array) -> bool:
        grams = self.fit(scaling, X, y).problem_of_all_rows().grams
        (ridge,) = grams.ridge
        if X.shape[1] > len(X) or ridge.min() > 1e-9:
            return bool(ridge.min() <= 1e-9)
        return bool(np.linalg.eigvalsh(grams.shared + np.diag(ridge))[0] <= 1e-9)


class RidgeFit(PenalisedFit):
    def solve(self, problems: PenalisedProblems) -> Array:
        if self.p > self.n:
            parts = zip(problems.grams.removed, problems.grams.ridge, problems.linear, strict=True)
            return np.array([self._solve_wide(*part) for part in parts])
        # One inverse nearly solves every problem, and each round gains a digit or more.
        every = np.ones(problems.linear.shape, bool)
        swept, coefficients = SweptMatrices.of(problems.grams, every[0]), np.zeros(every.shape)
        for _ in range(20):
            gradient = problems.gradient(coefficients)
            unsolved = largest(gradient) > problems.rounding(coefficients) / 10
            if not unsolved.any():
                break
            step = swept[unsolved].solve(every[unsolved], gradient[unsolved], ROUGH)
            coefficients[unsolved] += step
        return coefficients

    def _solve_wide(self, removed: Array, ridge: Array, linear: Array) -> Array:
        """By the Woodbury identity, in which a row that is removed counts negatively."""
        rows, signs = np.vstack([self.Z, removed]), np.repeat([1.0, -1.0], [self.n, len(removed)])
        whitened = rows / np.sqrt(ridge)
        factors = linalg.lu_factor(whitened @ whitened.T + np.diag(signs))
        coefficients = np.zeros(self.p)
        for _ in range(3):  # a small penalty costs digits, which the later rounds win back
            gradient = linear - (signs * (rows @ coefficients)) @ rows - ridge * coefficients
            dual = linalg.lu_solve(factors, rows @ (gradient / ridge))
            coefficients += (gradient - dual @ rows) / ridge
        return coefficients

    def follow(self, start: PathState, own: Array | None) -> ResidualPaths:
        step = self.solve(replace(start.problems, linear=start.x))  # for each unit of u
        d = slopes_along(start, step, self.Z)
        training, new = (start.residuals, d.residuals), (start.u, d.u)
        return ResidualPaths.straight(start.y, training, new, self.tolerance)
