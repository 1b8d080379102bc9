"""A left-hand side whose values are labels. Below the formula, a label is its position."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core.rows import placed
from pdconformal.core.splitter import row_hashes
from pdconformal.errors import ConformalError, listing
from pdconformal.formula.columns import (
    Column,
    categorical,
    categories,
    find_levels,
    float_codes,
    kind_of,
    recode,
    spelling,
)
from pdconformal.formula.expression import Expression, is_one_of
from pdconformal.formula.factor import Factor
from pdconformal.formula.names import Scope, column
from pdconformal.formula.r.categories import C, factor
from pdconformal.formula.response import LeftSide, Response
from pdconformal.formula.table import ColumnTable
from pdconformal.formula.terms import parse_response
from pdconformal.formula.text import numbers_as_text_message

MAX_LABELS = 1000
#: Up to this many labels are never taken for measurements or names.
FEW_LABELS = 10
_ORDERED = re.compile(r"^(as\.)?ordered\(|\bordered(_result)?\s*=\s*T")


def left_side_by_kind(expression: Expression, frame: pd.DataFrame) -> LeftSide:
    """Labels for a column of text, categories or booleans, or a term that makes categories."""
    if expression.is_column:
        series = column(frame, expression.labels[0])
        if series.dtype == "category":
            return LabelSide(expression, frame)
        if kind_of(series) not in ("text", "logical"):
            return LeftSide(expression, frame)
        values = categories(series)
        many = len(values.categories) > min(FEW_LABELS, len(series) / 2)
        cause = numbers_as_text_message(series.name, values) if many else None
        if cause:
            raise ConformalError(
                f"Prediction intervals need a numeric response. {cause} If they are classes, "
                f"write factor({expression.text})."
            )
        return LabelSide(expression, frame)
    tree = expression.tree
    if isinstance(tree, ast.Call) and is_one_of(expression.function(tree), (factor, C)):
        return LabelSide(expression, frame)
    left = LeftSide(expression, frame)
    if not left.response.derived:
        return left
    made = left.evaluate(ColumnTable.read(frame, left.factor.columns))[1]
    # A test such as I(g == "a") is the number 0 or 1.
    if isinstance(made, pd.Categorical) and kind_of(pd.Series(made)) != "logical":
        return LabelSide(expression, frame)
    return left


def read_left_side(
    formula: str, frame: pd.DataFrame, namespace: Mapping[str, Any], kind: Callable[..., LeftSide]
) -> LeftSide:
    """The left-hand side alone, for what must be settled before the predictors are read."""
    with np.errstate(all="ignore"):
        return kind(parse_response(formula, Scope(frame, namespace)), frame)


class LabelSide(LeftSide):
    """Reads labels. `known` are a fitted classifier's, which the frame need not all have.

    `classifier` names the user's model, if that is why the response is taken as labels.
    """

    def __init__(
        self,
        expression: Expression,
        frame: pd.DataFrame,
        known: Sequence[Hashable] = (),
        classifier: str = "",
    ) -> None:
        self.classifier, self.known = classifier, known
        self.is_column = expression.is_column or expression.is_plain_factor
        ordered = bool(_ORDERED.search(expression.text))
        if self.is_column:
            [name] = expression.labels
            series = column(frame, name)
            self.factor = Factor(expression, {name: Column.learn(series, as_factor=True)[0]})
            ordered |= bool(getattr(series.dtype, "ordered", False))
        else:
            super().__init__(expression, frame)
            name = expression.text
        self.response = Response(
            name, not self.is_column, tuple(expression.labels), ordered=ordered
        )

    def labels(self, frame: pd.DataFrame, check: bool = False) -> pd.Categorical:
        """Each row's label. The classes come first, and then any that training lacked."""
        if self.is_column:
            found = categories(column(frame, self.response.label))
        else:
            present, values = self.evaluate(ColumnTable.read(frame, self.factor.columns), check)
            if not isinstance(values, pd.Categorical):
                values = self._one_column(values)
            found = categories(pd.Series(values))
            found = categorical(placed(found.codes, present, -1), found.categories.tolist())
        return recode(found, self.response.classes)

    def read(
        self, frame: pd.DataFrame, training: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        labels = self.labels(frame, check=training is not None)
        if training is not None:
            self._learn(labels[training].dropna())
            labels = recode(labels, self.response.classes)
        y = float_codes(labels)
        return y, y

    def _learn(self, values: pd.Categorical) -> None:
        name, found = self.response.label, values.remove_unused_categories().categories.tolist()
        places = find_levels(self.known, found)
        if self.known and found and max(places) < 0:
            raise ConformalError(
                f"The fitted classifier knows the labels {listing(self.known)}, and {name!r} has "
                f"{listing(found)}. Code the response as it was when the classifier was fitted."
            )
        if len(found) > min(MAX_LABELS, max(FEW_LABELS, len(self.known), len(values) / 2)):
            fix, model = "Merge the rare ones.", self.classifier
            if model and kind_of(pd.Series(found)) == "number":
                other = (
                    model.replace("Classifier", "Regressor") if "Classifier" in model else "Ridge"
                )
                fix = (
                    f"{model} is a classifier, and intervals need a regressor. Try model={other}()."
                )
            raise ConformalError(
                f"{name!r} has {len(found):,} different values in {len(values):,} rows "
                f"({listing(found, 3)}), which is too many for classes: the limit is half the "
                f"rows, or {MAX_LABELS:,}. {fix}"
            )
        found += [label for label, place in zip(self.known, places, strict=True) if place < 0]
        if len(found) == 1:
            raise ConformalError(
                f"Every training row has {name} = {listing(found)}, so there is only one class "
                "and nothing to predict. Use rows of two classes or more."
            )
        known = tuple(find_levels(self.known, found))
        self.response = replace(self.response, classes=tuple(found), fitted_classes=known)


def label_array(classes: Sequence[Hashable], codes: np.ndarray) -> Any:
    """The labels at these positions, in their natural dtype. The position -1 is missing."""
    values = pd.Series(list(classes))
    if (codes < 0).any() and values.dtype.kind in "bi":
        values = values.convert_dtypes()
    return values.array.take(codes, allow_fill=True)


def fingerprints(table: ColumnTable) -> np.ndarray:
    """A hash of each row's values. It does not depend on the other rows, or on how it is stored."""
    columns = []
    for label in sorted(table.values, key=str):
        values = table[label]
        if isinstance(values, pd.Categorical):
            values = np.array([*map(spelling, values.categories), ""], dtype=object)[values.codes]
        columns.append(values)
    return row_hashes(columns, np.zeros(len(table), np.uint64))
