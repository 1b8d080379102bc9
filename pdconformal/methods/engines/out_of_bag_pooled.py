"""JaB's fits, pooled instead of combined."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pdconformal.core.bands import Tail
from pdconformal.core.rows import Array, Rows
from pdconformal.methods.engines.calibration import Calibration
from pdconformal.methods.engines.held_out import HeldOut, HeldOutFit
from pdconformal.methods.engines.out_of_bag_mean import MeanOutOfBag
from pdconformal.methods.engines.problem import Problem
from pdconformal.sets.base import Sets, StackedSets
from pdconformal.sets.candidates import PlusSets


class Pooled(MeanOutOfBag):
    """No combining: every pair of a fit and a row that it omits is a candidate."""

    def __init__(self, problem: Problem, fits: Sequence[HeldOutFit]) -> None:
        super().__init__(problem, fits)
        self.all_pairs = HeldOut(problem, fits)
        self.pool, self.width, self.pairs = self.all_pairs.pool, self.all_pairs.width, 0

    def scores(self, tail: Tail) -> Array:
        return self.all_pairs.scores(tail)

    def at(self, new: Rows) -> Sets:
        return self.all_pairs.at(new)

    def own_rows(self) -> Calibration:
        return _PooledOwnRows(self)


class _PooledOwnRows(Calibration):
    def __init__(self, bag: Pooled) -> None:
        self.bag, self.problem, self.pool = bag, bag.problem, bag.pool
        self.width, self.held = len(bag.pool.source), bag.held(slice(0, len(bag.problem)))

    def cost(self, new: Rows) -> tuple[int, int]:
        return 0, self.width * len(new)

    def at(self, new: Rows) -> Sets:
        return StackedSets([(np.array([r]), self._row(new[r : r + 1])) for r in range(len(new))])

    def _row(self, row: Rows) -> Sets:
        pairs, i = self.bag.all_pairs, row.id
        unit = self.problem.units.of_row
        keep = np.flatnonzero(self.bag.omits[pairs.fit_of, i] & (unit[self.pool.source] != unit[i]))
        return PlusSets(
            replace(self.pool, source=self.pool.source[keep]),
            row,
            self.bag.out_of_bag.pred[i],
            self.held.take((slice(None), i)),
            pairs.fit_of[keep],
            lambda tail: pairs.scores(tail)[keep],
        )
