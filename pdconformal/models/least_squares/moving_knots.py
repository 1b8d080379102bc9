"""Jackknife+ and full conformal where most refits have knots or medians of their own.

The designs then differ in a few columns. The fixed columns are fitted once, and taken out of every
version of the moving ones (the theorem of Frisch, Waugh and Lovell). With v what is left of a row's
moving columns, and S = sum of v v', a design's hat matrix is z_i . z_j + v_i' S^-1 v_j. So a design
costs one small inverse, and the formulas of `regression` apply. A refit for which they would lose
digits is really made.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pdconformal.core.rows import Array, Layout, Rows, blocks, members
from pdconformal.core.terms import MovingColumns
from pdconformal.models.least_squares.factorisation import row_norms
from pdconformal.models.least_squares.held_out import UpdatedFits, UpdatedPredictions
from pdconformal.models.least_squares.regression import Designs, Regression, lengths, mean_size
from pdconformal.models.least_squares.residuals import KeptRows, LinearResiduals
from pdconformal.models.solver import AddedRowResiduals, HeldOutPredictions

#: A row whose leverage is within this of 1 is not left to these formulas.
MIN_SLACK = 1e-3
#: With this many designs or fewer, a factorisation for each is as quick.
FEW_DESIGNS = 16
#: The most by which a design's equations may magnify rounding error. Past it, it is factorised.
MAX_MAGNIFICATION = 1e6


class SolvedRefits(NamedTuple):
    """The designs of some refits, with a row for each refit."""

    refits: Array
    picks: Array
    inverse: Array  # of S
    coefficients: Array  # of the moving columns
    is_accurate: Array

    def own_forms(self, V: Array) -> Array:
        """From a row of V for each refit, the forms that its design has."""
        return V[self.refits[:, None], self.picks]

    def times_inverse(self, v: Array) -> Array:
        return np.einsum("rab,rb->ra", self.inverse, v)


class MovingFit:
    """`rare_levels`: the rows of leverage 1 in the fixed columns are left out of the fit."""

    def __init__(
        self,
        rows: Rows,
        moving: MovingColumns,
        solve: Callable[[Rows], Regression],
        rare_levels: bool = False,
    ) -> None:
        self.moving = moving
        self.fixed = fixed = solve(self.fixed_columns(rows))
        self.kept = kept = KeptRows.of(fixed, rare_levels)
        V = moving.forms(rows)
        self.centre = fixed.w @ V / len(V) * rows.layout.intercept
        V -= self.centre
        # The columns are given unit length, counting their penalty.
        root_penalty = np.sqrt(fixed.penalty * fixed.factors.relative(np.ones(1), 1))
        length = np.hypot(row_norms(V.T * np.sqrt(fixed.w)), root_penalty)
        self.unit = np.where(length > 0, length, 1)
        V /= self.unit
        self.target = (kept.w * kept.e) @ V
        self.on_fixed = fixed.Z.T @ (V * fixed.w[:, None])
        V -= kept.Z @ self.on_fixed
        self.V, shrunk = V, fixed.factors.T @ self.on_fixed
        self.gram = (V.T * kept.w) @ V + (shrunk.T * fixed.factors.ridge) @ shrunk
        self.gram += np.diag(
            (root_penalty / self.unit) ** 2 + 1e-15
        )  # so that none is exactly singular

    def fixed_columns(self, rows: Rows) -> Rows:
        rows, gone = self.moving.encoder(rows), self.moving.columns
        return replace(rows, layout=_without(rows.layout, gone), X=np.delete(rows.X, gone, axis=1))

    def at(self, new: Rows) -> tuple[Array, Array, Array]:
        """For new rows: the fixed columns' prediction, z, and every form of v."""
        rows = self.fixed_columns(new)
        Z = self.fixed.factors.whiten(rows.X)
        V = (self.moving.forms(new) - self.centre) / self.unit - Z @ self.on_fixed
        return self.fixed.model(rows), Z, V

    def refits(self) -> Iterator[SolvedRefits]:
        """The refits' designs, in runs of bounded size."""
        design, e = self.moving.design, self.kept.e
        size = np.abs(e).max() or 1
        total = self.kept.w @ (e / size) ** 2
        order = np.argsort(design, kind="stable")
        for run in blocks(len(design), len(self.moving.columns) ** 2, cells=2**18):
            designs, which = np.unique(design[order[run]], return_inverse=True)
            picks = self.moving.picks[designs]
            inverse = np.linalg.inv(self.gram[picks[:, :, None], picks[:, None, :]])
            coefficients = np.einsum("dab,db->da", inverse, self.target[picks])
            # Collinear columns lose digits, and so do residuals that are tiny beside the fit.
            left = total - np.einsum("da,da->d", coefficients / size, self.target[picks] / size)
            inflation = np.abs(np.einsum("daa->da", inverse)).max(axis=1)
            accurate = inflation * np.sqrt(total) < MAX_MAGNIFICATION * np.sqrt(np.fmax(left, 0))
            accurate &= left > 1e-9 * total
            parts = (picks, inverse, coefficients, accurate)
            yield SolvedRefits(order[run], *(part[which] for part in parts))


def _without(layout: Layout, columns: Array) -> Layout:
    gone = set(columns.tolist())
    names = tuple(name for j, name in enumerate(layout.names) if j not in gone)
    return Layout(names, tuple(term for term, run in layout.runs() if run.start not in gone))


