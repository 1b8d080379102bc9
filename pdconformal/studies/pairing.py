"""Differences from the best candidate, paired by repeat or by test row."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array

#: The measures that rank candidates, of which a study uses the first that it has. Less is better.
CRITERIA = ("quantile_score", "interval_score", "mean_size")


class Differences(NamedTuple):
    mean: Array
    error: Array


def criterion(table: pd.DataFrame) -> str:
    return next(name for name in CRITERIA if name in table)


def differences_from_best(losses: Array, cluster: Array | None = None) -> Differences:
    """`losses` has a row for each candidate, and a column for each repeat or test row.

    What is hard for all the candidates cancels within a column, so these errors are usually
    smaller than those of the separate means. Given each column's `cluster`, they allow for it.
    """
    mean, error = np.full((2, len(losses)), np.nan)
    finite, n = np.isfinite(losses).all(axis=1), losses.shape[1]
    if n and finite.any():
        best = losses[finite][losses[finite].mean(axis=1).argmin()]
        mean = (losses - best).mean(axis=1)
        unit = np.arange(n) if cluster is None else np.unique(cluster, return_inverse=True)[1]
        units = unit.max() + 1
        if units > 1:
            totals = [np.bincount(unit, row - row.mean()) for row in losses[finite] - best]
            error[finite] = np.linalg.norm(totals, axis=1) * np.sqrt(units / (units - 1)) / n
            error[error < 1e-12 * np.abs(mean)] = 0  # a constant difference, but for rounding
    return Differences(mean, error)
