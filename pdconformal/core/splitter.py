"""Who trains and who is held out. A method's random splits, folds and resamples."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array, Rows
from pdconformal.core.units import Units


class Draw(NamedTuple):
    """All that the outcome of one random draw depends on. Saved fits store these fields."""

    seed: tuple[int, ...]
    purpose: str
    rows: int
    units: int
    size: int | None  # how many units are held out, or how many folds or resamples are asked for


@dataclass(frozen=True, eq=False)
class Splitter:
    """Random splits of some units. Each purpose has its own stream, so none disturbs another."""

    units: Units
    seed: tuple[int, ...]
    #: Every outcome so far, its parts' too. A saved fit keeps them, as NumPy's streams may change.
    drawn: dict[Draw, Any] = field(default_factory=dict)

    def rng(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng([*self.seed, zlib.crc32(purpose.encode()), 0])

    def _draw(self, purpose: str, size: int | None, outcome: Callable[[], Any]) -> Any:
        draw = Draw(
            self.seed, purpose, self.units.n, self.units.count, None if size is None else int(size)
        )
        if draw not in self.drawn:
            self.drawn[draw] = outcome()
        return self.drawn[draw]

    def part(self, keep: Array, number: int) -> Splitter:
        """An independent splitter for the rows in a mask."""
        return replace(self, units=self.units[keep], seed=(*self.seed, number + 1))

    def hold_out(self, share: Fraction) -> Array:
        """A mask of the rows of this share of the units, which leaves at least one."""
        count = min(math.ceil(share * self.units.count), self.units.count - 1)
        return self._draw("split", count, lambda: self._shuffled("split") < count)[
            self.units.of_row
        ]

    def folds(self, count: int, purpose: str = "folds") -> Array:
        """Each row's fold. Their numbers of units differ by at most one."""
        return self._draw(purpose, count, lambda: self._shuffled(purpose) % count)[
            self.units.of_row
        ]

    def _shuffled(self, purpose: str) -> Array:
        return self.rng(purpose).permutation(self.units.count)

    def resamples(self, count: int) -> Samples:
        seeds = self.rng("resamples").integers(2**62, size=count)
        cluster = self.units.of_row if self.units.are_clusters else None
        return self._draw("resamples", count, lambda: Bootstrap(self.units.count, seeds, cluster))

    def resample_count(self, expected: int, draws: int | None = None) -> int:
        """How many resamples of n + 1 units happen to omit the new one, as JaB's theorem asks."""
        omitted = (1 - 1 / (self.units.count + 1)) ** (self.units.count if draws is None else draws)
        total = min(math.floor(expected / omitted), 2**62)
        return self._draw(
            "count", expected, lambda: int(self.rng("count").binomial(total, omitted))
        )

    def random_order(self) -> Array:
        """An order in which to show a model its rows, so that their positions do not matter."""
        return self._draw("order", None, lambda: self.rng("order").permutation(self.units.n))

    def hash_seed(self) -> int:
        return self._draw("hash seed", None, lambda: int(self.rng("order").integers(2**63)))

    def order_by_value(self, columns: Sequence[Array]) -> Array:
        """An order that looks random but depends only on the rows' values, and on the seed."""
        start = np.full(len(columns[0]), self.hash_seed(), np.uint64)
        return np.argsort(row_hashes(columns, start), kind="stable")


def row_hashes(columns: Iterable[Array], start: Array) -> Array:
    """A hash of each row's values in these columns, which carries on from those in `start`."""
    hashes = start
    for values in columns:
        if values.dtype.kind == "f":  # one form each for zero and NaN
            values = np.where(np.isnan(values), np.nan, values + 0.0)
        hashes = pd.util.hash_array(hashes + pd.util.hash_array(values))
    return hashes


def uniform_by_value(rows: Rows, seed: int) -> Array:
    """A uniform number for each row, fixed by the seed and the row's predictors.

    Training rows and new rows get theirs by one rule, so the scores stay exchangeable.
    """
    hashes = pd.util.hash_array(np.asarray(rows.fingerprint) + np.uint64(seed % 2**64))
    return (hashes >> np.uint64(11)) / 2**53


def inner_folds(rows: Rows, count: int) -> Array:
    """Folds within one fit, whose rows are already shuffled. A unit's rows share a fold."""
    _, first, unit = np.unique(rows.unit, return_index=True, return_inverse=True)
    return (np.argsort(np.argsort(first)) % count)[unit]


# The training sets of a method's fits: folds and resamples, drawn at random or given.


@dataclass(frozen=True, eq=False)
class Folds:
    """Each sample holds out the folds in one entry of `held_out`, and has its rows in `order`."""

    fold: Array
    held_out: Sequence[tuple[int, ...]]
    order: Array | None

    def __len__(self) -> int:
        return len(self.held_out)

    def __getitem__(self, number: int) -> Array:
        kept = ~np.isin(self.fold, self.held_out[number])
        # The fit to all rows only gives `pred`, so it sees them as the user's own fit would.
        if self.order is None or kept.all():
            return np.flatnonzero(kept)
        return self.order[kept[self.order]]


def omitted_rows(drawn: Array, n: int) -> Array:
    return np.flatnonzero(np.bincount(drawn, minlength=n) == 0)


@dataclass(frozen=True, eq=False)
class Bootstrap:
    """Resamples of n units, each drawn from its own seed when it is needed."""

    n: int
    seeds: Array
    cluster: Array | None = None

    def __len__(self) -> int:
        return len(self.seeds)

    def __getitem__(self, number: int) -> Array:
        drawn = np.random.default_rng(self.seeds[number]).integers(self.n, size=self.n)
        if self.cluster is None:
            return drawn
        counts = np.bincount(drawn, minlength=self.n)[self.cluster]
        rows = np.repeat(np.arange(len(counts)), counts)
        return np.random.default_rng(self.seeds[number]).permutation(rows)


#: The training sets of a method's fits. Each is the positions of its rows, and omits the others.
Samples = Folds | Bootstrap | list[Array]


@dataclass(frozen=True, eq=False)
class GivenSplits:
    """A mask, fold labels or resamples that came from the user, in terms of the training rows."""

    values: Any
    #: What to call them if they need not be random, in which case no guarantee is reported.
    not_random: str | None

    def of(self, rows: Rows) -> Array:
        """The mask's values or the fold labels, for some of the training rows."""
        return self.values[rows.id]

    def resamples_of(self, rows: Rows) -> Samples:
        return [np.searchsorted(rows.id, ids[np.isin(ids, rows.id)]) for ids in self.values]


def not_random(setting: Any) -> str | None:
    return setting.not_random if isinstance(setting, GivenSplits) else None


class SplitResolver(Protocol):
    """Turns splits that refer to the user's frame into splits of its training rows."""

    def mask(self, value: Any) -> GivenSplits: ...

    def folds(self, value: Any) -> GivenSplits | int: ...

    def resamples(self, value: Any) -> GivenSplits: ...
