"""Models as users hand them over, turned into regressors that the methods can refit."""

from __future__ import annotations

from typing import Any

from pdconformal.core.rows import Rows
from pdconformal.errors import ConformalError
from pdconformal.models.base import Regressor
from pdconformal.models.least_squares.regressor import LeastSquares
from pdconformal.models.spec import Statsmodels


def regressor_for(model: Any, rows: Rows, seed: int) -> Regressor:
    """The regressor that `model=` stands for. Its library is imported only now."""
    if model is None:
        return LeastSquares()
    kind, from_statsmodels = (
        model if isinstance(model, type) else type(model),
        _is_statsmodels(model),
    )
    if from_statsmodels and isinstance(model, type):
        model = Statsmodels(model)
    if isinstance(model, Statsmodels):
        from pdconformal.models import stats

        return stats.from_statsmodels(model, rows)
    if from_statsmodels:
        name = type(getattr(model, "model", model)).__name__
        if hasattr(model, "variance"):
            right = f"model=pc.Statsmodels(sm.GLM, family=sm.families.{name}())"
        else:
            right = f"the class, model=sm.{name}, or pc.Statsmodels(sm.{name}, ...) with settings"
        raise ConformalError(
            f"This {kind.__name__} cannot be refitted to other rows. Pass {right}. A result "
            "that was fitted to other rows works with split(..., prefit=True)."
        )
    if not (hasattr(model, "fit") and hasattr(model, "predict")):
        raise ConformalError(
            f"model={model!r:.60} has no fit and predict. Pass a scikit-learn regressor such as "
            "Ridge(), a statsmodels class such as sm.RLM, or nothing for least squares."
        )
    if isinstance(model, type):
        raise ConformalError(
            f"model= needs an instance, not the class. Write model={model.__name__}()."
        )
    from pdconformal.models import scikit

    return scikit.from_estimator(model, rows, seed)


def takes_gaps(model: Any) -> bool:
    """Whether a model can be given rows that lack a predictor."""
    if model is None or isinstance(model, Statsmodels | type) or _is_statsmodels(model):
        return False
    from pdconformal.models import scikit

    return scikit.takes_gaps(model)


def _is_statsmodels(model: Any) -> bool:
    kind = model if isinstance(model, type) else type(model)
    return any(base.__module__.startswith("statsmodels.") for base in kind.__mro__)
