"""JaB's calibration: each row is scored by the resample fits that omit it, taken together."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from pdconformal.core.bands import Band, Tail
from pdconformal.core.label_band import LabelBand
from pdconformal.core.rows import Array, Rows, blocks
from pdconformal.methods.engines.calibration import Calibration, HeldOutBands
from pdconformal.methods.engines.held_out import HeldOutFit, HeldOutScores
from pdconformal.methods.engines.out_of_bag_own_rows import OutOfBagOwnRows
from pdconformal.methods.engines.problem import Problem
from pdconformal.sets.base import Sets
from pdconformal.sets.candidates import MatrixSets, ScoresOfTail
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

    def combine_pairs(self, values: Array, omits: Array, others: Array) -> Array:
        """Combine each row's values over the fits that omit both it and each of some other rows.

        All three arguments have a column for each fit.
        """
        by_fit = np.ascontiguousarray(others.T)
        pairs = zip(values, omits, strict=True)
        return np.array([self.aggregate_each(row[fits, None], by_fit[fits]) for row, fits in pairs])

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

        def part(run: slice) -> Band:
            return self.held(run).map(
                lambda values: self.aggregate_each(values, self.omits[:, run])
            )

        runs = blocks(len(self.problem), len(self.fits), cells=2**22)
        return Band.combine(np.concatenate, [part(run) for run in runs])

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
        fits = CombinedFits(centre, exactly, len(self.fits), self.score_range, furthest)
        return OutOfBagSets(self.pool, new, fits)

    def held_out_bands(self) -> HeldOutBands:
        pool = Pool.of_all(self.problem.rows, self.problem.tails)
        return HeldOutBands(pool, self.out_of_bag, lambda new: self.of_all_fits(self.members(new)))

    def prediction_shifts(self, new: Rows) -> Array:
        members = self.members(new)
        scored = self.omits[:, self.omits.any(axis=0)]
        return self.aggregate(members.pred, scored) - self.of_all_fits(members).pred[:, None]

    def own_rows(self) -> Calibration:
        held = self.held(slice(0, len(self.problem))).map(lambda v: np.ascontiguousarray(v.T))
        omits = np.ascontiguousarray(self.omits.T)
        return OutOfBagOwnRows(self, omits, held, self.out_of_bag, self.combine_pairs)
