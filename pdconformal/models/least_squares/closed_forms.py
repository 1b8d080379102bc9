"""The parts of the solver for least squares and ridge, each made when a method asks for it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from pdconformal.core import limits
from pdconformal.core.rows import Array, Rows
from pdconformal.core.runner import FitRunner
from pdconformal.core.splitter import renumbered
from pdconformal.core.terms import Relearning, Terms
from pdconformal.models.base import ModelAdapter
from pdconformal.models.least_squares.absorbed import MANY_LEVELS, Dummies
from pdconformal.models.least_squares.added_row import AddedOwnRow, AddedRow
from pdconformal.models.least_squares.designs import Designs, free_fills, plan_factorisations
from pdconformal.models.least_squares.factorisation import is_wide
from pdconformal.models.least_squares.leave_cluster_out import LeaveClusterOut
from pdconformal.models.least_squares.leave_two_out import LeaveTwoOut
from pdconformal.models.least_squares.level_reweighting import LevelReweighting
from pdconformal.models.least_squares.normal_theory import NormalErrors
from pdconformal.models.least_squares.on_demand import LeaveOneOutOnDemand
from pdconformal.models.least_squares.reweighting import Reweighting
from pdconformal.models.least_squares.solution import Solution
from pdconformal.models.solver import LeaveOneOutFits, PointModel, SampleFitter

#: From this many rows, a factorisation for each new row is too slow for `method="auto"`.
MANY_ROWS = 3000
#: The same in operations, rows times columns squared, where imputed medians call for it.
MANY_OPERATIONS = 3_000_000


@dataclass(eq=False)
class ClosedForms:
    regressor: ModelAdapter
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
        designs = self.designs(rows, runner)
        learner, cluster = Relearning(self.regressor, self.terms), renumbered(rows.cluster)

        def refit(clusters: Array) -> list[PointModel]:
            limits.check_factorisations(len(clusters), *rows.X.shape)
            with runner.call() as call, call.progress.part(0.9):
                job = partial(_fit_without, learner, rows, cluster, clusters)
                return runner.fit(job, len(clusters), lambda _: "The fit without a cluster")

        return LeaveClusterOut(designs, cluster, refit)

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
        if not terms.knows_shared_designs and n >= MANY_ROWS:
            return False
        moving_medians = len(terms.first.fills) - len(free_fills(terms))
        return moving_medians <= 3 or n * p**2 <= MANY_OPERATIONS

    def samples(self, rows: Rows) -> SampleFitter | None:
        if is_wide(len(rows), rows.layout):  # real refits are then as quick
            return None
        if found := LevelReweighting.of(rows, self.penalty, self.terms):
            return found
        # With so many levels nearly every sample lacks one, and a real refit absorbs them.
        if Dummies.of(rows, MANY_LEVELS):
            return None
        return Reweighting(rows, self.penalty, self.terms)

    def normal_theory(self, rows: Rows, runner: FitRunner) -> NormalErrors:
        return NormalErrors(self.designs(rows, runner))


def _fit_without(
    learner: Relearning[Array], rows: Rows, cluster: Array, clusters: Array, number: int
) -> PointModel:
    return learner.fit(rows[cluster != clusters[number]])
