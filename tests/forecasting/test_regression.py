"""Point forecasts against a literal loop, and that the future has no say in the past."""

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import TransformedTargetRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

import pdconformal as pc
from tests.forecasting.common import BOUNDS, literal_forecast, monthly, stores

DATA = monthly(93)
X, IS_C = DATA["x"].to_numpy(), (DATA["g"] == "c").to_numpy()
PAST, PLANS = DATA[:90].assign(month=np.arange(90)), DATA[90:].assign(month=np.arange(90, 93))


def months(t):
    return np.arange(12) == t % 12


def assert_literal(result, y, features, undo=lambda values: values, refit=1, **options):
    start = result.summary()["start"].iloc[0]
    made = pd.concat([result.backtest(), result.assign(origin=89)])
    assert made["origin"].nunique() > 25
    for origin, rows in made.groupby("origin"):
        fitted_at = origin - (origin + 1 - start) % refit * (origin < 89)
        expected = literal_forecast(y, features, origin, 3, fitted_at=fitted_at, **options)
        np.testing.assert_allclose(rows["pred"], undo(expected[rows["horizon"] - 1]), rtol=1e-8)


@pytest.mark.parametrize("options", [{}, {"window": 30}, {"refit": 7}, {"window": 40, "refit": 3}])
def test_updates_equal_refits(options):
    formula = "y ~ lag(y, 1) + lag(y, 12) + trend() + season(12) + x"
    result = PAST.conformal.forecast(formula, time="month", horizon=3, new_data=PLANS, **options)
    features = lambda y, t: [y[t - 1], y[t - 12], t, *months(t), X[t]]  # noqa: E731
    assert_literal(result, PAST["y"].to_numpy(), features, **options)


@pytest.mark.parametrize(
    ("terms", "features"),
    [
        ("lag(y, 1:3)", lambda y, t: [1, y[t - 1], y[t - 2], y[t - 3]]),
        ("lag(y, k=c(1, 4)) - 1", lambda y, t: [y[t - 1], y[t - 4]]),
        ("lag(y) * g", lambda y, t: [1, y[t - 1], IS_C[t], y[t - 1] * IS_C[t]]),
        ("log(lag(y, [1, 2]))", lambda y, t: [1, np.log(y[t - 1]), np.log(y[t - 2])]),
        ("lag(y - lag(y, 1), 1)", lambda y, t: [1, y[t - 1] - y[t - 2]]),
        ("lag(y * x.abs(), 2)", lambda y, t: [1, y[t - 2] * abs(X[t - 2])]),
        ("lag(y, 1) + lag(g, 1)", lambda y, t: [1, y[t - 1], IS_C[t - 1]]),
        ("poly(trend(), 2) + scale(lag(y))", lambda y, t: [1, t, t**2, y[t - 1]]),
        ("lag(y, 1) + .", lambda y, t: [1, y[t - 1], X[t], IS_C[t]]),
        ("month + I(trend() > 15)", lambda y, t: [1, t, t >= 15]),
    ],
)
@pytest.mark.one_case_in(3)
def test_lags_within_any_term(terms, features):
    result = PAST.conformal.forecast(f"y ~ {terms}", time="month", horizon=3, new_data=PLANS)
    assert_literal(result, PAST["y"].to_numpy(), features)


@pytest.mark.parametrize(
    ("formula", "lagged"),
    [("log(y) ~ lag(log(y), 1)", lambda v: v), ("log(y) ~ lag(y, 1)", np.exp)],
)
def test_a_transformed_response(formula, lagged):
    result = PAST.conformal.forecast(formula, time="month", horizon=3)
    assert_literal(result, np.log(PAST["y"].to_numpy()), lambda y, t: [1, lagged(y[t - 1])], np.exp)


def test_a_derived_response_and_an_offset():
    result = PAST.conformal.forecast(
        "I(y / 2 + x) ~ offset(lag(y/2 + x))", time="month", horizon=3, start=21
    )
    z = (PAST["y"] / 2 + PAST["x"]).to_numpy()
    np.testing.assert_allclose(result["pred"], z[-1] + np.diff(z).mean() * np.arange(1, 4))


