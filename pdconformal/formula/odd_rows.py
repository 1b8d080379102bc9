"""Encoding new rows so that one for which a term fails does not stop the others."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import pandas as pd

from pdconformal.core.rows import UNSEEN, Array, combinations
from pdconformal.errors import ConformalError
from pdconformal.formula.expression import States
from pdconformal.formula.factor import EncodedFactor, Factor, Fills
from pdconformal.formula.table import ColumnTable

#: With more failures than this, the fault is taken to be the term's and not the rows'.
MOST_FAILURES = 500


def encode_new_rows(
    factor: Factor, table: ColumnTable, states: States, fills: Fills
) -> EncodedFactor:
    """A row for which the factor's code raises an error counts as undefined, like log(0)."""
    try:
        found = factor.encode_rows(table, states, fills)
    except ConformalError:
        works = _rows_that_work(factor, table.only(factor.expression.labels), states, fills)
        if works.all() or not works.any():
            raise
        some = factor.encode_rows(table.where(works), states, fills)
        columns = np.full((len(some.columns), len(table)), UNSEEN if factor.levels else np.nan)
        columns[:, works] = some.columns
        undefined = np.union1d(np.flatnonzero(~works), np.flatnonzero(works)[some.undefined])
        found = some._replace(columns=list(columns), undefined=undefined)
    # A term such as x.fillna(x.mean()) shows that it depends on other rows only where x has gaps.
    if factor.expression.runs_user_code:
        odd = np.union1d(found.undefined, table.gaps_in(factor.required))
        sound = table.only(factor.expression.labels).without(odd)
        if len(sound):
            values = factor.evaluate(sound, states) if len(odd) else found.values
            factor.check_row_wise(sound, values, states)
    return found


def _rows_that_work(factor: Factor, table: ColumnTable, states: States, fills: Fills) -> Array:
    """Rows with the same values are tried once."""
    kind = combinations([pd.factorize(values)[0] for values in table.values.values()], len(table))
    examples = np.unique(kind, return_index=True)[1]

    def encode(some: Array) -> EncodedFactor:
        return factor.encode_rows(table.take(examples[some]), states, fills)

    return those_that_work(len(examples), encode, ConformalError)[kind]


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
            failures = failures + 1
            if failures > MOST_FAILURES:
                return np.zeros(count, bool)
            pending += np.array_split(some, 2) if len(some) > 1 else []
    return works
