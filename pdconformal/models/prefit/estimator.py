"""A fitted estimator or wrapper, or a native Booster."""

from __future__ import annotations

import copy
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from pdconformal.core.rows import Rows
from pdconformal.errors import ConformalError
from pdconformal.models.classifier import check_probabilities
from pdconformal.models.libraries import BOOSTERS, library_of
from pdconformal.models.libraries.base import plain_name
from pdconformal.models.prefit.base import Prefit
from pdconformal.models.prefit.inputs import CalibrationFrame, FittedColumns, FittedInputs
from pdconformal.models.scikit.coefficients import regressor_coefficients
from pdconformal.models.scikit.column_requests import ColumnRequests
from pdconformal.models.scikit.wrappers import chosen_estimator, steps


class FittedEstimator(Prefit):
    def __init__(self, model: Any, data: CalibrationFrame) -> None:
        self.name, wanted = type(model).__name__, self.columns_of(model)
        model = copy.deepcopy(model)  # the user may go on to fit theirs again
        self.reader = _reader_of_columns(model)
        library = library_of(self.reader)
        spelt = plain_name if library.plain_names else str
        self.inputs = FittedInputs(self.name, wanted, data, spelt)
        self.strict_levels = library.strict_levels(self.reader, self.inputs.dtypes)
        super().__init__(model, data)

    @staticmethod
    def columns_of(model: Any) -> FittedColumns:
        last = chosen_estimator(model)
        while isinstance(last, Pipeline):
            last = chosen_estimator(steps(last)[-1])
        predicts = hasattr(model, "predict") and not isinstance(model, type)
        if not (predicts and library_of(last).is_fitted(last)):
            raise ConformalError(
                "prefit=True needs a model that is already fitted, to other rows. Pass "
                "model=estimator.fit(X, y) or a statsmodels result, or leave out prefit. For "
                "predictions made elsewhere, use df.conformal.calibrate(response, pred=column)."
            )
        reader = _reader_of_columns(model)
        found = library_of(reader).fitted_columns(reader)
        if isinstance(found, list):
            return FittedColumns(names=found)
        requests = (
            ColumnRequests.of(chosen_estimator(model))
            if hasattr(model, "fit")
            else ColumnRequests()
        )
        if requests.one_document:
            return FittedColumns(count=1, stored=True, one_document=True)
        takes_levels = requests.all_levels or requests.positional or bool(requests.as_text)
        if hasattr(reader, "get_cat_feature_indices"):  # CatBoost, which may be told in `fit`
            takes_levels = bool(reader.get_cat_feature_indices())
        stored = takes_levels or (found is None and reader is not last)
        return FittedColumns(count=found, stored=stored)

    @staticmethod
    def labels_of(classifier: Any) -> list[Hashable]:
        check_probabilities(classifier)
        if len(labels := np.asarray(getattr(classifier, "classes_", [])).tolist()) < 2:
            raise ConformalError(
                f"The fitted {type(classifier).__name__} must have classes_, with two labels or "
                "more: one for each column of its probabilities."
            )
        return labels

    def _call_model(self, X: Any, rows: Rows) -> Any:
        if isinstance(X, pd.DataFrame):
            X = library_of(self.reader).prepared(self.reader, X, self.strict_levels)
            if self.inputs.wanted.stored and self.inputs.wanted.count is not None:
                X = X.set_axis(range(X.shape[1]), axis=1)  # it was fitted without names
        if self.n_labels:
            return self.model.predict_proba(X)
        return library_of(self.model).predict(self.model, X)

    def _regression_coefficients(self) -> pd.DataFrame | None:
        return regressor_coefficients(self.model, [str(name) for name in self.inputs.sources])


def _reader_of_columns(model: Any) -> Any:
    """The part of a fitted wrapper that its columns reach unchanged."""
    model = chosen_estimator(model)
    for member in getattr(model, "named_estimators_", {}).values():  # a stack, or a vote
        if library_of(member) in BOOSTERS.values():
            return member
    if isinstance(model, Pipeline):
        return _reader_of_columns(steps(model)[0])
    return _reader_of_columns(model.regressor_) if hasattr(model, "regressor_") else model
