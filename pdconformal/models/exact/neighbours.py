"""Nearest neighbours, where a row that joins or leaves changes only the fits that it is near.

A new row enters those fits with a fixed share, so every residual is linear in its response
(Papadopoulos, Vovk and Gammerman 2011). A training row is among its own neighbours, as it is when
scikit-learn predicts it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.neighbors import NearestNeighbors

from pdconformal.core.rows import Array, blocks, members
from pdconformal.errors import ConformalError
from pdconformal.models.exact.base import (
    MAX_VALUE,
    Abilities,
    ColumnScales,
    ExactFit,
    ExactModel,
    HeldOutFits,
    HeldOutPairs,
    Scaling,
    typical_deviation,
)
from pdconformal.models.solver import ResidualPaths


def neighbour_settings(estimator: Any) -> NeighbourModel | None:
    """Of a KNeighborsRegressor with a Minkowski distance, and equal or inverse-distance weights."""
    powers = {"minkowski": estimator.p, "euclidean": 2, "l2": 2}
    powers |= {"manhattan": 1, "cityblock": 1, "l1": 1}
    power = powers.get(estimator.metric) if isinstance(estimator.metric, str) else None
    if power is None or not 1 <= power <= 8 or estimator.metric_params:
        return None
    if callable(estimator.weights) or estimator.n_neighbors is None:
        return None
    by_distance = estimator.weights == "distance"
    return NeighbourModel(int(estimator.n_neighbors), float(power), by_distance)


@dataclass(frozen=True)
class NeighbourModel(ExactModel):
    k: int
    power: float  # of the Minkowski distance
    by_distance: bool
    remedy = "more neighbours"

    def fit(self, scaling: Scaling, X: Array, y: Array) -> NeighbourFit:
        return NeighbourFit(self, scaling, X, y)

    def abilities(self, scaling: Scaling, X: Array, y: Array) -> Abilities:
        return Abilities(
            # Weighted by distance, the fit passes through every row, and leaves nothing to rank.
            adds_rows=len(X) > self.k and not self.by_distance,
            removes_rows=len(X) >= self.k + 2,
            removes_pairs=len(X) <= (1000 if scaling.scaled.any() else 3000),
            adds_quickly=self.k >= 3,  # with fewer, a new row drags its own fit along
        )

    def relearns(self, scaling: Scaling) -> bool:
        return True


class NeighbourFit(ExactFit):
    def __init__(self, settings: NeighbourModel, scaling: Scaling, X: Array, y: Array) -> None:
        if len(y) <= settings.k:
            raise ConformalError(f"It needs more rows than its {settings.k:,} neighbours.")
        self.settings, self.k, self.columns = settings, settings.k, ColumnScales(X, scaling)
        self.X, self.n, self.rescales = X, len(y), bool(scaling.scaled.any())
        self.level = float(np.median(y))
        self.y = y - self.level
        self.tolerance = 1e-12 * typical_deviation(y)
        self.search = NeighbourSearch(self.columns, settings.power)
        self.scale = self.columns.scale[None]

    def held_out(self, own: Array) -> HeldOutFits:
        residuals = self.y[own] - self._from_two_at_each_point(own, self._held_out_means)
        return HeldOutFits(residuals, partial(self._held_out_predictions, own))

    def _from_two_at_each_point(self, own: Array, without: Callable[[Array], Array]) -> Array:
        """Give `without(own)`, whose last axis has the fits without each row, from fewer fits.

        Among the rows at one point, such a fit is linear in the response that it leaves out. So
        those with the least and the greatest response give all the others.
        """
        point, y = np.unique(self._distinct[1][own], return_inverse=True)[1], self.y[own]
        if point.max() == len(own) - 1:
            return without(own)
        order, counts = np.lexsort((y, point)), np.bincount(point)
        least, greatest = order[counts.cumsum() - counts][point], order[counts.cumsum() - 1][point]
        span = y[greatest] - y[least]
        share = np.divide(y - y[least], span, out=np.zeros(len(y)), where=span > 0)
        asked, place = np.unique([least, greatest], return_inverse=True)
        found, (first, second) = without(own[asked]), place.reshape(2, -1)
        return (1 - share) * found[..., first] + share * found[..., second]

    def _held_out_means(self, own: Array) -> Array:
        means, scales = np.empty(len(own)), self.columns.scale_without(own[:, None])
        lists = Shortlists(self.search, self.X[own], self.k + 1)
        for which, rows in lists.within(self.search.stretch(scales)):
            gaps = self.search.gaps(self.X[own[which], None], rows)
            distances = np.einsum("icp,ip->ic", gaps, scales[which] ** -self.settings.power)
            distances[rows == own[which, None]] = np.inf
            means[which] = self._mean(distances, self.y[rows])
        return means

    def _held_out_predictions(self, own: Array, new: Array) -> Array:
        if not self.rescales:
            return self._predictions(new, own, np.zeros((len(new), 0), int))
        distinct, point_of = _distinct_rows(new)
        return self._from_two_at_each_point(
            own, lambda rows: self._rescaled_predictions(distinct, rows[:, None])
        )[point_of]

    def held_out_pairs(self, own: Array) -> HeldOutPairs:
        return HeldOutPairs(self._pairs[own], self.y + self.level - self._pairs[:, own].T)

    def paths_of_new_rows(self, new: Array) -> ResidualPaths:
        scales = self.columns.scale_with(new) if self.rescales else self.scale
        distances = rounded(self.search.to_every_row(new, scales))
        summary = self._summarise(scales) if self.rescales else self._summary
        radius, places, ties, nearer_sum, tied_sum = summary
        # The new row takes a place from a training row's tied neighbours, or joins them.
        nearer, tied = distances < radius, distances == radius
        tied_share = (places - nearer) / (ties + tied)
        residuals = self.y - (nearer_sum + tied_sum * tied_share) / self.k
        slopes = np.where(nearer, 1, tied * tied_share) / -self.k
        # It is its own nearest neighbour.
        shares = Neighbourhood.of(np.pad(distances, ((0, 0), (1, 0))), self.k).shares / self.k
        origin, itself = np.full(len(new), self.level), (shares[:, 1:] @ -self.y, 1 - shares[:, 0])
        return ResidualPaths.straight(origin, (residuals, slopes), itself, self.tolerance)

    def paths_of_own_rows(self, own: Array) -> ResidualPaths:
        radius, places, ties, nearer_sum, tied_sum = self._summary
        distances = rounded(self.search.to_every_row(self.X[own], self.scale))
        slopes = np.where(distances < radius, 1, (distances == radius) * places / ties) / -self.k
        place = (np.arange(len(own)), own)
        slopes[place] += 1
        residuals = self.y - (nearer_sum + tied_sum * (places / ties)) / self.k
        residuals = residuals - slopes * self.y[own, None]
        origin, itself = np.full(len(own), self.level), (residuals[place], slopes[place])
        return ResidualPaths.straight(origin, (residuals, slopes), itself, self.tolerance)

    @cached_property
    def _distinct(self) -> tuple[Array, Array]:
        return _distinct_rows(self.X)

    @cached_property
    def _shortlists(self) -> Shortlists:
        return Shortlists(self.search, self._distinct[0], self.k)

    @cached_property
    def _summary(self) -> Array:
        return self._summarise(self.scale)

    def _summarise(self, scales: Array) -> Array:
        """Radius, places, ties, and the sums of y over the nearer and the tied: scales by rows."""
        distinct, point_of = self._distinct
        summary = np.empty((5, len(scales), len(distinct)))
        for which, points, rows, distances in self._shortlists.under_each(scales):
            near = Neighbourhood.of(distances, self.k)
            sums = [
                np.einsum("spc,pc->sp", part, self.y[rows]) for part in (near.nearer, near.tied)
            ]
            counts = [part[..., 0] for part in (near.radius, near.places, near.ties)]
            summary[:, which[:, None], points] = counts + sums
        return summary[:, :, point_of]

    @cached_property
    def _pairs(self) -> Array:
        """At (i, j), the prediction at x_i without rows i and j."""
        each = np.arange(self.n)
        if not self.rescales:
            return self._predictions(self.X, each, each[:, None])
        pairs = np.zeros((self.n, self.n))
        for i in each:
            removed = np.column_stack([np.full(self.n - 1, i), np.delete(each, i)])
            pairs[i, removed[:, 1]] = self._rescaled_predictions(self.X[[i]], removed)[0]
        return pairs

    def _predictions(self, at: Array, own: Array, absent: Array) -> Array:
        """Without each of `own` in turn, and always without each point's `absent` rows."""
        predictions, column = np.empty((len(at), len(own) + 1)), np.full(self.n, -1)
        column[own] = np.arange(len(own))  # the last column takes what was not asked for
        lists = Shortlists(self.search, at, self.k + 1 + absent.shape[1])
        for _, points, rows, (distances,) in lists.under_each(self.scale):
            distances[(rows[:, :, None] == absent[points, None]).any(axis=2)] = np.inf
            predictions[points] = self.level + self._mean(distances, self.y[rows])[:, None]
            without = self._means_without_each(distances, self.y[rows])
            predictions[points[:, None], column[rows]] = self.level + without
        return predictions[:, :-1]

    def _rescaled_predictions(self, at: Array, removed: Array) -> Array:
        """Without the rows in each row of `removed`, under the scales that the others have."""
        predictions = np.empty((len(at), len(removed)))
        lists = Shortlists(self.search, at, self.k + removed.shape[1])
        for which, points, rows, distances in lists.under_each(self.columns.scale_without(removed)):
            for gone in removed[which].T:
                distances.T[rows.T[:, :, None] == gone] = np.inf
            predictions[points, which[:, None]] = self.level + self._mean(distances, self.y[rows])
        return predictions

    def _mean(self, distances: Array, y: Array) -> Array:
        """Of each point's neighbours. Most often they are its first k candidates."""
        first, rest = distances[..., : self.k], distances[..., self.k :]
        means = np.empty(distances.shape[:-1])
        means[:] = y[:, : self.k].mean(axis=1)
        unsure = first.max(axis=-1) * (1 + 1e-8) >= rest.min(axis=-1)
        unsure = np.nonzero(unsure | self.settings.by_distance)
        distances = distances[unsure]
        weights = Neighbourhood.of(distances, self.k).shares * self._weights(distances)
        means[unsure] = np.einsum("ic,ic->i", weights, y[unsure[-1]]) / weights.sum(axis=1)
        return means

    def _means_without_each(self, distances: Array, y: Array) -> Array:
        """If one of the k + 1 nearest leaves, the k nearest are the rest of them."""
        near, weights = Neighbourhood.of(distances, self.k + 1), self._weights(distances)
        tied_share = (near.places - near.tied) / np.maximum(near.ties - near.tied, 1)
        total, weight = (
            _sums_of_others(near.nearer * values) + _sums_of_others(near.tied * values) * tied_share
            for values in (weights * y, weights)
        )
        return np.where(near.nearer | near.tied, total / weight, self._mean(distances, y)[:, None])

    def _weights(self, distances: Array) -> Array | float:
        if not self.settings.by_distance:
            return 1.0
        # Rows at the point itself take all of the weight.
        return 1 / np.maximum(distances ** (1 / self.settings.power), 1e-150)


