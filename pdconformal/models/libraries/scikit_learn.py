"""What scikit-learn's settings and fitted estimators mean."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn import ensemble, linear_model
from sklearn.compose import ColumnTransformer
from sklearn.dummy import DummyRegressor
from sklearn.exceptions import NotFittedError
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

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
    is_scikit,
)


class ScikitLearn(Library):
    needs_category = True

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
        categories = getattr(estimator, "categorical_features", None)
        # Histogram boosting; and from scikit-learn 1.10, a tree or forest that asks for categories.
        if hasattr(estimator, "interaction_cst") or categories is not None:
            for setting in categories, getattr(estimator, "interaction_cst", None):
                found.levels += [] if isinstance(setting, str) else flattened(setting)
            found.add(getattr(estimator, "monotonic_cst", None))
        return found

    def takes_missing(self, estimator: Any) -> bool:
        return isinstance(estimator, DummyRegressor) or super().takes_missing(estimator)

    def training_size(self, model: Any) -> float | None:
        if hasattr(model, "tree_"):  # a bootstrap gives its repeats as weights
            return max(model.tree_.n_node_samples[0], model.tree_.weighted_n_node_samples[0])
        if not hasattr(model, "estimators_"):
            return getattr(model, "n_samples_fit_", None)
        first = model.estimators_[0]
        first = first[0] if isinstance(first, np.ndarray) else first
        size = self.training_size(first)
        share = getattr(model, "max_samples", None) or getattr(model, "subsample", 1.0)
        return size / share if size and isinstance(share, float) else None

    def strict_levels(self, model: Any, dtypes: Mapping[Any, Any]) -> KnownLevels:
        if not isinstance(model, ColumnTransformer):
            return _encoders_levels(model, getattr(model, "feature_names_in_", ()))
        names = getattr(model, "feature_names_in_", None)
        found: KnownLevels = {}
        for _, step, columns in model.transformers_ if names is not None else ():
            keys = [] if isinstance(columns, slice) else flattened(columns)
            if keys and not isinstance(keys[0], str):  # positions, or a mask
                keys = list(np.asarray(names)[keys])
            found |= _encoders_levels(step, keys)
        return found

    def linear_predictor(self, model: Any, X: Any) -> Any:
        if self.loss(model).link == "log":  # its predictions could overflow
            return np.asarray(X) @ model.coef_ + model.intercept_
        return super().linear_predictor(model, X)

    def is_fitted(self, model: Any) -> bool:
        try:
            check_is_fitted(model)
        except NotFittedError:
            return not is_scikit(model)
        return True


def _encoders_levels(step: Any, names: Any) -> KnownLevels:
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
