"""Aggregated conformal: keep the y whose mean p-value over bootstrap resamples exceeds alpha."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from pdconformal.core.rows import Array
from pdconformal.errors import ConformalError
from pdconformal.methods.base import Method, check_count, is_count
from pdconformal.methods.engines.held_out import HeldOut
from pdconformal.methods.engines.resampling import Bootstrap, fit_resamples
from pdconformal.methods.problem import Calibration, Problem
from pdconformal.sets.base import Shortfall
from pdconformal.sets.ranks import rows_needed
from pdconformal.sets.votes import VotedEnds


@dataclass(frozen=True, repr=False)
class Aggregated(Method):
    """Average the split-conformal p-values of bootstrap resamples. Covers 1 - 2 alpha.

    Parameters
    ----------
    resamples : int, default 50
        Each is fitted, and calibrated on the rows that it omits.

    Examples
    --------
    >>> import pdconformal as pc
    >>> fit = pc.datasets.load("engel").conformal.fit("foodexp ~ income", method=pc.Aggregated(20))
    >>> fit.predict({"income": 1000}).summary()[["n_fits", "guarantee"]].values.tolist()
    [[20.0, 0.8]]
    """

    resamples: int = 50
    name = "aggregated"
    title = "aggregated conformal"
    refuses = {"shift": "each resample would need its own weights for each new row"}

    def __post_init__(self) -> None:
        check_count("resamples", self.resamples, 1)
        if not is_count(self.resamples):
            raise ConformalError("pc.Aggregated draws its own resamples. Pass a count, such as 50.")

    def calibrate(self, problem: Problem) -> Calibration:
        fits = fit_resamples(problem, Bootstrap.of(problem, self.resamples))
        return HeldOut(problem, fits, ends=_MeanPValue)

    def miscoverage(self, alpha: float, calibration: Calibration) -> float:
        return 2 * alpha  # twice a mean of p-values is a p-value

    def refits(self, problem: Problem) -> int:
        return self.resamples


class _MeanPValue(VotedEnds):
    """A resample that omits n rows gives each of them, and the new row, the mass 1 / (n + 1)."""

    def masses(self, rows: Array, cols: Array) -> tuple[Array, Array]:
        mass = 1 / (1 + np.bincount(self.fit_of[cols], minlength=len(self.bands.pred)))
        return mass[self.fit_of[cols]], np.full(len(rows), mass.sum())

    def shortfalls(self, alpha: Fraction) -> set[Shortfall]:
        level = alpha * self.pool.tails[0].share
        return {
            Shortfall(r.group, int(r.total[0] / r.new_mass[0] - 1), rows_needed(level))
            for r in self.rankings
            if self.need(r, level)[0] > r.total[0] - r.new_mass[0]
        }
