"""Encoding new rows so that one for which a term fails does not stop the others."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core.rows import UNSEEN, Array, combinations
from pdconformal.errors import ConformalError
from pdconformal.formula.expression import States
from pdconformal.formula.factor import Data, EncodedFactor, Factor, selection, take

#: With more failures than this, the fault is taken to be the term's and not the rows'.
MOST_FAILURES = 500


def encode_new_rows(
    factor: Factor, data: Data, states: States, fills: Mapping[Hashable, Any]
) -> EncodedFactor:
    """A row for which the factor's code raises an error counts as undefined, like log(0)."""
    data = {label: data[label] for label in factor.expression.labels}
    try:
        found = factor.encode_rows(data, states, fills)
    except ConformalError:
        good = _rows_that_work(factor, data, states, fills)
        if good.all() or not good.any():
            raise
        some = factor.encode_rows(take(data, good), states, fills)
        columns = np.full((len(some.columns), len(good)), UNSEEN if factor.levels else np.nan)
        columns[:, good], bad = some.columns, ~good
        bad[good] = some.undefined
        found = EncodedFactor(list(columns), bad, some.unseen)
    # A term such as x.fillna(x.mean()) shows that it depends on other rows only where x has gaps.
    if factor.expression.runs_user_code and (sound := ~found.undefined & ~factor.gaps(data)).any():
        data = take(data, selection(sound))
        factor.check_row_wise(data, factor.evaluate(data, states), states)
    return found


def _rows_that_work(
    factor: Factor, data: Data, states: States, fills: Mapping[Hashable, Any]
) -> Array:
    keys = [pd.factorize(values)[0] for values in data.values()]
    kind = combinations(keys, len(keys[0]))
    examples = np.unique(kind, return_index=True)[1]

    def encode(some: Array) -> EncodedFactor:
        return factor.encode_rows(take(data, examples[some]), states, fills)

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
            if (failures := failures + 1) > MOST_FAILURES:
                return np.zeros(count, bool)
            pending += np.array_split(some, 2) if len(some) > 1 else []
    return works
