"""Operators with R's meaning, where Python's or pandas' differs."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core.limits import MAX_CELLS
from pdconformal.formula.columns import (
    categories,
    days,
    find_exact,
    kind_of,
    kind_of_value,
    labels,
    numbers,
    renumber,
    unicode_composed,
)


def number(x: Any) -> Any:
    """An operand of arithmetic: TRUE + TRUE is 2, and small integers do not overflow."""
    if isinstance(x, pd.Series):
        return x if x.dtype == np.float64 else pd.Series(numbers(x), index=x.index)
    if isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "biuf":
        return x.astype(np.float64)
    return days(x) if kind_of_value(x) in ("date", "duration") and x is not pd.NaT else x


def floats(x: Any) -> np.ndarray:
    """An argument that must be numeric, as an array."""
    if isinstance(x, pd.Series):
        return numbers(x)
    if isinstance(x, list | tuple):
        x = [number(item) for item in x]
    return np.asarray(number(x), dtype=np.float64)


def power(x: Any, exponent: Any) -> Any:
    return np.float_power(x, exponent) if np.isscalar(x) else x**exponent


def logical(x: Any) -> Any:
    """True where non-zero; NA stays NA."""
    values = floats(x)
    return _logical_with_na(values != 0, np.isnan(values))


def _logical_with_na(values: Any, unknown: Any) -> Any:
    if np.ndim(values) == 0:
        return np.bool_(values)
    values, unknown = np.asarray(values, dtype=bool), np.asarray(unknown)
    if unknown.any():
        return pd.Series(pd.arrays.BooleanArray(values, np.broadcast_to(unknown, values.shape)))
    return pd.Series(values) if values.ndim == 1 else values


def both(a: Any, b: Any) -> Any:
    return logical(a) & logical(b)


def either(a: Any, b: Any) -> Any:
    return logical(a) | logical(b)


def negate(x: Any) -> Any:
    return ~logical(x)


def is_in(x: Any, table: Any) -> Any:
    """`x %in% table`."""
    values = categories(pd.Series(x))
    wanted = [table] if np.isscalar(table) else list(table)
    found = np.array(find_exact(values.categories.tolist(), wanted)) >= 0
    return pd.Series(renumber(values.codes, found) == 1)


def compare(name: str, a: Any, b: Any) -> Any:
    """A comparison. It is NA where either side is, and a quoted number or date is converted."""
    if isinstance(b, pd.Series) and not isinstance(a, pd.Series):
        mirror = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
        return compare(mirror.get(name, name), b, a)
    unknown = np.asarray(pd.isna(a)) | np.asarray(pd.isna(b))
    if isinstance(a, pd.Series) and a.dtype.kind not in "biuf" and np.isscalar(b):
        is_factor = isinstance(a.dtype, pd.CategoricalDtype)
        levels = a.array if is_factor else categories(a)
        [position] = find_exact([b], levels.categories.tolist())
        if name in ("eq", "ne") or (is_factor and position >= 0 and isinstance(b, str)):
            return _logical_with_na(getattr(operator, name)(levels.codes, position), unknown)
    a, b = _comparable(a), _comparable(b)
    if isinstance(b, str) and getattr(a, "dtype", None) == np.float64:
        b = _unquote(b)
    return _logical_with_na(getattr(operator, name)(a, b), unknown)


def _comparable(x: Any) -> Any:
    if isinstance(x, pd.Series) and kind_of(x) == "text":
        return pd.Series(labels(x), index=x.index, dtype=object)
    return unicode_composed(number(x))


def _unquote(text: str) -> float:
    if text in ("TRUE", "FALSE"):
        return float(text == "TRUE")
    try:
        return float(text)
    except ValueError:
        try:
            return days(pd.to_datetime(text, format="ISO8601"))
        except ValueError:
            raise ValueError(f"it compares numbers with the text {text!r}") from None


def select_columns(matrix: Any, columns: Any) -> np.ndarray:
    """R's `matrix[, columns]`: they count from 1, and negative ones are left out."""
    matrix, columns = floats(matrix).reshape(len(matrix), -1), floats(columns).ravel()
    known = np.arange(matrix.shape[1]) + 1
    if np.isin(-columns, known).all():
        columns = np.setdiff1d(known, -columns)
    if not len(columns) or not np.isin(columns, known).all():
        raise ValueError(f"choose among the columns 1 to {len(known)}")
    picked = matrix[:, columns.astype(int) - 1]
    return picked[:, 0] if len(columns) == 1 else picked


def seq(from_: float = 1, to: Any = None, by: Any = None, length_out: Any = None) -> np.ndarray:
    """R's `seq`, and with two arguments `from:to`."""
    if to is None and length_out is None:
        from_, to = 1, from_
    if length_out is None:
        by = (1 if to >= from_ else -1) if by is None else by
        length_out = np.floor((to - from_) / by + 1e-10) + 1
    if not 1 <= length_out <= MAX_CELLS / 100:
        raise ValueError(f"the sequence would have {length_out:g} values")
    if by is None and to is not None:
        return np.linspace(from_, to, int(length_out))
    return from_ + (1.0 if by is None else by) * np.arange(float(length_out))
