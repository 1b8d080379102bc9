"""The lasso's residuals as a new row's response moves, by following the active set (Lei 2019).

If the new row x has the residual u, then the coefficients solve the training rows' own problem
with u x added to its linear term, and the response is y = mu(x) + u. While the active set holds,
all of these are linear in u. It changes when a coefficient reaches zero, or when the gradient of
another column reaches its penalty.
"""

from __future__ import annotations

from dataclasses import dataclass, fields

import numpy as np

from pdconformal.core.rows import Array
from pdconformal.models.exact.active_set import (
    JITTER,
    LassoProblems,
    step_limit,
    time_to_zero,
    unsettled,
)
from pdconformal.models.paths import ResidualPaths


@dataclass(eq=False)
class PathState:
    """Where each of several paths has got to."""

    problems: LassoProblems
    x: Array  # the new row, less the mean of the rows in its problem
    centre: Array  # that mean
    counted: Array  # 1 for each training row in the problem, and 0 for one that was left out
    #: Whether no training residual can move as fast as the new row's, whatever the active set.
    outruns: Array
    coefficients: Array
    gradient: Array  # of the smooth part of the objective, with its sign turned
    residuals: Array
    y: Array
    u: Array

    def __getitem__(self, which: Array) -> PathState:
        return PathState(*(getattr(self, field.name)[which] for field in fields(self)))


def follow(start: PathState, X: Array, intercept_share: float, tolerance: float) -> ResidualPaths:
    """Follow y up and down from u = 0. The intercept moves by `intercept_share` times u."""
    row, direction = np.repeat(np.arange(len(start.y)), 2), np.tile([-1.0, 1.0], len(start.y))
    at = start[row]
    pieces: list[tuple[Array, ...]] = []
    signs = np.sign(at.coefficients)
    just_left = np.zeros(signs.shape)
    for _ in range(step_limit(at.problems)):
        d_coefficients, d_residuals, d_u = _slopes(at, signs != 0, X, intercept_share)
        push = d_u[:, None] * (at.x + at.centre)
        d_gradient = d_residuals @ X + push - at.problems.l2 * d_coefficients
        forward = [direction[:, None] * d for d in (d_coefficients, d_gradient, push)]
        length, column, sign = _next_change(at, signs, just_left, *forward)
        ends = np.isinf(length)
        move = direction * np.where(ends, 0, length)
        residuals, u = at.residuals + move[:, None] * d_residuals, at.u + move * d_u
        # Once the new row is the strangest and cannot be caught, later pieces change nothing.
        ends |= at.outruns & (np.abs(residuals).max(axis=1) < np.abs(u))
        far = np.where(ends, direction * np.inf, at.y + move)
        piece = (row, np.minimum(at.y, far), np.maximum(at.y, far), at.y)
        pieces.append((*piece, at.residuals, d_residuals, at.u, d_u))
        if ends.all():
            return _in_order(pieces, tolerance)
        every = np.arange(len(row))
        just_left = np.zeros(signs.shape)
        just_left[every, column], signs[every, column] = signs[every, column], sign
        at.coefficients = np.where(signs == 0, 0, at.coefficients + move[:, None] * d_coefficients)
        at.gradient = at.gradient + move[:, None] * d_gradient
        at.residuals, at.u, at.y = residuals, u, far
        if ends.any():
            at, row, direction = at[~ends], row[~ends], direction[~ends]
            signs, just_left = signs[~ends], just_left[~ends]
    raise unsettled()


def _slopes(
    at: PathState, active: Array, X: Array, intercept_share: float
) -> tuple[Array, Array, Array]:
    """The derivatives in y of the coefficients, the training residuals and u."""
    step = at.problems.solve_active(active, at.x)  # for each unit of u
    fitted = (step @ X.T - _dot(step, at.centre)[:, None]) * at.counted
    d_y = 1 + intercept_share + _dot(at.x, step)
    # Where only the new row tells the active columns apart, the fit follows y and nothing else.
    curvature = _dot(fitted, fitted) + _dot(at.problems.l2 * step, step)
    d_u = np.where(curvature < JITTER * _dot(step, step), 0, 1 / d_y)
    fitted += intercept_share * at.counted
    return step / d_y[:, None], fitted * -d_u[:, None], d_u


def _next_change(
    at: PathState,
    signs: Array,
    just_left: Array,
    d_coefficients: Array,
    d_gradient: Array,
    push: Array,
) -> tuple[Array, Array, Array]:
    """How far y moves before the active set changes, in which column, and its new sign."""
    problems = at.problems
    # A copy of an active column stays at its penalty, and rounding must not bring it in.
    noise = 1e-11 * np.abs(np.hstack([d_coefficients, push])).max(axis=1, keepdims=True)
    towards = np.sign(d_gradient)
    entering = (signs == 0) & (np.abs(d_gradient) > noise) & (towards != just_left)
    if problems.positive:
        entering &= towards > 0
    time = np.minimum(
        time_to_zero(at.gradient - towards * problems.l1, d_gradient, entering),
        time_to_zero(at.coefficients, d_coefficients, d_coefficients * signs < -noise),
    )
    every, column = np.arange(len(time)), time.argmin(axis=1)
    return time[every, column], column, (towards * entering)[every, column]


def _in_order(pieces: list[tuple[Array, ...]], tolerance: float) -> ResidualPaths:
    row, start, stop, origin, residuals, slopes, u, d_u = map(
        np.concatenate, zip(*pieces, strict=True)
    )
    order = np.lexsort((start, row))
    order = order[start[order] < stop[order]]
    parts = (row, start, stop, origin, residuals, slopes, u, d_u)
    row, start, stop, origin, residuals, slopes, u, d_u = (part[order] for part in parts)
    return ResidualPaths(row, start, stop, origin, residuals, slopes, u, d_u, tolerance)


def _dot(a: Array, b: Array) -> Array:
    return np.einsum("kp,kp->k", a, b)
