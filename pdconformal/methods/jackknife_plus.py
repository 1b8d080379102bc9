"""Jackknife+: mu_-i is the fit without row i, and R_i = |y_i - mu_-i(x_i)|.

    interval = [Q-{mu_-i(x) - R_i}, Q+{mu_-i(x) + R_i}]

Q+ is the k-th smallest of the n values and Q- the k-th largest, with k = ceil((1 - alpha)(n + 1)).

Theorem (Barber et al. 2021, Theorem 1): it covers at least 1 - 2 alpha. With weights, that holds
under covariate shift (Prinster, Liu and Saria 2022), and for whole clusters (Lee, Barber and
Willett 2023).

`leave_one_out` makes the fits. The candidates mu_-i(x) -+ R_i are formed in `sets/jackknife.py`
from a closed form, or in `sets/candidates.py` from refits, and `sets/ranked.py` takes Q- and Q+.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pdconformal.core.theorem import Theorem
from pdconformal.errors import listing
from pdconformal.methods.base import Cost, Method
from pdconformal.methods.engines.calibration import Calibration, OwnRows
from pdconformal.methods.engines.closed_form import SolvedLeaveOneOut, solved_own_rows
from pdconformal.methods.engines.held_out import HeldOut, fit_folds
from pdconformal.methods.engines.problem import Problem
from pdconformal.sets.jackknife import JackknifePlusSets


@dataclass(frozen=True, repr=False)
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

    def calibrate(self, problem: Problem) -> Calibration:
        return leave_one_out(problem)

    def theorem(self, alpha: float, calibration: Calibration) -> Theorem:
        return Theorem(2 * alpha, under_shift=True, for_clusters=True)

    def own_rows(self, problem: Problem, calibration: Calibration) -> OwnRows:
        """Row i gets jackknife+ on the other rows, if leaving out two rows has a closed form."""
        if (solve := problem.solver.leave_two_out) is None:
            return super().own_rows(problem, calibration)
        return solved_own_rows(problem, solve(problem.rows, problem.runner), JackknifePlusSets)

    def cost(self, problem: Problem) -> Cost:
        fits = leave_one_out_fits(problem)
        return Cost(fits, 0) if problem.solver.leave_two_out else Cost.by_blocks(fits, problem)


def leave_one_out(problem: Problem) -> HeldOut | SolvedLeaveOneOut:
    """The n fits mu_-i: in closed form where the model has one, and otherwise by refitting."""
    if (solve := problem.solver.leave_one_out) and problem.splitter.n_units > 1:
        return SolvedLeaveOneOut(problem, solve(problem.rows, problem.runner))

    fold = problem.splitter.leave_one_out()

    def name(k: int) -> str:
        what = "row" if problem.splitter.cluster is None else "the cluster of row"
        first = problem.rows.id[np.argmax(fold == k)]
        return f"The fit without {what} {listing([problem.labels[first]])}"

    fits, full = fit_folds(problem, fold, name, problem.order)
    return HeldOut(problem, fits, full)


def leave_one_out_fits(problem: Problem) -> int:
    return 1 if problem.solver.leave_one_out else problem.splitter.n_units + 1
