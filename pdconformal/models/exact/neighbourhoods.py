"""Who the nearest neighbours are, under the training rows' scales or others close to them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from pdconformal.core.rows import Array, blocks, members
from pdconformal.errors import ConformalError
from pdconformal.models.exact.scaling import MAX_VALUE, ColumnScales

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
        distances = rounded(distances)
        radius = np.partition(distances, k - 1, axis=-1)[..., k - 1 : k].copy()
        nearer, tied = distances < radius, distances == radius
        places = k - nearer.sum(axis=-1, keepdims=True)
        return cls(radius, nearer, tied, places, tied.sum(axis=-1, keepdims=True))

    @property
    def shares(self) -> Array:
        return self.nearer + self.tied * (self.places / self.ties)


class NeighbourSearch:
    """A distance here is the sum of |difference / scale| ** power, without the root."""

    def __init__(self, columns: ColumnScales, power: float) -> None:
        self.X, self.columns, self.power = columns.X, columns, power
        self.standardised = self.standardise(self.X)
        n, p = self.X.shape
        # Among many columns, a tree visits most of the rows, and a matrix product is quicker.
        self.tree = None if power == 2 and n < 16 * 2**p else KDTree(self.standardised, leafsize=32)

    def standardise(self, points: Array) -> Array:
        if not np.abs(points).max() < MAX_VALUE:
            raise ConformalError(f"A predictor above {MAX_VALUE:g} is too far to have neighbours.")
        return (points - self.columns.mean) / self.columns.scale

    def stretch(self, scales: Array) -> Array:
        """The most by which each row of `scales` changes the ratio of two distances' roots."""
        ratios = scales / self.columns.scale
        return ratios.max(axis=1) / ratios.min(axis=1)

    def gaps(self, points: Array, rows: Array) -> Array:
        """|difference| ** power in each column, between each point and each of its `rows`."""
        return np.abs(self.X[rows] - points) ** self.power

    def nearest(self, standardised: Array, count: int) -> tuple[Array, Array]:
        """The roots of the distances to the nearest rows, roughly and in order; and those rows."""
        if self.tree is not None:
            return self.tree.query(standardised, range(1, count + 1), p=self.power)
        roots, rows = (
            np.empty((len(standardised), count)),
            np.empty((len(standardised), count), int),
        )
        lengths = (self.standardised**2).sum(axis=1)
        for run in blocks(len(rows), len(self.X), cells=2**20):
            squares = -2 * standardised[run] @ self.standardised.T
            squares += lengths
            near = np.argpartition(squares, count - 1)[:, :count]
            squares = np.take_along_axis(squares, near, axis=1)
            rows[run] = np.take_along_axis(near, squares.argsort(), axis=1)
            roots[run] = np.sort(squares) + (standardised[run] ** 2).sum(axis=1, keepdims=True)
        return np.sqrt(np.maximum(roots, 0)), rows

    def to_every_row(self, points: Array, scales: Array) -> Array:
        """The distances from each point, under its own row of `scales` or under the only one."""
        if len(scales) > 1:
            pairs = zip(points[:, None], scales[:, None], strict=True)
            return np.vstack([self.to_every_row(*pair) for pair in pairs])
        weights = scales[0] ** -self.power if (scales != 1).any() else None
        if self.power == 2:
            return cdist(points, self.X, "sqeuclidean", w=weights)
        return cdist(points, self.X, "minkowski", p=self.power, w=weights) ** self.power


class ShortlistDistances(NamedTuple):
    """For some scales and some points, a few training rows that include all the neighbours."""

    scales: Array  # positions among the scales
    points: Array  # positions among the points
    rows: Array  # points by candidates, which are in order under the training rows' scales
    distances: Array  # scales by points by candidates, and not yet rounded


class Shortlists:
    """For each of some points, the training rows that could be among its k nearest."""

    def __init__(self, search: NeighbourSearch, points: Array, k: int) -> None:
        self.search, self.points, self.k = search, points, k
        self.standardised = search.standardise(points)
        spare = k + 10 if search.columns.scaling.scaled.any() else 1
        self.nearest = search.nearest(self.standardised, min(k + spare, len(search.X)))

    def under_each(self, scales: Array) -> Iterator[ShortlistDistances]:
        """Cover every pair of a row of `scales` and a point, in batches of bounded size."""
        search, stretch = self.search, self.search.stretch(scales)
        sizes = np.ceil(np.log(np.maximum(np.log(stretch) / 0.02, 1))).astype(int)
        for _, alike in members(sizes):  # a few far rows must not lengthen every list
            weights = scales[alike] ** -search.power
            for which, rows in self.within(np.full(len(self.points), stretch[alike].max())):
                # The candidates are the slowest axis in memory, where NumPy compares them fastest.
                gaps = search.gaps(self.points[which], rows.T).reshape(rows.size, -1)
                for run in blocks(len(alike), rows.size, cells=2**18):
                    distances = (gaps @ weights[run].T).reshape(*rows.T.shape, -1).T
                    yield ShortlistDistances(alike[run], which, rows, distances)

    def within(self, stretch: Array) -> Iterator[tuple[Array, Array]]:
        """Some points, with every row within `stretch` times the distance of the k-th nearest."""
        n, p = self.search.X.shape
        rounding = 1e-6 * np.linalg.norm(self.standardised, axis=1)
        limit = (self.nearest[0][:, self.k - 1] + rounding) * stretch * (1 + 1e-6) + rounding
        waiting = [(np.arange(len(limit)), 0)]
        while waiting:
            points, count = waiting.pop()
            roots, rows = (
                self.search.nearest(self.standardised[points], count) if count else self.nearest
            )
            needed, count = (roots <= limit[points, None]).sum(axis=1), rows.shape[1]
            enough = (needed < count) | (count == n)
            for fours, alike in members(-(-needed[enough] // 4)):
                alike = np.flatnonzero(enough)[alike]
                for run in blocks(len(alike), 4 * fours * p, cells=2**20):
                    yield points[alike[run]], rows[alike[run], : needed[alike].max()]
            points, count = points[~enough], min(4 * count, n)
            waiting += [(points[run], count) for run in blocks(len(points), count, cells=2**20)]


def rounded(distances: Array) -> Array:
    """With a tolerance, two could each tie with a third and yet differ."""
    bits = distances.view(np.int64) + (1 << (DROPPED_BITS - 1))
    bits &= -1 << DROPPED_BITS
    return bits.view(float)
