"""Every notebook runs, and is stored so that it can be read with no kernel.

Studies get two repeats. Set NOTEBOOK_REPEATS for another number, or to 0 for those written.
"""

import os

import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from jupyter_core.utils import run_sync

from tests.notebooks.execute import NOTEBOOKS, executed

each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


@pytest.fixture(scope="module")
def kernel():
    """One for all, since importing the libraries takes longer than most notebooks."""
    manager = AsyncKernelManager()
    yield manager
    if manager.has_kernel:
        run_sync(manager.shutdown_kernel)(now=True)


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def assert_clean(notebook):
    for output in outputs(notebook):
        assert output.output_type != "error"
        assert output.get("name") != "stderr", output.text


def test_the_course_teaches_each_main_method():
    cells = [cell for path in NOTEBOOKS for cell in nbformat.read(path, as_version=4).cells]
    code = "\n".join(cell.source for cell in cells if cell.cell_type == "code")
    for method in "split", "full", "jackknife_plus", "cv_plus", "jab":
        assert f".conformal.{method}(" in code or f'"{method}"' in code


@each_notebook
@pytest.mark.one_case_in(3)
def test_it_runs_with_no_warning(path, kernel):
    repeats = int(os.environ.get("NOTEBOOK_REPEATS", 2))
    assert_clean(executed(path, repeats, kernel))


@each_notebook
def test_it_is_stored_with_its_outputs(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    assert_clean(notebook)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    shown = [output.data for output in outputs(notebook) if "data" in output]
    assert any("image/png" in data or "image/png" in data.get("text/html", "") for data in shown)
    for data in shown:  # a widget or an interactive chart needs a picture to stand in for it
        assert "image/png" in data or not any(kind.startswith("application/") for kind in data)
    assert "widgets" not in notebook.metadata
    assert path.stat().st_size < 400_000
    assert "## Exercises" in notebook.cells[-1].source
