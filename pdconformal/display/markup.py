"""HTML and numbers in words.

Styles are inline and name no text colour, so they suit dark themes and untrusted notebooks.
Functions that take text escape it; `block` and `paragraph` take HTML.
"""

from __future__ import annotations

import base64
import html
import math
import sys
import textwrap
from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import pandas as pd

from pdconformal.display.rendering import NoPictureError, page_size, png
from pdconformal.display.spec import Spec, as_json

HIGHLIGHT = "background-color:rgba(230,159,0,0.28);font-weight:bold"
GAP = "…"
#: The last two classes stop MathJax from reading a user's `$` as mathematics.
BLOCK_START = '<div class="pdconformal tex2jax_ignore mathjax_ignore">'


def escape(text: object) -> str:
    return html.escape(str(text))


def block(*parts: str) -> str:
    """A whole display."""
    return f"{BLOCK_START}{''.join(parts)}</div>"


def paragraph(inner: str, style: str = "") -> str:
    return f'<div style="margin:0 0 4px 0;max-width:760px;line-height:1.4;{style}">{inner}</div>'


def heading(text: str, formula: str | None = None) -> str:
    after = "" if formula is None else f" &nbsp;{code(formula)}"
    return paragraph(f'<b style="font-size:115%">{escape(text)}</b>{after}')


def sentence(text: str) -> str:
    return paragraph(escape(text)) if text else ""


def note(*lines: str) -> str:
    """Small print, each on a line of its own."""
    style = "opacity:0.75;font-size:92%;margin-bottom:1px"
    return " ".join(paragraph(escape(line), style) for line in lines if line)


def callout(lead: str, text: str, good: bool = True, more: str = "") -> str:
    """A marked paragraph that starts in bold. `more` is HTML to end it."""
    edge = "#2b8cbe" if good else "#e69f00"
    inner = f"<b>{escape(lead)}</b> {escape(text)}{more}"
    return paragraph(inner, f"border-left:3px solid {edge};padding:1px 0 1px 8px;margin:6px 0")


def code(text: str) -> str:
    return f'<code style="white-space:pre-wrap">{escape(text)}</code>'


def image(spec: Spec, description: str) -> str:
    """A chart as a PNG, which needs no script and survives every export."""
    try:
        picture = png(as_json(spec))
    except NoPictureError as error:
        return note(str(error))
    return (
        f'<div><img src="data:image/png;base64,{base64.b64encode(picture).decode()}" '
        f'alt="{escape(description)}" width="{page_size(picture)["width"]}" '
        'style="max-width:100%;height:auto;margin:4px 0;border-radius:4px"></div>'
    )


def table(
    frame: pd.DataFrame,
    *,
    index: bool = True,
    marked: Collection[tuple[int, int]] = (),
    gaps: Collection[int] = (),
    digits: int = 4,
) -> str:
    """Every row of a small frame. `marked` cells stand out, and `gaps` rows follow an ellipsis."""
    head = [" ".join(str(n) for n in frame.index.names if n is not None)] if index else []
    head += labels(frame.columns)
    columns = [cells(values, digits) for _, values in frame.items()]
    pad, lines = "padding:3px 8px;white-space:nowrap", []
    for i, name in enumerate(labels(frame.index)):
        if i in gaps:
            lines.append(f'<td style="padding:0 8px">{GAP}</td>' * len(head))
        line = f'<th style="{pad}">{escape(name)}</th>' if index else ""
        for j, texts in enumerate(columns):
            style = HIGHLIGHT if (i, j) in marked else ""
            line += f'<td style="{pad};{style}">{escape(texts[i])}</td>'
        lines.append(line)
    top = "".join(f'<th style="{pad}">{escape(name)}</th>' for name in head)
    return (
        '<div style="overflow-x:auto"><table class="dataframe" style="margin:4px 0;'
        f'text-align:right"><thead><tr>{top}</tr></thead>'
        f"<tbody>{''.join(f'<tr>{line}</tr>' for line in lines)}</tbody></table></div>"
    )


def end_rows(n: int, most: int | None, first: int, last: int) -> tuple[np.ndarray, list[int]]:
    """The rows to show of `n`, and the `gaps` for `table`: all, or some at each end if over `most`.

    A user who has lifted pandas' limit on rows gets them all.
    """
    if not most or n <= most or pd.get_option("display.max_rows") is None:
        return np.arange(n), []
    return np.r_[:first, n - last : n], [first]


def labels(values: Iterable[object], most: int = 50) -> list[str]:
    """Values as short texts, or whole ones if they could not otherwise be told apart."""
    items = list(values)
    full = [label(value, sys.maxsize) for value in items]
    not_text = {text for value, text in zip(items, full, strict=True) if not isinstance(value, str)}
    full = [  # "1" beside 1 is quoted
        f"'{text}'" if isinstance(value, str) and text in not_text else text
        for value, text in zip(items, full, strict=True)
    ]
    short = {text: label(text, most) for text in full}
    sharing = Counter(short.values())
    return [short[text] if sharing[short[text]] == 1 else text for text in full]


