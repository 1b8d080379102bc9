"""A forecast's chart: each series' history and fan of intervals, beside its running coverage."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array
from pdconformal.display import markup, spec, theme
from pdconformal.display.diagnostics import CoverageTable
from pdconformal.display.plot import Plot
from pdconformal.display.spec import Spec, category
from pdconformal.errors import counted

MOST_SERIES = 8
MOST_PERIODS = 2000  # drawn for each series
FAN_WIDTH, COVERAGE_WIDTH = 440, 160


@dataclass(frozen=True)
class Track:
    """One series up to its last response. Forecasts and bounds are by origin and step."""

    name: str
    observed: Array
    pred: Array
    bounds: dict[float, Array]  # for each alpha, the lower and the upper ones

    def past(self, alpha: float, step: int) -> tuple[Array, Array]:
        """The bounds that each period was given, `step` periods before it."""
        n = len(self.observed)
        lower, upper = (np.r_[[np.nan] * step, end[:, step - 1]][:n] for end in self.bounds[alpha])
        return lower, upper


class BacktestCoverage(CoverageTable):
    """Coverage by group, as `Forecast.coverage` returns it."""

    def _caption(self) -> list[str]:
        note = (
            "From the backtest. The limits treat its forecasts as independent, which they are not."
        )
        if not self["n"].all():
            note += " Steps with n = 0 are untested: the series is too short."
        return [*super()._caption(), note]

    def _chart(self) -> Spec:
        return CoverageTable._chart(self.of(self[self["n"] > 0], **self._facts))


def chart(
    tracks: list[Track],
    times: pd.Index,
    response: str,
    title: str,
    notes: list[str],
    step: int,
    history: int | None,
) -> Spec:
    """`step` is that of the backtest to draw, and `history` the periods of it."""
    horizon, alpha = tracks[0].pred.shape[1], next(iter(tracks[0].bounds))
    history = min(history or max(60, 5 * horizon), MOST_PERIODS)
    height = 220 if len(tracks) == 1 else 130
    axis = _TimeAxis(times)
    rows = [
        [_fan(track, axis, response, step, history, height), _running_coverage(track, axis, height)]
        for track in tracks
    ]
    words = (
        f"Blue: the forecasts. Grey: the {markup.percent(1 - alpha)} intervals given "
        f"{counted(step, 'step')} ahead in the past, with crosses at their misses."
    )
    lines = textwrap.wrap(" ".join([words, *notes]), 140)
    return spec.stacked(rows, own_legends=False) | {"title": {"text": title, "subtitle": lines}}


def table_html(frame: pd.DataFrame) -> str:
    """A forecast's rows, or its first and last few."""
    rows, gaps = markup.end_rows(len(frame), 12, 4, 3)
    shown = pd.DataFrame(frame).iloc[rows].copy()
    names = ["pred", "lower", "upper", "width"]
    for name, texts in zip(names, markup.interval_cells(*(shown[k] for k in names)), strict=True):
        shown[name] = texts
    size = markup.note(f"{len(frame):,} rows.") if gaps else ""
    return markup.table(shown, gaps=gaps) + size


class _TimeAxis:
    def __init__(self, times: pd.Index) -> None:
        self.times, self.is_dated = times, times.dtype.kind != "i"
        dates = times.to_timestamp() if isinstance(times, pd.PeriodIndex) else times
        self.x = dates.tz_localize(None).as_unit("ms").asi8 if self.is_dated else times.to_numpy()

    def channel(self, first: int, last: int, ticks: int) -> Spec:
        domain = spec.span(self.x[[first, last]], margin=0.01)
        if self.is_dated:
            return spec.time_axis("x", None, domain, tickCount=ticks, grid=False)
        return spec.numeric_axis("x", None, domain, tickCount=ticks, tickMinStep=1, grid=False)

    def table(self, periods: Array, **columns: object) -> pd.DataFrame:
        when = [markup.label(time) for time in self.times[periods]]
        return pd.DataFrame({"x": self.x[periods], "when": when, **columns})


