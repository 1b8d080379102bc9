"""When a model is fitted during the backtest, and what the backtest gives."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pdconformal.core import limits
from pdconformal.core.rows import Array
from pdconformal.core.settings import is_count
from pdconformal.errors import ConformalError


@dataclass(frozen=True)
class Timing:
    """The options that count periods. `df.conformal.forecast` documents them."""

    horizon: int
    window: int | None = None
    start: int | None = None
    refit: int | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if (value is not None or name == "horizon") and not (is_count(value) and value >= 1):
                raise ConformalError(
                    f"{name}={value!r} must be a whole number of periods, 1 or more."
                )


@dataclass(frozen=True, eq=False)
class Fits:
    """What a user may ask about the fits of a backtest."""

    model: str
    timing: Timing  # with its defaults filled in
    n_fits: int
    n_rows: int  # in the last fit
    #: Of the last fit, by term; or by series (its position) and term. None if it has none.
    coefficients: pd.Series | None
    chosen: dict[int, str]  # the last model of each series, if each has its own


def fit_periods(start: int, last: int, refit: int | None, wait: Callable[[int], float]) -> Array:
    """From the first origin to the last period: every `refit`, or after a `wait` that grows."""
    periods = [start - 1]
    while periods[-1] < last:
        periods.append(periods[-1] + (refit or max(1, int(wait(periods[-1])))))
    return np.minimum(periods, last)


def check_cost(rows: Array) -> None:
    """Refuse more real fits, each to so many rows, than any other call may make."""
    if len(rows) > limits.MAX_REFITS or rows.sum() > limits.MAX_ROWS_FITTED:
        raise ConformalError(
            f"forecast would fit this model {len(rows):,} times, to {rows.sum():,} rows in all, "
            f"and the limits are {limits.MAX_REFITS:,} fits and {limits.MAX_ROWS_FITTED:,} rows. "
            "Use a larger refit= or start=, or a window=."
        )


@dataclass(frozen=True)
class Schedule:
    """When a regression is fitted, and to which rows. A fit serves every origin until the next."""

    periods: Array  # of the fits, rising
    first_rows: Array  # each fit's training rows are first_rows[i]:end_rows[i]
    end_rows: Array

    @classmethod
    def of(cls, periods: Array, row_periods: Array, window: int | None) -> Schedule:
        ends = np.searchsorted(row_periods, periods, side="right")
        if window is None:
            return cls(periods, np.zeros_like(ends), ends)
        return cls(periods, np.searchsorted(row_periods, periods - window, "right"), ends)

    def __len__(self) -> int:
        return len(self.periods)

    def rows(self, fit: int) -> slice:
        return slice(self.first_rows[fit], self.end_rows[fit])

    def fit_at(self, origins: Array) -> Array:
        return np.searchsorted(self.periods, origins, side="right") - 1
