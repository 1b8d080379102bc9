"""A study's charts and table, from its summary and the rows of its repeats."""

from __future__ import annotations

from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.display import markup
from pdconformal.display.plot import Plot
from pdconformal.display.spec import (
    Spec,
    evenly,
    in_order,
    layered,
    numeric_axis,
    plain_axis,
    quantity,
    span,
    stacked,
    styled,
)
from pdconformal.display.theme import DASHED, GREY, INK, PALETTE, RED, dots

MOST_DOTS = 150  # repeats drawn for each method
MOST_ALPHAS = 4  # each has a row of panels
AXES = {"n": "training rows", "folds": "folds", "target": "target coverage"}
SHAPES = ("circle", "square", "triangle-up", "diamond", "cross", "triangle-down", "triangle-left")


def chart(summary: pd.DataFrame, repeats: pd.DataFrame | None) -> Spec:
    """Panels against the folds, the sample size or many alphas, or else by method."""
    by_folds = "folds" in summary
    names = varying(summary, "formula", "method", "model", "score")
    if by_folds:  # the methods differ only in their folds, which go along the axis
        names = varying(summary, "formula", "model", "score")

    def labelled(frame: pd.DataFrame) -> pd.DataFrame:
        label = [", ".join(parts) for parts in frame[names or ["method"]].to_numpy()]
        target = (1 - frame["alpha"]).round(10)
        return frame.assign(label="CV+" if by_folds and not names else label, target=target)

    summary, repeats = labelled(summary), None if repeats is None else labelled(repeats)
    measures = ["coverage", [name for name in SIZES if name in summary][-1]]
    alphas, along, notes = summary["alpha"].unique(), None, []
    if by_folds:
        along, measures = "folds", [*measures, "n_fits"]
    elif summary.groupby("label")["n"].nunique().max() > 1:
        along = "n"
    elif len(alphas) > 2:
        along = "target"
    elif summary["difference"].fillna(0).any():
        measures.insert(0, "difference")
    parts = [summary]  # each has a row of panels
    if along != "target":
        parts = [summary[summary["alpha"] == a] for a in alphas[evenly(len(alphas), MOST_ALPHAS)]]
        if len(parts) < len(alphas):
            notes.append(f"{MOST_ALPHAS} of {len(alphas)} alphas are drawn.")
    rows = [[_panel(part, repeats, along, k, measures, notes) for k in measures] for part in parts]
    return stacked(rows, own_legends=True)


def _panel(
    means: pd.DataFrame,
    repeats: pd.DataFrame | None,
    along: str | None,
    measure: str,
    measures: list[str],
    coverage_notes: list[str],
) -> Spec:
    """One of the `measures`: each mean, with two standard errors on either side."""
    mean = means[measure]
    error = means.get(f"{measure}_se", mean * np.nan)
    points = means[["label", "target", "guarantee"]].assign(
        value=mean, low=mean - 2 * error, high=mean + 2 * error, text=with_errors(mean, error)
    )
    width, notes = 265 if len(measures) == 2 else 200, []
    aims = []  # for dashed lines
    if measure == "coverage":
        points[["low", "high"]] = points[["low", "high"]].clip(0, 1)
        aims = list(means["target"].unique())
        level = "" if along == "target" else f", {markup.percent(aims[0])}"
        notes = [f"Dashed: the target{level}.", *coverage_notes]
    elif measure == "difference":
        aims, notes = [0], [f"In {TITLES[criterion(means)].lower()}. Bars: ± 2 paired SE."]
    elif points["low"].notna().any():
        notes = ["Bars: ± 2 SE."]
    elif measure == "n_fits" and (mean < means["folds"]).any():
        notes = ["A fold for each row has a closed form."]

    if along:
        points["at"] = means[along]
        plot, height = _lines(points, along, measure, measure == measures[-1], notes), 210
    else:
        cloud = points[:0]
        if repeats is not None and measure != "difference":
            cloud = repeats[repeats["target"].isin(means["target"])]
            cloud = cloud[["label"]].assign(value=cloud[measure])
        if len(cloud) <= len(points):  # a lone repeat is its own mean
            cloud = cloud[:0]
        elif measure != "coverage":
            some = f"{MOST_DOTS} of the " if len(cloud) > MOST_DOTS * len(points) else ""
            notes.insert(0, f"Dots: {some}repeats.")
        cloud = cloud[np.isfinite(cloud["value"])].groupby("label").head(MOST_DOTS)
        plot = _strips(points, cloud, aims, measure, measure == measures[0])
        height = len(points) * (34 if len(points) < 10 else 24)
    title = TITLES[measure]
    if "type" in plot.channels["y" if along else "x"]["scale"]:
        title += " (log scale)"
    drawn = [one for one in plot.layers if len(one["data"])] or plot.layers[-1:]
    panel = layered(drawn, title, notes, width, height)
    # Blank lines under a title keep the panels of a row level. Narrow ones have notes of two lines.
    lines = panel["title"].get("subtitle", [])
    lines += [" "] * ((2 if width == 200 else 1) - len(lines))
    panel["title"] |= {"subtitle": lines, "fontSize": 12, "frame": "group"}
    return panel


