"""The picture that stands in for the explorer when a saved notebook has no kernel behind it.

JupyterLab prefers a widget to the PNG in the same output, even a widget that is gone, and then
shows "model not found". So a second output holds the picture again, hidden, with a style that
swaps the two unless a live explorer is on view. It is a script, since a sanitised export drops
scripts but prints a style as text. Exports and untrusted notebooks use the first output's PNG.
"""

from __future__ import annotations

import json

LIVE_CLASS = "pdconformal-explorer"

_NOT_LIVE = f".jp-OutputArea-child:not(:has(.{LIVE_CLASS}))"
_STYLE = (
    f"{_NOT_LIVE}:has(+ * .pdconformal-saved) {{ display: none; }}"
    f"{_NOT_LIVE} + * .pdconformal-saved {{ display: block !important; max-width: 100%; }}"
)


def saved_picture(png_base64: str, width: int) -> dict[str, str]:
    """The data of the output that follows the explorer's own."""
    html = (
        f'<style>{_STYLE}</style><img class="pdconformal-saved" style="display:none" '
        f'alt="The explorer as it opened" width="{width}" src="data:image/png;base64,{png_base64}">'
    )
    script = f'if (typeof element !== "undefined") element.innerHTML = {json.dumps(html)};'
    return {"application/javascript": script, "text/plain": ""}
