"""What XGBoost's settings, estimators and Boosters mean."""

from __future__ import annotations

import json
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.errors import ConformalError, listing
from pdconformal.models.libraries.base import (
    ADDITIVE,
    GAMMA,
    POISSON,
    UNKNOWN,
    ColumnSettings,
    Library,
    Loss,
    flattened,
    literal,
)


class XGBoost(Library):
    plain_names = True

    def loss(self, estimator: Any) -> Loss:
        settings = estimator.get_params()
        losses = {
            **dict.fromkeys([None, "reg:squarederror", "reg:linear"], ADDITIVE),
            **{f"reg:{name}error": ADDITIVE for name in ("absolute", "pseudohuber", "quantile")},
            "count:poisson": POISSON,
            "reg:gamma": GAMMA,
            "reg:tweedie": Loss("log", settings.get("tweedie_variance_power") or 1.5),
        }
        return losses.get(settings["objective"], UNKNOWN)

    def quantile_settings(self, estimator: Any, level: float) -> dict[str, Any] | None:
        return {"objective": "reg:quantileerror", "quantile_alpha": level}

    def column_settings(self, estimator: Any) -> ColumnSettings:
        settings = estimator.get_params()
        found = ColumnSettings(all_levels=bool(settings.get("enable_categorical")))
        found.levels += flattened(literal(settings.get("interaction_constraints")))
        for key in "monotone_constraints", "feature_weights", "feature_types":
            found.add(literal(settings.get(key)))
        return found

    def takes_gaps(self, estimator: Any) -> bool:
        return estimator.missing is None or bool(np.isnan(estimator.missing))

    def is_fitted(self, model: Any) -> bool:
        return not hasattr(model, "fit") or model.__sklearn_is_fitted__()

    def fitted_columns(self, model: Any) -> list[str] | int | None:
        booster = model.get_booster() if hasattr(model, "fit") else model
        return booster.feature_names or booster.num_features()

    def strict_levels(self, model: Any) -> dict[str, list[Any]]:
        """It refuses some unknown levels, and takes others for the next in the alphabet."""
        booster = model.get_booster() if hasattr(model, "fit") else model
        if "c" not in (booster.feature_types or ()):
            return {}
        trees = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]
        recorded = trees.get("model", {}).get("cats", {}).get("enc", ())
        found = {}
        for name, column in zip(booster.feature_names or (), recorded, strict=False):
            values, offsets = column["values"], column.get("offsets")
            if values and offsets is None:
                found[name] = values
            elif values and min(values) >= 0:  # it does not record other text than ASCII in full
                found[name] = [bytes(values[a:b]).decode() for a, b in pairwise(offsets)]
        return found

    def prepared(self, model: Any, frame: pd.DataFrame) -> pd.DataFrame:
        booster = model.get_booster() if hasattr(model, "fit") else model
        names = [k for k, t in zip(frame, booster.feature_types or (), strict=False) if t == "c"]
        uncoded = [k for k in names if not isinstance(frame[k].dtype, pd.CategoricalDtype)]
        if uncoded and not hasattr(booster, "get_categories"):
            raise ConformalError(
                f"This version of XGBoost does not record the levels of {listing(uncoded)}. Give "
                "them the category dtype that they had in training"
            )
        return frame.astype(dict.fromkeys(uncoded, "category"))

    def predict(self, model: Any, X: Any) -> Any:
        if hasattr(model, "fit"):
            return model.predict(X)
        from xgboost import DMatrix

        return model.predict(DMatrix(X, enable_categorical=True))
