"""The ways to combine the resample fits that omit a row."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from pdconformal.core.bands import Band, Tail
from pdconformal.core.rows import Array, Rows, blocks
from pdconformal.methods.engines.calibration import Calibration
from pdconformal.methods.engines.held_out import HeldOut, HeldOutFit
from pdconformal.methods.engines.out_of_bag_pairs import OutOfBagPairs, PairPredictions
from pdconformal.methods.engines.problem import Problem
from pdconformal.models.least_squares.factorisation import row_norms
from pdconformal.models.linear import LinearModel, LinearModels
from pdconformal.models.solver import HeldOutPredictions
from pdconformal.scores.residual import PointBand, PointLearner
from pdconformal.sets.base import Sets, StackedSets
from pdconformal.sets.candidates import FoldSets, MatrixSets
from pdconformal.sets.jackknife import JackknifePlusSets
from pdconformal.sets.pool import Pool


class OutOfBag(Calibration):
    """Medians over the fits that omit a row. NaN stands for a row that none omits."""

    unbounded = "too few resamples omit each row. Use more resamples, or more trees in a forest"

    def __init__(self, problem: Problem, fits: Sequence[HeldOutFit]) -> None:
        self.problem, self.fits = problem, fits
        self.pool = Pool.of_all(problem.rows, problem.tails)
        self.width, self.pairs = len(problem) + len(fits), len(problem)
        self.omits = np.zeros((len(fits), len(problem)), bool)
        for b, fit in enumerate(fits):
            self.omits[b, fit.held] = True

    def cost(self, new: Rows) -> tuple[int, int]:
        return 0, self.pairs * len(new)

    def aggregate(self, values: Array, chosen: Array) -> Array:
        """Combine each column of `values` over the fits that each column of `chosen` marks."""
        result = np.full((values.shape[1], chosen.shape[1]), np.nan)
        values = np.ascontiguousarray(values.T)
        for j in np.flatnonzero(chosen.any(axis=0)):
            ordered = np.sort(values[:, chosen[:, j]], axis=1)
            count = ordered.shape[1]
            result[:, j] = (ordered[:, (count - 1) // 2] + ordered[:, count // 2]) / 2
        return result

    def aggregate_each(self, values: Array, chosen: Array) -> Array:
        """Combine each column of `values` over the fits marked in the same column of `chosen`."""
        ordered = np.sort(np.where(chosen, values, np.inf), axis=0)
        count = chosen.sum(axis=0)
        if not count.any():
            return np.full(len(count), np.nan)
        middle = np.take_along_axis(ordered, np.array([(count - 1) // 2, count // 2]), axis=0)
        return np.where(count > 0, middle.mean(axis=0), np.nan)

    def aggregate_pairs(self, values: Array, rows: Array) -> Array:
        """Combine each column j of `values` over the fits that omit j and also each of `rows`."""
        omits = self.omits
        return np.array([self.aggregate_each(values[b], omits[b]) for b in omits[:, rows].T])

    def aggregate_own(self, values: Array, rows: Array) -> Array:
        """Combine each of `rows`' own columns over the fits that omit it and also each row j."""
        omits = self.omits
        own = [(values[omits[:, i], i, None], omits[omits[:, i]]) for i in rows]
        return np.array([self.aggregate_each(column, chosen) for column, chosen in own])

    def members(self, new: Rows) -> Band:
        return self.problem.bands([fit.model for fit in self.fits], new)

    def held(self, run: slice) -> Band:
        """Each fit's band at a run of training rows; zero at those that it saw."""
        omits = self.omits[:, run]
        spans = [
            (f.band, slice(*np.searchsorted(f.held, [run.start, run.stop]))) for f in self.fits
        ]

        def spread(parts: list[Array]) -> Array:
            values = np.zeros(omits.shape)
            values[omits] = np.concatenate(parts)
            return values

        parts = [band.take(span) for band, span in spans if len(band.pred)]
        return Band.combine(spread, parts or [Band.around(np.empty(0))])

    @cached_property
    def out_of_bag(self) -> Band:
        """mu_-i(x_i)."""
        return self._aggregate_held()

    def _aggregate_held(self) -> Band:
        def part(run: slice) -> Band:
            return self.held(run).map(
                lambda values: self.aggregate_each(values, self.omits[:, run])
            )

        runs = blocks(len(self.problem), len(self.fits), cells=2**22)
        return Band.combine(np.concatenate, [part(run) for run in runs])

    def scores(self, tail: Tail) -> Array:
        return self.out_of_bag.score(self.problem.rows.y, tail)

    def point(self, members: Band) -> Array:
        every = np.ones((len(self.fits), 1), bool)
        return members.map(lambda values: self.aggregate(values, every)[:, 0]).pred

    def at(self, new: Rows) -> Sets:
        members = self.members(new)
        band = members.map(lambda values: self.aggregate(values, self.omits))
        return MatrixSets(self.pool, new, self.point(members), band, self.scores)

    def prediction_shifts(self, new: Rows) -> Array:
        members = self.members(new)
        scored = self.omits[:, self.omits.any(axis=0)]
        return self.aggregate(members.pred, scored) - self.point(members)[:, None]

    def own_rows(self) -> Calibration:
        return _OutOfBagOwnRows(self)


