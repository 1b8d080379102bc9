"""`Origin`: the record that a result keeps of the call that made it."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array
from pdconformal.data.batch import Batch
from pdconformal.fitting.guarantee import Guarantee
from pdconformal.results.checks.findings import Checks
from pdconformal.results.fitted_formula import FittedFormula


@dataclass(frozen=True, eq=False)
class Origin:
    fit: Any  # the `Fit` that users see
    fitted: FittedFormula
    guarantees: dict[float, Guarantee]  # by alpha; what is shown is `checks.guarantees`
    checks: Checks
    mean_sizes: dict[float, float]  # widths, or numbers of labels
    long: bool  # there is an `alpha` column
    response: Hashable | None  # the result's column of responses, if it has one
    renamed: dict[Hashable, str]  # input columns that made way for the result's
    n_fits: int
    n_in_pieces: int | None  # sets that have gaps, if they were counted
    gap_counts: Mapping[Hashable, int]  # of the predictors, in the rows predicted
    n_unseen: int  # rows with a level that training lacked
    n_undefined: int  # rows for which a term could not be computed
    n_coincidences: int  # new rows that only happen to look like training rows
    own_rows: OwnRowLabels | None
    checksum: int | None  # of the columns that its claims are about, to notice edits

    @property
    def n_own(self) -> int:
        """The training rows among those predicted."""
        return 0 if self.own_rows is None else int((self.own_rows.ids >= 0).sum())


def training_ids(batch: Batch) -> Array | None:
    """The training row that each row of the input is, or -1. None if there is none."""
    if not (batch.rows.id >= 0).any():
        return None
    return np.nan_to_num(batch.spread(batch.rows.id), nan=-1).astype(int, copy=False)


@dataclass(frozen=True, eq=False)
class OwnRowLabels:
    """Which rows of the input were training rows."""

    ids: Array  # -1 for any other row
    labels: pd.Index


@dataclass(frozen=True, eq=False)
class OwnRowRecord(OwnRowLabels):
    """The same, with enough of their intervals to find them after sorting."""

    pred: Array
    observed: Array | None
    lower: dict[float, Array]  # by alpha

    def in_order(self, result: pd.DataFrame) -> bool:
        """Whether the result's rows are still in the order of the input."""
        expected = np.tile(self.pred, len(self.lower))
        return "pred" in result and np.array_equal(result["pred"], expected, equal_nan=True)

    def id_of(self, row: pd.DataFrame, alpha: float, response: Hashable | None) -> int:
        """The training row that one row of the result is, or -1."""
        same = np.ones(len(self.ids), bool)
        for name, values in (
            ("lower", self.lower[alpha]),
            ("pred", self.pred),
            (response, self.observed),
        ):
            if values is not None and name in row and row[name].dtype.kind in "iuf":
                value = row[name].to_numpy(dtype=float, na_value=np.nan)[0]
                alike = same & np.isclose(values, value, rtol=0, atol=0, equal_nan=True)
                same = alike if alike.any() else same
        labelled = same & self.labels.isin([row.index[0]])
        return int(self.ids[np.argmax(labelled if labelled.any() else same)])
