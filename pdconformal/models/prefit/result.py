"""A statsmodels result, and what it records of its columns, its levels and its response."""

from __future__ import annotations

import re
from collections.abc import Hashable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core.rows import Rows
from pdconformal.errors import ConformalError
from pdconformal.models.linear import coefficient_table, degrees_of
from pdconformal.models.prefit.base import Prefit
from pdconformal.models.prefit.inputs import (
    CALIBRATE,
    CalibrationFrame,
    Constant,
    FittedColumns,
    FittedInputs,
)
from pdconformal.models.statsmodels.kinds import mean_parameters, refuse_class, support


class FittedResult(Prefit):
    """It is not copied: it cannot be refitted, and a copy loses functions."""

    def __init__(self, result: Any, data: CalibrationFrame) -> None:
        model = result.model
        self.name = type(model).__name__
        refuse_class(type(model), fitted=True)
        self.support = support(type(model), getattr(model, "family", None))
        self.takes_offset = any(getattr(model, k, None) is not None for k in ("offset", "exposure"))
        if model.endog is None:  # remove_data() may have erased its offset
            self.takes_offset |= data.rows.offset is not None and hasattr(model, "offset")
        shared = _count_training_rows(model, data)
        if shared:
            raise ConformalError(
                f"The {self.name} was fitted to {shared:,} of these very rows, so they cannot "
                f"calibrate it. Pass other rows, or leave out prefit and use model=sm.{self.name}."
            )
        other = _other_response(model, data)
        if other:
            raise ConformalError(
                f"The {self.name} was fitted to {other}, and the formula's response is "
                f"{data.left_side}. Write the model's own response on the left-hand side, as in "
                f"log(y) ~ ...: the bounds still come back in the units of y. {CALIBRATE}"
            )
        self.inputs = FittedInputs(self.name, self.columns_of(result), data)
        self.strict_levels = _formula_levels(model)
        super().__init__(result, data)

    @staticmethod
    def columns_of(result: Any) -> FittedColumns:
        model = result.model
        if getattr(model, "formula", None) is not None:
            return FittedColumns(any_columns=True)
        constant, given = model.data.const_idx, model.data.orig_exog
        constant = None if constant is None else int(constant)
        if isinstance(given, pd.DataFrame | pd.Series):
            table = pd.DataFrame(given)
            names = list(table.columns)
            if constant is not None:
                names[constant] = Constant(names[constant], table.iloc[0, constant])
            return FittedColumns(names=names)
        # After remove_data(), its parameters may still have the names.
        labels = pd.DataFrame(result.params).index[mean_parameters(result)]
        if isinstance(labels, pd.RangeIndex):
            return FittedColumns(count=len(labels), constant=constant)
        return FittedColumns([Constant(k) if j == constant else k for j, k in enumerate(labels)])

    @staticmethod
    def labels_of(classifier: Any) -> list[Hashable]:
        names = getattr(classifier.model, "_ynames_map", None)
        if names is None:
            return [0, 1]
        # A formula turns text into dummies such as "y[a]".
        return [name.partition("[")[2].removesuffix("]") or name for name in names.values()]

    def _call_model(self, X: Any, rows: Rows) -> Any:
        if self.inputs.wanted.any_columns:  # its formula takes no levels beyond its own
            categories = X.select_dtypes("category").items()
            X = X.assign(**{k: v.astype(object) for k, v in categories if isinstance(k, str)})
        return self.model.predict(X, **({"offset": rows.offset} if self.takes_offset else {}))

    def _regression_coefficients(self) -> pd.DataFrame | None:
        result, at = self.model, mean_parameters(self.model)
        names = [str(name) for name in self.inputs.sources]
        if self.inputs.wanted.any_columns:
            names = result.model.exog_names[at]
        errors, degrees = None, np.inf
        with suppress(AttributeError, TypeError):  # it has none, or they went with its data
            errors, degrees = np.asarray(result.bse)[at], degrees_of(result)
        return coefficient_table(names, np.asarray(result.params)[at], errors, degrees)


def _formula_levels(model: Any) -> dict[str, list[Any]]:
    """The levels of the columns that are categoricals of a patsy formula."""
    design = getattr(model.data, "model_spec", getattr(model.data, "design_info", None))
    found = {}
    for factor, info in getattr(design, "factor_infos", {}).items():
        column = re.fullmatch(r"(\w+)|C\((\w+)(?:,.*)?\)", factor.name())
        if column and info.categories:
            found[column[1] or column[2]] = list(info.categories)
    return found


def _count_training_rows(model: Any, data: CalibrationFrame) -> int:
    """How many of the calibration rows it is shown to have been fitted to.

    Unrelated frames can share an index, but not the response at every label that they share.
    """
    if model.endog is None or np.ndim(model.endog) > 1:
        return 0
    theirs, ours, index = model.endog, data.rows.y, model.data.row_labels
    if data.n_labels:
        theirs = np.array(data.fitted_labels)[theirs.astype(np.intp)]
    if np.array_equal(theirs, ours):
        return len(ours)
    if index is None or len(index) != len(theirs) or not index.is_unique:
        return 0
    found = index.to_flat_index().get_indexer(data.index.to_flat_index())
    theirs, ours = theirs[found[found >= 0]], ours[found >= 0]
    if not len(ours) or not np.allclose(theirs, ours, rtol=1e-12, atol=0):
        return 0
    shares = np.unique(ours, return_counts=True)[1] / len(ours)
    by_chance = (shares**2).sum() ** len(ours)  # that independent responses would all agree
    return len(ours) if by_chance < 1e-6 else 0


def _other_response(model: Any, data: CalibrationFrame) -> str | None:
    """What it was fitted to, if that is shown not to be the formula's response."""
    has_formula = getattr(model, "formula", None) is not None
    if model.endog is None and not has_formula:
        return None
    name, theirs = str(model.endog_names), model.endog
    if has_formula and _plain(name) == _plain(data.left_side):
        return None
    if theirs is None:
        return name
    frame = getattr(model.data, "frame", None)
    if has_formula and isinstance(frame, pd.DataFrame):
        try:
            ours = np.sort(data.response_of(frame))
        except ConformalError:  # its frame lacks the column
            pass
        else:
            nearest = ours[
                np.searchsorted(ours, theirs - 1e-9 * np.abs(theirs)).clip(0, len(ours) - 1)
            ]
            return None if np.allclose(nearest, theirs, rtol=1e-6) else name
    if name != "y" and name in data.frame and data.frame[name].dtype.kind in "iuf":
        values = data.frame[name].to_numpy(float, na_value=np.nan)
        same = np.isclose(values, data.response_of(data.frame), equal_nan=True).all()
        # np.log(df.price) keeps the name "price", so that name alone proves nothing.
        if not same and not re.search(rf"\b{re.escape(name)}\b", data.left_side):
            return name
    low, high = np.quantile(data.rows.y, [0.25, 0.75])
    if high < theirs.min() or low > theirs.max():
        return f"values from {theirs.min():.4g} to {theirs.max():.4g}, unlike most of these rows'"
    return None


def _plain(expression: str) -> str:
    return re.sub(r"\b(np|numpy)\.|\s", "", expression)
