"""The table of libraries of estimators: what their settings and fitted objects mean.

The boosters are optional, so none is imported unless the user has handed over one of its objects.
"""

from __future__ import annotations

from typing import Any

from pdconformal.models.libraries.base import Library
from pdconformal.models.libraries.boosters import CatBoost, LightGBM, XGBoost
from pdconformal.models.libraries.scikit_learn import ScikitLearn

BOOSTERS: dict[str, Library] = {
    "catboost": CatBoost(
        objective_keys=("objective", "loss_function"),
        additive="RMSE MAE Quantile Huber Lq Expectile LogCosh",
        poisson="Poisson",
        gamma=None,
        tweedie="Tweedie",
        quantile=lambda level: (f"Quantile:alpha={level}", {}),
        plain_names=False,
        needs_category=False,
    ),
    "lightgbm": LightGBM(
        objective_keys=("objective_type", "app", "application", "loss", "objective"),
        additive=(
            "regression regression_l2 l2 mean_squared_error mse l2_root root_mean_squared_error "
            "rmse regression_l1 l1 mean_absolute_error mae huber fair quantile"
        ),
        poisson="poisson",
        gamma="gamma",
        tweedie="tweedie",
        quantile=lambda level: ("quantile", {"alpha": level}),
    ),
    "xgboost": XGBoost(
        objective_keys=("objective",),
        additive=(
            "reg:squarederror reg:linear reg:absoluteerror reg:pseudohubererror reg:quantileerror"
        ),
        poisson="count:poisson",
        gamma="reg:gamma",
        tweedie="reg:tweedie",
        quantile=lambda level: ("reg:quantileerror", {"quantile_alpha": level}),
    ),
}
LIBRARIES = BOOSTERS | {"sklearn": ScikitLearn()}
FOREIGN = Library()


def library_of(estimator: Any) -> Library:
    """The library of its class, or of the nearest ancestor that is a whole estimator."""
    for kind in type(estimator).__mro__:
        name = kind.__module__.partition(".")[0]
        if name in LIBRARIES and (name != "sklearn" or hasattr(kind, "fit")):
            return LIBRARIES[name]
    return FOREIGN
