"""What a count of covered responses says about coverage.

Given its n calibration rows, an interval for a target 1 - alpha covers with a probability that is
Beta(k, n + 1 - k), where k is at least (1 - alpha)(n + 1) (Vovk 2012). So over training sets, the
number of m new responses that it covers is beta-binomial. That is exact for split conformal with
no ties, and a close guide for the methods that calibrate on all n rows.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special


def clopper_pearson(covered: Any, n: Any) -> tuple[np.ndarray, np.ndarray]:
    """95% confidence limits for the coverage of one fit, from `covered` of `n` responses."""
    lower = np.where(covered > 0, special.betaincinv(covered, n - covered + 1, 0.025), 0.0)
    upper = np.where(covered < n, special.betaincinv(covered + 1, n - covered, 0.975), 1.0)
    return lower, upper


def shortfall_p_value(covered: int, n: int, target: float, n_calibration: int | None) -> float:
    """The chance that intervals which meet `target` cover only `covered` of `n`, or fewer.

    With `n_calibration=None` the variation between training sets is left out.
    """
    return min(1.0, float(_cumulative_chances(n, target, n_calibration)[covered]))


def chance_range(n: int, target: float, n_calibration: int | None, tail: float) -> tuple[int, int]:
    """The least and most of `n` that such intervals cover, but for a chance `tail` on each side."""
    least, most = np.searchsorted(_cumulative_chances(n, target, n_calibration), [tail, 1 - tail])
    return int(least), min(int(most), n)


def log_choose(n: Any, k: Any) -> Any:
    """The logarithm of the number of ways to choose k of n."""
    return -np.log1p(n) - special.betaln(k + 1, n - k + 1)


def _cumulative_chances(n: int, target: float, n_calibration: int | None) -> np.ndarray:
    """P(at most j of n are covered), for j = 0, ..., n."""
    # From scipy.special, as importing scipy.stats would add half a second to a display.
    j = np.arange(n + 1)
    if n_calibration is None or not 0 < target < 1:
        return special.bdtr(j, n, target)
    # The rank is not rounded up, so that the mean is the target and no shortfall is overstated.
    a, b = target * (n_calibration + 1), (1 - target) * (n_calibration + 1)
    log_ways = log_choose(n, j)
    return np.cumsum(np.exp(log_ways + special.betaln(j + a, n - j + b) - special.betaln(a, b)))
