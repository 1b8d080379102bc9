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
        centres = np.array([model.centre for model in models])
        slopes = np.array([model.coefficients for model in models])
        centre = np.median(centres, axis=0)
        levels = [model.level for model in models] + ((centre - centres) * slopes).sum(axis=1)
        table = np.column_stack([levels, slopes])
        mean = table.mean(axis=0)
        self.mean = LinearModel(centre, mean[0], mean[1:])
        self.axes, self._along = np.linalg.qr(table - mean)

    def deviations(self, new: Rows) -> Array:
        """The fits' departures from their mean at each row, along the axes."""
        return self._along[:, 0] + (new.X - self.mean.centre) @ self._along[:, 1:].T
