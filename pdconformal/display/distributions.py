"""Predictive distributions on show: the table of quantiles, and the distribution functions."""

from __future__ import annotations

from collections.abc import Sequence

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
        on_average = [ON_AVERAGE.format("quantiles")] * (guarantee.value >= 0)
        return [
            f"Predictive quantiles of {self._facts['name']}",
            " ".join([*on_average, "Each quantile is a one-sided bound."]),
            f"For {level:g}, as {side} bound: {guarantee.words}",
        ]


def distribution_chart(
    response: str,
    names: Sequence[str],
    curves: Sequence[tuple[Array, Array]],
    observed: Array,
    n_rows: int,
) -> Spec:
    """Each curve is a row's sorted candidates and their masses. The rest of the mass is its own."""
    steps = [_steps(values, masses) for values, masses in curves]
    middles = [y[(p > 0.004) & (p < 0.996)] for y, p in steps]
    domain = spec.span(*middles, observed)
    lines, marks = [], []
    for name, (y, p), seen in zip(names, steps, observed, strict=True):
        inside = np.flatnonzero((y > domain[0]) & (y < domain[1]))
        at = np.r_[domain[0], y[inside[spec.evenly(len(inside), MOST_STEPS)]], domain[1], seen]
        chance = p[np.searchsorted(y, at, "right") - 1]
        table = pd.DataFrame({"row": name, "y": at, "p": chance})
        lines.append(table.iloc[:-1])
        marks.append(table.iloc[-1:].dropna())
    points = pd.concat(marks, ignore_index=True)
    points["y_text"], points["p_text"] = markup.cells(points["y"]), markup.cells(points["p"], 3)
    notes = [ON_AVERAGE.format("chances")] + ["Dots mark the responses."] * bool(len(points))
    if n_rows > len(names):
        notes.append(f"The first {len(names)} of {n_rows:,} rows are drawn.")
    shared = {
        "x": spec.numeric_axis("y", response, domain, tickCount=6),
        "y": spec.share_axis("p", "Chance of that or less"),
        "color": spec.colours("row", None, list(names), legend=_LEGEND),
    }
    tips = spec.tooltip(row="Row", y_text=response, p_text="Chance of that or less")
    layers = [
        layer(pd.concat(lines, ignore_index=True), "line", {"interpolate": "step-after"}, **shared),
        layer(points, "point", theme.dots(70), tooltip=tips, **shared),
    ]
    return spec.layered(layers, f"Predictive distribution of {response}", notes, 480, 260)


def _steps(values: Array, masses: Array) -> tuple[Array, Array]:
    """Where the distribution function jumps, from minus infinity on, and its value after each."""
    own_share = 1 - masses.sum()
    chance = own_share / 2 + np.append(0, np.cumsum(masses[masses > 0]))
    return np.append(-np.inf, values[masses > 0]), chance
