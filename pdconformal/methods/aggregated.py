"""Aggregated conformal: each bootstrap resample b gives a split-conformal p-value p_b(y).

    set = {y: the mean of p_b(y) > alpha}

Theorem: it covers at least 1 - 2 alpha, since twice a mean of p-values is a p-value (Vovk and Wang
2020).
"""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from pdconformal.core.rows import Array
from pdconformal.core.settings import check_count, is_count
from pdconformal.core.theorem import Theorem
from pdconformal.errors import ConformalError, counted
from pdconformal.methods.base import Cost, Description, Method, Needs
from pdconformal.methods.engines.calibration import Calibration, Problem
from pdconformal.methods.engines.held_out import HeldOut, fit_resamples
from pdconformal.sets.base import TooFewRows
from pdconformal.sets.ranks import rows_needed
from pdconformal.sets.votes import VotedSets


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

    def __post_init__(self) -> None:
        check_count("resamples", self.resamples, 1)
        if not is_count(self.resamples):
            raise ConformalError("pc.Aggregated draws its own resamples. Pass a count, such as 50.")

    def calibrate(self, problem: Problem) -> Calibration:
        fits = fit_resamples(problem, problem.splitter.resamples(self.resamples))
        return HeldOut(problem, fits, sets=_MeanPValue)

    def theorem(self, alpha: float, calibration: Calibration) -> Theorem:
        return Theorem(2 * alpha)

    @property
    def needs(self) -> Needs:
        why = "each resample would need its own weights. Use jackknife_plus"
        return Needs({"shift": why, "cluster": why})

    def cost(self, problem: Problem) -> Cost:
        return Cost.by_blocks(self.resamples, problem)

    def describe(self, calibration: Calibration) -> Description:
        return Description(
            (counted(self.resamples, "resample"),),
            "Each resample's fit scores the rows that it omits, which makes {scores}",
            "Each resample ranks its own scores, so no one rank is chosen.",
            one_rank=False,
            unions=True,
        )


class _MeanPValue(VotedSets):
    """A resample that omits n rows gives each of them, and the new row, the mass 1 / (n + 1)."""

    def masses(self, rows: Array, cols: Array) -> tuple[Array, Array]:
        mass = 1 / (1 + np.bincount(self.fit_of[cols], minlength=len(self.bands.pred)))
        return mass[self.fit_of[cols]], np.full(len(rows), mass.sum())

    def too_few_rows(self, alpha: Fraction) -> set[TooFewRows]:
        level = alpha * self.pool.tails[0].share
        return {
            TooFewRows(r.group, int(r.total[0] / r.new_mass[0] - 1), rows_needed(level))
            for r in self.rankings
            if r.mass_needed(level)[0] > r.total[0] - r.new_mass[0]
        }
