"""A model that was fitted elsewhere. It gets the columns that it was fitted to."""

from __future__ import annotations

import copy
from collections.abc import Collection, Hashable
from typing import Any

import pandas as pd

from ..errors import ConformalError, listing
from ..layout import Layout
from ..rows import Array, Rows
from .base import Predictor, Regressor, checked


class Prefit(Regressor):
    """`columns` are the frame's own columns that the model reads; they travel in `Rows.raw`."""

    def __init__(self, model: Any, layout: Layout, predictors: Collection[Hashable]) -> None:
        self.is_result = hasattr(model, "params") and hasattr(model, "model")
        if not self.is_result:
            _check_fitted(model)
        self.model, self.names = copy.deepcopy(model), layout.names
        self.columns: list[Hashable] = []
        self.wanted: list[str] | None = None
        self.first = int(layout.intercept)
        if self.is_result:
            self._read_result(predictors)
            count = len(model.model.exog_names)
            if not self.columns and self.wanted is None and model.model.exog is not None:
                count = model.model.exog.shape[1]
                self.first = int(layout.intercept and count < len(layout.names))
        else:
            self.name = type(model).__name__
            names = list(getattr(model, "feature_names_in_", []))
            if names and not names[0].startswith("Column_"):  # LightGBM's, for an array
                self._choose(names, predictors)
            count = getattr(model, "n_features_in_", len(layout.names) - self.first)
        if not self.columns and self.wanted is None and count != len(self.names) - self.first:
            raise ConformalError(
                f"The fitted {self.name} takes {count} columns, and the formula gives "
                f"{listing(self.names[self.first :])}. Write the terms that it was fitted to."
            )

    def _read_result(self, predictors: Collection[Hashable]) -> None:
        from .stats import support

        model = self.model.model
        self.name = type(model).__name__
        self.support = support(type(model), getattr(model, "family", None))
        self.had_offset = any(getattr(model, k, None) is not None for k in ("offset", "exposure"))
        if getattr(model, "formula", None) is not None:
            self.columns = list(predictors)
        elif isinstance(self.model.params, pd.Series):
            names = list(model.data.orig_exog.columns)
            self._choose(["Intercept" if name == "const" else name for name in names], ())

    def _choose(self, names: list[str], predictors: Collection[Hashable]) -> None:
        if set(names) <= set(predictors):
            self.columns = list(names)
        elif set(names) <= set(self.names):
            self.wanted = names
        else:
            missing = [name for name in names if name not in {*predictors, *self.names}]
            raise ConformalError(
                f"The fitted {self.name} takes the columns {listing(missing or names)}, which the "
                "formula does not give. Write the terms that it was fitted to."
            )

    def fit(self, rows: Rows) -> Predictor:
        return self.predict

    def predict(self, rows: Rows) -> Array:
        inputs: Any = rows.X[:, self.first :].copy()
        if self.columns:
            inputs = pd.DataFrame({name: rows.raw[str(name)] for name in self.columns})
        elif self.wanted is not None:
            inputs = pd.DataFrame(rows.X, columns=self.names)[self.wanted]
        if self.is_result and self.had_offset:
            if rows.offset is None:
                raise ConformalError(
                    "It was fitted with an offset. Add offset(...) to the formula."
                )
            return checked(self.model.predict(inputs, offset=rows.offset), rows)
        if rows.offset is not None:
            raise ConformalError("It was fitted with no offset. Remove offset() from the formula.")
        return checked(self.model.predict(inputs), rows)


def _check_fitted(model: Any) -> None:
    from sklearn.exceptions import NotFittedError
    from sklearn.utils.validation import check_is_fitted

    from .scikit import refuse_classifier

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
