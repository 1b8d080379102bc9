"""JaB's sets: the candidates are mu_-i(x) -+ R_i, where mu_-i combines the fits that omit row i.

A mean or a median of some fits cannot be far from that of them all. That gives the brackets that
`pruned` needs, for any model and any score.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pdconformal.core.bands import Band, Tail
from pdconformal.core.rows import Array, Rows
from pdconformal.sets.candidates import ScoresOfTail
from pdconformal.sets.pool import Pool
from pdconformal.sets.pruned import PrunedSets


@dataclass(frozen=True, eq=False)
class CombinedFits:
    """What the mu_-i say of some rows, and how far that can be from `centre`."""

    centre: Band
    #: Takes rows and candidates. Gives the bands of the mu_-i, and the R_i; NaN if there is no fit.
    exactly: Callable[[Array, Array], tuple[Band, ScoresOfTail]]
    score_range: Callable[[Tail, Array], tuple[Array, Array]]  # limits on these candidates' R_i
    distances: Band  # mu_-i is within `distances` times `sensitivity[i]` of the centre
    sensitivity: Array | None = None  # None for 1
    unscored: sparse.csr_array | None = None  # the pairs with no fit, to which no limit applies


class OutOfBagSets(PrunedSets):
    """A row's radius is how far an edge or the scale of its band can move, in scales."""

    def __init__(self, pool: Pool, new: Rows, fits: CombinedFits) -> None:
        super().__init__(pool, new, fits.centre.pred)
        self.fits, self.centre, self.infinite = fits, fits.centre, fits.unscored
        self.radius = np.maximum(fits.distances.low, fits.distances.high)
        if fits.distances.scale is not None:
            self.radius = np.maximum(self.radius, fits.distances.scale) / self.centre.scale

    def candidates(self, tail: Tail, rows: Array, cols: Array) -> Array:
        bands, scores = self.fits.exactly(rows, cols)
        ends = bands.end(scores(tail), tail)
        return np.fmin(self.centre.take((rows, None)).score_of_end(ends, tail), np.inf)

    def bands_and_scores(self, tail: Tail, cols: Array) -> tuple[Band, Array]:
        bands, scores = self.fits.exactly(np.zeros(1, int), cols)
        return bands.take(0), np.ravel(scores(tail))

    def bracket(self, tail: Tail, radius: float, cols: Array) -> tuple[Array, Array]:
        (least, most), sensitivity = self.fits.score_range(tail, cols), self.fits.sensitivity
        slack = radius * (np.ones(len(cols)) if sensitivity is None else sensitivity[cols])
        if self.centre.scale is not None:  # a change of scale is multiplied by the score
            slack *= 1 + np.nan_to_num(np.maximum(-least, most), posinf=0)
        return np.fmin(least - slack, np.inf), np.fmin(most + slack, np.inf)
