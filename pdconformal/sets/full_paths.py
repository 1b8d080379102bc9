"""Exact full conformal, for a model whose residuals are piecewise linear in the new response.

Training row i is at least as strange as the new row where |r_i(y)| >= |u(y)|, u being the new
row's residual. If u moves faster than every r_i, that is the interval between the y at which
r_i = u and the y at which r_i = -u, and the set's ends are order statistics of those. Otherwise
each piece is solved by itself, and the set is found by a sweep.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from pdconformal.core.bands import Band, Tail
from pdconformal.core.rows import Array, Rows, blocks
from pdconformal.models.solver import AddedRowPaths, AddedRowResiduals
from pdconformal.sets.base import Pieces, join_pieces
from pdconformal.sets.full import TIE, FullSets, LinearFullSets
from pdconformal.sets.pool import Pool, Ranking
from pdconformal.sets.pruned import Tails


def exact_full_sets(pool: Pool, new: Rows, added: AddedRowResiduals | AddedRowPaths) -> FullSets:
    """The sets that follow from either form of a solver's answer."""
    if isinstance(added, AddedRowPaths):
        return PathSets(pool, new, added)
    return LinearFullSets(pool, new, added)


class PathSets(FullSets):
    """The candidates are responses."""

    def __init__(self, pool: Pool, new: Rows, added: AddedRowPaths) -> None:
        super().__init__(pool, new, added, Band.around(np.zeros(len(new))))
        self.added, self.paths = added, added.paths
        self.first = np.searchsorted(self.paths.row, np.arange(len(new) + 1))  # of a row's pieces
        self._accepted: dict[int, list[tuple[Tail, Array, Array, Array]]] = {}

    def with_tails(self, tails: tuple[Tail, ...], keep_delta: bool = True) -> PathSets:
        return PathSets(self.pool.with_tails(tails, keep_delta), self.new, self.added)

    def candidates_by_tail(self, tails: Tails, rows: Array, cols: Array) -> Iterator[Array]:
        for tail in tails:
            ends = self._crossings[tail.sign][rows]
            yield ends if len(cols) == ends.shape[1] else ends.take(cols, axis=1)

    @cached_property
    def _crossings(self) -> dict[int, Array]:
        """For each end, the last response at which each row is as strange, times the end's sign."""
        paths, both = self.paths, self.pool.tails[0].both
        upper, lower = np.empty((2, len(self.new), paths.slopes.shape[1]))
        for run in blocks(len(self.new), upper.shape[1] * len(paths.row) // len(self.new)):
            with np.errstate(divide="ignore", invalid="ignore", over="ignore"):  # in swept rows
                equal = self._root(run, 1)
                opposite = self._root(run, -1) if both else equal
            # The allowance keeps a response that ties inside, despite rounding.
            np.add(np.maximum(equal, opposite), paths.tolerance, out=upper[run])
            np.subtract(paths.tolerance, np.minimum(equal, opposite), out=lower[run])
        return {1: upper, -1: lower}

    def _root(self, rows: slice, sign: int) -> Array:
        """The y at which r_i = sign * u, for rows in which their difference is monotone."""
        paths, first = self.paths, self.first[rows]
        k = slice(first[0], self.first[rows.stop])
        root = paths.residuals[k] - sign * paths.new_residual[k, None]
        root /= sign * paths.new_slope[k, None] - paths.slopes[k]
        root += paths.origin[k, None]
        if len(root) == len(first):
            return root
        # Go from one point towards the root, adding up how much of each piece is crossed.
        start, stop = paths.start[k, None], paths.stop[k, None]
        point = paths.origin[self.first[paths.row[k]], None]
        crossed = np.minimum(np.maximum(root, start), stop) - np.clip(point, start, stop)
        return paths.origin[first, None] + np.add.reduceat(crossed, first - first[0])

    @cached_property
    def swept(self) -> Array:
        """The rows for which some training residual can keep up with the new row's."""
        paths = self.paths
        steepest = np.empty(len(paths.row))
        for run in blocks(len(steepest), paths.slopes.shape[1]):
            slopes = np.abs(paths.slopes[run])
            if self.pool.own:
                slopes[np.arange(len(slopes)), self.new.id[paths.row[run]]] = 0
            steepest[run] = slopes.max(axis=1)
        keeps_up = steepest >= paths.new_slope * (1 - 4 * TIE)
        return np.logical_or.reduceat(keeps_up, self.first[:-1])

    def accepted(self, one: Ranking) -> Iterator[tuple[Tail, Array, Array, Array]]:
        row, tails = int(one.rows[0]), self.pool.tails
        if row not in self._accepted:
            asked = tails[:1] if tails[0].both else tails
            self._accepted[row] = [(tail, *self._intervals(one, tail)) for tail in asked]
        return iter(self._accepted[row])

    def _intervals(self, one: Ranking, tail: Tail) -> tuple[Array, Array, Array]:
        paths, k = self.paths, slice(*self.first[one.rows[0] : one.rows[0] + 2])
        r, slope = paths.residuals[k].take(one.cols, 1), paths.slopes[k].take(one.cols, 1)
        u, new_slope = paths.new_residual[k, None], paths.new_slope[k, None]

        def where_above(sign: int, new_sign: int) -> tuple[Array, Array]:
            gap = _difference(sign * r, new_sign * u, paths.tolerance)
            return _half_line(gap, _difference(sign * slope, new_sign * new_slope, 0))

        if tail.both:  # r >= |u|, or -r >= |u|
            halves = np.array([[where_above(s, t) for t in (1, -1)] for s in (1, -1)])
            left, right = halves[:, :, 0].max(axis=1), halves[:, :, 1].min(axis=1)
        else:
            left, right = np.array(where_above(tail.sign, tail.sign))[:, None]
        # The allowance joins what rounding would part, at a tie or from one piece to the next.
        left = np.maximum(left + paths.origin[k, None], paths.start[k, None]) - paths.tolerance
        right = np.minimum(right + paths.origin[k, None], paths.stop[k, None]) + paths.tolerance
        if one.own is not None:
            left[:, :, one.own], right[:, :, one.own] = -np.inf, np.inf
        some = (left <= right) & (left < np.inf) & (right > -np.inf)
        place, left, right = np.nonzero(some)[2], left[some], right[some]
        # With each row's left and right ends sorted apart, its overlapping intervals join up.
        left, right = (ends[np.lexsort((ends, place))] for ends in (left, right))
        joined = join_pieces([(np.arange(len(one.cols)), Pieces(np.sort(place), left, right))])
        return joined.lower, joined.upper, joined.row


def _difference(a: Array, b: Array, tolerance: float) -> Array:
    """a - b, or zero where they tie."""
    difference = a - b
    return np.where(np.abs(difference) > TIE * np.abs(b) + tolerance, difference, 0)


def _half_line(value: Array, slope: Array) -> tuple[Array, Array]:
    """The ends of the range of t in which value + slope * t >= 0."""
    with np.errstate(divide="ignore", invalid="ignore"):
        root = -value / slope
    never = (slope == 0) & (value < 0)
    left, right = np.where(slope > 0, root, -np.inf), np.where(slope < 0, root, np.inf)
    return np.where(never, np.inf, left), np.where(never, -np.inf, right)
