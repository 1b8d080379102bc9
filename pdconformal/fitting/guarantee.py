"""The one place that decides what is proven for a call, and says it in words."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pdconformal.fitting.response_scale import Units
from pdconformal.methods.base import Method
from pdconformal.methods.problem import Calibration
from pdconformal.sets import ranks


class Guarantee(NamedTuple):
    value: float  # the least coverage, or NaN
    words: str  # what it assumes, or why there is none


def guarantee(
    method: Method, used: Sequence[Calibration], alpha: float, *, own: bool, units: Units
) -> Guarantee:
    """`used` are the calibrations behind the result; `own` says that it has training rows."""
    rows, delta = used[0].problem.rows, method.setting("delta")
    shifted = rows.ratio is not None
    value = max(0.0, round(1 - max(_miscoverage(method, c, alpha) for c in used), 12))
    if method.unproven:
        return _none(method.unproven)
    if shifted and own:
        return _none("the weights describe new rows, and these are training rows")
    if shifted and not (method.proven_under_shift(used[0])):
        return _none(f"no theorem covers this form of {method.title} under covariate shift")
    if units.doubt:
        return _none(units.doubt)
    if method.chosen:
        return _none(
            f"you chose {method.chosen}, so they may depend on the data. Had they been drawn at "
            f"random, coverage would be at least {_percent(value)}"
        )
    assumed = ["the rows are exchangeable"]
    if shifted:
        assumed = ["the rows are independent", "shift is their true likelihood ratio"]
    elif delta is not None:
        assumed = ["the rows are independent draws from one population"]
    assumed += sorted({c.assumes for c in used if c.assumes})
    assumed += ["no response can lie outside the clipping limits"] * units.clipped
    words = f"Coverage is at least {_percent(value)} on average"
    words += " within each group" * (rows.group is not None)
    if delta is not None:
        words += f", and at least {_percent(1 - alpha)} given the data"
        words += f" with probability {_percent(1 - delta)}"
    return Guarantee(value, f"{words}, if {' and '.join(assumed)}.")


def _miscoverage(method: Method, calibration: Calibration, alpha: float) -> float:
    """A two-sided score spends alpha once. One-sided scores miss separately, so theirs add up."""
    pool = calibration.pool
    share = pool.tails[0].share
    miss = method.miscoverage(float(alpha * share), calibration)
    if pool.delta is not None:  # a large delta can lower the rank
        for n in {len(cols) - pool.own for cols in pool.groups.values()}:
            miss = max(miss, 1 - ranks.rank(ranks.exact(alpha) * share, n, pool.delta) / (n + 1))
    return miss / float(share)


def _none(reason: str) -> Guarantee:
    return Guarantee(np.nan, f"No guarantee: {reason}.")


def _percent(share: float) -> str:
    """Rounded down, so that it never claims more than is proven."""
    return f"{np.floor(round(share * 10_000, 6)) / 100:g}%"
