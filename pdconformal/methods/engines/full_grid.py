"""Full conformal for any model, by the discretised model of Chen, Chun and Barber (2018).

For each grid value g, fit to all n + 1 responses rounded to the grid, and keep the part of g's
cell that lies in mu_g(x) -+ Q+{|y_i - mu_g(x_i)|}.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core.bands import Band, Tail
from pdconformal.core.rows import Array, Rows
from pdconformal.methods.engines.calibration import Calibration, HeldOutBands, Problem
from pdconformal.methods.engines.held_out import HeldOut, fit_all, fit_folds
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

    def held_out_bands(self) -> HeldOutBands:
        """Full conformal holds no row out, so these come from ten folds."""
        problem, name = self.problem, "The fit without fold {}".format
        fits, full = fit_folds(problem, problem.splitter.folds(10), name, problem.order)
        return HeldOut(problem, fits, full).held_out_bands()

    def at(self, new: Rows) -> Sets:
        problem, size = self.problem, len(self.grid)
        fitted = refits_with_each_row(
            replace(problem, rows=self.rounded),
            new,
            self.grid,
            keep=lambda band, _: band.pred,
            name=lambda y: f"The fit with a new row added at y = {y:.6g}",
        )
        residuals, mu = problem.rows.y - fitted[:, :-1], fitted[:, -1]
        copies = new[np.repeat(np.arange(len(new)), size)]
        ends = MatrixSets(
            self.pool, copies, mu, Band.around(mu[:, None]), lambda t: t.score(residuals)
        )
        pred = problem.band(self.full, new).pred
        return GridSets(self.pool, new, pred, ends, self.grid, self.cuts)


# Real refits with a new row added, for full conformal where the model has no closed form.
#
# The fit must not be able to tell which row is the new one. So the terms learn from all n + 1 rows,
# a level that only one of them has is coded as the average level, and the rows are put in an order
# that depends only on their values.


def refits_with_each_row(
    problem: Problem,
    new: Rows,
    responses: Array,
    keep: Callable[[Band, Array], Array],
    name: Callable[[float], str],
    sort_key: Callable[[Array], Array] = np.asarray,
) -> Array:
    """Fit each new row at each response, and `keep` something of the n + 1 rows' band and y.

    `sort_key` gives the form in which the responses help to order the rows.
    """
    # Only these go to the workers.
    training, terms, learner = problem.rows, problem.terms, problem.learner
    splitter, size = problem.splitter, len(responses)

    def refit(number: int) -> Array:
        row, k = divmod(number, size)
        rows = training + replace(new[row : row + 1], y=responses[[k]])
        others = [sort_key(rows.y), rows.weight, rows.offset, *rows.columns.values()]
        values = terms.predictor_values(rows) + [np.asarray(v) for v in others if v is not None]
        order = splitter.order_by_value(values)
        rows = terms.learn(rows, order, min_count=2)(rows)
        return keep(learner.fit(rows[order])(rows), rows.y)

    count = len(new) * size
    return np.array(problem.runner.fit(refit, count, lambda k: name(responses[k % size]), False))


# Full conformal sets from a grid: the part of each cell that lies in its own fit's interval.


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
