"""What the explorer offers: methods with their settings, models and scores."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pdconformal.methods.base import Method

SHARES = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]
SETTINGS: dict[str, list[Any]] = {
    "calibration": SHARES,
    "holdout": SHARES[:5],
    "folds": [2, 3, 5, 10, 20],
    "grid": [5, 10, 20, 50, 100],
    "resamples": [10, 20, 50, 100, 200, 500],
    "aggregate": ["mean", "median", "pooled"],
}


def settings(method: Method) -> dict[str, list[Any]]:
    """The values to offer, with the method's own, for each setting that a menu can hold."""
    found = {}
    for name, offered in SETTINGS.items():
        value: Any = getattr(method, name, None)
        if type(value) is type(offered[0]):
            found[name] = offered if value in offered else sorted([*offered, value])
    return found


def _ridge() -> Any:
    from sklearn.linear_model import Ridge

    return Ridge()


def _robust() -> Any:
    from statsmodels.robust.robust_linear_model import RLM

    return RLM


def _neighbours() -> Any:
    from sklearn.neighbors import KNeighborsRegressor
    from sklearn.pipeline import Pipeline
    from sklearn.preprocessing import StandardScaler

    return Pipeline([("scale", StandardScaler()), ("knn", KNeighborsRegressor(10))])


def _forest() -> Any:
    from sklearn.ensemble import RandomForestRegressor

    return RandomForestRegressor(50, min_samples_leaf=5)


def _boosting() -> Any:
    from sklearn.ensemble import GradientBoostingRegressor

    return GradientBoostingRegressor(n_estimators=50)


#: Each library is imported only when its model is chosen.
MODELS: dict[str, Callable[[], Any]] = {
    "least squares": lambda: None,
    "ridge": _ridge,
    "robust (Huber)": _robust,
    "nearest neighbours": _neighbours,
    "random forest": _forest,
    "gradient boosting": _boosting,
}
