"""The ways to combine the resample fits that omit a row."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from pdconformal.core.rows import Array, Band, Rows, Tail, blocks
from pdconformal.methods.engines.held_out import Fitted, HeldOut
from pdconformal.methods.problem import Calibration, Problem
from pdconformal.models.base import LinearModel
from pdconformal.sets.bands import FoldEnds, PairEnds
from pdconformal.sets.base import Sets, Stacked
from pdconformal.sets.ends import Pool
from pdconformal.sets.pruned import PrunedEnds


class OutOfBag(Calibration):
    """Medians over the fits that omit a row. NaN stands for a row that none omits."""

    unbounded = "too few resamples omit each row. Use more resamples, or more trees in a forest"

    def __init__(self, problem: Problem, fits: Sequence[Fitted]) -> None:
        self.problem, self.fits = problem, fits
        self.pool = Pool.of_all(problem.rows, problem.tails)
        self.width, self.pairs = len(problem) + len(fits), len(problem)
        self.omits = np.zeros((len(fits), len(problem)), bool)
        for b, fit in enumerate(fits):
            self.omits[b, fit.held] = True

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
        return self.problem.predict([fit.model for fit in self.fits], new)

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

        def part(run: slice) -> Band:
            return self.held(run).map(
                lambda values: self.aggregate_each(values, self.omits[:, run])
            )

        runs = blocks(len(self.problem), len(self.fits), cells=2**22)
        return Band.combine(np.concatenate, [part(run) for run in runs])

    def scores(self, tail: Tail) -> Array:
        return self.out_of_bag.score(self.problem.rows.y, tail)

    def point(self, members: Band) -> Array:
        return self.aggregate(members.pred, np.ones((len(self.fits), 1), bool))[:, 0]

    def at(self, new: Rows) -> Sets:
        members = self.members(new)
        band = members.map(lambda values: self.aggregate(values, self.omits))
        return PairEnds(self.pool, new, self.point(members), band, self.scores)

    def strays(self, new: Rows) -> Array:
        members = self.members(new)
        scored = self.omits[:, self.omits.any(axis=0)]
        return self.aggregate(members.pred, scored) - self.point(members)[:, None]

    def own(self) -> Calibration:
        return _Own(self)


class _Own(Calibration):
    """Row i against each other row j, by the fits that omit both."""

    def __init__(self, bag: OutOfBag) -> None:
        self.bag, self.problem, self.unbounded = bag, bag.problem, bag.unbounded
        self.pool = replace(bag.pool, own=True)
        self.width, self.pairs = 4 * len(bag.problem), len(bag.problem)
        self.held = bag.held(slice(0, len(bag.problem)))

    def at(self, new: Rows) -> Sets:
        bag, i, y = self.bag, new.id, self.problem.rows.y
        at_others = self.held.map(lambda values: bag.aggregate_pairs(values, i))
        at_own = self.held.map(lambda values: bag.aggregate_own(values, i))
        pred = bag.out_of_bag.pred[i]
        return PairEnds(self.pool, new, pred, at_own, lambda tail: at_others.score(y, tail))


class MeanOutOfBag(OutOfBag):
    """Means, which are matrix products."""

    def __init__(self, problem: Problem, fits: Sequence[Fitted]) -> None:
        super().__init__(problem, fits)
        if problem.point is not None and fits:
            self.width, self.pairs = len(fits), len(problem)
            if self.linear:
                self.width, self.pairs = problem.rows.X.shape[1] + 1, 0

    def aggregate(self, values: Array, chosen: Array) -> Array:
        return _ratio(values.T @ chosen.astype(float), chosen.sum(axis=0))

    def aggregate_each(self, values: Array, chosen: Array) -> Array:
        return _ratio((values * chosen).sum(axis=0), chosen.sum(axis=0))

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
    def linear(self) -> _Linear | None:
        models = [getattr(fit.model, "mu", None) for fit in self.fits]
        linear = [model for model in models if isinstance(model, LinearModel)]
        return _Linear(linear) if len(linear) == len(models) else None

    @cached_property
    def mixes(self) -> Array:
        """Each row's weights on the fits, less equal weights, along the axes."""
        parts = []
        for run in blocks(len(self.problem), len(self.fits), cells=2**20):
            omits = self.omits[:, run].T
            mix = omits / np.maximum(omits.sum(axis=1, keepdims=True), 1) - 1 / len(self.fits)
            parts.append(mix @ self.linear.axes if self.linear else mix)
        return np.concatenate(parts)

    def at(self, new: Rows) -> Sets:
        if self.problem.point is None or not self.fits:
            return super().at(new)
        return _MeanEnds(self, new)


