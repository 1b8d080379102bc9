"""Charts as Vega-Lite dictionaries, which can be drawn without the seconds that Altair takes.

A layer's data is a DataFrame with fixed column names. The user's names go only in titles, since
Vega-Lite would read `Sepal.Length` as a path.
"""

from __future__ import annotations

import json
import math
import re
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.core.rows import evenly as evenly
from pdconformal.display import theme

Spec = dict[str, Any]

#: The `resolve` of charts side by side, whose legends Vega-Lite would otherwise merge.
OWN_LEGENDS = {"scale": dict.fromkeys(("color", "fill", "shape", "opacity"), "independent")}

#: Characters that XML or Vega's expressions cannot hold. The first kind ends the whole process.
_UNDRAWABLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\u2028\u2029\ud800-\udfff\ufffe\uffff]")
#: Vega takes these for code, even in quotes: "if", and what every JavaScript object has.
_RESERVED = re.compile(
    r"if|constructor|hasOwnProperty|isPrototypeOf|propertyIsEnumerable|to(Locale)?String|valueOf"
    r"|__\w+__"
)


def layer(data: pd.DataFrame, mark: str, style: Spec | None = None, **encoding: Any) -> Spec:
    """One kind of mark. Channels that are None are left out."""
    channels = {name: channel for name, channel in encoding.items() if channel is not None}
    # Vega-Lite's own description would paste the titles, unescaped, into an expression.
    channels["description"] = {"value": mark}
    return {"data": data, "mark": {"type": mark, **(style or {})}, "encoding": channels}


def layered(
    layers: list[Spec],
    title: str | None = None,
    notes: Iterable[str] = (),
    width: int = theme.WIDTH,
    height: int = theme.HEIGHT,
) -> Spec:
    """One chart of these layers, with the notes under its title."""
    return {"layer": layers, "width": width, "height": height, **_heading(title, notes, width)}


