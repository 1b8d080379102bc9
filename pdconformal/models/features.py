"""The design matrix as a scikit-learn estimator wants it: an array, or a frame with names."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import BaggingRegressor
from sklearn.pipeline import Pipeline

from pdconformal.core.layout import Layout, Part
from pdconformal.core.rows import Array, Rows
from pdconformal.errors import ConformalError, suggestion


def components(estimator: Any) -> list[Any]:
    """The estimator, and every object among its settings at any depth."""
    inner: Iterable[Any] = ()
    if isinstance(estimator, list | tuple | dict):  # steps, or a search's grid
        inner = estimator.values() if isinstance(estimator, dict) else estimator
    elif hasattr(estimator, "get_params") and not isinstance(estimator, type):
        inner = estimator.get_params(deep=False).values()
    return [estimator, *(part for value in inner for part in components(value))]


@dataclass(frozen=True, eq=False)
class Undummied:
    """A categorical that the estimator encodes itself, so it gets the levels back."""

    part: Part
    dtype: Any

    def values(self, rows: Rows) -> pd.Series:
        levels = pd.Series(list(self.part.levels), dtype=self.dtype)
        return levels.reindex(rows.codes[self.part.name]).reset_index(drop=True)


class Features:
    """Turns rows of the design matrix into one estimator's input."""

    def __init__(self, estimator: Any, layout: Layout) -> None:
        self.layout = layout
        # Estimators add their own intercept, but cannot do without a column.
        self.first = int(layout.intercept and len(layout.names) > 1)
        self.names: dict[str, int | Undummied] | None = None
        parts = components(estimator)
        libraries = {type(part).__module__.partition(".")[0] for part in parts}
        # LightGBM makes up names for an array, and then warns that the next array lacks them.
        wants_names = "lightgbm" in libraries or any(isinstance(p, Pipeline) for p in parts)
        # Bagging hands its members arrays, whatever it is given.
        if not wants_names or isinstance(estimator, BaggingRegressor):
            return
        choosers = [p for p in parts if isinstance(p, ColumnTransformer)]
        choices = [columns for chooser in choosers for _, _, columns in chooser.transformers]
        named = {
            name
            for columns in choices
            if not callable(columns) and not isinstance(columns, slice)
            for name in np.atleast_1d(np.asarray(columns, dtype=object))
            if isinstance(name, str)
        }
        boosted = bool(libraries & {"xgboost", "lightgbm"})
        self.names = {}
        for term, columns in list(layout.runs())[self.first :]:
            if len(term) == 1 and (dtype := _wanted_as(term[0], named, choices)) is not False:
                self.names[term[0].name] = Undummied(term[0], dtype)
                continue
            for column in range(columns.start, columns.stop):
                name = layout.names[column]
                if boosted and name not in named:  # they refuse or change these characters
                    name = re.sub(r'[][{}<>:,"\s]', "_", name)
                self.names[name if name not in self.names else f"{name}_{column}"] = column
        opens = isinstance(estimator, Pipeline) and estimator.steps[0][1] in choosers
        if opens and len(choosers) == 1 and (missing := sorted(named - set(self.names))):
            raise ConformalError(
                f"The Pipeline selects the column {missing[0]!r}, which is not a term of the "
                f"formula. Add it to the formula, or select a term. "
                f"{suggestion(missing[0], self.names)}"
            )

    def __call__(self, rows: Rows) -> Array | pd.DataFrame:
        X = rows.X
        if self.names is None:
            return np.array(X[:, self.first :], order="C")  # a copy: some estimators overwrite it
        return pd.DataFrame(
            {
                name: source.values(rows) if isinstance(source, Undummied) else X[:, source]
                for name, source in self.names.items()
            }
        )


def _wanted_as(part: Part, named: set[str], choices: list[Any]) -> Any:
    """The dtype in which a ColumnTransformer would select this categorical, or False."""
    if part.coding is None:
        return False
    if part.name in named:
        return None
    for dtype in (object, pd.CategoricalDtype(list(part.levels)), "string"):
        example = pd.DataFrame({part.name: pd.Series(list(part.levels), dtype=dtype)})
        if any(callable(choose) and part.name in list(choose(example)) for choose in choices):
            return dtype
    return False
