"""Predictive distributions on show: the table of quantiles, and the distribution functions."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import pandas as pd

from pdconformal.core.rows import Array
from pdconformal.display.plot import Plot
from pdconformal.display.spec import Spec, colours, layered, numeric_axis, share_axis, span
from pdconformal.display.table import CaptionedFrame
from pdconformal.display.theme import dots

MOST_CURVES = 8
MOST_STEPS = 250  # of each curve
ON_AVERAGE = "The {} are calibrated on average over rows, not for each row."

# Lines, since a dot stands for a response.
_LEGEND = {"symbolType": "stroke", "symbolStrokeWidth": 3, "symbolSize": 200}


class QuantileTable(CaptionedFrame):
    """A column for each level, as `Fit.quantiles` returns it."""

    def _caption(self) -> list[str]:
        level, [guarantee] = self._facts["level"], self._facts["checks"].guarantees.values()
        side = "an upper" if level >= 0.5 else "a lower"
        on_average = f"{ON_AVERAGE.format('quantiles')} " if guarantee.value >= 0 else ""
        return [
            f"Predictive quantiles of {self._facts['name']}",
            f"{on_average}Each quantile is a one-sided bound.",
            f"For {level:g}, as {side} bound: {guarantee.words}",
        ]


def distribution_chart(
    response: str,
    names: list[str],
    chances_below: Callable[[Array], Array],
    likely: Array,
    observed: Array,
    notes: list[str],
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
    domain = span(wide[rising.any(axis=1)], likely[-len(names) :], observed, marked)
    steps = np.tile(np.linspace(*domain, MOST_STEPS)[:, None], len(names))

    def table(limits: Array) -> pd.DataFrame:
        columns = {"y": limits.ravel(), "p": chances_below(limits).ravel()}
        return pd.DataFrame({"row": names * len(limits), **columns}).dropna()

    plot = Plot(
        x=numeric_axis("y", response, domain, tickCount=6),
        y=share_axis("p", "Chance of that or less"),
        color=colours("row", f"Chance: {event}" if event else None, names, legend=_LEGEND),
    )
    plot.add(table(steps), "line")
    points = table(observed[None])
    tips = {"row": "Row", "y": response, "p": "Chance of that or less"}
    plot.add(points, "point", dots(70), tips)
    if len(points):
        notes = [*notes, "Dots mark the responses."]
    if event:
        plot.add_dashed("x", marked)
    return layered(plot.layers, f"Predictive distribution of {response}", notes, 480, 260)
