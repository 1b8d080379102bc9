"""Whether an estimator takes gaps: a step may fill them, or its last may accept them."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import Pipeline

from pdconformal.core.rows import Array
from pdconformal.models.libraries import library_of
from pdconformal.models.scikit.column_requests import is_user_step
from pdconformal.models.scikit.wrappers import components, inner_estimators, search_grids, steps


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


def taken_rows(estimator: Any, X: Any, y: Array) -> Array:
    """Which rows' gaps are either filled on their way through it, or taken at the end."""
    if isinstance(estimator, Pipeline):
        *transformers, last = steps(estimator)
        for step in transformers:
            step = clone(step, safe=False)
            if hasattr(step, "fit_transform"):
                X = step.fit_transform(X, y)
            else:
                X = step.fit(X, y).transform(X)
        return taken_rows(last, X, y)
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
        return np.all([taken_rows(member, X, y) for member in inner], axis=0)
    if library_of(estimator).takes_gaps(estimator):
        return np.ones(X.shape[0], bool)
    if sparse.issparse(X):
        return ~np.isnan(np.asarray(X.sum(axis=1), float).ravel())
    return ~pd.isna(np.asarray(X)).reshape(len(X), -1).any(axis=1)
