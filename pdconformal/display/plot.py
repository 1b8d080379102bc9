"""`Plot`: a chart that is built a layer at a time."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from pdconformal.display import markup
from pdconformal.display.spec import Spec, layer, on_field, tooltip
from pdconformal.display.theme import DASHED, INK

#: Where words go, from the place that they are about.
TO_THE_LEFT, TO_THE_RIGHT = {"align": "right", "dx": -8}, {"align": "left", "dx": 8}


class Plot:
    """Layers that share axes and colours, as in ggplot.

    Each layer has those of the plot's channels whose column is in its data.
    """

    def __init__(self, **channels: Spec | None) -> None:
        self.channels = {name: channel for name, channel in channels.items() if channel}
        self.layers: list[Spec] = []

    def add(
        self,
        data: pd.DataFrame,
        mark: str,
        style: Spec | None = None,
        tips: Any = None,
        **own: Any,
    ) -> None:
        """Add a layer. `tips` has a title for each column that its tooltip shows.

        Its `own` channels are whole ones, or None, or just a column, as in x="lower".
        """
        channels: Spec = {name: one for name, one in self.channels.items() if one["field"] in data}
        for name, one in own.items():
            is_column = isinstance(one, str)
            channels[name] = on_field(self.channels.get(name, {}), one) if is_column else one
        if tips:
            data = data.assign(**{f"{name}_text": markup.cells(data[name]) for name in tips})
            channels["tooltip"] = tooltip(**{f"{name}_text": text for name, text in tips.items()})
        self.layers.append(layer(data, mark, style, **channels))

    def add_words(self, data: pd.DataFrame, style: Spec | None = None, **own: Any) -> None:
        """The column `words`, by default just to the right of each row's place."""
        self.add(data, "text", {"color": INK, **TO_THE_RIGHT, **(style or {})}, text="words", **own)

    def add_dashed(self, axis: str, values: Any) -> None:
        """Lines across the whole plot, at some values on the axis "x" or "y"."""
        self.add(pd.DataFrame({self.channels[axis]["field"]: np.unique(values)}), "rule", DASHED)
