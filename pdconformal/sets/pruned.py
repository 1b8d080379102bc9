"""Order statistics of n candidates for m rows, without the n-by-m matrix.

Each candidate is known to lie in a bracket that is narrow for a new row of small `reach`. The
k-th smallest bottom and the k-th smallest top of the brackets enclose the answer, so a
candidate whose bracket lies wholly outside them is only counted, never computed.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pdconformal.core.bands import Tail
from pdconformal.core.rows import BLOCK, Array, Rows, blocks, members
from pdconformal.models.solver import Bracketed
from pdconformal.sets import ranks
from pdconformal.sets.pool import Pool, Ranking
from pdconformal.sets.ranked import RankedSets

#: With fewer pairs than this, computing them all is quicker than pruning.
SMALL = 2**16


_InDoubt = tuple[Array, Ranking, Array]


class PrunedSets(RankedSets):
    """Sets whose candidates are measured from a centre, and come with brackets."""

    def __init__(self, pool: Pool, new: Rows, numbers: Bracketed, centre: Array) -> None:
        super().__init__(pool, new, numbers.pred)
        self.bracketed, self.reach, self.centre = numbers, numbers.reach, centre
        self._last: tuple[Ranking, Array, list[_InDoubt]] | None = None

    def bracket(self, tail: Tail, reach: float, cols: Array) -> tuple[Array, Array]:
        """Limits on the candidates of any row whose reach is at most this."""
        residuals, slack = self.bracketed.bracket(reach, cols)
        scores = np.fmin(tail.score(residuals), np.inf)
        return scores - slack, scores + slack

    def to_end(self, tail: Tail, rows: Array, candidate: Array) -> Array:
        return tail.sign * self.centre[rows] + candidate

    def from_end(self, tail: Tail, rows: Array, end: Array) -> Array:
        return end - tail.sign * self.centre[rows]

    def blocks(self, ranking: Ranking) -> Iterator[slice]:
        # Long dot products need many rows at a time, or fetching the columns takes longer.
        cells = np.clip(self.bracketed.depth * len(ranking.cols), BLOCK, 32 * BLOCK)
        return blocks(len(ranking.rows), len(ranking.cols), int(cells))

    def quantile(self, tail: Tail, ranking: Ranking, need: Array) -> Array:
        if len(ranking.rows) * len(ranking.cols) < SMALL or len(ranking.rows) < 8:
            return super().quantile(tail, ranking, need)
        # A symmetric score has the same brackets at both ends, so the second end reuses them.
        last = self._last
        if not (tail.both and last and last[0] is ranking and np.array_equal(last[1], need)):
            self._last = last = ranking, need, list(self._windows(tail, ranking, need))
        result = np.empty(len(need))
        for which, inside, need_inside in last[2]:
            result[which] = super().quantile(tail, inside, need_inside)
        return result

    def _windows(self, tail: Tail, ranking: Ranking, need: Array) -> Iterator[_InDoubt]:
        """For each class of rows, the candidates that could be the answer, and the need in them."""
        window = _Window(ranking)
        # A row's own candidate is at infinity, which can push the answer up by its mass.
        least, most = need.min(), (need + ranking.new_mass * (ranking.own is not None)).max()
        # Brackets shrink with the reach, so each class of rows starts from the last one's window.
        reaches = self.reach[ranking.rows]
        for _, which in members(-_classes(reaches)):
            if np.isfinite(reach := reaches[which].max()):
                bottom, top = self.bracket(tail, reach, window.cols)
                floor = ranks.select(bottom[None], np.array([least - window.below]), window.mass)
                ceiling = ranks.select(top[None], np.array([most - window.below]), window.mass)
                window.narrow(top < floor, bottom > ceiling)
            inside, below = window.view(ranking[which])
            yield which, inside, need[which] - below

    def mass_below(self, tail: Tail, ranking: Ranking, level: Array) -> Array:
        if len(ranking.rows) * len(ranking.cols) < SMALL:
            return super().mass_below(tail, ranking, level)
        result = np.empty(len(level))
        for _, similar in members(_classes(self.reach[ranking.rows]) // 4):
            reach = self.reach[ranking.rows[similar]].max()
            if not np.isfinite(reach):
                result[similar] = super().mass_below(tail, ranking[similar], level[similar])
                continue
            bottom, top = self.bracket(tail, reach, ranking.cols)
            similar = similar[np.argsort(level[similar])]
            for run in blocks(len(similar), 1, cells=1000):
                which, window = similar[run], _Window(ranking)
                window.narrow(top < level[which[0]], bottom > level[which[-1]])
                inside, below = window.view(ranking[which])
                result[which] = below + super().mass_below(tail, inside, level[which])
        return result


def _classes(reach: Array) -> Array:
    """Number the reaches so that those in one class are within a factor of 1.5."""
    # A float's exponent and first binary digit, which is far quicker than a logarithm.
    return (np.asarray(reach, np.float64).view(np.int64) >> 51 & 0xFFF).astype(np.int16)


class _Window:
    """The candidates that are still in doubt, and the mass known to lie below them."""

    def __init__(self, ranking: Ranking) -> None:
        self.places = np.arange(len(ranking.cols))
        self.cols, self.mass, self.below = ranking.cols, ranking.mass, 0.0
        self.is_below = np.zeros(len(ranking.cols), bool)

    def narrow(self, below: Array, above: Array) -> None:
        self.is_below[self.places[below]] = True
        self.below += below.sum() if self.mass is None else self.mass[below].sum()
        keep = np.flatnonzero(~(below | above))
        self.places, self.cols = self.places[keep], self.cols[keep]
        self.mass = None if self.mass is None else self.mass[keep]

    def view(self, ranking: Ranking) -> tuple[Ranking, Array | float]:
        """The ranking within the window, and the mass below the window for each of its rows."""
        inside = replace(ranking, cols=self.cols, mass=self.mass)
        if ranking.own is None:
            return inside, self.below
        place = np.searchsorted(self.places, ranking.own)
        own = np.where(np.append(self.places, -1)[place] == ranking.own, place, -1)
        return replace(inside, own=own), self.below - self.is_below[ranking.own] * ranking.new_mass
