"""The lasso and the elastic net: refits as small changes to one Gram matrix.

On n rows, scikit-learn minimises  |y - Xb|^2 / 2 + n l1 sum|b| + n l2 sum(b^2) / 2.  To divide a
column by s is to multiply its l1 by s and its l2 by s^2, so a scaler changes only the penalties.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from pdconformal.core.progress import Progress
from pdconformal.core.rows import Array, blocks
from pdconformal.models.exact import active_set
from pdconformal.models.exact.active_set import LassoProblems
from pdconformal.models.exact.base import (
    Abilities,
    ExactFit,
    ExactModel,
    HeldOutFits,
    HeldOutPairs,
    counted,
)
from pdconformal.models.exact.gram import GramMatrices, dots
from pdconformal.models.exact.lasso_path import PathState, follow
from pdconformal.models.exact.scaling import Columns, Scaling
from pdconformal.models.paths import ResidualPaths

MAX_COLUMNS = 2000
#: With under three rows a column, a path may run to its end, and solve this many at each step.
MAX_ACTIVE = 400


def lasso_settings(estimator: Any) -> LassoSettings | None:
    """Of a Lasso or an ElasticNet, unless it is told to stop short of the solution."""
    alpha, ratio = estimator.alpha, estimator.l1_ratio
    if alpha == 0 or estimator.max_iter < 1000 or estimator.tol > 1e-4:
        return None
    if not isinstance(estimator.precompute, bool | np.bool_):  # the Gram matrix of other rows
        return None
    intercept, positive = bool(estimator.fit_intercept), bool(estimator.positive)
    return LassoSettings(float(alpha * ratio), float(alpha * (1 - ratio)), intercept, positive)


@dataclass(frozen=True)
class LassoSettings(ExactModel):
    l1: float
    l2: float
    intercept: bool
    positive: bool

    def fit(self, scaling: Scaling, X: Array, y: Array) -> LassoFit:
        return LassoFit(self, scaling, X, y)

    def abilities(self, scaling: Scaling, X: Array, y: Array) -> Abilities:
        n, p = X.shape
        # A fit that all but passes through every row has residuals of the size of its penalty.
        if p > MAX_COLUMNS or (2 * p > n and self._is_lost_in_rounding(Columns(X, scaling), y)):
            return Abilities(adds_rows=False, removes_rows=False)
        return Abilities(
            adds_rows=3 * p <= n or self._most_active(n, p) <= MAX_ACTIVE,
            removes_rows=not _has_dominant_rows(X),
            removes_pairs=n * max(p, 10) <= 10_000 and 2 * p <= n,
            adds_quickly=p <= 100 and 3 * p <= n,
            removes_quickly=p <= 100,
        )

    def relearns(self, scaling: Scaling) -> bool:
        return self.intercept or not scaling.centred.any()  # an intercept absorbs the centring

    def path_width(self, n: int, p: int) -> int:
        # With high leverage a path cannot stop early, and meets each column several times.
        return n * (16 + self._most_active(n, p) * (6 if 3 * p <= n else 16))

    def _most_active(self, n: int, p: int) -> int:
        return p if self.l2 else min(n, p)

    def _is_lost_in_rounding(self, columns: Columns, y: Array) -> bool:
        """Whether both penalties are so small, in the units of a typical column and of y."""
        spread = np.median(np.sqrt(columns.squares / len(y)) / columns.scale)
        return bool(self.l1 < 1e-10 * spread * y.std() and self.l2 < 1e-10 * spread**2)


class LassoFit(ExactFit):
    def __init__(self, settings: LassoSettings, scaling: Scaling, X: Array, y: Array) -> None:
        self.settings, self.columns = settings, Columns(X, scaling)
        self.n, self.p = X.shape
        self.centre = self.columns.mean * settings.intercept
        self.level = float(y.mean()) * settings.intercept
        # The columns are given unit length, whatever the penalty makes of their own.
        length = np.linalg.norm(X - self.centre, axis=0)
        self.length = np.where(length > 0, length, 1)
        self.Z, self.y = self._unit(X), y - self.level
        self.gram, self.linear = self.Z.T @ self.Z, self.y @ self.Z
        self.tolerance = 1e-12 * float(np.abs(self.y).mean())
        everything = self._problems(np.zeros((1, 0), int), self.n, self.columns.scale[None])
        self.coefficients = active_set.solve(everything, np.zeros(self.p), unique=True)[0]

    def held_out(self, own: Array, progress: Progress) -> HeldOutFits:
        coefficients, intercepts = np.empty((len(own), self.p)), np.empty(len(own))
        for run in counted(self._batches(len(own)), progress):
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
        coefficients = self._solve(distinct)[which]
        # By Cauchy-Schwarz, residual i moves at most sqrt(h_i h) times as fast as the new row's.
        outruns = self._leverage(x) * self._leverages.max() < 0.999
        return self._paths(distinct[which], coefficients, x, removed, outruns)

    def paths_of_own_rows(self, own: Array) -> ResidualPaths:
        removed, h = own[:, None], self._leverages[own]
        problems = self._problems(removed, self.n, np.tile(self.columns.scale, (len(own), 1)))
        coefficients = self._solve(problems)
        # Without row i, its leverage is h_i / (1 - h_i), and another's is at most h_j / (1 - h_i).
        outruns = h * np.minimum(self._leverages.max(), 1 - h) < 0.999 * (1 - h) ** 2
        return self._paths(problems, coefficients, self.Z[own], removed, outruns & (h < 0.999))

    def _paths(
        self, problems: LassoProblems, coefficients: Array, x: Array, removed: Array, outruns: Array
    ) -> ResidualPaths:
        centre, intercepts = self._intercepts(removed, coefficients)
        counted = np.ones((len(x), self.n), bool)
        np.put_along_axis(counted, removed, False, axis=1)
        residuals = (self.y - intercepts[:, None] - coefficients @ self.Z.T) * counted
        start = PathState(
            problems=problems,
            x=x - centre,
            centre=centre,
            counted=counted,
            outruns=outruns,
            coefficients=coefficients,
            signs=np.sign(coefficients),
            gradient=problems.gradient(coefficients),
            residuals=residuals,
            y=self.level + intercepts + dots(x, coefficients),
            u=np.zeros(len(x)),
        )
        share = self.settings.intercept / (self.n - removed.shape[1])
        return follow(start, self.Z, share, self.tolerance)

    def _batches(self, count: int) -> Iterator[slice]:
        """Few enough problems to stay in the cache, and enough to pay for the sweep they share."""
        return blocks(count, min(self.p, 512))

    def _fit_without(self, removed: Array) -> tuple[Array, Array]:
        """Coefficients and intercepts of the fits without the rows in each row of `removed`."""
        count = self.n - removed.shape[1]
        problems = self._problems(removed, count, self.columns.scale_without(removed))
        coefficients = self._solve(problems)
        return coefficients, self._intercepts(removed, coefficients)[1]

    def _problems(self, removed: Array, count: int, scale: Array) -> LassoProblems:
        """The problems without some rows, under the penalties for `count` rows at these scales."""
        Z, y = self.Z[removed], self.y[removed]
        if self.settings.intercept and (gone := removed.shape[1]):
            # Centring the other rows again takes as much more from the Gram matrix as this does.
            extra = (np.sqrt(self.n / (self.n - gone)) - 1) / gone
            Z, y = (v + extra * v.sum(axis=1, keepdims=True) for v in (Z, y))
        linear, scale = self.linear - np.einsum("krp,kr->kp", Z, y), scale / self.length
        l1, l2 = count * self.settings.l1 * scale, count * self.settings.l2 * scale**2
        return LassoProblems(GramMatrices(self.gram, Z, l2), linear, l1, self.settings.positive)

    def _intercepts(self, removed: Array, coefficients: Array) -> tuple[Array, Array]:
        """The centre of the rows that remain, and the intercepts."""
        share = -self.settings.intercept / (self.n - removed.shape[1])
        centre, level = share * self.Z[removed].sum(axis=1), share * self.y[removed].sum(axis=1)
        return centre, level - dots(centre, coefficients)

    def _solve(self, problems: LassoProblems) -> Array:
        # Columns stay independent without two rows if no leverage reaches a half.
        unique = problems.grams.ridge.min() > 1e-8 or (
            self.p < self.n and self._spectrum[0][0] > 1e-8 and self._leverages.max() < 0.49
        )
        return active_set.solve(problems, self.coefficients, unique)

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
