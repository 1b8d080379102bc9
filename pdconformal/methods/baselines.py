"""Intervals with no distribution-free guarantee, to compare the others with.

naive     = mu(x) -+ Q+{|y_i - mu(x_i)|}
classical = mu(x) -+ t * s * sqrt(1 + x'(X'X)^-1 x)
"""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import pandas as pd
from scipy import special

from pdconformal.core.bands import Tail
from pdconformal.core.rows import Array, Rows
from pdconformal.core.theorem import NoTheorem
from pdconformal.errors import ConformalError
from pdconformal.methods.base import SCORE_SETS_WIDTH, Description, Method, Needs
from pdconformal.methods.engines.calibration import Calibration, Problem
from pdconformal.methods.engines.held_out import HeldOut, HeldOutFit, fit_all
from pdconformal.models.solver import NormalTheory
from pdconformal.sets.base import Sets
from pdconformal.sets.pool import Pool
from pdconformal.sets.trace import Trace, p_value_trace


class Naive(Method):
    """mu(x) -+ Q+{in-sample residuals}. Too narrow for any model that overfits.

    Examples
    --------
    >>> import pdconformal as pc
    >>> fit = pc.datasets.load("engel").conformal.fit("foodexp ~ income", method=pc.Naive())
    >>> fit.predict({"income": 1000}).summary()["guarantee"].item()
    nan
    """

    name = "naive"
    title = "naive"

    def calibrate(self, problem: Problem) -> Calibration:
        model = fit_all(problem)
        fit = HeldOutFit(model, np.arange(len(problem)), problem.band(model, problem.rows))
        return HeldOut(problem, [fit])

    def theorem(self, alpha: float, calibration: Calibration) -> NoTheorem:
        return NoTheorem("in-sample residuals are smaller than the errors on new rows")

    def describe(self, calibration: Calibration) -> Description:
        scoring = "The model is fitted once, and scored on the same {rows}"
        return Description((), scoring, SCORE_SETS_WIDTH, in_sample=True)


class Classical(Method):
    """The t prediction interval of least squares, as R's ``predict.lm`` gives it.

    Examples
    --------
    >>> import pdconformal as pc
    >>> fit = pc.datasets.load("engel").conformal.fit("foodexp ~ income", method=pc.Classical())
    >>> fit.predict({"income": 1000})[["lower", "upper"]].round().values.tolist()
    [[444.0, 821.0]]
    """

    name = "classical"
    title = "classical t"

    def calibrate(self, problem: Problem) -> Calibration:
        solve = problem.solver.normal_theory
        if solve is None:
            raise ConformalError(
                "The classical interval is for least squares only. Leave out model=, or use a "
                "conformal method such as cv_plus."
            )
        return _NormalErrors(problem, solve(problem.rows, problem.runner))

    def theorem(self, alpha: float, calibration: Calibration) -> NoTheorem:
        return NoTheorem(
            "it is exact only if the model is right and its errors are normal, with one variance"
        )

    @property
    def needs(self) -> Needs:
        why = "it assumes independent errors with one normal law. Use jackknife_plus or split"
        refused = ["by", "shift", "cluster", "score"]
        return Needs(dict.fromkeys(refused, why), new_weights=True)

    def describe(self, calibration: Calibration) -> Description:
        note = "The classical interval uses their standard deviation, and no rank."
        return Description(scores_note=note, in_sample=True, one_rank=False)


class _NormalErrors(Calibration):
    unbounded = "the fit has no residual degrees of freedom. Use more rows or fewer terms"

    def __init__(self, problem: Problem, fit: NormalTheory) -> None:
        self.problem, self.pool = problem, Pool.of_all(problem.rows, problem.tails)
        self.fit, self.width = fit, problem.rows.X.shape[1]

    def scores(self, tail: Tail) -> Array:
        return tail.score(self.fit.residuals)

    def at(self, new: Rows) -> Sets:
        error, freedom = self.fit.standard_errors(new), self.fit.degrees_of_freedom
        error[np.isnan(error) | (freedom < 1)] = np.inf
        return StudentSets(self.pool, new, self.fit.model(new), error, max(1, freedom))


# The classical intervals: the prediction -+ a quantile of t, times its standard error.


@dataclass(eq=False)
class StudentSets(Sets):
    pool: Pool
    new: Rows
    pred: Array
    error: Array
    freedom: int

    def _t(self, alpha: Fraction) -> float:
        return -special.stdtrit(self.freedom, float(alpha) / len(self.pool.tails))

    def trace(self, alpha: Fraction, labels: pd.Index) -> Trace:
        numbers = {"error": self.error[0], "freedom": self.freedom, "t": self._t(alpha)}
        no_table = pd.DataFrame({"lower": [], "upper": []})
        return p_value_trace(self, alpha, "classical", no_table, None, **numbers)

    def bounds(self, alpha: Fraction) -> tuple[Array, Array]:
        t = self._t(alpha)
        half = {sign: np.full(len(self.pred), np.inf) for sign in (-1, 1)}
        for tail in self.pool.tails:
            np.multiply(t, self.error, out=half[tail.sign], where=np.isfinite(self.error))
        return self.pred - half[-1], self.pred + half[1]

    def p_values(self, low: Array, high: Array) -> Array:
        p = np.ones(len(self.pred))
        for tail in self.pool.tails:
            with np.errstate(divide="ignore", invalid="ignore"):
                t = (low - self.pred if tail.sign > 0 else self.pred - high) / self.error
            p = np.fmin(p, len(self.pool.tails) * special.stdtr(self.freedom, -t))
        return np.where(np.isfinite(self.error), p, 1)
