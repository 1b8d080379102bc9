"""`ColumnTable`: the clean columns that a formula's code runs on, with their gaps found once."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array
from pdconformal.formula.columns import Column, ColumnValues, is_gap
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
    gaps: Mapping[Hashable, Array]  # their positions, in each column that has any
    n_rows: int

    @classmethod
    def of(cls, values: Mapping[Hashable, ColumnValues], n_rows: int) -> ColumnTable:
        return cls(values, _find_gaps(values, values), n_rows)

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
        return ColumnTable(values, {k: self.gaps[k] for k in values if k in self.gaps}, self.n_rows)

    def gaps_in(self, labels: Iterable[Hashable]) -> Array:
        """The positions of the rows that lack any of these columns."""
        found = [self.gaps[label] for label in labels if label in self.gaps]
        return reduce(np.union1d, found) if found else NO_ROWS

    def take(self, positions: Array) -> ColumnTable:
        values = {label: values[positions] for label, values in self.values.items()}
        return ColumnTable(values, _find_gaps(values, self.gaps), len(positions))

    def where(self, mask: Array) -> ColumnTable:
        return self if mask.all() else self.take(np.flatnonzero(mask))

    def without(self, positions: Array) -> ColumnTable:
        return self.where(all_but(positions, self.n_rows)) if len(positions) else self


def _find_gaps(
    values: Mapping[Hashable, ColumnValues], labels: Iterable[Hashable]
) -> dict[Hashable, Array]:
    positions = {label: is_gap(values[label]).nonzero()[0] for label in labels}
    return {label: at for label, at in positions.items() if len(at)}
