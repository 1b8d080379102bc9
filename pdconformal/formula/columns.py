"""Convert a user's column to an array, in the same way for training rows and for new rows.

Whatever its dtype, a column becomes float64 (NaN where missing) or a `pd.Categorical` of plain
Python values. Nothing after this step sees the frame's dtypes or its index.
"""

from __future__ import annotations

import datetime as dt
import unicodedata
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.errors import ConformalError, listing
from pdconformal.formula.text import case_folded, numbers_as_text_message

ColumnValues = Any  # a float64 array or a pd.Categorical
_TYPES: dict[str, Any] = {
    "logical": (bool, np.bool_),
    "duration": (dt.timedelta, np.timedelta64),
    "number": (Real, Decimal),
    "date": (dt.date, np.datetime64, pd.Period),
}
_DTYPES = {"b": "logical", "m": "duration", "M": "date", **dict.fromkeys("iuf", "number")}


def kind_of_value(value: Any) -> str:
    return next((kind for kind, types in _TYPES.items() if isinstance(value, types)), "text")


def kind_of(series: pd.Series) -> str:
    """What a column holds: logical, number, date, duration or text. "empty" if all missing."""
    kind = _DTYPES.get(series.dtype.kind)
    if kind:
        return kind
    values = _distinct(series)[1]
    kinds = {kind_of_value(value) for value in {type(v): v for v in values}.values()}
    if kinds == {"logical", "number"}:
        return "number"
    return "empty" if not kinds else kinds.pop() if len(kinds) == 1 else "text"


def _distinct(series: pd.Series) -> tuple[np.ndarray, list[Any]]:
    """Codes (-1 where missing), and the values that they stand for."""
    try:
        if series.dtype.kind == "c":
            raise TypeError("complex")
        codes, values = pd.factorize(series)
    except (TypeError, NotImplementedError) as error:
        raise ConformalError(
            f"Column {series.name!r} holds values such as {listing(series.dropna()[:1])}. "
            "A formula needs one real number, date or category in each cell."
        ) from error
    if values.dtype.kind == "f" and values.to_numpy().dtype == np.float32:
        return codes, [float(str(np.float32(value))) for value in values]  # 0.1 stays 0.1
    return codes, values.tolist()


def plain(value: Any) -> Hashable:
    """One value, in a form that does not depend on how it was stored."""
    if type(value) in (str, int):
        return value
    kind = kind_of_value(value)
    if kind == "date":
        stamp = value.start_time if isinstance(value, pd.Period) else pd.Timestamp(value)
        return stamp.tz_convert(None) if stamp.tz else stamp
    if kind == "duration":
        return pd.Timedelta(value)
    if kind == "number":
        return int(value) if float(value).is_integer() else float(value)
    return value.item() if isinstance(value, np.generic) else value


def categorical(codes: np.ndarray, levels: Sequence[Hashable]) -> pd.Categorical:
    index = pd.Index(list(levels), dtype=object, tupleize_cols=False)
    return pd.Categorical.from_codes(codes, index, validate=False)


def renumber(codes: np.ndarray, numbers: Sequence[int] | np.ndarray) -> np.ndarray:
    """Replace code i by numbers[i], leaving -1 for missing."""
    return np.append(np.asarray(numbers, dtype=np.intp), -1)[codes]


def float_codes(values: pd.Categorical) -> np.ndarray:
    """Each value's position among the categories, or NaN where it is missing."""
    return np.where(values.codes < 0, np.nan, values.codes.astype(float))


def unicode_composed(value: Any) -> Any:
    """Text in one Unicode form, since "é" can be stored as one character or as two."""
    return unicodedata.normalize("NFC", value) if type(value) is str else value


