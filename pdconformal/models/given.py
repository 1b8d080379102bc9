"""Predictions that were made elsewhere, and stand in columns of the frame."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array, Rows
from pdconformal.core.terms import Terms
from pdconformal.errors import listing
from pdconformal.models.base import Regressor
from pdconformal.models.solver import PointModel


def column_values(rows: Rows, label: Hashable) -> Array:
    return pd.Series(rows.columns[label]).to_numpy(dtype=float)


@dataclass(frozen=True)
class GivenPredictions(Regressor):
    """The prediction is the mean of the `centre` columns: one, or two quantiles."""

    centre: tuple[Hashable, ...]
    columns: tuple[Hashable, ...] = ()  # those, and any that the score reads

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", f"the predictions in {listing(self.columns)}")

    def terms_that_matter(self, terms: Terms, rows: Rows) -> Terms:
        return Terms()

    def fit(self, rows: Rows) -> PointModel:
        return self.predict

    def predict(self, rows: Rows) -> Array:
        return np.mean([column_values(rows, label) for label in self.centre], axis=0)
