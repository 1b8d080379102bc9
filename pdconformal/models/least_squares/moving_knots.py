"""Jackknife+ and full conformal where each refit may have knots and medians of its own.

The formulas are those of `leave_one_out` and `added_row`, with the hat matrix of `moving_fit`.
A refit for which they would lose digits is really made.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from pdconformal.core.rows import Array, Rows, members
from pdconformal.core.terms import EncodedModel
from pdconformal.models.least_squares.designs import Designs
from pdconformal.models.least_squares.linear_residuals import LinearResiduals
from pdconformal.models.least_squares.moving_fit import MovingFit
from pdconformal.models.least_squares.solution import dense
from pdconformal.models.solver import AddedRowResiduals, HeldOutPredictions, LeaveOneOutFits

#: A row whose leverage is within this of 1 is not left to these formulas.
MIN_SLACK = 1e-3


class MovingLeaveOneOut(LeaveOneOutFits):
    """mu_-i(x) - mu(x) is the dot product of a vector for x and row i's `weights`."""

    def __init__(self, designs: Designs, fit: MovingFit) -> None:
        self.designs, self.fit, self.model = designs, fit, designs.model
        fixed, rows = fit.fixed, designs.rows
        self.r, coefficients = np.zeros(len(rows)), np.zeros(fit.V.shape)
        is_refitted = designs.terms.changes_levels(rows, rows)
        is_refitted[designs.base.fit.outliers] = True
        for solved in fit.refits():
            i, v = solved.refits, solved.own_forms(fit.V)
            pull = solved.times_inverse(v) * fixed.w[i, None]
            slack = 1 - fixed.h[i] - (v * pull).sum(axis=1)
            is_refitted[i] |= ~(solved.is_accurate & (slack > MIN_SLACK))
            e = fixed.e[i] - (v * solved.coefficients).sum(axis=1)
            self.r[i] = e / np.fmax(slack, MIN_SLACK)
            coefficients[i[:, None], solved.picks] = solved.coefficients - pull * self.r[i, None]
        self.refitted = np.flatnonzero(is_refitted)
        self.r[is_refitted] = 0
        self.mean = coefficients[~is_refitted].sum(axis=0) / max(1, (~is_refitted).sum())
        coefficients -= self.mean
        coefficients[is_refitted] = 0
        # Orthonormal axes for the ways in which the fits differ make the brackets tight.
        axes, self.along = np.linalg.qr(np.column_stack([np.ones(len(rows)), coefficients]))
        self.unit = float(np.abs(self.r).mean()) or 1.0
        self.weights = np.hstack([dense(fixed.Z) * (fixed.w * self.r / -self.unit)[:, None], axes])
        self.norm = np.where(is_refitted, np.inf, np.linalg.norm(self.weights, axis=1))
        self.width = 2 * self.weights.shape[1] + len(self.refitted)
        self.models: list[EncodedModel[Array]] = []

    def refit_the_rest(self) -> None:
        rows, designs = self.designs.rows, self.designs
        for i in self.refitted:
            others = np.arange(len(rows)) != i
            encoder = designs.terms.learn(rows, others)
            model = EncodedModel(designs.solve(encoder(rows[others])).model, encoder)
            self.r[i] = rows.y[i] - model(rows[i : i + 1])[0]
            self.models.append(model)

    @property
    def residuals(self) -> Array:
        return self.r

    def at(self, new: Rows) -> HeldOutPredictions:
        return _MovingPredictions(self, new)


