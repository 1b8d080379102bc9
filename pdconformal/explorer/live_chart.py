"""A chart that follows a slider without being built again, and mostly without the kernel."""

from __future__ import annotations

import json
from collections.abc import Iterable
from importlib import resources
from typing import Any

import anywidget
import traitlets
import vl_convert

from pdconformal.display.spec import Spec, as_json, columns, separate

#: The columns that depend on alpha. A change to anything else builds the chart again.
MOVING = ("lower", "upper", "status", "interval_0")


class LiveChart(anywidget.AnyWidget):
    _esm = vl_convert.javascript_bundle(
        resources.files(__package__).joinpath("live_chart.js").read_text(encoding="utf-8")
    )
    _css = """
    .pdconformal-chart svg { max-width: 100%; height: auto; border-radius: 4px; }
    .pdconformal-busy .pdconformal-chart { opacity: 0.35; }
    """

    # JSON as text, since ipywidgets would walk through every value of a nested object.
    spec = traitlets.Unicode().tag(sync=True)
    patch = traitlets.Unicode().tag(sync=True)  # the moving columns, as the kernel last saw alpha
    ahead = traitlets.Dict().tag(sync=True)  # patches for other alphas, sent in advance
    alpha = traitlets.Float().tag(sync=True)  # linked to the slider inside the browser
    watched = traitlets.Bool(False).tag(sync=True)  # a browser has drawn it

    def __init__(self) -> None:
        super().__init__()
        self.add_class("pdconformal-chart")
        self._fixed: Any = None
        self._sent_ahead: tuple[Any, dict[str, str]] = None, {}

    def show(self, chart: Spec, fresh: bool = False) -> None:
        """`fresh` says that the chart is of another fit, so what was sent ahead is void."""
        fixed, patch = _divide(chart)
        if fresh:
            self._sent_ahead = None, {}
        with self.hold_sync():
            if fixed != self._fixed:
                self._fixed, self.spec = fixed, json.dumps(as_json(chart))
            self.patch, self.ahead = (
                patch,
                self._sent_ahead[1] if self._sent_ahead[0] == fixed else {},
            )

    def send_ahead(self, charts: Iterable[tuple[float, Spec]]) -> None:
        """Send the charts of other alphas. A trip to the kernel takes longer than drawing one."""
        parts = ((alpha, *_divide(chart)) for alpha, chart in charts)
        self.ahead = {
            str(round(a * 1e9)): patch for a, fixed, patch in parts if fixed == self._fixed
        }
        self._sent_ahead = self._fixed, self.ahead


def _divide(chart: Spec) -> tuple[Any, str]:
    """What stays as alpha changes, and the JSON of what moves."""
    skeleton, tables = separate(chart)
    fixed = {name: columns(table) for name, table in tables.items()}
    moving = {name: {k: own.pop(k) for k in MOVING if k in own} for name, own in fixed.items()}
    return (skeleton, fixed), json.dumps(moving)
