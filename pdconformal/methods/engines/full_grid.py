"""Full conformal for any model, by the discretised model of Chen, Chun and Barber (2018).

For each grid value g, fit to all n + 1 responses rounded to the grid, and keep the part of g's
cell that lies in mu_g(x) -+ Q+{|y_i - mu_g(x_i)|}.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from pdconformal.core.rows import Array, Band, Learner, Rows
from pdconformal.methods.engines.held_out import fit_all
from pdconformal.methods.problem import Calibration, Problem
from pdconformal.sets.bands import PairEnds
from pdconformal.sets.base import Pieces, Sets, Shortfall, hull, join_pieces
from pdconformal.sets.ends import Pool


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
        if not self.spans_responses:
            self.assumes = "the grid was fixed without looking at the responses"
        # The nudge sends a response halfway between two values the same way in any units.
        cuts = self.grid[:-1] + np.diff(self.grid) * (0.5 + 1e-7)
        self.cuts = np.concatenate([[-np.inf], cuts, [np.inf]])
        self.rounded = replace(rows, y=self.grid[np.searchsorted(cuts, rows.y)])
        self.order = problem.rng("order").permutation(len(rows) + 1)
        self.width = 4 * len(self.grid) * len(rows)
        self.full = fit_all(problem)

    def refits(self, new: Rows) -> int:
        return len(self.grid) * len(new)

    def at(self, new: Rows) -> Cells:
        problem, size = self.problem, len(self.grid)
        fitted = np.array(
            problem.work.fit(
                _Job(problem.learner, self.rounded, new, self.grid, self.order),
                len(new) * size,
                lambda k: f"The fit with a new row added at y = {self.grid[k % size]:.6g}",
                keep=False,
            )
        )
        residuals, mu = problem.rows.y - fitted[:, :-1], fitted[:, -1]
        copies = new[np.repeat(np.arange(len(new)), size)]
        ends = PairEnds(
            self.pool, copies, mu, Band.around(mu[:, None]), lambda t: t.score(residuals)
        )
        return Cells(problem.band(self.full, new).pred, ends, self.cuts)


@dataclass(frozen=True, eq=False)
class _Job:
    learner: Learner[Band]
    rounded: Rows
    new: Rows
    grid: Array
    order: Array

    def __call__(self, number: int) -> Array:
        row, g = divmod(number, len(self.grid))
        rows = self.rounded + replace(self.new[row : row + 1], y=self.grid[[g]])
        return self.learner.fit(rows[self.order])(rows).pred


@dataclass(eq=False)
class Cells(Sets):
    pred: Array
    ends: PairEnds  # for each new row and each grid value
    cuts: Array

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

    def shortfalls(self, alpha: Fraction) -> set[Shortfall]:
        return self.ends.shortfalls(alpha)
