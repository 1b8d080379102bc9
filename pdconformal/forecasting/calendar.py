"""Which period each time falls in, and which times come next.

Dates do not say what their step is. Each kind of calendar that holds all of them is tried, and
the one that leaves the fewest periods absent is taken.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from string import digits
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array
from pdconformal.errors import counted

_DAY = pd.Timedelta(days=1)
_WEEKDAYS = np.array(["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"])
_TICKS = ("s", "ms", "us", "ns")
_DAYS_ADRIFT = 4  # how far a holiday can move the first or last working day of a month


@dataclass(frozen=True, eq=False)
class Calendar:
    """Times as whole numbers of some unit, and the way back."""

    numbers: Array  # of the distinct times, rising
    times: Callable[[Array], pd.Index]
    unit: str
    cycles: tuple[int, ...] = ()  # units in a day, a week or a year, shortest first
    local_clock: bool = False  # whether clock changes shift the seasons

    @cached_property
    def step(self) -> int:
        """Units in a period."""
        return int(np.gcd.reduce(np.diff(self.numbers))) or 1

    @property
    def periods(self) -> Array:
        """The period of each distinct time, from 0."""
        return (self.numbers - self.numbers[0]) // self.step

    @property
    def season_length(self) -> int | None:
        """Periods in the shortest natural cycle, if there is one."""
        step = self.step
        return next((c // step for c in self.cycles if c > step and not c % step), None)

    @property
    def description(self) -> str:
        """The length of a period, such as "1 month"."""
        if self.unit in _TICKS:
            return _duration(pd.Timedelta(self.step, self.unit))
        return counted(self.step, self.unit) if self.unit else str(self.step)

    def grid(self, count: int) -> pd.Index:
        """The times of the first `count` periods."""
        return self.times(self.numbers[0] + self.step * np.arange(count))

    def seasons(self, periods: Array, length: int) -> Array:
        """The place of each period in a cycle of `length`, from 1."""
        numbers = self.numbers[0] + self.step * periods
        if self.local_clock and not (length * self.step) % self.cycles[0]:
            numbers = self.times(numbers).tz_localize(None).asi8
        return numbers // self.step % length + 1


def calendar_of(times: pd.Index, frequency: Any = None) -> Calendar:
    """The calendar of some distinct, sorted times. `frequency` is their index's, if it has one."""
    if isinstance(times, pd.PeriodIndex):
        return _of_periods(times)
    if not isinstance(times, pd.DatetimeIndex):
        return Calendar(times.to_numpy(np.int64), pd.Index, "")
    candidates = [*_months(times), *_days(times), _elapsed(times)]
    best = min(candidates, key=lambda calendar: calendar.periods[-1])
    has_holidays = len(getattr(frequency, "holidays", None) or ()) > 0
    if has_holidays or (frequency is not None and best.periods[-1] >= len(times)):
        return _of_frequency(times, frequency)
    return best


def _of_periods(times: pd.PeriodIndex) -> Calendar:
    def periods(ordinals: Array) -> pd.Index:
        return pd.PeriodIndex.from_ordinals(ordinals, freq=times.freq)

    unit, cycles = _PERIOD_UNITS.get(times.freqstr.lstrip(digits).partition("-")[0], ("period", ()))
    plain = Calendar(times.asi8, periods, unit, cycles)
    if unit not in ("day", "hour", "minute"):
        return plain
    dated = calendar_of(times.to_timestamp())  # which may skip weekends or nights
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


def _of_frequency(times: pd.DatetimeIndex, frequency: Any) -> Calendar:
    """An index's own frequency, such as business days with holidays."""

    def dates(numbers: Array) -> pd.Index:
        count = numbers.max() + 1
        return pd.date_range(times[0], periods=count, freq=frequency, unit=times.unit)[numbers]

    return Calendar(np.arange(len(times)), dates, f"{frequency.freqstr!r} period")


def _elapsed(times: pd.DatetimeIndex) -> Calendar:
    """Steps of a fixed length, which clock changes do not affect."""

    def dates(ticks: Array) -> pd.Index:
        universal = pd.DatetimeIndex(ticks.astype(f"datetime64[{times.unit}]"), tz="UTC")
        return universal.tz_convert(times.tz)

    day = _DAY // pd.Timedelta(1, times.unit)
    return Calendar(times.asi8, dates, times.unit, (day, 7 * day), times.tz is not None)


def _days(times: pd.DatetimeIndex) -> Iterator[Calendar]:
    """Certain days of the week, at certain times by the local clock."""
    local = times.tz_localize(None)
    days = local.to_numpy().astype("datetime64[D]")
    clock, slot = np.unique(local.to_numpy() - days, return_inverse=True)
    span = (days[-1] - days[0]).astype(int)
    if not local.is_unique or not local.is_monotonic_increasing or span < 2:
        return
    is_open = np.isin(np.arange(7), local.day_of_week)
    if span < 14:  # too short to tell a closed day from an absent one, but for a whole weekend
        is_open = (np.arange(7) < 5) | is_open[5:].any() | (span < 7)
    first, per_day, per_week = days[0], len(clock), int(is_open.sum())
    numbers = np.busday_count(first, days, weekmask=is_open.tolist()) * per_day + slot

    def dates(numbers: Array) -> pd.Index:
        day = np.busday_offset(first, numbers // per_day, weekmask=is_open.tolist())
        return _like(times, day + clock[numbers % per_day])

    if per_day > 1:
        calendar = Calendar(numbers, dates, "period", (per_day,))
        # Where nothing is skipped, fixed steps also get the next clock change right.
        if calendar.periods[-1] < _elapsed(times).periods[-1] and _repeats(slot):
            yield calendar
    elif per_week == 1:
        yield Calendar(numbers, dates, "week", (52,))
    else:
        names = "/".join(_WEEKDAYS[is_open])
        unit = {"Mon/Tue/Wed/Thu/Fri": "business day"}.get(names, f"{names} day")
        yield Calendar(numbers, dates, "day" if per_week == 7 else unit, (per_week,))


def _repeats(slot: Array) -> bool:
    """Whether every time of day recurs, as opening hours do and stray times do not."""
    counts = np.bincount(slot)
    return bool(counts.min() >= max(2, counts.max() / 4))


def _months(times: pd.DatetimeIndex) -> Iterator[Calendar]:
    """One time in a month: its start or end, a fixed date, or a day such as the third Friday."""
    local = times.tz_localize(None).to_numpy()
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
        return _like(times, rule(numbers.astype("datetime64[M]")) + (local[-1] - days[-1]))

    if np.abs(rule(months) - days).astype(int).max() <= _DAYS_ADRIFT:
        yield Calendar(months.astype(np.int64), dates, "month", (12,))


def _like(times: pd.DatetimeIndex, local: Array) -> pd.DatetimeIndex:
    """Readings of the local clock, in the zone and the precision of `times`."""
    naive = pd.DatetimeIndex(local).as_unit(times.unit)
    return naive.tz_localize(times.tz, np.ones(len(naive), bool), "shift_forward")


def _duration(length: pd.Timedelta) -> str:
    for name in ("day", "hour", "minute", "second", "millisecond"):
        count, rest = divmod(length, pd.Timedelta(1, name))
        if not rest:
            return counted(count, name)
    return str(length)
