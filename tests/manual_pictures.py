"""Take the guide's pictures again: python -m tests.manual_pictures

A picture that directly follows a block of Python is the chart that the block's last line gives.
The picture of a whole display needs a browser, and comes from `tests.browser.picture`.
"""

import ast
import io
import re
from pathlib import Path

from PIL import Image

DOCS = Path(__file__).parent.parent / "docs"
BLOCK = re.compile(r"```python\n(.*?)```\n(?:\n!\[[^\]]*\]\(([^)]+)\))?", re.S)
FROM_THE_BROWSER = "result.png"
MOST_BYTES = 60_000


def run(code, namespace):
    """Run a block as a notebook would, and return the value of its last line, if it has one."""
    tree = ast.parse(code)
    last = tree.body.pop() if isinstance(tree.body[-1], ast.Expr) else None
    exec(compile(tree, "<manual>", "exec"), namespace)
    if last is None:
        return None
    return eval(compile(ast.Expression(last.value), "<manual>", "eval"), namespace)


def save(chart, path):
    """Draw the chart large enough to be sharp, in few enough colours to be a small file."""
    drawn = io.BytesIO()
    chart.save(drawn, format="png", scale_factor=1.5)
    picture = Image.open(drawn).convert("RGB")
    picture.quantize(256, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)
    size = path.stat().st_size
    print(f"{path.name}: {size:,} bytes")
    assert size < MOST_BYTES


def main():
    for page in sorted(DOCS.rglob("*.md")):
        blocks = BLOCK.findall(page.read_text("utf-8"))
        wanted = [link for _, link in blocks if link and not link.endswith(FROM_THE_BROWSER)]
        namespace = {}
        for code, link in blocks:
            if not wanted:
                break
            value = run(code, namespace)
            if link in wanted:
                save(value, page.parent / link)
                wanted.remove(link)


if __name__ == "__main__":
    main()
