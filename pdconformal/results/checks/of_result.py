"""`Checks`: all the checks of some intervals or label sets, run when they are first asked for."""

from __future__ import annotations

import math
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
from pdconformal.fitting.guarantee import Guarantee, miscoverage_under_delta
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
    checked_guarantees,
)
from pdconformal.sets import ranks
from pdconformal.sets.labels import class_groups, rows_for_a_class
from pdconformal.sets.pool import Pool

#: Negative bounds in more than this share of the rows are many.
MANY_NEGATIVE = 0.05
_LEAST_ROWS = 25
_DRAWS = 1999


class Checks:
    """Making one only sets aside a sample of the rows, as they were when they were predicted."""

    def __init__(
        self, predictor: Predictor, frame: pd.DataFrame, batch: Batch, found: Intervals | LabelSets
    ) -> None:
        seed, ids = predictor.options.seed, batch.rows.id
        own = thinned(np.flatnonzero(ids >= 0), MOST_COMPARED, stream(seed, "own rows"))
        self.predictor, self.own_ids = predictor, ids[own]
        self.new = NewEvidence.of(frame, batch, seed)
        # The arrays that follow have a value for each new row, and then for each own row.
        at = np.append(self.new.positions, np.flatnonzero(batch.usable)[own])
        observed = batch.spread(batch.responses)
        self.observed = observed[at]
        # By alpha: what is proven if the assumptions hold, and which rows are covered.
        self.proven = found.guarantees
        self.covered = {alpha: found.covered(alpha, observed)[at] == 1 for alpha in self.proven}
        self.alpha = next(iter(self.proven))  # which advice is about
        if isinstance(found, Intervals):
            lower, upper, _ = found.bounds[self.alpha]
            self.pred, self.least_bound = (
                found.pred[at],
                np.where(np.isinf(lower), upper, lower)[at],
            )

    @property
    def guarantees(self) -> dict[float, Guarantee]:
        """What may be shown, given the findings."""
        return checked_guarantees(self.proven, self.findings)

    @property
    def advice(self) -> list[tuple[str, Remedy | None]]:
        """What needs action, gravest first. Clusters and time share one line.

        An alarm that the guarantee's words have given adds only its remedy.
        """
        in_headline = any(guarantee.value >= 0 for guarantee in self.proven.values())
        failed = [f for f in self.findings if f.was_run and not f.passed]
        dependence = [f for f in failed if f.check in ("clusters", "time") and not f.withdraws]
        return [
            ("" if finding.withdraws and in_headline else finding.message, finding.remedy)
            for finding in sorted(failed, key=lambda finding: not finding.withdraws)
            if finding not in dependence[1:]
        ]

    @property
    def notes(self) -> list[str]:
        return [finding.message for finding in self.findings if finding.noted and finding.passed]

    @cached_property
    def findings(self) -> list[Finding]:
        tests = exchangeability(self.predictor)
        found = [*tests.findings(self.new, len(self.own_ids) > 0), self._coverage(tests.training)]
        if self.predictor.has_classes:
            found.append(self._evenness_of_classes(tests.training))
        else:
            found += [self._evenness_of_intervals(tests.training), self._range()]
        return [finding for finding in found if finding]

    def _coverage(self, training: TrainingEvidence) -> Finding | None:
        """An alarm if the new responses are covered less than the guarantee allows."""
        predictor, new, pool = self.predictor, self.new, self.predictor.pool
        bounds = {alpha: g.value for alpha, g in self.proven.items() if g.value > 0}
        if not (bounds and new.has_response):
            return None
        if training.cluster is not None and Variable(training.cluster).of(new.frame) is None:
            return None  # the clusters cannot be counted
        unit, group = new.unit_codes(training), new.group
        # The guarantee is not for rows of training clusters.
        rows = np.flatnonzero((unit >= 0) & ~new.familiar)
        if not len(rows):
            return None
        if predictor.reader.within_classes:
            labels, n_classes = self.observed[: len(new)], len(predictor.classes)
            group = np.where(labels < n_classes, class_groups(group, labels, n_classes), -1)
        unit = np.unique(unit[rows], return_inverse=True)[1]
        sizes, tests = np.bincount(unit), []
        for alpha, bound in bounds.items():
            # A cluster counts as one response, of which a share is covered.
            hits = (np.bincount(unit, self.covered[alpha][rows]) / sizes).sum()
            n = _calibration_size(training, group, pool, alpha)
            target = bound
            if pool.delta is not None:  # it raises the rank, and so the coverage to expect
                target = max(bound, 1 - miscoverage_under_delta(pool, alpha) / pool.tails[0].share)
            p = shortfall_p_value(math.ceil(hits - 1e-9), len(sizes), target, n)
            tests.append((min(1.0, p * len(bounds)), hits / len(sizes), bound))
        p, share, bound = min(tests)
        what = counted(len(sizes), "new response" if training.cluster is None else "new cluster")
        words = f"coverage is {share:.1%} in {'a sample of ' if len(new) < new.total else ''}{what}"
        if p > LEVEL:
            return Finding("coverage", p, f"{words}, which the bound allows")
        fix = "check the weights of shift=" if pool.rows.ratio is not None else "use shift="
        return Finding.alarm(
            "coverage",
            p,
            f"{words}, too far below {bound:.1%} for chance, so they differ from the training "
            f"rows. If only the predictors have moved, {fix}; for new groups, cluster=; for later "
            "rows, df.conformal.forecast(...)",
        )

    # The checks "evenness" and "range" advise on a result whose guarantee is not in doubt.

    def _comparable(self, training: TrainingEvidence) -> Array:
        """Which rows have a response. Under `cluster=`, only one of each cluster counts."""
        is_new_unit = np.isin(np.arange(len(self.new)), self.new.units(training))
        is_unit = np.append(is_new_unit, np.isin(self.own_ids, training.units))
        return is_unit & ~np.isnan(self.observed)

    def _evenness_of_classes(self, training: TrainingEvidence) -> Finding | None:
        predictor, alpha = self.predictor, self.alpha
        pool, n_classes = predictor.pool, len(predictor.classes)
        calibrating = np.bincount(pool.rows.y[pool.source].astype(int), minlength=n_classes)
        all_alone = predictor.options.by_class and calibrating.min() >= rows_for_a_class(alpha)
        if predictor.reader.within_classes or all_alone:
            return None
        fix = f"by={predictor.response_name!r}"
        changes: dict[str, Any] = {"by": [*predictor.reader.by_names, predictor.response_name]}
        smallest = int(np.unique(predictor.rows.y, return_counts=True)[1].min())
        if isinstance(predictor.method, CVPlus) and fold_penalty(alpha, 10, smallest) > alpha:
            instead = instead_of_weak_folds(predictor.n)
            fix += f" with {instead}"
            changes["method"] = "split" if "split" in instead else "jackknife_plus"
        rows = self._comparable(training) & (self.observed < n_classes)
        labels, covered = self.observed[rows], self.covered[alpha][rows]
        fix += " covers each class"
        return self._evenness(labels, covered, "the classes", fix, Remedy(changes))

    def _evenness_of_intervals(self, training: TrainingEvidence) -> Finding | None:
        """On whichever held-out rows are most: the own rows, the new ones, or the calibration's."""
        options, comparable = self.predictor.options, self._comparable(training)
        is_own = np.arange(len(comparable)) >= len(self.new)
        choices = [
            (self.pred[rows], self.covered[self.alpha][rows])
            for rows in (comparable & is_own, comparable & ~is_own)
        ]
        rows = self.predictor.rows
        plain = options.score.name == "absolute" and rows.group is None and rows.ratio is None
        if plain and training.scores and options.side == "both":
            held = training.sample[np.isfinite(training.scores[0][training.sample])]
            residuals = training.scores[0][held]
            if len(residuals):
                covered = np.abs(residuals) <= np.quantile(np.abs(residuals), 1 - self.alpha)
                choices.append((rows.y[held] - residuals, covered))
        pred, covered = max(choices, key=lambda choice: len(choice[0]))
        pred, covered = pred[np.isfinite(pred)], covered[np.isfinite(pred)]
        if not len(pred):
            return None
        edges = np.quantile(pred, [0.2, 0.4, 0.6, 0.8], method="lower")
        fifth = np.searchsorted(edges, pred)  # ties stay together
        return self._evenness(fifth, covered, "fifths of the prediction", *_how_to_even(options))

    def _evenness(
        self, group: Array, covered: Array, across: str, fix: str, remedy: Remedy | None
    ) -> Finding | None:
        """A permutation test of the chi-squared statistic of misses by group."""
        group = np.unique(group, return_inverse=True)[1]
        sizes, misses = np.bincount(group), np.bincount(group, ~covered).astype(int)
        if len(sizes) < 2 or len(group) < _LEAST_ROWS:
            return None
        rng = stream(self.predictor.options.seed, "evenness")
        shuffled = rng.multivariate_hypergeometric(sizes, misses.sum(), _DRAWS)
        as_large = shuffled**2 @ (1 / sizes) >= misses**2 @ (1 / sizes) * (1 - 1e-12)
        p, shares = (1 + int(as_large.sum())) / (1 + _DRAWS), 1 - misses / sizes
        words = (
            f"held-out coverage runs from {shares.min():.0%} to {shares.max():.0%} across {across}"
        )
        if p > ADVICE_LEVEL:
            return Finding("evenness", p, f"{words}, which chance can explain")
        if np.ptp(shares) < self.alpha:  # with many rows, a slight difference is significant
            return Finding("evenness", p, f"{words}, which is a small difference")
        return Finding.advice("evenness", p, f"{words}: {fix}", remedy)

    def _range(self) -> Finding | None:
        """A binomial test of the share of finite bounds that are negative, if no response is."""
        predictor, options = self.predictor, self.predictor.options
        bounds = self.least_bound[np.isfinite(self.least_bound)]
        responses = np.append(predictor.observed, self.observed[: len(self.new)])
        is_clipped = options.clip[0] is not None or options.learns_limits
        if is_clipped or predictor.n < _LEAST_ROWS or (responses < 0).any() or not len(bounds):
            return None
        negative = int((bounds < 0).sum())
        p = float(special.bdtrc(negative - 1, len(bounds), MANY_NEGATIVE))
        if p > ADVICE_LEVEL:
            return Finding("range", p, "few bounds or none are negative")
        theorem = predictor.method.theorem(predictor.alpha, predictor.calibration)
        clip = "auto" if getattr(theorem, "with_learned_limits", False) else (0, None)
        return Finding.advice(
            "range",
            p,
            f"the response {predictor.response_name!r} is never negative, but "
            f"{negative / len(bounds):.0%} of the rows have a negative bound: use "
            f"clip={CodeWriter({}).of(clip)}, a log or a count model",
            Remedy({"clip": clip}),
        )


def _how_to_even(options: Options) -> tuple[str, Remedy | None]:
    if options.needs.fitted_model:
        return 'by= evens it between groups, and score="scaled" by a model of the spread', None
    if options.score.name == "adaptive":
        return "look for a term that the formula lacks, or use by= to even it between groups", None
    if "score" in options.needs.refuses:
        return 'try score="adaptive" with fit', Remedy({"score": "adaptive", "method": None})
    return 'try score="adaptive"', Remedy({"score": "adaptive"})


def _calibration_size(
    training: TrainingEvidence, new_groups: Array | None, pool: Pool, alpha: float
) -> int:
    """The number of equal, independent scores with which coverage would vary as much."""
    variance = 0.0
    for group, candidates in pool.groups.items():
        share = 1 if new_groups is None else np.mean(new_groups == group)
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
