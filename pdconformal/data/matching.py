"""Recognising training rows among new ones, so that they are not predicted in-sample."""

from __future__ import annotations

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array, Rows


def training_ids(labels: pd.Index, new: Rows, known: pd.Index, training: Rows) -> Array:
    """The training row with the same label and values as each new row, or -1."""
    if labels.dtype != known.dtype or labels.nlevels > 1 or isinstance(known, pd.IntervalIndex):
        labels, known = (index.to_flat_index().astype(object) for index in (labels, known))
    known = known.to_flat_index()
    if known.is_unique:
        ids = known.get_indexer(labels)
    else:
        distinct = known.unique()
        keys = _keys(distinct.get_indexer(known), training, training)
        first = np.flatnonzero(~keys.duplicated())
        found = keys[first].get_indexer(_keys(distinct.get_indexer(labels), new, training))
        ids = np.append(first, -1)[found]
    maybe = np.flatnonzero((ids >= 0) & _close(new.y, training.y[ids]))
    same = np.ones(len(maybe), bool)
    for ours, theirs in [*zip(new.X.T, training.X.T, strict=True), (new.offset, training.offset)]:
        if ours is not None and theirs is not None and len(maybe):
            same &= _close(ours[maybe], theirs[ids[maybe]], 1e-13 * np.abs(theirs).max())
    if new.group is not None and training.group is not None:
        same &= new.group[maybe] == training.group[ids[maybe]]
    result = np.full(len(new), -1)
    result[maybe[same]] = ids[maybe[same]]
    return result


def _close(a: Array, b: Array, slack: float = 0) -> Array:
    """Equal but for the last digits, which a trip through a CSV file can change."""
    return np.abs(a - b) <= 1e-13 * np.abs(b) + slack


def _keys(label: Array, rows: Rows, training: Rows) -> pd.Index:
    """A fingerprint of each row's label and values."""
    X = np.column_stack([training.X, training.y])
    mix = np.sqrt(np.arange(2, X.shape[1] + 2)) / np.where(X.std(axis=0) > 0, X.std(axis=0), 1)
    values = np.round((np.column_stack([rows.X, rows.y]) - X.mean(axis=0)) @ mix, 7)
    return pd.MultiIndex.from_arrays([label, values, label if rows.group is None else rows.group])
