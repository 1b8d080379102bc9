"""Charts: the right kind, the result's own numbers, and marks that Vega really draws."""

import base64
import io
import math

import altair as alt
import numpy as np
import pandas as pd
import pytest

import pdconformal as pc
from pdconformal.core.runner import FitRunner
from pdconformal.display import theme
from pdconformal.display.chart import MIME, Chart, offline
from tests.display.common import data, layers, points, quietly, scene, skip_pixels

pytestmark = pytest.mark.filterwarnings("ignore:The inplace keyword")


@pytest.mark.parametrize("new", [None, data(40, seed=1)], ids=["own", "new"])
@pytest.mark.parametrize("method", ["split", "cv_plus", "full"])
def test_a_band_is_the_results_own_bounds(method, new, monkeypatch):
    r = data().conformal.fit("y ~ x + g", method=method, alpha=0.2).predict(new)
    monkeypatch.setattr(FitRunner, "fit", lambda *_: pytest.fail("drawing fitted a model"))
    chart = r._chart()
    (band,) = layers(chart, "area")
    np.testing.assert_array_equal(band[["x", "lower", "upper"]], r[["x", "lower", "upper"]])
    assert list(band["group"]) == list(r["g"])
    covered, missed = layers(chart, "point")
    assert list(missed["y"]) == list(r["y"][~r["covered"]])
    marks, texts = scene(chart)
    assert len(marks["symbol"]) == len(r)
    shapes = pd.Series([item["shape"] for item in marks["symbol"]])
    assert (shapes != "circle").sum() == len(missed) > 0
    assert {"x", "y", "g", "a", "b", "missed"} <= set(texts)


def test_many_predictors_are_sorted_by_prediction():
    r = data().conformal.jackknife_plus("y ~ x + z")
    chart = r._chart()
    assert not layers(chart, "area")
    bars = layers(chart, "rule")[0].sort_values("x")
    np.testing.assert_array_equal(bars["upper"], r.sort_values("pred")["upper"])
    assert not layers(r._chart(x="x"), "area")  # the bounds depend on z too
    assert layers(r.predict({"x": np.linspace(1, 5, 20), "z": 0})._chart(), "area")


def test_groups_of_calibration_split_the_band():
    r = data().conformal.jackknife_plus("y ~ x", by="g")
    assert layers(r._chart(), "area")[0]["band"].nunique() == 2


def test_several_alphas_are_nested_even_after_sorting():
    r = data().conformal.full("y ~ x", alpha=[0.3, 0.05])
    r.sort_values("width", inplace=True)
    chart = r._chart()
    upper = layers(chart, "area")[0].pivot(index="x", columns="level", values="upper")
    np.testing.assert_array_equal(
        upper, r.pivot(index="x", columns="alpha", values="upper").T[::-1].T
    )
    status = pd.concat(layers(chart, "point"))["status"].value_counts()
    missed = (~r["covered"]).groupby(r["alpha"]).sum()
    assert status["outside 95%"] == missed[0.05]
    assert status["outside 70%"] == missed[0.3] - missed[0.05]


def test_unbounded_ends_reach_the_edge():
    chart = data().conformal.jackknife_plus("y ~ x", side="lower")._chart()
    marks, texts = scene(chart)
    assert all(item["y2"] == pytest.approx(0, abs=1e-6) for item in marks["area"])
    assert any("unbounded" in text for text in texts)
    assert len(scene(quietly(data(4).conformal.full, "y ~ x")._chart())[0]["area"]) == 4


def test_empty_sets_are_marked():
    score = pc.Quantile(levels=(0.01, 0.99))
    fit = data(200).conformal.fit("y ~ x", method="split", score=score, alpha=0.5)
    r = fit.predict({"x": np.linspace(0, 5, 30)})
    empty = r["lower"].isna()
    assert empty.any()
    assert list(layers(r._chart(), "point")[1]["x"]) == list(r["x"][empty])
    assert "empty set" in scene(r._chart())[1]
    assert f"Empty sets (NaN bounds, width 0): {empty.sum()}" in " ".join(repr(r).split())
    assert np.isnan(r.explain(empty.idxmax()).lower)


