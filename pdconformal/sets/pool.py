"""The calibration rows among which a new row is ranked.

The `Pool` is all of them. A `Ranking` pairs some new rows with the part of the pool that they are
compared with: their own group under `by=`, and otherwise the whole. A candidate's *mass* is its
weight in that comparison, which is the same for all unless there is `shift=` or `cluster=`.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

import numpy as np
import pandas as pd

from pdconformal.core.bands import Tail
from pdconformal.core.rows import Array, Rows, evenly, members
from pdconformal.core.units import Units
from pdconformal.sets import ranks


@dataclass(frozen=True, eq=False)
class Pool:
    """The calibration rows. Candidate c comes from row `source[c]` of `rows`."""

    rows: Rows
    source: Array
    tails: tuple[Tail, ...]
    delta: float | None = None
    own: bool = False  # the rows to be predicted are training rows, and so in the pool
    fold: Array | None = None  # of each row, if folds are held out; -1 if it takes no part

    @classmethod
    def of_all(cls, rows: Rows, tails: tuple[Tail, ...], own: bool = False) -> Pool:
        return cls(rows, np.arange(len(rows)), tails, own=own)

    def with_tails(self, tails: tuple[Tail, ...], keep_delta: bool = True) -> Pool:
        delta = None
        if self.delta is not None and keep_delta:  # tails share delta as they share alpha
            delta = self.delta * float(tails[0].share / self.tails[0].share)
        return replace(self, tails=tails, delta=delta)

    @cached_property
    def groups(self) -> dict[int | None, Array]:
        """The candidates of each group."""
        if self.rows.group is None:
            return {None: np.arange(len(self.source))}
        return dict(members(self.rows.group[self.source]))

    @cached_property
    def cluster_masses(self) -> Array | None:
        """Each candidate's share of its cluster's rows in its group. None if all are 1."""
        sizes = self._cluster_sizes
        return None if sizes is None or sizes.max() == 1 else 1 / sizes[self.source]

    @cached_property
    def masses(self) -> Array:
        """Each candidate's mass, which is at most 1."""
        if self.cluster_masses is not None:
            return self.cluster_masses
        if self.rows.ratio is None:
            return np.ones(len(self.source))
        return self.rows.ratio[self.source] / (self.rows.ratio.max() or 1)

    @property
    def has_uneven_clusters(self) -> bool:
        """Whether they differ in how many rows they give to a group."""
        return self._cluster_sizes is not None and bool(np.ptp(self._cluster_sizes))

    @cached_property
    def units(self) -> Units:
        return Units.of(self.rows)

    @cached_property
    def _cluster_sizes(self) -> Array | None:
        return self.units.sizes_within(self.rows.group)

    @cached_property
    def rule_breakers(self) -> list[tuple[Array, int | None]]:
        """Under clip="auto", the candidates that get the largest score, as a mask for each rule.

        They are those that break a rule which all the rows outside their own fold keep. Beside each
        mask is the unit of the own rows for which that is so, or None if it is so for any row.
        """
        if self.rows.broken_rules is None:
            return []
        fold = self.rows.unit if self.fold is None else self.fold
        found: list[tuple[Array, int | None]] = []
        for broken in self.rows.broken_rules.T:
            folds = fold[broken & (fold >= 0)]
            if not len(folds):
                continue
            first, last = folds.min(), folds.max()
            if first == last:
                found.append((broken[self.source], None))
            elif self.own and ((folds == first) | (folds == last)).all():
                # An own row's rank may not depend on whether it breaks the rule itself.
                for own, other in ((first, last), (last, first)):
                    found.append(((broken & (fold == other))[self.source], own))
        return found

    def mass_at_infinity(self, cols: Array, new_ids: Array) -> Array:
        """For each row to predict, that of the `rule_breakers` among these candidates."""
        applies = np.ones((len(self.rule_breakers), len(new_ids)), bool)
        for row, (breaks, own_unit) in zip(applies, self.rule_breakers, strict=True):
            if self.own:
                unit = self.rows.unit[new_ids]
                row &= ~np.isin(unit, self.rows.unit[self.source[breaks]])
                row &= own_unit is None or unit == own_unit
        # A candidate counts once, however many rules it breaks.
        masks = np.array([breaks[cols] for breaks, _ in self.rule_breakers])
        some = masks.any(axis=0)
        return (applies.T @ masks[:, some]) @ self.masses[cols[some]]

    def size(self, cols: Array) -> int:
        """How many rows, or clusters, a new row is ranked among by these candidates."""
        masses = self.cluster_masses
        return (len(cols) if masses is None else round(masses[cols].sum())) - self.own

    def smallest_group(self, alpha: float) -> int:
        """The size of the smallest group that can miss. One too small for alpha never does."""
        sizes = [self.size(cols) for cols in self.groups.values()]
        enough = ranks.rows_needed(ranks.exact(alpha))
        return min((size for size in sizes if size >= enough), default=max(sizes, default=0))


