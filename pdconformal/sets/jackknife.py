"""Jackknife+ from a closed form: the candidates are mu_-i(x) -+ R_i.

They are held as distances from the full fit's prediction mu(x). With shift_i = mu_-i(x) - mu(x),
the upper candidate is R_i + shift_i above it, and the lower one is R_i - shift_i below it.
"""

from __future__ import annotations

import numpy as np

from pdconformal.core.bands import Band, Tail
from pdconformal.core.rows import Array, Rows
from pdconformal.models.solver import HeldOutPredictions
from pdconformal.sets.pool import Pool
from pdconformal.sets.pruned import SolvedSets


class JackknifePlusSets(SolvedSets):
    """A residual of NaN marks a row that no fit could score, which stands for (-inf, inf)."""

    def __init__(self, pool: Pool, new: Rows, held_out: HeldOutPredictions) -> None:
        super().__init__(pool, new, held_out, Band.around(held_out.pred))
        self.held_out = held_out

    def candidates(self, tail: Tail, rows: Array, cols: Array) -> Array:
        residuals, shifts = self.held_out.residuals_and_shifts(rows, cols)
        scores = np.fmin(tail.score(residuals), np.inf)
        return scores + shifts if tail.sign > 0 else scores - shifts

    def bands_and_scores(self, tail: Tail, cols: Array) -> tuple[Band, Array]:
        residuals, shifts = self.held_out.residuals_and_shifts(np.zeros(1, int), cols)
        return Band.around(self.pred[0] + shifts[0]), tail.score(np.ravel(residuals))
