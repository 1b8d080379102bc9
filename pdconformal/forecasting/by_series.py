"""Forecasts from every origin by a model of one series, such as ETS or ARIMA.

Each series has its own fits. A fit is also run over its own past, and those errors say how large
the next ones will be.
"""

from __future__ import annotations

from collections import Counter
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from pdconformal.core.capture import captured
from pdconformal.core.rows import Array, members
from pdconformal.core.runner import FitRunner
from pdconformal.errors import ConformalError, listing
from pdconformal.forecasting.automatic import Automatic
from pdconformal.forecasting.calibration import Spread
from pdconformal.forecasting.history import History
from pdconformal.forecasting.schedule import Fits, Timing, check_cost, fit_periods
from pdconformal.forecasting.state_space import SeriesFit, StateSpace
from pdconformal.models.spec import Statsmodels

ERROR_HALF_LIFE = 12  # periods
OUTLIER = 4  # an error is wild beyond so many times the 90% quantile of those so far
SPREAD_IS_WORTH = 100  # errors of the backtest, which come from fits to fewer periods


class BySeries:
    """`model` is the user's: None, "ets", or one of statsmodels' time series models."""

    def __init__(self, history: History, model: Any, timing: Timing) -> None:
        self.history, calendar = history, history.panel.calendar
        self.season_lengths = history.formula.season_lengths or calendar.season_lengths
        self.model: Automatic | StateSpace
        if isinstance(model, Statsmodels | type):
            spec = Statsmodels(model) if isinstance(model, type) else model
            self.model = StateSpace(spec, calendar.season_length)
        elif model in (None, "ets"):
            self.model = Automatic(model == "ets", self.season_lengths)
            timing = replace(timing, window=timing.window or self.model.window)
        else:
            raise ConformalError(
                'A model of a series is "ets", or a class with its settings, so that it can be '
                "fitted at each origin: model=pc.Statsmodels(ARIMA, order=(0, 1, 1))."
            )
        self._check_terms()
        # Not the columns of X, whose number depends on later levels.
        seasons = sum(length - 2 for length in history.formula.season_lengths)
        needed = self.model.periods_needed(len(history.predictors) + seasons)
        for name in ("start", "window"):
            if (getattr(timing, name) or needed) < needed:
                raise ConformalError(f"{name}= must be at least {needed} for {self.model.name}.")
        self.least_periods = timing.start or needed
        self.start = int(history.row_periods.min()) + self.least_periods
        self.timing = replace(timing, start=self.least_periods)
        self.rows_of = dict(members(history.row_series))

    def backtest(self, runner: FitRunner) -> tuple[Array, Spread, Fits]:
        """The forecasts and their spreads, by origin, series and step."""
        history, timing = self.history, self.timing
        counts = np.bincount(history.row_series)
        # A series' fits are timed by its own complete rows, whenever it began.
        jobs = [
            (
                series,
                fit_periods(self.least_periods, counts[series] - 1, timing.refit, self.model.wait),
            )
            for series in np.flatnonzero(counts >= self.least_periods).tolist()
        ]
        most = timing.window or len(history.y)
        sizes = np.array([min(fit + 1, most) for _, fits in jobs for fit in fits])
        check_cost(sizes)
        results = runner.fit(
            lambda job: self._of_one_series(*jobs[job]),
            len(jobs),
            lambda job: f"The fit to {history.panel.series_text(jobs[job][0]) or 'the series'}",
            keep=False,
        )
        pred, spread = np.full((2, *history.y.shape, timing.horizon), np.nan)
        chosen, tables = {}, {}
        for (series, _), result in zip(jobs, results, strict=True):
            pred[:, series], spread[:, series], chosen[series], tables[series] = result
        coefficients = pd.concat(tables) if tables else None
        n_rows = int(np.minimum(counts, most).sum())
        name = "; ".join(name for name, _ in Counter(chosen.values()).most_common())
        fits = Fits(name, timing, len(sizes), n_rows, coefficients, chosen)
        return pred, Spread(spread, SPREAD_IS_WORTH), fits

    def _of_one_series(self, series: int, fits: Array) -> tuple[Array, Array, str, pd.Series]:
        """Its forecasts and their spreads, and the name and coefficients of its last fit."""
        history, horizon = self.history, self.timing.horizon
        pred, spread = np.full((2, len(history.y), horizon), np.nan)
        known = history.row_periods[self.rows_of[series]]
        firsts = known[np.maximum(fits + 1 - (self.timing.window or len(known)), 0)]
        origins = np.append(known[fits], history.last[series] + 1)
        for first, origin, stop in zip(firsts, origins, origins[1:], strict=False):
            X, offset = self._regressors(series, np.arange(first, stop + horizon), origin)
            y, n = history.y[first:stop, series] - offset[:-horizon], origin + 1 - first
            # Only the last fit's warnings concern the forecasts that were asked for.
            with captured() if origin < known[-1] else nullcontext():
                fit = self.model.fit(y[:n], X[:n])
            with captured():
                found, spreads = forecasts_and_spreads(fit, y, X, n)
            found += sliding_window_view(offset[1:], horizon)
            pred[origin:stop], spread[origin:stop] = found[n - 1 :], spreads[n - 1 :]
        return pred, spread, fit.name, fit.coefficients

    def _regressors(
        self, series: int, periods: Array, fitted_at: int
    ) -> tuple[pd.DataFrame, Array]:
        """The formula's columns and its offset, which is NaN where a predictor is missing."""
        history, offset = self.history, np.zeros(len(periods))
        if isinstance(self.model, Automatic):
            seasons = history.panel.calendar.seasons
            places = {length: seasons(periods, length) - 1 for length in self.season_lengths}
            return pd.DataFrame(places, range(len(periods))), offset
        own = self.rows_of[series]
        is_training = np.isin(history.row_periods[own], periods[periods <= fitted_at])
        training = history.rows[own[is_training]]
        batch = history.read(periods * history.panel.n_series + series, {})
        rows = history.reader.design.terms.learn(training)(batch.rows)
        X = pd.DataFrame(0.0, range(len(periods)), list(rows.layout.names))
        X.iloc[batch.usable] = rows.X
        offset[:] = np.nan
        offset[batch.usable] = rows.plus_offset(np.zeros(len(rows)))
        return X, offset

    def _check_terms(self) -> None:
        history, name = self.history, self.model.name
        if history.own_lags:
            raise ConformalError(
                f"{name} supplies its own dynamics, so leave {listing(history.own_lags)} out of "
                "the formula, or leave out model= for a regression."
            )
        terms = history.predictors
        if isinstance(self.model, Automatic):
            terms = [term for term in terms if history.column(term).kind != "season"]
        elif self.model.takes_regressors:
            return
        if terms:
            raise ConformalError(
                f"{name} takes no regressors, and the formula has {listing(terms)}. Leave them "
                "out, or use model=pc.Statsmodels(ARIMA, order=(0, 1, 1))."
            )