@dataclass(frozen=True, eq=False)
class Ranking:
    """Some new rows, and the candidates among which they are ranked."""

    group: int | None
    rows: Array  # positions among the rows being predicted
    cols: Array  # positions among the pool's candidates
    mass: Array | None  # of each candidate; None if all count alike
    new_mass: Array  # of each new row, which sits at infinity
    #: For training rows, each one's place in `cols`. Its whole unit is then that infinity.
    own: Array | None = None
    unit: Array | None = None  # of each candidate, if there are such rows; numbered from 0
    own_unit: Array | None = None  # of each row
    delta: float | None = None
    raised: Array | None = None  # for each row: the mass that is taken to have the largest score

    def __getitem__(self, which: Array | slice) -> Ranking:
        by_row = ("rows", "new_mass", "own", "own_unit", "raised")
        held = [name for name in by_row if getattr(self, name) is not None]
        return replace(self, **{name: getattr(self, name)[which] for name in held})

    def mass_needed(self, alpha: Fraction) -> Array:
        """The mass that must lie at or below Q+. With equal masses it is the rank k."""
        raised = 0 if self.raised is None else self.raised
        if self.mass is None:
            return np.full(len(self.rows), float(ranks.rank(alpha, self.n, self.delta))) + raised
        # The allowance lets equal weights give the unweighted rank despite rounding.
        need = float(1 - alpha) * (1 - 1e-12) * self.total
        return np.where(need > 0, need + raised, np.inf)

    def p_value(self, against: Array) -> Array:
        """The p-value of a response that candidates of this mass leave out."""
        if self.raised is not None:
            against = np.maximum(against - self.raised, 0)
        if self.mass is None:
            return ranks.p_value(self.n - against, self.n, self.delta)
        return np.round(1 - against / np.where(self.total > 0, self.total, 1), 13)

    def without_own(self, candidates: Array) -> Array:
        """Put each row's own candidates at infinity, in a matrix of rows by candidates."""
        if self.own_unit is not None:
            candidates[self.own_unit[:, None] == self.unit] = np.inf
        return candidates

    def thinned(self, most: int) -> Ranking:
        """With evenly spaced candidates, and the rows' own, if there are more than `most`."""
        if len(self.cols) <= most:
            return self
        kept = evenly(len(self.cols), most)
        return self.among(kept if self.own is None else np.union1d(kept, self.own))

    def among(self, places: Array) -> Ranking:
        """With only some of the candidates. A row whose own is not among them gets the place -1."""
        mass, unit = (None if v is None else v[places] for v in (self.mass, self.unit))
        own = None if self.own is None else pd.Index(places).get_indexer(self.own)
        return replace(self, cols=self.cols[places], mass=mass, own=own, unit=unit)

    @property
    def n(self) -> int:
        return len(self.cols) - (self.own is not None)

    @property
    def masses(self) -> Array:
        return np.ones(len(self.cols)) if self.mass is None else self.mass

    @property
    def total(self) -> Array:
        """The mass of the candidates and the new row together."""
        held = len(self.cols) if self.mass is None else self.mass.sum()
        return held + self.new_mass * (self.own is None)

    @property
    def others(self) -> Array:
        """For one row: the places of the candidates, less its own."""
        return np.flatnonzero(self.without_own(np.zeros((1, len(self.cols))))[0] == 0)

    def weigh(self, chosen: Array) -> Array:
        """The mass of the candidates chosen by each row of a mask."""
        return chosen.sum(axis=-1) if self.mass is None else chosen @ self.mass

    def weigh_others(self, chosen: Array) -> Array:
        """For each row, the mass of the candidates in one mask, less its own among them."""
        if self.unit is None or self.own_unit is None:
            return self.weigh(chosen)
        by_unit = np.bincount(self.unit, chosen * self.masses, self.own_unit.max() + 1)
        return self.weigh(chosen) - by_unit[self.own_unit]
