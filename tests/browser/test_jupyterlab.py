"""Every display in a real JupyterLab, with no network."""

import os
import re

import pytest

from tests.browser import lab

CELLS = [
    """import pandas as pd, pdconformal as pc
penguins = pc.datasets.load("penguins").rename(columns={"body_mass_g": "$<b>mass</b>$"})
f = "`$<b>mass</b>$` ~ flipper_length_mm + species"
r = penguins.conformal.jackknife_plus(f)
r""",
    "r.plot()",
    "r.coverage(by='species').plot() & r.fit.scores().plot() & r.fit.stability().plot()",
    "r.explain(0)",
    "explorer = penguins.conformal.explore(f)\nexplorer",
    """pd.testing.assert_frame_equal(eval(explorer.code), explorer.result, check_exact=True)
print(explorer.code, "misses", (~explorer.result["covered"]).sum(), "rows")""",
    """penguins = penguins.head(200)
penguins.conformal.compare(f, methods=["split", "full"], repeats=3, progress=True)""",
]

# The share of a picture's pixels that are close to the first colour of the palette.
BLUE = """async picture => {
    await picture.decode?.();
    const canvas = Object.assign(document.createElement("canvas"), {
        width: picture.naturalWidth ?? picture.width,
        height: picture.naturalHeight ?? picture.height,
    });
    const context = canvas.getContext("2d");
    context.drawImage(picture, 0, 0);
    const { data } = context.getImageData(0, 0, canvas.width, canvas.height);
    let blue = 0;
    for (let k = 0; k < data.length; k += 4) blue += data[k + 2] - data[k] > 30;
    return blue / (data.length / 4);
}"""


# One test, so that a parallel run starts one server and one browser.
def test_a_class_with_no_internet(tmp_path):
    if reason := lab.lacking():
        required = os.environ.get("PDCONFORMAL_BROWSER") == "required"
        (pytest.fail if required else pytest.skip)(f"The browser tests cannot run: {reason}.")
    from playwright.sync_api import expect

    expect.set_options(timeout=lab.PATIENCE * 1000)
    with lab.notebook(tmp_path, CELLS) as book:
        result = book.run(0)
        expect(result).to_contain_text("Coverage is at least 80% on average")
        expect(result.locator("td", has_text="$<b>mass</b>$")).to_be_visible()
        assert result.locator("img").evaluate(BLUE) > 0.02
        assert result.bounding_box()["height"] < 650

        canvas = book.run(1).locator("canvas")
        assert canvas.evaluate(BLUE) > 0.02
        assert book.run(2).locator("canvas").evaluate(BLUE) > 0.002

        explanation = book.run(3)
        expect(explanation).to_contain_text("308th smallest upper candidate")
        assert explanation.locator("img").evaluate(BLUE) > 0.02

        missed = drive_the_explorer(book.run(4), expect)
        expect(book.run(5)).to_contain_text(f"folds=10, alpha=0.5) misses {missed} rows")
        expect(book.output(4).locator("img:visible")).to_have_count(0)
        assert book.run(6).locator("img").evaluate(BLUE) > 0.0005
        expect(book.output(4)).to_contain_text("penguins has changed since the explorer opened")
        assert book.errors == []

        book.save_restart_and_reopen()
        # The widget's model is gone, which JupyterLab finds out after a while, and logs.
        expect(book.output(4).get_by_text("model not found")).to_be_attached()
        expect_every_picture_and_no_debris(book.page, expect)
        assert all("widget model not found" in error for error in book.errors)
        assert book.outside == []

        exported = book.page.context.browser.new_page(offline=True)
        exported.set_content(book.export_from_menu().read_text(encoding="utf-8"))
        expect_every_picture_and_no_debris(exported, expect)


def expect_every_picture_and_no_debris(page, expect):
    outputs = page.locator(".jp-CodeCell .jp-OutputArea")
    for cell in (0, 1, 2, 3, 4, 6):
        picture = outputs.nth(cell).locator("img:visible, canvas:visible")
        expect(picture).to_have_count(1)
        assert picture.evaluate(BLUE) > 0.0005
    text = " ".join(outputs.all_inner_texts())
    assert "Coverage is at least 80% on average" in text
    shown = text.replace("$<b>mass</b>$", "")
    assert not re.findall(r"</?[a-z]+[ >]|Error|widget|pdconformal:|%\|", shown)


def drive_the_explorer(explorer, expect):
    points = explorer.locator(".mark-symbol.role-mark path")
    band = explorer.locator(".mark-area path").first
    expect(points).to_have_count(342)
    explorer.locator(".pdconformal-chart svg").evaluate("svg => { svg.dataset.first = 'yes' }")
    points.last.hover(force=True)
    expect(explorer.page.locator("#vg-tooltip-element")).to_contain_text("$<b>mass</b>$")

    crosses = explorer.locator(".mark-symbol.role-mark").last.locator("path")
    missed = crosses.count()
    for alpha in ("0.11", "0.12"):
        before = band.get_attribute("d")
        explorer.locator(".noUi-handle").press("ArrowRight")
        expect(explorer).to_contain_text(f"alpha={alpha})")
        expect(band).not_to_have_attribute("d", before)
    expect(explorer).to_contain_text("at least 76% on average")
    expect(crosses.nth(missed)).to_be_attached()  # narrower intervals miss more
    expect(points).to_have_count(342)
    expect(explorer.locator("svg[data-first]")).to_have_count(1)  # it was not drawn again

    before = band.get_attribute("d")
    explorer.locator("select").first.select_option(label="CV+")
    expect(explorer).to_contain_text("conformal.cv_plus(")
    expect(band).not_to_have_attribute("d", before)

    # A drag outruns the kernel, and the chart must still end where the slider does.
    handle, mouse = explorer.locator(".noUi-handle"), explorer.page.mouse
    handle.hover()
    box = handle.bounding_box()
    mouse.down()
    mouse.move(box["x"] + 300, box["y"], steps=8)
    mouse.up()
    expect(explorer).to_contain_text("alpha=0.5)")

    formula = explorer.locator("input[type=text]")
    formula.fill("bill_length_mm ~ fliper_length_mm")
    formula.press("Enter")
    expect(explorer).to_contain_text("Did you mean 'flipper_length_mm'?")
    expect(points).to_have_count(342)
    return crosses.count()
