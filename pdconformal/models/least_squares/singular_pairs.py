"""The fits without two rows, where the formula of `leave_two_out` would divide by zero.

Without a level's only row, or both rows of a level with two, some direction of the coefficients
is free and takes the least norm. That follows from the fit to all rows. A pair that is only
nearly singular needs one of its rows really left out.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np

from pdconformal.core.rows import Array, blocks
from pdconformal.models.least_squares.solution import Solution, dense


class SingularPairs:
    """Without row `ids[k]` and row j, their residuals are `of_own[k, j]` and `of_other[k, j]`."""

    def __init__(self, fit: Solution, refits: Callable[[Array], Iterable[Solution]]) -> None:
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
        self._by_formula(np.unique(i))
        unsolved = [np.setdiff1d(near_one, fit.lone), self._lone_rows(), self._pairs(i, j)]
        refitted = np.unique(np.concatenate(unsolved))
        for row, rest in zip(refitted, refits(refitted), strict=True):
            self._refitted(row, rest)
        # Where both rows have an entry, that of the refitted or higher-leverage one is right.
        trust = fit.h[ids] + np.isin(ids, refitted)
        k, other = np.nonzero(trust[:, None] < trust)
        self.of_own[k, ids[other]] = self.of_other[other, ids[k]]
        self.of_other[k, ids[other]] = self.of_own[other, ids[k]]

    def _hat_and_determinant(self, i: Array) -> tuple[Array, Array]:
        fit = self.fit
        H = fit.hat(dense(fit.Z[i]))
        return H, np.outer(1 - fit.h[i], 1 - fit.h) - np.outer(fit.w[i], fit.w) * H**2

    def _singular_with(self, rows: Array) -> tuple[Array, Array]:
        """The singular pairs (i, j) in which i is one of `rows`, and has the higher leverage."""
        h, least, found = self.fit.h, self.fit.min_determinant, [np.zeros((2, 0), int)]
        for run in blocks(len(rows), len(h), cells=2**20):
            i = rows[run]
            k, j = np.nonzero((self._hat_and_determinant(i)[1] < least) & (h <= h[i, None]))
            found.append(np.array([i[k], j])[:, i[k] != j])
        i, j = np.hstack(found)
        return i, j

    def _by_formula(self, rows: Array) -> None:
        fit, least = self.fit, self.fit.min_determinant
        for run in blocks(len(rows), len(fit.h), cells=2**20):
            i = rows[run]
            (H, determinant), slack = self._hat_and_determinant(i), 1 - fit.h[i, None]
            s = (fit.e * slack + H * (fit.w * fit.e)[i, None]) / np.fmax(determinant, least)
            self.of_other[self.place[i]] = s
            self.of_own[self.place[i]] = fit.r[i, None] + H * fit.w * s / slack

    def _lone_rows(self) -> Array:
        """Leaving out a lone row changes no other's residual. Returns the rows left unsolved."""
        fit, lone, k = self.fit, self.fit.lone, self.place[self.fit.lone]
        if not len(lone):
            return lone
        factors, free = fit.factors, fit.lone_directions
        Z = dense(fit.Z[lone]) + factors.least_effects_each(free, factors.T)  # as new rows
        self.of_own[k], self.of_other[k] = fit.r[lone, None] + fit.hat(Z) * (fit.w * fit.r), fit.r
        if len(idle := np.flatnonzero(fit.w == 0)):  # but the fit at a row of no weight can move
            moves = dense(fit.Z[lone]) @ dense(fit.Z[idle]).T * (fit.w * fit.r)[lone, None]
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
            Za, Zb = dense(fit.Z[a]), dense(fit.Z[b])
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

    def _refitted(self, i: int, rest: Solution) -> None:
        """From `rest`, the real fit without row i."""
        rows, k = self.fit.rows, self.place[i]
        others = np.delete(np.arange(len(rows)), i)
        hat = rest.hat(rest.factors.whiten(rows.X[[i]]))[0]
        self.of_other[k, others] = rest.r
        self.of_own[k, others] = self.fit.r[i] + hat * rest.w * rest.r
        without_both = rest.separate_fits(rows[i : i + 1])[0]
        self.of_own[k, others[rest.separate_fits.ids]] = rows.y[i] - without_both
