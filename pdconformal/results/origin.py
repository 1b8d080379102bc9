"""`Origin`: the record that a result keeps of the call that made it."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array
from pdconformal.fitting.predictor import Predictor
from pdconformal.results.checks.of_result import Checks


class Origin(NamedTuple):
    fit: Any  # the `Fit` that users see
    predictor: Predictor
    checks: Checks  # with the guarantees
    mean_sizes: dict[float, float]  # by alpha: of the widths, or the numbers of labels
    long: bool  # there is an `alpha` column
    response: Hashable | None  # the result's column of responses, if it has one
    renamed: dict[Hashable, str]  # input columns that made way for the result's
    n_fits: int
    notes: list[str]  # on the rows that were predicted
    own_rows: OwnRowFinder | None  # if there was a training row among them

    @property
    def alphas(self) -> tuple[float, ...]:
        return tuple(self.mean_sizes)


class OwnRowFinder(NamedTuple):
    """Which rows of the input were training rows, and how to know them again after sorting."""

    ids: Array  # -1 for any other row
    labels: pd.Index
    # Numbers that tell the rows apart, the most telling first.
    identifiers: Mapping[Hashable, Array]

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
