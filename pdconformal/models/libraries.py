"""One small adapter for each library of estimators: what its settings and fitted objects mean.

The boosters are optional, so none is imported unless the user has handed over one of its objects.
"""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn import ensemble, linear_model
from sklearn.compose import ColumnTransformer
from sklearn.dummy import DummyRegressor
from sklearn.exceptions import NotFittedError
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from pdconformal.errors import ConformalError, listing


class Loss(NamedTuple):
    """All that an offset needs to know about a loss."""

    link: str | None  # "identity", "log", or None if it cannot be established
    power: float = 0  # the variance is the mean to this power: 1 is Poisson, and 2 is Gamma


ADDITIVE, UNKNOWN, POISSON, GAMMA = Loss("identity"), Loss(None), Loss("log", 1), Loss("log", 2)


@dataclass
class ColumnSettings:
    """What an estimator's settings say about its columns, each given by name or by position."""

    levels: list[Any] = field(default_factory=list)  # a categorical among them stays one column
    text: list[Any] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)  # of lists with one entry for each column
    all_levels: bool = False

    def add(self, setting: Any) -> None:
        """Take in a setting that is either a dict by column or a list over all the columns."""
        if isinstance(setting, Mapping):
            self.levels += list(setting)
        elif setting is not None:
            self.lengths.append(len(setting))


class Library:
    """Any object with `fit` and `predict`. Nothing is assumed about its loss."""

    plain_names = False  # whether it refuses or changes brackets and spaces in a column's name

    def loss(self, estimator: Any) -> Loss:
        return UNKNOWN

    def quantile_settings(self, estimator: Any, level: float) -> dict[str, Any] | None:
        return None

    def column_settings(self, estimator: Any) -> ColumnSettings:
        """Any text among its settings may name a column, as `cols=["g"]` does in an encoder."""
        settings = estimator.get_params(deep=False) if hasattr(estimator, "get_params") else {}
        return ColumnSettings([k for k in flattened([*settings.values()]) if isinstance(k, str)])

    def takes_gaps(self, estimator: Any) -> bool:
        tags = getattr(estimator, "__sklearn_tags__", None)
        return tags is not None and tags().input_tags.allow_nan

    def is_fitted(self, model: Any) -> bool:
        return True  # it need not record that, and a trial prediction will tell

    def fitted_columns(self, model: Any) -> list[str] | int | None:
        """The names of the columns that it was fitted to, or else their number."""
        names = getattr(model, "feature_names_in_", None)
        return getattr(model, "n_features_in_", None) if names is None else list(names)

    def strict_levels(self, model: Any) -> dict[str, list[Any]]:
        """The levels that it knows, of each column in which it cannot take any other."""
        return {}

    def prepared(self, model: Any, frame: pd.DataFrame) -> pd.DataFrame:
        """The fitted model's columns, in the dtypes that it needs."""
        return frame

    def predict(self, model: Any, X: Any) -> Any:
        return model.predict(X)


class ScikitLearn(Library):
    def loss(self, estimator: Any) -> Loss:
        if isinstance(estimator, linear_model.TweedieRegressor):
            power, link = estimator.power, estimator.link
            if link == "log" or (link == "auto" and power > 0):
                return Loss("log", power)
            return Loss(None, power) if power else ADDITIVE
        named = [getattr(estimator, key, None) for key in ("loss", "criterion")]
        if isinstance(estimator, linear_model.PoissonRegressor) or "poisson" in named:
            return POISSON
        if isinstance(estimator, linear_model.GammaRegressor) or "gamma" in named:
            return GAMMA
        return ADDITIVE if all(isinstance(name, str | None) for name in named) else UNKNOWN

    def quantile_settings(self, estimator: Any, level: float) -> dict[str, Any] | None:
        if isinstance(estimator, linear_model.QuantileRegressor):
            return {"quantile": level}
        if isinstance(estimator, ensemble.GradientBoostingRegressor):
            return {"loss": "quantile", "alpha": level}
        if isinstance(estimator, ensemble.HistGradientBoostingRegressor):
            return {"loss": "quantile", "quantile": level}
        return None

    def column_settings(self, estimator: Any) -> ColumnSettings:
        found = ColumnSettings()
        if hasattr(estimator, "categorical_features"):  # histogram boosting
            for setting in estimator.categorical_features, estimator.interaction_cst:
                found.levels += [] if isinstance(setting, str) else flattened(setting)
            found.add(estimator.monotonic_cst)
        return found

    def takes_gaps(self, estimator: Any) -> bool:
        return isinstance(estimator, DummyRegressor) or super().takes_gaps(estimator)

    def strict_levels(self, model: Any) -> dict[str, list[Any]]:
        if not isinstance(model, ColumnTransformer):
            return _encoders_levels(model, getattr(model, "feature_names_in_", ()))
        names = getattr(model, "feature_names_in_", None)
        found: dict[str, list[Any]] = {}
        for _, step, columns in model.transformers_ if names is not None else ():
            keys = [] if isinstance(columns, slice) else flattened(columns)
            if keys and not isinstance(keys[0], str):  # positions, or a mask
                keys = list(np.asarray(names)[keys])
            found |= _encoders_levels(step, keys)
        return found

    def is_fitted(self, model: Any) -> bool:
        try:
            check_is_fitted(model)
        except NotFittedError:
            return not type(model).__module__.startswith("sklearn.")
        return True


