"""ETS, ARIMA and the automatic model: against statsmodels' own forecasts, and without foresight."""

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from statsmodels.tsa.api import ARIMA, SARIMAX, VARMAX, AutoReg, ETSModel

import pdconformal as pc
from pdconformal.forecasting.by_series import forecasts_and_spreads
from pdconformal.forecasting.state_space import StateSpace
from tests.forecasting.common import BOUNDS, monthly, stores

pytestmark = pytest.mark.filterwarnings("ignore:.*(starting|converge|Converge).*")

DATA = monthly(63).set_index("month").asfreq("MS")
PAST, PLANS = DATA[:60], DATA[60:].drop(columns="y")
NOISE = np.random.default_rng(0).normal(size=1000)
SEASONAL_ETS = {"trend": "add", "damped_trend": True, "seasonal": "add"}


def series(y, freq="MS"):
    return pd.DataFrame({"y": y}, pd.date_range("1901-01-07", periods=len(y), freq=freq))


def made_at(result, origin):
    past = result.backtest()
    return past[past["origin"] == DATA.index[origin]]["pred"]


@pytest.mark.parametrize(
    "settings",
    [{}, SEASONAL_ETS, {"error": "mul", "trend": "mul", "seasonal": "mul", "damped_trend": True}],
)
def test_ets_gives_the_forecasts_of_statsmodels(settings):
    model = pc.Statsmodels(ETSModel, **settings)
    result = PAST.conformal.forecast("y", horizon=14, model=model, start=30, refit=20)
    last, earlier = (ETSModel(PAST["y"][:n], **settings).fit(disp=False) for n in (60, 30))
    np.testing.assert_allclose(result["pred"], last.forecast(14))
    np.testing.assert_allclose(result.coefficients()["estimate"], last.params)
    filtered = ETSModel(PAST["y"][:44], **settings).smooth(earlier.params)
    np.testing.assert_allclose(made_at(result, 43), filtered.forecast(14))


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (ARIMA, {"order": (1, 0, 0)}),
        (ARIMA, {"order": (0, 1, 1), "trend": "t"}),
        (SARIMAX, {"order": (1, 0, 0), "seasonal_order": (0, 1, 0, 12), "trend": "ct"}),
    ],
)
def test_arima_with_regressors_and_a_gap_gives_the_forecasts_of_statsmodels(kind, settings):
    past, model = PAST.assign(y=PAST["y"].drop(PAST.index[20])), pc.Statsmodels(kind, **settings)
    options = {"horizon": 3, "new_data": PLANS, "start": 39, "refit": 30}
    result = past.conformal.forecast("log(y) ~ x + g", model=model, **options)
    y, X = np.log(past["y"]), DATA[["x"]].assign(g=1.0 * (DATA["g"] == "c"))
    earlier = past[:40].conformal.forecast(
        "log(y) ~ x + g", model=model, **options | {"start": 30, "new_data": DATA}
    )
    for n, fit, pred in (60, result, result["pred"]), (55, earlier, made_at(result, 54)):
        filtered = kind(y[:n], X[:n], **settings).filter(fit.coefficients()["estimate"].to_numpy())
        np.testing.assert_allclose(np.log(pred), filtered.forecast(3, exog=X[n : n + 3]))
    if kind is ARIMA:  # the other stops short of its optimum, at a point that rounding decides
        own = kind(y, X[:60], **settings).fit().params
        np.testing.assert_allclose(result.coefficients()["estimate"], own, rtol=1e-3, atol=1e-5)
    assert {"x", "g[T.c]"} < set(result.coefficients().index)


def test_an_offset_is_taken_out_and_put_back():
    options = {"horizon": 3, "model": pc.Statsmodels(ARIMA, order=(1, 0, 0)), "refit": 30}
    with_offset = PAST.conformal.forecast("y ~ offset(x)", new_data=PLANS, **options)
    less = PAST.conformal.forecast("I(y - x)", **options)
    np.testing.assert_allclose(with_offset["pred"], less["pred"] + PLANS["x"].to_numpy())


