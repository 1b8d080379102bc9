"""Least squares and ridge with a row added, for full conformal. `regression` has the formulas."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from pdconformal.core import limits
from pdconformal.core.rows import CHUNK, Array, Rows, chunks_of, combinations, members
from pdconformal.models.least_squares.moving_knots import FEW_DESIGNS, MovingFit, MovingNewRows
from pdconformal.models.least_squares.regression import Designs, Regression, mean_size
from pdconformal.models.least_squares.residuals import KeptRows, LinearResiduals, LoneRows
from pdconformal.models.solver import AddedRowResiduals, ClosedForm


class AddedRow(ClosedForm[AddedRowResiduals]):
    """`rare_levels` says whether rows of leverage 1 are left out, as `residuals` describes."""

    def __init__(self, designs: Designs, rare_levels: bool) -> None:
        self.designs, self.rare_levels, fit = designs, rare_levels, designs.base
        self.width = fit.width + (6 * len(fit.lone) if rare_levels else 0)
        if fit.factors.rank == len(fit.rows) and not fit.penalty:
            self.unbounded = (
                "with as many columns as rows, least squares can pass through any new row. Use "
                "jackknife_plus, or model=Ridge()"
            )

    def _design_of(self, new: Rows) -> Array:
        """Labels for the new rows that share a factorisation when each is added."""
        labels = self.designs.terms.shared_designs(self.designs.rows, new)
        return np.arange(len(new)) if labels is None else labels

    def _together(self, new: Rows, design_of: Array) -> Array:
        """The new rows whose many designs are solved together, as `moving_knots` describes."""
        designs = self.designs
        if design_of.max(initial=0) < FEW_DESIGNS or self._trial is None:
            return np.zeros(len(new), bool)
        fixed, rows = self._trial.fixed, self._trial.fixed_columns(new)
        apart = designs.terms.changes_levels(designs.rows, new) | fixed.factors.undetermined(rows.X)
        if self.rare_levels:
            apart |= LoneRows(fixed).joined_by(fixed.factors.whiten(rows.X)).any(axis=1)
            apart |= False if rows.unseen is None else rows.unseen
        return ~apart

    @cached_property
    def _trial(self) -> MovingFit | None:
        """The fit for one added row, if it shows that designs can be solved together."""
        row = self.designs.rows[:1]
        fit = self._moving_fit(row) if self.designs.terms.knows_shared_designs else None
        if fit is None or len(MovingNewRows(self.designs, fit, row, self._in_one_design).apart):
            return None
        return fit

    def _moving_fit(self, new: Rows) -> MovingFit | None:
        designs = self.designs
        moving = designs.terms.moving_columns(designs.rows, new)
        if moving is None:
            return None
        return MovingFit(designs.rows, moving, designs.solve, self.rare_levels)

    def runs(self, new: Rows) -> list[Array]:
        designs, design_of = self.designs, self._design_of(new)
        if design_of.max(initial=-1) < 0:
            return super().runs(new)
        together, runs = self._together(new, design_of), []
        at = np.flatnonzero(together)
        if len(at):
            # Each row with knots all its own adds columns, for every row of its run.
            most = int(np.clip(CHUNK // len(designs.rows), 32, 400))
            forms = np.cumsum(designs.terms.new_forms(designs.rows, new[at]))
            for _, which in members(forms // most):
                runs += chunks_of(at[which], self.width + 8 * most)
        at = np.flatnonzero(~together)
        shared = list(members(design_of[at]))
        limits.check_factorisations(len(shared) - 1, *designs.rows.X.shape)
        return runs + [run for _, i in shared for run in chunks_of(at[i], self.width)]

    def refits(self, new: Rows) -> int:
        design_of = self._design_of(new)
        if design_of.max(initial=-1) < 0:
            return 0
        return len(np.unique(design_of[~self._together(new, design_of)]))

    def at(self, new: Rows) -> AddedRowResiduals:
        # Only the runs that are solved together have several designs.
        has_several = len(new) > 1 and np.ptp(self._design_of(new))
        fit = self._moving_fit(new) if has_several else None
        if fit:
            return MovingNewRows(self.designs, fit, new, self._in_one_design)
        return self._in_one_design(new)

    def _in_one_design(self, new: Rows) -> AddedRowResiduals:
        designs = self.designs
        encoder, fit = designs.encoder, designs.base
        # The terms learn from the new row too, as from any other.
        if self._design_of(new[:1])[0] >= 0:
            encoder, fit = designs.under(designs.terms.learn(designs.rows + new[:1], min_count=2))
        found: AddedRowResiduals
        if self.rare_levels:
            found = _NewRowAmongRareLevels(fit, encoder(new))
        else:
            found = _NewRow(fit, encoder(new))
        if fit is not designs.base:
            found.pred = designs.model(new)
        return found


class _NewRow(LinearResiduals):
    """y = mu(x) + (1 + w z . z) u, and c_i = w z . z_i."""

    def __init__(self, fit: Regression, new: Rows, unseen: Array | bool = False) -> None:
        super().__init__(fit)
        self.pred = self.centre = fit.model(new)
        self.Z = fit.factors.whiten(new.X)
        self.training_Z, self.slope_limit = fit.Z, fit.norm
        w = fit.factors.relative(new.weight, len(new))
        leverage = np.einsum("ij,ij->i", self.Z, self.Z)
        self.is_lone = (fit.factors.undetermined(new.X) | unseen) & (w > 0)
        self.w = w = w * ~self.is_lone
        self.stretch = np.where(self.is_lone, np.inf, 1 + w * leverage)
        self.radius = w * np.sqrt(leverage)
        self.Z *= w[:, None]


class _NewRowAmongRareLevels(_NewRow):
    """The lone training rows' terms are worked out for each new row, and replace the usual ones."""

    def __init__(self, fit: Regression, new: Rows) -> None:
        lone = LoneRows(fit)
        super().__init__(fit, new, False if new.unseen is None else new.unseen)
        self.stretch[self.is_lone] = np.inf if lone.leave_no_rows else 1
        self.place = np.full(len(fit.rows), -1)
        self.place[lone.ids] = np.arange(len(lone.ids))
        self.slope_limit = np.where(self.place < 0, self.slope_limit, np.inf)
        self.lone_e, self.lone_c = np.empty((2, len(new), len(lone.ids)))
        if not len(lone.ids):
            return

        # A new row that is itself left out is predicted by the fit without the lone rows.
        out = np.flatnonzero(self.w == 0)
        self.centre = self.centre.copy()
        self.centre[out] -= lone.influence(fit.factors.whiten(new.X[out])) @ lone.residuals

        joins, slopes = lone.joined_by(self.Z), self.Z @ fit.Z[lone.ids].T
        for _, which in members(combinations(list(np.packbits(joins, axis=1).T), len(new))):
            moves = np.column_stack([lone.residuals, lone.moves @ self.Z[which].T])
            moves = lone.keeping(np.flatnonzero(joins[which[0]]), moves)
            self.lone_e[which] = fit.rounded(moves[:, 0])
            self.lone_c[which] = slopes[which] + moves[:, 1:].T

    def intercepts_and_slopes(self, rows: Array, cols: Array) -> tuple[Array, Array]:
        e, c = super().intercepts_and_slopes(rows, cols)
        is_lone = self.place[cols] >= 0
        if is_lone.any():
            e, cells = np.tile(e, (len(rows), 1)), np.ix_(rows, self.place[cols[is_lone]])
            e[:, is_lone], c[:, is_lone] = self.lone_e[cells], self.lone_c[cells]
        return e, c


