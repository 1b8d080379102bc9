"""statsmodels' model classes, which are built anew for each fit."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special
from statsmodels.regression.linear_model import GLS, OLS, WLS

from pdconformal.core.rows import Array, Rows
from pdconformal.errors import ConformalError, listing, suggestion
from pdconformal.models.base import ModelAdapter
from pdconformal.models.classifier import Classifier, LabelProbabilities, every_column
from pdconformal.models.least_squares.model import LeastSquares
from pdconformal.models.linear import cluster_settings, coefficient_table, for_clusters
from pdconformal.models.logistic import standardisation
from pdconformal.models.solver import PointModel
from pdconformal.models.spec import Statsmodels
from pdconformal.models.statsmodels.kinds import refuse_class
from pdconformal.models.statsmodels.regressor import StatsmodelsRegressor


def from_statsmodels(
    model: Any, rows: Rows, dtypes: Mapping[Hashable, Any], classes: Sequence[Hashable]
) -> ModelAdapter:
    spec = Statsmodels(model) if isinstance(model, type) else model
    if not isinstance(spec, Statsmodels):
        name = type(getattr(model, "model", model)).__name__
        if hasattr(model, "variance"):  # a family
            right = f"model=pc.Statsmodels(sm.GLM, family=sm.families.{name}())"
        else:
            right = f"the class, model=sm.{name}, or pc.Statsmodels(sm.{name}, ...) with settings"
        raise ConformalError(
            f"This {type(model).__name__} cannot be refitted to other rows. Pass {right}. A "
            "result that was fitted to other rows works with split(..., prefit=True)."
        )
    if classes and spec.model.__name__ == "OrderedModel":
        return OrderedClassifier(spec, rows, classes)
    if classes:
        return StatsmodelsClassifier(spec, rows, classes)
    refuse_class(spec.model, fitted=False)
    if spec.model in (OLS, WLS, GLS) and not spec.kwargs and not spec.fit_kwargs:
        return LeastSquares(name=spec.model.__name__)
    unknown = [name for name in spec.columns if name not in dtypes]
    if unknown:
        raise ConformalError(
            f"{spec!r} names {unknown[0]!r}, which is not a column. "
            + suggestion(unknown[0], dtypes)
        )
    return StatsmodelsRegressor(spec, rows)


# statsmodels' classifiers: Logit, Probit, MNLogit and OrderedModel.


class StatsmodelsClassifier(Classifier):
    """It is fitted on orthonormal columns with the design's span, which changes no probability."""

    def __init__(self, spec: Statsmodels, rows: Rows, classes: Sequence[Hashable]) -> None:
        self.classes, self.model, self.name = classes, spec.model, spec.model.__name__
        self.kwargs, given = copy.deepcopy((spec.kwargs, spec.fit_kwargs))
        # Newton's method, their default, gives NaN where a fit's classes can be separated.
        robust = {"method": "bfgs", "gtol": 1e-7, "maxiter": 1000, "skip_hessian": True}
        self.fit_kwargs = {"disp": False} | ({} if "method" in given else robust) | given
        takes_many = {"MNLogit", "OrderedModel"} & {k.__name__ for k in self.model.__mro__}
        if len(classes) > 2 and not takes_many:
            raise ConformalError(
                f"{self.name} takes two classes, and the response has {len(classes):,} "
                f"({listing(classes)}). Use model=sm.MNLogit."
            )
        if rows.weight is not None:
            raise ConformalError(
                f"{self.name} cannot be fitted with weights. Leave out sample_weight or model."
            )

    def fit_present(self, rows: Rows, present: Array) -> PointModel:
        centre, spread = standardisation(rows)
        X = (rows.X - centre) / spread
        _, lengths, axes = np.linalg.svd(X, full_matrices=False)
        kept = lengths > 1e-9 * lengths[0]
        T = axes[kept].T / lengths[kept] * np.sqrt(len(rows))
        model = self.model(np.searchsorted(present, rows.y), X @ T, **self.kwargs)
        result = _ClassifierResult(model.fit(**self.fit_kwargs), centre, T / spread[:, None])
        return LabelProbabilities(result, present, len(self.classes))

    def library_model(self, rows: Rows, model: PointModel | None) -> Any:
        """The same fit on the design's own columns, started from its answer."""
        fit: Any = model or self.fit(rows)
        if not isinstance(fit.model, _ClassifierResult):
            return super().library_model(rows, model)
        start = fit.model.T @ np.asarray(fit.model.result.params)
        start[0] -= fit.model.centre @ start
        X = pd.DataFrame(rows.X, columns=list(rows.layout.names))
        own = self.model(np.searchsorted(fit.places, rows.y), X, **self.kwargs)
        settings = {"method": "bfgs", "gtol": np.inf, "disp": False} | cluster_settings(rows)
        return own.fit(start.ravel(order="F"), **settings)

    def coefficients(self, rows: Rows, model: PointModel | None) -> pd.DataFrame:
        result, later = self.library_model(rows, model), np.unique(rows.y)[1:]
        table = self.table(rows.layout.names, later, result.params, result.bse)
        return for_clusters(table, result, rows)


