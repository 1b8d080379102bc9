"""Refuse or warn of a factor whose levels were not meant as categories."""

from __future__ import annotations

from collections.abc import Collection, Hashable

import pandas as pd

from pdconformal.core.limits import MAX_COLUMNS, check_size
from pdconformal.errors import ConformalError, listing, warn
from pdconformal.formula.columns import Column
from pdconformal.formula.expression import Expression
from pdconformal.formula.factor import Factor
from pdconformal.formula.table import ColumnTable
from pdconformal.formula.text import FEW, numbers_as_text_message, quoted, warn_of_variants

FIRST_ROWS = 4 * MAX_COLUMNS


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
        _check_numbers_as_text(known, values, label in by_dot)
        if expression.is_column:
            # Imputed values form a level too, so a sparse column is not taken for an id.
            _check_identifier(known, len(pd.unique(values.codes)), len(values), label in by_dot)


def check_level_count(expression: Expression, series: pd.Series, by_dot: bool) -> None:
    """Refuse a long column whose first rows have too many levels, as sorting all takes seconds."""
    known, values = Column.learn(series.head(FIRST_ROWS), not expression.is_column)
    if len(known.levels) > MAX_COLUMNS:
        distinct = series.nunique()
        _check_numbers_as_text(known, values, by_dot)
        if expression.is_column:
            _check_identifier(known, distinct, series.count(), by_dot)
        check_size(f"The term {expression.text}", distinct)


def _check_numbers_as_text(known: Column, values: pd.Categorical, by_dot: bool) -> None:
    cause = numbers_as_text_message(known.label, values) if known.kind == "text" else None
    if cause:
        raise ConformalError(f"{cause} {_choices(known, by_dot)}")


def _check_identifier(known: Column, distinct: int, rows: int, by_dot: bool) -> None:
    is_id = distinct == rows > FEW
    if by_dot:  # nobody asked for it, so the test is stricter
        is_id = distinct == rows > 2 or distinct > max(FEW, rows / 2)
    if is_id:
        raise ConformalError(
            f"Column {known.label!r} has {distinct:,} different values in {rows:,} rows "
            f"({listing(known.levels[:3])}, ...), like an id, and each would get a coefficient. "
            + _choices(known, by_dot)
        )


def _choices(known: Column, by_dot: bool) -> str:
    name = quoted(known.label)
    how = f' with ". - {name}"' if by_dot else ""
    return f"If they are categories, write factor({name}); or leave it out{how}."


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
