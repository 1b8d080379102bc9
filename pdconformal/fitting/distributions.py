"""Conformal predictive distributions (Vovk et al. 2019, 2020).

With signed held-out scores e_i, the candidates at x are C_i = mu_-i(x) + sigma_-i(x) e_i. The
one-sided bounds are already their order statistics, so:

    quantile q = the upper bound at alpha = 1 - q if q >= 1/2, else the lower bound at alpha = q
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from pdconformal.core.bands import UPPER
from pdconformal.core.rows import CHUNK, Array
from pdconformal.data.batch import Batch
from pdconformal.errors import ConformalError
from pdconformal.fitting.predictor import Chunk, Intervals, Predictor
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


def quantiles(
    predictor: Predictor, batch: Batch, levels: Sequence[float]
) -> tuple[pd.DataFrame, dict[float, Intervals]]:
    """A column for each level, and for each the one-sided intervals whose bound it is."""
    columns, behind = {}, {}
    with predictor.runner.call():
        kept = predictor.keep_sets(batch, CHUNK)  # so that each model is asked once
        for side in ("lower", "upper"):
            on_side = [q for q in levels if side == ("lower" if q < 0.5 else "upper")]
            if not on_side:
                continue
            alphas = [min(q, float(1 - exact(q))) for q in on_side]
            outcome = f"{side} quantiles are infinite (quantile q is a bound at alpha = q or 1 - q)"
            found = predictor.with_options(side=side).intervals(batch, alphas, kept, outcome)
            for q, alpha in zip(on_side, alphas, strict=True):
                columns[q] = found.columns(alpha)[side]
                behind[q] = found._replace(guarantees={alpha: found.guarantees[alpha]})
    table = pd.DataFrame(columns, columns=sorted(levels))
    if predictor.scale.learned:  # rounding inward can swap two quantiles around the median
        table[:] = np.sort(table, axis=1)
    return table[levels], behind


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
