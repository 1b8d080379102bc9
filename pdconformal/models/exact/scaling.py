"""Standardised columns, and how their scales change as rows join or leave a fit."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pdconformal.core.rows import Array, blocks

#: Powers of larger predictors could overflow, and those of ones below its reciprocal vanish.
MAX_VALUE = 1e30


@dataclass(frozen=True, eq=False)
class Scaling:
    """Which columns each fit centres, and which it divides by their standard deviation."""

    centred: Array
    scaled: Array
    ddof: Array  # 0 for StandardScaler, 1 for scale(x)

    @classmethod
    def none(cls, columns: int) -> Scaling:
        return cls(np.zeros(columns, bool), np.zeros(columns, bool), np.zeros(columns))

    @property
    def learns(self) -> bool:
        return bool(self.centred.any() or self.scaled.any())


class ColumnScales:
    """The predictors of the training rows. Each scale method gives one row for each fit."""

    def __init__(self, X: Array, scaling: Scaling) -> None:
        self.X, self.scaling, self.count = X, scaling, len(X)
        self.mean = np.where(np.ptp(X, axis=0) > 0, X.mean(axis=0), X[0])
        self.squares = ((X - self.mean) ** 2).sum(axis=0)
        self.scale = self._scale(self.squares, self.count)

    def standardise(self, X: Array) -> Array:
        return (X - self.mean * self.scaling.centred) / self.scale

    def scale_with(self, new: Array) -> Array:
        """The scales after adding each row of `new` alone."""
        n = self.count
        return self._scale(self.squares + (new - self.mean) ** 2 * (n / (n + 1)), n + 1)

    def scale_without(self, removed: Array) -> Array:
        """The scales after leaving out the rows listed in each row of `removed`."""
        gone, left = self.X[removed] - self.mean, self.count - removed.shape[1]
        squares = self.squares - (gone**2).sum(axis=1) - gone.sum(axis=1) ** 2 / left
        # Where the subtraction leaves few digits, sum the other rows again.
        fits, columns = np.nonzero((squares < 1e-4 * self.squares) & self.scaling.scaled)
        for run in blocks(len(fits), self.count):
            kept = (np.arange(self.count) != removed[fits[run], :, None]).all(axis=1)
            rest = self.X.T[columns[run]][kept].reshape(-1, left)
            squares[fits[run], columns[run]] = left * (rest - rest[:, :1]).var(axis=1)
        return self._scale(np.maximum(squares, 0), left)

    def _scale(self, squares: Array, count: int) -> Array:
        deviation = np.sqrt(squares / np.maximum(count - self.scaling.ddof, 1))
        varies = deviation > 1e-14 * np.abs(self.mean)  # a constant column is left alone
        return np.where(self.scaling.scaled & varies, deviation, 1.0)
