"""The residuals of least squares with a row added, and the treatment of rare levels among them.

The fit passes through a row of leverage 1, such as a level's only row, so its residual is zero
whatever its response. A new row of that kind would get the whole line. Instead, the rows that
have leverage 1 among the n + 1 are left out of the fit, which then predicts them at the average
level. That rule does not know which row is the new one, so 1 - alpha holds.

Leaving them out changes no other fitted value, so it all follows from the fit to every row.
"""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from pdconformal.core.rows import Array
from pdconformal.models.least_squares.regression import Regression, lengths
from pdconformal.models.solver import AddedRowResiduals


class LoneRows:
    """The training rows of leverage 1. Leaving them out moves their fits by `moves @ theta`."""

    def __init__(self, fit: Regression) -> None:
        self.fit, self.ids, self.directions = fit, fit.lone, fit.lone_directions
        self.moves = np.zeros((0, fit.factors.rank))
        if len(self.ids):
            self.moves = fit.factors.least_effects(self.directions, fit.factors.T)
        self.residuals = -self.moves @ fit.theta
        self.leave_no_rows = len(self.ids) == np.count_nonzero(fit.w)

    def influence(self, Z: Array) -> Array:
        """How much each lone row's fitted value counts in the predictions at some rows."""
        return Z @ self.fit.Z[self.ids].T * self.fit.w[self.ids]

    def joined_by(self, Z: Array) -> Array:
        """For some new rows, the lone rows that would be lone no longer."""
        return np.abs(self.influence(Z)) > 10 * self.fit.factors.noise * lengths(Z)[:, None]

    def keeping(self, kept: Array, moves: Array) -> Array:
        """The lone rows' moves if the `kept` ones stay in the fit, because a new row joins them.

        Each kept row is a constraint, which the least-norm fit meets in the cheapest direction.
        """
        bases = self._bases
        for count, j in enumerate(kept, start=1):
            basis = next(
                basis
                for basis, size in zip(bases[::-1], self._sizes[::-1], strict=True)
                if np.abs(basis[j]).max() > 1e-7 * size
            )
            gain = basis @ basis[j] / (basis[j] @ basis[j])
            moves = moves - np.outer(gain, moves[j])
            if count < len(kept):
                bases = [basis - np.outer(gain, basis[j]) for basis in bases]
        return moves

    @cached_property
    def _bases(self) -> list[Array]:
        return self.fit.factors.directions_by_cost(self.directions)

    @cached_property
    def _sizes(self) -> list[float]:
        return [float(np.abs(basis).max()) for basis in self._bases]


class KeptRows(NamedTuple):
    """A fit's z, residuals, |z| and weights, after any lone rows have been left out of it."""

    Z: Array
    e: Array
    norm: Array
    w: Array

    @classmethod
    def of(cls, fit: Regression, rare_levels: bool) -> KeptRows:
        lone = LoneRows(fit) if rare_levels else None
        if lone is None or lone.leave_no_rows or not len(lone.ids):
            return cls(fit.Z, fit.e, fit.norm, fit.w)
        Z, e, w = fit.Z.copy(), fit.e.copy(), fit.w.copy()
        Z[lone.ids] += lone.moves
        e[lone.ids], w[lone.ids] = lone.residuals, 0
        return cls(Z, e, lengths(Z), w)


class LinearResiduals(AddedRowResiduals):
    """c_i = Z[row] . training_Z[i], and e_i is e[i] + own_residual[row] * c_i."""

    Z: Array
    training_Z: Array
    own_residual: Array | None = None
    own_unit = 0.0  # |own_residual| |Z[row]| <= radius * own_unit

    def __init__(self, fit: Regression) -> None:
        self.fit, self.e = fit, fit.e

    def intercepts_and_slopes(self, rows: Array, cols: Array) -> tuple[Array, Array]:
        c, e = self.Z.take(rows, axis=0) @ self.training_Z.take(cols, axis=0).T, self.e[cols]
        if self.own_residual is not None:
            e = e + self.own_residual[rows, None] * c
        return self.fit.rounded(e), c

    def bracket(self, radius: float, cols: Array) -> tuple[Array, Array]:
        c, e = radius * self.slope_limit[cols], self.e[cols]
        slack = ((np.abs(e) + self.own_unit) * c + 2 * self.fit.tolerance) / (1 - c)
        slack[~(c < 1 - 1e-9)] = np.inf
        return e, slack
