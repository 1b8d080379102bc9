"""A categorical that an estimator gets as levels, and the average level for one that it lacks."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core.rows import (
    CHUNK,
    MISSING,
    UNSEEN,
    Array,
    Part,
    Rows,
    blocks,
    combinations,
    members,
)

#: A row with unseen levels is predicted at no more than this many combinations of known ones.
MOST_COMBINATIONS = 256

Codes = Mapping[Any, Array]  # for each categorical


class SeenLevels:
    """The levels that one fit's training rows have. `label` is set if the column is uncoded."""

    def __init__(self, part: Part, label: Hashable | None, dtype: Any, rows: Rows) -> None:
        self.name, self.label, self.dtype = part.name, label, dtype
        if label is None:
            found, levels = rows.codes[part.name], part.levels
        else:
            found, distinct = pd.factorize(np.asarray(rows.columns[label], object))
            levels = tuple(distinct)
        counts = np.bincount(found[found >= 0], minlength=len(levels))
        present = np.flatnonzero(counts).tolist()
        if label is not None:
            present.sort(key=lambda k: str(levels[k]))
        self.seen = pd.Index([levels[k] for k in present] or ["(other)"], tupleize_cols=False)
        if label is None and self.seen.inferred_type.startswith("mixed"):
            self.seen = self.seen.map(str)  # numbers, and the level of imputed missing values
        self.table = np.append(np.full(len(levels), UNSEEN), [MISSING, UNSEEN])
        self.table[present] = np.arange(len(present))
        self.commonest = int(counts[present].argmax()) if present else 0
        self.had_missing = bool((self.codes(rows) == MISSING).any())

    def number_flags(self) -> None:
        """Call False and True 0 and 1, since XGBoost refuses them as categories."""
        if self.label is None and self.seen.inferred_type == "boolean":
            self.seen = self.seen.astype(int)

    def codes(self, rows: Rows) -> Array:
        """Positions in `seen`, or UNSEEN or MISSING."""
        if self.label is None:
            return self.table[rows.codes[self.name]]
        values = np.asarray(rows.columns[self.label], object)
        return np.where(pd.isna(values), MISSING, self.seen.get_indexer(values))

    def values(self, codes: Array) -> pd.Series:
        """A training row may have a level that gets no column. It joins the commonest level."""
        codes = np.where(codes == UNSEEN, self.commonest, np.maximum(codes, -1))
        if isinstance(self.dtype, pd.CategoricalDtype):
            return pd.Series(pd.Categorical.from_codes(codes, self.seen, bool(self.dtype.ordered)))
        if self.dtype is None and self.seen.dtype.kind in "biuf" and codes.min(initial=0) >= 0:
            return pd.Series(self.seen.to_numpy()[codes])
        values = np.append(self.seen.to_numpy(object), np.nan)[codes]
        numeric = self.dtype is None and self.seen.dtype.kind in "iuf"
        return pd.Series(values, dtype=float if numeric else self.dtype or object)


def mean_over_levels(
    predict: Callable[[Any, Codes], Any],
    codes: Codes,
    sizes: Mapping[Any, int],
    shape: tuple[int, int],
) -> Array:
    """Predictions for some rows. Where a code is UNSEEN, they are the mean over its levels.

    `predict` takes the positions of some of the rows, and codes for them; `shape` is the input's.
    """
    lacking = {name: found == UNSEEN for name, found in codes.items() if (found == UNSEEN).any()}
    known = {name: np.where(found == UNSEEN, 0, found) for name, found in codes.items()}
    result = np.array(predict(slice(None), known), dtype=float)
    for _, alike in members(combinations([*lacking.values()], shape[0])) if lacking else ():
        names = [name for name, mask in lacking.items() if mask[alike[0]]]
        if not names:
            continue
        choices = _level_combinations([sizes[name] for name in names])
        count = choices.shape[1]
        for run in blocks(len(alike), count * shape[1], CHUNK):
            at = np.repeat(alike[run], count)
            tried = {name: found[at] for name, found in codes.items()}
            tried |= dict(zip(names, np.tile(choices, len(at) // count), strict=True))
            values = np.asarray(predict(at, tried), dtype=float)
            result[alike[run]] = values.reshape(-1, count, *values.shape[1:]).mean(axis=1)
    return result


def _level_combinations(sizes: Sequence[int]) -> Array:
    """Every combination of some categoricals' levels or, of too many, a fixed balanced sample."""
    if math.prod(sizes) <= MOST_COMBINATIONS:
        return np.indices(sizes).reshape(len(sizes), -1)
    rng = np.random.default_rng(0)
    spread = (np.arange(MOST_COMBINATIONS) * size // MOST_COMBINATIONS for size in sizes)
    return np.array([rng.permutation(levels) for levels in spread])
