"""A study's table and charts, from its summary and the rows of its repeats."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from pdconformal.display import markup, theme
from pdconformal.display.spec import (
    OWN_LEGENDS,
    Spec,
    category,
    evenly,
    fixed,
    layer,
    layered,
    quantity,
    span,
    ticks,
    tooltip,
)

MOST_DOTS = 150  # repeats drawn for each method
MOST_ALPHAS = 4  # each has a row of panels
TITLES = {
    "coverage": "Coverage",
    "mean_width": "Mean width",
    "mean_size": "Mean size",
    "mean_bound": "Mean bound",
    "interval_score": "Interval score",
    "quantile_score": "Quantile score",
    "difference": "Difference",
    "n_fits": "Model fits",
}
SIZES = ("mean_size", "mean_width", "mean_bound")  # the last that a study has is drawn
AXES = {"n": "training rows", "folds": "folds", "target": "target coverage"}


def digest(summary: pd.DataFrame) -> pd.DataFrame:
    """The summary to read: each mean beside its error, and no column that says nothing."""
    first = "folds" if "folds" in summary else "method"
    keys = [k for k in ("n", "formula", first, "model", "score", "alpha") if k in summary]
    shown = {k: summary[k] for k in keys if k == first or summary[k].nunique() > 1}
    for name in ("coverage", *SIZES, "interval_score", "quantile_score"):
        one_sided = "mean_bound" in summary
        if name in summary and not (one_sided and np.isinf(summary[name]).all()):
            shown[TITLES[name].lower()] = _with_errors(summary[name], summary[f"{name}_se"])
    if summary["difference"].fillna(0).any():
        texts = _with_errors(summary["difference"], summary["difference_se"])
        shown["difference"] = np.where(summary["difference"] == 0, "best", texts)
    if np.any(summary.get("n_infinite", 0)):
        shown["median width"] = [
            t.replace("inf", "∞") for t in markup.cells(summary["median_width"], 3)
        ]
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


def _with_errors(means: pd.Series, errors: pd.Series) -> list[str]:
    """To the places that the typical error calls for."""
    typical = errors[errors > 1e-9 * means.abs()].median()
    places = 3 if means.name == "coverage" else None
    if places is None and 1e-6 < typical < 1e12:
        places = max(0, 1 - int(np.floor(np.log10(typical))))

    def text(value: float) -> str:
        return markup.number(value) if places is None or np.isinf(value) else f"{value:.{places}f}"

    return [
        text(mean) + f" ± {text(error)}" * bool(np.isfinite(error))
        for mean, error in zip(means, errors, strict=True)
    ]


def pictures(summary: pd.DataFrame, repeats: pd.DataFrame | None) -> str:
    """The panels as one picture in HTML."""
    rows = [{"hconcat": row, "resolve": OWN_LEGENDS} for row in panels(summary, repeats)]
    return markup.image({"vconcat": rows, "resolve": OWN_LEGENDS}, "Charts of the study")


def chart(summary: pd.DataFrame, repeats: pd.DataFrame | None, title: Spec) -> Any:
    """The panels as one Altair chart."""
    import altair as alt

    from pdconformal.display.chart import from_spec

    rows = [
        alt.hconcat(*map(from_spec, row)).resolve_scale(color="independent", shape="independent")
        for row in panels(summary, repeats)
    ]
    return (rows[0] if len(rows) == 1 else alt.vconcat(*rows)).properties(title=title)


def panels(summary: pd.DataFrame, repeats: pd.DataFrame | None) -> list[list[Spec]]:
    """Rows of charts: against the folds, the sample size or many alphas, or else by method."""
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
        return [[_lines(summary, "target", m, m == measures[-1], []) for m in measures]]
    measures += ["n_fits"] * (along == "folds")
    rows = []
    for alpha in alphas[evenly(len(alphas), MOST_ALPHAS)]:
        means, row = summary[summary["alpha"] == alpha], []
        for measure in measures:
            notes = [f"Dashed: the target, {markup.percent(1 - alpha)}."] * (measure == "coverage")
            if measure == "coverage" and len(alphas) > MOST_ALPHAS:
                notes.append(f"{MOST_ALPHAS} of {len(alphas)} alphas are drawn.")
            if along:
                row.append(_lines(means, along, measure, measure == measures[-1], notes))
            else:
                dots = None if repeats is None else repeats[repeats["alpha"] == alpha]
                row.append(_strips(means, dots, measure, notes))
        rows.append(row)
    return rows


def _points(summary: pd.DataFrame, measure: str) -> pd.DataFrame:
    """Each mean, with two standard errors on either side."""
    mean = summary[measure]
    error = summary[f"{measure}_se"] if f"{measure}_se" in summary else mean * np.nan
    low, high = mean - 2 * error, mean + 2 * error
    if measure == "coverage":
        low, high = low.clip(lower=0), high.clip(upper=1)
    text = _with_errors(mean, error)
    return pd.DataFrame(
        {"label": summary["label"], "value": mean, "low": low, "high": high, "text": text}
    )


def _scale(measure: str, points: pd.DataFrame, *others: Any) -> tuple[Spec, Spec]:
    """A scale and an axis. Widths that differ many times over get a logarithmic one."""
    values = np.concatenate([np.ravel(v) for v in (points["value"], *others)])
    values = values[np.isfinite(values)]
    if measure == "mean_width" and len(values) and 0 < 30 * values.min() < values.max():
        domain = np.exp(span(np.log(values), margin=0.08)).tolist()
        powers = 10.0 ** np.arange(np.floor(np.log10(domain[0])), np.log10(domain[1]))
        marks = np.outer(powers, [1, 3] if len(powers) < 5 else [1]).ravel()
        inside = marks[(domain[0] <= marks) & (marks <= domain[1])]
        axis = {"values": inside[evenly(len(inside), 8)].tolist(), "format": "~g"}
        return fixed(domain) | {"type": "log", "clamp": True}, axis
    domain = span(values, points["low"], points["high"], [0] * (measure == "n_fits"), margin=0.08)
    return fixed(domain), ticks(domain, tickCount=5)


def _title(measure: str, scale: Spec) -> str:
    return TITLES[measure] + " (log scale)" * (scale.get("type") == "log")


def _strips(
    summary: pd.DataFrame, dots: pd.DataFrame | None, measure: str, notes: list[str]
) -> Spec:
    """A strip for each method: its repeats, and their mean."""
    points, labels, first = _points(summary, measure), list(summary["label"]), measure == "coverage"
    target = summary["target"].iloc[: int(first)]
    cloud = pd.DataFrame({"label": [], "value": []})
    if dots is not None and len(dots) > len(summary):
        parts = (part.iloc[evenly(len(part), MOST_DOTS)] for _, part in dots.groupby("label"))
        cloud = pd.concat(parts)[["label", measure]].rename(columns={measure: "value"})
        thinned = f"{MOST_DOTS} of the " * (len(cloud) < len(dots))
        cloud = cloud[np.isfinite(cloud["value"])]
        notes = notes if first else [f"Dots: {thinned}repeats."]
    scale, axis = _scale(measure, points, cloud["value"], target)
    y = category("label", sort=None, scale={"domain": labels})
    y["axis"] = {"labels": first, "ticks": False, "domain": False, "labelLimit": 280}
    y["axis"] |= {"labelPadding": 6}

    def x(field: str) -> Spec:
        return quantity(field, scale=scale, axis=axis)

    # Multiples of the golden ratio spread evenly, and look the same each time.
    cloud = cloud.assign(jitter=(np.arange(len(cloud)) * 0.618034 % 1).round(3))
    offset = quantity("jitter", scale={"domain": [-0.5, 1.5]})
    del offset["title"]
    finite = points[np.isfinite(points["value"])]
    faint = {"color": theme.BLUE, "opacity": 0.3, "size": 16}
    dark = {"color": theme.INK, "opacity": 1}
    tip = tooltip(label="method", text=TITLES[measure].lower())
    layers = [
        layer(cloud, "circle", faint, x=x("value"), y=y, yOffset=offset),
        layer(target.to_frame("value"), "rule", _TARGET, x=x("value")),
        layer(finite.dropna(), "rule", dark | {"size": 2}, x=x("low"), x2={"field": "high"}, y=y),
        layer(finite, "circle", dark | {"size": 55}, x=x("value"), y=y, tooltip=tip),
        layer(
            points[np.isinf(points["value"])],
            "text",
            {"text": "unbounded", "align": "right", "color": theme.RED, "fontWeight": "bold"},
            x={"value": 270},
            y=y,
        ),
    ]
    if not first and finite["low"].notna().any():
        notes = [*notes, "Bars: ± 2 SE."]
    height = len(labels) * (34 if len(labels) < 10 else 24)
    return _panel(layers, _title(measure, scale), notes, 270, height)


_TARGET = {"color": theme.RED, "strokeDash": [5, 3], "size": 1.5}


def _lines(summary: pd.DataFrame, along: str, measure: str, last: bool, notes: list[str]) -> Spec:
    """A line for each method."""
    points = _points(summary, measure).assign(at=summary[along])
    labels, places = list(summary["label"].unique()), np.sort(summary[along].unique())
    marks = summary[["target", "guarantee", "label"]].assign(at=summary[along])
    marks = marks.iloc[: None if measure == "coverage" else 0]
    proven = marks.dropna().iloc[: None if along == "folds" else 0]
    scale, axis = _scale(measure, points, marks["target"], proven["guarantee"])
    across = fixed(span(places))
    if along != "target":
        across = fixed(np.exp(span(np.log(places), margin=0.06)).tolist()) | {"type": "log"}
    at = {"values": places.tolist(), "format": ",.9~r", "grid": False, "labelOverlap": "greedy"}
    x = quantity("at", AXES[along], scale=across, axis=at)

    def y(field: str) -> Spec:
        return quantity(field, scale=scale, axis=axis)

    colours = [theme.PALETTE[k % len(theme.PALETTE)] for k in range(len(labels))]
    shapes = [_SHAPES[k % len(_SHAPES)] for k in range(len(labels))]
    legend = {"labelLimit": 260} if last and len(labels) > 1 else None
    colour = category("label", scale={"domain": labels, "range": colours}, legend=legend)
    shape = category("label", scale={"domain": labels, "range": shapes}, legend=legend)
    finite, infinite = points[np.isfinite(points["value"])], points[np.isinf(points["value"])]
    tip = tooltip(label="method", at=AXES[along], text=TITLES[measure].lower())
    solid = {"filled": True, "opacity": 1, "size": 50}
    target = layer(marks[["target"]].iloc[:1], "rule", _TARGET, y=y("target"))
    if along == "target":
        target = layer(marks, "line", _TARGET, x=x, y=y("target"))
        notes = ["Dashed: the target."] * (measure == "coverage")
    grey = {"color": theme.GREY, "strokeDash": [2, 2], "point": {"color": theme.GREY, "size": 18}}
    # Methods that are unbounded at the same place are stacked, so that each shows.
    edge = infinite.assign(row=infinite.groupby("at").cumcount())
    unbounded = [
        layer(part, "text", _INFINITY, x=x, y={"value": 6 + 11 * row}, color=colour)
        for row, part in edge.groupby("row")
    ]
    layers = [
        target,
        layer(proven, "line", grey, x=x, y=y("guarantee"), detail={"field": "label", **_NOMINAL}),
        layer(finite, "line", {"size": 1.5}, x=x, y=y("value"), color=colour),
        layer(finite.dropna(), "rule", x=x, y=y("low"), y2={"field": "high"}, color=colour),
        layer(finite, "point", solid, x=x, y=y("value"), color=colour, shape=shape, tooltip=tip),
        *unbounded,
    ]
    notes = [*notes, "Dotted: the guarantee."] if len(proven) else notes
    if measure != "coverage":
        notes = ["Bars: ± 2 SE."] * bool(finite["low"].notna().any())
        notes += ["∞: unbounded."] * bool(len(infinite))
    if measure == "n_fits" and (summary["n_fits"] < summary["folds"]).any():
        notes = ["A fold for each row has a closed form."]
    return _panel(layers, _title(measure, scale), notes, 195 if along == "folds" else 260, 210)


_SHAPES = ("circle", "square", "triangle-up", "diamond", "cross", "triangle-down", "triangle-left")
_INFINITY = {"text": "∞", "fontSize": 18, "fontWeight": "bold"}
_NOMINAL = {"type": "nominal"}


def _panel(layers: list[Spec], title: str, notes: list[str], width: int, height: int) -> Spec:
    drawn = [one for one in layers if len(one["data"])] or layers[-1:]
    spec = layered(drawn, title, notes, width, height)
    # Two lines under every title of a row keep its panels level, also as separate pictures.
    lines = [*spec["title"].get("subtitle", []), " ", " "]
    spec["title"] |= {"subtitle": lines[: max(len(lines) - 2, 2 if width < 200 else 1)]}
    spec["title"] |= {"fontSize": 12, "frame": "group"}
    return spec
