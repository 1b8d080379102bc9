"""Calibrations whose numbers come from a model's solver (`models/solver.py`), with no refits."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from pdconformal.core.bands import Band, Tail
from pdconformal.core.rows import Array, Rows
from pdconformal.methods.engines.calibration import Calibration, Problem
from pdconformal.models.solver import ClosedForm, LeaveOneOutFits
from pdconformal.scores.residual import PointBand
from pdconformal.sets.base import Sets
from pdconformal.sets.jackknife import JackknifePlusSets
from pdconformal.sets.pool import Pool


class Solved(Calibration):
    """Every training row is a candidate. `sets` turns the closed form's numbers into sets."""

    def __init__(
        self, problem: Problem, closed_form: ClosedForm[Any], sets: Any, own: bool = False
    ) -> None:
        self.problem, self.closed_form, self.sets = problem, closed_form, sets
        self.pool = Pool.of_all(problem.rows, problem.tails, own)
        self.width, self.unbounded = closed_form.width, closed_form.unbounded

    def _for(self, new: Rows) -> ClosedForm[Any]:
        return self.closed_form

    def at(self, new: Rows) -> Sets:
        return self.sets(self.pool, new, self._for(new).at(new))

    def runs(self, new: Rows) -> list[Array]:
        return self._for(new).runs(new)

    def cost(self, new: Rows) -> tuple[int, int]:
        return self.closed_form.refits(new), self.closed_form.pairs * len(new)


class SolvedLeaveOneOut(Solved):
    """The n leave-one-out fits in closed form. It answers as `HeldOut` would after refitting."""

    closed_form: LeaveOneOutFits
    _for_newly_missing: dict[frozenset[Hashable], LeaveOneOutFits]

    def __init__(self, problem: Problem, sets: type[JackknifePlusSets]) -> None:
        super().__init__(problem, _leave_one_out(problem), sets)
        self.full, self._for_newly_missing = PointBand(self.closed_form.model), {}

    def _for(self, new: Rows) -> LeaveOneOutFits:
        """A median that fills nothing in training is learned only once a new row needs it."""
        lacking = frozenset(new.newly_missing.keys() & self.problem.terms.complete_columns)
        if lacking and lacking not in self._for_newly_missing:
            problem = self.problem.with_terms(self.problem.terms.with_missing_values_in(lacking))
            self._for_newly_missing = {lacking: _leave_one_out(problem)}
        return self._for_newly_missing[lacking] if lacking else self.closed_form

    def scores(self, tail: Tail) -> Array:
        return tail.score(self.closed_form.residuals)

    def prediction_shifts(self, new: Rows) -> Array:
        return self._for(new).at(new).residuals_and_shifts(np.arange(len(new)), self.pool.source)[1]

    def bands(self, new: Rows) -> Band:
        return Band.around(self.prediction_shifts(new).T + self.closed_form.model(new))


def _leave_one_out(problem: Problem) -> LeaveOneOutFits:
    assert problem.shortcuts.leave_one_out is not None
    return problem.shortcuts.leave_one_out(problem.rows, problem.runner)
