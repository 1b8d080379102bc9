"""One least-squares or ridge fit, and the formulas for leaving a row out of it or adding one.

Let z be x in the coordinates where the design is orthonormal, so that z . z_i = x'(X'X)^-1 x_i.
Row i has the residual e_i and the leverage h_i = z_i . z_i. Without it,

    r_i = y_i - mu_-i(x_i) = e_i / (1 - h_i)
    mu_-i(x) = mu(x) - (z . z_i) r_i

With a row (x, y) added, whose residual after refitting is u,

    y = mu(x) + (1 + z . z) u
    row i has the residual e_i - (z . z_i) u

The code also carries each row's weight w.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pdconformal.core.rows import Array, Rows, blocks
from pdconformal.core.terms import EncodedModel, Encoder, Terms
from pdconformal.models.least_squares.factorisation import factorise
from pdconformal.models.linear import LinearModel

#: Dividing by a smaller 1 - h would lose too many digits.
MIN_SLACK = 1e-4


def lengths(Z: Array) -> Array:
    """Of each row."""
    return np.sqrt(np.einsum("ij,ij->i", Z, Z))


def mean_size(values: Array) -> float:
    """A positive unit for them."""
    return float(np.abs(values).mean()) or 1.0


class Regression:
    """With Z the design in orthonormal coordinates and w the weights, the fit is theta = Z'Wy."""

    def __init__(self, rows: Rows, penalty: float) -> None:
        self.rows, self.penalty = rows, penalty
        self.factors = factorise(rows, penalty)
        #: The least 1 - h, and its like for a pair of rows, at which formulas replace refits.
        self.min_slack = self.min_determinant = MIN_SLACK
        if penalty and self.factors.rotation is not None:
            # A wide ridge fit all but passes through every row, so give up some digits instead.
            self.min_slack, self.min_determinant = 1e-8, 1e-16
        self.w = self.factors.relative(rows.weight, len(rows))
        self.Z = self.factors.whiten(rows.X)
        target = rows.target
        level = float(self.w @ target / len(rows)) if rows.layout.intercept else 0.0
        self._target = target - level
        self.theta = (self.w * self._target) @ self.Z
        self.model = LinearModel(self.factors.centre, level, self.factors.T @ self.theta)
        #: What a row to predict counts for, so that a run takes bounded memory and about a second.
        self.width = rows.X.shape[1] + self.factors.rank**2 // 100

    def hat(self, Z: Array) -> Array:
        """z . z_j, for some rows' z and each training row j."""
        return Z @ self.Z.T

    @cached_property
    def e(self) -> Array:
        """Residuals."""
        e = self._target - self.Z @ self.theta
        e[self.lone] = 0
        return e

    @cached_property
    def norm(self) -> Array:
        """The length of each row's z."""
        return lengths(self.Z)

    @cached_property
    def h(self) -> Array:
        """Leverages."""
        return self.w * self.norm**2

    @cached_property
    def r(self) -> Array:
        """The leave-one-out residuals, y_i - mu_-i(x_i)."""
        r = self.e / np.maximum(1 - self.h, self.min_slack)
        r[self.separate_fits.ids] = self.separate_fits.residuals(self.rows)
        return r

    @cached_property
    def tolerance(self) -> float:
        """A residual smaller than this is rounding error."""
        sizes = np.abs(self.e).mean(), np.abs(self._target).mean(), np.abs(self.rows.y).max()
        return float(np.dot([1e-10, 1e-14, 4e-16], sizes))

    def rounded(self, residuals: Array) -> Array:
        """With zero in place of rounding error, so that ties are seen."""
        return np.where(np.abs(residuals) > self.tolerance, residuals, 0)

    @cached_property
    def lone(self) -> Array:
        """The rows of leverage 1, such as a level's only row. The fit passes through them."""
        near = np.flatnonzero((1 - self.h < MIN_SLACK) & (not self.penalty))
        is_lone = np.zeros(len(near), bool)
        for run in blocks(len(near), len(self.h), cells=2**22):
            i = near[run]
            hat = self.hat(self.Z[i])
            hat[np.arange(len(i)), i] = 0
            influence = np.sqrt(self.w[i] * (hat**2 @ self.w))  # on the other rows' fitted values
            is_lone[run] = influence < self.factors.noise / 10
        return near[is_lone]

    @cached_property
    def lone_directions(self) -> Array:
        """For each lone row, the change of coefficients that raises its fitted value alone by 1."""
        return self.directions_to(np.arange(len(self.w))[:, None] == self.lone)

    def directions_to(self, fitted: Array) -> Array:
        """The changes of coefficients that give these changes of fitted values, one per column."""
        T, w = self.factors.T, self.w[:, None]
        if not fitted.size:
            return np.zeros((len(T), 0))
        directions = T @ (self.Z.T @ (w * fitted))
        error = (self.rows.X - self.factors.centre) @ directions - fitted
        return directions - T @ (self.Z.T @ (w * error))  # one step of refinement

    @cached_property
    def outliers(self) -> list[int]:
        """Rows so far out, in x or in y, that taking them out by formula would lose digits."""
        found = np.flatnonzero(1 - self.h < self.min_slack)
        if len(self.h) > self.factors.rank + 1 and self.e.any():
            squares = self.w * (self.e / np.abs(self.e).max()) ** 2
            rest = squares.sum() - squares / np.maximum(1 - self.h, self.min_slack)
            found = np.append(found, np.flatnonzero(rest < 1e-10 * squares.sum())[:2])
        return np.setdiff1d(found, self.lone).tolist()

    @cached_property
    def separate_fits(self) -> SeparateFits:
        """The fits without each lone row and each outlier, where r = e / (1 - h) fails."""
        coefficients = self.model.coefficients[:, None][:, : len(self.lone)]
        if len(self.lone):  # without such a row, its direction is free and takes the least norm
            steps = self.factors.least_effects_each(self.lone_directions, coefficients)
            coefficients = coefficients + self.lone_directions * steps.T
        others = (self.rows[np.arange(len(self.h)) != i] for i in self.outliers)
        refits = [Regression(rows, self.penalty).model for rows in others]
        ids = np.array([*self.lone, *self.outliers], int)
        return SeparateFits(ids, self.model, coefficients, refits)