def _ratio(total: Array, count: Array) -> Array:
    return total / np.where(count > 0, count, np.nan)


class _Linear:
    """Linear fits can differ from their mean along only a few axes: one for each coefficient."""

    def __init__(self, models: list[LinearModel]) -> None:
        centre = np.median([model.centre for model in models], axis=0)
        levels = [m.level + (centre - m.centre) @ m.coefficients for m in models]
        table = np.column_stack([levels, [model.coefficients for model in models]])
        mean = table.mean(axis=0)
        self.mean = LinearModel(centre, mean[0], mean[1:])
        self.axes, self.along = np.linalg.qr(table - mean)

    def deviations(self, new: Rows) -> Array:
        return self.along[:, 0] + (new.X - self.mean.centre) @ self.along[:, 1:].T


class _MeanEnds(PrunedEnds):
    """mu_-i(x) - mu(x) is the dot product of the fits' deviations at x and row i's mix."""

    def __init__(self, bag: MeanOutOfBag, new: Rows) -> None:
        if bag.linear:
            pred, self.Z = bag.linear.mean(new), bag.linear.deviations(new)
        else:
            members = bag.members(new).pred
            pred = members.mean(axis=0)
            self.Z = np.ascontiguousarray((members - pred).T)
        super().__init__(bag.pool, new, pred)
        self.mixes = bag.mixes
        self.reach = np.linalg.norm(self.Z, axis=1)
        self.scores = {tail: np.fmin(bag.scores(tail), np.inf) for tail in bag.pool.tails}

    def candidates(self, tail: Tail, rows: Array, cols: Array) -> Array:
        mixes = self.mixes if len(cols) == len(self.mixes) else self.mixes[cols]
        return self.scores[tail][cols] + (tail.sign * self.Z[rows]) @ mixes.T

    def bracket(self, tail: Tail, reach: float, cols: Array) -> tuple[Array, Array]:
        slack = reach * np.linalg.norm(self.mixes[cols], axis=1)
        return self.scores[tail][cols] - slack, self.scores[tail][cols] + slack


class Pooled(MeanOutOfBag):
    """No combining: every pair of a fit and a row that it omits is a candidate."""

    def __init__(self, problem: Problem, fits: Sequence[Fitted]) -> None:
        super().__init__(problem, fits)
        self.all_pairs = HeldOut(problem, fits)
        self.pool, self.width, self.pairs = self.all_pairs.pool, self.all_pairs.width, 0

    def scores(self, tail: Tail) -> Array:
        return self.all_pairs.scores(tail)

    def at(self, new: Rows) -> Sets:
        return self.all_pairs.at(new)

    def own(self) -> Calibration:
        return _PooledOwn(self)


class _PooledOwn(Calibration):
    def __init__(self, bag: Pooled) -> None:
        self.bag, self.problem, self.pool = bag, bag.problem, bag.pool
        self.width = self.pairs = len(bag.pool.source)
        self.held = bag.held(slice(0, len(bag.problem)))

    def at(self, new: Rows) -> Sets:
        return Stacked([(np.array([r]), self._row(new[r : r + 1])) for r in range(len(new))])

    def _row(self, row: Rows) -> Sets:
        pairs, i = self.bag.all_pairs, row.id
        keep = np.flatnonzero(self.bag.omits[pairs.fit_of, i] & (self.pool.source != i))
        return FoldEnds(
            replace(self.pool, source=self.pool.source[keep]),
            row,
            self.bag.out_of_bag.pred[i],
            self.held.take((slice(None), i)),
            pairs.fit_of[keep],
            lambda tail: pairs.scores(tail)[keep],
        )
