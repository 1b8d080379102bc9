"""`Checks`: all the checks of some intervals or label sets, run when they are first asked for."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from pdconformal.core.binomial import shortfall_p_value
from pdconformal.core.rows import Array
from pdconformal.data.batch import Batch
from pdconformal.errors import counted
from pdconformal.fitting.code import CodeWriter
from pdconformal.fitting.guarantee import Guarantee
from pdconformal.fitting.label_predictor import LabelSets
from pdconformal.fitting.options import Options
from pdconformal.fitting.predictor import Intervals, Predictor
from pdconformal.methods.cv_plus import CVPlus, fold_penalty, instead_of_weak_folds
from pdconformal.results.checks.evidence import (
    MOST_COMPARED,
    NewEvidence,
    TrainingEvidence,
    Variable,
    stream,
    thinned,
)
from pdconformal.results.checks.exchangeability import exchangeability
from pdconformal.results.checks.findings import (
    ADVICE_LEVEL,
    LEVEL,
    Finding,
    Remedy,
    advice,
    checked_guarantees,
)
from pdconformal.sets import ranks
from pdconformal.sets.labels import class_groups, rows_for_a_class
from pdconformal.sets.pool import Pool


@dataclass(frozen=True, eq=False)
class Checks:
    """Making one only sets aside a sample of the rows, as they were when they were predicted."""

    predictor: Predictor
    proven: dict[float, Guarantee]  # by alpha, if the assumptions hold
    new: NewEvidence
    own_ids: Array
    # The rest have a value for each new row, and then for each own row.
    observed: Array  # NaN where there is no response
    covered: dict[float, Array]  # by alpha
    pred: Array  # this and the next are empty for label sets
    least_bound: Array  # at the first alpha: the lower bound, or the upper if that is the only one

    @classmethod
    def of(
        cls, predictor: Predictor, frame: pd.DataFrame, batch: Batch, found: Intervals | LabelSets
    ) -> Checks:
        seed, ids = predictor.options.seed, batch.rows.id
        new = NewEvidence.of(frame, batch, seed)
        own = thinned(np.flatnonzero(ids >= 0), MOST_COMPARED, stream(seed, "own rows"))
        at = np.append(new.positions, np.flatnonzero(batch.usable)[own])
        observed = np.broadcast_to(np.nan, len(frame)) if batch.observed is None else batch.observed
        y = observed[at]
        if isinstance(found, LabelSets):
            proven = found.guarantees
            covered = {alpha: found.covered(alpha, observed)[at] == 1 for alpha in proven}
            pred = least_bound = np.empty(0)
        else:
            proven = {b.alpha: b.guarantee for b in found.bounds}
            covered = {b.alpha: (b.lower[at] <= y) & (y <= b.upper[at]) for b in found.bounds}
            lower, upper = found.bounds[0].lower[at], found.bounds[0].upper[at]
            pred, least_bound = found.pred[at], np.where(np.isinf(lower), upper, lower)
        return cls(predictor, proven, new, ids[own], y, covered, pred, least_bound)

    @property
    def guarantees(self) -> dict[float, Guarantee]:
        """What may be shown, given the findings."""
        return checked_guarantees(self.proven, self.findings)

    @property
    def advice(self) -> list[tuple[str, Remedy | None]]:
        return advice(self.proven, self.findings)

    @property
    def notes(self) -> list[str]:
        return [finding.message for finding in self.findings if finding.noted and finding.passed]

    @cached_property
    def findings(self) -> list[Finding]:
        tests = exchangeability(self.predictor)
        found: list[Finding | None] = [*tests.findings(self.new, len(self.own_ids) > 0)]
        found.append(self._coverage(tests.training))
        if self.predictor.has_classes:
            found.append(self._evenness_of_classes(tests.training))
        else:
            found += [self._evenness_of_intervals(tests.training), self._range()]
        return [finding for finding in found if finding]

    def _coverage(self, training: TrainingEvidence) -> Finding | None:
        predictor, new = self.predictor, self.new
        if predictor.training.within_classes and new.has_response:
            labels, n_classes = self.observed[: len(new)], len(self.predictor.classes)
            groups = class_groups(new.group, labels, n_classes)
            new = replace(new, group=np.where(labels < n_classes, groups, -1))
        covered = {alpha: hits[: len(new)] for alpha, hits in self.covered.items()}
        return check_coverage(training, new, covered, self.proven, predictor.calibration.pool)

    def _comparable(self, training: TrainingEvidence) -> Array:
        """Which rows have a response. Under `cluster=`, only one of each cluster counts."""
        known = ~np.isnan(self.observed)
        if training.cluster is None:
            return known
        is_new_unit = np.isin(np.arange(len(self.new)), self.new.units(training))
        return known & np.append(is_new_unit, np.isin(self.own_ids, training.units))

    def _evenness_of_classes(self, training: TrainingEvidence) -> Finding | None:
        predictor, alpha = self.predictor, next(iter(self.proven))
        pool = predictor.calibration.pool
        smallest = np.bincount(
            pool.rows.y[pool.source].astype(int), minlength=len(predictor.classes)
        ).min()
        all_alone = predictor.options.by_class and smallest >= rows_for_a_class(alpha)
        if predictor.training.within_classes or all_alone:
            return None
        rows = self._comparable(training) & (self.observed < len(predictor.classes))
        labels, covered = self.observed[rows], self.covered[alpha][rows]
        return check_classes(labels, covered, alpha, training.seed, predictor)

    def _evenness_of_intervals(self, training: TrainingEvidence) -> Finding | None:
        """On whichever held-out rows are most: the own rows, the new ones, or the calibration's."""
        options, alpha = self.predictor.options, next(iter(self.proven))
        comparable = self._comparable(training)
        is_own = np.arange(len(comparable)) >= len(self.new)
        choices = [
            (self.pred[rows], self.covered[alpha][rows])
            for rows in (comparable & is_own, comparable & ~is_own)
        ]
        rows = self.predictor.problem.rows
        plain = options.score.name == "absolute" and rows.group is None and rows.ratio is None
        if plain and training.scores and options.side == "both":
            held = training.sample[np.isfinite(training.scores[0][training.sample])]
            residuals = training.scores[0][held]
            if len(residuals):
                covered = np.abs(residuals) <= np.quantile(np.abs(residuals), 1 - alpha)
                choices.append((rows.y[held] - residuals, covered))
        pred, covered = max(choices, key=lambda choice: len(choice[0]))
        finite = np.isfinite(pred)
        return check_fifths(pred[finite], covered[finite], alpha, options)

    def _range(self) -> Finding | None:
        predictor = self.predictor
        is_clipped = predictor.options.clip[0] is not None or predictor.options.learns_limits
        if is_clipped or (self.observed[: len(self.new)] < 0).any():
            return None
        observed = predictor.training.observed
        theorem = predictor.method.theorem(predictor.options.alphas.first, predictor.calibration)
        clip = "auto" if getattr(theorem, "with_learned_limits", False) else (0, None)
        return check_range(self.least_bound, observed, predictor.response_name, clip)


