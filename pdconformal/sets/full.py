"""Exact full conformal, where the residuals are linear or piecewise linear in the new response.

If the new row's residual is u, training row i has the residual e_i - c_i u. So row i is at least
as strange as the new row where |e_i - c_i u| >= |u|. If |c_i| < 1, that is an interval around 0
with the ends +- |e_i| / (1 +- sign(e_i) c_i), and the set's ends are their order statistics.
Otherwise it is unbounded, and the set is found by a sweep.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from fractions import Fraction
from functools import cached_property

import numpy as np
import pandas as pd

from pdconformal.core.bands import UPPER, Band, Tail
from pdconformal.core.rows import Array, Rows, blocks
from pdconformal.models.solver import AddedRowPaths, AddedRowResiduals
from pdconformal.sets.base import Pieces, Vote, hull, join_pieces, sweep
from pdconformal.sets.pool import Pool, Ranking
from pdconformal.sets.pruned import SolvedSets, Tails
from pdconformal.sets.trace import Trace, accepted_ranges, p_value_trace

#: A slope this near to 1 is a tie, and ties conform.
TIE = 1e-9


class FullSets(SolvedSets):
    """Order statistics where each training row accepts one interval, and otherwise a sweep."""

    @cached_property
    @abstractmethod
    def swept(self) -> Array:
        """Which rows need the sweep."""

    @abstractmethod
    def accepted(self, one: Ranking) -> Iterator[tuple[Tail, Array, Array, Array]]:
        """For one new row and each score, the intervals of y where a row is at least as strange.

        Each entry has a tail, left and right ends, and their places in the ranking.
        """

    def bounds(self, alpha: Fraction) -> tuple[Array, Array]:
        lower, upper = super().bounds(alpha)
        if self.swept.any():
            lower, upper = np.where(
                self.swept, hull(self._sweep(alpha), len(lower)), (lower, upper)
            )
        return lower, upper

    def pieces(self, alpha: Fraction) -> Pieces:
        lower, upper = super().bounds(alpha)
        row, every = np.flatnonzero(~self.swept), np.arange(len(lower))
        return join_pieces(
            [(every, Pieces(row, lower[row], upper[row])), (every, self._sweep(alpha))]
        )

    def p_values(self, low: Array, high: Array) -> Array:
        p = super().p_values(low, high)
        for one in self._swept_rows():
            (row,), p[one.rows] = one.rows, 1
            for tail, left, right, place in self.accepted(one):
                meets = (left <= high[row]) & (right >= low[row]) & (left <= right)
                against = one.weigh(~np.isin(np.arange(len(one.cols)), place[meets]))
                p[row] = min(p[row], one.p_value(np.array([against]))[0] / float(tail.share))
        return p

    def trace(self, alpha: Fraction, labels: pd.Index) -> Trace:
        (ranking,) = self.rankings
        table = accepted_ranges(self.pool, ranking, list(self.accepted(ranking)), labels)
        return p_value_trace(self, alpha, "exact", table, ranking)

    def _swept_rows(self) -> Iterator[Ranking]:
        for ranking in self.rankings:
            for place in np.flatnonzero(self.swept[ranking.rows]):
                yield ranking[place : place + 1]

    def _sweep(self, alpha: Fraction) -> Pieces:
        found = []
        for one in self._swept_rows():
            mass = np.ones(len(one.cols)) if one.mass is None else one.mass
            votes = [
                Vote(
                    left,
                    right,
                    mass[place],
                    mass.sum(),
                    one.mass_needed(alpha * tail.share)[0],
                )
                for tail, left, right, place in self.accepted(one)
            ]
            found.append((one.rows, sweep(votes)))
        return join_pieces(found)


class LinearFullSets(FullSets):
    """The candidates are values of u."""

    def __init__(self, pool: Pool, new: Rows, residuals: AddedRowResiduals) -> None:
        super().__init__(pool, new, residuals, Band.around(residuals.centre, residuals.stretch))
        self.terms, self.slope_limit = residuals.intercepts_and_slopes, residuals.slope_limit

    def candidates_by_tail(self, tails: Tails, rows: Array, cols: Array) -> Iterator[Array]:
        e, c = self.terms(rows, cols)
        if not tails[0].both:
            yield from (tail.sign * e / (1 + c) for tail in tails)
            return
        # As when the new row joins a level's only row: that row is always as strange as it is.
        always = None if e.all() else (e == 0) & (np.abs(c) >= 1 - TIE)
        size = np.abs(e)
        c *= np.copysign(1, e)
        for tail in tails:  # the u at which |e_i - c_i u| = |u|
            ends = 1 + c if tail.sign > 0 else 1 - c
            np.divide(size, ends, out=ends)
            yield ends if always is None else np.where(always, np.inf, ends)

    @cached_property
    def swept(self) -> Array:
        """The rows for which some training row accepts two rays, or a ray the wrong way."""
        limit, found = self.slope_limit, np.zeros(len(self.new), bool)
        with np.errstate(invalid="ignore"):  # no radius times no limit is no slope
            rows = np.flatnonzero(self.radius * limit.max() >= 1 - 2 * TIE)
            cols = np.flatnonzero(limit * self.radius.max() >= 1 - 2 * TIE)
        for run in blocks(len(rows), len(cols)):
            e, c = self.terms(rows[run], cols)
            large = (np.abs(c) >= 1 - TIE) & (e != 0) if self.pool.tails[0].both else c <= TIE - 1
            if self.pool.own:
                large &= self.new.id[rows[run], None] != cols
            found[rows[run]] = large.any(axis=1)
        return found

    def accepted(self, one: Ranking) -> Iterator[tuple[Tail, Array, Array, Array]]:
        e, c = (np.ravel(values) for values in self.terms(one.rows, one.cols))
        c = np.where(np.abs(np.abs(c) - 1) < TIE, np.sign(c), c)
        tails = self.pool.tails
        for tail in tails[:1] if tails[0].both else tails:
            with np.errstate(divide="ignore", invalid="ignore"):
                left, right, outside = (
                    _two_sided(e, c) if tail.both else _one_sided(e, c, tail.sign)
                )
            if one.own is not None:
                left[one.own], right[one.own], outside[one.own] = -np.inf, np.inf, False
            rays = np.full(outside.sum(), np.inf)  # such a row accepts all but (left, right)
            u = np.array(
                [
                    np.append(np.where(outside, -np.inf, left), right[outside]),
                    np.append(np.where(outside, left, right), rays),
                ]
            )
            left, right = self.centre.take(one.rows).end(u, UPPER)
            yield tail, left, right, np.append(np.arange(len(e)), np.flatnonzero(outside))


def _two_sided(e: Array, c: Array) -> tuple[Array, Array, Array]:
    """Solve |e - c u| >= |u|."""
    left, right = np.sort([e / (1 + c), -e / (1 - c)], axis=0)
    always = (e == 0) & (np.abs(c) >= 1)
    left[always], right[always] = -np.inf, np.inf
    return left, right, (np.abs(c) > 1) & ~always


def _one_sided(e: Array, c: Array, sign: int) -> tuple[Array, Array, Array]:
    """Solve sign (e - c u) >= sign u."""
    root, slope = e / (1 + c), sign * (1 + c)
    left, right = np.where(slope < 0, root, -np.inf), np.where(slope > 0, root, np.inf)
    never = (slope == 0) & (sign * e < 0)
    left[never], right[never] = np.inf, -np.inf
    return left, right, np.zeros(len(e), bool)


# Residuals that are piecewise linear in the new response.
#
# Training row i is at least as strange as the new row where |r_i(y)| >= |u(y)|, u being the new
# row's residual. If u moves faster than every r_i, that is the interval between the y at which
# r_i = u and the y at which r_i = -u, and the set's ends are order statistics of those. Otherwise
# each piece is solved by itself, and the set is found by a sweep.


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
            difference = _difference(sign * r, new_sign * u, paths.tolerance)
            return _half_line(difference, _difference(sign * slope, new_sign * new_slope, 0))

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