def _fan(track: Track, axis: _TimeAxis, name: str, step: int, history: int, height: int) -> Spec:
    n, horizon = track.pred.shape
    first = max(n - history, int(np.isnan(track.observed).argmin()))
    periods, ahead = np.arange(first, n), np.arange(n - 1, n + horizon)
    observed = track.observed[periods]
    lower, upper = (end[periods] for end in track.past(next(iter(track.bounds)), step))
    # The fan opens from the last response.
    pred = np.r_[observed[-1], track.pred[-1]]
    fans = {
        a: [np.r_[observed[-1], end[n - 1]] for end in ends] for a, ends in track.bounds.items()
    }
    # Early intervals can be very wide, so the past ones may run off the axis.
    reach = spec.span(observed, pred, *fans.values(), margin=0.3)
    given = np.r_[lower, upper]
    past = np.clip(given[np.isfinite(given)], *reach)
    domain = spec.span(observed, pred, *fans.values(), past, margin=0.04)

    x, y = axis.channel(first, ahead[-1], 6), spec.numeric_axis("y", name, domain, tickCount=5)
    plot = Plot(x=x, y=y)
    known = axis.table(
        periods, y=observed, lower=np.clip(lower, *domain), upper=np.clip(upper, *domain)
    )
    known["value"] = markup.cells(known["y"])
    known["interval"] = markup.interval_texts(observed, lower, upper, "none")
    plot.add(known, "area", {"color": theme.GREY, "opacity": 0.2}, y="lower", y2="upper")
    points = axis.table(ahead, y=pred, value=markup.cells(pd.Series(pred)))
    titles = {"when": axis.times.name, "value": "Forecast"}
    for k, (alpha, (low, high)) in enumerate(fans.items()):
        ends = axis.table(ahead, lower=np.clip(low, *domain), upper=np.clip(high, *domain))
        plot.add(ends, "area", {"color": theme.BLUE, "opacity": 0.22}, y="lower", y2="upper")
        points[f"interval_{k}"] = markup.interval_texts(pred, low, high, "none")
        titles[f"interval_{k}"] = f"{markup.percent(1 - alpha)} interval"
    past_tips = spec.tooltip(when=axis.times.name, value=name, interval="Interval")
    size = float(np.clip(900 / (len(periods) + horizon), 2, 22))
    missed = known[(observed < lower) | (observed > upper)]
    plot.add(known, "line", {"color": theme.INK, "strokeWidth": 1.2})
    plot.add(known, "point", theme.dots(size, theme.INK), tooltip=past_tips)
    plot.add(missed, "point", theme.dots(55, theme.RED, shape=theme.CROSS), tooltip=past_tips)
    plot.add(points, "line", {"color": theme.BLUE, "strokeWidth": 1.8})
    plot.add(points[1:], "point", theme.dots(size), tooltip=spec.tooltip(**titles))
    panel = spec.layered(plot.layers, width=FAN_WIDTH, height=height)
    return panel | ({"title": {"text": track.name, "fontSize": 12}} if track.name else {})


def _running_coverage(track: Track, axis: _TimeAxis, height: int) -> Spec:
    """The share covered so far, at the nearest and the farthest step."""
    (n, horizon), y, alpha = track.pred.shape, track.observed, next(iter(track.bounds))
    names = {step: counted(step, "step") for step in (1, horizon)}
    tables, first = [], n - 1
    for step, name in names.items():
        lower, upper = track.past(alpha, step)
        periods = np.flatnonzero(~np.isnan(lower) & ~np.isnan(y))
        counts = np.arange(1, len(periods) + 1)
        share = np.cumsum(((lower <= y) & (y <= upper))[periods]) / counts
        at = spec.evenly(len(periods), 200)
        table = axis.table(periods[at], share=share[at], step=name)
        tables.append(table.assign(text=[f"{share[i]:.1%} of {counts[i]:,}" for i in at]))
        first = periods.min(initial=first)
    data = pd.concat(tables, ignore_index=True)
    lowest = min([1 - 3 * alpha, *(t["share"].iloc[-1] - 0.05 for t in tables if len(t))])
    x = axis.channel(first, n - 1, 3)
    covered = spec.share_axis("share", "Covered so far", lowest, tickCount=4)
    scale = {"domain": [*names.values()], "range": [theme.GREY, theme.PALETTE[1]]}
    colour = category("step", scale=scale, legend={"offset": 8, "symbolType": "stroke"})
    tips = spec.tooltip(when=axis.times.name, step="Ahead", text="Covered so far")
    plot = Plot(x=x, y=covered, color=colour)
    plot.add_dashed("y", 1 - alpha)
    plot.add(data, "line", {"strokeWidth": 1.5, "clip": True}, tooltip=tips)
    return spec.layered(plot.layers, width=COVERAGE_WIDTH, height=height)
