"""Split conformal as `fit` chooses it: the rows are dealt into parts, and the first calibrates.

    interval = the band of the fit to the other parts, widened by Q+{the first part's scores}

It is split conformal, so it covers at least 1 - alpha. It differs from `Split` in two ways that
leave a new row's interval alone: `pred` can come from a fit to all the rows, and for the frame's
own rows each part takes its turn, so that no fit is short of rows.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pdconformal.core.bands import Band, BandModel
from pdconformal.core.rows import Array, Rows
from pdconformal.core.settings import whole_number
from pdconformal.core.splitter import Folds
from pdconformal.core.theorem import Theorem
from pdconformal.methods.base import Cost, Description, Method
from pdconformal.methods.cv_plus import CVPlus
from pdconformal.methods.engines.calibration import Calibration, HeldOutBands, OwnRows, Problem
from pdconformal.methods.engines.held_out import (
    HeldOut,
    HeldOutFit,
    StoredBands,
    fit_all,
    fit_samples,
)
from pdconformal.methods.jackknife_plus import JackknifePlus
from pdconformal.methods.split import Split

ROWS_FOR_CHANCES = 2000


@dataclass(frozen=True, repr=False)
class Holdout(Method):
    """Split conformal on one of several equal parts of the rows. Covers 1 - alpha.

    Parameters
    ----------
    parts : int, default 5
        One of them calibrates, and the others train.
    refit : bool, default True
        `pred`, the coefficients and the estimator are those of one more fit, to all the rows.

    Examples
    --------
    >>> import pdconformal as pc
    >>> fit = pc.datasets.load("engel").conformal.fit("foodexp ~ income", method=pc.Holdout())
    >>> len(fit.scores()), round(float(fit.coefficients().loc["income", "estimate"]), 4)
    (47, 0.4852)
    """

    parts: int = 5
    refit: bool = True
    name = "holdout"
    title = "split conformal"

    def __post_init__(self) -> None:
        whole_number("parts", self.parts, 2)

    def calibrate(self, problem: Problem) -> Calibration:
        part = problem.splitter.folds(self.parts, "parts")
        full = fit_all(problem.main_model_only()) if self.refit else None
        return _FirstPart(problem, part, fits_without(problem, part, [0]), full)

    def theorem(self, alpha: float, calibration: Calibration) -> Theorem:
        return Theorem(alpha, under_shift=True, for_clusters=True, with_learned_limits=True)

    def own_rows(self, problem: Problem, calibration: Calibration) -> OwnRows:
        """Rank each row among the others of its part, by the fit to the other parts."""
        assert isinstance(calibration, _FirstPart)
        pred = calibration.left_out_predictions() if self.refit else None
        parts = [HeldOut(problem, [fit], pred, own=True) for fit in calibration.every_fit]
        how = "it is ranked among the other rows of its part, by the fit to the other parts"
        return OwnRows(calibration.part, parts, how)

    def cost(self, problem: Problem) -> Cost:
        return Cost(2 if self.refit else 1, self.parts - 1)

    def describe(self, calibration: Calibration) -> Description:
        return Split().describe(calibration)


def fits_without(problem: Problem, part: Array, numbers: list[int]) -> list[HeldOutFit]:
    order = None if problem.adapter.linear else problem.order  # which a linear fit ignores
    samples = Folds(part, [(k,) for k in numbers], order)
    return fit_samples(problem, samples, lambda k: f"The fit without part {numbers[k] + 1}")


class _FirstPart(HeldOut):
    """The calibration of new rows. What is asked of it besides intervals draws on all the rows."""

    def __init__(
        self, problem: Problem, part: Array, fits: list[HeldOutFit], full: BandModel | None
    ) -> None:
        super().__init__(problem, fits, full)
        self.part = part

    @cached_property
    def every_fit(self) -> list[HeldOutFit]:
        return [
            *self.fits,
            *fits_without(self.problem, self.part, [*range(1, self.part.max() + 1)]),
        ]

    def held_out_bands(self) -> HeldOutBands:
        """Chances are estimates, so where rows are few they learn from every part."""
        if len(self.pool.source) >= ROWS_FOR_CHANCES:
            return super().held_out_bands()
        return HeldOut(self.problem, self.every_fit).held_out_bands()

    @cached_property
    def _held_out_fits(self) -> Calibration:
        main = self.problem.main_model_only()
        folds = CVPlus(min(10, main.units.count))
        return (JackknifePlus() if main.solver.jackknife_is_solved else folds).calibrate(main)

    def prediction_shifts(self, new: Rows) -> Array:
        return self._held_out_fits.prediction_shifts(new)

    def left_out_predictions(self) -> BandModel | None:
        """For each training row, the fit to all the others; if that needs no refits."""
        if not self.problem.main_model_only().solver.jackknife_is_solved:
            return None
        pool, band, _ = self._held_out_fits.held_out_bands()
        return StoredBands(self.problem.rows.id, Band.around(band.pred[np.argsort(pool.source)]))
