"""Label sets: each label is ranked among the calibration scores, as one response would be.

    p(y) = (1 + #{i: S_i >= the score of (x, y) under the fits without i}) / (n + 1)
    set  = {y: p(y) > alpha}

`Sets.of_label` puts that score s as the band -s. Candidate i is then S_i - s, and p(y) is the
p-value of 0. So groups, clusters, weights and own rows are ranked as they are for intervals.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array, Rows, members
from pdconformal.sets.base import Sets
from pdconformal.sets.pool import Pool
from pdconformal.sets.ranked import RankedSets


class RankedLabel(NamedTuple):
    """One label, for some of the rows being predicted."""

    label: int
    rows: Array | slice
    sets: RankedSets

    def p_values(self) -> Array:
        zero = np.zeros(len(self.sets.new))
        return self.sets.p_values(zero, zero)

    def is_forced(self, alpha: Fraction) -> Array:
        """Whose sets would hold the label at any score, as an infinite bound holds any number."""
        worst = np.full(len(self.sets.new), np.inf)
        return self.sets.p_values(worst, worst) > float(alpha)


def class_groups(group: Array | None, label: Array, n_labels: int) -> Array:
    """A group for each label, within each of the user's groups."""
    return label.astype(np.intp) + (0 if group is None else group * n_labels)


def among_all_rows(sets: Sets, pool: Pool, new: Rows, n_labels: int) -> Iterator[RankedLabel]:
    """Rank each label among all the rows, and last of all any other label."""
    for label in range(n_labels + 1):
        yield RankedLabel(label, slice(None), sets.of_label(label, slice(None), pool, new))


def within_classes(sets: Sets, pool: Pool, new: Rows, n_labels: int) -> Iterator[RankedLabel]:
    """Rank each label among the rows that have it. The pool's groups are `class_groups`."""
    others = replace(pool, own=False) if pool.own else pool
    for label in range(n_labels):
        asked = replace(new, group=class_groups(new.group, np.full(len(new), label), n_labels))
        inside = np.zeros(len(new), bool)
        if pool.own:
            asked = replace(asked, id=_own_candidates(pool, asked))
            inside = asked.id >= 0
        for mask, among in ((inside, pool), (~inside, others)):
            rows = np.flatnonzero(mask)
            if len(rows):
                yield RankedLabel(label, rows, sets.of_label(label, rows, among, asked[rows]))


def rows_for_a_class(alpha: float) -> int:
    """With this many, a class is ranked alone. It is the least at which a set can omit it."""
    return math.ceil(1 / alpha - 1e-9)


def ranked_together(label: int, counts: Array, enough: int) -> Array:
    """A mask of the classes among whose rows a label is ranked. `counts` are without the new row.

    A class with enough rows stands alone, and the others join the commonest. The new row is counted
    under the label in question, so the rule is the same whichever of n + 1 rows is new.
    """
    is_label = np.arange(len(counts)) == label
    counts = counts + is_label
    joined = counts < enough
    joined[counts.argmax()] = True
    return joined if joined[label] else is_label


def within_large_classes(
    sets: Sets, pool: Pool, new: Rows, n_labels: int, enough: int
) -> Iterator[RankedLabel]:
    """Rank each label, and last of all any other, among the classes `ranked_together` with it."""
    y, every = pool.rows.y.astype(np.intp), np.arange(n_labels + 1)
    counts = np.bincount(y[pool.source], minlength=n_labels + 1)
    own_labels = [*members(y[new.id])] if pool.own else [(-1, np.arange(len(new)))]
    for label in range(n_labels + 1):
        alike: dict[tuple[bytes, bool], list[Array]] = {}
        for own, rows in own_labels:
            together = ranked_together(label, counts - (every == own), enough)
            alike.setdefault((together.tobytes(), pool.own and together[own]), []).append(rows)
        for (classes, is_inside), parts in alike.items():
            group, rows = np.frombuffer(classes, bool)[y].astype(np.intp), np.concatenate(parts)
            among = replace(pool, rows=replace(pool.rows, group=group), own=is_inside)
            asked = replace(new[rows], group=np.ones(len(rows), np.intp))
            yield RankedLabel(label, rows, sets.of_label(label, rows, among, asked))


def _own_candidates(pool: Pool, asked: Rows) -> Array:
    """For each training row, a row of its own unit in the group where it is ranked, or -1."""
    rows, source, unit = pool.rows, pool.source, pool.rows.unit
    cells = np.asarray(rows.group)[source] * len(rows) + unit[source]
    cells, first = np.unique(cells, return_index=True)
    found = pd.Index(cells).get_indexer(np.asarray(asked.group) * len(rows) + unit[asked.id])
    return np.append(source[first], -1)[found]
