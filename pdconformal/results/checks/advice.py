"""The checks "evenness" and "range", which advise on a result whose guarantee is not in doubt."""

from __future__ import annotations

import numpy as np
from scipy import special

from pdconformal.core.rows import Array
from pdconformal.fitting.options import Options
from pdconformal.fitting.predictor import Predictor
from pdconformal.methods.cv_plus import CVPlus, fold_penalty, instead_of_weak_folds
from pdconformal.results.checks.evidence import stream
from pdconformal.results.checks.findings import ADVICE_LEVEL, Finding

#: Negative bounds in more than this share of the rows are many.
MANY_NEGATIVE = 0.05
_LEAST_ROWS = 25
_DRAWS = 1999


def check_fifths(pred: Array, covered: Array, alpha: float, options: Options) -> Finding | None:
    if len(pred) < _LEAST_ROWS:
        return None
    edges = np.quantile(pred, [0.2, 0.4, 0.6, 0.8], method="lower")
    fifth, across = np.searchsorted(edges, pred), "fifths of the prediction"  # ties stay together
    return _compare_coverage(fifth, covered, alpha, options.seed, across, _how_to_even(options))


def check_classes(
    labels: Array, covered: Array, alpha: float, seed: int, predictor: Predictor
) -> Finding | None:
    fix, y = f"by={predictor.training.response.label!r}", predictor.problem.rows.y
    smallest = int(np.unique(y, return_counts=True)[1].min())
    if isinstance(predictor.method, CVPlus) and fold_penalty(alpha, 10, smallest) > alpha:
        fix += f" with {instead_of_weak_folds(len(y))}"
    fix += " covers each class"
    return _compare_coverage(labels, covered, alpha, seed, "the classes", fix)


def _compare_coverage(
    group: Array, covered: Array, alpha: float, seed: int, across: str, fix: str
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
    return Finding.advice("evenness", p, f"{words}: {fix}")


def _how_to_even(options: Options) -> str:
    if options.needs.fitted_model or options.score.name == "quantile":
        return 'by= evens it between groups, and score="scaled" by a model of the spread'
    if options.score.name == "scaled":
        return 'try score="quantile"'
    if "score" in options.needs.refuses:
        return 'try score="scaled" with cv_plus'
    return 'try score="scaled"'


def check_range(bounds: Array, observed: Array, name: object) -> Finding | None:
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
        "have a negative bound: use clip=(0, None), a log or a count model",
    )
