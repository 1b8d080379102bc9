"""The default model: least squares, or ridge. It offers every closed form."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array, Rows
from pdconformal.core.runner import FitRunner
from pdconformal.core.splitter import renumbered
from pdconformal.core.terms import Relearning, Terms
from pdconformal.models.base import Regressor
from pdconformal.models.coefficients import linear_coefficients
from pdconformal.models.least_squares.absorbed import MANY_LEVELS, Dummies, factorise
from pdconformal.models.least_squares.added_row import AddedOwnRow, AddedRow
from pdconformal.models.least_squares.designs import Designs, free_fills, plan_factorisations
from pdconformal.models.least_squares.leave_cluster_out import LeaveClusterOut
from pdconformal.models.least_squares.leave_two_out import LeaveTwoOut
from pdconformal.models.least_squares.level_reweighting import LevelReweighting
from pdconformal.models.least_squares.normal_theory import NormalErrors
from pdconformal.models.least_squares.on_demand import LeaveOneOutOnDemand
from pdconformal.models.least_squares.reweighting import Reweighting
from pdconformal.models.least_squares.solution import Solution
from pdconformal.models.linear import LinearModel
from pdconformal.models.quantile import LinearQuantile
from pdconformal.models.solver import LeaveOneOutFits, PointModel, SampleFitter, Solver

#: From this many rows, a factorisation for each new row is too slow for `method="auto"`.
MANY_ROWS = 3000
#: The same in operations, rows times columns squared, where imputed medians call for it.
MANY_OPERATIONS = 3_000_000


class LeastSquares(Regressor):
    """Least squares, with an optional ridge penalty that spares the intercept."""

    linear = True

    def __init__(self, penalty: float = 0, name: str = "least squares") -> None:
        self.penalty, self.name, self.minimum_norm = penalty, name, not penalty

    def fit(self, rows: Rows) -> LinearModel:
        return Solution(rows, self.penalty).model

    def at_quantile(self, level: float, rows: Rows) -> Regressor | None:
        return None if self.penalty else LinearQuantile(level)

    def library_model(self, rows: Rows, model: PointModel | None) -> Any:
        from statsmodels.regression.linear_model import OLS, WLS

        X = pd.DataFrame(rows.X, columns=rows.layout.names)
        linear = OLS(rows.target, X) if rows.weight is None else WLS(rows.target, X, rows.weight)
        return linear.fit()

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
        forms = _ClosedForms(self.penalty, terms, rows, rare_levels and not self.penalty)
        return Solver(
            leave_one_out=forms.leave_one_out if terms.has_classes else None,
            leave_two_out=forms.leave_two_out,
            leave_cluster_out=None if terms.learns else forms.leave_cluster_out,
            add_row=forms.add_row,
            add_own_row=forms.add_own_row,
            add_row_is_quick=forms.add_row_is_quick,
            samples=None if terms.learns else forms.samples,
            normal_theory=None if self.penalty else forms.normal_theory,
            ignores_order=True,
        )


@dataclass(eq=False)
class _ClosedForms:
    penalty: float
    terms: Terms
    training: Rows
    rare_levels: bool  # whether full conformal leaves out the rows of leverage 1
    solution: Solution | None = None  # for all the training rows, which new and own rows share

    def solve(self, runner: FitRunner, rows: Rows) -> Solution:
        if rows is self.training and self.solution:
            return self.solution
        solution = runner.fit_once(partial(Solution, rows, self.penalty), "The least-squares fit")
        if rows is self.training:
            self.solution = solution
        return solution

    def designs(self, rows: Rows, runner: FitRunner, terms: Terms | None = None) -> Designs:
        return Designs(rows, terms or self.terms, partial(self.solve, runner))

    def leave_one_out(self, rows: Rows, runner: FitRunner) -> LeaveOneOutFits:
        return LeaveOneOutOnDemand(self.designs(rows, runner), runner)

    def leave_cluster_out(self, rows: Rows, runner: FitRunner) -> LeaveOneOutFits:
        assert rows.cluster is not None
        cluster, inexact = renumbered(rows.cluster), []
        for codes in rows.codes.values() if self.terms.relearns_levels else ():
            # A fit without the only cluster that has a level must lose that level's column.
            level, owner = np.unique([codes, cluster], axis=1)
            inexact += owner[np.bincount(level)[level] == 1].tolist()
        if self.terms.lacks_a_level(rows, np.arange(len(rows))):
            inexact = cluster.tolist()
        learner = Relearning(LeastSquares(self.penalty), self.terms)

        def refit(others: Rows) -> PointModel:
            return runner.fit_once(partial(learner.fit, others), "The fit without a cluster")

        return LeaveClusterOut(
            self.solve(runner, rows), cluster, np.unique(inexact).astype(int), refit
        )

    def add_row(self, rows: Rows, runner: FitRunner) -> AddedRow:
        return AddedRow(self.designs(rows, runner), self.rare_levels)

    def leave_two_out(self, rows: Rows, runner: FitRunner) -> LeaveTwoOut:
        def refits(ids: Array) -> Iterator[Solution]:
            plan_factorisations(len(ids), rows, runner)
            return (self.solve(runner, rows[np.arange(len(rows)) != i]) for i in ids)

        form = LeaveTwoOut(self.solve(runner, rows), refits)
        rerun = partial(LeaveOneOutOnDemand, runner=runner)
        form.reruns = self._without_each_outlier(form.fit, runner, rerun)
        return form

    def add_own_row(self, rows: Rows, runner: FitRunner) -> AddedOwnRow:
        form = AddedOwnRow(self.solve(runner, rows), self.rare_levels)
        rerun = partial(AddedRow, rare_levels=self.rare_levels)
        form.reruns = self._without_each_outlier(form.fit, runner, rerun)
        return form

    def _without_each_outlier(
        self, fit: Solution, runner: FitRunner, form: Callable[[Designs], object]
    ) -> dict[int, object]:
        """They keep the knots, levels and medians of all the rows, as the other own rows do."""
        others = {i: fit.rows[np.arange(len(fit.rows)) != i] for i in fit.outliers}
        return {i: form(self.designs(rows, runner, Terms())) for i, rows in others.items()}

    def add_row_is_quick(self, rows: Rows) -> bool:
        terms, (n, p) = self.terms, rows.X.shape
        if rows.weight is not None:  # new rows would need weights too
            return False
        if not terms.has_classes and n >= MANY_ROWS:
            return False
        moving_medians = len(terms.first.fills) - len(free_fills(terms))
        return moving_medians <= 3 or n * p**2 <= MANY_OPERATIONS

    def samples(self, rows: Rows) -> SampleFitter | None:
        if found := LevelReweighting.of(rows, self.penalty, self.terms):
            return found
        # With so many levels nearly every sample lacks one, and a real refit absorbs them.
        if Dummies.of(rows, MANY_LEVELS):
            return None
        return Reweighting(rows, self.penalty, self.terms)

    def normal_theory(self, rows: Rows, runner: FitRunner) -> NormalErrors:
        return NormalErrors(self.designs(rows, runner))
