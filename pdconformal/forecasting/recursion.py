"""A regression's forecasts of several steps, in which lags take the earlier steps' forecasts."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from pdconformal.core.rows import Array, Rows
from pdconformal.forecasting.history import History, Responses, values_at

#: Predicts rows, each with the fit that was in use at its own origin (a period).
Predict = Callable[[Rows, Array], Array]


def from_origins(history: History, periods: Array, horizon: int, predict: Predict) -> Array:
    """Forecasts on the model's scale, by origin, series and step. NaN where there is none."""
    n_series = history.panel.n_series
    running = (history.first <= periods[:, None]) & (periods[:, None] <= history.last)
    origin, series = np.nonzero(running)
    cells = periods[origin] * n_series + series
    paths = _paths(history, history.known, cells, periods[origin], horizon, predict)
    # A gap shortly before the end must not cost the user the forecast that was asked for.
    stuck = (periods[origin] == history.last[series]) & np.isnan(paths).any(axis=1)
    if stuck.any() and history.own_lags:
        filled = _with_missing_filled(history, cells[stuck], predict)
        origins = periods[origin[stuck]]
        paths[stuck] = _paths(history, filled, cells[stuck], origins, horizon, predict)
    forecasts = np.full((len(periods), n_series, horizon), np.nan)
    forecasts[running] = paths
    return forecasts


def _paths(
    history: History, known: Responses, cells: Array, origins: Array, steps: int, predict: Predict
) -> Array:
    """Forecast the steps after some cells. Lags that reach past a cell take its own forecasts."""
    n_series = history.panel.n_series
    paths = np.full((steps, len(cells)), np.nan)
    future = Responses(paths.copy(), paths.copy())  # the forecasts, as the lags take them
    low, high = _limits_of_lags(history, cells, steps)
    for step in range(1, steps + 1):
        lags = {
            name: future.lagged(shifted)[step - shifted.lag - 1]
            if shifted.lag < step
            else values_at(known.lagged(shifted), cells + (step - shifted.lag) * n_series)
            for name, shifted in history.own_lags.items()
        }
        at = np.flatnonzero(np.all([np.ones(len(cells)), *map(np.isfinite, lags.values())], axis=0))
        if not len(at):
            continue
        batch = history.read(cells[at] + step * n_series, {k: v[at] for k, v in lags.items()})
        at = at[batch.usable]
        if len(at):
            with np.errstate(over="ignore", invalid="ignore"):  # an early fit can be explosive
                pred = predict(batch.rows, origins[at])
                is_finite = np.isfinite(pred) & np.isfinite(history.response.undo(pred))
            paths[step - 1, at] = np.where(is_finite, pred, np.nan)
            future.y[step - 1] = np.clip(paths[step - 1], low[step - 1], high[step - 1])
            future.observed[step - 1] = history.response.undo(future.y[step - 1])
    return paths.T


def _limits_of_lags(history: History, cells: Array, steps: int) -> tuple[Array, Array]:
    """The limits, by step and cell, within which a forecast serves as a lag of later ones.

    They stop a fit from feeding on its own forecasts until they explode. They lie one range beyond
    the responses so far, and widen as fast as that range has steadily grown.
    """
    n_series, (lowest, highest) = history.panel.n_series, history.extremes
    quarter = (cells // n_series + 1 - history.first[cells % n_series]) // 4  # of the series so far
    earlier = cells - np.arange(3)[:, None] * quarter * n_series
    ranges = highest[earlier] - lowest[earlier]
    with np.errstate(all="ignore"):
        growth = (ranges[:-1] / ranges[1:]).min(axis=0) ** (1 / quarter)
        reach = ranges[0] * growth ** np.arange(1, steps + 1)[:, None]
    # A new series has not shown its range, and other predictors may rightly lead anywhere.
    is_free = np.isnan(reach) | (quarter < 3) | bool(history.other_predictors)
    reach[is_free] = np.inf
    return lowest[cells] - reach, highest[cells] + reach


def _with_missing_filled(history: History, cells: Array, predict: Predict) -> Responses:
    """The responses, with the model's one-step forecast in each gap shortly before these cells."""
    n_series, known = history.panel.n_series, history.known
    filled = Responses(known.y.copy(), known.observed.copy())
    # The lags of a gap may be gaps too, so start well before those that the forecast needs.
    for periods_back in range(min(3 * history.longest_lag + 30, history.panel.n_periods), 0, -1):
        earlier = cells - periods_back * n_series
        began = history.first[cells % n_series] <= earlier // n_series
        is_missing = began & np.isnan(values_at(known.y, earlier))
        if is_missing.any():
            gaps, origins = earlier[is_missing], cells[is_missing] // n_series
            filled.y[gaps] = _paths(history, filled, gaps - n_series, origins, 1, predict)[:, 0]
            filled.observed[gaps] = history.response.undo(filled.y[gaps])
    return filled
