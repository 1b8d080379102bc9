"""Which period each time falls in, and which times come next.

Dates do not say what their step is. Each kind of calendar that holds all of them is tried, and
the one that leaves the fewest periods absent is the guess. `times.py` judges that guess.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from string import digits
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.frequencies import to_offset

from pdconformal.core.rows import Array
from pdconformal.core.settings import is_count
from pdconformal.errors import ConformalError, counted

_DAY = pd.Timedelta(days=1)
_WEEKDAYS = np.array(["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"])
_TICKS = ("s", "ms", "us", "ns")
_DAYS_ADRIFT = 4  # how far a holiday can move the first or last working day of a month


@dataclass(eq=False)
class Calendar:
    """Times as whole numbers of some unit, and the way back."""

    numbers: Array  # of the distinct times, rising
    times: Callable[[Array], pd.Index]
    unit: str
    cycles: tuple[int, ...] = ()  # units in a day, a week or a year, shortest first
    #: Numbers by which to count whole cycles, where clock changes, holidays or the year's odd
    #: days would make the plain ones drift.
    without_drift: Callable[[Array], Array] = np.asarray
    step: int = 0  # units in a period; by default, the most that fits all the times

    def __post_init__(self) -> None:
        self.step = self.step or int(np.gcd.reduce(np.diff(self.numbers))) or 1

    @property
    def periods(self) -> Array:
        """The period of each distinct time, from 0."""
        return (self.numbers - self.numbers[0]) // self.step

    @property
    def season_lengths(self) -> list[int]:
        """Periods in each natural cycle, shortest first."""
        return [c // self.step for c in self.cycles if c > self.step and not c % self.step]

    @property
    def season_length(self) -> int | None:
        return min(self.season_lengths, default=None)

    @property
    def description(self) -> str:
        """The length of a period, such as "1 month"."""
        if self.unit in _TICKS:
            return _duration(pd.Timedelta(self.step, self.unit))
        if self.unit[:1].isdigit():  # it is a length already
            return self.unit
        return counted(self.step, self.unit) if self.unit else str(self.step)

    def times_of(self, periods: Array) -> pd.Index:
        """The times of some periods."""
        return self.times(self.numbers[0] + self.step * periods)

    def seasons(self, periods: Array, length: int) -> Array:
        """The place of each period in a cycle of `length`, from 1."""
        numbers = self.numbers[0] + self.step * periods
        if self.cycles and not (length * self.step) % self.cycles[0]:
            numbers = self.without_drift(numbers)
        return numbers // self.step % length + 1


def guess_calendar(times: pd.Index) -> Calendar:
    """The calendar that holds some distinct, sorted times with the fewest periods absent."""
    if isinstance(times, pd.PeriodIndex):
        return _of_periods(times)
    if not isinstance(times, pd.DatetimeIndex):
        return Calendar(times.to_numpy(np.int64), pd.Index, "")
    # In a tie, fixed steps beat opening hours, as they also get the next clock change right.
    candidates = [*_months(times), *_days(times), _elapsed(times)]
    return min(candidates, key=lambda found: (found.periods[-1], found.unit == "period"))


def _of_periods(times: pd.PeriodIndex) -> Calendar:
    def periods(ordinals: Array) -> pd.Index:
        return pd.PeriodIndex.from_ordinals(ordinals, freq=times.freq)

    unit, cycles = _PERIOD_UNITS.get(times.freqstr.lstrip(digits).partition("-")[0], ("period", ()))
    plain = Calendar(times.asi8, periods, unit, cycles)
    if unit == "week":
        plain.without_drift = lambda ordinals: _week_numbers(periods(ordinals).end_time)
    if unit not in ("day", "hour", "minute"):
        return plain
    dated = guess_calendar(times.to_timestamp())  # which may skip weekends or nights
    if dated.periods[-1] == plain.periods[-1]:
        return plain
    return replace(dated, times=lambda numbers: dated.times(numbers).to_period(times.freq))


_PERIOD_UNITS: dict[str, tuple[str, tuple[int, ...]]] = {
    "Y": ("year", ()),
    "Q": ("quarter", (4,)),
    "M": ("month", (12,)),
    "W": ("week", (52,)),
    "B": ("business day", (5,)),
    "D": ("day", (7,)),
    "h": ("hour", (24,)),
    "min": ("minute", (1440,)),
    "s": ("second", (86_400,)),
}


def _elapsed(times: pd.DatetimeIndex) -> Calendar:
    """Steps of a fixed length, which clock changes do not affect."""

    def dates(ticks: Array) -> pd.Index:
        universal = pd.DatetimeIndex(ticks.astype(f"datetime64[{times.unit}]"), tz="UTC")
        return universal.tz_convert(times.tz)

    def local_ticks(ticks: Array) -> Array:
        return dates(ticks).tz_localize(None).asi8

    day = _DAY // pd.Timedelta(1, times.unit)
    return Calendar(times.asi8, dates, times.unit, (day, 7 * day), local_ticks)


def _days(times: pd.DatetimeIndex) -> Iterator[Calendar]:
    """Certain days of the week, at certain times by the local clock."""
    local = local_clock(times)
    days = local.to_numpy().astype("datetime64[D]")
    clock, slot = np.unique(local.to_numpy() - days, return_inverse=True)
    span = (days[-1] - days[0]).astype(int)
    if not local.is_unique or not local.is_monotonic_increasing or span < 2:
        return
    is_open = _opening_times(local.day_of_week, slot, span)
    open_days, open_slots = np.nonzero(is_open)
    per_week, monday = len(open_days), days[0] - local[0].day_of_week
    place_in_week = np.cumsum(is_open).reshape(is_open.shape) - 1
    numbers = (days - monday).astype(int) // 7 * per_week + place_in_week[local.day_of_week, slot]

    def dates(numbers: Array) -> pd.Index:
        week, place = np.divmod(numbers, per_week)
        return in_zone_of(times, monday + 7 * week + open_days[place] + clock[open_slots[place]])

    if len(clock) > 1:
        counts = np.bincount(slot)
        if counts.min() >= max(2, counts.max() / 10):  # opening hours recur, and stray times do not
            days_are_alike = is_open[open_days].all()
            cycles = (len(clock), per_week) if days_are_alike else (per_week,)
            yield Calendar(numbers, dates, "period", cycles)
    elif per_week == 1:
        # A Monday starts its week. Any other day ends it, as in pandas.
        to_end = (6 if open_days[0] == 0 else 0) * _DAY
        yield Calendar(numbers, dates, "week", (52,), lambda n: _week_numbers(dates(n) + to_end))
    else:
        names = "/".join(_WEEKDAYS[open_days])
        unit = {"Mon/Tue/Wed/Thu/Fri": "business day"}.get(names, f"{names} day")
        yield Calendar(numbers, dates, "day" if per_week == 7 else unit, (per_week,))


def _opening_times(weekday: Array, slot: Array, span: int) -> Array:
    """Which times of day (columns) are periods on each day of the week, from `span` days."""
    seen = np.zeros((7, slot.max() + 1), bool)
    seen[weekday, slot] = True
    open_days = np.isin(np.arange(7), weekday)
    if span < 14:  # too short to tell a closed day from an absent one, but for a whole weekend
        open_days = (np.arange(7) < 5) | open_days[5:].any() | (span < 7)
    else:
        # A day has hours of its own only if chance would hardly miss the same time every week.
        weeks = (span + 1) / 7
        share_absent = max(1 - len(slot) / seen.sum() / weeks, 0)
        if seen.size * share_absent**weeks < 0.01:
            return seen
    return np.broadcast_to(open_days[:, None], seen.shape)


def _week_numbers(last_days: pd.DatetimeIndex) -> Array:
    """Number weeks at 52 a year, back from the one that holds 25 December.

    A 53rd week shares the number of the year's first.
    """
    days_left = 365 + last_days.is_leap_year - last_days.day_of_year
    return np.asarray(52 * last_days.year + 51 - np.minimum(days_left // 7, 51))


def _months(times: pd.DatetimeIndex) -> Iterator[Calendar]:
    """One time in a month: its start or end, a fixed date, or a day such as the third Friday."""
    local = local_clock(times).to_numpy()
    days, months = local.astype("datetime64[D]"), local.astype("datetime64[M]")
    if not np.diff(months).all():
        return
    date, last = times.day.max(), times[-1]
    week, weekday = (last.day - 1) // 7, _WEEKDAYS[last.day_of_week]

    def start(month: Array) -> Array:
        return month.astype("datetime64[D]")

    rules: list[Callable[[Array], Array]] = [
        lambda month: start(month + 1) - 1,
        lambda month: np.minimum(start(month) + (date - 1), start(month + 1) - 1),
        lambda month: np.busday_offset(start(month), 0, "forward"),
        lambda month: np.busday_offset(start(month + 1), -1, "forward"),
        lambda month: np.busday_offset(start(month), week, "forward", weekday),
        lambda month: np.busday_offset(start(month + 1), -1, "forward", weekday),
        lambda month: start(month) + (int(np.median(times.day)) - 1),
    ]
    rule = min(rules, key=lambda rule: np.count_nonzero(rule(months) != days))

    def dates(numbers: Array) -> pd.Index:
        return in_zone_of(times, rule(numbers.astype("datetime64[M]")) + (local[-1] - days[-1]))

    if np.abs(rule(months) - days).astype(int).max() <= _DAYS_ADRIFT:
        yield Calendar(months.astype(np.int64), dates, "month", (12,))


def local_clock(times: pd.DatetimeIndex) -> pd.DatetimeIndex:
    """Readings of the local clock. Whole days start at midnight, even if the clocks skipped it."""
    local = times.tz_localize(None)
    midnights = local.normalize()
    return midnights if in_zone_of(times, midnights).equals(times) else local


def in_zone_of(times: pd.DatetimeIndex, local: Array) -> pd.DatetimeIndex:
    """Readings of the local clock, in the zone and the precision of `times`."""
    naive = pd.DatetimeIndex(local).as_unit(times.unit)
    return naive.tz_localize(times.tz, np.ones(len(naive), bool), "shift_forward")


def _duration(length: pd.Timedelta) -> str:
    for name in ("day", "hour", "minute", "second", "millisecond"):
        count, rest = divmod(length, pd.Timedelta(1, name))
        if not rest:
            return counted(count, name)
    return str(length)


# The calendar that `freq=` gives, in place of a guess.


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

    cycles = tuple(usual.season_lengths)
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
