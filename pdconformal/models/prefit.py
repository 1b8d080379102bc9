"""A model that was fitted elsewhere. It gets the columns that it was fitted to."""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core.rows import MISSING, UNSEEN, Array, Rows
from pdconformal.core.terms import Terms
from pdconformal.errors import ConformalError
from pdconformal.models.base import Regressor, checked_predictions
from pdconformal.models.coefficients import coefficient_table, estimator_coefficients
from pdconformal.models.fitted_inputs import (
    CALIBRATE,
    CalibrationFrame,
    FittedInputs,
    Wanted,
)
from pdconformal.models.gaps import complete_sample, input_names, refused_among, with_gaps
from pdconformal.models.levels import Codes, mean_over_levels
from pdconformal.models.result_records import formulas_levels, other_response, wanted_by_result
from pdconformal.models.solver import PointModel


def is_result(model: Any) -> bool:
    """Whether it is what a statsmodels `fit` returns."""
    return hasattr(model, "params") and hasattr(getattr(model, "model", None), "endog")


def wanted_by(model: Any) -> Wanted:
    """What a fitted model records of its columns, wherever its library keeps that."""
    return wanted_by_result(model.model) if is_result(model) else _wanted_by_estimator(model)


def prefit_regressor(model: Any, data: CalibrationFrame) -> Prefit:
    regressor = (FittedResult if is_result(model) else FittedEstimator)(model, data)
    if regressor.takes_offset != (data.rows.offset is not None):
        raise ConformalError(
            f"The {regressor.name} was fitted {'with' if regressor.takes_offset else 'without'} an "
            f"offset, and the formula must agree. Add or remove its offset() term. {CALIBRATE}"
        )
    return regressor


class Prefit(Regressor):
    model: Any
    inputs: FittedInputs
    takes_offset = False
    #: The levels of each column in which it refuses others. Those get the average level.
    strict_levels: Mapping[str, list[Any]] = {}

    @abstractmethod
    def _predict(self, X: Any, rows: Rows) -> Any: ...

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

    def _with_levels(self, known: list[Any], codes: Array, given: pd.Series) -> Any:
        values = np.array([*known, np.nan], object)[np.maximum(codes, -1)]
        values = pd.Series(np.where(codes < 0, given.to_numpy(object), values), dtype=object)
        return values if given.dtype.kind == "O" else values.infer_objects()

    def _answers(self, rows: Rows) -> Any:
        X = self.inputs(rows)
        if not (codes := self._codes(X)):
            return self._predict(X, rows)

        def predict(at: Any, tried: Codes) -> Any:
            some = X.iloc[at].reset_index(drop=True)
            for name, found in tried.items():
                some[name] = self._with_levels(self.strict_levels[name], found, some[name])
            return self._predict(some, rows[at])

        sizes = {name: len(known) for name, known in self.strict_levels.items()}
        return mean_over_levels(predict, codes, sizes, X.shape)

    def _checked(self, predictions: Any, rows: Rows) -> Array:
        return checked_predictions(predictions, rows)

    def terms_that_matter(self, terms: Terms, rows: Rows) -> Terms:
        return Terms()  # nothing is refitted

    def fit(self, rows: Rows) -> PointModel:
        return self.predict

    def predict(self, rows: Rows) -> Array:
        try:
            return self._checked(self._answers(rows), rows)
        except Exception as error:
            cause = "" if isinstance(error, ConformalError) else f"{type(error).__name__}: "
            raise ConformalError(
                f"The fitted {self.name} cannot predict these rows. {cause}"
                f"{str(error).strip().rstrip('.')}. Give it the columns and levels that it was "
                f"fitted to. {CALIBRATE}"
            ) from error

    def refuses_gaps(self, rows: Rows) -> set[str]:
        row = complete_sample(rows, 1)[0]
        self.predict(row)  # any other failure is not to be blamed on gaps

        def trial(names: Sequence[str]) -> Array:
            tried = with_gaps(row, ["", *names])  # a whole row too, so that no column is empty
            values = np.asarray(self._answers(tried), float)
            return np.isfinite(values.reshape(len(tried), -1)).all(axis=1)[1:]

        return refused_among(input_names(rows), trial)

    def library_model(self, rows: Rows, model: PointModel | None) -> Any:
        return self.model


class FittedEstimator(Prefit):
    """A fitted estimator or wrapper, or a native Booster."""

    def __init__(self, model: Any, data: CalibrationFrame) -> None:
        from pdconformal.models.libraries import library_of, plain_name

        self.name, wanted = type(model).__name__, wanted_by(model)
        self.model = copy.deepcopy(model)  # the user may go on to fit theirs again
        self.first = _first_step(self.model)
        self.library, self.first_library = library_of(model), library_of(self.first)
        spelt = plain_name if self.first_library.plain_names else str
        self.inputs = FittedInputs(self.name, wanted, data, spelt)
        self.columns = self.inputs.columns
        self.strict_levels = self.first_library.strict_levels(self.first)

    def _with_levels(self, known: list[Any], codes: Array, given: pd.Series) -> Any:
        if self.first_library.plain_names:  # a booster
            return pd.Categorical.from_codes(np.maximum(codes, -1), known)
        return super()._with_levels(known, codes, given)

    def _predict(self, X: Any, rows: Rows) -> Any:
        return self.library.predict(self.model, self._prepared(X))

    def _prepared(self, X: Any) -> Any:
        if isinstance(X, pd.DataFrame):
            X = self.first_library.prepared(self.first, X)
            if self.inputs.wanted.stored and self.inputs.wanted.count is not None:
                X = X.set_axis(range(X.shape[1]), axis=1)  # it was fitted without names
        return X

    def coefficients(self, rows: Rows, model: PointModel | None) -> pd.DataFrame | None:
        return estimator_coefficients(self.model, [str(name) for name in self.inputs.sources])


