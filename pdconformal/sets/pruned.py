"""Order statistics of n candidates for m rows, without the n-by-m matrix.

A new row's *radius* limits how far its candidates can be from the training rows' scores. For least
squares it is the square root of its leverage. So each candidate has a *bracket*: a bottom and a top
that hold for all new rows up to some radius, and that are close if the radius is small.

The k-th smallest bottom and the k-th smallest top enclose the answer, so a candidate whose bracket
lies wholly outside them is only counted, never computed. The others are the *window*.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator

import numpy as np
from scipy import sparse

from pdconformal.core.bands import Band, Tail
from pdconformal.core.rows import Array, Rows, blocks, members
from pdconformal.models.solver import Bracketed
from pdconformal.sets import ranks
from pdconformal.sets.pool import Pool, Ranking
from pdconformal.sets.ranked import RankedSets

#: With fewer pairs than this, computing them all is quicker than pruning.
SMALL = 2**16


class PrunedSets(RankedSets):
    """Each candidate is held as its distance from the new row's `centre`, and has a bracket."""

    centre: Band
    radius: Array  # how far each row can move a candidate; infinite if nothing is known
    #: Marks pairs of a row and a candidate that are infinite, whatever the bracket says.
    infinite: sparse.csr_array | None = None

    @abstractmethod
    def bracket(self, tail: Tail, radius: float, cols: Array) -> tuple[Array, Array]:
        """Limits on the candidates of any row whose radius is at most this."""

    def to_end(self, tail: Tail, rows: Array, candidate: Array) -> Array:
        return self.centre.take(rows).end(candidate, tail)

    def from_end(self, tail: Tail, rows: Array, end: Array) -> Array:
        return self.centre.take(rows).score_of_end(end, tail)

    def quantile(self, tail: Tail, ranking: Ranking, need: Array) -> Array:
        if len(ranking.rows) * len(ranking.cols) < SMALL:
            return super().quantile(tail, ranking, need)
        # A candidate at infinity, such as a row's own, can push the answer up by its mass.
        pushed = need + ranking.new_mass * (ranking.own is not None)
        pushed += self._infinite_mass(ranking, np.ones(len(ranking.cols), bool))
        found, window, below = np.empty(len(need)), ranking, np.zeros(len(need))
        for which, radius in self._by_radius(ranking):  # each narrows the last one's window
            if np.isfinite(radius):
                bottom, top = self.bracket(tail, radius, window.cols)
                floor = ranks.select(bottom[None], (need - below).min(keepdims=True), window.mass)
                ceiling = ranks.select(top[None], (pushed - below).max(keepdims=True), window.mass)
                window, more = self._window(window, top < floor, bottom > ceiling)
                below += more
            found[which] = super().quantile(tail, window[which], need[which] - below[which])
        return found

    def mass_below(self, tail: Tail, ranking: Ranking, level: Array) -> Array:
        if len(ranking.rows) * len(ranking.cols) < SMALL:
            return super().mass_below(tail, ranking, level)
        found = np.empty(len(level))
        for similar, radius in self._by_radius(ranking):
            if not np.isfinite(radius):
                found[similar] = super().mass_below(tail, ranking[similar], level[similar])
                continue
            bottom, top = self.bracket(tail, radius, ranking.cols)
            similar = similar[np.argsort(level[similar])]
            for run in blocks(len(similar), 1, cells=1000):  # rows whose levels are close
                which = similar[run]
                floor, ceiling = level[which[[0, -1]]]
                window, below = self._window(ranking[which], top < floor, bottom > ceiling)
                found[which] = below + super().mass_below(tail, window, level[which])
        return found

    def _by_radius(self, ranking: Ranking) -> Iterator[tuple[Array, float]]:
        """From large to small, rows whose radii are within a factor of 1.4; and their largest."""
        radii = self.radius[ranking.rows]
        size_class = np.floor(2 * np.log2(np.fmin(radii + 1e-300, 1e300)))
        for _, which in members(-size_class.astype(int)):
            yield which, radii[which].max()

    def _window(self, ranking: Ranking, is_below: Array, is_above: Array) -> tuple[Ranking, Array]:
        """The ranking among the candidates that are in doubt, and each row's mass below them."""
        below = ranking.weigh_others(is_below) - self._infinite_mass(ranking, is_below)
        return ranking.among(np.flatnonzero(~(is_below | is_above))), below

    def _infinite_mass(self, ranking: Ranking, chosen: Array) -> Array | float:
        """For each row, the mass of the chosen candidates that `infinite` marks."""
        if self.infinite is None:
            return 0.0
        mass = np.zeros(len(self.pool.source))
        mass[ranking.cols] = chosen * ranking.masses
        return self.infinite[ranking.rows] @ mass


class SolvedSets(PrunedSets):
    """Their candidates and brackets come from a model's closed form."""

    def __init__(self, pool: Pool, new: Rows, numbers: Bracketed, centre: Band) -> None:
        super().__init__(pool, new, numbers.pred)
        self.numbers, self.centre, self.radius = numbers, centre, numbers.radius

    def bracket(self, tail: Tail, radius: float, cols: Array) -> tuple[Array, Array]:
        residuals, slack = self.numbers.bracket(radius, cols)
        scores = np.fmin(tail.score(residuals), np.inf)
        if self.numbers.central_shifts is not None:
            scores += tail.sign * self.numbers.central_shifts[cols]
        return scores - slack, scores + slack
