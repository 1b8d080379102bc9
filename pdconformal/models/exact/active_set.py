"""Many lasso or elastic net problems at once, solved exactly by an active-set method.

Each problem is to minimise  b'Gb / 2 - linear'b + sum(l1 |b|) + sum(l2 b^2) / 2.  Its solution
has  linear - Gb - l2 b = l1 sign(b)  on the active columns, where b is not zero, and
|linear - Gb| <= l1  on the others. The method is that of Osborne, Presnell and Turlach (2000).
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from pdconformal.core.rows import Array, blocks
from pdconformal.errors import ConformalError

#: Added to the diagonal, so that dependent columns give a long step along which the fit is
#: constant, and not an error. The Gram matrix has a diagonal of about 1.
JITTER = 1e-13


@dataclass(frozen=True, eq=False)
class LassoProblems:
    """Problem k has the Gram matrix  gram - downdate[k]' downdate[k]."""

    gram: Array
    downdate: Array
    linear: Array
    l1: Array
    l2: Array
    positive: bool  # no coefficient may be negative

    def __len__(self) -> int:
        return len(self.linear)

    def __getitem__(self, which: Array | slice) -> LassoProblems:
        parts = (self.downdate, self.linear, self.l1, self.l2)
        downdate, linear, l1, l2 = (part[which] for part in parts)
        return LassoProblems(self.gram, downdate, linear, l1, l2, self.positive)

    def times(self, coefficients: Array) -> Array:
        """Each problem's Gram matrix, with l2 on its diagonal, times its coefficients."""
        along = np.einsum("krp,kp->kr", self.downdate, coefficients)
        lost = np.einsum("krp,kr->kp", self.downdate, along)
        return coefficients @ self.gram - lost + self.l2 * coefficients

    def solve_active(self, active: Array, right: Array) -> Array:
        """Solve each problem's linear system on its active columns. The others get zero."""
        sizes, solution = active.sum(axis=1), np.zeros(active.shape)
        for size in np.unique(sizes[sizes > 0]):
            alike, diagonal = np.flatnonzero(sizes == size), np.arange(size)
            for run in blocks(len(alike), size**2, cells=2**17):
                k = alike[run, None]
                columns = np.nonzero(active[alike[run]])[1].reshape(-1, size)
                system = self.gram.take(columns[:, :, None] * len(self.gram) + columns[:, None, :])
                if self.downdate.shape[1]:
                    lost = self.downdate[k, :, columns]
                    system -= lost @ lost.transpose(0, 2, 1).copy()
                system[:, diagonal, diagonal] += self.l2[k, columns] + JITTER
                solution[k, columns] = np.linalg.solve(system, right[k, columns, None])[:, :, 0]
        return solution


def solve(problems: LassoProblems, start: Array) -> Array:
    """The coefficients that meet the optimality conditions, from any start."""
    found = np.array(np.broadcast_to(start, problems.linear.shape))
    unsolved, coefficients, signs = np.arange(len(found)), found.copy(), np.sign(found)
    for _ in range(step_limit(problems)):
        gradient = problems.linear - problems.times(coefficients)
        size = np.abs(problems.linear).max(axis=1) + np.abs(coefficients).sum(axis=1)
        tolerance = 1e-13 * size[:, None]
        pull = gradient if problems.positive else np.abs(gradient)
        entering = (signs == 0) & (pull > problems.l1 + tolerance)
        unmet = (signs != 0) & (np.abs(gradient - problems.l1 * signs) > tolerance)
        found[unsolved] = coefficients
        keep = np.flatnonzero((entering | unmet).any(axis=1))
        if not len(keep):
            return found
        entering &= ~unmet.any(axis=1, keepdims=True)  # first solve the columns that are in
        signs = np.where(entering, np.sign(gradient), signs)[keep]
        unsolved, problems, coefficients = unsolved[keep], problems[keep], coefficients[keep]
        # Head for the solution with these signs, and stop where a coefficient reaches zero.
        step = problems.solve_active(signs != 0, gradient[keep] - problems.l1 * signs)
        room = time_to_zero(coefficients, step, step * signs < 0)
        length = np.minimum(room.min(axis=1, keepdims=True), 1)
        signs[room <= length] = 0
        coefficients = np.where(signs == 0, 0, coefficients + length * step)
    raise unsettled()


def solve_preferring_early_columns(problems: LassoProblems, start: Array) -> Array:
    """As `solve`, but where there are several solutions the choice does not depend on the start.

    A start that was fitted to a held-out row would otherwise let that row sway its own fit.
    """
    columns = len(problems.gram)
    tilt = 1 + 1e-5 * np.sqrt(np.arange(columns) / columns)
    return solve(problems, solve(replace(problems, l1=problems.l1 * tilt), start))


def time_to_zero(values: Array, slopes: Array, falling: Array) -> Array:
    """How long each of the values that are `falling` takes to reach zero. The others never do."""
    time = np.divide(-values, slopes, out=np.full(values.shape, np.inf), where=falling)
    return np.maximum(time, 0)


def step_limit(problems: LassoProblems) -> int:
    return 1000 + 100 * len(problems.gram)


def unsettled() -> ConformalError:
    return ConformalError(
        "The lasso's active set did not settle, so its columns are too nearly dependent for an "
        "exact solution. Drop or scale some of them, or use cv_plus."
    )
