"""Least squares and ridge as a change of coordinates in which the design is orthonormal."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from pdconformal.core.layout import Layout
from pdconformal.core.rows import BLOCK, Array, blocks
from pdconformal.errors import ConformalError

#: A direction this small, relative to the columns' sizes, is rounding error.
RANK_TOLERANCE = 2e-13


class Factorisation:
    """The map z = (x - centre) T under which the weighted rows are the Q of X = QR.

    The fit is then T Q'y, and z_i . z_j is the hat matrix. Rank is judged with every column
    scaled to unit length, so it does not depend on units. Where X has no full rank, T gives
    the fit whose effects (`Layout.effects`) have the least norm.
    """

    def __init__(self, X: Array, weight: Array | None, layout: Layout, penalty: float = 0) -> None:
        n, p = X.shape
        if not n:
            raise ConformalError("No rows are left to fit it to. Use more rows.")
        self.layout = layout
        self.weight = None
        if weight is not None:
            if not weight.any():
                raise ConformalError("All of its rows have weight zero. Give more rows a weight.")
            self.weight, self.unit = weight / weight.mean(), float(weight.mean())
            penalty /= self.unit
        self.centre, ridge = np.zeros(p), np.full(p, float(penalty))
        if layout.intercept:
            self.centre = (np.ones(n) if self.weight is None else self.weight) @ X / n
            self.centre[0] = ridge[0] = 0
        self.ridge = ridge
        gram = self._gram(X, None) + np.diag(ridge)
        length = np.sqrt(np.diag(gram))
        self.size = np.hypot(length, np.sqrt(n) * self.centre)
        self.null = np.zeros((p, 0))  # orthonormal, for columns divided by their size
        self.noise = 1e-9  # how far a free direction may be off
        condition = np.inf
        if (length > 1e-6 * self.size).all():
            values, vectors = np.linalg.eigh(gram / np.outer(length, length))
            if p and values[0] > 1e-10 * values[-1]:
                condition = float(np.sqrt(values[-1] / values[0]))
                self.T = vectors / np.sqrt(values) / length[:, None]
        if condition == np.inf:
            self._by_svd(X, ridge)
        elif condition > 30:  # X'X squares the error; a second pass removes it
            self.noise = max(self.noise, 1e-14 * condition)
            gram = self._gram(X, self.T) + (self.T.T * ridge) @ self.T
            self.T = self.T @ np.linalg.inv(np.linalg.cholesky(gram)).T

    @property
    def rank(self) -> int:
        return int(self.T.shape[1])

    def whiten(self, X: Array) -> Array:
        Z = np.empty((len(X), self.rank))
        for run in blocks(len(X), X.shape[1], max(BLOCK, self.T.size)):
            np.matmul(X[run] - self.centre, self.T, out=Z[run])
        return Z

    def relative(self, weight: Array | None, count: int) -> Array:
        """Some rows' weights, on the scale where the training weights average 1."""
        return np.ones(count) if weight is None or self.weight is None else weight / self.unit

    def undetermined(self, X: Array) -> Array:
        """Which rows lie outside the span of the training rows."""
        if not self.null.size:
            return np.zeros(len(X), bool)
        scaled = (X - self.centre) / self.size
        return np.linalg.norm(scaled @ self.null, axis=1) > 1e-9 * np.linalg.norm(scaled, axis=1)

    def _least_effects(self, free: Array, coefficients: Array) -> Array:
        """The step along the `free` directions that leaves the coefficients' effects least."""
        step = np.zeros((free.shape[1], coefficients.shape[1]))
        remaining = np.diag(1 / np.linalg.norm(free * self.size[:, None], axis=0))
        for effects, sizes in zip(self.layout.effects, self._effect_sizes, strict=True):
            if not remaining.size:
                break
            change = effects @ (free @ remaining)
            change[np.linalg.norm(change, axis=1) <= self.noise * sizes] = (
                0  # rounding, not freedom
            )
            _, values, turn = np.linalg.svd(np.linalg.qr(change / sizes[:, None], mode="r"))
            count = (values > self.noise).sum()
            if count:
                now = effects @ (coefficients + free @ step)
                move = np.linalg.lstsq(change @ turn[:count].T, -now, rcond=1e-30)[0]
                step += remaining @ turn[:count].T @ move
                remaining = remaining @ turn[count:].T
        return step

    def least_effects_each(self, free: Array, coefficients: Array) -> Array:
        """The step along each direction that does so, were it the only free one."""
        step = np.full(free.shape[1], np.nan)
        length = np.linalg.norm(free * self.size[:, None], axis=0)
        for effects, sizes in zip(self.layout.effects, self._effect_sizes, strict=True):
            change = effects @ free
            change[np.abs(change) <= self.noise * np.outer(sizes, length)] = 0
            change = change[:, moves := np.isnan(step) & change.any(axis=0)]
            step[moves] = -(effects @ coefficients) @ change / (change**2).sum(axis=0)
        return np.nan_to_num(step)

    @cached_property
    def _effect_sizes(self) -> list[Array]:
        sizes = [np.linalg.norm(effects / self.size, axis=1) for effects in self.layout.effects]
        return [np.where(size > 0, size, 1) for size in sizes]

    def _weighted(self, X: Array, run: slice) -> Array:
        centred = X[run] - self.centre
        return centred if self.weight is None else centred * np.sqrt(self.weight[run, None])

    def _gram(self, X: Array, T: Array | None) -> Array:
        gram = np.zeros((X.shape[1], X.shape[1]))
        for run in blocks(len(X), len(gram), max(BLOCK, gram.size)):
            A = self._weighted(X, run) if T is None else self._weighted(X, run) @ T
            gram += A.T @ A
        return gram

    def _by_svd(self, X: Array, ridge: Array) -> None:
        R = np.diag(np.sqrt(ridge))[ridge > 0]
        for run in blocks(len(X), len(ridge), max(BLOCK, 4 * len(ridge) ** 2)):
            R = np.asarray(np.linalg.qr(np.vstack([R, self._weighted(X, run)]), mode="r"))
        self.size = np.where(self.size > 0, self.size, 1)
        _, values, turn = np.linalg.svd(R / self.size)
        rank = (values > RANK_TOLERANCE * values.max(initial=0)).sum()
        self.T, self.null = turn[:rank].T / values[:rank] / self.size[:, None], turn[rank:].T
        if rank:
            self.noise = float(np.clip(1e-14 * values[0] / values[rank - 1], self.noise, 1e-4))
        if self.null.size:
            free = self.null / self.size[:, None]
            self.T += free @ self._least_effects(free, self.T)
