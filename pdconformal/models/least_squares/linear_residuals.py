"""The residuals e_i - c_i u of least squares with a row added, and their brackets."""

from __future__ import annotations

import numpy as np

from pdconformal.core.rows import Array
from pdconformal.models.least_squares.solution import Solution
from pdconformal.models.solver import AddedRowResiduals


class LinearResiduals(AddedRowResiduals):
    """c_i = Z[row] . training_Z[i], and e_i is e[i] + lift[row] * c_i."""

    Z: Array
    training_Z: Array
    lift: Array | None = None
    lift_unit = 0.0  # |lift| |Z[row]| <= reach * lift_unit

    def __init__(self, fit: Solution) -> None:
        self.fit, self.e = fit, fit.e

    @property
    def depth(self) -> int:  # type: ignore[override]
        return int(self.Z.shape[1])

    def intercepts_and_slopes(self, rows: Array, cols: Array) -> tuple[Array, Array]:
        c, e = self.Z.take(rows, axis=0) @ self.training_Z.take(cols, axis=0).T, self.e[cols]
        if self.lift is not None:
            e = e + self.lift[rows, None] * c
        return self.fit.rounded(e), c

    def bracket(self, reach: float, cols: Array) -> tuple[Array, Array]:
        c, e = reach * self.slope_limit[cols], self.e[cols]
        slack = ((np.abs(e) + self.lift_unit) * c + 2 * self.fit.tolerance) / (1 - c)
        slack[~(c < 1 - 1e-9)] = np.inf
        return e, slack
