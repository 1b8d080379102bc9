"""The check "unfamiliar": many new rows have a predictor's value that training gives no guide to.

Such a value is beyond the training range, or a level that training lacked, or missing. Exchangeable
rows have a few, or as many missing values as training has. Many more show that the new rows are of
another kind, even when they have no responses to check.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pdconformal.core.binomial import shortfall_p_value
from pdconformal.core.rows import Array
from pdconformal.errors import counted
from pdconformal.formula import column
from pdconformal.formula.columns import Column, ColumnValues, is_missing
from pdconformal.results.checks.clusters import unseen_p_value
from pdconformal.results.checks.evidence import NewEvidence, TrainingEvidence
from pdconformal.results.checks.findings import LEVEL, Finding

#: Up to this share of the new rows can hardly change the coverage.
FEW = 0.05


class _Count(NamedTuple):
    """The new rows that are unfamiliar in one way."""

    rows: int
    p_value: float
    how: str
    # Whether a display counts a few; it has its own notes on levels and missing values.
    noted: bool = False


def check_unfamiliar(training: TrainingEvidence, new: NewEvidence) -> Finding | None:
    counts, units = list[_Count](), new.units(training)
    for name, known in training.reader.design.columns.items():
        # A new group of by= gets infinite bounds, and under cluster= all clusters are new.
        if not (known.is_categorical and name in (*training.by, training.cluster)):
            ours, theirs = (known.read(column(e.frame, name, "checks")) for e in (training, new))
            counts += _counts(known, ours[training.trained[training.units]], theirs[units])
    found = [count for count in counts if count.rows]
    if not found:
        return None
    # Under shift= the predictors are expected to move, and the weights allow for it.
    alarms = [
        count
        for count in found
        if count.rows > FEW * len(units)
        and count.p_value * len(counts) <= LEVEL
        and not training.reader.shift
    ]
    worst = max(alarms or found, key=lambda count: (count.noted, count.rows))
    p = min(1.0, worst.p_value * len(counts))
    unit = "new row" if training.cluster is None else "new cluster"
    words = f"in {worst.rows:,} of {counted(len(units), unit)}, {worst.how}"
    if alarms:
        words += ", which is too many for chance. Train on rows like these"
        return Finding.alarm("unfamiliar", p, words)
    return Finding("unfamiliar", p, f"{words}. Such rows may be covered less", noted=worst.noted)


def _counts(known: Column, ours: ColumnValues, theirs: ColumnValues) -> Iterator[_Count]:
    """Each way in which the new values of a column can be unlike the training values."""
    name, our_missing, their_missing = repr(known.label), is_missing(ours), is_missing(theirs)
    if our_missing.any():  # with none at all, the sets are widened instead
        p = _precedence_p_value(their_missing, len(ours), int(our_missing.sum()))
        how = f"{name} is missing, as in {our_missing.mean():.1%} of the training rows"
        yield _Count(int(their_missing.sum()), p, how)
    ours, theirs = ours[~our_missing], theirs[~their_missing]
    if not (len(ours) and len(theirs)):
        return
    if known.is_categorical:
        unseen = int((~np.isin(theirs.codes, np.unique(ours.codes))).sum())
        sizes = np.bincount(np.append(ours.codes, theirs.codes))
        p = unseen_p_value(sizes[sizes > 0], len(theirs), unseen)
        yield _Count(unseen, p, f"{name} has a level that training lacked")
        return
    for side, beyond in ("below", theirs < ours.min()), ("above", theirs > ours.max()):
        p = _precedence_p_value(beyond, len(ours))
        yield _Count(int(beyond.sum()), p, f"{name} is {side} its training range", noted=True)


def _precedence_p_value(beyond: Array, n: int, but_for: int = 0) -> float:
    """The chance that so many new rows are beyond all n training rows, but for a few of those."""
    if not beyond.any():
        return 1.0
    return shortfall_p_value(int((~beyond).sum()), len(beyond), (n - but_for) / (n + 1), n)