class _OutOfBagOwnRows(Calibration):
    """Row i against each other row j, by the fits that omit both."""

    def __init__(self, bag: OutOfBag) -> None:
        self.bag, self.problem, self.unbounded = bag, bag.problem, bag.unbounded
        self.pool = replace(bag.pool, own=True)
        self.width, self.held = 4 * len(bag.problem), bag.held(slice(0, len(bag.problem)))

    def cost(self, new: Rows) -> tuple[int, int]:
        return 0, len(self.problem) * len(new)

    def at(self, new: Rows) -> Sets:
        bag, i, y = self.bag, new.id, self.problem.rows.y
        at_others = self.held.map(lambda values: bag.aggregate_pairs(values, i))
        at_own = self.held.map(lambda values: bag.aggregate_own(values, i))
        pred = bag.out_of_bag.pred[i]
        return MatrixSets(self.pool, new, pred, at_own, lambda tail: at_others.score(y, tail))


class MeanOutOfBag(OutOfBag):
    """Means, which are matrix products."""

    def __init__(self, problem: Problem, fits: Sequence[HeldOutFit]) -> None:
        super().__init__(problem, fits)
        self.of_points = isinstance(problem.learner, PointLearner) and bool(fits)
        if self.of_points:
            self.width, self.pairs = len(fits), len(problem)
            if self.linear:
                self.width, self.pairs = problem.rows.X.shape[1] + 1, 0

    def aggregate(self, values: Array, chosen: Array) -> Array:
        return _ratio(values.T @ chosen.astype(float), chosen.sum(axis=0))

    def aggregate_each(self, values: Array, chosen: Array) -> Array:
        return _ratio((values * chosen).sum(axis=0), chosen.sum(axis=0))

    def _aggregate_held(self) -> Band:
        if not self.of_points:
            return super()._aggregate_held()
        total = np.zeros(len(self.problem))
        for fit in self.fits:
            total[fit.held] += fit.band.pred
        return Band.around(_ratio(total, self.omits.sum(axis=0)))

    def aggregate_pairs(self, values: Array, rows: Array) -> Array:
        return _ratio(self.omits[:, rows].T.astype(float) @ values, self._together(rows))

    def aggregate_own(self, values: Array, rows: Array) -> Array:
        return _ratio(values[:, rows].T @ self._weights, self._together(rows))

    @cached_property
    def _weights(self) -> Array:
        return self.omits.astype(float)

    def _together(self, rows: Array) -> Array:
        return self._weights[:, rows].T @ self._weights

    @cached_property
    def linear(self) -> LinearModels | None:
        models = [fit.model.mu for fit in self.fits if isinstance(fit.model, PointBand)]
        linear = [model for model in models if isinstance(model, LinearModel)]
        return LinearModels(linear) if len(linear) == len(self.fits) else None

    @cached_property
    def fit_weights(self) -> Array:
        """Each row's weights on the fits, less equal weights, along the axes."""
        axes = self.linear.axes if self.linear else None
        parts = []
        for run in blocks(len(self.problem), len(self.fits)):
            omits = self.omits[:, run]
            mix = omits / np.maximum(omits.sum(axis=0), 1)
            mix -= 1 / len(self.fits)
            parts.append(np.ascontiguousarray(mix.T) if axes is None else mix.T @ axes)
        return np.concatenate(parts)

    def at(self, new: Rows) -> Sets:
        if not self.of_points:
            return super().at(new)
        return JackknifePlusSets(self.pool, new, _MeanPredictions(self, new))

    def own_rows(self) -> Calibration:
        if self.of_points and self.pool.cluster_masses is None:
            return _MeanOwnRows(self)
        return super().own_rows()


