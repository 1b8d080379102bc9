"""`Classifier`: a model whose prediction for a row is a probability for each label."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array, Rows
from pdconformal.errors import ConformalError
from pdconformal.models.base import ModelAdapter
from pdconformal.models.linear import coefficient_table
from pdconformal.models.solver import PointModel

NO_OFFSET = "A classifier cannot take an offset(). Make it an ordinary term."


class Classifier(ModelAdapter):
    """A subclass fits the labels that its rows have. The others get probability 0."""

    classes: Sequence[Hashable]

    @abstractmethod
    def fit_present(self, rows: Rows, present: Array) -> PointModel:
        """The fit to rows that have the labels `present`, of which there are at least two."""

    def rows_that_count(self, rows: Rows) -> Rows:
        """A label is not present if all its rows have weight 0."""
        return rows[rows.weight > 0] if rows.weight is not None and rows.weight.any() else rows

    def fit(self, rows: Rows) -> PointModel:
        rows = self.rows_that_count(rows)
        present = np.unique(rows.y).astype(np.intp)
        if len(present) > 1:
            return self.fit_present(rows, present)
        return LabelProbabilities(_certain, present, len(self.classes))

    def table(
        self, terms: Sequence[str], labels: Array, estimate: Any, std_error: Any = None
    ) -> pd.DataFrame:
        """From a column for each of `labels`. Beyond two classes, those index them."""
        errors = None if std_error is None else np.ravel(std_error, order="F")
        table = coefficient_table(list(terms) * len(labels), np.ravel(estimate, order="F"), errors)
        if len(self.classes) > 2:
            names = [self.classes[int(k)] for k in labels]
            table.index = pd.MultiIndex.from_product([names, terms], names=["label", "term"])
        return table


def check_probabilities(estimator: Any) -> None:
    if not hasattr(estimator, "predict_proba"):
        raise ConformalError(
            f"Label sets need probabilities, and this {type(estimator).__name__} has no "
            "predict_proba. Wrap it in CalibratedClassifierCV, or use another classifier."
        )


def every_column(probabilities: Any) -> Array:
    """statsmodels gives only the second label's probability if there are two."""
    p = np.asarray(probabilities, dtype=float)
    return np.column_stack([1 - p, p]) if p.ndim == 1 else p


def _certain(rows: Rows) -> Array:
    return np.ones((len(rows), 1))


@dataclass(frozen=True, eq=False)
class LabelProbabilities:
    """Checks a model's probabilities, and puts its columns in their places among all the labels."""

    model: Any
    places: Array
    n_labels: int

    def __call__(self, rows: Rows) -> Array:
        found = np.asarray(self.model(rows), dtype=float)
        if found.shape != (len(rows), len(self.places)):
            raise ConformalError(
                f"It gave probabilities of shape {found.shape} for {len(rows):,} rows and "
                f"{len(self.places):,} labels. Use a classifier with one column for each label."
            )
        sound = (found >= -1e-6) & (found <= 1 + 1e-6)
        if not sound.all():
            raise ConformalError(
                f"It gave {(~sound).any(axis=1).sum():,} of {len(rows):,} rows a probability that "
                "is NaN or not between 0 and 1. Check that the model converges."
            )
        probabilities = np.zeros((len(rows), self.n_labels))
        probabilities[:, self.places] = found
        return probabilities
