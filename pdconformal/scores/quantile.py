"""The quantile score: max(low(x) - y, y - high(x)) (Romano, Patterson and Candès 2019)."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pdconformal.core.bands import Band, BandModel
from pdconformal.core.rows import Learner, Rows
from pdconformal.errors import ConformalError
from pdconformal.models import adapter_for
from pdconformal.models.base import ModelAdapter
from pdconformal.models.quantile import QuantileOfRate
from pdconformal.models.solver import PointModel
from pdconformal.scores.residual import Score, ScoreContext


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

    def learner(self, context: ScoreContext) -> Learner[Band]:
        tail = context.alpha / 2 if context.side == "both" else context.alpha
        source, rows = context.adapter, context.rows
        # The offset acts on the quantiles as it does on the prediction.
        link = "identity" if rows.offset is None else source.link
        if link is None:
            raise ConformalError(
                f"The quantile score cannot apply an offset() under the link of {source.name}. Use "
                'score="scaled".'
            )
        rows = QuantileOfRate.rates(rows) if link == "log" else rows
        if self.model is not None:
            source = adapter_for(
                self.model, replace(rows, offset=None), context.seed, context.dtypes
            )
        low, high = (source.at_quantile(level, rows) for level in self.levels or (tail, 1 - tail))
        if low is None or high is None:
            raise ConformalError(
                f"The quantile score needs a model that can fit quantiles, and {source.name} "
                "cannot. Name one: score=pc.Quantile(model=HistGradientBoostingRegressor()), or "
                "pc.Quantile(model=sm.QuantReg)."
            )
        if link == "log":
            low, high = QuantileOfRate(low), QuantileOfRate(high)
        return _QuantileLearner(context.adapter, low, high)


@dataclass(frozen=True)
class _QuantileLearner:
    adapter: ModelAdapter
    low: ModelAdapter
    high: ModelAdapter

    def fit(self, rows: Rows) -> BandModel:
        return _QuantileModel(self.adapter.fit(rows), self.low.fit(rows), self.high.fit(rows))


@dataclass(frozen=True)
class _QuantileModel:
    mu: PointModel
    low: PointModel
    high: PointModel

    def __call__(self, rows: Rows) -> Band:
        return Band(self.mu(rows), self.low(rows), self.high(rows))