class _MovingPredictions(HeldOutPredictions):
    def __init__(self, fits: MovingLeaveOneOut, new: Rows) -> None:
        self.fits, self.pred = fits, fits.model(new)
        of_fixed, Z, V = fits.fit.at(new)
        drift = of_fixed + V @ fits.mean - self.pred
        self.Z = np.hstack([Z * fits.unit, np.column_stack([drift, V]) @ fits.along.T])
        self.reach = fits.unit * np.linalg.norm(self.Z / fits.unit, axis=1)
        self.depth = self.Z.shape[1]
        self.refitted_shifts = np.array([model(new) - self.pred for model in fits.models])

    def residuals_and_shifts(self, rows: Array, cols: Array) -> tuple[Array, Array]:
        fits = self.fits
        shifts = self.Z[rows] @ fits.weights[cols].T
        if (refitted := np.isinf(fits.norm[cols])).any():
            place = np.searchsorted(fits.refitted, cols[refitted])
            shifts[:, refitted] = self.refitted_shifts[np.ix_(place, rows)].T
        return fits.r[cols], shifts

    def bracket(self, reach: float, cols: Array) -> tuple[Array, Array]:
        return self.fits.r[cols], max(reach, np.finfo(float).tiny) * self.fits.norm[cols]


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
        super().__init__(designs.base.fit)
        kept, self.pred = fit.kept, designs.model(new)
        self.centre, Z, V = fit.at(new)
        self.axes, along = np.linalg.qr(fit.V)
        squared, is_accurate = np.einsum("ij,ij->i", Z, Z), np.empty(len(new), bool)
        coefficients, pulls = np.zeros((2, *V.shape))
        # A row's leverage is at most what it would be if a design had every form at once.
        weighted_axes = self.axes if (kept.w == 1).all() else _orthonormal(fit.V, kept.w)
        leverage = kept.w * kept.norm**2
        high = np.flatnonzero(leverage + (weighted_axes**2).sum(axis=1) > 1 - MIN_SLACK)
        for solved in fit.refits():
            i, v = solved.refits, solved.own_forms(V)
            pull = solved.times_inverse(v)
            self.centre[i] += (v * solved.coefficients).sum(axis=1)
            squared[i] += (v * pull).sum(axis=1)
            cells = i[:, None], solved.picks
            coefficients[cells], pulls[cells] = solved.coefficients, pull
            is_accurate[i] = solved.is_accurate
            for j in high:
                v = fit.V[j, solved.picks]
                h = leverage[j] + kept.w[j] * (v * solved.times_inverse(v)).sum(axis=1)
                is_accurate[i] &= h < 1 - MIN_SLACK
        coefficients[~is_accurate] = pulls[~is_accurate] = 0
        mean = coefficients.sum(axis=0) / max(1, is_accurate.sum())
        self.e, self.changes = kept.e - fit.V @ mean, (mean - coefficients) @ along.T
        w = fit.fixed.factors.relative(new.weight, len(new))
        self.stretch = 1 + w * squared
        self.Z = np.hstack([Z, pulls @ along.T]) * w[:, None]
        self.training_Z = np.hstack([dense(kept.Z), self.axes])
        self.slope_limit = np.linalg.norm(self.training_Z, axis=1) + np.finfo(float).tiny
        self.lift_unit = float(np.abs(self.e).mean()) or 1.0
        self.reach = np.maximum(
            *(np.linalg.norm(part, axis=1) for part in (self.Z, self.changes / self.lift_unit))
        )

        self.apart = apart = np.flatnonzero(~is_accurate)
        self.reach[apart], every = np.inf, np.arange(len(self.e))
        self.apart_e, self.apart_c = np.empty((2, len(apart), len(every)))
        for _, which in members(fit.moving.design[apart]):
            found, i = alone(new[apart[which]]), apart[which]
            self.centre[i], self.stretch[i] = found.centre, found.stretch
            terms = found.intercepts_and_slopes(np.arange(len(i)), every)
            self.apart_e[which], self.apart_c[which] = terms

    def intercepts_and_slopes(self, rows: Array, cols: Array) -> tuple[Array, Array]:
        c = self.Z[rows] @ self.training_Z[cols].T
        e = self.fit.rounded(self.e[cols] + self.changes[rows] @ self.axes[cols].T)
        if (apart := np.isinf(self.reach[rows])).any():
            cells = np.ix_(np.searchsorted(self.apart, rows[apart]), cols)
            e[apart], c[apart] = self.apart_e[cells], self.apart_c[cells]
        return e, c


def _orthonormal(V: Array, w: Array) -> Array:
    return np.linalg.qr(V * np.sqrt(w)[:, None])[0]
