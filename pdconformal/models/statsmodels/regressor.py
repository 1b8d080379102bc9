"""statsmodels' regression models."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.genmod.generalized_linear_model import GLM
from statsmodels.regression.linear_model import OLS
from statsmodels.regression.mixed_linear_model import MixedLM
from statsmodels.regression.quantile_regression import QuantReg

from pdconformal.core.rows import Array, Rows
from pdconformal.errors import ConformalError
from pdconformal.models.base import ModelAdapter, checked_predictions
from pdconformal.models.least_squares.factorisation import Factorisation
from pdconformal.models.linear import (
    LinearModel,
    cluster_settings,
    coefficient_table,
    degrees_of,
    for_clusters,
    uncentred,
    undetermined,
)
from pdconformal.models.solver import PointModel
from pdconformal.models.spec import DESIGN_SETTINGS, Statsmodels, keywords
from pdconformal.models.statsmodels.kinds import (
    has_cluster_errors,
    inverse_link,
    is_count_model,
    link_name,
    mean_parameters,
    support,
)

#: Weights whose mean is below this are scaled up.
TINY_WEIGHT = 0.01


class StatsmodelsRegressor(ModelAdapter):
    linear = minimum_norm = True

    def __init__(self, spec: Statsmodels, rows: Rows) -> None:
        self.model, name = spec.model, spec.model.__name__
        self.kwargs, self.fit_kwargs = copy.deepcopy((spec.kwargs, spec.fit_kwargs))
        family = self.kwargs.get("family")
        self.name = (f"{type(family).__name__} " if family else "") + name
        self.support, self.link = support(self.model, family), link_name(self.model, family)
        self.counts = is_count_model(self.model, family)
        if "disp" in keywords(self.model, "fit") and not issubclass(self.model, MixedLM):
            self.fit_kwargs.setdefault("disp", False)
        self.settings = spec.column_settings
        self.columns = tuple(k for k in self.settings.get("exog_infl", ()) if k != "Intercept")
        own = list(inspect.signature(self.model).parameters.values())[2:]
        needed = [p.name for p in own if p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD]
        self.grouped_by_cluster = "groups" in needed and "groups" not in self.kwargs
        given = {*self.kwargs, *(["groups"] if rows.cluster is not None else [])}
        absent = [key for key in needed if key not in given]
        if absent:
            raise ConformalError(
                f'{name} needs {absent[0]}. Write pc.Statsmodels(sm.{name}, {absent[0]}="column")'
                + (', or pass cluster="column".' if absent[0] == "groups" else ".")
            )
        takes = keywords(self.model, "__init__")
        self.takes_offset = "offset" in takes and name != "HurdleCountModel"
        if rows.offset is not None and not self.takes_offset and self.link != "identity":
            raise ConformalError(
                f"{name} cannot take an offset(). Leave it out, or use sm.GLM or sm.Poisson."
            )
        # In this order, as GEE inherits var_weights and ignores it.
        self.weight_keyword = next((k for k in ("weights", "var_weights") if k in takes), None)
        if issubclass(self.model, OLS | QuantReg):
            self.weight_keyword = None  # they inherit the name, but not the meaning
        if rows.weight is not None and not (
            self.weight_keyword or issubclass(self.model, QuantReg)
        ):
            raise ConformalError(
                f"{name} cannot be fitted with weights. Leave out sample_weight, "
                "or use least squares, sm.GLM or sm.QuantReg."
            )

    def fit(self, rows: Rows) -> PointModel:
        rows = self._reweighted(rows)
        centre, T, _ = _well_conditioned(rows)
        result = self._result((rows.X - centre) @ T, rows)
        link = inverse_link(result.model)
        if link is None:
            return _Result(result, centre, T, self)
        # The coefficients are all that prediction needs; the result holds a copy of the data.
        return _Linked(LinearModel(centre, 0, T @ result.params[: T.shape[1]]), link)

    def _reweighted(self, rows: Rows) -> Rows:
        """statsmodels' tolerances are absolute, so it would stop too soon under tiny weights."""
        if rows.weight is None:
            return rows
        rows = rows[rows.weight > 0]
        assert rows.weight is not None
        size = rows.weight.mean()
        if size < TINY_WEIGHT or issubclass(self.model, QuantReg):
            return replace(rows, weight=rows.weight / size)
        return rows

    def _result(self, X: Any, rows: Rows, **fit_kwargs: Any) -> Any:
        y, fit_kwargs = rows.target, copy.deepcopy(self.fit_kwargs) | fit_kwargs
        # A setting such as GEE's cov_struct learns, so each fit has its own.
        settings = copy.deepcopy(self.kwargs)
        for key in self.settings:
            owner = settings if key in settings else fit_kwargs["cov_kwds"]
            owner[key] = self.values_of(key, rows)
        if self.grouped_by_cluster:
            settings["groups"] = rows.cluster
        if self.takes_offset and rows.offset is not None:
            y, settings["offset"] = rows.y, rows.offset
        if rows.weight is not None and self.weight_keyword:
            settings[self.weight_keyword] = rows.weight
        elif rows.weight is not None:  # the pinball loss is linear in each row's size
            X, y = X * rows.weight[:, None], y * rows.weight
        return self.model(y, X, **settings).fit(**fit_kwargs)

    def values_of(self, setting: str, rows: Rows) -> Array:
        """A setting that names columns, for these rows."""
        columns = []
        for name in self.settings[setting]:
            if setting in DESIGN_SETTINGS and name == "Intercept":
                columns.append(np.ones(len(rows)))
                continue
            values = np.asarray(rows.columns[name])
            missing = pd.isna(values).sum()
            if missing:
                raise ConformalError(
                    f"{setting}= names the column {name!r}, which {missing:,} of the rows lack. "
                    "Fill it in, or drop those rows. Full conformal needs it in new_data too."
                )
            is_label = setting in ("groups", "dep_data")
            columns.append(pd.factorize(values, sort=True)[0] if is_label else values)
        if len(columns) == 1 and setting not in DESIGN_SETTINGS:
            return columns[0]
        return np.column_stack(columns).astype(float if setting in DESIGN_SETTINGS else int)

    def at_quantile(self, level: float, rows: Rows) -> ModelAdapter | None:
        if not issubclass(self.model, QuantReg):
            return None
        other = copy.copy(self)
        other.fit_kwargs = {**self.fit_kwargs, "q": level}
        return other

    def _whole_result(self, X: Any, rows: Rows) -> Any:
        """With the weights as they were given, on which a GLM's standard errors depend."""
        fitted = self._reweighted(rows)
        kept = slice(None) if rows.weight is None else rows.weight > 0
        result, settings = self._result(X[kept], fitted), {}
        if getattr(result, "cov_type", None) == "nonrobust" and has_cluster_errors(self.model):
            settings = cluster_settings(fitted)
        if self.model is GLM and rows.weight is not None and rows.weight[kept].mean() < TINY_WEIGHT:
            return self._result(X[kept], rows[kept], start_params=result.params, **settings)
        return self._result(X[kept], fitted, **settings) if settings else result

    def library_model(self, rows: Rows, model: PointModel | None) -> Any:
        return self._whole_result(pd.DataFrame(rows.X, columns=rows.layout.names), rows)

    def coefficients(self, rows: Rows, model: PointModel | None) -> pd.DataFrame | None:
        centre, T, factors = _well_conditioned(rows)
        result = self._whole_result((rows.X - centre) @ T, rows)
        at = mean_parameters(result)
        estimate, errors = np.asarray(result.params)[at], np.asarray(result.bse)[at]
        if factors is not None:
            back = uncentred(centre, T)
            variances = (back @ np.asarray(result.cov_params())[at, at] * back).sum(axis=1)
            estimate = back @ estimate
            errors = np.where(undetermined(factors), np.nan, np.sqrt(np.abs(variances)))
        table = coefficient_table(rows.layout.names, estimate, errors, degrees_of(result))
        return for_clusters(table, result, rows)


