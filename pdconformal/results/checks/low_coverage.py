"""The check "coverage": the new responses are covered less than the guarantee allows."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from pdconformal.core.binomial import shortfall_p_value
from pdconformal.core.rows import Array
from pdconformal.errors import counted
from pdconformal.fitting.guarantee import Guarantee
from pdconformal.results.checks.evidence import NewEvidence, TrainingEvidence
from pdconformal.results.checks.findings import LEVEL, Finding
from pdconformal.results.checks.variables import Variable
from pdconformal.sets import ranks
from pdconformal.sets.pool import Pool


def check_coverage(
    training: TrainingEvidence,
    new: NewEvidence,
    covered: Mapping[float, Array],
    guarantees: Mapping[float, Guarantee],
    pool: Pool,
) -> Finding | None:
    """`covered` has a value for each of `new`, at each alpha."""
    alphas = [alpha for alpha, guarantee in guarantees.items() if guarantee.value > 0]
    if not (alphas and new.has_response):
        return None
    if training.cluster is not None and Variable(training.cluster).of(new.frame) is None:
        return None  # the clusters cannot be counted
    unit = new.unit_codes(training)
    counts = (unit >= 0) & ~new.familiar  # the guarantee is not for rows of training clusters
    if not counts.any():
        return None
    unit = np.unique(unit[counts], return_inverse=True)[1]
    sizes, tests = np.bincount(unit), []
    for alpha in alphas:
        # A cluster counts as one response, of which a share is covered.
        hits = (np.bincount(unit, covered[alpha][counts]) / sizes).sum()
        n = _calibration_size(training, new, pool, alpha)
        target = max(guarantees[alpha].value, _mean_coverage_under_delta(pool, alpha))
        p = shortfall_p_value(math.ceil(hits - 1e-9), len(sizes), target, n)
        tests.append((min(1.0, p * len(alphas)), hits / len(sizes), guarantees[alpha].value))
    p, share, bound = min(tests)
    what = counted(len(sizes), "new response" if training.cluster is None else "new cluster")
    words = f"coverage is {share:.1%} in {'a sample of ' if len(new) < new.total else ''}{what}"
    if p > LEVEL:
        return Finding("coverage", p, f"{words}, which the bound allows")
    fix = "check the weights of shift=" if pool.rows.ratio is not None else "use shift="
    return Finding.alarm(
        "coverage",
        p,
        f"{words}, too far below {bound:.1%} for chance, so they differ from the training rows. If "
        f"only the predictors have moved, {fix}; for new groups, cluster=; for later rows, "
        "df.conformal.forecast(...)",
    )


def _calibration_size(
    training: TrainingEvidence, new: NewEvidence, pool: Pool, alpha: float
) -> int:
    """The number of equal, independent scores with which coverage would vary as much."""
    variance = 0.0
    for group, candidates in pool.groups.items():
        share = 1.0 if new.group is None else float(np.mean(new.group == group))
        if not share:
            continue
        rows = np.flatnonzero(np.bincount(pool.source[candidates]))  # each of them once
        size = float(min(pool.size(candidates), len(rows), len(training.units)))
        if pool.rows.ratio is not None and pool.rows.ratio[rows].any():
            weights = pool.rows.ratio[rows]
            size = min(size, weights.sum() / weights.max())  # as if the heaviest rows missed
        elif size < ranks.rows_needed(ranks.exact(alpha)):
            continue  # its bounds are infinite
        variance += share**2 / max(size, 1)
    return int(min(1 / variance + 1e-9, len(training))) if variance else 1


def _mean_coverage_under_delta(pool: Pool, alpha: float) -> float:
    """`delta` raises the rank, and so the coverage to expect."""
    if pool.delta is None:
        return 0.0
    share = pool.tails[0].share
    sizes = {pool.size(candidates) for candidates in pool.groups.values()}
    level = ranks.exact(alpha) * share
    return 1 - max(1 - ranks.rank(level, n, pool.delta) / (n + 1) for n in sizes) / float(share)
