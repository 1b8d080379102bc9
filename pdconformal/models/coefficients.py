"""Tables of coefficients: one row for each column of the design."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array, Rows
from pdconformal.models.least_squares.factorisation import Factorisation
from pdconformal.models.linear import LinearModel


def coefficient_table(names: Sequence[str], estimate: Any, std_error: Any = None) -> pd.DataFrame:
    columns = {"estimate": estimate, "std_error": std_error}
    known = {name: np.asarray(v, float) for name, v in columns.items() if v is not None}
    return pd.DataFrame(known, pd.Index(list(names), name="term"))


def uncentred(centre: Array, coefficients: Array) -> Array:
    """Coefficients of x, from those of x - centre. The intercept, which comes first, changes."""
    coefficients = np.array(coefficients, float)
    coefficients[0] -= centre @ coefficients
    return coefficients


def linear_coefficients(model: LinearModel, rows: Rows, classical: bool) -> pd.DataFrame:
    """With `classical`, least squares' standard errors too; NaN for a collinear column."""
    estimate, errors = uncentred(model.centre, model.coefficients), None
    estimate[0] += model.level
    if classical:
        factors = Factorisation(rows.X, rows.weight, rows.layout)
        weight = factors.relative(rows.weight, len(rows))
        degrees = np.count_nonzero(weight) - factors.rank
        variance = weight @ (rows.y - model(rows)) ** 2 / degrees if degrees > 0 else np.nan
        errors = np.sqrt(variance) * np.linalg.norm(uncentred(factors.centre, factors.T), axis=1)
        errors[undetermined(factors)] = np.nan
    return coefficient_table(rows.layout.names, estimate, errors)


def undetermined(factors: Factorisation) -> Array:
    """Which coefficients could change without changing the fit."""
    free = uncentred(factors.centre, factors.null / factors.size[:, None]) * factors.size[:, None]
    return np.linalg.norm(free, axis=1) > 1e-6
