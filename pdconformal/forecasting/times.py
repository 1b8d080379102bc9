"""Read a column of times, or say why it cannot be one."""

from __future__ import annotations

import re
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import bdtr

from pdconformal.core.rows import Array
from pdconformal.errors import ConformalError, listing
from pdconformal.formula.columns import kind_of, numbers
from pdconformal.formula.text import date_advice, has_day_for_month

if TYPE_CHECKING:
    from pdconformal.forecasting.panel import Panel


def read_times(values: pd.Series, frame: str = "df") -> pd.Index:
    """Dates, periods or whole numbers, however they were stored. `frame` names the source."""
    name = values.name
    absent = int(values.isna().sum())
    if absent:
        raise ConformalError(
            f"The time {name!r} is missing in {absent:,} of the rows. Fill it in, or drop those "
            f"rows with {frame}.dropna(subset={name!r})."
        )
    if isinstance(values.dtype, pd.CategoricalDtype):
        values = values.astype(values.cat.categories.dtype)
    kind, source = kind_of(values), f"{frame}[{name!r}]"
    if kind == "date":
        return _dates(values, source)
    if kind == "number":
        return _whole_numbers(values, source)
    if kind == "text":
        text = values.astype(str).str
        words = values[~text.contains(r"\d")].unique()
        if 0 < len(words) < values.nunique():
            fix = f"Drop the rows with {listing(words, 3)}, and then convert it."
        elif text.fullmatch(r"\s*\d+\s*").all():
            fix = f"Convert it with pd.to_numeric({source})."
        elif text.fullmatch(r"\d{4}[- ]?Q\d").all():
            fix = f'Convert it with pd.PeriodIndex({source}.str.replace(" ", ""), freq="Q").'
        else:
            fix = date_advice(source, values.unique())
        raise ConformalError(f"The time {name!r} is text ({listing(values.unique()[:3])}). {fix}")
    raise ConformalError(
        f"The time {name!r} holds {kind} values. It must hold dates, periods or whole numbers"
        + (f", such as pd.Timestamp(0) + {source}." if kind == "duration" else ".")
    )


def _dates(values: pd.Series, source: str) -> pd.Index:
    times = pd.Index(values)
    if not isinstance(times, pd.DatetimeIndex | pd.PeriodIndex):  # Arrow's, or Python objects
        times = pd.Index(values.tolist())
    if isinstance(times, pd.DatetimeIndex | pd.PeriodIndex):
        return times
    try:
        return pd.DatetimeIndex(pd.to_datetime(times))
    except (ValueError, TypeError) as error:
        raise ConformalError(
            f"The time {values.name!r} mixes time zones or kinds of date. Make them one, as with "
            f"pd.to_datetime({source}, utc=True).dt.tz_convert(zone)."
        ) from error


def _whole_numbers(values: pd.Series, source: str) -> pd.Index:
    floats = numbers(values)
    whole = np.isfinite(floats) & (floats == np.round(floats))
    if not whole.all():
        raise ConformalError(
            f"The time {values.name!r} has fractions ({listing(floats[~whole][:3])}), so its "
            f"periods are unclear. For months in decimal years, use ({source} * 12).round()."
        )
    return pd.Index(values.astype(np.int64))


def check_not_misread(times: pd.Index, name: object) -> None:
    """Refuse months, such as 01/02/2015 or Jan-13, that pandas has read as days."""
    if not isinstance(times, pd.DatetimeIndex):
        return
    found = f"The dates in {name!r} look misread ({listing(times[:3].date)}, ...)"
    if np.count_nonzero(times.year == 1) > 1:
        raise ConformalError(
            f"{found}: they have no year, as when Jan-13 is read as 13 January. Read the file "
            f'again with their format, such as parse_dates=[{name!r}], date_format="%b-%y".'
        )
    if has_day_for_month(times):
        raise ConformalError(
            f"{found}: the day and the month are swapped. Read the file again with the other "
            "value of dayfirst=, or convert it with "
            f'pd.to_datetime(df[{name!r}].dt.strftime("%Y-%d-%m")).'
        )


def check_not_coded_dates(times: pd.Index, name: object) -> None:
    """Refuse numbers such as 202312, which 202401 follows, and not 202313."""
    if times.dtype.kind != "i":
        return
    for parts, form in enumerate(["%Y%m", "%Y%m%d", "%Y%m%d%H", "%Y%m%d%H%M"], 1):
        years = times // 100**parts
        if 1800 <= years[0] <= years[-1] <= 2200:
            dates = pd.to_datetime(times.astype(str), format=form, errors="coerce")
            if (dates.strftime(form) == times.astype(str)).all():
                raise ConformalError(
                    f"The time {name!r} looks like dates written as numbers "
                    f"({listing(times[:3])}; if they are not, pass freq=1). Convert it with "
                    f"pd.to_datetime(df[{name!r}].astype(int).astype(str), format={form!r})."
                )
    for part, year, most in ("quarter", 10, 4), ("week", 100, 53):
        years, places = times // year, times % year
        if 1800 <= years[0] <= years[-1] <= 2200 and 1 <= places.min() <= places.max() <= most:
            conversion = f"df[{name!r}] // 10 * 4 + df[{name!r}] % 10"
            if part == "week":
                text = f'df[{name!r}].astype(int).astype(str) + "1"'
                conversion = f'pd.to_datetime({text}, format="%G%V%u")'
            raise ConformalError(
                f"The time {name!r} looks like years and {part}s written as numbers "
                f"({listing(times[:3])}; if they are not, pass freq=1). Convert it with "
                f"{conversion}."
            )


# Refuse times that do not fit their calendar, since their forecasts would be for wrong times.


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