def _distinct_rows(X: Array) -> tuple[Array, Array]:
    """The distinct points, and which of them each row is at. Repeated points have many ties."""
    distinct, point_of = np.unique(X, axis=0, return_inverse=True)
    return distinct, point_of.ravel()


def _sums_of_others(values: Array) -> Array:
    """Each row's sum without each of its entries, with no subtraction to lose digits in."""
    sums = np.zeros(values.shape)
    sums[:, 1:] += values[:, :-1].cumsum(axis=1)
    sums[:, :-1] += values[:, :0:-1].cumsum(axis=1)[:, ::-1]
    return sums


# Who the nearest neighbours are, under the training rows' scales or others close to them.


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
        n, p = self.X.shape
        # Among many columns, a tree visits most of the rows, and a matrix product is quicker.
        algorithm = "brute" if power == 2 and n < 16 * 2**p else "kd_tree"
        index = NearestNeighbors(algorithm=algorithm, p=power, n_jobs=1)
        #: Gives the roots of the distances to the nearest rows, roughly and in order; and the rows.
        self.nearest = index.fit(self.standardise(self.X)).kneighbors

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

    def to_every_row(self, points: Array, scales: Array) -> Array:
        """The distances from each point, under its own row of `scales` or under the only one."""
        if len(scales) > 1:
            pairs = zip(points[:, None], scales[:, None], strict=True)
            return np.vstack([self.to_every_row(*pair) for pair in pairs])
        weights = scales[0] ** -self.power
        if self.power == 2:
            return cdist(points, self.X, "sqeuclidean", w=weights)
        return cdist(points, self.X, "minkowski", p=self.power, w=weights) ** self.power


