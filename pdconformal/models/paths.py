"""Residuals as piecewise linear functions of a new row's response, which full conformal ranks."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from pdconformal.core.rows import Array


@dataclass(frozen=True, eq=False)
class ResidualPaths:
    """Each new row's values of y, cut into pieces on which every residual is linear in y.

    On piece k, training row i has the residual  residuals[k, i] + slopes[k, i] * (y - origin[k]).
    Far pieces may be replaced by others on which the same rows are as strange as the new row.
    """

    row: Array  # whose piece it is, in rising order
    start: Array
    stop: Array
    origin: Array
    residuals: Array
    slopes: Array
    new_residual: Array
    new_slope: Array
    tolerance: float  # residuals this close are tied

    @classmethod
    def straight(
        cls,
        origin: Array,
        training: tuple[Array, Array],
        new: tuple[Array, Array],
        tolerance: float,
    ) -> ResidualPaths:
        """One piece for each new row. Each pair holds the residuals at the origin, and slopes."""
        everywhere = np.full(len(origin), np.inf)
        row = np.arange(len(origin))
        return cls(row, -everywhere, everywhere, origin, *training, *new, tolerance)

    def shifted(self, offset: Array) -> ResidualPaths:
        """The paths in y, from those in y less each new row's offset."""
        by = offset[self.row]
        return replace(self, start=self.start + by, stop=self.stop + by, origin=self.origin + by)
