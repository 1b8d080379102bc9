"""The training rows as a fit sees them when each is held out, and those whose error stands out."""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from pdconformal.core.bands import Band, BandModel
from pdconformal.core.capture import captured
from pdconformal.core.rows import Array
from pdconformal.errors import ConformalError
from pdconformal.fitting.predictor import Predictor
from pdconformal.methods import CVPlus, Full, JackknifePlus
from pdconformal.methods.engines.calibration import Calibration, HeldOutBands, Problem
from pdconformal.methods.engines.held_out import HeldOut

#: Some errors dwarf the rest if they are so many times the next one, and the 90th percentile.
TIMES_THE_NEXT, TIMES_THE_USUAL = 2.5, 4
LEAST_ROWS = 20
MOST_OPERATIONS = 10**9


class HeldOutErrors(NamedTuple):
    """Each training row's band, from a fit without it. All are on the model's scale."""

    y: Array
    band: Band  # NaN for a row that no fit held out
    model: BandModel  # which gives such bands for new rows

    @classmethod
    def of(cls, bands: HeldOutBands) -> HeldOutErrors:
        def by_row(values: Array) -> Array:
            placed = np.full(len(bands.pool.rows), np.nan)
            placed[bands.pool.source] = values
            return placed

        return cls(bands.pool.rows.y, bands.band.map(by_row), bands.model)

    @property
    def standardised(self) -> Array:
        """The signed distance from the centre of the band, in units of its spread."""
        return (self.y - self.band.centre) / self.band.spread


def held_out_errors(predictor: Predictor) -> HeldOutErrors:
    """From the method's own fits if they hold out every row, and otherwise from five folds."""
    problem = predictor.problem
    with problem.runner.call():
        bands = predictor.calibration.held_out_bands()
        if len(bands.pool.source) < len(problem) or predictor.description.in_sample:
            bands = CVPlus(min(5, problem.units.count)).calibrate(problem).held_out_bands()
    return HeldOutErrors.of(bands)


def dwarfing(sizes: Array) -> Array:
    """A mask of the few sizes that dwarf all the others, if there are any."""
    ordered = np.sort(sizes[np.isfinite(sizes)])[::-1]
    if len(ordered) < LEAST_ROWS:
        return np.zeros(len(sizes), bool)
    most = max(3, len(ordered) // 200)
    usual = ordered[max(most, len(ordered) // 10)]
    stands_out = ordered[:most] > np.maximum(
        TIMES_THE_NEXT * ordered[1 : most + 1], TIMES_THE_USUAL * usual
    )
    if not (stands_out.any() and usual > 1e-9 * ordered[0]):  # as where most rows fit exactly
        return np.zeros(len(sizes), bool)
    return sizes >= ordered[np.flatnonzero(stands_out)[-1]]


def evident_outliers(predictor: Predictor) -> Array:
    """A mask of the training rows whose error dwarfs the rest, as far as shows with no refit."""
    problem, (n, p) = predictor.problem, predictor.rows.X.shape
    if not predictor.has_classes:
        with captured(), suppress(ConformalError), problem.runner.call():
            main = problem.main_model_only() if n * p**2 <= MOST_OPERATIONS else None
            if main and main.solver.jackknife_is_solved:
                return dwarfing(_sizes_without_the_worst(main))
            if not isinstance(predictor.method, Full):
                return dwarfing(np.abs(errors_at_hand(predictor.calibration).standardised))
    return np.zeros(n, bool)


def _sizes_without_the_worst(problem: Problem) -> Array:
    """The sizes of the left-out errors. The others' fits omit the worst row, which bends them."""

    def sizes_in(part: Problem) -> Array:
        return np.abs(errors_at_hand(JackknifePlus().calibrate(part)).standardised)

    sizes = sizes_in(problem)
    if len(sizes) >= LEAST_ROWS and sizes.max() > 2 * np.quantile(sizes, 0.9):
        others = np.arange(len(sizes)) != sizes.argmax()
        sizes[others] = sizes_in(problem.part(others, 0))
    return sizes


def errors_at_hand(calibration: Calibration) -> HeldOutErrors:
    """Those of the calibration rows alone, since `Holdout` would make more fits for the others."""
    return HeldOutErrors.of(
        HeldOut.held_out_bands(calibration)
        if isinstance(calibration, HeldOut)
        else calibration.held_out_bands()
    )
