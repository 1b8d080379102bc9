"""What a refit must learn again about the formula: knots, scales, levels and imputed medians.

These are part of the algorithm, so a held-out row must have no say in them. The formula layer
subclasses `Terms` and `Encoder`; as they stand here, they describe a design that learns nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

import numpy as np

from pdconformal.core.rows import Array, Learner, Rows

T = TypeVar("T")


class Encoder:
    """Builds the design matrix of any rows, with what the terms learned from some rows."""

    fills: Mapping[Hashable, Any] = {}  # the value that each imputed column's missing values get

    def __call__(self, rows: Rows) -> Rows:
        return rows

    def same_as(self, other: Encoder) -> bool:
        return True

    def refilled(self, fills: Mapping[Hashable, Any]) -> Encoder:
        """The same with other imputed values. Each is a number, or one for each row."""
        return self


@dataclass(frozen=True, eq=False)
class MovingColumns:
    """The columns of X that differ among some refits, with every form that they take.

    Six splines can give a thousand refits a thousand designs, but each has few sets of knots.
    """

    encoder: Encoder  # gives the other columns
    columns: Array  # their positions in X
    forms: Callable[[Rows], Array]  # a matrix with a column for each form of each of them
    design: Array  # of each refit, numbered from 0
    picks: Array  # for each design, the forms that make up its moving columns


class Terms:
    """A formula's terms. Every `Rows` given to it is encoded by `first`."""

    first = Encoder()  # learned from all the training rows
    learns = False  # whether they learn more than their levels
    relearns_levels = False  # whether a fit whose rows lack a level gets no column for it
    level_factors: tuple[str, ...] = ()  # the categoricals to which that applies, by name
    knows_shared_designs = True  # whether `shared_designs` knows the answer
    has_rescaling = False  # whether scale(x), center(x) or poly(x) leaves the span as it is
    #: The terms such as scale(x) that `with_fixed_standardising` has fixed, each with its ddof.
    standardised: Mapping[str, int] = {}
    #: Imputed columns in which no training row has a missing value.
    complete_columns: tuple[Hashable, ...] = ()
    #: How many other imputed columns have a median that can change a least-squares fit.
    n_medians_that_matter = 0

    def learn(self, rows: Rows, which: Array | None = None, min_count: int = 1) -> Encoder:
        """Learn from the rows, or from `which` of them.

        A level with fewer than `min_count` rows gets no column, and is coded as the average level.
        """
        return self.first

    def averaging_absent_levels(self, rows: Rows, which: Array) -> Encoder:
        """The columns of `first`, with the levels that `which` rows lack coded as the average."""
        return self.first

    def lacks_a_level(self, rows: Rows, which: Array) -> bool:
        """Whether a fit to `which` rows would have other levels than `first` has."""
        return False

    def shared_designs(self, rows: Rows, new: Rows | None = None) -> Array | None:
        """Number the designs of some refits, or None if they cannot be foreseen.

        There is a refit with each new row added, with `min_count=2`; or, with no `new`, one with
        each row left out. Those with the same knots, levels and medians get the same number, and
        all get -1 if nothing can change. The medians of `complete_columns` may differ.
        """
        return np.full(len(rows if new is None else new), -1)

    def changes_levels(self, rows: Rows, of: Rows) -> Array:
        """Which of `of` would take a column away by leaving `rows`, or add one by joining them."""
        return np.zeros(len(of), bool)

    def moving_columns(self, rows: Rows, new: Rows | None = None) -> MovingColumns | None:
        """For the same refits, where they change no levels. None if more than numbers can move."""
        return None

    def new_forms(self, rows: Rows, new: Rows) -> Array:
        """How many forms each new row adds to those of the new rows before it."""
        return np.zeros(len(new), int)

    def predictor_values(self, rows: Rows) -> list[Array]:
        """The rows' predictors, in a form that does not depend on which of them was the new one."""
        return list(rows.X.T)

    def with_missing_values_in(self, labels: Collection[Hashable]) -> Self:
        """For new rows that lack these `complete_columns`, to which each fit's median matters."""
        return self

    def with_fixed_levels(self) -> Self:
        """For a model that predicts a level that it lacks at the average, without being told."""
        return self

    def with_fixed_standardising(self) -> Self:
        """For a solver that itself learns the mean and standard deviation of each scale(x)."""
        return self

    def with_fixed_rescaling(self) -> Self:
        """For a model that depends only on the span of its columns."""
        return self


class FixedTerms(Terms):
    """Terms for which every refit has the same knots, levels and medians: those of `encoder`."""

    def __init__(self, terms: Terms, encoder: Encoder) -> None:
        self.first, self.standardised, self.encoder = terms.first, terms.standardised, encoder

    def learn(self, rows: Rows, which: Array | None = None, min_count: int = 1) -> Encoder:
        return self.encoder


@dataclass(frozen=True)
class Relearning(Generic[T]):
    """A learner that first learns its terms again, from its own training rows."""

    inner: Learner[T]
    terms: Terms

    def fit(self, rows: Rows) -> Callable[[Rows], T]:
        encoder = self.terms.learn(rows)
        if encoder.same_as(self.terms.first):
            return self.inner.fit(rows)
        return EncodedModel(self.inner.fit(encoder(rows)), encoder)


@dataclass(frozen=True)
class EncodedModel(Generic[T]):
    """A fitted model, with the encoder that was learned from its training rows."""

    model: Callable[[Rows], T]
    encoder: Encoder

    def __call__(self, rows: Rows) -> T:
        return self.model(self.encoder(rows))
