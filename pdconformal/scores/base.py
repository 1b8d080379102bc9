"""Scores. Each wraps a regressor into a learner of bands, so its parts are refitted with it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, ClassVar

import numpy as np

from pdconformal.core.rows import Array, Band, Learner, Model, Rows, Tail
from pdconformal.errors import ConformalError, suggestion
from pdconformal.models.base import Predictor, Regressor
from pdconformal.models.spread import FLOOR

SIDES = ("both", "upper", "lower")

INNER_FOLDS = 5


@dataclass(frozen=True)
class Context:
    """What a score may use to build its learner."""

    regressor: Regressor
    alpha: float
    side: str
    build: Callable[[Any], Regressor]  # another model on the same terms
    build_spread: Callable[[Any], Learner[Array]]  # a model on the scale's terms


@dataclass(frozen=True)
class Score:
    """The absolute residual |y - mu(x)|, and the base of the other scores."""

    name: ClassVar[str] = "absolute"

    def learner(self, context: Context) -> Learner[Band]:
        return PointLearner(context.regressor)

    def tails(self, side: str) -> tuple[Tail, ...]:
        if not isinstance(side, str) or side not in SIDES:
            raise ConformalError(f"side={side!r} is unknown. {suggestion(side, SIDES)}")
        if side == "both":
            return Tail(-1, both=True), Tail(1, both=True)
        return (Tail(1 if side == "upper" else -1, both=False),)


@dataclass(frozen=True)
class Signed(Score):
    """The residual y - mu(x): two one-sided bounds, at alpha / 2 each."""

    name = "signed"

    def tails(self, side: str) -> tuple[Tail, ...]:
        tails = super().tails(side)
        return tuple(Tail(tail.sign, False, Fraction(1, len(tails))) for tail in tails)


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

    def __post_init__(self) -> None:
        if not isinstance(self.formula, str | None):
            raise ConformalError("The formula of pc.Scaled must be text, such as '~ x1 + x2'.")

    def learner(self, context: Context) -> Learner[Band]:
        return _ScaledLearner(context.regressor, context.build_spread(self.model))


@dataclass(frozen=True)
class Quantile(Score):
    """The distance outside two fitted quantiles: conformalized quantile regression (CQR).

    Parameters
    ----------
    model : regressor, optional
        A model that can fit quantiles: ``sm.QuantReg``, ``QuantileRegressor`` or gradient
        boosting. The default is the main model or, for least squares, linear quantile regression.
    levels : (float, float), optional
        The two quantiles. The default is alpha / 2 and 1 - alpha / 2, from the fit's first alpha.

    Examples
    --------
    >>> import pdconformal as pc
    >>> fit = pc.datasets.load("engel").conformal.fit(
    ...     "foodexp ~ income", method="cv_plus", score=pc.Quantile(levels=(0.1, 0.9))
    ... )
    >>> poor, rich = fit.predict({"income": [500, 2000]})["width"]
    >>> rich > 2 * poor
    True
    """

    model: Any = None
    levels: tuple[float, float] | None = None
    name = "quantile"

    def __post_init__(self) -> None:
        if self.levels is None:
            return
        try:
            low, high = map(float, self.levels)
        except (TypeError, ValueError):
            low = high = np.nan
        if not 0 < low < high < 1:
            raise ConformalError(
                f"levels={self.levels!r} must be two rising numbers between 0 and 1, such as "
                "(0.05, 0.95)."
            )
        object.__setattr__(self, "levels", (low, high))

    def learner(self, context: Context) -> Learner[Band]:
        tail = context.alpha / 2 if context.side == "both" else context.alpha
        source = context.regressor if self.model is None else context.build(self.model)
        low, high = (source.at_quantile(level) for level in self.levels or (tail, 1 - tail))
        if low is None or high is None:
            raise ConformalError(
                f"The quantile score needs a model that can fit quantiles, and {source.name} "
                "cannot. Name one: score=pc.Quantile(model=HistGradientBoostingRegressor()), or "
                "pc.Quantile(model=sm.QuantReg)."
            )
        return _QuantileLearner(context.regressor, low, high)


SCORES = {score.name: score for score in (Score(), Signed(), Scaled(), Quantile())}


def score_for(score: Any) -> Score:
    if isinstance(score, Score):
        return score
    if isinstance(score, type) and issubclass(score, Score):
        return score()
    if not isinstance(score, str) or score not in SCORES:
        raise ConformalError(f"score={score!r} is unknown. {suggestion(score, SCORES)}")
    return SCORES[score]


@dataclass(frozen=True)
class PointLearner:
    regressor: Regressor

    def fit(self, rows: Rows) -> Model:
        return PointModel(self.regressor.fit(rows))


@dataclass(frozen=True)
class PointModel:
    mu: Predictor

    def __call__(self, rows: Rows) -> Band:
        return Band.around(self.mu(rows))


@dataclass(frozen=True)
class _ScaledLearner:
    regressor: Regressor
    spread: Learner[Array]

    def fit(self, rows: Rows) -> Model:
        mu = self.regressor.fit(rows)
        size = np.abs(rows.y - (mu(rows) if self.regressor.linear else self._held_out(rows, mu)))
        if size.mean() <= 1e-12 * np.abs(rows.y).mean():  # a perfect fit says nothing of spread
            return _ScaledModel(mu, None, 1.0)
        sigma = self.spread.fit(replace(_spread_rows(rows), y=size))
        return _ScaledModel(mu, sigma, FLOOR * float(size.mean()))

    def _held_out(self, rows: Rows, mu: Predictor) -> Array:
        # Dealt by first appearance, so that a resample's copies of a row share a fold.
        _, first, copy_of = np.unique(rows.id, return_index=True, return_inverse=True)
        if len(first) < 2:
            return mu(rows)
        fold = (np.argsort(np.argsort(first)) % INNER_FOLDS)[copy_of]
        predictions = np.empty(len(rows))
        for k in range(fold.max() + 1):
            predictions[fold == k] = self.regressor.fit(rows[fold != k])(rows[fold == k])
        return predictions


def _spread_rows(rows: Rows) -> Rows:
    return replace(rows, offset=None, weight=None) if rows.spread is None else rows.spread


@dataclass(frozen=True)
class _ScaledModel:
    mu: Predictor
    sigma: Predictor | None
    floor: float

    def __call__(self, rows: Rows) -> Band:
        sigma = np.zeros(len(rows)) if self.sigma is None else self.sigma(_spread_rows(rows))
        return Band.around(self.mu(rows), np.maximum(sigma, self.floor))


@dataclass(frozen=True)
class _QuantileLearner:
    regressor: Regressor
    low: Regressor
    high: Regressor

    def fit(self, rows: Rows) -> Model:
        return _QuantileModel(self.regressor.fit(rows), self.low.fit(rows), self.high.fit(rows))


@dataclass(frozen=True)
class _QuantileModel:
    mu: Predictor
    low: Predictor
    high: Predictor

    def __call__(self, rows: Rows) -> Band:
        return Band(self.mu(rows), self.low(rows), self.high(rows))
