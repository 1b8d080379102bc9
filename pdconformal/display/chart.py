"""Altair charts that also draw without the internet.

Altair's default renderer fetches scripts, and JupyterLab knows only version 5 of Vega-Lite. So
these charts offer that version's MIME type, and a PNG for everything else.
"""

from __future__ import annotations

import json
import os
from typing import Any

import altair as alt

from pdconformal.display import theme
from pdconformal.display.rendering import picture_bundle, require_address_space
from pdconformal.display.spec import OWN_LEGENDS, Spec, drawable, records
from pdconformal.errors import ConformalError, warn

MIME = "application/vnd.vegalite.v5+json"
SCHEMA = "https://vega.github.io/schema/vega-lite/v5.json"
#: For some settings of a scale, the one of ours that would make it void.
_OVERRIDES = {"scheme": "range", "type": "domain", "zero": "domain"}


class _ScriptSafeEncoder(json.JSONEncoder):
    """Altair pastes a chart's JSON into a script, which a level such as "</script>" would end."""

    def encode(self, o: Any) -> str:
        return super().encode(o).replace("<", r"\u003c")


def _script_safe(kwargs: dict[str, Any]) -> dict[str, Any]:
    return kwargs | {"json_kwds": {"cls": _ScriptSafeEncoder, **(kwargs.get("json_kwds") or {})}}


class _Offline:
    """Comes before an Altair class among the bases."""

    def to_dict(self, *args: Any, context: Spec | None = None, **kwargs: Any) -> Spec:
        context = context or {}
        top = context.get("top_level", True)
        if top:
            context = context | {"offline": True}
        elif "offline" not in context and alt.renderers.active == "default":
            warn(
                "Altair's own compound charts, as from alt.hconcat, are blank in a notebook with "
                "no internet. Join charts with |, & or +, or wrap the whole in "
                "pdconformal.display.chart.offline(...)."
            )
        spec: Spec = super().to_dict(*args, context=context, **kwargs)  # type: ignore[misc]
        # The look is added last: a chart with a `config` could not be put beside another.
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
        super().save(fp, format, *args, **_script_safe(kwargs))  # type: ignore[misc]

    def to_html(self, *args: Any, **kwargs: Any) -> str:
        return super().to_html(*args, **_script_safe(kwargs))  # type: ignore[misc]

    def __add__(self, other: Any) -> Any:
        return offline(super().__add__(other))  # type: ignore[misc]

    def __or__(self, other: Any) -> Any:
        return offline(super().__or__(other))  # type: ignore[misc]

    def __and__(self, other: Any) -> Any:
        return offline(super().__and__(other))  # type: ignore[misc]

    def facet(self, *args: Any, **kwargs: Any) -> Any:
        return offline(super().facet(*args, **kwargs))  # type: ignore[misc]


class Chart(_Offline, alt.Chart):
    """``alt.Chart``, with the package's look, that draws without the internet."""


class LayerChart(_Offline, alt.LayerChart):
    def encode(self, *args: Any, **kwargs: Any) -> Any:
        if not self._is_from_spec():
            return super().encode(*args, **kwargs)
        chart = self.copy(deep=False)
        chart.layer = _restyled(self.layer, *args, **kwargs)
        return chart

    def facet(self, *args: Any, **kwargs: Any) -> Any:
        if self._is_from_spec():
            raise ConformalError(
                "This chart holds only what it draws, so it cannot be split afterwards. For a "
                'panel for each level of a column, use r.plot(facet="column").'
            )
        return super().facet(*args, **kwargs)

    def _is_from_spec(self) -> bool:
        """Whether it is the package's chart, and not one that a user built from `Chart`."""
        return any(_channel(one, "description") for one in self.layer)


class HConcatChart(_Offline, alt.HConcatChart):
    pass


class VConcatChart(_Offline, alt.VConcatChart):
    pass


class ConcatChart(_Offline, alt.ConcatChart):
    pass


