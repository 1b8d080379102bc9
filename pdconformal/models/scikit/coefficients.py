"""The coefficients of a fitted estimator. In a Pipeline they are those of its last step."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.pipeline import Pipeline

from pdconformal.core.rows import Array
from pdconformal.models.libraries import library_of
from pdconformal.models.linear import coefficient_table
from pdconformal.models.scikit.wrappers import chosen_estimator


def linear_terms(fitted: Any, names: list[str]) -> tuple[Any, list[str], Array] | None:
    """Its last step, that step's terms, and a row of coefficients for each linear predictor."""
    last = chosen_estimator(fitted)
    if isinstance(last, Pipeline):
        try:
            names = list(last[:-1].get_feature_names_out(names)) if len(last) > 1 else names
        except (AttributeError, ValueError):  # a step does not say what its columns are
            return None
        return linear_terms(last[-1], names)
    slopes = getattr(last, "coef_", None)
    if slopes is None:
        return None
    slopes = np.atleast_2d(slopes.toarray() if sparse.issparse(slopes) else slopes)
    slopes = slopes.reshape(1, -1) if slopes.size == len(names) else slopes
    if slopes.shape[1:] != (len(names),):
        return None
    level = _intercepts(last, slopes)
    if level is None:
        return None
    if not level.any() and not getattr(last, "fit_intercept", hasattr(last, "intercept_")):
        return last, names, slopes
    return last, ["Intercept", *names], np.column_stack([level, slopes])


def _intercepts(estimator: Any, slopes: Array) -> Array | None:
    """Its linear predictors at zero, or None if the slopes do not give them at other rows.

    `intercept_` is not to be trusted: it may leave out a base score, or be for centred columns.
    """
    size = np.abs(slopes).max(axis=0)
    X = np.random.default_rng(0).random((3, len(size))) / np.where(size > 1e-20, size, 1)
    X[0] = 0
    names = getattr(estimator, "feature_names_in_", None)
    given = X if names is None else pd.DataFrame(X, columns=names)
    found = np.reshape(library_of(estimator).linear_predictor(estimator, given), (len(X), -1))
    if found.shape[1] != len(slopes) or found.dtype.kind != "f":
        return None
    is_linear = np.allclose(found, found[0] + X @ slopes.T, rtol=1e-4, atol=1e-3)
    return found[0] if is_linear else None


def regressor_coefficients(fitted: Any, names: list[str]) -> pd.DataFrame | None:
    found = linear_terms(fitted, names)
    if found is None:
        return None
    _, terms, estimate = found
    return coefficient_table(terms, estimate[0]) if len(estimate) == 1 else None
