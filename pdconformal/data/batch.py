"""`Batch`: what `Reader` makes of a frame."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core.rows import UNSEEN, Array, placed
from pdconformal.errors import ConformalError, counted, listing, warn
from pdconformal.formula.design import EncodedFrame


@dataclass(frozen=True, eq=False)
class Batch(EncodedFrame):
    """The rows of a frame to predict, with their groups and weights.

    A training row among them has its `id`, and is predicted without its own response.
    """

    group_names: Sequence[str] = ()  # by code, with any that training lacked at the end
    n_coincidences: int = 0  # new rows that have a training row's label and values

    def spread(self, values: Array) -> Array:
        """Put values of the usable rows in their places, with NaN for the others."""
        return placed(values, self.usable)

    @property
    def responses(self) -> Array:
        """Of the usable rows, in the units of the bounds. NaN where unknown."""
        return self.rows.y if self.observed is None else self.observed[self.usable]

    @property
    def has_unseen_level(self) -> Array:
        """For each usable row."""
        found = np.zeros(len(self.rows), bool)
        for rows in (self.rows, self.rows.spread):
            for codes in rows.codes.values() if rows else ():
                found |= codes == UNSEEN
        return found

    def warn_of_undefined_rows(self, index: pd.Index) -> None:
        if not self.undefined:
            return
        where = "; ".join(
            f"{term} is infinite or undefined in {counted(rows.sum(), 'row')} "
            f"(index {listing(index[rows], 5)})"
            for term, rows in self.undefined.items()
        )
        fix = "Mend those values, or change the term (log1p(x) allows zeros)."
        if not len(self.rows):
            raise ConformalError(f"No row can be predicted: {where}. {fix}")
        warn(f"Some rows get no interval: {where}. {fix}")

    def warn_of_unseen_levels(self) -> None:
        if self.unseen_levels:
            found = (f"{name} = {listing(new, 20)}" for name, new in self.unseen_levels.items())
            warn(
                f"No training row has {'; '.join(found)}. Such rows are predicted at the average "
                "level, and may be covered less than the others."
            )


# `new_data` in any of the forms that people give it, as a DataFrame.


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


def unused_name(name: str, frame: pd.DataFrame, suffix: str = "_") -> str:
    while name in list(frame):
        name += suffix
    return name


def rename_clashes(
    frame: pd.DataFrame, added: Iterable[Hashable]
) -> tuple[pd.DataFrame, dict[Hashable, str]]:
    """The frame with room for a result's `added` columns, and the new names of those that moved."""
    renamed = {k: unused_name(f"{k}_input", frame, "_input") for k in added if k in frame.columns}
    return (frame.rename(columns=renamed) if renamed else frame), renamed
