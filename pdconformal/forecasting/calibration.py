"""The width of each forecast's interval, from the errors that were known at its origin.

The margin is base * exp(theta). The base is a forecast of the error's 1 - alpha quantile, and it
decides how sharp the intervals are. Theta rises after a miss and falls after a hit, and it alone
gives the long-run guarantee, whatever the base (docs/reference/forecasts.md).

Arrays have the axes (period, series, step). Every series and step is calibrated separately.
"""

from __future__ import annotations

import math

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array, blocks

LEARNING_RATE = 0.05  # at one step
LEAST_THETA = -1.0  # so that a long calm cannot be spent on a long run of misses
SCALE_HALF_LIFE = 6  # errors
LOSS_HALF_LIFE = 50
MISSES_REMEMBERED = 50  # quantiles look back over this many, divided by alpha, errors
_SIGNS = {"upper": 1, "lower": -1}


def errors_needed(alpha: float) -> int:
    """The fewest errors that have a conformal 1 - alpha quantile."""
    return max(2, math.ceil(round(1 / alpha, 9)) - 1)


def margins(y: Array, pred: Array, widest: Array, alpha: float, side: str) -> Array:
    """How far the bounds lie from each forecast, by origin. NaN while errors are too few.

    `y[t, s]` is the response of series s, and `pred[t, s, j]` the forecast made at t of t + j + 1.
    `widest` limits each forecast's base, though never to less than the first step's.
    """
    runs = blocks(y.shape[1], len(y) * pred.shape[2], cells=2**20)  # to bound the memory
    parts = [_margins(y[:, run], pred[:, run], widest[:, run], alpha, side) for run in runs]
    return np.concatenate(parts, axis=1)


def _margins(y: Array, pred: Array, widest: Array, alpha: float, side: str) -> Array:
    errors = y[:, :, None] - by_target(pred)
    scores = np.abs(errors) if side == "both" else np.maximum(_SIGNS[side] * errors, 0)
    with np.errstate(all="ignore"):  # a zero error or scale gives NaN, which is passed over
        scale = _error_scale(y, pred, np.abs(errors[:, :, :1]))
        base = _base(scores, scale, alpha)
        # The first fits have few rows, and their far errors say little about those of later fits.
        limit = np.fmax(widest, base[:, :, :1])
        base = np.where(base > limit, limit, base)
        return base * np.exp(_theta(scores, by_target(base), alpha))


def by_target(by_origin: Array) -> Array:
    """Move each value from its forecast's origin to the period that it forecasts."""
    moved = np.full_like(by_origin, np.nan)
    for step in range(1, by_origin.shape[2] + 1):
        moved[step:, :, step - 1] = by_origin[:-step, :, step - 1]
    return moved


def _error_scale(y: Array, pred: Array, one_step_errors: Array) -> Array:
    """The size of recent errors, carried from the recent level to the level that is forecast."""
    y = y[:, :, None]
    lowest = np.fmin.accumulate(y)
    # Heights are measured from below the lowest value, so the response's zero does not matter.
    height = np.maximum(pred - lowest, 0) + np.maximum(_running_mean(y) - lowest, 0) / 2
    growth = height / _smoothed(height[:, :, :1], SCALE_HALF_LIFE)
    return _smoothed(one_step_errors, SCALE_HALF_LIFE) * growth


def _base(scores: Array, scale: Array, alpha: float) -> Array:
    """Two forecasts of the score's quantile, weighted by how well each has done lately."""
    steady = _past_quantile(scores, alpha)
    adaptive = scale * _past_quantile(scores / by_target(scale), alpha)
    adaptive = np.where(np.isfinite(adaptive) & (adaptive > 0), adaptive, steady)
    steady_loss, adaptive_loss = (
        _smoothed(alpha * margin + np.maximum(scores - margin, 0), LOSS_HALF_LIFE)
        for margin in (by_target(steady), by_target(adaptive))
    )
    weight = np.nan_to_num(1 / (1 + (adaptive_loss / steady_loss) ** 4), nan=0.5)
    base = steady ** (1 - weight) * adaptive**weight
    # Theta could not widen a base of zero.
    base = np.where(base == 0, _running_mean(scores) / 100, base)
    # Errors of several steps overlap, so a few of them understate the spread.
    steps = np.arange(1, scores.shape[2] + 1)
    return base * (1 + 2 * np.sqrt(steps) / np.cumsum(~np.isnan(scores), axis=0))


def _theta(scores: Array, base: Array, alpha: float) -> Array:
    """Theta at each origin, once that period's outcome is in. `base` is by target."""
    needed = np.where(scores + base == 0, -np.inf, np.log(scores / base))
    theta = np.empty_like(scores)
    for series, j in np.ndindex(scores.shape[1:]):
        theta[:, series, j] = _feedback(needed[:, series, j].tolist(), j + 1, alpha)
    return theta


def _feedback(needed: list[float], step: int, alpha: float) -> list[float]:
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
    return np.nancumsum(values, axis=0) / np.cumsum(~np.isnan(values), axis=0)