def test_another_model_is_refitted_on_schedule():
    def ridge(X, y):
        model = Ridge(5).fit(X, y)
        return lambda row: model.predict(row[None])[0]

    result = PAST.conformal.forecast(
        "y ~ lag(y, 1:2)", time="month", horizon=3, model=Ridge(5), start=50, refit=4
    )
    y = PAST["y"].to_numpy()
    assert_literal(result, y, lambda y, t: [y[t - 1], y[t - 2]], refit=4, fit=ridge)


def test_the_coefficients_are_those_of_the_last_fit():
    found = PAST.conformal.forecast("y ~ lag(y, 1) + x", time="month", new_data=PLANS, window=40)
    y = PAST["y"].to_numpy()
    expected = np.linalg.lstsq(np.c_[np.ones(40), y[49:89], X[50:90]], y[50:], rcond=None)[0]
    assert found.coefficients().index.tolist() == ["Intercept", "lag(y, 1)", "x"]
    np.testing.assert_allclose(found.coefficients()["estimate"], expected)


@pytest.mark.parametrize(
    "model",
    [
        DecisionTreeRegressor(),
        TransformedTargetRegressor(Ridge(), func=np.log, inverse_func=np.exp),
    ],
)
def test_a_model_with_no_coefficients_for_its_terms_still_forecasts(model):
    found = PAST.conformal.forecast("y ~ lag(y, 1:2)", time="month", model=model, refit=30)
    assert np.isfinite(found[BOUNDS]).all(axis=None)
    with pytest.raises(pc.ConformalError, match="has no coefficients"):
        found.coefficients()


def test_knots_are_learned_at_each_origin():
    result = PAST.conformal.forecast("y ~ ns(lag(y, 1), 3)", time="month", start=70)
    lagged = PAST.assign(before=PAST["y"].shift())
    for row in result.backtest()[::4].itertuples():
        fit = lagged[1 : row.month].conformal.fit("y ~ ns(before, 3)", method="naive")
        assert row.pred == pytest.approx(fit.predict(lagged.iloc[[row.month]])["pred"].iloc[0])


def test_an_absent_period_is_a_gap():
    y = np.where(PAST["month"].isin([30, 55, 56]), np.nan, PAST["y"])
    shuffled = PAST[~np.isnan(y)].sample(frac=1, random_state=0)
    result = shuffled.conformal.forecast("y ~ lag(y, 1:2)", time="month", horizon=3)
    assert_literal(result, y, lambda y, t: [1, y[t - 1], y[t - 2]])


def test_a_gap_before_the_end_takes_the_models_forecast():
    with pytest.warns(pc.ConformalWarning, match="missing at 88"):
        result = PAST.drop(88).conformal.forecast("y ~ lag(y, 1:2)", time="month")
    y = PAST["y"].to_numpy()
    b = np.linalg.lstsq(np.c_[np.ones(86), y[1:87], y[:86]], y[2:88], rcond=None)[0]
    assert result["pred"].iloc[0] == pytest.approx(b @ [1, y[89], b @ [1, y[87], y[86]]])


@pytest.mark.parametrize("window", [None, 25])
def test_updates_survive_outliers_and_directions_that_come_and_go(window):
    x = np.where((np.arange(93) > 35) & (np.arange(93) < 45), X, 0)
    z = np.where(np.arange(93) == 50, 1e6, X[::-1])
    data = DATA.assign(month=np.arange(93), x=x, z=z)
    result = data[:90].conformal.forecast(
        "y ~ x + z", time="month", horizon=3, new_data=data, window=window, clip=None
    )
    assert_literal(result, data["y"].to_numpy(), lambda y, t: [1, x[t], z[t]], window=window)


@pytest.mark.parametrize(
    "y", [5.0 + 3 * np.arange(120), 1.01 ** np.arange(120), 1.15 ** np.arange(120)]
)
def test_a_steady_trend_or_growth_is_followed_far_beyond_the_range(y):
    data = pd.DataFrame({"t": np.arange(80), "y": y[:80]})
    result = data.conformal.forecast("y ~ lag(y, 1)", time="t", horizon=40)
    np.testing.assert_allclose(result["pred"], y[80:], rtol=1e-6)


