"""Candidates that are a model's band at the new row, widened by a held-out score."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from pdconformal.core.bands import Band, Tail
from pdconformal.core.rows import Array, Rows, blocks, members
from pdconformal.sets.pool import Pool, Ranking
from pdconformal.sets.ranked import RankedSets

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
        lists, found = self.lists(tail, ranking), []
        for run in blocks(len(need), fits, cells=2**18):
            bands = self.bands.take(np.ix_(np.array(list(lists)), ranking.rows[run]))
            found.append(_by_bisection(list(lists.values()), bands, tail, need[run]))
        return np.concatenate(found)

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


class SortedScores:
    """Scores in rising order. `mass[c]` is the mass of the first c."""

    def __init__(self, scores: Array, mass: Array) -> None:
        order = np.argsort(scores)
        self.values, self.mass = scores[order], np.append(0, np.cumsum(mass[order]))
        self.padded = np.concatenate([[-np.inf], self.values, [np.inf]])

    def at(self, need: Array) -> Array:
        """The smallest score at which the cumulative mass reaches `need`."""
        return self.padded[np.searchsorted(self.mass, need)]

    def near(self, share: Array) -> Array:
        return np.clip(self.at(share * self.mass[-1]), self.values[0], self.values[-1])

    def around(self, level: Array) -> tuple[Array, Array, Array]:
        """The mass of the scores up to each level, the last of those scores, and the next."""
        count = self.values.searchsorted(level, "right")
        return self.mass[count], self.padded[count], self.padded[count + 1]


def _by_bisection(lists: Sequence[SortedScores], bands: Band, tail: Tail, need: Array) -> Array:
    """Q+ for each row r, where list k gives the candidates that widen the band at [k, r].

    It halves [low, high] around the answer, and moves each limit on to the nearest candidate.
    """
    # The answer lies between the least and the greatest of the lists' own quantiles.
    share = need / sum(scores.mass[-1] for scores in lists)
    low = bands.end(np.array([s.near(share * (1 - 1e-9)) for s in lists]), tail).min(axis=0)
    high = bands.end(np.array([s.near(share * (1 + 1e-9)) for s in lists]), tail).max(axis=0)
    while (low < high).any():
        going = np.flatnonzero(low < high)
        some, middle = bands.take(np.s_[:, going]), low[going] / 2 + high[going] / 2
        middle = np.where(middle < high[going], middle, low[going])
        levels = some.score_of_end(middle, tail)
        masses, last, following = np.stack(list(map(SortedScores.around, lists, levels)), axis=1)
        # Rounding must not move a limit back past the middle.
        before = np.minimum(some.end(last, tail).max(axis=0), middle)
        after = np.fmax(some.end(following, tail).min(axis=0), np.nextafter(middle, np.inf))
        excess = masses.sum(axis=0) - need[going]
        high[going] = np.where(excess >= 0, before, high[going])
        low[going] = np.select([excess < 0, excess == 0], [after, before], low[going])
    return high
