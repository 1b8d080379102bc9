"""What LightGBM's settings, estimators and Boosters mean."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pandas as pd

from pdconformal.models.libraries.base import (
    ADDITIVE,
    GAMMA,
    POISSON,
    UNKNOWN,
    ColumnSettings,
    KnownLevels,
    Library,
    Loss,
    flattened,
    literal,
)


class LightGBM(Library):
    plain_names = needs_category = True
    OBJECTIVE = ("objective_type", "app", "application", "loss", "objective")
    CATEGORICAL = ("categorical_feature", "cat_feature", "categorical_column", "cat_column")
    BY_COLUMN = ("monotone_constraints", "monotone_constraint", "mc", "monotonic_cst")

    def loss(self, estimator: Any) -> Loss:
        settings = estimator.get_params()
        name = next((settings[k] for k in self.OBJECTIVE if settings.get(k) is not None), "l2")
        additive = (
            "regression regression_l2 l2 mean_squared_error mse l2_root root_mean_squared_error "
            "rmse regression_l1 l1 mean_absolute_error mae huber fair quantile"
        )
        losses = {
            **dict.fromkeys(additive.split(), UNKNOWN if settings.get("reg_sqrt") else ADDITIVE),
            "poisson": POISSON,
            "gamma": GAMMA,
            "tweedie": Loss("log", settings.get("tweedie_variance_power") or 1.5),
        }
        return losses.get(name, UNKNOWN)

    def quantile_settings(self, estimator: Any, level: float) -> dict[str, Any] | None:
        given = [key for key in self.OBJECTIVE if key in estimator.get_params()]
        return {**dict.fromkeys(given, "quantile"), "alpha": level}

    def column_settings(self, estimator: Any) -> ColumnSettings:
        settings, found = estimator.get_params(), ColumnSettings()
        found.levels += self._categorical(settings)
        found.levels += flattened(literal(settings.get("interaction_constraints")))
        for key in *self.BY_COLUMN, "feature_contri", "max_bin_by_feature":
            found.add(literal(settings.get(key)))
        return found

    def _categorical(self, settings: Mapping[str, Any]) -> list[Any]:
        """Its categorical columns, which may be written "0,2" or "name:g,h"."""
        keys = flattened([settings.get(key) for key in (*self.CATEGORICAL, "categorical_features")])
        words = [w for key in keys for w in str(key).removeprefix("name:").split(",")]
        return [int(word) if word.isdigit() else word for word in words]

    def takes_gaps(self, estimator: Any) -> bool:
        return True

    def is_fitted(self, model: Any) -> bool:
        return not hasattr(model, "fit") or model.__sklearn_is_fitted__()

    def fitted_columns(self, model: Any) -> list[str] | int | None:
        names = getattr(model, "booster_", model).feature_name()
        return len(names) if names == [f"Column_{j}" for j in range(len(names))] else names

    def training_size(self, model: Any) -> float | None:
        root = model.booster_.dump_model(1)["tree_info"][0]["tree_structure"]
        return root["internal_count"] / (model.subsample if model.subsample_freq else 1)

    def keep_rounds(self, model: Any, unfitted: Any) -> None:
        unfitted.set_params(n_estimators=model.n_estimators_, early_stopping_round=0)

    def prepared(self, model: Any, frame: pd.DataFrame, levels: KnownLevels) -> pd.DataFrame:
        booster = getattr(model, "booster_", model)
        if not booster.pandas_categorical:
            return frame
        # It matches the levels itself, but only of columns that have the category dtype.
        names = [name for name in frame if frame[name].dtype.kind == "O"]
        if len(names) < len(booster.pandas_categorical):  # some categories are now plain numbers
            recorded = self._categorical(booster.params)
            names = [k for j, k in enumerate(frame) if j in recorded or k in [*recorded, *names]]
        return frame.astype(dict.fromkeys(names, "category"))
