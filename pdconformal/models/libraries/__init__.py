"""The table of libraries of estimators: what their settings and fitted objects mean.

The boosters are optional, so none is imported unless the user has handed over one of its objects.
"""

from __future__ import annotations

from typing import Any

from pdconformal.models.libraries.base import Library
from pdconformal.models.libraries.boosters import CatBoost, LightGBM, XGBoost
from pdconformal.models.libraries.scikit_learn import ScikitLearn

LIBRARIES = {
    "catboost": CatBoost(),
    "lightgbm": LightGBM(),
    "xgboost": XGBoost(),
    "sklearn": ScikitLearn(),
}
FOREIGN = Library()


def library_of(estimator: Any) -> Library:
    """The library of its class, or of the nearest ancestor that is a whole estimator."""
    for kind in type(estimator).__mro__:
        name = kind.__module__.partition(".")[0]
        if name in LIBRARIES and (name != "sklearn" or hasattr(kind, "fit")):
            return LIBRARIES[name]
    return FOREIGN
