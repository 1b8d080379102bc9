"""Closed-form leave-one-out for least squares and ridge.

Let row i have the residual e_i and the leverage h_i. Let z be x in the coordinates where the design
is orthonormal, so that z . z_i = x'(X'X)^-1 x_i for least squares. Leaving row i out gives

    r_i = y_i - mu_-i(x_i) = e_i / (1 - h_i)
    mu_-i(x) = mu(x) - (z . z_i) r_i

A row's weight multiplies that last term. A new row's reach (`sets/pruned.py`) is |z|. Rows whose
removal gives the same knots, levels and medians share a factorisation.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from pdconformal.core.rows import Array, Rows, chunks_of, combinations, members
from pdconformal.models.least_squares.designs import NEGLIGIBLE, Designs, SolvedDesign
from pdconformal.models.least_squares.dropped_levels import with_dropped_levels
from pdconformal.models.least_squares.factorisation import Coordinates
from pdconformal.models.least_squares.solution import dense, lengths, on_shared_axes
from pdconformal.models.solver import HeldOutPredictions, LeaveOneOutFits


class _SharedDesign:
    """What is kept of one design, for the training rows `ids` whose held-out fits use it."""

    def __init__(self, design: SolvedDesign, ids: Array, dropping: Array) -> None:
        self.ids, self.encoder, self.gaps = ids, design.encoder, design.gaps
        self.factors, self.model = design.fit.factors, design.fit.model
        self.separate_fits = design.fit.separate_fits
        self.residuals: Array = design.fit.r
        if len(dropping):
            rows = design.fit.rows
            self.separate_fits = fits = with_dropped_levels(design.fit, design.terms, dropping)
            self.residuals = self.residuals.copy()
            self.residuals[fits.ids] = rows.y[fits.ids] - fits(rows[fits.ids]).diagonal()
        self.residuals = self.residuals if len(ids) == len(self.residuals) else self.residuals[ids]


class LeaveOneOut(LeaveOneOutFits):
    def __init__(self, designs: Designs, design_of: Array, drops_levels: Array) -> None:
        """`design_of` is from `Terms.same_without`, but for the rows marked in `drops_levels`."""
        self.drops_levels = drops_levels
        self.base = designs.base.fit
        self.rows, self.terms, self.model = designs.rows, designs.terms, designs.model
        self._medians: dict[Hashable, Array] = {}
        self.designs: list[_SharedDesign] = []
        n = len(self.rows)
        self.r, self.norm = np.empty(n), np.empty(n)
        self.Z: Coordinates = np.zeros((n, self.rows.X.shape[1]))
        self.is_separate = np.zeros(n, bool)
        for design, ids in self._held_out_designs(designs, design_of):
            fit, shared = design.fit, _SharedDesign(design, ids, ids[drops_levels[ids]])
            self.designs.append(shared)
            if len(ids) == n:
                self.r, self.norm, self.Z = shared.residuals, fit.norm, fit.Z
            else:
                self.r[ids], self.norm[ids] = shared.residuals, fit.norm[ids]
                self.Z[ids, : fit.factors.rank] = dense(fit.Z[ids])
            separate = shared.separate_fits.ids
            self.is_separate[separate[np.isin(separate, ids)]] = True
        self.pull = designs.base.fit.w * self.r
        self.width = sum(self.Z.shape[1] + 1 + len(d.separate_fits.ids) for d in self.designs)

    @property
    def residuals(self) -> Array:
        return self.r

    def _held_out_designs(
        self, designs: Designs, design_of: Array
    ) -> Iterator[tuple[SolvedDesign, Array]]:
        rows, terms = self.rows, self.terms
        for label, ids in members(design_of):
            design = designs.base
            if label >= 0:
                example = ids[np.argmin(self.drops_levels[ids])]
                design = designs.shared(terms.learn(rows, np.arange(len(rows)) != example))
            for i in self._lone_rows_that_move_a_fill(design, ids):
                ids = ids[ids != i]
                yield designs.solved(terms.learn(rows, np.arange(len(rows)) != i)), np.array([i])
            if len(ids):
                yield design, ids

    def _lone_rows_that_move_a_fill(self, design: SolvedDesign, ids: Array) -> Array:
        """Without such a row a median moves, and its was-missing column no longer absorbs that."""
        fit, gaps = design.fit, design.gaps
        if not (gaps.names and len(fit.lone)):
            return np.zeros(0, int)
        unabsorbed = fit.factors.least_effects_each(fit.lone_directions, gaps.coefficients)
        moved = [self.medians(name)[fit.lone] != design.encoder.fills[name] for name in gaps.names]
        found = fit.lone[((np.abs(unabsorbed) > NEGLIGIBLE) & np.transpose(moved)).any(axis=1)]
        return found[np.isin(found, ids)]

    def medians(self, name: Hashable) -> Array:
        """The fill that each held-out fit has for this column."""
        if name not in self._medians:
            self._medians[name] = self.terms.medians_without(name, self.rows)
        return self._medians[name]

    def runs(self, new: Rows) -> list[Array]:
        """Rows that depend on the same fills go together."""
        needs = self._fills_needed(self.designs[0], new, self.designs[0].encoder(new))
        if not needs:
            return self.base.runs(new, np.arange(len(new)), self.width)
        runs = []
        for _, which in members(combinations([v != 0 for v in needs.values()], len(new))):
            variants = min(3 ** sum(bool(v[which[0]]) for v in needs.values()), len(self.rows))
            runs += chunks_of(which, 2 * self.width * variants)
        return runs

    def _fills_needed(self, design: _SharedDesign, new: Rows, rows: Rows) -> dict[Hashable, Array]:
        """The columns whose fill changes some prediction, with each new row's dependence on it."""
        needs = {name: self.terms.gaps(name, new) for name in self.terms.complete_columns}
        needs |= dict(zip(design.gaps.names, design.gaps.unabsorbed(rows).T, strict=True))
        return {name: share for name, share in needs.items() if share.any()}

    def variants(self, design: _SharedDesign, new: Rows) -> Iterator[tuple[Array, Rows]]:
        """Each form that the new rows take, with the training rows whose fits give them it."""
        rows = design.encoder(new)
        if not (needs := self._fills_needed(design, new, rows)):
            yield design.ids, rows
            return
        labels = combinations([self.medians(name)[design.ids] for name in needs], len(design.ids))
        same_fills, m = [design.ids[which] for _, which in members(labels)], len(new)
        fills = {name: self.medians(name)[[ids[0] for ids in same_fills]] for name in needs}
        complete = {k: np.repeat(v, m) for k, v in fills.items() if k not in design.gaps.names}
        copies = design.encoder.refilled(complete)(new[np.tile(np.arange(m), len(same_fills))])
        for name in needs.keys() - complete.keys():
            change = np.kron(design.encoder.fill_change(name, fills[name]), needs[name][:, None])
            copies = replace(copies, X=copies.X + change)
        for number, ids in enumerate(same_fills):
            yield ids, copies[number * m : (number + 1) * m]

    def at(self, new: Rows) -> HeldOutPredictions:
        return _LeaveOneOutPredictions(self, new)


