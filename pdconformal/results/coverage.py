"""How some intervals did against the responses, overall or by group."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core.binomial import clopper_pearson
from pdconformal.core.rows import Array
from pdconformal.errors import ConformalError
from pdconformal.formula import column

BINS = 5
MOST_VALUES = 10  # a number with more distinct values than this is binned
COLUMNS = ("alpha", "n", "coverage", "ci_lower", "ci_upper", "mean_width", "interval_score")


def interval_score(y: Array, pred: Array, lower: Array, upper: Array, alpha: Any) -> Array:
    """Width, plus 2 / alpha times the distance of a miss (Gneiting and Raftery 2007).

    An empty set is scored as the point `pred`.
    """
    lower, upper = (np.where(np.isnan(end), pred, end) for end in (lower, upper))
    return upper - lower + 2 / alpha * np.maximum(0, np.maximum(lower - y, y - upper))


def coverage(result: pd.DataFrame, y: Array, alpha: Array, by: Any) -> pd.DataFrame:
    pred, lower, upper = (result[name].to_numpy(dtype=float) for name in ("pred", "lower", "upper"))
    rows = pd.DataFrame(
        {
            "alpha": alpha,
            "covered": result["covered"].to_numpy(dtype=float, na_value=np.nan),
            "mean_width": result["width"].to_numpy(),
            "interval_score": interval_score(y, pred, lower, upper, alpha),
        }
    )
    scored = rows["covered"].notna().to_numpy()
    if not scored.any():
        raise ConformalError("No row has both an interval and a response, so none can be checked.")
    keys = [_groups(result, key, scored) for key in _keys(result, by)]
    rows = rows[scored].reset_index(drop=True)
    grouped = rows.groupby([rows["alpha"], *keys], observed=True, dropna=False)
    n, hits = grouped.size(), grouped["covered"].sum()
    low, high = clopper_pearson(hits, n)
    table = pd.DataFrame({"n": n, "coverage": hits / n, "ci_lower": low, "ci_upper": high})
    for name in ("mean_width", "interval_score"):  # a group's own mean turns inf into NaN
        finite = rows[name].where(np.isfinite(rows[name]), 0).groupby(grouped.ngroup()).mean()
        table[name] = np.where(grouped[name].max() == np.inf, np.inf, finite)
    return table.reset_index()


def _keys(result: pd.DataFrame, by: Any) -> list[Any]:
    if isinstance(by, list | tuple) and (len(by) != len(result) or all(k in result for k in by)):
        return list(by)
    return [] if by is None else [by]


def _groups(result: pd.DataFrame, key: Any, scored: Array) -> pd.Series:
    values = column(result, key, "by") if np.isscalar(key) else pd.Series(key)
    if isinstance(key, pd.Series) and key.index.is_unique and result.index.isin(key.index).all():
        values = key.reindex(result.index)  # by label, as pandas' own groupby does
    if len(values) != len(result):
        raise ConformalError(
            f"by= has {len(values):,} values, and the result has {len(result):,} rows. Name a "
            "column, or give one value for each row."
        )
    name = "group" if values.name is None else values.name
    values = values[scored].reset_index(drop=True)
    if values.dtype.kind in "iufMm" and values.nunique() > MOST_VALUES:
        values = pd.qcut(values, BINS, duplicates="drop")
    return values.rename(f"{name}_input" if name in COLUMNS else name)
