"""`ResponseScale`: from the model's scale to the response's own units, within its limits."""

from __future__ import annotations

import numpy as np

from pdconformal.core.rows import Array
from pdconformal.errors import ConformalError
from pdconformal.fitting.learned_limits import LearnedLimits, broken_rules
from pdconformal.formula import Response


class ResponseScale:
    """`support` is the model's range, on its own scale; `clip` is the user's, end by end."""

    learned: LearnedLimits | None = None  # under clip="auto"

    def __init__(
        self,
        response: Response,
        y: Array,
        observed: Array,
        support: tuple[float, float],
        clip: tuple[float | None, float | None],
    ) -> None:
        self.response = response
        natural = response.undo(np.array(support, dtype=float))
        self.low, self.high = (
            float(n if c is None else c) for c, n in zip(clip, natural, strict=True)
        )
        if self.low >= self.high:
            raise ConformalError(
                f"clip={clip} leaves nothing of the range {natural[0]:g} to {natural[1]:g} that "
                "this model and formula allow. Give limits in the response's own units."
            )
        self.clipped = bool(self.low > natural[0] or self.high < natural[1])
        self.doubt = None  # why a new response might well lie outside the limits
        excluded = ((observed < self.low) | (observed > self.high)).sum()
        if excluded:
            self.doubt = f"{excluded:,} of the training responses lie outside the clipping limits"
        elif any(limit and (observed == limit).sum() == 1 for limit in clip):
            self.doubt = "a clipping limit is the most extreme response, which a new one can pass"
        ordered = np.sort(y)
        middle = ordered[-1 - len(y) // 10] - ordered[len(y) // 10]
        self.rounding = 1e-12 * float(middle or ordered[-1] - ordered[0])
        # A response that repeats can lie exactly on a bound, and rounding must not push it out.
        self.repeated = self.repeated_observed = np.empty(0)
        if (ordered[1:] == ordered[:-1]).any():
            self.repeated_observed = np.unique(observed)
            self.repeated = response.apply(self.repeated_observed)

    def tolerance(self, y: Array) -> Array:
        return self.rounding + 4e-15 * np.abs(y)

    def interval(
        self, low: Array, high: Array, y: Array, observed: Array, ids: Array
    ) -> tuple[Array, Array]:
        """Both bounds in the response's units. An empty set has NaN for both."""
        lower, upper = (self._bound(end, y, observed) for end in (low, high))
        empty = (low > high + self.rounding) | (low == np.inf) | (high == -np.inf)
        if self.learned:
            # Where the ends have crossed, the set is the point between them, and not empty.
            crossed = empty & np.isfinite(low) & np.isfinite(high)
            lower[crossed] = upper[crossed] = lower[crossed] / 2 + upper[crossed] / 2
            empty &= ~crossed
            bounded = np.isfinite(low) | np.isfinite(high)
            lower, upper = self.learned.interval(lower, upper, ids, bounded)
        np.minimum(lower, upper, out=lower)
        lower[empty] = upper[empty] = np.nan
        return lower, upper

    def excludes(self, observed: Array) -> Array:
        return (observed < self.low) | (observed > self.high) | np.isinf(observed)

    def _bound(self, values: Array, y: Array, observed: Array) -> Array:
        """A bound in the response's units. One within rounding of a known response is that."""
        result = np.array(self.response.undo(values))
        known = [(y, observed)]
        if len(self.repeated):
            nearest = np.searchsorted(self.repeated[:-1] + np.diff(self.repeated) / 2, values)
            known.insert(0, (self.repeated[nearest], self.repeated_observed[nearest]))
        for near, exact in known:
            tied = np.abs(values - near) <= self.tolerance(near)
            result[tied] = exact[tied]
        return np.clip(result, self.low, self.high, out=result)

    def just_above(self, limits: Array) -> Array:
        """The least values on the model's scale that `interval` would put above these limits."""
        inside = (limits >= self.low) & (limits < self.high)
        y = np.fmax(self.response.apply(limits), -np.inf)
        with np.errstate(invalid="ignore"):
            y = np.where(np.isfinite(y), y + 2 * self.tolerance(y), y)
        return np.where(inside, y, np.where(limits < self.low, -np.inf, np.inf))

    def neighbourhood(self, y: Array, observed: Array, ids: Array) -> tuple[Array, Array]:
        """The values on the model's scale that `interval` turns into each response."""
        least = max(self.low, self.response.undo(np.array([-np.inf]))[0])
        y = np.where(np.isnan(y), -1e300, y)  # such as log(0)
        low = np.where(observed <= least, -np.inf, y - self.tolerance(y))
        high = np.where(observed >= self.high, np.inf, y + self.tolerance(y))
        if self.learned:
            rules = self.learned.rules_for(ids)
            low[rules[:, 0] & (observed == 0)] = -np.inf
            high[rules[:, 1] & (observed == 1)] = np.inf
            broken = rules & broken_rules(observed)
            between = broken[:, 2]  # whole bounds hold it if they hold both its neighbours
            low[between] = self.response.apply(np.ceil(observed[between]))
            high[between] = self.response.apply(np.floor(observed[between]))
            outside = broken[:, :2].any(axis=1)  # so it has the largest score
            low[outside], high[outside] = np.inf, -np.inf
        return low, high