def _encoders_levels(step: Any, names: Any) -> dict[str, list[Any]]:
    if isinstance(step, Pipeline):  # an imputer leaves the levels as they are
        later = [
            inner
            for _, inner in step.steps
            if not (isinstance(inner, SimpleImputer) and pd.isna(inner.missing_values))
        ]
        step = later[0] if later else None
    levels = getattr(step, "categories_", ())
    if getattr(step, "handle_unknown", None) != "error" or len(levels) != len(names):
        return {}
    return {k: [v for v in known if not pd.isna(v)] for k, known in zip(names, levels, strict=True)}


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
        found.levels += flattened(_literal(settings.get("interaction_constraints")))
        for key in "monotone_constraints", "feature_weights", "feature_types":
            found.add(_literal(settings.get(key)))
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


class LightGBM(Library):
    plain_names = True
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
        found.levels += flattened(_literal(settings.get("interaction_constraints")))
        for key in *self.BY_COLUMN, "feature_contri", "max_bin_by_feature":
            found.add(_literal(settings.get(key)))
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

    def prepared(self, model: Any, frame: pd.DataFrame) -> pd.DataFrame:
        booster = getattr(model, "booster_", model)
        if not booster.pandas_categorical:
            return frame
        # It matches the levels itself, but only of columns that have the category dtype.
        recorded = self._categorical(booster.params)
        names = [
            name
            for j, name in enumerate(frame)
            if j in recorded or name in recorded or frame[name].dtype.kind == "O"
        ]
        return frame.astype(dict.fromkeys(names, "category"))


class CatBoost(Library):
    def loss(self, estimator: Any) -> Loss:
        settings = estimator.get_params()
        loss = settings.get("loss_function" if "objective" not in settings else "objective", "RMSE")
        name, _, options = str(loss).partition(":")
        if name == "Tweedie" and (power := re.search(r"variance_power=([\d.]+)", options)):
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
        )
        for key in "monotone_constraints", "feature_weights":
            setting = settings.get(key)
            if isinstance(setting, str) and ":" in setting:  # "x:1,2:-1"
                keys = (pair.partition(":")[0].strip() for pair in setting.split(","))
                setting = dict.fromkeys(int(k) if k.isdigit() else k for k in keys)
            found.add(_literal(setting))
        return found

    def takes_gaps(self, estimator: Any) -> bool:
        return estimator.get_params().get("nan_mode") != "Forbidden"

    def is_fitted(self, model: Any) -> bool:
        return model.is_fitted()

    def fitted_columns(self, model: Any) -> list[str] | int | None:
        names = model.feature_names_
        return len(names) if names == [str(j) for j in range(len(names))] else names

    def prepared(self, model: Any, frame: pd.DataFrame) -> pd.DataFrame:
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


def plain_name(name: str) -> str:
    return re.sub(r'[][{}<>:,"\s]', "_", name)


def flattened(setting: Any) -> list[Any]:
    """The entries of a setting, at any depth. A dict gives its keys."""
    if isinstance(setting, list | tuple | set | Mapping | np.ndarray | pd.Index | pd.Series):
        return [entry for inner in setting for entry in flattened(inner)]
    return [] if setting is None else [setting]


def _literal(setting: Any) -> Any:
    """The boosters also take a list written as text, such as "(1,0,-1)"."""
    if not isinstance(setting, str):
        return setting
    try:
        value = ast.literal_eval(setting)
    except (ValueError, SyntaxError):
        return None  # the library will say what is wrong with it
    return value if isinstance(value, list | tuple) else [value]