@pytest.mark.parametrize("name", ["Sepal.Length", "a<b", "x[0]", 'say "hi" \\', "it's", "image"])
@pytest.mark.one_case_in(3)
def test_any_name_is_only_a_title(name):
    df = data().rename(columns={"x": name, "y": f"{name} 2", "g": f"{name} 3"})
    df[f"{name} 3"] = df[f"{name} 3"].map({"a": name, "b": "\"'\\"})
    r = df.conformal.full(f"`{name} 2` ~ `{name}` + `{name} 3`")
    for chart in (r._chart(), r._chart(x=f"{name} 3")):
        marks, texts = scene(chart)
        assert sum(item["shape"] != "stroke" for item in marks["symbol"]) == 60
        assert {name, f"{name} 2", "\"'\\"} <= set(texts)
        titles = [line["title"] for line in chart["layer"][-1]["encoding"]["tooltip"]]
        assert "image" not in titles  # which the browser would fetch


@pytest.mark.parametrize(
    "store", [pd.Series, lambda d: d.tz_localize("Asia/Tokyo"), lambda d: d.date]
)
def test_dates_get_a_calendar_axis(store):
    df = data().assign(day=store(pd.date_range("2020-01-01", periods=60, freq="30D")))
    marks, texts = scene(df.conformal.jackknife_plus("y ~ day")._chart())
    assert len({item["x"] for item in marks["area"]}) == 60
    assert "2022" in texts


def test_one_row_and_rows_of_nan():
    fit = data().conformal.fit("y ~ x")
    marks, _ = scene(fit.predict({"x": 2.0})._chart())
    (bar,) = marks["rule"]
    assert abs(bar["y"] - bar["y2"]) > 100
    assert len(scene(fit.predict({"x": [1, np.nan, 3]})._chart())[0]["symbol"]) == 2
    for nothing in (fit.predict({"x": [np.nan]}), fit.predict(data().head(0))):
        assert "No row has an interval." in scene(nothing._chart())[1]
        assert "<table" in nothing._repr_html_()


def test_colours_are_few_and_unknown_columns_are_named():
    r = data().assign(id=[f"k{k}" for k in range(60)]).conformal.full("y ~ x")
    assert pd.concat(layers(r._chart(color="z"), "point"))["group"].nunique() == 5
    assert "(other)" in scene(r._chart(color="id"))[1]
    with pytest.raises(pc.ConformalError, match="'zz'"):
        r.plot(x="zz")
    with pytest.raises(pc.ConformalError, match="properties"):
        r.plot(title="Mine")


def test_rows_within_a_category_keep_their_order():
    # Sorting held-out predictions would draw a falling trend that is not in the data.
    x = points(data().conformal.jackknife_plus("y ~ g")._chart())["x"]
    assert x[::2].is_monotonic_increasing
    assert list(x.round()) == [1, 2] * 30


def test_it_is_an_altair_chart_that_needs_no_internet(tmp_path):
    state = [registry.active for registry in (alt.renderers, alt.theme, alt.data_transformers)]
    r = data(6000).conformal.split("y ~ x + g", alpha=[0.1, 0.2, 0.3])
    assert "of 6,000 rows" in str(r.plot().title)
    r = r.predict(data(30, seed=1))
    chart = r.plot()
    assert isinstance(chart, alt.LayerChart)
    styled = (chart | r.coverage("g").plot()).configure_axis(gridColor="pink")
    bundle, _ = styled._repr_mimebundle_()
    assert set(bundle) == {MIME, "image/png", "text/plain"}
    assert bundle[MIME]["config"]["axis"]["gridColor"] == "pink"
    assert base64.b64decode(bundle["image/png"]).startswith(b"\x89PNG")
    chart.interactive().save(tmp_path / "chart.svg")
    assert "<path" in (tmp_path / "chart.svg").read_text()
    with alt.renderers.enable("json"):
        assert "application/json" in r.fit.scores().plot()._repr_mimebundle_()[0]
    assert state == [r.active for r in (alt.renderers, alt.theme, alt.data_transformers)]


