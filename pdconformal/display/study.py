"""A study's charts and table, from its summary and the rows of its repeats."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.display import markup, spec, theme
from pdconformal.display.spec import Spec, category, evenly, layer, on_field, quantity, span
from pdconformal.display.theme import DASHED

MOST_DOTS = 150  # repeats drawn for each method
MOST_ALPHAS = 4  # each has a row of panels
AXES = {"n": "training rows", "folds": "folds", "target": "target coverage"}
SHAPES = ("circle", "square", "triangle-up", "diamond", "cross", "triangle-down", "triangle-left")


def chart(summary: pd.DataFrame, repeats: pd.DataFrame | None) -> Spec:
    """Panels against the folds, the sample size or many alphas, or else by method."""
    names = ["formula", "method", "model", "score"]
    names = [k for k in names if k in summary and summary[k].nunique() > 1]
    if "folds" in summary and "method" in names:
        names.remove("method")

    def labelled(frame: pd.DataFrame) -> pd.DataFrame:
        parts = frame[names].to_numpy() if names else frame[["method"]].to_numpy()
        label = "CV+" if "folds" in frame and not names else [", ".join(p) for p in parts]
        return pd.DataFrame(frame).assign(label=label, target=(1 - frame["alpha"]).round(10))

    summary, repeats = labelled(summary), None if repeats is None else labelled(repeats)
    measures = ["coverage", [name for name in SIZES if name in summary][-1]]
    alphas = summary["alpha"].unique()
    along = "folds" if "folds" in summary else None
    if along is None and summary.groupby("label")["n"].nunique().max() > 1:
        along = "n"
    if along is None and len(alphas) > 2:
        said = {"coverage": ["Dashed: the target."]}
        row = [_lines(summary, "target", m, m == measures[-1], said.get(m, [])) for m in measures]
        return spec.stacked([row], own_legends=True)
    if along == "folds":
        measures.append("n_fits")
    elif along is None and summary["difference"].fillna(0).any():
        measures.insert(0, "difference")
    rows = []
    for alpha in alphas[evenly(len(alphas), MOST_ALPHAS)]:
        means, row = summary[summary["alpha"] == alpha], []
        for measure in measures:
            notes = (
                [f"Dashed: the target, {markup.percent(1 - alpha)}."]
                if measure == "coverage"
                else []
            )
            if measure == "difference":
                criterion = next(name for name in CRITERIA if name in summary)
                notes = [f"In {TITLES[criterion].lower()}. Bars: ± 2 paired SE."]
            if measure == "coverage" and len(alphas) > MOST_ALPHAS:
                notes.append(f"{MOST_ALPHAS} of {len(alphas)} alphas are drawn.")
            if along:
                row.append(_lines(means, along, measure, measure == measures[-1], notes))
            else:
                dots = None if repeats is None else repeats[repeats["alpha"] == alpha]
                row.append(_strips(means, dots, measure, notes, measures))
        rows.append(row)
    return spec.stacked(rows, own_legends=True)


def _points(summary: pd.DataFrame, measure: str) -> pd.DataFrame:
    """Each mean, with two standard errors on either side."""
    mean = summary[measure]
    error = summary[f"{measure}_se"] if f"{measure}_se" in summary else mean * np.nan
    low, high = mean - 2 * error, mean + 2 * error
    if measure == "coverage":
        low, high = low.clip(lower=0), high.clip(upper=1)
    text = with_errors(mean, error)
    return pd.DataFrame(
        {"label": summary["label"], "value": mean, "low": low, "high": high, "text": text}
    )


def _axis(measure: str, points: pd.DataFrame, *others: Any) -> Spec:
    """The axis of a column `value`. Widths that differ many times over get a logarithmic one."""
    values = np.concatenate([np.ravel(v) for v in (points["value"], *others)])
    values = values[np.isfinite(values)]
    if measure == "mean_width" and len(values) and 0 < 30 * values.min() < values.max():
        domain = np.exp(span(np.log(values), margin=0.08)).tolist()
        powers = 10.0 ** np.arange(np.floor(np.log10(domain[0])), np.log10(domain[1]))
        marks = np.outer(powers, [1, 3] if len(powers) < 5 else [1]).ravel()
        inside = marks[(domain[0] <= marks) & (marks <= domain[1])]
        ticks = inside[evenly(len(inside), 8)].tolist()
        axis = spec.plain_axis("value", None, domain, values=ticks, format="~g")
        axis["scale"] |= {"type": "log", "clamp": True}
        return axis
    domain = span(
        values, points["low"], points["high"], ([0] if measure == "n_fits" else []), margin=0.08
    )
    return spec.numeric_axis("value", None, domain, tickCount=5)


def _title(measure: str, axis: Spec) -> str:
    return TITLES[measure] + (" (log scale)" if axis["scale"].get("type") == "log" else "")


def _strips(
    summary: pd.DataFrame,
    repeats: pd.DataFrame | None,
    measure: str,
    notes: list[str],
    measures: list[str],
) -> Spec:
    """A strip for each candidate: its repeats, and their mean. The first panel has the labels."""
    points, labels = _points(summary, measure), list(summary["label"])
    is_coverage, width = measure == "coverage", 270 if len(measures) == 2 else 200
    aims = {"coverage": summary["target"].head(1), "difference": pd.Series([0.0])}
    target = aims.get(measure, summary["target"].head(0))
    cloud = pd.DataFrame({"label": [], "value": []})
    if repeats is not None and len(repeats) > len(summary) and measure != "difference":
        parts = (part.iloc[evenly(len(part), MOST_DOTS)] for _, part in repeats.groupby("label"))
        cloud = pd.concat(parts)[["label", measure]].rename(columns={measure: "value"})
        thinned = f"{MOST_DOTS} of the " if len(cloud) < len(repeats) else ""
        cloud = cloud[np.isfinite(cloud["value"])]
        notes = notes if is_coverage else [f"Dots: {thinned}repeats."]
    x = _axis(measure, points, cloud["value"], target)
    y = category("label", sort=None, scale={"domain": labels})
    y["axis"] = {"labels": measure == measures[0], "ticks": False, "domain": False}
    y["axis"] |= {"labelLimit": 0, "labelPadding": 6}
    # Multiples of the golden ratio spread evenly, and look the same each time.
    cloud = cloud.assign(jitter=(np.arange(len(cloud)) * 0.618034 % 1).round(3))
    jitter = quantity("jitter", scale={"domain": [-0.5, 1.5]})
    finite, infinite = points[np.isfinite(points["value"])], points[np.isinf(points["value"])]
    faint = {"color": theme.BLUE, "opacity": 0.3, "size": 16}
    dark = {"color": theme.INK, "opacity": 1}
    unbounded = {"text": "unbounded", "align": "right", "color": theme.RED, "fontWeight": "bold"}
    tip = spec.tooltip(label="method", text=TITLES[measure].lower())
    errors = {"x": on_field(x, "low"), "x2": {"field": "high"}}
    layers = [
        layer(cloud, "circle", faint, x=x, y=y, yOffset=jitter),
        layer(target.to_frame("value"), "rule", DASHED, x=x),
        layer(finite.dropna(), "rule", dark | {"size": 2}, **errors, y=y),
        layer(finite, "circle", dark | {"size": 55}, x=x, y=y, tooltip=tip),
        layer(infinite, "text", unbounded, x={"value": width}, y=y),
    ]
    if measure not in aims and finite["low"].notna().any():
        notes = [*notes, "Bars: ± 2 SE."]
    height = len(labels) * (34 if len(labels) < 10 else 24)
    return _panel(layers, _title(measure, x), notes, width, height)


def _lines(summary: pd.DataFrame, along: str, measure: str, last: bool, notes: list[str]) -> Spec:
    """A line for each method. The `last` panel of a row has the legend."""
    points = _points(summary, measure).assign(at=summary[along])
    finite, infinite = points[np.isfinite(points["value"])], points[np.isinf(points["value"])]
    # Only coverage has a target, and its guarantee is drawn only against the folds.
    aims = summary[["target", "guarantee", "label"]].assign(at=summary[along])
    aims = aims if measure == "coverage" else aims.head(0)
    proven = aims.dropna() if along == "folds" else aims.head(0)
    x = _across(along, np.sort(summary[along].unique()))
    y = _axis(measure, points, aims["target"], proven["guarantee"])
    labels = list(summary["label"].unique())
    legend = {"labelLimit": 260} if last and len(labels) > 1 else None

    def by_label(values: Sequence[str]) -> Spec:
        scale = {"domain": labels, "range": np.resize(values, len(labels)).tolist()}
        return category("label", scale=scale, legend=legend)

    if along == "target":
        target = layer(aims, "line", DASHED, x=x, y=on_field(y, "target"))
    else:
        target = layer(aims[["target"]].head(1), "rule", DASHED, y=on_field(y, "target"))
    shared = {"x": x, "color": by_label(theme.PALETTE)}
    tip = spec.tooltip(label="method", at=AXES[along], text=TITLES[measure].lower())
    grey = {"color": theme.GREY, "strokeDash": [2, 2], "point": {"color": theme.GREY, "size": 18}}
    layers = [
        target,
        layer(proven, "line", grey, x=x, y=on_field(y, "guarantee"), detail=category("label")),
        layer(finite, "line", {"size": 1.5}, **shared, y=y),
        layer(finite.dropna(), "rule", **shared, y=on_field(y, "low"), y2={"field": "high"}),
        layer(finite, "point", theme.dots(50), **shared, y=y, shape=by_label(SHAPES), tooltip=tip),
    ]
    # Methods that are unbounded at the same place are stacked, so that each shows.
    infinity = {"text": "∞", "fontSize": 18, "fontWeight": "bold"}
    for k, part in infinite.groupby(infinite.groupby("at").cumcount()):
        layers.append(layer(part, "text", infinity, **shared, y={"value": 6 + 11 * k}))
    if measure == "n_fits" and (summary["n_fits"] < summary["folds"]).any():
        notes = ["A fold for each row has a closed form."]
    elif measure != "coverage":
        notes = ["Bars: ± 2 SE."] if finite["low"].notna().any() else []
        if len(infinite):
            notes.append("∞: unbounded.")
    elif len(proven):
        notes = [*notes, "Dotted: the guarantee."]
    return _panel(layers, _title(measure, y), notes, 195 if along == "folds" else 260, 210)


def _across(along: str, places: np.ndarray) -> Spec:
    """The axis of a column `at`, with a tick at each place. Counts get a logarithmic one."""
    ticks = {"values": places.tolist(), "format": ",.9~r", "grid": False, "labelOverlap": "greedy"}
    if along == "target":
        return spec.plain_axis("at", AXES[along], span(places), **ticks)
    domain = np.exp(span(np.log(places), margin=0.06)).tolist()
    axis = spec.plain_axis("at", AXES[along], domain, **ticks)
    axis["scale"]["type"] = "log"
    return axis


def _panel(layers: list[Spec], title: str, notes: list[str], width: int, height: int) -> Spec:
    drawn = [one for one in layers if len(one["data"])] or layers[-1:]
    panel = spec.layered(drawn, title, notes, width, height)
    # Blank lines under a title keep the panels of a row level. Narrow ones have notes of two lines.
    lines = panel["title"].get("subtitle", [])
    lines += [" "] * ((2 if width <= 200 else 1) - len(lines))
    panel["title"] |= {"subtitle": lines, "fontSize": 12, "frame": "group"}
    return panel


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


def readable(summary: pd.DataFrame) -> pd.DataFrame:
    """The summary to read: each mean beside its error, and no column that says nothing."""
    first = "folds" if "folds" in summary else "method"
    keys = [k for k in ("n", "formula", first, "model", "score", "alpha") if k in summary]
    shown = {k: summary[k] for k in keys if k == first or summary[k].nunique() > 1}
    if summary["difference"].fillna(0).any():
        texts = with_errors(summary["difference"], summary["difference_se"])
        shown["difference"] = np.where(summary["difference"] == 0, "best", texts)
    for name in ("coverage", *SIZES, "interval_score", "quantile_score"):
        one_sided = "mean_bound" in summary
        if name in summary and not (one_sided and np.isinf(summary[name]).all()):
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
