"""Split conformal: fit mu to some rows, and score the others by R_i = |y_i - mu(x_i)|.

    interval = mu(x) -+ Q+{R_i}

Theorem (Lei et al. 2018): it covers at least 1 - alpha, since the new row's score is exchangeable
with the calibration scores. With weights, that holds under covariate shift (Tibshirani et al.
2019). It holds for whole clusters too (Lee, Barber and Willett 2023).
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from pdconformal.core.rows import Array
from pdconformal.core.settings import check_share
from pdconformal.core.splitter import Folds, GivenSplits, SplitResolver, not_random
from pdconformal.core.theorem import Theorem
from pdconformal.errors import ConformalError, counted
from pdconformal.methods.base import SCORE_SETS_WIDTH, Description, Method, Needs
from pdconformal.methods.engines.calibration import Calibration, OwnRows, Problem
from pdconformal.methods.engines.held_out import HeldOut, HeldOutFit, HeldOutScores, fit_samples
from pdconformal.sets.candidates import PlusSets
from pdconformal.sets.ranks import exact


@dataclass(frozen=True, repr=False)
class Split(Method):
    """Fit to some rows and calibrate on the rest (Lei et al. 2018). Covers 1 - alpha.

    Parameters
    ----------
    calibration : float or boolean mask, default 0.5
        The share of rows that calibrate, or True for each row that does.
    prefit : bool, default False
        The model was fitted to other rows, so every row calibrates.
    delta : float, optional
        Widen the intervals so that, with probability 1 - delta, coverage given the data is at
        least 1 - alpha.

    Examples
    --------
    >>> import pdconformal as pc
    >>> fit = pc.datasets.load("engel").conformal.fit("foodexp ~ income", method=pc.Split(0.4))
    >>> len(fit.scores())
    94
    """

    calibration: Any = 0.5
    prefit: bool = False
    delta: float | None = None
    name = "split"
    title = "split conformal"

    def __post_init__(self) -> None:
        share = self.calibration is None or np.isscalar(self.calibration)
        if share:
            check_share("calibration", self.calibration, 0.5)
        if self.delta is not None:
            check_share("delta", self.delta, 0.05)
        if not isinstance(self.prefit, bool | np.bool_):
            raise ConformalError(f"prefit={self.prefit!r} must be True or False.")
        if self.prefit and not (share and self.calibration == 0.5):
            raise ConformalError(
                "With prefit=True every row calibrates, so calibration= has no effect. Leave it "
                "out, and pass only the calibration rows."
            )

    def calibrate(self, problem: Problem) -> Calibration:
        if self.prefit:
            model = problem.algorithm.fit(problem.rows)  # which learns nothing
            fit = HeldOutFit(model, np.arange(len(problem)), problem.band(model, problem.rows))
        else:
            fit = self._fit_without(problem, self._calibration_rows(problem))  # mu
        scores = HeldOutScores.of(problem, [fit])  # R_i = |y_i - mu(x_i)|
        return HeldOut(problem, [fit], None, scores, sets=PlusSets, delta=self.delta)  # mu -+ Q+

    def _calibration_rows(self, problem: Problem) -> Array:
        if isinstance(self.calibration, GivenSplits):
            return self.calibration.of(problem.rows)
        return problem.splitter.hold_out(exact(float(self.calibration)))

    def theorem(self, alpha: float, calibration: Calibration) -> Theorem:
        assumes = ("the model never saw these rows",) if self.prefit else ()
        theorem = Theorem(alpha, True, assumes, not_random(self.calibration), for_clusters=True)
        return theorem._replace(with_learned_limits=self.delta is None)

    def own_rows(self, problem: Problem, calibration: Calibration) -> OwnRows:
        """Rank each row among the others of its part; then the parts swap roles."""
        assert isinstance(calibration, HeldOut)
        fits, trained = list(calibration.fits), np.ones(len(problem), bool)
        trained[fits[0].held] = False
        how = "its own response is kept out of every step"
        if trained.any():
            fits.append(self._fit_without(problem, trained))
            how = "it is ranked among the other rows of its part, by the fit to the other part"
        if problem.units.are_clusters:
            how += ", leaving out its own cluster"
        parts = [HeldOut(problem, [fit], delta=self.delta, own=True) for fit in fits]
        return OwnRows(trained.astype(int), parts, how)

    def _fit_without(self, problem: Problem, held: Array) -> HeldOutFit:
        samples = Folds(held, [(True,)], None if not_random(self.calibration) else problem.order)
        return fit_samples(problem, samples, lambda _: "The fit to the training part")[0]

    @property
    def needs(self) -> Needs:
        return Needs(refused_by_delta(self.delta), fitted_model=bool(self.prefit))

    def resolved(self, resolver: SplitResolver) -> Self:
        if np.isscalar(self.calibration):
            return self
        return replace(self, calibration=resolver.mask(self.calibration))

    def describe(self, calibration: Calibration) -> Description:
        return Description(
            (counted(len(calibration.pool.source), "calibration row"),),
            "Each of {rows} is scored by a model that was fitted without any of them",
            SCORE_SETS_WIDTH,
        )


def refused_by_delta(delta: float | None) -> dict[str, str]:
    if delta is None:
        return {}
    why = "delta's binomial bound needs independent rows of equal weight. Leave out one of them"
    return {"shift": why, "cluster": why}
