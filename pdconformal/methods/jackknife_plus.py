"""Jackknife+: mu_-i is the fit without row i, and R_i = |y_i - mu_-i(x_i)|.

    interval = [Q-{mu_-i(x) - R_i}, Q+{mu_-i(x) + R_i}]

Q+ is the k-th smallest of the n values and Q- the k-th largest, with k = ceil((1 - alpha)(n + 1)).

Theorem (Barber et al. 2021, Theorem 1): it covers at least 1 - 2 alpha. With weights, that holds
under covariate shift (Prinster, Liu and Saria 2022), and for whole clusters (Lee, Barber and
Willett 2023).

k is `rank` in `sets/ranks.py`, and `RankedSets.bounds` in `sets/ranked.py` takes Q- and Q+. Least
squares needs no refits: its R_i and mu_-i are in `models/least_squares/regression.py`.
"""

from __future__ import annotations

import numpy as np

from pdconformal.core.bands import BandModel
from pdconformal.core.theorem import Theorem
from pdconformal.errors import listing
from pdconformal.methods.base import Cost, Method, own_rows_singly
from pdconformal.methods.engines.calibration import Calibration, OwnRows, Problem
from pdconformal.methods.engines.closed_form import SolvedLeaveOneOut
from pdconformal.methods.engines.held_out import HeldOut, HeldOutFit, HeldOutScores, fit_folds
from pdconformal.sets.candidates import PlusSets
from pdconformal.sets.jackknife import JackknifePlusSets


class JackknifePlus(Method):
    """Leave each row out in turn (Barber et al. 2021). Covers 1 - 2 alpha, usually 1 - alpha.

    Examples
    --------
    >>> import pdconformal as pc
    >>> fit = pc.datasets.load("engel").conformal.fit("foodexp ~ income", method=pc.JackknifePlus())
    >>> fit.predict({"income": 1000}).summary()["guarantee"].item()
    0.8
    """

    name = "jackknife_plus"
    title = "jackknife+"

    def calibrate(self, problem: Problem) -> HeldOut | SolvedLeaveOneOut:
        if problem.shortcuts.leave_one_out and problem.units.count > 1:
            return SolvedLeaveOneOut(problem, JackknifePlusSets)  # the same numbers, with no refits
        fits, full = fit_without_each_row(problem)  # each mu_-i, and mu
        scores = HeldOutScores.of(problem, fits)  # R_i = |y_i - mu_-i(x_i)|
        return HeldOut(problem, fits, full, scores, sets=PlusSets)  # Q-, Q+ of mu_-i(x) -+ R_i

    def theorem(self, alpha: float, calibration: Calibration) -> Theorem:
        return Theorem(2 * alpha, under_shift=True, for_clusters=True, with_learned_limits=True)

    def own_rows(self, problem: Problem, calibration: Calibration) -> OwnRows:
        """Row i gets jackknife+ on all the other rows, if the model can afford that."""
        return own_rows_singly(self, problem, problem.shortcuts.leave_two_out, JackknifePlusSets)

    def cost(self, problem: Problem) -> Cost:
        fits = leave_one_out_fits(problem)
        return (
            Cost(fits, 0) if self.name in problem.solver.singly else Cost.by_blocks(fits, problem)
        )


def fit_without_each_row(problem: Problem) -> tuple[list[HeldOutFit], BandModel]:
    """The fit without each row, or each cluster; and the fit to all rows."""
    unit = problem.units.of_row

    def name(k: int) -> str:
        what = "the cluster of row" if problem.units.are_clusters else "row"
        first = problem.rows.id[np.argmax(unit == k)]
        return f"The fit without {what} {listing([problem.labels[first]])}"

    return fit_folds(problem, unit, name, problem.order)


def leave_one_out_fits(problem: Problem) -> int:
    return 1 if problem.shortcuts.leave_one_out else problem.units.count + 1
