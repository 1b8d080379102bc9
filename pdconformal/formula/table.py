"""`ColumnTable`: the clean columns that a formula's code runs on, and what each lacks."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from enum import Enum
from functools import reduce

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array
from pdconformal.errors import ConformalError, warn
from pdconformal.formula.columns import Column, ColumnValues, is_missing
from pdconformal.formula.names import column

NO_ROWS = np.empty(0, np.intp)


def selection(mask: Array) -> Array | slice:
    """An index that makes no copy when it selects everything."""
    return slice(None) if mask.all() else mask


def all_but(positions: Array, count: int) -> Array:
    """A mask of `count` rows that leaves out these."""
    mask = np.ones(count, bool)
    mask[positions] = False
    return mask


@dataclass(eq=False)
class ColumnTable:
    values: Mapping[Hashable, ColumnValues]
    missing: Mapping[Hashable, Array]  # their positions, in each column that has any
    n_rows: int

    @classmethod
    def of(cls, values: Mapping[Hashable, ColumnValues], n_rows: int) -> ColumnTable:
        return cls(values, _find_missing(values, values), n_rows)

    @classmethod
    def read(cls, frame: pd.DataFrame, columns: Mapping[Hashable, Column]) -> ColumnTable:
        """A frame's columns, cast to what they were in training."""
        values = {k: known.read(column(frame, k, "The formula")) for k, known in columns.items()}
        return cls.of(values, len(frame))

    def __len__(self) -> int:
        return self.n_rows

    def __getitem__(self, label: Hashable) -> ColumnValues:
        return self.values[label]

    def only(self, labels: Iterable[Hashable]) -> ColumnTable:
        values = {label: self.values[label] for label in labels}
        return ColumnTable(
            values, {k: self.missing[k] for k in values if k in self.missing}, self.n_rows
        )

    def missing_in(self, labels: Iterable[Hashable]) -> Array:
        """The positions of the rows that lack any of these columns."""
        found = [self.missing[label] for label in labels if label in self.missing]
        return reduce(np.union1d, found) if found else NO_ROWS

    def take(self, positions: Array) -> ColumnTable:
        values = {label: values[positions] for label, values in self.values.items()}
        return ColumnTable(values, _find_missing(values, self.missing), len(positions))

    def where(self, mask: Array) -> ColumnTable:
        return self if mask.all() else self.take(np.flatnonzero(mask))

    def without(self, positions: Array) -> ColumnTable:
        return self.where(all_but(positions, self.n_rows)) if len(positions) else self


def _find_missing(
    values: Mapping[Hashable, ColumnValues], labels: Iterable[Hashable]
) -> dict[Hashable, Array]:
    positions = {label: is_missing(values[label]).nonzero()[0] for label in labels}
    return {label: at for label, at in positions.items() if len(at)}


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


def medians_without(x: Array, otherwise: float) -> Array:
    """The median of the known values, with each row left out in turn."""
    ordered = np.sort(x[~np.isnan(x)])
    n = len(ordered) - 1
    if n < 1:
        return np.where(np.isnan(x), median_of(x, otherwise), otherwise)
    # The j-th value stays if the row left out is above it, and else the next takes its place.
    low, high = (
        np.where(x > ordered[j], ordered[j], ordered[j + 1]) for j in ((n - 1) // 2, n // 2)
    )
    return np.where(np.isnan(x), np.median(ordered), (low + high) / 2)


def medians_with(x: Array, new: Array, otherwise: float) -> Array:
    """The median of the known values, with each new one added in turn."""
    ordered = np.r_[-np.inf, np.sort(x[~np.isnan(x)]), np.inf]
    n = len(ordered) - 1
    # The j-th value becomes the new one, held between its neighbours.
    low, high = (np.clip(new, *ordered[j : j + 2]) for j in ((n - 1) // 2, n // 2))
    return np.where(np.isnan(new), median_of(x, otherwise), (low + high) / 2)