def faceted(
    layers: list[Spec], by: str, panels: list[str], title: str | None, notes: Iterable[str]
) -> Spec:
    """A grid of charts with shared axes. Each layer's data names its panel in a column `panel`."""
    across, width = panel_grid(len(panels))
    # The layers of a facet share one table, so each picks its own rows from it.
    data = pd.concat(one["data"].assign(table=k) for k, one in enumerate(layers))
    parts = [
        {
            "mark": one["mark"],
            "encoding": one["encoding"],
            "transform": [{"filter": {"field": "table", "equal": k}}],
        }
        for k, one in enumerate(layers)
    ]
    return {
        "data": data,
        "facet": category("panel", by, sort=panels),
        "columns": across,
        "spacing": 14,
        "spec": {"layer": parts, "width": width, "height": min(240, width * 3 // 4)},
        **_heading(title, notes, across * width),
    }


def stacked(rows: list[list[Spec]], own_legends: bool) -> Spec:
    """Rows of charts, one under another."""
    resolve = {"resolve": OWN_LEGENDS if own_legends else {"scale": {"color": "shared"}}}
    beside = [{"hconcat": row, **resolve} for row in rows]
    return beside[0] if len(beside) == 1 else {"vconcat": beside, **resolve}


def panel_grid(count: int) -> tuple[int, int]:
    """How many of `count` panels go side by side, and the width of each."""
    across = max(1, count) if count <= 3 else 2 if count == 4 else 3 if count <= 9 else 4
    return across, min(theme.WIDTH, 690 // across)


def _heading(title: str | None, notes: Iterable[str], width: int) -> Spec:
    lines = textwrap.wrap(" ".join(notes), width // 5)
    return {"title": {"text": title, **({"subtitle": lines} if lines else {})}} if title else {}


def quantity(field: str, title: object = None, **more: Any) -> Spec:
    return {"field": field, "type": "quantitative", "title": _title(title), **more}


def category(field: str, title: object = None, **more: Any) -> Spec:
    return quantity(field, title, type="nominal", **more)


def in_order(field: str, levels: Iterable[str], title: object = None, **more: Any) -> Spec:
    """Categories, in the order in which they first come among `levels`."""
    return category(field, title, scale={"domain": list(dict.fromkeys(levels))}, **more)


def styled(field: str, looks: dict[str, Any], title: object = None, **more: Any) -> Spec:
    """Categories, each with its own colour, shape or opacity."""
    return category(field, title, scale={"domain": [*looks], "range": [*looks.values()]}, **more)


def numeric_axis(field: str, title: object, domain: Sequence[float], **axis: Any) -> Spec:
    """Its labels stay short for very large and very small numbers."""
    size = max(map(abs, domain))
    extreme = not 1e-4 < size < 1e10 and domain[1] - domain[0] > 0.01 * size
    form = ".3~g" if extreme else "f" if size < 10_000 else ",f"  # a year takes no comma
    return plain_axis(field, title, domain, **{"tickCount": 7, "format": form, **axis})


def plain_axis(field: str, title: object, domain: Iterable[float], /, **axis: Any) -> Spec:
    """It runs over exactly `domain`."""
    scale = {"domain": list(domain), "nice": False, "zero": False}
    return quantity(field, title, scale=scale, axis=axis)


def share_axis(field: str, title: object, lowest: float = 0, **axis: Any) -> Spec:
    """Percentages, up to 100%."""
    return plain_axis(field, title, [float(max(0, lowest)), 1], format="~%", **axis)


def time_axis(field: str, title: object, domain: Sequence[float], **axis: Any) -> Spec:
    """For milliseconds since 1970. UTC shows the table's clock times, wherever the browser is."""
    scale = {"type": "utc", "domain": list(domain)}
    return quantity(field, title, scale=scale, axis=axis, type="temporal")


def named_ticks(names: list[str]) -> Spec:
    """The settings of an axis whose positions 1, 2, ... have these names."""
    return {
        "values": list(range(1, len(names) + 1)),
        "tickCount": len(names) + 3,  # with fewer, Vega would drop some of the values
        "labelExpr": f"{json.dumps(drawable(names))}[datum.value - 1]",
        "labelFlush": False,
        "labelOverlap": False,
    }


def on_field(axis: Spec, field: str) -> Spec:
    """The same axis, for a layer that draws another column along it."""
    return axis | {"field": field}


def _title(title: object) -> str | None:
    return None if title is None else " ".join(str(title).splitlines())


def colours(field: str, title: object, levels: list[str], **more: Any) -> Spec:
    """A colour for each level. Spare colours serve another chart's levels in a shared legend."""
    palette = list(theme.PALETTE)
    if theme.OTHER in levels:
        palette.insert(levels.index(theme.OTHER), theme.PALE)
    return category(field, title, scale={"domain": levels, "range": palette}, **more)


def tooltip(**titles: object) -> list[Spec]:
    """A tooltip of fields that hold text, each under its title."""
    taken = {"title", "image"}  # which Vega's tooltip would show as a heading and fetch as a URL
    lines = []
    for field, title in titles.items():
        # These two would end the string in the expression that Vega-Lite builds.
        text = str(_title(title)).replace("\\", "\N{SET MINUS}").replace('"', "\N{DOUBLE PRIME}")
        while text in taken:
            text += "\N{NO-BREAK SPACE}"
        taken.add(text)
        lines.append(category(field, text))
    return lines


def span(*values: Any, margin: float = 0.05) -> tuple[float, float]:
    """An axis that holds every finite value."""
    finite = np.concatenate([np.ravel(np.asarray(v, dtype=float)) for v in values])
    finite = finite[np.isfinite(finite)]
    low, high = (float(finite.min()), float(finite.max())) if len(finite) else (0.0, 0.0)
    room = margin * (high - low) or 0.1 * abs(high) or 1.0
    return low - room, high + room


def span_without_outliers(
    values: Any, needed: Any, reach: float, margin: float
) -> tuple[float, float]:
    """A span of all the `needed` values, and of those others that would not squash them flat.

    It goes beyond the needed values and the others' quartiles by at most `reach` times their range.
    """
    values = np.ravel(values)
    values = values[np.isfinite(values)]
    quartiles: Any = np.quantile(values, [0.25, 0.75], method="nearest") if len(values) else []
    low, high = span(quartiles, needed, margin=reach)
    return span(values[(low <= values) & (values <= high)], needed, margin=margin)


def drawable(part: Any) -> Any:
    """A chart, or any part of one, with each text and number in a form that Vega can draw."""
    if isinstance(part, dict):
        return {key: drawable(value) for key, value in part.items()}
    if isinstance(part, list):
        return [drawable(item) for item in part]
    if isinstance(part, float) and not math.isfinite(part):
        return None
    if not isinstance(part, str):
        return part
    if _RESERVED.fullmatch(part):
        return part + "\N{NO-BREAK SPACE}"
    return _UNDRAWABLE.sub(lambda found: f"<U+{ord(found[0]):04X}>", part)


def records(data: pd.DataFrame) -> list[dict[str, Any]]:
    """Each row as JSON can hold it."""
    return drawable(data.to_dict("records"))


def as_json(spec: Spec) -> Spec:
    """The whole chart as JSON can hold it, with the theme, and with its tables as `datasets`."""
    datasets: Spec = {}

    def set_aside(table: pd.DataFrame) -> Spec:
        name = f"table_{len(datasets)}"
        datasets[name] = records(table)
        return {"name": name}

    skeleton = json.loads(json.dumps(drawable(spec), default=set_aside))
    return {**skeleton, "datasets": datasets, "config": theme.CONFIG}
