"""Full conformal for any model, by the discretised model of Chen, Chun and Barber (2018).

For each grid value g, fit to all n + 1 responses rounded to the grid, and keep the part of g's
cell that lies in mu_g(x) -+ Q+{|y_i - mu_g(x_i)|}.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pdconformal.core.bands import Band
from pdconformal.core.rows import Rows
from pdconformal.methods.engines.added_row_refits import refits_with_each_row
from pdconformal.methods.engines.calibration import Calibration, HeldOutBands
from pdconformal.methods.engines.held_out import HeldOut, fit_all, fit_folds
from pdconformal.methods.engines.problem import Problem
from pdconformal.sets.base import Sets
from pdconformal.sets.candidates import MatrixSets
from pdconformal.sets.grid import GridSets
from pdconformal.sets.pool import Pool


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
