"""Linear quantile regression, the default model of the quantile score."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from pdconformal.core.rows import Array, Rows
from pdconformal.models.base import ModelAdapter
from pdconformal.models.least_squares.factorisation import Factorisation
from pdconformal.models.linear import LinearModel
from pdconformal.models.solver import PointModel


@dataclass(frozen=True, eq=False)
class LinearQuantile(ModelAdapter):
    level: float
    name: str = "linear quantile regression"
    linear = True

    def fit(self, rows: Rows) -> LinearModel:
        factors = Factorisation(rows.X, rows.weight, rows.layout)
        w, target = factors.relative(rows.weight, len(rows)), rows.target
        middle = float(np.median(target)) if rows.layout.intercept else 0.0
        Z = factors.whiten(rows.X) * w[:, None]
        fit = minimise_pinball(Z, (target - middle) * w, self.level)
        return LinearModel(factors.centre, middle, factors.T @ fit)


@dataclass(frozen=True, eq=False)
class QuantileOfRate(ModelAdapter):
    """A quantile that is proportional to an exposure t, where the offset is log(t).

    The pinball loss of y - t q is t times that of y / t - q.
    """

    inner: ModelAdapter

    @staticmethod
    def rates(rows: Rows) -> Rows:
        assert rows.offset is not None
        exposure = np.exp(rows.offset)
        weight = exposure if rows.weight is None else rows.weight * exposure
        return replace(rows, y=rows.y / exposure, weight=weight, offset=None)

    def fit(self, rows: Rows) -> PointModel:
        return _TimesExposure(self.inner.fit(self.rates(rows)))


@dataclass(frozen=True, eq=False)
class _TimesExposure:
    rate: PointModel

    def __call__(self, rows: Rows) -> Array:
        assert rows.offset is not None
        return self.rate(replace(rows, offset=None)) * np.exp(rows.offset)


def minimise_pinball(Z: Array, y: Array, level: float) -> Array:
    """The b that minimises the pinball loss of y - Zb, by a primal-dual interior-point method.

    The dual problem is to maximise y'a subject to Z'a = (1 - level) Z'1 and 0 <= a <= 1
    (Portnoy and Koenker 1997). The residuals are `over - under`, with both parts positive.
    """
    b = np.linalg.lstsq(Z, y, rcond=None)[0]
    residual = y - Z @ b
    spread = np.abs(residual).mean()
    if spread <= 1e-13 * np.abs(y).max():
        return b
    a, rest = np.full(len(y), 1 - level), np.full(len(y), level)  # rest = 1 - a
    over, under = np.maximum(residual, 0) + spread, np.maximum(-residual, 0) + spread
    for _ in range(100):
        duality_gap = a @ under + rest @ over
        if duality_gap < 1e-10 * spread * len(y):
            break
        q = 1 / (under / a + over / rest)
        normal = (Z.T * q) @ Z
        normal[np.diag_indices_from(normal)] *= 1 + 1e-13
        correction_under = correction_over = np.zeros(len(y))
        for _ in range(2):  # Mehrotra's predictor, then his corrector
            target = over - under + correction_under - correction_over
            db = np.linalg.solve(normal, (q * target) @ Z)
            da = q * (target - Z @ db)
            d_under = correction_under - under * (1 + da / a)
            d_over = correction_over - over * (1 - da / rest)
            worst = (
                max((-da / a).max(), (da / rest).max()),
                max((-d_under / under).max(), (-d_over / over).max()),
            )
            s, t = (0.9995 / max(value, 0.9995) for value in worst)
            left = (a + s * da) @ (under + t * d_under) + (rest - s * da) @ (over + t * d_over)
            aim = duality_gap * (left / duality_gap) ** 3 / (2 * len(y))
            correction_under, correction_over = (aim - da * d_under) / a, (aim + da * d_over) / rest
        a, rest, b = a + s * da, rest - s * da, b + t * db
        under, over = under + t * d_under, over + t * d_over
    return b