def _strips(
    points: pd.DataFrame, cloud: pd.DataFrame, aims: list[float], measure: str, has_labels: bool
) -> Plot:
    """A strip for each candidate: its repeats, and their mean."""
    axis = {"labels": has_labels, "ticks": False, "domain": False, "labelPadding": 6}
    x = _axis(measure, points, cloud["value"], aims)
    plot = Plot(x=x, y=in_order("label", points["label"], axis=axis))
    # Multiples of the golden ratio spread evenly, and look the same each time.
    cloud = cloud.assign(jitter=np.arange(len(cloud)) * 0.618034 % 1)
    jitter = quantity("jitter", scale={"domain": [-0.5, 1.5]})
    plot.add(cloud, "circle", dots(16, opacity=0.3), yOffset=jitter)
    plot.add_dashed("x", aims)
    plot.add(points.dropna(subset="low"), "rule", {"color": INK, "size": 2}, x="low", x2="high")
    tips = {"label": "method", "text": TITLES[measure].lower()}
    plot.add(points[np.isfinite(points["value"])], "circle", dots(55, INK), tips)
    unbounded = {"text": "unbounded", "align": "right", "color": RED, "fontWeight": "bold"}
    plot.add(points[np.isinf(points["value"])], "text", unbounded, x={"value": "width"})
    return plot


def _lines(points: pd.DataFrame, along: str, measure: str, is_last: bool, notes: list[str]) -> Plot:
    """A line for each method. The last panel of a row has the legend. It adds to `notes`."""
    places, labels = np.unique(points["at"]), points["label"].unique()
    ticks = {"values": places.tolist(), "format": ",.9~r", "grid": False, "labelOverlap": "greedy"}
    if along == "target":
        x = plain_axis("at", AXES[along], span(places), **ticks)
    else:
        x = _log_axis("at", AXES[along], places, **ticks)
    key = {"legend": {"labelLimit": 260} if is_last and len(labels) > 1 else None}
    # Only coverage has a target, and its guarantee is drawn only against the folds.
    aims = points if measure == "coverage" else points[:0]
    proven = aims.dropna(subset="guarantee") if along == "folds" else points[:0]
    y = _axis(measure, points, aims["target"], proven["guarantee"])
    plot = Plot(x=x, y=y, color=styled("label", dict(zip(labels, cycle(PALETTE))), **key))
    if along == "target":
        plot.add(aims, "line", DASHED, y="target", color=None)
    else:
        plot.add_dashed("y", aims["target"])
    grey = {"color": GREY, "strokeDash": [2, 2], "point": dots(18, GREY)}
    plot.add(proven, "line", grey, y="guarantee", color=None, detail="label")
    finite, infinite = points[np.isfinite(points["value"])], points[np.isinf(points["value"])]
    plot.add(finite, "line", {"size": 1.5})
    plot.add(finite.dropna(subset="low"), "rule", y="low", y2="high")
    tips = {"label": "method", "at": AXES[along], "text": TITLES[measure].lower()}
    shapes = styled("label", dict(zip(labels, cycle(SHAPES))), **key)
    plot.add(finite, "point", dots(50), tips, shape=shapes)
    # Methods that are unbounded at the same place are stacked, so that each shows.
    infinity = {"text": "∞", "fontSize": 18, "fontWeight": "bold"}
    for k, part in infinite.groupby(infinite.groupby("at").cumcount()):
        plot.add(part, "text", infinity, y={"value": 6.0 + 11 * k})
    if len(infinite):
        notes.append("∞: unbounded.")
    if len(proven):
        notes.append("Dotted: the guarantee.")
    return plot


