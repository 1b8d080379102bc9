"""Full conformal: for each y, refit with (x, y) added, and score all n + 1 rows by that fit.

    set = {y: the new row's score <= Q+{the training rows' scores}}

Theorem (Vovk, Gammerman and Shafer 2005): it covers at least 1 - alpha, if the fit treats the
n + 1 rows alike. With weights, that holds under covariate shift (Tibshirani et al. 2019).

Q+ is the k-th smallest of the n scores, with k = ceil((1 - alpha)(n + 1)): `rank` in
`sets/ranks.py`. `GridFull.at` does all this by refitting. For least squares the residuals are
linear in y (`intercepts_and_slopes` in `models/least_squares/residuals.py`), and `sets/full.py`
finds where each meets the new row's.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pdconformal.core.settings import check_count, is_count
from pdconformal.core.theorem import Theorem
from pdconformal.errors import ConformalError
from pdconformal.methods.base import Cost, Description, Method, Needs, own_rows_singly
from pdconformal.methods.engines.calibration import Borrowing, Calibration, OwnRows, Problem
from pdconformal.methods.engines.closed_form import Solved
from pdconformal.methods.engines.full_grid import GridFull
from pdconformal.methods.jackknife_plus import JackknifePlus
from pdconformal.sets.full import exact_full_sets


@dataclass(frozen=True, repr=False)
class Full(Method):
    """Full conformal prediction (Vovk, Gammerman and Shafer 2005). Covers 1 - alpha.

    It is exact for least squares, ridge, the lasso, the elastic net, kernel ridge, a Gaussian
    process with a fixed kernel, and nearest neighbours. Any other model is refitted at each grid
    value for each new row, with the responses rounded to the grid (Chen, Chun and Barber 2018).

    Parameters
    ----------
    grid : int or array, default 50
        Used only where there is no closed form. A count spans the observed responses, which
        lowers the guarantee by 2 / (n + 1). An array is on the scale of the formula's
        left-hand side.

    Examples
    --------
    >>> import pdconformal as pc
    >>> fit = pc.datasets.load("engel").conformal.fit("foodexp ~ income", method=pc.Full())
    >>> fit.predict({"income": 1000}).summary()[["n_fits", "guarantee"]].values.tolist()
    [[1.0, 0.9]]
    """

    grid: Any = 50
    name = "full"
    title = "full conformal"

    def __post_init__(self) -> None:
        check_count("grid", self.grid, 2)
        if is_count(self.grid):
            return
        try:
            values = np.unique(np.asarray(self.grid, dtype=float))
        except (TypeError, ValueError):
            values = np.empty(0)
        if len(values) < 2 or not np.isfinite(values).all():
            raise ConformalError(
                "grid= must be a count, or an array of two or more finite responses such as "
                "np.linspace(0, 100, 50)."
            )
        object.__setattr__(self, "grid", tuple(values.tolist()))

    def calibrate(self, problem: Problem) -> Calibration:
        solve = problem.solver.add_row
        if solve is None:
            return GridFull(problem, self.grid)  # refit at each of a grid of responses
        residuals = solve(problem.rows, problem.runner)  # of all n + 1 rows, as functions of y
        return _ExactFull(problem, residuals, exact_full_sets)  # the y whose score has rank <= k

    def theorem(self, alpha: float, calibration: Calibration) -> Theorem:
        if not isinstance(calibration, GridFull):
            return Theorem(alpha, under_shift=True, with_learned_limits=True)
        if not calibration.spans_responses:
            assumes = ("the grid was fixed without looking at the responses",)
            return Theorem(alpha, True, assumes, with_learned_limits=True)
        # The new response falls outside the span with probability 2 / (n + 1), whatever the tails.
        pool = calibration.pool
        outside = 2 / (pool.smallest_group(alpha) + 1) * float(pool.tails[0].share)
        return Theorem(alpha + outside, with_learned_limits=True)

    def own_rows(self, problem: Problem, calibration: Calibration) -> OwnRows:
        """Row i gets full conformal on all the other rows, if the model can afford that."""
        return own_rows_singly(self, problem, problem.shortcuts.add_own_row, exact_full_sets)

    @property
    def needs(self) -> Needs:
        why = "it takes only the absolute and signed scores. Use jackknife_plus, cv_plus or split"
        no_clusters = "it would need every response of the new cluster. Use jackknife_plus"
        return Needs({"score": why, "cluster": no_clusters}, new_weights=True)

    def cost(self, problem: Problem) -> Cost:
        if problem.solver.add_row:
            return Cost(1, 0)
        size = self.grid if is_count(self.grid) else len(self.grid)  # even one new row needs these
        return Cost(size, size * len(problem))

    def describe(self, calibration: Calibration) -> Description:
        note = "Full conformal scores the rows anew for each response; these are the jackknife's."
        if isinstance(calibration, GridFull):
            grid = f"a grid of {len(calibration.grid):,}"
            return Description((grid,), scores_note=note, unions=True)
        # An exact set has holes only at high leverage.
        n, p = calibration.problem.rows.X.shape
        return Description(scores_note=note, unions=n < 10 * p)


class _ExactFull(Solved, Borrowing):
    @cached_property
    def jackknife(self) -> Calibration:  # type: ignore[override]
        return JackknifePlus().calibrate(self.problem)
