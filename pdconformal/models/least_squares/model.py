"""The default model: least squares, or ridge. It offers every closed form."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core import limits
from pdconformal.core.rows import Array, Rows
from pdconformal.core.runner import FitRunner
from pdconformal.core.terms import FixedTerms, Relearning, Terms
from pdconformal.core.units import Units
from pdconformal.models.base import ModelAdapter
from pdconformal.models.least_squares.added_row import AddedOwnRow, AddedRow
from pdconformal.models.least_squares.factorisation import factorise
from pdconformal.models.least_squares.leave_cluster_out import LeaveClusterOut
from pdconformal.models.least_squares.leave_one_out import leave_one_out
from pdconformal.models.least_squares.leave_two_out import LeaveTwoOut
from pdconformal.models.least_squares.regression import Designs, Regression
from pdconformal.models.least_squares.resamples import sample_fitter
from pdconformal.models.linear import LinearModel, cluster_settings, linear_coefficients
from pdconformal.models.quantile import LinearQuantile
from pdconformal.models.solver import LeaveOneOutFits, PointModel, Shortcuts, Solver

#: From this many rows, a factorisation for each new row is too slow for `method="auto"`.
MANY_ROWS = 3000
#: The same in operations, rows times columns squared, where imputed medians call for it.
MANY_OPERATIONS = 3_000_000


class LeastSquares(ModelAdapter):
    """Least squares, with an optional ridge penalty on all but the intercept."""

    linear = True

    def __init__(self, penalty: float = 0, name: str = "least squares") -> None:
        self.penalty, self.name, self.minimum_norm = penalty, name, not penalty

    def fit(self, rows: Rows) -> LinearModel:
        return Regression(rows, self.penalty).model

    def fit_with_held_out_predictions(self, rows: Rows) -> tuple[PointModel, Array]:
        fit = Regression(rows, self.penalty)
        return fit.model, rows.y - fit.e / np.maximum(1 - fit.h, 0.05)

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
        forms = _ClosedForms(self, terms, rows, rare_levels and not self.penalty)
        samples = partial(sample_fitter, penalty=self.penalty, terms=terms)
        shortcuts = Shortcuts(
            leave_one_out=forms.leave_one_out if terms.knows_shared_designs else None,
            leave_two_out=forms.leave_two_out,
            leave_cluster_out=None if terms.learns else forms.leave_cluster_out,
            add_own_row=forms.add_own_row,
            samples=None if terms.learns else samples,
            ignores_order=True,
        )
        return Solver(
            add_row=forms.add_row,
            normal_theory=None if self.penalty else forms.normal_theory,
            full_is_quick=_full_is_quick(terms, rows),
            samples_are_quick=not terms.learns,
            jackknife_is_solved=terms.knows_shared_designs,
            singly=("jackknife_plus", "full"),
            own_terms=forms.own_terms,
            shortcuts=shortcuts,
        )


def _full_is_quick(terms: Terms, rows: Rows) -> bool:
    n, p = rows.X.shape
    if rows.weight is not None:  # new rows would need weights too
        return False
    if not terms.knows_shared_designs and n >= MANY_ROWS:
        return False
    return terms.n_medians_that_matter <= 3 or n * p**2 <= MANY_OPERATIONS


@dataclass(eq=False)
class _ClosedForms:
    """Makes each closed form when a method asks for it, for all the training rows or some."""

    model: LeastSquares
    terms: Terms
    training: Rows
    rare_levels: bool  # whether full conformal leaves out the rows of leverage 1
    fit: Regression | None = None  # to all the training rows, which new and own rows share

    def solve(self, runner: FitRunner, rows: Rows) -> Regression:
        if rows is self.training and self.fit:
            return self.fit
        job = partial(Regression, rows, self.model.penalty)
        fit = runner.fit_once(job, "The least-squares fit")
        if rows is self.training:
            self.fit = fit
        return fit

    def designs(self, rows: Rows, runner: FitRunner) -> Designs:
        return Designs(rows, self.terms, partial(self.solve, runner))

    def refit(
        self, rows: Rows, runner: FitRunner, unit: Array, left_out: Array
    ) -> list[PointModel]:
        limits.check_factorisations(len(left_out), *rows.X.shape)
        learner, name = (
            Relearning(self.model, self.terms),
            f"The fit without a {Units.of(rows).noun}",
        )
        return runner.fit(
            lambda k: learner.fit(rows[unit != left_out[k]]), len(left_out), lambda _: name
        )

    def own_terms(self, rows: Rows) -> Terms:
        return FixedTerms(self.terms, self.terms.first)

    def leave_one_out(self, rows: Rows, runner: FitRunner) -> LeaveOneOutFits:
        return leave_one_out(self.designs(rows, runner), partial(self.refit, rows, runner))

    def leave_two_out(self, rows: Rows, runner: FitRunner) -> LeaveTwoOut:
        def refits(ids: Array) -> Iterator[Regression]:
            limits.check_factorisations(len(ids), *rows.X.shape)
            return (self.solve(runner, rows[np.arange(len(rows)) != i]) for i in ids)

        return LeaveTwoOut(self.solve(runner, rows), refits)

    def leave_cluster_out(self, rows: Rows, runner: FitRunner) -> LeaveOneOutFits:
        refit = partial(self.refit, rows, runner)
        return LeaveClusterOut(self.designs(rows, runner), Units.of(rows).of_row, refit)

    def add_row(self, rows: Rows, runner: FitRunner) -> AddedRow:
        return AddedRow(self.designs(rows, runner), self.rare_levels)

    def add_own_row(self, rows: Rows, runner: FitRunner) -> AddedOwnRow:
        return AddedOwnRow(self.solve(runner, rows), self.rare_levels)

    def normal_theory(self, rows: Rows, runner: FitRunner) -> NormalErrors:
        return NormalErrors(self.designs(rows, runner))


class NormalErrors:
    """The standard error behind the classical interval: s * sqrt(1 / w + z . z)."""

    def __init__(self, designs: Designs) -> None:
        fit, self.encoder = designs.base, designs.encoder
        self.model: PointModel = designs.model
        self.residuals, self.factors = fit.e, fit.factors
        self.degrees_of_freedom = int(np.count_nonzero(fit.w)) - fit.factors.rank
        self.variance = fit.w @ fit.e**2 / max(1, self.degrees_of_freedom)

    def standard_errors(self, new: Rows) -> Array:
        leverage = (self.factors.whiten(self.encoder(new).X) ** 2).sum(axis=1)
        with np.errstate(divide="ignore", invalid="ignore"):
            noise = 1 / self.factors.relative(new.weight, len(new))
            return np.sqrt(self.variance * (noise + leverage))