def _well_conditioned(rows: Rows) -> tuple[Array, Array, Factorisation | None]:
    """A centre and a T, for the design (X - centre) T; and the factors, if that changes X.

    statsmodels drops the directions of a badly scaled design, or fails on an absent level.
    """
    scaled = rows.X / (np.abs(rows.X).max() or 1)  # so that its squares cannot overflow
    least, greatest = np.linalg.eigvalsh(scaled.T @ scaled)[[0, -1]]
    if least > 1e-12 * greatest:
        return np.zeros(scaled.shape[1]), np.eye(scaled.shape[1]), None
    factors = Factorisation(rows.X, None, rows.layout)
    return factors.centre, factors.T * np.sqrt(len(rows)), factors


@dataclass(frozen=True, eq=False)
class _Linked:
    linear: LinearModel
    inverse: Callable[[Array], Array]

    def __call__(self, rows: Rows) -> Array:
        return checked_predictions(self.inverse(self.linear(rows)), rows)


@dataclass(frozen=True, eq=False)
class _Result:
    result: Any
    centre: Array
    T: Array
    regressor: StatsmodelsRegressor

    def __call__(self, rows: Rows) -> Array:
        X = (rows.X - self.centre) @ self.T
        given = {}
        if "exog_infl" in self.regressor.settings:
            given["exog_infl"] = self.regressor.values_of("exog_infl", rows)
        elif hasattr(self.result.model, "exog_infl"):
            given["exog_infl"] = np.ones((len(rows), 1))
        if self.regressor.takes_offset and rows.offset is not None:
            return checked_predictions(self.result.predict(X, offset=rows.offset, **given), rows)
        return rows.plus_offset(checked_predictions(self.result.predict(X, **given), rows))
