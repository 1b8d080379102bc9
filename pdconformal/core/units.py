"""`Units`: what is held out together, and counts as one. Whole clusters, or else single rows."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pdconformal.core.rows import Array, Rows, combinations


@dataclass(frozen=True, eq=False)
class Units:
    """The units of n rows. They are numbered from 0, with no number skipped."""

    n: int
    cluster: Array | None = None  # each row's unit; None if each row is its own

    @classmethod
    def of(cls, rows: Rows) -> Units:
        return cls(len(rows), rows.cluster)[slice(None)]

    def __getitem__(self, which: Array | slice) -> Units:
        """The units of some of the rows, in the same order."""
        if self.cluster is None:
            return Units(np.broadcast_to(0, self.n)[which].size)
        cluster = self.cluster[which]
        return Units(len(cluster), (np.cumsum(np.bincount(cluster) > 0) - 1)[cluster])

    @cached_property
    def count(self) -> int:
        return self.n if self.cluster is None else int(self.cluster.max(initial=-1)) + 1

    @property
    def are_clusters(self) -> bool:
        """Whether any has more than one row."""
        return self.count < self.n

    @property
    def noun(self) -> str:
        return "row" if self.cluster is None else "cluster"

    @cached_property
    def of_row(self) -> Array:
        """Each row's unit."""
        return self.cluster if self.cluster is not None and self.are_clusters else np.arange(self.n)

    def count_among(self, positions: Array) -> int:
        return len(np.unique(self.of_row[positions])) if self.are_clusters else len(positions)

    def sizes_within(self, group: Array | None) -> Array | None:
        """For each row, the rows that its unit has in its group. None if all are alone."""
        if not self.are_clusters:
            return None
        cell = self.of_row if group is None else combinations([self.of_row, group], self.n)
        return np.bincount(cell)[cell]