def test_pandas_own_plots_still_work():
    matplotlib = pytest.importorskip("matplotlib")
    matplotlib.use("Agg")
    r = data().conformal.split("y ~ x")
    assert r.plot.scatter(x="x", y="pred").get_ylabel() == "pred"
    assert r.plot(x="x", y="upper").get_xlabel() == "x"
    assert len(r.coverage("g").plot.bar(x="g", y="n").patches) == 2


def test_coverage_is_drawn_against_the_target():
    table = pc.datasets.load("engel").conformal.full("foodexp ~ income").coverage("income")
    target, limits = layers(table._chart(), "rule")
    assert list(target["target"]) == [0.9]
    assert (limits["least"] < 0.9).all() and (limits["most"] > 0.9).all()
    assert list(layers(table._chart(), "point")[1]["coverage"]) == [table["coverage"].iloc[-1]]
    assert len(scene(table._chart())[0]["symbol"]) == 5


@pytest.mark.parametrize(
    "options",
    [{}, {"by": "g"}, {"score": "signed"}, {"side": "lower"}, {"method": pc.Split(delta=0.2)}],
)
def test_the_marked_score_is_the_one_that_sets_the_bounds(options):
    fit = data(120).conformal.fit("y ~ x", **{"method": "split", "alpha": 0.2, **options})
    r = fit.predict({"x": 2.0, "g": ["a", "b"]})
    reach = np.concatenate([r["upper"] - r["pred"], r["pred"] - r["lower"]])
    marked = layers(fit.scores()._chart(), "rule")[0]["score"].abs()
    np.testing.assert_allclose(np.sort(marked), np.unique(reach[reach < math.inf].round(9)))


def test_scores_with_no_such_rank_and_stability():
    fit = data(8).conformal.fit("y ~ x", method="jackknife_plus")
    assert "no rank 9" in " ".join(scene(fit.scores()._chart())[1])
    table = fit.stability()
    assert list(layers(table._chart(), "point")[0]["epsilon"]) == list(table["epsilon"])
    assert len(table.plot().to_dict()["layer"]) == 2


def test_the_scores_of_a_group_with_no_name_are_drawn():
    df = data().assign(g=["a", None] * 30)
    scores = df.conformal.fit("y ~ x", method="jackknife_plus", by="g", missing="impute").scores()
    assert layers(scores._chart(), "point")[0]["group"].value_counts().tolist() == [30, 30]


def test_one_date_is_drawn_among_its_neighbours():
    df = data().assign(day=pd.date_range("2020", periods=60))
    chart = df.conformal.fit("y ~ day").predict({"day": df["day"][9]})._chart()
    days = np.ptp(chart["layer"][-1]["encoding"]["x"]["scale"]["domain"]) / 86_400_000
    assert 1 < days < 3


def test_years_take_no_comma():
    df = data().assign(year=1970 + np.arange(60) % 3)
    texts = scene(df.conformal.jackknife_plus("y ~ year")._chart())[1]
    assert [text for text in texts if "97" in text] == ["1970", "1971", "1972"]


def test_an_outlier_is_marked_at_the_edge_and_leaves_the_band_its_room():
    new = data(30, seed=1)
    new.loc[4, "y"] = 2000.0
    marks, texts = scene(data().conformal.jackknife_plus("y ~ x", new_data=new)._chart())
    assert min(item["y"] - item["y2"] for item in marks["area"]) > theme.HEIGHT / 5
    assert "↑ 2000" in texts
    assert min(item["y"] for item in marks["symbol"]) == pytest.approx(0, abs=1e-6)


def test_the_largest_levels_keep_their_colours_and_the_rest_are_pale_and_behind():
    level = [f"big{k % 11}" if k < 44 else f"small{k}" for k in range(60)]
    r = data().assign(level=level).conformal.split("y ~ x", side="upper", alpha=0.05)
    dots = [dot for dot in scene(r._chart(color="level"))[0]["symbol"] if dot["shape"] == "circle"]
    pale = [dot["fill"] == theme.PALE for dot in dots]
    assert pale == sorted(pale, reverse=True)
    assert sum(pale) == r["covered"][44:].sum()
    assert len({dot["fill"] for dot in dots}) == 12


