"""Predicting a batch: its bounds in the user's units, and what is proven about them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pdconformal.core.rows import Array
from pdconformal.data.reader import Batch
from pdconformal.data.row_options import Groups
from pdconformal.errors import warn
from pdconformal.fitting.guarantee import Guarantee, guarantee
from pdconformal.fitting.infinite_bounds import warn_too_few
from pdconformal.fitting.predictor import Engine
from pdconformal.fitting.response_scale import Units
from pdconformal.methods.problem import Calibration
from pdconformal.sets.base import Shortfall
from pdconformal.sets.ranks import exact


@dataclass(frozen=True, eq=False)
class Level:
    """One alpha's intervals, for every row of a batch. An empty set is NaN, with width 0."""

    alpha: float
    lower: Array
    upper: Array
    width: Array
    guarantee: Guarantee


@dataclass(frozen=True, eq=False)
class Intervals:
    pred: Array
    levels: list[Level]
    n_own: int  # training rows among those predicted
    n_fits: int


def intervals(
    engine: Engine, units: Units, groups: Groups | None, batch: Batch, alphas: tuple[float, ...]
) -> Intervals:
    rows, work = batch.rows, engine.problem.work
    pred, ends = np.empty(len(rows)), np.empty((len(alphas), 2, len(rows)))
    used: dict[int, Calibration] = {}
    short: set[Shortfall] = set()
    with work.call():
        chunks = engine.chunks(rows)
        before = work.n_fits
        for positions, sets, calibration in chunks:
            used[id(calibration)], pred[positions] = calibration, sets.pred
            for a, alpha in enumerate(alphas):
                ends[a, 0, positions], ends[a, 1, positions] = sets.bounds(exact(alpha))
            short |= sets.shortfalls(exact(min(alphas)))
    calibrations, n_own = list(used.values()) or [engine.calibration], int((rows.id >= 0).sum())
    if short:
        warn_too_few(min(alphas), short, groups, engine.calibration.pool, own=n_own > 0)
    else:
        _warn_unbounded(engine, ends)

    observed = None if batch.observed is None else batch.observed[batch.usable]
    levels = []
    for alpha, (low, high) in zip(alphas, ends, strict=True):
        lower, upper = (units.bound(end, rows.y, observed) for end in (low, high))
        empty = units.is_empty(low, high)
        np.minimum(lower, upper, out=lower)
        lower[empty] = upper[empty] = np.nan
        width = np.subtract(upper, lower, out=np.zeros(len(rows)), where=lower < upper)
        proven = guarantee(engine.method, calibrations, alpha, own=n_own > 0, units=units)
        lower, upper, width = map(batch.spread, (lower, upper, width))
        levels.append(Level(alpha, lower, upper, width, proven))
    n_fits = engine.fits_for_new + engine.fits_for_own * (n_own > 0) + work.n_fits - before
    return Intervals(batch.spread(units.response.undo(pred)), levels, n_own, n_fits)


def _warn_unbounded(engine: Engine, ends: Array) -> None:
    """Explain infinite bounds that more rows alone would not explain."""
    reason = engine.calibration.unbounded
    if engine.problem.rows.ratio is not None:
        reason = (
            "their shift weight is more than alpha of the total, so few training rows are like "
            "them. Use more rows, or a larger alpha"
        )
    if reason is None:
        return
    asked = [(tail.sign, ends[:, int(tail.sign > 0)]) for tail in engine.problem.tails]
    count = int(np.any([end == sign * np.inf for sign, end in asked], axis=(0, 1)).sum())
    if count:
        warn(f"{count:,} of {ends.shape[2]:,} rows have infinite bounds: {reason}.")
