"""The design matrices that the refits of least squares need, where the terms learn from data.

Leaving out or adding one row moves a knot or a median to one of a few places, so many refits
share a design and its factorisation. Most imputed medians need no factorisation at all: where a
column enters additively, its was-missing column absorbs any change in the value filled in.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pdconformal.core import limits
from pdconformal.core.rows import Array, Rows
from pdconformal.core.runner import FitRunner
from pdconformal.core.terms import EncodedModel, Encoder, Terms
from pdconformal.models.least_squares.solution import Solution

#: A share of a was-missing column smaller than this is rounding error.
NEGLIGIBLE = 1e-7


class GapColumns:
    """The was-missing columns of the additive predictors, and where they fail to absorb a fill.

    They fail at a row outside the span of the training rows: one that lacks just one of two
    predictors that were always missing together, say. If the fill moves a design row by d, the
    prediction there moves by `unabsorbed` times d . beta.
    """

    def __init__(self, fit: Solution, terms: Terms) -> None:
        self.names = list(terms.additive_columns)
        self.columns = list(terms.additive_columns.values())
        self.factors = fit.factors
        self.theta = fit.Z.T @ (fit.rows.X[:, self.columns] * fit.w[:, None])  # as responses
        self.coefficients = fit.factors.T @ self.theta

    def unabsorbed(self, rows: Rows) -> Array:
        """For each row and column, the residual of the column regressed on the design."""
        if not (self.columns and self.factors.null.size):
            return np.zeros((len(rows), len(self.columns)))
        residuals = rows.X[:, self.columns] - (rows.X - self.factors.centre) @ self.coefficients
        return np.where(np.abs(residuals) > NEGLIGIBLE, residuals, 0)


@dataclass(frozen=True, eq=False)
class SolvedDesign:
    encoder: Encoder
    fit: Solution
    terms: Terms

    @cached_property
    def gaps(self) -> GapColumns:
        return GapColumns(self.fit, self.terms)


class Designs:
    """Solves the same rows under each encoder that a refit could learn."""

    def __init__(self, rows: Rows, terms: Terms, solve: Callable[[Rows], Solution]) -> None:
        self.rows, self.terms, self.solve = rows, terms, solve
        encoder = terms.learn(rows)
        self.base = SolvedDesign(encoder, solve(encoder(rows)), terms)
        self.model = EncodedModel(self.base.fit.model, encoder)

    def solved(self, encoder: Encoder) -> SolvedDesign:
        if encoder.same_as(self.base.encoder):
            return self.base
        return SolvedDesign(encoder, self.solve(encoder(self.rows)), self.terms)

    def shared(self, encoder: Encoder) -> SolvedDesign:
        """The same, but with the base design's values for the fills that cannot change the fit."""
        fills = self.base.encoder.fills
        return self.solved(encoder.refilled({name: fills[name] for name in free_fills(self.terms)}))


def plan_factorisations(count: int, rows: Rows, runner: FitRunner) -> None:
    """Refuse too many before they start, and otherwise make room for them on the progress bar."""
    limits.check_factorisations(count, *rows.X.shape)
    with runner.call() as call:
        call.progress.plan(count)


def free_fills(terms: Terms) -> list[Hashable]:
    """The imputed columns whose fill cannot change the fitted values of the training rows."""
    return [*terms.complete_columns, *terms.additive_columns]
