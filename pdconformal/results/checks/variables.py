"""Reading any column or index level of a user's frame as labels of groups, or as times."""

from __future__ import annotations

import datetime
import re
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd

from pdconformal.core.capture import captured
from pdconformal.core.rows import Array
from pdconformal.formula.text import spells_a_date

_TIME_NAME = re.compile(r"t|time|yr|quarter|month|week|day|period|(.* )?(year|date|timestamp)")
_LABEL_NAME = re.compile(
    r"(.* )?(id|subject|subj|patient|participant|person|cluster|group|school|site|firm|store|unit)"
    r"( (no|nr|number|code))?"
)
_DAY_FIRST = r"\s*(1[3-9]|[23]\d)[-/.]\d\d?[-/.]"


class Variable(NamedTuple):
    """A column, or a level of the index."""

    name: Hashable
    in_index: bool = False
    level: int = 0  # by which one with no name is found

    def __str__(self) -> str:
        return "the index" if self.in_index and self.name is None else repr(self.name)

    @property
    def in_code(self) -> str:
        """Its name as a user would type it."""
        return f'"{self.name}"' if isinstance(self.name, str) else repr(self.name)

    def of(self, frame: pd.DataFrame) -> pd.Series | None:
        """Its values in a frame, where a named level may have become a column, or the reverse."""
        if self.in_index and self.name is None:
            present = self.level < frame.index.nlevels
            return pd.Series(frame.index.get_level_values(self.level)) if present else None
        if list(frame.columns).count(self.name) == 1:
            return frame[self.name]
        names = list(frame.index.names)
        if names.count(self.name) == 1:
            return pd.Series(frame.index.get_level_values(names.index(self.name)))
        return None

    @property
    def has_time_name(self) -> bool:
        return bool(_TIME_NAME.fullmatch(self._words))

    @property
    def has_label_name(self) -> bool:
        return bool(_LABEL_NAME.fullmatch(self._words))

    @property
    def _words(self) -> str:
        spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", str(self.name))
        return spaced.strip().lower()


def variables(frame: pd.DataFrame) -> dict[Variable, pd.Series]:
    """The index's levels, if they are named or hold dates, and the columns that have one label."""
    found = {}
    for position, name in enumerate(frame.index.names):
        if name is None and frame.index.dtype.kind in "iuf":
            continue
        level = Variable(name, True, position)
        values = None if name in frame.columns else level.of(frame)
        if values is not None and (name is not None or holds_dates(values)):
            found[level] = values
    unique = ~frame.columns.duplicated(keep=False)
    return found | {Variable(k): v for (k, v), u in zip(frame.items(), unique, strict=True) if u}


def is_number(values: pd.Series) -> bool:
    return values.dtype.kind in "iuf"


def could_be_labels(values: pd.Series) -> bool:
    """Anything but numbers with fractions, to judge by the first hundred."""
    if not is_number(values):
        return True
    first = values.iloc[:100].to_numpy(dtype=float, na_value=np.nan)
    return np.array_equal(first, np.rint(first), equal_nan=True)


def could_be_times(variable: Variable, values: pd.Series) -> bool:
    """Dates, and numbers with a name such as `year`."""
    return variable.has_time_name if is_number(values) else holds_dates(values)


def holds_dates(values: pd.Series) -> bool:
    """Dates, periods, or text such as 01/31/2024, which is how a CSV file leaves them."""
    if values.dtype.kind == "M" or isinstance(values.dtype, pd.PeriodDtype):
        return True
    first = [] if is_number(values) else values.iloc[:100].dropna().iloc[:5].tolist()
    return bool(first) and all(
        isinstance(v, datetime.date) or (isinstance(v, str) and spells_a_date(v)) for v in first
    )


def as_times(values: pd.Series) -> Array:
    """Numbers as they are, dates in seconds, and NaN for anything else."""
    if is_number(values):
        return values.to_numpy(dtype=float, na_value=np.nan)
    if not holds_dates(values):
        return np.full(len(values), np.nan)
    if isinstance(values.dtype, pd.PeriodDtype):
        values = values.dt.to_timestamp()
    elif values.dtype.kind != "M":
        codes, distinct = pd.factorize(values)
        values = _read_dates(pd.Index(distinct.astype(object).map(str))).take(
            codes, fill_value=pd.NaT
        )
    dates = pd.DatetimeIndex(pd.to_datetime(values, utc=True))
    return (dates.tz_localize(None).to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "s")


def _read_dates(texts: pd.Index) -> pd.DatetimeIndex:
    """The day comes first if any date shows that. If none does, the month is taken to."""
    dayfirst = bool(texts.str.match(_DAY_FIRST).any())
    with captured():
        return pd.to_datetime(texts, errors="coerce", format="mixed", dayfirst=dayfirst, utc=True)


def shared_times(training: pd.Series, new: pd.Series) -> list[Array]:
    """The times of two frames. Text is read together, since a few dates do not show its format."""
    if training.dtype.kind != "O" or new.dtype.kind != "O" or not holds_dates(new):
        return [as_times(training), as_times(new)]
    return np.split(as_times(pd.concat([training, new])), [len(training)])


def as_codes(values: pd.Series, in_order: bool = False) -> Array:
    """A code from 0 for each distinct value, and -1 for a gap."""
    return _factorized(values, in_order)[0]


def shared_codes(training: pd.Series, new: pd.Series) -> tuple[Array, Array]:
    """Codes that agree between two frames, which may store or spell a label differently."""
    (ours, our_labels), (theirs, their_labels) = _factorized(training), _factorized(new)
    if our_labels.dtype != their_labels.dtype or our_labels.dtype.kind not in "iufM":
        our_labels, their_labels = _spelt(our_labels), _spelt(their_labels)
    codes = pd.factorize(our_labels.append(their_labels))[0]
    known = len(our_labels)
    return np.append(codes[:known], -1)[ours], np.append(codes[known:], -1)[theirs]


def _factorized(values: pd.Series, in_order: bool = False) -> tuple[Array, pd.Index]:
    if values.dtype == np.float16:  # which no pandas index can hold
        values = values.astype(float)
    try:
        return pd.factorize(values, sort=in_order)
    except (TypeError, NotImplementedError):  # cells such as lists label nothing
        return np.full(len(values), -1), pd.Index([])


def _spelt(labels: pd.Index) -> pd.Index:
    texts = [str(label).strip().lower().removesuffix(".0") for label in labels.tolist()]
    return pd.Index(texts, dtype=object)
