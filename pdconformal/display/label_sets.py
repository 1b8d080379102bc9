"""Charts of label sets: a lane for each label, or a bar of outcomes for each class."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from pdconformal.display import markup, spec, theme
from pdconformal.display.arrangement import Roles
from pdconformal.display.grouping import named_groups
from pdconformal.display.spec import Spec, category, layer
from pdconformal.errors import ConformalError
from pdconformal.formula import column, numbers

FEW_ROWS, MOST_MARKS, MOST_CLASSES, MOST_PANELS = 30, 3000, 25, 12
OUTCOMES = {
    "1 label": theme.BLUE,
    "2 labels": "#56b4e9",
    "3 or more": "#b5dcf3",
    "Missed": theme.RED,
    "Empty set": theme.GREY,
}


def set_text(labels: object, any_other: bool = False, most: int = 6) -> str:
    """A set as "{a, b}"."""
    if not isinstance(labels, tuple):
        return "NaN"
    more = [f"{len(labels) - most:,} more"] if len(labels) > most else []
    if any_other:
        more.append("any other")
    return "{" + ", ".join([*markup.labels(labels[:most], 30), *more]) + "}"


class SetDrawing:
    """Lanes if there are few rows, or an axis to put them along. Otherwise bars."""

    def __init__(
        self,
        frame: pd.DataFrame,
        roles: Roles,
        classes: Sequence[Hashable],
        x: Hashable | None = None,
        facet: Hashable | None = None,
    ) -> None:
        frame = pd.DataFrame(frame)[column(frame, "labels", "plot").notna().to_numpy()]
        if not len(frame):
            raise ConformalError("No row has a set, so there is nothing to draw.")
        rows, count = _records(frame, roles), len(frame) / len(roles.alphas)
        self.facet, self.panels = None if facet is None else roles.title(facet), [""]
        if facet is not None:
            groups = named_groups(column(frame, facet, "facet"), MOST_PANELS)
            rows["panel"], self.panels = np.asarray(groups), list(groups.categories)
        few = x is None and count <= FEW_ROWS and frame.index.nunique() == count
        if x is None and not few and list(roles.predictors.values()) == ["numeric"]:
            x = next((name for name in roles.predictors if frame[name].dtype.kind in "iuf"), None)
        if few or x is not None:
            rows["x"] = markup.labels(frame.index) if few else _positions(frame, x)
            self.layers, self.notes, self.count = _lanes(rows, roles, classes, x)
        else:
            self.layers, self.notes, self.count = _bars(rows, roles)

    def chart(self, title: str | None = None) -> Spec:
        if self.facet is not None:
            return spec.faceted(self.layers, self.facet, self.panels, title, self.notes)
        height = self.count * (34 if self.count <= 6 else 20)
        return spec.layered(self.layers, title, self.notes, 480, height)


def _records(frame: pd.DataFrame, roles: Roles) -> pd.DataFrame:
    """The result's columns under fixed names, with any that it lacks filled in."""
    rows = frame[["pred", "labels"]].reset_index(drop=True)
    rows["size"], rows["panel"] = numbers(frame["size"]), ""
    rows["alpha"] = numbers(frame["alpha"]) if roles.long else roles.alphas[0]
    rows["covered"] = np.nan if roles.response is None else numbers(frame["covered"])
    rows["class"] = None if roles.response is None else frame[roles.response].array
    return rows


def _positions(frame: pd.DataFrame, x: Hashable) -> np.ndarray:
    values = column(frame, x, "x")
    if values.dtype.kind not in "iuf":
        raise ConformalError(f"x={x!r} must be a column of numbers. For groups, use facet={x!r}.")
    found = numbers(values)
    return np.where(np.isfinite(found), found, np.nan)


