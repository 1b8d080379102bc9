"""The width of each forecast's interval, from the errors that were known at its origin.

The margin is base * exp(theta). The base is a forecast of the error's 1 - alpha quantile, and it
decides how sharp the intervals are. Theta rises after a miss and falls after a hit, and it alone
gives the long-run guarantee, whatever the base (docs/reference/forecasts.md).

Arrays have the axes (period, series, step). The base starts as a multiple of the model's own
spread, learned from all series and steps, and gives way to each one's own errors as they arrive.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from pdconformal.core.rows import Array, blocks
from pdconformal.forecasting.schedule import fit_periods
from pdconformal.sets import ranks

LEARNING_RATE = 0.05  # at one step
LEAST_THETA = -1.0  # so that a long calm cannot be spent on a long run of misses
SCALE_HALF_LIFE = 6  # errors
LOSS_HALF_LIFE = 50
MISSES_REMEMBERED = 50  # quantiles look back over this many, divided by alpha, errors
_SIGNS = {"upper": 1, "lower": -1}


class Spread(NamedTuple):
    """A model's guess at the standard deviation of each forecast's error."""

    values: Array
    worth: int  # how many errors of the backtest it takes to count for as much


def errors_needed(alpha: float) -> int:
    """The fewest errors that have a conformal 1 - alpha quantile."""
    return max(2, ranks.rows_needed(ranks.exact(alpha)))


def margins(y: Array, pred: Array, spread: Spread, widest: Array, alpha: float, side: str) -> Array:
    """How far the bounds lie from each forecast, by origin. NaN while errors are too few.

    `y[t, s]` is the response of series s, and `pred[t, s, j]` the forecast made at t of t + j + 1.
    `widest` limits each forecast's base, though never to less than the first step's.
    """
    scores = scores_of(y[:, :, None] - by_target(pred), side)
    found = np.empty_like(pred)
    with np.errstate(all="ignore"):  # a zero error or spread gives NaN, which is passed over
        multiple = _pooled_multiple(scores, spread, alpha, side)
        for run in blocks(y.shape[1], len(y) * pred.shape[2], cells=2**20):  # to bound the memory
            base = _base(
                scores[:, run], Spread(spread.values[:, run], spread.worth), multiple, alpha
            )
            # The first fits have few rows, and their far errors say little of later fits' errors.
            limit = np.fmax(widest[:, run], base[:, :, :1])
            base = np.where(base > limit, limit, base)
            found[:, run] = base * np.exp(_theta(scores[:, run], by_target(base), alpha))
    return found


def scores_of(errors: Array, side: str) -> Array:
    return np.abs(errors) if side == "both" else np.maximum(_SIGNS[side] * errors, 0)


def around(pred: Array, margin: Array, side: str) -> Array:
    """The lower and the upper bounds. One that `side` leaves out is infinite."""
    infinite = np.where(np.isnan(margin), np.nan, np.inf)
    below, above = (infinite if side == other else margin for other in ("upper", "lower"))
    return np.array([pred - below, pred + above])


def by_target(by_origin: Array) -> Array:
    """Move each value from its forecast's origin to the period that it forecasts."""
    moved = np.full_like(by_origin, np.nan)
    for step in range(1, by_origin.shape[2] + 1):
        moved[step:, :, step - 1] = by_origin[:-step, :, step - 1]
    return moved


def spread_from_backtest(y: Array, pred: Array) -> Spread:
    """The spread of a regression's errors, which its own residuals may understate.

    It is the size of recent one-step errors, carried to the level that is forecast. It grows with
    the square root of the step, as for a random walk.
    """
    changes = np.abs(y - pd.DataFrame(y).ffill().shift().to_numpy())[:, :, None]
    y = y[:, :, None]
    errors = np.abs(y - by_target(pred[:, :, :1]))
    counts = np.cumsum(~np.isnan(errors), axis=0)
    # The mean change counts as one error, so that a series' first forecast has a spread.
    recent = np.nan_to_num(_smoothed(errors, SCALE_HALF_LIFE))
    size = (counts * recent + _running_mean(changes)) / (counts + 1)
    lowest = np.fmin.accumulate(y)
    # Heights are measured from below the lowest value, so the response's zero does not matter.
    height = np.maximum(pred - lowest, 0) + np.maximum(_running_mean(y) - lowest, 0) / 2
    recent_height = _smoothed(height[:, :, :1], SCALE_HALF_LIFE)
    growth = np.divide(height, recent_height, out=np.ones_like(height), where=recent_height > 0)
    steps = np.arange(1, pred.shape[2] + 1)
    return Spread(size * growth * np.sqrt(np.pi / 2 * steps), worth=5)


