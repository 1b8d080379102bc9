"""Conformal predictive distributions (Vovk et al. 2019, 2020).

With signed held-out scores e_i, the candidates at x are C_i = mu_-i(x) + sigma_-i(x) e_i. The
one-sided bounds are already their order statistics, so:

    quantile q = the upper bound at alpha = 1 - q if q >= 1/2, else the lower bound at alpha = q
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from pdconformal.core.bands import LOWER, UPPER
from pdconformal.core.rows import Array
from pdconformal.data.batch import Batch
from pdconformal.errors import ConformalError
from pdconformal.fitting.infinite_bounds import warn_of_infinite_bounds
from pdconformal.fitting.predictor import Chunk, Predictor
from pdconformal.sets.base import TooFewRows
from pdconformal.sets.ranks import exact

#: The CRPS uses at most so many of each row's candidates, evenly thinned.
MOST_CANDIDATES = 1000

_HAS_CLASSES = (
    "The response has classes, which have no quantiles. fit.probability(new) gives each label's "
    "chance, and fit.sets(new) its p-value."
)


def why_no_distribution(predictor: Predictor) -> str | None:
    if predictor.has_classes:
        return _HAS_CLASSES
    if not predictor.options.score.gives_quantiles:
        return (
            f"The {predictor.options.score.name} score gives bounds, but no distribution. For one "
            'whose spread follows the data, use score="adaptive".'
        )
    widened = predictor.description.widens
    if widened:
        return (
            f"This method widens {widened}, which gives no distribution. Use split, full, "
            "jackknife_plus, cv_plus or jab."
        )
    return None


def check_is_numeric(predictor: Predictor) -> None:
    if predictor.has_classes:
        raise ConformalError(_HAS_CLASSES)


def quantiles(predictor: Predictor, batch: Batch, levels: Sequence[float]) -> Array:
    """A column for each level, in the response's own units."""
    rows, too_few = batch.rows, set[TooFewRows]()
    tails = [UPPER if q >= 0.5 else LOWER for q in levels]
    alphas = [min(exact(q), 1 - exact(q)) for q in levels]
    ends = np.full((len(levels), len(rows)), np.nan)
    with predictor.runner.call():
        for positions, sets, _ in predictor.chunks(rows):
            for tail in set(tails):
                which = [k for k in range(len(levels)) if tails[k] == tail]
                one_sided, asked = sets.with_tails((tail,)), [alphas[k] for k in which]
                cells = np.array(which)[:, None], positions
                outer = np.fmax if tail == UPPER else np.fmin
                ends[cells] = outer(ends[cells], one_sided.one_sided_bounds(asked))
                too_few |= one_sided.too_few_rows(min(alphas))
    calibration = predictor.calibration.with_tails((LOWER, UPPER))
    outcome = "outer quantiles are infinite (quantile q is a bound at alpha = q or 1 - q)"
    both_ends = np.stack([ends, ends], axis=1)
    warn_of_infinite_bounds(calibration, batch, float(min(alphas)), both_ends, too_few, outcome)
    scale = predictor.scale
    for k, tail in enumerate(tails):
        bound = scale.bound(ends[k], rows.y, batch.responses)
        if scale.learned:
            side, pair = int(tail == UPPER), np.full((2, len(rows)), -tail.sign * np.inf)
            pair[side] = bound
            bound = scale.learned.interval(pair[0], pair[1], rows.id, np.isfinite(ends[k]))[side]
        ends[k] = bound
    if scale.learned:  # rounding inward can swap two quantiles around the median
        ends[np.argsort(levels)] = np.sort(ends, axis=0)
    return np.transpose([batch.spread(end) for end in ends])


def crps(predictor: Predictor, chunks: Iterable[Chunk], observed: Array) -> Array:
    """The continuous ranked probability score of the candidates, E|C - y| - E|C - C'| / 2.

    With the candidates sorted, the second term is E[(2 F(C) - 1) C], where F is the middle of each
    step of their distribution function.
    """
    scores, scale = np.empty(len(observed)), predictor.scale
    for positions, sets, _ in chunks:
        upper = sets.with_tails((UPPER,), keep_delta=False)
        for rows, values, masses in upper.distributions(MOST_CANDIDATES):
            if masses is None:
                values, masses = np.sort(values, axis=1), np.ones((1, values.shape[1]))
            else:
                order = np.argsort(values, axis=1)
                values, masses = np.take_along_axis(values, order, axis=1), masses[order]
            if not np.isfinite(values).all():
                masses = masses * np.isfinite(values)  # such as a training row's own candidate
            total = masses.sum(axis=1)
            masses /= np.where(total > 0, total, 1)[:, None]
            values = np.clip(scale.response.undo(values), scale.low, scale.high)
            errors = np.where(masses > 0, values - observed[positions[rows], None], 0)
            below = np.cumsum(masses, axis=1) - masses / 2
            score = (masses * np.abs(errors) - masses * (2 * below - 1) * errors).sum(axis=1)
            scores[positions[rows]] = np.where(total > 0, score, np.inf)
    return scores
