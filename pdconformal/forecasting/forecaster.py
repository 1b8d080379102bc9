"""From a frame and a formula to forecasts with intervals, at every origin."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array
from pdconformal.core.runner import FitRunner
from pdconformal.core.settings import is_count
from pdconformal.core.terms import Encoder, Relearning
from pdconformal.data.batch import as_frame
from pdconformal.errors import ConformalError
from pdconformal.fitting.options import Options
from pdconformal.fitting.response_scale import ResponseScale
from pdconformal.forecasting import calibration, data_checks, rolling
from pdconformal.forecasting.history import History
from pdconformal.forecasting.panel import Panel
from pdconformal.forecasting.rolling import LeastSquaresPath, Schedule, default_start
from pdconformal.models import classifier_name, is_classifier
from pdconformal.models.least_squares.factorisation import Factorisation
from pdconformal.models.least_squares.model import LeastSquares

DEFAULT_FITS = 50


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
class Forecasts:
    """Every forecast of one call, in the response's units, by origin, series and step."""

    formula: str
    model: str
    side: str
    timing: Timing  # with its defaults filled in
    period: str  # its length, in words
    times: pd.Index  # of the grid, under the name of the time
    keys: pd.DataFrame  # a row for each series
    response: Hashable
    observed: Array  # by period and series
    last: Array  # each series' last period with a response
    pred: Array
    bounds: dict[float, tuple[Array, Array]]  # by alpha
    n_rows: int  # in the last fit
    n_fits: int
    other_predictors: list[Hashable]  # whose realised values the backtest uses
    doubt: str | None  # why the clipping limits may defeat the feedback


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
    if options.model is not None and is_classifier(options.model):
        raise ConformalError(
            f"forecast needs a regressor, and {classifier_name(options.model)} is a classifier. "
            "There are no label sets for time series."
        )
    if options.learns_limits:
        raise ConformalError('forecast cannot use clip="auto". Give limits, as in clip=(0, None).')
    horizon, runner = int(timing.horizon), FitRunner(options.n_jobs, options.progress)
    panel = Panel(frame, formula, time, series, freq, horizon)
    history = History(formula, panel, namespace)
    errors = calibration.errors_needed(min(options.alphas.values))
    data_checks.check_some_rows(history, timing.start, horizon, errors)
    history.read_training_rows(options, namespace)
    start = timing.start or default_start(history)
    data_checks.check_length(history, start, horizon, errors)
    history.add_future(None if new_data is None else as_frame(new_data), horizon)
    rows, known, adapter = history.rows, history.known, history.adapter
    present = ~np.isnan(known.y)
    scale = ResponseScale(
        history.response, known.y[present], known.observed[present], adapter.support, options.clip
    )
    origins = int(history.last.max()) + 2 - start
    refit = timing.refit or _default_refit(history, origins)
    schedule = Schedule.of(history, start, refit, timing.window)
    data_checks.check_window(history, schedule, timing.window)

    y = known.y.reshape(panel.n_periods, panel.n_series)
    pred = np.full((*y.shape, horizon), np.nan)
    pred[start - 1 : start - 1 + origins] = _point_forecasts(history, schedule, horizon, runner)
    margins = _nested_margins(y, pred, _widest_bases(history, pred), options)
    data_checks.check_last_forecasts(history, pred, margins[min(margins)], start, errors)
    bounds = {a: _bounds(pred, margins[a], options.side, scale) for a in options.alphas.values}
    return Forecasts(
        formula,
        adapter.name,
        options.side,
        Timing(horizon, timing.window, start, refit),
        panel.calendar.description,
        panel.times,
        panel.keys,
        history.response.label,
        known.observed.reshape(y.shape),
        history.last,
        history.response.undo(pred),
        bounds,
        len(rows.id[schedule.rows(-1)]),
        len(schedule),
        [label for label, lag in history.other_predictors.items() if lag < horizon],
        scale.doubt,
    )


def _is_least_squares(history: History) -> bool:
    return isinstance(history.adapter, LeastSquares) and not history.adapter.penalty


def _default_refit(history: History, origins: int) -> int:
    return 1 if _is_least_squares(history) else max(1, round(origins / DEFAULT_FITS))


def _point_forecasts(
    history: History, schedule: Schedule, horizon: int, runner: FitRunner
) -> Array:
    with runner.call():
        encoder = _encoder_for_all_fits(history, schedule)
        if encoder:
            path = LeastSquaresPath(history.rows, encoder, schedule)
            origins = np.arange(schedule.periods[0], schedule.periods[-1] + 1)
            return rolling.from_origins(history, origins, horizon, path)
        schedule.check_cost()
        learner = Relearning(history.adapter, history.reader.design.terms)
        # Least squares is quicker than reading the rows to predict, so its fits share that work.
        together = 32 if _is_least_squares(history) else 1
        return rolling.by_refitting(history, learner, schedule, horizon, runner, together)


def _encoder_for_all_fits(history: History, schedule: Schedule) -> Encoder | None:
    """Columns that give the predictions of every least-squares refit, if there are such."""
    # Least squares predicts a level that it has not met at the average, column or no column.
    terms = history.reader.design.terms.with_fixed_levels()
    if not _is_least_squares(history) or terms.relearns_levels:
        return None
    if not terms.learns:
        return terms.first
    # With full rank it sees only the span of its columns, so the first fit's scales serve for all.
    first = history.rows[schedule.rows(0)]
    if terms.with_fixed_rescaling().learns or schedule.first_rows.any() or not len(first):
        return None
    encoder = terms.learn(first)
    rank = Factorisation(encoder(first).X, None, first.layout).rank
    return encoder if rank == first.X.shape[1] else None


def _widest_bases(history: History, pred: Array) -> Array:
    """The margins that reach 1.5 times the range of the responses so far and the forecast.

    That range is in the response's own units, as a margin of logarithms multiplies.
    """
    response = history.response
    lowest, highest = (extreme.reshape(*pred.shape[:2], 1) for extreme in history.extremes)
    with np.errstate(over="ignore", invalid="ignore"):
        spread = response.undo(np.maximum(highest, pred)) - response.undo(np.minimum(lowest, pred))
        return response.apply(response.undo(pred) + 1.5 * spread) - pred


def _nested_margins(y: Array, pred: Array, widest: Array, options: Options) -> dict[float, Array]:
    """Each alpha is calibrated alone, and then widened to hold the intervals of larger ones."""
    margins: dict[float, Array] = {}
    least = 1e-12 * np.abs(pred)  # so that rounding error is no miss
    for alpha in sorted(options.alphas.values, reverse=True):
        alone = calibration.margins(y, pred, widest, alpha, options.side)
        margins[alpha] = np.maximum(alone, least)
        least = np.fmax(margins[alpha], least)
    return margins


def _bounds(pred: Array, margin: Array, side: str, scale: ResponseScale) -> tuple[Array, Array]:
    infinite = np.where(np.isnan(margin), np.nan, np.inf)
    low = pred - (infinite if side == "upper" else margin)
    high = pred + (infinite if side == "lower" else margin)
    lower, upper = (np.clip(scale.response.undo(end), scale.low, scale.high) for end in (low, high))
    return lower, upper
