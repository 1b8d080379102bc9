"""What the columns of a result stand for, and which of its rows are drawn."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array
from pdconformal.formula import column, numbers

MOST_RECORDS = 5000  # in one layer of a chart


@dataclass(frozen=True, eq=False)
class Roles:
    """What the columns of a result stand for."""

    name: str  # of the response
    response: Hashable | None  # its column, if there is one
    predictors: dict[Hashable, str]  # all that bounds depend on: numeric, date or categorical
    alphas: tuple[float, ...]
    long: bool  # there is an `alpha` column
    titles: dict[Hashable, Hashable] = field(default_factory=dict)  # of renamed columns
    halves: Array | None = None  # which of two fits predicted each row
    #: Gives at most so many training rows, and their responses.
    training: Callable[[int], tuple[pd.DataFrame, Array]] | None = None

    def title(self, name: Hashable) -> str:
        return str(self.titles.get(name, name))


@dataclass(frozen=True, eq=False)
class DrawnRows:
    """The rows to draw. `lower` and `upper` have a row for each alpha, the widest first."""

    rows: pd.DataFrame
    at: Array  # their positions in the frame, shaped like `lower`
    alphas: list[float]
    pred: Array
    y: Array
    lower: Array
    upper: Array
    half: Array
    total: int  # rows that could have been drawn
    n_lacking_x: int  # rows that have an interval, but no place along the axis


def choose_rows(frame: pd.DataFrame, roles: Roles, most: int, x: Hashable | None) -> DrawnRows:
    """At most `most` of the rows that have an interval and a place along the axis."""

    def read(name: Hashable) -> Array:
        return numbers(column(frame, name, "The chart"))

    pred = read("pred")
    y = read(roles.response) if roles.response in frame.columns else np.full(len(frame), np.nan)
    known, lacking = ~np.isnan(pred), np.zeros(len(frame), bool)
    if x is not None:
        lacking = known & column(frame, x, "x=").isna().to_numpy()
        known &= ~lacking
    alphas, levels = sorted(roles.alphas)[:1], [np.flatnonzero(known)]
    if roles.long:
        alphas, levels = _lined_up(sorted(roles.alphas), read("alpha"), known, pred, y)
    total, most = len(levels[0]), min(most, MOST_RECORDS // len(levels))
    at = np.array(levels)
    if total > most:  # at random, so that the share of misses is a fair one
        at = at[:, np.sort(np.random.default_rng(0).choice(total, most, replace=False))]
    half = np.zeros(at.shape[1], int) if roles.halves is None else roles.halves[at[0]]
    rows = pd.DataFrame(frame).iloc[at[0]]
    lower, upper, n_lacking = read("lower")[at], read("upper")[at], lacking.sum() // len(alphas)
    return DrawnRows(rows, at, alphas, pred[at[0]], y[at[0]], lower, upper, half, total, n_lacking)


def _lined_up(
    alphas: list[float], alpha: Array, known: Array, pred: Array, y: Array
) -> tuple[list[float], list[Array]]:
    """Each alpha's positions, lined up row by row. An alpha that has lost rows is left out."""
    positions = {a: np.flatnonzero(known & (alpha == a)) for a in alphas}
    found = {a: at for a, at in positions.items() if len(at)}
    if not found:
        return alphas[:1], [np.zeros(0, int)]

    def matching() -> dict[float, Array]:
        first = pred[next(iter(found.values()))]
        return {a: at for a, at in found.items() if np.array_equal(pred[at], first)}

    if len(matching()) < len(found):  # sorted in place
        found = {a: at[np.lexsort((y[at], pred[at]))] for a, at in found.items()}
    paired = matching()
    return list(paired), list(paired.values())
