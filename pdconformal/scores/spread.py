"""The default model of the scaled score: how large the absolute residuals are, given x."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pdconformal.core.layout import Layout
from pdconformal.core.rows import Array, Rows
from pdconformal.models.base import ModelAdapter
from pdconformal.models.least_squares.factorisation import Factorisation

#: The scale is at least this share of the mean absolute residual.
FLOOR = 0.25
STEPS = 4
OUTLIER = 6  # times its expected size; a larger residual counts as this large
SHRINKAGE = 0.75


class LogLinearSpread(ModelAdapter):
    """A Gamma regression with a log link, shrunk towards a constant when the evidence is weak.

    The shrinkage keeps the score from costing much where the spread is even or rows are few.
    """

    name = "log-linear spread"

    def fit(self, rows: Rows) -> _Spread:
        # The main model may take gaps. This one gives each gap its column's mean.
        known = ~np.isnan(rows.X)
        fills = rows.X.sum(axis=0, where=known) / np.maximum(known.sum(axis=0), 1)
        X, layout, mean = _completed(rows, fills), rows.layout, float(rows.y.mean())
        if not layout.intercept:
            layout = Layout(("Intercept", *layout.names), ((), *layout.terms))
        factors, size = Factorisation(X, None, layout), rows.y / mean
        Z, b, sigma = factors.whiten(X), np.zeros(factors.rank), np.ones(len(rows))
        for _ in range(STEPS):  # Fisher scoring, whose weights are constant for this model
            b += (np.minimum(size / sigma, OUTLIER) - 1) @ Z
            sigma = np.clip(np.exp(np.minimum(Z @ b, 50)), FLOOR, size.max())
        # As in the James-Stein estimator, with the drop in deviance for the chi-square.
        dispersion = ((size / sigma - 1) ** 2).sum() / max(1, len(rows) - factors.rank)
        drop = 2 * (len(rows) - (size / sigma + np.log(sigma)).sum())
        expected = SHRINKAGE * (factors.rank - 1) * dispersion
        kept = 1 - expected / drop if drop > expected else 0.0
        limits = np.log([sigma.min(), sigma.max()])  # an exponential must not extrapolate
        return _Spread(fills, factors.centre, factors.T @ b, limits, mean, kept)


@dataclass(frozen=True, eq=False)
class _Spread:
    fills: Array
    centre: Array
    coefficients: Array
    limits: Array
    mean: float
    kept: float

    def __call__(self, rows: Rows) -> Array:
        log_sigma = (_completed(rows, self.fills) - self.centre) @ self.coefficients
        return self.mean * (1 + self.kept * np.expm1(np.clip(log_sigma, *self.limits)))


def _completed(rows: Rows, fills: Array) -> Array:
    """The design with an intercept, and without gaps."""
    gaps = np.isnan(rows.X)
    X = np.where(gaps, fills, rows.X) if gaps.any() else rows.X
    return X if rows.layout.intercept else np.column_stack([np.ones(len(X)), X])
