"""Order statistics of n candidates for m rows, without the n-by-m matrix.

A new row's *radius* limits how far its candidates can be from the training rows' scores. For least
squares it is the square root of its leverage. So each candidate has a *bracket*: a bottom and a top
that hold for all new rows up to some radius, and that are close if the radius is small.

The k-th smallest bottom and the k-th smallest top enclose the answer, so a candidate whose bracket
lies wholly outside them is only counted, never computed. The others are the *window*.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from pdconformal.core.bands import Band, Tail
from pdconformal.core.rows import BLOCK, Array, Rows, blocks, members
from pdconformal.models.solver import Bracketed
from pdconformal.sets import ranks
from pdconformal.sets.pool import Pool, Ranking
from pdconformal.sets.ranked import RankedSets

#: With fewer pairs than this, computing them all is quicker than pruning.
SMALL = 2**16

Tails = Sequence[Tail]


class PrunedSets(RankedSets):
    """Each candidate is held as its distance from the new row's `centre`, and has a bracket."""

    centre: Band
    radius: Array  # how far each row can move a candidate; infinite if nothing is known
    depth: int  # the length of the dot product behind each candidate, if it is one
    tails_share_brackets: bool
    #: Marks pairs of a row and a candidate that are infinite, whatever the bracket says.
    infinite: sparse.csr_array | None = None

    @abstractmethod
    def candidates_by_tail(self, tails: Tails, rows: Array, cols: Array) -> Iterator[Array]:
        """`candidates` for each tail in turn, so that what they share is computed once."""

    @abstractmethod
    def bracket(self, tail: Tail, radius: float, cols: Array) -> tuple[Array, Array]:
        """Limits on the candidates of any row whose radius is at most this."""

    def candidates(self, tail: Tail, rows: Array, cols: Array) -> Array:
        return next(self.candidates_by_tail([tail], rows, cols))

    def to_end(self, tail: Tail, rows: Array, candidate: Array) -> Array:
        return self.centre.take(rows).end(candidate, tail)

    def from_end(self, tail: Tail, rows: Array, end: Array) -> Array:
        return self.centre.take(rows).score_of_end(end, tail)

    def blocks(self, ranking: Ranking) -> Iterator[slice]:
        # Long dot products need many rows at a time, or fetching the columns takes longer.
        cells = min(max(self.depth * len(ranking.cols), BLOCK), 32 * BLOCK)
        return blocks(len(ranking.rows), len(ranking.cols), cells)

    def quantiles(self, ranking: Ranking, need: Array) -> list[Array]:
        tails = self.pool.tails
        if len(ranking.rows) * len(ranking.cols) < SMALL or len(ranking.rows) < 8:
            return list(self._select(tails, ranking, need))
        together = [tails] if tails[0].both and self.tails_share_brackets else [(t,) for t in tails]
        return [found for some in together for found in self._pruned(some, ranking, need)]

    def _select(self, tails: Tails, ranking: Ranking, need: Array) -> Array:
        """Q+ by the plain definition, with a row for each tail."""
        found = np.empty((len(tails), len(need)))
        for run in self.blocks(ranking):
            some = ranking[run]
            for k, values in enumerate(self.candidates_by_tail(tails, some.rows, some.cols)):
                found[k, run] = ranks.select(some.without_own(values), need[run], some.mass)
        return found

    def _pruned(self, tails: Tails, ranking: Ranking, need: Array) -> Array:
        """Take the rows in batches of falling radius. Each starts from the last one's window."""
        found, window = np.empty((len(tails), len(need))), _Window.of_all(ranking)
        # A candidate at infinity, such as a row's own, can push the answer up by its mass.
        pushed = need + ranking.new_mass * (ranking.own is not None)
        pushed += self._infinite_mass(ranking, np.broadcast_to(True, len(ranking.cols)))
        least, most = need.min(), pushed.max()
        radii = self.radius[ranking.rows]
        batches = [which for _, which in members(-_size_class(radii))]
        while batches:
            which = batches.pop(0)
            # Narrowing the window again for the next batch must save more than it costs.
            while batches and (len(which) + len(batches[0])) * len(window.cols) < SMALL // 4:
                which = np.append(which, batches.pop(0))
            radius = radii[which].max()
            if np.isfinite(radius):
                bottom, top = self.bracket(tails[0], radius, window.cols)
                floor = ranks.select(bottom[None], np.array([least - window.below]), window.mass)
                ceiling = ranks.select(top[None], np.array([most - window.below]), window.mass)
                window = window.narrowed(bottom, top, floor, ceiling)
            found[:, which] = self._within(tails, ranking[which], need[which], window)
        return found

    def _infinite_mass(self, ranking: Ranking, chosen: Array) -> Array | float:
        """For each row, the mass of the chosen candidates that `infinite` marks."""
        if self.infinite is None:
            return 0.0
        mass = np.zeros(len(self.pool.source))
        mass[ranking.cols] = chosen if ranking.mass is None else chosen * ranking.mass
        return self.infinite[ranking.rows] @ mass

    def _view(self, ranking: Ranking, window: _Window) -> tuple[Ranking, Array | float]:
        inside, below = window.view(ranking)
        return inside, below - self._infinite_mass(ranking, window.is_below)

    def _within(self, tails: Tails, ranking: Ranking, need: Array, window: _Window) -> Array:
        """The answer if it is in the window. Minus infinity if it is known to be below it."""
        inside, below = self._view(ranking, window)
        need = need - below
        is_reached = need > 0
        found = self._select(tails, inside, np.where(is_reached, need, 1))
        found[:, ~is_reached] = -np.inf
        return found

    def mass_below(self, tail: Tail, ranking: Ranking, level: Array) -> Array:
        if len(ranking.rows) * len(ranking.cols) < SMALL:
            return super().mass_below(tail, ranking, level)
        result, whole = np.empty(len(level)), _Window.of_all(ranking)
        for _, similar in members(_size_class(self.radius[ranking.rows]) // 4):
            radius = self.radius[ranking.rows[similar]].max()
            if not np.isfinite(radius):
                result[similar] = super().mass_below(tail, ranking[similar], level[similar])
                continue
            bottom, top = self.bracket(tail, radius, ranking.cols)
            similar = similar[np.argsort(level[similar])]
            for run in blocks(len(similar), 1, cells=1000):
                which = similar[run]
                window = whole.narrowed(bottom, top, level[which[0]], level[which[-1]])
                inside, below = self._view(ranking[which], window)
                result[which] = below + super().mass_below(tail, inside, level[which])
        return result


class SolvedSets(PrunedSets):
    """Their candidates and brackets come from a model's closed form."""

    def __init__(self, pool: Pool, new: Rows, numbers: Bracketed, centre: Band) -> None:
        super().__init__(pool, new, numbers.pred)
        self.numbers, self.centre = numbers, centre
        self.radius, self.depth = numbers.radius, numbers.depth
        self.tails_share_brackets = numbers.central_shifts is None

    def bracket(self, tail: Tail, radius: float, cols: Array) -> tuple[Array, Array]:
        bottom, top = np.empty((2, len(cols)))
        for run in blocks(len(cols), 4):
            residuals, slack = self.numbers.bracket(radius, cols[run])
            scores = np.fmin(tail.score(residuals), np.inf)
            shifts = self.numbers.central_shifts
            if shifts is not None:
                scores += tail.sign * shifts[cols[run]]
            bottom[run], top[run] = scores - slack, scores + slack
        return bottom, top


def _size_class(radius: Array) -> Array:
    """Number the radii so that those with one number are within a factor of the root of 2."""
    return np.floor(2 * np.log2(np.clip(radius, 1e-300, 1e300))).astype(np.int16)


@dataclass(frozen=True, eq=False)
class _Window:
    """The candidates that are still in doubt, and the mass known to lie below them."""

    places: Array  # among all the candidates
    cols: Array
    mass: Array | None
    below: float
    is_below: Array  # for all the candidates; kept only where rows have one of their own

    @classmethod
    def of_all(cls, ranking: Ranking) -> _Window:
        is_below = np.zeros(len(ranking.cols) * (ranking.own is not None), bool)
        return cls(np.arange(len(ranking.cols)), ranking.cols, ranking.mass, 0.0, is_below)

    def narrowed(self, bottom: Array, top: Array, low: Array, high: Array) -> _Window:
        """Without the candidates whose brackets lie wholly below `low` or above `high`."""
        below, is_below = top < low, self.is_below.copy()
        if len(is_below):
            is_below[self.places] = below
        more = np.count_nonzero(below) if self.mass is None else self.mass[below].sum()
        keep = np.flatnonzero(~(below | (bottom > high)))
        mass = None if self.mass is None else self.mass[keep]
        return _Window(self.places[keep], self.cols[keep], mass, self.below + more, is_below)

    def view(self, ranking: Ranking) -> tuple[Ranking, Array | float]:
        """The ranking within the window, and the mass below the window for each of its rows."""
        inside = replace(ranking, cols=self.cols, mass=self.mass)
        if ranking.own is None:
            return inside, self.below
        cluster = ranking.cluster
        if cluster is not None:
            mass = np.bincount(cluster, self.is_below * np.asarray(ranking.mass))
            below = self.below - mass[ranking.own_cluster]
            return replace(inside, cluster=cluster[self.places]), below
        place = np.searchsorted(self.places, ranking.own)
        own = np.where(np.append(self.places, -1)[place] == ranking.own, place, -1)
        return replace(inside, own=own), self.below - self.is_below[ranking.own] * ranking.new_mass
