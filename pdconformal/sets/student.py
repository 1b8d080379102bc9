"""The classical intervals: the prediction -+ a quantile of t, times its standard error."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import pandas as pd
from scipy import special

from pdconformal.core.rows import Array, Rows
from pdconformal.sets.base import Sets
from pdconformal.sets.pool import Pool
from pdconformal.sets.trace import Trace, p_value_trace


@dataclass(eq=False)
class StudentSets(Sets):
    pool: Pool
    new: Rows
    pred: Array
    error: Array
    freedom: int

    def _t(self, alpha: Fraction) -> float:
        return -special.stdtrit(self.freedom, float(alpha) / len(self.pool.tails))

    def trace(self, alpha: Fraction, labels: pd.Index) -> Trace:
        numbers = {"error": self.error[0], "freedom": self.freedom, "t": self._t(alpha)}
        no_table = pd.DataFrame({"lower": [], "upper": []})
        return p_value_trace(self, alpha, "classical", no_table, None, **numbers)

    def bounds(self, alpha: Fraction) -> tuple[Array, Array]:
        t = self._t(alpha)
        half = {sign: np.full(len(self.pred), np.inf) for sign in (-1, 1)}
        for tail in self.pool.tails:
            np.multiply(t, self.error, out=half[tail.sign], where=np.isfinite(self.error))
        return self.pred - half[-1], self.pred + half[1]

    def p_values(self, low: Array, high: Array) -> Array:
        p = np.ones(len(self.pred))
        for tail in self.pool.tails:
            with np.errstate(divide="ignore", invalid="ignore"):
                t = (low - self.pred if tail.sign > 0 else self.pred - high) / self.error
            p = np.fmin(p, len(self.pool.tails) * special.stdtr(self.freedom, -t))
        return np.where(np.isfinite(self.error), p, 1)
