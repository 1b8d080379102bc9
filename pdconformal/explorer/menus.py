"""What the explorer offers: methods with their settings, models and scores."""

from __future__ import annotations

from typing import Any

from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from statsmodels.robust.robust_linear_model import RLM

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


def models() -> dict[str, Any]:
    return {
        "least squares": None,
        "ridge": Ridge(),
        "robust (Huber)": RLM,
        "nearest neighbours": Pipeline(
            [("scale", StandardScaler()), ("knn", KNeighborsRegressor(10))]
        ),
        "random forest": RandomForestRegressor(50, min_samples_leaf=5),
        "gradient boosting": GradientBoostingRegressor(n_estimators=50),
    }