def _axis(measure: str, points: pd.DataFrame, *others: Any) -> Spec:
    """The axis of a column `value`. Widths that differ many times over get a logarithmic one."""
    values = np.concatenate([points["value"], *others])
    values = values[np.isfinite(values)]
    if measure == "mean_width" and len(values) and 0 < 30 * values.min() < values.max():
        return _log_axis("value", None, values, tickCount=4, format="~g", labelOverlap="greedy")
    domain = span(values, points[["low", "high"]], [0] if measure == "n_fits" else [], margin=0.08)
    return numeric_axis("value", None, domain, tickCount=5)


def _log_axis(field: str, title: str | None, shown: np.ndarray, **ticks: Any) -> Spec:
    axis = plain_axis(field, title, np.exp(span(np.log(shown), margin=0.07)), **ticks)
    axis["scale"] |= {"type": "log", "clamp": True}
    return axis


# A study's summary as a table to read.


TITLES = {
    "coverage": "Coverage",
    "mean_width": "Mean width",
    "mean_size": "Mean size",
    "mean_bound": "Mean bound",
    "interval_score": "Interval score",
    "quantile_score": "Quantile score",
    "n_fits": "Model fits",
    "difference": "Behind the best by",
}
#: The measures that rank candidates, of which a study uses the first that it has. Less is better.
CRITERIA = ("quantile_score", "interval_score", "mean_size")
SIZES = ("mean_size", "mean_width", "mean_bound")  # the last that a study has is drawn


def criterion(table: pd.DataFrame) -> str:
    return next(name for name in CRITERIA if name in table)


def varying(table: pd.DataFrame, *names: str) -> list[str]:
    """Those of these columns that the table has, with more than one value."""
    return [name for name in names if name in table and table[name].nunique() > 1]


def readable(summary: pd.DataFrame) -> pd.DataFrame:
    """The summary to read: each mean beside its error, and no column that says nothing."""
    first = "folds" if "folds" in summary else "method"
    keys = ("n", "formula", first, "model", "score", "alpha")
    shown = {k: summary[k] for k in keys if k == first or varying(summary, k)}
    if summary["difference"].fillna(0).any():
        texts = with_errors(summary["difference"], summary["difference_se"])
        shown["difference"] = np.where(summary["difference"] == 0, "best", texts)
    for name in ("coverage", *SIZES, "interval_score", "quantile_score"):
        if name in summary and not ("mean_bound" in summary and np.isinf(summary[name]).all()):
            shown[TITLES[name].lower()] = with_errors(summary[name], summary[f"{name}_se"])
    if np.any(summary.get("n_infinite", 0)):
        shown["median width"] = markup.cells(summary["median_width"], 3)
    shown["guarantee"] = [
        "none" if np.isnan(g) else f"{np.floor(round(1000 * g, 6)) / 1000:.3f}"
        for g in summary["guarantee"]
    ]
    shown["fits"] = [f"{fits:,.0f}" for fits in summary["n_fits"]]
    shown["seconds"] = [f"{seconds:.3f}" for seconds in summary["seconds"]]
    for name in ("missing", "unseen", "infinite", "empty"):
        if np.any(summary.get(f"n_{name}", 0)):
            shown[name] = summary[f"n_{name}"]
    return pd.DataFrame(shown)


def with_errors(means: pd.Series, errors: pd.Series) -> list[str]:
    """Each "mean ± error", to the places that the typical error calls for."""
    typical = errors[errors > 1e-9 * means.abs()].median()
    places = 3 if means.name == "coverage" else None
    if places is None and 1e-6 < typical < 1e12:
        places = max(0, 1 - int(np.floor(np.log10(typical))))

    def text(value: float) -> str:
        return markup.number(value) if places is None or np.isinf(value) else f"{value:.{places}f}"

    return [
        text(mean) + (f" ± {text(error)}" if np.isfinite(error) else "")
        for mean, error in zip(means, errors, strict=True)
    ]
