"""Least squares and ridge under many designs that differ in a few columns, as when knots move.

The fixed columns are fitted once, and taken out of every form of the moving ones (the theorem of
Frisch, Waugh and Lovell). With v what is left of a row's moving columns, and S = sum of v v', a
design's hat matrix is z_i . z_j + v_i' S^-1 v_j. So a design costs one small inverse.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pdconformal.core.layout import Layout
from pdconformal.core.rows import Array, Rows, blocks
from pdconformal.core.terms import MovingColumns
from pdconformal.models.least_squares.lone_rows import KeptRows
from pdconformal.models.least_squares.solution import Solution

#: With this many designs or fewer, a factorisation for each is as quick.
FEW_DESIGNS = 16
#: The most by which a design's equations may magnify rounding error. Past it, it is factorised.
MAX_MAGNIFICATION = 1e6


class SolvedRefits(NamedTuple):
    """The designs of some refits, with a row for each refit."""

    refits: Array
    picks: Array
    inverse: Array  # of S
    coefficients: Array  # of the moving columns
    is_accurate: Array

    def own_forms(self, V: Array) -> Array:
        """From a row of V for each refit, the forms that its design has."""
        return V[self.refits[:, None], self.picks]

    def times_inverse(self, v: Array) -> Array:
        return np.einsum("rab,rb->ra", self.inverse, v)


class MovingFit:
    """`rare_levels`: the rows of leverage 1 in the fixed columns are left out of the fit."""

    def __init__(
        self,
        rows: Rows,
        moving: MovingColumns,
        solve: Callable[[Rows], Solution],
        rare_levels: bool = False,
    ) -> None:
        self.moving = moving
        self.fixed = fixed = solve(self.fixed_columns(rows))
        self.kept = kept = KeptRows.of(fixed, rare_levels)
        V = moving.forms(rows)
        self.centre = fixed.w @ V / len(V) * rows.layout.intercept
        V -= self.centre
        # Scaled to a largest value of 1, the columns' squares neither overflow nor vanish.
        self.unit = np.maximum(np.abs(V).max(axis=0), np.sqrt(fixed.penalty))
        self.unit[self.unit == 0] = 1
        V /= self.unit
        ridge = fixed.penalty * fixed.factors.relative(np.ones(1), 1) / self.unit / self.unit
        self.length = np.sqrt(np.einsum("ij,ij,i->j", V, V, fixed.w) + ridge)
        self.length[self.length == 0] = 1
        V, self.unit = np.divide(V, self.length, out=V), self.unit * self.length
        self.target = (kept.w * kept.e) @ V
        self.on_fixed = fixed.Z.T @ (V * fixed.w[:, None])
        V -= kept.Z @ self.on_fixed
        self.V, shrunk = V, fixed.factors.T @ self.on_fixed
        self.gram = (V.T * kept.w) @ V + (shrunk.T * fixed.factors.ridge) @ shrunk
        self.gram += np.diag(ridge / self.length**2 + 1e-15)  # so that none is exactly singular

    def fixed_columns(self, rows: Rows) -> Rows:
        rows, gone = self.moving.encoder(rows), self.moving.columns
        return replace(rows, layout=_without(rows.layout, gone), X=np.delete(rows.X, gone, axis=1))

    def at(self, new: Rows) -> tuple[Array, Array, Array]:
        """For new rows: the fixed columns' prediction, z, and every form of v."""
        rows = self.fixed_columns(new)
        Z = self.fixed.factors.whiten(rows.X)
        V = (self.moving.forms(new) - self.centre) / self.unit - Z @ self.on_fixed
        return self.fixed.model(rows), Z, V

    def refits(self) -> Iterator[SolvedRefits]:
        """The refits' designs, in runs of bounded size."""
        design, e = self.moving.design, self.kept.e
        total = self.kept.w @ (e / (size := np.abs(e).max() or 1)) ** 2
        order = np.argsort(design, kind="stable")
        for run in blocks(len(design), len(self.moving.columns) ** 2, cells=2**18):
            designs, which = np.unique(design[order[run]], return_inverse=True)
            picks = self.moving.picks[designs]
            inverse = np.linalg.inv(self.gram[picks[:, :, None], picks[:, None, :]])
            coefficients = np.einsum("dab,db->da", inverse, self.target[picks])
            # Collinear columns lose digits, and so do residuals that are tiny beside the fit.
            left = total - np.einsum("da,da->d", coefficients / size, self.target[picks] / size)
            inflation = np.abs(np.einsum("daa->da", inverse)).max(axis=1)
            accurate = inflation * np.sqrt(total) < MAX_MAGNIFICATION * np.sqrt(np.fmax(left, 0))
            accurate &= left > 1e-9 * total
            parts = (picks, inverse, coefficients, accurate)
            yield SolvedRefits(order[run], *(part[which] for part in parts))


def _without(layout: Layout, columns: Array) -> Layout:
    gone = set(columns.tolist())
    names = tuple(name for j, name in enumerate(layout.names) if j not in gone)
    return Layout(names, tuple(term for term, run in layout.runs() if run.start not in gone))
