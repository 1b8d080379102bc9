"""The front door: `df.conformal`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any, TypeVar

import pandas as pd

from pdconformal import studies
from pdconformal.core.runner import FitRunner, one_bar
from pdconformal.fitting.given import GivenColumns
from pdconformal.fitting.options import Options
from pdconformal.forecasting.forecaster import Timing, forecast
from pdconformal.formula import caller_namespace
from pdconformal.methods import CVPlus, Full, JaB, JackknifePlus, Split
from pdconformal.methods.base import Method
from pdconformal.results.coverage import coverage_of_frame
from pdconformal.results.fit import Fit
from pdconformal.results.fitted_formula import FittedFormula
from pdconformal.results.forecast import Forecast, forecast_frame
from pdconformal.results.frame import IntervalFrame
from pdconformal.results.keywords import with_keyword_hints
from pdconformal.results.set_frame import SetFrame

if TYPE_CHECKING:
    from pdconformal.explorer.widget import Explorer

F = TypeVar("F", bound=Callable[..., Any])

_NEW_DATA = """new_data : DataFrame or dict, optional
    The rows to predict. The default is the frame's own rows, each held out."""

_SPLITS = """repeats : int, optional
    The number of random splits: 20 by default, or 1 with `test`.
test : DataFrame, optional
    Train on the whole frame and test on these rows, in place of splitting.
test_size : float or int, default 0.25
    The share, or the number, of complete rows that each split tests on."""

_OPTIONS = """alpha : float or list of float, default 0.1
    The miscoverage: 0.1 asks for 90% intervals. A list gives long form.
model : optional
    A scikit-learn regressor or Pipeline, a statsmodels class, or a `Statsmodels`. It is
    copied, never changed. The default is least squares. A classifier gives label sets, in a
    `SetFrame`. So does a response of text, categories or booleans, by logistic regression.
score : {"absolute", "signed", "scaled", "quantile"}, Scaled or Quantile
    "scaled" and "quantile" let the width follow the spread of the data. For classes it is
    "probability", the default, or "cumulative".
side : {"both", "upper", "lower"}
    "upper" and "lower" give a one-sided bound.
by : column name or list of names, optional
    Fit one model, and calibrate it within each group. The response's own name covers each class.
cluster : column name, optional
    Rows that share its value, such as one patient's, are held out together, and the guarantee
    is for a row of a new cluster. New rows need not have the column.
shift : column name or function of a frame, optional
    The likelihood ratio of new rows to training rows, under covariate shift.
sample_weight : column name, optional
    Weights for fitting the model.
missing : {"auto", "impute", "drop"}, default "auto"
    What happens to a row that lacks a predictor. "impute" gives a number the median and a
    was-missing column, and a category a level of its own. "drop" leaves the row out, with NaN
    bounds. "auto" passes gaps to a model that takes them; otherwise it drops the rows, with a
    warning past a fifth of them and an error past half.
clip : (low, high), optional
    Limits of the response; either may be None. The default is the model's support.
random_state : int or None, default 0
    Seeds every split, fold and resample, and each unseeded estimator.
n_jobs : int, optional
    Workers for the refits, as in joblib. The numbers do not depend on it.
progress : bool, optional
    Force the progress bar on or off. By default it appears after two seconds."""


def _documented(function: F) -> F:
    """Write the shared options into a docstring, so that Shift-Tab shows them all."""
    text = inspect.cleandoc(function.__doc__ or "").replace("{splits}", _SPLITS)
    function.__doc__ = text.replace("{new_data}", _NEW_DATA).replace("{options}", _OPTIONS)
    return with_keyword_hints(function)


