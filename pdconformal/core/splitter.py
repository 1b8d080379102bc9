"""Who trains and who is held out. Every random split, fold and resample is drawn here."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array, Rows
from pdconformal.core.samples import Bootstrap, Samples


class Draw(NamedTuple):
    """All that the outcome of one random draw depends on. Saved fits store these fields."""

    seed: tuple[int, ...]
    purpose: str
    rows: int
    units: int
    size: int | None  # how many units are held out, or how many folds or resamples are asked for


@dataclass(frozen=True, eq=False)
class Splitter:
    """Random splits of n rows. Each purpose has its own stream, so none disturbs another.

    What is dealt out are units: whole clusters if there are any, and otherwise single rows.
    """

    n: int
    seed: tuple[int, ...]
    cluster: Array | None = None  # each row's unit, from 0; None if each row is its own
    #: Every outcome so far, its parts' too. A saved fit keeps them, as NumPy's streams may change.
    drawn: dict[Draw, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, rows: Rows, seed: int) -> Splitter:
        alone = rows.cluster is None or rows.cluster.max() + 1 == len(rows)
        return cls(len(rows), (seed,), None if alone else rows.cluster)

    @cached_property
    def n_units(self) -> int:
        return self.n if self.cluster is None else int(self.cluster.max(initial=-1)) + 1

    def rng(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng([*self.seed, zlib.crc32(purpose.encode()), 0])

    def _draw(self, purpose: str, size: int | None, outcome: Callable[[], Any]) -> Any:
        draw = Draw(self.seed, purpose, self.n, self.n_units, None if size is None else int(size))
        if draw not in self.drawn:
            self.drawn[draw] = outcome()
        return self.drawn[draw]

    def part(self, keep: Array, number: int) -> Splitter:
        """An independent splitter for the rows in a mask."""
        cluster = None if self.cluster is None else renumbered(self.cluster[keep])
        return replace(self, n=int(keep.sum()), seed=(*self.seed, number + 1), cluster=cluster)

    def hold_out(self, share: Fraction) -> Array:
        """A mask of the rows of this share of the units, which leaves at least one."""
        count = min(math.ceil(share * self.n_units), self.n_units - 1)
        return self._to_rows(self._draw("split", count, lambda: self._shuffled("split") < count))

    def folds(self, count: int, purpose: str = "folds") -> Array:
        """Each row's fold. Their numbers of units differ by at most one."""
        return self._to_rows(self._draw(purpose, count, lambda: self._shuffled(purpose) % count))

    def _shuffled(self, purpose: str) -> Array:
        return self.rng(purpose).permutation(self.n_units)

    def leave_one_out(self) -> Array:
        """A fold for each unit."""
        return self._to_rows(np.arange(self.n_units))

    def resamples(self, count: int) -> Samples:
        seeds = self.rng("resamples").integers(2**62, size=count)
        return self._draw("resamples", count, lambda: Bootstrap(self.n_units, seeds, self.cluster))

    def resample_count(self, expected: int, draws: int | None = None) -> int:
        """How many resamples of n + 1 units happen to omit the new one, as JaB's theorem asks."""
        omitted = (1 - 1 / (self.n_units + 1)) ** (self.n_units if draws is None else draws)
        total = min(math.floor(expected / omitted), 2**62)
        return self._draw(
            "count", expected, lambda: int(self.rng("count").binomial(total, omitted))
        )

    def _to_rows(self, of_units: Array) -> Array:
        return of_units if self.cluster is None else of_units[self.cluster]

    def random_order(self) -> Array:
        """An order in which to show a model its rows, so that their positions do not matter."""
        return self._draw("order", None, lambda: self.rng("order").permutation(self.n))

    def hash_seed(self) -> int:
        return self._draw("hash seed", None, lambda: int(self.rng("order").integers(2**63)))

    def order_by_value(self, columns: Sequence[Array]) -> Array:
        """An order that looks random but depends only on the rows' values, and on the seed."""
        hashes = np.full(len(columns[0]), self.hash_seed(), np.uint64)
        for values in columns:
            if values.dtype.kind == "f":  # one form each for zero and NaN
                values = np.where(np.isnan(values), np.nan, values + 0.0)
            hashes = pd.util.hash_array(hashes + pd.util.hash_array(values))
        return np.argsort(hashes, kind="stable")


def uniform_by_value(rows: Rows, seed: int) -> Array:
    """A uniform number for each row, fixed by the seed and the row's predictors.

    Training rows and new rows get theirs by one rule, so the scores stay exchangeable.
    """
    hashes = pd.util.hash_array(np.asarray(rows.fingerprint) + np.uint64(seed % 2**64))
    return (hashes >> np.uint64(11)) / 2**53


def renumbered(codes: Array) -> Array:
    """The same partition and order, with no number skipped."""
    return (np.cumsum(np.bincount(codes) > 0) - 1)[codes]


def inner_folds(rows: Rows, count: int) -> Array:
    """Folds within one fit, whose rows are already shuffled. A unit's rows share a fold."""
    unit = rows.id if rows.cluster is None else rows.cluster
    _, first, unit = np.unique(unit, return_index=True, return_inverse=True)
    return (np.argsort(np.argsort(first)) % count)[unit]


def draw_test_rows(
    rng: np.random.Generator, eligible: Array, count: int, cluster: Array | None = None
) -> Array:
    """The positions of a study's test rows: `count` rows or, given their clusters, clusters."""
    if cluster is None:
        return np.sort(rng.permutation(eligible)[:count])
    return eligible[np.isin(cluster, rng.permutation(cluster.max() + 1)[:count])]


def draw_test_share(rng: np.random.Generator, unit: Array, share: float) -> Array:
    """A mask of the rows of this share of the units, for the explorer to test on."""
    place = rng.permutation(unit.max(initial=-1) + 1)
    return (place < share * len(place))[unit]


def first_clusters(cluster: Array, rows: int) -> Array:
    """A mask of the first clusters, as many as come nearest to this number of rows."""
    return cluster <= np.abs(np.cumsum(np.bincount(cluster))[:-1] - rows).argmin()
