"""A frame laid on a grid of periods and series, so that a lag is a fixed number of cells.

Cell `period * n_series + series` holds that series at that period. The grid runs on past the
data, for the periods that are to be forecast.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array, first_of_each
from pdconformal.data.batch import unused_name
from pdconformal.data.option_columns import is_dated
from pdconformal.errors import ConformalError, listing
from pdconformal.forecasting.calendar import MAX_FORECASTS, given_calendar, guess_calendar
from pdconformal.forecasting.times import (
    check_guess,
    check_no_strays,
    check_not_coded_dates,
    check_not_misread,
    check_on_frequency,
    read_times,
)
from pdconformal.formula import column
from pdconformal.formula.columns import kind_of


class Panel:
    """Where each row of a frame lies. The arguments are as the user gave them."""

    def __init__(
        self, frame: pd.DataFrame, formula: str, time: Any, series: Any, freq: Any, horizon: int
    ) -> None:
        if not len(frame):
            raise ConformalError("The frame has no rows to forecast from.")
        self.series: list[Hashable] = [] if series is None else as_list(series, frame.columns)
        if len(self.series) > frame.shape[1] + frame.index.nlevels:
            raise ConformalError("series= takes the names of columns, not their values.")
        for role, name in ("time", time), *(("series", name) for name in self.series):
            if not isinstance(name, Hashable):
                raise ConformalError(f"{role}= takes a column's name, not a {type(name).__name__}.")
        self.time = _time_in_index(frame) if time is None else time
        #: The index's names as columns, if it holds the time.
        self.index_names = []
        if self.time not in list(frame):
            self.index_names = [name or self.time for name in frame.index.names]
        self.frame = self._with_keys(frame, index_is_time=time is None)
        if self.time in self.series:
            raise ConformalError(f"{self.time!r} cannot be both the time and the series.")
        self.row_times = read_times(column(self.frame, self.time, "time"))
        position, distinct = pd.factorize(self.row_times, sort=True)
        if freq is None:
            check_not_coded_dates(distinct, self.time)
        check_not_misread(distinct, self.time)
        check_no_strays(self, distinct, is_guess=freq is None)
        self.keys, series_of_row = self._find_series()
        self.n_series = len(self.keys)
        self._check_no_repeats(position * self.n_series + series_of_row)
        if freq is None and self.index_names:
            freq = _frequency_of_index(frame.index, distinct)
        if freq is None:
            self.calendar = guess_calendar(distinct)
            check_guess(self, self.calendar.periods[position], series_of_row, formula)
        else:
            self.calendar = given_calendar(distinct, freq, horizon)
            check_on_frequency(self, self.calendar.numbers[position], freq)
        periods = self.calendar.periods
        self.n_periods = int(periods[-1]) + 1 + horizon
        self._check_size(horizon)
        grid = self.calendar.times_of(np.arange(self.n_periods)).to_series()
        grid.iloc[periods] = distinct  # a holiday may have moved one
        self.times = pd.Index(grid, name=self.time)
        self.cells = periods[position] * self.n_series + series_of_row  # of the frame's rows
        self._row_in_cell = np.full(self.n_periods * self.n_series + 1, -1)
        self._row_in_cell[self.cells] = np.arange(len(frame))
        self._columns: dict[Hashable, Any] = {}
        self._constants = {label: self.keys[label].array for label in self.series}

    def values(self, label: Hashable, cells: Array) -> Any:
        """A column at some cells. It is missing where there is no row, or before the grid."""
        if label == self.time:
            return self.times.array.take(np.maximum(cells // self.n_series, -1), allow_fill=True)
        if label in self._constants:
            return self._constants[label].take(cells % self.n_series)
        if label not in self._columns:
            self._columns[label] = _with_missing(column(self.frame, label, "The formula"))
        rows = self._row_in_cell[np.maximum(cells, -1)]
        return self._columns[label].take(rows, allow_fill=True)

    def hold_if_constant(self, label: Hashable, has_response: Array) -> bool:
        """Whether a column is constant within each series. If so, every period has that value."""
        values, series = self.frame[label], self.cells % self.n_series
        rows = np.flatnonzero(has_response | values.notna())  # a future row may leave it blank
        if values.iloc[rows].groupby(series[rows]).nunique(dropna=False).max() > 1:
            return False
        row_of_series = np.full(self.n_series, -1)
        row_of_series[series[rows]] = rows
        self._constants[label] = _with_missing(values).take(row_of_series, allow_fill=True)
        return True

    def has_row(self, cells: Array) -> Array:
        return self._row_in_cell[cells] >= 0

    def name(self, cell: int) -> str:
        """A cell in words, for messages."""
        time = self.time_text(cell // self.n_series)
        return f"{time} of {self.series_text(cell % self.n_series)}" if self.series else time

    def time_text(self, period: int) -> str:
        return _in_words(self.times[period])

    def rows_text(self, rows: Array) -> str:
        """The time and the label of the first of some rows, and how many follow."""
        time = _in_words(self.row_times[rows[0]])
        others = f", and {len(rows) - 1:,} more" if len(rows) > 1 else ""
        return f"{time} (row {self.frame.index[rows[0]]}{others})"

    def series_text(self, series: int) -> str:
        return listing(self.keys.iloc[series])

    def add_future(self, new: pd.DataFrame, labels: list[Hashable], last: Array) -> None:
        """Take the columns `labels` from the new rows that are later than their series' `last`."""
        new = self._with_keys(new, index_is_time=is_dated(new.index) and self.time not in list(new))
        cells, rows = self._cells_of(new)
        later = cells // self.n_series > last[cells % self.n_series]
        cells, rows = cells[later], rows[later]
        repeated = cells[pd.Index(cells).duplicated()]
        if len(repeated):
            raise ConformalError(f"new_data has several rows for {self.name(repeated[0])}.")
        future = {label: column(new, label, "For new_data, the formula") for label in labels}
        for label, values in future.items():
            past, values = self.frame[label], values.iloc[rows]
            if kind_of(past) == "number" and kind_of(values) == "text" and values.notna().any():
                raise ConformalError(
                    f"Column {label!r} holds numbers in the frame, and text in new_data "
                    f"({listing(values.dropna().unique(), 3)}). Convert it with "
                    f"pd.to_numeric(new_data[{label!r}])."
                )
            if isinstance(past.dtype, pd.CategoricalDtype):  # its levels keep their order
                known = past.cat.categories
                past = past.cat.add_categories(
                    [v for v in values.dropna().unique() if v not in known]
                )
                values = values.astype(object).astype(past.dtype)
            self._columns[label] = _with_missing(pd.concat([past, values], ignore_index=True))
        self._row_in_cell[cells] = len(self.frame) + np.arange(len(cells))

    def _cells_of(self, new: pd.DataFrame) -> tuple[Array, Array]:
        """The cells that new rows fall in, and which row falls in each."""
        if self.time not in list(new):
            raise ConformalError(
                f"new_data is matched by time, so it needs the column {self.time!r}."
            )
        times = read_times(column(new, self.time, "time"), "new_data")
        period = self.times.get_indexer(times)
        if len(times) and not (period >= 0).any():
            raise ConformalError(
                f"No time in new_data is one of the frame's periods. It has {listing(times, 2)}, "
                f"and the periods to forecast run up to {listing(self.times[-1:])}. Give "
                f"{self.time!r} in the frame's own form ({self.times.dtype})."
            )
        # A row that names no series is for all of them.
        shared = [label for label in self.series if label in new.columns]
        left, right = (
            pd.DataFrame({i: table[label].to_numpy(object) for i, label in enumerate(shared)})
            for table in (new, self.keys)
        )
        left = left.assign(row=np.arange(len(new)))[period >= 0]
        right = right.assign(series=np.arange(self.n_series))
        pairs = left.merge(right, how="inner" if shared else "cross")
        rows = pairs["row"].to_numpy()
        return period[rows] * self.n_series + pairs["series"].to_numpy(), rows

    def _with_keys(self, frame: pd.DataFrame, index_is_time: bool) -> pd.DataFrame:
        """The frame with the time and the series as columns, if they were in its index."""
        frame = pd.DataFrame(frame).copy(deep=False)
        for name in (self.time, *self.series):
            if name in list(frame.index.names) and name not in list(frame):
                frame[name] = frame.index.get_level_values(frame.index.names.index(name))
        if index_is_time and frame.index.nlevels == 1:
            frame[self.time] = frame.index
        return frame

    def _find_series(self) -> tuple[pd.DataFrame, Array]:
        """One row for each series, sorted, and the series of each of the frame's rows."""
        if not self.series:
            return pd.DataFrame(index=[0]), np.zeros(len(self.frame), np.intp)
        keys = pd.DataFrame({k: column(self.frame, k, "series").array for k in self.series})
        absent = int(keys.isna().any(axis=1).sum())
        if absent:
            raise ConformalError(
                f"The series {listing(self.series)} is missing in {absent:,} of the rows. Fill "
                "it in, or drop those rows."
            )
        numbers = keys.groupby(list(keys), observed=True).ngroup().to_numpy()
        return keys.iloc[first_of_each(numbers)].reset_index(drop=True), numbers

    def _check_no_repeats(self, cells: Array) -> None:
        repeated = np.flatnonzero(pd.Index(cells).duplicated())
        if not len(repeated):
            return
        time = self.row_times[repeated[0]]
        found = f"The time {_in_words(time)} is repeated"
        if self.series:
            found += f" in {self.series_text(cells[repeated[0]] % self.n_series)}"
        apart = series_column(self.frame, cells)
        labels = [*self.series, "store" if apart is None else apart]
        fix = (
            f"If the rows are of several series, name them with "
            f"series={labels if self.series else labels[0]!r}. Otherwise keep one row for each "
            "time, or add the rows up with groupby."
        )
        if isinstance(time, pd.Timestamp) and time.tz is None and 1 <= time.hour <= 3:
            fix += ' If the clocks went back then, use .dt.tz_localize(zone, ambiguous="infer").'
        raise ConformalError(f"{found} ({len(repeated):,} repeats in all). {fix}")

    def _check_size(self, horizon: int) -> None:
        count = self.n_periods * self.n_series * horizon
        if count > MAX_FORECASTS:
            raise ConformalError(
                f"{self.n_series:,} series over {self.n_periods:,} periods of "
                f"{self.calendar.description}, each {horizon:,} steps ahead, make {count:,} "
                f"forecasts, and the limit is {MAX_FORECASTS:,}. Use a shorter horizon or "
                "history, or fewer series at a time."
            )


