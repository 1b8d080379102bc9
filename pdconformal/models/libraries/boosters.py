"""What the settings and fitted models of XGBoost, LightGBM and CatBoost mean."""

from __future__ import annotations

import json
import re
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


class Booster(Library):
    """A subclass names its library's losses, and reads its fitted models."""

    objective_keys: tuple[str, ...]  # the names of its setting for the loss; the last is the usual
    additive: str  # the losses whose link is the identity, with its default first
    poisson: str
    gamma: str | None = None
    tweedie: str
    quantile: str  # in which {} stands for the level, unless that is a setting of its own
    level_key: str | None = None
    plain_names = needs_category = True

    def loss(self, estimator: Any) -> Loss:
        settings, additive = estimator.get_params(), self.additive.split()
        given = [settings[key] for key in self.objective_keys if settings.get(key) is not None]
        name = given[0] if given else additive[0]
        if not isinstance(name, str):
            return UNKNOWN
        if name.startswith(self.tweedie):
            in_name = re.search(r"variance_power=([\d.]+)", name)
            power = float(in_name[1]) if in_name else settings.get("tweedie_variance_power")
            return Loss("log", power or 1.5)
        if "=" in name:  # as in "Huber:delta=1"
            name = name.partition(":")[0]
        if name in additive:
            return UNKNOWN if settings.get("reg_sqrt") else ADDITIVE
        return {self.poisson: POISSON, self.gamma: GAMMA}.get(name, UNKNOWN)

    def quantile_settings(self, estimator: Any, level: float) -> dict[str, Any] | None:
        keys = [key for key in self.objective_keys if key in estimator.get_params()]
        settings: dict[str, Any] = {self.level_key: level} if self.level_key else {}
        return (
            dict.fromkeys(keys or self.objective_keys[-1:], self.quantile.format(level)) | settings
        )

    def is_fitted(self, model: Any) -> bool:
        return not hasattr(model, "fit") or model.__sklearn_is_fitted__()


class XGBoost(Booster):
    objective_keys = ("objective",)
    additive = (
        "reg:squarederror reg:linear reg:absoluteerror reg:pseudohubererror reg:quantileerror"
    )
    poisson, gamma, tweedie = "count:poisson", "reg:gamma", "reg:tweedie"
    quantile, level_key = "reg:quantileerror", "quantile_alpha"

    def column_settings(self, estimator: Any) -> ColumnSettings:
        settings = estimator.get_params()
        found = ColumnSettings(all_levels=bool(settings.get("enable_categorical")))
        found.levels += flattened(literal(settings.get("interaction_constraints")))
        for key in "monotone_constraints", "feature_weights", "feature_types":
            found.add(literal(settings.get(key)))
        return found

    def takes_missing(self, estimator: Any) -> bool:
        return estimator.missing is None or bool(np.isnan(estimator.missing))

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


class LightGBM(Booster):
    objective_keys = ("objective_type", "app", "application", "loss", "objective")
    additive = (
        "regression regression_l2 l2 mean_squared_error mse l2_root root_mean_squared_error "
        "rmse regression_l1 l1 mean_absolute_error mae huber fair quantile"
    )
    poisson, gamma, tweedie = "poisson", "gamma", "tweedie"
    quantile, level_key = "quantile", "alpha"
    CATEGORICAL = ("categorical_feature", "cat_feature", "categorical_column", "cat_column")
    BY_COLUMN = ("monotone_constraints", "monotone_constraint", "mc", "monotonic_cst")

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

    def takes_missing(self, estimator: Any) -> bool:
        return True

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


class CatBoost(Booster):
    objective_keys = ("objective", "loss_function")
    additive = "RMSE MAE Quantile Huber Lq Expectile LogCosh"
    poisson, tweedie, quantile = "Poisson", "Tweedie", "Quantile:alpha={}"
    plain_names = needs_category = False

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

    def takes_missing(self, estimator: Any) -> bool:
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
        """It takes levels only as text or whole numbers, which it hashes alike, and never NaN."""
        codes, levels = pd.factorize(values)
        whole = (int(v) if isinstance(v, float) and v.is_integer() else v for v in levels.tolist())
        return pd.Series(np.array([*map(str, whole), "nan"], object)[codes], values.index, object)
