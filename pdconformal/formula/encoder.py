"""`FormulaEncoder`: the design matrix of some `Rows`, with one fit's knots, levels and medians.

This is the formula's side of `Encoder` in `core/terms.py`, which documents each method.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core.rows import UNSEEN, Array, Rows, combinations, first_of_each, placed
from pdconformal.core.terms import Encoder
from pdconformal.errors import ConformalError
from pdconformal.formula.columns import is_missing
from pdconformal.formula.expression import States
from pdconformal.formula.factor import EncodedFactor, Factor, Fills
from pdconformal.formula.matrix import Encoded, MatrixBuilder
from pdconformal.formula.table import ColumnTable


def raw_key(label: Hashable) -> str:
    return f"column {label!r}"


def raw_column(rows: Rows, label: Hashable) -> Array:
    """A column of the frame that a rebuilt factor reads."""
    return rows.inputs[raw_key(label)]


def raw_table(factor: Factor, rows: Rows, which: Any = slice(None)) -> ColumnTable:
    """The columns that a rebuilt factor reads, in `which` of the rows."""
    values = {label: raw_column(rows, label)[which] for label in factor.expression.labels}
    return ColumnTable(values, len(rows.id[which]))


def fixed_column(rows: Rows, key: str, position: int = 0) -> Array:
    """A column of numbers, or the codes, of a factor that is the same in every refit."""
    return rows.inputs[f"{key}.{position}"]


class FormulaEncoder(Encoder):
    def __init__(self, builder: MatrixBuilder, states: dict[str, States], fills: Fills) -> None:
        self.builder, self.states, self.fills = builder, states, fills
        self.first = self  # the encoder of all the training rows

    def changed(self, **parts: Any) -> FormulaEncoder:
        other = copy.copy(self)
        vars(other).update(parts)
        return other

    def inputs(self, table: ColumnTable, encoded: Encoded) -> dict[str, Array]:
        """`Rows.inputs`: all that a refit needs, for the three functions above to look up."""
        factors, inputs = self.builder.factors, dict[str, Array]()
        if not any(f.is_rebuilt or f.levels is not None for f in factors.values()):
            return {}
        for key, factor in factors.items():
            if factor.is_rebuilt:
                inputs |= {raw_key(k): np.asarray(table[k]) for k in factor.expression.labels}
            else:
                inputs |= {f"{key}.{j}": values for j, values in enumerate(encoded[key])}
        return inputs

    def __call__(self, rows: Rows) -> Rows:
        if self.same_as(self.first):
            return rows
        encoded = {key: self.columns(key, rows) for key in self.builder.factors}
        missing = {label: is_missing(raw_column(rows, label)) for label in self.builder.imputed}
        return replace(rows, **self.builder.assemble(encoded, missing, len(rows)))

    def columns(self, key: str, rows: Rows) -> list[Array]:
        """One factor's numbers, or its codes."""
        factor = self.builder.factors[key]
        if not factor.is_rebuilt:
            return [fixed_column(rows, key, j) for j in range(factor.width or 1)]
        found = factor.encode(raw_table(factor, rows), self.states[key], self.fills)
        if found.undefined.any():
            raise ConformalError(
                f"{factor.name} is infinite or undefined for some rows once it is learned "
                "again from part of the data. Give it fixed numbers, or change the term."
            )
        return found.columns

    def same_as(self, other: Encoder) -> bool:
        assert isinstance(other, FormulaEncoder)
        return self is other or (
            self.builder.choices == other.builder.choices
            and all(state is other.states[key] for key, state in self.states.items())
            and all(np.array_equal(fill, other.fills[k]) for k, fill in self.fills.items())
        )

    def refilled(self, fills: Fills) -> Encoder:
        return self.changed(fills={**self.fills, **fills})


# Encoding new rows so that one for which a term fails does not stop the others.


#: With more failures than this, the fault is taken to be the term's and not the rows'.
MOST_FAILURES = 500


def encode_new_rows(
    factor: Factor, table: ColumnTable, states: States, fills: Fills
) -> EncodedFactor:
    """A row for which the factor's code raises an error counts as undefined, like log(0)."""
    table = table.only(factor.expression.labels)
    try:
        found = factor.encode(table, states, fills)
    except ConformalError:
        # Rows with the same values are tried once.
        kind = combinations([pd.factorize(v)[0] for v in table.values.values()], len(table))
        examples = table.take(first_of_each(kind))
        works = those_that_work(
            len(examples),
            lambda some: factor.encode(examples.take(some), states, fills),
            ConformalError,
        )[kind]
        if works.all() or not works.any():
            raise
        columns, unseen, undefined = factor.encode(table.where(works), states, fills)
        columns = [placed(v, works, UNSEEN if factor.levels else np.nan) for v in columns]
        found = EncodedFactor(columns, unseen, placed(undefined, works, True))
    # x.fillna(x.mean()) shows that it depends on other rows only where x is missing.
    if factor.expression.runs_user_code:
        sound = factor.complete_rows(table.where(~found.undefined))
        factor.check_row_wise(sound, factor.evaluate(sound, states), states)
    return found


def those_that_work(
    count: int, attempt: Callable[[Array], object], failure: type[Exception]
) -> Array:
    """Halve the positions again and again, until those for which `attempt` fails stand alone."""
    works, pending, failures = np.zeros(count, bool), [np.arange(count)], 0
    while pending:
        some = pending.pop()
        try:
            attempt(some)
            works[some] = True
        except failure:
            failures += 1
            if failures > MOST_FAILURES:
                return np.zeros(count, bool)
            pending += np.array_split(some, 2) if len(some) > 1 else []
    return works
