"""Calibrations whose numbers come from a model's solver (`models/solver.py`), with no refits."""

from __future__ import annotations

from typing import Any

import numpy as np

from pdconformal.core.bands import Band, Tail
from pdconformal.core.rows import Array, Rows
from pdconformal.methods.engines.calibration import Calibration, OwnRows
from pdconformal.methods.engines.problem import Problem
from pdconformal.models.solver import ClosedForm, LeaveOneOutFits
from pdconformal.scores.residual import PointBand
from pdconformal.sets.base import Sets
from pdconformal.sets.jackknife import JackknifePlusSets
from pdconformal.sets.pool import Pool


class Solved(Calibration):
    """Every training row is a candidate. `sets` turns the closed form's numbers into sets."""

    def __init__(
        self, problem: Problem, form: ClosedForm[Any], sets: Any, own: bool = False
    ) -> None:
        self.problem, self.form, self.sets = problem, form, sets
        self.pool = Pool.of_all(problem.rows, problem.tails, own)
        self.width, self.unbounded = form.width, form.unbounded

    def at(self, new: Rows) -> Sets:
        return self.sets(self.pool, new, self.form.at(new))

    def runs(self, new: Rows) -> list[Array]:
        return self.form.runs(new)

    def cost(self, new: Rows) -> tuple[int, int]:
        return self.form.refits(new), self.form.pairs * len(new)


class SolvedLeaveOneOut(Solved):
    """The n leave-one-out fits in closed form. It answers as `HeldOut` would after refitting."""

    form: LeaveOneOutFits

    def __init__(self, problem: Problem, form: LeaveOneOutFits) -> None:
        super().__init__(problem, form, JackknifePlusSets)
        self.full = PointBand(form.model)

    def scores(self, tail: Tail) -> Array:
        return tail.score(self.form.residuals)

    def prediction_shifts(self, new: Rows) -> Array:
        return self.form.at(new).residuals_and_shifts(np.arange(len(new)), self.pool.source)[1]

    def bands(self, new: Rows) -> Band:
        return Band.around(self.prediction_shifts(new).T + self.form.model(new))


def solved_own_rows(problem: Problem, form: ClosedForm[Any], sets: Any) -> OwnRows:
    """One closed form for the training rows. A row on which it loses digits gets its own."""
    part, calibrations = np.zeros(len(problem), int), [Solved(problem, form, sets, own=True)]
    for i, rerun in form.reruns.items():
        part[i] = len(calibrations)
        calibrations.append(Solved(problem.part(np.arange(len(part)) != i, 0), rerun, sets))
    return OwnRows(part, calibrations, "its own response is kept out of every step")
