"""The functions that make categories: factor, C, relevel, cut, interaction.

An argument `_kept` is a dict that lasts as long as the design, so levels are the same in every
refit. An argument `_state` starts empty in each refit, as in formulaic's stateful transforms.
"""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms.hashed import md5_to_int

from pdconformal.core.limits import check_size
from pdconformal.core.rows import combinations, first_of_each
from pdconformal.errors import listing
from pdconformal.formula.columns import (
    categorical,
    categories,
    find_exact,
    float_codes,
    kind_of,
    plain,
    recode,
    renumber,
    spelling,
    unicode_composed,
)
from pdconformal.formula.quantiles import Quantiles, learn_quantiles
from pdconformal.formula.r.operators import floats

State = dict[str, Any]


def _as_list(values: Any) -> list[Any]:
    return [plain(value) for value in ([values] if np.isscalar(values) else values)]


def _as_factor(x: Any, kept: State) -> pd.Categorical:
    x = pd.Series(x)
    values = x.array if isinstance(x.dtype, pd.CategoricalDtype) else categories(x)
    kept.setdefault("levels", values.categories.tolist())
    return recode(values, kept["levels"], find_exact)


def _labelled(codes: np.ndarray, count: int, labels: Any) -> pd.Series:
    """Name the levels. Those given the same label merge."""
    labels = _as_list(labels)
    if len(labels) != count:
        raise ValueError(f"there are {len(labels)} labels for {count} levels")
    levels = list(dict.fromkeys(labels))
    return pd.Series(categorical(renumber(codes, find_exact(labels, levels)), levels))


def factor(
    x: Any, levels: Any = None, labels: Any = None, ordered: bool = False, *, _kept: State
) -> pd.Series:
    if levels is not None:
        _kept.setdefault("levels", _as_list(levels))
    values = _as_factor(x, _kept)
    known = _kept["levels"]
    if levels is None and labels is None:
        return pd.Series(values)
    others = values[values.codes >= len(known)].unique()
    if len(others):
        raise ValueError(f"the values {listing(others)} are not among its levels, {listing(known)}")
    return _labelled(values.codes, len(known), known if labels is None else labels)


def C(
    data: Any,
    contrasts: Any = None,
    how_many: int | None = None,
    *,
    levels: Any = None,
    base: int | None = None,
    spans_intercept: bool = True,
    _kept: State,
) -> pd.Series:
    _kept.update(contrasts=contrasts, how_many=how_many, spans_intercept=spans_intercept)
    values = factor(data, levels, _kept=_kept)
    return values if base is None else relevel(values, base, _kept={})


def coding(contrasts: Any, n: int, base: int | None = None) -> np.ndarray:
    """The matrix that R's `contr.sum(n)` or `contr.treatment(n, base)` stands for."""
    check_size("The contrasts", n)
    chosen = contrasts() if base is None else contrasts(base=base)
    return chosen.get_coding_matrix(list(range(1, n + 1))).to_numpy()


def relevel(x: Any, ref: Any, *, _kept: State) -> pd.Series:
    values = _as_factor(x, _kept)
    levels = _kept["levels"]
    # R reads a number as a position.
    by_position = not isinstance(ref, str | bool) and ref in range(1, len(levels) + 1)
    first = int(ref) - 1 if by_position else find_exact([ref], levels)[0]
    if first < 0:
        raise ValueError(f"ref={ref!r} is not one of the levels, {listing(levels)}")
    reordered = [levels[first], *levels[:first], *levels[first + 1 :]]
    return pd.Series(recode(values, reordered, find_exact))


def interaction(*factors: Any, drop: bool = True, sep: str = ".") -> pd.Series:
    parts = [categories(pd.Series(x)) for x in factors]
    codes = combinations(
        [part.codes for part in reversed(parts)], len(parts[0])
    )  # the first varies fastest
    names = [sep.join(spelling(part[i]) for part in parts) for i in first_of_each(codes)]
    if len(set(names)) < len(names):
        raise ValueError(f"two combinations have the same name; choose another sep than {sep!r}")
    codes[np.any([part.isna() for part in parts], axis=0)] = -1
    return pd.Series(categorical(codes, names))


