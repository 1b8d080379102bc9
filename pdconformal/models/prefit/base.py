"""`Prefit`: a fitted regressor or classifier, whose `fit` learns nothing."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core.rows import MISSING, UNSEEN, Array, Rows
from pdconformal.core.terms import Terms
from pdconformal.errors import ConformalError, in_words
from pdconformal.models.base import ModelAdapter, checked_predictions
from pdconformal.models.classifier import NO_OFFSET, LabelProbabilities, every_column
from pdconformal.models.levels import Codes, mean_over_levels
from pdconformal.models.missing import complete_sample, input_names, refused_among, with_missing
from pdconformal.models.prefit.inputs import (
    CALIBRATE,
    CalibrationFrame,
    FittedColumns,
    FittedInputs,
)
from pdconformal.models.solver import PointModel


class Prefit(ModelAdapter):
    """A subclass sets these attributes, and then calls this `__init__`."""

    inputs: FittedInputs
    #: The levels of each column in which it refuses others. Those get the average level.
    strict_levels: dict[str, list[Any]]
    takes_offset = False

    def __init__(self, model: Any, data: CalibrationFrame) -> None:
        self.model, self.columns = model, self.inputs.columns
        self.n_labels, self.places = data.n_labels, np.array(data.fitted_labels)
        has_offset = data.rows.offset is not None
        if self.n_labels and (self.takes_offset or has_offset):
            raise ConformalError(NO_OFFSET)
        if self.takes_offset != has_offset:
            raise ConformalError(
                f"The {self.name} was fitted {'with' if self.takes_offset else 'without'} an "
                f"offset, and the formula must agree. Add or remove its offset() term. {CALIBRATE}"
            )

    @staticmethod
    @abstractmethod
    def columns_of(model: Any) -> FittedColumns:
        """What a fitted model records of its columns."""

    @staticmethod
    @abstractmethod
    def labels_of(classifier: Any) -> list[Hashable]:
        """The labels of a fitted classifier's probabilities, in order."""

    @abstractmethod
    def _call_model(self, X: Any, rows: Rows) -> Any: ...

    @abstractmethod
    def _regression_coefficients(self) -> pd.DataFrame | None: ...

    def fit(self, rows: Rows) -> PointModel:
        return self.predict

    def terms_that_matter(self, terms: Terms, rows: Rows) -> Terms:
        return Terms()  # nothing is refitted

    def predict(self, rows: Rows) -> Array:
        try:
            if self.n_labels:
                return LabelProbabilities(self._probabilities, self.places, self.n_labels)(rows)
            return checked_predictions(self._unchecked(rows), rows)
        except Exception as error:
            raise ConformalError(
                f"The fitted {self.name} cannot predict these rows. {in_words(error).rstrip('.')}. "
                f"Give it the columns and levels that it was fitted to. {CALIBRATE}"
            ) from error

    def _probabilities(self, rows: Rows) -> Array:
        return every_column(self._unchecked(rows))

    def _unchecked(self, rows: Rows) -> Any:
        X = self.inputs(rows)
        codes = self._codes(X)
        if not codes:
            return self._call_model(X, rows)

        def predict(at: Any, tried: Codes) -> Any:
            some = X.iloc[at].reset_index(drop=True)
            for name, found in tried.items():
                some[name] = _with_levels(some[name], self.strict_levels[name], found)
            return self._call_model(some, rows[at])

        sizes = {name: len(known) for name, known in self.strict_levels.items()}
        return mean_over_levels(predict, codes, sizes, X.shape)

    def _codes(self, X: Any) -> dict[str, Array]:
        return {
            name: np.where(
                X[name].isna(), MISSING, pd.Index(known).get_indexer(X[name].astype(object))
            )
            for name, known in self.strict_levels.items()
            if name in getattr(X, "columns", ()) and known
        }

    def unknown_levels(self, rows: Rows) -> dict[str, list[Hashable]]:
        if not self.strict_levels:
            return {}
        X = self.inputs(rows)
        unknown = {name: X[name][codes == UNSEEN] for name, codes in self._codes(X).items()}
        return {name: values.unique().tolist() for name, values in unknown.items() if len(values)}

    def refuses_missing(self, rows: Rows) -> set[str]:
        row = complete_sample(rows, 1)[0]
        self.predict(row)  # any other failure is not to be blamed on missing values

        def trial(names: Sequence[str]) -> Array:
            tried = with_missing(row, ["", *names])  # a whole row too, so that no column is empty
            values = np.asarray(self._unchecked(tried), float)
            return np.isfinite(values.reshape(len(tried), -1)).all(axis=1)[1:]

        return refused_among(input_names(rows), trial)

    def library_model(self, rows: Rows, model: PointModel | None) -> Any:
        return self.model

    def coefficients(self, rows: Rows, model: PointModel | None) -> pd.DataFrame | None:
        return None if self.n_labels else self._regression_coefficients()


def _with_levels(given: pd.Series, known: list[Any], codes: Array) -> pd.Series:
    """The known levels that the codes stand for. A missing value stays as it was given."""
    values = np.array([*known, np.nan], object)[np.maximum(codes, -1)]
    column = pd.Series(np.where(codes < 0, given.to_numpy(object), values), dtype=object)
    return column if given.dtype.kind == "O" else column.infer_objects()