class MovingLeaveOneOut(UpdatedFits):
    """mu_-i(x) - mu(x) is the dot product of a vector for x and row i's `weights`.

    It is ready once the rows `refitted` have been given to `refit`.
    """

    def __init__(self, designs: Designs, fit: MovingFit) -> None:
        self.fit, self.model = fit, designs.model
        fixed, rows = fit.fixed, designs.rows
        self.residuals, coefficients = np.zeros(len(rows)), np.zeros(fit.V.shape)
        is_refitted = designs.terms.changes_levels(rows, rows)
        is_refitted[designs.base.outliers] = True
        for solved in fit.refits():
            i, v = solved.refits, solved.own_forms(fit.V)
            gain = solved.times_inverse(v) * fixed.w[i, None]
            slack = 1 - fixed.h[i] - (v * gain).sum(axis=1)
            is_refitted[i] |= ~(solved.is_accurate & (slack > MIN_SLACK))
            e = fixed.e[i] - (v * solved.coefficients).sum(axis=1)
            self.residuals[i] = e / np.fmax(slack, MIN_SLACK)
            coefficients[i[:, None], solved.picks] = (
                solved.coefficients - gain * self.residuals[i, None]
            )
        self.refitted = np.flatnonzero(is_refitted)
        self.residuals[is_refitted] = 0
        self.mean = coefficients[~is_refitted].sum(axis=0) / max(1, (~is_refitted).sum())
        coefficients -= self.mean
        coefficients[is_refitted] = 0
        # Orthonormal axes for the ways in which the fits differ make the brackets tight.
        axes, self.along = np.linalg.qr(np.column_stack([np.ones(len(rows)), coefficients]))
        self.unit = mean_size(self.residuals)
        self.weights = np.hstack([fixed.Z * (fixed.w * self.residuals / -self.unit)[:, None], axes])
        self.influence = lengths(self.weights)
        self.width = 2 * self.weights.shape[1] + len(self.refitted)

    def at(self, new: Rows) -> HeldOutPredictions:
        pred, (of_fixed, Z, V) = self.model(new), self.fit.at(new)
        drift = of_fixed + V @ self.mean - pred
        Z = np.hstack([Z * self.unit, np.column_stack([drift, V]) @ self.along.T])
        return UpdatedPredictions(
            self,
            pred,
            radius=self.unit * lengths(Z / self.unit),
            by_formula=lambda rows, cols: Z[rows] @ self.weights[cols].T,
            separate=[model(new) for model in self.refits_made],
        )


class MovingNewRows(LinearResiduals):
    """Each new row's design has its own residuals: e_i is e[i] + changes[row] . axes[i].

    `alone` gives the numbers of rows that share a design, from a factorisation of it.
    """

    def __init__(
        self,
        designs: Designs,
        fit: MovingFit,
        new: Rows,
        alone: Callable[[Rows], AddedRowResiduals],
    ) -> None:
        super().__init__(designs.base)
        kept, self.pred = fit.kept, designs.model(new)
        self.centre, Z, V = fit.at(new)
        self.axes, along = np.linalg.qr(fit.V)
        squared, is_accurate = np.einsum("ij,ij->i", Z, Z), np.empty(len(new), bool)
        coefficients, gains = np.zeros((2, *V.shape))
        # A row's leverage is at most what it would be if a design had every form at once.
        weighted_axes = np.linalg.qr(fit.V * np.sqrt(kept.w)[:, None])[0]
        leverage = kept.w * kept.norm**2
        high = np.flatnonzero(leverage + (weighted_axes**2).sum(axis=1) > 1 - MIN_SLACK)
        for solved in fit.refits():
            i, v = solved.refits, solved.own_forms(V)
            gain = solved.times_inverse(v)
            self.centre[i] += (v * solved.coefficients).sum(axis=1)
            squared[i] += (v * gain).sum(axis=1)
            cells = i[:, None], solved.picks
            coefficients[cells], gains[cells] = solved.coefficients, gain
            is_accurate[i] = solved.is_accurate
            for j in high:
                v = fit.V[j, solved.picks]
                h = leverage[j] + kept.w[j] * (v * solved.times_inverse(v)).sum(axis=1)
                is_accurate[i] &= h < 1 - MIN_SLACK
        coefficients[~is_accurate] = gains[~is_accurate] = 0
        mean = coefficients.sum(axis=0) / max(1, is_accurate.sum())
        self.e, self.changes = kept.e - fit.V @ mean, (mean - coefficients) @ along.T
        w = fit.fixed.factors.relative(new.weight, len(new))
        self.stretch = 1 + w * squared
        self.Z = np.hstack([Z, gains @ along.T]) * w[:, None]
        self.training_Z = np.hstack([kept.Z, self.axes])
        self.slope_limit = lengths(self.training_Z) + np.finfo(float).tiny
        self.own_unit = mean_size(self.e)
        self.radius = np.maximum(lengths(self.Z), lengths(self.changes / self.own_unit))

        self.apart = apart = np.flatnonzero(~is_accurate)
        self.radius[apart], every = np.inf, np.arange(len(self.e))
        self.apart_e, self.apart_c = np.empty((2, len(apart), len(every)))
        for _, which in members(fit.moving.design[apart]):
            found, i = alone(new[apart[which]]), apart[which]
            self.centre[i], self.stretch[i] = found.centre, found.stretch
            terms = found.intercepts_and_slopes(np.arange(len(i)), every)
            self.apart_e[which], self.apart_c[which] = terms

    def intercepts_and_slopes(self, rows: Array, cols: Array) -> tuple[Array, Array]:
        c = self.Z[rows] @ self.training_Z[cols].T
        e = self.fit.rounded(self.e[cols] + self.changes[rows] @ self.axes[cols].T)
        apart = np.isinf(self.radius[rows])
        cells = np.ix_(np.searchsorted(self.apart, rows[apart]), cols)
        e[apart], c[apart] = self.apart_e[cells], self.apart_c[cells]
        return e, c
