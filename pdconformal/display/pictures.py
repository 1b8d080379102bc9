"""The pictures in an explanation: sorted scores, stacked candidates, and the p-value curve."""

from __future__ import annotations

import json
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.display import markup, spec, theme
from pdconformal.display.spec import Spec, category, layer, quantity
from pdconformal.display.steps import (
    ExplainedRow,
    number,
    ordinal,
)
from pdconformal.sets.trace import BoundTrace, PValueTrace, RankTrace, Trace

WIDTH, MOST = 560, 120
#: An axis reaches past what sets the bounds by at most this many times their range.
REACH = 8
CUT = {"color": theme.RED, "strokeDash": [5, 4], "strokeWidth": 1.3}
RING = {"size": 130, "color": theme.RED, "strokeWidth": 2, "opacity": 1}


def picture(row: ExplainedRow, trace: Trace) -> Spec:
    if isinstance(trace, PValueTrace):
        return _curve(row, trace)
    return _scores(row, trace) if trace.ranks_scores else _stack(row, trace)


def _thinned(order: np.ndarray, ends: list[BoundTrace]) -> tuple[np.ndarray, list[str]]:
    """Some places in `order`, always with those of the chosen values."""
    chosen = np.flatnonzero(np.isin(order, [e.chosen for e in ends if e.chosen is not None]))
    places = np.union1d(spec.evenly(len(order), MOST), chosen)
    thinned = len(places) < len(order)
    return places, [f"Thinned for drawing: {len(places):,} of {len(order):,}."] * thinned


def _domain(values: Any, needed: Any, margin: float) -> tuple[tuple[float, float], bool]:
    """An axis that one wild value cannot flatten, and whether it leaves a finite value out."""
    values, needed = np.ravel(values), np.ravel(needed)
    values, needed = values[np.isfinite(values)], needed[np.isfinite(needed)]
    near = np.ones(len(values), bool)
    if len(values) and len(needed):
        core = np.append(needed, np.quantile(values, [0.25, 0.75]))
        if room := REACH * np.ptp(core):
            near = (core.min() - room <= values) & (values <= core.max() + room)
    low, high = spec.span(values[near], needed, margin=margin)
    return (low, high), bool(((values < low) | (values > high)).any())


def _scores(row: ExplainedRow, trace: RankTrace) -> Spec:
    # The lower end of a signed score ranks the same residuals, from the other side.
    last, n = trace.ends[-1], len(trace.labels)
    ends = trace.ends[-1:] if trace.symmetric else trace.ends
    places, notes = _thinned(last.order, ends)
    marked = [end for end in ends if end.chosen is not None]
    scores = [float(last.scores[end.chosen]) for end in marked]
    domain, beyond = _domain(last.scores, [0, *scores], 0.1)
    notes += ["Scores at the edge lie beyond it."] * beyond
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
    axis = {"tickMinStep": 1, "tickCount": 10, "grid": False}
    x = quantity("rank", "Rank", scale=spec.fixed([0.4, n + max(0.6, n / 60)]), axis=axis)
    y = quantity("score", "Score", scale=spec.fixed(domain), axis=spec.ticks(domain, tickCount=5))
    stem = {"color": theme.BLUE, "strokeWidth": 2 if len(at) < 60 else 1, "opacity": 0.45}
    dots = {"filled": True, "color": theme.BLUE, "size": 45 if len(at) < 60 else 12, "opacity": 1}
    text = {"align": "left", "dx": 8, "dy": -8, "color": theme.RED, "fontSize": 12}
    layers = [
        layer(data, "rule", stem, x=x, y=y, y2={"datum": 0}),
        layer(data, "point", dots, x=x, y=y, tooltip=spec.tooltip(row="Row", text="Score")),
        layer(chosen, "rule", CUT, y=y),
        layer(chosen, "point", RING, x=x, y=y),
        layer(chosen, "text", text, x={"value": 0}, y=y, text=category("words")),
    ]
    return spec.layered(layers, "The scores in rising order", notes, WIDTH, 190)


def _response_axis(domain: tuple[float, float], title: str) -> dict[str, Spec]:
    scale, axis = spec.fixed(domain), spec.ticks(domain)
    return {k: quantity(k, title, scale=scale, axis=axis) for k in ("y", "lower", "upper")}


