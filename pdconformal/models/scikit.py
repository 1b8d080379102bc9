"""scikit-learn regressors and Pipelines, and anything else with `fit` and `predict`."""

from __future__ import annotations

import copy
import inspect
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import GradientBoostingRegressor, HistGradientBoostingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.linear_model import (
    GammaRegressor,
    LinearRegression,
    PoissonRegressor,
    QuantileRegressor,
    Ridge,
)
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from pdconformal.core.layout import Layout
from pdconformal.core.rows import Array, Rows
from pdconformal.core.terms import Terms
from pdconformal.errors import ConformalError
from pdconformal.models.base import Regressor, checked_predictions
from pdconformal.models.ensembles import BootstrappedEnsemble
from pdconformal.models.exact import solver_for
from pdconformal.models.features import Features, components
from pdconformal.models.least_squares.regressor import LeastSquares
from pdconformal.models.solver import Solver


def from_estimator(estimator: Any, rows: Rows, seed: int) -> Regressor:
    """A private, unfitted and seeded copy of the estimator, or its closed form."""
    refuse_classifier(estimator)
    name, estimator, layout = type(estimator).__name__, _forget(estimator), rows.layout
    for part in components(estimator):
        if getattr(part, "random_state", 0) is None:
            part.random_state = seed % 2**31
    if not layout.intercept:
        _drop_intercept(estimator, layout)
    if type(estimator) in (LinearRegression, Ridge) and not estimator.positive:
        penalty = getattr(estimator, "alpha", 0)
        simple = isinstance(penalty, int | float | np.number) and 0 <= penalty < np.inf
        if simple and estimator.fit_intercept == layout.intercept:
            return LeastSquares(float(penalty), name)
    return Scikit(estimator, rows)


def takes_gaps(estimator: Any) -> bool:
    parts = components(estimator)
    if any(isinstance(part, SimpleImputer | KNNImputer) for part in parts):
        return True
    steps = [part for part in parts if hasattr(part, "fit") and not isinstance(part, Pipeline)]
    return all(hasattr(s, "__sklearn_tags__") and get_tags(s).input_tags.allow_nan for s in steps)


def refuse_classifier(estimator: Any) -> None:
    if hasattr(estimator, "__sklearn_tags__") and is_classifier(estimator):
        name = type(_last_step(estimator)[1]).__name__
        other = name.replace("Classifier", "Regressor") if "Classifier" in name else "Ridge"
        raise ConformalError(
            f"{name} is a classifier, and intervals need a regressor. Try model={other}()."
        )


