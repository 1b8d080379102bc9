"""Showing a display in Jupyter so that it survives saving and export.

JupyterLab's HTML export sanitises HTML by default, and prints as text each tag that it does not
allow. So a picture becomes an output of its own, and tables use only the tags that it keeps.
"""

from __future__ import annotations

import re
from html import unescape
from typing import Any

from pdconformal.display import markup

# Users' text is escaped before it enters a display, so it cannot match these.
_PICTURE = re.compile(r'<div><img src="[^,]*,([^"]*)" alt="([^"]*)" width="(\d+)"[^>]*></div>')
_HEADER_CELL = re.compile(r"<th( [^>]*)?>(.*?)</th>", re.DOTALL)
_NOT_KEPT = re.compile(r"<style.*?</style>|</?(thead|tbody|p)>", re.DOTALL)


class NotebookDisplay:
    """A base for a class whose `_repr_html_` is a `markup.block`, with no picture nested deeper."""

    def _ipython_display_(self) -> None:
        from IPython.display import publish_display_data

        for data, metadata in outputs(self._repr_html_(), repr(self)):  # type: ignore[attr-defined]
            publish_display_data(data, metadata)


def outputs(html: str | None, text: str) -> list[tuple[dict[str, str], dict[str, Any]]]:
    """The data and metadata of each output: runs of words and tables, and the pictures between."""
    if html is None:
        return [({"text/plain": text}, {})]
    if html.startswith(markup.BLOCK_START):
        html = html.removeprefix(markup.BLOCK_START).removesuffix("</div>")
    html = _HEADER_CELL.sub(r"<td\1><b>\2</b></td>", _NOT_KEPT.sub("", html))
    first, *rest = _PICTURE.split(html)
    found: list[Any] = [({"text/html": markup.block(first), "text/plain": text}, {})]
    for start in range(0, len(rest), 4):
        picture, description, width, after = rest[start : start + 4]
        data = {"image/png": picture, "text/plain": f"<{unescape(description)}>"}
        found.append((data, {"image/png": {"width": int(width)}}))
        if after:
            found.append(({"text/html": markup.block(after), "text/plain": ""}, {}))
    return found
