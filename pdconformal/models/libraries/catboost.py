"""What CatBoost's settings and fitted models mean."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.models.libraries.base import (
    ADDITIVE,
    POISSON,
    UNKNOWN,
    ColumnSettings,
    KnownLevels,
    Library,
    Loss,
    flattened,
    literal,
)


class CatBoost(Library):
    def loss(self, estimator: Any) -> Loss:
        settings = estimator.get_params()
        loss = settings.get("loss_function" if "objective" not in settings else "objective", "RMSE")
        name, _, options = str(loss).partition(":")
        power = re.search(r"variance_power=([\d.]+)", options)
        if name == "Tweedie" and power:
            return Loss("log", float(power[1]))
        additive = ("RMSE", "MAE", "Quantile", "Huber", "Lq", "Expectile", "LogCosh")
        return {**dict.fromkeys(additive, ADDITIVE), "Poisson": POISSON}.get(name, UNKNOWN)

    def quantile_settings(self, estimator: Any, level: float) -> dict[str, Any] | None:
        key = "objective" if "objective" in estimator.get_params() else "loss_function"
        return {key: f"Quantile:alpha={level}"}

    def column_settings(self, estimator: Any) -> ColumnSettings:
        settings = estimator.get_params()
        found = ColumnSettings(
            flattened([settings.get("cat_features"), settings.get("ignored_features")]),
            flattened(settings.get("text_features")),
            as_text=flattened(settings.get("cat_features")),
        )
        for key in "monotone_constraints", "feature_weights":
            setting = settings.get(key)
            if isinstance(setting, str) and ":" in setting:  # "x:1,2:-1"
                keys = (pair.partition(":")[0].strip() for pair in setting.split(","))
                setting = dict.fromkeys(int(k) if k.isdigit() else k for k in keys)
            found.add(literal(setting))
        return found

    def takes_gaps(self, estimator: Any) -> bool:
        return estimator.get_params().get("nan_mode") != "Forbidden"

    def is_fitted(self, model: Any) -> bool:
        return model.is_fitted()

    def fitted_columns(self, model: Any) -> list[str] | int | None:
        names = model.feature_names_
        return len(names) if names == [str(j) for j in range(len(names))] else names

    def training_size(self, model: Any) -> float | None:
        return model.get_leaf_weights().sum() / model.tree_count_

    def prepared(self, model: Any, frame: pd.DataFrame, levels: KnownLevels) -> pd.DataFrame:
        frame = frame.copy()
        for name in frame.columns[model.get_cat_feature_indices()]:
            frame[name] = self.level_names(frame[name])
        return frame

    def predict(self, model: Any, X: Any) -> Any:
        if self.loss(model).link == "log":  # the base class would give the logarithm
            return model.predict(X, prediction_type="Exponent")
        return model.predict(X)

    @staticmethod
    def level_names(values: pd.Series) -> pd.Series:
        """It takes levels only as text or whole numbers, which it hashes alike, and no gaps."""
        codes, levels = pd.factorize(values)
        whole = (int(v) if isinstance(v, float) and v.is_integer() else v for v in levels.tolist())
        return pd.Series(np.array([*map(str, whole), "nan"], object)[codes], values.index, object)
