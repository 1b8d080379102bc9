"""Establishing which terms' missing values a model takes, by trying it on a few rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core.capture import captured
from pdconformal.core.rows import MISSING, Array, Rows, evenly

TRIAL_ROWS = 500


def input_names(rows: Rows) -> list[str]:
    """All that can be missing: the formula's factors, and the columns that travel as stored."""
    parts = (part.name for term in rows.layout.terms for part in term)
    return list(dict.fromkeys([*parts, *map(str, rows.columns)]))


def complete_sample(rows: Rows, count: int = TRIAL_ROWS) -> tuple[Rows, Array]:
    """Some rows, with each NaN filled by its column's first value; and their positions."""
    at = evenly(len(rows), count)

    def filled(values: Any, missing: Array) -> Any:
        return values[np.where(missing[at], np.argmin(missing), at)]

    X = np.column_stack([filled(column, np.isnan(column)) for column in rows.X.T])
    codes = {name: filled(found, found == MISSING) for name, found in rows.codes.items()}
    columns = {k: filled(v, np.asarray(pd.isna(v))) for k, v in rows.columns.items()}
    return replace(rows[at], X=X, codes=codes, columns=columns), at


def with_missing(rows: Rows, names: Sequence[str]) -> Rows:
    """Copies of the first row, the j-th of which lacks `names[j]`."""
    rows = rows[np.zeros(len(names), int)]
    place = {name: j for j, name in enumerate(names)}
    for term, columns in rows.layout.runs():
        rows.X[[place[part.name] for part in term if part.name in place], columns] = np.nan
    for name in place.keys() & rows.codes.keys():
        rows.codes[name][place[name]] = MISSING
    for label, values in rows.columns.items():
        if str(label) in place:
            known = np.arange(len(names)) != place[str(label)]
            rows.columns[label] = pd.Series(values).where(known).array
    return rows


def refused_among(names: Sequence[str], trial: Callable[[Sequence[str]], Array]) -> set[str]:
    """`trial` says which of some names may be missing. If it fails, each half is tried."""
    if not names:
        return set()
    try:
        with captured():
            return {name for name, taken in zip(names, trial(names), strict=True) if not taken}
    except Exception:  # whatever a model raises at a missing value
        if len(names) == 1:
            return set(names)
    half = len(names) // 2
    return refused_among(names[:half], trial) | refused_among(names[half:], trial)
