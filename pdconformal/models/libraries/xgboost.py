"""What XGBoost's settings, estimators and Boosters mean."""

from __future__ import annotations

import json
from collections.abc import Mapping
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
    KnownLevels,
    Library,
    Loss,
    flattened,
    literal,
)

#: By the number that it records for levels that are integers. It takes them in no other type.
_INTEGER_TYPES: dict[Any, str] = dict(
    enumerate(["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"], 9)
)


class XGBoost(Library):
    plain_names = needs_category = True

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
        return _booster(model).feature_names or _booster(model).num_features()

    def training_size(self, model: Any) -> float | None:
        """The first tree's cover, which is the sum of the loss's curvature at the base score."""
        root = json.loads(_booster(model)[:1].get_dump(with_stats=True, dump_format="json")[0])
        p = model.intercept_[0]
        curvature = {"reg:squarederror": 1, "binary:logistic": p * (1 - p)}.get(model.objective)
        return curvature and root["cover"] / curvature / (model.subsample or 1)

    def keep_rounds(self, model: Any, unfitted: Any) -> None:
        if model.early_stopping_rounds:
            unfitted.set_params(n_estimators=model.best_iteration + 1, early_stopping_rounds=None)

    def strict_levels(self, model: Any, dtypes: Mapping[Any, Any]) -> KnownLevels:
        """It refuses some unknown levels, and takes others for the next in the alphabet."""
        booster = _booster(model)
        if "c" not in (booster.feature_types or ()):
            return {}
        trees = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]
        records = trees.get("gbtree", trees).get("model", {}).get("cats", {}).get("enc", ())
        return {
            name: _recorded_levels(name, record, dtypes.get(name))
            for name, record in zip(booster.feature_names or (), records, strict=False)
            if record["values"]
        }

    def prepared(self, model: Any, frame: pd.DataFrame, levels: KnownLevels) -> pd.DataFrame:
        frame = frame.astype({name: pd.CategoricalDtype(known) for name, known in levels.items()})
        kinds = zip(frame, _booster(model).feature_types or (), strict=False)
        takes_codes = hasattr(model, "fit") and model.feature_types is not None
        names = [
            k for k, t in kinds if t == "c" and (frame[k].dtype.kind == "O" or not takes_codes)
        ]
        uncoded = [k for k in names if not isinstance(frame[k].dtype, pd.CategoricalDtype)]
        if uncoded:
            raise ConformalError(
                f"This XGBoost model does not record the levels of {listing(uncoded)}. Give "
                "them the category dtype that they had in training"
            )
        return frame

    def predict(self, model: Any, X: Any) -> Any:
        if hasattr(model, "fit"):
            return model.predict(X)
        from xgboost import DMatrix

        return model.predict(DMatrix(X, enable_categorical=True))

    def linear_predictor(self, model: Any, X: Any) -> Any:
        return model.predict(X, output_margin=True)


def _booster(model: Any) -> Any:
    return model.get_booster() if hasattr(model, "fit") else model


def _recorded_levels(name: str, record: dict[str, Any], dtype: Any) -> list[Any]:
    """Levels that are text are recorded as one run of bytes, and the offsets at which to cut it."""
    values, offsets = record["values"], record.get("offsets")
    if offsets is None:
        return list(np.array(values, _INTEGER_TYPES.get(record.get("type"))))
    text = np.array(values).astype(np.uint8).tobytes()
    pieces = [text[start:stop] for start, stop in pairwise(offsets)]
    if text.isascii():
        return [piece.decode() for piece in pieces]
    # It counts characters where it should count bytes, so such a record is cut wrongly and ends
    # early. The levels cannot be read from it, but a category's can be checked against it.
    if len(set(pieces)) < len(pieces):
        raise ConformalError(
            f"XGBoost has recorded some levels of {name!r} alike, as they are not ASCII, and "
            "mistakes one for another when it predicts. Fit it again with levels that are "
            "numbers or ASCII text."
        )
    levels = list(getattr(dtype, "categories", ()))[: len(offsets) - 1]
    encoded = [str(level).encode() for level in levels]
    lengths = [len(str(level)) for level in levels], [len(level) for level in encoded]
    if np.diff(offsets).tolist() in lengths and b"".join(encoded).startswith(text):
        return levels
    raise ConformalError(
        f"XGBoost does not fully record levels that are not ASCII, so it could misread those of "
        f"{name!r}. Give that column the category dtype that it had in training, with the same "
        "levels in the same order. Any further levels may follow them."
    )