@dataclass(frozen=True, eq=False)
class _ClassifierResult:
    result: Any
    centre: Array
    T: Array

    def __call__(self, rows: Rows) -> Array:
        eta = ((rows.X - self.centre) @ self.T) @ self.result.params
        if eta.ndim == 1:
            with np.errstate(over="ignore"):  # the probability is then 0
                return every_column(self.result.model.cdf(eta))
        return special.softmax(np.column_stack([np.zeros(len(eta)), eta]), axis=1)


class OrderedClassifier(StatsmodelsClassifier):
    """`OrderedModel`, whose thresholds stand in for the intercept."""

    needs_order = True

    def fit_present(self, rows: Rows, present: Array) -> PointModel:
        centre = rows.X.mean(axis=0)
        spread = np.where(np.ptp(rows.X, axis=0) > 0, rows.X.std(axis=0), np.inf)
        _, lengths, axes = np.linalg.svd((rows.X - centre) / spread, full_matrices=False)
        kept = lengths > 1e-9 * lengths[0]
        T = axes[kept].T / lengths[kept] * np.sqrt(len(rows)) / spread[:, None]
        model = self.model(np.searchsorted(present, rows.y), (rows.X - centre) @ T, **self.kwargs)
        fit = model.fit(**self.fit_kwargs | {"skip_hessian": True})
        slopes, cuts = T @ fit.params[: kept.sum()], model.transform_threshold_params(fit.params)
        result = _OrderedResult(model.distr, slopes, cuts + centre @ slopes)
        return LabelProbabilities(result, present, len(self.classes))

    def library_model(self, rows: Rows, model: PointModel | None) -> Any:
        """The same fit on the design's own columns, started from its answer."""
        fit: Any = model or self.fit(rows)
        if not isinstance(fit.model, _OrderedResult):
            return Classifier.library_model(self, rows, model)
        first = int(rows.layout.intercept)
        X = pd.DataFrame(rows.X, columns=list(rows.layout.names)).iloc[:, first:]
        own = self.model(np.searchsorted(fit.places, rows.y), X, **self.kwargs)
        cuts = own.transform_reverse_threshold_params(fit.model.cuts[1:])
        start = np.append(fit.model.slopes[first:], cuts)
        return own.fit(start, method="bfgs", gtol=np.inf, disp=False, **cluster_settings(rows))

    def coefficients(self, rows: Rows, model: PointModel | None) -> pd.DataFrame:
        result, terms = self.library_model(rows, model), rows.layout.names[rows.layout.intercept :]
        estimate, errors = (np.asarray(v)[: len(terms)] for v in (result.params, result.bse))
        return for_clusters(coefficient_table(terms, estimate, errors), result, rows)


@dataclass(frozen=True, eq=False)
class _OrderedResult:
    distribution: Any
    slopes: Array
    cuts: Array  # from -inf to inf

    def __call__(self, rows: Rows) -> Array:
        return np.diff(self.distribution.cdf(self.cuts - (rows.X @ self.slopes)[:, None]))
