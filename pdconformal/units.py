"""From the model's scale to the response's own units, and within its limits."""

from __future__ import annotations

import numpy as np

from .formula import Response
from .rows import Array


class Units:
    """`support` is the model's range, on its own scale; `clip` is the user's, and replaces it."""

    def __init__(
        self,
        response: Response,
        y: Array,
        observed: Array,
        support: tuple[float, float],
        clip: tuple[float, float] | None,
    ) -> None:
        self.response = response
        self.low, self.high = map(float, clip or response.undo(np.array(support, dtype=float)))
        self.excluded = int(((observed < self.low) | (observed > self.high)).sum())
        ordered = np.sort(y)
        middle = ordered[-1 - len(y) // 10] - ordered[len(y) // 10]
        self.rounding = 1e-11 * float(middle or ordered[-1] - ordered[0])
        # A response that repeats can lie exactly on a bound, and rounding must not push it out.
        self.atoms = self.atoms_observed = np.empty(0)
        if (ordered[1:] == ordered[:-1]).any():
            self.atoms_observed = np.unique(observed)
            self.atoms = response.apply(self.atoms_observed)

    def tolerance(self, y: Array) -> Array:
        return self.rounding + 4e-15 * np.abs(y)

    def bound(self, values: Array, y: Array, observed: Array | None) -> Array:
        """A bound in the response's units. One within rounding of a known response is that."""
        result = np.array(self.response.undo(values))
        known = [] if observed is None else [(y, observed)]
        if len(self.atoms):
            nearest = np.searchsorted(self.atoms[:-1] + np.diff(self.atoms) / 2, values)
            known.insert(0, (self.atoms[nearest], self.atoms_observed[nearest]))
        for near, exact in known:
            tied = np.abs(values - near) <= self.tolerance(near)
            result[tied] = exact[tied]
        return np.clip(result, self.low, self.high, out=result)

    def neighbourhood(self, y: Array, observed: Array) -> tuple[Array, Array]:
        """The values on the model's scale that `bound` turns into each response."""
        least = max(self.low, self.response.undo(np.array([-np.inf]))[0])
        low = np.where(observed <= least, -np.inf, y - self.tolerance(y))
        return low, np.where(observed >= self.high, np.inf, y + self.tolerance(y))
