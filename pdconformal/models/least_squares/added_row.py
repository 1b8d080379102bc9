"""Least squares and ridge with a row added, for full conformal.

Add the row (x, y), and let u be its residual after refitting. Then y = mu(x) + (1 + |z|^2) u,
and training row i has the residual e_i - c_i u, with c_i = z . z_i. The code also carries the
weights.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from pdconformal.core.rows import Array, Rows, chunks_of, members
from pdconformal.models.least_squares.designs import NEGLIGIBLE, Designs, SolvedDesign, free_fills
from pdconformal.models.least_squares.lone_rows import LoneRows
from pdconformal.models.least_squares.solution import MIN_SLACK, Solution
from pdconformal.models.solver import AddedRowResiduals, ClosedForm


class AddedRow(ClosedForm[AddedRowResiduals]):
    """`rare_levels` says whether rows of leverage 1 are left out, as `lone_rows` describes."""

    def __init__(self, designs: Designs, rare_levels: bool) -> None:
        self.designs, self.rare_levels, fit = designs, rare_levels, designs.base.fit
        self.width = fit.rows.X.shape[1] + (6 * len(fit.lone) if rare_levels else 0)
        if fit.factors.rank == len(fit.rows) and not fit.penalty:
            self.unbounded = (
                "with as many columns as rows, least squares can pass through any new row. Use "
                "jackknife_plus, or model=Ridge()"
            )

    def _classes(self, new: Rows) -> list[tuple[int, Array]]:
        """New rows that teach the terms the same thing when each is added."""
        terms = self.designs.terms
        labels = terms.same_with(self.designs.rows, new, free_fills(terms))
        return list(members(np.arange(len(new)) if labels is None else labels))

    def runs(self, new: Rows) -> list[Array]:
        return [run for _, which in self._classes(new) for run in chunks_of(which, self.width)]

    def refits(self, new: Rows) -> int:
        return sum(label >= 0 for label, _ in self._classes(new))

    @cached_property
    def _lone_rows(self) -> LoneRows:
        return LoneRows(self.designs.base.fit)

    def at(self, new: Rows) -> AddedRowResiduals:
        designs, design = self.designs, self.designs.base
        if self.refits(new[:1]):  # the terms learn from the new row too, as from any other
            design = designs.shared(designs.terms.learn(designs.rows + new[:1], min_count=2))
        found: _NewRow
        if self.rare_levels:
            lone = self._lone_rows if design is designs.base else LoneRows(design.fit)
            found = _NewRowAmongRareLevels(design, new, lone, designs.rows)
        else:
            found = _NewRow(design.fit, design.encoder(new))
        found.pred = found.pred if design is designs.base else designs.model(new)
        return found


class _LinearResiduals(AddedRowResiduals):
    """c_i = Z[row] . training_Z[i], and e_i is e[i] + lift[row] * c_i."""

    Z: Array
    lift: Array | None = None
    lift_unit = 0.0  # |lift| |Z[row]| <= reach * lift_unit

    def __init__(self, fit: Solution) -> None:
        self.tolerance, self.e = fit.tolerance, fit.e
        self.training_Z, self.slope_limit = fit.Z, fit.norm

    def intercepts_and_slopes(self, rows: Array, cols: Array) -> tuple[Array, Array]:
        c, e = self.Z[rows] @ self.training_Z[cols].T, self.e[cols]
        if self.lift is not None:
            e = e + self.lift[rows, None] * c
        return self.rounded(e), c

    def rounded(self, e: Array) -> Array:
        return np.where(np.abs(e) > self.tolerance, e, 0)

    def bracket(self, reach: float, cols: Array) -> tuple[Array, Array]:
        c, e = reach * self.slope_limit[cols], self.e[cols]
        slack = ((np.abs(e) + self.lift_unit) * c + 2 * self.tolerance) / (1 - c)
        slack[~(c < 1 - 1e-9)] = np.inf
        return e, slack


class _NewRow(_LinearResiduals):
    def __init__(self, fit: Solution, new: Rows, unseen: Array | bool = False) -> None:
        super().__init__(fit)
        self.pred = self.centre = fit.model(new)
        self.Z = fit.factors.whiten(new.X)
        w = fit.factors.relative(new.weight, len(new))
        squared = np.einsum("ij,ij->i", self.Z, self.Z)
        self.is_lone = (fit.factors.undetermined(new.X) | unseen) & (w > 0)
        self.w = w = w * ~self.is_lone
        self.stretch = np.where(self.is_lone, np.inf, 1 + w * squared)
        self.reach = w * np.sqrt(squared)
        self.Z *= w[:, None]


class _NewRowAmongRareLevels(_NewRow):
    """The lone training rows' terms are worked out for each new row, and replace the usual ones."""

    def __init__(self, design: SolvedDesign, new: Rows, lone: LoneRows, training: Rows) -> None:
        fit, rows, gaps = design.fit, design.encoder(new), design.gaps
        super().__init__(fit, rows, False if rows.unseen is None else rows.unseen)
        self.stretch[self.is_lone] = np.inf if lone.leave_no_rows else 1
        self.place = np.full(len(training), -1)
        self.place[lone.ids] = np.arange(len(lone.ids))
        self.slope_limit = np.where(self.place < 0, fit.norm, np.inf)

        # A new row that is itself left out is predicted by the fit without the lone rows.
        out = np.flatnonzero(self.w == 0)
        influence = lone.influence(fit.factors.whiten(rows.X[out]))
        gap_residuals = -lone.moves @ gaps.theta
        unabsorbed = gaps.unabsorbed(rows[out]) + influence @ gap_residuals
        self.centre = self.centre.copy()
        self.centre[out] -= influence @ lone.residuals

        # The medians of the n + 1 rows, where a was-missing column does not absorb them.
        matter = (np.abs(np.vstack([gap_residuals, unabsorbed])) > NEGLIGIBLE).any(axis=0)
        changes = []
        for g in np.flatnonzero(matter):
            medians = design.terms.medians_with(gaps.names[g], training, new)
            changes.append((g, change := design.encoder.fill_change(gaps.names[g], medians)))
            coefficients = fit.model.coefficients - lone.directions @ lone.residuals
            self.centre[out] += unabsorbed[:, g] * (change[out] @ coefficients)

        self.lone_e, self.lone_c = np.empty((2, len(new), len(lone.ids)))
        joins = np.abs(lone.influence(self.Z)) > 10 * fit.factors.noise * self.reach[:, None]
        for which in _equal_rows(joins) if len(lone.ids) else ():
            Z = self.Z[which]
            moves = np.column_stack([lone.residuals, gap_residuals, lone.moves @ Z.T])
            moves = lone.keeping(np.flatnonzero(joins[which[0]]), moves)
            residuals, of_gaps, moves = np.split(moves, [1, 1 + len(gaps.names)], axis=1)
            e, c = residuals.T, Z @ fit.Z[lone.ids].T + moves.T
            for g, change in changes:  # change . beta is linear in u too
                along = change[which] @ lone.directions
                at_zero = change[which] @ fit.model.coefficients - along @ residuals[:, 0]
                slope = (change[which] @ fit.factors.T * Z).sum(1) + (along * moves.T).sum(1)
                e, c = e - np.outer(at_zero, of_gaps[:, g]), c + np.outer(slope, of_gaps[:, g])
            self.lone_e[which], self.lone_c[which] = self.rounded(e), c

    def intercepts_and_slopes(self, rows: Array, cols: Array) -> tuple[Array, Array]:
        e, c = super().intercepts_and_slopes(rows, cols)
        if (lone := self.place[cols] >= 0).any():
            e, cells = np.tile(e, (len(rows), 1)), np.ix_(rows, self.place[cols[lone]])
            e[:, lone], c[:, lone] = self.lone_e[cells], self.lone_c[cells]
        return e, c


