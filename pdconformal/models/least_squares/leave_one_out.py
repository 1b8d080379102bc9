"""The n leave-one-out fits of least squares or ridge, as they predict new rows.

    mu_-i(x) - mu(x) = -(z . z_i) w_i r_i

Rows whose removal gives the same knots, levels and medians share a factorisation. A new row's
radius (`sets/pruned.py`) is |z|.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pdconformal.core import limits
from pdconformal.core.rows import Array, Part, Rows, members
from pdconformal.core.terms import Encoder, Terms
from pdconformal.models.least_squares.factorisation import Factorisation
from pdconformal.models.least_squares.moving_knots import FEW_DESIGNS, MovingFit, MovingLeaveOneOut
from pdconformal.models.least_squares.regression import Designs, Regression, SeparateFits, lengths
from pdconformal.models.linear import LinearModel
from pdconformal.models.solver import HeldOutPredictions, LeaveOneOutFits


def leave_one_out(designs: Designs) -> LeaveOneOutFits:
    """By a factorisation for each design or, if there are many, by one for them all."""
    rows, terms = designs.rows, designs.terms
    design_of, drops_levels = _design_of(designs)
    count = int(design_of.max()) + 1
    moving = terms.moving_without(rows) if count > FEW_DESIGNS else None
    if moving:
        fits = MovingLeaveOneOut(designs, MovingFit(rows, moving, designs.solve))
        if len(fits.refitted) < count:
            limits.check_factorisations(len(fits.refitted), *rows.X.shape)
            fits.refit_the_rest()
            return fits
    limits.check_factorisations(count, *rows.X.shape)
    return LeaveOneOut(designs, design_of, drops_levels)


def _design_of(designs: Designs) -> tuple[Array, Array]:
    """Number each row's design. And mark the rows whose removal only empties a ridge's dummies."""
    rows, terms, base = designs.rows, designs.terms, designs.base
    design_of = terms.with_fixed_levels().same_without(rows)
    assert design_of is not None
    is_lone = terms.changes_levels(rows, rows)
    if not is_lone.any():
        return design_of, is_lone
    drops = np.isin(design_of, design_of[~is_lone]) & bool(base.penalty)
    drops &= _drops_only_dummies(base.rows, terms)
    apart = is_lone & ~drops
    design_of[apart] = design_of.max() + 1 + np.arange(apart.sum())
    return design_of, drops


class _Design(NamedTuple):
    """What new rows need of one design's fit."""

    encoder: Encoder
    factors: Factorisation
    model: LinearModel
    separate_fits: SeparateFits


class LeaveOneOut(LeaveOneOutFits):
    """Row i's residual r_i and its z_i are those under the design of the fit without it."""

    def __init__(self, designs: Designs, design_of: Array, drops_levels: Array) -> None:
        rows, terms, n = designs.rows, designs.terms, len(designs.rows)
        self.base, self.model, self.designs = designs.base, designs.model, list[_Design]()
        self.residuals, self.Z = np.empty(n), np.zeros((n, rows.X.shape[1]))
        self.design_of, self.is_separate = np.zeros(n, np.intp), np.zeros(n, bool)
        for label, ids in members(design_of):
            encoder, fit = designs.encoder, designs.base
            if label >= 0:
                example = ids[np.argmin(drops_levels[ids])]
                encoder, fit = designs.under(terms.learn(rows, np.arange(n) != example))
            separate, r = fit.separate_fits, fit.r
            if drops_levels[ids].any():
                separate, r = _with_dropped_levels(fit, terms, ids[drops_levels[ids]]), r.copy()
                alone = fit.rows[separate.ids]
                r[separate.ids] = alone.y - separate(alone).diagonal()
            if len(ids) == n:  # as in most calls; it saves a copy
                self.residuals, self.Z = r, fit.Z
            else:
                self.residuals[ids], self.Z[ids, : fit.factors.rank] = r[ids], fit.Z[ids]
                self.design_of[ids] = len(self.designs)
            self.is_separate[separate.ids[np.isin(separate.ids, ids)]] = True
            self.designs.append(_Design(encoder, fit.factors, fit.model, separate))
        self.weighted_residuals = designs.base.w * self.residuals
        #: By Cauchy-Schwarz, row i's fit moves a prediction by at most this times |z|.
        self.influence = lengths(self.Z) * np.abs(self.weighted_residuals)
        self.width = sum(self.Z.shape[1] + 1 + len(d.separate_fits.ids) for d in self.designs)

    def runs(self, new: Rows) -> list[Array]:
        return self.base.runs(np.arange(len(new)), self.width)

    def at(self, new: Rows) -> HeldOutPredictions:
        return _LeaveOneOutPredictions(self, new)


