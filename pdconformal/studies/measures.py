"""How well one fit's intervals or label sets did on the test rows, at each alpha.

`scored` is the mask of the test rows that count. The other arrays have a value for every test row.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pdconformal.core.rows import Array
from pdconformal.fitting.guarantee import Guarantee
from pdconformal.fitting.label_predictor import LabelSets
from pdconformal.fitting.predictor import Intervals
from pdconformal.results.coverage import interval_score


class Measures(NamedTuple):
    alpha: float
    guarantee: Guarantee
    averages: dict[str, float]
    counts: dict[str, int]  # of infinite and empty sets
    losses: Array  # for each scored row. Their mean ranks the candidates.


def of_intervals(
    found: Intervals, y: Array, crps: Array, side: str, scored: Array
) -> Iterator[Measures]:
    y, pred, crps = y[scored], found.pred[scored], crps[scored]
    for level in found.bounds:
        lower, upper, width = level.lower[scored], level.upper[scored], level.width[scored]
        losses = interval_score(y, pred, lower, upper, level.alpha)
        infinite, empty = np.isinf(lower) | np.isinf(upper), np.isnan(lower)
        averages = {
            "coverage": _mean((lower <= y) & (y <= upper)),
            "mean_width": _mean(width),
            "median_width": float(np.median(width)) if len(y) else np.nan,
            "interval_score": _mean(losses),
            "crps": _mean(crps[~np.isnan(crps)]),
        }
        if side != "both":  # every width is infinite, so the bound is what tells them apart
            bound, sign = (upper, 1) if side == "upper" else (lower, -1)
            # The pinball loss. An empty set is scored as the point `pred`.
            room = sign * (np.where(empty, pred, bound) - y)
            losses = np.maximum(level.alpha * room, (level.alpha - 1) * room)
            averages |= {"mean_bound": _mean(bound[~empty]), "quantile_score": _mean(losses)}
            infinite = np.isinf(bound)
        counts = {"n_infinite": int(infinite.sum()), "n_empty": int(empty.sum())}
        yield Measures(level.alpha, level.guarantee, averages, counts, losses)


def of_label_sets(found: LabelSets, y: Array, scored: Array) -> Iterator[Measures]:
    for alpha, guarantee in found.guarantees.items():
        size = found.members(alpha)[scored].sum(axis=1)
        averages = {"coverage": _mean(found.covered(alpha, y)[scored]), "mean_size": _mean(size)}
        yield Measures(alpha, guarantee, averages, {"n_empty": int((size == 0).sum())}, size)


def _mean(values: Array) -> float:
    return float(values.mean()) if len(values) else np.nan