# The checks "evenness" and "range", which advise on a result whose guarantee is not in doubt.


#: Negative bounds in more than this share of the rows are many.
MANY_NEGATIVE = 0.05
_LEAST_ROWS = 25
_DRAWS = 1999


def check_fifths(pred: Array, covered: Array, alpha: float, options: Options) -> Finding | None:
    if len(pred) < _LEAST_ROWS:
        return None
    edges = np.quantile(pred, [0.2, 0.4, 0.6, 0.8], method="lower")
    fifth, across = np.searchsorted(edges, pred), "fifths of the prediction"  # ties stay together
    return _compare_coverage(fifth, covered, alpha, options.seed, across, *_how_to_even(options))


def check_classes(
    labels: Array, covered: Array, alpha: float, seed: int, predictor: Predictor
) -> Finding | None:
    fix, y = f"by={predictor.training.response.label!r}", predictor.problem.rows.y
    changes: dict[str, Any] = {"by": [*predictor.reader.by_names, predictor.response_name]}
    smallest = int(np.unique(y, return_counts=True)[1].min())
    if isinstance(predictor.method, CVPlus) and fold_penalty(alpha, 10, smallest) > alpha:
        fix += f" with {instead_of_weak_folds(len(y))}"
        changes["method"] = (
            "split" if "split" in instead_of_weak_folds(len(y)) else "jackknife_plus"
        )
    fix += " covers each class"
    return _compare_coverage(labels, covered, alpha, seed, "the classes", fix, Remedy(changes))


def _compare_coverage(
    group: Array,
    covered: Array,
    alpha: float,
    seed: int,
    across: str,
    fix: str,
    remedy: Remedy | None,
) -> Finding | None:
    """A permutation test of the chi-squared statistic of misses by group."""
    group = np.unique(group, return_inverse=True)[1]
    sizes, misses = np.bincount(group), np.bincount(group, ~covered).astype(int)
    if len(sizes) < 2 or len(group) < _LEAST_ROWS:
        return None
    rng = stream(seed, "evenness")
    shuffled = rng.multivariate_hypergeometric(sizes, misses.sum(), _DRAWS)
    as_large = shuffled**2 @ (1 / sizes) >= misses**2 @ (1 / sizes) * (1 - 1e-12)
    p, shares = (1 + int(as_large.sum())) / (1 + _DRAWS), 1 - misses / sizes
    words = f"held-out coverage runs from {shares.min():.0%} to {shares.max():.0%} across {across}"
    if p > ADVICE_LEVEL:
        return Finding("evenness", p, f"{words}, which chance can explain")
    if np.ptp(shares) < alpha:  # with many rows, a slight difference is significant
        return Finding("evenness", p, f"{words}, which is a small difference")
    return Finding.advice("evenness", p, f"{words}: {fix}", remedy)


def _how_to_even(options: Options) -> tuple[str, Remedy | None]:
    if options.needs.fitted_model:
        return 'by= evens it between groups, and score="scaled" by a model of the spread', None
    if options.score.name == "adaptive":
        return "look for a term that the formula lacks, or use by= to even it between groups", None
    if "score" in options.needs.refuses:
        return 'try score="adaptive" with fit', Remedy({"score": "adaptive", "method": None})
    return 'try score="adaptive"', Remedy({"score": "adaptive"})


def check_range(bounds: Array, observed: Array, name: object, clip: Any) -> Finding | None:
    """A binomial test of the share of finite bounds that are negative, if no response is."""
    bounds = bounds[np.isfinite(bounds)]
    if len(observed) < _LEAST_ROWS or (observed < 0).any() or not len(bounds):
        return None
    negative = int((bounds < 0).sum())
    p = float(special.bdtrc(negative - 1, len(bounds), MANY_NEGATIVE))
    if p > ADVICE_LEVEL:
        return Finding("range", p, "few bounds or none are negative")
    return Finding.advice(
        "range",
        p,
        f"the response {name!r} is never negative, but {negative / len(bounds):.0%} of the rows "
        f"have a negative bound: use clip={CodeWriter({}).of(clip)}, a log or a count model",
        Remedy({"clip": clip}),
    )


# The check "coverage": the new responses are covered less than the guarantee allows.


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
