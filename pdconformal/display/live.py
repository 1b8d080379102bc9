"""A chart whose data can change without the chart being built again."""

from __future__ import annotations

import json
from importlib import resources

import anywidget
import traitlets
import vl_convert

from .spec import Spec, plain


class LiveChart(anywidget.AnyWidget):
    _esm = vl_convert.javascript_bundle(
        resources.files(__package__).joinpath("live.js").read_text(encoding="utf-8")
    )
    _css = """
    .pdconformal-chart svg { max-width: 100%; height: auto; border-radius: 4px; }
    .pdconformal-busy .pdconformal-chart { opacity: 0.35; }
    """

    # As text, since ipywidgets would walk through every value of a nested object.
    spec = traitlets.Unicode().tag(sync=True)
    tables = traitlets.Dict(traitlets.Unicode()).tag(sync=True)

    def __init__(self) -> None:
        super().__init__()
        self.add_class("pdconformal-chart")

    def show(self, chart: Spec) -> None:
        """The browser builds the chart again only if more than its data has changed."""
        skeleton = plain(chart)
        tables = {name: json.dumps(rows) for name, rows in skeleton.pop("datasets").items()}
        with self.hold_sync():
            self.spec, self.tables = json.dumps(skeleton), tables
