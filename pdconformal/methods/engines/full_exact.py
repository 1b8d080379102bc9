"""Full conformal for least squares and ridge, exactly.

Add the row (x, y), and let u be its residual after refitting. Then y = mu(x) + (1 + |z|^2) u,
and training row i has the residual e_i - c_i u, with c_i = z . z_i. So row i is at least as
strange as the new row where |e_i - c_i u| >= |u|. If |c_i| < 1, that is an interval around 0
with the ends +- |e_i| / (1 +- sign(e_i) c_i), and the set's ends are their order statistics.
Otherwise it is unbounded, and the set is found by a sweep.
"""

from __future__ import annotations

from collections.abc import Iterator
from fractions import Fraction
from functools import cached_property

import numpy as np

from pdconformal.core.rows import Array, Rows, Tail, blocks, members
from pdconformal.methods.engines.leave_one_out import solve
from pdconformal.methods.jackknife_plus import leave_one_out
from pdconformal.methods.problem import CHUNK, Calibration, OwnRows, Problem
from pdconformal.models.base import rebuilt
from pdconformal.models.least_squares import MIN_SLACK, Solution
from pdconformal.sets.base import Pieces, Sets, Stacked, hull, join_pieces
from pdconformal.sets.ends import Pool, Ranking
from pdconformal.sets.pruned import PrunedEnds
from pdconformal.sets.sweep import Vote, sweep

#: A slope this near to 1 is a tie, and ties conform.
TIE = 1e-9


class ExactFull(Calibration):
    def __init__(self, problem: Problem) -> None:
        self.problem, self.pool = problem, Pool.of_all(problem.rows, problem.tails)
        self.fit = solve(problem)
        self.width = problem.rows.X.shape[1]
        if self.fit.factors.rank == len(problem) and not self.fit.learner.penalty:
            self.unbounded = (
                "with as many columns as rows, least squares can pass through any new row. Use "
                "jackknife_plus, or model=Ridge()"
            )

    def _classes(self, new: Rows) -> list[Array]:
        """New rows that teach the formula's terms the same thing when each is added."""
        terms = self.problem.terms
        if terms is None:
            return [np.arange(len(new))]
        labels = terms.same_with(self.problem.rows.raw, new.raw)
        return [which for _, which in members(np.arange(len(new)) if labels is None else labels)]

    def runs(self, new: Rows) -> list[Array]:
        return [c[run] for c in self._classes(new) for run in blocks(len(c), self.width, CHUNK)]

    def refits(self, new: Rows) -> int:
        return 0 if self.problem.terms is None else len(self._classes(new))

    def at(self, new: Rows) -> Sets:
        terms, rows = self.problem.terms, self.problem.rows
        if terms is None:
            return _NewEnds(self.pool, new, self.fit)
        # The knots are learned with the new row, so that it is treated like the others.
        basis = terms.learn({k: np.append(v, new.raw[k][:1]) for k, v in rows.raw.items()})
        ends = _NewEnds(self.pool, rebuilt(new, basis), solve(self.problem, rebuilt(rows, basis)))
        sets = Stacked([(np.arange(len(new)), ends)])
        sets.pred = self.fit.model(new)  # from the fit that never saw the new row
        return sets

    def own(self) -> OwnRows:
        return OwnRows.by(_Own(self.problem, self.fit), self.fit.outliers, ExactFull)

    @cached_property
    def _jackknife(self) -> Calibration:
        """Full conformal holds no row out, so its diagnostics are those of the jackknife."""
        return leave_one_out(self.problem)

    def scores(self, tail: Tail) -> Array:
        return self._jackknife.scores(tail)

    def strays(self, new: Rows) -> Array:
        return self._jackknife.strays(new)


class _Own(Calibration):
    def __init__(self, problem: Problem, fit: Solution) -> None:
        self.problem, self.pool = problem, Pool.of_all(problem.rows, problem.tails, own=True)
        self.fit, self.width = fit, fit.factors.rank

    def at(self, new: Rows) -> Sets:
        return _OwnEnds(self.pool, new, self.fit)


