"""Jackknife+ on the frame's own rows, for least squares and ridge.

Row i gets jackknife+ on the other rows, whose fits leave out i and one more row j. With
H = z_i . z_j, the residual of row j under that fit is

    s = (e_j (1 - h_i) + H e_i) / ((1 - h_i)(1 - h_j) - H^2),

and it predicts y_i - r_i - H s / (1 - h_i) at x_i. The code also carries the weights.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np

from pdconformal.core.rows import Array, Rows, blocks
from pdconformal.models.least_squares.regression import MIN_SLACK, Regression, mean_size
from pdconformal.models.solver import ClosedForm, HeldOutPredictions


def _by_formula(fit: Regression, i: Array, j: Array | slice) -> tuple[Array, Array, Array]:
    """For each i and j: s, mu_-ij(x_i) - mu_-i(x_i), and the denominator of s."""
    H, w_i, slack = (
        fit.Z[i] @ fit.Z[j].T,
        fit.w[i, None],
        np.fmax(1 - fit.h[i, None], fit.min_slack),
    )
    weighted = H * fit.w[j]
    determinant = slack * (1 - fit.h[j]) - w_i * H * weighted
    s = (fit.e[j] + H * (w_i * fit.r[i, None])) / np.fmax(determinant, fit.min_determinant)
    return s * slack, -s * weighted, determinant


class LeaveTwoOut(ClosedForm[HeldOutPredictions]):
    """`refits` fits the rows without each of some rows, where the formula is of no use."""

    def __init__(self, fit: Regression, refits: Callable[[Array], Iterable[Regression]]) -> None:
        self.fit, self.width = fit, fit.width
        self.singular, self.inaccurate = SingularPairs(fit, refits), fit.outliers

    def at(self, new: Rows) -> HeldOutPredictions:
        return _LeaveTwoOutPredictions(self.fit, self.singular, new)


class _LeaveTwoOutPredictions(HeldOutPredictions):
    def __init__(self, fit: Regression, singular: SingularPairs, own: Rows) -> None:
        self.fit, self.singular, self.unit = fit, singular, mean_size(fit.e)
        self.ids = i = own.id
        self.pred = own.y - fit.r[i]
        stretch = np.maximum(1, np.sqrt(fit.w[i])) / np.fmax(1 - fit.h[i], fit.min_slack)
        self.radius = fit.norm[i] * np.maximum(fit.w[i] * np.abs(fit.r[i]) / self.unit, stretch)
        self.radius[singular.place[i] >= 0] = np.inf

    def residuals_and_shifts(self, rows: Array, cols: Array) -> tuple[Array, Array]:
        fit, table, i, j = self.fit, self.singular, self.ids[rows], cols
        s, shifts, _ = _by_formula(fit, i, j)
        a, b = np.flatnonzero(table.place[i] >= 0), np.flatnonzero(table.place[j] >= 0)
        by_column, by_row = np.ix_(table.place[j[b]], i), np.ix_(table.place[i[a]], j)
        s[:, b] = table.of_own[by_column].T
        shifts[:, b] = (fit.r[i] - table.of_other[by_column]).T
        s[a] = table.of_other[by_row]
        shifts[a] = fit.r[i[a], None] - table.of_own[by_row]
        return s, shifts

    def bracket(self, radius: float, cols: Array) -> tuple[Array, Array]:
        fit = self.fit
        norm, r = fit.norm[cols], fit.r[cols]
        least = 1 - fit.h[cols] - fit.w[cols] * (norm * radius) ** 2  # of s's denominator
        largest = (np.abs(fit.e[cols]) + norm * (radius * self.unit)) / least  # of |s|
        slack = largest - np.abs(r) + fit.w[cols] * norm * radius * largest
        slack[(least <= MIN_SLACK) | (self.singular.place[cols] >= 0)] = np.inf
        return r, slack


class SingularPairs:
    """The fits without two rows, where the formula would divide by zero.

    Without a level's only row, or both rows of a level with two, some direction of the coefficients
    is free and takes the least norm. That follows from the fit to all rows. A pair that is only
    nearly singular needs one of its rows really left out.

    Without row `ids[k]` and row j, their residuals are `of_own[k, j]` and `of_other[k, j]`.
    """

    def __init__(self, fit: Regression, refits: Callable[[Array], Iterable[Regression]]) -> None:
        self.fit, n = fit, len(fit.h)
        high = np.flatnonzero(fit.h > 0.45)  # a singular pair has a leverage of about 1/2 or more
        near_one = high[1 - fit.h[high] < fit.min_slack]
        i, j = self._singular_with(np.setdiff1d(high, near_one))
        self.ids = ids = np.union1d(near_one, i)
        self.place = np.full(n, -1)
        self.place[ids] = np.arange(len(ids))
        self.of_own, self.of_other = np.zeros((2, len(ids), n))
        if not len(ids):
            return
        for run in blocks(len(ids), n, cells=2**20):
            self.of_other[run], shifts, _ = _by_formula(fit, ids[run], slice(None))
            self.of_own[run] = fit.r[ids[run], None] - shifts
        unsolved = [np.setdiff1d(near_one, fit.lone), self._lone_rows(), self._pairs(i, j)]
        refitted = np.unique(np.concatenate(unsolved))
        for row, rest in zip(refitted, refits(refitted), strict=True):
            self._refitted(row, rest)
        # Where both rows have an entry, that of the refitted or higher-leverage one is right.
        trust = fit.h[ids] + np.isin(ids, refitted)
        k, other = np.nonzero(trust[:, None] < trust)
        self.of_own[k, ids[other]] = self.of_other[other, ids[k]]
        self.of_other[k, ids[other]] = self.of_own[other, ids[k]]

    def _singular_with(self, rows: Array) -> tuple[Array, Array]:
        """The singular pairs (i, j) in which i is one of `rows`, and has the higher leverage."""
        h, least, found = self.fit.h, self.fit.min_determinant, [np.zeros((2, 0), int)]
        for run in blocks(len(rows), len(h), cells=2**20):
            i = rows[run]
            determinant = _by_formula(self.fit, i, slice(None))[2]
            k, j = np.nonzero((determinant < least) & (h <= h[i, None]))
            found.append(np.array([i[k], j])[:, i[k] != j])
        i, j = np.hstack(found)
        return i, j

    def _lone_rows(self) -> Array:
        """Leaving out a lone row changes no other's residual. Returns the rows left unsolved."""
        fit, lone, k = self.fit, self.fit.lone, self.place[self.fit.lone]
        if not len(lone):
            return lone
        factors, free = fit.factors, fit.lone_directions
        Z = fit.Z[lone] + factors.least_effects_each(free, factors.T)  # as new rows
        self.of_own[k], self.of_other[k] = fit.r[lone, None] + fit.hat(Z) * (fit.w * fit.r), fit.r
        idle = np.flatnonzero(fit.w == 0)
        if len(idle):  # but the fit at a row of no weight can move
            moves = fit.Z[lone] @ fit.Z[idle].T * (fit.w * fit.r)[lone, None]
            self.of_other[np.ix_(k, idle)] += moves
        steps = factors.least_effects_in_pairs(free, fit.model.coefficients)
        np.fill_diagonal(steps, 0)
        self.of_own[np.ix_(k, lone)], self.of_other[np.ix_(k, lone)] = -steps, -steps.T
        return lone[np.isnan(steps).any(axis=1)]

    def _pairs(self, i: Array, j: Array) -> Array:
        """Without row i, row j may be a lone row. Returns the i of the pairs in which it is not."""
        fit, factors, unsolved = self.fit, self.fit.factors, [i[:0]]
        if fit.penalty:
            return i
        for run in blocks(len(i), len(fit.h), cells=2**22):
            a, b, pair = i[run], j[run], np.arange(run.stop - run.start)
            Za, Zb = fit.Z[a], fit.Z[b]
            gain = fit.w[a] * (Za * Zb).sum(axis=1) / (1 - fit.h[a])
            others = fit.hat(Zb + gain[:, None] * Za)  # the hat matrix of the fit without i
            follows = others[pair, a] * fit.w[b]  # row i's fit, as that of row j rises by 1
            others[pair, a] = others[pair, b] = 0
            is_lone = np.sqrt(fit.w[b] * (others**2 @ fit.w)) < factors.noise / 10
            is_lone &= fit.w[b] > 0
            unsolved.append(a[~is_lone])
            fitted = np.zeros(others.T.shape)
            fitted[a, pair], fitted[b, pair] = follows, 1
            without_i = fit.model.coefficients[:, None] - factors.T @ Za.T * (fit.w * fit.r)[a]
            step = factors.least_effects_each(fit.directions_to(fitted), without_i).diagonal()
            self.of_own[self.place[a], b] = fit.r[a] - step * follows
            self.of_other[self.place[a], b] = -step
        return np.concatenate(unsolved)

    def _refitted(self, i: int, rest: Regression) -> None:
        """From `rest`, the real fit without row i."""
        rows, k = self.fit.rows, self.place[i]
        others = np.delete(np.arange(len(rows)), i)
        hat = rest.hat(rest.factors.whiten(rows.X[[i]]))[0]
        self.of_other[k, others] = rest.r
        self.of_own[k, others] = self.fit.r[i] + hat * rest.w * rest.r
        without_both = rest.separate_fits(rows[i : i + 1])[0]
        self.of_own[k, others[rest.separate_fits.ids]] = rows.y[i] - without_both
