"""Penalised least squares: refits as small changes to one Gram matrix.

The objective is  |y - Xb|^2 / 2 + l1 sum|b| + l2 sum(b^2) / 2.  To divide a column by s is to
multiply its l1 by s and its l2 by s^2, so a scaler changes only the penalties.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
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
        self.settings, self.columns = settings, ColumnScales(X, scaling)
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
        coefficients, intercepts = np.empty((len(own), self.p)), np.empty(len(own))
        for run in self._batches(len(own)):
            coefficients[run], intercepts[run] = self._fit_without(own[run, None])
        residuals = self.y[own] - intercepts - dots(self.Z[own], coefficients)
        slopes = coefficients / self.length
        return HeldOutFits(
            residuals, partial(_predict, self.centre, slopes, self.level + intercepts)
        )

    def held_out_pairs(self, own: Array) -> HeldOutPairs:
        predictions, residuals = np.zeros((2, len(own), self.n))
        place = np.full(self.n, -1)
        place[own] = np.arange(len(own))
        # One fit serves both (i, j) and (j, i).
        k, j = np.nonzero(place < np.arange(len(own))[:, None])
        for run in self._batches(len(k)):
            pairs = np.column_stack([own[k[run]], j[run]])
            coefficients, intercepts = self._fit_without(pairs)
            fitted = np.einsum("krp,kp->rk", self.Z[pairs], coefficients) + intercepts
            for first, second in ((0, 1), (1, 0)):
                asked = place[pairs[:, first]] >= 0
                row, other = place[pairs[asked, first]], pairs[asked, second]
                predictions[row, other] = self.level + fitted[first, asked]
                residuals[row, other] = self.y[other] - fitted[second, asked]
        return HeldOutPairs(predictions, residuals)

    def paths_of_new_rows(self, new: Array) -> ResidualPaths:
        x, removed = self._unit(new), np.zeros((len(new), 0), int)
        # Without a scaler, every new row starts from the same fit.
        scale = self.columns.scale_with(new if self.columns.scaling.learns else new[:1])
        distinct = self._problems(removed[: len(scale)], self.n + 1, scale)
        which = np.arange(len(new)) % len(scale)
        coefficients = self.solve(distinct)[which]
        return self.follow(self._start(distinct[which], coefficients, x, removed), None)

    def paths_of_own_rows(self, own: Array) -> ResidualPaths:
        removed = own[:, None]
        problems = self._problems(removed, self.n, np.tile(self.columns.scale, (len(own), 1)))
        return self.follow(self._start(problems, self.solve(problems), self.Z[own], removed), own)

    def _start(
        self, problems: PenalisedProblems, coefficients: Array, x: Array, removed: Array
    ) -> PathState:
        """Each path at the response for which the added row x has no residual."""
        centre, intercepts = self._intercepts(removed, coefficients)
        kept = np.ones((len(x), self.n), bool)
        np.put_along_axis(kept, removed, False, axis=1)
        residuals = (self.y - intercepts[:, None] - coefficients @ self.Z.T) * kept
        return PathState(
            problems=problems,
            x=x - centre,
            centre=centre,
            kept=kept,
            share=np.full(len(x), self.settings.intercept / (self.n - removed.shape[1])),
            coefficients=coefficients,
            signs=np.sign(coefficients),
            gradient=problems.gradient(coefficients),
            residuals=residuals,
            y=self.level + intercepts + dots(x, coefficients),
            u=np.zeros(len(x)),
        )

    def _batches(self, count: int) -> Iterator[slice]:
        """Few enough problems to stay in the cache, and enough to pay for the sweep they share."""
        return blocks(count, min(self.p, 512))

    def _fit_without(self, removed: Array) -> tuple[Array, Array]:
        """Coefficients and intercepts of the fits without the rows in each row of `removed`."""
        count = self.n - removed.shape[1]
        problems = self._problems(removed, count, self.columns.scale_without(removed))
        # Of a column that only these rows gave a length, rounding is left. Keep it out of the fit.
        left = self.gram.diagonal() - (problems.grams.removed**2).sum(axis=1)
        problems.grams.ridge[left < 1e-12] = 1
        coefficients = self.solve(problems)
        return coefficients, self._intercepts(removed, coefficients)[1]

    def _problems(self, removed: Array, count: int, scale: Array) -> PenalisedProblems:
        """The problems without some rows, under the penalties for `count` rows at these scales."""
        Z, y = self.Z[removed], self.y[removed]
        gone = removed.shape[1]
        if self.settings.intercept and gone:
            # Centring the other rows again takes as much more from the Gram matrix as this does.
            extra = (np.sqrt(self.n / (self.n - gone)) - 1) / gone
            Z, y = (v + extra * v.sum(axis=1, keepdims=True) for v in (Z, y))
        linear, scale = self.linear - np.einsum("krp,kr->kp", Z, y), scale / self.length
        l1, l2 = self.settings.penalties(count)
        grams = GramMatrices(self.gram, Z, l2 * scale**2)
        return PenalisedProblems(grams, linear, l1 * scale, self.settings.positive)

    def problem_of_all_rows(self) -> PenalisedProblems:
        return self._problems(np.zeros((1, 0), int), self.n, self.columns.scale[None])

    def _intercepts(self, removed: Array, coefficients: Array) -> tuple[Array, Array]:
        """The centre of the rows that remain, and the intercepts."""
        share = -self.settings.intercept / (self.n - removed.shape[1])
        centre, level = share * self.Z[removed].sum(axis=1), share * self.y[removed].sum(axis=1)
        return centre, level - dots(centre, coefficients)

    def _unit(self, X: Array) -> Array:
        return (X - self.centre) / self.length


def _predict(centre: Array, slopes: Array, levels: Array, new: Array, fits: Array) -> Array:
    predictions = (new - centre) @ slopes[fits].T
    predictions += levels[fits]
    return predictions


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
