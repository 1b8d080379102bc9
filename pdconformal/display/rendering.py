"""Drawing a chart as a PNG, in this process and with no browser."""

from __future__ import annotations

import base64
import functools
import mmap
import sys
from typing import Any

from pdconformal.errors import ConformalError

#: Pixels in a picture for each pixel on the page, so that it is sharp on a projector.
SCALE = 2

#: The address space that vl-convert's JavaScript engine reserves as it starts. It uses little.
ENGINE_BYTES = 65 * 2**30


class NoPictureError(ConformalError):
    """A picture cannot be drawn. The message says why."""


def failure_note(error: Exception) -> str:
    """What a display says in place of a chart that failed."""
    cause = " ".join(str(error).splitlines()[:2])  # the rest is JavaScript's traceback
    return f"There is no picture: the chart failed with {type(error).__name__}: {cause}"


@functools.cache  # an engine that has started needs no more room, and a failure is not cached
def require_address_space() -> None:
    """Raise `NoPictureError` where starting the engine would end the whole process."""
    if sys.platform == "win32":  # which has no such limit
        return
    try:
        mmap.mmap(-1, ENGINE_BYTES, flags=mmap.MAP_PRIVATE, prot=0).close()
    except OSError:
        raise NoPictureError(
            "There is no picture: drawing one reserves 65 GB of address space (it uses little "
            "memory), which is over this process's limit (ulimit -v)."
        ) from None


def png(chart: dict[str, Any]) -> bytes:
    """Draw a Vega-Lite chart that holds its own data."""
    import vl_convert

    require_address_space()
    try:
        return vl_convert.vegalite_to_png(chart, scale=SCALE)
    except Exception as error:
        raise NoPictureError(failure_note(error)) from error


def page_size(picture: bytes) -> dict[str, int]:
    """The size at which to show a PNG, from its header."""
    width, height = (int.from_bytes(picture[at : at + 4]) // SCALE for at in (16, 20))
    return {"width": width, "height": height}


def picture_bundle(chart: dict[str, Any], text: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """A chart as the data and metadata of a notebook's output: a PNG, or why there is none."""
    try:
        picture = png(chart)
    except NoPictureError as error:
        return {"text/plain": f"{text}\n{error}"}, {}
    data = {"image/png": base64.b64encode(picture).decode(), "text/plain": text}
    return data, {"image/png": page_size(picture)}
