"""`clip="auto"`: bounds keep each rule that every training response keeps.

The rules are: never negative, within 0 and 1, and whole. A new response may be the first to break
one, and is then missed. That is paid for by giving the largest score to any row that alone breaks a
rule (`Pool.rule_breakers`). Among n + 1 rows this does not depend on which is new, so a method's
bound holds in full.
"""

from __future__ import annotations

import numpy as np

from pdconformal.core.rows import Array, Rows

RULES = ("never negative", "between 0 and 1", "whole")


def broken_rules(observed: Array) -> Array:
    """A mask with a row for each response, and a column for each of the rules."""
    negative = observed < 0
    return np.column_stack([negative, negative | (observed > 1), observed != np.round(observed)])


class LearnedLimits:
    """From training rows that have their `broken_rules`."""

    def __init__(self, training: Rows) -> None:
        assert training.broken_rules is not None
        self.unit = training.unit
        breakers = [self.unit[broken] for broken in training.broken_rules.T]
        self.kept = np.array([not len(units) for units in breakers])
        # A training row's bounds may not depend on its own response, nor on its cluster's.
        self.only_breaker = [u[0] if len(u) and not np.ptp(u) else -1 for u in breakers]

    @property
    def words(self) -> list[str]:
        kept = [rule for rule, is_kept in zip(RULES, self.kept, strict=True) if is_kept]
        return (kept[1:] if self.kept[1] else kept)[::-1]

    def rules_for(self, ids: Array) -> Array:
        """A mask like `broken_rules`, of those that all the other training rows keep."""
        is_only_breaker = self.unit[ids, None] == self.only_breaker
        return self.kept | (is_only_breaker & (ids[:, None] >= 0))

    def interval(self, lower: Array, upper: Array, ids: Array, bounded: Array) -> Array:
        """The lower and upper bounds within the rules.

        A row that is not `bounded` admits even the largest score, and so any response.
        """
        positive, share, whole = (self.rules_for(ids) & bounded[:, None]).T
        ends = np.where(positive, np.maximum([lower, upper], 0), [lower, upper])
        ends = np.where(share, np.minimum(ends, 1), ends)
        inward = [np.ceil(ends[0] - 1e-9), np.floor(ends[1] + 1e-9)]
        with np.errstate(invalid="ignore"):
            middle = np.ceil(ends.mean(axis=0) - 0.5)  # for an interval that holds no whole number
        ends = np.where(whole, np.where(inward[0] > inward[1], middle, inward), ends)
        return ends + 0.0  # not -0
