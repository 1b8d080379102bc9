"""Take the README's picture again: python -m tests.browser.picture"""

import io
import tempfile
from pathlib import Path

from tests.browser import lab

CELL = """import pdconformal as pc
penguins = pc.datasets.load("penguins")
penguins.conformal.jackknife_plus("body_mass_g ~ flipper_length_mm + species", alpha=0.1)"""
STYLE = """.jp-OutputArea { zoom: 1.4; width: 640px; padding: 10px; background: white; }
.jp-OutputPrompt { display: none !important; }
.pdconformal { font-family: Helvetica, Arial, "Liberation Sans", sans-serif; }"""


def main():
    from PIL import Image

    with tempfile.TemporaryDirectory() as home, lab.notebook(Path(home), [CELL]) as book:
        book.page.set_viewport_size({"width": 1500, "height": 1100})
        book.page.add_style_tag(content=STYLE)
        shot = book.run(0).screenshot()
    picture = Image.open(io.BytesIO(shot)).convert("RGB")
    path = Path(__file__).parents[2] / "docs" / "images" / "result.png"
    picture.quantize(256, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)


if __name__ == "__main__":
    main()
