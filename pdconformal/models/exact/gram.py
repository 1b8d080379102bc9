"""Linear algebra on the active columns of many Gram matrices, which differ from one by little."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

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


def dots(a: Array, b: Array) -> Array:
    """The dot product of each row of a with the same row of b."""
    return np.einsum("kp,kp->k", a, b)


def largest(values: Array) -> Array:
    """The largest absolute value in each row."""
    return np.abs(values).max(axis=1)
