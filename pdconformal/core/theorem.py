"""What a method may claim. `fitting/guarantee.py` turns it into the guarantee for one call."""

from __future__ import annotations

from typing import NamedTuple


class Theorem(NamedTuple):
    """For exchangeable rows, a new response is missed with at most this probability."""

    miscoverage: float
    under_shift: bool = False  # whether it also holds with covariate-shift weights
    assumes: tuple[str, ...] = ()  # anything more that it needs, each as a clause
    user_splits: str | None = None  # splits that it needs to be random, and that the user gave
    for_clusters: bool = False  # whether it also holds for a row of a new cluster
    with_learned_limits: bool = False  # whether it also holds under clip="auto"
    weakness: str | None = None  # why the bound is poor for these rows, and the method to use


class NoTheorem(NamedTuple):
    """Nothing is proven, for this reason."""

    reason: str
