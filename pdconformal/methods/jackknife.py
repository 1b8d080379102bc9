"""The jackknife's other intervals. Both take one quantile of the scores R_i = |y_i - mu_-i(x_i)|.

    jackknife = mu(x) -+ Q+{R_i}
    minmax    = [min mu_-i(x) - Q+{R_i}, max mu_-i(x) + Q+{R_i}]

Theorem (Barber et al. 2021, Theorem 3): minmax covers at least 1 - alpha. The plain jackknife can
cover nothing at all (their Theorem 2).
"""

from __future__ import annotations

import numpy as np

from pdconformal.core.bands import Tail
from pdconformal.core.rows import Array, Rows
from pdconformal.core.theorem import NoTheorem, Theorem
from pdconformal.methods.base import SCORE_SETS_WIDTH, Cost, Description, Method
from pdconformal.methods.engines.calibration import Borrowing, Calibration, Problem
from pdconformal.methods.engines.closed_form import SolvedLeaveOneOut
from pdconformal.methods.engines.held_out import HeldOut
from pdconformal.methods.jackknife_plus import JackknifePlus, leave_one_out_fits
from pdconformal.sets.candidates import PlusSets
from pdconformal.sets.pool import Ranking


class Jackknife(Method):
    """The plain jackknife, mu(x) -+ Q+{R_i}. It has no guarantee.

    Examples
    --------
    >>> import pdconformal as pc
    >>> fit = pc.datasets.load("engel").conformal.fit("foodexp ~ income", method=pc.Jackknife())
    >>> fit.predict({"income": 1000}).summary()["guarantee"].item()
    nan
    """

    name = "jackknife"
    title = "jackknife"

    def calibrate(self, problem: Problem) -> Calibration:
        return _Widened(problem, minmax=False)

    def theorem(self, alpha: float, calibration: Calibration) -> NoTheorem:
        return NoTheorem("the plain jackknife can cover far too little when the model is unstable")

    def describe(self, calibration: Calibration) -> Description:
        return Description(scores_note=SCORE_SETS_WIDTH)

    def cost(self, problem: Problem) -> Cost:
        return Cost.by_blocks(leave_one_out_fits(problem), problem)


class JackknifeMinmax(Method):
    """[min mu_-i(x) - Q+{R_i}, max mu_-i(x) + Q+{R_i}] (Barber et al. 2021). Covers 1 - alpha.

    Examples
    --------
    >>> import pdconformal as pc
    >>> engel = pc.datasets.load("engel")
    >>> fit = engel.conformal.fit("foodexp ~ income", method=pc.JackknifeMinmax())
    >>> fit.predict({"income": 1000}).summary()["guarantee"].item()
    0.9
    """

    name = "jackknife_minmax"
    title = "jackknife-minmax"

    def calibrate(self, problem: Problem) -> Calibration:
        return _Widened(problem, minmax=True)

    def cost(self, problem: Problem) -> Cost:
        return Jackknife().cost(problem)

    def theorem(self, alpha: float, calibration: Calibration) -> Theorem:
        return Theorem(alpha)

    def describe(self, calibration: Calibration) -> Description:
        widens = "the outermost of the held-out fits' predictions"
        return Description(scores_note=SCORE_SETS_WIDTH, widens=widens)


class _Widened(Borrowing):
    """The full fit, or every held-out fit, widened by the one quantile of the scores."""

    jackknife: HeldOut | SolvedLeaveOneOut

    def __init__(self, problem: Problem, minmax: bool) -> None:
        self.jackknife, self.minmax = JackknifePlus().calibrate(problem), minmax
        self.problem, self.pool = problem, self.jackknife.pool
        self.width = len(problem) if minmax else 1

    def cost(self, new: Rows) -> tuple[int, int]:
        return 0, len(self.problem) * len(new) if self.minmax else 0

    def at(self, new: Rows) -> _WidenedSets:
        assert self.jackknife.full is not None
        full = self.problem.bands([self.jackknife.full], new)
        bands = self.jackknife.bands(new) if self.minmax else full
        one_list = np.zeros(len(self.problem), int)
        sets = _WidenedSets(self.pool, new, full.pred[0], bands, one_list, self.scores)
        sets.ranks_scores = True
        return sets


class _WidenedSets(PlusSets):
    """The candidates are the scores themselves."""

    def candidates(self, tail: Tail, rows: Array, cols: Array) -> Array:
        return np.tile(self.scores(tail)[cols], (len(rows), 1))

    def quantile(self, tail: Tail, ranking: Ranking, need: Array) -> Array:
        return self.score_at(tail, ranking, need)

    def mass_below(self, tail: Tail, ranking: Ranking, level: Array) -> Array:
        return self.scores_below(tail, ranking, level[None])

    def to_end(self, tail: Tail, rows: Array, candidate: Array) -> Array:
        return self.bands.take(np.s_[:, rows]).end(candidate[..., None, :], tail).max(axis=-2)

    def from_end(self, tail: Tail, rows: Array, end: Array) -> Array:
        return self.bands.take(np.s_[:, rows]).score_of_end(end, tail).min(axis=0)
