"""Which order statistic to take, and how to take it.

Q+ of n values is the k-th smallest, where k = ceil((1 - alpha)(n + 1)). With weights or clusters,
each value has a mass, and Q+ is the smallest at which the cumulative mass reaches 1 - alpha of the
total. That total includes the new row's own mass, which sits at infinity.
"""

from __future__ import annotations

import bisect
import math
from fractions import Fraction

import numpy as np
from scipy import special

from pdconformal.core.rows import Array


def exact(alpha: float) -> Fraction:
    """Alpha as the fraction that was meant: 1 - 0.9 is 1/10, though not in floating point."""
    return Fraction(alpha).limit_denominator(10**9) or Fraction(alpha)


def rank(alpha: Fraction, n: int, delta: float | None = None) -> int:
    """The k for which Q+ is the k-th smallest of n values. Above n, Q+ is infinite."""
    if delta is None:
        return math.ceil((1 - alpha) * (n + 1))
    # The least r with P{Binomial(n, 1 - alpha) <= r - 1} >= 1 - delta.
    level = float(1 - alpha)
    return 1 + bisect.bisect_left(range(n), 1 - delta, key=lambda r: special.bdtr(r, n, level))


def rows_needed(alpha: Fraction, delta: float | None = None) -> int:
    """The least n that gives a finite Q+."""
    if delta is None:
        return math.ceil(1 / alpha) - 1
    return math.ceil(math.log(delta) / math.log1p(-float(alpha)) - 1e-12)


def p_value(count: Array, n: int, delta: float | None = None) -> Array:
    """The p-value of a response that `count` of n candidates include."""
    if delta is None:
        return (1 + count) / (n + 1)
    return np.where(count < n, special.betaincinv(count + 1, n - count, 1 - delta), 1.0)


def select(values: Array, need: Array, mass: Array | None = None) -> Array:
    """For each row of `values`, the smallest at which the cumulative mass reaches `need`.

    With no masses that is the need-th smallest. If it is never reached, the answer is infinite.
    """
    rows, n = np.arange(len(values)), values.shape[1]
    if not n or not len(rows):
        return np.full(len(rows), np.inf)
    if mass is not None and 0 < mass[0] == mass.min() == mass.max():
        need, mass = np.maximum(np.ceil(need / mass[0]), 1), None
    if mass is None:
        position = need.astype(np.intp) - 1
        k = position[0]
        if position.min() == position.max() < n:
            return (np.partition(values, k, axis=1) if n > 256 else np.sort(values))[:, k].copy()
        values = np.sort(values, axis=1)
    else:
        order = np.argsort(values, axis=1)
        values = np.take_along_axis(values, order, axis=1)
        position = (np.cumsum(mass[order], axis=1) < need[:, None]).sum(axis=1)
    return np.where(position < n, values[rows, np.minimum(position, n - 1)], np.inf)