def label(value: object, most: int = 50) -> str:
    """One value as short text. Use `labels` for values that must be told apart."""
    if isinstance(value, tuple):
        value = ", ".join(label(part, most) for part in value)
    elif isinstance(value, float) and math.isnan(value):
        value = "NaN"
    elif isinstance(value, pd.Timestamp) and value == value.normalize():
        value = value.date()
    elif isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        value = int(value)  # such as a year, in a column that has missing values
    elif isinstance(value, pd.Interval):
        value = _bin(value)
    text = str(value)
    if len(text) <= most:
        return text
    end = most // 3  # which often tells a name from others like it
    return text[: most - 1 - end] + GAP + text[len(text) - end :]


def _bin(span: pd.Interval[Any]) -> str:
    left, right = span.left, span.right
    if not isinstance(left, pd.Timestamp | pd.Timedelta):
        opening, closing = "[" if span.closed_left else "(", "]" if span.closed_right else ")"
        return f"{opening}{left:.15g}, {right:.15g}{closing}"
    if isinstance(left, pd.Timestamp) and span.length >= pd.Timedelta(minutes=3):
        form = "%Y-%m-%d" if span.length.days >= 3 else "%Y-%m-%d %H:%M"
        return f"{left.strftime(form)} to {right.strftime(form)}".replace(" 00:00", "")
    return f"{left} to {right}".replace(" 00:00:00", "")


def cells(values: pd.Series, digits: int = 4) -> list[str]:
    """A column as text. Numbers share their decimals, but for any that these would hide."""
    if values.dtype.kind != "f":
        return labels(values.tolist())
    floats = values.to_numpy(dtype=float, na_value=np.nan)
    finite = floats[np.isfinite(floats)]
    sizes = np.abs(finite[finite != 0])
    size = float(np.median(sizes)) if len(sizes) else 1.0
    if not 1e-5 < size < 1e15:
        return [number(value, digits) for value in floats]
    # Values that differ only far down, such as 1000000.25, need those places.
    spread = float(np.ptp(finite)) if len(finite) else 0.0
    size = min(size, 100 * spread) if spread > 1e-12 * size else size
    places = max(0, digits - 1 - math.floor(math.log10(size)))
    while places and np.allclose(finite.round(places - 1), finite, rtol=1e-14, atol=0):
        places -= 1
    hidden = (np.abs(floats) < 10.0 ** (1 - places)) & (np.abs(floats) > 1e-9 * size)
    hidden &= ~np.isclose(floats.round(places), floats, rtol=1e-9, atol=0)
    return [
        number(value, 2) if small else _decimals(value, places)
        for value, small in zip(floats.tolist(), hidden, strict=True)
    ]


def interval_cells(pred: Any, lower: Any, upper: Any, *others: Any) -> list[list[str]]:
    """These columns as text, each row with the decimals that tell its bounds apart."""
    ends = np.array([pred, lower, upper], dtype=float)
    ends[~np.isfinite(ends)] = np.nan
    size = np.fmax.reduce(np.abs(ends))
    spread = np.fmax.reduce(ends) - np.fmin.reduce(ends)
    spread[spread <= 1e-12 * size] = np.nan  # rounding error, as from a perfect fit
    # Four digits of the bounds, or three of the distance between them.
    scale = np.fmin(size / 1000, spread / 100)
    known = scale > 0
    places = np.full(len(scale), 3)
    places[known] = np.maximum(0, -np.floor(np.log10(scale[known])))
    if known.any() and np.ptp(places[known]) <= 2:  # so that they line up
        places[:] = places[known].max()
    texts = []
    for values in (np.asarray(v, dtype=float) for v in (pred, lower, upper, *others)):
        whole = np.array_equal(values, values.round(), equal_nan=True)
        texts.append(list(map(_decimals, values.tolist(), (places * (not whole)).tolist())))
    return texts


def interval_texts(pred: Any, lower: Any, upper: Any, if_nan: str) -> list[str]:
    """Each row's "lower to upper"."""
    _, lows, highs = interval_cells(pred, lower, upper)
    return [if_nan if a == "NaN" else f"{a} to {b}" for a, b in zip(lows, highs, strict=True)]


def _decimals(value: float, places: int) -> str:
    if not abs(value) < 1e15:
        return number(value, 6)
    if places > 9 and abs(value) < 1e-5:
        return f"{round(value, places):z.12g}"
    return f"{value:z.{places}f}"


def number(value: float, digits: int = 4) -> str:
    """A number to some significant digits, but never with its units rounded away."""
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else "∞" if value > 0 else "-∞"
    return f"{value:.0f}" if 10 ** (digits - 1) <= abs(value) < 1e15 else f"{value:z.{digits}g}"


def percent(share: float) -> str:
    """A target such as 97.5%, in full."""
    return f"{100 * share:.10g}%"


def series(items: Iterable[Any]) -> str:
    *first, last = map(str, items)
    return f"{', '.join(first)} and {last}" if first else last


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def wrapped(lines: Iterable[str], indent: str = "") -> str:
    """Sentences for a terminal. The `indent` is for all but the first line of each."""
    wrapper = textwrap.TextWrapper(
        100, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )
    return "\n".join(wrapper.fill(line) for line in lines if line)
