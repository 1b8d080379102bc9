"""Read a column of times, or say why it cannot be one."""

from __future__ import annotations

import numpy as np
import pandas as pd

from pdconformal.errors import ConformalError, listing
from pdconformal.formula.columns import kind_of, numbers


def read_times(values: pd.Series, frame: str = "df") -> pd.Index:
    """Dates, periods or whole numbers, however they were stored. `frame` names the source."""
    name = values.name
    if absent := int(values.isna().sum()):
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
        if text.fullmatch(r"\s*\d{1,4}\s*").all():
            fix = f"pd.to_numeric({source})."
        elif text.fullmatch(r"\d{4}[- ]?Q\d").all():
            fix = f'pd.PeriodIndex({source}.str.replace(" ", ""), freq="Q").'
        else:
            fix = f"pd.to_datetime({source}). Give format= if the day comes before the month."
        raise ConformalError(
            f"The time {name!r} is text ({listing(values.unique()[:3])}). Convert it first: "
            f"{source} = {fix}"
        )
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
    if not (whole := np.isfinite(floats) & (floats == np.round(floats))).all():
        raise ConformalError(
            f"The time {values.name!r} has fractions ({listing(floats[~whole][:3])}), so its "
            f"periods are unclear. For months in decimal years, use ({source} * 12).round()."
        )
    return pd.Index(values.astype(np.int64))


def check_not_coded_dates(times: pd.Index, name: object) -> None:
    """Refuse 202312 followed by 202401, which would be read as 88 absent periods."""
    if times.dtype.kind != "i":
        return
    for form, year in ("%Y%m", 100), ("%Y%m%d", 10_000):
        years = times // year
        if 1800 <= years[0] < years[-1] <= 2200:
            dates = pd.to_datetime(times.astype(str), format=form, errors="coerce")
            if (dates.strftime(form) == times.astype(str)).all():
                raise ConformalError(
                    f"The time {name!r} looks like dates written as numbers "
                    f"({listing(times[:3])}). Convert it with "
                    f"pd.to_datetime(df[{name!r}].astype(int).astype(str), format={form!r})."
                )
    for part, year, most in ("quarter", 10, 4), ("week", 100, 53):
        years, places = times // year, times % year
        if 1800 <= years[0] < years[-1] <= 2200 and 1 <= places.min() <= places.max() <= most:
            conversion = f"df[{name!r}] // 10 * 4 + df[{name!r}] % 10"
            if part == "week":
                text = f'df[{name!r}].astype(int).astype(str) + "1"'
                conversion = f'pd.to_datetime({text}, format="%G%V%u")'
            raise ConformalError(
                f"The time {name!r} looks like years and {part}s written as numbers "
                f"({listing(times[:3])}). Convert it with {conversion}."
            )
