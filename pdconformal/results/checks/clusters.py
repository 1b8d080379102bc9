"""The check "clusters": new rows come from new groups, and the groups matter.

A random split of clustered rows is exchangeable, so groups alone are no alarm. The first test is of
the split: more new rows are in groups that training lacked than a random split would give. Only if
it rejects does the second ask whether rows of a group have like errors. The p-value is the larger.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd

from pdconformal.core.binomial import log_choose
from pdconformal.core.rows import Array
from pdconformal.results.checks.evidence import (
    MOST_COMPARED,
    NewEvidence,
    TrainingEvidence,
    Variable,
    as_codes,
    could_be_labels,
    holds_dates,
    is_number,
    shared_codes,
    stream,
    thinned,
)
from pdconformal.results.checks.findings import (
    LEVEL,
    MOST_PERMUTED,
    Finding,
    Remedy,
    permutation_p_value,
)

#: With fewer groups than this, `cluster=` cannot give 90% intervals.
MANY_GROUPS = 10
#: At least this share of the new rows must be in new groups.
LEAST_SHARE = 0.2
_MOST_SCREENED, _MOST_TESTED = 40, 3  # columns
_MOST_DEGREE = 6  # of the smooth curve of the errors against a number


class _Split(NamedTuple):
    """How one column's groups fall between the training rows and the new ones."""

    variable: Variable
    p_value: float
    unseen_share: float
    n_groups: int


def check_clusters(
    training: TrainingEvidence, new: NewEvidence, periods: list[Variable]
) -> Finding | None:
    """`periods` are times that the new rows come after, which is for the time check to judge."""
    variables = [variable for variable in _candidates(training) if variable not in periods]
    tried = (_split(variable, training, new) for variable in variables)
    splits = [split for split in tried if split]
    if not splits:
        return None
    suspects = [split for split in splits if split.p_value * len(splits) <= LEVEL]
    if not suspects:
        p = min(1.0, len(splits) * min(split.p_value for split in splits))
        return Finding(
            "clusters", p, "no more rows come from new groups than a random split explains"
        )
    # Of nested columns, the coarsest that has enough groups is the one to hold out.
    suspects.sort(
        key=lambda s: (
            not _is_label(s.variable, training),
            s.n_groups < MANY_GROUPS,
            -round(s.unseen_share, 1),
            s.n_groups,
        )
    )
    variable, p = _first_that_matters([split.variable for split in suspects], training)
    split = next(split for split in suspects if split.variable == variable)
    p = max(p, split.p_value * len(splits))
    if p > LEVEL:
        words = f"the new rows have new values of {variable}, but no group effect shows"
        return Finding("clusters", p, words)
    few = f", with {MANY_GROUPS} groups or more" if split.n_groups < MANY_GROUPS else ""
    return Finding.alarm(
        "clusters",
        p,
        f"new rows come from groups of {variable} that training lacked, and rows of one group are "
        f"alike. Use {_call(variable)}{few}",
        _remedy(variable),
    )


def advise_on_clusters(training: TrainingEvidence) -> Finding | None:
    """For the frame's own rows, whose guarantee holds only for more rows of the same groups."""
    grouping = []
    for variable in _candidates(training):
        values = training.values(variable, training.sample)
        if variable.name in training.predictors or variable.has_time_name or holds_dates(values):
            continue
        codes = as_codes(values)
        counts = np.bincount(codes[codes >= 0])
        if _has_groups(counts, MANY_GROUPS, training) and (
            _is_label(variable, training) or _is_laid_out_as_groups(codes, counts)
        ):
            grouping.append(variable)
    if not grouping:
        return None
    variable, p = _first_that_matters(grouping, training)
    if p > LEVEL:
        return Finding("clusters", p, f"no effect of the groups of {variable} shows")
    call = _call(variable)
    words = f"rows with the same {variable} are alike: to predict for new groups, use {call}"
    return Finding.advice("clusters", p, words, _remedy(variable))


def _remedy(variable: Variable) -> Remedy:
    name, repair = variable.name, ".reset_index()" if variable.in_index else ""
    if name is None:
        name, repair = "group", '.rename_axis("group").reset_index()'
    # Only some methods can hold out clusters, and none can with shift=.
    return Remedy({"cluster": name, "method": None, "shift": None}, repair, columns=(name,))


def _call(variable: Variable) -> str:
    if variable.name is None:
        return "cluster=, with the index as a column"
    after = " after df.reset_index()" if variable.in_index else ""
    return f"cluster={variable.in_code}{after}"


def _candidates(training: TrainingEvidence) -> list[Variable]:
    """What could label groups. A number in the formula is a measurement, and may be on a grid."""
    found = []
    for variable, values in training.variables.items():
        name = variable.name
        if name in training.by or (name is not None and name == training.cluster):
            continue
        is_measured = training.predictors.get(name, "categorical") != "categorical"
        if (variable.has_label_name or not is_measured) and could_be_labels(values):
            found.append(variable)
    found.sort(key=lambda v: (not v.has_label_name, not _is_label(v, training)))
    return found[:_MOST_SCREENED]


def _is_label(variable: Variable, training: TrainingEvidence) -> bool:
    return variable.has_label_name or not is_number(training.variables[variable])


