"""Least squares and ridge as a change of coordinates in which the design is orthonormal."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from pdconformal.core.rows import BLOCK, Array, Layout, Part, Rows, blocks
from pdconformal.errors import ConformalError

#: A direction this small, relative to the columns' sizes, is rounding error.
RANK_TOLERANCE = 2e-13


class Factorisation:
    """The map z = (x - centre) T under which the weighted rows are the Q of X = QR.

    The fit is then T Q'y, and z_i . z_j is the hat matrix. Rank is judged with every column
    scaled to unit length, so it does not depend on units. Where X has no full rank, T gives
    the fit whose effects (`Layout.effects`) have the least norm.
    """

    centre: Array
    ridge: Array  # each column's penalty
    null: Array  # the free directions; orthonormal, for columns divided by their size
    noise: float  # how far a free direction may be off
    rotation: Array | None = None  # of a wide design: orthonormal axes that span its rows

    def __init__(
        self,
        X: Array,
        weight: Array | None,
        layout: Layout,
        penalty: float = 0,
        removed: Array | float = 0,
    ) -> None:
        """`removed` is the length of what was taken out of each column beforehand."""
        n, p = X.shape
        if not n:
            raise ConformalError("No rows are left to fit it to. Use more rows.")
        if weight is not None and not weight.any():
            raise ConformalError("All of its rows have weight zero. Give more rows a weight.")
        self.layout, self.unit = layout, None if weight is None else float(weight.mean())
        w = self.relative(weight, n)
        self.centre, self.ridge = np.zeros(p), np.full(p, penalty / (self.unit or 1))
        if layout.intercept:
            self.centre = w @ X / n
            self.centre[0] = self.ridge[0] = 0
        removed = np.hypot(removed, np.sqrt(n) * self.centre)
        if is_wide(n, layout):
            self._by_rotation(X, weight, penalty, removed)
        else:
            self._by_svd(X, w, removed)

    def _by_svd(self, X: Array, w: Array, removed: Array) -> None:
        """Build R from a block of rows at a time, and invert it as far as its rank allows."""
        R = np.diag(np.sqrt(self.ridge))[self.ridge > 0]
        for run in blocks(len(X), X.shape[1], max(BLOCK, 4 * X.shape[1] ** 2)):
            weighted = (X[run] - self.centre) * np.sqrt(w[run, None])
            R = np.asarray(np.linalg.qr(np.vstack([R, weighted]), mode="r"))
        size = np.hypot(row_norms(R.T), removed)
        self.size = np.where(size > 0, size, 1)
        _, values, turn = np.linalg.svd(R / self.size)
        largest = values.max(initial=1)
        values = values[values > RANK_TOLERANCE * largest]
        self.T = turn[: len(values)].T / values / self.size[:, None]
        self.null = turn[len(values) :].T
        self.noise = float(np.clip(1e-14 * largest / values.min(initial=1), 1e-9, 1e-4))
        if self.null.size:
            free = self.null / self.size[:, None]
            self.T += free @ self.least_effects(free, self.T)

    def _by_rotation(self, X: Array, weight: Array | None, penalty: float, removed: Array) -> None:
        """Factorise a wide design, with its plain numbers rotated onto the axes that its rows span.

        A slope along any other axis would add to the norm or the penalty, and fit nothing.
        """
        (n, p), (plain, other_terms) = X.shape, plain_numbers(self.layout)
        others = np.setdiff1d(np.arange(p), plain)
        size = np.hypot(row_norms((X - self.centre).T), removed)
        self.size = np.where(size > 0, size, 1)
        plain = plain[np.argsort(-size[plain])]  # so that the small columns keep their digits
        # A few axes at random stand for all the others, to show what is undetermined.
        spare = np.random.default_rng(0).normal(size=(3, len(plain)))
        Q, R = np.linalg.qr(np.vstack([(X - self.centre)[:, plain], spare]).T)
        self.rotation = axes = np.zeros((p, len(others) + len(R)))
        axes[others, np.arange(len(others))], axes[plain, len(others) :] = 1, Q
        rotated = np.hstack([X[:, others], R.T[:n]])
        layout = Layout(self.layout.names[: axes.shape[1]], (*other_terms, (Part("", len(R)),)))
        inner = Factorisation(rotated, weight, layout, penalty, row_norms(axes.T * size))
        self._effects = [effects @ axes.T for effects in layout.effects]
        self.noise, self.T = inner.noise, axes @ inner.T
        self.null = np.linalg.qr(axes @ (inner.null / inner.size[:, None]) * self.size[:, None])[0]
        if penalty:
            self.T = np.column_stack([self.T, np.zeros(p)])  # for `whiten`

    @property
    def rank(self) -> int:
        return int(self.T.shape[1])

    def whiten(self, X: Array) -> Array:
        Z = np.empty((len(X), self.rank))
        for run in blocks(len(X), X.shape[1], max(BLOCK, self.T.size)):
            np.matmul(X[run] - self.centre, self.T, out=Z[run])
        if self.rotation is not None and self.ridge.any():
            # Off those axes there is only the penalty, so one coordinate serves for all the rest.
            centred = X - self.centre
            rest = centred - centred @ self.rotation @ self.rotation.T
            Z[:, -1] = row_norms(rest) / np.sqrt(self.ridge.max())
        return Z

    def relative(self, weight: Array | None, count: int) -> Array:
        """Some rows' weights, on the scale where the training weights average 1."""
        return np.ones(count) if weight is None or self.unit is None else weight / self.unit

    def undetermined(self, X: Array) -> Array:
        """Which rows lie outside the span of the training rows."""
        if not self.null.size:
            return np.zeros(len(X), bool)
        scaled = (X - self.centre) / self.size
        return np.linalg.norm(scaled @ self.null, axis=1) > 1e-9 * np.linalg.norm(scaled, axis=1)

    def least_effects(self, free: Array, coefficients: Array) -> Array:
        """The step along the `free` directions that leaves the coefficients' effects least."""
        step = np.zeros((free.shape[1], coefficients.shape[1]))
        for effects, directions, change in self._stages(free):
            if effects is not None:
                undo = np.linalg.pinv(change, rcond=1e-30)
                step -= np.linalg.multi_dot([directions, undo, effects, coefficients + free @ step])
        return step

    def directions_by_cost(self, free: Array) -> list[Array]:
        """Bases for steps along `free`, from those that `least_effects` avoids most to least.

        Within a basis, equal steps cost the same. None has a part that a later one could undo.
        """
        bases: list[Array] = []
        for effects, directions, change in self._stages(free):
            if effects is not None:
                Q, R = np.linalg.qr(change)
                directions = np.linalg.solve(R.T, directions.T).T
                bases = [b - directions @ (Q.T @ effects @ free @ b) for b in bases]
            bases.append(directions)
        return bases

    def _stages(self, free: Array) -> Iterator[tuple[Array | None, Array, Array]]:
        """Each set of effects, with the free directions that change it and no earlier set."""
        remaining = np.diag(1 / np.linalg.norm(free * self.size[:, None], axis=0))
        for effects, sizes in zip(self._effects, self._effect_sizes, strict=True):
            if not remaining.size:
                return
            change = effects @ (free @ remaining)
            change[row_norms(change) <= self.noise * sizes] = 0  # rounding, not freedom
            if not change.any():
                continue
            _, values, turn = np.linalg.svd(np.linalg.qr(change / sizes[:, None], mode="r"))
            count = (values > self.noise).sum()
            if count:
                yield effects, remaining @ turn[:count].T, change @ turn[:count].T
                remaining = remaining @ turn[count:].T
        if remaining.size:  # these move only the overall mean
            yield None, remaining, remaining

    def least_effects_each(self, free: Array, coefficients: Array) -> Array:
        """`least_effects` for each direction, were it the only free one."""
        step = np.zeros((free.shape[1], coefficients.shape[1]))
        for effects, change, first, _ in self._first_changes(free):
            step[first] = -np.linalg.multi_dot([_undoing(change[:, first]), effects, coefficients])
        return step

    def least_effects_in_pairs(self, free: Array, coefficients: Array) -> Array:
        """The step along direction i when i and j are free. NaN if they change effects alike."""
        alone = self.least_effects_each(free, coefficients[:, None])
        step = np.tile(alone, len(alone))
        for _, change, first, earlier in self._first_changes(free):
            # Direction i takes its step alone, less `overlap[i, j]` times the step of j.
            overlap = _undoing(change[:, first]) @ change
            step[np.ix_(first, earlier)] -= overlap[:, earlier] * alone[earlier].T
            overlap = overlap[:, first]
            apart = 1 - overlap * overlap.T
            together = alone[first] - overlap * alone[first].T
            step[np.ix_(first, first)] = together / np.where(apart > 1e-4, apart, np.nan)
        return step

    def _first_changes(self, free: Array) -> Iterator[tuple[Array, Array, Array, Array]]:
        """Each set of effects, its changes, and the directions that first act in it, or before."""
        length = np.linalg.norm(free * self.size[:, None], axis=0)
        done = np.zeros(free.shape[1], bool)
        for effects, sizes in zip(self._effects, self._effect_sizes, strict=True):
            change = effects @ free
            change[np.abs(change) <= self.noise * np.outer(sizes, length)] = 0
            first = ~done & change.any(axis=0)
            if first.any():
                yield effects, change, first, done
                done = done | first

    @cached_property
    def _effects(self) -> list[Array]:
        return self.layout.effects

    @cached_property
    def _effect_sizes(self) -> list[Array]:
        sizes = [row_norms(effects / self.size) for effects in self._effects]
        return [np.where(size > 0, size, 1) for size in sizes]


