"""`new_data` in any of the forms that people give it, as a DataFrame."""

from __future__ import annotations

from collections.abc import Collection, Hashable
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.errors import ConformalError


def as_frame(data: Any, predictors: Collection[Hashable] = ()) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, pd.Series):
        if list(predictors) == [data.name] and data.name not in data.index:  # as df["x"] gives it
            return data.to_frame()
        return data.to_frame().T.infer_objects()  # one row, as df.iloc[0] gives it
    if hasattr(data, "to_pandas"):  # polars and Arrow
        return as_frame(data.to_pandas(), predictors)
    if not isinstance(data, dict):
        raise ConformalError(
            f"new_data must be a pandas or polars DataFrame, or a dict such as {{'x': [1, 2]}}, "
            f"not {type(data).__name__}."
        )
    try:
        return pd.DataFrame([data] if all(np.ndim(v) == 0 for v in data.values()) else data)
    except ValueError as error:
        raise ConformalError(
            f"new_data does not make a table: {error}. Give each column one value, or a list "
            "as long as the others."
        ) from error


def has_labels(data: Any) -> bool:
    """Whether its rows have labels of their own, by which a training row could be known."""
    return isinstance(data, pd.DataFrame | pd.Series)
