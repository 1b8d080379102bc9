"""The training sets of a method's fits: folds and resamples, drawn at random or given."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from pdconformal.core.rows import Array, Rows


class Samples(Protocol):
    """The training sets of a method's fits."""

    def __len__(self) -> int: ...

    def __getitem__(self, number: int) -> tuple[Array, Array]:
        """The positions of the rows to fit, and of those held out."""

    def counts(self, number: int) -> Array:
        """How many times the sample has each row."""


@dataclass(frozen=True, eq=False)
class Folds:
    """Each sample holds out the folds in one entry of `held_out`, and has its rows in `order`."""

    fold: Array
    held_out: Sequence[tuple[int, ...]]
    order: Array | None

    def __len__(self) -> int:
        return len(self.held_out)

    def __getitem__(self, number: int) -> tuple[Array, Array]:
        out = ~self.counts(number)
        # The fit to all rows only gives `pred`, so it sees them as the user's own fit would.
        if self.order is None or not self.held_out[number]:
            return np.flatnonzero(~out), np.flatnonzero(out)
        return self.order[~out[self.order]], np.flatnonzero(out)

    def counts(self, number: int) -> Array:
        kept = np.ones(len(self.fold), bool)
        for fold in self.held_out[number]:
            kept &= self.fold != fold
        return kept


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

    def __getitem__(self, number: int) -> tuple[Array, Array]:
        if self.cluster is None:
            drawn = self._units(number)
            return drawn, omitted_rows(drawn, self.n)
        counts = self.counts(number)
        rows = np.repeat(np.arange(len(counts)), counts)
        shuffled = np.random.default_rng(self.seeds[number]).permutation(rows)
        return shuffled, np.flatnonzero(counts == 0)

    def counts(self, number: int) -> Array:
        counts = np.bincount(self._units(number), minlength=self.n)
        return counts if self.cluster is None else counts[self.cluster]

    def _units(self, number: int) -> Array:
        return np.random.default_rng(self.seeds[number]).integers(self.n, size=self.n)


@dataclass(frozen=True, eq=False)
class ListedResamples:
    """Resamples that are given in full."""

    n: int
    drawn: Sequence[Array]

    def __len__(self) -> int:
        return len(self.drawn)

    def __getitem__(self, number: int) -> tuple[Array, Array]:
        return self.drawn[number], omitted_rows(self.drawn[number], self.n)

    def counts(self, number: int) -> Array:
        return np.bincount(self.drawn[number], minlength=self.n)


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
