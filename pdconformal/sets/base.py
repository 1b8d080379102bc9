"""What every method hands back for some new rows: their prediction sets, at any alpha."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pdconformal.core.bands import Tail
from pdconformal.core.rows import Array, Rows
from pdconformal.errors import ConformalError
from pdconformal.sets.pool import Pool
from pdconformal.sets.trace import Trace


class TooFewRows(NamedTuple):
    """Too few calibration rows for alpha."""

    group: int | None
    have: int
    need: int


class Pieces(NamedTuple):
    """The intervals that make up some sets, in rising order within each row."""

    row: Array
    lower: Array
    upper: Array

    def merged(self) -> Pieces:
        """With those that touch made one. Within each row, both ends must be in rising order."""
        row, lower, upper = self
        first = np.ones(len(row), bool)
        first[1:] = (row[1:] != row[:-1]) | (lower[1:] > upper[:-1])
        return Pieces(row[first], lower[first], upper[np.roll(first, -1)])


#: Some rows, a matrix of their candidates, and each column's mass unless all are equal.
Distributions = Iterator[tuple[Array, Array, Array | None]]


class Sets(ABC):
    """The prediction sets of some new rows."""

    pred: Array
    pool: Pool

    @abstractmethod
    def bounds(self, alpha: Fraction) -> tuple[Array, Array]:
        """The least and the greatest value in each set. An empty set has lower > upper."""

    @abstractmethod
    def p_values(self, low: Array, high: Array) -> Array:
        """Each row's p-value, for a response that is known up to rounding: in [low, high]."""

    @abstractmethod
    def trace(self, alpha: Fraction, labels: pd.Index) -> Trace:
        """The working behind a single row's set. `labels` are those of the training rows."""

    def pieces(self, alpha: Fraction) -> Pieces:
        """The pieces of each set. An empty set has none, or one whose ends have crossed."""
        return Pieces(np.arange(len(self.pred)), *self.bounds(alpha))

    def too_few_rows(self, alpha: Fraction) -> set[TooFewRows]:
        return set()

    def of_label(self, label: int, rows: Array | slice, pool: Pool, new: Rows) -> Any:
        """From a classifier's sets, those that rank one label for some rows (`sets/labels.py`)."""
        raise ConformalError("This method gives no label sets. Use split, cv_plus or jab.")

    def with_tails(self, tails: tuple[Tail, ...], keep_delta: bool = True) -> Sets:
        """The sets that the same fits give for another side."""
        other = copy.copy(self)
        other.pool = self.pool.with_tails(tails, keep_delta)
        return other

    def one_sided_bounds(self, alphas: Sequence[Fraction]) -> Array:
        """For sets with one tail: that bound, with a row for each alpha."""
        return np.array([self.bounds(alpha)[self.pool.tails[0].sign > 0] for alpha in alphas])

    def distributions(self, most: int) -> Distributions:
        """For sets with an upper tail alone: up to `most` of the values that a bound can take."""
        levels = [Fraction(2 * k + 1, 2 * most) for k in range(most)]
        yield np.arange(len(self.pred)), self.one_sided_bounds(levels).T, None


class StackedSets(Sets):
    """Sets that were computed in parts, each for some of the rows."""

    def __init__(self, parts: Sequence[tuple[Array, Sets]]) -> None:
        self.parts, self.pool = parts, parts[0][1].pool
        self.pred = self._gather(lambda _, sets: sets.pred)

    def _gather(self, function: Callable[[Array, Sets], Array]) -> Array:
        values = np.concatenate([function(rows, sets) for rows, sets in self.parts], axis=-1)
        return values[..., np.argsort(np.concatenate([rows for rows, _ in self.parts]))]

    def bounds(self, alpha: Fraction) -> tuple[Array, Array]:
        lower, upper = self._gather(lambda _, sets: np.array(sets.bounds(alpha)))
        return lower, upper

    def p_values(self, low: Array, high: Array) -> Array:
        return self._gather(lambda rows, sets: sets.p_values(low[rows], high[rows]))

    def with_tails(self, tails: tuple[Tail, ...], keep_delta: bool = True) -> Sets:
        return StackedSets(
            [(rows, sets.with_tails(tails, keep_delta)) for rows, sets in self.parts]
        )

    def distributions(self, most: int) -> Distributions:
        for rows, sets in self.parts:
            for some, values, masses in sets.distributions(most):
                yield rows[some], values, masses

    def trace(self, alpha: Fraction, labels: pd.Index) -> Trace:
        return self.parts[0][1].trace(alpha, labels)

    def pieces(self, alpha: Fraction) -> Pieces:
        return join_pieces([(rows, sets.pieces(alpha)) for rows, sets in self.parts])

    def too_few_rows(self, alpha: Fraction) -> set[TooFewRows]:
        return set().union(*(sets.too_few_rows(alpha) for _, sets in self.parts))


def join_pieces(parts: Sequence[tuple[Array, Pieces]]) -> Pieces:
    """Put together the pieces of several lists of rows, merging those that touch."""
    row = np.concatenate([np.zeros(0, int), *(rows[pieces.row] for rows, pieces in parts)])
    lower = np.concatenate([[], *(pieces.lower for _, pieces in parts)])
    upper = np.concatenate([[], *(pieces.upper for _, pieces in parts)])
    order = np.lexsort((upper, lower, row))
    # One piece may lie within another.
    upper = pd.Series(upper[order]).groupby(row[order]).cummax().to_numpy()
    return Pieces(row[order], lower[order], upper).merged()


def hull(pieces: Pieces, count: int) -> tuple[Array, Array]:
    lower, upper = np.full(count, np.inf), np.full(count, -np.inf)
    np.minimum.at(lower, pieces.row, pieces.lower)
    np.maximum.at(upper, pieces.row, pieces.upper)
    return lower, upper
