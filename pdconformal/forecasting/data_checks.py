"""Why a forecast cannot be made, or has no interval, in words that say what to change."""

from __future__ import annotations

import math
from collections.abc import Hashable

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array
from pdconformal.errors import ConformalError, counted, listing, warn
from pdconformal.forecasting.history import History, values_at
from pdconformal.forecasting.regression import fewest_coefficients, rows_needed


def check_some_rows(history: History, start: int | None, errors: int) -> None:
    """Refuse data too short to read the formula on, before its terms fail in some other way."""
    if len(history.trainable) > errors + 1:
        return
    rows = math.ceil(rows_needed(fewest_coefficients(history)) / history.panel.n_series)
    first_fit = int(history.first.min()) + history.longest_lag + rows
    check_length(history, start or first_fit, errors)
    if not len(history.trainable):
        raise ConformalError(
            f"No row has the response and all of its lags, in periods of "
            f"{history.panel.calendar.description}. Fill in the gaps, or use fewer lags."
        )


def check_length(history: History, start: int, errors: int) -> None:
    began = int(history.first[history.last >= 0].min())
    have, first_fit = int(history.last.max()) + 1 - began, start - began
    more = math.ceil(errors / history.panel.n_series)
    if have < first_fit + more:
        raise ConformalError(
            f"The data are too short: they have {counted(have, 'period')}, and this call needs at "
            f"least {first_fit + more:,}. The first fit takes {first_fit:,}, and another {more:,} "
            f"give the {errors:,} errors that calibrate it. Use a larger alpha, a simpler model, "
            "or more series."
        )


def check_last_forecasts(
    history: History, pred: Array, margins: Array, least: int, errors: int
) -> None:
    """Warn of series whose forecasts lack an interval, or refuse if that is true of all.

    A series with fewer than `least` responses gets no forecast.
    """
    series = np.arange(history.panel.n_series)
    last = history.last, series
    bounded = ~np.isnan(margins[last]) & (history.last >= 0)[:, None]
    short = series[~bounded.all(axis=1)]
    if len(short):
        cause = _cause(history, pred, int(short[0]), least, errors)
        if not bounded.any():
            raise ConformalError(f"No forecast has an interval. {cause}")
        names = [history.panel.series_text(s) for s in short[:5]]
        which = f" in {len(short):,} series ({', '.join(names)}{', ...' if len(short) > 5 else ''})"
        warn(f"Some forecasts have no interval{which if history.panel.series else ''}. {cause}")
    _warn_of_filled_missing(history, series[bounded.any(axis=1)], pred.shape[2])
    _warn_of_unseen_levels(history, series[bounded.any(axis=1)], pred.shape[2])
    _warn_of_first_changes(history, series[bounded.any(axis=1)], pred.shape[2])


def _cause(history: History, pred: Array, series: int, least: int, errors: int) -> str:
    panel, last = history.panel, int(history.last[series])
    name = f"The series {panel.series_text(series)}" if panel.series else "The series"
    have = int(np.count_nonzero(~np.isnan(history.y[:, series])))
    if have < least:
        return (
            f"{name} is too short: it has {counted(have, 'period')}, and needs at least {least:,}."
        )
    seen = int(np.count_nonzero(~np.isnan(history.y[1 : last + 1] - pred[:last, :, 0])))
    if seen < errors:
        return (
            f"{name} is too short: it has {counted(have, 'period')}, and needs at least "
            f"{have + errors - seen:,}, to make up the {errors:,} errors that calibrate it. Use a "
            "larger alpha or a simpler model, or fill in any gaps."
        )
    cell = (last + 1 + int(np.isnan(pred[last, series]).argmax())) * panel.n_series + series
    others = list(history.other_predictors)
    return (
        f"The terms cannot be computed for {panel.name(cell)}. "
        + (f"Check {listing(others)} for gaps, in the frame and in new_data. " if others else "")
        + "A lag may lie in a long gap, or a term such as log(lag(y, 1)) may be undefined at a "
        "forecast."
    )


def _last_cells(history: History, series: Array, steps: Array) -> Array:
    """The cells that lie `steps` after the end of some series."""
    return ((history.last[series] + steps[:, None]) * history.panel.n_series + series).ravel()


def _warn_of_filled_missing(history: History, series: Array, horizon: int) -> None:
    lags = {shifted.lag for shifted in history.own_lags.values()}
    steps = np.array([step - k for k in lags for step in range(1, min(k, horizon) + 1)], int)
    cells = np.unique(_last_cells(history, series, steps))
    gaps = cells[np.isnan(values_at(history.known.y, cells))]
    if len(gaps):
        more = f" and {len(gaps) - 1:,} more" if len(gaps) > 1 else ""
        warn(
            f"The response is missing at {history.panel.name(gaps[0])}{more}, which the lags "
            "need, so the model's own forecast stands in. The intervals do not allow for that."
        )


def _warn_of_first_changes(history: History, series: Array, horizon: int) -> None:
    panel = history.panel
    past = np.flatnonzero(~np.isnan(history.known.y))
    whole = np.append(past, _last_cells(history, series, np.arange(1, horizon + 1)))

    def varies(label: Hashable, cells: Array) -> bool:
        by_series = pd.Series(panel.values(label, cells)).groupby(cells % panel.n_series)
        return by_series.nunique().max() > 1

    labels = [k for k in history.planned if varies(k, whole) and not varies(k, past)]
    if labels:
        warn(
            f"No series has yet seen {listing(labels)} change, so the forecasts cannot tell what "
            "the planned change will do, and the intervals do not allow for it."
        )


def _warn_of_unseen_levels(history: History, series: Array, horizon: int) -> None:
    cells = _last_cells(history, series, np.arange(1, horizon + 1))
    # Any value will do for the response's lags, as only the levels of the others are looked at.
    latest = np.tile(_last_cells(history, series, np.array([0])), horizon)
    lags = {name: history.known.lagged(s)[latest] for name, s in history.own_lags.items()}
    unseen = history.read(cells, lags).unseen_levels
    if unseen:
        found = "; ".join(f"{name} = {listing(levels)}" for name, levels in unseen.items())
        warn(f"No training row has {found}. Such periods are forecast at the average level.")
