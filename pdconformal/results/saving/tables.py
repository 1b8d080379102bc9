"""pandas' columns, indexes and frames, taken apart into NumPy arrays and plain values.

Each function `*_parts` gives a dict that the function of the same name puts together again.
"""

from __future__ import annotations

import datetime as dt
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

Parts = dict[str, Any]
_NULLABLE = {"b": pd.arrays.BooleanArray, "f": pd.arrays.FloatingArray}


def column_parts(values: pd.Series | pd.Index) -> Parts:
    values = pd.Series(values.array, dtype=values.dtype, copy=False)
    dtype = values.dtype
    if isinstance(dtype, pd.ArrowDtype):
        name = "utf8[pyarrow]" if dtype.name == "string[pyarrow]" else dtype.name
        return column_parts(_without_arrow(values)) | {"arrow": name}
    if isinstance(dtype, pd.CategoricalDtype):
        levels = {"categories": dtype.categories, "ordered": bool(dtype.ordered)}
        return {"kind": "category", "codes": values.cat.codes.to_numpy(), **levels}
    if isinstance(dtype, pd.DatetimeTZDtype):
        return {"kind": "zoned", "utc": values.dt.tz_convert(None).to_numpy(), "zone": dtype.tz}
    if isinstance(dtype, pd.PeriodDtype):
        ordinals = values.array.astype("int64")
        return {"kind": "period", "ordinals": ordinals, "freq": values.array.freqstr}
    if isinstance(dtype, pd.IntervalDtype):
        ends = {"left": values.array.left, "right": values.array.right}
        return {"kind": "interval", **ends, "closed": dtype.closed}
    if isinstance(dtype, pd.SparseDtype):
        dense = pd.Index(values.sparse.to_dense())
        return {"kind": "sparse", "dense": dense, "fill": dtype.fill_value}
    if isinstance(dtype, pd.StringDtype):
        codes, found = pd.factorize(values)
        storage = {"dtype": dtype.name, "storage": dtype.storage}
        return {"kind": "text", "codes": _compact(codes), "values": found.tolist(), **storage}
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return {"kind": "plain", "values": values.to_numpy()}
    if dtype.kind in "biuf":
        filled = values.to_numpy(dtype.numpy_dtype, na_value=dtype.numpy_dtype.type(0))
        return {"kind": "nullable", "values": filled, "missing": values.isna().to_numpy()}
    return {"kind": "objects", **objects_parts(values.to_numpy(dtype=object))}


def column(parts: Parts) -> pd.Series:
    values = _array(**parts)
    series = pd.Series(values, dtype=values.dtype, copy=False)
    if "arrow" in parts:
        with suppress(ImportError, TypeError, ValueError, NotImplementedError, NameError):
            return series.astype(parts["arrow"])  # the same values, if pyarrow is not at hand
    return series


def _array(kind: str, **parts: Any) -> Any:
    match kind:
        case "plain":
            return parts["values"]
        case "objects":
            return objects(parts)
        case "category":
            return pd.Categorical.from_codes(parts["codes"], parts["categories"], parts["ordered"])
        case "zoned":
            return pd.DatetimeIndex(parts["utc"]).tz_localize("UTC").tz_convert(parts["zone"]).array
        case "period":
            return pd.PeriodIndex.from_ordinals(parts["ordinals"], freq=parts["freq"]).array
        case "interval":
            left, right, closed = parts["left"], parts["right"], parts["closed"]
            return pd.arrays.IntervalArray.from_arrays(left, right, closed)
        case "sparse":
            return pd.arrays.SparseArray(parts["dense"].to_numpy(), fill_value=parts["fill"])
        case "nullable":
            nullable = _NULLABLE.get(parts["values"].dtype.kind, pd.arrays.IntegerArray)
            return nullable(parts["values"], parts["missing"])
        case "text":
            cells = np.array([*parts["values"], np.nan], dtype=object)[parts["codes"]]
            return _text(cells, parts["dtype"], parts["storage"])
    raise KeyError(kind)


def _text(cells: np.ndarray, name: str, storage: str) -> Any:
    """pandas 2.2 lacks the "str" dtype, and any pandas may lack pyarrow."""
    missing = {"na_value": np.nan} if name == "str" else {}
    for choice in (storage, "python"):
        with suppress(ImportError, TypeError, ValueError):
            return pd.array(cells, dtype=pd.StringDtype(choice, **missing))
    return cells


