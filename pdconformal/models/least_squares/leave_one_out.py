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
from pdconformal.models.least_squares.held_out import Refit, UpdatedFits, UpdatedPredictions
from pdconformal.models.least_squares.moving_knots import FEW_DESIGNS, MovingFit, MovingLeaveOneOut
from pdconformal.models.least_squares.regression import (
    Designs,
    Regression,
    SeparateFits,
    lengths,
    mean_size,
)
from pdconformal.models.linear import LinearModel
from pdconformal.models.solver import HeldOutPredictions, LeaveOneOutFits


def leave_one_out(designs: Designs, refit: Refit) -> LeaveOneOutFits:
    """By a factorisation for each design or, if there are many, by one for them all."""
    rows, terms = designs.rows, designs.terms
    design_of, drops_levels = _design_of(designs)
    count = int(design_of.max()) + 1
    moving = terms.moving_columns(rows) if count > FEW_DESIGNS else None
    if moving:
        fits = MovingLeaveOneOut(designs, MovingFit(rows, moving, designs.solve))
        if len(fits.refitted) < count:
            fits.refit(rows, np.arange(len(rows)), fits.refitted, refit)
            return fits
    limits.check_factorisations(count, *rows.X.shape)
    return LeaveOneOut(designs, design_of, drops_levels)


def _design_of(designs: Designs) -> tuple[Array, Array]:
    """Number each row's design. And mark the rows whose removal only empties a ridge's dummies."""
    rows, terms, base = designs.rows, designs.terms, designs.base
    design_of = terms.with_fixed_levels().shared_designs(rows)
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


class LeaveOneOut(UpdatedFits):
    """Row i's residual r_i and its z_i are those under the design of the fit without it."""

    def __init__(self, designs: Designs, design_of: Array, drops_levels: Array) -> None:
        rows, terms, n = designs.rows, designs.terms, len(designs.rows)
        self.model, self.designs = designs.model, list[_Design]()
        self.residuals, self.Z = np.empty(n), np.zeros(rows.X.shape)
        self.design_of, self.place, n_separate = np.zeros(n, np.intp), np.full(n, -1), 0
        for label, ids in members(design_of):
            encoder, fit = designs.encoder, designs.base
            if label >= 0:
                example = ids[np.argmin(drops_levels[ids])]
                encoder, fit = designs.under(terms.learn(rows, np.arange(n) != example))
            separate, r = fit.separate_fits, fit.r
            if drops_levels[ids].any():
                separate, r = _with_dropped_levels(fit, terms, ids[drops_levels[ids]]), r.copy()
                r[separate.ids] = separate.residuals(fit.rows)
            self.residuals[ids], self.design_of[ids] = r[ids], len(self.designs)
            if len(ids) == n:  # as in most calls; it saves a copy
                self.Z = fit.Z
            else:
                self.Z[ids, : fit.factors.rank] = fit.Z[ids]
            ours = np.flatnonzero(design_of[separate.ids] == label)
            self.place[separate.ids[ours]] = n_separate + ours
            n_separate += len(separate.ids)
            self.designs.append(_Design(encoder, fit.factors, fit.model, separate))
        self.weighted_residuals = designs.base.w * self.residuals
        # By Cauchy-Schwarz. With several designs, each one's fit also drifts from mu.
        self.influence = lengths(self.Z) * np.abs(self.weighted_residuals)
        self.drift_unit = mean_size(self.influence)
        if design_of.max() >= 0:
            self.influence += self.drift_unit
        self.width = len(self.designs) * (designs.base.width + 1) + n_separate

    def at(self, new: Rows) -> HeldOutPredictions:
        pred, Zs, drifts, separate = self.model(new), [], [], []
        for encoder, factors, model, separate_fits in self.designs:
            encoded = encoder(new)
            Zs.append(factors.whiten(encoded.X))
            drifts.append(model(encoded) - pred)
            separate += list(separate_fits(encoded).T)

        def by_formula(rows: Array, cols: Array) -> Array:
            changes = self.Z[cols]
            changes *= -self.weighted_residuals[cols, None]  # in place, as it may be large
            if len(Zs) == 1:
                return drifts[0][rows, None] + Zs[0][rows] @ changes.T
            shifts = np.empty((len(rows), len(cols)))
            for design, which in members(self.design_of[cols]):
                Z, drift = Zs[design][rows], drifts[design][rows, None]
                shifts[:, which] = drift + Z @ changes[which, : Z.shape[1]].T
            return shifts

        radius = np.max([*map(lengths, Zs), *np.abs(drifts) / self.drift_unit], axis=0)
        return UpdatedPredictions(self, pred, radius, by_formula, separate)


def has_plain_dummies(part: Part) -> bool:
    """Whether each level, but for at most one reference, has a column of its own."""
    coding = np.asarray(part.coding)
    levels, columns = np.nonzero(coding)
    is_one_to_one = len(levels) == len(set(levels)) == len(set(columns)) == part.width
    return is_one_to_one and part.width >= len(coding) - 1 and bool(np.isin(coding, (0, 1)).all())


def _drops_only_dummies(rows: Rows, terms: Terms) -> Array:
    """Which rows would take away, if left out, only columns that are zero in the other rows."""
    found = terms.changes_levels(rows, rows)
    for term in rows.layout.terms:
        for part, is_lone in _lone_levels(rows, terms, term):
            has_dummy = np.asarray(part.coding).sum(axis=1) * has_plain_dummies(part) == 1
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
