"""Predictive distributions on show: the table of quantiles, and the distribution functions."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array
from pdconformal.display import markup, spec, theme
from pdconformal.display.spec import Spec, layer
from pdconformal.display.table import CaptionedFrame

MOST_CURVES = 8
MOST_STEPS = 250  # of each curve
ON_AVERAGE = "The {} are calibrated on average over rows, not for each row."

# Lines, since a dot stands for a response.
_LEGEND = {"labelLimit": 320, "symbolType": "stroke", "symbolStrokeWidth": 3, "symbolSize": 200}


class QuantileTable(CaptionedFrame):
    """A column for each level, as `Fit.quantiles` returns it."""

    def _caption(self) -> list[str]:
        level, [guarantee] = self._facts["level"], self._facts["checks"].guarantees.values()
        side = "an upper" if level >= 0.5 else "a lower"
        on_average = [ON_AVERAGE.format("quantiles")] if guarantee.value >= 0 else []
        return [
            f"Predictive quantiles of {self._facts['name']}",
            " ".join([*on_average, "Each quantile is a one-sided bound."]),
            f"For {level:g}, as {side} bound: {guarantee.words}",
        ]


def distribution_chart(
    response: str,
    names: Sequence[str],
    chances_below: Callable[[Array], Array],
    likely: Array,
    observed: Array,
    n_rows: int,
    worth: str,
    marked: Array,
    event: str,
) -> Spec:
    """`chances_below` takes limits with a column for each row. `likely` are likely responses.

    `marked` are the limits of an `event`, whose chances are in the names.
    """
    # A first pass over a wide range finds where the curves rise.
    low, high = likely.min(), likely.max()
    wide = np.linspace(2 * low - high, 2 * high - low, 5000)
    first = chances_below(np.tile(wide[:, None], len(names)))
    rising = (first > first[0] + 0.004) & (first < first[-1] - 0.004)
    domain = spec.span(wide[rising.any(axis=1)], likely[-len(names) :], observed, marked)
    steps = np.linspace(*domain, MOST_STEPS)
    limits = np.vstack([np.tile(steps[:, None], len(names)), observed])
    lines, marks = [], []
    for name, at, chance in zip(names, limits.T, chances_below(limits).T, strict=True):
        table = pd.DataFrame({"row": name, "y": at, "p": chance})
        lines.append(table.iloc[:-1])
        marks.append(table.iloc[-1:].dropna())
    points = pd.concat(marks, ignore_index=True)
    points["y_text"], points["p_text"] = markup.cells(points["y"]), markup.cells(points["p"], 3)
    notes = [worth]
    if len(points):
        notes.append("Dots mark the responses.")
    if n_rows > len(names):
        notes.append(f"The first {len(names)} of {n_rows:,} rows are drawn.")
    shared = {
        "x": spec.numeric_axis("y", response, domain, tickCount=6),
        "y": spec.share_axis("p", "Chance of that or less"),
        "color": spec.colours(
            "row", f"Chance: {event}" if event else None, list(names), legend=_LEGEND
        ),
    }
    tips = spec.tooltip(row="Row", y_text=response, p_text="Chance of that or less")
    layers = [
        layer(pd.concat(lines, ignore_index=True), "line", **shared),
        layer(points, "point", theme.dots(70), tooltip=tips, **shared),
    ]
    if event:
        rules = pd.DataFrame({"y": np.unique(marked)})
        layers.append(layer(rules, "rule", theme.DASHED, x=shared["x"]))
    return spec.layered(layers, f"Predictive distribution of {response}", notes, 480, 260)
