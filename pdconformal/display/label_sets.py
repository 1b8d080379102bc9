"""Charts of label sets: a lane for each label, or a bar of outcomes for each class."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from pdconformal.display import markup
from pdconformal.display.arrangement import Roles
from pdconformal.display.grouping import named_groups
from pdconformal.display.plot import Plot
from pdconformal.display.spec import (
    Spec,
    evenly,
    faceted,
    in_order,
    layered,
    numeric_axis,
    share_axis,
    span,
    styled,
    tooltip,
)
from pdconformal.display.theme import BLUE, CROSS, DASHED, GREY, INK, RED, dots
from pdconformal.errors import ConformalError
from pdconformal.formula import column, numbers

FEW_ROWS, MOST_MARKS, MOST_CLASSES, MOST_PANELS = 30, 3000, 25, 12
OUTCOMES = {
    "1 label": BLUE,
    "2 labels": "#56b4e9",
    "3 or more": "#b5dcf3",
    "Missed": RED,
    "Empty set": GREY,
}


def set_text(labels: object, any_other: bool = False, most: int = 6) -> str:
    """A set as "{a, b}"."""
    if not isinstance(labels, tuple):
        return "NaN"
    more = [f"{len(labels) - most:,} more"] if len(labels) > most else []
    if any_other:
        more.append("any other")
    return "{" + ", ".join([*markup.labels(labels[:most], 30), *more]) + "}"


def chart(
    frame: pd.DataFrame,
    roles: Roles,
    classes: Sequence[Hashable],
    title: str,
    x: Hashable | None,
    facet: Hashable | None,
) -> Spec:
    """Lanes if there are few rows, or an axis to put them along. Otherwise bars."""
    frame = frame[column(frame, "labels", "plot").notna().to_numpy()]
    if not len(frame):
        raise ConformalError("No row has a set, so there is nothing to draw.")
    # The result's columns under fixed names, with any that it lacks filled in.
    rows = frame[["pred", "labels"]].reset_index(drop=True)
    rows = rows.assign(size=numbers(frame["size"]), panel="", covered=np.nan, truth=None)
    rows["alpha"] = numbers(frame["alpha"]) if roles.long else roles.alphas[0]
    if roles.response is not None:
        rows["covered"], rows["truth"] = numbers(frame["covered"]), frame[roles.response].array
    if facet is not None:
        rows["panel"] = named_groups(column(frame, facet, "facet"), MOST_PANELS)
    count = len(frame) / len(roles.alphas)
    few = x is None and count <= FEW_ROWS and frame.index.nunique() == count
    if x is None and not few and list(roles.predictors.values()) == ["numeric"]:
        x = next((name for name in roles.predictors if frame[name].dtype.kind in "iuf"), None)
    if few or x is not None:
        rows["x"] = markup.labels(frame.index) if few else _positions(frame, x)
        plot, notes = _lanes(rows, roles, classes, x)
    else:
        plot, notes = _bars(rows, roles)
    if facet is not None:
        panels = list(rows["panel"].cat.categories)
        return faceted(plot.layers, roles.title(facet), panels, title, notes)
    lanes = len(plot.channels["y"]["scale"]["domain"])
    return layered(plot.layers, title, notes, 480, lanes * (34 if lanes <= 6 else 20))


def _positions(frame: pd.DataFrame, x: Hashable) -> np.ndarray:
    values = column(frame, x, "x")
    if values.dtype.kind not in "iuf":
        raise ConformalError(f"x={x!r} must be a column of numbers. For groups, use facet={x!r}.")
    return numbers(values)


def _lanes(
    rows: pd.DataFrame, roles: Roles, classes: Sequence[Hashable], x: Hashable | None
) -> tuple[Plot, list[str]]:
    notes = ["A blue mark puts that label in the row's set."]
    if x is None:
        along = in_order("x", rows["x"], "Row")
        along["axis"] = {"labelAngle": 0 if rows["x"].str.len().max() <= 2 else -45}
        mark, style = "square", dots(170, opacity=0.45)
    else:
        rows = rows[np.isfinite(rows["x"])].sort_values("x", kind="stable")
        most = int(MOST_MARKS / (1 + rows["size"].mean())) if len(rows) else 1
        if len(rows) > most:
            notes.append(f"Thinned for drawing: {most:,} of {len(rows):,} sets.")
            rows = rows.iloc[evenly(len(rows), most)]
        along = numeric_axis("x", roles.title(x), span(rows["x"]))
        mark, style = "tick", dots(18, thickness=2, opacity=0.4)
    rows = rows.assign(text=[set_text(labels) for labels in rows["labels"]])
    members = rows[rows["size"] > 0].explode("labels")
    known = rows[rows["covered"].notna() & (rows["alpha"] == roles.alphas[0])]
    counts = pd.concat([members["labels"], known["truth"].astype(object)]).value_counts()
    shown = list(dict.fromkeys([*classes, *counts.index]))
    if len(shown) > MOST_CLASSES:
        notes.append(f"Only the commonest of {len(shown):,} labels are drawn.")
        shown = [label for label in shown if label in set(counts.index[:MOST_CLASSES])]
    names = dict(zip(shown, markup.labels(shown, 30), strict=True))
    plot = Plot(x=along, y=in_order("lane", names.values(), roles.name))

    def add(part: pd.DataFrame, label: str, mark: str, style: Spec) -> None:
        data = part[["x", "text", "panel"]].assign(lane=[names.get(k) for k in part[label]])
        plot.add(data.dropna(), mark, style, tooltip=tooltip(text="Set"))

    add(members, "labels", mark, style)
    add(known[known["covered"] == 1], "truth", "point", dots(14, INK, opacity=0.9))
    add(known[known["covered"] == 0], "truth", "point", dots(55, RED, shape=CROSS))
    at = ""
    if len(roles.alphas) > 1:
        notes.append("It is darker if the sets of several targets hold it.")
        at = f" at {markup.percent(1 - roles.alphas[0])}"
    if len(known):
        notes.append(f"A dot is the true label, and a red cross is one that was missed{at}.")
    return plot, notes


def _bars(rows: pd.DataFrame, roles: Roles) -> tuple[Plot, list[str]]:
    checked = rows["covered"].notna().any()
    note, label, title = "The sizes of the sets.", "pred", f"Likeliest {roles.name}"
    if checked:
        rows, label, title = rows.dropna(subset="covered"), "truth", f"True {roles.name}"
        note = "Blue sets hold the true label. The dashed line is the target."
    groups = named_groups(rows[label].astype("category"), MOST_CLASSES)
    # Each row's place among the OUTCOMES.
    cases = [rows["size"] == 0, rows["covered"] == 0]
    kind = np.select(cases, [4, 3], np.minimum(rows["size"], 3) - 1).astype(int)
    rows, keys = rows.assign(bar=groups, kind=kind), ["panel", "bar", "alpha"]
    table = rows.groupby([*keys, "kind"], observed=True).size().reset_index(name="count")
    total = table.groupby(keys, observed=True)["count"].transform("sum")
    table = table.assign(
        share=table["count"] / total,
        outcome=np.array([*OUTCOMES])[table["kind"]],
        text=[f"{c:,} of {n:,}" for c, n in zip(table["count"], total, strict=True)],
        bar=table["bar"].astype(str),
        target=1 - table["alpha"],
    )
    if len(roles.alphas) > 1:
        table["bar"] += [f", {markup.percent(target)}" for target in table["target"]]
    y = in_order("bar", table["bar"], title)
    plot = Plot(x=share_axis("share", "Share of rows", tickCount=6), y=y)
    used = {name: colour for name, colour in OUTCOMES.items() if name in set(table["outcome"])}
    tips, style = tooltip(outcome="Set", text="Rows"), {"height": {"band": 0.7}}
    plot.add(table, "bar", style, color=styled("outcome", used), order="kind", tooltip=tips)
    if checked:
        across = {"y": y | {"bandPosition": 0}, "y2": {"field": "bar", "bandPosition": 1}}
        targets = table.drop_duplicates(keys)
        plot.add(targets, "rule", DASHED | {"color": INK}, x="target", **across)
    return plot, [note]
