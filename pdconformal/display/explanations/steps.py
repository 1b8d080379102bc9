"""The steps that lead to one row's interval, in words and in a picture."""

from __future__ import annotations

import math

import numpy as np
import pandas as pd

from pdconformal.display import markup
from pdconformal.display.diagnostics import score_chart
from pdconformal.display.explanations.base import ExplainedRow
from pdconformal.display.plot import TO_THE_LEFT, TO_THE_RIGHT, Plot
from pdconformal.display.spec import (
    Spec,
    evenly,
    layered,
    named_ticks,
    numeric_axis,
    plain_axis,
    span_without_outliers,
)
from pdconformal.display.theme import BLUE, INK, RED, RING, WIDTH, dots
from pdconformal.errors import counted
from pdconformal.sets.trace import BoundTrace, PValueTrace, RankTrace, Trace


def number(value: float) -> str:
    return markup.number(value, 6)


#: What the two ends of the band are called, where they are not the prediction.
EDGES = {"quantile": "quantile", "adaptive": "edge"}


def ordinal(k: int) -> str:
    suffix = "th" if 10 < k % 100 < 14 else {1: "st", 2: "nd", 3: "rd"}.get(k % 10, "th")
    return f"{k:,}{suffix}"


def starting_point(row: ExplainedRow, end: BoundTrace) -> str:
    """What a bound's candidates start from."""
    edge = EDGES.get(row.score)
    return f"{'high' if end.sign > 0 else 'low'} {edge}" if edge else "prediction"


def _from_below(end: BoundTrace) -> int:
    """The rank of a bound, counting from the smallest."""
    return end.k if end.sign > 0 else len(end.order) + 1 - end.k


def _rows(row: ExplainedRow, n: int, noun: str) -> str:
    rows = counted(n, "other row" if row.own else noun)
    return f"{rows} with {row.group}" if row.group else rows


def _scored(row: ExplainedRow, n: int) -> str:
    text = row.method.scoring.format(rows=_rows(row, n, "row"), scores=counted(n, "score"))
    if row.clustered:
        text += ". Its whole cluster is held out with it, and a cluster's rows share one weight"
    return f"{text}. The score is {_score(row)}."


def _score(row: ExplainedRow) -> str:
    edge = EDGES.get(row.score)
    usual = (f"low {edge}", f"high {edge}") if edge else ("fitted", "fitted")
    low, high = row.method.band or usual
    sides = {"upper": f"y − {high}", "lower": f"{low} − y"}
    if row.side != "both":
        text = sides[row.side]
    elif row.score == "signed":
        return f"{sides['upper']} for the upper end, and {sides['lower']} for the lower"
    else:
        text = "|y − fitted|" if low == high else f"max({sides['lower']}, {sides['upper']})"
    if row.score in ("scaled", "adaptive") and not row.method.band:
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
        k = math.ceil((1 - end.alpha) * (n + 1))
        text = f"The rank is k = ⌈(1 − {alpha}) × ({n:,} + 1)⌉ = ⌈{product}⌉ = {k:,}."
        if end.k > k:
            text += (
                f' It rises to {end.k:,}, to pay for a row that alone breaks a rule of clip="auto".'
            )
    if not trace.ranks_scores and trace.ends[0].sign < 0 and end.k <= n:
        text += f" From below it is j = {n:,} + 1 − k = {n + 1 - end.k:,}."
    return split + text


def ranked_steps(row: ExplainedRow, trace: RankTrace) -> list[str]:
    n = len(trace.labels)
    steps = [_scored(row, n)]
    if row.score == "adaptive":
        steps[0] += " The edges and the spread are learned from the residuals of that fit's rows."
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
            place = ordinal(_from_below(end))
            taken.append(f"The {place} smallest {end.name} candidate is {number(end.bound)}.")
    if trace.ranks_scores and any(end.chosen is not None for end in trace.ends):
        usual = f"the {EDGES[row.score]}s" if row.score in EDGES else "the prediction"
        start = row.method.widens or usual
        taken.insert(1, f"Widen {start} at this row by it{', times the spread' if times else ''}.")
    return [*steps, " ".join(taken)]


def curve_steps(row: ExplainedRow, trace: PValueTrace) -> list[str]:
    rows = _rows(row, trace.n, "training row")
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
            _scored(row, trace.n),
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
    if row.rules and (low, high) != (lower, upper):
        steps.append(
            f"Every training response is {markup.series(row.rules)}, so the bounds are too: "
            f"{number(lower)} to {number(upper)}."
        )
    return steps


# The pictures in an explanation: sorted scores, stacked candidates, and the p-value curve.


MOST_CANDIDATES = 120  # that are drawn
RED_TEXT = {"color": RED, "fontSize": 12, "dy": -8}


def picture(row: ExplainedRow, trace: Trace) -> Spec:
    if isinstance(trace, PValueTrace):
        return _curve(row, trace)
    if not trace.ranks_scores:
        return _stack(row, trace)
    last = trace.ends[-1]
    scores, ranks = pd.Series(last.scores, trace.labels).iloc[last.order], [("rank", last.k)]
    if len(trace.ends) > 1 and not trace.symmetric:
        # The lower end of a signed score ranks the same residuals, from the other side.
        ranks.append(("rank", _from_below(trace.ends[0])))
    return score_chart({"": scores}, lambda _: ranks, "The scores in rising order", "Score", [])


