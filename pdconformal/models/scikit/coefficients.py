"""The coefficients of a fitted estimator. In a Pipeline they are those of its last step."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.pipeline import Pipeline

from pdconformal.core.rows import Array
from pdconformal.models.coefficients import coefficient_table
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
    if (slopes := getattr(last, "coef_", None)) is None:
        return None
    slopes = np.atleast_2d(slopes.toarray() if sparse.issparse(slopes) else slopes)
    slopes = slopes.reshape(1, -1) if slopes.size == len(names) else slopes
    if slopes.shape[1:] != (len(names),):
        return None
    if not (hasattr(last, "intercept_") and getattr(last, "fit_intercept", True)):
        return last, names, slopes
    # Partial least squares applies its coefficients to centred columns.
    level = np.ravel(last.intercept_) - slopes @ getattr(last, "_x_mean", np.zeros(len(names)))
    return last, ["Intercept", *names], np.column_stack([level, slopes])


def regressor_coefficients(fitted: Any, names: list[str]) -> pd.DataFrame | None:
    found = linear_terms(fitted, names)
    if found is None:
        return None
    _, terms, estimate = found
    return coefficient_table(terms, estimate[0]) if len(estimate) == 1 else None
