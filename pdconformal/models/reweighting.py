"""Least squares on many samples of the same rows, from one factorisation of them all."""

from __future__ import annotations

import numpy as np

from pdconformal.core.rows import Array, Rows
from pdconformal.models.base import LinearModel
from pdconformal.models.factorisation import Factorisation
from pdconformal.models.least_squares import LeastSquares


class Reweighting:
    """A sample is a count for each row. In whitened coordinates its normal equations are tame."""

    def __init__(self, learner: LeastSquares, rows: Rows) -> None:
        self.intercept, self.rows = learner.layout.intercept, rows
        factors = Factorisation(rows.X, rows.weight, learner.layout, learner.penalty)
        self.centre, self.T = factors.centre, factors.T
        self.w = factors.relative(rows.weight, len(rows))
        self.Zt = np.ascontiguousarray(factors.whiten(rows.X).T)
        self.ridge = (self.T.T * factors.ridge) @ self.T

    def fit(self, drawn: Array, held: Array) -> tuple[LinearModel, Array] | None:
        """The fit to the drawn rows, and its predictions for the held ones.

        None if the sample lacks a direction that all rows have, such as a rare level.
        """
        w = self.w * np.bincount(drawn, minlength=len(self.w))
        weighted = self.Zt * w
        values, vectors = np.linalg.eigh(weighted @ self.Zt.T + self.ridge)
        if not (len(values) and w.any() and values[0] > 1e-3 * max(1, values[-1])):
            return None
        target = self.rows.target
        level = float(w @ target / w.sum()) if self.intercept else 0.0
        fit = vectors @ (weighted @ (target - level) @ vectors / values)
        predictions = self.rows.plus_offset(level + fit @ self.Zt)
        return LinearModel(self.centre, level, self.T @ fit), predictions[held]
