"""The steps that lead to one row's interval, in words."""

from __future__ import annotations

import numpy as np

from pdconformal.display import markup
from pdconformal.display.explanations.base import ExplainedRow
from pdconformal.errors import counted
from pdconformal.sets.trace import BoundTrace, PValueTrace, RankTrace


def number(value: float) -> str:
    return markup.number(value, 6)


def ordinal(k: int) -> str:
    suffix = "th" if 10 < k % 100 < 14 else {1: "st", 2: "nd", 3: "rd"}.get(k % 10, "th")
    return f"{k:,}{suffix}"


def starting_point(row: ExplainedRow, end: BoundTrace) -> str:
    """What a bound's candidates start from."""
    quantile = f"{'high' if end.sign > 0 else 'low'} quantile"
    return quantile if row.score == "quantile" else "prediction"


def _scored(row: ExplainedRow, n: int) -> str:
    rows = counted(n, "other row" if row.own else "row")
    rows += f" with {row.group}" if row.group else ""
    text = row.method.scoring.format(rows=rows, scores=counted(n, "score"))
    if row.clustered:
        text += ". Its whole cluster is held out with it, and a cluster's rows share one weight"
    return text


def _score(row: ExplainedRow) -> str:
    usual = ("low quantile", "high quantile") if row.score == "quantile" else ("fitted", "fitted")
    low, high = row.method.band or usual
    sides = {"upper": f"y − {high}", "lower": f"{low} − y"}
    if row.side != "both":
        text = sides[row.side]
    elif row.score == "signed":
        return f"{sides['upper']} for the upper end, and {sides['lower']} for the lower"
    else:
        text = "|y − fitted|" if low == high else f"max({sides['lower']}, {sides['upper']})"
    if row.score == "scaled" and not row.method.band:
        return f"{text if row.side == 'both' else f'({text})'} / spread"
    return text


def _rank(trace: RankTrace, clustered: bool) -> str:
    end, n = trace.ends[-1], len(trace.labels)
    alpha = f"{float(end.alpha):g}"
    split = "Each end gets half of alpha. " if len(trace.ends) > 1 and not trace.symmetric else ""
    if trace.weights is not None:
        share = 1 - trace.weights.sum()
        weights = f"The scores carry weights, and this row's own share, {markup.number(share)},"
        if clustered:
            count = round(1 / share) - 1
            weights = (
                f"With {counted(count, 'cluster')} and this row's, each has the weight "
                f"1/{count + 1:,}, and this row's"
            )
        return (
            f"{split}{weights} is put at infinity. Count outwards until the weights add up to "
            f"1 − {alpha} = {float(1 - end.alpha):g}."
        )
    if trace.delta is not None:
        text = (
            f"The rank is the least k with P(Binomial({n:,}, 1 − {alpha}) < k) ≥ 1 − "
            f"{trace.delta:g}: k = {end.k:,}."
        )
    else:
        product = f"{float((1 - end.alpha) * (n + 1)):.10g}"
        text = f"The rank is k = ⌈(1 − {alpha}) × ({n:,} + 1)⌉ = ⌈{product}⌉ = {end.k:,}."
    if not trace.ranks_scores and trace.ends[0].sign < 0 and end.k <= n:
        text += f" From below it is j = {n:,} + 1 − k = {n + 1 - end.k:,}."
    return split + text


