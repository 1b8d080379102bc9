"""The result and its display, future predictors, refusals, and the advice that leads here."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import TimeSeriesSplit

import pdconformal as pc
from tests.forecasting.common import BOUNDS, monthly, stores

PANEL = stores((72, 72, 72))
IS_PAST = PANEL["month"] < "2006-11"
PAST, PLANS = PANEL[IS_PAST], PANEL[~IS_PAST].drop(columns="y")
OPTIONS = {"time": "month", "series": "store", "horizon": 2}


@pytest.fixture(scope="module")
def result():
    return PAST.conformal.forecast("y ~ lag(y, 1) + x", new_data=PLANS[::-1], **OPTIONS)


def test_the_result_and_its_backtest(result):
    assert isinstance(result, pc.Forecast) and type(result.head()) is pd.DataFrame
    assert list(result) == ["store", "month", "horizon", *BOUNDS, "width"]
    past = result.backtest()
    assert list(past) == ["store", "origin", "month", "horizon", "y", *BOUNDS, "width", "covered"]
    np.testing.assert_array_equal(past["y"], past[["store", "month"]].merge(PAST)["y"])
    by_step = past.groupby("horizon")["covered"].mean()
    np.testing.assert_allclose(result.coverage()["coverage"], by_step)
    assert len(result.coverage(by=["store", "horizon"])) == 6
    summary = result.summary().iloc[0]
    assert np.isnan(summary["guarantee"]) and summary["coverage"] == past["covered"].mean()
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(result)).backtest(), past)


def test_many_steps_and_numbered_series_keep_a_row_each():
    data = stores((45,) * 14).assign(store=lambda d: d["store"].str[1:].astype(int))
    found = data.conformal.forecast("y ~ lag(y)", time="month", series="store", horizon=14)
    assert found.coverage()["horizon"].tolist() == list(range(1, 15))
    assert found.coverage(by="store")["store"].tolist() == list(range(14))


def test_the_display_says_what_is_promised(result):
    for shown in (" ".join(repr(result).split()), result._repr_html_()):
        assert "in the long run" in shown and "Nothing is promised for any one" in shown
        assert "realised values" in shown
    assert "<img" in shown and "crosses at their misses" in shown
    assert len(result.plot().vconcat) == 3
    fan, _ = result.plot(series="s1", horizon=2, history=20).to_dict()["hconcat"]
    assert fan["title"]["text"] == "s1"
    with pytest.raises(pc.ConformalError, match="no series 's9'"):
        result.plot(series="s9")


@pytest.mark.parametrize("listed", [tuple, np.array, pd.Series, pd.Index, pd.array, pd.Categorical])
def test_any_list_like_serves_as_a_list(result, listed):
    assert result.plot(series=listed(["s2", "s0"])).to_dict() == (
        result.plot(series=["s2", "s0"]).to_dict()
    )
    by = ["store", "horizon"]
    pd.testing.assert_frame_equal(result.coverage(by=listed(by)), result.coverage(by=by))
    options = OPTIONS | {"series": listed(["store", "chain"]), "alpha": listed([0.1, 0.2])}
    found = PAST.assign(chain="a").conformal.forecast("y ~ lag(y)", **options)
    assert len(found) == 12
    assert found.plot(series=("s1", "a")).to_dict() == found.plot(series=[("s1", "a")]).to_dict()


def test_an_edited_result_promises_nothing():
    edited = monthly().conformal.forecast("y ~ lag(y)", time="month")
    edited["upper"] -= 1
    assert "long run" not in repr(edited) + edited._repr_html_()


def test_future_predictors_may_be_rows_without_a_response(result):
    whole = pd.concat([PAST, PLANS]).set_index(["store", "month"])
    before = whole.copy()
    same = whole.conformal.forecast("y ~ lag(y, 1) + x", series="store", horizon=2)
    pd.testing.assert_frame_equal(pd.DataFrame(same), pd.DataFrame(result))
    pd.testing.assert_frame_equal(whole, before)


def test_a_plan_without_a_series_is_for_all_and_long_lags_need_none():
    plan = {"month": PLANS["month"][:2], "x": [0.0, 10.0]}
    pred = PAST.conformal.forecast("y ~ x", new_data=plan, **OPTIONS)["pred"]
    assert (pred.diff()[1::2] > 5).all()
    assert PAST.conformal.forecast("y ~ lag(x, 2)", **OPTIONS)["upper"].notna().all()


def test_a_predictor_that_is_constant_within_each_series_needs_no_future():
    def with_region(data):
        return data.assign(region=data["store"].map({"s0": "a", "s1": "b", "s2": "a"}))

    past, formula = with_region(PAST), "y ~ lag(y, 1) + x:region"
    planned = past.conformal.forecast(formula, new_data=with_region(PLANS), **OPTIONS)
    for frame, new in (past, PLANS), (pd.concat([past, PLANS]), None):
        found = frame.conformal.forecast(formula, new_data=new, **OPTIONS)
        np.testing.assert_allclose(found[BOUNDS], planned[BOUNDS])
        assert found.summary()["note"].item().count("realised values of 'x'.") == 1
    with pytest.warns(pc.ConformalWarning, match="No series has yet seen 'region' change"):
        moved = past.conformal.forecast(formula, new_data=PLANS.assign(region="a"), **OPTIONS)
    assert (moved["pred"] != planned["pred"]).tolist() == (moved["store"] == "s1").tolist()


def test_a_flag_that_is_blank_or_one_is_not_constant():
    past = PAST.assign(sale=np.where(PAST["x"] > 0, 1, np.nan))
    with pytest.raises(pc.ConformalError, match="future values of 'sale'"):
        past.conformal.forecast("y ~ sale", missing="impute", **OPTIONS)


def test_steps_that_the_backtest_never_reached_are_listed_as_untested():
    found = monthly(28).conformal.forecast("y ~ lag(y, 1)", time="month", horizon=12)
    table = found.coverage()
    tested = found.backtest()["horizon"].value_counts().reindex(range(1, 13), fill_value=0)
    assert table["n"].tolist() == tested.tolist() and (tested == 0).sum() == 6
    assert table["coverage"].isna().tolist() == (tested == 0).tolist()
    assert "untested" in repr(table) and table.plot().to_dict()
    assert "too short to test steps from 7 on" in " ".join(repr(found).split())


def test_an_unseen_level_is_forecast_with_a_warning():
    with pytest.warns(pc.ConformalWarning, match="g = 'new'"):
        found = PAST.conformal.forecast("y ~ g", new_data=PLANS.assign(g="new"), **OPTIONS)
    known = [
        PAST.conformal.forecast("y ~ g", new_data=PLANS.assign(g=level), **OPTIONS)["pred"]
        for level in "bc"
    ]
    np.testing.assert_allclose(found["pred"], np.mean(known, axis=0))


def test_a_boolean_response_is_refused_and_its_numbers_are_not():
    data = monthly().assign(up=lambda data: data["x"] > 0)
    with pytest.raises(pc.ConformalError, match=r"'up' has classes.*astype\(float\)"):
        data.conformal.forecast("up ~ lag(up)", time="month")
    assert len(data.astype({"up": float}).conformal.forecast("up ~ lag(up)", time="month")) == 1


def test_a_forecast_that_overflows_is_not_scored():
    data = monthly(120)
    data.loc[50, "y"] = 1e5  # its lag is outside the logarithm, so the next forecast explodes
    f = data.conformal.forecast("log(y) ~ lag(y)", time="month")
    assert np.isfinite(f.backtest()[BOUNDS]).all(axis=None)
    assert np.isfinite(f.summary()["mean_width"]).all()


def test_columns_make_way_for_the_results():
    data = PAST.rename(columns={"store": "origin", "y": "width"})
    past = data.conformal.forecast("width ~ lag(width)", time="month", series="origin").backtest()
    assert {"origin", "origin_input", "width", "width_input"} < set(past)


@pytest.mark.parametrize("formula", ["y", "y ~ lag(y, 1)", "y ~ lag(y, 12) + trend() + season()"])
@pytest.mark.parametrize("periods", [3, 13])
def test_a_short_series_says_how_many_periods_are_needed(formula, periods):
    def call(n):
        return monthly()[:n].conformal.forecast(formula, time="month", horizon=4)

    with pytest.raises(pc.ConformalError, match="too short") as error:
        call(periods)
    needed = int(re.search(r"at least (\d+)", str(error.value))[1])
    assert np.isfinite(call(needed)["width"]).all()
    with pytest.raises(pc.ConformalError, match=f"at least {needed}"):
        call(needed - 1)


def test_a_short_series_does_not_stop_the_others():
    data = PAST[(PAST["store"] != "s1") | (PAST["month"] > "2006-09")]
    with pytest.warns(pc.ConformalWarning, match="'s1' is too short: it has 1 .* at least 3"):
        found = data.conformal.forecast("y ~ lag(y, 1)", **OPTIONS)
    assert found["upper"].isna().tolist() == (found["store"] == "s1").tolist()
    assert found.plot(series="s1").hconcat


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("y ~ x", {}, "future values of 'x'.*new_data"),
        ("y ~ x", {"new_data": PLANS[:-1]}, "no row for 2006-12-01 of 's2'"),
        ("y ~ x", {"new_data": PLANS[["x"]]}, "needs the column 'month'"),
        ("y ~ x", {"new_data": PLANS.drop(columns="x")}, "new_data.*'x'"),
        ("y ~ x", {"new_data": PLANS.drop(columns="store")}, "several rows"),
        ("y ~ x", {"new_data": PLANS.assign(x=np.nan)}, "Check 'x' for gaps"),
        ("y ~ x", {"new_data": PLANS.astype({"x": str})}, "text in new_data"),
        ("y ~ x", {"new_data": PLANS.astype({"month": "period[M]"})}, "frame's own form"),
        ("y ~ lag(y)", {"series": None}, "repeated.*series='store'"),
        ("y ~ lag(y)", {"time": None}, "time='month'"),
        ("y ~ lag(y)", {"time": PAST["month"]}, "a column's name"),
        ("y ~ lag(y)", {"series": PAST["store"]}, "names of columns"),
        ("y ~ lag(y)", {"horizon": 0}, "horizon=0"),
        ("y ~ lag(y)", {"horizon": 10**9}, "the limit is"),
        ("y ~ lag(y)", {"refit": 1.5}, "refit=1.5"),
        ("y ~ lag(y)", {"start": 500}, "at least 503"),
        ("y ~ season()", {"window": 2}, "window=2 leaves 6 rows"),
        ("y ~ lag(y, 0)", {}, "whole numbers of 1 or more"),
        ("y ~ lag(y, -1)", {}, "whole numbers of 1 or more"),
        ("y ~ lag(y, x)", {}, "whole numbers of 1 or more"),
        ("y ~ lag(y, 1, 2)", {}, "The forms are"),
        ("y ~ lag(yy, 1)", {}, "Did you mean 'y'"),
        ("y ~ lag(y, 1) + y", {}, "both sides"),
        ("y ~ lag(y, 1", {}, "not closed"),
        ("y ~ y.shift(1)", {}, r"only lag\(\) can look back"),
        ("y ~ lag(y, 1).rolling(7).mean()", {}, r"moving average, I\(\(lag"),
        ("y ~ diff(y)", {}, r"write I\(lag\(y, 1\) - lag\(y, 2\)\)"),
        ("diff(y)", {}, "offset"),
        ("g ~ lag(y)", {}, "numeric response, and 'g' has classes"),
        ("g ~ lag(y)", {"model": Ridge()}, "numeric response, and 'g' has classes"),
        ("factor(y > 20) ~ lag(y, 2)", {}, "no label sets for time series"),
        ("y ~ lag(y)", {"model": LogisticRegression()}, "LogisticRegression is a classifier"),
        ("I(y - lag(y)) ~ 1", {}, "offset"),
        ("I(y * x) ~ lag(y)", {}, "Lag the whole response"),
    ],
)
def test_refusals(formula, options, words):
    with pytest.raises(pc.ConformalError, match=words):
        PAST.conformal.forecast(formula, **OPTIONS | options)


@pytest.mark.parametrize(
    "term", ["lag(y, 1)", "y.shift(1)", "log(y).shift(1)", "x.diff()", "trend()", "season()"]
)
def test_terms_over_time_point_here(term):
    with pytest.raises(pc.ConformalError, match="df.conformal.forecast"):
        monthly().conformal.split(f"y ~ {term}")


def test_splits_by_time_point_here():
    data = monthly().sample(frac=1, random_state=0)
    with pytest.raises(pc.ConformalError, match="df.conformal.forecast") as error:
        data.conformal.cv_plus("y ~ x", folds=TimeSeriesSplit())
    assert "shuffle" not in str(error.value)
    for mask, advised in (data["month"] > "2005", True), (data["x"] > 0, False):
        note = data.conformal.split("y ~ x", calibration=mask).summary()["note"].iloc[0]
        assert ("df.conformal.forecast" in note) == advised