def _lanes(
    rows: pd.DataFrame, roles: Roles, classes: Sequence[Hashable], x: Hashable | None
) -> tuple[list[Spec], list[str], int]:
    notes = ["A blue mark puts that label in the row's set."]
    if x is not None:
        rows = rows.dropna(subset="x").sort_values("x", kind="stable")
        most = int(MOST_MARKS / (1 + rows["size"].mean())) if len(rows) else 1
        if len(rows) > most:
            notes.append(f"Thinned for drawing: {most:,} of {len(rows):,} sets.")
            rows = rows.iloc[spec.evenly(len(rows), most)]
    rows = rows.assign(text=[set_text(labels) for labels in rows["labels"]])
    members = rows[rows["size"] > 0].explode("labels")
    truth = rows[rows["covered"].notna() & (rows["alpha"] == roles.alphas[0])]
    counts = pd.concat([members["labels"], truth["class"].astype(object)]).value_counts()
    shown = list(dict.fromkeys([*classes, *counts.index]))
    if len(shown) > MOST_CLASSES:
        notes.append(f"Only the commonest of {len(shown):,} labels are drawn.")
        shown = [label for label in shown if label in set(counts.index[:MOST_CLASSES])]
    names = dict(zip(shown, markup.labels(shown, 30), strict=True))

    def data(part: pd.DataFrame, label: str) -> pd.DataFrame:
        lanes = [names.get(value) for value in part[label]]
        kept = ["x", "text", "panel"]
        return part[kept].assign(lane=lanes).dropna(subset="lane")

    style: Spec
    if x is None:
        along = category("x", "Row", scale={"domain": list(dict.fromkeys(rows["x"]))})
        along["axis"] = {"labelAngle": 0 if rows["x"].str.len().max() <= 2 else -45}
        mark, style = "square", {"size": 170, "opacity": 0.45}
    else:
        along = spec.numeric_axis("x", roles.title(x), spec.span(rows["x"]))
        mark, style = "tick", {"size": 18, "thickness": 2, "opacity": 0.4}
    shared = {
        "x": along,
        "y": category("lane", roles.name, scale={"domain": list(names.values())}),
        "tooltip": spec.tooltip(text="Set"),
    }
    dot, cross = (
        theme.dots(14, theme.INK, opacity=0.9),
        theme.dots(55, theme.RED, shape=theme.CROSS),
    )
    hit = truth["covered"] == 1
    layers = [
        layer(data(members, "labels"), mark, style | {"color": theme.BLUE}, **shared),
        layer(data(truth[hit], "class"), "point", dot, **shared),
        layer(data(truth[~hit], "class"), "point", cross, **shared),
    ]
    if len(roles.alphas) > 1:
        notes.append("It is darker if the sets of several targets hold it.")
    if len(truth):
        at = f" at {markup.percent(1 - roles.alphas[0])}" if len(roles.alphas) > 1 else ""
        notes.append(f"A dot is the true label, and a red cross is one that was missed{at}.")
    return layers, notes, len(names)


def _bars(rows: pd.DataFrame, roles: Roles) -> tuple[list[Spec], list[str], int]:
    checked = bool(rows["covered"].notna().any())
    notes = ["The sizes of the sets."]
    if checked:
        rows = rows[rows["covered"].notna()]
        notes = ["Blue sets hold the true label. The dashed line is the target."]
    groups = named_groups(rows["class" if checked else "pred"].astype("category"), MOST_CLASSES)
    # Each row's place among the OUTCOMES.
    cases = [rows["size"] == 0, rows["covered"] == 0]
    kind = np.select(cases, [4, 3], np.minimum(rows["size"], 3) - 1).astype(int)
    rows = rows.assign(group=groups, kind=kind)
    keys = ["panel", "group", "alpha"]
    table = rows.groupby([*keys, "kind"], observed=True).size().rename("count").reset_index()
    total = table.groupby(keys, observed=True)["count"].transform("sum")
    table["to"] = table.groupby(keys, observed=True)["count"].cumsum() / total
    table["from"] = table["to"] - table["count"] / total
    table["outcome"] = np.array([*OUTCOMES])[table["kind"]]
    table["text"] = [f"{c:,} of {n:,}" for c, n in zip(table["count"], total, strict=True)]
    table["bar"] = table.pop("group").astype(str)
    if len(roles.alphas) > 1:
        table["bar"] += [f", {markup.percent(1 - alpha)}" for alpha in table["alpha"]]
    table["target"] = 1 - table["alpha"]
    bars = list(dict.fromkeys(table["bar"]))
    y = category(
        "bar", f"{'True' if checked else 'Likeliest'} {roles.name}", scale={"domain": bars}
    )
    x = spec.share_axis("from", "Share of rows", tickCount=6)
    used = [name for name in OUTCOMES if name in set(table["outcome"])]
    colour = category("outcome", scale={"domain": used, "range": [OUTCOMES[k] for k in used]})
    tips, style = spec.tooltip(outcome="Set", text="Rows"), {"height": {"band": 0.7}}
    layers = [layer(table, "bar", style, x=x, x2={"field": "to"}, y=y, color=colour, tooltip=tips)]
    if checked:
        target, dashed = (
            table.drop_duplicates(["panel", "bar"]),
            theme.DASHED | {"color": theme.INK},
        )
        across = {"y": y | {"bandPosition": 0}, "y2": {"field": "bar", "bandPosition": 1}}
        layers.append(layer(target, "rule", dashed, x=spec.on_field(x, "target"), **across))
    return layers, notes, len(bars)
