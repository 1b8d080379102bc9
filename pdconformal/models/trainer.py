"""`Trainer`: fits fresh copies of an estimator to `Rows`, as a user would by hand."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import config_context, get_config
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import Pipeline

from pdconformal.core.capture import captured
from pdconformal.core.rows import Array, Rows
from pdconformal.models.column_requests import is_user_step
from pdconformal.models.features import Features, Inputs
from pdconformal.models.gaps import complete_sample, input_names, refused_among, with_gaps
from pdconformal.models.libraries import library_of
from pdconformal.models.weights import route_weights
from pdconformal.models.wrappers import (
    components,
    inner_estimators,
    search_grids,
    steps,
    unfitted_copy,
)


class Trainer:
    """`estimator` is a private copy. `y` is any response that it could be fitted to."""

    def __init__(
        self,
        estimator: Any,
        rows: Rows,
        dtypes: Mapping[Hashable, Any],
        y: Array,
        weighted: bool,
    ) -> None:
        self.estimator, self.features = estimator, Features(estimator, rows, dtypes)
        self.config = get_config()  # it belongs to this thread, so workers must be given it
        self._route(weighted)
        features = self.features
        if features.requests.runs_user_code and set(features.categoricals) - set(features.levels):
            sample, at = complete_sample(rows)
            levels = features.with_all_levels()
            if not self._steps_run(features, sample, y[at]) and self._steps_run(
                levels, sample, y[at]
            ):
                self.features = levels

    def _route(self, weighted: bool) -> None:
        self.weight_keyword = "sample_weight"
        if weighted:
            self.weight_keyword, routed = route_weights(self.estimator)
            self.config = self.config | {"enable_metadata_routing": routed}

    def for_estimator(self, estimator: Any, weighted: bool) -> Trainer:
        """The same input, for a copy of the estimator with other settings."""
        other = copy.copy(self)
        other.estimator = estimator
        other._route(weighted)
        return other

    def fit(self, rows: Rows, y: Array, weight: Array | None, estimator: Any = None) -> Trained:
        """Fit a new copy or, if one is given, that."""
        estimator = unfitted_copy(self.estimator) if estimator is None else estimator
        keywords = {} if weight is None else {self.weight_keyword: weight.copy()}
        inputs = self.features.learn(rows)
        with config_context(**self.config):
            estimator.fit(inputs(rows), y.copy(), **keywords)
        return Trained(estimator, inputs, self.config)

    def _steps_run(self, features: Features, sample: Rows, y: Array) -> bool:
        try:
            with captured(), config_context(**self.config):
                _taken_rows(self.estimator, features.learn(sample)(sample), y)
        except Exception:  # whatever the user's code raises at a column that it does not find
            return False
        return True

    def refuses_gaps(self, rows: Rows, y: Array) -> set[str]:
        """The terms whose gaps it cannot take. Only its transformers are fitted to find out."""
        names = input_names(rows)
        if not any(isinstance(part, Pipeline) for part in components(self.estimator)):
            return set() if _taken_rows(self.estimator, np.array([[np.nan]]), y)[0] else set(names)
        sample, at = complete_sample(rows)

        def trial(some: Sequence[str]) -> Array:
            both = sample + with_gaps(sample, some)
            response = np.concatenate([y[at], np.resize(y[at], len(some))])
            with config_context(**self.config):
                X = self.features.learn(both)(both)
                return _taken_rows(self.estimator, X, response)[len(sample) :]

        return refused_among(names, trial)


@dataclass(frozen=True, eq=False)
class Trained:
    estimator: Any
    inputs: Inputs
    config: dict[str, Any]

    def call(self, method: str, rows: Rows) -> Array:
        with config_context(**self.config):
            return self.inputs.apply(getattr(self.estimator, method), rows)


def may_take_gaps(estimator: Any) -> bool:
    """False if no part of it could fill a gap or predict with one. `refuses_gaps` has the rest."""
    return any(
        is_user_step(part)
        or type(part).__module__.startswith(("sklearn.impute", "sklearn.compose._column"))
        or type(part).__name__.endswith("Encoder")
        or (hasattr(type(part), "predict") and _leaf_takes_gaps(part))
        for part in components(estimator)
    )


def _leaf_takes_gaps(estimator: Any) -> bool:
    is_wrapper = isinstance(estimator, Pipeline) or len(components(estimator)) > 1
    return not is_wrapper and library_of(estimator).takes_gaps(estimator)


def _taken_rows(estimator: Any, X: Any, y: Array) -> Array:
    """Which rows' gaps are either filled on their way through it, or taken at the end."""
    if isinstance(estimator, Pipeline):
        *transformers, last = steps(estimator)
        for step in transformers:
            step = unfitted_copy(step)
            X = (
                step.fit_transform(X, y)
                if hasattr(step, "fit_transform")
                else (step.fit(X, y).transform(X))
            )
        return _taken_rows(last, X, y)
    inner = inner_estimators(estimator)
    if hasattr(estimator, "final_estimator") and not getattr(estimator, "passthrough", True):
        inner = [member for _, member in estimator.estimators if not isinstance(member, str)]
    hands_on = (
        search_grids(estimator)
        or hasattr(estimator, "estimators")
        or isinstance(estimator, TransformedTargetRegressor)
        or type(estimator).__module__ in ("sklearn.ensemble._bagging", "sklearn.calibration")
    )
    if inner and hands_on:
        return np.all([_taken_rows(member, X, y) for member in inner], axis=0)
    if library_of(estimator).takes_gaps(estimator):
        return np.ones(X.shape[0], bool)
    if sparse.issparse(X):
        return ~np.isnan(np.asarray(X.sum(axis=1), float).ravel())
    return ~pd.isna(np.asarray(X)).reshape(len(X), -1).any(axis=1)
