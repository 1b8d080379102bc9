"""Run the notebooks and store their outputs: python -m tests.notebooks.execute [01 04 ...]"""

import base64
import io
import re
import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from PIL import Image

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))


def executed(path, repeats=None, kernel=None):
    """The notebook with fresh outputs.

    `repeats` replaces every `repeats=...` in its code. A running `kernel` is cleared and used.
    """
    notebook = nbformat.read(path, as_version=4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    for cell in code if repeats else ():
        cell.source = re.sub(r"\brepeats=[\d_]+", f"repeats={repeats}", cell.source)
    if kernel:
        notebook.cells.insert(0, nbformat.v4.new_code_cell("%reset -f"))
    client = NotebookClient(
        notebook, km=kernel, timeout=900, store_widget_state=False, record_timing=False
    )
    try:
        client.execute()
    finally:
        if client.kc:
            client.kc.stop_channels()
    return notebook


def compacted(notebook):
    """For storing: no progress bars, and each chart only as a picture with a small palette."""
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        cell.outputs = [output for output in cell.outputs if not _is_progress_bar(output)]
        for data in (output.data for output in cell.outputs if "data" in output):
            data.pop("application/vnd.vegalite.v5+json", None)
            for kind in data.keys() & {"image/png", "text/html"}:
                data[kind] = re.sub(r"iVBORw0KGgo[\w+/=]+", _with_palette, data[kind])
    return notebook


def _is_progress_bar(output):
    return output.get("data") == {"text/plain": ""}  # all that a finished one leaves


def _with_palette(png):
    picture, smaller = Image.open(io.BytesIO(base64.b64decode(png[0]))), io.BytesIO()
    picture.convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE).save(
        smaller, "PNG", optimize=True
    )
    return base64.b64encode(smaller.getvalue()).decode()


if __name__ == "__main__":
    for path in NOTEBOOKS:
        if path.name.startswith(tuple(sys.argv[1:]) or ""):
            nbformat.write(compacted(executed(path)), path)
            print(f"{path.name}: {path.stat().st_size // 1024} kB")
