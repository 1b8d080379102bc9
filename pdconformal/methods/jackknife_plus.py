"""Jackknife+: [Q-{mu_-i(x) - R_i}, Q+{mu_-i(x) + R_i}], with R_i = |y_i - mu_-i(x_i)|."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pdconformal.core.rows import Array
from pdconformal.methods.base import Method
from pdconformal.methods.engines.held_out import HeldOut, fit_folds
from pdconformal.methods.engines.leave_one_out import LeaveOneOut
from pdconformal.methods.engines.leave_two_out import LeaveTwoOut
from pdconformal.methods.problem import Calibration, OwnRows, Problem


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

    def miscoverage(self, alpha: float, calibration: Calibration) -> float:
        return 2 * alpha

    def proven_under_shift(self, calibration: Calibration) -> bool:
        return True  # Prinster, Liu and Saria 2022

    def own(self, problem: Problem, calibration: Calibration) -> OwnRows:
        if problem.least_squares is None:
            return super().own(problem, calibration)
        known = calibration.solution if isinstance(calibration, LeaveOneOut) else None
        pairs = LeaveTwoOut(problem, known)
        return OwnRows.by(pairs, pairs.fit.outliers, leave_one_out)

    def refits(self, problem: Problem) -> int:
        return refits(problem)

    def own_refits(self, problem: Problem) -> int:
        return 0 if problem.least_squares else super().own_refits(problem)


def leave_one_out(problem: Problem) -> HeldOut | LeaveOneOut:
    """The n fits mu_-i: in closed form where there is one, and otherwise by refitting."""
    if (classes := _closed_form(problem)) is not None:
        return LeaveOneOut(problem, classes)
    fits, full = fit_folds(
        problem,
        np.arange(len(problem)),
        lambda i: f"The fit without row {problem.label(problem.rows.id[i])}",
        problem.order,
    )
    return HeldOut(problem, fits, full)


def refits(problem: Problem) -> int:
    return 1 + len(problem) * (_closed_form(problem) is None)


def _closed_form(problem: Problem) -> Array | None:
    """Classes of rows whose held-out fits share a design matrix, if that is known."""
    if problem.least_squares is None or len(problem) < 2:
        return None
    if problem.terms is None:
        return np.zeros(len(problem), int)
    return problem.terms.same_without(problem.rows.raw)