def _add_observed(plot: Plot, row: ExplainedRow, height: int) -> None:
    data, foot = pd.DataFrame({"y": [row.y], "words": "observed"}).dropna(), {"value": height - 6}
    plot.add(data, "point", dots(70, INK, shape="triangle-up"), y=foot)
    plot.add_words(data, y=foot)


def _stack(row: ExplainedRow, trace: RankTrace) -> Spec:
    last, n, notes = trace.ends[-1], len(trace.labels), []
    is_drawn = np.isin(last.order, [end.chosen for end in trace.ends if end.chosen is not None])
    is_drawn[evenly(n, MOST_CANDIDATES)] = True
    at = last.order[is_drawn]
    if len(at) < n:
        notes.append(f"Thinned for drawing: {len(at):,} of {n:,}.")
    # A one-sided candidate is a single point, drawn from its fit's prediction.
    ends = pd.DataFrame(dict.fromkeys(("lower", "upper"), last.start[at]))
    for end in trace.ends:
        ends[end.name] = end.sign * end.values[at]
    domain = span_without_outliers(ends, [*trace.hull, row.y, row.pred], reach=8, margin=0.05)
    data = ends.clip(*domain)
    if not data.equals(ends):
        notes.append("Candidates that reach the edge go on beyond it.")
    names, few = markup.labels(trace.labels[at], 20), len(at) <= 25
    texts = [f"{number(a)} to {number(b)}" for a, b in ends.to_numpy()]
    data = data.assign(place=range(1, len(at) + 1), row=names, text=texts)
    if few:
        title, ticks, height = "Row left out", named_ticks(names), max(110, 13 * len(at) + 40)
    else:
        title, ticks, height = f"In order of {last.name} end", {"labels": False}, 250
    extent = [0.5 - max(1, len(at) * 18 / height), len(at) + 0.5]  # with room for the response
    plot = Plot(
        x=numeric_axis("y", row.scale, domain),
        y=plain_axis("place", title, extent, ticks=False, grid=False, domain=False, **ticks),
    )
    joined = data[data["lower"] <= data["upper"]] if trace.symmetric else data
    if len(joined) < len(data):
        notes.append("Ends that have crossed are not joined.")
    bar = {"color": BLUE, "size": 2.5 if few else 1.2, "opacity": 0.6}
    plot.add(joined, "rule", bar, {"row": "Row", "text": "Candidate"}, x="lower", x2="upper")
    gap = (trace.hull[1] - trace.hull[0]) / np.ptp(domain)
    for end in trace.ends:
        candidates = data.assign(y=data[end.name])
        plot.add(candidates, "point", dots(30 if few else 6))
        if end.chosen is not None and np.isfinite(end.bound):
            words = f"{ordinal(_from_below(end))} smallest: {number(end.bound)}"
            chosen = candidates[at == end.chosen].assign(words=words)
            plot.add_dashed("x", end.bound)
            plot.add(chosen, "point", RING)
            style: Spec = {"align": "center", "dx": 0}
            if abs(gap) < 0.25:  # the labels of close bounds point away from each other
                style = TO_THE_RIGHT if (end.sign > 0) == (gap >= 0) else TO_THE_LEFT
            plot.add_words(chosen, RED_TEXT | style, y={"value": 0})
    _add_observed(plot, row, height)
    return layered(plot.layers, "The candidates", notes, WIDTH, height)


def _curve(row: ExplainedRow, trace: PValueTrace) -> Spec:
    curve, joining = trace.curve, "step-after"
    domain = curve["y"].min(), curve["y"].max()
    if trace.kind == "classical":  # smooth, so each value goes where it was computed
        curve, joining = curve.assign(y=curve["y"].rolling(2).mean().shift(-1)), "linear"
    plot = Plot(
        x=numeric_axis("y", f"Trial value of {row.scale}", domain),
        y=plain_axis("p", "p-value", [0, 1.02], tickCount=5),
    )
    pieces = pd.DataFrame({"lower": trace.lower, "upper": trace.upper})
    plot.add(pieces.clip(*domain), "rect", {"color": BLUE, "opacity": 0.14}, x="lower", x2="upper")
    plot.add(curve, "line", {"color": BLUE, "size": 1.8, "interpolate": joining})
    plot.add_dashed("y", row.alpha)
    level = pd.DataFrame({"p": [row.alpha], "words": f"alpha = {row.alpha:g}"})
    plot.add_words(level, RED_TEXT, x={"value": 0})
    for bound, side in zip(trace.hull, (TO_THE_LEFT, TO_THE_RIGHT), strict=True):
        if np.isfinite(bound):
            data = pd.DataFrame({"y": [bound], "words": number(bound)})
            plot.add_words(data, side, y={"value": 10})
    _add_observed(plot, row, 200)
    unbounded = np.isinf(pieces).any(axis=None)
    notes = ["The shaded set is unbounded where it reaches the edge."] if unbounded else []
    return layered(plot.layers, "The p-value of each trial response", notes, WIDTH, 200)
