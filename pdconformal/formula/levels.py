"""Refuse or warn of a factor whose levels were not meant as categories."""

from __future__ import annotations

from collections.abc import Collection, Hashable

import pandas as pd

from pdconformal.errors import ConformalError, listing, warn
from pdconformal.formula.factor import Factor
from pdconformal.formula.table import ColumnTable
from pdconformal.formula.text import FEW, numbers_as_text_message, quoted, warn_of_variants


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
        name = quoted(label)
        leave_out = f'leave it out with ". - {name}"' if label in by_dot else "leave it out"
        cause = numbers_as_text_message(label, values) if known.kind == "text" else None
        if cause:
            raise ConformalError(
                f"{cause} If they are categories, write factor({name}); or {leave_out}."
            )
        # Imputed values form a level too, so a sparse column is not taken for an id.
        rows, distinct = len(values), len(pd.unique(values.codes))
        is_id = distinct == rows > FEW
        if label in by_dot:  # nobody asked for it, so the test is stricter
            is_id = distinct == rows > 2 or distinct > max(FEW, rows / 2)
        if is_id and expression.is_column:
            raise ConformalError(
                f"Column {label!r} has {distinct:,} different values in {rows:,} rows "
                f"({listing(known.levels[:3])}, ...), like an id, and each would get a "
                f"coefficient. Either {leave_out}, or insist with factor({name})."
            )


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
