"""Least squares on many folds or resamples of the same rows, from one factorisation of them all."""

from __future__ import annotations

import numpy as np

from pdconformal.core.rows import Array, Rows
from pdconformal.core.terms import Terms
from pdconformal.models.least_squares.factorisation import Factorisation
from pdconformal.models.linear import LinearModel


class Reweighting:
    """A sample is a count for each row. In orthonormal coordinates its equations lose no digits."""

    def __init__(self, rows: Rows, penalty: float, terms: Terms) -> None:
        self.rows, self.terms = rows, terms
        factors = Factorisation(rows.X, rows.weight, rows.layout, penalty)
        self.centre, self.T = factors.centre, factors.T
        self.w = factors.relative(rows.weight, len(rows))
        self.Zt = np.ascontiguousarray(factors.whiten(rows.X).T)
        self.ridge = (self.T.T * factors.ridge) @ self.T

    def __call__(self, drawn: Array, held: Array) -> tuple[LinearModel, Array] | None:
        """The fit to the drawn rows, and its predictions for the held-out ones.

        None if the sample lacks a direction that all rows have, such as a rare level.
        """
        if self.terms.lacks_a_level(self.rows, drawn):
            return None
        w = self.w * np.bincount(drawn, minlength=len(self.w))
        weighted = self.Zt * w
        values, vectors = np.linalg.eigh(weighted @ self.Zt.T + self.ridge)
        if not (len(values) and w.any() and values[0] > 1e-3 * max(1, values[-1])):
            return None
        target = self.rows.target
        level = float(w @ target / w.sum()) if self.rows.layout.intercept else 0.0
        theta = vectors @ (weighted @ (target - level) @ vectors / values)
        predictions = self.rows.plus_offset(level + theta @ self.Zt)
        return LinearModel(self.centre, level, self.T @ theta), predictions[held]
