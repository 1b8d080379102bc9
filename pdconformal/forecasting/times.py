"""Read a column of times, or say why it cannot be one."""

from __future__ import annotations

import numpy as np
import pandas as pd

from pdconformal.errors import ConformalError, listing
from pdconformal.formula.columns import kind_of, numbers
from pdconformal.formula.text import date_advice, has_day_for_month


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
