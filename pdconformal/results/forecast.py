"""`Forecast`: the next periods with their intervals, and the backtest behind them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array
from pdconformal.display import forecast as display
from pdconformal.display import markup
from pdconformal.display.diagnostics import SummaryTable
from pdconformal.display.report import Claim, Report
from pdconformal.display.spec import Spec
from pdconformal.display.table import CaptionedFrame
from pdconformal.errors import ConformalError, counted, listing, suggestion
from pdconformal.forecasting.calibration import by_target
from pdconformal.forecasting.forecaster import Forecasts
from pdconformal.forecasting.panel import as_list
from pdconformal.forecasting.totals import totals
from pdconformal.results import coverage
from pdconformal.results.reports import KINDS

_KINDS = KINDS | {"both": "forecast intervals"}


class Forecast(CaptionedFrame):
    """One row for each series and step: the series, the time, `horizon`, `pred` and the bounds.

    It is a real DataFrame, and frames derived from it are plain ones. It shows as the history,
    the fan of intervals and the running coverage. ``.plot(series=None, horizon=1, history=None)``
    gives that picture as an Altair chart: of the chosen series, with the backtest of that step,
    over the last `history` periods.

    Examples
    --------
    >>> import pdconformal as pc
    >>> equipment = pc.datasets.load("equipment")
    >>> f = equipment.conformal.forecast("turnover ~ lag(turnover, 12)", time="month", horizon=3)
    >>> list(f.columns)
    ['month', 'horizon', 'pred', 'lower', 'upper', 'width']
    """

    def total(self, steps: Any = None) -> pd.DataFrame:
        """An interval for each series' sum over some steps, such as next year's sales.

        It is calibrated on its own backtest, and has the same long-run guarantee as a step. It is
        usually narrower than the sum of the bounds, since errors partly cancel.

        Parameters
        ----------
        steps : int or list of int, optional
            3 is the first three steps, and [4, 5, 6] is those. The default is all.

        Returns
        -------
        DataFrame
            The series, the `first` and `last` period of the sum, `pred`, `lower`, `upper` and
            `width`; then `n_scored` and `coverage`, from the backtest of such sums.

        Examples
        --------
        >>> import pdconformal as pc
        >>> equipment = pc.datasets.load("equipment")
        >>> f = equipment.conformal.forecast("turnover", time="month", horizon=12)
        >>> bool(f.total()["width"].item() < f["width"].sum())
        True
        """
        made, horizon = self._made, self._made.fits.timing.horizon
        steps = horizon if steps is None else steps
        wanted = (
            list(range(1, min(steps, horizon + 1) + 1)) if _is_count(steps) else as_list(steps, ())
        )
        if not wanted or not all(_is_count(step) and step <= horizon for step in wanted):
            raise ConformalError(
                f"steps={steps!r} must be a whole number from 1 to {horizon}, or a list of them."
            )
        return total(made, np.unique(wanted), self._facts["long"])

    def coefficients(self) -> pd.DataFrame:
        """The estimates of the last fit.

        A regression on several series gives those for a series of typical size. It leaves out
        terms that are constant within each series, since each has its own level. There are no
        standard errors, as the usual ones need independent errors.

        Returns
        -------
        DataFrame
            `estimate`, by term. If each series has a model of its own, the index starts with the
            series, and the column `model` names it.

        Examples
        --------
        >>> import pdconformal as pc
        >>> equipment = pc.datasets.load("equipment")
        >>> f = equipment.conformal.forecast("turnover ~ lag(turnover, 12)", time="month")
        >>> f.coefficients().index.tolist()
        ['Intercept', 'lag(turnover, 12)']
        """
        fits = self._made.fits
        if fits.coefficients is None:
            raise ConformalError(f"{fits.model} has no coefficients to show.")
        table = pd.DataFrame({"estimate": fits.coefficients})
        if not fits.chosen:
            return table
        series, terms = (table.index.get_level_values(level) for level in (0, 1))
        keys = _keys(self._made, series.to_numpy())
        index = pd.Index(terms, name="term")
        if keys:
            index = pd.MultiIndex.from_arrays([*keys.values(), terms], names=[*keys, "term"])
        return table.set_axis(index).assign(model=series.map(fits.chosen))

    def backtest(self) -> pd.DataFrame:
        """Every past forecast that had an interval, as it could have been made at its origin.

        Returns
        -------
        DataFrame
            The series, `origin` (the last period that was known), the time, `horizon`, the
            response, `pred`, `lower`, `upper`, `width` and `covered`. Periods with no response
            are left out. Other predictors have their realised values.

        Examples
        --------
        >>> import pdconformal as pc
        >>> equipment = pc.datasets.load("equipment")
        >>> f = equipment.conformal.forecast("turnover ~ lag(turnover, 12)", time="month")
        >>> list(f.backtest().columns)[:5]
        ['origin', 'month', 'horizon', 'turnover', 'pred']
        """
        return backtest(self._made, self._facts["long"])

    def coverage(self, by: Any = "horizon") -> pd.DataFrame:
        """The share of the backtest's intervals that covered the response.

        Parameters
        ----------
        by : column name, list of names, or None, default "horizon"
            Columns of `backtest`. The time is cut into five spans. None gives the overall share.

        Returns
        -------
        DataFrame
            As from `IntervalFrame.coverage`. Its limits treat the forecasts as independent,
            which those of several steps are not. A step that is untested has `n` of 0.

        Examples
        --------
        >>> import pdconformal as pc
        >>> equipment = pc.datasets.load("equipment")
        >>> formula = "turnover ~ lag(turnover, 12)"
        >>> f = equipment.conformal.forecast(formula, time="month", horizon=2)
        >>> f.coverage()["coverage"].round(1).tolist()
        [0.9, 0.9]
        """
        made, past = self._made, self.backtest()
        if not len(past):
            raise ConformalError(
                "The backtest is empty: the series is only just long enough for its first interval."
            )
        alpha = past["alpha"] if self._facts["long"] else np.repeat([*made.bounds], len(past))
        y = past[column_name(made.response)].to_numpy()
        named = [] if by is None else as_list(by, past.columns)
        if len(named) <= past.shape[1]:  # names, and not a value for each row
            by = named
        # Steps and series are never cut into bins, however many there are.
        dtypes = past.dtypes[["horizon", *map(column_name, made.keys)]]
        past = past.astype(dict.fromkeys(dtypes.index, "category"))
        table = coverage.coverage(past, y, np.asarray(alpha), by)
        table = table.astype({k: dtypes[k] for k in named if np.isscalar(k) and k in dtypes})
        groups = coverage.group_columns(table)
        if groups == ["horizon"]:  # a step that the backtest never reached keeps its row
            steps = range(1, made.fits.timing.horizon + 1)
            every = pd.MultiIndex.from_product([made.bounds, steps], names=["alpha", "horizon"])
            table = every.to_frame(index=False).merge(table, how="left")
            table["n"] = table["n"].fillna(0).astype(int)
        return display.BacktestCoverage.of(table, by=groups, own=False, n_calibration=None)

    def summary(self) -> pd.DataFrame:
        """What was done, how the backtest went, and what is promised, for each alpha.

        Returns
        -------
        DataFrame
            `method`, `model`, `formula`, `n` (the rows of the last fit), `n_fits`, `start`,
            `refit`, `alpha`, `target` and `guarantee`; then `n_scored`, `coverage`, `mean_width`
            and `interval_score` over the whole backtest; and `note`. The guarantee is about the
            long run, so its column is NaN and `note` gives it in words.

        Examples
        --------
        >>> import pdconformal as pc
        >>> equipment = pc.datasets.load("equipment")
        >>> f = equipment.conformal.forecast("turnover ~ lag(turnover, 12)", time="month")
        >>> f.summary()[["n", "target", "guarantee"]]
             n  target  guarantee
        0  245     0.9        NaN
        """
        made = self._made
        rows = (
            {
                "method": "forecast",
                "model": made.fits.model,
                "formula": made.formula,
                "n": made.fits.n_rows,
            }
            | {
                "n_fits": made.fits.n_fits,
                "start": made.fits.timing.start,
                "refit": made.fits.timing.refit,
            }
            | {"alpha": alpha, "target": round(1 - alpha, 15), "guarantee": np.nan}
            | backtest_figures(made, alpha)
            | {"note": " ".join([_promise(made, alpha), *_caveats(made)])}
            for alpha in made.bounds
        )
        return SummaryTable.of(pd.DataFrame(rows))

    @property
    def _made(self) -> Forecasts:
        return self._facts["made"]

    def _report(self) -> Report:
        made, timing = self._made, self._made.fits.timing
        how = f"{counted(timing.horizon, 'step')} of {made.period}"
        if len(made.keys) > 1:
            how += f" for {len(made.keys):,} series"
        models = Counter(made.fits.chosen.values())
        if len(models) > 1:
            name, count = models.most_common(1)[0]
            how += f", {count:,} of them by {name} (.coefficients() names each one's model)"
        else:
            how += f", by {made.fits.model}"
        when = "as the past grows"
        if timing.refit:
            when = "every period" if timing.refit == 1 else f"every {timing.refit:,} periods"
        if timing.window and timing.window <= made.last.max():
            when += f", to the last {timing.window:,} periods"
        how += f". It is refitted {when}."
        first, *others = made.bounds
        claims = [
            Claim(
                1 - first, f"{_backtest_words(made, first)} {_promise(made, first)}", not made.doubt
            )
        ]
        claims += [
            Claim(1 - alpha, _backtest_words(made, alpha), not made.doubt) for alpha in others
        ]
        return Report(_title(made), made.formula, how, claims, _caveats(made))

    def _chart(self, series: Any = None, horizon: int = 1, history: int | None = None) -> Any:
        made = self._made
        if not (_is_count(horizon) and horizon <= made.fits.timing.horizon):
            raise ConformalError(
                f"horizon={horizon!r} must be a whole number from 1 to {made.fits.timing.horizon}."
            )
        if not (history is None or _is_count(history)):
            raise ConformalError(
                f"history={history!r} must be a whole number of periods, 1 or more."
            )
        chosen = _series_positions(made, series, display.MOST_SERIES)
        return self._drawing(chosen, horizon, history)

    def _drawing(self, chosen: list[int], horizon: int, history: int | None) -> Spec:
        made = self._made
        names = markup.labels(made.keys.itertuples(index=False, name=None)) or [""]
        tracks = [
            display.Track(
                names[s],
                made.observed[: made.last[s] + 1, s],
                made.pred[: made.last[s] + 1, s],
                {alpha: ends[:, :, s] for alpha, ends in made.bounds.items()},
            )
            for s in chosen
        ]
        left_out = len(made.keys) - len(chosen)
        notes = [f"{left_out:,} more series: choose with .plot(series=[...])."] if left_out else []
        return display.chart(
            tracks, made.times, str(made.response), _title(made), notes, horizon, history
        )

    def _html(self) -> list[str]:
        report = self._report()
        chart = self._drawing(_series_positions(self._made, None, 3), 1, None)
        key = chart.pop("title")["subtitle"]
        picture = markup.image(chart, f"A chart of {report.title}")
        notes = markup.note(" ".join([*key, *report.notes]))
        return [report.head(), picture, display.table_html(self), notes]

    def _text(self) -> str:
        return f"{self._report().text()}\n\n{pd.DataFrame(self)!r}"


def forecast_frame(made: Forecasts, long: bool) -> Forecast:
    return Forecast.of(future(made, long), made=made, long=long)


def _is_count(value: Any) -> bool:
    return isinstance(value, int | np.integer) and int(value) >= 1


def _series_positions(made: Forecasts, series: Any, most: int) -> list[int]:
    """The positions of the series that a user names, or of the first few."""
    present = np.flatnonzero(made.last >= 0).tolist()
    if series is None:
        return present[:most]
    if made.keys.columns.empty:
        raise ConformalError("This forecast is of one series, so plot takes no series=.")
    keys = [key if len(key) > 1 else key[0] for key in made.keys.itertuples(False, None)]
    known = {keys[s]: s for s in present}
    wanted = as_list(series, known)
    if not 0 < len(wanted) <= most:
        raise ConformalError(f"series= names {len(wanted):,} series. A chart holds 1 to {most}.")
    for name in (name for name in wanted if name not in known):
        raise ConformalError(f"There is no series {name!r}. {suggestion(name, known)}")
    return [known[name] for name in wanted]


def _title(made: Forecasts) -> str:
    return f"{markup.series(markup.percent(1 - a) for a in made.bounds)} {_KINDS[made.side]}"


def _backtest_words(made: Forecasts, alpha: float) -> str:
    figures = backtest_figures(made, alpha)
    if not figures["n_scored"]:
        return "No past forecast had an interval yet."
    count = counted(figures["n_scored"], "past forecast")
    return f"The backtest covered {figures['coverage']:.1%} of {count}."


def _promise(made: Forecasts, alpha: float) -> str:
    if made.doubt:
        return f"Nothing is promised, because {made.doubt}."
    where = "for each series and step" if len(made.keys) > 1 else "at each step"
    return (
        f"Intervals widen after a miss and narrow after a hit, so in the long run at most "
        f"{markup.percent(alpha)} miss {where}, whatever the data. Nothing is promised for any "
        "one forecast, a short run of them, or a whole path."
    )


def _untested_steps(made: Forecasts) -> list[int]:
    """The steps that no past interval has tested, at the smallest alpha."""
    lower = by_target(made.bounds[min(made.bounds)][0])
    is_scored = ~np.isnan(lower) & ~np.isnan(made.observed)[:, :, None]
    return (np.flatnonzero(~is_scored.any(axis=(0, 1))) + 1).tolist()


def _caveats(made: Forecasts) -> list[str]:
    notes = []
    is_known = ~np.isnan(made.observed)
    periods = int((made.last + 1 - is_known.argmax(axis=0)).sum())
    absent = periods - int(is_known.sum())
    if absent > 0:
        notes.append(
            f"Periods that are absent or have no response ({absent:,} of {periods:,}) count as "
            "unknown, not as zero."
        )
    # The last one-step interval of each series, stretched to three times its reach.
    before = made.last - 1, np.arange(len(made.keys)), 0
    lower, upper = (
        3 * ends[before] - 2 * made.pred[before] for ends in made.unclipped[min(made.bounds)]
    )
    latest = made.observed[made.last, before[1]]
    n_wild = np.count_nonzero((latest < lower) | (latest > upper))
    if n_wild:
        where = f" in {n_wild:,} series" if len(made.keys) > 1 else ""
        notes.append(
            f"The last response is far outside its own interval{where}, and it moves the "
            "forecasts. If that period is incomplete or a mistake, leave it out."
        )
    untested = _untested_steps(made)
    if untested:
        notes.append(
            f"The backtest is too short to test steps from {untested[0]} on, so their widths are "
            "borrowed from the nearer ones."
        )
    if made.other_predictors:
        notes.append(
            f"The backtest uses the realised values of {listing(made.other_predictors)}. If their "
            "future values are guesses, the intervals do not allow for that."
        )
    return notes


# Forecasts as tables: those from the end of each series, and the backtest with its figures.


_ADDED = ("alpha", "origin", "horizon", "pred", "lower", "upper", "width", "covered")


def future(made: Forecasts, long: bool) -> pd.DataFrame:
    """The forecasts from the end of each series. `long`: with an `alpha` column."""
    series, step = np.nonzero(np.tile((made.last >= 0)[:, None], made.fits.timing.horizon))
    origin = made.last[series]
    keys = _keys(made, series) | _targets(made, origin, step)
    tables = {alpha: keys | _bounds(made, alpha, (origin, series, step)) for alpha in made.bounds}
    return _stacked(tables, long)


def backtest(made: Forecasts, long: bool) -> pd.DataFrame:
    return _stacked({alpha: _past(made, alpha) for alpha in made.bounds}, long)


def total(made: Forecasts, steps: Array, long: bool) -> pd.DataFrame:
    series = np.flatnonzero(made.last >= 0)
    origin, found, tables = made.last[series], totals(made, steps), {}
    for alpha in made.bounds:
        y, pred, lower, upper = (
            found[alpha][k][:, series] for k in ("y", "pred", "lower", "upper")
        )
        scored = pd.DataFrame((lower <= y) & (y <= upper)).mask(
            np.isnan(y + pred) | np.isnan(lower)
        )
        last = origin, np.arange(len(series))
        tables[alpha] = {
            **_keys(made, series),
            "first": made.times[origin + steps[0]].array,
            "last": made.times[origin + steps[-1]].array,
            **_interval(pred[last], lower[last], upper[last]),
            "n_scored": scored.count(),
            "coverage": scored.astype(float).mean(),
        }
    return _stacked(tables, long)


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
    return _interval(made.pred[at], *(end[at] for end in made.bounds[alpha]))


def _interval(pred: Array, lower: Array, upper: Array) -> dict[Hashable, Any]:
    return {"pred": pred, "lower": lower, "upper": upper, "width": upper - lower}


def _stacked(tables: dict[float, dict[Hashable, Any]], long: bool) -> pd.DataFrame:
    frames = [pd.DataFrame(columns) for columns in tables.values()]
    for alpha, frame in zip(tables, frames, strict=True) if long else ():
        frame.insert(frame.columns.get_loc("pred"), "alpha", alpha)
    return pd.concat(frames, ignore_index=True)
