"""The coverage table and its chart."""

import re
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import pdconformal as pc
from pdconformal.core.binomial import chance_range, shortfall_p_value
from pdconformal.display.diagnostics import CoverageTable
from pdconformal.results.coverage import coverage_of_frame
from tests.display.common import Page, data, layers, points, scene, words


def test_the_columns_are_clopper_pearson_limits():
    r = data().conformal.split("y ~ x", alpha=0.3, new_data=data(80, seed=1))
    for row in r.coverage("g").itertuples():
        exact = stats.binomtest(round(row.n * row.coverage), row.n).proportion_ci()
        assert (row.ci_lower, row.ci_upper) == pytest.approx(exact)


def test_the_shortfall_averages_the_binomial_over_training_sets():
    def chance(coverage):  # rank 90 of 99 scores
        return stats.binom.cdf(170, 200, coverage) * stats.beta.pdf(coverage, 90, 10)

    assert shortfall_p_value(170, 200, 0.9, 99) == pytest.approx(integrate.quad(chance, 0, 1)[0])
    assert shortfall_p_value(170, 200, 0.9, None) == pytest.approx(stats.binom.cdf(170, 200, 0.9))
    assert chance_range(200, 0.9, 99, 0.01) == tuple(stats.betabinom.ppf([0.01, 0.99], 200, 90, 10))


@pytest.mark.parametrize("groups", [1, 20])
def test_valid_intervals_are_seldom_marked_below_the_target(groups):
    n = 2000 // groups
    table = pd.DataFrame({"g": range(groups), "n": n, "alpha": 0.1, "coverage": 0.9})
    table = table.assign(ci_lower=0.0, ci_upper=1.0, mean_width=1.0)
    chart = CoverageTable.of(table, by=["g"], own=False, n_calibration=99)._chart()
    least = layers(chart, "rule")[1]["least"].to_numpy()
    # Split conformal by hand, with uniform scores: a new one is covered with this probability.
    rng = np.random.default_rng(0)
    coverage = np.sort(rng.random((4000, 99)), axis=1)[:, [89]]
    marked = (rng.binomial(n, coverage, (4000, groups)) / n < least).any(axis=1)
    assert 0.005 < marked.mean() < 0.032


def test_coverage_is_of_the_bounds_as_they_stand():
    r = data().conformal.split("y ~ x")
    r["lower"] += 3
    table = r.coverage().iloc[0]
    assert table["coverage"] == r["y"].between(r["lower"], r["upper"]).mean() < 0.7
    assert table["mean_width"] == pytest.approx((r["upper"] - r["lower"]).mean())


def test_any_frame_with_bounds_has_coverage():
    frame = pd.DataFrame({"y": [1, 2, 9, np.nan, 3, 3], "g": list("aabbbb"), "lower": 0.0})
    frame = frame.assign(upper=[4, 4, 4, 4, np.nan, 6])
    table = coverage_of_frame(frame, "y", 0.2, "g")
    assert table[["g", "n", "coverage", "mean_width", "interval_score"]].values.tolist() == [
        ["a", 2, 1, 4, 4],
        ["b", 2, 0.5, 5, (4 + 2 / 0.2 * 5 + 6) / 2],
    ]
    assert len(scene(table.plot())[0]["symbol"]) == 2
    for bad, cause in (
        ((frame, "price", 0.1), "'price'"),
        ((frame.drop(columns="lower"), "y", 0.1), "'lower'"),
        ((frame, "y", 90), "alpha=90"),
    ):
        with pytest.raises(pc.ConformalError, match=cause):
            coverage_of_frame(*bad, None)


def test_a_reloaded_result_keeps_its_alphas_and_its_empty_sets(tmp_path):
    score = pc.Quantile(levels=(0.01, 0.99))
    fit = data(200).conformal.fit("y ~ x", method="split", score=score, alpha=[0.1, 0.5])
    r = fit.predict(data(seed=1).assign(x=np.linspace(0, 5, 60)))
    assert r["lower"].isna().any()
    r.to_csv(tmp_path / "r.csv")
    again = pd.read_csv(tmp_path / "r.csv")
    table = coverage_of_frame(again, "y", None, "g")
    pd.testing.assert_frame_equal(table, r.coverage("g"))
    assert list(table["coverage"]) == list(r.groupby(["alpha", "g"])["covered"].mean())
    assert list(coverage_of_frame(again, "y", 0.5, None)["n"]) == [60]
    with pytest.raises(pc.ConformalError, match=r"not 0\.3"):
        coverage_of_frame(again, "y", 0.3, None)


