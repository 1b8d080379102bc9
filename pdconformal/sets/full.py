"""Exact full conformal, where the residuals are linear or piecewise linear in the new response.

If the new row's residual is u, training row i has the residual e_i - c_i u. So row i is at least
as strange as the new row where |e_i - c_i u| >= |u|. If |c_i| < 1, that is an interval around 0
with the ends +- |e_i| / (1 +- sign(e_i) c_i), and the set's ends are their order statistics.
Otherwise it is unbounded, and the set is found by a sweep.
"""

from __future__ import annotations

from abc import abstractmethod
from fractions import Fraction
from functools import cached_property

import numpy as np

from pdconformal.core.bands import UPPER, Band, Tail
from pdconformal.core.rows import Array, Rows, blocks
from pdconformal.models.solver import AddedRowPaths, AddedRowResiduals, ResidualPaths
from pdconformal.sets.base import Pieces, hull, join_pieces
from pdconformal.sets.pool import Pool, Ranking
from pdconformal.sets.pruned import SolvedSets
from pdconformal.sets.trace import Accepted
from pdconformal.sets.votes import SweptSets

#: A slope this near to 1 is a tie, and ties conform.
TIE = 1e-9


class FullSets(SolvedSets, SweptSets):
    """Order statistics where each training row accepts one interval, and otherwise a sweep."""

    kind = "exact"

    @cached_property
    @abstractmethod
    def swept(self) -> Array:
        """Which rows need the sweep."""

    @abstractmethod
    def paths_of(self, one: Ranking) -> ResidualPaths:
        """The residuals of one new row and of its candidates, on the candidates' own scale."""

    def accepted(self, one: Ranking) -> list[Accepted]:
        paths, centre, tails = self.paths_of(one), self.centre.take(one.rows), self.pool.tails
        found = []
        for tail in tails[:1] if tails[0].both else tails:
            place, left, right = _as_strange(paths, tail, one.own)
            found.append(Accepted(tail, centre.end(left, UPPER), centre.end(right, UPPER), place))
        return found

    def bounds(self, alpha: Fraction) -> tuple[Array, Array]:
        lower, upper = super().bounds(alpha)
        if self.swept.any():
            swept = hull(self.sweep(alpha, self.swept), len(lower))
            lower, upper = np.where(self.swept, swept, (lower, upper))
        return lower, upper

    def pieces(self, alpha: Fraction) -> Pieces:
        lower, upper = super().bounds(alpha)
        row, every = np.flatnonzero(~self.swept), np.arange(len(lower))
        plain = Pieces(row, lower[row], upper[row])
        return join_pieces([(every, plain), (every, self.sweep(alpha, self.swept))])

    def p_values(self, low: Array, high: Array) -> Array:
        p = super().p_values(low, high)
        for one in self.one_by_one(self.swept):
            (row,), p[one.rows] = one.rows, 1
            for tail, left, right, place in self.accepted(one):
                meets = (left <= high[row]) & (right >= low[row])
                against = one.weigh(~np.isin(np.arange(len(one.cols)), place[meets]))
                p[row] = min(p[row], one.p_value(np.array([against]))[0] / float(tail.share))
        return p


