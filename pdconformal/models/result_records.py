"""What a statsmodels result records of its columns, its levels and its response."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.errors import ConformalError
from pdconformal.models.fitted_inputs import CALIBRATE, CalibrationFrame, Constant, Wanted


def wanted_by_result(model: Any) -> Wanted:
    if getattr(model, "formula", None) is not None:
        return Wanted(any_columns=True)
    constant, given = model.data.const_idx, model.data.orig_exog
    constant = None if constant is None else int(constant)
    if isinstance(given, pd.DataFrame | pd.Series):
        table = pd.DataFrame(given)
        names = list(table.columns)
        if constant is not None:
            names[constant] = Constant(names[constant], table.iloc[0, constant])
        return Wanted(names=names)
    if model.exog is None:
        raise ConformalError(
            f"The {type(model).__name__} no longer records its columns, as after remove_data(). "
            f"Pass the whole result. {CALIBRATE}"
        )
    return Wanted(count=model.exog.shape[1], constant=constant)


def formulas_levels(model: Any) -> dict[str, list[Any]]:
    """The levels of the columns that are categoricals of a patsy formula."""
    design = getattr(model.data, "model_spec", getattr(model.data, "design_info", None))
    found = {}
    for factor, info in getattr(design, "factor_infos", {}).items():
        column = re.fullmatch(r"(\w+)|C\((\w+)(?:,.*)?\)", factor.name())
        if column and info.categories:
            found[column[1] or column[2]] = list(info.categories)
    return found


def other_response(model: Any, data: CalibrationFrame) -> str | None:
    """What it was fitted to, if that is shown not to be the formula's response."""
    name, theirs = str(model.endog_names), model.endog
    has_formula = getattr(model, "formula", None) is not None
    if has_formula and _plain(name) == _plain(data.left_side):
        return None
    if theirs is None:
        return name if has_formula else None
    if has_formula and isinstance(frame := getattr(model.data, "frame", None), pd.DataFrame):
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
