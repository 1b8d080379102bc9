"""Candidates that are a model's band at the new row, widened by a held-out score."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import numpy as np

from pdconformal.core.bands import Band, Tail
from pdconformal.core.rows import Array, Rows, blocks, members
from pdconformal.sets.pool import Pool, Ranking
from pdconformal.sets.ranked import RankedSets
from pdconformal.sets.sorted_lists import SortedScores, by_bisection, by_guessing

ScoresOfTail = Callable[[Tail], Array]


class MatrixSets(RankedSets):
    """Any bands and scores that broadcast to a matrix of new rows by candidates.

    NaN marks a candidate that no model could score, which stands for (-inf, inf).
    """

    def __init__(
        self, pool: Pool, new: Rows, pred: Array, band: Band, scores: ScoresOfTail
    ) -> None:
        super().__init__(pool, new, pred)
        self.band, self.scores = band, scores
        self._ends: dict[Tail, Array] = {}

    def candidates(self, tail: Tail, rows: Array, cols: Array) -> Array:
        if tail not in self._ends:
            self._ends[tail] = np.fmin(self.band.end(self.scores(tail), tail), np.inf)
        return self._ends[tail][rows].take(cols, axis=1)

    def bands_and_scores(self, tail: Tail, cols: Array) -> tuple[Band, Array]:
        return self.band.take((0, cols)), np.ravel(self.scores(tail))[cols]

    def of_label(self, label: int, rows: Array | slice, pool: Pool, new: Rows) -> RankedSets:
        band, scores = self.band.of_label(label).take(rows), self._label_scores
        chosen = scores[rows] if scores.ndim > 1 else scores
        return MatrixSets(pool, new, self.pred[rows], band, lambda _: chosen)

    @cached_property
    def _label_scores(self) -> Array:
        return self.scores(*self.pool.tails)


class PlusSets(RankedSets):
    """K models, each with the scores of the rows that it left out.

    The candidates are K sorted lists, each shifted and stretched for the new row, so they can
    be counted by binary search without being formed.
    """

    def __init__(
        self, pool: Pool, new: Rows, pred: Array, bands: Band, fit_of: Array, scores: ScoresOfTail
    ) -> None:
        super().__init__(pool, new, pred)
        self.bands = bands  # K by m
        self.fit_of, self.scores = fit_of, scores
        self.ranks_scores = len(bands.pred) == 1

    def candidates(self, tail: Tail, rows: Array, cols: Array) -> Array:
        band = self.bands.map(lambda values: values[:, rows].T[:, self.fit_of[cols]])
        return band.end(self.scores(tail)[cols], tail)

    def bands_and_scores(self, tail: Tail, cols: Array) -> tuple[Band, Array]:
        fits = slice(None) if self.ranks_scores else self.fit_of[cols]
        return self.bands.take((fits, 0)), self.scores(tail)[cols]

    def of_label(self, label: int, rows: Array | slice, pool: Pool, new: Rows) -> RankedSets:
        bands = self.bands.of_label(label).take((slice(None), rows))
        return type(self)(pool, new, self.pred[rows], bands, self.fit_of, self.scores)

    def quantile(self, tail: Tail, ranking: Ranking, need: Array) -> Array:
        fits = len(self.bands.pred)
        if fits == 1:
            return self.bands.take((0, ranking.rows)).end(self.score_at(tail, ranking, need), tail)
        if len(ranking.cols) < 32 * fits or len(need) < 8:
            return super().quantile(tail, ranking, need)
        by_fit, found = self.lists(tail, ranking), np.full(len(need), np.nan)
        lists = list(by_fit.values())
        for run in blocks(len(need), fits, cells=2**18):
            bands, part = (
                self.bands.take(np.ix_(np.array([*by_fit]), ranking.rows[run])),
                found[run],
            )
            if ranking.mass is None:
                part[:] = by_guessing(lists, bands, tail, int(need[0]))
            left = np.flatnonzero(np.isnan(part))
            part[left] = by_bisection(lists, bands.take(np.s_[:, left]), tail, need[run][left])
        return found

    def mass_below(self, tail: Tail, ranking: Ranking, level: Array) -> Array:
        levels = self.bands.take((slice(None), ranking.rows)).score_of_end(level, tail)
        return self.scores_below(tail, ranking, levels)

    def lists(self, tail: Tail, ranking: Ranking) -> dict[int, SortedScores]:
        scores, mass = self.scores(tail)[ranking.cols], ranking.masses
        return {
            fit: SortedScores(scores[places], mass[places])
            for fit, places in members(self.fit_of[ranking.cols])
        }

    def score_at(self, tail: Tail, ranking: Ranking, need: Array) -> Array:
        """Q+ of the scores themselves."""
        scores = self.scores(tail)[ranking.cols]
        ordered = SortedScores(scores, ranking.masses)
        if ranking.unit is None:
            return ordered.at(need)
        # Each unit's own mass below its quantile pushes that up, until no more falls below.
        needs = np.full(ranking.unit.max() + 1, need[0])
        needs[ranking.own_unit] = need
        quantiles = ordered.at(needs)
        while True:
            is_below = scores <= quantiles[ranking.unit]
            pushed = ordered.at(needs + np.bincount(ranking.unit, ranking.masses * is_below))
            if (pushed <= quantiles).all():
                return quantiles[ranking.own_unit]
            quantiles = np.maximum(quantiles, pushed)

    def scores_below(self, tail: Tail, ranking: Ranking, levels: Array) -> Array:
        """The mass of scores strictly below each row's level for their own model (K by rows)."""
        levels = np.fmax(levels, -np.inf)
        below = np.zeros(len(ranking.rows))
        for fit, ordered in self.lists(tail, ranking).items():
            below += ordered.mass[np.searchsorted(ordered.values, levels[fit])]
        if ranking.unit is None:
            return below
        # Sorted by unit and then by score, a unit's scores below a level are one run.
        distinct, rank = np.unique(self.scores(tail)[ranking.cols], return_inverse=True)
        start = ranking.unit * (len(distinct) + 1)
        keys, start = np.sort(start + rank), start[ranking.own]
        stop = start + np.searchsorted(distinct, levels[0])
        n_own = keys.searchsorted(stop) - keys.searchsorted(start)
        return below - n_own * ranking.masses[ranking.own]
