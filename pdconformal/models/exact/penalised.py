"""Penalised least squares: refits as small changes to one Gram matrix.

The objective is  |y - Xb|^2 / 2 + l1 sum|b| + l2 sum(b^2) / 2.  To divide a column by s is to
multiply its l1 by s and its l2 by s^2, so a scaler changes only the penalties.
"""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg

from pdconformal.core.rows import Array, blocks
from pdconformal.models.exact.active_set import (
    ROUGH,
    GramMatrices,
    PenalisedProblems,
    SweptMatrices,
    dots,
    largest,
)
from pdconformal.models.exact.base import (
    Abilities,
    ColumnScales,
    ExactFit,
    ExactModel,
    HeldOutFits,
    HeldOutPairs,
    Scaling,
)
from pdconformal.models.exact.lasso_path import PathState, slopes_along
from pdconformal.models.solver import ResidualPaths

MAX_COLUMNS = 2000


@dataclass(frozen=True)
class PenalisedModel(ExactModel):
    l1: float
    l2: float
    intercept: bool
    positive: bool = False

    def penalties(self, rows: int) -> tuple[float, float]:
        """Those of a fit to this many rows."""
        return self.l1, self.l2

    def relearns(self, scaling: Scaling) -> bool:
        return self.intercept or not scaling.centred.any()  # an intercept absorbs the centring

    def abilities(self, scaling: Scaling, X: Array, y: Array) -> Abilities:
        n, p = X.shape
        if p > MAX_COLUMNS or self.is_lost_in_rounding(scaling, X, y):
            return Abilities(adds_rows=False, removes_rows=False)
        # Within these sizes a call takes about a second. With fewer rows for each column, a path
        # cannot stop early, and the fits without two rows have no one solution.
        return Abilities(
            adds_rows=True,
            removes_rows=not _has_dominant_rows(X),
            removes_pairs=n * max(p, 10) <= 10_000 and 2 * p <= n,
            adds_quickly=p <= 100 and 3 * p <= n,
            removes_quickly=p <= 100,
        )

    @abstractmethod
    def is_lost_in_rounding(self, scaling: Scaling, X: Array, y: Array) -> bool:
        """Whether the fit hangs on a penalty that is too small for the arithmetic to see."""