def test_the_spread_grows_as_the_models_own():
    y, X = NOISE.cumsum() + NOISE[::-1], pd.DataFrame(index=range(1006))
    fit = StateSpace(pc.Statsmodels(ARIMA, order=(1, 1, 1))).fit(y, X[:1000])
    spread = forecasts_and_spreads(fit, y, X, 1000)[1][-1]
    own = ARIMA(y, order=(1, 1, 1)).fit().get_forecast(6).se_mean
    np.testing.assert_allclose(spread / spread[0], own / own[0], rtol=0.01)


@pytest.mark.parametrize(
    ("formula", "model"),
    [
        ("y", None),
        ("y", "ets"),
        ("y", pc.Statsmodels(ETSModel, initialization_method="heuristic", **SEASONAL_ETS)),
        ("y ~ ns(x, 2) + g", pc.Statsmodels(ARIMA, order=(1, 0, 0))),
    ],
)
def test_nothing_after_an_origin_changes_a_forecast_made_at_it(formula, model):
    data = stores((54, 54))
    cut = data["month"][42]
    later, much_later = data["month"] > cut, data["month"] > data["month"][44]

    def made_by(frame, cut=cut):
        past = frame[frame["month"] < frame["month"].max() - pd.DateOffset(months=1)]
        options = {"time": "month", "series": "store", "horizon": 2, "new_data": frame}
        result = past.conformal.forecast(formula, model=model, **options)
        return result.backtest().query("origin <= @cut")

    # Later responses would change every choice: the logarithm, the season, and the floor at 0.
    other = data.assign(
        y=data["y"].mask(later, 1e4 * np.sin(data.index)),
        x=data["x"].mask(much_later, 1e3),
        g=data["g"].mask(much_later, "a"),
    )
    before = made_by(data)
    assert len(before) > 20
    for changed in other, data[data["month"] <= data["month"][47]]:
        np.testing.assert_allclose(made_by(changed)[BOUNDS], before[BOUNDS], rtol=1e-9)


@pytest.mark.parametrize(
    ("freq", "length", "n"),
    [("QS", 4, 16), ("MS", 12, 36), ("W", 52, 208), ("D", 7, 70), ("h", 24, 150)],
)
@pytest.mark.parametrize("level", [0, 100])
def test_it_finds_the_season_of_each_calendar(freq, length, n, level):
    signal = level + 10 * np.sin(2 * np.pi * np.arange(n + length) / length + 1)
    found = series(signal[:n] + NOISE[:n], freq).conformal.forecast("y", horizon=length)
    assert np.abs(found["pred"] - signal[n:]).mean() < 2 and found["width"].mean() < 12
    assert f"with a season of {length} periods" in " ".join(repr(found).split())


def test_hours_have_a_week_too():
    signal = 50 + 10 * np.sin(np.arange(748) * np.pi / 12) - 20 * (np.arange(748) % 168 < 48)
    found = series(signal[:660] + NOISE[:660], "h").conformal.forecast("y", horizon=88)
    assert np.abs(found["pred"] - signal[660:]).mean() < 1.5


def test_it_names_what_it_chose_for_each_series():
    t = np.arange(72)
    growing = np.exp(t / 20 + np.sin(t * np.pi / 6) / 2 + NOISE[:72] / 50)
    data = pd.concat({"growing": series(growing), "noise": series(NOISE[:72])}, names=["name", "t"])
    found = data.conformal.forecast("y", series="name", model="ets")
    mean = "the mean of ETS with drift and damped ETS"
    assert found.coefficients().groupby("name")["model"].first().to_dict() == {
        "growing": f"{mean}, on logarithms, with a season of 12 periods",
        "noise": mean,
    }


def test_whole_number_times_take_their_season_from_the_formula():
    data = pd.DataFrame({"t": range(40), "y": np.arange(40) % 5 * 10 + NOISE[:40]})
    found = data.conformal.forecast("y ~ season(5)", time="t", horizon=5, model="ets")
    np.testing.assert_allclose(found["pred"], [0, 10, 20, 30, 40], atol=1.5)


