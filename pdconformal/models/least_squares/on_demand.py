"""Leave-one-out fits that are made when a new row first needs them. Own rows never do."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from pdconformal.core.rows import Array, Rows
from pdconformal.core.runner import FitRunner
from pdconformal.models.least_squares.designs import Designs, free_fills, plan_factorisations
from pdconformal.models.least_squares.dropped_levels import drops_only_dummies
from pdconformal.models.least_squares.leave_one_out import LeaveOneOut
from pdconformal.models.least_squares.moving_fit import FEW_DESIGNS, MovingFit
from pdconformal.models.least_squares.moving_knots import MovingLeaveOneOut
from pdconformal.models.solver import HeldOutPredictions, LeaveOneOutFits


class LeaveOneOutOnDemand(LeaveOneOutFits):
    def __init__(self, designs: Designs, runner: FitRunner) -> None:
        self.designs, self.runner, self.model = designs, runner, designs.model
        self.width = designs.rows.X.shape[1] + 1
        self.n_fits = 0

    @cached_property
    def fits(self) -> LeaveOneOutFits:
        with self.runner.call() as call:
            before, fits = call.n_fits, self._quickest()
            self.n_fits, call.n_fits = call.n_fits - before, before
        return fits

    def _quickest(self) -> LeaveOneOutFits:
        designs, rows, terms = self.designs, self.designs.rows, self.designs.terms
        design_of, drops_levels = self._design_of()
        count = int(design_of.max()) + 1
        if count > FEW_DESIGNS and (moving := terms.moving_without(rows)):
            with self.runner.call() as call, call.progress.part(0.1):
                fits = MovingLeaveOneOut(designs, MovingFit(rows, moving, designs.solve))
            if len(fits.refitted) < count:
                plan_factorisations(len(fits.refitted), rows, self.runner)
                fits.refit_the_rest()
                return fits
        plan_factorisations(count, rows, self.runner)
        return LeaveOneOut(designs, design_of, drops_levels)

    def _design_of(self) -> tuple[Array, Array]:
        """The rows that share a design, and those among them for `dropped_levels`."""
        rows, terms, base = self.designs.rows, self.designs.terms, self.designs.base
        design_of = terms.with_fixed_levels().same_without(rows, free_fills(terms))
        assert design_of is not None
        lone = terms.changes_levels(rows, rows)
        if not lone.any():
            return design_of, lone
        drops = np.isin(design_of, design_of[~lone]) & bool(base.fit.penalty)
        drops &= drops_only_dummies(base.fit.rows, terms)
        apart = lone & ~drops
        design_of[apart] = design_of.max() + 1 + np.arange(apart.sum())
        return design_of, drops

    @property
    def residuals(self) -> Array:
        return self.fits.residuals

    def runs(self, new: Rows) -> list[Array]:
        runs = self.fits.runs(new)
        with self.runner.call() as call:  # they count in each result that rests on them
            call.n_fits += self.n_fits
        return runs

    def at(self, new: Rows) -> HeldOutPredictions:
        return self.fits.at(new)
