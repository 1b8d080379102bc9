"""Closed forms that a model may offer, so that a method need not refit it.

A solver gives the numbers that real refits would give, and knows nothing of ranks. `sets/` turns
those numbers into intervals. In the classes here, `rows` are positions among the rows being
predicted and `cols` are positions among the training rows; a matrix is `rows` by `cols`.

*Radius* and *bracket* are explained in `sets/pruned.py`. They only save time, and are optional.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Generic, Protocol, TypeVar

import numpy as np

from pdconformal.core.rows import Array, Rows, chunks_of
from pdconformal.core.runner import FitRunner
from pdconformal.core.terms import Terms

PointModel = Callable[[Rows], Array]
Answer = TypeVar("Answer", covariant=True)


class Bracketed(ABC):
    """Numbers for some rows to predict, with limits that let most of them go uncomputed."""

    pred: Array  # from the fit to all the training rows
    #: How far each row can move a training row's candidate; infinite if nothing is known.
    radius: Array
    #: For each training row, how its fit moves the prediction of a row of radius 0, if it does.
    central_shifts: Array | None = None

    def bracket(self, radius: float, cols: Array) -> tuple[Array, Array]:
        """Residuals, and how far from its residual's score each candidate can be at this radius."""
        return np.zeros(len(cols)), np.full(len(cols), np.inf)


class HeldOutPredictions(Bracketed):
    """The predictions mu_-i(x) at some rows, from the fit without each training row i."""

    @abstractmethod
    def residuals_and_shifts(self, rows: Array, cols: Array) -> tuple[Array, Array]:
        """y_i - mu_-i(x_i), which may be one row for all; and a new matrix of mu_-i(x) - pred."""


class AddedRowResiduals(Bracketed):
    """The residuals after refitting with a new row (x, y), where they are linear in y.

    If the new row's residual is u, then y = centre + stretch * u, and training row i has the
    residual e_i - c_i u.
    """

    centre: Array
    stretch: Array  # infinite if the fit passes through the new row, whatever its y
    slope_limit: Array  # for each training row: |c_i| <= radius * slope_limit[i]

    @abstractmethod
    def intercepts_and_slopes(self, rows: Array, cols: Array) -> tuple[Array, Array]:
        """e_i, which may be one row for all; and a new matrix of c_i."""


class AddedRowPaths(Bracketed):
    """The same residuals, where they are only piecewise linear in y or have no brackets."""

    def __init__(self, pred: Array, paths: ResidualPaths) -> None:
        self.pred, self.paths, self.radius = pred, paths, np.full(len(pred), np.inf)


class ClosedForm(ABC, Generic[Answer]):
    """A model's fit to the training rows, from which its refits follow without being made."""

    width: int  # memory: the numbers held for each row while it is predicted
    pairs = 0  # candidates computed for each row, if brackets cannot prune them
    unbounded: str | None = None  # why sets can be unbounded though there are enough rows
    #: In a closed form for the training rows themselves, those for which it would lose digits.
    inaccurate: Sequence[int] = ()

    @abstractmethod
    def at(self, new: Rows) -> Answer:
        """The numbers for some new rows, few enough to fit in memory (see `runs`)."""

    def runs(self, new: Rows) -> list[Array]:
        """The positions of the rows, in runs that `at` can take together in bounded memory."""
        return chunks_of(np.arange(len(new)), self.width)

    def refits(self, new: Rows) -> int:
        """The real fits that these rows need, as when each one moves a spline's knots."""
        return 0


class LeaveOneOutFits(ClosedForm[HeldOutPredictions]):
    """The n fits that each leave out one training row."""

    model: PointModel  # the fit to all rows
    residuals: Array  # y_i - mu_-i(x_i)


class NormalTheory(Protocol):
    """What the classical t interval needs."""

    model: PointModel
    residuals: Array
    degrees_of_freedom: int

    def standard_errors(self, new: Rows) -> Array:
        """Of a new response about its prediction."""


class Ensemble(Protocol):
    """A bootstrapped ensemble, whose members are the resample fits that JaB needs."""

    @property
    def size(self) -> int: ...

    def draws(self, n: int) -> int:
        """How many rows each member draws."""

    def fit(self, rows: Rows, size: int) -> list[tuple[PointModel, Array]]:
        """Fit one ensemble of this size, and give each member with the rows that it drew."""


SampleFit = tuple[PointModel, Array]  # the fit, and its predictions for all the training rows
#: Takes how often a sample has each row. Gives None if the sample needs a real refit.
SampleFitter = Callable[[Array], SampleFit | None]
AddedRowFits = ClosedForm[AddedRowResiduals | AddedRowPaths]
Build = Callable[[Rows, FitRunner], Answer]


@dataclass(frozen=True)
class Shortcuts:
    """Quicker ways to the numbers that real refits would give. They change nothing but the time.

    Each takes the training rows, because a method may run on only some of them.
    """

    leave_one_out: Build[LeaveOneOutFits] | None = None  # jackknife+
    leave_two_out: Build[ClosedForm[HeldOutPredictions]] | None = None  # that, on own rows
    leave_cluster_out: Build[LeaveOneOutFits] | None = None  # jackknife+ with `cluster=`
    add_own_row: Build[AddedRowFits] | None = None  # full conformal on own rows
    samples: Callable[[Rows], SampleFitter | None] | None = None  # folds and resamples
    ignores_order: bool = False  # the fit does not depend on the order of the rows


@dataclass(frozen=True)
class Solver:
    """What a kind of model offers beyond refits. All but its `shortcuts` can change answers."""

    add_row: Build[AddedRowFits] | None = None  # exact full conformal, in place of a grid
    ensemble: Ensemble | None = None  # whose own members are JaB's fits
    normal_theory: Build[NormalTheory] | None = None

    # What `methods/policy.py` goes by. It follows from the kind of model and the sizes.
    full_is_quick: bool = False
    jackknife_is_quick: bool = False  # and is to be preferred, if full conformal is not quick
    samples_are_quick: bool = False  # as are clusters
    jackknife_is_solved: bool = False
    singly: tuple[str, ...] = ()  # the methods that can afford to leave out each own row in turn
    own_terms: Callable[[Rows], Terms] | None = None  # the terms that those rows then share

    shortcuts: Shortcuts = Shortcuts()

    def for_clusters(self) -> Solver:
        """What still applies when whole clusters are held out."""
        quick, shortcuts = self.samples_are_quick, self.shortcuts
        return Solver(
            samples_are_quick=quick,
            jackknife_is_solved=quick,
            shortcuts=replace(shortcuts, leave_one_out=shortcuts.leave_cluster_out),
        )


# Residuals as piecewise linear functions of a new row's response, which full conformal ranks.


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

    def part(self, k: slice, cols: Array) -> ResidualPaths:
        """Some of the pieces, for some of the training rows."""
        ends = self.row[k], self.start[k], self.stop[k], self.origin[k]
        training = self.residuals[k, cols], self.slopes[k, cols]
        return ResidualPaths(
            *ends, *training, self.new_residual[k], self.new_slope[k], self.tolerance
        )

    def shifted(self, offset: Array | None) -> ResidualPaths:
        """The paths in y, from those in y less each new row's offset."""
        by = 0 if offset is None else offset[self.row]
        return replace(self, start=self.start + by, stop=self.stop + by, origin=self.origin + by)
