"""Every example in the README and the manual runs."""

import re
import shlex
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLES = {
    page.relative_to(ROOT).as_posix(): re.findall(
        r"```python\n(.*?)```", page.read_text("utf-8"), re.S
    )
    for page in PAGES
}


@pytest.mark.parametrize("page", [name for name, blocks in EXAMPLES.items() if blocks])
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for block in EXAMPLES[page]:
        exec(compile(block, page, "exec"), namespace)


def test_the_readmes_links_lead_to_files():
    """mkdocs checks the manual's own links."""
    links = re.findall(r"\]\((?!http)([^)#]+)", PAGES[0].read_text("utf-8"))
    assert links
    assert [link for link in links if not (ROOT / link).exists()] == []


def test_the_readmes_first_command_prints_intervals(capsys):
    command = re.search(r"^python3 -m venv .* -c .*", PAGES[0].read_text("utf-8"), re.M)[0]
    exec(shlex.split(command)[-1], {})
    assert re.search(r"lower\s+upper", capsys.readouterr().out)
