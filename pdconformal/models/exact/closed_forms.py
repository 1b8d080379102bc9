"""The closed forms of `models/solver.py`, for any exact model.

Refits that learn the same knots, levels and medians share one solved design. For the training
rows themselves these are learned once, from the predictors of all rows, which treats them alike.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import ClassVar, NamedTuple, TypeVar

import numpy as np

from pdconformal.core.progress import Progress
from pdconformal.core.rows import Array, Rows, chunks_of, combinations, members
from pdconformal.core.runner import FitRunner
from pdconformal.core.terms import Encoder
from pdconformal.models.exact.algorithm import Algorithm, predictors
from pdconformal.models.exact.base import ExactFit, HeldOutFits, typical_deviation
from pdconformal.models.paths import ResidualPaths
from pdconformal.models.solver import (
    AddedRowPaths,
    Answer,
    ClosedForm,
    HeldOutPredictions,
    LeaveOneOutFits,
)

T = TypeVar("T")


class _Matrices(HeldOutPredictions):
    def __init__(self, pred: Array, residuals: Array, predictions: Array) -> None:
        self.pred, self.reach = pred, np.full(len(pred), np.inf)
        self.residuals, self.predictions = residuals, predictions

    def residuals_and_shifts(self, rows: Array, cols: Array) -> tuple[Array, Array]:
        residuals = self.residuals if self.residuals.ndim == 1 else self.residuals[rows]
        shifts = self.predictions[rows]
        if len(cols) < shifts.shape[1]:
            residuals, shifts = residuals.take(cols, axis=-1), shifts.take(cols, axis=1)
        shifts -= self.pred[rows, None]
        return residuals, shifts


class _HeldOutDesign(NamedTuple):
    ids: Array
    encoder: Encoder
    fits: HeldOutFits


def _held_out_design(
    algorithm: Algorithm, rows: Rows, label: int, ids: Array, progress: Progress
) -> _HeldOutDesign:
    encoder = algorithm.terms.learn(rows, None if label < 0 else np.arange(len(rows)) != ids[0])
    return _HeldOutDesign(ids, encoder, algorithm.solve(encoder(rows)).held_out(ids, progress))


class ExactLeaveOneOut(LeaveOneOutFits):
    def __init__(self, algorithm: Algorithm, rows: Rows, runner: FitRunner) -> None:
        self.rows, self.terms, self.model = rows, algorithm.terms, algorithm.real_fit(rows, runner)
        self.width, self.pairs = 3 * len(rows), len(rows)
        labels = algorithm.held_out_designs(rows)
        assert labels is not None
        # Smallest first, since the runner judges the memory of all from the first.
        designs = sorted(members(labels), key=lambda found: len(found[1]))
        job = partial(_held_out_design, algorithm, rows)
        if len(designs) == 1:  # this is the fit to all rows again, and is not counted twice
            self.designs = [_with_progress(runner, partial(job, *designs[0]))]
        else:
            self.designs = runner.fit(
                lambda k: job(*designs[k], Progress(False)),
                len(designs),
                lambda _: "The fit without a row",
            )
        self._residuals = np.empty(len(rows))
        for ids, _, fits in self.designs:
            self._residuals[ids] = fits.residuals

    @property
    def residuals(self) -> Array:
        return self._residuals

    def at(self, new: Rows) -> HeldOutPredictions:
        predictions = np.empty((len(new), len(self.rows)))
        for which, fills, labels in self._fills(new):
            some = new[which]
            for ids, encoder, fits in self.designs:
                for _, alike in members(labels[ids]):
                    i = ids[alike]
                    rows = encoder.refilled({k: v[i[0]] for k, v in fills.items()})(some)
                    found = fits.predict(predictors(rows), alike)
                    if rows.offset is not None:
                        found += rows.offset[:, None]
                    if found.shape == predictions.shape:  # as in most calls; it saves a copy
                        predictions = found
                    else:
                        predictions[np.ix_(which, i)] = found
        return _Matrices(self.model(new), self.residuals, predictions)

    def _fills(self, new: Rows) -> Iterator[tuple[Array, dict, Array]]:
        """Gaps in columns that were complete in training get each held-out fit's own median.

        For each pattern of such gaps: its rows, those medians, and labels for fits that agree.
        """
        gaps = {name: self.terms.gaps(name, new) for name in self.terms.complete_columns}
        gaps = {name: gap for name, gap in gaps.items() if gap.any()}
        medians = {name: self.terms.medians_without(name, self.rows) for name in gaps}
        for _, which in members(combinations(list(gaps.values()), len(new))):
            fills = {name: medians[name] for name, gap in gaps.items() if gap[which[0]]}
            yield which, fills, combinations(list(fills.values()), len(self.rows))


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
        for name in terms.complete_columns if terms.standardised else ():
            alone |= terms.gaps(name, new)  # scale(x) learns nothing from a gap
        return alone

    def _by_design(self, new: Rows) -> list[Array]:
        """New rows that teach the terms the same thing when each is added."""
        terms, each = self.algorithm.terms, np.arange(len(new))
        labels = terms.same_with(self.rows, new, terms.complete_columns)
        labels = each if labels is None else np.where(self._alone(new), -2 - each, labels)
        return [which for _, which in members(labels)]

    def runs(self, new: Rows) -> list[Array]:
        return [run for which in self._by_design(new) for run in chunks_of(which, self.width)]

    def refits(self, new: Rows) -> int:
        return max(len(self._by_design(new)) - 1, 0)

    def at(self, new: Rows) -> AddedRowPaths:
        alone = self._alone(new)[0]
        algorithm = self.algorithm.relearning_all if alone else self.algorithm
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
        return AddedRowPaths(self.model(new), _with_offset(fit.paths_of_new_rows(X), added))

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

    rerun: ClassVar[type]  # the same closed form for new rows

    def __init__(self, algorithm: Algorithm, rows: Rows, runner: FitRunner) -> None:
        encoder, each = algorithm.terms.learn(rows, min_count=2), np.arange(len(rows))
        self.rows, self.pairs = encoder(rows), len(rows)
        self.width = algorithm.model.path_width(*rows.X.shape)
        self.fit = _with_progress(runner, lambda _: self._solve(algorithm))
        self.pred = rows.y - _with_progress(runner, partial(self.fit.held_out, each)).residuals
        fixed = algorithm.always_encoded_by(encoder)
        self.reruns = {i: self.rerun(fixed, rows[each != i], runner) for i in _wild(rows.target)}

    def _solve(self, algorithm: Algorithm) -> ExactFit:
        if algorithm.model.relearns(algorithm.scaling(self.rows.layout)):
            return algorithm.solve(self.rows)
        return algorithm.solve_scaled_by(self.rows, predictors(self.rows))[0]


class ExactAddedOwnRow(_OwnRows[AddedRowPaths]):
    """Row i added to the other n - 1. The n rows together are then the same for every i."""

    rerun = ExactAddedRow

    def at(self, new: Rows) -> AddedRowPaths:
        paths = self.fit.paths_of_own_rows(new.id)
        return AddedRowPaths(self.pred[new.id], _with_offset(paths, self.rows[new.id]))


class ExactLeaveTwoOut(_OwnRows[HeldOutPredictions]):
    rerun = ExactLeaveOneOut

    def at(self, new: Rows) -> HeldOutPredictions:
        predictions, residuals = self.fit.held_out_pairs(new.id)
        if self.rows.offset is not None:
            predictions += self.rows.offset[new.id, None]
        return _Matrices(self.pred[new.id], residuals, predictions)


def _with_progress(runner: FitRunner, job: Callable[[Progress], T]) -> T:
    """Run a job that counts its own steps, and is not counted as a fit."""
    with runner.call() as call:
        return runner.predict(lambda _: job(call.progress), 1, lambda _: "The exact solver")[0]


def _wild(y: Array) -> list[int]:
    """The few responses so far out that to take one out by formula would lose digits."""
    deviations = np.abs(y - np.median(y))
    largest = np.argsort(deviations)[-3:]
    return largest[deviations[largest] > 1e5 * typical_deviation(y)].tolist()


def _with_offset(paths: ResidualPaths, rows: Rows) -> ResidualPaths:
    return paths if rows.offset is None else paths.shifted(rows.offset)
