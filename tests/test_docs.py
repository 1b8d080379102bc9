"""Every example in the README and the manual runs, and the package's imports run one way."""

import ast
import graphlib
import re
import shlex
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = {
    page.name: re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S) for page in PAGES
}


@pytest.mark.parametrize("page", [name for name, blocks in EXAMPLES.items() if blocks])
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for block in EXAMPLES[page]:
        exec(compile(block, page, "exec"), namespace)


def test_the_readmes_first_command_prints_intervals(capsys):
    command = re.search(r"^python3 -m venv .* -c .*", PAGES[0].read_text("utf-8"), re.M)[0]
    exec(shlex.split(command)[-1], {})
    assert re.search(r"lower\s+upper", capsys.readouterr().out)


def imported_by(path):
    """The package's own modules that a file imports when it runs, at any depth in it."""
    tree = ast.parse(path.read_text("utf-8"))
    tree.body = [n for n in tree.body if not ast.unparse(n).startswith("if TYPE_CHECKING")]
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.level:
            base = path.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            for alias in node.names:
                options = [base / f"{alias.name}.py", base / alias.name / "__init__.py"]
                options += [base / "__init__.py", base.with_suffix(".py")]
                yield next(option for option in options if option.exists())


def test_imports_run_one_way():
    package = ROOT / "pdconformal"
    graph = {path: set(imported_by(path)) for path in package.rglob("*.py")}

    graphlib.TopologicalSorter(graph).prepare()  # raises on a cycle
    for path in graph:
        if re.search(r"^\s*(from|import) formulaic", path.read_text("utf-8"), re.M):
            assert "formula" in path.parts
