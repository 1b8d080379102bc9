"""Candidates that are a model's band at the new row, widened by a held-out score."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ..rows import Array, Band, Rows, Tail, blocks, members
from .ends import Ends, Pool, Ranking

Scores = Callable[[Tail], Array]


class PairEnds(Ends):
    """Any bands and scores that broadcast to a matrix of new rows by candidates.

    NaN marks a candidate that no model could score, which stands for (-inf, inf).
    """

    def __init__(self, pool: Pool, new: Rows, pred: Array, band: Band, scores: Scores) -> None:
        super().__init__(pool, new, pred)
        self.band, self.scores = band, scores
        self._ends: dict[Tail, Array] = {}

    def candidates(self, tail: Tail, rows: Array, cols: Array) -> Array:
        if tail not in self._ends:
            self._ends[tail] = np.fmin(self.band.end(self.scores(tail), tail), np.inf)
        ends = self._ends[tail][rows]
        return ends if len(cols) == ends.shape[1] else ends[:, cols]


class FoldEnds(Ends):
    """K models, each with the scores of the rows that it left out.

    The candidates are K sorted lists, each shifted and stretched for the new row, so they can
    be counted by binary search without being formed.
    """

    def __init__(
        self, pool: Pool, new: Rows, pred: Array, bands: Band, fit_of: Array, scores: Scores
    ) -> None:
        super().__init__(pool, new, pred)
        self.bands = bands  # K by m
        self.fit_of, self.scores = fit_of, scores

    def candidates(self, tail: Tail, rows: Array, cols: Array) -> Array:
        band = self.bands.map(lambda values: values[:, rows].T[:, self.fit_of[cols]])
        return band.end(self.scores(tail)[cols], tail)

    def quantile(self, tail: Tail, ranking: Ranking, need: Array) -> Array:
        fits = len(self.bands.pred)
        if fits == 1:
            return self.bands.take((0, ranking.rows)).end(self.score_at(tail, ranking, need), tail)
        if len(ranking.cols) < 32 * fits or len(need) < 8:
            return super().quantile(tail, ranking, need)
        lists = self.lists(tail, ranking)
        runs = blocks(len(need), fits, cells=2**17)
        return np.concatenate([self._bisect(tail, lists, ranking.rows[r], need[r]) for r in runs])

    def mass_below(self, tail: Tail, ranking: Ranking, level: Array) -> Array:
        one_sided = tail._replace(both=False)
        levels = self.bands.take((slice(None), ranking.rows)).score(tail.sign * level, one_sided)
        return self.scores_below(tail, ranking, levels)

    def lists(self, tail: Tail, ranking: Ranking) -> dict[int, SortedScores]:
        scores, mass = self.scores(tail)[ranking.cols], ranking.mass
        return {
            fit: SortedScores(scores[places], None if mass is None else mass[places])
            for fit, places in members(self.fit_of[ranking.cols])
        }

    def score_at(self, tail: Tail, ranking: Ranking, need: Array) -> Array:
        """Q+ of the scores themselves."""
        scores = self.scores(tail)[ranking.cols]
        ordered = SortedScores(scores, ranking.mass)
        quantile = ordered.at(need)
        if ranking.own is None:
            return quantile
        return np.where(
            scores[ranking.own] <= quantile, ordered.at(need + ranking.new_mass), quantile
        )

    def scores_below(self, tail: Tail, ranking: Ranking, levels: Array) -> Array:
        """The mass of scores strictly below each row's level for their own model (K by rows)."""
        levels = np.fmax(levels, -np.inf)
        below = np.zeros(len(ranking.rows))
        for fit, ordered in self.lists(tail, ranking).items():
            below += ordered.mass[np.searchsorted(ordered.values, levels[fit])]
        if ranking.own is not None:
            below -= (self.scores(tail)[ranking.cols[ranking.own]] < levels[0]) * ranking.new_mass
        return below

    def _bisect(
        self, tail: Tail, lists: dict[int, SortedScores], rows: Array, need: Array
    ) -> Array:
        """Halve [low, high] around Q+, moving each limit on to the nearest candidate."""
        band = self.bands.take(np.ix_(np.array([*lists]), rows))
        edge, scale = band.edge(tail), band.scale
        ordered = list(lists.values())
        # Q+ lies between the least and the greatest of the lists' own quantiles.
        share = need / sum(scores.mass[-1] for scores in ordered)
        low = band.end(np.array([s.near(share * (1 - 1e-9)) for s in ordered]), tail).min(axis=0)
        high = band.end(np.array([s.near(share * (1 + 1e-9)) for s in ordered]), tail).max(axis=0)
        while len(open_ := np.flatnonzero(low < high)):
            middle = low[open_] / 2 + high[open_] / 2
            middle = np.where(middle < high[open_], middle, low[open_])
            mass = np.zeros(len(open_))
            before, after = np.full(len(open_), -np.inf), np.full(len(open_), np.inf)
            for fit, scores in enumerate(ordered):
                shift, stretch = edge[fit, open_], 1.0 if scale is None else scale[fit, open_]
                count = np.searchsorted(scores.values, (middle - shift) / stretch, side="right")
                mass += scores.mass[count]
                np.maximum(before, shift + scores.padded[count] * stretch, out=before)
                np.minimum(after, shift + scores.padded[count + 1] * stretch, out=after)
            # Rounding must not move a limit back past the middle.
            before, after = np.minimum(before, middle), np.fmax(after, np.nextafter(middle, np.inf))
            enough, just = mass >= need[open_], mass == need[open_]
            high[open_] = np.where(enough, before, high[open_])
            low[open_] = np.where(just, before, np.where(enough, low[open_], after))
        return high


class SortedScores:
    """Scores in rising order. `mass[c]` is the mass of the first c."""

    def __init__(self, scores: Array, mass: Array | None) -> None:
        if mass is None:
            self.values, self.mass = np.sort(scores), np.arange(len(scores) + 1.0)
        else:
            order = np.argsort(scores)
            self.values, self.mass = scores[order], np.append(0, np.cumsum(mass[order]))
        self.padded = np.concatenate([[-np.inf], self.values, [np.inf]])

    def at(self, need: Array) -> Array:
        """The smallest score at which the cumulative mass reaches `need`."""
        return self.padded[np.searchsorted(self.mass, need)]

    def near(self, share: Array) -> Array:
        return np.clip(self.at(share * self.mass[-1]), self.values[0], self.values[-1])
