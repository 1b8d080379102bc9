"""One regression for several series: none sets the level or the errors of another."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor

from tests.forecasting.common import BOUNDS, stores

OPTIONS = {"time": "month", "series": "store", "horizon": 3}
DATA = stores((60, 60, 60))


def with_large_store(data, times, plus=0, columns=("y",)):
    is_large = data["store"] == "s1"
    return data.assign(**{k: data[k].mask(is_large, data[k] * times + plus) for k in columns})


def test_the_fit_is_least_squares_on_series_brought_to_one_size():
    data = with_large_store(stores((70, 60, 70)).drop(range(5)), 100)
    result = data.conformal.forecast("y ~ lag(y, 1) + store", time="month", series="store")
    lagged = data.assign(before=data.groupby("store")["y"].shift()).dropna()
    for row in result.itertuples():
        own = data[data["store"] == row.store].iloc[-1]
        assert row.month == own["month"] + pd.DateOffset(months=1)
        known = lagged[lagged["month"] < row.month]
        size = known.groupby("store")["y"].transform(lambda y: y.diff().abs().mean())
        design = np.c_[known["before"], pd.get_dummies(known["store"])].astype(float)
        b = sm.WLS(known["y"].to_numpy(), design, 1 / size.to_numpy() ** 2).fit().params
        assert row.pred == pytest.approx(b[0] * own["y"] + b[1 + int(row.store[1])])
    assert result.coefficients().index.tolist() == ["Intercept", "lag(y, 1)"]
    assert result.coefficients()["estimate"].iloc[1] == pytest.approx(b[0])


@pytest.mark.parametrize("terms", ["lag(y, 1:3) + season()", "trend()", "offset(lag(y, 1))"])
def test_the_units_of_one_series_do_not_move_the_others(terms):
    plain, mixed = (
        with_large_store(DATA, *change).conformal.forecast(f"y ~ {terms}", **OPTIONS).backtest()
        for change in [(1e3, 0), (1e6, 1e9)]
    )
    small = plain["store"] != "s1"
    np.testing.assert_allclose(mixed[small][BOUNDS], plain[small][BOUNDS], rtol=1e-6)
    large = (mixed[~small][BOUNDS] - 1e9) / 1e3
    np.testing.assert_allclose(large, plain[~small][BOUNDS], rtol=1e-6)


@pytest.mark.parametrize("model", [None, Ridge(), KNeighborsRegressor(), sm.Poisson])
def test_a_small_series_is_forecast_about_as_well_as_alone(model):
    options = OPTIONS | {"model": model, "start": 36, "refit": 12}
    alone, pooled = (
        data.conformal.forecast("y ~ lag(y, 1)", **options).backtest().query("store == 's0'")
        for data in (DATA[DATA["store"] == "s0"], with_large_store(DATA, 1e4))
    )
    errors = [(past["y"] - past["pred"]).abs().mean() for past in (alone, pooled)]
    assert errors[1] < 1.2 * errors[0] and pooled["width"].mean() < 1.3 * alone["width"].mean()


@pytest.mark.parametrize(
    ("terms", "model"),
    [("ns(lag(y, 1), 3)", None), ("log(lag(y, 1))", None), ("log(lag(y, 1))", sm.Poisson)],
)
def test_nor_do_they_through_a_curve_in_a_lag(terms, model):
    plain, mixed = (
        data.conformal.forecast(f"y ~ {terms}", model=model, start=36, refit=12, **OPTIONS)
        for data in (with_large_store(DATA, 1e3), with_large_store(DATA, 1e6))
    )
    small = plain["store"] != "s1"
    np.testing.assert_allclose(mixed[small]["pred"], plain[small]["pred"], rtol=1e-5)


def test_a_predictor_may_be_in_the_series_units_or_not():
    rng = np.random.default_rng(0)
    data = stores((63, 63, 63)).assign(visitors=rng.uniform(50, 150, 189))
    data["y"] = 2 * data["visitors"] + 30 * data["x"] + rng.normal(size=189)
    data = with_large_store(data, 1000, columns=("y", "visitors"))
    past, future = data[data["month"] < "2006"], data[data["month"] >= "2006"]
    found = past.conformal.forecast("y ~ visitors + x", new_data=future, **OPTIONS)
    np.testing.assert_allclose(found["pred"], future["y"], rtol=0.1)
    assert found.coefficients()["estimate"]["visitors"] == pytest.approx(2, rel=0.05)


def test_a_series_that_never_moves_stays_where_it_is():
    data = with_large_store(DATA, 0, 7)
    found = data.conformal.forecast("y ~ lag(y, 1) + season()", **OPTIONS)
    np.testing.assert_allclose(found[found["store"] == "s1"][BOUNDS], 7)
    without = DATA[DATA["store"] != "s1"].conformal.forecast("y ~ lag(y, 1) + season()", **OPTIONS)
    np.testing.assert_allclose(found[found["store"] != "s1"]["pred"], without["pred"])
