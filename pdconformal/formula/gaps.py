"""Rows that lack a predictor: the ways to treat them, and the medians that fill their gaps."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from enum import Enum

import numpy as np

from pdconformal.core.rows import Array
from pdconformal.errors import ConformalError, warn

#: The level that an imputed category's gaps get.
GAP_LEVEL = "(missing)"


class Gaps(Enum):
    DROP = "drop"
    DROP_FEW = "drop, if few rows are lost"
    IMPUTE = "impute"
    PASS = "pass them to the model"
    PASS_SOME = "pass those that it takes, and drop other rows if few are lost"

    @property
    def keeps_rows(self) -> bool:
        return self in (Gaps.IMPUTE, Gaps.PASS, Gaps.PASS_SOME)


def describe_gaps(counts: Mapping[Hashable, int], most: int = 6) -> str:
    """The columns with the most gaps, each with its count."""
    worst = sorted(counts, key=lambda label: -counts[label])
    shown = ", ".join(f"{label!r} ({counts[label]:,})" for label in worst[:most])
    return shown + (f" and {len(worst) - most:,} more" if len(worst) > most else "")


def check_rows_lost(lost: int, rows: int, counts: Mapping[Hashable, int]) -> None:
    """By default, warn of dropping over a fifth of the rows, and refuse to drop over half."""
    if lost <= rows / 5:
        return
    message = (
        f"{lost:,} of the {rows:,} rows lack a predictor, and this model cannot take gaps. They "
        f'are in {describe_gaps(counts)}. Use missing="impute" to keep every row, or '
        'missing="drop" to leave those rows out'
    )
    if lost > rows / 2:
        raise ConformalError(f"{message}.")
    warn(f"{message} without this warning.")


def median(x: Array, otherwise: float) -> float:
    known = x[~np.isnan(x)]
    return float(np.median(known)) if len(known) else otherwise


def medians_without(x: Array, otherwise: float) -> Array:
    """The median of the known values, with each row left out in turn."""
    ordered = np.sort(x[~np.isnan(x)])
    n = len(ordered) - 1
    if n < 1:
        return np.where(np.isnan(x), median(x, otherwise), otherwise)
    # The j-th value stays if the row left out is above it, and else the next takes its place.
    low, high = (
        np.where(x > ordered[j], ordered[j], ordered[j + 1]) for j in ((n - 1) // 2, n // 2)
    )
    return np.where(np.isnan(x), np.median(ordered), (low + high) / 2)


def medians_with(x: Array, new: Array, otherwise: float) -> Array:
    """The median of the known values, with each new one added in turn."""
    ordered = np.r_[-np.inf, np.sort(x[~np.isnan(x)]), np.inf]
    n = len(ordered) - 1
    # The j-th value becomes the new one, held between its neighbours.
    low, high = (np.clip(new, *ordered[j : j + 2]) for j in ((n - 1) // 2, n // 2))
    return np.where(np.isnan(new), median(x, otherwise), (low + high) / 2)
