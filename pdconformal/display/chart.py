"""Altair charts that also draw without the internet.

Altair's default renderer fetches scripts, and JupyterLab knows only version 5 of Vega-Lite. So
these charts offer that version's MIME type, and a PNG for everything else.
"""

from __future__ import annotations

import os
from typing import Any

import altair as alt

from pdconformal.display import theme
from pdconformal.display.rendering import picture_bundle, require_address_space
from pdconformal.display.spec import Spec

MIME = "application/vnd.vegalite.v5+json"
SCHEMA = "https://vega.github.io/schema/vega-lite/v5.json"


class _Offline:
    """Comes before an Altair class among the bases."""

    def to_dict(self, *args: Any, **kwargs: Any) -> Spec:
        spec: Spec = super().to_dict(*args, **kwargs)  # type: ignore[misc]
        # The look is added last: a chart with a `config` could not be put beside another.
        top = (kwargs.get("context") or {}).get("top_level", True)
        if top and alt.theme.active == "default":
            spec["config"] = alt.utils.update_nested(theme.CONFIG, spec.get("config", {}), True)
        return spec

    def _repr_mimebundle_(self, *args: Any, **kwargs: Any) -> Any:
        if alt.renderers.active != "default":
            return super()._repr_mimebundle_(*args, **kwargs)  # type: ignore[misc]
        spec = self.to_dict(context={"pre_transform": False})
        title = spec.get("title", "")
        text = f"<Chart: {title['text'] if isinstance(title, dict) else title}>"
        data, metadata = picture_bundle(spec, text)
        return {MIME: spec | {"$schema": SCHEMA}, **data}, metadata

    def save(self, fp: Any, format: str | None = None, *args: Any, **kwargs: Any) -> None:
        suffix = os.path.splitext(fp)[1][1:] if isinstance(fp, str | os.PathLike) else None
        if (format or suffix) in ("png", "svg", "pdf"):
            require_address_space()
        super().save(fp, format, *args, **kwargs)  # type: ignore[misc]

    def __add__(self, other: Any) -> Any:
        return offline(super().__add__(other))  # type: ignore[misc]

    def __or__(self, other: Any) -> Any:
        return offline(super().__or__(other))  # type: ignore[misc]

    def __and__(self, other: Any) -> Any:
        return offline(super().__and__(other))  # type: ignore[misc]

    def facet(self, *args: Any, **kwargs: Any) -> Any:
        return offline(super().facet(*args, **kwargs))  # type: ignore[misc]


class Chart(_Offline, alt.Chart):
    pass


class LayerChart(_Offline, alt.LayerChart):
    pass


class HConcatChart(_Offline, alt.HConcatChart):
    pass


class VConcatChart(_Offline, alt.VConcatChart):
    pass


class ConcatChart(_Offline, alt.ConcatChart):
    pass


class FacetChart(_Offline, alt.FacetChart):
    pass


_TWINS = {twin.__bases__[1]: twin for twin in _Offline.__subclasses__()}


def offline(chart: Any) -> Any:
    """A copy of any Altair chart that has the package's look and draws offline."""
    chart = chart.copy(deep=False)
    object.__setattr__(chart, "__class__", _TWINS.get(type(chart), type(chart)))
    return chart


def from_spec(spec: Spec) -> LayerChart:
    """The Altair chart for a result of `spec.layered`."""
    layers = [
        alt.Chart(
            one["data"],
            mark=alt.MarkDef(**one["mark"]),
            encoding=alt.FacetedEncoding(**one["encoding"]),
            **{key: one[key] for key in one.keys() - {"data", "mark", "encoding"}},
        )
        for one in spec["layer"]
    ]
    return LayerChart(**{**spec, "layer": layers})
