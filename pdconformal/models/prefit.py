"""A model that was fitted elsewhere. It gets the columns that it was fitted to."""

from __future__ import annotations

import copy
from collections.abc import Collection, Hashable
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array, Rows
from pdconformal.core.terms import Terms
from pdconformal.errors import ConformalError, listing
from pdconformal.models.base import Regressor, checked_predictions
from pdconformal.models.solver import PointModel


class Prefit(Regressor):
    """The model reads either `columns` of the frame, which travel in `Rows.columns`, or `terms`."""

    def __init__(self, model: Any, predictors: Collection[Hashable], rows: Rows) -> None:
        self.layout, self.takes_offset = rows.layout, False
        self.terms: list[int] = []  # columns of the design matrix
        self.named = False
        if hasattr(model, "params") and hasattr(model, "model"):
            self._read_result(model, predictors, rows)
        else:
            self._read_estimator(model, predictors)
        if self.takes_offset != (rows.offset is not None):
            raise ConformalError(
                f"The {self.name} was fitted {'with' if self.takes_offset else 'without'} an "
                "offset, and the formula must agree. Add or remove its offset() term."
            )
        self.model = copy.deepcopy(model)

    def _read_estimator(self, model: Any, predictors: Collection[Hashable]) -> None:
        _check_fitted(model)
        self.name = type(model).__name__
        names = list(getattr(model, "feature_names_in_", []))
        if names and names[0] != "Column_0":  # LightGBM's name for a column of an array
            self._by_name(names, predictors)
        else:
            self._by_position(getattr(model, "n_features_in_", None), None)

    def _read_result(self, result: Any, predictors: Collection[Hashable], rows: Rows) -> None:
        from pdconformal.models.stats import support

        model = result.model
        self.name = type(model).__name__
        self.support = support(type(model), getattr(model, "family", None))
        self.takes_offset = any(getattr(model, k, None) is not None for k in ("offset", "exposure"))
        if np.array_equal(model.endog, rows.y):
            raise ConformalError(
                f"The {self.name} was fitted to these very rows, so they cannot calibrate it. "
                f"Pass other rows, or leave out prefit and use model=sm.{self.name}."
            )
        constant = model.data.const_idx
        if getattr(model, "formula", None) is not None:
            self.columns = tuple(predictors)
        elif isinstance(model.data.orig_exog, pd.DataFrame):
            names = model.data.orig_exog.columns
            self._by_name(["Intercept" if name == "const" else str(name) for name in names], ())
        else:
            self._by_position(len(model.data.xnames), constant if self.layout.intercept else None)

    def _by_name(self, names: list[str], predictors: Collection[Hashable]) -> None:
        if set(names) <= set(predictors):
            self.columns = tuple(names)
        elif set(names) <= set(self.layout.names):
            self.terms, self.named = [self.layout.names.index(name) for name in names], True
        else:
            missing = [name for name in names if name not in {*predictors, *self.layout.names}]
            raise self._mismatch(f"the columns {listing(missing or names)}")

    def _by_position(self, count: int | None, constant: int | None) -> None:
        self.terms = list(range(int(self.layout.intercept), len(self.layout.names)))
        if constant is not None:
            self.terms.insert(int(constant), 0)
        if count not in (None, len(self.terms)):
            raise self._mismatch(f"{count} columns")

    def _mismatch(self, wanted: str) -> ConformalError:
        return ConformalError(
            f"The fitted {self.name} takes {wanted}, and the formula gives "
            f"{listing(self.layout.names[int(self.layout.intercept) :])}. Write the terms that it "
            "was fitted to."
        )

    def terms_that_matter(self, terms: Terms, rows: Rows) -> Terms:
        return Terms()  # nothing is refitted

    def fit(self, rows: Rows) -> PointModel:
        return self.predict

    def predict(self, rows: Rows) -> Array:
        inputs: Any = rows.X[:, self.terms]
        if self.columns:
            inputs = pd.DataFrame({name: rows.columns[name] for name in self.columns})
        elif self.named:
            inputs = pd.DataFrame(inputs, columns=[self.layout.names[j] for j in self.terms])
        offset = {"offset": rows.offset} if self.takes_offset else {}
        return checked_predictions(self.model.predict(inputs, **offset), rows)


def _check_fitted(model: Any) -> None:
    from sklearn.exceptions import NotFittedError
    from sklearn.utils.validation import check_is_fitted

    from pdconformal.models.scikit import refuse_classifier

    fitted = hasattr(model, "predict") and not isinstance(model, type)
    if fitted and hasattr(model, "__sklearn_tags__"):
        refuse_classifier(model)
        try:
            check_is_fitted(model)
        except NotFittedError:
            # Only libraries' own estimators are sure to record that they were fitted.
            fitted = not type(model).__module__.startswith(("sklearn", "xgboost", "lightgbm"))
    if not fitted:
        raise ConformalError(
            "prefit=True needs a model that is already fitted, to other rows. Pass "
            "model=estimator.fit(X, y) or a statsmodels result, or leave out prefit."
        )
