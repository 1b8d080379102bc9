"""Split conformal: mu_train(x) -+ Q+{calibration residuals}."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from pdconformal.core.rows import Array
from pdconformal.data.user_splits import Chosen, Placement
from pdconformal.errors import ConformalError
from pdconformal.methods.base import Method, check_share
from pdconformal.methods.engines.held_out import Fitted, Folds, HeldOut, fit_samples
from pdconformal.methods.problem import Calibration, OwnRows, Problem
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

    def placed(self, placement: Placement) -> Self:
        if np.isscalar(self.calibration):
            return self
        return replace(self, calibration=placement.mask(self.calibration, "calibration"))

    def calibrate(self, problem: Problem) -> Calibration:
        if self.prefit:
            model = problem.learner.fit(problem.rows)
            fit = Fitted(model, np.arange(len(problem)), problem.band(model, problem.rows))
        else:
            fit = self._fit(problem, calibrating(problem, self.calibration))
        return self._calibration(problem, fit, own=False)

    def proven_under_shift(self, calibration: Calibration) -> bool:
        return True  # Tibshirani et al. 2019

    def own(self, problem: Problem, calibration: Calibration) -> OwnRows:
        """Rank each row among the others of its part; then the parts swap roles."""
        assert isinstance(calibration, HeldOut)
        fits, trained = list(calibration.fits), np.ones(len(problem), bool)
        trained[fits[0].held] = False
        if trained.any():
            fits.append(self._fit(problem, trained))
        parts = [self._calibration(problem, fit, own=True) for fit in fits]
        return OwnRows(trained.astype(int), parts)

    def _calibration(self, problem: Problem, fit: Fitted, own: bool) -> HeldOut:
        calibration = HeldOut(problem, [fit], delta=self.delta, own=own)
        calibration.assumes = "the model never saw these rows" if self.prefit else None
        return calibration

    def _fit(self, problem: Problem, held: Array) -> Fitted:
        samples = Folds(held, [(True,)], None if self.chosen else problem.order)
        return fit_samples(problem, samples, lambda _: "The fit to the training part")[0]


def calibrating(problem: Problem, share: float | Chosen) -> Array:
    """Which rows calibrate."""
    if isinstance(share, Chosen):
        return share.values[problem.rows.id]
    count = min(math.ceil(exact(float(share)) * len(problem)), len(problem) - 1)
    return problem.rng("split").permutation(len(problem)) < count
