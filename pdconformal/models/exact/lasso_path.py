"""The lasso's residuals as a new row's response moves, by following the active set (Lei 2019).

If the new row x has the residual u, then the coefficients solve the training rows' own problem
with u x added to its linear term, and the response is y = mu(x) + u. While the active set holds,
all of these are linear in y. It changes when a coefficient reaches zero, or when the gradient of
another column reaches its penalty.
"""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np

from pdconformal.core.rows import Array
from pdconformal.models.exact.active_set import (
    JITTER,
    PenalisedProblems,
    dots,
    largest,
    step_limit,
    time_to_zero,
    unsettled,
)
from pdconformal.models.solver import ResidualPaths

#: A slope this small, beside the largest, is taken for rounding.
NOISE = 1e-11


@dataclass(eq=False)
class PathState:
    """Where each of several paths has got to."""

    problems: PenalisedProblems
    x: Array  # the new row, less the mean of the rows in its problem
    centre: Array  # that mean
    kept: Array  # whether each training row is in the problem
    share: Array  # the intercept moves by this share of u
    coefficients: Array
    signs: Array  # a column that has just entered has a sign, and still a coefficient of zero
    gradient: Array
    residuals: Array
    y: Array
    u: Array

    def __getitem__(self, which: Array) -> PathState:
        return PathState(*(getattr(self, field.name)[which] for field in fields(self)))


class Slopes(NamedTuple):
    """Derivatives in y."""

    coefficients: Array
    gradient: Array
    residuals: Array
    u: Array
    noise: Array


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def follow(start: PathState, X: Array, outruns: Array, tolerance: float) -> ResidualPaths:
    """Follow y up and down from u = 0.

    A row `outruns` if no training residual can move as fast as its own, whatever the active set.
    Its path can stop once it is the strangest row.
    """
    path = np.arange(2 * len(start.y))  # twice the new row's position, plus 1 if y is rising
    pieces: list[tuple[Array, ...]] = []
    at = start[path // 2]
    column, old_sign = np.zeros((2, len(path)), int)  # of the latest change
    for _ in range(step_limit(at.problems)):
        step = at.problems.grams.solve(at.signs != 0, at.x)  # for each unit of u
        d, direction = slopes_along(at, step, X), path % 2 * 2.0 - 1
        length, column, sign = _next_change(at, d, direction, column, old_sign)
        pieces.append((path, at.y, at.residuals, d.residuals, at.u, d.u))
        ends = np.isinf(length)
        move = direction * np.where(ends, 0, length)
        at.residuals = at.residuals + move[:, None] * d.residuals
        at.u, at.y = at.u + move * d.u, at.y + move
        is_strangest = largest(at.residuals) + tolerance < np.abs(at.u) * (1 - 1e-6)
        ends |= outruns[path // 2] & is_strangest
        if ends.all():
            return _joined(pieces, tolerance)
        changed = (np.arange(len(path)), column)
        old_sign, at.signs[changed] = at.signs[changed], sign
        at.coefficients += move[:, None] * d.coefficients
        at.coefficients[changed] = 0
        at.gradient += move[:, None] * d.gradient
        if ends.any():
            at, path, column, old_sign = at[~ends], path[~ends], column[~ends], old_sign[~ends]
    raise unsettled()


def slopes_along(at: PathState, step: Array, X: Array) -> Slopes:
    """From the step in the coefficients that goes with a step of 1 in u."""
    fitted = (step @ X.T - dots(step, at.centre)[:, None]) * at.kept
    y_step = 1 + at.share + dots(at.x, step)
    shrinkage = at.problems.grams.ridge * step
    # Where only the new row tells the active columns apart, the fit follows y and nothing else.
    moves = ~(dots(fitted, fitted) + dots(shrinkage, step) < JITTER * dots(step, step))
    d_u, d_coefficients = moves / y_step, step / y_step[:, None]
    d_residuals = fitted * (moves / -y_step)[:, None] - (at.share * d_u)[:, None] * at.kept
    push = d_u[:, None] * (at.x + at.centre)
    d_gradient = d_residuals @ X + push - shrinkage / y_step[:, None]
    noise = NOISE * np.maximum(largest(d_coefficients), largest(push))
    return Slopes(d_coefficients, d_gradient, d_residuals, d_u, noise)


def _next_change(
    at: PathState, d: Slopes, direction: Array, latest: Array, old_sign: Array
) -> tuple[Array, Array, Array]:
    """How far y moves before the active set changes, in which column, and its new sign."""
    each, active = np.arange(len(direction)), at.signs != 0
    # An active column heads for a coefficient of zero, and another for a gradient of +-l1.
    slopes = np.where(active, d.coefficients, d.gradient) * direction[:, None]
    towards = np.sign(slopes)
    gaps = np.where(active, at.coefficients, at.gradient - towards * at.problems.l1)
    # A copy of an active column stays at its penalty, and rounding must not bring it in.
    closing = (towards != at.signs) & (np.abs(slopes) > d.noise[:, None])
    closing[each, latest] &= towards[each, latest] != old_sign
    if at.problems.positive:
        closing &= active | (towards > 0)
    time = time_to_zero(gaps, slopes, closing)
    first = (each, time.argmin(axis=1))
    return time[first], first[1], towards[first] * ~active[first]


def _joined(pieces: list[tuple[Array, ...]], tolerance: float) -> ResidualPaths:
    """Each piece runs from its origin to that of the next piece of the same path."""
    path, origin, *lines = map(np.concatenate, zip(*pieces, strict=True))
    order = np.argsort(path, kind="stable")
    path, origin = path[order], origin[order]
    far = np.where(path == np.roll(path, -1), np.roll(origin, -1), (path % 2 - 0.5) * np.inf)
    row, start, stop = path // 2, np.minimum(origin, far), np.maximum(origin, far)
    rising = np.lexsort((start, row))
    rising = rising[start[rising] < stop[rising]]
    residuals, slopes, u, d_u = (values[order[rising]] for values in lines)
    row, start, stop, origin = row[rising], start[rising], stop[rising], origin[rising]
    return ResidualPaths(row, start, stop, origin, residuals, slopes, u, d_u, tolerance)
