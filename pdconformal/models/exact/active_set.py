"""Many lasso or elastic net problems at once, solved exactly by an active-set method.

Each problem is to minimise  b'Gb / 2 - linear'b + sum(l1 |b|),  where G includes the ridge
penalty. At its solution the gradient  linear - Gb  is  l1 sign(b)  on the active columns, where b
is not zero, and at most l1 in size on the others (Osborne, Presnell and Turlach 2000).
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from pdconformal.core.rows import Array, blocks, members
from pdconformal.errors import ConformalError

#: Rough steps save time, but only exact ones are sure to reach the solution.
ROUGH_STEPS = 50


@dataclass(frozen=True, eq=False)
class PenalisedProblems:
    grams: GramMatrices
    linear: Array
    l1: Array
    positive: bool  # no coefficient may be negative

    def __getitem__(self, which: Array) -> PenalisedProblems:
        return PenalisedProblems(
            self.grams[which], self.linear[which], self.l1[which], self.positive
        )

    def gradient(self, coefficients: Array) -> Array:
        return self.linear - self.grams.times(coefficients)

    def rounding(self, coefficients: Array) -> Array:
        """How far from the truth each problem's gradient may be."""
        return 1e-13 * (largest(self.linear) + np.abs(coefficients).sum(axis=1))


def solve(problems: PenalisedProblems, start: Array, unique: bool) -> Array:
    """The solutions, from one start for all.

    A start that was fitted to a held-out row must not let that row sway its own fit. So unless
    the solutions are `unique`, a first pass charges the later columns a little more.
    """
    count, p = problems.linear.shape
    swept, coefficients = SweptMatrices.of(problems.grams, start != 0), np.tile(start, (count, 1))
    if not unique:
        surcharge = problems.l1 * 1e-3 * np.sqrt(np.arange(p) / p)
        lost_in_rounding = 1e-4 * problems.l1.min(axis=1) / p < problems.rounding(coefficients)
        coefficients[lost_in_rounding] = 0
        coefficients = _descend(replace(problems, l1=problems.l1 + surcharge), coefficients, swept)
    return _descend(problems, coefficients, swept)


def _descend(problems: PenalisedProblems, coefficients: Array, swept: SweptMatrices) -> Array:
    """Head for the solution with the current signs, and stop where a coefficient reaches zero.

    On arrival, bring in the columns whose gradient exceeds their penalty.
    """
    solutions, unsolved = coefficients.copy(), np.arange(len(coefficients))
    signs, arrived = np.sign(coefficients), np.zeros((len(coefficients), 1), bool)
    for count in range(step_limit(problems)):
        gradient = problems.gradient(coefficients)
        tolerance = problems.rounding(coefficients)
        correlation = gradient if problems.positive else np.abs(gradient)
        entering = (signs == 0) & (correlation > problems.l1 + tolerance[:, None])
        signs = signs + np.sign(gradient) * (entering & arrived)
        unmet = (gradient - problems.l1 * signs) * (signs != 0)
        solutions[unsolved] = coefficients
        keep = entering.any(axis=1) | (largest(unmet) > tolerance)
        if not keep.any():
            return solutions
        unsolved, problems, swept = unsolved[keep], problems[keep], swept[keep]
        coefficients, signs, unmet = coefficients[keep], signs[keep], unmet[keep]
        step = swept.solve(signs != 0, unmet, ROUGH if count < ROUGH_STEPS else 1e-9)
        room = time_to_zero(coefficients, step, step * signs < 0)
        length = np.minimum(room.min(axis=1, keepdims=True), 1)
        signs[room <= length] = 0
        coefficients, arrived = (coefficients + length * step) * (signs != 0), length == 1
    raise unsettled()


def time_to_zero(values: Array, slopes: Array, falling: Array) -> Array:
    """How long each of the values that are `falling` takes to reach zero. The others never do."""
    time = np.divide(-values, slopes, out=np.full(values.shape, np.inf), where=falling)
    return np.maximum(time, 0)


def step_limit(problems: PenalisedProblems) -> int:
    return 1000 + 100 * problems.l1.shape[1]


def unsettled() -> ConformalError:
    return ConformalError(
        "The lasso's active set did not settle, so its columns are too nearly dependent for an "
        "exact solution. Drop or scale some of them, or use cv_plus."
    )


# Linear algebra on the active columns of many Gram matrices, which differ from one by little.


#: Added to the diagonal, which is about 1, so that dependent columns give a long step along which
#: the fit is constant, and not an error.
JITTER = 1e-13
#: The accuracy of a step that later steps will correct.
ROUGH = 0.05


@dataclass(frozen=True, eq=False)
class GramMatrices:
    """Matrix k is  shared - removed[k] removed[k]' + diag(ridge[k]).  Row k is its vector."""

    shared: Array
    removed: Array  # the row that each leaves out, or zeros
    ridge: Array

    def __getitem__(self, which: Array) -> GramMatrices:
        return GramMatrices(self.shared, self.removed[which], self.ridge[which])

    def times(self, vectors: Array) -> Array:
        without = self.removed * dots(self.removed, vectors)[:, None]
        return vectors @ self.shared - without + self.ridge * vectors

    def solve(self, active: Array, right: Array) -> Array:
        """Solve each linear system on its active columns. The others get zero."""
        solution = np.zeros(active.shape)
        for size, alike in members(active.sum(axis=1)):
            diagonal = np.arange(size)
            for run in blocks(len(alike), size**2) if size else ():
                k, columns = alike[run], np.nonzero(active[alike[run]])[1].reshape(-1, size)
                place = k[:, None], columns
                system = self.shared.take(columns[:, :, None] * len(self.shared) + columns[:, None])
                if self.removed[k].any():
                    system -= self.removed[place][:, :, None] * self.removed[place][:, None]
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
        # The row that each leaves out follows by the Sherman-Morrison formula.
        on_base = grams.removed * base
        change = grams.removed * ~base - on_base @ shared
        change /= np.sqrt(np.maximum(1 - dots(on_base, change), JITTER))[:, None]
        return cls(grams, base, GramMatrices(shared, change, np.zeros(change.shape)))

    def __getitem__(self, which: Array) -> SweptMatrices:
        return SweptMatrices(self.grams[which], self.base, self.swept[which])

    def solve(self, active: Array, right: Array, accuracy: float) -> Array:
        """As `GramMatrices.solve`, to this relative accuracy. `right` is zero on other columns."""
        on_base = self.swept.times(right * self.base)
        changed = self.swept.solve(active != self.base, right * ~self.base - on_base)
        solution = np.where(self.base, -on_base - self.swept.times(changed), changed) * active
        wrong = largest(self.grams.times(solution) * active - right) > accuracy * largest(right)
        solution[wrong] = self.grams[wrong].solve(active[wrong], right[wrong])
        return solution


def dots(a: Array, b: Array) -> Array:
    """The dot product of each row of a with the same row of b."""
    return np.einsum("kp,kp->k", a, b)


def largest(values: Array) -> Array:
    """The largest absolute value in each row."""
    return np.abs(values).max(axis=1)
