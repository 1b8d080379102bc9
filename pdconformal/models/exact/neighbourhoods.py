"""Who the nearest neighbours are, under the training rows' scales or others close to them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from pdconformal.core.rows import Array, blocks, members
from pdconformal.models.exact.scaling import Columns

#: Distances lose this many of their 52 bits, so that 0.3 - 0.2 ties with 0.2 - 0.1.
DROPPED_BITS = 20


class Neighbourhood(NamedTuple):
    """The k nearest of some candidates, along the last axis.

    Those that tie with the k-th share the places that the nearer ones leave. That is the average
    over every way to break the tie, so it treats the rows alike.
    """

    radius: Array
    nearer: Array
    tied: Array
    places: Array  # left for the tied
    ties: Array

    @classmethod
    def of(cls, distances: Array, k: int) -> Neighbourhood:
        radius = np.partition(distances, k - 1, axis=-1)[..., k - 1 : k].copy()
        nearer, tied = distances < radius, distances == radius
        places = k - nearer.sum(axis=-1, keepdims=True)
        return cls(radius, nearer, tied, places, tied.sum(axis=-1, keepdims=True))

    @property
    def shares(self) -> Array:
        return self.nearer + self.tied * (self.places / self.ties)


class Candidates(NamedTuple):
    """For some scales and some points, a few training rows that include all the neighbours."""

    scales: Array  # positions among the scales
    points: Array  # positions among the points
    rows: Array  # points by candidates
    distances: Array  # scales by points by candidates


class NeighbourSearch:
    """A distance here is the sum of |difference / scale| ** power, without the root."""

    def __init__(self, X: Array, columns: Columns, power: float) -> None:
        self.X, self.columns, self.power = X, columns, power
        self.tree = KDTree((X - columns.mean) / columns.scale, leafsize=32)

    def to_every_row(self, points: Array, scales: Array) -> Array:
        """The distances from each point, under its own row of `scales` or under the only one."""
        if len(scales) > 1:
            pairs = zip(points[:, None], scales[:, None], strict=True)
            return np.vstack([self.to_every_row(*pair) for pair in pairs])
        weights = scales[0] ** -self.power if (scales != 1).any() else None
        if self.power == 2:
            return _rounded(cdist(points, self.X, "sqeuclidean", w=weights))
        return _rounded(cdist(points, self.X, "minkowski", p=self.power, w=weights) ** self.power)

    def candidates(self, points: Array, k: int, scales: Array) -> Iterator[Candidates]:
        """Cover every pair of a row of `scales` and a point, in batches of bounded size."""
        # Other scales change one distance against another by at most this factor.
        ratios = scales / self.columns.scale
        stretch = ratios.max(axis=1) / ratios.min(axis=1)
        sizes = np.ceil(np.log(np.maximum(np.log(stretch) / 0.02, 1))).astype(int)
        for _, alike in members(sizes):
            weights = scales[alike] ** -self.power
            for which, rows in self._within(points, k, stretch[alike].max()):
                gaps = np.abs(self.X[rows] - points[which, None]).reshape(rows.size, -1)
                gaps **= self.power
                for run in blocks(len(alike), rows.size):
                    distances = _rounded(weights[run] @ gaps.T).reshape(-1, *rows.shape)
                    yield Candidates(alike[run], which, rows, distances)

    def _within(self, points: Array, k: int, stretch: float) -> Iterator[tuple[Array, Array]]:
        """Lists that hold every row within `stretch` times the distance of the k-th nearest."""
        n, columns = self.X.shape
        standardised = (points - self.columns.mean) / self.columns.scale
        waiting, size = np.arange(len(points)), k + 1 if stretch == 1 else k + k // 2 + 3
        while len(waiting):
            size, unfinished = min(size, n), []
            for run in blocks(len(waiting), size * columns, cells=2**20):
                which = waiting[run]
                found = self.tree.query(standardised[which], size, p=self.power)
                distances, rows = (values.reshape(-1, size) for values in found)
                enough = distances[:, -1] > distances[:, k - 1] * stretch * (1 + 1e-6)
                enough |= size == n
                if enough.any():
                    yield which[enough], rows[enough]
                unfinished.append(which[~enough])
            waiting, size = np.concatenate(unfinished), 3 * size


def _rounded(distances: Array) -> Array:
    """Rounded in place. With a tolerance, two could each tie with a third and yet differ."""
    bits = distances.view(np.int64)
    bits += 1 << (DROPPED_BITS - 1)
    bits &= -1 << DROPPED_BITS
    return distances
