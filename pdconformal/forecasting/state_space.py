"""statsmodels' models of one series: fit once, then forecast from every origin.

A fit's parameters are held fixed while its filter runs over the series. The state after a period
has seen nothing later, and carrying it forward gives the forecasts from there.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.tsa.exponential_smoothing.ets import ETSModel
from statsmodels.tsa.statespace import kalman_filter
from statsmodels.tsa.statespace.mlemodel import MLEModel

from pdconformal.core.rows import Array
from pdconformal.errors import ConformalError
from pdconformal.models.spec import Statsmodels, keywords

_STATES_ONLY = kalman_filter.MEMORY_CONSERVE & ~kalman_filter.MEMORY_NO_PREDICTED_MEAN


@dataclass(frozen=True)
class SeriesFit:
    """A model that was fitted to the start of a series."""

    name: str
    coefficients: pd.Series
    #: Takes the series, perhaps longer, and a frame of regressors that runs on to the last period
    #: to forecast. Gives the forecasts by origin and step.
    forecasts: Callable[[Array, pd.DataFrame], Array]
    n_parameters: float
    error_size: Callable[[Array], Array]  # what the errors of some forecasts are in proportion to


class StateSpace:
    """`ETSModel`, `ARIMA`, `SARIMAX` or another state-space class, with the user's settings."""

    def __init__(self, spec: Statsmodels, season_length: int | None = None) -> None:
        self.spec, self.name, self.settings = spec, spec.model.__name__, dict(spec.kwargs)
        self.is_ets = issubclass(spec.model, ETSModel)
        if not (self.is_ets or issubclass(spec.model, MLEModel)):
            raise ConformalError(
                f"{self.name} has no filter to run over the past. Use ETSModel, ARIMA or SARIMAX, "
                'or model="ets".'
            )
        if self.settings.get("simple_differencing"):
            raise ConformalError("simple_differencing=True forecasts the changes. Leave it out.")
        if self.is_ets and self.settings.get("seasonal"):
            self.settings.setdefault("seasonal_periods", season_length)
        self.takes_regressors = "exog" in keywords(spec.model, "__init__")

    def periods_needed(self, n_regressors: int) -> int:
        """For the first fit: two seasons, and a few more than differences and parameters use."""
        try:
            model = self._build(np.linspace(1, 2, 10_000))
        except Exception as error:
            raise ConformalError(
                f"{self.spec!r} cannot be built for one series. {error}"
            ) from error
        used = getattr(model, "loglikelihood_burn", 0) + len(model.param_names) + n_regressors
        return max(used + 8, 2 * getattr(model, "seasonal_periods", 0))

    def wait(self, n: int) -> float:
        """The periods until the next fit. All the fits then cost about four times the last."""
        return n / 3

    def fit(self, y: Array, X: pd.DataFrame) -> SeriesFit:
        # A regressor that has not varied yet cannot be told from the series' level.
        varying = X.columns[X[~np.isnan(y)].nunique() > 1]
        model = self._build(y, X[varying])
        quiet = {"disp": False} if "disp" in keywords(self.spec.model, "fit") else {}
        parameters = np.asarray(model.fit(**quiet | self.spec.fit_kwargs | {"return_params": True}))

        def forecasts(y: Array, X: pd.DataFrame) -> Array:
            horizon = len(X) - len(y)
            if self.is_ets:
                return _by_smoothing(model, self._build(y), parameters, horizon)
            longer = self._build(np.append(y, np.full(horizon, np.nan)), X[varying])
            return _by_kalman_filter(longer, parameters, horizon)

        coefficients = pd.Series(parameters, model.param_names)
        is_relative = self.settings.get("error", "").startswith("mul")
        size = np.abs if is_relative else np.ones_like
        return SeriesFit(self.name, coefficients, forecasts, len(parameters), size)

    def _build(self, y: Array, X: pd.DataFrame | None = None) -> Any:
        if self.is_ets and np.isnan(y).any():
            raise ConformalError(
                'ETSModel cannot skip a period that has no response. Use model="ets", or ARIMA.'
            )
        regressors = {} if X is None or X.empty else {"exog": X}
        return self.spec.model(y, **regressors, **copy.deepcopy(self.settings))


def _by_smoothing(fitted: ETSModel, longer: ETSModel, parameters: Array, horizon: int) -> Array:
    """The level, the trend carried forward, and the latest value of the season to forecast."""
    for name in ("initial_level", "initial_trend", "initial_seasonal"):
        setattr(longer, name, getattr(fitted, name))  # the longer model's have seen later periods
    states = longer.smooth(parameters, return_raw=True)[1]
    steps = np.arange(1, horizon + 1)
    pred = np.repeat(states[:, :1], horizon, axis=1)
    if longer.has_trend:
        damping = dict(zip(longer.param_names, parameters, strict=True)).get("damping_trend", 1)
        trend, times = states[:, 1:2], np.cumsum(damping**steps)
        pred = pred * trend**times if longer.trend == "mul" else pred + trend * times
    if longer.has_seasonal:
        latest = np.arange(len(states))[:, None] - (-steps) % longer.seasonal_periods
        season = np.where(latest >= 0, states[latest, -1], np.nan)
        pred = pred * season if longer.seasonal == "mul" else pred + season
    return pred


def _by_kalman_filter(model: MLEModel, parameters: Array, horizon: int) -> Array:
    """The model's series ends in `horizon` missing values."""
    found = model.filter(parameters, return_ssm=True, conserve_memory=_STATES_ONLY)
    periods = np.arange(1, model.nobs - horizon + 1)  # that are forecast, from each origin

    def at_periods(matrix: Array) -> Array:
        return matrix.take(periods, axis=-1, mode="clip")  # a fixed one is stored once

    states, pred = at_periods(found.predicted_state), np.empty((len(periods), horizon))
    for step in range(horizon):
        pred[:, step] = (at_periods(found.design[0]) * states).sum(axis=0)
        pred[:, step] += at_periods(found.obs_intercept[0])
        states = found.transition[:, :, 0] @ states + at_periods(found.state_intercept)
        periods += 1
    pred[: max(model.loglikelihood_burn - 1, 0)] = np.nan  # differencing has yet to fill the state
    return pred