def cut(
    x: Any,
    breaks: Any,
    labels: Any = None,
    include_lowest: bool = False,
    right: bool = True,
    dig_lab: int = 3,
    ordered_result: bool = False,
    *,
    _state: State,
    _kept: State,
) -> pd.Series:
    x, edges = floats(x), np.sort(floats(breaks).ravel())
    if len(edges) == 1:
        if not edges[0] >= 2:
            raise ValueError("it needs two or more intervals")
        check_size("cut()", int(edges[0]))
        low, high = learn_quantiles(_state, "range", Quantiles(x, [0, 1]))
        margin = (high - low or abs(low) or 1) / 1000
        if low == high:
            low, high = low - margin, high + margin
        shown = low + np.arange(int(edges[0]) + 1) * ((high - low) / int(edges[0]))
        edges = np.r_[-np.inf, shown[1:-1], np.inf]  # any new value has a bin
        x = np.where(np.isfinite(x), x, np.nan)
        shown[[0, -1]] = low - margin, high + margin
    elif (np.diff(edges) == 0).any():
        raise ValueError(f"its breaks are not all different: {listing(edges)}")
    else:
        shown = edges
    count = len(edges) - 1
    codes = np.searchsorted(edges, x, side="left" if right else "right") - 1
    if include_lowest:
        codes[x == edges[0 if right else -1]] = 0 if right else count - 1
    codes[codes >= count] = -1
    if labels is False:
        return pd.Series(np.where(codes < 0, np.nan, codes + 1))
    if labels is None:
        labels = _kept.setdefault("labels", _intervals(shown, right, include_lowest, int(dig_lab)))
    return _labelled(codes, count, labels)


def _intervals(edges: np.ndarray, right: bool, closed: bool, digits: int) -> list[str]:
    ends = [f"{edge:.{digits}g}".replace("inf", "Inf") for edge in edges]
    if len(set(ends)) < len(ends) and digits < 17:
        return _intervals(edges, right, closed, digits + 1)
    names = [f"({a},{b}]" if right else f"[{a},{b})" for a, b in pairwise(ends)]
    if closed:
        outer = 0 if right else -1
        names[outer] = f"[{names[outer][1:-1]}]"
    return names


def as_numeric(x: Any, *, _kept: State) -> Any:
    """Numbers as they are; categories by their position, from 1."""
    if not isinstance(x, pd.Series):
        return floats(x)
    made_by_factor = x.name is None and isinstance(x.dtype, pd.CategoricalDtype)
    if not made_by_factor and kind_of(x) != "text":
        return pd.Series(floats(x))
    values = _as_factor(x, _kept)
    parsed = pd.to_numeric(values.categories.astype(str), errors="coerce").to_numpy(dtype=float)
    known = len(_kept["levels"])
    if not made_by_factor and not np.isnan(parsed[:known]).all():
        return pd.Series(np.append(parsed, np.nan)[values.codes])
    others = values[values.codes >= known].unique()
    if len(others):
        raise ValueError(f"training had no level {listing(others)}")
    return pd.Series(float_codes(values) + 1)


def as_character(x: Any) -> pd.Series:
    values = categories(pd.Series(x))
    text = np.array([*map(spelling, values.categories), None], dtype=object)
    return pd.Series(text[values.codes], dtype=object)


def hashed(data: Any, levels: int) -> np.ndarray:
    """formulaic's hashing trick: one column for each bucket, so no level is ever new."""
    check_size("hashed()", levels, len(data))
    values = categories(pd.Series(data))
    buckets = [md5_to_int(str(unicode_composed(value))) % levels for value in values.categories]
    return renumber(values.codes, buckets)[:, None] == np.arange(levels)