@pytest.mark.parametrize(
    "y", [np.zeros(42), np.full(42, 5.0), 3 * np.arange(42.0) - 20, 1.1 ** np.arange(42)]
)
def test_a_steady_series_is_followed(y):
    found = series(y[:30], "YS").conformal.forecast("y", horizon=12)
    np.testing.assert_allclose(found["pred"], y[30:], rtol=1e-3, atol=1e-6)
    assert "season" not in series(y).conformal.forecast("y").summary()["model"].item()


@pytest.mark.parametrize("times", [1e-9, 1e12])
def test_the_units_do_not_matter(times):
    plain, other = (PAST.assign(y=PAST["y"] * k).conformal.forecast("y") for k in (1, times))
    np.testing.assert_allclose(other[BOUNDS] / times, plain[BOUNDS], rtol=0.01)


def test_gaps_and_one_wild_response_do_little_harm():
    y = 100 + 10 * np.sin(np.arange(84) * np.pi / 6) + NOISE[:84]
    plain = series(y[:72]).conformal.forecast("y", horizon=12)
    gappy = (
        series(y[:72])
        .drop(series(y).index[[9, 30, 31, 55, 70]])
        .conformal.forecast("y", horizon=12)
    )
    np.testing.assert_allclose(gappy[BOUNDS], plain[BOUNDS], atol=1.5)
    wild = series(np.where(np.arange(72) == 60, 1e4, y[:72])).conformal.forecast("y", horizon=12)
    assert wild["width"].mean() < 200


def test_one_old_zero_leaves_a_growing_season_on_logarithms():
    t = np.arange(84)
    y = np.exp(t / 30 + 1.2 * (t % 12 == 11) + NOISE[:84] / 20)
    found = series(np.append(0, y[1:72])).conformal.forecast("y", horizon=12)
    np.testing.assert_allclose(found["pred"], y[72:], rtol=0.3)


@pytest.mark.parametrize("times", [0.3, 3])
def test_a_wild_last_response_is_pointed_out_and_allowed_for(times):
    y = 100 + NOISE[:63].cumsum()
    found = series(np.append(y[:59], y[59] * times)).conformal.forecast("y", horizon=3)
    assert ((found["lower"] < y[60:]) & (y[60:] < found["upper"])).all()
    assert "far outside its own interval" in found.summary()["note"].item()
    assert "far outside" not in series(y[:60]).conformal.forecast("y").summary()["note"].item()


def test_short_random_walks_are_covered_at_every_step():
    y = 100 + np.random.default_rng(0).normal(size=(13, 300)).cumsum(axis=0)
    data = pd.DataFrame(y[:10]).melt(ignore_index=False, value_name="y").reset_index()
    found = data.conformal.forecast("y", time="index", series="variable", horizon=3, progress=False)
    future = y[10:].T.ravel()
    covered = (found["lower"] <= future) & (future <= found["upper"])
    assert covered.groupby(found["horizon"]).mean().min() > 0.82


def test_a_regressor_may_start_late_or_lack_its_last_value():
    options = {"model": pc.Statsmodels(ARIMA, order=(1, 0, 0)), "new_data": PLANS, "refit": 20}
    late = PAST.conformal.forecast("y ~ lag(x, 12)", **options)
    own = ARIMA(PAST["y"][12:], PAST["x"].shift(12)[12:], order=(1, 0, 0)).fit()
    np.testing.assert_allclose(late["pred"], own.forecast(exog=[PAST["x"].iloc[48]]), rtol=1e-5)
    lacking = PAST.assign(x=PAST["x"][:-1]).conformal.forecast("y ~ x", **options)
    own = ARIMA(PAST["y"][:-1], PAST["x"][:-1], order=(1, 0, 0)).fit()
    expected = own.forecast(2, exog=[0, PLANS["x"].iloc[0]])[1:]
    np.testing.assert_allclose(lacking["pred"], expected, rtol=1e-5)


def test_the_automatic_models_coefficients_are_in_the_series_units():
    t = np.arange(48)
    found = series(3 * t - 50 + 5 * (t % 4 == 1) + NOISE[:48] / 10, "QS").conformal.forecast("y")
    estimates = found.coefficients()["estimate"]
    assert estimates["drift"] == pytest.approx(3, abs=0.05)
    assert np.ptp(estimates.filter(like="season(4)")) == pytest.approx(5, abs=0.2)
    assert estimates.filter(like="weight").sum() == pytest.approx(1)


