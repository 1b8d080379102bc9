"""The one place that decides what is proven for a call, and says it in words.

The method states a theorem. The rest of the call can add assumptions to it, or void it.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from pdconformal.core.rows import Rows
from pdconformal.core.theorem import NoTheorem
from pdconformal.data.reader import Reader
from pdconformal.errors import counted, listing
from pdconformal.fitting.options import Options
from pdconformal.fitting.response_scale import ResponseScale
from pdconformal.methods.base import Method
from pdconformal.methods.engines.calibration import Calibration
from pdconformal.sets import ranks
from pdconformal.sets.labels import rows_for_a_class
from pdconformal.sets.pool import Pool


class Guarantee(NamedTuple):
    value: float  # the least coverage, or NaN
    words: str  # what it assumes, or why there is none

    @classmethod
    def none(cls, reason: str) -> Guarantee:
        return cls(np.nan, f"No guarantee: {reason}.")


def guarantee(
    method: Method,
    used: Sequence[Calibration],
    alpha: float,
    rows: Rows | None,
    scale: ResponseScale,
    reader: Reader,
    options: Options,
) -> Guarantee:
    """`used` are the calibrations behind the intervals of `rows`, or of new rows in general."""
    own = rows is not None and rows.is_own.any()
    pool, theorems = used[0].pool, []
    share, shifted = pool.tails[0].share, pool.rows.ratio is not None
    for calibration in used:
        theorem = method.theorem(float(alpha * share), calibration)
        if isinstance(theorem, NoTheorem):
            return Guarantee.none(theorem.reason)
        theorems.append(theorem)
    # A two-sided score spends alpha once. One-sided scores miss separately, so theirs add up.
    misses = [theorem.miscoverage for theorem in theorems]
    misses += [miscoverage_under_delta(calibration.pool, alpha) for calibration in used]
    value = max(0.0, round(1 - max(misses) / share, 12))
    if shifted and own:
        return Guarantee.none("the weights describe new rows, and these are training rows")
    if shifted and not all(theorem.under_shift for theorem in theorems):
        return Guarantee.none(
            f"no theorem covers this form of {method.title} under covariate shift"
        )
    if scale.learned and not all(theorem.with_learned_limits for theorem in theorems):
        return Guarantee.none(f'no theorem covers this form of {method.title} with clip="auto"')
    familiar = 0
    if pool.units.are_clusters and not theorems[0].for_clusters:
        return Guarantee.none(f"no theorem covers {method.title} on clusters")
    if rows is not None and rows.cluster is not None:
        familiar = int(((rows.cluster >= 0) & (rows.id < 0)).sum())
        if familiar == len(rows) > 0:
            return Guarantee.none(
                f"it is for rows of new clusters, and these {counted(familiar, 'row')} belong to "
                "clusters that were trained on"
            )
    if scale.doubt:
        return Guarantee.none(scale.doubt)
    if options.was_selected and own:
        return Guarantee.none("these are training rows, most of which helped to choose the model")
    chosen = None if options.was_selected else theorems[0].user_splits
    if chosen:
        return Guarantee.none(
            f"you chose {chosen}, so they may depend on the data. Had they been drawn at random, "
            f"coverage would be at least {_percent(value)}"
        )
    weakness = next(filter(None, (theorem.weakness for theorem in theorems)), None)
    if value == 0:
        reason = weakness or f"alpha={alpha:g} is too large for its bound. Use split or full"
        return Guarantee(value, f"Nothing is proven of {method.title} here: {reason}.")

    assumed = [f"the {pool.units.noun}s are exchangeable"]
    if shifted:
        assumed = ["the rows are independent", "shift is their true likelihood ratio"]
    elif pool.delta is not None:
        assumed = ["the rows are independent draws from one population"]
    assumed += sorted({clause for theorem in theorems for clause in theorem.assumes})
    if options.in_estimator:
        assumed.append("no step in front of this estimator, such as PCA, learned from these rows")
    if scale.clipped:
        assumed.append("no response can lie outside the clipping limits")
    if reader.n_missing_responses:
        missing = counted(reader.n_missing_responses, "missing response")
        verb = "is" if reader.n_missing_responses == 1 else "are"
        assumed.append(f"the {missing} {verb} missing completely at random")
    grouped = pool.rows.group is not None
    words = f"Coverage is at least {_percent(value)} on average"
    if pool.units.noun == "cluster":
        words += " for a row of a new cluster"
    if grouped:
        words += " within each group"
    if reader.within_classes:
        words += " (for the classes that training has)"
    if pool.delta is not None:
        words += f", and at least {_percent(1 - alpha)} given the data"
        words += f" with probability {_percent(1 - pool.delta / share)}"
        if grouped:
            words += " for each group separately (not for all groups at once)"
    words += f", if {' and '.join(assumed)}."
    if options.by_class:
        words += _within_classes(used, reader.design.response.classes, options)
    if weakness:
        words += f" That bound is weak because {weakness}."
    if pool.has_uneven_clusters:
        size = "whatever its size"
        if grouped:
            size += " in the group"
        words += f" Each cluster counts once, {size}, so large ones may be covered less."
    if familiar:
        words += (
            f" That leaves out the {counted(familiar, 'row')} from clusters that were trained on."
        )
    if rows is not None and rows.newly_missing:
        lacking = counted(int(np.any([*rows.newly_missing.values()], axis=0).sum()), "row")
        words += (
            f" No training row lacks {listing(rows.newly_missing)}, so the answer for the "
            f"{lacking} with such a blank is widened, by held-out rows with the same blank. "
            "The bound holds for those alone too, if the blank says nothing about the row."
        )
    return Guarantee(value, words)


def _within_classes(
    used: Sequence[Calibration], classes: Sequence[Hashable], options: Options
) -> str:
    """A sentence on the classes that are sure to be ranked alone, if there are any."""
    enough = rows_for_a_class(min(options.alphas.values))
    alone = np.ones(len(classes), bool)
    for pool in (calibration.pool for calibration in used):
        counts = np.bincount(pool.rows.y[pool.source].astype(np.intp), minlength=len(classes))
        alone &= counts >= enough
        if not ((counts >= enough) | (counts == 0)).all():  # small classes join the commonest
            alone &= counts < counts.max() - 1
    if alone.all():
        return " That holds within each class too."
    named = listing([label for label, is_alone in zip(classes, alone, strict=True) if is_alone])
    return f" That holds within each of the classes {named} too." if named else ""


def miscoverage_under_delta(pool: Pool, alpha: float) -> float:
    """One tail's mean share of misses at the rank that `delta` chooses, in the worst group."""
    if pool.delta is None:
        return 0.0
    level = ranks.exact(alpha) * pool.tails[0].share
    sizes = map(pool.size, pool.groups.values())
    return max(1 - ranks.rank(level, n, pool.delta) / (n + 1) for n in set(sizes))


def _percent(share: float) -> str:
    """Rounded down, so that it never claims more than is proven."""
    return f"{np.floor(round(share * 10_000, 6)) / 100:g}%"
