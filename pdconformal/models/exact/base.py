"""What each exact solver provides, on plain arrays."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pdconformal.core.rows import Array, blocks
from pdconformal.models.solver import ResidualPaths


class HeldOutFits(NamedTuple):
    residuals: Array  # y_i - mu_-i(x_i)
    predict: Callable[[Array], Array]  # mu_-i(x) at some new rows, with a column for each fit


class HeldOutPairs(NamedTuple):
    """The fits without rows i and j, as matrices with a row for each i and a column for each j."""

    predictions: Array  # at x_i
    residuals: Array  # of row j


class ExactFit(ABC):
    """A model's fit to some training rows, from which its refits follow.

    `new` is a matrix of predictors, and `own` holds positions among the training rows.
    """

    @abstractmethod
    def held_out(self, own: Array) -> HeldOutFits:
        """The fits without each of `own` in turn."""

    @abstractmethod
    def held_out_pairs(self, own: Array) -> HeldOutPairs:
        """The fits without each of `own` and one more row. Where j = i they mean nothing."""

    @abstractmethod
    def paths_of_new_rows(self, new: Array) -> ResidualPaths:
        """The residuals after refitting with (x, y) added, for every y."""

    @abstractmethod
    def paths_of_own_rows(self, own: Array) -> ResidualPaths:
        """The residuals after refitting with y_i replaced by y. Row i's column means nothing."""


class Abilities(NamedTuple):
    """What a solver can do with some training rows, in reasonable time and with enough digits."""

    #: Full conformal. The alternative is a grid, another algorithm, so no one row should sway this.
    adds_rows: bool
    removes_rows: bool  # jackknife+
    removes_pairs: bool = True  # jackknife+ on own rows, if it also removes rows
    adds_quickly: bool = True  # `method="auto"` should choose full conformal
    removes_quickly: bool = True  # it should otherwise choose jackknife+


class ExactModel(ABC):
    """An estimator's settings, and what its solver can do with them. Sizes are n rows by p."""

    remedy = "a larger alpha in the model"  # what makes it follow one row less closely

    @abstractmethod
    def fit(self, scaling: Scaling, X: Array, y: Array) -> ExactFit:
        """The scaling must be one that it `relearns`."""

    @abstractmethod
    def abilities(self, scaling: Scaling, X: Array, y: Array) -> Abilities: ...

    @abstractmethod
    def relearns(self, scaling: Scaling) -> bool:
        """Whether its refits can learn this scaling again, each from its own rows."""

    def path_width(self, n: int, p: int) -> int:
        """About how many numbers are held for each row under full conformal."""
        return 6 * n


def typical_deviation(y: Array) -> float:
    """A scale for the responses that neither wild values nor many ties can spoil."""
    deviations = np.abs(y - np.median(y))
    return float(np.median(deviations[deviations > 0])) if deviations.any() else 0.0


# Standardised columns, and how their scales change as rows join or leave a fit.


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
