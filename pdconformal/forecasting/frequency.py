"""The calendar that `freq=` gives, in place of a guess."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.frequencies import to_offset

from pdconformal.core.rows import Array
from pdconformal.core.settings import is_count
from pdconformal.errors import ConformalError
from pdconformal.forecasting.calendar import Calendar, guess_calendar, in_zone_of, local_clock

MAX_FORECASTS = 20_000_000  # periods, times series, times steps


def given_calendar(times: pd.Index, freq: Any, horizon: int) -> Calendar:
    """The periods of `freq`, from the first of some sorted times. A time not on it is number -1."""
    try:
        grid = _grid(times, freq, horizon)
    except (ValueError, TypeError) as error:
        raise ConformalError(f"freq={freq!r} cannot be used for these times. {error}") from error
    numbers = grid.get_indexer(times)
    # The usual calendar of these periods knows their cycle, and counts holidays as days of it.
    usual = guess_calendar(grid)
    if usual.periods[-1] > 1.25 * len(grid):  # there is none, as for twice a month
        return Calendar(numbers, grid.take, f"{to_offset(freq).freqstr!r} period", step=1)

    def without_drift(periods: Array) -> Array:
        before_first = np.minimum(periods, 0)  # as for a lag of the season
        usual_numbers = usual.without_drift(usual.numbers[periods - before_first])
        return usual_numbers // usual.step + before_first

    cycles = (usual.season_length,) if usual.season_length else ()
    return Calendar(numbers, grid.take, usual.description, cycles, without_drift, step=1)


def _grid(times: pd.Index, freq: Any, horizon: int) -> pd.Index:
    """Every period from the first time until at least `horizon` after the last."""
    if isinstance(times, pd.PeriodIndex):
        if freq in (times.freqstr, times.freqstr.partition("-")[0]):
            freq = times.freq  # as an offset, "M" is spelled "ME"
        grid = _grid(times.to_timestamp(), freq, horizon + 1).to_period(times.freq)
        if not grid.is_unique:
            raise ValueError("It is shorter than their own periods.")
        return grid
    if not isinstance(times, pd.DatetimeIndex):
        if not is_count(freq):
            raise ValueError("They are whole numbers, so give their step, as in freq=1.")
        return pd.Index(times[0] + freq * np.arange(_count(times, freq, horizon)))
    offset = to_offset(freq)
    is_elapsed = isinstance(offset, pd.offsets.Tick) and not isinstance(offset, pd.offsets.Day)
    clock = times if is_elapsed else local_clock(times)
    _count(clock, offset, horizon)
    count = len(pd.date_range(clock[0], clock[-1], freq=offset)) + horizon
    grid = pd.date_range(clock[0], periods=count, freq=offset, unit=times.unit)
    return grid if is_elapsed else in_zone_of(times, grid)


def _count(times: pd.Index, step: Any, horizon: int) -> int:
    """About how many periods the grid has. Too many are refused before they fill the memory."""
    start = times[0] + step
    if start + step <= start:
        raise ValueError("It must step forward.")
    count = (times[-1] - times[0]) // (start + step - start) + 1 + horizon
    if count * horizon > MAX_FORECASTS:
        raise ValueError(f"It makes {count * horizon:,} forecasts; the limit is {MAX_FORECASTS:,}.")
    return count