def _without_arrow(values: pd.Series) -> pd.Series:
    dtype = values.dtype.numpy_dtype
    if dtype.kind in "biuf":
        return values.astype(pd.array(np.zeros(0, dtype)).dtype)
    cells = pd.Series(values.to_numpy(dtype=object, na_value=None), dtype=object)
    return cells.infer_objects() if dtype.kind in "mM" else cells


def objects_parts(cells: np.ndarray) -> Parts:
    """Each distinct value once. 1, 1.0 and True are distinct, as are None, NaN and NA."""
    numbers: dict[Any, int] = {}
    values: list[Any] = []
    codes = np.empty(len(cells), np.intp)
    for i, (cell, missing) in enumerate(zip(cells, pd.isna(cells), strict=True)):
        same = None if missing else cell if isinstance(cell, str | int | float) else repr(cell)
        codes[i] = numbers.setdefault((type(cell), same), len(values))
        if codes[i] == len(values):
            values.append(cell)
    return {"codes": _compact(codes), "values": values}


def objects(parts: Parts) -> np.ndarray:
    return np.fromiter(parts["values"], dtype=object)[parts["codes"]]


def _compact(codes: np.ndarray) -> np.ndarray:
    return codes.astype(np.min_scalar_type(-1 - codes.max(initial=0)))


def used_labels(labels: pd.Index) -> pd.Index:
    """An index without the levels that only removed rows had, such as other patients' names."""
    if isinstance(labels, pd.MultiIndex):
        labels = labels.remove_unused_levels()
        return labels.set_levels([used_labels(level) for level in labels.levels])
    if isinstance(labels, pd.CategoricalIndex):
        return labels.remove_unused_categories()
    return labels


def index_parts(labels: pd.Index) -> Parts:
    if isinstance(labels, pd.MultiIndex):
        return {"levels": list(labels.levels), "codes": [np.array(c) for c in labels.codes]}
    if isinstance(labels, pd.RangeIndex):
        return {"range": range(labels.start, labels.stop, labels.step), "name": labels.name}
    spaced = isinstance(labels, pd.DatetimeIndex | pd.TimedeltaIndex)
    step = {"step": labels.freqstr} if spaced and labels.freq else {}
    return {**column_parts(labels), "name": labels.name, **step}


def index(parts: Parts) -> pd.Index:
    if "levels" in parts:
        names = [level.name for level in parts["levels"]]
        return pd.MultiIndex(parts["levels"], parts["codes"], names=names)
    if "range" in parts:
        return pd.RangeIndex.from_range(parts["range"], name=parts["name"])
    values = column(parts)
    labels = pd.Index(values.array, dtype=values.dtype, name=parts["name"], tupleize_cols=False)
    if "step" in parts:
        with suppress(ValueError):  # pandas renames frequencies now and then
            labels.freq = parts["step"]
    return labels


def series_parts(values: pd.Series) -> Parts:
    return {**column_parts(values), "name": values.name, "index": values.index}


def series(parts: Parts) -> pd.Series:
    return pd.Series(column(parts).set_axis(parts["index"]), name=parts["name"])


def frame_parts(table: pd.DataFrame) -> Parts:
    columns = [column_parts(values) for _, values in table.items()]
    return {"labels": table.columns, "index": table.index, "columns": columns}


def frame(parts: Parts) -> pd.DataFrame:
    columns = dict(enumerate(map(column, parts["columns"])))
    table = pd.DataFrame(columns, index=range(len(parts["index"])))
    return table.set_axis(parts["index"]).set_axis(parts["labels"], axis=1)


def zone_parts(zone: dt.tzinfo) -> Parts | None:
    """A fixed offset, or a name in the time zone database as zoneinfo, pytz or dateutil has it."""
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)
    name = name or getattr(zone, "_filename", "").rpartition("zoneinfo/")[2]
    if name:
        return {"name": name}
    offset = zone.utcoffset(None)
    return None if offset is None else {"seconds": offset.total_seconds()}


def zone(parts: Parts) -> dt.tzinfo:
    if "name" in parts:
        return pd.DatetimeTZDtype(tz=parts["name"]).tz
    return dt.timezone(dt.timedelta(seconds=parts["seconds"]))
