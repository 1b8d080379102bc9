"""No display has a tag that JupyterLab's HTML export would print as text."""

import IPython.display
import pytest
from nbconvert.filters import clean_html

import pdconformal as pc
from tests.display.common import skip_pixels

PENGUINS = pc.datasets.load("penguins").dropna().iloc[::3]
FORMULA = "body_mass_g ~ flipper_length_mm + species"


def fit(formula=FORMULA):
    return PENGUINS.conformal.fit(formula, method="split")


DISPLAYS = {
    "fit": fit,
    "quantiles": lambda: fit().quantiles(),
    "summary": lambda: fit().predict().summary(),
    "checks": lambda: fit().predict().checks(),
    "label fit": lambda: fit("species ~ bill_length_mm"),
    "label sets": lambda: fit("species ~ bill_length_mm").predict(),
    "label explanation": lambda: fit("species ~ bill_length_mm").predict().explain(0),
    "formulas": lambda: PENGUINS.conformal.compare(
        {"a": FORMULA, "b": "body_mass_g ~ species"}, methods="split", repeats=2, progress=False
    ),
    "forecast": lambda: pc.datasets.load("equipment").conformal.forecast(
        "turnover ~ lag(turnover)", time="month"
    ),
}


@pytest.mark.parametrize("name", DISPLAYS)
def test_the_sanitiser_keeps_every_tag(name, monkeypatch):
    skip_pixels(monkeypatch)
    shown = []
    monkeypatch.setattr(IPython.display, "publish_display_data", lambda data, _: shown.append(data))
    DISPLAYS[name]()._ipython_display_()
    html = "".join(data.get("text/html", "") for data in shown)
    assert "<td" in html or "<div" in html
    assert clean_html(html).count("&lt;") == html.count("&lt;")