def test_charts_side_by_side_keep_their_own_legends(monkeypatch):
    skip_pixels(monkeypatch)
    r = data(30).assign(h=list("pqr") * 10).conformal.split("y ~ x + g")
    left, right = r.plot(color="h"), r.plot()
    for both in (left | right, offline(alt.hconcat(left, right))):
        assert {"h", "g"} <= set(scene(both)[1])  # merged, they would have one title
        assert MIME in both._repr_mimebundle_()[0]
    with pytest.warns(pc.ConformalWarning, match=r"Join charts with \|"):
        alt.hconcat(left, right)._repr_mimebundle_()


def test_encode_restyles_every_layer_or_says_what_to_do():
    chart = data().conformal.split("y ~ x").plot()
    texts = scene(
        chart.encode(alt.X(title="Size"), y=alt.Y().title("Price").scale(domain=[0, 80]))
    )[1]
    assert {"Size", "Price", "80"} <= set(texts)
    assert not {"x", "y"} & set(texts)
    assert "y" in scene(chart)[1]
    for misuse in (lambda: chart.encode(color="g:N"), lambda: chart.facet("g:N")):
        with pytest.raises(pc.ConformalError, match="facet="):
            misuse()


def test_a_chart_keeps_its_data_under_any_transformer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    r = data().conformal.split("y ~ x")
    with alt.data_transformers.enable("json"):
        assert len(scene(r.plot())[0]["symbol"]) == 60
    assert not list(tmp_path.iterdir())


def test_matplotlibs_axes_are_refused_with_the_way_to_a_figure():
    r = data().conformal.split("y ~ x")
    with pytest.raises(pc.ConformalError, match=r"save\(\"figure.pdf\"\)"):
        r.plot(ax=object())
    r.plot().save(figure := io.BytesIO(), format="pdf")
    assert figure.getvalue().startswith(b"%PDF")


def test_a_users_own_offline_chart_is_encoded_and_faceted_as_in_altair():
    base = Chart(data())
    chart = (base.mark_point() + base.mark_line()).encode(x="x", y="y").facet("g")
    assert MIME in chart._repr_mimebundle_()[0]
    assert len(scene(chart)[0]["symbol"]) == 60


def test_each_panel_has_its_own_rows_and_its_own_band(tmp_path):
    df = data(120).assign(town=[f"t{k % 10}" for k in range(119)] + ["t0"])
    r = df.conformal.jackknife_plus("y ~ x + town")
    chart = r._chart(facet="town")
    bands = chart["data"].query("table == 0")
    np.testing.assert_array_equal(bands[["panel", "lower", "upper"]], r[["town", "lower", "upper"]])
    marks, texts = scene(chart)
    assert len(marks["area"]) == len(marks["symbol"]) == 120
    assert {"town", *df["town"]} <= set(texts)
    figure = r.plot(facet="town").properties(width=90).encode(y=alt.Y(title="Price"))
    figure.save(tmp_path / "figure.svg")
    assert ">Price<" in (tmp_path / "figure.svg").read_text("utf-8")
    with pytest.raises(pc.ConformalError, match="'town'"):
        r.plot(facet="towns")


def test_a_band_over_a_grid_has_the_training_rows_behind_it():
    df = data()
    df.loc[3, "y"] = np.nan
    fit = df.conformal.fit("log(y) ~ x")
    (faint,) = layers(fit.predict({"x": np.linspace(1, 5, 30)})._chart(), "circle")
    np.testing.assert_array_equal(faint.sort_values("x"), df.dropna()[["x", "y"]].sort_values("x"))
    assert not layers(fit.predict(data(seed=1))._chart(), "circle")  # these have their own points


def test_a_few_gaps_in_the_predictor_leave_the_band_and_are_counted():
    df = data()
    df.loc[:2, "x"] = np.nan
    chart = df.conformal.split("y ~ x", missing="impute")._chart()
    assert len(layers(chart, "area")[0]) == 57
    assert "Not drawn: 3 rows with no x." in " ".join(chart["title"]["subtitle"])
