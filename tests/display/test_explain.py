"""An explanation's own table and steps must lead to the result's bounds."""

import math
import re
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import KNeighborsRegressor

import pdconformal as pc
from tests.display.common import METHODS, Page, data, quietly, scene, skip_pixels, words

pytestmark = pytest.mark.filterwarnings("ignore:The inplace keyword")

OPTIONS = [
    {},
    {"side": "upper"},
    {"side": "lower", "score": "scaled"},
    {"score": "signed"},
    {"by": "g"},
    {"shift": "w"},
    {"sample_weight": "w", "clip": (12, 22)},
]


def allowed(method, options):
    asked = {*options, options.get("score")}
    return not asked & method.needs.refuses.keys()


def agrees(r, label, **which):
    how = r.explain(label, **which)
    bounds = r.loc[label, ["lower", "upper"]].to_numpy(dtype=float)
    np.testing.assert_allclose([how.lower, how.upper], bounds, rtol=1e-9)
    return how


@pytest.mark.parametrize("method", METHODS, ids=repr)
@pytest.mark.one_case_in(4)
def test_every_method_and_option_leads_to_the_bounds(method, monkeypatch):
    skip_pixels(monkeypatch)
    new = data(3, seed=1).set_axis(["p", "q", "r"])
    for options in (o for o in OPTIONS if allowed(method, o)):
        fit = data().conformal.fit("log(y) ~ x + g", method=method, alpha=0.3, **options)
        agrees(quietly(fit.predict), 7)
        how = agrees(quietly(fit.predict, new), "q")
        assert "log(y)" in how.steps[-1] + how.steps[-2]
        if not options:
            assert {"img", "table", "ol"} <= set(Page(how._repr_html_()).tags)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        (pc.Split(), {"score": "quantile"}),
        (pc.CVPlus(3), {"score": "quantile"}),
        (pc.Split(delta=0.2), {"score": "signed"}),
        (pc.Classical(), {"side": "upper"}),
        (pc.Aggregated(5), {}),
        (pc.Full(), {"model": KNeighborsRegressor(5)}),
        (pc.Full(6), {"model": KNeighborsRegressor(5, metric="chebyshev")}),
        (pc.JaB(30), {"model": KNeighborsRegressor(5)}),
    ],
    ids=str,
)
@pytest.mark.one_case_in(3)
def test_other_models_and_scores(method, options):
    fit = data().conformal.fit("y ~ x", method=method, alpha=0.3, **options)
    how = agrees(fit.predict(data(2, seed=1)), 1)
    # The picture labels the bounds that the result has, and draws the scores or the p-values.
    marks, texts = scene(how.plot())
    numbers = [
        float(n) for text in texts for n in re.findall(r"-?\d+\.?\d*", text.replace("−", "-"))
    ]
    shown = [how.lower, how.upper]
    if isinstance(method, pc.Split):  # there it is the chosen score that is labelled
        shown = [float(re.search(r"score is (-?[\d.]*\d)", how.steps[2])[1])]
    for value in filter(np.isfinite, shown):
        assert np.isclose(np.abs(numbers), abs(value), rtol=1e-3).any()
    assert "line" in marks or len(marks["symbol"]) >= len(how.table)


@pytest.mark.parametrize("method", ["full", "jackknife_plus"])
def test_splines_that_are_learned_again(method):
    fit = data().conformal.fit("y ~ bs(x, df=5)", method=method)
    agrees(fit.predict({"x": [2.0, 3.0]}), 1)


def line(rows, x):
    return np.polyval(np.polyfit(rows["x"], rows["y"], 1), x)


@pytest.mark.parametrize("own", [False, True])
def test_jackknife_plus_by_hand(own):
    df = data(10 + own)
    r = df.conformal.jackknife_plus("y ~ x", alpha=0.2, new_data=None if own else {"x": df.x[0]})
    ten, how = df.iloc[1:] if own else df, r.explain(0)
    fitted = np.array([line(ten.drop(i), ten.x[i]) for i in ten.index])
    here = np.array([line(ten.drop(i), df.x[0]) for i in ten.index])
    score = np.abs(ten.y - fitted)
    expected = np.column_stack([fitted, score, here, here - score, here + score])
    np.testing.assert_allclose(
        how.table[["fitted", "score", "prediction", "lower", "upper"]], expected
    )
    assert list(how.table.index) == list(ten.index)
    assert how.table.query("`upper rank` == 9")["upper"].item() == pytest.approx(r.upper[0])
    assert how.table.query("`lower rank` == 2")["lower"].item() == pytest.approx(r.lower[0])
    assert "⌈8.8⌉ = 9" in words(how)
    assert f"9th smallest: {r.upper[0]:.6g}" in scene(how.plot())[1]


