"""JaB on the frame's own rows, for the mean of point predictions.

Row i is set against each other row j by the fits that omit both. Their mean at either row is no
further from that row's out-of-bag prediction than the furthest of the fits that omit it. That is
a bracket, so only the pairs near the rank that is wanted are computed.
"""

from __future__ import annotations

import numpy as np

from pdconformal.core.rows import Array, blocks
from pdconformal.models.solver import HeldOutPredictions


class OutOfBagPairs:
    """`omits` and `predictions` have a row for each training row and a column for each fit.

    A prediction is zero where the fit does not omit the row.
    """

    def __init__(self, omits: Array, predictions: Array, out_of_bag: Array, y: Array) -> None:
        self.omits, self.predictions = map(np.ascontiguousarray, (omits, predictions))
        self.pred, self.y = out_of_bag, y
        distances = np.abs(self.predictions - out_of_bag[:, None])
        furthest = distances.max(axis=1, where=self.omits, initial=0)
        self.furthest = furthest + 1e-12 * np.fmax(furthest + np.abs(out_of_bag), 0)  # rounding
        padded = np.pad(self.omits, [(0, 0), (0, -omits.shape[1] % 64)])
        self._words = np.packbits(padded, axis=1).view(np.uint64)

    def meets_every_row(self, rows: Array) -> Array:
        """Whether each of some rows is omitted together with every other row, by some fit."""
        words, meets = self._words, np.ones(len(rows), bool)
        first = np.ascontiguousarray(words[:, 0])  # 64 fits settle nearly every pair
        for run in blocks(len(rows), len(first)):
            i, j = np.divmod(np.flatnonzero(first[rows[run], None] & first == 0), len(first))
            never = ~(words[rows[run][i]] & words[j]).any(axis=1)
            meets[run][i[never]] = False
        return meets


class PairPredictions(HeldOutPredictions):
    def __init__(self, pairs: OutOfBagPairs, ids: Array) -> None:
        self.pairs, self.ids, self.pred = pairs, ids, pairs.pred[ids]
        self.depth = pairs.omits.shape[1]
        self.reach = np.where(pairs.meets_every_row(ids), pairs.furthest[ids], np.inf)

    def residuals_and_shifts(self, rows: Array, cols: Array) -> tuple[Array, Array]:
        pairs, i, j = self.pairs, self.ids[rows], cols
        omits_i, omits_j = pairs.omits[i].astype(np.float32), pairs.omits[j].astype(np.float32).T
        together = omits_i @ omits_j
        at_j, at_i = omits_i @ pairs.predictions[j].T, pairs.predictions[i] @ omits_j
        never = together == 0
        together[never] = np.nan
        at_j /= together
        at_i /= together
        at_i -= self.pred[rows, None]
        at_i[never] = 0  # the residual of NaN is enough to put the candidate at infinity
        return np.subtract(pairs.y[j], at_j, out=at_j), at_i

    def bracket(self, reach: float, cols: Array) -> tuple[Array, Array]:
        pairs = self.pairs
        return pairs.y[cols] - pairs.pred[cols], reach + pairs.furthest[cols]
