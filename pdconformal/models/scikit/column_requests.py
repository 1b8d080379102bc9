"""What an estimator asks of its input: which columns it names, and in what form it wants them."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, TargetEncoder
from sklearn.utils import get_tags

from pdconformal.core.rows import Array
from pdconformal.models.libraries import library_of
from pdconformal.models.libraries.base import comes_from, flattened, is_scikit
from pdconformal.models.scikit.wrappers import (
    components,
    first_step,
    inner_estimators,
    search_grids,
    steps,
)

#: A column that the estimator encodes itself gets no dummies at all if it has more levels.
MANY_LEVELS = 1_000


@dataclass
class ColumnRequests:
    """Gathered from every part of an estimator that can see the columns as they are given."""

    named: set[str] = field(default_factory=set)
    required: set[str] = field(default_factory=set)  # selected before any step could make them
    selectors: list[Callable[..., Any]] = field(default_factory=list)
    text: list[Any] = field(default_factory=list)  # names or positions of documents
    as_text: list[Any] = field(default_factory=list)  # the same of CatBoost's levels
    lengths: list[int] = field(default_factory=list)  # of lists with an entry for each column
    positional: bool = False
    all_levels: bool = False
    one_document: bool = False  # it takes a single column of text, and not a table
    as_category: bool = False  # a booster gets the levels, and needs that dtype
    runs_user_code: bool = False  # in a step, which may need levels without saying so

    @classmethod
    def of(cls, estimator: Any) -> ColumnRequests:
        requests = cls()
        requests._visit(estimator, first=True)
        return requests

    def _visit(self, part: Any, first: bool) -> bool:
        """Note what it asks for. Returns whether a later step still sees the same columns."""
        if isinstance(part, Pipeline):
            return all(self._visit(s, first and not j) for j, s in enumerate(steps(part)))
        if isinstance(part, FeatureUnion):
            for _, branch in part.transformer_list:
                self._visit(branch, first)
            return False
        if isinstance(part, ColumnTransformer):
            self._visit_selection(part, first)
            return False
        if _reads_documents(part):
            self.text.append(0)
            self.one_document |= first
            return False
        if _encodes(part):
            self.all_levels = True
            return False
        library = library_of(part)
        settings = library.column_settings(part)
        self._note(settings.levels + settings.text)
        self.text += settings.text
        self.lengths += settings.lengths
        self.all_levels |= settings.all_levels
        self.as_text += settings.as_text
        if settings.levels or settings.lengths or settings.all_levels:
            self.as_category |= library.needs_category
        self.runs_user_code |= is_user_step(part)
        for inner in inner_estimators(part):
            if inner is not getattr(part, "final_estimator", None):  # that sees predictions
                self._visit(inner, first)
        return True

    def _visit_selection(self, selection: ColumnTransformer, first: bool) -> None:
        self.all_levels |= _encodes(selection.remainder)
        for _, transformer, columns in selection.transformers:
            if callable(columns):
                self.selectors.append(columns)
            elif isinstance(columns, slice):
                self.positional = True
            else:
                keys = flattened(columns)
                self._note(keys)
                self.required |= {key for key in keys if first and isinstance(key, str)}
                self.text += keys if _reads_documents(transformer) else []
                if np.ndim(columns) == 0 and is_user_step(first_step(transformer)):
                    self.text += keys  # one column, as a Series, for code that may clean text

    def _note(self, keys: list[Any]) -> None:
        self.named |= {key for key in keys if isinstance(key, str)}
        self.positional |= any(isinstance(key, Integral | np.bool_) for key in keys)

    def uncoded(self, frame: pd.DataFrame) -> list[Hashable]:
        """The columns that should reach the estimator as they are stored, with no dummies made."""
        any_text = not all(isinstance(key, str) for key in self.text)
        return [
            label
            for label, values in frame.items()
            if values.dtype.kind == "O"
            and (any_text or str(label) in self.text or self._has_many_levels(label, values))
        ]

    def _has_many_levels(self, label: Hashable, values: pd.Series) -> bool:
        return str(label) in self.named and values.nunique() > MANY_LEVELS


def is_user_step(step: Any) -> bool:
    """Whether it is a transformer whose behaviour scikit-learn does not define."""
    if not hasattr(step, "transform") or hasattr(type(step), "predict"):
        return False
    return hasattr(step, "func") or not is_scikit(step)


def _reads_documents(step: Any) -> bool:
    step = first_step(step)
    if not hasattr(step, "__sklearn_tags__") or not hasattr(step, "transform"):
        return False
    tags = get_tags(step).input_tags
    return tags.string and not tags.two_d_array


def _encodes(step: Any) -> bool:
    if isinstance(step, Pipeline):
        return any(map(_encodes, steps(step)))
    return isinstance(step, OneHotEncoder | OrdinalEncoder | TargetEncoder)


# Whether an estimator takes missing values: a step may fill them, or its last may accept them.


def may_take_missing(estimator: Any) -> bool:
    """False if no part of it could fill or take a NaN. `refuses_missing` has the rest."""
    return any(
        is_user_step(part)
        or comes_from(part, "sklearn.impute", "sklearn.compose._column")
        or type(part).__name__.endswith("Encoder")
        or (hasattr(type(part), "predict") and _leaf_takes_missing(part))
        for part in components(estimator)
    )


def _leaf_takes_missing(estimator: Any) -> bool:
    is_wrapper = isinstance(estimator, Pipeline) or len(components(estimator)) > 1
    return not is_wrapper and library_of(estimator).takes_missing(estimator)


def taken_rows(estimator: Any, X: Any, y: Array) -> Array:
    """Which rows' missing values are either filled on their way through it, or taken at the end."""
    if isinstance(estimator, Pipeline):
        *transformers, last = steps(estimator)
        for step in transformers:
            step = clone(step, safe=False)
            if hasattr(step, "fit_transform"):
                X = step.fit_transform(X, y)
            else:
                X = step.fit(X, y).transform(X)
        return taken_rows(last, X, y)
    inner = inner_estimators(estimator)
    if hasattr(estimator, "final_estimator") and not getattr(estimator, "passthrough", True):
        inner = [member for _, member in estimator.estimators if not isinstance(member, str)]
    hands_on = (
        search_grids(estimator)
        or hasattr(estimator, "estimators")
        or isinstance(estimator, TransformedTargetRegressor)
        or comes_from(estimator, "sklearn.ensemble._bagging", "sklearn.calibration")
    )
    if inner and hands_on:
        return np.all([taken_rows(member, X, y) for member in inner], axis=0)
    if library_of(estimator).takes_missing(estimator):
        return np.ones(X.shape[0], bool)
    if sparse.issparse(X):
        return ~np.isnan(np.asarray(X.sum(axis=1), float).ravel())
    return ~pd.isna(np.asarray(X)).reshape(len(X), -1).any(axis=1)
