"""Forecasts as tables: those from the end of each series, and the backtest with its figures."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array
from pdconformal.forecasting.forecaster import Forecasts
from pdconformal.results import coverage

_ADDED = ("alpha", "origin", "horizon", "pred", "lower", "upper", "width", "covered")


def future(made: Forecasts, long: bool) -> pd.DataFrame:
    """The forecasts from the end of each series. `long`: with an `alpha` column."""
    series, step = np.nonzero(np.tile((made.last >= 0)[:, None], made.timing.horizon))
    origin = made.last[series]
    keys = _keys(made, series) | _targets(made, origin, step)
    tables = {alpha: keys | _bounds(made, alpha, (origin, series, step)) for alpha in made.bounds}
    return _stacked(tables, long)


def backtest(made: Forecasts, long: bool) -> pd.DataFrame:
    return _stacked({alpha: _past(made, alpha) for alpha in made.bounds}, long)


def backtest_figures(made: Forecasts, alpha: float) -> dict[str, Any]:
    past = _past(made, alpha)
    y = past[column_name(made.response)]
    score = coverage.interval_score(y, past["pred"], past["lower"], past["upper"], alpha)
    figures = {"coverage": past["covered"], "mean_width": past["width"], "interval_score": score}
    return {"n_scored": len(y)} | {k: v.mean() if len(y) else np.nan for k, v in figures.items()}


def _past(made: Forecasts, alpha: float) -> dict[Hashable, Any]:
    """The columns of each past interval whose response is known, series by series."""
    series, origin, step = np.nonzero(~np.isnan(made.bounds[alpha][0]).transpose(1, 0, 2))
    y = made.observed[origin + step + 1, series]
    series, origin, step, y = (values[~np.isnan(y)] for values in (series, origin, step, y))
    bounds = _bounds(made, alpha, (origin, series, step))
    return {
        **_keys(made, series),
        "origin": made.times[origin].array,
        **_targets(made, origin, step),
        column_name(made.response): y,
        **bounds,
        "covered": (bounds["lower"] <= y) & (y <= bounds["upper"]),
    }


def column_name(name: Hashable) -> Hashable:
    """A user's column makes way for the result's own."""
    return f"{name}_input" if name in _ADDED else name


def _keys(made: Forecasts, series: Array) -> dict[Hashable, Any]:
    return {column_name(name): values.array.take(series) for name, values in made.keys.items()}


def _targets(made: Forecasts, origin: Array, step: Array) -> dict[Hashable, Any]:
    return {column_name(made.times.name): made.times[origin + step + 1].array, "horizon": step + 1}


def _bounds(made: Forecasts, alpha: float, at: tuple[Array, ...]) -> dict[Hashable, Any]:
    lower, upper = (end[at] for end in made.bounds[alpha])
    return {"pred": made.pred[at], "lower": lower, "upper": upper, "width": upper - lower}


def _stacked(tables: dict[float, dict[Hashable, Any]], long: bool) -> pd.DataFrame:
    frames = [pd.DataFrame(columns) for columns in tables.values()]
    for alpha, frame in zip(tables, frames, strict=True) if long else ():
        frame.insert(frame.columns.get_loc("pred"), "alpha", alpha)
    return pd.concat(frames, ignore_index=True)
