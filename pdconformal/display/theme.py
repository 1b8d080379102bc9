"""The look of every chart. It travels in each chart, so no global setting changes."""

from __future__ import annotations

from typing import Any

#: The first six are told apart with any colour vision (after Okabe and Ito). Red is kept for misses
#: and targets, and grey for the small categories that are put together as `OTHER`.
PALETTE = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#7a5195"),
    *("#8c6d31", "#1b2a6b", "#a6b727", "#882255", "#d55e00", "#004d40"),
)
OTHER = "(other)"
BLUE = PALETTE[0]
RED = "#c1121f"
INK = "#1f2933"
GREY = "#5f6b76"
PALE = "#c4c9cf"
FAINT = "#e9ecef"

WIDTH, HEIGHT = 560, 300

#: A target, or the value that sets a bound; and a ring around the point that gives that value.
DASHED = {"color": RED, "strokeDash": [5, 4], "strokeWidth": 1.3}
RING = {"size": 130, "color": RED, "strokeWidth": 2, "opacity": 1}
#: The shape of a miss.
CROSS = "M-1,-.6L-.6,-1L0,-.4L.6,-1L1,-.6L.4,0L1,.6L.6,1L0,.4L-.6,1L-1,.6L-.4,0Z"


def dots(size: float, colour: str = BLUE, **more: Any) -> dict[str, Any]:
    """The style of solid points."""
    return {"filled": True, "opacity": 1, "size": size, "color": colour, **more}


_TEXT = {
    "labelColor": INK,
    "titleColor": INK,
    "labelFontSize": 11,
    "titleFontSize": 12,
    "titleFontWeight": "normal",
    "labelLimit": 0,  # `markup.labels` shortens them, and keeps what tells them apart
}

# Every colour is given, since a dark notebook would otherwise put light text on the white.
CONFIG: dict[str, Any] = {
    "background": "white",
    "font": "Helvetica, Arial, Liberation Sans, sans-serif",
    "padding": 8,
    "view": {"stroke": None},
    "axis": {
        **_TEXT,
        "titlePadding": 8,
        "titleLimit": 420,
        "gridColor": FAINT,
        "domainColor": GREY,
        "tickColor": GREY,
    },
    # A legend's symbols would otherwise be as faint as the bands that they stand for.
    "legend": {**_TEXT, "titleLimit": 200, "symbolOpacity": 1},
    "header": {**_TEXT, "labelPadding": 3},
    "title": {
        "anchor": "start",
        "color": INK,
        "fontSize": 13,
        "subtitleColor": GREY,
        "subtitleFontSize": 11,
        "offset": 8,
    },
    "range": {"category": list(PALETTE)},
}
