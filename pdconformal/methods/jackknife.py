"""The jackknife's other intervals, both built on Q+{R_i}."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pdconformal.core.rows import Array, Band, Rows, Tail
from pdconformal.methods.base import Method
from pdconformal.methods.engines.held_out import HeldOut
from pdconformal.methods.engines.leave_one_out import LeaveOneOut
from pdconformal.methods.jackknife_plus import leave_one_out, refits
from pdconformal.methods.problem import Calibration, Problem
from pdconformal.sets.bands import FoldEnds
from pdconformal.sets.ends import Ranking


@dataclass(frozen=True, repr=False)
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
    unproven = "the plain jackknife can cover far too little when the model is unstable"

    def calibrate(self, problem: Problem) -> Calibration:
        return _Widened(leave_one_out(problem), minmax=False)

    def refits(self, problem: Problem) -> int:
        return refits(problem)


@dataclass(frozen=True, repr=False)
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
        return _Widened(leave_one_out(problem), minmax=True)

    def refits(self, problem: Problem) -> int:
        return refits(problem)


class _Widened(Calibration):
    """The full fit, or every held-out fit, widened by the one quantile of the scores."""

    def __init__(self, fits: HeldOut | LeaveOneOut, minmax: bool) -> None:
        self.fits, self.minmax = fits, minmax
        self.problem, self.pool = fits.problem, fits.pool
        if minmax:
            self.width = self.pairs = len(fits.problem)

    def scores(self, tail: Tail) -> Array:
        return self.fits.scores(tail)

    def strays(self, new: Rows) -> Array:
        return self.fits.strays(new)

    def at(self, new: Rows) -> JackknifeEnds:
        assert self.fits.full is not None
        full = self.problem.predict([self.fits.full], new)
        bands = self.fits.bands(new) if self.minmax else full
        one_list = np.zeros(len(self.problem), int)
        return JackknifeEnds(self.pool, new, full.pred[0], bands, one_list, self.scores)


class JackknifeEnds(FoldEnds):
    """The candidates are the scores themselves."""

    def candidates(self, tail: Tail, rows: Array, cols: Array) -> Array:
        return np.tile(self.scores(tail)[cols], (len(rows), 1))

    def quantile(self, tail: Tail, ranking: Ranking, need: Array) -> Array:
        return self.score_at(tail, ranking, need)

    def mass_below(self, tail: Tail, ranking: Ranking, level: Array) -> Array:
        return self.scores_below(tail, ranking, level[None])

    def to_end(self, tail: Tail, rows: Array, candidate: Array) -> Array:
        return self._bands(rows).end(candidate, tail).max(axis=0)

    def from_end(self, tail: Tail, rows: Array, end: Array) -> Array:
        return self._bands(rows).score(tail.sign * end, tail._replace(both=False)).min(axis=0)

    def _bands(self, rows: Array) -> Band:
        return self.bands if len(rows) == len(self.new) else self.bands.take((slice(None), rows))
