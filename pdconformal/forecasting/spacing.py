"""Refuse times that do not fit their calendar, since their forecasts would be for wrong times."""

from __future__ import annotations

import re
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import bdtr

from pdconformal.core.rows import Array
from pdconformal.errors import ConformalError, listing

if TYPE_CHECKING:
    from pdconformal.forecasting.panel import Panel

MOST_SHARE_ABSENT = 0.2
FEW_ABSENT = 5  # periods, which any series may lack however short it is


def check_no_strays(panel: Panel, times: pd.Index, is_guess: bool) -> None:
    """Refuse a few of the distinct `times` that lie far from the rest, as a mistyped year does."""
    gaps = np.diff(times.astype(np.int64).to_numpy(float))
    if len(gaps) < 3:
        return
    # The few longest gaps may all lead to strays, so they are not the measure of a usual one.
    rising = np.sort(gaps)
    longest, n_usual = gaps.argmax(), len(gaps) - int(np.clip(len(gaps) // 10, 1, 5))
    before, after = times[: longest + 1], times[longest + 1 :]
    strays = min(before, after, key=len)
    is_most_of_span = gaps[longest] > rising[:n_usual].sum()
    if gaps[longest] > 10 * len(strays) * rising[n_usual - 1] and (is_guess or is_most_of_span):
        rows = np.flatnonzero(panel.row_times.isin(strays))
        otherwise = "" if is_most_of_span else " If it is right, give the period as freq=."
        raise ConformalError(
            f"The time {panel.rows_text(rows)} is far from the others in {panel.time!r}: there is "
            f"none between {before[-1]} and {after[0]}. Correct it, or drop the row.{otherwise}"
        )


def check_on_frequency(panel: Panel, periods: Array, freq: Any) -> None:
    """Refuse rows whose period is -1: their times are not on the given frequency."""
    if (periods < 0).any():
        raise ConformalError(
            f"The time {panel.rows_text(np.flatnonzero(periods < 0))} is not on freq={freq!r}, "
            f"whose periods start at {listing(panel.calendar.times(np.arange(1)))}. Correct or "
            "drop such rows, or give another freq=."
        )


def check_guess(panel: Panel, periods: Array, series: Array, formula: str) -> None:
    """Refuse a guessed calendar that leaves a series too many periods absent.

    That is over a fifth of them all, or most of those at one place in the cycle, such as Saturdays.
    `periods` and `series` are those of each row.
    """
    of_series = pd.Series(periods).groupby(series)
    spans = (of_series.max() - of_series.min() + 1).to_numpy()
    present = np.bincount(series)
    is_sparse = spans - present > np.maximum(MOST_SHARE_ABSENT * spans, FEW_ABSENT)
    if is_sparse.any():
        worst = int(is_sparse.argmax())
        rows = np.flatnonzero(series == worst)
        rows = rows[np.argsort(periods[rows])]
        gap = np.diff(periods[rows]).argmax()
        found = (
            f"{spans[worst] - present[worst]:,} of {spans[worst]:,} have no row. The longest gap "
            f"is from {panel.rows_text(rows[[gap]])} to {panel.rows_text(rows[[gap + 1]])}. "
            "If one of those is mistyped, correct it."
        )
    else:
        calendar = panel.calendar
        length, rest = divmod(max(calendar.cycles, default=1), calendar.step)
        if rest or length > spans.max():
            return
        places = series * length + periods % length
        counts = np.bincount(places, minlength=len(spans) * length).reshape(-1, length)
        cycles = spans[:, None] // length
        by_chance = bdtr(counts, cycles, (present / spans)[:, None]) * counts.size
        is_rare = (counts < cycles / 2) & (by_chance < 0.01)
        if not is_rare.any():
            return
        worst, place = np.argwhere(is_rare)[0]
        rows = np.flatnonzero(places == worst * length + place)
        examples = calendar.times_of(place + length * np.arange(2))
        found = f"those at one place in the cycle ({listing(examples)}, ...) seldom have a row."
        if len(rows):
            found += f" The only ones are {panel.rows_text(rows)}. If they are strays, drop them."
    where = f" for {panel.series_text(worst)}" if panel.series else ""
    raise ConformalError(
        f"The times in {panel.time!r} are not evenly spaced{where}. In periods of "
        f"{panel.calendar.description}, {found}\n" + "\n".join(_advice(panel, formula))
    )


def _advice(panel: Panel, formula: str) -> list[str]:
    """What to do about absent periods, for each thing that they may mean."""
    source, freq = f"df[{panel.time!r}]", _frequency_code(panel)
    is_dated = isinstance(panel.row_times, pd.DatetimeIndex)
    zeros = "add a row for each, as with reindex."
    if is_dated and freq:
        fill = f"lambda y: y.asfreq({freq}, fill_value=0)"
        responses = f"[{_response_columns(panel.frame, formula)!r}]"
        filled = f"{responses}.pipe({fill})"
        if panel.series:
            filled = f".groupby({panel.series!r}){responses}.apply({fill})"
        zeros = f'df = df.set_index({panel.time!r}){filled}.reset_index().merge(df, how="left")'
    lines = []
    periods = panel.calendar.periods
    if len(periods) > periods[-1] / 100:  # or else the guess is far too fine, such as seconds
        unknown = f"pass freq={freq}" if freq else "add a row with no response for each."
        lines.append(f"If nothing happened in the absent periods, fill in the zeros: {zeros}")
        lines.append(f"If their values are unknown, {unknown}")
    lines.append(
        "If they are closed times, or no periods at all, give a freq= that skips them, such as a "
        f'CustomBusinessDay or "SMS", or number the periods: '
        f'{source} = {source}.rank(method="dense")'
    )
    if is_dated:
        lines.append(
            'If there is one time a month ("M"), week ("W"), day ("D") or hour ("h"), round to '
            f'it: {source} = {source}.dt.to_period("M")'
        )
    if panel.index_names:
        lines.append(
            f"This code needs time={panel.time!r} as a column, so first: "
            f"df = df.reset_index(names={panel.index_names!r})"
        )
    return lines


def _frequency_code(panel: Panel) -> str | None:
    """The value of `freq=` that gives the guessed calendar, if pandas has one."""
    calendar = panel.calendar
    if not calendar.unit:
        return str(calendar.step)
    if calendar.unit == "period":  # opening hours
        return None
    if "/" in calendar.unit:
        weekmask = calendar.unit.removesuffix(" day").replace("/", " ")
        return f"pd.offsets.CustomBusinessDay({calendar.step}, weekmask={weekmask!r})"
    times = calendar.times_of(np.arange(12))
    dates = times.to_timestamp() if isinstance(times, pd.PeriodIndex) else times
    freq = pd.DatetimeIndex(dates, freq="infer").freqstr
    return freq and repr(freq)


def _response_columns(frame: pd.DataFrame, formula: str) -> list[Hashable]:
    """The columns that the formula's left side names."""
    left = str(formula).partition("~")[0]
    return [name for name in frame if re.search(rf"(?<!\w){re.escape(str(name))}(?!\w)", left)]
