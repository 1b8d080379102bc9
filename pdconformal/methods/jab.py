"""Jackknife+-after-bootstrap: jackknife+, with mu_-i aggregating the resample fits that omit i."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, Self

from pdconformal.data.user_splits import Parts, Placement
from pdconformal.errors import ConformalError, suggestion, warn
from pdconformal.methods.base import Method, check_count, is_count
from pdconformal.methods.engines.out_of_bag import MeanOutOfBag, OutOfBag, Pooled
from pdconformal.methods.engines.resampling import Bootstrap, Listed, fit_members, fit_resamples
from pdconformal.methods.problem import Calibration, OwnRows, Problem
from pdconformal.models.ensembles import Ensemble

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

    @property
    def unproven(self) -> str | None:
        if self.aggregate == "pooled":
            return "no theorem covers pooling every pair of a fit and a row that it omits"
        return None

    def miscoverage(self, alpha: float, calibration: Calibration) -> float:
        return 2 * alpha

    def placed(self, placement: Placement) -> Self:
        if is_count(self.resamples):
            return self
        return replace(self, resamples=placement.resamples(self.resamples))

    def calibrate(self, problem: Problem) -> Calibration:
        if isinstance(self.resamples, Parts):
            fits = fit_resamples(problem, Listed.of(problem, self.resamples.values))
        elif ensemble := bootstrapped(problem):
            if self.resamples not in (JaB.resamples, ensemble.size):
                warn(
                    f"resamples={self.resamples} has no effect, because the ensemble's own "
                    f"{ensemble.size} members are the resamples. Set its n_estimators instead."
                )
            size = random_count(problem, ensemble.size, ensemble.draws(len(problem)))
            fits = fit_members(problem, ensemble, size)
        else:
            count = random_count(problem, self.resamples, len(problem))
            fits = fit_resamples(problem, Bootstrap.of(problem, count))
        return AGGREGATES[self.aggregate](problem, fits)

    def own(self, problem: Problem, calibration: Calibration) -> OwnRows:
        """Row i gets JaB on the resamples that omit it."""
        assert isinstance(calibration, OutOfBag)
        return OwnRows.by(calibration.own())

    def refits(self, problem: Problem) -> int:
        if isinstance(self.resamples, Parts):
            return len(self.resamples.values)
        return 1 if bootstrapped(problem) else int(self.resamples)

    def own_refits(self, problem: Problem) -> int:
        return 0

    def own_pairs(self, problem: Problem) -> int:
        return len(problem)


def random_count(problem: Problem, expected: int, draws: int) -> int:
    """How many resamples of n + 1 rows happen to omit the new row."""
    theta = (1 - 1 / (len(problem) + 1)) ** draws
    return int(problem.rng("count").binomial(min(math.floor(expected / theta), 2**62), theta))


def bootstrapped(problem: Problem) -> Ensemble | None:
    return Ensemble.inside(problem.point, problem.rows) if problem.terms is None else None
