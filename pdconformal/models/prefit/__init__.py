"""Models that were fitted elsewhere. Each gets the columns that it was fitted to."""

from __future__ import annotations

from typing import Any

from pdconformal.models.prefit.base import Prefit

__all__ = ["Prefit", "is_result", "kind_of_prefit"]


def is_result(model: Any) -> bool:
    """Whether it is what a statsmodels `fit` returns."""
    return hasattr(model, "params") and hasattr(getattr(model, "model", None), "endog")


def kind_of_prefit(model: Any) -> type[Prefit]:
    """The adapter for a fitted model. Its library is imported only now."""
    if is_result(model):
        from pdconformal.models.prefit.result import FittedResult

        return FittedResult
    from pdconformal.models.prefit.estimator import FittedEstimator

    return FittedEstimator
