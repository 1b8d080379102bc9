"""Exact full conformal, for a model whose residuals are linear in the new response.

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
from pdconformal.models.solver import AddedRowResiduals
from pdconformal.sets.base import Pieces, hull, join_pieces
from pdconformal.sets.pool import Pool, Ranking
from pdconformal.sets.pruned import SolvedSets, Tails
from pdconformal.sets.sweep import Vote, sweep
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
        for tail in tails:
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
