"""The warning for bounds that are infinite because there are too few rows."""

from __future__ import annotations

import math

from pdconformal.data.row_options import Groups
from pdconformal.errors import warn
from pdconformal.sets.base import Shortfall
from pdconformal.sets.ends import Pool


def warn_too_few(
    alpha: float, found: set[Shortfall], groups: Groups | None, pool: Pool, own: bool
) -> None:
    have, need = min((s.have, s.need) for s in found)
    message = f"alpha={alpha:g} needs at least {need:,} calibration rows"
    if groups is None:
        message += f" and there {'is' if have == 1 else 'are'} {have:,}"
    else:
        fewest = {
            s.group: s.have for s in sorted(found, key=lambda s: -s.have) if s.group is not None
        }
        named = [
            f"{groups.describe(g)} has {fewest[g]:,}"
            for g in sorted(fewest, key=fewest.__getitem__)
        ]
        more = f" ({len(named) - 5:,} more groups are short)" if len(named) > 5 else ""
        message += f" in each group, and {'; '.join(named[:5])}{more}"
    message += " once a row is kept out of its own interval" * own
    fixes = ["more rows"]
    if pool.delta is not None:
        fixes.append("a larger alpha or delta")
    elif (least := 1 / (pool.tails[0].share * (have + 1))) <= 0.5:
        digits = 1 - math.floor(math.log10(least))
        fixes.append(f"alpha >= {math.ceil(least * 10**digits) / 10**digits:g}")
    if groups is not None:
        fixes.append("larger groups")
    if len(pool.source) < len(pool.rows) and have:
        fixes.append("jackknife_plus, which calibrates on all rows")
    which = "the" if groups is None else "those"
    warn(f"{message}, so {which} bounds are infinite. Use {', or '.join(fixes)}.")