class LinearFullSets(FullSets):
    """The candidates are values of u."""

    def __init__(self, pool: Pool, new: Rows, residuals: AddedRowResiduals) -> None:
        super().__init__(pool, new, residuals, Band.around(residuals.centre, residuals.stretch))
        self.terms, self.slope_limit = residuals.intercepts_and_slopes, residuals.slope_limit

    def candidates(self, tail: Tail, rows: Array, cols: Array) -> Array:
        e, c = self.terms(rows, cols)
        if not tail.both:
            return tail.sign * e / (1 + c)
        ends = np.abs(e) / (1 + np.copysign(1, tail.sign * e) * c)  # where |e_i - c_i u| = |u|
        if not e.all():  # as when the new row joins a level's only row, which is always as strange
            ends[(e == 0) & (np.abs(c) >= 1 - TIE)] = np.inf
        return ends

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

    def paths_of(self, one: Ranking) -> ResidualPaths:
        (e, c), zero = self.terms(one.rows, one.cols), np.zeros(1)
        return ResidualPaths.straight(zero, (e, -c), (zero, np.ones(1)), tolerance=0)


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
        self._accepted: dict[int, list[Accepted]] = {}

    def with_tails(self, tails: tuple[Tail, ...], keep_delta: bool = True) -> PathSets:
        return PathSets(self.pool.with_tails(tails, keep_delta), self.new, self.added)

    def candidates(self, tail: Tail, rows: Array, cols: Array) -> Array:
        return self._crossings[tail.sign][rows].take(cols, axis=1)

    @cached_property
    def _crossings(self) -> dict[int, Array]:
        """For each end, the last response at which each row is as strange, times the end's sign."""
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):  # in swept rows
            equal = self._root(1)
            opposite = self._root(-1) if self.pool.tails[0].both else equal
        tolerance = self.paths.tolerance  # keeps a response that ties inside, despite rounding
        return {
            1: tolerance + np.maximum(equal, opposite),
            -1: tolerance - np.minimum(equal, opposite),
        }

    def _root(self, sign: int) -> Array:
        """The y at which r_i = sign * u, for rows in which their difference is monotone."""
        paths, first = self.paths, self.first[:-1]
        root = paths.residuals - sign * paths.new_residual[:, None]
        root /= sign * paths.new_slope[:, None] - paths.slopes
        root += paths.origin[:, None]
        if len(root) == len(first):
            return root
        # Go from one point towards the root, adding up how much of each piece is crossed.
        point, ends = paths.origin[first, None], (paths.start[:, None], paths.stop[:, None])
        crossed = np.clip(root, *ends) - np.clip(point[paths.row], *ends)
        return point + np.add.reduceat(crossed, first)

    @cached_property
    def swept(self) -> Array:
        """The rows for which some training residual can keep up with the new row's."""
        paths, slopes = self.paths, np.abs(self.paths.slopes)
        if self.pool.own:
            slopes[np.arange(len(slopes)), self.new.id[paths.row]] = 0
        keeps_up = slopes.max(axis=1) >= paths.new_slope * (1 - 4 * TIE)
        return np.logical_or.reduceat(keeps_up, self.first[:-1])

    def paths_of(self, one: Ranking) -> ResidualPaths:
        pieces = slice(*self.first[one.rows[0] : one.rows[0] + 2])
        return self.paths.part(pieces, one.cols)

    def accepted(self, one: Ranking) -> list[Accepted]:
        """A path may have many pieces, so its intervals are kept for the next alpha."""
        (row,) = one.rows
        if row not in self._accepted:
            self._accepted[row] = super().accepted(one)
        return self._accepted[row]


def _as_strange(paths: ResidualPaths, tail: Tail, own: Array | None) -> Pieces:
    """From one new row's paths, the intervals in which each candidate is at least as strange."""
    u, new_slope, origin = (
        paths.new_residual[:, None],
        paths.new_slope[:, None],
        paths.origin[:, None],
    )

    def where_above(sign: int, new_sign: int) -> tuple[Array, Array]:
        """The ends of the range in which sign * r >= new_sign * u, from each piece's origin."""
        value = _difference(sign * paths.residuals, new_sign * u, paths.tolerance)
        slope = _difference(sign * paths.slopes, new_sign * new_slope, 0)
        with np.errstate(divide="ignore", invalid="ignore"):
            root = -value / slope
        never = (slope == 0) & (value < 0)
        left = np.where(slope > 0, root, np.where(never, np.inf, -np.inf))
        return left, np.where(slope < 0, root, np.inf)

    if tail.both:  # r >= |u|, or -r >= |u|
        halves = np.array([[where_above(s, t) for t in (1, -1)] for s in (1, -1)])
        left, right = halves[:, :, 0].max(axis=1), halves[:, :, 1].min(axis=1)
    else:
        left, right = np.array(where_above(tail.sign, tail.sign))[:, None]
    # The allowance joins what rounding would part, at a tie or from one piece to the next.
    left = np.maximum(left + origin, paths.start[:, None]) - paths.tolerance
    right = np.minimum(right + origin, paths.stop[:, None]) + paths.tolerance
    if own is not None:
        left[:, :, own], right[:, :, own] = -np.inf, np.inf
    some = (left <= right) & (left < np.inf) & (right > -np.inf)
    place = np.nonzero(some)[2]
    # With each candidate's left and right ends sorted apart, its overlapping intervals join up.
    left, right = (ends[np.lexsort((ends, place))] for ends in (left[some], right[some]))
    return Pieces(np.sort(place), left, right).merged()


def _difference(a: Array, b: Array, tolerance: float) -> Array:
    """a - b, or zero where they tie."""
    difference = a - b
    return np.where(np.abs(difference) > TIE * np.abs(b) + tolerance, difference, 0)