def _is_laid_out_as_groups(codes: Array, counts: Array) -> bool:
    """Whole numbers label groups if these are of one size, or each is stored in one run."""
    in_runs = np.count_nonzero(np.diff(codes[codes >= 0])) < len(counts)
    return bool(in_runs or np.mean(counts == max(2, np.median(counts))) >= 0.75)


def _has_groups(counts: Array, least: int, training: TrainingEvidence) -> bool:
    """Whether a quarter of the rows repeat a label. A sample shows proportionally fewer."""
    repeats = (counts.sum() - len(counts)) * len(training.units) / len(training.sample)
    return len(counts) >= least and repeats >= counts.sum() / 4


def _split(variable: Variable, training: TrainingEvidence, new: NewEvidence) -> _Split | None:
    values = new.unit_values(variable, training)
    if values is None:
        return None
    ours, theirs = shared_codes(training.values(variable, training.sample), values)
    ours, theirs = ours[ours >= 0], theirs[theirs >= 0]
    counts = np.bincount(ours)
    # A predictor with a few levels is a factor, and a new level has a warning of its own.
    least = MANY_GROUPS if variable.name in training.predictors else 3
    if not (len(theirs) and _has_groups(counts, least, training)):
        return None
    unseen = int((theirs >= len(counts)).sum())
    share, sizes = unseen / len(theirs), np.bincount(np.append(ours, theirs))
    p = unseen_p_value(sizes, len(theirs), unseen) if share >= LEAST_SHARE else 1.0
    return _Split(variable, p, share, len(counts))


def unseen_p_value(sizes: Array, m: int, unseen: int) -> float:
    """A bound on the chance that, of m random rows, `unseen` or more make up whole groups.

    A group of s rows is all new with the hypergeometric chance q. Those events are negatively
    associated, so Chernoff's bound holds as if they were independent (Dubhashi and Ranjan 1998):
    the chance is at most exp(-t unseen) prod (1 - q + q exp(t s)), for any t >= 0.
    """
    s, n_groups = np.unique(sizes[sizes <= m], return_counts=True)
    t = np.geomspace(1e-3, 30, 100)
    log_q = log_choose(m, s) - log_choose(sizes.sum(), s)
    log_bounds = np.logaddexp(np.log(-np.expm1(log_q)), log_q + t[:, None] * s) @ n_groups
    return float(np.exp(min(0, (log_bounds - t * unseen).min())))


def _first_that_matters(
    ranked: list[Variable], training: TrainingEvidence
) -> tuple[Variable, float]:
    """Or else the one that comes nearest. The p-value allows for trying several."""
    tested, p_values = ranked[:_MOST_TESTED], {}
    for variable in tested:
        p = _group_effect_p_value(variable, training, LEVEL / len(tested))
        p_values[variable] = min(1.0, p * len(tested))
        if p_values[variable] <= LEVEL:
            break
    return min(p_values.items(), key=lambda item: item[1])


def _group_effect_p_value(variable: Variable, training: TrainingEvidence, level: float) -> float:
    """A permutation test of the errors' sum of squares between groups.

    Whole numbers may be a measurement, such as an age, with which the errors change smoothly. So
    for them the part of that sum which a smooth curve explains does not count.
    """
    rng, is_label = stream(training.seed, "clusters"), _is_label(variable, training)
    values = training.values(variable, training.units)
    codes = as_codes(values, in_order=not is_label)
    chosen = _rows_of_some_groups(codes, rng)
    rows, codes = training.units[chosen], codes[chosen]
    _, start, size = np.unique(codes, return_index=True, return_counts=True)
    if len(start) < 2:
        return 1.0
    regressors: Array | slice = slice(None)
    if variable.name in training.predictors:  # its own columns would absorb the groups
        X = training.rows.X[rows]
        regressors = (X[np.repeat(start, size)] != X).any(axis=0)
    errors = training.errors(rows, regressors)

    degree = 0 if is_label else min(_MOST_DEGREE, len(size) // 4)
    curves = np.polynomial.legendre.legvander(np.linspace(-1, 1, len(size)), degree)
    smooth = np.linalg.qr(np.sqrt(size)[:, None] * curves)[0]

    def between_groups(orders: Array) -> Array:
        effects = np.add.reduceat(errors.take(orders, axis=1), start, axis=2) / np.sqrt(size)
        return ((effects**2).sum(axis=2) - ((effects @ smooth) ** 2).sum(axis=2)).max(axis=0)

    return permutation_p_value(between_groups, len(rows), level, rng)


def _rows_of_some_groups(codes: Array, rng: np.random.Generator) -> Array:
    """Several rows from each of some random groups, with those of a group together."""
    sizes = np.bincount(codes + 1)[1:]
    groups = rng.permutation(np.flatnonzero(sizes > 1))
    most_each = max(20, MOST_PERMUTED // max(1, len(groups)))
    groups = groups[np.cumsum(np.minimum(sizes[groups], most_each)) <= MOST_PERMUTED]
    rows = rng.permutation(thinned(np.flatnonzero(np.isin(codes, groups)), MOST_COMPARED, rng))
    rows = rows[pd.Series(rows).groupby(codes[rows]).cumcount().to_numpy() < most_each]
    return rows[np.argsort(codes[rows], kind="stable")]
