"""Full conformal sets from a grid: the part of each cell that lies in its own fit's interval."""

from __future__ import annotations

from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core.bands import Tail
from pdconformal.core.rows import Array, Rows
from pdconformal.sets.base import Distributions, Pieces, Sets, TooFewRows, hull, join_pieces
from pdconformal.sets.candidates import MatrixSets
from pdconformal.sets.pool import Pool
from pdconformal.sets.trace import Trace, p_value_trace


@dataclass(eq=False)
class GridSets(Sets):
    pool: Pool
    new: Rows
    pred: Array
    ends: MatrixSets  # for each new row and each grid value
    grid: Array
    cuts: Array  # the ends of the grid's cells

    def pieces(self, alpha: Fraction) -> Pieces:
        lower, upper = (end.reshape(len(self.pred), -1) for end in self.ends.bounds(alpha))
        lower, upper = np.maximum(lower, self.cuts[:-1]), np.minimum(upper, self.cuts[1:])
        kept = lower <= upper
        pieces = Pieces(np.nonzero(kept)[0], lower[kept], upper[kept])
        return join_pieces([(np.arange(len(self.pred)), pieces)])

    def bounds(self, alpha: Fraction) -> tuple[Array, Array]:
        return hull(self.pieces(alpha), len(self.pred))

    def p_values(self, low: Array, high: Array) -> Array:
        left = np.maximum(low[:, None], self.cuts[:-1])
        right = np.minimum(high[:, None], self.cuts[1:])
        p = self.ends.p_values(left.ravel(), right.ravel()).reshape(left.shape)
        return np.where(left <= right, p, 0).max(axis=1)

    def with_tails(self, tails: tuple[Tail, ...], keep_delta: bool = True) -> Sets:
        ends: Any = self.ends.with_tails(tails, keep_delta)
        return replace(self, pool=ends.pool, ends=ends)

    def distributions(self, most: int) -> Distributions:
        """A training row's candidate is the last response at which it is as strange."""
        size, (tail,) = len(self.grid), self.pool.tails
        for ranking in (ranking.thinned(most) for ranking in self.ends.rankings):
            rows = ranking.rows[::size] // size
            ends = self.ends.matrix(tail, ranking).reshape(len(rows), size, len(ranking.cols))
            reached = ends >= self.cuts[:-1, None]
            ends = np.where(reached, np.minimum(ends, self.cuts[1:, None]), -np.inf)
            yield rows, ends.max(axis=1), ranking.mass

    def too_few_rows(self, alpha: Fraction) -> set[TooFewRows]:
        return self.ends.too_few_rows(alpha)

    def trace(self, alpha: Fraction, labels: pd.Index) -> Trace:
        low, high = self.ends.bounds(alpha)
        lower, upper = np.maximum(low, self.cuts[:-1]), np.minimum(high, self.cuts[1:])
        columns = {
            "cell from": self.cuts[:-1],
            "cell to": self.cuts[1:],
            "prediction": self.ends.pred,
            "interval from": low,
            "interval to": high,
            "lower": np.where(lower <= upper, lower, np.nan),
            "upper": np.where(lower <= upper, upper, np.nan),
        }
        index = pd.Index([f"{g:.6g}" for g in self.grid], name="grid value")
        table = pd.DataFrame(columns, index=index)
        return p_value_trace(self, alpha, "grid", table, self.ends.rankings[0])