def categories(series: pd.Series) -> pd.Categorical:
    """The values that occur, sorted or in their dtype's order."""
    codes, values = _distinct(series)
    found = [plain(value) for value in values]
    keys = [unicode_composed(value) for value in found]
    # A level keeps a form that the column has, since a fitted model may know no other.
    forms = dict(zip(keys, found, strict=True))
    forms.update((key, key) for key, value in zip(keys, found, strict=True) if key == value)
    if isinstance(series.dtype, pd.CategoricalDtype):
        order = [
            key for key in map(unicode_composed, map(plain, series.cat.categories)) if key in forms
        ]
    else:
        try:
            order = sorted(forms)
        except TypeError:
            order = sorted(forms, key=str)
    position = {key: i for i, key in enumerate(dict.fromkeys(order))}
    codes = renumber(codes, [position[key] for key in keys])
    return categorical(codes, [forms[key] for key in position])


def find_exact(values: Sequence[Any], levels: Sequence[Hashable]) -> list[int]:
    """Each value's position among the levels, or -1. As in R, 4 and "4" are the same level."""
    exact = {level: i for i, level in enumerate(levels)}
    if all(value in exact for value in values):
        return [exact[value] for value in values]
    spelt = {spelling(level): i for i, level in enumerate(levels)}
    return [exact.get(value, spelt.get(spelling(value), -1)) for value in values]


def find_levels(values: Sequence[Any], levels: Sequence[Hashable]) -> list[int]:
    """Each new value's position among the known levels, or -1.

    A value with no exact match is tried without its outer spaces, and then without regard to case.
    If that fits two levels, it has neither.
    """
    positions = find_exact(values, levels)
    if all(type(value) is int for value in (*values, *levels)):  # such as ids: no spelling varies
        return positions
    for of_value, of_level in (str.strip, str), (str.strip, str.strip), (case_folded, case_folded):
        if -1 not in positions:
            break
        known: dict[str, int] = {}
        for i, key in enumerate(of_level(spelling(level)) for level in levels):
            known[key] = -1 if key in known else i
        positions = [
            at if at >= 0 else known.get(of_value(spelling(value)), -1)
            for at, value in zip(positions, values, strict=True)
        ]
    return positions


def spelling(value: Any) -> str:
    """A value as R's `as.character` gives it."""
    value = unicode_composed(plain(value))
    if isinstance(value, pd.Timestamp):
        return str(value).removesuffix(" 00:00:00")
    return str(value).upper() if isinstance(value, bool) else str(value)


def recode(
    values: pd.Categorical,
    levels: Sequence[Hashable],
    match: Callable[..., list[int]] = find_levels,
) -> pd.Categorical:
    """Recode to known levels. Other values are kept, as further levels."""
    found = values.categories.tolist()
    merged, positions = list(levels), match(found, levels)
    for i, value in enumerate(found):
        if positions[i] < 0:
            positions[i] = len(merged)
            merged.append(value)
    return categorical(renumber(values.codes, positions), merged)


def days(value: Any) -> float:
    """A date as days since 1970, or a duration as days."""
    value = plain(value)
    return float(_days(value.to_numpy()))


def _days(times: Any) -> Any:
    span = times - np.datetime64(0, "s") if times.dtype.kind == "M" else times
    # Whole days first, so that rounding is the same for every storage unit.
    day = np.timedelta64(1, "D")
    with np.errstate(invalid="ignore"):
        whole, rest = np.divmod(span, day)
        return whole + rest / day


def numbers(series: pd.Series) -> np.ndarray:
    """A column as float64, NaN where missing. It may share memory with the column."""
    dtype = series.dtype
    if dtype.kind in "biuf":
        return series.to_numpy(dtype=np.float64, na_value=np.nan)
    if dtype.kind in "mM" and not isinstance(dtype, pd.ArrowDtype):
        has_zone = isinstance(dtype, pd.DatetimeTZDtype)
        return _days((series.dt.tz_convert(None) if has_zone else series).to_numpy())
    kind = kind_of(series)
    if kind == "text":
        text = categories(series)
        raise ConformalError(
            numbers_as_text_message(series.name, text)
            or f"Column {series.name!r} holds text ({listing(text.categories, 3)}) where numbers "
            "are needed."
        )
    codes, values = _distinct(series)
    convert = days if kind in ("date", "duration") else float
    return np.array([*map(convert, values), np.nan])[codes]


