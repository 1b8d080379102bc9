"""JaB's calibration: each row is scored by the resample fits that omit it, taken together."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from pdconformal.core.bands import Band, LabelBand, Tail
from pdconformal.core.rows import Array, Rows, blocks
from pdconformal.methods.engines.calibration import Calibration, HeldOutBands, Problem
from pdconformal.methods.engines.held_out import HeldOut, HeldOutFit, HeldOutScores
from pdconformal.methods.engines.out_of_bag_own_rows import OutOfBagOwnRows
from pdconformal.models.least_squares.factorisation import row_norms
from pdconformal.models.linear import LinearModel, LinearModels
from pdconformal.scores.residual import PointBand, PointLearner
from pdconformal.sets.base import Sets, StackedSets
from pdconformal.sets.candidates import MatrixSets, PlusSets, ScoresOfTail
from pdconformal.sets.out_of_bag import CombinedFits, OutOfBagSets
from pdconformal.sets.pool import Pool


class OutOfBag(Calibration):
    """Medians over the fits that omit a row. NaN stands for a row that none omits."""

    unbounded = "too few resamples omit each row. Use more resamples, or more trees in a forest"

    def __init__(self, problem: Problem, fits: Sequence[HeldOutFit]) -> None:
        self.problem, self.fits = problem, fits
        self.pool = Pool.of_all(problem.rows, problem.tails)
        self.width, self.pairs = len(problem) + 3 * len(fits), len(problem)
        self.omits = np.zeros((len(fits), len(problem)), bool)
        for b, fit in enumerate(fits):
            self.omits[b].put(fit.held, True)

    def cost(self, new: Rows) -> tuple[int, int]:
        return 0, self.pairs * len(new)

    def aggregate(self, values: Array, chosen: Array) -> Array:
        """Combine each column of `values` over the fits that each column of `chosen` marks."""
        result = np.full((values.shape[1], chosen.shape[1]), np.nan)
        values = np.ascontiguousarray(values.T)
        for j in np.flatnonzero(chosen.any(axis=0)):
            ordered = np.sort(values[:, chosen[:, j]], axis=1)  # far quicker than np.median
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

    def combine_pairs(self, values: Array, omits: Array, others: Array) -> Array:
        """Combine each row's values over the fits that omit both it and each of some other rows.

        All three arguments have a column for each fit.
        """
        pairs = zip(values, omits, strict=True)
        return np.array([self.aggregate_each(row[k, None], others.T[k]) for row, k in pairs])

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
        runs = blocks(len(self.problem), len(self.fits), cells=2**22)
        parts = [
            self.held(r).map(partial(self.aggregate_each, chosen=self.omits[:, r])) for r in runs
        ]
        return Band.combine(np.concatenate, parts)

    @cached_property
    def held_out(self) -> HeldOutScores:
        return HeldOutScores(self.problem.rows, np.arange(len(self.problem)), self.out_of_bag)

    def scores(self, tail: Tail) -> Array:
        return self.held_out(tail)

    def score_range(self, tail: Tail, cols: Array) -> tuple[Array, Array]:
        """For new rows, the scores are known."""
        scores = self.scores(tail)[cols]
        return scores, scores

    def of_all_fits(self, members: Band) -> Band:
        every = np.ones((len(self.fits), 1), bool)
        return members.map(lambda values: self.aggregate(values, every)[:, 0])

    def at(self, new: Rows) -> Sets:
        members = self.members(new)
        centre = self.of_all_fits(members)

        def exactly(rows: Array, cols: Array) -> tuple[Band, ScoresOfTail]:
            some = members.take((slice(None), rows))
            bands = some.map(lambda values: self.aggregate(values, self.omits[:, cols]))
            return bands, lambda tail: self.scores(tail)[cols]

        if isinstance(members, LabelBand) or not self.fits:
            everything = exactly(np.arange(len(new)), self.pool.source)
            return MatrixSets(self.pool, new, centre.pred, *everything)
        furthest = Band.combine(lambda v: np.abs(v[0] - v[1]).max(axis=0), [members, centre])
        fits = CombinedFits(centre, exactly, self.score_range, furthest)
        return OutOfBagSets(self.pool, new, fits)

    def held_out_bands(self) -> HeldOutBands:
        pool = Pool.of_all(self.problem.rows, self.problem.tails)
        return HeldOutBands(pool, self.out_of_bag, lambda new: self.of_all_fits(self.members(new)))

    def prediction_shifts(self, new: Rows) -> Array:
        members = self.members(new)
        scored = self.omits[:, self.omits.any(axis=0)]
        return self.aggregate(members.pred, scored) - self.of_all_fits(members).pred[:, None]

    def own_rows(self) -> Calibration:
        return OutOfBagOwnRows(self)


# JaB's calibration where the fits that omit a row are averaged, by matrix products.


class MeanOutOfBag(OutOfBag):
    def __init__(self, problem: Problem, fits: Sequence[HeldOutFit]) -> None:
        super().__init__(problem, fits)
        self.of_intervals = self.omits.any() and not isinstance(self.out_of_bag, LabelBand)
        self.linear = _linear_models(fits) if self.of_intervals else None
        if self.linear:
            self.width, self.pairs = problem.rows.X.shape[1] + 1, 0
        elif self.of_intervals:
            self.width = len(fits) * (1 if isinstance(problem.learner, PointLearner) else 3)

    def aggregate(self, values: Array, chosen: Array) -> Array:
        return _ratio(values.T @ chosen.astype(float), chosen.sum(axis=0))

    def aggregate_each(self, values: Array, chosen: Array) -> Array:
        return _ratio((values * chosen).sum(axis=0), chosen.sum(axis=0))

    def combine_pairs(self, values: Array, omits: Array, others: Array) -> Array:
        chosen = others.astype(np.float32).T
        together = omits.astype(np.float32) @ chosen
        return _ratio(values @ chosen, together)

    @cached_property
    def _weights(self) -> Array:
        """Each row's weights on the fits, less equal weights. For linear fits, along their axes."""
        parts, axes = [], self.linear.axes if self.linear else None
        for run in blocks(len(self.problem), len(self.fits)):
            omits = self.omits[:, run].T.astype(float)
            parts.append(omits if axes is None else omits @ axes)
        weights = np.concatenate(parts) / np.maximum(self.omits.sum(axis=0), 1)[:, None]
        weights -= 1 / len(self.fits) if axes is None else axes.mean(axis=0)
        return weights

    def at(self, new: Rows) -> Sets:
        """mu_-i(x) is the mean of all fits, plus their deviations from it times i's weights."""
        if not self.of_intervals:
            return super().at(new)
        if self.linear:
            centre, deviations = map(
                Band.around, (self.linear.mean(new), self.linear.deviations(new))
            )
        else:
            members = self.members(new)
            centre = members.map(lambda values: values.mean(axis=0))
            deviations = members.map(lambda v: (v - v.mean(axis=0)).T)

        def exactly(rows: Array, cols: Array) -> tuple[Band, ScoresOfTail]:
            def mean(parts: list[Array]) -> Array:
                return parts[0][rows, None] + parts[1][rows] @ self._weights[cols].T

            return Band.combine(mean, [centre, deviations]), lambda tail: self.scores(tail)[cols]

        # By Cauchy-Schwarz, a dot product is at most the product of the lengths.
        lengths = deviations.map(row_norms), np.linalg.norm(self._weights, axis=1)
        fits = CombinedFits(centre, exactly, self.score_range, *lengths)
        return OutOfBagSets(self.pool, new, fits)


def _linear_models(fits: Sequence[HeldOutFit]) -> LinearModels | None:
    models = [fit.model.mu for fit in fits if isinstance(fit.model, PointBand)]
    linear = [model for model in models if isinstance(model, LinearModel)]
    return LinearModels(linear) if len(linear) == len(fits) else None


def _ratio(total: Array, count: Array) -> Array:
    return total / np.where(count > 0, count, np.nan)


# JaB's fits, pooled instead of combined.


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
        unit = self.problem.units.of_row
        keep = np.flatnonzero(self.bag.omits[pairs.fit_of, i] & (unit[self.pool.source] != unit[i]))
        return PlusSets(
            replace(self.pool, source=self.pool.source[keep]),
            row,
            self.bag.out_of_bag.pred[i],
            self.held.take((slice(None), i)),
            pairs.fit_of[keep],
            lambda tail: pairs.scores(tail)[keep],
        )
