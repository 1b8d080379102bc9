"""The clusters of `cluster=`: rows that belong together, and so are held out together."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array
from pdconformal.data.weights import check_column_name
from pdconformal.errors import ConformalError, listing
from pdconformal.formula import column, labels
from pdconformal.formula.columns import find_levels


class Clusters:
    """Numbers the training rows' clusters, in order of first appearance."""

    def __init__(self, name: Hashable, frame: pd.DataFrame, trained: Array) -> None:
        self.name = name
        codes, values = cluster_codes(name, frame, trained)
        self.codes, self.known = codes, values
        if len(values) < 2:
            raise ConformalError(
                f"Every row has the same {name!r}, so no cluster is left to fit to when that one "
                "is held out. alpha=0.1 needs at least 9 clusters."
            )

    def read(self, frame: pd.DataFrame, usable: Array) -> Array:
        """Each usable row's training cluster, or -1 for a new one. New rows need not say."""
        if self.name not in frame.columns:
            return np.full(int(usable.sum()), -1)
        codes, distinct = pd.factorize(column(frame, self.name, "cluster"))
        places = find_levels(labels(pd.Series(distinct)).tolist(), self.known)
        return np.array([*places, -1])[codes[usable]]


def cluster_codes(name: Hashable, frame: pd.DataFrame, chosen: Array) -> tuple[Array, list]:
    """The cluster of each row in a mask, and the value behind each code."""
    check_column_name(name, "cluster")
    codes, distinct = pd.factorize(column(frame, name, "cluster")[chosen])
    if (codes < 0).any():
        raise ConformalError(
            f"The cluster column {name!r} is missing in the rows "
            f"{listing(frame.index[chosen][codes < 0])}. Give each row its cluster, or drop them."
        )
    merged, values = pd.factorize(labels(pd.Series(distinct)))
    return merged[codes], values.tolist()


def clusters_if_given(name: Hashable | None, frame: pd.DataFrame) -> Array | None:
    """A code for each row's cluster, if the frame says. Rows that lack one count as one cluster."""
    if name is None or name not in frame.columns:
        return None
    return pd.factorize(column(frame, name, "cluster"), use_na_sentinel=False)[0]


def effective_rows(cluster: Array) -> int:
    """How many independent rows these are worth if, at worst, a cluster's rows all fare alike."""
    sizes = np.unique(cluster, return_counts=True)[1]
    return len(cluster) ** 2 // max(int(sizes @ sizes), 1)
