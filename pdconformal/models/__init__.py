"""Models as users hand them over, turned into a `ModelAdapter` that the methods can refit.

base.py, classifier.py   what the methods may ask of a model
least_squares/, logistic.py, quantile.py   the default models
scikit/        scikit-learn's estimators, the boosters, and all else with `fit` and `predict`
libraries/     what the settings and the fitted objects of each of those libraries mean
statsmodels/   statsmodels' classes, which users configure through spec.py
prefit/        models that were fitted elsewhere
solver.py, exact/   closed forms that spare the refits

A library is imported only when one of its models is handed over.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from pdconformal.core.rows import Rows
from pdconformal.errors import ConformalError
from pdconformal.models.base import ModelAdapter
from pdconformal.models.classifier import NO_OFFSET
from pdconformal.models.least_squares.model import LeastSquares
from pdconformal.models.logistic import Logistic
from pdconformal.models.prefit import is_result, kind_of_prefit
from pdconformal.models.spec import Statsmodels


def adapter_for(
    model: Any,
    rows: Rows,
    seed: int,
    dtypes: Mapping[Hashable, Any],
    classes: Sequence[Hashable] = (),
) -> ModelAdapter:
    """What `model=` stands for. `dtypes` are the user's frame's, and `classes` the response's."""
    if classes and rows.offset is not None:
        raise ConformalError(NO_OFFSET)
    if model is None:
        return Logistic(classes) if classes else LeastSquares()
    if isinstance(model, Statsmodels) or _is_from_statsmodels(model):
        from pdconformal.models.statsmodels import from_statsmodels

        return from_statsmodels(model, rows, dtypes, classes)
    from pdconformal.models.scikit import from_estimator

    return from_estimator(model, rows, seed, dtypes, classes)


def is_classifier(model: Any) -> bool:
    """Whether `model=` predicts labels. It may be fitted, or still a class."""
    fitted, model = is_result(model), _statsmodels_model(model)
    bases = {base.__name__ for base in _class_of(model).__mro__}
    if bases & {"BinaryModel", "ClassifierMixin"} or ("OrderedModel" in bases and not fitted):
        return True
    if isinstance(model, type) or "RegressorMixin" in bases:
        return False
    tagged = "BaseEstimator" in bases and model.__sklearn_tags__().estimator_type == "classifier"
    return tagged or hasattr(model, "predict_proba")


def is_time_series_model(model: Any) -> bool:
    bases = _class_of(_statsmodels_model(model)).__mro__
    return any(base.__name__ == "TimeSeriesModel" for base in bases)


def classifier_name(model: Any) -> str:
    while hasattr(model, "steps") and not isinstance(model, type):
        model = model.steps[-1][1]
    return _class_of(_statsmodels_model(model)).__name__


class FrameNeeds(NamedTuple):
    """What must be known of a model before the frame is read for it."""

    may_take_missing: bool = False  # if so, `ModelAdapter.refuses_missing` says where it does not
    uncoded: Collection[Hashable] = ()  # columns that it gets as stored, and not as dummies
    settings: Collection[Hashable] = ()  # columns that its settings name; new rows may lack them
    groups: Collection[Hashable] = ()  # those of them that `.` leaves out


def frame_needs(model: Any, frame: pd.DataFrame, fitted: bool = False) -> FrameNeeds:
    if fitted:
        as_stored = kind_of_prefit(model).columns_of(model).reads_stored_columns
        text = [label for label, dtype in frame.dtypes.items() if dtype.kind == "O"]
        return FrameNeeds(True, text if as_stored else ())
    if isinstance(model, Statsmodels):
        return FrameNeeds(settings=model.columns, groups=model.column_settings.get("groups", ()))
    if isinstance(model, type) or _is_from_statsmodels(model) or not hasattr(model, "fit"):
        return FrameNeeds()
    from pdconformal.models.scikit.column_requests import ColumnRequests, may_take_missing
    from pdconformal.models.scikit.wrappers import fresh_copy

    estimator = fresh_copy(model, 0)
    return FrameNeeds(may_take_missing(estimator), ColumnRequests.of(estimator).uncoded(frame))


def _class_of(model: Any) -> type:
    return model if isinstance(model, type) else type(model)


def _is_from_statsmodels(model: Any) -> bool:
    return any(base.__module__.startswith("statsmodels.") for base in _class_of(model).__mro__)


def _statsmodels_model(model: Any) -> Any:
    """The model behind statsmodels' settings or its result. Any other stands for itself."""
    return model.model if isinstance(model, Statsmodels) or is_result(model) else model
