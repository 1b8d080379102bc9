"""From a frame and a formula to forecasts with intervals, at every origin."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array
from pdconformal.core.runner import FitRunner
from pdconformal.data.batch import as_frame
from pdconformal.errors import ConformalError
from pdconformal.fitting.options import Options
from pdconformal.fitting.response_scale import ResponseScale
from pdconformal.forecasting import calibration, data_checks
from pdconformal.forecasting.history import History
from pdconformal.forecasting.panel import Panel
from pdconformal.forecasting.regression import ByRegression
from pdconformal.forecasting.schedule import Fits, Timing
from pdconformal.formula.r.syntax import OverTimeError
from pdconformal.formula.text import quoted
from pdconformal.models import classifier_name, is_classifier, is_time_series_model


@dataclass(frozen=True, eq=False)
class Forecasts:
    """Every forecast of one call, in the response's units, by origin, series and step."""

    formula: str
    fits: Fits
    side: str
    period: str  # its length, in words
    times: pd.Index  # of the grid, under the name of the time
    keys: pd.DataFrame  # a row for each series
    response: Hashable
    observed: Array  # by period and series
    last: Array  # each series' last period with a response
    pred: Array
    unclipped: dict[float, Array]  # for each alpha, the lower and the upper bounds
    lowest: Array  # the limits of the bounds: this one by origin and series
    highest: float
    other_predictors: list[Hashable]  # whose realised values the backtest uses
    doubt: str | None  # why the clipping limits may defeat the feedback

    @cached_property
    def bounds(self) -> dict[float, Array]:
        """Those within the limits."""
        lowest = self.lowest[:, :, None]
        return {
            alpha: np.clip(ends, lowest, self.highest) for alpha, ends in self.unclipped.items()
        }


def forecast(
    frame: pd.DataFrame,
    formula: str,
    namespace: Mapping[str, Any],
    options: Options,
    timing: Timing,
    *,
    time: Any,
    series: Any,
    freq: Any,
    new_data: Any,
) -> Forecasts:
    whole_formula, is_by_series = _formula_and_kind(formula, options.model, frame)
    horizon, errors = int(timing.horizon), calibration.errors_needed(min(options.alphas.values))
    panel = Panel(frame, whole_formula, time, series, freq, horizon)
    model: BySeries | ByRegression
    try:
        history = History(whole_formula, panel, namespace)
        if is_by_series:
            from pdconformal.forecasting.by_series import BySeries  # statsmodels is slow to import

            history.read_training_rows(replace(options, model=None), namespace)
            model = BySeries(history, options.model, timing)
        else:
            data_checks.check_some_rows(history, timing.start, errors)
            history.read_training_rows(options, namespace)
            model = ByRegression(history, timing)
    except OverTimeError:
        raise ConformalError(
            f"In {formula!r}, only lag() can look back. For the last change, write "
            "I(lag(y, 1) - lag(y, 2)); for a moving average, I((lag(y, 1) + lag(y, 2)) / 2), or "
            'lag(y, 1:7) to learn its weights. To model changes, write "y ~ offset(lag(y, 1))".'
        ) from None
    data_checks.check_length(history, model.start, errors)
    history.add_future(None if new_data is None else as_frame(new_data), horizon)
    response, y = history.response, history.y
    observed, known = history.known.observed.reshape(y.shape), ~np.isnan(y)
    scale = ResponseScale(
        response, y[known], observed[known], history.adapter.support, options.clip
    )

    pred, spread, fits = model.backtest(FitRunner(options.n_jobs, options.progress))
    lowest = np.full(y.shape, scale.low)
    if options.learns_limits and scale.low < 0 < scale.high:
        never_negative = np.fmin.accumulate(observed) >= 0
        lowest[never_negative] = 0
        pred[never_negative] = np.maximum(pred[never_negative], response.apply(np.zeros(1)))
    margins = _nested_margins(y, pred, spread, _widest_bases(history, pred), options)
    data_checks.check_last_forecasts(
        history, pred, margins[min(margins)], model.least_periods, errors
    )
    bounds = {
        a: response.undo(calibration.around(pred, margins[a], options.side))
        for a in options.alphas.values
    }
    return Forecasts(
        formula,
        fits,
        options.side,
        panel.calendar.description,
        panel.times,
        panel.keys,
        response.label,
        observed,
        history.last,
        response.undo(pred),
        bounds,
        lowest,
        scale.high,
        history.planned,
        scale.doubt,
    )


def _formula_and_kind(formula: str, model: Any, frame: pd.DataFrame) -> tuple[str, bool]:
    """The formula with both its sides, and whether each series has a model of its own."""
    if model is not None and is_classifier(model):
        raise ConformalError(
            f"forecast needs a regressor, and {classifier_name(model)} is a classifier. "
            "There are no label sets for time series."
        )
    is_by_series = isinstance(model, str) or is_time_series_model(model)
    is_column = isinstance(formula, Hashable) and formula in list(frame)
    if not is_column and (not isinstance(formula, str) or "~" in formula):
        return formula, is_by_series
    response = quoted(formula) if is_column else formula
    if not (model is None or is_by_series):
        raise ConformalError(
            f'A regression needs terms, as in "{response} ~ lag({response}, 1:3) + season()". '
            "Give some, or leave out model=."
        )
    return f"{response} ~ 1", True


def _widest_bases(history: History, pred: Array) -> Array:
    """The margins that reach 1.5 times the range of the responses so far and the forecast.

    That range is in the response's own units, as a margin of logarithms multiplies.
    """
    response = history.response
    lowest, highest = (extreme.reshape(*pred.shape[:2], 1) for extreme in history.extremes)
    with np.errstate(over="ignore", invalid="ignore"):
        spread = response.undo(np.maximum(highest, pred)) - response.undo(np.minimum(lowest, pred))
        return response.apply(response.undo(pred) + 1.5 * spread) - pred


def _nested_margins(
    y: Array, pred: Array, spread: calibration.Spread, widest: Array, options: Options
) -> dict[float, Array]:
    """Each alpha is calibrated alone, and then widened to hold the intervals of larger ones."""
    margins: dict[float, Array] = {}
    # Neither rounding error nor an optimiser's is a miss.
    least = 1e-12 * np.abs(pred) + 1e-7 * np.nan_to_num(widest, posinf=0)
    for alpha in sorted(options.alphas.values, reverse=True):
        alone = calibration.margins(y, pred, spread, widest, alpha, options.side)
        margins[alpha] = np.maximum(alone, least)
        least = np.fmax(margins[alpha], least)
    return margins