def factorise(rows: Rows, penalty: float = 0) -> Factorisation:
    return Factorisation(rows.X, rows.weight, rows.layout, penalty)


def is_wide(n: int, layout: Layout) -> bool:
    """Whether so many of its columns are plain numbers that n rows span few of their axes."""
    return len(layout.names) > 2 * n + 3 and len(plain_numbers(layout)[0]) > 2 * n + 3


def plain_numbers(layout: Layout) -> tuple[Array, list[tuple[Part, ...]]]:
    """The columns whose effects are just their slopes, and the terms of the other columns."""
    with_levels = (term for term in layout.terms if any(p.coding is not None for p in term))
    crossed = {part.name for term in with_levels for part in term}
    columns: list[int] = []
    others = []
    for term, run in layout.runs():
        if not term or any(part.marks_missing or part.name in crossed for part in term):
            others.append(term)
        else:
            columns += range(run.start, run.stop)
    return np.array(columns), others


def _undoing(changes: Array) -> Array:
    """For each column, the row that gives the least-squares step along it."""
    norms = row_norms(changes.T)[:, None]
    return changes.T / norms / norms


def row_norms(matrix: Array) -> Array:
    """Euclidean norms, safe from overflow and underflow."""
    largest = np.abs(matrix).max(axis=1, initial=0)
    return largest * np.linalg.norm(matrix / np.where(largest > 0, largest, 1)[:, None], axis=1)
