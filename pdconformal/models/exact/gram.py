"""Linear algebra on the active columns of many Gram matrices, which differ from one by little."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg.blas import dger

from pdconformal.core.rows import Array, blocks, members

#: Added to the diagonal, which is about 1, so that dependent columns give a long step along which
#: the fit is constant, and not an error.
JITTER = 1e-13
#: The accuracy of a step that later steps will correct.
ROUGH = 0.05


@dataclass(frozen=True, eq=False)
class GramMatrices:
    """Matrix k is  shared - removed[k]' removed[k] + diag(ridge[k]).  Row k is its vector."""

    shared: Array
    removed: Array
    ridge: Array

    def __getitem__(self, which: Array) -> GramMatrices:
        return GramMatrices(self.shared, self.removed[which], self.ridge[which])

    def times(self, vectors: Array) -> Array:
        used = vectors.any(axis=0)
        product = vectors[:, used] @ self.shared[used] + self.ridge * vectors
        for row in self.removed.transpose(1, 0, 2):
            product -= row * dots(row, vectors)[:, None]
        return product

    def entries(self, k: Array, rows: Array, columns: Array) -> Array:
        """A block of each of the matrices k, without its ridge."""
        block = self.shared.take(rows[:, :, None] * len(self.shared) + columns[:, None, :])
        if self.removed.shape[1]:
            left, right = (self.removed[k[:, None], :, at] for at in (rows, columns))
            block -= left @ right.transpose(0, 2, 1).copy()
        return block

    def solve(self, active: Array, right: Array) -> Array:
        """Solve each linear system on its active columns. The others get zero."""
        solution = np.zeros(active.shape)
        for size, alike in members(active.sum(axis=1)):
            diagonal = np.arange(size)
            for run in blocks(len(alike), size**2) if size else ():
                k, columns = alike[run], np.nonzero(active[alike[run]])[1].reshape(-1, size)
                system, place = self.entries(k, columns, columns), (k[:, None], columns)
                system[:, diagonal, diagonal] += self.ridge[place] + JITTER
                solution[place] = np.linalg.solve(system, right[place][:, :, None])[:, :, 0]
        return solution


@dataclass(frozen=True, eq=False)
class SweptMatrices:
    """The matrices after the sweep operator of stepwise regression, on some `base` columns.

    An active set that differs from the base in d columns then needs only a system of size d. The
    sweep gives every matrix the median ridge, and may meet a singular one, so answers are checked.
    """

    grams: GramMatrices
    base: Array
    swept: GramMatrices

    @classmethod
    def of(cls, grams: GramMatrices, base: Array) -> SweptMatrices:
        shared = grams.shared + np.diag(np.median(grams.ridge, axis=0) + JITTER)
        inverse = np.linalg.inv(shared[np.ix_(base, base)])
        regression = inverse @ shared[base]
        shared -= shared[:, base] @ regression
        regression[:, base] = -inverse
        shared[base], shared[:, base] = regression, regression.T
        swept = GramMatrices(shared, grams.removed[:, :0], np.zeros(grams.ridge.shape))
        for row in grams.removed.transpose(1, 0, 2):  # by the Sherman-Morrison formula
            change = row * ~base - swept.times(row * base)
            change /= np.sqrt(np.maximum(1 - dots(row * base, change), JITTER))[:, None]
            swept = replace(swept, removed=np.hstack([swept.removed, change[:, None]]))
        return cls(grams, base, swept)

    def __getitem__(self, which: Array) -> SweptMatrices:
        return SweptMatrices(self.grams[which], self.base, self.swept[which])

    def solve(self, active: Array, right: Array, accuracy: float) -> Array:
        """As `GramMatrices.solve`, to this relative accuracy. `right` is zero on other columns."""
        on_base = self.swept.times(right * self.base)
        changed = self.swept.solve(active != self.base, right * ~self.base - on_base)
        solution = np.where(self.base, -on_base - self.swept.times(changed), changed) * active
        wrong = largest(self.grams.times(solution) * active - right) > accuracy * largest(right)
        if wrong.any():
            solution[wrong] = self.grams[wrong].solve(active[wrong], right[wrong])
        return solution


