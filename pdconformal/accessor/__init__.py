"""`df.conformal`: the accessor through which users make every call."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import pandas as pd

from pdconformal.accessor.predictions import PredictionCalls
from pdconformal.accessor.shared_options import Clip, documented, shared_options
from pdconformal.accessor.studies import StudyCalls
from pdconformal.fitting.options import Options
from pdconformal.forecasting.forecaster import forecast
from pdconformal.forecasting.schedule import Timing
from pdconformal.formula import caller_namespace
from pdconformal.results.coverage import coverage_of_frame
from pdconformal.results.forecast import Forecast, forecast_frame


@pd.api.extensions.register_dataframe_accessor("conformal")
class ConformalAccessor(PredictionCalls, StudyCalls):
    """Conformal prediction intervals for a frame, as ``df.conformal``.

    Examples
    --------
    >>> import pdconformal as pc
    >>> penguins = pc.datasets.load("penguins")
    >>> penguins.conformal.jackknife_plus("body_mass_g ~ flipper_length_mm + species").shape
    (344, 13)
    """

    def __init__(self, frame: pd.DataFrame) -> None:
        self._frame = frame

    @documented
    def forecast(
        self,
        formula: str,
        *,
        time: Hashable | None = None,
        horizon: int = 1,
        series: Hashable | Iterable[Hashable] | None = None,
        freq: Any = None,
        new_data: Any = None,
        window: int | None = None,
        start: int | None = None,
        refit: int | None = None,
        alpha: float | Sequence[float] = 0.1,
        model: Any = None,
        side: str = "both",
        missing: str = "auto",
        clip: Clip = "auto",
        random_state: int | None = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> Forecast:
        """Forecast a time series, with intervals that learn from their own past misses.

        The model is fitted at past origins to what was known then, and the errors of those
        forecasts calibrate the intervals. In the long run at most a share `alpha` of them miss,
        whatever the data. Nothing is promised for any one forecast.

        Parameters
        ----------
        formula : str
            The response alone, such as "sales", has a model chosen for each series. A whole formula
            is a regression, which may also use ``lag(expression, k)``, ``trend()`` and
            ``season(period=None)``. Beyond one step, lags of the response take its own forecasts.
        time : column name, optional
            Dates, periods or integers, in any order. The default is a DatetimeIndex or
            PeriodIndex. Lags count periods, so an absent period is a gap.
        horizon : int, default 1
            How many periods to forecast, after each series' last response.
        series : column name or list of names, optional
            Each series gets its own time series model. A regression is shared by all, with each
            series at its own level and size.
        freq : str, offset or int, optional
            The periods: any pandas frequency or offset, such as "D", "MS" or a CustomBusinessDay
            with holidays, or the step of whole-number times. A time that is not on it is an error.
            By default they are guessed, and a guess that leaves many absent is an error.
        new_data : DataFrame or dict, optional
            Future values of the other predictors, matched by time and series. One that is constant
            within each series needs none.
        alpha : float or list of float, default 0.1
            The miscoverage: 0.1 asks for 90% intervals. A list gives long form.
        model : optional
            "ets"; statsmodels' ETSModel, ARIMA or SARIMAX, through `pc.Statsmodels`, for which the
            formula's terms are regressors; or, for a regression, any model that `fit` takes.
        side : {"both", "upper", "lower"}
            "upper" and "lower" give a one-sided bound.
        window : int, optional
            Train on only the last so many periods.
        start : int, optional
            The periods known at the first origin. The default is the fewest that the model needs.
        refit : int, optional
            Fit again every so many periods, and at the end. By default a time series model is
            fitted ever less often as its series grows, least squares in almost every period, and
            any other model about 50 times.
        missing : {"auto", "impute", "drop"}, default "auto"
            As in `fit`, for the other predictors. A row that lacks a lag of the response is
            never trained on.
        clip : (low, high), "auto" or None, default "auto"
            Limits of the bounds; either may be None. Under "auto", no forecast or bound is
            negative until its series has been. None is the model's support.
        random_state : int or None, default 0
            Seeds an unseeded estimator.
        n_jobs : int, optional
            Workers for the series or the refits, as in joblib. The numbers do not depend on it.
        progress : bool, optional
            Force the progress bar on or off. By default it appears after two seconds.

        Returns
        -------
        Forecast

        Examples
        --------
        >>> import pdconformal as pc
        >>> equipment = pc.datasets.load("equipment")
        >>> f = equipment.conformal.forecast("turnover", time="month", horizon=12)
        >>> str(f["month"].iloc[-1].date())
        '2017-05-01'
        """
        timing = Timing(horizon, window, start, refit)
        settings = Options.of(**shared_options(locals()))
        layout = {"time": time, "series": series, "freq": freq, "new_data": new_data}
        made = forecast(self._frame, formula, caller_namespace(), settings, timing, **layout)
        return forecast_frame(made, settings.alphas.listed)

    def coverage(
        self, response: Hashable, alpha: float | None = None, by: Any = None
    ) -> pd.DataFrame:
        """The share of responses that lie between this frame's `lower` and `upper`.

        It works on any frame with those columns: a filtered, concatenated or reloaded result, or
        another tool's. Rows that lack a response or a bound are left out. For label sets, the
        column `labels` takes the place of those two.

        Parameters
        ----------
        response : column name
        alpha : float, optional
            What the intervals were made for; it sets the target and the interval score. The default
            is the frame's `alpha` column if it has one, and otherwise 0.1. With such a column, a
            value picks its rows.
        by : column name, list of names, or one value per row, optional

        Returns
        -------
        DataFrame
            As `IntervalFrame.coverage` returns it.

        Examples
        --------
        >>> import pandas as pd, pdconformal
        >>> frame = pd.DataFrame({"y": [1, 2, 3, 9], "lower": 0, "upper": 4})
        >>> float(frame.conformal.coverage("y")["coverage"].iloc[0])
        0.75
        """
        return coverage_of_frame(self._frame, response, alpha, by)
