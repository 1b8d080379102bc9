"""Encoding new rows so that one for which a term fails does not stop the others."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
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
    """Halve the distinct rows again and again, until those that raise an error stand alone."""
    keys = [pd.factorize(values)[0] for values in data.values()]
    kind = combinations(keys, len(keys[0]))
    examples = np.unique(kind, return_index=True)[1]
    works, pending, failures = np.zeros(len(examples), bool), [np.arange(len(examples))], 0
    while pending:
        some = pending.pop()
        try:
            factor.encode_rows(take(data, examples[some]), states, fills)
            works[some] = True
        except ConformalError:
            if (failures := failures + 1) > MOST_FAILURES:
                return np.zeros(len(kind), bool)
            pending += np.array_split(some, 2) if len(some) > 1 else []
    return works[kind]
