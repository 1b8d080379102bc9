"""`Origin`: the record that a result keeps of the call that made it."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array
from pdconformal.data.batch import Batch
from pdconformal.display.table import fingerprint
from pdconformal.fitting.predictor import Predictor
from pdconformal.results.checks.of_result import Checks


@dataclass(frozen=True, eq=False)
class Origin:
    fit: Any  # the `Fit` that users see
    predictor: Predictor
    checks: Checks  # with the guarantees
    mean_sizes: dict[float, float]  # by alpha: of the widths, or the numbers of labels
    long: bool  # there is an `alpha` column
    response: Hashable | None  # the result's column of responses, if it has one
    renamed: dict[Hashable, str]  # input columns that made way for the result's
    n_fits: int
    n_in_pieces: int | None  # sets that have holes, if they were counted
    missing_counts: Mapping[Hashable, int]  # of the predictors, in the rows predicted
    n_unseen: int  # rows with a level that training lacked
    n_undefined: int  # rows for which a term could not be computed
    n_coincidences: int  # new rows that only happen to look like training rows
    own_rows: OwnRowFinder | None
    claimed: list[Hashable]  # the columns that its claims are about
    checksum: int | None  # of those

    @property
    def alphas(self) -> tuple[float, ...]:
        return tuple(self.mean_sizes)

    @property
    def n_own(self) -> int:
        """The training rows among those predicted."""
        return 0 if self.own_rows is None else int((self.own_rows.ids >= 0).sum())

    def describes(self, result: pd.DataFrame) -> bool:
        """Whether it still has the rows and values that the claims are about, in any order."""
        return fingerprint(result, self.claimed) == self.checksum


@dataclass(frozen=True, eq=False)
class OwnRowFinder:
    """Which rows of the input were training rows, and how to know them again after sorting."""

    ids: Array  # -1 for any other row
    labels: pd.Index
    # Numbers that tell the rows apart, the most telling first.
    identifiers: Mapping[Hashable, Array]

    @classmethod
    def of(
        cls, batch: Batch, labels: pd.Index, identifiers: Mapping[Hashable, Array]
    ) -> OwnRowFinder | None:
        """None if there was no training row."""
        if not (batch.rows.id >= 0).any():
            return None
        ids = np.nan_to_num(batch.spread(batch.rows.id), nan=-1).astype(int, copy=False)
        return cls(ids, labels, identifiers)

    def possible_ids(self, label: Hashable, identifiers: Mapping[Hashable, float]) -> list[int]:
        """The training rows that one row may be, or -1. A value that fits none is ignored."""
        matches = [
            np.isclose(values, identifiers[name], rtol=0, atol=0, equal_nan=True)
            for name, values in self.identifiers.items()
            if name in identifiers
        ]
        same = np.ones(len(self.ids), bool)
        for match in (*matches, self.labels.isin([label])):
            if (same & match).any():
                same &= match
        return pd.unique(self.ids[same]).tolist()
