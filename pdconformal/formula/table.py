"""`ColumnTable`: the clean columns that a formula's code runs on."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array
from pdconformal.errors import ConformalError, warn
from pdconformal.formula.columns import Column, ColumnValues, is_missing
from pdconformal.formula.names import column


def selection(mask: Array) -> Array | slice:
    """An index that makes no copy when it selects everything."""
    return slice(None) if mask.all() else mask


@dataclass(eq=False)
class ColumnTable:
    values: Mapping[Hashable, ColumnValues]
    n_rows: int

    @classmethod
    def read(cls, frame: pd.DataFrame, columns: Mapping[Hashable, Column]) -> ColumnTable:
        """A frame's columns, cast to what they were in training."""
        values = {k: known.read(column(frame, k)) for k, known in columns.items()}
        return cls(values, len(frame))

    def __len__(self) -> int:
        return self.n_rows

    def __getitem__(self, label: Hashable) -> ColumnValues:
        return self.values[label]

    def only(self, labels: Iterable[Hashable]) -> ColumnTable:
        return ColumnTable({label: self[label] for label in labels}, self.n_rows)

    def has(self, labels: Iterable[Hashable]) -> Array:
        """A mask of the rows that have a value in each of these columns."""
        complete = np.ones(self.n_rows, bool)
        for label in labels:
            complete &= ~is_missing(self[label])
        return complete

    def missing(self, labels: Iterable[Hashable]) -> dict[Hashable, Array]:
        """For those of these columns that have missing values, a mask of them."""
        masks = {label: is_missing(self[label]) for label in labels}
        return {label: mask for label, mask in masks.items() if mask.any()}

    def take(self, positions: Any) -> ColumnTable:
        return ColumnTable({k: v[positions] for k, v in self.values.items()}, len(positions))

    def where(self, mask: Array) -> ColumnTable:
        return self if mask.all() else self.take(np.flatnonzero(mask))


# Rows that lack a predictor: how they are treated, and the medians that are imputed.


#: The level that an imputed category's missing values get.
MISSING_LEVEL = "(missing)"


class MissingRule(Enum):
    DROP = "drop"
    DROP_FEW = "drop, if few rows are lost"
    IMPUTE = "impute"
    PASS = "pass them to the model"
    PASS_SOME = "pass those that it takes, and drop other rows if few are lost"

    @property
    def keeps_rows(self) -> bool:
        return self in (MissingRule.IMPUTE, MissingRule.PASS, MissingRule.PASS_SOME)


def describe_missing(counts: Mapping[Hashable, int], most: int = 6) -> str:
    """The columns with the most missing values, each with its count."""
    worst = sorted(counts, key=lambda label: -counts[label])
    shown = ", ".join(f"{label!r} ({counts[label]:,})" for label in worst[:most])
    return shown + (f" and {len(worst) - most:,} more" if len(worst) > most else "")


def check_rows_lost(lost: int, rows: int, counts: Mapping[Hashable, int]) -> None:
    """By default, warn of dropping over a fifth of the rows, and refuse to drop over half."""
    if lost <= rows / 5:
        return
    message = (
        f"{lost:,} of the {rows:,} rows lack a predictor, and this model cannot take missing "
        f'values, which are in {describe_missing(counts)}. Use missing="impute" to keep every '
        'row, or missing="drop" to leave those rows out'
    )
    if lost > rows / 2:
        raise ConformalError(f"{message}.")
    warn(f"{message} without this warning.")


def median_of(x: Array, otherwise: float) -> float:
    known = x[~np.isnan(x)]
    return float(np.median(known)) if len(known) else otherwise
