"""When the model is fitted, and to which rows."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from pdconformal.core import limits
from pdconformal.core.rows import Array
from pdconformal.errors import ConformalError
from pdconformal.forecasting.history import History
from pdconformal.models.least_squares.factorisation import Factorisation

#: Neighbours, leaves and inner folds need rows, however few the columns.
LEAST_FLEXIBLE_ROWS = 30


@dataclass(frozen=True)
class Schedule:
    """When the model is fitted, and to which rows. A fit serves every origin until the next."""

    periods: Array  # of the fits, rising
    first_rows: Array  # each fit's training rows are first_rows[i]:end_rows[i]
    end_rows: Array

    @classmethod
    def of(cls, history: History, start: int, refit: int, window: int | None) -> Schedule:
        last = history.last.max()
        periods = np.append(np.arange(start - 1, last, refit), last)
        ends = np.searchsorted(history.row_periods, periods, side="right")
        if window is None:
            return cls(periods, np.zeros_like(ends), ends)
        return cls(periods, np.searchsorted(history.row_periods, periods - window, "right"), ends)

    def __len__(self) -> int:
        return len(self.periods)

    def rows(self, fit: int) -> slice:
        return slice(self.first_rows[fit], self.end_rows[fit])

    def fit_at(self, origins: Array) -> Array:
        return np.searchsorted(self.periods, origins, side="right") - 1

    def check_cost(self) -> None:
        """Refuse more real fits than any other call may make."""
        rows = int((self.end_rows - self.first_rows).sum())
        if len(self) > limits.MAX_REFITS or rows > limits.MAX_ROWS_FITTED:
            raise ConformalError(
                f"forecast would fit this model {len(self):,} times, to {rows:,} rows in all, and "
                f"the limits are {limits.MAX_REFITS:,} fits and {limits.MAX_ROWS_FITTED:,} rows. "
                "Use a larger refit= or start=, or a window=."
            )


def rows_needed(coefficients: int) -> int:
    """For a first fit whose errors say something of later ones."""
    return max(2 * coefficients, coefficients + 10)


def default_start(history: History) -> int:
    """The fewest periods that hold `rows_needed`, and every season.

    Coefficients are counted in those periods alone, so later levels and knots have no say. If the
    data end too soon, this is an estimate that lies beyond them.
    """
    periods, distinct = history.row_periods, np.unique(history.row_periods)
    least_periods = max([2, *history.formula.season_lengths])
    needed = rows_needed(1) if history.adapter.linear else LEAST_FLEXIBLE_ROWS
    while needed <= len(periods) and least_periods <= len(distinct):
        last = max(periods[needed - 1], distinct[least_periods - 1])
        rows = history.rows[: np.searchsorted(periods, last, side="right")]
        try:
            rows = history.reader.design.terms.learn(rows)(rows)
        except ConformalError:  # as for a spline of a column that has not varied yet
            needed = len(rows) + 1 + len(rows) // 10
            continue
        needed = rows_needed(Factorisation(np.nan_to_num(rows.X), None, rows.layout).rank)
        if needed <= len(rows):
            return int(last) + 1
    needed = max(needed, rows_needed(max(history.rows.X.shape[1], fewest_coefficients(history))))
    more = math.ceil((needed - len(periods)) * len(distinct) / len(periods))
    return int(periods[-1]) + 1 + max(more, least_periods - len(distinct), 1)


def fewest_coefficients(history: History) -> int:
    """An intercept, the lags, the trend and the seasons."""
    formula = history.formula
    return 1 + len(formula.columns) + sum(length - 2 for length in formula.season_lengths)
