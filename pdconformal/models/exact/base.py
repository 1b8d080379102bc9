"""What each exact solver provides, on plain arrays."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pdconformal.core.rows import Array
from pdconformal.models.exact.scaling import Scaling
from pdconformal.models.paths import ResidualPaths


class HeldOutFits(NamedTuple):
    residuals: Array  # y_i - mu_-i(x_i)
    #: Takes new rows and positions among these fits; gives mu_-i(x), with a column for each fit.
    predict: Callable[[Array, Array], Array]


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
