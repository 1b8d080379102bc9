"""The steps that lead to one row's interval, in words and in a picture."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.display import markup, spec, theme
from pdconformal.display.explanations.base import ExplainedRow
from pdconformal.display.spec import Spec, category, layer, on_field
from pdconformal.display.theme import DASHED, RING, dots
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


def _scored(row: ExplainedRow, n: int) -> str:
    rows = counted(n, "other row" if row.own else "row")
    rows += f" with {row.group}" if row.group else ""
    text = row.method.scoring.format(rows=rows, scores=counted(n, "score"))
    if row.clustered:
        text += ". Its whole cluster is held out with it, and a cluster's rows share one weight"
    return text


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
    steps = [f"{_scored(row, n)}. The score is {_score(row)}."]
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
            place = ordinal(end.k if end.sign > 0 else n + 1 - end.k)
            taken.append(f"The {place} smallest {end.name} candidate is {number(end.bound)}.")
    if trace.ranks_scores and any(end.chosen is not None for end in trace.ends):
        usual = f"the {EDGES[row.score]}s" if row.score in EDGES else "the prediction"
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
    if row.rules and (low, high) != (lower, upper):
        steps.append(
            f"Every training response is {markup.series(row.rules)}, so the bounds are too: "
            f"{number(lower)} to {number(upper)}."
        )
    return steps


# The pictures in an explanation: sorted scores, stacked candidates, and the p-value curve.


WIDTH = theme.WIDTH
MOST_DRAWN = 120  # scores or candidates
#: An axis reaches past what sets the bounds by at most this many times their range.
REACH = 8
RED_TEXT = {"color": theme.RED, "fontSize": 12, "dy": -8}


def picture(row: ExplainedRow, trace: Trace) -> Spec:
    if isinstance(trace, PValueTrace):
        return _curve(row, trace)
    return _scores(row, trace) if trace.ranks_scores else _stack(row, trace)


def _thinned(order: np.ndarray, ends: list[BoundTrace]) -> tuple[np.ndarray, list[str]]:
    """Some places in `order`, always with those of the chosen values."""
    chosen = np.flatnonzero(np.isin(order, [e.chosen for e in ends if e.chosen is not None]))
    places = np.union1d(spec.evenly(len(order), MOST_DRAWN), chosen)
    thinned = len(places) < len(order)
    return places, ([f"Thinned for drawing: {len(places):,} of {len(order):,}."] if thinned else [])


def _domain(values: Any, needed: Any, margin: float) -> tuple[tuple[float, float], bool]:
    """An axis that one wild value cannot flatten, and whether it leaves a finite value out."""
    low, high = spec.span_without_outliers(values, needed, REACH, margin)
    values = np.ravel(values)
    return (low, high), bool((np.isfinite(values) & ((values < low) | (values > high))).any())


def _scores(row: ExplainedRow, trace: RankTrace) -> Spec:
    # The lower end of a signed score ranks the same residuals, from the other side.
    last, n = trace.ends[-1], len(trace.labels)
    ends = trace.ends[-1:] if trace.symmetric else trace.ends
    places, notes = _thinned(last.order, ends)
    marked = [end for end in ends if end.chosen is not None]
    scores = [float(last.scores[end.chosen]) for end in marked]
    domain, beyond = _domain(last.scores, [0, *scores], 0.1)
    if beyond:
        notes.append("Scores at the edge lie beyond it.")
    at = last.order[places]
    data = pd.DataFrame({"rank": places + 1, "score": np.clip(last.scores[at], *domain)})
    data["row"] = [markup.label(name) for name in trace.labels[at]]
    data["text"] = markup.cells(pd.Series(last.scores[at]), 6)
    chosen = data.iloc[[int(np.flatnonzero(at == end.chosen)[0]) for end in marked]]
    chosen = chosen.assign(
        words=[
            f"{ordinal(end.k)} {'smallest' if end is last else 'largest'}: {number(score)}"
            for end, score in zip(marked, scores, strict=True)
        ]
    )
    ranks = [0.4, n + max(0.6, n / 60)]
    x = spec.plain_axis("rank", "Rank", ranks, tickMinStep=1, tickCount=10, grid=False)
    y, few = spec.numeric_axis("score", "Score", domain, tickCount=5), len(at) < 60
    stem = {"color": theme.BLUE, "strokeWidth": 2 if few else 1, "opacity": 0.45}
    tips, text = spec.tooltip(row="Row", text="Score"), RED_TEXT | {"align": "left", "dx": 8}
    layers = [
        layer(data, "rule", stem, x=x, y=y, y2={"datum": 0}),
        layer(data, "point", dots(45 if few else 12), x=x, y=y, tooltip=tips),
        layer(chosen, "rule", DASHED, y=y),
        layer(chosen, "point", RING, x=x, y=y),
        layer(chosen, "text", text, x={"value": 0}, y=y, text=category("words")),
    ]
    return spec.layered(layers, "The scores in rising order", notes, WIDTH, 190)


def _observed(row: ExplainedRow, x: Spec, height: int) -> list[Spec]:
    if np.isnan(row.y):
        return []
    data = pd.DataFrame({"y": [row.y], "words": ["observed"]})
    foot = dots(70, theme.INK, shape="triangle-up")
    text = {"color": theme.INK, "align": "left", "dx": 7, "fontSize": 10}
    place = {"x": x, "y": {"value": height - 6}}
    return [
        layer(data, "point", foot, **place),
        layer(data, "text", text, **place, text=category("words")),
    ]


def _stack(row: ExplainedRow, trace: RankTrace) -> Spec:
    last, n = trace.ends[-1], len(trace.labels)
    places, notes = _thinned(last.order, trace.ends)
    at = last.order[places]
    ends = {end.name: end.sign * end.values[at] for end in trace.ends}
    if not trace.symmetric:  # each candidate is a single point, drawn from its fit's prediction
        ends = dict.fromkeys(("lower", "upper"), last.start[at]) | ends
        if len(trace.ends) > 1:
            ends["lower"] = np.where(np.isnan(last.start[at]), -np.inf, ends["lower"])
    domain, beyond = _domain([*ends.values()], [*trace.hull, row.y, row.pred], 0.05)
    data = pd.DataFrame({name: np.clip(values, *domain) for name, values in ends.items()})
    data["place"] = np.arange(1, len(at) + 1)
    data["row"] = names = [markup.label(name, 20) for name in trace.labels[at]]
    data["text"] = [f"{number(a)} to {number(b)}" for a, b in zip(*ends.values(), strict=True)]
    if beyond:
        notes.append("Candidates that reach the edge go on beyond it.")
    elif any(np.isinf(values).any() for values in ends.values()):
        notes.append("Candidates that reach the edge are unbounded.")
    x, few = spec.numeric_axis("y", row.scale, domain), len(at) <= 25
    height = max(110, 13 * len(at) + 40) if few else 250
    title = "Row left out" if few else f"In order of {last.name} end"
    ticks = spec.named_ticks(names) if few else {"labels": False}
    extent = [0.5 - max(1.0, len(at) * 18 / height), len(at) + 0.5]  # with room for the response
    y = spec.plain_axis("place", title, extent, ticks=False, grid=False, domain=False, **ticks)
    bar = {"color": theme.BLUE, "strokeWidth": 2.5 if few else 1.2, "opacity": 0.6}
    tips = spec.tooltip(row="Row", text="Candidate")
    joined = data[data["lower"] <= data["upper"]] if trace.symmetric else data
    if len(joined) < len(data):
        notes.append("Ends that have crossed are not joined.")
    ranges = {"x": on_field(x, "lower"), "x2": {"field": "upper"}}
    layers = [layer(joined, "rule", bar, **ranges, y=y, tooltip=tips)]
    gap = float(WIDTH * (trace.hull[1] - trace.hull[0]) / np.ptp(domain))
    for end in trace.ends:
        along = on_field(x, end.name)
        layers.append(layer(data, "point", dots(30 if few else 6), x=along, y=y))
        if end.chosen is not None and np.isfinite(end.bound):
            k = ordinal(end.k if end.sign > 0 else n + 1 - end.k)
            chosen = data[at == end.chosen].assign(words=f"{k} smallest: {number(end.bound)}")
            text = RED_TEXT | _apart(end.sign, gap)
            layers += [
                layer(chosen, "rule", DASHED, x=along),
                layer(chosen, "point", RING, x=along, y=y),
                layer(chosen, "text", text, x=along, y={"value": 0}, text=category("words")),
            ]
    layers += _observed(row, x, height)
    return spec.layered(layers, "The candidates", notes, WIDTH, height)


def _apart(sign: int, gap: float) -> Spec:
    """The style that keeps a bound's label clear of the other's, which is `gap` pixels away."""
    if not abs(gap) < WIDTH / 4:
        return {}
    side = sign if gap >= 0 else -sign
    return {"align": "left" if side > 0 else "right", "dx": -side * min(20, abs(gap) / 2 - 6)}


def _curve(row: ExplainedRow, trace: PValueTrace) -> Spec:
    domain = float(trace.curve["y"].min()), float(trace.curve["y"].max())
    x, height = spec.numeric_axis("y", f"Trial value of {row.scale}", domain), 200
    y = spec.plain_axis("p", "p-value", [0, 1.02], tickCount=5)
    pieces = pd.DataFrame({"lower": trace.lower, "upper": trace.upper})
    unbounded = bool(np.isinf(pieces.to_numpy()).any())
    notes = ["The shaded set is unbounded where it reaches the edge."] if unbounded else []
    level = pd.DataFrame({"p": [row.alpha], "words": [f"alpha = {row.alpha:g}"]})
    text = RED_TEXT | {"align": "left", "dx": 6}
    shade = {"color": theme.BLUE, "opacity": 0.14}
    line = {"color": theme.BLUE, "strokeWidth": 1.8}
    line["interpolate"] = "linear" if trace.kind == "classical" else "step-after"
    curve = trace.curve
    if trace.kind == "classical":  # smooth, so each value goes where it was computed
        curve = curve.assign(y=curve["y"].rolling(2).mean().shift(-1).fillna(domain[1]))
    layers = [
        layer(pieces.clip(*domain), "rect", shade, x=on_field(x, "lower"), x2={"field": "upper"}),
        layer(curve, "line", line, x=x, y=y),
        layer(level, "rule", DASHED, y=y),
        layer(level, "text", text, x={"value": 0}, y=y, text=category("words")),
    ]
    for name, align, dx in (("lower", "right", -4), ("upper", "left", 4)):
        bound = trace.hull[name == "upper"]
        if np.isfinite(bound):
            data = pd.DataFrame({"y": [bound], "words": [number(bound)]})
            style = {"color": theme.INK, "fontSize": 12, "align": align, "dx": dx}
            place = {"x": x, "y": {"value": 10}}
            layers.append(layer(data, "text", style, **place, text=category("words")))
    layers += _observed(row, x, height)
    return spec.layered(layers, "The p-value of each trial response", notes, WIDTH, height)
