"""The check "time": new rows are later than the training rows, and the errors depend on time.

A random split of a series is exchangeable, so dependence alone is no alarm. The first test is of
the split: more new rows come after the training rows than a random split would give. Only if it
rejects, or if every new row is later, does the second ask whether the errors drift or persist. The
p-value is the larger.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd

from pdconformal.core.binomial import shortfall_p_value
from pdconformal.core.rows import Array
from pdconformal.data.option_columns import is_dated
from pdconformal.results.checks.evidence import (
    NewEvidence,
    TrainingEvidence,
    Variable,
    as_times,
    could_be_times,
    is_number,
    shared_times,
    stream,
)
from pdconformal.results.checks.findings import (
    LEVEL,
    MOST_PERMUTED,
    Finding,
    Remedy,
    permutation_p_value,
)

#: At least this share of the new rows must be later. A grid that overshoots a little has fewer.
LEAST_SHARE = 0.5
#: For advice, a number must have this many values to be taken as the time of a series.
MANY_TIMES = 20
_MOST_SCREENED = 10  # columns
_RUN = 25  # consecutive rows, when there are too many to test


class TimeOrder(NamedTuple):
    """Where the new rows stand in one kind of time."""

    variable: Variable
    p_value: float
    all_later: bool


def time_orders(training: TrainingEvidence, new: NewEvidence) -> list[TimeOrder]:
    """One for each time that both frames have. The p-values allow for trying them all."""
    orders = (_order(variable, training, new) for variable in _candidates(training))
    found = [order for order in orders if order]
    return [order._replace(p_value=min(1.0, order.p_value * len(found))) for order in found]


def check_time(training: TrainingEvidence, orders: list[TimeOrder]) -> Finding | None:
    if not orders:
        return None
    later = [order for order in orders if order.p_value <= LEVEL]
    later = later or [order for order in orders if order.all_later]
    if not later:
        words = "the new rows are no later than a random split explains"
        return Finding("time", min(order.p_value for order in orders), words)
    variable, p_later, _ = later[0]
    p_errors = _dependence_p_value(variable, training)
    p, clause = max(p_later, p_errors), f"the new rows are later, by {variable}"
    if p_errors > LEVEL:
        return Finding("time", p, f"{clause}, but no dependence of the errors on time shows")
    words = f"{clause}, and the errors depend on time. Use {_call(variable, training)}"
    return Finding.alarm("time", p, words, _remedy(variable))


def advise_on_time(training: TrainingEvidence) -> Finding | None:
    """For the frame's own rows, whose guarantee holds only for more rows of the same period."""
    for variable in _candidates(training):
        values = training.values(variable, training.sample)
        if not is_number(values) or len(np.unique(as_times(values))) >= MANY_TIMES:
            p = _dependence_p_value(variable, training)
            if p > LEVEL:
                words = f"no dependence of the errors on time, by {variable}, shows"
                return Finding("time", p, words)
            call = _call(variable, training)
            words = f"the errors depend on time, by {variable}: to predict later rows, use {call}"
            return Finding.advice("time", p, words, _remedy(variable))
    return None


def _remedy(variable: Variable) -> Remedy:
    columns = () if variable.in_index else (variable.name,)
    return Remedy(time=columns, columns=columns)


def _call(variable: Variable, training: TrainingEvidence) -> str:
    times = as_times(training.values(variable, training.sample))
    series = ", series=..." if len(pd.unique(times)) < 0.9 * len(times) else ""
    time = f", time={'...' if variable.name is None else variable.in_code}"
    if variable.in_index and is_dated(training.frame.index):
        time = ""
    return f"df.conformal.forecast(...{time}{series})"


def _candidates(training: TrainingEvidence) -> list[Variable]:
    """Dates come before numbers. The order of the rows is never time."""
    columns = training.variables
    found = [variable for variable, values in columns.items() if could_be_times(variable, values)]
    return sorted(found, key=lambda variable: is_number(columns[variable]))[:_MOST_SCREENED]


def _order(variable: Variable, training: TrainingEvidence, new: NewEvidence) -> TimeOrder | None:
    """A precedence test. In a random split, the number of new rows that come no later than the
    k-th of n training rows is beta-binomial, as a conformal bound's coverage is.
    """
    values, known = new.unit_values(variable, training), training.values(variable, training.sample)
    if values is None or is_number(values) != is_number(known):
        return None
    ours, theirs = (times[~np.isnan(times)] for times in shared_times(known, values))
    n, m = len(ours), len(theirs)
    if not (n and m):
        return None
    ours.sort()
    # A few stray dates must not hide a later period. But a grid may well fix a predictor near its
    # largest value, so there only the last training row counts.
    ranks = {n} if variable.name in training.predictors else {n, n - n // 20}
    p = 1.0
    for k in ranks:
        later = int((theirs > ours[k - 1]).sum())
        if later >= LEAST_SHARE * m:
            p = min(p, len(ranks) * shortfall_p_value(m - later, m, k / (n + 1), n))
    return TimeOrder(variable, p, bool(theirs.min() > ours[-1]))


def _dependence_p_value(variable: Variable, training: TrainingEvidence) -> float:
    """A permutation test of the errors' autocorrelation at lag 1, and of their cumulative sum."""
    rng = stream(training.seed, "time")
    times = as_times(training.values(variable, training.units))
    # Rows of one time go in a random order, since the frame may be sorted by anything.
    order = rng.permutation(np.flatnonzero(~np.isnan(times)))
    order = order[np.argsort(times[order])]
    if len(order) > MOST_PERMUTED:
        starts = np.linspace(0, len(order) - _RUN, MOST_PERMUTED // _RUN).astype(int)
        order = order[(starts[:, None] + np.arange(_RUN)).ravel()]
    if len(order) < 3 or times[order[0]] == times[order[-1]]:
        return 1.0
    errors = training.errors(training.units[order])

    def persistence_or_drift(orders: Array) -> Array:
        series = errors.take(orders, axis=1)
        persistence = np.einsum("kbt,kbt->kb", series[..., 1:], series[..., :-1])
        drift = np.abs(series.cumsum(axis=2)).max(axis=2)
        return np.maximum(persistence, 1.7 * drift).max(axis=0)  # which gives them like tails

    return permutation_p_value(persistence_or_drift, len(order), LEVEL, rng)
