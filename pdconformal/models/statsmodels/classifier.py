"""statsmodels' classifiers: Logit, Probit, MNLogit and OrderedModel."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from pdconformal.core.rows import Array, Rows
from pdconformal.errors import ConformalError, listing
from pdconformal.models.classifier import Classifier, LabelProbabilities, every_column
from pdconformal.models.linear import cluster_settings, coefficient_table, for_clusters, uncentred
from pdconformal.models.logistic import standardisation
from pdconformal.models.solver import PointModel
from pdconformal.models.spec import Statsmodels


class StatsmodelsClassifier(Classifier):
    """It is fitted on orthonormal columns with the design's span, which changes no probability.

    In an `OrderedModel`, the thresholds stand in for the intercept.
    """

    def __init__(self, spec: Statsmodels, rows: Rows, classes: Sequence[Hashable]) -> None:
        self.classes, self.model, self.name = classes, spec.model, spec.model.__name__
        self.kwargs, given = copy.deepcopy((spec.kwargs, spec.fit_kwargs))
        # Newton's method, their default, gives NaN where a fit's classes can be separated.
        robust = {"method": "bfgs", "gtol": 1e-7, "maxiter": 1000, "skip_hessian": True}
        self.fit_kwargs = {"disp": False} | ({} if "method" in given else robust) | given
        self.needs_order = self.name == "OrderedModel"
        if self.needs_order:
            self.fit_kwargs["skip_hessian"] = True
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
        if self.needs_order:  # which leaves no constant among its columns
            centre = rows.X.mean(axis=0)
        X = (rows.X - centre) / spread
        _, lengths, axes = np.linalg.svd(X, full_matrices=False)
        kept = lengths > 1e-9 * lengths[0]
        T = axes[kept].T / lengths[kept] * np.sqrt(len(rows))
        model = self.model(np.searchsorted(present, rows.y), X @ T, **self.kwargs)
        params = np.asarray(model.fit(**self.fit_kwargs).params)
        slopes = T / spread[:, None] @ params[: kept.sum()]
        if self.needs_order:
            fit = _Fit(model.distr.cdf, centre, slopes, model.transform_threshold_params(params))
        else:
            fit = _Fit(model.cdf, centre, slopes)
        return LabelProbabilities(fit, present, len(self.classes))

    def library_model(self, rows: Rows, model: PointModel | None) -> Any:
        """The same fit on the design's own columns, started from its answer."""
        labels: Any = model or self.fit(rows)
        fit, first = labels.model, int(self.needs_order and rows.layout.intercept)
        if not isinstance(fit, _Fit):
            return super().library_model(rows, model)
        X = pd.DataFrame(rows.X, columns=list(rows.layout.names)).iloc[:, first:]
        own = self.model(np.searchsorted(labels.places, rows.y), X, **self.kwargs)
        if fit.cuts is None:
            start = uncentred(fit.centre, fit.slopes).ravel(order="F")
        else:
            cuts = own.transform_reverse_threshold_params(fit.cuts[1:] + fit.centre @ fit.slopes)
            start = np.append(fit.slopes[first:], cuts)
        return own.fit(start, method="bfgs", gtol=np.inf, disp=False, **cluster_settings(rows))

    def coefficients(self, rows: Rows, model: PointModel | None) -> pd.DataFrame:
        result, terms = self.library_model(rows, model), rows.layout.names
        if self.needs_order:
            terms = terms[rows.layout.intercept :]
            table = coefficient_table(terms, result.params[: len(terms)], result.bse[: len(terms)])
        else:
            table = self.table(terms, np.unique(rows.y)[1:], result.params, result.bse)
        return for_clusters(table, result, rows)


@dataclass(frozen=True, eq=False)
class _Fit:
    cdf: Callable[[Array], Array]
    centre: Array
    slopes: Array  # in an MNLogit, with a column for each label but the first
    cuts: Array | None = None  # of an OrderedModel, from -inf to inf

    def __call__(self, rows: Rows) -> Array:
        eta = (rows.X - self.centre) @ self.slopes
        if self.cuts is not None:
            return np.diff(self.cdf(self.cuts - eta[:, None]))
        if eta.ndim == 1:
            with np.errstate(over="ignore"):  # the probability is then 0
                return every_column(self.cdf(eta))
        return special.softmax(np.column_stack([np.zeros(len(eta)), eta]), axis=1)
