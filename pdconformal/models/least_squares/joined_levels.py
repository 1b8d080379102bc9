"""Ridge with a new row that joins a level's only row, which gives that level a column.

Ridge does not care which dummy is which. So the designs for two such levels differ only in the
lone row that has the new column, the others being coded as the average level: X' = X + v d', with
v = 1 at one row and -1 at the other. One factorisation then serves them all, by Woodbury's formula.
"""

from __future__ import annotations

import numpy as np

from pdconformal.core.rows import Array, Rows
from pdconformal.models.least_squares.designs import Designs, SolvedDesign
from pdconformal.models.least_squares.dropped_levels import has_plain_dummies
from pdconformal.models.least_squares.solution import dense
from pdconformal.models.solver import AddedRowResiduals


def lone_partners(designs: Designs, new: Rows) -> tuple[Array, Array]:
    """For each new row, the term whose lone level it joins and that level's row; or else -1."""
    rows, terms = designs.rows, designs.terms
    term_of, partner = np.full((2, len(new)), -1)
    if not (designs.base.fit.penalty and terms.relearns_levels and terms.knows_shared_designs):
        return term_of, partner
    joins_one = terms.lone_levels_shared(rows, new) == 1
    names = [part.name for term in rows.layout.terms for part in term]
    for number, term in enumerate(rows.layout.terms):
        if len(term) != 1 or term[0].name not in terms.level_factors:
            continue
        (part,) = term
        if names.count(part.name) > 1 or not has_plain_dummies(part):
            continue
        codes = rows.codes[part.name]
        counts = np.bincount(codes, minlength=len(part.levels))
        # A level that would become the reference changes what the penalty means.
        after, before = np.cumsum(counts > 1) > 0, np.cumsum(counts[::-1] > 1)[::-1] > 0
        usable = (counts == 1) & after & before & np.asarray(part.coding).any(axis=1)
        row_of = np.full(len(counts) + 1, -1)  # the last is for an unseen level
        row_of[codes[usable[codes]]] = np.flatnonzero(usable[codes])
        found = np.where(joins_one, row_of[np.maximum(new.codes[part.name], -1)], -1)
        term_of[found >= 0], partner[found >= 0] = number, found[found >= 0]
    return term_of, partner


class JoiningRows(AddedRowResiduals):
    """`design` is that of the first new row, and `partner` has the training row that each joins."""

    def __init__(self, design: SolvedDesign, new: Rows, term: int, partner: Array) -> None:
        fit, rows, first, each = design.fit, design.encoder(new), partner[0], np.arange(len(new))
        dummies, moved = list(rows.layout.runs())[term][1], partner != partner[0]
        d = np.zeros(rows.X.shape[1])
        d[dummies] = fit.rows.X[first, dummies] - fit.rows.X[partner[moved.argmax()], dummies]
        d_z, d_fit = d @ fit.factors.T, d @ fit.model.coefficients
        z = fit.factors.whiten(rows.X + np.outer(moved, d))

        def times_v(values: Array) -> Array:
            """v'W times a matrix with a row for each training row, for each new row's v."""
            ours, theirs = dense(values[partner]), dense(values[[first]])
            return ours * fit.w[partner, None] - theirs * fit.w[first]

        # Z'WZ gains a d' + d a' + s d d', so its inverse loses U (C + U'U)^-1 U'.
        a, s = times_v(fit.Z), (fit.w[partner] + fit.w[first]) * moved
        U = np.stack([a, np.broadcast_to(d_z, a.shape)], axis=2)
        inner = U.transpose(0, 2, 1) @ U + [[0, 1], [1, 0]]
        inner[:, 0, 0] -= s
        gradient = (times_v(fit.e[:, None]) - s[:, None] * d_fit) * d_z - a * d_fit
        sides = np.stack([gradient, z], axis=2)
        solved = sides - U @ np.linalg.solve(inner, U.transpose(0, 2, 1) @ sides)
        step, pull = solved.transpose(2, 0, 1)

        def fitted(theta: Array, start: float = 0) -> Array:
            """Each new row's change in the fitted values of its own design."""
            values, along = fit.hat(theta), theta @ d_z + start
            values[each, partner] += along
            values[:, first] -= along
            return values

        w = fit.factors.relative(new.weight, len(new))
        self.centre = fit.model(rows) + moved * d_fit + (z * step).sum(axis=1)
        self.stretch = 1 + w * (z * pull).sum(axis=1)
        self.intercepts = fit.rounded(fit.e - fitted(step, d_fit))
        self.slopes = fitted(pull * w[:, None])
        self.reach, self.slope_limit = np.full(len(new), np.inf), np.ones(len(fit.e))

    def intercepts_and_slopes(self, rows: Array, cols: Array) -> tuple[Array, Array]:
        return self.intercepts[np.ix_(rows, cols)], self.slopes[np.ix_(rows, cols)]
