"""Full conformal for any model, by the discretised model of Chen, Chun and Barber (2018).

For each grid value g, fit to all n + 1 responses rounded to the grid, and keep the part of g's
cell that lies in mu_g(x) -+ Q+{|y_i - mu_g(x_i)|}.

The fit must not be able to tell which row is the new one. So the terms learn from all n + 1 rows,
a level that only one of them has is coded as the average level, and the rows are put in an order
that depends only on their values.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core.bands import Band, Tail
from pdconformal.core.rows import Array, Learner, Rows
from pdconformal.core.splitter import Splitter
from pdconformal.core.terms import Terms
from pdconformal.methods.engines.calibration import Calibration
from pdconformal.methods.engines.held_out import fit_all
from pdconformal.methods.engines.problem import Problem
from pdconformal.sets.base import Distributions, Pieces, Sets, TooFewRows, hull, join_pieces
from pdconformal.sets.candidates import MatrixSets
from pdconformal.sets.pool import Pool
from pdconformal.sets.trace import Trace, p_value_trace


class GridFull(Calibration):
    def __init__(self, problem: Problem, grid: int | tuple[float, ...]) -> None:
        rows = problem.rows
        self.problem, self.pool = problem, Pool.of_all(rows, problem.tails)
        span = (rows.y.min(), rows.y.max())
        self.grid = (
            np.array(grid) if isinstance(grid, tuple) else np.unique(np.linspace(*span, grid))
        )
        # Such a grid depends on the responses, whoever made it.
        self.spans_responses = bool(self.grid[0] == span[0] and self.grid[-1] == span[1])
        # The nudge sends a response halfway between two values the same way in any units.
        cuts = self.grid[:-1] + np.diff(self.grid) * (0.5 + 1e-7)
        self.cuts = np.concatenate([[-np.inf], cuts, [np.inf]])
        self.rounded = replace(rows, y=self.grid[np.searchsorted(cuts, rows.y)])
        self.width = 4 * len(self.grid) * len(rows)
        self.full = fit_all(problem)

    def cost(self, new: Rows) -> tuple[int, int]:
        return len(self.grid) * len(new), 0

    def at(self, new: Rows) -> Sets:
        problem, size = self.problem, len(self.grid)
        job = _GridJob(
            problem.terms, problem.learner, problem.splitter, self.rounded, new, self.grid
        )
        fitted = np.array(
            problem.runner.fit(
                job,
                len(new) * size,
                lambda k: f"The fit with a new row added at y = {self.grid[k % size]:.6g}",
                keep=False,
            )
        )
        residuals, mu = problem.rows.y - fitted[:, :-1], fitted[:, -1]
        copies = new[np.repeat(np.arange(len(new)), size)]
        ends = MatrixSets(
            self.pool, copies, mu, Band.around(mu[:, None]), lambda t: t.score(residuals)
        )
        pred = problem.band(self.full, new).pred
        return _GridSets(self.pool, new, pred, ends, self.grid, self.cuts)


@dataclass(frozen=True, eq=False)
class _GridJob:
    """All that a worker needs to fit any one new row at any one grid value."""

    terms: Terms
    learner: Learner[Band]
    splitter: Splitter
    rounded: Rows
    new: Rows
    grid: Array

    def __call__(self, number: int) -> Array:
        row, g = divmod(number, len(self.grid))
        rows = self.rounded + replace(self.new[row : row + 1], y=self.grid[[g]])
        return symmetric_fit(self.terms, self.learner, self.splitter, rows, rows.y).pred


def symmetric_fit(
    terms: Terms, learner: Learner[Band], splitter: Splitter, rows: Rows, responses: Array
) -> Band:
    """The band at all the rows, from a fit to them that cannot tell which of them is new."""
    others = [responses, rows.weight, rows.offset, *map(np.asarray, rows.columns.values())]
    values = terms.predictor_values(rows) + [v for v in others if v is not None]
    order = splitter.order_by_value(values)
    rows = terms.learn(rows, order, min_count=2)(rows)
    return learner.fit(rows[order])(rows)


@dataclass(eq=False)
class _GridSets(Sets):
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

    def new_row_shares(self) -> Array:
        return self.ends.new_row_shares()[:: len(self.grid)]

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
