"""A lagged formula on a panel: the rows to train on, and the rows of any forecast."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array
from pdconformal.data.batch import Batch
from pdconformal.errors import ConformalError, listing
from pdconformal.fitting.options import Options
from pdconformal.fitting.setup import read_frame
from pdconformal.forecasting.lags import LaggedColumn, LaggedFormula
from pdconformal.forecasting.panel import Panel
from pdconformal.formula import Design
from pdconformal.formula.classes import LabelSide, left_side_by_kind, read_left_side


class Responses:
    """The response in each cell of a panel, NaN where it is unknown."""

    def __init__(self, y: Array, observed: Array) -> None:
        self.y = y  # on the model's scale
        self.observed = observed  # in the units of the bounds

    def lagged(self, shifted: LaggedColumn) -> Array:
        """The one of the two that a lag of the response reads."""
        return self.y if shifted.kind == "response" else self.observed


class History:
    """What is known of each series, as the formula sees it.

    It is made in three steps, so that data that are too short can be refused between them: the
    responses, `read_training_rows`, and `add_future`.
    """

    def __init__(self, formula: str, panel: Panel, namespace: Mapping[str, Any]) -> None:
        self.panel = panel
        self.formula = LaggedFormula(formula, panel.frame, namespace, panel.calendar.season_length)
        _check_numeric(self.formula.response_only, panel.frame, namespace)
        left = Design(self.formula.response_only, panel.frame, namespace)
        self.response = left.response
        self.known = Responses(*np.full((2, panel.n_periods * panel.n_series), np.nan))
        self.known.y[panel.cells[left.trained]] = left.training.rows.y
        self.known.observed[panel.cells] = left.training.observed
        self.y = self.known.y.reshape(panel.n_periods, panel.n_series)
        present = ~np.isnan(self.y)
        #: Each series' first and last period with a response; the last is -1 if it has none.
        self.first = present.argmax(axis=0)
        self.last = np.where(present.any(axis=0), len(present) - 1 - present[::-1].argmax(0), -1)
        #: The lowest and the highest response of a series, up to each cell.
        self.extremes = np.fmin.accumulate(self.y).ravel(), np.fmax.accumulate(self.y).ravel()
        shifts = self.formula.columns
        self.own_lags = {name: s for name, s in shifts.items() if self._is_response(s)}
        self.longest_lag = max((s.lag for s in shifts.values() if s.reads_data), default=0)
        self.trainable = self._trainable_rows()

    def read_training_rows(self, options: Options, namespace: Mapping[str, Any]) -> None:
        """Build the rows, in order of time with their series as `group`, and adapt the model."""
        panel = self.panel
        cells = panel.cells[self.trainable]
        times = panel.times[cells // panel.n_series].rename(None)  # by which errors name the rows
        frame = panel.frame.iloc[self.trainable].set_axis(times)
        frame[panel.time] = panel.values(panel.time, cells)
        added = {name: self._values(name, cells) for name in self.formula.columns}
        frame = pd.concat([frame, pd.DataFrame(added, index=frame.index)], axis=1)
        reserved = [panel.time, *panel.series, *added]
        self.reader, self.adapter = read_frame(
            frame, self.formula.text, options, namespace, reserved=reserved
        )
        design = self.reader.design
        self.row_periods, self.row_series = np.divmod(cells[design.trained], panel.n_series)
        self.rows = replace(self.reader.training.rows, group=self.row_series)
        self.predictors = list(dict.fromkeys([*design.predictors, *self.adapter.columns]))

    def read(self, cells: Array, own_lags: Mapping[Any, Array]) -> Batch:
        """The rows to predict at some cells, given the lags of the response there."""
        columns = {
            label: own_lags[label] if label in own_lags else self._values(label, cells)
            for label in self.predictors
        }
        batch = self.reader.read(pd.DataFrame(columns, pd.RangeIndex(len(cells)), copy=False))
        return replace(
            batch, rows=replace(batch.rows, group=cells[batch.usable] % self.panel.n_series)
        )

    @property
    def other_predictors(self) -> dict[Hashable, int]:
        """The columns that the calendar does not give, each with its shortest lag."""
        shortest: dict[Hashable, int] = {}
        for label in self.predictors:
            shifted = self.column(label)
            is_key = shifted.of in (self.panel.time, *self.panel.series)
            if shifted.kind == "column" and not is_key and label not in self.own_lags:
                shortest[shifted.of] = min(shifted.lag, shortest.get(shifted.of, shifted.lag))
        return shortest

    def add_future(self, new: pd.DataFrame | None, horizon: int) -> None:
        """Take the other predictors' future values, and check that there is a row for each step."""
        panel = self.panel
        steps = {k: horizon - lag for k, lag in self.other_predictors.items() if lag < horizon}
        has_response = ~np.isnan(self.known.y[panel.cells])
        for label in list(steps):
            is_given = new is not None and label in new.columns
            if not is_given and panel.hold_if_constant(label, has_response):
                del steps[label]
        self.planned = list(steps)  #: the predictors whose future values the forecasts use
        if not steps:
            return
        parts = [k for k in steps if k in self.response.columns and steps[k] < horizon]
        if parts:
            raise ConformalError(
                f"The forecasts are of {self.response.label}, so they do not give future values "
                f"of {listing(parts)} to lag. Lag the whole response, as in "
                f"lag({self.response.label}, 1), or use lags of {horizon} or more."
            )
        if new is not None:
            panel.add_future(new, list(steps), self.last)
        # A series that has ended before the others need not have a future.
        current = np.flatnonzero(self.last == self.last.max())
        periods = self.last.max() + np.arange(1, max(steps.values()) + 1)
        cells = (periods[:, None] * panel.n_series + current).ravel()
        absent = cells[~panel.has_row(cells)]
        if len(absent):
            cause = "Give them as new_data" if new is None else "Add rows to new_data"
            more = f" or {len(absent) - 1:,} more" if len(absent) > 1 else ""
            raise ConformalError(
                f"The forecasts need future values of {listing(steps)}, and there is no row for "
                f"{panel.name(absent[0])}{more}. "
                f"{cause}, matched by {listing([panel.time, *panel.series])}; or use only lags of "
                f"{horizon} or more."
            )

    def column(self, label: Hashable) -> LaggedColumn:
        """One that the formula added, or else the frame's own, with no lag."""
        return self.formula.columns.get(label, LaggedColumn("column", label, 0))

    def _is_response(self, shifted: LaggedColumn) -> bool:
        is_column = not self.response.derived and shifted.of == self.response.label
        return shifted.kind == "response" or (shifted.kind == "column" and is_column)

    def _trainable_rows(self) -> Array:
        """The frame's rows that have a response and all of its lags, in order of time."""
        panel = self.panel
        rows = np.argsort(panel.cells)
        cells = panel.cells[rows]
        period, series = np.divmod(cells, panel.n_series)
        began = np.full(panel.n_series, panel.n_periods)
        np.minimum.at(began, series, period)
        keep = ~np.isnan(self.known.y[cells]) & (period - self.longest_lag >= began[series])
        for name in self.own_lags:
            keep &= ~np.isnan(self._values(name, cells))
        return rows[keep]

    def _values(self, label: Hashable, cells: Array) -> Any:
        """A column of the frame, or one that the formula added, at some cells."""
        panel = self.panel
        shifted = self.column(label)
        cells = cells - shifted.lag * panel.n_series
        if label in self.own_lags:
            return values_at(self.known.lagged(shifted), cells)
        if shifted.kind == "column":
            return panel.values(shifted.of, cells)
        periods = cells // panel.n_series
        if shifted.kind == "trend":
            return periods + 1.0
        length = shifted.of
        seasons = panel.calendar.seasons(periods, length)
        return pd.Categorical.from_codes(seasons - 1, np.arange(1, length + 1))


def _check_numeric(formula: str, frame: pd.DataFrame, namespace: Mapping[str, Any]) -> None:
    left = read_left_side(formula, frame, namespace, left_side_by_kind)
    if isinstance(left, LabelSide):
        raise ConformalError(
            f"forecast needs a numeric response, and {left.response.label!r} has classes "
            f"({listing(left.labels(frame).categories, 3)}). There are no label sets for time "
            "series. If the values stand for amounts, make them numbers, as with .astype(float)."
        )


def values_at(values: Array, cells: Array) -> Array:
    """Values in some cells, which may lie before the grid."""
    return np.where(cells >= 0, values[np.maximum(cells, 0)], np.nan)