def _equal_rows(mask: Array) -> list[Array]:
    labels, some = np.full(len(mask), -1), mask.any(axis=1)
    packed = np.packbits(mask[some], axis=1)
    labels[some] = np.unique(packed, axis=0, return_inverse=True)[1].ravel()
    return [which for _, which in members(labels)]


class AddedOwnRow(ClosedForm[AddedRowResiduals]):
    """Row i added to the other n - 1. The n rows together are then the same for every i."""

    def __init__(self, fit: Solution, rare_levels: bool) -> None:
        self.fit, self.width = fit, fit.factors.rank
        self.Z, self.e, self.norm, self.w = fit.Z, fit.e, fit.norm, fit.w
        if rare_levels and not (lone := LoneRows(fit)).leave_no_rows and len(lone.ids):
            self.Z, self.e, self.norm, self.w = (v.copy() for v in (fit.Z, fit.e, fit.norm, fit.w))
            self.Z[lone.ids] += lone.moves
            self.e[lone.ids], self.w[lone.ids] = lone.residuals, 0
            self.norm[lone.ids] = np.linalg.norm(self.Z[lone.ids], axis=1)

    def at(self, new: Rows) -> AddedRowResiduals:
        return _OwnRow(self, new)


class _OwnRow(_LinearResiduals):
    """The terms for the fit without row i, from those of the fit with it."""

    def __init__(self, fits: AddedOwnRow, own: Rows) -> None:
        super().__init__(fits.fit)
        self.training_Z, self.e, self.slope_limit, i = fits.Z, fits.e, fits.norm, own.id
        slack = 1 - fits.w[i] * fits.norm[i] ** 2
        passes_through = slack < MIN_SLACK
        slack = np.where(passes_through, 1, slack)
        w = fits.w[i] * ~passes_through / slack
        self.pred = own.y - fits.fit.r[i]
        self.centre = np.where(passes_through, self.pred, own.y - fits.e[i] / slack)
        self.Z, self.lift = fits.Z[i] * w[:, None], fits.e[i]
        self.stretch = np.where(passes_through, np.inf, 1 / slack)
        self.lift_unit = float(np.abs(fits.e).mean()) or 1.0
        self.reach = w * fits.norm[i] * np.maximum(1, np.abs(self.lift) / self.lift_unit)
