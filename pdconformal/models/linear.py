"""Fitted linear models, alone and in bulk."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pdconformal.core.rows import Array, Rows, blocks


@dataclass(frozen=True, eq=False)
class LinearModel:
    """level + (x - centre) . coefficients, plus any offset. Centring saves digits."""

    centre: Array
    level: float
    coefficients: Array

    def __call__(self, rows: Rows) -> Array:
        values = np.empty(len(rows))
        for run in blocks(len(rows), len(self.centre)):
            values[run] = (rows.X[run] - self.centre) @ self.coefficients
        return rows.plus_offset(values + self.level)


class LinearModels:
    """Many linear fits, which differ from their mean along only one axis for each coefficient."""

    def __init__(self, models: Sequence[LinearModel]) -> None:
        centre = np.median([model.centre for model in models], axis=0)
        levels = [m.level + (centre - m.centre) @ m.coefficients for m in models]
        table = np.column_stack([levels, [model.coefficients for model in models]])
        mean = table.mean(axis=0)
        self.mean = LinearModel(centre, mean[0], mean[1:])
        self.axes, self._along = np.linalg.qr(table - mean)

    def deviations(self, new: Rows) -> Array:
        """The fits' departures from their mean at each row, along the axes."""
        return self._along[:, 0] + (new.X - self.mean.centre) @ self._along[:, 1:].T
