"""Who trains and who is held out. Every random split, fold and resample is drawn here."""

from __future__ import annotations

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Protocol

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array, Rows


@dataclass(frozen=True, eq=False)
class Splitter:
    """Random splits of n rows. Each purpose has its own stream, so none disturbs another."""

    n: int
    seed: tuple[int, ...]

    def rng(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng([*self.seed, zlib.crc32(purpose.encode()), 0])

    def part(self, keep: Array, number: int) -> Splitter:
        """An independent splitter for the rows in a mask."""
        return Splitter(int(keep.sum()), (*self.seed, number + 1))

    def hold_out(self, share: Fraction) -> Array:
        """A mask of this share of the rows, which leaves at least one."""
        return self.rng("split").permutation(self.n) < min(math.ceil(share * self.n), self.n - 1)

    def folds(self, count: int, purpose: str = "folds") -> Array:
        """Each row's fold. The sizes differ by at most one."""
        return self.rng(purpose).permutation(self.n) % count

    def leave_one_out(self) -> Array:
        """A fold for each row."""
        return np.arange(self.n)

    def resamples(self, count: int) -> Bootstrap:
        return Bootstrap(self.n, self.rng("resamples").integers(2**62, size=count))

    def resample_count(self, expected: int, draws: int | None = None) -> int:
        """How many resamples of n + 1 rows happen to omit the new row. JaB's theorem needs this."""
        omitted = (1 - 1 / (self.n + 1)) ** (self.n if draws is None else draws)
        return int(self.rng("count").binomial(min(math.floor(expected / omitted), 2**62), omitted))

    def random_order(self) -> Array:
        """An order in which to show a model its rows, so that their positions do not matter."""
        return self.rng("order").permutation(self.n)

    def order_by_value(self, columns: Sequence[Array]) -> Array:
        """An order that looks random but depends only on the rows' values, and on the seed."""
        hashes = np.full(len(columns[0]), self.rng("order").integers(2**63), np.uint64)
        for values in columns:
            if values.dtype.kind == "f":  # one form each for zero and NaN
                values = np.where(np.isnan(values), np.nan, values + 0.0)
            hashes = pd.util.hash_array(hashes + pd.util.hash_array(values))
        return np.argsort(hashes, kind="stable")


def inner_folds(rows: Rows, count: int) -> Array:
    """Folds within one fit, whose rows are already shuffled. Copies of a row share a fold."""
    _, first, copy_of = np.unique(rows.id, return_index=True, return_inverse=True)
    return (np.argsort(np.argsort(first)) % count)[copy_of]


def draw_test_rows(rng: np.random.Generator, eligible: Array, count: int) -> Array:
    """The positions of a study's test rows."""
    return np.sort(rng.permutation(eligible)[:count])


class Samples(Protocol):
    """The training sets of a method's fits."""

    def __len__(self) -> int: ...

    def __getitem__(self, number: int) -> tuple[Array, Array]:
        """The positions of the rows to fit, and of those held out."""


@dataclass(frozen=True, eq=False)
class Folds:
    """Each sample holds out the folds in one entry of `held_out`, and has its rows in `order`."""

    fold: Array
    held_out: Sequence[tuple[int, ...]]
    order: Array | None

    def __len__(self) -> int:
        return len(self.held_out)

    def __getitem__(self, number: int) -> tuple[Array, Array]:
        out = np.zeros(len(self.fold), bool)
        for fold in self.held_out[number]:
            out |= self.fold == fold
        # The fit to all rows only gives `pred`, so it sees them as the user's own fit would.
        if self.order is None or not self.held_out[number]:
            return np.flatnonzero(~out), np.flatnonzero(out)
        return self.order[~out[self.order]], np.flatnonzero(out)


def omitted_rows(drawn: Array, n: int) -> Array:
    return np.flatnonzero(np.bincount(drawn, minlength=n) == 0)


@dataclass(frozen=True, eq=False)
class Bootstrap:
    """Resamples of n rows, each drawn from its own seed when it is needed."""

    n: int
    seeds: Array

    def __len__(self) -> int:
        return len(self.seeds)

    def __getitem__(self, number: int) -> tuple[Array, Array]:
        drawn = np.random.default_rng(self.seeds[number]).integers(self.n, size=self.n)
        return drawn, omitted_rows(drawn, self.n)


@dataclass(frozen=True, eq=False)
class ListedResamples:
    """Resamples that are given in full."""

    n: int
    drawn: Sequence[Array]

    def __len__(self) -> int:
        return len(self.drawn)

    def __getitem__(self, number: int) -> tuple[Array, Array]:
        return self.drawn[number], omitted_rows(self.drawn[number], self.n)


@dataclass(frozen=True, eq=False)
class GivenSplits:
    """A mask, fold labels or resamples that came from the user, in terms of the training rows."""

    values: Any
    #: What to call them if they need not be random, in which case no guarantee is reported.
    not_random: str | None

    def of(self, rows: Rows) -> Array:
        """The mask's values or the fold labels, for some of the training rows."""
        return self.values[rows.id]

    def resamples_of(self, rows: Rows) -> ListedResamples:
        drawn = [np.searchsorted(rows.id, ids[np.isin(ids, rows.id)]) for ids in self.values]
        return ListedResamples(len(rows), drawn)


def not_random(setting: Any) -> str | None:
    return setting.not_random if isinstance(setting, GivenSplits) else None


class SplitResolver(Protocol):
    """Turns splits that refer to the user's frame into splits of its training rows."""

    def mask(self, value: Any) -> GivenSplits: ...

    def folds(self, value: Any) -> GivenSplits | int: ...

    def resamples(self, value: Any) -> GivenSplits: ...