def ranked_steps(row: ExplainedRow, trace: RankTrace) -> list[str]:
    n = len(trace.labels)
    steps = [f"{_scored(row, n)}. The score is {_score(row)}."]
    times = " × spread" if trace.ends[0].spread is not None else ""
    if not trace.ranks_scores:
        sums = (
            f"{e.name} = {starting_point(row, e)} {'−+'[e.sign > 0]} score{times}"
            for e in trace.ends
        )
        steps.append(
            f"The fit behind each score also predicts at this row, and so proposes a candidate: "
            f"{markup.series(sums)}."
        )
    steps.append(_rank(trace, row.clustered))
    taken = []
    for end in trace.ends:
        if end.chosen is None:
            short = f"there are only {n:,}" if trace.weights is None else "the weights fall short"
            taken.append(f"The {end.name} bound is infinite, since {short}.")
        elif trace.ranks_scores:
            score = number(end.scores[end.chosen])
            if not (trace.symmetric and taken):
                which = "" if trace.symmetric or len(trace.ends) == 1 else f"{end.name} "
                taken.append(f"The {ordinal(end.k)} smallest {which}score is {score}.")
            spread = "" if end.spread is None else f" × {number(end.spread[0])}"
            score = f"({score})" if score.startswith("-") else score
            taken.append(
                f"{end.name.title()}: {number(end.start[0])} {'−+'[end.sign > 0]} {score}{spread} "
                f"= {number(end.bound)}."
            )
        else:
            place = ordinal(end.k if end.sign > 0 else n + 1 - end.k)
            taken.append(f"The {place} smallest {end.name} candidate is {number(end.bound)}.")
    if trace.ranks_scores and any(end.chosen is not None for end in trace.ends):
        usual = "the quantiles" if row.score == "quantile" else "the prediction"
        start = row.method.widens or usual
        taken.insert(1, f"Widen {start} at this row by it{', times the spread' if times else ''}.")
    return [*steps, " ".join(taken)]


def curve_steps(row: ExplainedRow, trace: PValueTrace) -> list[str]:
    rows = counted(trace.n, "other row" if row.own else "training row")
    rows += f" with {row.group}" if row.group else ""
    if trace.kind == "classical":
        error, t = (number(trace.numbers[name]) for name in ("error", "t"))
        sign = {"both": "±", "upper": "+", "lower": "−"}[row.side]
        return [
            f"Least squares predicts {number(row.pred)}. A new response's standard error about "
            f"that is {error}.",
            f"With {trace.numbers['freedom']:,} degrees of freedom, Student's t leaves "
            f"{row.alpha / (2 if row.side == 'both' else 1):g} above {t}.",
            f"Take {number(row.pred)} {sign} {t} × {error}.",
        ]
    if trace.kind == "vote":
        steps = [
            f"{_scored(row, trace.n)}. The score is {_score(row)}.",
            "Try a response y for this row, and score it with each of the same fits. The table "
            "gives the range of y over which each row's score is at least this row's.",
        ]
    elif trace.kind == "exact":
        steps = [
            f"Try a response y for this row: add it to the data, refit, and compare its score with "
            f"those of the {rows}. The score is {_score(row)}.",
            "The residuals are linear in y, or piecewise so. The range of y over which each "
            "row's score is at least this row's is thus known exactly. The table gives it.",
        ]
    else:
        steps = [
            f"Try a response y for this row: add it to the data, round every response to a grid "
            f"of {len(trace.table):,} values, and refit.",
            f"Score the unrounded responses of the {rows}, and y. The score is {_score(row)}. Each "
            "grid value keeps the part of its cell that lies in its own fit's interval.",
        ]
    p = f"(1 + the number of scores at least as large as this row's) / ({trace.n:,} + 1)"
    if trace.weighted:
        p = "the share of the weight on this row and on the scores at least as large as its own"
    steps.append(
        f"The p-value of y is {p}"
        + (", taken on each side; double the smaller." if trace.doubled else ".")
    )
    pieces = [f"[{number(a)}, {number(b)}]" for a, b in zip(trace.lower, trace.upper, strict=True)]
    kept = " ∪ ".join(pieces[:6] + ([markup.GAP] if len(pieces) > 6 else [])) or "there is none"
    hull = " The result shows the hull of these pieces." if len(pieces) > 1 else ""
    return [*steps, f"Keep every y whose p-value exceeds {row.alpha:g}: {kept}.{hull}"]


def last_steps(row: ExplainedRow, lower: float, upper: float) -> list[str]:
    """From the model's scale to the bounds in the result."""
    if np.isnan(lower):
        return ["No response is left, so the set is empty: its bounds are NaN and its width is 0."]
    steps, (low, high) = [], row.unclipped
    if row.transformed:
        steps.append(
            f"All of that is in {row.scale}. In {row.name} it is {number(low)} to {number(high)}."
        )
    if low < row.limits[0] or high > row.limits[1]:
        steps.append(f"Clip it to the limits {' and '.join(map(number, row.limits))}.")
    return steps