class FacetChart(_Offline, alt.FacetChart):
    def encode(self, *args: Any, **kwargs: Any) -> Any:
        chart = self.copy(deep=False)
        chart.spec = self.spec.encode(*args, **kwargs)
        return chart

    def properties(self, **kwargs: Any) -> Any:
        """As in Altair, but `width` and `height` are accepted, and size each panel."""
        size = {name: kwargs.pop(name) for name in ("width", "height") if name in kwargs}
        chart = super().properties(**kwargs)
        chart.spec = self.spec.properties(**size) if size else chart.spec
        return chart


_OFFLINE_CLASSES = {ours.__bases__[1]: ours for ours in _Offline.__subclasses__()}


def offline(chart: Any) -> Any:
    """A copy of any Altair chart that has the package's look and draws offline.

    Charts side by side keep their own legends, unless they were resolved in another way.
    """
    chart = chart.copy(deep=False)
    object.__setattr__(chart, "__class__", _OFFLINE_CLASSES.get(type(chart), type(chart)))
    beside = isinstance(chart, HConcatChart | VConcatChart | ConcatChart)
    if beside and chart.resolve is alt.Undefined:
        chart = chart.resolve_scale(**OWN_LEGENDS["scale"])
    return chart


def from_spec(spec: Spec) -> Any:
    """The Altair chart for a result of `spec.layered`, `faceted` or `stacked`, or for a layer."""
    spec = drawable(spec)
    if "data" in spec:
        # Inline, so that the data stay in the chart whichever of Altair's transformers is on.
        rows, spec["data"] = records(spec["data"]), alt.InlineData(values=[])
        spec["data"].values = rows  # set afterwards, since Altair would validate every row
    for key, kind in ("hconcat", HConcatChart), ("vconcat", VConcatChart), ("layer", LayerChart):
        if key in spec:
            return kind(**{**spec, key: [from_spec(part) for part in spec[key]]})
    if "facet" in spec:
        return FacetChart(**{**spec, "spec": from_spec(spec["spec"])})
    mark, encoding = spec.pop("mark"), spec.pop("encoding")
    return alt.Chart(mark=alt.MarkDef(**mark), encoding=alt.FacetedEncoding(**encoding), **spec)


def _restyled(layers: list[Any], *args: Any, **kwargs: Any) -> list[Any]:
    """Give each layer's channels new titles, scales, axes or legends.

    Vega-Lite would ignore them on the whole chart, as each layer has channels of its own.
    """
    layers = [one.copy(deep=False) for one in layers]
    for name, channel in alt.utils.infer_encoding_types(args, kwargs).items():
        given = {} if isinstance(channel, list) else channel._kwds
        changes = {k: _plain(v) for k, v in given.items() if v is not alt.Undefined}
        having = [one for one in layers if "field" in _channel(one, name)]
        if changes.get("shorthand") in [_channel(one, name)["field"] for one in having]:
            del changes["shorthand"]  # it names what is drawn already, as in alt.Y("pred")
        if not (having and changes) or changes.keys() - {"title", "scale", "axis", "legend"}:
            raise ConformalError(
                f"encode({name}=...) can change the title, scale, axis or legend of something that "
                'is drawn, as in .encode(y=alt.Y(title="Price")). To choose what is drawn, use '
                "r.plot(x=..., color=..., facet=...)."
            )
        asked = changes.get("scale") or {}
        for one in having:
            channel = _channel(one, name)
            if asked:  # without those of our settings that would override the user's
                overridden = {_OVERRIDES.get(key) for key in asked}
                ours = channel.get("scale") or {}
                channel["scale"] = {k: v for k, v in ours.items() if k not in overridden}
                one.mark = alt.MarkDef(**_plain(one.mark) | {"clip": True})
            for key, change in changes.items():
                both = isinstance(channel.get(key), dict) and isinstance(change, dict)
                channel[key] = channel[key] | change if both else change
            one.encoding = one.encoding.copy(deep=False)
            one.encoding[name] = channel
    return layers


def _channel(layer: Any, name: str) -> Spec:
    """A copy of a channel that `from_spec` made. A user's own are objects, and give nothing."""
    found = getattr(getattr(layer, "encoding", None), name, None)
    return dict(found) if isinstance(found, dict) else {}


def _plain(value: Any) -> Any:
    return value.to_dict() if isinstance(value, alt.SchemaBase) else value
