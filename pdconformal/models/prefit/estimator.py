"""A fitted estimator or wrapper, or a native Booster."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from pdconformal.core.capture import captured
from pdconformal.core.rows import Array, Rows
from pdconformal.errors import ConformalError
from pdconformal.models.classifier import check_probabilities
from pdconformal.models.libraries import library_of
from pdconformal.models.libraries.base import plain_name
from pdconformal.models.libraries.boosters import Booster
from pdconformal.models.prefit.base import Prefit
from pdconformal.models.prefit.inputs import CalibrationFrame, FittedColumns, FittedInputs
from pdconformal.models.scikit.coefficients import regressor_coefficients
from pdconformal.models.scikit.column_requests import ColumnRequests
from pdconformal.models.scikit.wrappers import chosen_estimator, fresh_copy, steps
from pdconformal.models.solver import PointModel


class FittedEstimator(Prefit):
    def __init__(self, model: Any, data: CalibrationFrame) -> None:
        self.name, wanted = type(model).__name__, self.columns_of(model)
        model = copy.deepcopy(model)  # the user may go on to fit theirs again
        spelt = plain_name if library_of(_reader_of_columns(model)).plain_names else str
        self.inputs = FittedInputs(self.name, wanted, data, spelt)
        super().__init__(model, data)
        self._read_levels()

    def _read_levels(self) -> None:
        self.reader = _reader_of_columns(self.model)
        self.strict_levels = library_of(self.reader).strict_levels(self.reader, self.inputs.dtypes)

    def refuse_seen_rows(self, rows: Rows) -> None:
        rows = rows[np.isin(rows.y, self.places)] if self.n_labels else rows
        seen, n_trained, last = False, None, _last_estimator(self.model)
        # The tests run the user's code. A model that cannot be copied and fitted goes untested.
        with captured():
            with suppress(Exception):
                n_trained = library_of(last).training_size(last)
            with suppress(Exception):
                can_be_cloned = hasattr(last, "get_params")
                seen = can_be_cloned and saw_rows(self.predict, self._fit_copy, rows, n_trained)
        if seen:
            raise ConformalError(
                f"The {self.name} was fitted to these very rows, or to many of them: it errs on "
                "them as a copy of it does that is fitted to them. Its errors at new rows would be "
                "larger, so these cannot calibrate it. Pass only rows that it has not seen, or "
                "leave out prefit=True to have it refitted."
            )

    def _fit_copy(self, rows: Rows) -> PointModel:
        """Fit an estimator with the same settings to these rows."""
        twin, y = copy.copy(self), rows.y
        twin.model = fresh_copy(chosen_estimator(self.model), 0)
        last = _last_estimator(self.model)
        library_of(last).keep_rounds(last, _last_estimator(twin.model))
        if self.n_labels:
            y = np.asarray(self.model.classes_)[pd.Index(self.places).get_indexer(y)]
        twin.model.fit(self._prepared(self.inputs(rows)), y)
        if self.n_labels:
            kept = pd.Index(self.model.classes_).get_indexer(twin.model.classes_)
            twin.places = self.places[kept]
        twin._read_levels()
        return twin.predict

    @staticmethod
    def columns_of(model: Any) -> FittedColumns:
        last = _last_estimator(model)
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
        labels = np.asarray(getattr(classifier, "classes_", [])).tolist()
        if len(labels) < 2:
            raise ConformalError(
                f"The fitted {type(classifier).__name__} must have classes_, with two labels or "
                "more: one for each column of its probabilities."
            )
        return labels

    def _prepared(self, X: Any) -> Any:
        if isinstance(X, pd.DataFrame):
            X = library_of(self.reader).prepared(self.reader, X, self.strict_levels)
            if self.inputs.wanted.stored and self.inputs.wanted.count is not None:
                X = X.set_axis(range(X.shape[1]), axis=1)  # it was fitted without names
        return X

    def _call_model(self, X: Any, rows: Rows) -> Any:
        if self.n_labels:
            return self.model.predict_proba(self._prepared(X))
        return library_of(self.model).predict(self.model, self._prepared(X))

    def _regression_coefficients(self) -> pd.DataFrame | None:
        return regressor_coefficients(self.model, [str(name) for name in self.inputs.sources])


def _last_estimator(model: Any) -> Any:
    """The estimator at the end of any Pipelines and fitted searches."""
    last = chosen_estimator(model)
    return _last_estimator(steps(last)[-1]) if isinstance(last, Pipeline) else last


def _reader_of_columns(model: Any) -> Any:
    """The part of a fitted wrapper that its columns reach unchanged."""
    model = chosen_estimator(model)
    for member in getattr(model, "named_estimators_", {}).values():  # a stack, or a vote
        if isinstance(library_of(member), Booster):
            return member
    if isinstance(model, Pipeline):
        return _reader_of_columns(steps(model)[0])
    return _reader_of_columns(model.regressor_) if hasattr(model, "regressor_") else model


# Whether a fitted model was trained on the rows that are to calibrate it.
#
# An estimator does not keep its rows, so it is compared with copies of it that are fitted to these.


Refit = Callable[[Rows], PointModel]

#: The most rows to which a copy is fitted before anything looks wrong.
MOST_REPRODUCED, FIRST_SAMPLE = 10_000, 600
#: With fewer rows, the copies' errors are too unsteady to judge by.
FEWEST = 25
#: Past this many times as many training rows, a model may rightly be far better than any copy.
MOST_TIMES = 10
#: Errors are taken to fall at least as fast as the number of training rows to this power.
LEAST_RATE = 1 / 3


def saw_rows(model: PointModel, refit: Refit, rows: Rows, n_trained: float | None) -> bool:
    """Whether it is shown to have seen them. `n_trained` is how many rows it saw, if known."""
    n, is_close = len(rows), False
    if n <= MOST_REPRODUCED and (n_trained is None or 0.9 * n < n_trained < 1.1 * n):
        predicted = model(rows)
        errors = _errors(predicted, rows, sure=1)
        distance = _distance(refit(rows)(rows), predicted)
        is_close = distance < _errors(predicted, rows).mean() / 2
        # A copy that is fitted to these rows may make the very same errors. That proves nothing if
        # they are so few that it could be chance, or if a copy would make them from any rows.
        varied = len(np.unique(predicted[errors > 1e-3 * rows.y.std()], axis=0)) > 3
        same = varied and distance < errors.mean() / 2
        if same and distance < 1e-3 * _distance(refit(rows[::2])(rows), predicted):
            return True
    if n_trained is None or n_trained > MOST_TIMES * n or n < FEWEST:
        return False
    return _errs_too_little(model, refit, rows, n_trained, is_close)


def _errs_too_little(
    model: PointModel, refit: Refit, rows: Rows, n_trained: float, is_close: bool
) -> bool:
    """Whether its errors are like a copy's in-sample errors, and too small for held-out ones.

    The first is enough if it `is_close`, row by row, to a copy that is fitted to all these rows.
    """
    order, size = np.random.default_rng(0).permutation(len(rows)), FIRST_SAMPLE
    while True:
        sample = rows[order[:size]]
        own = _errors(model(sample), sample)
        inside, outside = _errors_of_halves(refit, sample, 1)
        # Copies that barely overfit may be short of rows, and improve by leaps when given more.
        overfit = inside.mean() < 0.6 * outside.mean() and _is_positive(outside - inside, 3)
        if not overfit or own.mean() > (inside.mean() + outside.mean()) / 2:
            return False
        # It had more rows than the copies, so follow their learning curve out to its size, and
        # allow for the curve to grow steeper.
        with_a_third = _errors_of_halves(refit, sample, 3)[1]
        rate = max(LEAST_RATE, 1.3 * np.log(with_a_third.mean() / outside.mean()) / np.log(3))
        shortfall = outside * min(1, len(sample) / 2 / n_trained) ** rate - own
        if is_close or _is_positive(shortfall, 4):
            return True
        if size >= len(rows):
            return False
        size *= 4


def _errors_of_halves(refit: Refit, rows: Rows, step: int) -> tuple[Array, Array]:
    """Each row's error under a copy fitted to its own half of the rows, and to the other half.

    A copy gets one in `step` of its half. The halves are alike in their responses.
    """
    rank = rows.y.argsort(kind="stable").argsort()
    first, second = (_errors(refit(rows[rank % (2 * step) == k])(rows), rows) for k in (0, 1))
    in_first = rank % 2 == 0
    return np.where(in_first, first, second), np.where(in_first, second, first)


def _is_positive(values: Array, standard_errors: float) -> bool:
    """Whether their mean is above zero by so many standard errors."""
    return bool(values.mean() > standard_errors * values.std() / np.sqrt(len(values)))


def _distance(first: Array, second: Array) -> float:
    """The mean distance between two models' predictions, or their most unlike probabilities."""
    return float(np.abs(first - second).reshape(len(first), -1).max(axis=1).mean())


def _errors(predicted: Array, rows: Rows, sure: float = 0.9) -> Array:
    """The absolute residuals, or how far the true label's probability falls short of `sure`.

    Above 0.9, a probability says more about the number of training rows than about this row.
    """
    if predicted.ndim == 1:
        return np.abs(rows.y - predicted)
    return np.maximum(0, sure - predicted[np.arange(len(rows)), rows.y.astype(np.intp)])