class Scikit(Regressor):
    def __init__(self, estimator: Any, rows: Rows) -> None:
        self.estimator, self.features = estimator, Features(estimator, rows.layout)
        prefix, last = _last_step(estimator)
        self.name = type(last).__name__ + (" in a Pipeline" if prefix else "")
        self.linear = type(last).__module__.startswith("sklearn.linear_model")
        loss = getattr(last, "loss", None) or getattr(last, "objective", None)
        self.poisson = isinstance(last, PoissonRegressor) or loss in ("poisson", "count:poisson")
        gamma = isinstance(last, GammaRegressor) or loss in ("gamma", "reg:gamma")
        tweedie = type(last).__name__ == "TweedieRegressor" and last.power >= 1
        self.log_link = self.poisson or gamma or tweedie or loss in ("tweedie", "reg:tweedie")
        if self.log_link:
            self.support = (0, np.inf)
        self.weight_keyword = prefix + "sample_weight"
        if rows.weight is not None and not _takes_weights(last):
            raise ConformalError(
                f"{type(last).__name__} cannot be fitted with weights. Leave out sample_weight, "
                "or use a model whose fit takes it."
            )
        transformed = isinstance(last, TransformedTargetRegressor)
        if rows.offset is not None and (transformed or (self.log_link and not self.poisson)):
            raise ConformalError(
                f"{type(last).__name__} cannot take an offset() on its own scale. Use a GLM: "
                "model=pc.Statsmodels(sm.GLM, family=...)."
            )

    def fit(self, rows: Rows) -> ScikitModel:
        return self.fit_estimator(clone(self.estimator, safe=False), rows)

    def fit_estimator(self, estimator: Any, rows: Rows) -> ScikitModel:
        y, weight = rows.target, rows.weight
        if self.poisson and rows.offset is not None:  # a rate, weighted by its exposure
            exposure = np.exp(rows.offset)
            y, weight = rows.y / exposure, exposure if weight is None else weight * exposure
        keywords = {} if weight is None else {self.weight_keyword: weight.copy()}
        features = self.features
        if rows.layout is not features.layout:
            features = Features(estimator, rows.layout)
        estimator.fit(features(rows), y.copy(), **keywords)
        return ScikitModel(estimator, features, self.log_link)

    def solver(self, terms: Terms, rows: Rows) -> Solver:
        if ensemble := BootstrappedEnsemble.inside(self, terms, rows):
            return Solver(ensemble=ensemble)
        return solver_for(self.estimator, rows, terms) or Solver()

    def at_quantile(self, level: float) -> Regressor | None:
        prefix, last = _last_step(self.estimator)
        library = type(last).__module__.partition(".")[0]
        settings: dict[str, Any]
        if isinstance(last, QuantileRegressor):
            settings = {"quantile": level}
        elif isinstance(last, GradientBoostingRegressor):
            settings = {"loss": "quantile", "alpha": level}
        elif isinstance(last, HistGradientBoostingRegressor):
            settings = {"loss": "quantile", "quantile": level}
        elif library == "lightgbm":
            settings = {"objective": "quantile", "alpha": level}
        elif library == "xgboost":
            settings = {"objective": "reg:quantileerror", "quantile_alpha": level}
        else:
            return None
        other = copy.copy(self)
        other.poisson = other.log_link = False
        other.estimator = clone(self.estimator)
        other.estimator.set_params(**{prefix + key: value for key, value in settings.items()})
        return other


@dataclass(frozen=True, eq=False)
class ScikitModel:
    estimator: Any
    features: Features
    log_link: bool

    def __call__(self, rows: Rows) -> Array:
        values = checked_predictions(self.estimator.predict(self.features(rows)), rows)
        if self.log_link and rows.offset is not None:
            return values * np.exp(rows.offset)
        return rows.plus_offset(values)


def _last_step(estimator: Any) -> tuple[str, Any]:
    """The estimator that predicts, and the prefix of its settings."""
    prefix = ""
    while isinstance(estimator, Pipeline):
        name, estimator = estimator.steps[-1]
        prefix += f"{name}__"
    return prefix, estimator


def _takes_weights(estimator: Any) -> bool:
    parameters = inspect.signature(estimator.fit).parameters
    return "sample_weight" in parameters or any(
        p.kind is p.VAR_KEYWORD for p in parameters.values()
    )


def _forget(estimator: Any) -> Any:
    try:
        fresh = clone(estimator, safe=False)
    except Exception as error:
        raise ConformalError(
            f"{type(estimator).__name__} could not be copied for refitting: {error}. Its "
            "__init__ must store each argument unchanged, under the same name."
        ) from error
    for part in components(fresh):
        learned = hasattr(part, "fit") and any(
            key.endswith("_") and not key.startswith("_") and value is not None
            for key, value in getattr(part, "__dict__", {}).items()
        )
        if learned or isinstance(part, FrozenEstimator):
            raise ConformalError(
                f"{type(part).__name__} keeps what it has learned when it is copied, so it would "
                "be scored on rows that it may have seen. Pass it unfitted or, if it was fitted "
                "to other rows, use split(..., prefit=True)."
            )
    return fresh


def _drop_intercept(estimator: Any, layout: Layout) -> None:
    while isinstance(estimator, Pipeline) and len(estimator) == 1:
        estimator = estimator[0]
    if hasattr(estimator, "fit_intercept"):  # an earlier step, such as a scaler, could add one
        estimator.fit_intercept = False
    # A categorical coded in full spans the intercept, so the formula still has one.
    elif not any(t and all(len(p.levels) == p.width > 0 for p in t) for t in layout.terms):
        raise ConformalError(
            f"The formula has no intercept, but {type(estimator).__name__} cannot be fitted "
            "without one. Remove the '- 1' or '0 +', or use a bare linear model."
        )
