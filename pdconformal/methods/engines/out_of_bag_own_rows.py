"""JaB on the frame's own rows: row i is set against each other row j by the fits that omit both."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from pdconformal.core.bands import LOWER, UPPER, Band, LabelBand, Tail
from pdconformal.core.rows import Array, Rows, blocks, chunks_of
from pdconformal.methods.engines.calibration import Calibration
from pdconformal.sets.base import Sets
from pdconformal.sets.candidates import MatrixSets, ScoresOfTail
from pdconformal.sets.out_of_bag import CombinedFits, OutOfBagSets

if TYPE_CHECKING:
    from pdconformal.methods.engines.out_of_bag import OutOfBag

#: A row is not pruned if no fit omits it together with more than this share of the others.
MOST_LISTED = 0.03


class OutOfBagOwnRows(Calibration):
    """`omits` and `held` have a row for each training row, and a column for each fit.

    `held` is that fit's band, or zero where it saw the row.
    """

    def __init__(self, bag: OutOfBag) -> None:
        self.problem, self.unbounded, n = bag.problem, bag.unbounded, len(bag.problem)
        self.omits = np.ascontiguousarray(bag.omits.T)
        self.held = bag.held(slice(0, n)).map(lambda values: np.ascontiguousarray(values.T))
        self.out_of_bag, self.combine = bag.out_of_bag, bag.combine_pairs
        self.pool, self.y = replace(bag.pool, own=True), bag.problem.rows.y
        self.width = 4 * n if isinstance(self.held, LabelBand) else 1 + n // 8

    def runs(self, new: Rows) -> list[Array]:
        """Short enough for the progress bar to move, even if little is pruned."""
        return chunks_of(np.arange(len(new)), max(self.width, len(self.problem) // 2))

    def cost(self, new: Rows) -> tuple[int, int]:
        return 0, len(self.problem) * len(new)

    def at(self, new: Rows) -> Sets:
        centre = self.out_of_bag.take(new.id)

        def exactly(rows: Array, j: Array) -> tuple[Band, ScoresOfTail]:
            i = new.id[rows]
            omits_i, omits_j = self.omits[i], self.omits[j]
            at_i = self.held.take(i).map(lambda values: self.combine(values, omits_i, omits_j))
            at_j = self.held.take(j).map(lambda values: self.combine(values, omits_j, omits_i).T)
            return at_i, lambda tail: at_j.score(self.y[j], tail)

        if isinstance(centre, LabelBand):
            everything = exactly(np.arange(len(new)), self.pool.source)
            return MatrixSets(self.pool, new, centre.pred, *everything)
        unscored, is_listed = self._never_together(new.id)

        def furthest(parts: list[Array]) -> Array:
            """How far from each row's out-of-bag band the fits that omit it get."""
            distances = np.abs(parts[0] - parts[1][:, None]) * self.omits[new.id]
            return np.where(is_listed, distances.max(axis=1, initial=0), np.inf)

        distances = Band.combine(furthest, [self.held.take(new.id), centre])
        fits = CombinedFits(centre, exactly, self._score_range, distances, None, unscored)
        return OutOfBagSets(self.pool, new, fits)

    def _score_range(self, tail: Tail, cols: Array) -> tuple[Array, Array]:
        """A row's score under a mean or median of fits is in the range of its scores under each."""
        signs = (-1, 1) if tail.both else (tail.sign,)
        least, most = np.max([self._one_sided_ranges[sign][:, cols] for sign in signs], axis=0)
        return least, most

    @cached_property
    def _one_sided_ranges(self) -> dict[int, Array]:
        ranges = {}
        for tail in (LOWER, UPPER):
            with np.errstate(divide="ignore", invalid="ignore"):
                scores = np.where(self.omits, self.held.score(self.y[:, None], tail), np.nan)
            ends = [end.reduce(scores, axis=1, initial=np.nan) for end in (np.fmin, np.fmax)]
            ranges[tail.sign] = np.array(ends)
        return ranges

    def _never_together(self, rows: Array) -> tuple[sparse.csr_array, Array]:
        """The pairs that no fit omits both of, and which of the rows have few enough to list."""
        padded = np.pad(self.omits, [(0, 0), (0, 64 - self.omits.shape[1] % 64)])
        words, n = np.packbits(padded, axis=1).view(np.uint64), len(self.omits)
        first = np.ascontiguousarray(words[:, 0])  # 64 fits settle nearly every pair
        pairs, is_listed = [], np.empty(len(rows), bool)
        for run in blocks(len(rows), n, cells=2**18):
            i, j = np.divmod(np.flatnonzero(first[rows[run], None] & first == 0), n)
            never = ~(words[rows[run][i]] & words[j]).any(axis=1)
            is_listed[run] = np.bincount(i[never], minlength=len(rows[run])) <= n * MOST_LISTED
            never &= is_listed[run][i]
            pairs.append(np.array([i[never] + run.start, j[never]]))
        i, j = np.hstack(pairs)
        # A row's own cluster is at infinity already.
        unit = self.problem.units.of_row
        others = (unit[rows[i]] != unit[j]).astype(float)
        return sparse.csr_array((others, (i, j)), shape=(len(rows), n)), is_listed
