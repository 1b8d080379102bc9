"""Candidates that are a model's band at the new row, widened by a held-out score."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial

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
        ends = self._ends[tail][rows]
        return ends if len(cols) == ends.shape[1] else ends[:, cols]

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
        shifted = ShiftedLists(list(lists.values()))
        for run in blocks(len(need), fits, cells=2**18):
            band = self.bands.map(partial(_part, fits=list(lists), rows=ranking.rows[run]))
            found.append(shifted.select(band.edge(tail), band.scale, need[run]))
        return np.concatenate(found)

    def mass_below(self, tail: Tail, ranking: Ranking, level: Array) -> Array:
        levels = self.bands.take((slice(None), ranking.rows)).score_of_end(level, tail)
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
        if ranking.cluster is not None:
            # Each cluster's own mass below its quantile pushes that up, until no more falls below.
            cluster, mass = ranking.cluster, ranking.mass
            needs = np.full(cluster.max() + 1, need[0])
            needs[ranking.own_cluster] = need
            quantiles = ordered.at(needs)
            while True:
                pushed = ordered.at(
                    needs + np.bincount(cluster, mass * (scores <= quantiles[cluster]))
                )
                if (pushed <= quantiles).all():
                    return quantiles[ranking.own_cluster]
                quantiles = np.maximum(quantiles, pushed)
        return np.where(
            scores[ranking.own] <= quantile, ordered.at(need + ranking.new_mass), quantile
        )

    def scores_below(self, tail: Tail, ranking: Ranking, levels: Array) -> Array:
        """The mass of scores strictly below each row's level for their own model (K by rows)."""
        levels = np.fmax(levels, -np.inf)
        below = np.zeros(len(ranking.rows))
        for fit, ordered in self.lists(tail, ranking).items():
            below += ordered.mass[np.searchsorted(ordered.values, levels[fit])]
        if ranking.own is None:
            return below
        scores = self.scores(tail)[ranking.cols]
        if ranking.cluster is None or ranking.mass is None:
            return below - (scores[ranking.own] < levels[0]) * ranking.new_mass
        # Sorted by cluster and then by score, a cluster's scores below a level are one run.
        distinct, rank = np.unique(scores, return_inverse=True)
        start = ranking.cluster * (len(distinct) + 1)
        keys, start = np.sort(start + rank), start[ranking.own]
        stop = start + np.searchsorted(distinct, levels[0])
        below -= (keys.searchsorted(stop) - keys.searchsorted(start)) * ranking.mass[ranking.own]
        return below


def _part(values: Array, fits: list[int], rows: Array) -> Array:
    return values.take(rows, axis=1).take(fits, axis=0)


# An order statistic across K sorted lists, each shifted and stretched for every new row.


#: From this many ranks away, stepping to the answer is cheaper than another search.
NEAR = 8
GUESSES = 4


class SortedScores:
    """Scores in rising order. `mass[c]` is the mass of the first c."""

    def __init__(self, scores: Array, mass: Array | None) -> None:
        self.weighted = mass is not None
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


