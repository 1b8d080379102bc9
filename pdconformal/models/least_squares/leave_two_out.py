"""Jackknife+ on the frame's own rows, for least squares and ridge.

Row i gets jackknife+ on the other rows, whose fits leave out i and one more row j. With
H = z_i . z_j, the residual of row j under that fit is

    s = (e_j (1 - h_i) + H e_i) / ((1 - h_i)(1 - h_j) - H^2),

and it predicts y_i - r_i - H s / (1 - h_i) at x_i. The code also carries the weights.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np

from pdconformal.core.rows import Array, Rows
from pdconformal.models.least_squares.singular_pairs import SingularPairs
from pdconformal.models.least_squares.solution import MIN_SLACK, Solution, dense, on_shared_axes
from pdconformal.models.solver import ClosedForm, HeldOutPredictions


class LeaveTwoOut(ClosedForm[HeldOutPredictions]):
    """`refits` fits the rows without each of some rows, where the formula is of no use."""

    def __init__(self, fit: Solution, refits: Callable[[Array], Iterable[Solution]]) -> None:
        self.fit, self.width = fit, fit.Z.shape[1]
        self.slack = np.maximum(1 - fit.h, fit.min_slack)
        self.unit = float(np.abs(fit.e).mean()) or 1.0
        self.singular = SingularPairs(fit, refits)

    def runs(self, new: Rows) -> list[Array]:
        return self.fit.runs(new, np.arange(len(new)), self.width)

    def at(self, new: Rows) -> HeldOutPredictions:
        return _LeaveTwoOutPredictions(self, new)


class _LeaveTwoOutPredictions(HeldOutPredictions):
    def __init__(self, pairs: LeaveTwoOut, own: Rows) -> None:
        fit, i = pairs.fit, own.id
        self.pairs, self.ids, self.pred = pairs, i, own.y - fit.r[i]
        stretch = np.maximum(1, np.sqrt(fit.w[i])) / pairs.slack[i]
        self.reach = fit.norm[i] * np.maximum(fit.w[i] * np.abs(fit.r[i]) / pairs.unit, stretch)
        self.reach[pairs.singular.place[i] >= 0] = np.inf
        self.Z, self.training_Z, self.norm = on_shared_axes(dense(fit.Z[i]), fit.Z, fit.norm)
        self.depth = self.Z.shape[1]

    def residuals_and_shifts(self, rows: Array, cols: Array) -> tuple[Array, Array]:
        pairs, fit, i, j = self.pairs, self.pairs.fit, self.ids[rows], cols
        H = self.Z.take(rows, axis=0) @ self.training_Z.take(j, axis=0).T
        g = H * (-1 / pairs.slack[i, None])
        if fit.rows.weight is not None:
            H, g = H * fit.w[i, None], g * fit.w[j]
        s = (fit.e[j] + H * fit.r[i, None]) / (pairs.slack[j] + H * g)
        shifts = np.multiply(g, s, out=g)  # mu_-ij(x_i) - mu_-i(x_i)
        if len((table := pairs.singular).ids):
            a, b = np.flatnonzero(table.place[i] >= 0), np.flatnonzero(table.place[j] >= 0)
            by_column, by_row = np.ix_(table.place[j[b]], i), np.ix_(table.place[i[a]], j)
            s[:, b] = table.of_own[by_column].T
            shifts[:, b] = (fit.r[i] - table.of_other[by_column]).T
            s[a] = table.of_other[by_row]
            shifts[a] = fit.r[i[a], None] - table.of_own[by_row]
        return s, shifts

    def bracket(self, reach: float, cols: Array) -> tuple[Array, Array]:
        pairs, fit = self.pairs, self.pairs.fit
        norm, r = self.norm[cols], fit.r[cols]
        least = pairs.slack[cols] - fit.w[cols] * (norm * reach) ** 2  # of s's denominator
        largest = (np.abs(fit.e[cols]) + norm * (reach * pairs.unit)) / least  # of |s|
        slack = largest - np.abs(r) + fit.w[cols] * norm * reach * largest
        slack[(least <= MIN_SLACK) | (pairs.singular.place[cols] >= 0)] = np.inf
        return r, slack
