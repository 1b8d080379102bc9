"""Jackknife+-after-bootstrap: jackknife+, with mu_-i aggregating the resample fits that omit i.

    interval = [Q-{mu_-i(x) - R_i}, Q+{mu_-i(x) + R_i}]

Theorem (Kim, Xu and Barber 2020): it covers at least 1 - 2 alpha, if the number of resamples is
itself binomial. The manual carries the proof over to resamples of whole clusters.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from pdconformal.core.settings import check_count, is_count
from pdconformal.core.splitter import GivenSplits, SplitResolver, not_random
from pdconformal.core.theorem import NoTheorem, Theorem
from pdconformal.errors import ConformalError, counted, suggestion, warn
from pdconformal.methods.base import Cost, Description, Method
from pdconformal.methods.engines.calibration import Calibration, OwnRows, Problem
from pdconformal.methods.engines.held_out import HeldOutFit, fit_resamples
from pdconformal.methods.engines.out_of_bag import MeanOutOfBag, OutOfBag, Pooled
from pdconformal.models.solver import Ensemble

AGGREGATES = {"mean": MeanOutOfBag, "median": OutOfBag, "pooled": Pooled}


@dataclass(frozen=True, repr=False)
class JaB(Method):
    """Jackknife+-after-bootstrap (Kim, Xu and Barber 2020). Covers 1 - 2 alpha.

    Parameters
    ----------
    resamples : int or list of arrays of row positions, default 200
        The expected number of resamples: the theorem needs the number itself to be random. A
        bootstrapped forest or bagging estimator is trained once, and its ``n_estimators``
        takes this place.
    aggregate : {"mean", "median", "pooled"}, default "mean"
        How to combine the fits that omit a row. "pooled" keeps each as its own candidate; it
        is wider and has no guarantee.

    Examples
    --------
    >>> import pdconformal as pc
    >>> from sklearn.ensemble import RandomForestRegressor
    >>> fit = pc.datasets.load("engel").conformal.fit(
    ...     "foodexp ~ income", method=pc.JaB(), model=RandomForestRegressor(50)
    ... )
    >>> fit.predict({"income": 1000}).summary()["n_fits"].item()
    1
    """

    resamples: Any = 200
    aggregate: str = "mean"
    name = "jab"
    title = "jackknife+-after-bootstrap"

    def __post_init__(self) -> None:
        check_count("resamples", self.resamples, 1)
        if not isinstance(self.aggregate, str) or self.aggregate not in AGGREGATES:
            raise ConformalError(
                f"aggregate={self.aggregate!r} is unknown. {suggestion(self.aggregate, AGGREGATES)}"
            )

    def calibrate(self, problem: Problem) -> Calibration:
        fits = self._fit_resamples(problem)
        # mu_-i is the mean or the median of the fits that omit row i. The rest is jackknife+.
        return AGGREGATES[self.aggregate](problem, fits)

    def _fit_resamples(self, problem: Problem) -> list[HeldOutFit]:
        if isinstance(self.resamples, GivenSplits):
            return fit_resamples(problem, self.resamples.resamples_of(problem.rows))
        ensemble = problem.solver.ensemble
        if ensemble is None:
            count = problem.splitter.resample_count(self.resamples)  # binomial, for the theorem
            return fit_resamples(problem, problem.splitter.resamples(count))
        if self.resamples not in (JaB.resamples, ensemble.size):
            warn(
                f"resamples={self.resamples} has no effect, because the ensemble's own "
                f"{ensemble.size} members are the resamples. Set its n_estimators instead."
            )
        return _fit_members(problem, ensemble)

    def theorem(self, alpha: float, calibration: Calibration) -> Theorem | NoTheorem:
        if self.aggregate == "pooled":
            return NoTheorem(
                "no theorem covers pooling every pair of a fit and a row that it omits"
            )
        return Theorem(
            2 * alpha,
            user_splits=not_random(self.resamples),
            for_clusters=True,
            with_learned_limits=True,
        )

    def own_rows(self, problem: Problem, calibration: Calibration) -> OwnRows:
        """Row i gets JaB on the resamples that omit it."""
        assert isinstance(calibration, OutOfBag)
        how = "only the resamples that omit it are used"
        return OwnRows(np.zeros(len(problem), int), [calibration.own_rows()], how)

    def resolved(self, resolver: SplitResolver) -> Self:
        if is_count(self.resamples):
            return self
        return replace(self, resamples=resolver.resamples(self.resamples))

    def cost(self, problem: Problem) -> Cost:
        if isinstance(self.resamples, GivenSplits):
            return Cost(len(self.resamples.values), 0, len(problem))
        return Cost(1 if problem.solver.ensemble else int(self.resamples), 0, len(problem))

    def describe(self, calibration: Calibration) -> Description:
        assert isinstance(calibration, OutOfBag)
        scoring = "Each of {rows} is scored by the resample fits that omit it, taken together"
        if self.aggregate == "pooled":
            scoring = "Each resample's fit scores the rows that it omits, which makes {scores}"
        return Description((self.aggregate, counted(len(calibration.fits), "resample")), scoring)


def _fit_members(problem: Problem, ensemble: Ensemble) -> list[HeldOutFit]:
    """Train one ensemble, and treat each member as the fit to its own resample."""
    rows = problem.rows
    size = problem.splitter.resample_count(ensemble.size, ensemble.draws(len(rows)))

    def fit() -> list[HeldOutFit]:
        return [
            HeldOutFit.of(problem.as_band(member), rows, drawn)
            for member, drawn in ensemble.fit(rows, size)
        ]

    return problem.runner.fit_once(fit, "The fit of the ensemble") if size else []
