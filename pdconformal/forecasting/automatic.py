"""The model that `forecast("sales")` chooses for a series. Each fit chooses from its own past.

It takes logarithms if they suit the series, and takes out the seasons as far as they stand out
from the noise. What is left is forecast by the mean of some of statsmodels' models, as a mean
usually beats the model that fits best.
"""

from __future__ import annotations

import numpy as np
import pandas as pd
from statsmodels.tsa.exponential_smoothing.ets import ETSModel
from statsmodels.tsa.seasonal import seasonal_decompose
from statsmodels.tsa.statespace.sarimax import SARIMAX

from pdconformal.core.capture import captured
from pdconformal.core.rows import Array
from pdconformal.forecasting.state_space import SeriesFit, StateSpace
from pdconformal.models.spec import Statsmodels

LEAST_PERIODS = 5
LONGEST_MEMORY = 1 / 7  # of a smoother, as a share of the series
LOG_PREFERENCE = 1.1  # logarithms are taken unless they leave this many times the noise
SEASON_EVIDENCE = 2  # standard errors by which the seasons must vary more than noise would
SEASON_HALF_LIFE = 4  # cycles


class Automatic:
    """The automatic model. In place of regressors it takes `places`, with a column for each season.

    For monthly data that is one column, named 12, which holds each period's month.
    """

    def __init__(self, only_ets: bool, season_lengths: list[int]) -> None:
        self.only_ets = only_ets
        self.name = 'model="ets"' if only_ets else "The automatic model"
        self.window = max(240, 12 * max(season_lengths, default=0))

    def periods_needed(self, n_regressors: int) -> int:
        return LEAST_PERIODS

    def wait(self, n: int) -> float:
        """The periods until the next fit. Its seasons are fixed meanwhile, so they must be few."""
        return 1.5 * np.sqrt(n)

    def fit(self, y: Array, places: pd.DataFrame) -> SeriesFit:
        seasons, least = Seasons(y, places), np.nanmin(y)
        is_logged, shift, least_noise = False, 0.0, LOG_PREFERENCE * seasons.noise
        for tried in _shifts(y):
            logs = np.log(y + tried)
            of_logs = Seasons(logs, places)
            # As in a likelihood, the geometric mean carries the noise back to the series' units.
            noise = of_logs.noise * np.exp(np.nanmean(logs))
            if noise < least_noise:
                is_logged, shift, least_noise, seasons = True, tried, noise, of_logs

        def adjusted(y: Array, places: pd.DataFrame) -> Array:
            if is_logged:  # a later response may have no logarithm, and the filter must go on
                y = np.log(np.maximum(y + shift, (least + shift) / 2))
            return seasons.taken_out(y, places)

        # The optimiser needs numbers of a moderate size.
        past = adjusted(y, places)
        centre, unit = past[-1], np.abs(np.diff(past)).mean() or 1.0
        past = (past - centre) / unit
        with captured():  # a parameter at the end of its range is no fault here
            fits = {k: StateSpace(v).fit(past, places[[]]) for k, v in self._models(len(y)).items()}
            errors = [past[1:] - fit.forecasts(past[:-1], places)[:, 0] for fit in fits.values()]
        # The weights are about equal, unless a model is far off (Bates and Granger 1969).
        weights = 1 / (np.mean(np.square(errors), axis=1) + 1e-12)
        weights /= weights.sum()

        def forecasts(y: Array, places: pd.DataFrame) -> Array:
            values = (adjusted(y, places) - centre) / unit
            pred = np.average([fit.forecasts(values, places) for fit in fits.values()], 0, weights)
            targets = np.arange(len(y))[:, None] + np.arange(1, pred.shape[1] + 1)
            pred = centre + unit * pred + seasons.effects(places)[targets]
            pred[np.isnan(y)] = np.nan  # the bridge over a gap has seen its far end
            return np.exp(pred) - shift if is_logged else pred

        *others, name = fits
        if others:
            name = f"the mean of {', '.join(others)} and {name}"
        if is_logged:
            name += ", on logarithms"
        if seasons.by_length:
            name += f", with a season of {' and of '.join(map(str, seasons.by_length))} periods"
        found = {"drift": unit * fits["ETS with drift"].coefficients["initial_trend"]}
        for (model, fit), weight in zip(fits.items(), weights, strict=True):
            # The first states are in the optimiser's units, and say nothing of the forecasts.
            kept = fit.coefficients.filter(regex="^(?!initial)")
            found |= {f"{model}: weight": weight, **kept.add_prefix(f"{model}: ")}
        for length, effects in seasons.by_length.items():
            found |= {f"season({length})[{k}]": effect for k, effect in enumerate(effects, 1)}
        count = 1 + len(fits) + seasons.n_parameters  # a drift, and about one for each model
        size = (lambda pred: np.abs(pred + shift)) if is_logged else np.ones_like
        return SeriesFit(name, pd.Series(found), forecasts, count, size)

    def _models(self, n: int) -> dict[str, Statsmodels]:
        # A short random walk often looks as if its level were fixed, so that is ruled out.
        level = {"smoothing_level": (min(1 / (LONGEST_MEMORY * n), 0.9), 0.9999)}
        steady = level | {"smoothing_trend": (0, 0)}
        models = {"ETS with drift": Statsmodels(ETSModel, trend="add", bounds=steady)}
        if n >= 12:
            models["damped ETS"] = Statsmodels(
                ETSModel, trend="add", damped_trend=True, bounds=level
            )
        if n >= 24 and not self.only_ets:
            models["ARIMA(1,1,1)"] = Statsmodels(SARIMAX, order=(1, 1, 1), concentrate_scale=True)
        return models