class Shortlists:
    """For each of some points, the training rows that could be among its k nearest."""

    def __init__(self, search: NeighbourSearch, points: Array, k: int) -> None:
        self.search, self.points, self.k = search, points, k
        self.standardised = search.standardise(points)
        spare = k + 10 if search.columns.scaling.scaled.any() else 1
        self.nearest = search.nearest(self.standardised, min(k + spare, len(search.X)))

    def under_each(self, scales: Array) -> Iterator[tuple[Array, Array, Array, Array]]:
        """Cover every pair of a row of `scales` and a point, in batches of bounded size.

        A batch has positions among the scales and among the points; each point's candidates, in
        order under the training rows' scales; and the distances, as scales by points by candidates.
        """
        search, stretch = self.search, self.search.stretch(scales)
        sizes = np.ceil(np.log(np.maximum(np.log(stretch) / 0.02, 1))).astype(int)
        for _, alike in members(sizes):  # a few far rows must not lengthen every list
            weights = scales[alike] ** -search.power
            for which, rows in self.within(np.full(len(self.points), stretch[alike].max())):
                # The candidates are the slowest axis in memory, where NumPy compares them fastest.
                gaps = search.gaps(self.points[which], rows.T).reshape(rows.size, -1)
                for run in blocks(len(alike), rows.size, cells=2**18):
                    distances = (gaps @ weights[run].T).reshape(*rows.T.shape, -1).T
                    yield alike[run], which, rows, distances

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
            done, rows = points[enough], rows[enough, : needed[enough].max(initial=0)]
            for run in blocks(len(done), rows.shape[1] * p, cells=2**20):
                yield done[run], rows[run]
            points, count = points[~enough], min(4 * count, n)
            waiting += [(points[run], count) for run in blocks(len(points), count, cells=2**20)]


def rounded(distances: Array) -> Array:
    """With a tolerance, two could each tie with a third and yet differ."""
    bits = distances.view(np.int64) + (1 << (DROPPED_BITS - 1))
    bits &= -1 << DROPPED_BITS
    return bits.view(float)
