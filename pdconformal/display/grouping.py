"""Turning a column into a few groups: for coverage tables, colours and panels."""

from __future__ import annotations

import math
from collections.abc import Hashable
from decimal import Decimal

import numpy as np
import pandas as pd

from pdconformal.core.rows import combinations, first_of_each
from pdconformal.display import markup, theme

BINS = 5
MOST_VALUES = 12  # a number or date with more distinct values is binned; months are not


def named_groups(values: pd.Series, most: int) -> pd.Categorical:
    """At most `most` groups with distinct names. The smallest categories are put together."""
    values = binned(values, most)
    try:
        codes, found = pd.factorize(values, sort=True)
    except TypeError:  # values that have no order, or no hash
        codes, found = pd.factorize(values.astype(str), sort=True)
    names = [*markup.labels(found), "(missing)"]
    codes = codes % len(names)
    counts = np.bincount(codes, minlength=len(names))
    kept = np.flatnonzero(counts)
    if len(kept) > most:
        kept = np.sort(np.argsort(-counts, kind="stable")[: most - 1])
    shown = np.full(len(names), theme.OTHER, dtype=object)
    shown[kept] = [names[k] for k in kept]
    order = [*shown[kept], *([theme.OTHER] if counts[kept].sum() < len(codes) else [])]
    return pd.Categorical(shown[codes], categories=list(dict.fromkeys(order)))


def combined_groups(rows: pd.DataFrame, names: list[Hashable]) -> pd.Categorical:
    """A named group for each combination of some columns' values. With no column there is one."""
    parts = [named_groups(rows[name], len(rows) + 1) for name in names]
    codes = combinations([part.codes for part in parts], len(rows))
    texts = pd.Index([", ".join(part[k] for part in parts) for k in first_of_each(codes)])
    return pd.Categorical(texts[codes], texts.unique())


def binned(values: pd.Series, most: int = MOST_VALUES) -> pd.Series:
    """Numbers or times with over `most` distinct values, cut at their quintiles; others as is."""
    plain = numbers_or_times(values)
    if plain is None:
        return values
    ordered = plain.dropna().sort_values().to_numpy()
    if np.count_nonzero(ordered[1:] != ordered[:-1]) < most:
        return values if values.dtype != np.float16 else plain  # which pandas cannot group by
    # Ties stay together, in the lower bin.
    quintiles = ordered[(len(ordered) - 1) * np.arange(1, BINS) // BINS]
    starts = np.unique([0, *np.searchsorted(ordered, quintiles, side="right")])
    starts = starts[starts < len(ordered)]
    if plain.dtype.kind == "f":
        bins = pd.IntervalIndex.from_breaks(_round_edges(ordered, starts), closed="left")
    else:
        last = ordered[np.append(starts[1:], len(ordered)) - 1]
        bins = pd.IntervalIndex.from_arrays(ordered[starts], last, closed="both")
    codes = np.searchsorted(bins.left[1:].to_numpy(), plain.to_numpy(), side="right")
    cut = pd.Categorical.from_codes(np.where(plain.isna(), -1, codes), bins, ordered=True)
    return pd.Series(cut, index=values.index, name=values.name)


def numbers_or_times(values: pd.Series) -> pd.Series | None:
    """A column as NumPy floats, clock times or durations, however it is stored. Else None."""
    kind = values.dtype.kind
    stored = pd.api.types.infer_dtype(values) if kind == "O" else ""
    if kind in "iuf" or stored in ("integer", "floating", "mixed-integer-float", "decimal"):
        floats = values.to_numpy(dtype=float, na_value=np.nan)
        return pd.Series(floats, index=values.index, name=values.name)
    if kind == "m" or stored == "timedelta":
        return values.astype("timedelta64[us]")
    if stored == "period":
        return pd.Series(pd.PeriodIndex(values).start_time, index=values.index, name=values.name)
    if kind == "M" and not isinstance(values.dtype, pd.ArrowDtype):
        return values.dt.tz_localize(None)
    if kind == "M" or stored in ("date", "datetime"):
        codes, found = pd.factorize(values)
        times = pd.DatetimeIndex([*(pd.Timestamp(t).tz_localize(None) for t in found), pd.NaT])
        return pd.Series(times[codes], index=values.index, name=values.name)
    return None


def _round_edges(ordered: np.ndarray, starts: np.ndarray) -> list[float]:
    """Edges with few digits, for bins that start at these positions among the sorted values."""
    finite = ordered[np.isfinite(ordered)]
    clipped = np.clip(ordered, finite[0], finite[-1])
    slack = len(ordered) // 500  # rows that may change bins, a hundredth of each
    edges = [
        _roundest(clipped[max(0, at - 1 - slack)], clipped[min(at + slack, len(ordered) - 1)])
        for at in starts[1:]
    ]
    widths = np.diff([*clipped[starts], finite[-1]])
    whole = float((finite == finite.round()).all())
    below, above = np.maximum(widths[[0, -1]] / 10, max(whole, 1e-3 * np.ptp(finite)))
    low = _roundest(finite[0] - below, finite[0])
    high = _roundest(finite[-1], finite[-1] + above)
    low, high = min(low, ordered[0]), max(high, ordered[-1])  # which may be infinite
    return sorted({low, *edges, high})


def _roundest(low: float, high: float) -> float:
    """The number with fewest digits in (low, high]."""
    if low < 0 <= high:
        return 0.0
    top = math.floor(math.log10(max(abs(low), abs(high)) or 1))
    for power in range(top, top - 16, -1):
        step = Decimal(10) ** power
        edge = float(math.floor(Decimal(str(high)) / step) * step)
        if edge > low:
            return edge
    return high