def _chosen(model: Any) -> Any:
    """The estimator behind a search or a `FrozenEstimator`."""
    from sklearn.frozen import FrozenEstimator

    if isinstance(model, FrozenEstimator):
        return _chosen(model.estimator)
    return _chosen(model.best_estimator_) if hasattr(model, "best_estimator_") else model


def _first_step(model: Any) -> Any:
    """The part of a fitted wrapper that its columns reach unchanged."""
    from sklearn.pipeline import Pipeline

    from pdconformal.models.libraries import CatBoost, LightGBM, XGBoost, library_of
    from pdconformal.models.wrappers import steps

    model = _chosen(model)
    for member in getattr(model, "named_estimators_", {}).values():  # a stack, or a vote
        if isinstance(library_of(member), CatBoost | LightGBM | XGBoost):
            return member
    if isinstance(model, Pipeline):
        return _first_step(steps(model)[0])
    return _first_step(model.regressor_) if hasattr(model, "regressor_") else model


def _wanted_by_estimator(model: Any) -> Wanted:
    from sklearn.pipeline import Pipeline

    from pdconformal.models.column_requests import Requests
    from pdconformal.models.libraries import library_of
    from pdconformal.models.wrappers import steps

    last = _chosen(model)
    while isinstance(last, Pipeline):
        last = _chosen(steps(last)[-1])
    if (
        isinstance(model, type)
        or not hasattr(model, "predict")
        or not (library_of(last).is_fitted(last))
    ):
        raise ConformalError(
            "prefit=True needs a model that is already fitted, to other rows. Pass "
            "model=estimator.fit(X, y) or a statsmodels result, or leave out prefit. For "
            "predictions made elsewhere, use df.conformal.calibrate(response, pred=column)."
        )
    first = _first_step(model)
    found = library_of(first).fitted_columns(first)
    if isinstance(found, list):
        return Wanted(names=found)
    requests = Requests.of(_chosen(model)) if hasattr(model, "fit") else Requests()
    if requests.one_document:
        return Wanted(count=1, stored=True, one_document=True)
    takes_levels = requests.all_levels or requests.positional or bool(requests.as_text)
    if hasattr(first, "get_cat_feature_indices"):  # CatBoost, which may be told in `fit`
        takes_levels = bool(first.get_cat_feature_indices())
    return Wanted(count=found, stored=takes_levels or (found is None and first is not last))


class FittedResult(Prefit):
    """A statsmodels result. It is not copied: it cannot be refitted, and a copy loses functions."""

    def __init__(self, result: Any, data: CalibrationFrame) -> None:
        from pdconformal.models.stats import refuse_class, support

        self.model, model = result, result.model
        self.name = type(model).__name__
        refuse_class(type(model), fitted=True)
        self.support = support(type(model), getattr(model, "family", None))
        self.takes_offset = any(getattr(model, k, None) is not None for k in ("offset", "exposure"))
        if np.array_equal(model.endog, data.rows.y):
            raise ConformalError(
                f"The {self.name} was fitted to these very rows, so they cannot calibrate it. "
                f"Pass other rows, or leave out prefit and use model=sm.{self.name}."
            )
        if other := other_response(model, data):
            raise ConformalError(
                f"The {self.name} was fitted to {other}, and the formula's response is "
                f"{data.left_side}. Write the model's own response on the left-hand side, as in "
                f"log(y) ~ ...: the bounds still come back in the units of y. {CALIBRATE}"
            )
        self.inputs = FittedInputs(self.name, wanted_by(result), data)
        self.columns, self.strict_levels = self.inputs.columns, formulas_levels(model)

    def _predict(self, X: Any, rows: Rows) -> Any:
        if self.inputs.wanted.any_columns:  # its formula takes no levels beyond its own
            unused = X.select_dtypes("category").items()
            X = X.assign(**{k: v.astype(object) for k, v in unused if isinstance(k, str)})
        return self.model.predict(X, **({"offset": rows.offset} if self.takes_offset else {}))

    def coefficients(self, rows: Rows, model: PointModel | None) -> pd.DataFrame | None:
        from pdconformal.models.stats import mean_parameters

        result = self.model
        names = list(result.model.exog_names)
        if not self.inputs.wanted.reads_stored_columns:
            names = [str(name) for name in self.inputs.sources]
        at = mean_parameters(result.model)
        errors = np.asarray(result.bse)[at] if hasattr(result, "bse") else None
        estimate = np.asarray(result.params)[at]
        return coefficient_table(
            names[at] if len(names) > len(estimate) else names, estimate, errors
        )
