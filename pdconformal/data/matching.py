"""Recognising training rows among new ones, so that they are not predicted in-sample.

A new row matches if it has a training row's label and, in the formula's columns that it has, that
row's values; and its cluster too, if that is given. With discrete data and default labels some
rows match by chance, so the decision is made for the frame as a whole: the matches are training
rows if every new row with a training label matches, or if every training row is matched.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array, combinations
from pdconformal.data.batch import Batch
from pdconformal.formula.columns import Column, float_codes


class _ValuePair(NamedTuple):
    """One column as numbers, in the new rows and in the training rows."""

    new: Array
    training: Array
    is_response: bool


def match_training_rows(
    frame: pd.DataFrame,
    batch: Batch,
    training_frame: pd.DataFrame,
    training: Batch,
    columns: Mapping[Hashable, Column],
    response: Collection[Hashable],
    has_clusters: bool,
) -> tuple[Array, int]:
    """Each usable row's position among the training rows, or -1; and the count of coincidences."""
    labels, known = _comparable(frame.index[batch.usable], training_frame.index[training.usable])
    distinct = known.unique()
    ids, result = distinct.get_indexer(labels), np.full(len(labels), -1)
    n_labelled = np.count_nonzero(ids >= 0)
    if not n_labelled:
        return result, 0
    pairs = [
        _ValuePair(
            _as_numbers(column, frame[label])[batch.usable],
            _as_numbers(column, training_frame[label])[training.usable],
            label in response,
        )
        for label, column in columns.items()
        if label in frame.columns
    ]
    new, old = batch.rows, training.rows
    for codes, trained in (
        (new.group, old.group),
        (new.cluster if has_clusters else None, old.cluster),
    ):
        if codes is not None and trained is not None:
            pairs.append(_ValuePair(codes * 1.0, trained * 1.0, False))
    if not known.is_unique:
        ids = _pair_repeated_labels(ids, distinct.get_indexer(known), pairs)
    matches = np.flatnonzero(ids >= 0)
    for pair in pairs:
        matches = matches[_agree(pair.new[matches], pair.training[ids[matches]], pair.is_response)]
    if len(matches) == n_labelled or len(np.unique(ids[matches])) == len(known):
        result[matches] = ids[matches]
        return result, 0
    return result, len(matches)


def _comparable(labels: pd.Index, known: pd.Index) -> tuple[pd.Index, pd.Index]:
    if labels.dtype != known.dtype or labels.nlevels > 1 or isinstance(known, pd.IntervalIndex):
        return labels.to_flat_index().astype(object), known.to_flat_index().astype(object)
    return labels, known.to_flat_index()


def _as_numbers(column: Column, series: pd.Series) -> Array:
    values = column.read(series)
    return float_codes(values) if isinstance(values, pd.Categorical) else values


def _agree(new: Array, training: Array, is_response: bool) -> Array:
    """Equal but for the last digits, which a trip through a CSV file can change."""
    size = np.fmax.reduce(np.abs(training), initial=0)
    close = np.isclose(new, training, rtol=1e-13, atol=min(1e-15, 1e-13 * size), equal_nan=True)
    return close | np.isnan(new) if is_response else close


def _pair_repeated_labels(labels: Array, known: Array, columns: list[_ValuePair]) -> Array:
    """Pair rows by label and rounded values. Rows that are still alike are paired in order."""
    m, keys = len(labels), [np.append(labels, known)]
    lacks_response = np.zeros(m, bool)
    responses: list[Array] = []
    for column in columns:
        mantissa, exponent = np.frexp(np.append(column.new, column.training))
        key = np.ldexp(mantissa.round(9), exponent)
        (responses if column.is_response else keys).append(key)
        lacks_response |= column.is_response & np.isnan(column.new)
    ids = np.full(m, -1)
    for which, used in ((~lacks_response, keys + responses), (lacks_response, keys)):
        if which.any():
            kind = combinations(used, len(keys[0]))
            new, order = kind[:m][which], np.argsort(kind[m:], kind="stable")
            start, stop = (
                np.searchsorted(kind[m:][order], new, side) for side in ("left", "right")
            )
            turn = pd.Series(new).groupby(new).cumcount().to_numpy() % np.maximum(stop - start, 1)
            ids[which] = np.where(start < stop, np.append(order, -1)[start + turn], -1)
    return ids
