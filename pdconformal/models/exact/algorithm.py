"""A formula's terms, a scaler and an exact model together: the algorithm that is conformalized."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone

from pdconformal.core.layout import Layout
from pdconformal.core.rows import Array, Rows
from pdconformal.core.runner import FitRunner
from pdconformal.core.terms import FixedTerms, Relearning, Terms
from pdconformal.models.base import checked_predictions
from pdconformal.models.exact.base import ExactFit, ExactModel
from pdconformal.models.exact.scaling import ColumnScales, Scaling
from pdconformal.models.solver import PointModel


def predictors(rows: Rows) -> Array:
    """The columns that an estimator is given."""
    return np.array(rows.X[:, _first_predictor(rows.layout) :], order="C")


def _first_predictor(layout: Layout) -> int:
    """Estimators add their own intercept, but cannot do without a column."""
    return int(layout.intercept and len(layout.names) > 1)


@dataclass(frozen=True, eq=False)
class Algorithm:
    estimator: Any
    model: ExactModel
    scaler: Any  # the StandardScaler before the model, or None
    formula: Terms
    terms: Terms  # the same, with scale(x) left for the solver to learn again

    @classmethod
    def of(
        cls, estimator: Any, model: ExactModel, scaler: Any, formula: Terms, rows: Rows
    ) -> Algorithm:
        terms = formula.with_fixed_standardising()
        X = rows.X[:, _ddofs(rows.layout, terms) >= 0]
        # A refit in which such a column is constant leaves it in units that only the formula knows.
        if ((np.median(X, axis=0) != X).sum(axis=0) <= 2).any():
            terms = formula
        return cls(estimator, model, scaler, formula, terms)

    @property
    def relearning_all(self) -> Algorithm:
        return replace(self, terms=self.formula)

    def own_terms(self, rows: Rows) -> Terms:
        """The knots, levels and medians of all the rows. A level of one row is the average."""
        return FixedTerms(self.terms, self.terms.learn(rows, min_count=2))

    def scaling(self, layout: Layout) -> Scaling:
        ddof = _ddofs(layout, self.terms)[_first_predictor(layout) :]
        centres = self.scaler is not None and bool(self.scaler.with_mean)
        scales = self.scaler is not None and bool(self.scaler.with_std)
        by_formula = ddof >= 0
        return Scaling(
            by_formula | centres, by_formula | scales, ddof * (by_formula & (not scales))
        )

    def solve(self, rows: Rows) -> ExactFit:
        """For encoded rows whose scaling the model relearns."""
        return self.model.fit(self.scaling(rows.layout), predictors(rows), rows.target)

    def solve_scaled_by(
        self, rows: Rows, scaling_rows: Array
    ) -> tuple[ExactFit, Callable[[Array], Array]]:
        """With the scaling learned once, from `scaling_rows`; and that scaling, for other rows."""
        standardise = ColumnScales(scaling_rows, self.scaling(rows.layout)).standardise
        X = standardise(predictors(rows))
        return self.model.fit(Scaling.none(X.shape[1]), X, rows.target), standardise

    def real_fit(self, rows: Rows, runner: FitRunner) -> PointModel:
        """scikit-learn's own fit to all the rows, which gives `pred`."""
        learner = Relearning(_Estimator(self.estimator), self.formula)
        return runner.fit_once(partial(learner.fit, rows), "The fit to all rows")


def _ddofs(layout: Layout, terms: Terms) -> Array:
    """The ddof of each column that scale(x) standardises, and -1 for the others."""
    ddof = np.full(len(layout.names), -1)
    for term, columns in layout.runs():
        if len(term) == 1:
            ddof[columns] = terms.standardised.get(term[0].name, -1)
    return ddof


@dataclass(frozen=True, eq=False)
class _Estimator:
    estimator: Any

    def fit(self, rows: Rows) -> _Estimator:
        return _Estimator(clone(self.estimator).fit(predictors(rows), rows.target.copy()))

    def __call__(self, rows: Rows) -> Array:
        return rows.plus_offset(checked_predictions(self.estimator.predict(predictors(rows)), rows))