@dataclass(frozen=True, eq=False)
class SeparateFits:
    """Leave-one-out fits that are kept whole: first changed coefficients, then real refits."""

    ids: Array  # the row that each leaves out
    model: LinearModel
    coefficients: Array
    refits: list[LinearModel]

    def __call__(self, rows: Rows) -> Array:
        """Their predictions, with a column for each fit."""
        if not len(self.ids):
            return np.empty((len(rows), 0))
        level = rows.plus_offset(np.full(len(rows), self.model.level))[:, None]
        changed = level + (rows.X - self.model.centre) @ self.coefficients
        return np.column_stack([changed, *(refit(rows) for refit in self.refits)])

    def residuals(self, training: Rows) -> Array:
        """Of each at the row that it leaves out."""
        return training.y[self.ids] - self(training[self.ids]).diagonal()


class Designs:
    """The fits to the same rows, under each design matrix that a refit's terms could learn.

    Leaving out or adding one row moves a knot or a median to one of a few places, so many refits
    share a design. `base` has the design that these rows themselves give.
    """

    def __init__(self, rows: Rows, terms: Terms, solve: Callable[[Rows], Regression]) -> None:
        self.rows, self.terms, self.solve = rows, terms, solve
        self.encoder = terms.learn(rows)
        self.base = solve(self.encoder(rows))
        self.model = EncodedModel(self.base.model, self.encoder)

    def under(self, encoder: Encoder) -> tuple[Encoder, Regression]:
        """The fit with this encoder's design. A median that fills nothing stays as in `base`."""
        unused = {label: self.encoder.fills[label] for label in self.terms.complete_columns}
        encoder = encoder.refilled(unused)
        if encoder.same_as(self.encoder):
            return self.encoder, self.base
        return encoder, self.solve(encoder(self.rows))
