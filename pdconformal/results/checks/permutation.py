"""Permutation p-values that stop as soon as they cannot be small."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from pdconformal.core.rows import Array

#: The most rows in one permutation test.
MOST_PERMUTED = 1000
_ENOUGH_AS_LARGE = 5


def permutation_p_value(
    statistic: Callable[[Array], Array], n: int, level: float, rng: np.random.Generator
) -> float:
    """The chance that n rows in a random order give as large a statistic as in their own.

    `statistic` gives a value for each row of a matrix of orders. There are enough draws to reach
    half of `level`. They stop at the fifth that is as large, and the p-value is still exact (Besag
    and Clifford 1991).
    """
    observed = statistic(np.arange(n)[None])[0]
    observed -= 1e-9 * abs(observed)  # a tie must not be lost to rounding
    draws, as_large = math.ceil(2 / level) - 1, np.zeros(0, bool)
    while len(as_large) < draws:
        count = min(20 + len(as_large), 100, draws - len(as_large))
        orders = rng.permuted(np.tile(np.arange(n), (count, 1)), axis=1)
        as_large = np.append(as_large, statistic(orders) >= observed)
        if as_large.sum() >= _ENOUGH_AS_LARGE:
            return _ENOUGH_AS_LARGE / (1 + int(np.flatnonzero(as_large)[_ENOUGH_AS_LARGE - 1]))
    return (1 + int(as_large.sum())) / (draws + 1)