class AddedOwnRow(ClosedForm[AddedRowResiduals]):
    """Row i added to the other n - 1. The n rows together are then the same for every i."""

    def __init__(self, fit: Regression, rare_levels: bool) -> None:
        self.fit, self.width = fit, fit.width
        self.kept, self.inaccurate = KeptRows.of(fit, rare_levels), fit.outliers

    def at(self, new: Rows) -> AddedRowResiduals:
        return _OwnRow(self, new)


class _OwnRow(LinearResiduals):
    """The terms for the fit without row i, from those of the fit with it."""

    def __init__(self, fits: AddedOwnRow, own: Rows) -> None:
        super().__init__(fits.fit)
        kept, i = fits.kept, own.id
        slack = 1 - kept.w[i] * kept.norm[i] ** 2
        passes_through = slack < fits.fit.min_slack
        slack = np.where(passes_through, 1, slack)
        w = kept.w[i] * ~passes_through / slack
        self.pred = own.y - fits.fit.r[i]
        self.e, self.own_residual = kept.e, kept.e[i]
        self.centre = np.where(passes_through, self.pred, own.y - self.own_residual / slack)
        self.Z, self.training_Z, self.slope_limit = kept.Z[i] * w[:, None], kept.Z, kept.norm
        self.stretch = np.where(passes_through, np.inf, 1 / slack)
        self.own_unit = mean_size(kept.e)
        self.radius = w * kept.norm[i] * np.maximum(1, np.abs(self.own_residual) / self.own_unit)
