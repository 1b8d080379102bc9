"""JaB's sets where the fits are averaged: the candidates are mu_-i(x) -+ R_i, for any score.

mu_-i is a mean over resample fits, so it is a dot product, and it cannot be far from the mean of
them all. That gives the brackets that `pruned` needs.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from pdconformal.core.bands import LOWER, UPPER, Band, Tail
from pdconformal.core.rows import Array, Rows, blocks
from pdconformal.models.least_squares.factorisation import row_norms
from pdconformal.sets.candidates import ScoresOfTail
from pdconformal.sets.pool import Pool
from pdconformal.sets.pruned import PrunedSets, Tails


class _AveragedSets(PrunedSets):
    """A row's reach bounds how far an edge or the scale can be from the centre's, in scales."""

    tails_share_brackets = True

    @abstractmethod
    def means(self, rows: Array, cols: Array) -> tuple[Band, ScoresOfTail]:
        """The bands of the mu_-i at the rows, and the scores R_i. NaN where there is no fit."""

    def candidates_by_tail(self, tails: Tails, rows: Array, cols: Array) -> Iterator[Array]:
        (bands, scores), centre = self.means(rows, cols), self.centre.take((rows, None))
        for tail in tails:
            values = centre.score_of_end(bands.end(scores(tail), tail), tail)
            yield np.fmin(values, np.inf, out=values)

    def bands_and_scores(self, tail: Tail, cols: Array) -> tuple[Band, Array]:
        bands, scores = self.means(np.zeros(1, int), cols)
        return bands.take(0), np.ravel(scores(tail))

    def _reach_of(self, distances: Band) -> Array:
        reach = np.maximum(distances.low, distances.high)
        if distances.scale is None:
            return reach
        return np.maximum(reach, distances.scale) / self.centre.scale

    def _widened(self, bottom: Array, top: Array, moves: Array | float) -> tuple[Array, Array]:
        """From limits on the scores to limits on the candidates."""
        if self.centre.scale is not None:
            moves = moves * (1 + np.nan_to_num(np.maximum(-bottom, top), posinf=0))
        return np.fmin(bottom - moves, np.inf), np.fmin(top + moves, np.inf)


class OutOfBagSets(_AveragedSets):
    """For new rows: mu_-i(x) is `centre` plus the dot product of `deviations` and `weights[i]`."""

    def __init__(
        self,
        pool: Pool,
        new: Rows,
        centre: Band,
        deviations: Band,
        weights: Array,
        scores: ScoresOfTail,
    ) -> None:
        super().__init__(pool, new, centre.pred)
        self.centre, self.deviations = centre, deviations
        self.weights, self.scores, self.depth = weights, scores, weights.shape[1]
        self.reach = self._reach_of(deviations.map(row_norms))

    def means(self, rows: Array, cols: Array) -> tuple[Band, ScoresOfTail]:
        weights = self.weights if len(cols) == len(self.weights) else self.weights[cols]

        def mean(parts: list[Array]) -> Array:
            centre, deviations = parts
            values = deviations[rows] @ weights.T
            return np.add(values, centre[rows, None], out=values)

        bands = Band.combine(mean, [self.centre, self.deviations])
        return bands, lambda tail: self.scores(tail)[cols]

    def bracket(self, tail: Tail, reach: float, cols: Array) -> tuple[Array, Array]:
        scores = self.scores(tail)[cols]  # and the rest is Cauchy-Schwarz
        return self._widened(scores, scores, reach * np.linalg.norm(self.weights[cols], axis=1))


class OutOfBagPairs:
    """For each pair of training rows, the mean of the fits that omit both.

    `omits` and `held` have a row for each training row and a column for each fit. `held` is that
    fit's band, or zero where it saw the row.
    """

    def __init__(self, omits: Array, held: Band, y: Array) -> None:
        self.omits, self.held, self.y = omits, held, y

    def means(self, i: Array, j: Array) -> tuple[Band, ScoresOfTail]:
        """The bands at row i, and the scores of row j."""
        omits_i, omits_j = self.omits[i].astype(np.float32), self.omits[j].astype(np.float32).T
        together = omits_i @ omits_j
        together[together == 0] = np.nan
        at_i = self.held.take(i).map(lambda values: values @ omits_j / together)
        at_j = self.held.take(j).map(lambda values: omits_i @ values.T / together)
        return at_i, lambda tail: at_j.score(self.y[j], tail)

    def furthest(self, rows: Array, centre: Band) -> Band:
        """For some rows, the greatest distance from `centre` among the fits that omit each."""
        omits = self.omits[rows]

        def distance(parts: list[Array]) -> Array:
            held, mean = parts
            return (np.abs(held - mean[:, None]) * omits).max(axis=1)

        return Band.combine(distance, [self.held.take(rows), centre])

    @cached_property
    def score_ranges(self) -> dict[Tail, tuple[Array, Array]]:
        """Each row's least and greatest score under the fits that omit it.

        Its score under a mean of them is between the two, as a ratio of sums always is.
        """
        ranges = {}
        for tail in (LOWER, UPPER):
            with np.errstate(divide="ignore", invalid="ignore"):
                scores = self.held.score(self.y[:, None], tail)
            scores = np.where(self.omits, scores, np.nan)
            ranges[tail] = np.fmin.reduce(scores, axis=1), np.fmax.reduce(scores, axis=1)
        return ranges

    def meets_every_row(self, rows: Array) -> Array:
        """Whether each of some rows is omitted together with every other row, by some fit."""
        padded = np.pad(self.omits, [(0, 0), (0, -self.omits.shape[1] % 64)])
        words, meets = np.packbits(padded, axis=1).view(np.uint64), np.ones(len(rows), bool)
        first = np.ascontiguousarray(words[:, 0])  # 64 fits settle nearly every pair
        for run in blocks(len(rows), len(first)):
            i, j = np.divmod(np.flatnonzero(first[rows[run], None] & first == 0), len(first))
            never = ~(words[rows[run][i]] & words[j]).any(axis=1)
            meets[run][i[never]] = False
        return meets


class OutOfBagPairSets(_AveragedSets):
    """For the training rows: row i is set against each other row by the fits that omit both."""

    def __init__(self, pool: Pool, own: Rows, centre: Band, pairs: OutOfBagPairs) -> None:
        super().__init__(pool, own, centre.pred)
        self.centre, self.pairs, self.depth = centre, pairs, pairs.omits.shape[1]
        reach = self._reach_of(pairs.furthest(own.id, centre))
        self.reach = np.where(pairs.meets_every_row(own.id), reach, np.inf)

    def means(self, rows: Array, cols: Array) -> tuple[Band, ScoresOfTail]:
        return self.pairs.means(self.new.id[rows], cols)

    def bracket(self, tail: Tail, reach: float, cols: Array) -> tuple[Array, Array]:
        sides = (LOWER, UPPER) if tail.both else (UPPER if tail.sign > 0 else LOWER,)
        ranges = [[limit[cols] for limit in self.pairs.score_ranges[side]] for side in sides]
        bottom, top = np.max(ranges, axis=0)
        return self._widened(bottom, top, reach)