def series_column(frame: pd.DataFrame, times: Any) -> Hashable | None:
    """The column with fewest values that tells apart the rows of each time, if there is one."""
    counts = {
        label: values.nunique()
        for label, values in frame.select_dtypes(exclude="float").items()
        if values.dtype != object or values.map(pd.api.types.is_hashable).all()
        if not pd.DataFrame({"time": times, "value": values.array}).duplicated().any()
    }
    few = [label for label, count in counts.items() if count <= len(frame) / 2]
    return min(few, key=lambda label: counts[label], default=None)


def as_list(names: Any, known: Iterable[Hashable]) -> list[Any]:
    """One name, or any list-like of them, as a list. A tuple is one name only if it is `known`."""
    is_one = isinstance(names, tuple) and names in list(known)
    return list(names) if pd.api.types.is_list_like(names) and not is_one else [names]


def _frequency_of_index(index: pd.Index, distinct: pd.Index) -> Any:
    """An index's own frequency, if it knows more than a guess would, such as the holidays."""
    if not isinstance(index, pd.DatetimeIndex) or index.freq is None:
        return None
    has_holidays = len(getattr(index.freq, "holidays", None) or ()) > 0
    if not has_holidays and guess_calendar(distinct).periods[-1] < len(distinct):
        return None
    return -index.freq if index.freq.n < 0 else index.freq  # the rows may run backwards


def _time_in_index(frame: pd.DataFrame) -> Hashable:
    """The name under which the index's times will be a column."""
    index = frame.index
    levels = [index.get_level_values(level) for level in range(index.nlevels)]
    dated = [level for level in levels if is_dated(level)]
    if len(dated) == 1 and dated[0].name is not None:
        return dated[0].name
    if dated and len(levels) == 1:
        return unused_name("time", frame)
    dates = [name for name, values in frame.items() if is_dated(values)]
    example = dates[0] if dates else index.name or "month"
    raise ConformalError(
        f"The index holds no dates, so name the column of dates, periods or integers: "
        f"time={example!r}. If the rows are simply in order, use df.assign(t=range(len(df))) "
        'and time="t".'
    )


def _in_words(time: Any) -> str:
    return str(time).removesuffix(" 00:00:00")


def _with_missing(values: pd.Series) -> Any:
    """The values as an array that can take a missing one and keep its kind."""
    return values.astype("boolean").array if values.dtype == bool else values.array
