"""The warnings that explain infinite bounds, and sets that must hold every label."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from pdconformal.core.rows import Array, Rows
from pdconformal.data.batch import Batch
from pdconformal.errors import counted, warn
from pdconformal.methods.engines.calibration import Calibration
from pdconformal.sets.base import TooFewRows
from pdconformal.sets.pool import Pool


def warn_of_infinite_bounds(
    calibration: Calibration,
    batch: Batch,
    alpha: float,
    ends: Array,
    too_few: set[TooFewRows],
    outcome: str,
) -> None:
    """`ends` has the lower and upper bounds of every row, for each alpha."""
    pool = calibration.pool
    asked = [ends[:, int(tail.sign > 0)] == tail.sign * np.inf for tail in pool.tails]
    count = int(np.any(asked, axis=(0, 1)).sum())
    if too_few:
        outcome = f"for {count:,} of {counted(ends.shape[2], 'row')} the {outcome}"
        warn_of_too_few(alpha, too_few, batch.group_names, pool, batch.rows, outcome)
    elif count and why_infinite(calibration):
        reason = why_infinite(calibration)
        warn(f"{count:,} of {ends.shape[2]:,} rows have infinite bounds: {reason}.")


def why_infinite(calibration: Calibration) -> str | None:
    """Why bounds can be infinite though there are enough rows, if they can."""
    if calibration.pool.rule_breakers and not calibration.unbounded:
        return (
            'one row alone breaks a rule of clip="auto", such as being negative, which costs a '
            "rank that a small group may not have. Correct that row, or use clip=None"
        )
    if calibration.pool.rows.ratio is None:
        return calibration.unbounded
    return (
        "their shift weight is more than alpha of the total, so few training rows are like "
        "them. Use more rows, or a larger alpha"
    )


def warn_of_too_few(
    alpha: float,
    found: set[TooFewRows],
    groups: Sequence[str],
    pool: Pool,
    rows: Rows,
    outcome: str,
) -> None:
    have, need = min((s.have, s.need) for s in found)
    unit = pool.units.noun
    message = f"alpha={alpha:g} needs at least {need:,} calibration {unit}s"
    if not groups:
        message += f" and there {'is' if have == 1 else 'are'} {have:,}"
    else:
        fewest = {
            s.group: s.have for s in sorted(found, key=lambda s: -s.have) if s.group is not None
        }
        named = [f"{groups[g]} has {fewest[g]:,}" for g in sorted(fewest, key=fewest.__getitem__)]
        more = f" ({len(named) - 5:,} more groups are short)" if len(named) > 5 else ""
        message += f" in each group, and {'; '.join(named[:5])}{more}"
    if rows.is_own.any():
        message += f" at worst, once a {unit} is kept out of its own calibration"
    fixes = [f"more {unit}s"]
    least = 1 / (pool.tails[0].share * (have + 1))
    if pool.delta is not None:
        fixes.append("a larger alpha or delta")
    elif least <= 0.5:
        digits = 1 - math.floor(math.log10(least))
        fixes.append(f"alpha >= {math.ceil(least * 10**digits) / 10**digits:g}")
    if groups:
        fixes.append("larger groups")
    # Split conformal calibrates on some rows, and CV+ leaves a whole fold out for each own row.
    in_pool = min(pool.size(pool.groups.get(s.group, np.zeros(0, int))) for s in found)
    if have and (len(pool.source) < len(pool.rows) or have < in_pool - 1):
        fixes.append(f"jackknife_plus, which calibrates on all {unit}s")
    if len(pool.source) < len(pool.rows) / 2:  # as `fit` chooses for a larger alpha
        fixes.append(f"fit(..., alpha={alpha:g}), which chooses a method for it")
    warn(f"{message}, so {outcome}. Use {', or '.join(fixes)}.")