class ShiftedLists:
    """For new row r, list k holds the candidates shift[k, r] + stretch[k, r] * score."""

    def __init__(self, lists: Sequence[SortedScores]) -> None:
        self.lists = lists
        self.pooled = SortedScores(np.concatenate([scores.values for scores in lists]), None)
        self.total = sum(scores.mass[-1] for scores in lists)
        self.table = np.concatenate([scores.padded for scores in lists])
        self.start = np.cumsum([0, *(len(scores.padded) for scores in lists[:-1])])[:, None]

    def select(self, shift: Array, stretch: Array | None, need: Array) -> Array:
        """For each row, the smallest candidate at which the cumulative mass reaches `need`."""
        self.shift, self.stretch = shift, stretch
        result, rows = np.empty(len(need)), np.arange(len(need))
        if not self.lists[0].weighted:
            rows = self._by_guessing(int(need[0]), result)
        if len(rows):
            result[rows] = self._by_bisection(rows, need[rows])
        return result

    def _candidates(self, scores: Array, rows: Array) -> Array:
        stretched = scores if self.stretch is None else scores * self.stretch.take(rows, axis=1)
        return self.shift.take(rows, axis=1) + stretched

    def _quantiles(self, share: Array, rows: Array) -> Array:
        return self._candidates(np.array([scores.near(share) for scores in self.lists]), rows)

    def _counts(self, value: Array, rows: Array) -> Array:
        """How many candidates of each list are at most the value."""
        levels = value - self.shift.take(rows, axis=1)
        if self.stretch is not None:
            levels /= self.stretch.take(rows, axis=1)
        pairs = zip(self.lists, levels, strict=True)
        return np.array([scores.values.searchsorted(level, "right") for scores, level in pairs])

    def _by_guessing(self, rank: int, result: Array) -> Array:
        """Newton's method on the count, then a few steps. Returns the rows that it left undone."""
        rows, share = np.arange(len(result)), rank / self.total
        below, middle, above = self.pooled.near(share + np.array([-0.02, 0, 0.02]))
        stretch = np.ones(len(rows)) if self.stretch is None else self.stretch.mean(axis=0)
        guess = self.shift.mean(axis=0) + stretch * middle
        per_rank = stretch * (above - below) / (0.04 * self.total)
        for _ in range(GUESSES):
            counts = self._counts(guess[rows], rows)
            short = rank - counts.sum(axis=0)
            near = np.abs(short) <= NEAR
            result[rows[near]] = self._step(rows[near], counts[:, near], short[near])
            rows = rows[~near]
            if not len(rows):
                break
            guess[rows] += short[~near] * per_rank[rows]
        return rows

    def _step(self, rows: Array, counts: Array, short: Array) -> Array:
        """Merge the lists from `counts`, upwards or downwards, until the rank is reached."""
        way, steps = np.where(short > 0, 1, -1), np.where(short > 0, short, 1 - short)
        place = self.start + counts + (way > 0)
        heads = np.ascontiguousarray((way * self._candidates(self.table[place], rows)).T)
        result, going = np.empty(len(rows)), np.arange(len(rows))
        while len(going):
            k = heads.take(going, axis=0).argmin(axis=1)
            result[going] = heads[going, k]
            steps[going] -= 1
            more = steps[going] > 0
            going, k = going[more], k[more]
            place[k, going] += way[going]
            score, at = self.table[place[k, going]], (k, rows[going])
            stretched = score if self.stretch is None else score * self.stretch[at]
            heads[going, k] = way[going] * (self.shift[at] + stretched)
        return way * result

    def _by_bisection(self, rows: Array, need: Array) -> Array:
        """Halve [low, high] around the answer, moving each limit on to the nearest candidate."""
        # The answer lies between the least and the greatest of the lists' own quantiles.
        low = self._quantiles(need / self.total * (1 - 1e-9), rows).min(axis=0)
        high = self._quantiles(need / self.total * (1 + 1e-9), rows).max(axis=0)
        while (low < high).any():
            going = np.flatnonzero(low < high)
            middle = low[going] / 2 + high[going] / 2
            middle = np.where(middle < high[going], middle, low[going])
            counts = self._counts(middle, rows[going])
            mass = sum(s.mass[count] for s, count in zip(self.lists, counts, strict=True))
            before = self._candidates(self.table[self.start + counts], rows[going]).max(axis=0)
            after = self._candidates(self.table[self.start + counts + 1], rows[going]).min(axis=0)
            # Rounding must not move a limit back past the middle.
            before, after = np.minimum(before, middle), np.fmax(after, np.nextafter(middle, np.inf))
            enough, just = mass >= need[going], mass == need[going]
            high[going] = np.where(enough, before, high[going])
            low[going] = np.where(just, before, np.where(enough, low[going], after))
        return high
