"""The scaled score: |y - mu(x)| / sigma(x) (Lei et al. 2018)."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pdconformal.core.bands import Band, BandModel
from pdconformal.core.rows import Array, Layout, Learner, Rows
from pdconformal.core.splitter import inner_folds
from pdconformal.core.terms import Relearning
from pdconformal.errors import ConformalError
from pdconformal.models import adapter_for
from pdconformal.models.base import ModelAdapter
from pdconformal.models.least_squares.factorisation import Factorisation
from pdconformal.models.solver import PointModel
from pdconformal.scores.residual import Score, ScoreContext

INNER_FOLDS = 5


@dataclass(frozen=True)
class Scaled(Score):
    """The residual over its expected size, |y - mu(x)| / sigma(x).

    Each fit learns its own sigma from the absolute residuals of its own training rows. For a
    model that is not linear, those residuals come from five inner folds.

    Parameters
    ----------
    model : regressor, optional
        The model of the absolute residuals. The default is log-linear in the terms, and
        shrinks to a constant where the spread looks even.
    formula : str, optional
        Its terms, such as ``"~ income"``. The default is the terms of the main formula.

    Examples
    --------
    >>> import pdconformal as pc
    >>> fit = pc.datasets.load("engel").conformal.fit(
    ...     "foodexp ~ income", score=pc.Scaled(formula="~ income")
    ... )
    >>> poor, rich = fit.predict({"income": [500, 2000]})["width"]
    >>> rich > 3 * poor
    True
    """

    model: Any = None
    formula: str | None = None
    name = "scaled"
    gives_quantiles = any_alpha = True

    def __post_init__(self) -> None:
        if not isinstance(self.formula, str | None):
            raise ConformalError("The formula of pc.Scaled must be text, such as '~ x1 + x2'.")

    def learner(self, context: ScoreContext) -> Learner[Band]:
        spread: Learner[Array] = LogLinearSpread()
        if self.model is not None:
            spread = adapter_for(
                self.model, _spread_rows(context.rows), context.seed, context.dtypes
            )
        if context.spread_terms is not None:
            spread = Relearning(spread, context.spread_terms)
        return _ScaledLearner(context.adapter, spread)


@dataclass(frozen=True)
class _ScaledLearner:
    adapter: ModelAdapter
    spread: Learner[Array]

    def fit(self, rows: Rows) -> BandModel:
        mu = self.adapter.fit(rows)
        pred = mu(rows) if self.adapter.linear else cross_predictions(self.adapter, rows, mu)
        size = np.abs(rows.y - pred)
        if size.mean() <= 1e-12 * np.abs(rows.y).mean():  # a perfect fit says nothing of spread
            return _ScaledModel(mu, None, 1.0)
        sigma = self.spread.fit(replace(_spread_rows(rows), y=size))
        return _ScaledModel(mu, sigma, FLOOR * float(size.mean()))


def cross_predictions(adapter: ModelAdapter, rows: Rows, mu: PointModel) -> Array:
    """Each row's prediction by the fit without its inner fold. `mu` is the fit to them all."""
    fold = inner_folds(rows, INNER_FOLDS)
    if not fold.any():
        return mu(rows)
    predictions = np.empty(len(rows))
    for k in range(fold.max() + 1):
        predictions[fold == k] = adapter.fit(rows[fold != k])(rows[fold == k])
    return predictions


def _spread_rows(rows: Rows) -> Rows:
    return replace(rows, offset=None, weight=None) if rows.spread is None else rows.spread


@dataclass(frozen=True)
class _ScaledModel:
    mu: PointModel
    sigma: PointModel | None
    floor: float

    def __call__(self, rows: Rows) -> Band:
        sigma = np.zeros(len(rows)) if self.sigma is None else self.sigma(_spread_rows(rows))
        return Band.around(self.mu(rows), np.maximum(sigma, self.floor))


# The default model of the scaled score: how large the absolute residuals are, given x.


#: The scale is at least this share of the mean absolute residual.
FLOOR = 0.25
STEPS = 4
OUTLIER = 6  # times its expected size; a larger residual counts as this large
SHRINKAGE = 0.75


class LogLinearSpread:
    """A Gamma regression with a log link, shrunk towards a constant when the evidence is weak.

    The shrinkage keeps the score from costing much where the spread is even or rows are few.
    """

    def fit(self, rows: Rows) -> _Spread:
        fills = column_means(rows.X)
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


def column_means(X: Array) -> Array:
    """They stand in for the missing values that the main model may take."""
    return np.nansum(X, axis=0) / np.maximum((~np.isnan(X)).sum(axis=0), 1)


def _completed(rows: Rows, fills: Array) -> Array:
    """The design with an intercept, and without missing values."""
    X = np.where(np.isnan(rows.X), fills, rows.X)
    return X if rows.layout.intercept else np.column_stack([np.ones(len(X)), X])
