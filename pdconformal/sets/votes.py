"""Cross-conformal sets: the y that lie in enough of the candidate intervals."""

from __future__ import annotations

from fractions import Fraction

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array
from pdconformal.sets.base import Pieces, Vote, hull, join_pieces, sweep
from pdconformal.sets.candidates import PlusSets
from pdconformal.sets.trace import Trace, accepted_ranges, p_value_trace


class VotedSets(PlusSets):
    """With one-sided scores the vote gives the usual ends; with two-sided ones, maybe less."""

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
            swept = hull(self._sweep(alpha, doubt), len(doubt))
            lower, upper = np.where(doubt, swept, (lower, upper))
        return lower, upper

    def pieces(self, alpha: Fraction) -> Pieces:
        if not self.pool.tails[0].both:
            return super().pieces(alpha)
        return self._sweep(alpha, np.ones(len(self.new), bool))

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
        (ranking,), tails = self.rankings, self.pool.tails
        if not tails[0].both:
            return super().trace(alpha, labels)
        down, up = (self.candidates(tail, ranking.rows, ranking.cols)[0] for tail in tails)
        ranges = [(tails[0], -down, up, np.arange(len(up)))]
        table = accepted_ranges(self.pool, ranking, ranges, labels)
        return p_value_trace(self, alpha, "vote", table, ranking)

    def _sweep(self, alpha: Fraction, wanted: Array) -> Pieces:
        found = []
        for ranking in self.rankings:
            mass = np.ones(len(ranking.cols)) if ranking.mass is None else ranking.mass
            need = ranking.mass_needed(alpha)
            for place in np.flatnonzero(wanted[ranking.rows]):
                row = ranking.rows[[place]]
                down, up = (self.candidates(t, row, ranking.cols)[0] for t in self.pool.tails)
                found.append((row, sweep([Vote(-down, up, mass, mass.sum(), need[place])])))
        return join_pieces(found)
