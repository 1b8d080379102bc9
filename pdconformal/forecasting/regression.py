"""Forecasts from every origin by a regression on lags and other terms, shared by all the series."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from pdconformal.core.capture import captured
from pdconformal.core.rows import Array, Rows, members
from pdconformal.core.runner import FitRunner
from pdconformal.core.terms import Encoder, Relearning
from pdconformal.errors import ConformalError, counted
from pdconformal.forecasting.calibration import Spread, spread_from_backtest
from pdconformal.forecasting.history import History
from pdconformal.forecasting.least_squares_path import LeastSquaresPath
from pdconformal.forecasting.pooling import Pooled
from pdconformal.forecasting.recursion import from_origins
from pdconformal.forecasting.schedule import Fits, Schedule, Timing, check_cost, fit_periods
from pdconformal.models.least_squares.factorisation import Factorisation
from pdconformal.models.least_squares.model import LeastSquares

DEFAULT_FITS = 50
GROWTH = 0.025  # least squares on a panel is fitted again when the past has grown by this share
#: Neighbours, leaves and inner folds need rows, however few the columns.
LEAST_FLEXIBLE_ROWS = 30


class ByRegression:
    """Any model that `fit` takes."""

    def __init__(self, history: History, timing: Timing) -> None:
        self.history, adapter = history, history.adapter
        self.is_least_squares = isinstance(adapter, LeastSquares) and not adapter.penalty
        self.terms = history.reader.design.terms
        if self.is_least_squares:  # it predicts a level that it has not met at the average anyway
            self.terms = self.terms.with_fixed_levels()
        self.pooled = Pooled(history, self.terms) if history.panel.n_series > 1 else None
        self.start = timing.start or default_start(history)
        self.least_periods = history.longest_lag + 2  # of a series among others
        refit = timing.refit
        if not self.is_least_squares:
            refit = refit or max(1, round((history.last.max() + 2 - self.start) / DEFAULT_FITS))
        elif not self.pooled:
            refit = refit or 1
        self.timing = replace(timing, start=self.start, refit=refit)

    def backtest(self, runner: FitRunner) -> tuple[Array, Spread, Fits]:
        """The forecasts and their spreads, by origin, series and step."""
        history, timing, last = self.history, self.timing, self.history.last.max()
        periods = fit_periods(self.start, last, timing.refit, lambda n: GROWTH * n)
        schedule = Schedule.of(periods, history.row_periods, timing.window)
        self._check_window(schedule)
        origins = np.arange(self.start - 1, last + 1)
        pred = np.full((*history.y.shape, timing.horizon), np.nan)
        rows = history.rows[schedule.rows(-1)]
        with runner.call():
            encoder = self._encoder_for_all_fits(schedule)
            if encoder:
                path = LeastSquaresPath(history.rows, encoder, schedule)
                pred[origins] = from_origins(history, origins, timing.horizon, path)
            else:
                pred[origins] = self._by_refitting(schedule, runner)
        coefficients = None
        # The last fit has given its warnings, and a model need not have coefficients to forecast.
        with captured(), suppress(Exception):
            coefficients = self._coefficients(rows)
        fits = Fits(history.adapter.name, timing, len(schedule), len(rows), coefficients, {})
        return pred, spread_from_backtest(history.y, pred), fits

    def _by_refitting(self, schedule: Schedule, runner: FitRunner) -> Array:
        check_cost(schedule.end_rows - schedule.first_rows)
        history = self.history
        learner = self.pooled or Relearning(history.adapter, self.terms)
        # Least squares is quicker than reading the rows to predict, so its fits share that work.
        together = 32 if self.is_least_squares else 1
        periods = np.append(schedule.periods, schedule.periods[-1] + 1)

        def job(number: int) -> Array:
            fits = range(number * together, min((number + 1) * together, len(schedule)))
            training = ((fit, history.rows[schedule.rows(fit)]) for fit in fits)
            models = {fit: learner.fit(rows) for fit, rows in training if len(rows)}

            def predict(rows: Rows, origins: Array) -> Array:
                pred = np.full(len(rows), np.nan)  # where the window lies in a gap
                for fit, positions in members(schedule.fit_at(origins)):
                    if fit in models:
                        pred[positions] = models[fit](rows[positions])
                return pred

            origins = np.arange(periods[fits.start], periods[fits.stop])
            return from_origins(history, origins, self.timing.horizon, predict)

        def name(number: int) -> str:
            time = history.panel.time_text(periods[number * together])
            name = f"The fit to the rows up to {time}"
            if together > 1:
                name += " or soon after"
            return name + (" (a larger start= would give it more)" if number == 0 else "")

        jobs = math.ceil(len(schedule) / together)
        return np.concatenate(runner.fit(job, jobs, name, keep=False))

    def _encoder_for_all_fits(self, schedule: Schedule) -> Encoder | None:
        """Columns that give the predictions of every least-squares refit, if there are such."""
        terms = self.terms
        if self.pooled or not self.is_least_squares or terms.relearns_levels:
            return None
        if not terms.learns:
            return terms.first
        # With full rank it sees only the span of its columns, so the first fit's scales serve.
        first = self.history.rows[schedule.rows(0)]
        if terms.with_fixed_rescaling().learns or schedule.first_rows.any() or not len(first):
            return None
        encoder = terms.learn(first)
        rank = Factorisation(encoder(first).X, None, first.layout).rank
        return encoder if rank == first.X.shape[1] else None

    def _coefficients(self, rows: Rows) -> pd.Series | None:
        history = self.history
        if not len(rows):
            return None
        rows = self.pooled.prepared(rows)[-1] if self.pooled else self.terms.learn(rows)(rows)
        table = history.adapter.coefficients(rows, None)
        return None if table is None else table["estimate"]

    def _check_window(self, schedule: Schedule) -> None:
        most, window = int((schedule.end_rows - schedule.first_rows).max()), self.timing.window
        n, columns = self.history.rows.X.shape
        if window is not None and self.history.adapter.linear and most < min(columns, n):
            raise ConformalError(
                f"window={window} leaves {counted(most, 'row')} to fit {columns:,} coefficients. "
                "Use a longer window, or fewer terms."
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
    least_periods = max([2 if history.panel.n_series == 1 else 3, *history.formula.season_lengths])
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
