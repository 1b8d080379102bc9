"""Sets of the y that enough candidates accept. They may be unions, or unbounded."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from pdconformal.core.rows import Array
from pdconformal.sets.base import Pieces


class Vote(NamedTuple):
    """Closed intervals with masses. A point passes if the mass that misses it is under `need`.

    `total` counts each candidate once, though a candidate may accept two disjoint intervals.
    """

    left: Array
    right: Array
    mass: Array
    total: float
    need: float


def sweep(votes: Iterable[Vote]) -> Pieces:
    """The points that pass every vote. The outcome changes only at the intervals' ends."""
    votes = list(votes)
    points = np.unique(np.concatenate([[-np.inf, np.inf], *(e for v in votes for e in v[:2])]))
    at, after = np.ones(len(points), bool), points < np.inf
    for left, right, mass, total, need in votes:
        mass = mass * (left <= right)
        opened = np.bincount(np.searchsorted(points, left), mass, len(points)).cumsum()
        closing = np.bincount(np.searchsorted(points, right), mass, len(points))
        against = total - opened + closing.cumsum()  # just after each point
        at &= against - closing < need
        after &= against < need
    at |= after | np.roll(after, 1)  # the set is closed, whatever the rounding of the masses
    lower, upper = points[at & ~np.roll(after, 1)], points[at & ~after]
    return Pieces(np.zeros(len(lower), int), lower, upper)
