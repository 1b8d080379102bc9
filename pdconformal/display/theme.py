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

_TEXT = {"labelColor": INK, "titleColor": INK, "labelFontSize": 11, "titleFontSize": 12}

# Every colour is given, since a dark notebook would otherwise put light text on the white.
CONFIG: dict[str, Any] = {
    "background": "white",
    "font": "Helvetica, Arial, Liberation Sans, sans-serif",
    "padding": 8,
    "view": {"stroke": None},
    "axis": {
        **_TEXT,
        "titleFontWeight": "normal",
        "titlePadding": 8,
        "titleLimit": 420,
        "labelLimit": 0,  # `markup.labels` shortens them, and keeps what tells them apart
        "gridColor": FAINT,
        "domainColor": GREY,
        "tickColor": GREY,
    },
    "legend": {**_TEXT, "titleFontWeight": "normal", "labelLimit": 0, "titleLimit": 200},
    "header": _TEXT,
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
