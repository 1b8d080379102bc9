"""The adaptive score of a count model: its band is the family's own pair of quantiles.

The family is negative binomial, with variance mu (1 + a + b mu). The held-out residuals give a and
b, and both are 0 for Poisson counts.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

from pdconformal.core.bands import Band
from pdconformal.core.rows import Array, Rows
from pdconformal.models.solver import PointModel

#: The quantiles are worked out at these means, and interpolated.
MEANS = np.geomspace(1e-3, 1e5, 240)


class CountBand(Band):
    """Its edges move in steps, so its centre is `pred` and its spread is `scale`."""

    @property
    def centre(self) -> Array:
        return self.pred


@dataclass(frozen=True, eq=False)
class CountModel:
    mu: PointModel
    dispersion: Array  # a and b
    edges: Array  # at each of MEANS, in standard deviations from it

    @classmethod
    def learned(cls, mu: PointModel, y: Array, pred: Array, tail: float) -> CountModel:
        dispersion = _dispersion(y, np.maximum(pred, MEANS[0]))
        variance = _variance(MEANS, dispersion)
        quantiles = _quantiles(np.array([[tail], [1 - tail]]), variance)
        return cls(mu, dispersion, (quantiles - MEANS) / np.sqrt(variance))

    def __call__(self, rows: Rows) -> Band:
        pred = self.mu(rows)
        mean = np.maximum(pred, 1e-12)
        sd = np.sqrt(_variance(mean, self.dispersion))
        low, high = (
            np.round(mean + sd * np.interp(np.log(mean), np.log(MEANS), edge))
            for edge in self.edges
        )
        scale = sd + 0.5
        # A band that starts at 0 gets room below, so that narrowing it does not cut off the zeros.
        return CountBand(pred, np.where(low > 0, low, -scale), high, scale)


def _variance(mean: Array, dispersion: Array) -> Array:
    return mean * (1 + dispersion[0] + dispersion[1] * mean)


def _dispersion(y: Array, mean: Array) -> Array:
    """Regress the excess of the squared residuals on mu and mu^2, weighting by their precision."""
    dispersion, excess = np.zeros(2), (y - mean) ** 2 - mean
    for _ in range(5):
        variance = _variance(mean, dispersion)
        weight = 1 / np.sqrt(2 * variance**2 + variance)
        X = np.column_stack([mean, mean**2]) * weight[:, None]
        dispersion = optimize.nnls(X, excess * weight)[0]
    return dispersion


def _quantiles(levels: Array, variance: Array) -> Array:
    """The least counts at which the distribution functions reach the levels, by bisection."""
    p = np.minimum(MEANS / variance, 1 - 1e-6)  # which is as good as Poisson
    size = MEANS * p / (1 - p)
    reach = np.sqrt(variance / np.minimum(levels, 1 - levels)) + 1  # by Chebyshev's inequality
    below, above = np.maximum(np.floor(MEANS - reach), -1), np.ceil(MEANS + reach)
    while (above - below > np.maximum(1, 1e-4 * reach)).any():
        middle = np.ceil((below + above) / 2)
        enough = special.betainc(size, middle + 1, p) >= levels
        below, above = np.where(enough, below, middle), np.where(enough, middle, above)
    return above
