"""Sets of the y that enough candidates accept. They may be unions, or unbounded.

Cross-conformal sets are of this kind, and so are those of `full`.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from fractions import Fraction

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array
from pdconformal.sets.base import Pieces, hull, join_pieces
from pdconformal.sets.candidates import PlusSets
from pdconformal.sets.pool import Ranking
from pdconformal.sets.ranked import RankedSets
from pdconformal.sets.trace import Accepted, Trace, accepted_ranges, p_value_trace


class SweptSets(RankedSets):
    """Where order statistics do not give a row's set, a sweep over the responses does."""

    kind: str  # of their trace

    @abstractmethod
    def accepted(self, one: Ranking) -> list[Accepted]:
        """For one new row and each score, the y at which the candidates are at least as strange."""

    def one_by_one(self, wanted: Array) -> Iterator[Ranking]:
        """The ranking of each of the rows in a mask."""
        for ranking in self.rankings:
            for place in np.flatnonzero(wanted[ranking.rows]):
                yield ranking[place : place + 1]

    def sweep(self, alpha: Fraction, wanted: Array) -> Pieces:
        rows = self.one_by_one(wanted)
        return join_pieces([(one.rows, _passing(one, self.accepted(one), alpha)) for one in rows])

    def trace(self, alpha: Fraction, labels: pd.Index) -> Trace:
        (ranking,) = self.rankings
        table = accepted_ranges(self.pool, ranking, self.accepted(ranking), labels)
        return p_value_trace(self, alpha, self.kind, table, ranking)


def _passing(one: Ranking, votes: list[Accepted], alpha: Fraction) -> Pieces:
    """The y that too little mass rejects, in every vote. That changes only at intervals' ends."""
    ends = [end for vote in votes for end in (vote.left, vote.right)]
    points = np.unique(np.concatenate([[-np.inf, np.inf], *ends]))
    masses = one.masses
    at, after = np.ones(len(points), bool), points < np.inf
    for tail, left, right, place in votes:
        mass, need = masses[place] * (left <= right), one.mass_needed(alpha * tail.share)
        opened = np.bincount(np.searchsorted(points, left), mass, len(points)).cumsum()
        closing = np.bincount(np.searchsorted(points, right), mass, len(points))
        against = masses.sum() - opened + closing.cumsum()  # just after each point
        at &= against - closing < need
        after &= against < need
    at |= after | np.roll(after, 1)  # the set is closed, whatever the rounding of the masses
    lower, upper = points[at & ~np.roll(after, 1)], points[at & ~after]
    return Pieces(np.zeros(len(lower), int), lower, upper)


class VotedSets(PlusSets, SweptSets):
    """With one-sided scores the vote gives the usual ends; with two-sided ones, maybe less."""

    kind = "vote"

    def accepted(self, one: Ranking) -> list[Accepted]:
        down, up = (self.candidates(tail, one.rows, one.cols)[0] for tail in self.pool.tails)
        return [Accepted(self.pool.tails[0], -down, up, np.arange(len(up)))]

    def bounds(self, alpha: Fraction) -> tuple[Array, Array]:
        lower, upper = super().bounds(alpha)
        down, up = self.pool.tails[0], self.pool.tails[-1]
        if up.both and len(self.fit_of):
            # An end beyond which no candidate starts is an end of the voted set too.
            least = np.full((len(self.bands.pred), 1), np.inf)
            np.minimum.at(least[:, 0], self.fit_of, self.scores(up))
            last_start = -self.bands.end(least, down).min(axis=0)
            first_stop = self.bands.end(least, up).min(axis=0)
            doubt = (last_start > upper) | (first_stop < lower)
            swept = hull(self.sweep(alpha, doubt), len(doubt))
            lower, upper = np.where(doubt, swept, (lower, upper))
        return lower, upper

    def pieces(self, alpha: Fraction) -> Pieces:
        if not self.pool.tails[0].both:
            return super().pieces(alpha)
        return self.sweep(alpha, np.ones(len(self.new), bool))

    def p_values(self, low: Array, high: Array) -> Array:
        tail = self.pool.tails[0]
        if not tail.both:
            return super().p_values(low, high)
        nearest = np.clip((self.bands.low + self.bands.high) / 2, low, high)
        levels, p = self.bands.score(nearest, tail), np.empty(len(self.new))
        for ranking in self.rankings:
            against = self.scores_below(tail, ranking, levels[:, ranking.rows])
            p[ranking.rows] = ranking.p_value(against)
        return p

    def trace(self, alpha: Fraction, labels: pd.Index) -> Trace:
        if self.pool.tails[0].both:
            return super().trace(alpha, labels)
        return RankedSets.trace(self, alpha, labels)