def forecasts_and_spreads(
    fit: SeriesFit, y: Array, X: pd.DataFrame, n_fitted: int
) -> tuple[Array, Array]:
    """The forecasts from each period, and the standard deviations that their errors should have.

    That of step h is sigma * sqrt(psi_0^2 + ... + psi_(h-1)^2). Sigma is the size of the recent
    one-step errors, and psi_j is how much of one error is still in the forecast j periods later.
    """
    pred, last = fit.forecasts(y, X), n_fitted - 1
    size = fit.error_size(pred)
    distances = np.append(np.nan, np.abs(y[1:] - pred[:-1, 0]))
    expected_size = np.append(np.nan, size[:-1, 0])
    errors = pd.Series(distances / expected_size)
    # One wild response must not widen the intervals for years.
    limit = OUTLIER * errors.expanding().quantile(0.9)
    variance = (errors.clip(upper=limit) ** 2).ewm(halflife=ERROR_HALF_LIFE).mean().to_numpy()
    # The fit has seen most of these errors' responses, so they are too small (Akaike's correction).
    n = errors[:n_fitted].count() + 1
    variance = variance * (n + fit.n_parameters) / max(n - fit.n_parameters, 2)

    # Psi is found by moving the last response a little.
    shock = 1e-3 * (np.nanstd(y[:n_fitted]) or 1)
    shocked = np.append(y[:last], y[last] + shock)
    moved = fit.forecasts(shocked, X[: n_fitted + pred.shape[1]])[-1] - pred[last]
    psi = np.append(1, moved / size[last] * fit.error_size(y[last]) / shock)[:-1]
    # The drift is estimated, and may change. The second term is for a series too short to show
    # that. It is level below ten periods, or the first origins would shrink the pooled multiple.
    of_drift = np.cumsum(psi) ** 2 * (2 / n + 60 / max(n, 10) ** 2)
    spread = size * np.sqrt(variance[:, None] * (np.cumsum(psi**2) + of_drift))

    # A wild response may be a new level or a fluke, so the intervals just after it allow for both.
    # Where errors are relative, a fall to a tenth is as wild as a tenfold rise.
    lesser_size = np.minimum(expected_size, fit.error_size(y))
    is_wild = (distances > limit.to_numpy() * lesser_size)[1:, None]
    before = np.append(pred[:-1, 1:], pred[:-1, -1:], axis=1)  # for the same periods, but the last
    spread[1:] = np.hypot(spread[1:], np.where(is_wild, np.nan_to_num(pred[1:] - before), 0))
    return pred, spread