def _observed(row: ExplainedRow, x: Spec, height: int) -> list[Spec]:
    if np.isnan(row.y):
        return []
    data = pd.DataFrame({"y": [row.y], "words": ["observed"]})
    foot = {"shape": "triangle-up", "filled": True, "color": theme.INK, "size": 70, "opacity": 1}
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
    x, few = _response_axis(domain, row.scale), len(at) <= 25
    height = max(110, 13 * len(at) + 40) if few else 250
    axis: Spec = {"labels": False, "ticks": False, "grid": False, "domain": False}
    if few:
        axis |= {"labels": True, "values": data["place"].tolist(), "labelOverlap": False}
        axis |= {"labelExpr": f"{json.dumps(names)}[datum.value - 1]", "tickCount": n + 3}
    room = max(1.0, len(at) * 18 / height)
    scale = spec.fixed([0.5 - room, len(at) + 0.5])
    y = quantity(
        "place", "Row left out" if few else f"In order of {last.name} end", scale=scale, axis=axis
    )
    bar = {"color": theme.BLUE, "strokeWidth": 2.5 if few else 1.2, "opacity": 0.6}
    dot = {"filled": True, "color": theme.BLUE, "size": 30 if few else 6, "opacity": 1}
    tips = spec.tooltip(row="Row", text="Candidate")
    joined = data[data["lower"] <= data["upper"]] if trace.symmetric else data
    if len(joined) < len(data):
        notes.append("Ends that have crossed are not joined.")
    layers = [layer(joined, "rule", bar, x=x["lower"], x2={"field": "upper"}, y=y, tooltip=tips)]
    for end in trace.ends:
        layers.append(layer(data, "point", dot, x=x[end.name], y=y))
        if end.chosen is not None and np.isfinite(end.bound):
            k = ordinal(end.k if end.sign > 0 else n + 1 - end.k)
            chosen = data[at == end.chosen].assign(words=f"{k} smallest: {number(end.bound)}")
            text = {"color": theme.RED, "fontSize": 12, "dy": -8}
            gap = float(WIDTH * (trace.hull[1] - trace.hull[0]) / np.ptp(domain))
            if abs(gap) < WIDTH / 4:  # the two would meet
                side = end.sign if gap >= 0 else -end.sign
                inwards = min(20, abs(gap) / 2 - 6)
                text |= {"align": "left" if side > 0 else "right", "dx": -inwards * side}
            top = {"y": {"value": 0}, "text": category("words")}
            layers += [
                layer(chosen, "rule", CUT, x=x[end.name]),
                layer(chosen, "point", RING, x=x[end.name], y=y),
                layer(chosen, "text", text, x=x[end.name], **top),
            ]
    layers += _observed(row, x["y"], height)
    return spec.layered(layers, "The candidates", notes, WIDTH, height)


def _curve(row: ExplainedRow, trace: PValueTrace) -> Spec:
    domain = float(trace.curve["y"].min()), float(trace.curve["y"].max())
    x, height = _response_axis(domain, f"Trial value of {row.scale}"), 200
    y = quantity("p", "p-value", scale=spec.fixed([0, 1.02]), axis={"tickCount": 5})
    pieces = pd.DataFrame({"lower": trace.lower, "upper": trace.upper})
    notes = ["The shaded set is unbounded where it reaches the edge."] * bool(
        np.isinf(pieces.to_numpy()).any()
    )
    level = pd.DataFrame({"p": [row.alpha], "words": [f"alpha = {row.alpha:g}"]})
    text = {"color": theme.RED, "fontSize": 12, "align": "left", "dx": 6, "dy": -8}
    shade = {"color": theme.BLUE, "opacity": 0.14}
    line = {"color": theme.BLUE, "strokeWidth": 1.8}
    line["interpolate"] = "linear" if trace.kind == "classical" else "step-after"
    curve = trace.curve
    if trace.kind == "classical":  # smooth, so each value goes where it was computed
        curve = curve.assign(y=curve["y"].rolling(2).mean().shift(-1).fillna(domain[1]))
    layers = [
        layer(pieces.clip(*domain), "rect", shade, x=x["lower"], x2={"field": "upper"}),
        layer(curve, "line", line, x=x["y"], y=y),
        layer(level, "rule", CUT, y=y),
        layer(level, "text", text, x={"value": 0}, y=y, text=category("words")),
    ]
    for name, align, dx in (("lower", "right", -4), ("upper", "left", 4)):
        bound = trace.hull[name == "upper"]
        if np.isfinite(bound):
            data = pd.DataFrame({"y": [bound], "words": [number(bound)]})
            style = {"color": theme.INK, "fontSize": 12, "align": align, "dx": dx}
            place = {"x": x["y"], "y": {"value": 10}}
            layers.append(layer(data, "text", style, **place, text=category("words")))
    layers += _observed(row, x["y"], height)
    return spec.layered(layers, "The p-value of each trial response", notes, WIDTH, height)
