"""Many lasso or elastic net problems at once, solved exactly by an active-set method.

Each problem is to minimise  b'Gb / 2 - linear'b + sum(l1 |b|),  where G includes the ridge
penalty. At its solution the gradient  linear - Gb  is  l1 sign(b)  on the active columns, where b
is not zero, and at most l1 in size on the others (Osborne, Presnell and Turlach 2000).
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from pdconformal.core.rows import Array
from pdconformal.errors import ConformalError
from pdconformal.models.exact.gram import ROUGH, GramMatrices, SweptMatrices, largest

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
        pull = gradient if problems.positive else np.abs(gradient)
        entering = (signs == 0) & (pull > problems.l1 + tolerance[:, None])
        signs = signs + np.sign(gradient) * (entering & arrived)
        unmet = (gradient - problems.l1 * signs) * (signs != 0)
        solutions[unsolved] = coefficients
        keep = entering.any(axis=1) | (largest(unmet) > tolerance)
        if not keep.any():
            return solutions
        if not keep.all():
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
