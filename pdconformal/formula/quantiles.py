"""Knots and breaks that are quantiles of a column, and which rows move them in the same way.

Leaving out or adding one row moves a quantile to one of a few places, so refits that learn the
same knots can share their work.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Quantiles:
    """A request for quantiles of the finite values of `x` that lie within `limits`."""

    x: np.ndarray
    probabilities: np.ndarray
    limits: tuple[float, float]
    distinct: bool  # whether a value that repeats counts once

    def values(self) -> np.ndarray:
        """R's default quantiles (type 7)."""
        ordered = self._ordered()
        if not len(ordered):
            return np.full(len(self.probabilities), np.nan)
        at = (len(ordered) - 1) * self.probabilities
        below, above = ordered[np.floor(at).astype(int)], ordered[np.ceil(at).astype(int)]
        return below + (at % 1) * (above - below)

    def without(self) -> list[np.ndarray]:
        """Keys that agree for two rows only if leaving out either gives the same quantiles."""
        counts, ordered = self._inside(self.x), self._ordered()
        if self.distinct:
            counts &= ~pd.Index(self.x).duplicated(keep=False)
        j = self._positions(len(ordered) - 1)
        # The j-th value stays if the row left out is above it, and else the next takes its place.
        steps = ordered[j][ordered[j] < ordered[j + 1]]
        return [counts, np.searchsorted(steps, self.x) * counts]

    def adding(self, new: np.ndarray) -> list[np.ndarray]:
        """Keys that agree for two new values only if adding either gives the same quantiles."""
        counts, ordered = self._inside(new), np.r_[-np.inf, self._ordered(), np.inf]
        if self.distinct:
            counts &= ~np.isin(new, ordered)
        # The j-th value becomes the new one, held between its neighbours.
        moved = [np.clip(new, *ordered[j : j + 2]) for j in self._positions(len(ordered) - 1)]
        return [counts, *(np.where(counts, values, 0) for values in moved)]

    def _inside(self, x: np.ndarray) -> np.ndarray:
        return np.isfinite(x) & (self.limits[0] <= x) & (x <= self.limits[1])

    def _ordered(self) -> np.ndarray:
        inside = self.x[self._inside(self.x)]
        return np.unique(inside) if self.distinct else np.sort(inside)

    def _positions(self, n: int) -> np.ndarray:
        """The order statistics that the quantiles of n values are made of."""
        at = (n - 1) * self.probabilities
        return np.unique(np.r_[np.floor(at), np.ceil(at)]).astype(int) if n > 0 else np.arange(0)


class RecordingState(dict[str, Any]):
    """A transform's state that also notes which quantiles it was asked for."""

    def __init__(self) -> None:
        super().__init__()
        self.asked: dict[str, Quantiles] = {}


def learn_quantiles(
    state: dict[str, Any],
    key: str,
    x: np.ndarray,
    probabilities: Sequence[float] | np.ndarray,
    limits: tuple[float, float] = (-np.inf, np.inf),
    distinct: bool = False,
) -> np.ndarray:
    """Quantiles of the first `x` seen with this state."""
    request = Quantiles(x, np.asarray(probabilities, dtype=float), limits, distinct)
    if isinstance(state, RecordingState):
        state.asked[key] = request
    if key not in state:
        state[key] = request.values()
    return state[key]