class _LeaveOneOutPredictions(HeldOutPredictions):
    def __init__(self, fits: LeaveOneOut, new: Rows) -> None:
        self.fits, self.pred = fits, fits.model(new)
        self.reach = np.zeros(len(new))
        self.Z: list[Array] = []  # of the new rows, in each of their forms
        self.drift: list[Array] = []  # of the fit to all rows in that form, from `pred`
        self.form_of = np.zeros(len(fits.rows), np.intp)
        self.separate_ids = np.flatnonzero(fits.is_separate)
        self.separate_shifts = np.empty((len(new), len(self.separate_ids)))
        for design in fits.designs:
            for ids, rows in fits.variants(design, new):
                self._add_form(design, ids, rows)
        if len(self.Z) == 1:
            self.Z[0], self.training_Z, self.norm = on_shared_axes(self.Z[0], fits.Z, fits.norm)
        else:
            self.training_Z, self.norm = dense(fits.Z), fits.norm
        self.depth, self.drift_unit = self.training_Z.shape[1], 0.0
        if any(drift.any() for drift in self.drift):
            self.drift_unit = float(np.abs(fits.pull * fits.norm).mean()) or 1.0
            np.maximum(self.reach, np.abs(self.drift).max(axis=0) / self.drift_unit, out=self.reach)

    def _add_form(self, design: _SharedDesign, ids: Array, rows: Rows) -> None:
        if self.Z:
            self.form_of[ids] = len(self.Z)
        self.Z.append(Z := design.factors.whiten(rows.X))
        np.maximum(self.reach, lengths(Z), out=self.reach)
        self.drift.append(design.model(rows) - self.pred)
        separate = design.separate_fits
        if len(separate.ids) and (ours := np.isin(separate.ids, ids)).any():
            place = np.searchsorted(self.separate_ids, separate.ids[ours])
            self.separate_shifts[:, place] = separate(rows)[:, ours] - self.pred[:, None]

    def residuals_and_shifts(self, rows: Array, cols: Array) -> tuple[Array, Array]:
        fits = self.fits
        pulls = self.training_Z.take(cols, axis=0) * -fits.pull[cols, None]
        if len(self.Z) == 1 and not self.drift_unit:
            shifts = self.Z[0].take(rows, axis=0) @ pulls.T
        else:
            shifts = np.empty((len(rows), len(cols)))
            for form, which in members(self.form_of[cols]):
                Z = self.Z[form][rows]
                shifts[:, which] = self.drift[form][rows, None] + Z @ pulls[which, : Z.shape[1]].T
        if (separate := fits.is_separate[cols]).any():
            place = np.searchsorted(self.separate_ids, cols[separate])
            shifts[:, separate] = self.separate_shifts[np.ix_(rows, place)]
        return fits.r[cols], shifts

    def bracket(self, reach: float, cols: Array) -> tuple[Array, Array]:
        # Cauchy-Schwarz: |z . z_i| <= |z| |z_i|.
        slack = reach * self._slack_per_reach.take(cols)
        if len(self.separate_ids):
            slack[self.fits.is_separate[cols]] = np.inf
        return self.fits.r.take(cols), slack

    @cached_property
    def _slack_per_reach(self) -> Array:
        return self.norm * np.abs(self.fits.pull) + self.drift_unit