def labels(series: pd.Series) -> np.ndarray:
    """A column as plain values that compare equal however they were stored; None if missing."""
    codes, values = _distinct(series)
    return np.fromiter([*map(unicode_composed, map(plain, values)), None], dtype=object)[codes]


def is_missing(values: ColumnValues) -> np.ndarray:
    return pd.isna(values)


@dataclass(frozen=True)
class Column:
    """What a column was in training, so that new rows are read in the same way."""

    label: Hashable
    kind: str  # number, logical, date, duration, text, or category (the user said so)
    levels: tuple[Hashable, ...] = ()
    zone: dt.tzinfo | None = None

    @classmethod
    def learn(cls, series: pd.Series, as_factor: bool) -> tuple[Column, ColumnValues]:
        """What a training column holds, and its values."""
        label = series.name
        declared = as_factor or isinstance(series.dtype, pd.CategoricalDtype)
        kind = "category" if declared else kind_of(series)
        if kind in ("text", "category"):
            values = categories(series)
            return cls(label, kind, tuple(values.categories)), values
        zone = _zone(series) if kind == "date" else None
        return cls(label, "number" if kind == "empty" else kind, zone=zone), numbers(series)

    @property
    def is_categorical(self) -> bool:
        return self.kind in ("text", "category")

    def read(self, series: pd.Series) -> ColumnValues:
        """Cast new values to the training kind."""
        if self.is_categorical:
            return recode(categories(series), self.levels)
        kind = kind_of(series)
        if (self.kind, kind) == ("date", "text"):
            try:
                series = pd.to_datetime(series.astype(object), format="ISO8601")
                kind = "date"
            except (ValueError, TypeError):
                pass  # `numbers` raises a clearer error
        if self.zone and kind == "date" and not _zone(series):
            raise ConformalError(
                f"Column {self.label!r} had a time zone in training and has none in the new rows. "
                f"Give it one with pd.to_datetime(...).dt.tz_localize({str(self.zone)!r})."
            )
        values = numbers(series)
        compatible = kind == self.kind or {kind, self.kind} == {"number", "logical"}
        if not (compatible or np.isnan(values).all()):
            raise ConformalError(
                f"Column {self.label!r} held {self.kind}s in training and holds {kind}s in the new "
                f"rows ({listing(series.dropna()[:3])}). Convert it to match."
            )
        other = values[(values != 0) & (abs(values - 1) > 0)] if self.kind == "logical" else []
        if len(other):
            raise ConformalError(
                f"Column {self.label!r} held True and False in training, and the new rows have "
                f"{listing(np.unique(other))}."
            )
        return values

    def series(self, values: ColumnValues) -> pd.Series:
        """The values (or their form in `Rows.inputs`) as a formula's code sees them."""
        if self.kind == "text":
            return pd.Series(np.array(values, dtype=object), name=self.label, dtype=object)
        if self.kind == "category" and not isinstance(values, pd.Categorical):
            values = recode(categories(pd.Series(values, dtype=object)), self.levels)
        if self.kind == "logical":
            missing = np.isnan(values)
            values = pd.arrays.BooleanArray(values == 1, missing) if missing.any() else values == 1
        # A copy, since a user's function may write to its argument.
        return pd.Series(values, name=self.label, copy=True)

    def calendar(self, days: pd.Series) -> pd.Series:
        """Days as dates or durations again. Any other column stays as it is."""
        if self.kind not in ("date", "duration"):
            return days
        span = pd.to_timedelta((days * 86_400_000).round(), unit="ms")
        if self.kind == "duration":
            return span
        return (pd.Timestamp(0, tz="UTC") + span).dt.tz_convert(self.zone)


def _zone(series: pd.Series) -> dt.tzinfo | None:
    return getattr(series.dropna().iloc[0], "tzinfo", None) if series.notna().any() else dt.UTC
