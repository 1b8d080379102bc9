"""Intervals with no distribution-free guarantee, to compare the others with."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from scipy import special

from pdconformal.core.rows import Array, Rows, Tail
from pdconformal.errors import ConformalError
from pdconformal.methods.base import Method
from pdconformal.methods.engines.held_out import Fitted, HeldOut, fit_all
from pdconformal.methods.engines.leave_one_out import solve
from pdconformal.methods.problem import Calibration, Problem
from pdconformal.sets.base import Sets
from pdconformal.sets.ends import Pool


@dataclass(frozen=True, repr=False)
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
    unproven = "in-sample residuals are smaller than the errors on new rows"

    def calibrate(self, problem: Problem) -> Calibration:
        model = fit_all(problem)
        fit = Fitted(model, np.arange(len(problem)), problem.band(model, problem.rows))
        return HeldOut(problem, [fit])


@dataclass(frozen=True, repr=False)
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
    unproven = "it is exact only if the model is right and its errors are normal, with one variance"
    weighs_new_rows = True
    refuses = dict.fromkeys(
        ["by", "shift", "scaled", "quantile"], "it assumes one normal law for all errors"
    )

    def calibrate(self, problem: Problem) -> Calibration:
        if problem.least_squares is None or problem.least_squares.penalty:
            raise ConformalError(
                "The classical interval is for least squares only. Leave out model=, or use a "
                "conformal method such as cv_plus."
            )
        return _Normal(problem)


class _Normal(Calibration):
    unbounded = "the fit has no residual degrees of freedom. Use more rows or fewer terms"

    def __init__(self, problem: Problem) -> None:
        self.problem, self.pool = problem, Pool.of_all(problem.rows, problem.tails)
        self.fit = fit = solve(problem)
        self.width = fit.factors.rank
        self.freedom = int(np.count_nonzero(fit.w)) - fit.factors.rank
        self.variance = fit.w @ fit.e**2 / max(1, self.freedom)

    def scores(self, tail: Tail) -> Array:
        return tail.score(self.fit.e)

    def at(self, new: Rows) -> TSets:
        factors = self.fit.factors
        with np.errstate(divide="ignore", invalid="ignore"):
            noise = 1 / factors.relative(new.weight, len(new))
            error = np.sqrt(self.variance * (noise + (factors.whiten(new.X) ** 2).sum(axis=1)))
        error[np.isnan(error) | (self.freedom < 1)] = np.inf
        return TSets(self.fit.model(new), error, max(1, self.freedom), self.pool.tails)


@dataclass(eq=False)
class TSets(Sets):
    pred: Array
    error: Array
    freedom: int
    tails: tuple[Tail, ...]

    def bounds(self, alpha: Fraction) -> tuple[Array, Array]:
        t = -special.stdtrit(self.freedom, float(alpha) / len(self.tails))
        half = {sign: np.full(len(self.pred), np.inf) for sign in (-1, 1)}
        for tail in self.tails:
            np.multiply(t, self.error, out=half[tail.sign], where=np.isfinite(self.error))
        return self.pred - half[-1], self.pred + half[1]

    def p_values(self, low: Array, high: Array) -> Array:
        p = np.ones(len(self.pred))
        for tail in self.tails:
            with np.errstate(divide="ignore", invalid="ignore"):
                t = (low - self.pred if tail.sign > 0 else self.pred - high) / self.error
            p = np.fmin(p, len(self.tails) * special.stdtr(self.freedom, -t))
        return np.where(np.isfinite(self.error), p, 1)
