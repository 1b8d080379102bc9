"""Jackknife+ on the frame's own rows, for least squares and ridge.

Row i gets jackknife+ on the other rows, whose fits leave out i and one more row j. With
H = z_i . z_j, the residual of row j under that fit is

    s = (e_j (1 - h_i) + H e_i) / ((1 - h_i)(1 - h_j) - H^2),

and it predicts y_i - r_i - H s / (1 - h_i) at x_i. The code also carries the weights.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from pdconformal.core import limits
from pdconformal.core.rows import Array, Rows
from pdconformal.models.least_squares.solution import MIN_SLACK, Solution
from pdconformal.models.solver import ClosedForm, HeldOutPredictions


class LeaveTwoOut(ClosedForm[HeldOutPredictions]):
    def __init__(self, fit: Solution, solve: Callable[[Rows], Solution]) -> None:
        self.fit, self.width, rows = fit, fit.Z.shape[1], fit.rows
        self.slack = np.maximum(1 - fit.h, MIN_SLACK)
        self.unit = float(np.abs(fit.e).mean()) or 1.0
        # Where the formula would divide by almost zero, one row of the pair is really left out.
        refitted = [i for i in np.flatnonzero(fit.h > 0.45).tolist() if self._needs_refit(i)]
        limits.check_factorisations(len(refitted), *rows.X.shape)
        self.refit_of = np.full(len(rows), -1)
        self.refit_of[refitted] = np.arange(len(refitted))
        # Without such a row i and another row j: the residuals of j, and of i.
        self.of_other, self.of_refitted = np.zeros((2, len(refitted), len(rows)))
        for k, i in enumerate(refitted):
            others = np.delete(np.arange(len(rows)), i)
            rest = solve(rows[others])
            z = rest.factors.whiten(rows.X[[i]])[0]
            self.of_other[k, others] = rest.r
            self.of_refitted[k, others] = fit.r[i] + (rest.Z @ z) * rest.w * rest.r
            without_both = rest.separate_fits(rows[i : i + 1])[0]
            self.of_refitted[k, others[rest.separate_fits.ids]] = rows.y[i] - without_both

    def _needs_refit(self, i: int) -> bool:
        fit = self.fit
        determinant = (1 - fit.h[i]) * (1 - fit.h) - fit.w[i] * fit.w * (fit.Z @ fit.Z[i]) ** 2
        determinant[i] = 1 - fit.h[i]
        return bool((determinant[fit.h <= fit.h[i]] < MIN_SLACK).any())

    def at(self, new: Rows) -> HeldOutPredictions:
        return _LeaveTwoOutPredictions(self, new)


class _LeaveTwoOutPredictions(HeldOutPredictions):
    def __init__(self, pairs: LeaveTwoOut, own: Rows) -> None:
        fit, i = pairs.fit, own.id
        self.pairs, self.ids, self.pred = pairs, i, own.y - fit.r[i]
        stretch = np.maximum(1, np.sqrt(fit.w[i])) / pairs.slack[i]
        self.reach = fit.norm[i] * np.maximum(fit.w[i] * np.abs(fit.r[i]) / pairs.unit, stretch)
        self.reach[pairs.refit_of[i] >= 0] = np.inf

    def residuals_and_shifts(self, rows: Array, cols: Array) -> tuple[Array, Array]:
        pairs, fit, i, j = self.pairs, self.pairs.fit, self.ids[rows], cols
        H = fit.Z[i] @ fit.Z[j].T
        g = H * (-1 / pairs.slack[i, None])
        if fit.rows.weight is not None:
            H, g = H * fit.w[i, None], g * fit.w[j]
        s = (fit.e[j] + H * fit.r[i, None]) / (pairs.slack[j] + H * g)
        shifts = np.multiply(g, s, out=g)  # mu_-ij(x_i) - mu_-i(x_i)
        if len(pairs.of_other):
            a, b = np.flatnonzero(pairs.refit_of[i] >= 0), np.flatnonzero(pairs.refit_of[j] >= 0)
            by_column, by_row = np.ix_(pairs.refit_of[j[b]], i), np.ix_(pairs.refit_of[i[a]], j)
            s[:, b] = pairs.of_refitted[by_column].T
            shifts[:, b] = (fit.r[i] - pairs.of_other[by_column]).T
            s[a] = pairs.of_other[by_row]
            shifts[a] = fit.r[i[a], None] - pairs.of_refitted[by_row]
        return s, shifts

    def bracket(self, reach: float, cols: Array) -> tuple[Array, Array]:
        pairs, fit = self.pairs, self.pairs.fit
        norm, r = fit.norm[cols], fit.r[cols]
        least = pairs.slack[cols] - fit.h[cols] * reach**2  # of s's denominator
        largest = (np.abs(fit.e[cols]) + norm * (reach * pairs.unit)) / least  # of |s|
        slack = largest - np.abs(r) + fit.w[cols] * norm * reach * largest
        slack[(least <= MIN_SLACK) | (pairs.refit_of[cols] >= 0)] = np.inf
        return r, slack
