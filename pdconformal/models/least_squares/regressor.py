"""The default model: least squares, or ridge. It offers every closed form."""

from __future__ import annotations

from typing import Any

import pandas as pd

from pdconformal.core.rows import Rows
from pdconformal.core.terms import Terms
from pdconformal.models.base import ModelAdapter
from pdconformal.models.coefficients import cluster_settings, linear_coefficients
from pdconformal.models.least_squares.absorbed import factorise
from pdconformal.models.least_squares.closed_forms import ClosedForms
from pdconformal.models.least_squares.solution import Solution
from pdconformal.models.linear import LinearModel
from pdconformal.models.quantile import LinearQuantile
from pdconformal.models.solver import PointModel, Solver


class LeastSquares(ModelAdapter):
    """Least squares, with an optional ridge penalty on all but the intercept."""

    linear = True

    def __init__(self, penalty: float = 0, name: str = "least squares") -> None:
        self.penalty, self.name, self.minimum_norm = penalty, name, not penalty

    def fit(self, rows: Rows) -> LinearModel:
        return Solution(rows, self.penalty).model

    def at_quantile(self, level: float, rows: Rows) -> ModelAdapter | None:
        return None if self.penalty else LinearQuantile(level)

    def library_model(self, rows: Rows, model: PointModel | None) -> Any:
        from statsmodels.regression.linear_model import OLS, WLS

        X = pd.DataFrame(rows.X, columns=rows.layout.names)
        linear = OLS(rows.target, X) if rows.weight is None else WLS(rows.target, X, rows.weight)
        return linear.fit(**cluster_settings(rows))

    def coefficients(self, rows: Rows, model: PointModel | None) -> pd.DataFrame | None:
        return linear_coefficients(self.fit(rows), rows, classical=not self.penalty)

    def terms_that_matter(self, terms: Terms, rows: Rows) -> Terms:
        if self.penalty:
            return terms
        # The least-norm fit already predicts a level that it lacks at the average level.
        terms, (n, p) = terms.with_fixed_levels(), rows.X.shape
        # With full rank it sees only the span of its columns, which rescaling keeps.
        spans = terms.has_rescaling and n >= 4 * p
        if spans and factorise(rows).rank == p:
            return terms.with_fixed_rescaling()
        return terms

    def solver(self, terms: Terms, rows: Rows) -> Solver:
        has_levels = any(part.levels for term in rows.layout.terms for part in term)
        rare_levels = (has_levels or bool(terms.first.fills)) and not terms.relearns_levels
        forms = ClosedForms(self, self.penalty, terms, rows, rare_levels and not self.penalty)
        return Solver(
            leave_one_out=forms.leave_one_out if terms.knows_shared_designs else None,
            leave_two_out=forms.leave_two_out,
            leave_cluster_out=None if terms.learns else forms.leave_cluster_out,
            add_row=forms.add_row,
            add_own_row=forms.add_own_row,
            add_row_is_quick=forms.add_row_is_quick,
            samples=None if terms.learns else forms.samples,
            normal_theory=None if self.penalty else forms.normal_theory,
            ignores_order=True,
        )