class FullEnds(PrunedEnds):
    """Candidates are values of u. For a new row, e_i becomes e_i + lift * c_i."""

    fit: Solution
    Z: Array  # c_i = Z[row] . z_i
    stretch: Array  # infinite if the fit can pass through the new row, whatever its y
    lift: Array | None = None
    lift_unit = 0.0  # |lift| |Z[row]| <= reach * lift_unit

    def terms(self, rows: Array, cols: Array) -> tuple[Array, Array]:
        c, e = self.Z[rows] @ self.fit.Z[cols].T, self.fit.e[cols]
        if self.lift is not None:
            e = e + self.lift[rows, None] * c
        return np.where(np.abs(e) > self.fit.tolerance, e, 0), c

    def candidates(self, tail: Tail, rows: Array, cols: Array) -> Array:
        e, c = self.terms(rows, cols)
        if tail.both:
            c *= np.copysign(1, tail.sign * e)
        c += 1
        return np.divide(tail.score(e), c, out=c)

    def bracket(self, tail: Tail, reach: float, cols: Array) -> tuple[Array, Array]:
        c, score = reach * self.fit.norm[cols], tail.score(self.fit.e[cols])
        slack = (np.abs(score) + self.lift_unit) * c / (1 - c) + 2 * self.fit.tolerance / (1 - c)
        slack[c >= 1 - TIE] = np.inf
        return score - slack, score + slack

    def to_end(self, tail: Tail, rows: Array, candidate: Array) -> Array:
        return super().to_end(tail, rows, self.stretch[rows] * candidate)

    def from_end(self, tail: Tail, rows: Array, end: Array) -> Array:
        return super().from_end(tail, rows, end) / self.stretch[rows]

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
                p[row] = min(p[row], self.p_value(one, np.array([against]))[0] / float(tail.share))
        return p

    @cached_property
    def swept(self) -> Array:
        """The rows with some |c_i| of 1 or more."""
        norm, found = self.fit.norm, np.zeros(len(self.new), bool)
        rows = np.flatnonzero(self.reach * norm.max() >= 1 - 2 * TIE)
        cols = np.flatnonzero(norm * self.reach.max() >= 1 - 2 * TIE)
        for run in blocks(len(rows), len(cols)):
            large = np.abs(self.terms(rows[run], cols)[1]) >= 1 - TIE
            if self.pool.own:
                large &= self.new.id[rows[run], None] != cols
            found[rows[run]] = large.any(axis=1)
        return found

    def _swept_rows(self) -> Iterator[Ranking]:
        for ranking in self.rankings:
            for place in np.flatnonzero(self.swept[ranking.rows]):
                yield ranking[place : place + 1]

    def _sweep(self, alpha: Fraction) -> Pieces:
        found = []
        for one in self._swept_rows():
            mass = np.ones(len(one.cols)) if one.mass is None else one.mass
            votes = [
                Vote(left, right, mass[place], mass.sum(), self.need(one, alpha * tail.share)[0])
                for tail, left, right, place in self.accepted(one)
            ]
            found.append((one.rows, sweep(votes)))
        return join_pieces(found)

    def accepted(self, one: Ranking) -> Iterator[tuple[Tail, Array, Array, Array]]:
        """For one new row and each score, the intervals of y where a row is at least as strange."""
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
            left, right = self.pred[one.rows] + self.stretch[one.rows] * u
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


class _NewEnds(FullEnds):
    def __init__(self, pool: Pool, new: Rows, fit: Solution) -> None:
        super().__init__(pool, new, fit.model(new))
        self.fit, self.Z = fit, fit.factors.whiten(new.X)
        w = fit.factors.relative(new.weight, len(new))
        squared = np.einsum("ij,ij->i", self.Z, self.Z)
        free = fit.factors.undetermined(new.X) & (w > 0)
        self.stretch, w = np.where(free, np.inf, 1 + w * squared), w * ~free
        self.reach = w * np.sqrt(squared)
        self.Z *= w[:, None]


class _OwnEnds(FullEnds):
    """The same terms for the fit without row i, from those of the fit with it."""

    def __init__(self, pool: Pool, new: Rows, fit: Solution) -> None:
        i = new.id
        super().__init__(pool, new, new.y - fit.r[i])
        free = 1 - fit.h[i] < MIN_SLACK
        slack = np.where(free, 1, 1 - fit.h[i])
        w = fit.w[i] * ~free / slack
        self.fit, self.Z = fit, fit.Z[i] * w[:, None]
        self.stretch, self.lift = np.where(free, np.inf, 1 / slack), fit.e[i]
        self.lift_unit = float(np.abs(fit.e).mean()) or 1.0
        self.reach = w * fit.norm[i] * np.maximum(1, np.abs(self.lift) / self.lift_unit)
