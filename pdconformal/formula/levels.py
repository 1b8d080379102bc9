"""Refuse or warn of a factor whose levels were not meant as categories, or are too many."""

from __future__ import annotations

from collections.abc import Collection, Hashable

import numpy as np
import pandas as pd

from pdconformal.core.limits import MAX_COLUMNS, check_size
from pdconformal.core.rows import Array
from pdconformal.errors import warn
from pdconformal.formula.columns import Column
from pdconformal.formula.expression import Expression
from pdconformal.formula.factor import Factor
from pdconformal.formula.names import column
from pdconformal.formula.table import ColumnTable
from pdconformal.formula.text import check_identifier, check_numbers_as_text, warn_of_variants

#: The first rows of a long frame, which are looked at for too many levels.
FIRST_ROWS = 4 * MAX_COLUMNS


def check_level_count(
    expression: Expression, frame: pd.DataFrame, usable: Array, by_dot: Collection[Hashable]
) -> None:
    """Refuse a column at once if the `usable` ones among the first rows have too many levels.

    Sorting a million levels takes seconds, which this shows to be in vain.
    """
    if not (expression.is_column or expression.is_plain_factor):
        return
    [label] = expression.labels
    series = column(frame, label, "The formula")
    known, values = Column.learn(series.head(FIRST_ROWS)[usable], not expression.is_column)
    if len(known.levels) <= MAX_COLUMNS:
        return
    if known.kind == "text":
        check_numbers_as_text(label, known.levels, values.codes, label in by_dot)
    codes = pd.factorize(series.dropna())[0]
    if expression.is_column:
        check_identifier(label, known.levels, codes, label in by_dot)
    check_size(f"The term {expression.text}", codes.max() + 1)


def check_text_levels(factor: Factor, table: ColumnTable, by_dot: Collection[Hashable]) -> None:
    """Refuse a column that would get one coefficient for each number, date or id."""
    expression = factor.expression
    if not factor.levels:
        return
    for label in expression.labels:
        known, values = factor.columns[label], table[label]
        if not known.is_categorical or label in expression.as_factor:
            continue
        # A column that is only tested, as in I(code == "01"), can hold anything.
        if not expression.is_column and set(factor.levels).isdisjoint(known.levels):
            continue
        if known.kind == "text":
            check_numbers_as_text(label, known.levels, values.codes, label in by_dot)
        if expression.is_column:
            # Imputed values form a level too, so a sparse column is not taken for an id.
            codes = np.where(values.codes < 0, len(known.levels), values.codes)
            check_identifier(label, known.levels, codes, label in by_dot)


def warn_of_levels(factor: Factor) -> None:
    if not factor.levels:
        return
    warn_of_variants(factor.name, factor.levels)
    is_test = not (factor.expression.is_column or factor.expression.as_factor)
    if is_test and factor.levels in [(False,), (True,)]:
        warn(
            f"{factor.name} is {factor.levels[0]} in every row, so it has no effect. Check the "
            "spelling of the values in it."
        )