def test_split_by_hand():
    df = data(20)
    held = np.arange(20) >= 10
    r = df.conformal.split("y ~ x", calibration=held, alpha=0.3, new_data={"x": 3.0})
    how, scores = r.explain(0), np.abs(df.y[held] - line(df[~held], df.x[held]))
    k = math.ceil(Fraction(7, 10) * 11)
    np.testing.assert_allclose(how.table["score"], scores)
    assert list(how.table["rank"]) == list(scores.rank())
    assert f"The {k}th smallest score is {sorted(scores)[k - 1]:.6g}" in words(how)
    assert "No guarantee: you chose" in words(how)


def test_full_conformal_by_hand():
    df = data(10)
    how = df.conformal.full("y ~ x", alpha=0.2, new_data={"x": 3.0}).explain(0)
    for y, p in how._trace.tried.to_numpy():
        added = pd.concat([df, pd.DataFrame({"x": [3.0], "y": [y]})])
        scores = np.abs(added.y - line(added, added.x)).to_numpy()
        assert p == pytest.approx((scores >= scores[-1]).sum() / 11)
        assert list(scores[:-1] >= scores[-1]) == list(how.table.eval("lower <= @y <= upper"))


def test_a_union_lists_its_pieces():
    unions = 0
    for seed in range(40):
        fit = data(8, seed).conformal.fit("y ~ x + z + w", method="full", alpha=0.3)
        new = {"x": 12.0, "z": 4.0, "w": -2.0}
        pieces = fit.sets(new)
        if len(pieces) > 1:
            unions += 1
            assert words(agrees(fit.predict(new), 0)).count("∪") == len(pieces) - 1
    assert unions


def test_repeated_labels_and_several_alphas():
    df = data().set_axis(np.arange(60) // 2)
    r = df.conformal.cv_plus("y ~ x", alpha=[0.1, 0.3])
    assert r.explain(4).upper == pytest.approx(r.upper.iloc[8])
    assert r.explain(4, 0.3, occurrence=1).upper == pytest.approx(r.upper.iloc[69])
    assert "2 rows have this label" in words(r.explain(4))
    assert "alpha=0.1; alpha= picks another" in words(r.explain(4))
    for bad, message in (
        ({"label": 99}, "No row has the label 99"),
        ({"label": [1, 2]}, "one label"),
        ({"label": 4, "alpha": 0.2}, "not 0.2"),
        ({"label": 4, "occurrence": 2}, "out of range"),
    ):
        with pytest.raises(pc.ConformalError, match=message):
            r.explain(**bad)


@pytest.mark.parametrize("method", ["split", "jackknife_plus", "full", "jab"])
def test_too_few_rows_and_missing_predictors(method):
    df = data(6)
    df.loc[2, "x"] = np.nan
    r = quietly(df.conformal.fit("y ~ x", method=method).predict)
    assert (r.explain(0).lower, r.explain(0).upper) == (-np.inf, np.inf)
    assert "img" in Page(r.explain(0)._repr_html_()).tags
    assert "A predictor is missing" in Page(r.explain(2)._repr_html_()).text


def test_edits_are_followed_or_refused():
    r = data().rename(columns={"x": "width"}).conformal.cv_plus("y ~ width")
    r.sort_values("y", inplace=True)
    assert "at least" in words(agrees(r, 5))
    r.drop(index=[0, 1], inplace=True)
    assert "at least" not in words(agrees(r, 5))
    r["upper"] += 1
    with pytest.raises(pc.ConformalError, match="edited"):
        r.explain(5)


@pytest.mark.parametrize("method", ["jackknife_plus", "jackknife"])
def test_an_outlier_does_not_flatten_the_picture(method):
    df = data(20)
    df.loc[0, "x"] = 1e9
    r = df.conformal.fit("y ~ x", method=method, alpha=0.2).predict()
    kept_out = "its own response is" if method == "jackknife_plus" else "the same part are"
    assert f"{kept_out} kept out" in words(r.explain(0))
    how = agrees(r, 1)
    chart = how.plot()
    axis = chart.to_dict()["layer"][0]["encoding"]["y" if method == "jackknife" else "x"]
    assert np.ptp(axis["scale"]["domain"]) < 20 * (how.upper - how.lower)
    assert any("beyond it" in text for text in scene(chart)[1])


def test_the_labels_of_close_bounds_point_away_from_each_other():
    r = data(20).conformal.jackknife_plus("y ~ x", alpha=0.2, new_data={"x": 3.0, "y": 1e4})
    how = r.explain(0)
    texts = scene(how.plot())[0]["text"]
    low, high = (text for text in texts if "smallest" in text["text"])
    assert (low["align"], high["align"]) == ("right", "left")
    assert low["x"] + low["dx"] < high["x"] + high["dx"]
