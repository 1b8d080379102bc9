"""Intervals for a series' sum over several steps, which is one more forecast of the backtest.

Its margin is base * exp(theta), as a step's is. The base is the sum of the steps' margins, less
the share by which their errors have cancelled in the past.
"""

from __future__ import annotations

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array
from pdconformal.forecasting import calibration
from pdconformal.forecasting.forecaster import Forecasts

CAUTION = 2  # a random walk counts for so many past sums, times the last step


def totals(made: Forecasts, steps: Array) -> dict[float, dict[str, Array]]:
    """For each alpha: `y`, `pred`, `lower` and `upper` of the sums, by origin and series."""
    delay = int(steps.max())
    y = np.stack([_later(made.observed, step) for step in steps], axis=2)
    pred = made.pred[:, :, steps - 1]
    errors, found, least = y - pred, {}, 0
    for alpha in sorted(made.unclipped, reverse=True):
        ends = made.unclipped[alpha][..., steps - 1]
        widths = np.abs(ends - pred)[{"both": [0, 1], "lower": [0], "upper": [1]}[made.side]]
        margins = widths.mean(axis=0)
        with np.errstate(all="ignore"):  # a zero error or margin gives NaN, which is passed over
            base = margins.sum(axis=2) * _share_left(errors, margins, steps)
            needed = np.log(calibration.scores_of(errors.sum(axis=2), made.side) / base)
        needed[(errors.sum(axis=2) == 0) & (base == 0)] = -np.inf
        heard = _later(needed, -delay)
        theta = np.transpose([calibration.feedback(s.tolist(), delay, alpha) for s in heard.T])
        least = margin = np.maximum(base * np.exp(theta), np.nan_to_num(least))
        bounds = calibration.around(pred.sum(axis=2), margin, made.side)
        lower, upper = np.clip(bounds, len(steps) * made.lowest, len(steps) * made.highest)
        found[alpha] = {
            "y": y.sum(axis=2),
            "pred": pred.sum(axis=2),
            "lower": lower,
            "upper": upper,
        }
    return found


def _share_left(errors: Array, margins: Array, steps: Array) -> Array:
    """The size of past errors' sums, over what it would be if no errors cancelled.

    It starts from a random walk's, and never passes that.
    """
    delay, total = int(steps.max()), margins.sum(axis=2)
    of_walk = np.minimum.outer(steps, steps).sum() / np.sqrt(steps).sum() ** 2
    most = (errors**2 / margins).sum(axis=2) / total  # by the Cauchy-Schwarz inequality
    shares = _later((errors.sum(axis=2) / total) ** 2 / most, -delay)
    # Large errors count for more, as they decide the misses; but one wild year must not decide all.
    weights = np.where(np.isnan(shares), 0, _later(np.minimum(most, 4), -delay))
    found = np.nan_to_num(np.nancumsum(weights * shares, axis=0) / np.nancumsum(weights, axis=0))
    counts = np.cumsum(~np.isnan(shares), axis=0)
    share = (counts * found + CAUTION * delay * of_walk) / (counts + CAUTION * delay)
    return np.sqrt(np.minimum(share, of_walk))


def _later(values: Array, periods: int) -> Array:
    """At each period, the values of so many periods later."""
    return pd.DataFrame(values).shift(-periods).to_numpy()
