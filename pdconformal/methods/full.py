"""Full conformal: every y that does not look too strange once (x, y) is added and all refitted."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from pdconformal.errors import ConformalError
from pdconformal.methods.base import Method, check_count, is_count
from pdconformal.methods.engines.full_exact import ExactFull
from pdconformal.methods.engines.full_grid import GridFull
from pdconformal.methods.problem import Calibration, OwnRows, Problem


@dataclass(frozen=True, repr=False)
class Full(Method):
    """Full conformal prediction (Vovk, Gammerman and Shafer 2005). Covers 1 - alpha.

    It is exact for least squares and ridge. Any other model is refitted at each grid value for
    each new row, with the responses rounded to the grid (Chen, Chun and Barber 2018).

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
    weighs_new_rows = True
    refuses = dict.fromkeys(["scaled", "quantile"], "it takes only the absolute and signed scores")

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
        return ExactFull(problem) if problem.least_squares else GridFull(problem, self.grid)

    def miscoverage(self, alpha: float, calibration: Calibration) -> float:
        pool = calibration.pool
        outside = _spans_responses(calibration) * 2 / (pool.smallest_group(alpha) + 1)
        return alpha + outside * float(pool.tails[0].share)  # paid once, whatever the tails

    def proven_under_shift(self, calibration: Calibration) -> bool:
        return not _spans_responses(calibration)  # the 2 / (n + 1) needs exchangeable rows

    def own(self, problem: Problem, calibration: Calibration) -> OwnRows:
        if isinstance(calibration, ExactFull):
            return calibration.own()
        return super().own(problem, calibration)

    def refits(self, problem: Problem) -> int:
        """The fits that even one new row needs."""
        size = self.grid if is_count(self.grid) else len(self.grid)
        return 1 if problem.least_squares else size

    def own_refits(self, problem: Problem) -> int:
        return 0 if problem.least_squares else self.refits(problem) * len(problem)


def _spans_responses(calibration: Calibration) -> bool:
    return isinstance(calibration, GridFull) and calibration.spans_responses