def test_long_names_stay_apart_and_hide_no_column():
    names = {key: "a segment whose name runs to some sixty letters, number " + key for key in "ab"}
    df = data().replace({"g": names})
    r = df.conformal.split("y ~ x + g")
    table = r.coverage("g")
    assert list(table["g"]) == list(names.values())
    marks, texts = scene(table._chart())
    assert len({dot["y"] for dot in marks["symbol"]}) == 2
    for shown in (texts, scene(r._chart())[1], [Page(table._repr_html_()).text]):
        assert all(any(f"number {key}" in text for text in shown) for key in "ab")
    assert all(name in words(table).split() for name in table.columns)


DAYS = pd.Series(pd.date_range("2020-01-01", periods=60))
NUMBERS = pd.Series(np.arange(60) / 4)
STORED = {
    "dates": DAYS,
    "zone": DAYS.dt.tz_localize("Asia/Tokyo"),
    "arrow": DAYS.astype("date32[pyarrow]"),
    "objects": DAYS.dt.date,
    "periods": DAYS.dt.to_period("D"),
    "float16": NUMBERS.astype("float16"),
    "decimal": NUMBERS.map(Decimal),
    "years": pd.Series(1970 + np.arange(60) // 4),
}


@pytest.mark.parametrize("stored", STORED)
def test_numbers_and_dates_are_binned_however_they_are_stored(stored):
    r = data().assign(v=STORED[stored]).conformal.split("y ~ x")
    table = r.coverage("v")
    assert list(table["coverage"]) == list(r["covered"].groupby(np.arange(60) // 12).mean())
    second = {"float16": "[3, 6)", "decimal": "[3, 6)", "years": "[1973, 1976)"}
    second = second.get(stored, "2020-01-13 to 2020-01-24")
    assert second in words(table)
    assert second in set(layers(table._chart(), "point")[0]["group"])
    assert second in set(points(r._chart(color="v"))["group"])


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_each_row_lies_in_its_bin_and_the_edges_are_round(scale):
    values = pd.Series(scale * np.random.default_rng(0).normal(size=20_000))
    frame = pd.DataFrame({"v": values, "y": 0, "lower": 0, "upper": 1})
    table = coverage_of_frame(frame, "y", None, "v")
    for edges, n in zip(table["v"], table["n"], strict=True):
        assert n == values.between(edges.left, edges.right, inclusive="left").sum()
        assert n == pytest.approx(4000, rel=0.02)
        assert edges.left == float(f"{edges.left:.3g}")


def test_months_are_not_binned_and_headings_are_true():
    r = data().assign(month=np.arange(60) % 12 + 1).conformal.split("y ~ x")
    assert list(r.coverage("month")["month"]) == list(range(1, 13))
    assert r.coverage(r["z"] > 0).columns[1] == "group"
    assert list(r.coverage([r["z"] > 0, r["x"] > 3]).columns[1:3]) == ["group", "group_2"]
    assert r.coverage(r["g"]).columns[1] == "g"
    assert r.coverage(pd.qcut(r["z"], 2)).columns[1] == "z"


def test_bins_of_a_few_hours_are_named_to_the_minute():
    rng = np.random.default_rng(0)
    times = pd.Timestamp("2024-03-01") + pd.to_timedelta(2 * rng.random(200), "D").round("ms")
    data = pd.DataFrame({"t": times, "x": rng.normal(size=200), "y": rng.normal(size=200)})
    shown = repr(data.conformal.split("y ~ x").coverage("t"))
    assert len(re.findall(r"-03-0\d \d\d:\d\d to 2024-03-0\d \d\d:\d\d ", shown)) == 5