class ActiveInverses:
    """The inverse of each Gram matrix with one more row, x, on columns that come and go.

    A change costs size^2, where a new solve costs size^3. Rounding builds up, so answers must be
    checked. The active columns are listed in `slots`, where -1 is an empty slot.
    """

    def __init__(self, grams: GramMatrices, x: Array, active: Array) -> None:
        self.grams, self.x = grams, x
        size = active.sum(axis=1).max() + 1
        self.slots, self.inverses = np.full((len(x), size), -1), np.zeros((len(x), size, size))
        self.invert_afresh(np.arange(len(x)), active)

    def keep(self, which: Array) -> None:
        self.grams, self.x = self.grams[which], self.x[which]
        self.slots, self.inverses = self.slots[which], self.inverses[which]

    def invert_afresh(self, k: Array, active: Array) -> None:
        slots = np.argsort(~active, axis=1, kind="stable")[:, : self.slots.shape[1]]
        filled, size = np.take_along_axis(active, slots, axis=1), slots.shape[1]
        both = filled[:, :, None] & filled[:, None, :]
        matrices, diagonal = self._entries(k, slots, slots) * both, np.arange(size)
        matrices[:, diagonal, diagonal] *= 1 + JITTER
        matrices[:, diagonal, diagonal] += self.grams.ridge[k[:, None], slots] + JITTER + ~filled
        self.slots[k], self.inverses[k] = -1, 0
        self.slots[k, :size] = np.where(filled, slots, -1)
        self.inverses[k, :size, :size] = np.linalg.inv(matrices) * both

    def solve_for_x(self) -> Array:
        each = np.arange(len(self.x))[:, None]
        solution = np.zeros((len(self.x), self.x.shape[1] + 1))  # empty slots fill the last column
        solution[each, self.slots] = self._times(self.x[each, self.slots])
        return solution[:, :-1]

    def toggle(self, column: Array) -> None:
        """Take one column out of each active set, or put it in, by a rank-one update."""
        if (self.slots >= 0).all(axis=1).any():
            self.slots = np.pad(self.slots, ((0, 0), (0, 8)), constant_values=-1)
            self.inverses = np.pad(self.inverses, ((0, 0), (0, 8), (0, 8)))
        each, found = np.arange(len(column)), self.slots == column[:, None]
        leaves = found.any(axis=1)
        slot = np.where(leaves, found.argmax(axis=1), self.slots.argmin(axis=1))
        self.slots[each, slot] = column
        border = self._entries(each, np.maximum(self.slots, 0), column[:, None])[:, :, 0]
        corner = border[each, slot] + self.grams.ridge[each, column] + JITTER
        border[leaves] = found[leaves]
        change = self._times(border)
        pivot = np.where(leaves, 0, corner) - dots(border, change)
        change[each[~leaves], slot[~leaves]] = -1
        for inverse, vector, weight in zip(self.inverses, change, 1 / pivot, strict=True):
            dger(weight, vector, vector, a=inverse.T, overwrite_a=True)
        k, slot = each[leaves], slot[leaves]
        self.slots[k, slot], self.inverses[k, slot], self.inverses[k, :, slot] = -1, 0, 0

    def _entries(self, k: Array, rows: Array, columns: Array) -> Array:
        left, right = self.x[k[:, None], rows], self.x[k[:, None], columns]
        return self.grams.entries(k, rows, columns) + left[:, :, None] * right[:, None, :]

    def _times(self, vectors: Array) -> Array:
        return (self.inverses @ vectors[:, :, None])[:, :, 0]


def dots(a: Array, b: Array) -> Array:
    """The dot product of each row of a with the same row of b."""
    return np.einsum("kp,kp->k", a, b)


def largest(values: Array) -> Array:
    """The largest absolute value in each row."""
    return np.abs(values).max(axis=1)
