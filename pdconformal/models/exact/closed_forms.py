"""The closed forms of `models/solver.py`, for any exact model.

Refits that learn the same knots, levels and medians share one solved design. For the training
rows themselves these are learned once, from the predictors of all rows, which treats them alike.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from pdconformal.core.rows import Array, Layout, Learner, Rows, chunks_of, members
from pdconformal.core.runner import FitRunner
from pdconformal.core.terms import Encoder, FixedTerms, Relearning, Terms
from pdconformal.models.exact.base import (
    ColumnScales,
    ExactFit,
    ExactModel,
    HeldOutFits,
    Scaling,
    typical_deviation,
)
from pdconformal.models.solver import (
    AddedRowPaths,
    Answer,
    ClosedForm,
    HeldOutPredictions,
    LeaveOneOutFits,
    PointModel,
)

T = TypeVar("T")


class _Matrices(HeldOutPredictions):
    def __init__(self, pred: Array, residuals: Array, predictions: Array) -> None:
        self.pred, self.radius = pred, np.full(len(pred), np.inf)
        self.residuals, self.predictions = residuals, predictions

    def residuals_and_shifts(self, rows: Array, cols: Array) -> tuple[Array, Array]:
        residuals = self.residuals if self.residuals.ndim == 1 else self.residuals[rows]
        return residuals.take(cols, axis=-1), self.predictions[rows].take(cols, axis=1) - self.pred[
            rows, None
        ]


class _HeldOutDesign(NamedTuple):
    ids: Array
    encoder: Encoder
    fits: HeldOutFits


def _held_out_design(algorithm: Algorithm, rows: Rows, label: int, ids: Array) -> _HeldOutDesign:
    encoder = algorithm.terms.learn(rows, None if label < 0 else np.arange(len(rows)) != ids[0])
    return _HeldOutDesign(ids, encoder, algorithm.solve(encoder(rows)).held_out(ids))


class ExactLeaveOneOut(LeaveOneOutFits):
    def __init__(self, algorithm: Algorithm, rows: Rows, runner: FitRunner) -> None:
        self.model = algorithm.real_fit(rows, runner)
        self.width, self.pairs = 3 * len(rows), len(rows)
        labels = algorithm.terms.shared_designs(rows)
        assert labels is not None
        # Smallest first, since the runner judges the memory of all from the first.
        designs = sorted(members(labels), key=lambda found: len(found[1]))
        # One design is the fit to all rows again, and is not counted twice.
        run = runner.predict if len(designs) == 1 else runner.fit
        self.designs = run(
            lambda k: _held_out_design(algorithm, rows, *designs[k]),
            len(designs),
            lambda _: "The fit without a row",
        )
        self.residuals = np.empty(len(rows))
        for ids, _, fits in self.designs:
            self.residuals[ids] = fits.residuals

    def at(self, new: Rows) -> HeldOutPredictions:
        predictions = np.empty((len(self.residuals), len(new)))
        for ids, encoder, fits in self.designs:
            rows = encoder(new)
            predictions[ids] = rows.plus_offset(fits.predict(predictors(rows)).T)
        return _Matrices(self.model(new), self.residuals, predictions.T)


class ExactAddedRow(ClosedForm[AddedRowPaths]):
    def __init__(self, algorithm: Algorithm, rows: Rows, runner: FitRunner) -> None:
        self.algorithm, self.rows, self.runner = algorithm, rows, runner
        self.model, self.pairs = algorithm.real_fit(rows, runner), len(rows)
        self.width = algorithm.model.path_width(*rows.X.shape)
        self.unbounded = (
            "the model can follow a new row so closely that even a wild response does not look "
            f"strange. Use jackknife_plus, or {algorithm.model.remedy}"
        )
        self.relearns = algorithm.model.relearns(algorithm.scaling(rows.layout))
        self._latest: tuple[Encoder, ExactFit] | None = None

    def _alone(self, new: Rows) -> Array:
        """The new rows that need a design of their own, because of the scaling."""
        terms = self.algorithm.terms
        alone = np.full(len(new), not self.relearns)
        for is_missing in new.newly_missing.values() if terms.standardised else ():
            alone |= is_missing  # scale(x) learns nothing from a missing value
        return alone

    def _by_design(self, new: Rows) -> list[Array]:
        """New rows that teach the terms the same thing when each is added."""
        terms, each = self.algorithm.terms, np.arange(len(new))
        labels = terms.shared_designs(self.rows, new)
        labels = each if labels is None else np.where(self._alone(new), -2 - each, labels)
        return [which for _, which in members(labels)]

    def runs(self, new: Rows) -> list[Array]:
        return [run for which in self._by_design(new) for run in chunks_of(which, self.width)]

    def refits(self, new: Rows) -> int:
        return max(len(self._by_design(new)) - 1, 0)

    def at(self, new: Rows) -> AddedRowPaths:
        alone, algorithm = self._alone(new)[0], self.algorithm
        if alone:  # the formula then learns its own scale(x)
            algorithm = replace(algorithm, terms=algorithm.formula)
        encoder = algorithm.terms.learn(self.rows + new[:1], min_count=2)
        added = encoder(new)
        X = predictors(added)
        if alone:
            rows = encoder(self.rows)
            solve = partial(algorithm.solve_scaled_by, rows, np.vstack([predictors(rows), X]))
            fit, standardise = self.runner.fit_once(solve, "The fit with a new row added")
            X = standardise(X)
        else:
            fit = self._shared_fit(encoder)
        return AddedRowPaths(self.model(new), fit.paths_of_new_rows(X).shifted(added.offset))

    def _shared_fit(self, encoder: Encoder) -> ExactFit:
        """Runs of one design come together, and most calls have one design: keep the latest."""
        latest = self._latest
        if latest is not None:
            unused = {k: latest[0].fills[k] for k in self.algorithm.terms.complete_columns}
            if encoder.refilled(unused).same_as(latest[0]):
                return latest[1]
        run = self.runner.predict if latest is None else self.runner.fit
        solve = partial(self.algorithm.solve, encoder(self.rows))
        (fit,) = run(lambda _: solve(), 1, lambda _: "The fit with a new row added")
        self._latest = (encoder, fit)
        return fit


class _OwnRows(ClosedForm[Answer]):
    """One design for all the training rows, in which a level that one row has is the average."""

    def __init__(self, algorithm: Algorithm, rows: Rows, runner: FitRunner) -> None:
        self.rows, self.pairs = algorithm.own_terms(rows).learn(rows)(rows), len(rows)
        self.width = algorithm.model.path_width(*rows.X.shape)
        self.inaccurate = _wild(rows.target)
        self.fit = _solved(runner, lambda: self._solve(algorithm))
        held_out = _solved(runner, lambda: self.fit.held_out(np.arange(len(rows))))
        self.pred = rows.y - held_out.residuals

    def _solve(self, algorithm: Algorithm) -> ExactFit:
        if algorithm.model.relearns(algorithm.scaling(self.rows.layout)):
            return algorithm.solve(self.rows)
        return algorithm.solve_scaled_by(self.rows, predictors(self.rows))[0]


class ExactAddedOwnRow(_OwnRows[AddedRowPaths]):
    """Row i added to the other n - 1. The n rows together are then the same for every i."""

    def at(self, new: Rows) -> AddedRowPaths:
        paths = self.fit.paths_of_own_rows(new.id)
        return AddedRowPaths(self.pred[new.id], paths.shifted(self.rows[new.id].offset))


class ExactLeaveTwoOut(_OwnRows[HeldOutPredictions]):
    def at(self, new: Rows) -> HeldOutPredictions:
        predictions, residuals = self.fit.held_out_pairs(new.id)
        predictions = self.rows[new.id].plus_offset(predictions.T).T
        return _Matrices(self.pred[new.id], residuals, predictions)


def _solved(runner: FitRunner, job: Callable[[], T]) -> T:
    """Run a job that is not counted as a fit, with its errors named."""
    return runner.predict(lambda _: job(), 1, lambda _: "The exact solver")[0]


def _wild(y: Array) -> list[int]:
    """The few responses so far out that to take one out by formula would lose digits."""
    deviations = np.abs(y - np.median(y))
    largest = np.argsort(deviations)[-3:]
    return largest[deviations[largest] > 1e5 * typical_deviation(y)].tolist()


# A formula's terms, a scaler and an exact model together: the algorithm that is conformalized.


def predictors(rows: Rows) -> Array:
    """The columns that an estimator is given."""
    return np.array(rows.X[:, _first_predictor(rows.layout) :], order="C")


def _first_predictor(layout: Layout) -> int:
    """Estimators add their own intercept, but cannot do without a column."""
    return int(layout.intercept and len(layout.names) > 1)


@dataclass(frozen=True, eq=False)
class Algorithm:
    estimator: Learner[Array]
    model: ExactModel
    scaler: Any  # the StandardScaler before the model, or None
    formula: Terms
    terms: Terms  # the same, with scale(x) left for the solver to learn again

    @classmethod
    def of(
        cls, estimator: Learner[Array], model: ExactModel, scaler: Any, formula: Terms, rows: Rows
    ) -> Algorithm:
        terms = formula.with_fixed_standardising()
        X = rows.X[:, _ddofs(rows.layout, terms) >= 0]
        # A refit in which such a column is constant leaves it in units that only the formula knows.
        if ((np.median(X, axis=0) != X).sum(axis=0) <= 2).any():
            terms = formula
        return cls(estimator, model, scaler, formula, terms)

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
        learner = Relearning(self.estimator, self.formula)
        return runner.fit_once(partial(learner.fit, rows), "The fit to all rows")


def _ddofs(layout: Layout, terms: Terms) -> Array:
    """The ddof of each column that scale(x) standardises, and -1 for the others."""
    ddof = np.full(len(layout.names), -1)
    for term, columns in layout.runs():
        if len(term) == 1:
            ddof[columns] = terms.standardised.get(term[0].name, -1)
    return ddof
