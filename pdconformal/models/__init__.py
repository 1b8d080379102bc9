"""Models as users hand them over, turned into regressors that the methods can refit."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping
from typing import Any, NamedTuple

import pandas as pd

from pdconformal.core.rows import Rows
from pdconformal.errors import ConformalError
from pdconformal.models.base import Regressor
from pdconformal.models.given import GivenPredictions
from pdconformal.models.least_squares.regressor import LeastSquares
from pdconformal.models.prefit import wanted_by
from pdconformal.models.spec import Statsmodels


def regressor_for(model: Any, rows: Rows, seed: int, dtypes: Mapping[Hashable, Any]) -> Regressor:
    """The regressor that `model=` stands for. `dtypes` are those of the user's frame.

    Its library is imported only now.
    """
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

        return stats.from_statsmodels(model, rows, dtypes)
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
    from pdconformal.models import scikit, wrappers

    if hasattr(model, "predict") and not hasattr(model, "fit"):
        raise ConformalError(
            f"This {kind.__name__} has no fit, so it cannot be refitted to other rows. If it was "
            "fitted to other rows, use split(..., prefit=True). Otherwise pass an estimator, such "
            "as LGBMRegressor() or XGBRegressor()."
        )
    if not wrappers.is_estimator(model):
        raise ConformalError(
            f"model={model!r:.60} has no fit and predict. Pass a scikit-learn regressor such as "
            "Ridge(), a statsmodels class such as sm.RLM, or nothing for least squares."
        )
    if isinstance(model, type):
        raise ConformalError(
            f"model= needs an instance, not the class. Write model={model.__name__}()."
        )
    return scikit.from_estimator(model, rows, seed, dtypes)


class Reading(NamedTuple):
    """What must be known of a model before the frame is read for it."""

    may_take_gaps: bool = False  # if so, `Regressor.refuses_gaps` says where it does not
    uncoded: Collection[Hashable] = ()  # columns that it gets as stored, and not as dummies
    settings: Collection[Hashable] = ()  # columns that its settings name; new rows may lack them
    groups: Collection[Hashable] = ()  # those of them that `.` leaves out


def reading_for(model: Any, frame: pd.DataFrame, fitted: bool = False) -> Reading:
    if isinstance(model, GivenPredictions):
        return Reading()
    if fitted:
        as_stored = wanted_by(model).reads_stored_columns
        text = [label for label, dtype in frame.dtypes.items() if dtype.kind == "O"]
        return Reading(True, text if as_stored else ())
    if isinstance(model, Statsmodels):
        return Reading(settings=model.columns, groups=model.column_settings.get("groups", ()))
    if isinstance(model, type) or _is_statsmodels(model) or not hasattr(model, "fit"):
        return Reading()
    from pdconformal.models.column_requests import Requests
    from pdconformal.models.trainer import may_take_gaps
    from pdconformal.models.wrappers import fresh_copy

    estimator = fresh_copy(model, 0)
    return Reading(may_take_gaps(estimator), Requests.of(estimator).uncoded(frame))


def _is_statsmodels(model: Any) -> bool:
    kind = model if isinstance(model, type) else type(model)
    return any(base.__module__.startswith("statsmodels.") for base in kind.__mro__)
