"""What the fits without a row or a cluster share: most follow by formula, and a few are made."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array, Rows
from pdconformal.models.solver import HeldOutPredictions, LeaveOneOutFits, PointModel

#: Takes a label for each row, and some of the labels. Gives the real fit without each one's rows.
Refit = Callable[[Array, Array], list[PointModel]]


class UpdatedFits(LeaveOneOutFits):
    """Each is an update of the fit to all rows or, where that would lose digits, is separate."""

    influence: Array  # row i's update moves a prediction by at most this times the radius
    place: Array  # of row i's fit among the separate ones, or -1

    def refit(self, rows: Rows, unit: Array, left_out: Array, refit: Refit) -> None:
        """Really fit the rows without each of some units, and mend those units' residuals."""
        self.place, self.refits_made = pd.Index(left_out).get_indexer(unit), refit(unit, left_out)
        for k, model in enumerate(self.refits_made):
            held = np.flatnonzero(self.place == k)
            self.residuals[held] = rows.y[held] - model(rows[held])


@dataclass(eq=False)
class UpdatedPredictions(HeldOutPredictions):
    fits: UpdatedFits
    pred: Array
    radius: Array
    by_formula: Callable[[Array, Array], Array]  # mu_-i(x) - mu(x), for `rows` and `cols`
    separate: Sequence[Array]  # the predictions of each separate fit
    central_shifts: Array | None = None

    def __post_init__(self) -> None:
        self._shifts = np.reshape(self.separate, (len(self.separate), len(self.pred))) - self.pred

    def residuals_and_shifts(self, rows: Array, cols: Array) -> tuple[Array, Array]:
        shifts, place = self.by_formula(rows, cols), self.fits.place[cols]
        apart = np.flatnonzero(place >= 0)
        shifts[:, apart] = self._shifts[np.ix_(place[apart], rows)].T
        return self.fits.residuals[cols], shifts

    def bracket(self, radius: float, cols: Array) -> tuple[Array, Array]:
        slack = np.where(self.fits.place[cols] < 0, radius * self.fits.influence[cols], np.inf)
        return self.fits.residuals[cols], slack