def _pooled_multiple(scores: Array, spread: Spread, alpha: float, side: str) -> Array:
    """At each period, how many spreads a margin should be, from the errors of all series and steps.

    While they are few, it leans on the normal distribution. NaN while they are too few.
    """
    ratios = scores / by_target(spread.values)
    normal = max(special.ndtri(1 - (alpha / 2 if side == "both" else alpha)), 0.1)
    counts = np.count_nonzero(~np.isnan(scores[:, :, 0]), axis=1)
    multiple = np.full(len(scores), normal)
    for period in fit_periods(1, len(scores) - 1, None, lambda n: n / 50):
        # Errors of long ago are those of fits to far fewer periods.
        recent = slice(period * 3 // 4, period + 1)
        values, count = ratios[recent][np.isfinite(ratios[recent])], counts[recent].sum()
        if len(values):
            pooled = np.quantile(values, 1 - alpha, method="higher")
            multiple[period:] = normal + (pooled - normal) * count / (count + spread.worth)
    return np.where(np.cumsum(counts) >= errors_needed(alpha), multiple, np.nan)[:, None, None]


def _base(scores: Array, spread: Spread, multiple: Array, alpha: float) -> Array:
    """The pooled multiple of the spread, giving way as a series and step get their own errors."""
    borrowed, own = multiple * spread.values, _own_base(scores, spread.values, alpha)
    counts = np.cumsum(~np.isnan(scores), axis=0)
    # Errors of several steps overlap, so it takes more of them.
    weight = counts / (counts + spread.worth * np.sqrt(np.arange(1, scores.shape[2] + 1)))
    base = borrowed + weight * np.nan_to_num(own - borrowed)
    # Theta could not widen a base of zero.
    return np.where(base == 0, np.nan_to_num(_running_mean(scores)) / 100, base)


def _own_base(scores: Array, spread: Array, alpha: float) -> Array:
    """Two forecasts of the score's quantile, weighted by how well each has done lately."""
    steady = _past_quantile(scores, alpha)
    adaptive = spread * _past_quantile(scores / by_target(spread), alpha)
    adaptive = np.where(np.isfinite(adaptive) & (adaptive > 0), adaptive, steady)
    steady_loss, adaptive_loss = (
        _smoothed(alpha * margin + np.maximum(scores - margin, 0), LOSS_HALF_LIFE)
        for margin in (by_target(steady), by_target(adaptive))
    )
    weight = np.nan_to_num(1 / (1 + (adaptive_loss / steady_loss) ** 4), nan=0.5)
    return steady ** (1 - weight) * adaptive**weight


def _theta(scores: Array, base: Array, alpha: float) -> Array:
    """Theta at each origin, once that period's outcome is in. `base` is by target."""
    needed = np.where(scores + base == 0, -np.inf, np.log(scores / base))
    theta = np.empty_like(scores)
    for series, j in np.ndindex(scores.shape[1:]):
        theta[:, series, j] = feedback(needed[:, series, j].tolist(), j + 1, alpha)
    return theta


def feedback(needed: list[float], step: int, alpha: float) -> list[float]:
    """`needed` is the least theta that would have covered each period, or NaN if none is scored."""
    # Far forecasts miss in runs and hear of it late, so each miss counts for less.
    rate = LEARNING_RATE / math.sqrt(step)
    after_miss, after_hit = rate * (1 - alpha), rate * alpha
    theta, path = 0.0, [0.0] * step
    # The path grows as the loop reads it, `step` periods behind: `used` is theta at the origin.
    for least, used in zip(needed, path, strict=False):
        if least > used:
            theta += after_miss
        elif least <= used:
            theta = theta - after_hit if theta - after_hit > LEAST_THETA else LEAST_THETA
        path.append(theta)
    return path[step:]


def _past_quantile(values: Array, alpha: float) -> Array:
    """At each period, the 1 - alpha quantile of the latest values, rounded up to one of them."""
    from scipy.ndimage import rank_filter  # slow to import

    window = min(math.ceil(MISSES_REMEMBERED / alpha), len(values))
    # Of n values, the quantile is the k-th largest. The filter wants one k for all windows, so
    # the first ones are filled up with infinities, of which one drops out whenever k should rise.
    k = 1 + np.floor(np.arange(window) * alpha + 1e-9)
    filler = np.where(np.diff(k) > 0, np.inf, -np.inf)
    quantiles = np.full(values.shape, np.nan)
    for series, j in np.ndindex(values.shape[1:]):
        column = values[:, series, j]
        known = ~np.isnan(column)
        counts = np.cumsum(known)
        enough = counts >= errors_needed(alpha)
        if enough.any():
            found = rank_filter(np.concatenate([filler, column[known]]), -int(k[-1]), window)
            quantiles[enough, series, j] = found[counts[enough] - 1 + window // 2]
    return quantiles


def _smoothed(values: Array, half_life: float) -> Array:
    columns = pd.DataFrame(values.reshape(len(values), -1), copy=False)
    smoothed = columns.ewm(halflife=half_life, ignore_na=True).mean()
    return smoothed.to_numpy().reshape(values.shape)


def _running_mean(values: Array) -> Array:
    counts = np.cumsum(~np.isnan(values), axis=0)
    return np.nancumsum(values, axis=0) / np.where(counts, counts, np.nan)
