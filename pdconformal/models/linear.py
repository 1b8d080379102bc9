"""Fitted linear models, and their tables of coefficients."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from pdconformal.core.rows import Array, Rows, blocks
from pdconformal.models.least_squares.factorisation import Factorisation


@dataclass(frozen=True, eq=False)
class LinearModel:
    """level + (x - centre) . coefficients, plus any offset. Centring saves digits."""

    centre: Array
    level: float
    coefficients: Array

    def __call__(self, rows: Rows) -> Array:
        values = np.empty(len(rows))
        for run in blocks(len(rows), len(self.centre)):
            values[run] = (rows.X[run] - self.centre) @ self.coefficients
        return rows.plus_offset(values + self.level)


class LinearModels:
    """Many linear fits, which differ from their mean along only one axis for each coefficient."""

    def __init__(self, models: Sequence[LinearModel]) -> None:
        centres = np.array([model.centre for model in models])
        slopes = np.array([model.coefficients for model in models])
        centre = np.median(centres, axis=0)
        levels = [model.level for model in models] + ((centre - centres) * slopes).sum(axis=1)
        table = np.column_stack([levels, slopes])
        mean = table.mean(axis=0)
        self.mean = LinearModel(centre, mean[0], mean[1:])
        self.axes, self._along = np.linalg.qr(table - mean)

    def deviations(self, new: Rows) -> Array:
        """The fits' departures from their mean at each row, along the axes."""
        return self._along[:, 0] + (new.X - self.mean.centre) @ self._along[:, 1:].T


# Tables of coefficients: one row for each column of the design.


#: The name over a table's columns, where its standard errors allow for clusters.
CLUSTERED = "cluster-robust std_error"


def coefficient_table(
    names: Sequence[str], estimate: Any, std_error: Any = None, degrees: float = np.inf
) -> pd.DataFrame:
    """With standard errors it has Wald's tests and 95% limits, by t with these `degrees`."""
    table = pd.DataFrame(
        {"estimate": np.asarray(estimate, float)}, pd.Index(list(names), name="term")
    )
    if std_error is None:
        return table
    table["std_error"] = np.asarray(std_error, float)
    table["statistic"] = table["estimate"] / table["std_error"]
    table["p_value"] = 2 * special.stdtr(degrees, -table["statistic"].abs())
    margin = special.stdtrit(degrees, 0.975) * table["std_error"]
    return table.assign(conf_low=table["estimate"] - margin, conf_high=table["estimate"] + margin)


def degrees_of(result: Any) -> float:
    """Of a statsmodels result's tests. As in R, a GLM that estimates its dispersion uses t."""
    estimates_dispersion = hasattr(result.model, "scaletype") and result.scale != 1
    uses_t = result.use_t or (estimates_dispersion and result.cov_type == "nonrobust")
    return result.df_resid if uses_t else np.inf


def uncentred(centre: Array, coefficients: Array) -> Array:
    """Coefficients of x, from those of x - centre. The intercept, which comes first, changes."""
    coefficients = np.array(coefficients, float)
    coefficients[0] -= centre @ coefficients
    return coefficients


def linear_coefficients(model: LinearModel, rows: Rows, classical: bool) -> pd.DataFrame:
    """With `classical`, least squares' standard errors too; NaN for a collinear column."""
    estimate, errors = uncentred(model.centre, model.coefficients), None
    estimate[0] += model.level
    degrees = np.inf
    if classical:
        factors = Factorisation(rows.X, rows.weight, rows.layout)
        weight = factors.relative(rows.weight, len(rows))
        degrees = float(np.count_nonzero(weight)) - factors.rank
        residuals, T = rows.y - model(rows), uncentred(factors.centre, factors.T)
        if rows.cluster is None:
            variances = weight @ residuals**2 * (T**2).sum(axis=1)
        else:  # the sandwich, with statsmodels' correction for small samples
            scores = factors.whiten(rows.X) * (weight * residuals)[:, None]
            totals = pd.DataFrame(scores[weight > 0]).groupby(rows.cluster[weight > 0]).sum()
            correction = len(totals) / (len(totals) - 1 or np.nan) * (np.count_nonzero(weight) - 1)
            variances = correction * ((totals.to_numpy() @ T.T) ** 2).sum(axis=0)
        errors = np.sqrt(variances / (degrees or np.nan))
        errors[undetermined(factors)] = np.nan
    table = coefficient_table(
        rows.layout.names, estimate, errors, degrees if rows.cluster is None else np.inf
    )
    return table.rename_axis(columns=CLUSTERED) if classical and rows.cluster is not None else table


def cluster_settings(rows: Rows) -> dict[str, Any]:
    """The keywords with which a statsmodels `fit` allows for these rows' clusters, if any."""
    if rows.cluster is None or not np.ptp(rows.cluster):
        return {}
    return {"cov_type": "cluster", "cov_kwds": {"groups": rows.cluster}}


def for_clusters(table: pd.DataFrame, result: Any, rows: Rows) -> pd.DataFrame:
    """A statsmodels result's table, less any standard errors that ignore the rows' clusters."""
    if getattr(result, "cov_type", None) == "cluster":
        return table.rename_axis(columns=CLUSTERED)
    return table if rows.cluster is None or hasattr(result.model, "groups") else table[["estimate"]]


def undetermined(factors: Factorisation) -> Array:
    """Which coefficients could change without changing the fit."""
    free = uncentred(factors.centre, factors.null / factors.size[:, None]) * factors.size[:, None]
    return np.linalg.norm(free, axis=1) > 1e-6