class PenalisedFit(ExactFit):
    def __init__(self, settings: PenalisedModel, scaling: Scaling, X: Array, y: Array) -> None:
        self.settings, self.columns, self.responses = settings, ColumnScales(X, scaling), y
        self.n, self.p = X.shape
        self.centre = self.columns.mean * settings.intercept
        self.level = float(y.mean()) * settings.intercept
        # The columns are given unit length, whatever the penalty makes of their own.
        length = np.linalg.norm(X - self.centre, axis=0)
        self.length = np.where(length > 0, length, 1)
        self.Z, self.y = self._unit(X), y - self.level
        self.gram, self.linear = self.Z.T @ self.Z, self.y @ self.Z
        self.tolerance = 1e-12 * float(np.abs(self.y).mean())

    @abstractmethod
    def solve(self, problems: PenalisedProblems) -> Array:
        """The coefficients of each problem."""

    @abstractmethod
    def follow(self, start: PathState, own: Array | None) -> ResidualPaths:
        """The paths of some new rows, or of the training rows `own`."""

    def held_out(self, own: Array) -> HeldOutFits:
        coefficients = np.empty((len(own), self.p))
        # Few enough problems to stay in the cache, and enough to pay for the sweep they share.
        for run in blocks(len(own), min(self.p, 512)):
            problems = self._problems(
                self.n - 1, self.columns.scale_without(own[run, None]), own[run]
            )
            # Of a column that only this row gave a length, rounding is left. Keep it out.
            problems.grams.ridge[self.gram.diagonal() - problems.grams.removed**2 < 1e-12] = 1
            coefficients[run] = self.solve(problems)
        # The residuals of all rows add up to zero, so those of the others average -e_i / (n - 1).
        e = self.y[own] - dots(self.Z[own], coefficients)
        intercepts = -e * self.settings.intercept / (self.n - 1)
        predict = partial(
            _predict, self.centre, coefficients / self.length, self.level + intercepts
        )
        return HeldOutFits(e - intercepts, predict)

    def held_out_pairs(self, own: Array) -> HeldOutPairs:
        predictions, residuals = np.zeros((2, len(own), self.n))
        X, each = self.columns.X, np.arange(self.n)
        for k, i in enumerate(own):
            others = np.delete(each, i)
            without_i = self.settings.fit(self.columns.scaling, X[others], self.responses[others])
            fits = without_i.held_out(each[:-1])
            predictions[k, others], residuals[k, others] = fits.predict(X[[i]]), fits.residuals
        return HeldOutPairs(predictions, residuals)

    def paths_of_new_rows(self, new: Array) -> ResidualPaths:
        problems = self._problems(self.n + 1, self.columns.scale_with(new))
        kept = np.ones((len(new), self.n), bool)
        return self.follow(self._start(problems, self._unit(new), kept), None)

    def paths_of_own_rows(self, own: Array) -> ResidualPaths:
        problems = self._problems(self.n, np.tile(self.columns.scale, (len(own), 1)), own)
        kept = np.arange(self.n) != own[:, None]
        return self.follow(self._start(problems, self.Z[own], kept), own)

    def _start(self, problems: PenalisedProblems, x: Array, kept: Array) -> PathState:
        """Each path at the response for which the added row x has no residual."""
        coefficients, share = self.solve(problems), self.settings.intercept / kept.sum(axis=1)
        residuals = self.y - coefficients @ self.Z.T
        # All the rows are centred, so those that are kept have minus the sum of the rest.
        centre, intercepts = -share[:, None] * (~kept @ self.Z), -share * dots(~kept, residuals)
        return PathState(
            problems=problems,
            x=x - centre,
            centre=centre,
            kept=kept,
            share=share,
            coefficients=coefficients,
            signs=np.sign(coefficients),
            gradient=problems.gradient(coefficients),
            residuals=(residuals - intercepts[:, None]) * kept,
            y=self.level + intercepts + dots(x, coefficients),
            u=np.zeros(len(x)),
        )

    def _problems(self, count: int, scale: Array, own: Array | None = None) -> PenalisedProblems:
        """Under the penalties for `count` rows at each row of `scale`, without each of `own`."""
        z, y = np.zeros(scale.shape), np.zeros(1)
        if own is not None:
            # Centring the other rows again takes as much more from the Gram matrix as this does.
            more = np.sqrt(self.n / (self.n - self.settings.intercept))
            z, y = more * self.Z[own], more * self.y[own, None]
        (l1, l2), scale = self.settings.penalties(count), scale / self.length
        grams = GramMatrices(self.gram, z, l2 * scale**2)
        return PenalisedProblems(grams, self.linear - z * y, l1 * scale, self.settings.positive)

    def problem_of_all_rows(self) -> PenalisedProblems:
        return self._problems(self.n, self.columns.scale[None])

    def _unit(self, X: Array) -> Array:
        return (X - self.centre) / self.length


def _predict(centre: Array, slopes: Array, levels: Array, new: Array) -> Array:
    return levels + (new - centre) @ slopes.T


def _has_dominant_rows(X: Array) -> bool:
    """Whether one or two rows so dwarf a column that subtracting them would leave only rounding."""
    squares = (X - X.mean(axis=0)) ** 2
    ordered = np.sort(X[:, 8 * squares.max(axis=0) > squares.sum(axis=0)], axis=0)
    for low, high in ((0, 1), (1, 0), (0, 2), (1, 1), (2, 0)):
        rest = ordered[low : len(X) - high]
        if ((rest[0] < rest[-1]) & (rest.var(axis=0) < 1e-7 * ordered.var(axis=0))).any():
            return True
    return False


# Ridge on standardised columns. Each refit has penalties of its own, and is one linear system.
#
# Without scaling, ridge has the quicker closed forms of `models/least_squares/`.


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
        rows, signs = np.vstack([self.Z, removed]), np.append(np.ones(self.n), -1)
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