def test_eighteen_series_of_ten_periods_with_workers_and_a_bar(capsys):
    data, options = stores((10,) * 18), {"time": "month", "series": "store", "horizon": 3}
    alone = data.conformal.forecast("y", **options)
    assert np.isfinite(alone[BOUNDS]).all(axis=None)
    with joblib.parallel_config(backend="threading"):
        shared = data.conformal.forecast("y", n_jobs=2, progress=True, **options)
    pd.testing.assert_frame_equal(alone.backtest(), shared.backtest())
    assert "/18" in capsys.readouterr().err
    with pytest.warns(pc.ConformalWarning, match="'s0' is too short: it has 4 .* at least 5"):
        data[6:].conformal.forecast("y", **options)


def test_any_columns_name_is_a_formula():
    renamed = PAST[:20].rename(columns={"y": "Sales (net)"}).conformal.forecast("Sales (net)")
    assert renamed["pred"].item() == PAST[:20].conformal.forecast("y")["pred"].item()


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("y ~ x", {"model": "ets"}, "takes no regressors.*'x'.*ARIMA"),
        ("y ~ season()", {"model": ETSModel}, "ETSModel takes no regressors"),
        ("y ~ lag(y, 1)", {"model": ARIMA}, "supplies its own dynamics"),
        ("y", {"model": Ridge()}, "A regression needs terms"),
        ("y", {"model": "arima"}, r"pc.Statsmodels\(ARIMA"),
        ("y", {"model": ARIMA(NOISE)}, "a class with its settings"),
        ("y", {"model": AutoReg}, "Use ETSModel, ARIMA or SARIMAX"),
        ("y", {"model": VARMAX}, "for one series"),
        ("y", {"model": pc.Statsmodels(SARIMAX, simple_differencing=True)}, "Leave it out"),
        ("y", {"start": 2}, "start= must be at least 5"),
        ("gappy", {"model": ETSModel}, "cannot skip a period"),
    ],
)
def test_refusals(formula, options, words):
    with pytest.raises(pc.ConformalError, match=words):
        PAST.assign(gappy=PAST["y"].drop(PAST.index[3])).conformal.forecast(formula, **options)


@pytest.mark.parametrize(("n", "of_drift"), [(5, 1.0), (10, 0.8), (100, 0.026)])
def test_a_random_walks_spread_allows_for_more_drift_if_the_series_is_short(n, of_drift):
    y, X, steps = NOISE[:n].cumsum(), pd.DataFrame(index=range(n + 3)), np.arange(1, 4)
    fit = StateSpace(pc.Statsmodels(SARIMAX, order=(0, 1, 0))).fit(y, X[:n])
    spread = forecasts_and_spreads(fit, y, X, n)[1][-1]
    variance = steps + of_drift * steps**2
    np.testing.assert_allclose(spread / spread[0], np.sqrt(variance / variance[0]), rtol=1e-4)


def gift_shop(n):
    """Fast growth, with each December five times as busy as the other months."""
    t = np.arange(n)
    return 2000 * np.exp(0.025 * t + 1.6 * (t % 12 == 11) + NOISE[:n] / 5)


@pytest.mark.parametrize("odd", [1e-9, 0, -1])
def test_one_old_value_near_zero_does_not_turn_off_logarithms(odd):
    y = gift_shop(72)
    clean = series(y).conformal.forecast("y", horizon=12)
    y[3] = odd
    found = series(y).conformal.forecast("y", horizon=12)
    np.testing.assert_allclose(found["pred"], clean["pred"], rtol=0.25)


@pytest.mark.parametrize("last", [100, 0])
def test_after_a_collapse_of_a_logged_series_the_interval_holds_both_levels(last):
    found = series(np.append(gift_shop(71), last)).conformal.forecast("y")
    old_level = 2000 * np.exp(0.025 * 70)
    assert found["lower"].item() <= last and old_level < found["upper"].item()


def test_an_optimisers_error_on_a_straight_line_is_no_miss():
    found = series(np.arange(27.0)).conformal.forecast("y", horizon=12)
    assert found.backtest()["covered"].all() and found["width"].max() < 1e-3