def test_a_plan_is_followed_far_beyond_the_range():
    x = np.r_[X[:90], 50, 50, 50]
    result = PAST.conformal.forecast(
        "y ~ lag(y, 1) + x", time="month", horizon=3, new_data=PLANS.assign(x=50)
    )
    assert_literal(result, PAST["y"].to_numpy(), lambda y, t: [1, y[t - 1], x[t]])


def test_a_fit_cannot_feed_on_its_own_forecasts():
    y = np.r_[np.random.default_rng(0).normal(size=57), 6, 20, 60]
    data = pd.DataFrame({"t": np.arange(60), "y": y})
    result = data.conformal.forecast("y ~ lag(y, 1)", time="t", horizon=12)
    assert literal_forecast(y, lambda y, t: [1, y[t - 1]], 59, 12)[-1] > 1e6
    assert result["pred"].max() < 10 * np.ptp(y)


TREE = DecisionTreeRegressor(max_depth=3, max_features=2)
IMPUTING = make_pipeline(SimpleImputer(), StandardScaler(), Ridge())


@pytest.mark.parametrize(
    ("terms", "options"),
    [
        ("lag(y, 1:2) + season() + g + x", {}),
        ("lag(y, 1):g + poly(x, 2)", {"clip": (0, None)}),
        ("ns(lag(y, 1), 3) + g", {"refit": 5}),
        ("scale(lag(y, 1)) + g + x", {"model": Ridge(3), "refit": 5}),
        ("lag(y, 1) + g + x", {"model": TREE, "refit": 5}),
        ("lag(y, 1) + lag(y, 1):gappy", {"missing": "impute", "refit": 5}),
        ("lag(y, 1) + gappy", {"model": IMPUTING, "refit": 9, "side": "upper"}),
    ],
)
@pytest.mark.one_case_in(3)
def test_nothing_after_an_origin_changes_a_forecast_made_at_it(terms, options):
    data = monthly(74).assign(gappy=lambda d: d["x"].mask(d.index % 7 == 3))

    def made_by(frame, cut=data["month"][59]):
        past, plans = frame[:-2], frame[-2:].assign(g="b")
        result = past.conformal.forecast(
            f"y ~ {terms}", time="month", horizon=2, new_data=plans, **options
        )
        return result.backtest().query("origin <= @cut")

    # The predictors of the two periods that are forecast count as known.
    other = data.copy()
    other.loc[60:, "y"] = other.loc[60:, "y"] ** 3
    other.loc[62:, ["x", "gappy"]] += 1e4
    other.loc[63:66, "g"] = "a"  # which would be the reference level
    before, after = made_by(data), made_by(other)
    assert len(before) > 20
    assert before["origin"].tolist() == after["origin"].tolist()
    np.testing.assert_allclose(before[BOUNDS], after[BOUNDS], rtol=1e-9)


def test_the_backtest_is_what_a_call_at_each_origin_would_have_given():
    data, formula = stores(), "log(y) ~ lag(log(y), 1) + season() + x"
    options = {"time": "month", "series": "store", "horizon": 2, "new_data": data}
    past = data[data["month"] < "2006-09"].conformal.forecast(formula, **options).backtest()
    for origin in pd.to_datetime(["2003-06-01", "2005-02-01"]):
        then = data[data["month"] <= origin].conformal.forecast(formula, **options)
        np.testing.assert_allclose(past[past["origin"] == origin][BOUNDS], then[BOUNDS], rtol=1e-9)


def test_workers_give_the_same_numbers():
    options = {"time": "month", "horizon": 2, "model": TREE, "refit": 20}
    alone = PAST.conformal.forecast("y ~ lag(y, 1:3)", **options)
    with joblib.parallel_config(backend="threading"):
        shared = PAST.conformal.forecast("y ~ lag(y, 1:3)", n_jobs=2, **options)
    pd.testing.assert_frame_equal(alone.backtest(), shared.backtest())
