"""The check "duplicates": whole rows repeat more than ties in discrete data explain.

Independent draws of discrete data tie too, so repeats alone are no alarm. Copies show in two ways:

- The number of times that each distinct row occurs is mostly a multiple of 2, 3, 5 or 7.
- A varied response repeats almost whenever the other columns do.

The second is also what independent draws from a short list of items look like. Copies do harm only
if a held-out row has one in the fit more often than a new row does, so the new rows can settle it.

New rows may be copies too, as when the training rows come back under another index.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from pdconformal.core.binomial import log_choose, shortfall_p_value
from pdconformal.core.rows import Array
from pdconformal.results.checks.evidence import (
    MOST_COMPARED,
    NewEvidence,
    TrainingEvidence,
    Variable,
    as_codes,
    holds_dates,
    shared_codes,
    stream,
)
from pdconformal.results.checks.findings import LEVEL, Finding, Remedy, permutation_p_value

#: Fewer repeats than this share of the rows can hardly change the coverage.
LEAST_SHARE = 0.05
_FACTORS = (2, 3, 5, 7)
_MOST_PAIRS = 100


class _Keys(NamedTuple):
    """Hashes of some rows, among which are all the copies of each."""

    predictors: Array
    others: Array  # of all but the response
    response: Array
    identifiers: list[Variable]  # left out, as they may have been added after the copies were

    @property
    def whole(self) -> Array:
        return pd.util.hash_array(self.others) + self.response


def check_duplicates(training: TrainingEvidence) -> Finding:
    if training.cluster is not None:
        return Finding("duplicates", 1.0, "copies of a row share its cluster, so they do no harm")
    keys = _keys(training)
    share = 0 if keys is None else _repeated_share(keys.whole)
    if keys is None or share < LEAST_SHARE:
        return Finding("duplicates", 1.0, "few rows or none repeat another")
    counts = np.unique(keys.whole, return_counts=True)[1]
    rng = stream(training.seed, "duplicates")
    p_multiples = 2 * _multiples_p_value(counts)
    p = min(1.0, p_multiples, 2 * _copied_response_p_value(keys, rng))
    if p > LEVEL:
        return Finding("duplicates", p, "rows repeat, but ties in discrete data can explain it")
    repair, apart = ".drop_duplicates()", ""
    columns = [v.name for v in keys.identifiers if not v.in_index]
    if columns:
        repair = f".drop_duplicates(df.columns.drop({columns!r}))"
        apart = f" in all but {', '.join(map(repr, columns))}"
    call, remedy = f"df{repair}", Remedy(repair=repair)
    words = f"about {share:.0%} of the training rows repeat another{apart}"
    if p_multiples > LEVEL and not _stops_short(counts):
        words += f", as draws with replacement do. For rows that are not such draws, use {call}"
        return Finding.advice("duplicates", p, words, remedy)
    words += f", more than ties explain, so a held-out row can have a copy in the fit. Use {call}"
    return Finding.alarm("duplicates", p, words, remedy)


def _stops_short(counts: Array) -> bool:
    """Whether many rows come k times and hardly any more often, unlike independent draws.

    If f_k rows are expected k times, Cauchy-Schwarz gives f_(k+1) >= k f_k^2 / ((k + 1) f_(k-1)).
    """
    f = np.bincount(counts)
    k = np.arange(2, len(f))
    expected = k / (k + 1) * f[k] ** 2 / np.maximum(np.maximum(f[k - 1], f[k]), 1)
    more_often = len(counts) - np.cumsum(f)[k]
    return bool(((expected >= k + 1) & (more_often < expected / 10)).any())


def given_new_rows(finding: Finding, training: TrainingEvidence, new: NewEvidence) -> Finding:
    """The finding on copies among the training rows, in the light of how often new rows are."""
    if finding.passed or not len(new):
        return finding
    keys, m = _keys(training), len(new)
    if keys is None:
        return finding
    rows, key = _shared_values(training, new)
    copies = int(np.isin(key[rows < m], key[rows >= m]).sum())
    have_a_copy = float(pd.Series(keys.whole).duplicated(keep=False).mean())
    p = shortfall_p_value(copies, m, have_a_copy, len(keys.whole) // 2)  # they come in pairs
    if (p <= LEVEL or not copies) and not finding.withdraws:
        words = f"{copies / m:.0%} of the new rows repeat a training row, but {finding.words}"
        return Finding.alarm("duplicates", max(p, finding.p_value), words, finding.remedy)
    if p > LEVEL and copies and new.has_response:
        return Finding("duplicates", p, "rows repeat, but the new rows repeat them as often")
    return finding


def _shared_values(training: TrainingEvidence, new: NewEvidence) -> tuple[Array, Array]:
    """The rows that equal another in the formula's columns, and a code that equal ones share.

    The new rows are numbered first. There are none, as soon as few new rows can equal another.
    """
    m, total = len(new), len(new) + len(training)
    rows, key = np.arange(total), np.zeros(total, np.intp)
    for name in (
        *(training.reader.response_columns if new.has_response else ()),
        *training.predictors,
    ):
        ours, theirs = (Variable(name).of(frame) for frame in (training.frame, new.frame))
        if ours is None or theirs is None:
            return rows[:0], key[:0]
        own_codes, new_codes = shared_codes(
            ours.iloc[training.trained[rows[rows >= m] - m]], theirs.iloc[rows[rows < m]]
        )
        key = pd.factorize(key * (total + 1) + np.append(new_codes, own_codes) + 1)[0]
        repeats = np.bincount(key)[key] > 1
        rows, key = rows[repeats], key[repeats]
        if (rows < m).sum() < LEAST_SHARE * m:
            return rows[:0], key[:0]
    return rows, key


def check_copied_training_rows(training: TrainingEvidence, new: NewEvidence) -> Finding | None:
    """An alarm if too many new rows are a training row's only twin, in the formula's columns.

    Were the rows exchangeable, any m of the N would be as likely to be the new ones. The chance
    that s of k pairs of twins are parted is then at most C(k, s) 2^s C(N - 2s, m - s) / C(N, m).
    """
    if training.cluster is not None or not new.has_response:
        return None
    m, total = len(new), len(new) + len(training)
    rows, key = _shared_values(training, new)
    twins = np.bincount(key) == 2
    pairs, parted = twins.sum(), (twins & (np.bincount(key, rows < m) == 1)).sum()
    ways = log_choose(pairs, parted) + log_choose(total - 2 * parted, m - parted)
    p = math.exp(min(0.0, ways + parted * math.log(2) - log_choose(total, m)))
    if parted < LEAST_SHARE * m or p > LEVEL / 2:
        return None
    return Finding.alarm(
        "duplicates",
        2 * p,
        f"{parted / m:.0%} of the new rows repeat a training row, response and all, so the fit has "
        "seen them. Drop them or, to have them held out, use fit.predict() or keep their index",
    )


def _keys(training: TrainingEvidence) -> _Keys | None:
    """None as soon as the columns read so far show that few rows can repeat."""
    rows, identifiers = np.arange(len(training)), []
    key = of_predictors = np.zeros(len(rows), np.uint64)
    for variable in sorted(training.variables, key=lambda v: v.name not in training.predictors):
        values = training.values(variable, rows)
        codes = as_codes(values)
        measured = values.dtype.kind == "f" or variable.name in training.predictors
        if codes.max() + 1 == len(rows) and not (measured or holds_dates(values)):
            identifiers.append(variable)
            continue
        key = pd.util.hash_array(key) + pd.util.hash_array(codes + len(rows)) * np.uint64(3)
        of_predictors = key if variable.name in training.predictors else of_predictors
        distinct = len(pd.unique(key))
        if 1 - distinct / len(rows) < LEAST_SHARE:
            return None
        # Thinning by the hash keeps or drops all the copies of a row together.
        step = min(len(rows) // MOST_COMPARED, distinct // 10)
        if step > 1:
            kept = pd.util.hash_array(key) % np.uint64(step) == 0
            rows, key, of_predictors = rows[kept], key[kept], of_predictors[kept]
            if not len(rows):
                return None
    response = pd.util.hash_pandas_object(pd.DataFrame(training.y[rows] + 0.0), index=False)
    return _Keys(of_predictors, key, response.to_numpy(), identifiers)


def _repeated_share(keys: Array) -> float:
    return 1 - len(pd.unique(keys)) / len(keys)


def _multiples_p_value(counts: Array) -> float:
    """A sign test that holds for independent draws from any distribution, however discrete.

    Were the number of rows Poisson, the counts would be independent and Poisson. One that is not 0
    is then even with a chance under 1/2, and a multiple of 3, 5 or 7 with a chance under 1/3.
    Fixing the number of rows at n multiplies any chance by at most e sqrt(n).
    """
    tails = (
        special.bdtrc(int((counts % k == 0).sum()) - 1, len(counts), 1 / min(k, 3))
        for k in _FACTORS
    )
    return float(min(tails)) * len(_FACTORS) * math.e * math.sqrt(counts.sum())


def _copied_response_p_value(keys: _Keys, rng: np.random.Generator) -> float:
    """A permutation test of the responses, among pairs of rows that agree in all else.

    Discrete responses that depend on the other columns agree more than by chance too. So it is
    made only if the response is varied, most rows differ, and nine pairs in ten agree. And since
    another column may be the response in disguise, the predictors or the response must seldom
    repeat unless the whole row does.
    """
    if _repeated_share(keys.whole) < 2 / 3 * min(
        map(_repeated_share, (keys.predictors, keys.response))
    ):
        return 1.0
    order = rng.permutation(len(keys.others))
    order = order[np.argsort(keys.others[order], kind="stable")]
    _, start, size = np.unique(keys.others[order], return_index=True, return_counts=True)
    first = rng.permutation(start[size > 1])
    pairs = keys.response[order[np.column_stack([first, first + 1])]]
    shares = np.unique(keys.response, return_counts=True)[1] / len(order)
    varied = shares @ shares < 0.1 and len(start) >= len(order) / 4
    if not (varied and len(pairs) and np.mean(pairs[:, 0] == pairs[:, 1]) >= 0.9):
        return 1.0
    responses = pairs[:_MOST_PAIRS].ravel()

    def agreements(orders: Array) -> Array:
        return (responses[orders[:, ::2]] == responses[orders[:, 1::2]]).sum(axis=1)

    return permutation_p_value(agreements, len(responses), LEVEL / 2, rng)
