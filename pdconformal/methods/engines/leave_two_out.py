"""Jackknife+ on the frame's own rows, for least squares and ridge.

Row i gets jackknife+ on the other rows, whose fits leave out i and one more row j. With
H = z_i . z_j, the residual of row j under that fit is

    s = (e_j (1 - h_i) + H e_i) / ((1 - h_i)(1 - h_j) - H^2),

and it predicts y_i - r_i - H s / (1 - h_i) at x_i. The code also carries the weights.
"""

from __future__ import annotations

import numpy as np

from pdconformal.core import limits
from pdconformal.core.rows import Array, Rows, Tail
from pdconformal.methods.engines.leave_one_out import solve
from pdconformal.methods.problem import Calibration, Problem
from pdconformal.models.least_squares import MIN_SLACK, Solution
from pdconformal.sets.ends import Pool
from pdconformal.sets.pruned import PrunedEnds


class LeaveTwoOut(Calibration):
    def __init__(self, problem: Problem, solution: Solution | None) -> None:
        self.problem, self.pool = problem, Pool.of_all(problem.rows, problem.tails, own=True)
        self.fit = fit = solution or solve(problem)
        self.width = fit.Z.shape[1]
        self.slack = np.maximum(1 - fit.h, MIN_SLACK)
        self.unit = float(np.abs(fit.e).mean()) or 1.0
        # Where the formula would divide by almost zero, one row of the pair is really left out.
        delicate = [i for i in np.flatnonzero(fit.h > 0.45).tolist() if self._is_delicate(i)]
        limits.check_factorisations(len(delicate), *problem.rows.X.shape)
        self.refit_of = np.full(len(problem), -1)
        self.refit_of[delicate] = np.arange(len(delicate))
        # Without delicate row d and row j: the residuals of j, and of d.
        self.of_other, self.of_delicate = np.zeros((2, len(delicate), len(problem)))
        for d, i in enumerate(delicate):
            others = np.delete(self.pool.source, i)
            rest = solve(problem, problem.rows[others])
            z = rest.factors.whiten(problem.rows.X[[i]])[0]
            self.of_other[d, others] = rest.r
            self.of_delicate[d, others] = fit.r[i] + (rest.Z @ z) * rest.w * rest.r
            without_both = rest.apart(problem.rows[i : i + 1])[0]
            self.of_delicate[d, others[rest.apart.ids]] = problem.rows.y[i] - without_both

    def _is_delicate(self, i: int) -> bool:
        fit = self.fit
        determinant = (1 - fit.h[i]) * (1 - fit.h) - fit.w[i] * fit.w * (fit.Z @ fit.Z[i]) ** 2
        determinant[i] = 1 - fit.h[i]
        return bool((determinant[fit.h <= fit.h[i]] < MIN_SLACK).any())

    def at(self, new: Rows) -> _Ends:
        return _Ends(self, new)


class _Ends(PrunedEnds):
    def __init__(self, pairs: LeaveTwoOut, new: Rows) -> None:
        fit, i = pairs.fit, new.id
        super().__init__(pairs.pool, new, new.y - fit.r[i])
        self.pairs = pairs
        stretch = np.maximum(1, np.sqrt(fit.w[i])) / pairs.slack[i]
        self.reach = fit.norm[i] * np.maximum(fit.w[i] * np.abs(fit.r[i]) / pairs.unit, stretch)
        self.reach[pairs.refit_of[i] >= 0] = np.inf

    def candidates(self, tail: Tail, rows: Array, cols: Array) -> Array:
        pairs, fit, i, j = self.pairs, self.pairs.fit, self.new.id[rows], cols
        H = fit.Z[i] @ fit.Z[j].T
        g = H * (1 / pairs.slack[i, None])
        if fit.rows.weight is not None:
            H, g = H * fit.w[i, None], g * fit.w[j]
        s = (fit.e[j] + H * fit.r[i, None]) / (pairs.slack[j] - H * g)
        drop = np.multiply(g, s, out=g)  # mu_-i(x_i) - mu_-ij(x_i)
        if len(pairs.of_other):
            a, b = np.flatnonzero(pairs.refit_of[i] >= 0), np.flatnonzero(pairs.refit_of[j] >= 0)
            by_column, by_row = np.ix_(pairs.refit_of[j[b]], i), np.ix_(pairs.refit_of[i[a]], j)
            s[:, b] = pairs.of_delicate[by_column].T
            drop[:, b] = (pairs.of_other[by_column] - fit.r[i]).T
            s[a] = pairs.of_other[by_row]
            drop[a] = pairs.of_delicate[by_row] - fit.r[i[a], None]
        return (np.subtract if tail.sign > 0 else np.add)(tail.score(s), drop, out=drop)

    def bracket(self, tail: Tail, reach: float, cols: Array) -> tuple[Array, Array]:
        pairs, fit = self.pairs, self.pairs.fit
        norm, r = fit.norm[cols], fit.r[cols]
        least = pairs.slack[cols] - fit.h[cols] * reach**2  # of s's denominator
        largest = (np.abs(fit.e[cols]) + norm * (reach * pairs.unit)) / least  # of |s|
        slack = largest - np.abs(r) + fit.w[cols] * norm * reach * largest
        slack[(least <= MIN_SLACK) | (pairs.refit_of[cols] >= 0)] = np.inf
        return tail.score(r) - slack, tail.score(r) + slack
