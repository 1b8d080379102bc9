"""statsmodels' model classes, which are built anew for each fit."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from statsmodels.regression.linear_model import GLS, OLS, WLS

from pdconformal.core.rows import Rows
from pdconformal.errors import ConformalError, suggestion
from pdconformal.models.base import ModelAdapter
from pdconformal.models.least_squares.model import LeastSquares
from pdconformal.models.spec import Statsmodels
from pdconformal.models.statsmodels.classifier import StatsmodelsClassifier
from pdconformal.models.statsmodels.kinds import refuse_class
from pdconformal.models.statsmodels.regressor import StatsmodelsRegressor


def from_statsmodels(
    model: Any, rows: Rows, dtypes: Mapping[Hashable, Any], classes: Sequence[Hashable]
) -> ModelAdapter:
    spec = Statsmodels(model) if isinstance(model, type) else model
    if not isinstance(spec, Statsmodels):
        name = type(getattr(model, "model", model)).__name__
        if hasattr(model, "variance"):  # a family
            right = f"model=pc.Statsmodels(sm.GLM, family=sm.families.{name}())"
        else:
            right = f"the class, model=sm.{name}, or pc.Statsmodels(sm.{name}, ...) with settings"
        raise ConformalError(
            f"This {type(model).__name__} cannot be refitted to other rows. Pass {right}. A "
            "result that was fitted to other rows works with split(..., prefit=True)."
        )
    if classes:
        return StatsmodelsClassifier(spec, rows, classes)
    refuse_class(spec.model, fitted=False)
    if spec.model in (OLS, WLS, GLS) and not spec.kwargs and not spec.fit_kwargs:
        return LeastSquares(name=spec.model.__name__)
    unknown = [name for name in spec.columns if name not in dtypes]
    if unknown:
        raise ConformalError(
            f"{spec!r} names {unknown[0]!r}, which is not a column. "
            + suggestion(unknown[0], dtypes)
        )
    return StatsmodelsRegressor(spec, rows)