@pd.api.extensions.register_dataframe_accessor("conformal")
class ConformalAccessor:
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

    @_documented
    def fit(
        self,
        formula: str,
        *,
        method: Method | str = "auto",
        alpha: float | Sequence[float] = 0.1,
        model: Any = None,
        score: Any = "absolute",
        side: str = "both",
        by: Hashable | list[Hashable] | None = None,
        cluster: Hashable | None = None,
        shift: Hashable | Callable[[pd.DataFrame], Any] | None = None,
        sample_weight: Hashable | None = None,
        missing: str = "auto",
        clip: tuple[float | None, float | None] | None = None,
        random_state: int | None = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> Fit:
        """Fit once, then predict any rows at any alpha.

        Parameters
        ----------
        formula : str
            As in R: ``"y ~ x1 + log(x2) + g"``.
        method : method or str, default "auto"
            Settings such as ``pc.CVPlus(folds=5)``, or a name such as ``"cv_plus"``. "auto"
            chooses from the model and the number of rows, and says why.
        {options}

        Returns
        -------
        Fit

        Examples
        --------
        >>> import pdconformal as pc
        >>> fit = pc.datasets.load("penguins").conformal.fit("body_mass_g ~ flipper_length_mm")
        >>> fit.method
        Full(grid=50)
        """
        options = Options.of(**_without(locals(), "self", "formula"))
        return Fit(FittedFormula.of(self._frame, formula, options, caller_namespace()))

    @_documented
    def split(
        self,
        formula: str,
        *,
        calibration: Any = 0.5,
        prefit: bool = False,
        delta: float | None = None,
        alpha: float | Sequence[float] = 0.1,
        new_data: pd.DataFrame | dict[Any, Any] | None = None,
        model: Any = None,
        score: Any = "absolute",
        side: str = "both",
        by: Hashable | list[Hashable] | None = None,
        cluster: Hashable | None = None,
        shift: Hashable | Callable[[pd.DataFrame], Any] | None = None,
        sample_weight: Hashable | None = None,
        missing: str = "auto",
        clip: tuple[float | None, float | None] | None = None,
        random_state: int | None = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> IntervalFrame | SetFrame:
        """Split conformal intervals: one fit, and coverage of at least 1 - alpha.

        Parameters
        ----------
        formula : str
            As in R: ``"y ~ x1 + log(x2) + g"``.
        calibration : float or boolean mask, default 0.5
            The share of rows that calibrate, or True for each row that does.
        prefit : bool, default False
            The model was fitted to other rows, so every row calibrates.
        delta : float, optional
            With probability 1 - delta, cover at least 1 - alpha given the data.
        {new_data}
        {options}

        Returns
        -------
        IntervalFrame or SetFrame

        Examples
        --------
        >>> import pdconformal as pc
        >>> penguins = pc.datasets.load("penguins")
        >>> r = penguins.conformal.split("body_mass_g ~ flipper_length_mm")
        >>> round(r.summary()["guarantee"].item(), 2)
        0.9
        """
        return self._run(Split(calibration, prefit, delta), locals())

    @_documented
    def full(
        self,
        formula: str,
        *,
        grid: Any = 50,
        alpha: float | Sequence[float] = 0.1,
        new_data: pd.DataFrame | dict[Any, Any] | None = None,
        model: Any = None,
        score: Any = "absolute",
        side: str = "both",
        by: Hashable | list[Hashable] | None = None,
        cluster: Hashable | None = None,
        shift: Hashable | Callable[[pd.DataFrame], Any] | None = None,
        sample_weight: Hashable | None = None,
        missing: str = "auto",
        clip: tuple[float | None, float | None] | None = None,
        random_state: int | None = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> IntervalFrame | SetFrame:
        """Full conformal intervals: no splitting, and exact for least squares, the lasso and more.

        Parameters
        ----------
        formula : str
            As in R: ``"y ~ x1 + log(x2) + g"``.
        grid : int or array, default 50
            The responses at which a model with no closed form is refitted, for each row.
        {new_data}
        {options}

        Returns
        -------
        IntervalFrame or SetFrame

        Examples
        --------
        >>> import pdconformal as pc
        >>> penguins = pc.datasets.load("penguins")
        >>> r = penguins.conformal.full("body_mass_g ~ flipper_length_mm")
        >>> round(r.summary()["guarantee"].item(), 2)
        0.9
        """
        return self._run(Full(grid), locals())

    @_documented
    def jackknife_plus(
        self,
        formula: str,
        *,
        alpha: float | Sequence[float] = 0.1,
        new_data: pd.DataFrame | dict[Any, Any] | None = None,
        model: Any = None,
        score: Any = "absolute",
        side: str = "both",
        by: Hashable | list[Hashable] | None = None,
        cluster: Hashable | None = None,
        shift: Hashable | Callable[[pd.DataFrame], Any] | None = None,
        sample_weight: Hashable | None = None,
        missing: str = "auto",
        clip: tuple[float | None, float | None] | None = None,
        random_state: int | None = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> IntervalFrame | SetFrame:
        """Jackknife+ intervals: at least 1 - 2 alpha coverage, and usually about 1 - alpha.

        Parameters
        ----------
        formula : str
            As in R: ``"y ~ x1 + log(x2) + g"``.
        {new_data}
        {options}

        Returns
        -------
        IntervalFrame or SetFrame

        Examples
        --------
        >>> import pdconformal as pc
        >>> penguins = pc.datasets.load("penguins")
        >>> r = penguins.conformal.jackknife_plus("body_mass_g ~ flipper_length_mm")
        >>> round(r.summary()["guarantee"].item(), 2)
        0.8
        """
        return self._run(JackknifePlus(), locals())

    @_documented
    def cv_plus(
        self,
        formula: str,
        *,
        folds: Any = 10,
        alpha: float | Sequence[float] = 0.1,
        new_data: pd.DataFrame | dict[Any, Any] | None = None,
        model: Any = None,
        score: Any = "absolute",
        side: str = "both",
        by: Hashable | list[Hashable] | None = None,
        cluster: Hashable | None = None,
        shift: Hashable | Callable[[pd.DataFrame], Any] | None = None,
        sample_weight: Hashable | None = None,
        missing: str = "auto",
        clip: tuple[float | None, float | None] | None = None,
        random_state: int | None = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> IntervalFrame | SetFrame:
        """CV+ intervals: jackknife+ with a fit for each fold instead of each row.

        Parameters
        ----------
        formula : str
            As in R: ``"y ~ x1 + log(x2) + g"``.
        folds : int, labels, column name or scikit-learn splitter, default 10
            A count deals the rows at random.
        {new_data}
        {options}

        Returns
        -------
        IntervalFrame or SetFrame

        Examples
        --------
        >>> import pdconformal as pc
        >>> penguins = pc.datasets.load("penguins")
        >>> r = penguins.conformal.cv_plus("body_mass_g ~ flipper_length_mm", folds=5)
        >>> round(r.summary()["guarantee"].item(), 2)
        0.78
        """
        return self._run(CVPlus(folds), locals())

    @_documented
    def jab(
        self,
        formula: str,
        *,
        resamples: Any = 200,
        aggregate: str = "mean",
        alpha: float | Sequence[float] = 0.1,
        new_data: pd.DataFrame | dict[Any, Any] | None = None,
        model: Any = None,
        score: Any = "absolute",
        side: str = "both",
        by: Hashable | list[Hashable] | None = None,
        cluster: Hashable | None = None,
        shift: Hashable | Callable[[pd.DataFrame], Any] | None = None,
        sample_weight: Hashable | None = None,
        missing: str = "auto",
        clip: tuple[float | None, float | None] | None = None,
        random_state: int | None = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> IntervalFrame | SetFrame:
        """Jackknife+-after-bootstrap intervals. A forest is trained only once.

        Parameters
        ----------
        formula : str
            As in R: ``"y ~ x1 + log(x2) + g"``.
        resamples : int or list of arrays of row positions, default 200
            The expected number of resamples. A forest uses its ``n_estimators`` instead.
        aggregate : {"mean", "median", "pooled"}, default "mean"
            How to combine the fits that omit a row.
        {new_data}
        {options}

        Returns
        -------
        IntervalFrame or SetFrame

        Examples
        --------
        >>> import pdconformal as pc
        >>> penguins = pc.datasets.load("penguins")
        >>> r = penguins.conformal.jab("body_mass_g ~ flipper_length_mm")
        >>> round(r.summary()["guarantee"].item(), 2)
        0.8
        """
        return self._run(JaB(resamples, aggregate), locals())

    @_documented
    def forecast(
        self,
        formula: str,
        *,
        time: Hashable | None = None,
        horizon: int = 1,
        series: Hashable | list[Hashable] | None = None,
        new_data: Any = None,
        alpha: float | Sequence[float] = 0.1,
        model: Any = None,
        side: str = "both",
        window: int | None = None,
        start: int | None = None,
        refit: int | None = None,
        missing: str = "auto",
        clip: tuple[float | None, float | None] | None = None,
        random_state: int | None = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> Forecast:
        """Forecast a time series, with intervals that learn from their own past misses.

        The model is fitted at each past origin to what was known then, and each step ahead is
        calibrated on its own errors. In the long run at most a share `alpha` of the intervals
        miss, whatever the data. Nothing is promised for any one forecast.

        Parameters
        ----------
        formula : str
            It may also use ``lag(expression, k)``, ``trend()`` and ``season(period=None)``.
            Beyond one step, lags of the response take the model's own forecasts.
        time : column name, optional
            Dates, periods or integers, in any order. The default is a DatetimeIndex or
            PeriodIndex. Lags count periods, so an absent period is a gap.
        horizon : int, default 1
            How many periods to forecast, after each series' last response.
        series : column name or list of names, optional
            One model is fitted to all the series. Lags and calibration stay within each.
        new_data : DataFrame or dict, optional
            Future values of the other predictors, matched by time and series.
        alpha : float or list of float, default 0.1
            The miscoverage: 0.1 asks for 90% intervals. A list gives long form.
        model : optional
            Any model that `fit` takes. The default is least squares.
        side : {"both", "upper", "lower"}
            "upper" and "lower" give a one-sided bound.
        window : int, optional
            Train on only the last so many periods.
        start : int, optional
            The periods known at the first origin. The default is the fewest that give twice as
            many rows as coefficients, and at least ten more; for a flexible model, 30 or more.
        refit : int, optional
            Fit again every so many periods, and at the end. The default is 1 for least squares,
            and enough for about 50 fits otherwise.
        missing : {"auto", "impute", "drop"}, default "auto"
            As in `fit`, for the other predictors. A row that lacks a lag of the response is
            never trained on.
        clip : (low, high), optional
            Limits of the bounds; either may be None. The default is the model's support.
        random_state : int or None, default 0
            Seeds an unseeded estimator.
        n_jobs : int, optional
            Workers for the refits, as in joblib. The numbers do not depend on it.
        progress : bool, optional
            Force the progress bar on or off. By default it appears after two seconds.

        Returns
        -------
        Forecast

        Examples
        --------
        >>> import pdconformal as pc
        >>> equipment = pc.datasets.load("equipment")
        >>> formula = "log(turnover) ~ lag(log(turnover), 1:3) + season()"
        >>> f = equipment.conformal.forecast(formula, time="month", horizon=12)
        >>> str(f["month"].iloc[-1].date())
        '2017-05-01'
        """
        timing = Timing(horizon, window, start, refit)
        options = Options.of(
            alpha=alpha,
            model=model,
            side=side,
            missing=missing,
            clip=clip,
            random_state=random_state,
            n_jobs=n_jobs,
            progress=progress,
        )
        layout = {"time": time, "series": series, "new_data": new_data}
        made = forecast(self._frame, formula, caller_namespace(), options, timing, **layout)
        return forecast_frame(made, options.alphas.listed)

    @_documented
    def calibrate(
        self,
        response: Hashable,
        *,
        pred: Hashable | None = None,
        scale: Hashable | None = None,
        lower: Hashable | None = None,
        upper: Hashable | None = None,
        alpha: float | Sequence[float] = 0.1,
        new_data: pd.DataFrame | dict[Any, Any] | None = None,
        side: str = "both",
        by: Hashable | list[Hashable] | None = None,
        cluster: Hashable | None = None,
        shift: Hashable | Callable[[pd.DataFrame], Any] | None = None,
        clip: tuple[float | None, float | None] | None = None,
        delta: float | None = None,
    ) -> IntervalFrame:
        """Split conformal intervals around predictions that were made elsewhere, by any tool.

        Every row calibrates, so whatever made the predictions must not have seen these rows.

        Parameters
        ----------
        response : column name
            Or an expression such as ``"log(price)"``, if the predictions are on that scale.
        pred : column name
            The predictions. With `lower` and `upper`, the default is their midpoint.
        scale : column name, optional
            The expected size of each row's error, for the scaled score.
        lower, upper : column names, optional
            Predicted quantiles, for the quantile score.
        {new_data}
        alpha, side, by, cluster, shift, clip, delta
            As for `split`.

        Returns
        -------
        IntervalFrame

        Examples
        --------
        >>> import pdconformal as pc
        >>> engel = pc.datasets.load("engel").assign(p=lambda d: 150 + d["income"] / 2)
        >>> r = engel.conformal.calibrate("foodexp", pred="p", new_data={"p": [400, 800]})
        >>> r["pred"].tolist(), round(r.summary()["guarantee"].item(), 2)
        ([400.0, 800.0], 0.9)
        """
        given = GivenColumns(pred, scale, lower, upper)
        formula, model, score = given.as_call(self._frame, response, side)
        arguments = _without(locals(), "response", "given", *given._fields)
        return self._run(Split(prefit=True, delta=delta), arguments | {"missing": "drop"})

    @_documented
    def compare(
        self,
        formula: str | Sequence[str] | Mapping[Any, str],
        *,
        methods: Any = None,
        models: Any = None,
        scores: Any = None,
        repeats: int | None = None,
        test: pd.DataFrame | None = None,
        test_size: float | int | None = None,
        alpha: float | Sequence[float] = 0.1,
        model: Any = None,
        score: Any = "absolute",
        side: str = "both",
        by: Hashable | list[Hashable] | None = None,
        cluster: Hashable | None = None,
        shift: Hashable | Callable[[pd.DataFrame], Any] | None = None,
        sample_weight: Hashable | None = None,
        missing: str = "auto",
        clip: tuple[float | None, float | None] | None = None,
        random_state: int | None = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> studies.Study:
        """Coverage, width and cost of several formulas, methods and models, on the same rows.

        Parameters
        ----------
        formula : str, list or dict
            As in R: ``"y ~ x1 + log(x2) + g"``. Several must have the same response, though some
            may take its log. A row that one of them cannot use is left out for all.
        methods : list or dict, optional
            Names such as ``"split"``, or settings such as ``pc.CVPlus(folds=5)``. A dict gives
            them your own labels. The default is the five main methods for least squares, and
            split and CV+ for other models and adaptive scores.
        models, scores : list or dict, optional
            Several models or scores, each run with every formula and method. `model` and `score`
            take a list or a dict too.
        {splits}
        {options}

        Returns
        -------
        Study
            A DataFrame with one row for each repeat, candidate and alpha, and with ``.plot()`` and
            ``.summary()``, which gives paired differences from the best.

        Examples
        --------
        >>> import pdconformal as pc
        >>> study = pc.datasets.load("engel").conformal.compare("foodexp ~ income", repeats=3)
        >>> study.summary()["method"].tolist()
        ['split', 'full', 'jackknife_plus', 'cv_plus', 'jab']
        """
        return studies.compare(self._frame, **_without(locals(), "self"))

    @_documented
    def choose_folds(
        self,
        formula: str,
        *,
        folds: Sequence[int | str] | None = None,
        repeats: int | None = None,
        test: pd.DataFrame | None = None,
        test_size: float | int | None = None,
        alpha: float | Sequence[float] = 0.1,
        model: Any = None,
        score: Any = "absolute",
        side: str = "both",
        by: Hashable | list[Hashable] | None = None,
        cluster: Hashable | None = None,
        shift: Hashable | Callable[[pd.DataFrame], Any] | None = None,
        sample_weight: Hashable | None = None,
        missing: str = "auto",
        clip: tuple[float | None, float | None] | None = None,
        random_state: int | None = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> studies.Study:
        """Width, coverage, guarantee and cost of CV+ against its number of folds.

        Parameters
        ----------
        formula : str
            As in R: ``"y ~ x1 + log(x2) + g"``.
        folds : list of int, default [2, 5, 10, 20]
            The numbers of folds to try. ``"n"`` is one for each row, which is jackknife+.
        {splits}
        {options}

        Returns
        -------
        Study
            As from `compare`, with a `folds` column.

        Examples
        --------
        >>> import pdconformal as pc
        >>> study = pc.datasets.load("engel").conformal.choose_folds("foodexp ~ income", repeats=3)
        >>> study.summary()["n_fits"].tolist()
        [3.0, 6.0, 11.0, 21.0]
        """
        return studies.choose_folds(self._frame, **_without(locals(), "self"))

    @with_keyword_hints
    def explore(
        self,
        formula: str,
        *,
        method: Method | str | None = None,
        alpha: float = 0.1,
        model: Any = None,
        score: Any = "absolute",
        test_size: float = 0.25,
        side: str = "both",
        by: Hashable | list[Hashable] | None = None,
        cluster: Hashable | None = None,
        shift: Hashable | Callable[[pd.DataFrame], Any] | None = None,
        sample_weight: Hashable | None = None,
        missing: str = "auto",
        clip: tuple[float | None, float | None] | None = None,
        random_state: int | None = 0,
        n_jobs: int | None = None,
    ) -> Explorer:
        """Live controls for alpha, the method, the model, the score and the formula.

        Parameters
        ----------
        formula, method, alpha, model, score
            Where the controls start. Your own model or score joins the menu. The default method
            is jackknife+ if that needs no refits, and otherwise one that is quick for the model.
        test_size : float, default 0.25
            The share of rows on which a second fit, made without them, is tested.
        side, by, cluster, shift, sample_weight, missing, clip, random_state, n_jobs
            As for `fit`. They apply to every view.

        Returns
        -------
        Explorer
            An ipywidgets widget. `.result` is the frame on view, and `.code` reproduces it.

        Examples
        --------
        >>> import pdconformal as pc
        >>> engel = pc.datasets.load("engel")
        >>> explorer = engel.conformal.explore("foodexp ~ income")
        >>> explorer.alpha.value = 0.2
        >>> print(explorer.code)
        engel.conformal.jackknife_plus("foodexp ~ income", alpha=0.2)
        """
        arguments = _without(locals(), "self")
        from pdconformal.explorer.views import explore  # ipywidgets is slow to import

        return explore(self._frame, namespace=caller_namespace(), **arguments)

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

    def _run(self, method: Method, arguments: dict[str, Any]) -> Any:
        """A named call is `fit` and then `predict`."""
        formula, new_data = arguments["formula"], arguments["new_data"]
        shared = _without(
            arguments, "self", "formula", "new_data", *(f.name for f in fields(method))
        )
        options = Options.of(method=method, **shared)
        with FitRunner(progress=options.progress).call() as call, one_bar(call.progress):
            fitted = FittedFormula.of(
                self._frame, formula, options, caller_namespace(), own_rows_next=new_data is None
            )
            return Fit(fitted).predict(new_data)


def _without(arguments: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if name not in names}
