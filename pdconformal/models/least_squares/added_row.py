"""Least squares and ridge with a row added, for full conformal.

Add the row (x, y), and let u be its residual after refitting. Then y = mu(x) + (1 + |z|^2) u,
and training row i has the residual e_i - c_i u, with c_i = z . z_i. The code also carries the
weights.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from pdconformal.core import limits
from pdconformal.core.rows import CHUNK, Array, Rows, chunks_of, combinations, members
from pdconformal.models.least_squares.designs import NEGLIGIBLE, Designs, SolvedDesign, free_fills
from pdconformal.models.least_squares.joined_levels import JoiningRows, lone_partners
from pdconformal.models.least_squares.linear_residuals import LinearResiduals
from pdconformal.models.least_squares.lone_rows import KeptRows, LoneRows
from pdconformal.models.least_squares.moving_fit import FEW_DESIGNS, MovingFit
from pdconformal.models.least_squares.moving_knots import MovingNewRows
from pdconformal.models.least_squares.solution import Solution, dense, on_shared_axes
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

    def _design_of(self, new: Rows) -> Array:
        """Labels for the new rows that share a factorisation when each is added."""
        rows, terms = self.designs.rows, self.designs.terms
        labels = terms.same_with(rows, new, free_fills(terms))
        if labels is None:
            return np.arange(len(new))
        term, _ = lone_partners(self.designs, new)
        if len(joining := np.flatnonzero(term >= 0)):
            knots = terms.with_fixed_levels().same_with(rows, new[joining], free_fills(terms))
            keys = [term[joining], np.asarray(knots)]
            labels[joining] = labels.max() + 1 + combinations(keys, len(joining))
        return labels

    def _together(self, new: Rows, design_of: Array) -> Array:
        """The new rows whose many designs are solved together, as `moving_fit` describes."""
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
        if (moving := designs.terms.moving_with(designs.rows, new)) is None:
            return None
        return MovingFit(designs.rows, moving, designs.solve, self.rare_levels)

    def runs(self, new: Rows) -> list[Array]:
        designs, design_of = self.designs, self._design_of(new)
        if design_of.max(initial=-1) < 0:
            return designs.base.fit.runs(new, np.arange(len(new)), self.width)
        together, runs = self._together(new, design_of), []
        if len(at := np.flatnonzero(together)):
            # Each row with knots all its own adds columns, for every row of its run.
            most = int(np.clip(CHUNK // len(designs.rows), 32, 400))
            forms = np.cumsum(designs.terms.new_forms(designs.rows, new[at]))
            for _, which in members(forms // most):
                runs += chunks_of(at[which], self.width + 8 * most)
        at = np.flatnonzero(~together)
        shared = list(members(design_of[at]))
        limits.check_factorisations(len(shared) - 1, *designs.rows.X.shape)
        is_joining = lone_partners(designs, new)[0] >= 0
        for _, which in shared:
            if is_joining[at[which[0]]]:
                runs += chunks_of(at[which], 2 * len(designs.rows) + 8 * self.width)
            else:
                runs += designs.base.fit.runs(new, at[which], self.width)
        return runs

    def refits(self, new: Rows) -> int:
        design_of = self._design_of(new)
        if design_of.max(initial=-1) < 0:
            return 0
        return len(np.unique(design_of[~self._together(new, design_of)]))

    @cached_property
    def _lone_rows(self) -> LoneRows:
        return LoneRows(self.designs.base.fit)

    def at(self, new: Rows) -> AddedRowResiduals:
        # Only the runs that are solved together have several designs.
        if len(new) > 1 and np.ptp(self._design_of(new)) and (fit := self._moving_fit(new)):
            return MovingNewRows(self.designs, fit, new, self._in_one_design)
        return self._in_one_design(new)

    def _in_one_design(self, new: Rows) -> AddedRowResiduals:
        designs, design = self.designs, self.designs.base
        # The terms learn from the new row too, as from any other.
        if self._design_of(new[:1])[0] >= 0:
            design = designs.shared(designs.terms.learn(designs.rows + new[:1], min_count=2))
        term, partner = lone_partners(designs, new)
        found: AddedRowResiduals
        if (partner != partner[0]).any():
            found = JoiningRows(design, new, term[0], partner)
        elif self.rare_levels:
            lone = self._lone_rows if design is designs.base else LoneRows(design.fit)
            found = _NewRowAmongRareLevels(design, new, lone, designs.rows)
        else:
            found = _NewRow(design.fit, design.encoder(new))
        if design is not designs.base:
            found.pred = designs.model(new)
        return found


class _NewRow(LinearResiduals):
    def __init__(self, fit: Solution, new: Rows, unseen: Array | bool = False) -> None:
        super().__init__(fit)
        self.pred = self.centre = fit.model(new)
        self.whole_Z = Z = fit.factors.whiten(new.X)
        w = fit.factors.relative(new.weight, len(new))
        squared = np.einsum("ij,ij->i", Z, Z)
        self.is_lone = (fit.factors.undetermined(new.X) | unseen) & (w > 0)
        self.w = w = w * ~self.is_lone
        self.stretch = np.where(self.is_lone, np.inf, 1 + w * squared)
        self.reach = w * np.sqrt(squared)
        if (w != 1).any():
            Z *= w[:, None]
        self.Z, self.training_Z, self.slope_limit = on_shared_axes(Z, fit.Z, fit.norm)


class _NewRowAmongRareLevels(_NewRow):
    """The lone training rows' terms are worked out for each new row, and replace the usual ones."""

    def __init__(self, design: SolvedDesign, new: Rows, lone: LoneRows, training: Rows) -> None:
        fit, rows, gaps = design.fit, design.encoder(new), design.gaps
        super().__init__(fit, rows, False if rows.unseen is None else rows.unseen)
        self.stretch[self.is_lone] = np.inf if lone.leave_no_rows else 1
        self.place = np.full(len(training), -1)
        self.place[lone.ids] = np.arange(len(lone.ids))
        self.slope_limit = np.where(self.place < 0, self.slope_limit, np.inf)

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
        if not len(lone.ids):
            return
        joins, used = lone.joined_by(self.whole_Z), self.whole_Z.any(axis=0)
        slopes = self.Z @ self.training_Z[lone.ids].T
        moves_of_each = lone.moves[:, used] @ self.whole_Z[:, used].T
        for which in _equal_rows(joins):
            Z = self.whole_Z[which]
            moves = np.column_stack([lone.residuals, gap_residuals, moves_of_each[:, which]])
            moves = lone.keeping(np.flatnonzero(joins[which[0]]), moves)
            residuals, of_gaps, moves = np.split(moves, [1, 1 + len(gaps.names)], axis=1)
            e, c = residuals.T, slopes[which] + moves.T
            for g, change in changes:  # change . beta is linear in u too
                along = change[which] @ lone.directions
                at_zero = change[which] @ fit.model.coefficients - along @ residuals[:, 0]
                slope = (change[which] @ fit.factors.T * Z).sum(1) + (along * moves.T).sum(1)
                e, c = e - np.outer(at_zero, of_gaps[:, g]), c + np.outer(slope, of_gaps[:, g])
            self.lone_e[which], self.lone_c[which] = fit.rounded(e), c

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
        self.kept = KeptRows.of(fit, rare_levels)

    def runs(self, new: Rows) -> list[Array]:
        return self.fit.runs(new, np.arange(len(new)), self.width)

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
        self.e, self.lift = kept.e, kept.e[i]
        self.centre = np.where(passes_through, self.pred, own.y - self.lift / slack)
        Z = dense(kept.Z[i]) * w[:, None]
        self.Z, self.training_Z, self.slope_limit = on_shared_axes(Z, kept.Z, kept.norm)
        self.stretch = np.where(passes_through, np.inf, 1 / slack)
        self.lift_unit = float(np.abs(kept.e).mean()) or 1.0
        self.reach = w * kept.norm[i] * np.maximum(1, np.abs(self.lift) / self.lift_unit)
