"""Knots and breaks that are quantiles of a column, and where a row moves them to.

Leaving out or adding one row moves a quantile to one of a few places, so refits that learn the
same knots can share their work.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Quantiles:
    """R's default quantiles (type 7) of the finite values of `x` that lie within `limits`.

    Each method gives a matrix, with a row for each probability.
    """

    x: np.ndarray
    probabilities: Sequence[float] | np.ndarray
    limits: tuple[float, float] = (-np.inf, np.inf)
    distinct: bool = False  # whether a value that repeats counts once

    def values(self) -> np.ndarray:
        """As they are, in one column."""
        n, ordered = self._ordered
        return self._of(n, ordered.take)

    def without(self) -> np.ndarray:
        """With each row left out in turn."""
        (n, ordered), counts = self._ordered, self._inside(self.x)
        if self.distinct:
            counts &= ~pd.Index(self.x).duplicated(keep=False)
        # The j-th value stays if the row left out is above it, and else the next takes its place.
        moved = self._of(n - 1, lambda j: np.where(self.x > ordered[j], ordered[j], ordered[j + 1]))
        return np.where(counts, moved, self.values())

    def adding(self, new: np.ndarray) -> np.ndarray:
        """With each new value added in turn."""
        (n, ordered), counts = self._ordered, self._inside(new)
        if self.distinct:
            counts &= ~np.isin(new, ordered)
        # The j-th value becomes the new one, held between its neighbours.
        moved = self._of(n + 1, lambda j: np.fmin(np.fmax(new, ordered[j - 1]), ordered[j]))
        return np.where(counts, moved, self.values())

    def _inside(self, x: np.ndarray) -> np.ndarray:
        return np.isfinite(x) & (self.limits[0] <= x) & (x <= self.limits[1])

    @cached_property
    def _ordered(self) -> tuple[int, np.ndarray]:
        """The count of the values; and them in order, with NaN for a position beyond either end."""
        inside = self.x[self._inside(self.x)]
        ordered = np.unique(inside) if self.distinct else np.sort(inside)
        return len(ordered), np.append(ordered, [np.nan, np.nan])

    def _of(self, n: int, value_at: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """The quantiles of n values, given a function for the j-th smallest."""
        at = (n - 1) * np.reshape(self.probabilities, (-1, 1))
        below, above = value_at(np.floor(at).astype(int)), value_at(np.ceil(at).astype(int))
        with np.errstate(all="ignore"):
            return below + (at % 1) * (above - below)


class RecordingState(dict[str, Any]):
    """A transform's state that also notes which quantiles it was asked for."""

    def __init__(self) -> None:
        super().__init__()
        self.asked: dict[str, Quantiles] = {}


def learn_quantiles(state: dict[str, Any], key: str, request: Quantiles) -> np.ndarray:
    """The quantiles of the first request that is made with this state."""
    if isinstance(state, RecordingState):
        state.asked[key] = request
    if key not in state:
        state[key] = request.values()[:, 0]
    return state[key]