def _shifts(y: Array) -> list[float]:
    """The constants c to try in log(y + c): 0, and one that lifts a least value that is near 0."""
    least, tenth = np.nanmin(y), np.nanmedian(y) / 10
    shifts = [0.0] if least > 0 else []
    return [*shifts, tenth - least] if abs(least) < tenth else shifts


class Seasons:
    """The effect of each place in each cycle that the series has been through twice."""

    def __init__(self, y: Array, places: pd.DataFrame) -> None:
        self.by_length: dict[int, Array] = {}
        self.n_parameters = 0.0
        for length in sorted(places.columns):
            if len(y) >= 2 * length:
                self._learn(length, y, places)
        changes = np.diff(self.taken_out(y, places))
        #: The size of the changes that the seasons leave.
        self.noise = float(np.abs(changes - changes.mean()).mean())

    def effects(self, places: pd.DataFrame) -> Array:
        effects = (values[places[length]] for length, values in self.by_length.items())
        return sum(effects, np.zeros(len(places)))

    def taken_out(self, y: Array, places: pd.DataFrame) -> Array:
        """The series less its seasons. A line bridges each gap, from which nothing is forecast."""
        values, known = y - self.effects(places)[: len(y)], np.flatnonzero(~np.isnan(y))
        return np.interp(np.arange(len(y)), known, values[known])

    def _learn(self, length: int, y: Array, places: pd.DataFrame) -> None:
        """The classical decomposition, with more weight on recent cycles, shrunk by James-Stein."""
        values = self.taken_out(y, places)
        # The moving average loses a cycle, which a short series cannot spare.
        ends = length if len(y) < 3 * length else 0
        values -= seasonal_decompose(values, period=length, extrapolate_trend=ends).trend
        periods = np.flatnonzero(~np.isnan(values + y))
        values, place = values[periods], places[length].to_numpy()[periods]
        weight = 0.5 ** ((len(y) - periods) / length / SEASON_HALF_LIFE)
        totals = np.bincount(place, weight, length)
        means = np.bincount(place, weight * values, length) / np.where(totals, totals, 1)
        cycles = weight.sum() ** 2 / (weight**2).sum() / length
        noise = np.average((values - means[place]) ** 2, weights=weight) / max(cycles - 1, 0.1)
        noise += 1e-20 * np.nanvar(y)  # rounding error is no season
        if noise * (1 + SEASON_EVIDENCE * np.sqrt(2 / (length - 1))) < means.var(ddof=1):
            share_kept = 1 - noise / means.var(ddof=1)
            self.by_length[length] = share_kept * (means - means.mean())
            self.n_parameters += share_kept * (length - 1)