class _MeanOwnRows(Calibration):
    def __init__(self, bag: MeanOutOfBag) -> None:
        self.problem, self.unbounded, n = bag.problem, bag.unbounded, len(bag.problem)
        self.pool, self.width = replace(bag.pool, own=True), 1 + n // 8
        held, y = bag.held(slice(0, n)).pred, self.problem.rows.y
        self.pairs = OutOfBagPairs(bag.omits.T, held.T, bag.out_of_bag.pred, y)

    def cost(self, new: Rows) -> tuple[int, int]:
        return 0, len(self.problem) * len(new)

    def at(self, new: Rows) -> Sets:
        return JackknifePlusSets(self.pool, new, PairPredictions(self.pairs, new.id))


def _ratio(total: Array, count: Array) -> Array:
    return total / np.where(count > 0, count, np.nan)


class _MeanPredictions(HeldOutPredictions):
    """mu_-i(x) - mu(x) is the dot product of the fits' deviations at x and row i's weights."""

    def __init__(self, bag: MeanOutOfBag, new: Rows) -> None:
        if bag.linear:
            self.pred, self.Z = bag.linear.mean(new), bag.linear.deviations(new)
        else:
            members = bag.members(new).pred
            self.pred = members.mean(axis=0)
            self.Z = np.ascontiguousarray((members - self.pred).T)
        self.weights, self.residuals = bag.fit_weights, bag.problem.rows.y - bag.out_of_bag.pred
        self.reach, self.depth = row_norms(self.Z), self.Z.shape[1]

    def residuals_and_shifts(self, rows: Array, cols: Array) -> tuple[Array, Array]:
        weights = self.weights if len(cols) == len(self.weights) else self.weights[cols]
        return self.residuals[cols], self.Z[rows] @ weights.T

    def bracket(self, reach: float, cols: Array) -> tuple[Array, Array]:
        return self.residuals[cols], reach * np.linalg.norm(self.weights[cols], axis=1)


class Pooled(MeanOutOfBag):
    """No combining: every pair of a fit and a row that it omits is a candidate."""

    def __init__(self, problem: Problem, fits: Sequence[HeldOutFit]) -> None:
        super().__init__(problem, fits)
        self.all_pairs = HeldOut(problem, fits)
        self.pool, self.width, self.pairs = self.all_pairs.pool, self.all_pairs.width, 0

    def scores(self, tail: Tail) -> Array:
        return self.all_pairs.scores(tail)

    def at(self, new: Rows) -> Sets:
        return self.all_pairs.at(new)

    def own_rows(self) -> Calibration:
        return _PooledOwnRows(self)


class _PooledOwnRows(Calibration):
    def __init__(self, bag: Pooled) -> None:
        self.bag, self.problem, self.pool = bag, bag.problem, bag.pool
        self.width, self.held = len(bag.pool.source), bag.held(slice(0, len(bag.problem)))

    def cost(self, new: Rows) -> tuple[int, int]:
        return 0, self.width * len(new)

    def at(self, new: Rows) -> Sets:
        return StackedSets([(np.array([r]), self._row(new[r : r + 1])) for r in range(len(new))])

    def _row(self, row: Rows) -> Sets:
        pairs, i = self.bag.all_pairs, row.id
        unit = self.problem.splitter.leave_one_out()
        keep = np.flatnonzero(self.bag.omits[pairs.fit_of, i] & (unit[self.pool.source] != unit[i]))
        return FoldSets(
            replace(self.pool, source=self.pool.source[keep]),
            row,
            self.bag.out_of_bag.pred[i],
            self.held.take((slice(None), i)),
            pairs.fit_of[keep],
            lambda tail: pairs.scores(tail)[keep],
        )
