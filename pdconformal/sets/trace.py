"""The working behind one row's set, as plain records for `explain` to put into words."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd

from pdconformal.core.bands import Tail
from pdconformal.core.rows import Array, Rows
from pdconformal.sets.pool import Pool, Ranking


@dataclass(frozen=True, eq=False)
class BoundTrace:
    """One bound as an order statistic. Each candidate is start + sign * score * spread."""

    sign: int
    alpha: Fraction
    start: Array
    scores: Array
    spread: Array | None
    values: Array  # what is ranked: the scores, or the candidates times the sign
    order: Array
    k: int  # above the number of values, the bound is infinite
    bound: float

    @property
    def name(self) -> str:
        return "upper" if self.sign > 0 else "lower"

    @property
    def chosen(self) -> int | None:
        return int(self.order[self.k - 1]) if self.k <= len(self.order) else None


@dataclass(frozen=True, eq=False)
class RankTrace:
    """Bounds that are order statistics: of one list of scores, or of candidate ends."""

    labels: pd.Index
    y: Array
    fitted: Array | None  # each row's held-out prediction
    weights: Array | None  # as shares of the total, the new row's included
    ends: list[BoundTrace]
    ranks_scores: bool
    symmetric: bool  # both ends use the same scores
    delta: float | None

    @property
    def hull(self) -> tuple[float, float]:
        bounds = {end.sign: end.bound for end in self.ends}
        return bounds.get(-1, -np.inf), bounds.get(1, np.inf)


@dataclass(frozen=True, eq=False)
class PValueTrace:
    """A set of the responses whose p-value exceeds alpha."""

    kind: str  # exact, grid, vote or classical
    n: int
    weighted: bool
    doubled: bool  # the p-value is twice the smaller of two one-sided ones
    curve: pd.DataFrame  # `p` holds from each `y` to the next
    tried: pd.DataFrame
    table: pd.DataFrame  # with `lower` and `upper`
    lower: Array  # of each piece
    upper: Array
    numbers: dict[str, float]

    @property
    def hull(self) -> tuple[float, float]:
        return self.lower.min(initial=np.inf), self.upper.max(initial=-np.inf)


Trace = RankTrace | PValueTrace


class _HasPValues(Protocol):
    pool: Pool
    new: Rows
    pred: Array

    def pieces(self, alpha: Fraction) -> tuple[Array, Array, Array]: ...

    def p_values(self, low: Array, high: Array) -> Array: ...


def p_value_trace(
    sets: _HasPValues,
    alpha: Fraction,
    kind: str,
    table: pd.DataFrame,
    ranking: Ranking | None,
    **numbers: float,
) -> PValueTrace:
    """Ask one row's sets for the p-value of each response in a range around the set."""
    _, lower, upper = sets.pieces(alpha)
    lower, upper = lower[lower <= upper], upper[lower <= upper]
    n, weighted = (ranking.n, ranking.mass is not None) if ranking else (0, False)
    seen = np.concatenate([lower, upper, sets.pred, sets.new.y])
    if np.isinf(seen).any() or not len(lower):
        seen = np.append(seen, sets.pool.rows.y)
    low, high = seen[np.isfinite(seen)].min(), seen[np.isfinite(seen)].max()
    room = 0.4 * (high - low) or 1.0
    # Each p-value costs a pass over the candidates.
    cuts = np.linspace(low - room, high + room, int(np.clip(1e7 // max(n, 1), 25, 160)))
    changes = [lower, upper, *([table["lower"], table["upper"]] if len(table) <= 150 else [])]
    cuts = np.unique(np.concatenate([cuts, *changes]))
    cuts = cuts[(cuts >= low - room) & (cuts <= high + room)]
    trials = np.linspace(low - room / 2, high + room / 2, 7)
    trials = trials.round(1 - int(np.floor(np.log10(room))))

    def p(values: Array) -> Array:
        return np.array([sets.p_values(one, one)[0] for one in values[:, None]])

    doubled = sets.pool.tails[0].share < 1
    tried = pd.DataFrame({"y": trials, "p": p(trials)})
    curve = pd.DataFrame({"y": cuts, "p": p(np.append(cuts[:-1] + np.diff(cuts) / 2, cuts[-1]))})
    return PValueTrace(kind, n, weighted, doubled, curve, tried, table, lower, upper, numbers)


class Accepted(NamedTuple):
    """Closed intervals of y in which candidates' scores are at least the new row's."""

    tail: Tail
    left: Array
    right: Array
    place: Array  # of each one's candidate in the ranking, in rising order; it may have several


def accepted_ranges(
    pool: Pool, ranking: Ranking, ranges: Sequence[Accepted], labels: pd.Index
) -> pd.DataFrame:
    """The same as a table, by calibration row."""
    parts = []
    for tail, left, right, place in ranges:
        keep = np.isin(place, ranking.others)
        source = pool.source[ranking.cols[place[keep]]]
        part = pd.DataFrame({"y": pool.rows.y[source]}, index=labels[pool.rows.id[source]])
        if len(ranges) > 1:
            part["side"] = "upper" if tail.sign > 0 else "lower"
        if ranking.mass is not None:
            part["weight"] = ranking.mass[place[keep]] / (ranking.total[0] or 1)
        # NaN is 0 times infinity, where every response ties.
        part["lower"], part["upper"] = np.fmax(left[keep], -np.inf), np.fmin(right[keep], np.inf)
        parts.append(part)
    return pd.concat(parts)