class _LeaveOneOutPredictions(HeldOutPredictions):
    def __init__(self, fits: LeaveOneOut, new: Rows) -> None:
        self.fits, self.pred, self.depth = fits, fits.model(new), fits.Z.shape[1]
        self.separate_ids = np.flatnonzero(fits.is_separate)
        self.separate_shifts = np.empty((len(new), len(self.separate_ids)))
        self.Z: list[Array] = []  # of the new rows, under each design
        self.drift: list[Array] = []  # of that design's fit to all rows, from `pred`
        for number, (encoder, factors, model, separate) in enumerate(fits.designs):
            rows = encoder(new)
            self.Z.append(factors.whiten(rows.X))
            self.drift.append(model(rows) - self.pred)
            is_ours = fits.design_of[separate.ids] == number
            if is_ours.any():
                place = np.searchsorted(self.separate_ids, separate.ids[is_ours])
                self.separate_shifts[:, place] = separate(rows)[:, is_ours] - self.pred[:, None]
        self.radius, self.drift_unit = np.max([lengths(Z) for Z in self.Z], axis=0), 0.0
        if np.any(self.drift):
            self.drift_unit = float(fits.influence.mean()) or 1.0
            self.radius = np.maximum(self.radius, np.abs(self.drift).max(axis=0) / self.drift_unit)

    def residuals_and_shifts(self, rows: Array, cols: Array) -> tuple[Array, Array]:
        fits = self.fits
        changes = fits.Z.take(cols, axis=0) * -fits.weighted_residuals[cols, None]
        if len(self.Z) == 1 and not self.drift_unit:
            shifts = self.Z[0].take(rows, axis=0) @ changes.T  # mu_-i(x) - mu(x)
        else:
            shifts = np.empty((len(rows), len(cols)))
            for design, which in members(fits.design_of[cols]):
                Z, drift = self.Z[design][rows], self.drift[design][rows, None]
                shifts[:, which] = drift + Z @ changes[which, : Z.shape[1]].T
        is_separate = fits.is_separate[cols]
        if is_separate.any():
            place = np.searchsorted(self.separate_ids, cols[is_separate])
            shifts[:, is_separate] = self.separate_shifts[np.ix_(rows, place)]
        return fits.residuals[cols], shifts

    def bracket(self, radius: float, cols: Array) -> tuple[Array, Array]:
        slack = radius * (self.fits.influence.take(cols) + self.drift_unit)
        if len(self.separate_ids):
            slack[self.fits.is_separate[cols]] = np.inf
        return self.fits.residuals.take(cols), slack


def _has_plain_dummies(part: Part) -> bool:
    """Whether each level, but for at most one reference, has a column of its own."""
    coding = np.asarray(part.coding)
    is_dummy = (coding == 1).sum() == np.count_nonzero(coding) == part.width
    return bool(is_dummy and coding.any(axis=1).sum() == part.width >= len(coding) - 1)


def _drops_only_dummies(rows: Rows, terms: Terms) -> Array:
    """Which rows would take away, if left out, only columns that are zero in the other rows."""
    found = terms.changes_levels(rows, rows)
    for term in rows.layout.terms:
        for part, is_lone in _lone_levels(rows, terms, term):
            has_dummy = np.asarray(part.coding).sum(axis=1) * _has_plain_dummies(part) == 1
            found &= ~is_lone | has_dummy[rows.codes[part.name]]
    return found


def _with_dropped_levels(fit: Regression, terms: Terms, ids: Array) -> SeparateFits:
    """The fit's separate fits, and ridge's fits without each of these rows and its levels.

    Keeping an empty column changes no other coefficient. So such a refit is the usual leave-one-out
    fit, with the level's coefficients set to the average of the other levels'.
    """
    separate, model = fit.separate_fits, fit.model
    usual = np.setdiff1d(ids, separate.ids)
    changes = fit.factors.T @ fit.Z[usual].T * (fit.w * fit.r)[usual]
    coefficients = _averaged(model.coefficients[:, None] - changes, model.centre, fit, terms, usual)
    refits = list(separate.refits)
    for k in np.flatnonzero(np.isin(separate.ids, ids)):
        refit, row = refits[k], separate.ids[k : k + 1]
        moved = _averaged(refit.coefficients[:, None], refit.centre, fit, terms, row)
        refits[k] = replace(refit, coefficients=moved[:, 0])
    return SeparateFits(np.append(usual, separate.ids), model, coefficients, refits)


def _averaged(
    coefficients: Array, centre: Array, fit: Regression, terms: Terms, ids: Array
) -> Array:
    """Each column of coefficients, with the lone levels of its row put at the average."""
    rows, result = fit.rows, np.array(coefficients, order="C")
    for term, run in rows.layout.runs():
        table = result[run].reshape(*(part.width for part in reversed(term)), len(ids))
        for part, is_lone in _lone_levels(rows, terms, term):
            by_level = np.moveaxis(table, len(term) - 1 - term.index(part), 0)
            for k in np.flatnonzero(is_lone[ids]):
                column = np.asarray(part.coding)[rows.codes[part.name][ids[k]]].argmax()
                others = by_level[..., k].sum(axis=0) - by_level[column, ..., k]
                by_level[column, ..., k] = others / max(1, len(part.levels) - 1)
    result[0] += centre @ (result - coefficients)  # the model measures x from its centre
    return result


def _lone_levels(rows: Rows, terms: Terms, term: tuple[Part, ...]) -> Iterator[tuple[Part, Array]]:
    """The term's categoricals whose levels are relearned, with the rows that have one alone."""
    for part in term:
        if part.name in terms.level_factors:
            codes = rows.codes[part.name]
            yield part, np.bincount(codes)[codes] == 1
