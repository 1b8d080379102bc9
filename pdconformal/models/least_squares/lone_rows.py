"""Rare levels under full conformal with least squares.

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
from scipy import sparse

from pdconformal.core.rows import Array
from pdconformal.models.least_squares.factorisation import Coordinates
from pdconformal.models.least_squares.solution import Solution, lengths


class LoneRows:
    """The training rows of leverage 1. Leaving them out moves their fits by `moves @ theta`."""

    def __init__(self, fit: Solution) -> None:
        self.fit, self.ids, self.directions = fit, fit.lone, fit.lone_directions
        self.moves = np.zeros((0, fit.factors.rank))
        if len(self.ids):
            self.moves = fit.factors.least_effects(self.directions, fit.factors.T)
        self.residuals = -self.moves @ fit.theta
        self.leave_no_rows = len(self.ids) == np.count_nonzero(fit.w)

    def influence(self, Z: Array) -> Array:
        """How much each lone row's fitted value counts in the predictions at some rows."""
        return (self.fit.Z[self.ids] @ Z.T).T * self.fit.w[self.ids]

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

    Z: Coordinates
    e: Array
    norm: Array
    w: Array

    @classmethod
    def of(cls, fit: Solution, rare_levels: bool) -> KeptRows:
        if not rare_levels or (lone := LoneRows(fit)).leave_no_rows or not len(lone.ids):
            return cls(fit.Z, fit.e, fit.norm, fit.w)
        e, w, count = fit.e.copy(), fit.w.copy(), len(lone.ids)
        e[lone.ids], w[lone.ids] = lone.residuals, 0
        place = sparse.csr_array((np.ones(count), (lone.ids, np.arange(count))), (len(e), count))
        is_dense = isinstance(fit.Z, np.ndarray)
        Z = fit.Z + place @ (lone.moves if is_dense else sparse.csr_array(lone.moves))
        return cls(Z, e, lengths(Z), w)
