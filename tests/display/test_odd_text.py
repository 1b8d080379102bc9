"""Names and levels that mean something to Vega, XML or HTML; and charts that fail."""

import io
import json
import re

import altair as alt
import numpy as np
import pandas as pd
import pytest
import vl_convert

import pdconformal as pc
from tests.display.common import Page, data, scene

SCRIPT = "</script><b>x</b><!--<script>"


@pytest.fixture(autouse=True)
def charts_must_not_fail():
    """Here they may."""


@pytest.mark.parametrize(
    ("text", "drawn"),
    [
        ("constructor", "constructor"),
        ("valueOf", "valueOf"),
        ("if", "if"),
        ("a\x0bb", "a<U+000B>b"),
        ("a\N{LINE SEPARATOR}b", "a<U+2028>b"),
    ],
)
def test_any_text_is_drawn_as_a_level_and_as_a_name(text, drawn):
    frame = data().replace({"g": {"a": text}})
    r = frame.conformal.split("y ~ g")
    sets = frame.conformal.split("g ~ x")
    charts = [r.plot(), r.plot(facet="g"), sets.explain(0).plot()]
    if text.isidentifier():
        charts.append(
            data().rename(columns={"g": text}).conformal.split(f"y ~ x + `{text}`").plot()
        )
    for chart in charts:
        assert drawn in [str(words).strip() for words in scene(chart)[1]]
    assert "img" in Page(r._repr_html_()).tags


def broken(*args, **kwargs):
    raise ValueError("it broke")


def test_a_chart_that_cannot_be_drawn_leaves_the_words_and_the_table(monkeypatch):
    r = data().conformal.split("y ~ x")
    study = data().conformal.compare("y ~ x", methods="split", repeats=2)
    forecast = pc.datasets.load("equipment").conformal.forecast("turnover ~ trend()", time="month")
    monkeypatch.setattr(vl_convert, "vegalite_to_png", broken)
    for shown in (r, r.explain(0), study, forecast):
        page = Page(shown._repr_html_())
        assert "table" in page.tags and "img" not in page.tags
        assert "it broke" in page.text
    assert "it broke" in r.plot()._repr_mimebundle_()[0]["text/plain"]


def test_so_does_a_chart_that_cannot_be_built(monkeypatch):
    monkeypatch.setattr(pc.IntervalFrame, "_picture", broken)
    page = Page(data().conformal.split("y ~ x")._repr_html_())
    assert "table" in page.tags
    assert "Target 90%" in page.text and "it broke" in page.text


@pytest.mark.parametrize("way", ["path", "file", "to_html", "joined"])
def test_a_level_cannot_end_the_script_of_a_saved_page(way, tmp_path):
    chart = data().replace({"g": {"a": SCRIPT}}).conformal.split("y ~ x + g").plot()
    if way == "to_html":
        html = chart.to_html(json_kwds={"sort_keys": True})
    elif way == "file":
        file = io.StringIO()
        chart.save(file, format="html")
        html = file.getvalue()
    else:
        (chart | chart if way == "joined" else chart).save(tmp_path / "a.html")
        html = (tmp_path / "a.html").read_text("utf-8")
    assert "b" not in Page(html).tags and "<!--" not in html
    spec = json.loads(re.search(r"var spec = (.*);\n", html)[1])
    assert SCRIPT in [row.get("group") for rows in spec["datasets"].values() for row in rows]


def test_a_scale_can_be_turned_off_and_a_drawn_field_named():
    r = data().conformal.split("y ~ x", new_data=data(10, seed=1))
    for channel in (alt.Y("pred", scale=None), alt.Y(scale=None)):
        points = scene(r.plot().encode(y=channel))[0]["symbol"]
        heights = pd.Series([point["y"] for point in points])  # with no scale, values are pixels
        assert all(np.isclose(heights, y).any() for y in r["y"])
    assert "Price" in scene(r.plot().encode(y=alt.Y("pred", title="Price")))[1]
    with pytest.raises(pc.ConformalError, match="facet="):
        r.plot().encode(y=alt.Y("z", scale=None))
