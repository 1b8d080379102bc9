"""Ridge without a level's only row, where the refit has no column for that level.

Keeping an empty column changes no other coefficient. So the refit is the usual leave-one-out
fit, with the level's coefficients set to the average of the other levels'. That fails for the
reference level, whose loss changes what the penalty means.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pdconformal.core.layout import Part
from pdconformal.core.rows import Array, Rows
from pdconformal.core.terms import Terms
from pdconformal.models.least_squares.solution import SeparateFits, Solution, dense


def has_plain_dummies(part: Part) -> bool:
    """Whether each level, but for at most one reference, has a column of its own."""
    coding = np.asarray(part.coding)
    is_dummy = (coding == 1).sum() == np.count_nonzero(coding) == part.width
    return bool(is_dummy and coding.any(axis=1).sum() == part.width >= len(coding) - 1)


def drops_only_dummies(rows: Rows, terms: Terms) -> Array:
    """Which rows would take away, if left out, only columns that are zero in the other rows."""
    found = terms.changes_levels(rows, rows)
    for term in rows.layout.terms:
        for part, is_lone in _lone_levels(rows, terms, term):
            has_dummy = np.asarray(part.coding).sum(axis=1) * has_plain_dummies(part) == 1
            found &= ~is_lone | has_dummy[rows.codes[part.name]]
    return found


def with_dropped_levels(fit: Solution, terms: Terms, ids: Array) -> SeparateFits:
    """The fit's separate fits, and those without each of these rows and its levels."""
    separate, model = fit.separate_fits, fit.model
    usual = np.setdiff1d(ids, separate.ids)
    changes = fit.factors.T @ dense(fit.Z[usual]).T * (fit.w * fit.r)[usual]
    coefficients = _averaged(model.coefficients[:, None] - changes, model.centre, fit, terms, usual)
    refits = list(separate.refits)
    for k in np.flatnonzero(np.isin(separate.ids, ids)):
        refit, row = refits[k], separate.ids[k : k + 1]
        moved = _averaged(refit.coefficients[:, None], refit.centre, fit, terms, row)
        refits[k] = replace(refit, coefficients=moved[:, 0])
    return SeparateFits(np.append(usual, separate.ids), model, coefficients, refits)


def _averaged(coefficients: Array, centre: Array, fit: Solution, terms: Terms, ids: Array) -> Array:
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
