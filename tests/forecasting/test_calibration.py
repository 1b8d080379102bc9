"""The intervals: their long-run guarantee on hostile series, their units and their sides."""

import numpy as np
import pandas as pd
import pytest

import pdconformal as pc
from pdconformal.forecasting import calibration
from tests.forecasting.common import BOUNDS, monthly, stores

N = 3000
NOISE, T = np.random.default_rng(0).normal(size=N), np.arange(N)
HOSTILE = {
    "growing spread": NOISE * np.exp(T / 150),
    "bursts": NOISE * np.where(T % 100 < 20, 100, 1),
    "runaway trend": (T / 100.0) ** 3,
    "heavy tails": NOISE / NOISE[::-1],
    "flat, then not": np.where(T < 1000, 5, NOISE),
    "rare events": (NOISE > 1) * 1.0,
}


@pytest.mark.parametrize("name", HOSTILE)
@pytest.mark.parametrize("side", ["both", "upper"])
def test_the_long_run_share_of_misses(name, side):
    data = pd.DataFrame({"t": T, "y": HOSTILE[name]})
    result = data.conformal.forecast("y ~ 1", time="t", horizon=4, side=side)
    past = result.backtest()
    assert np.isfinite(past["upper"]).all() and (past["lower"] <= past["upper"]).all()
    assert past.groupby("horizon")["covered"].mean().min() > 0.885


def test_theta_follows_its_definition_and_bounds_the_misses():
    rng = np.random.default_rng(1)
    scores = np.abs(rng.normal(size=(400, 2, 3))) * np.linspace(0.01, 9, 400)[:, None, None]
    scores[rng.random(scores.shape) < 0.1] = np.nan
    found = calibration._theta(scores, np.ones_like(scores), 0.1)
    for series, step in np.ndindex(2, 3):
        rate, theta, misses = 0.05 / np.sqrt(step + 1), [0.0] * (step + 1), []
        for score in scores[:, series, step]:
            change = 0
            if not np.isnan(score):
                misses.append(score > np.exp(theta[-step - 1]))
                change = rate * (misses[-1] - 0.1)
            theta.append(max(theta[-1] + change, -1))
        np.testing.assert_allclose(found[:, series, step], theta[step + 1 :], atol=1e-12)
        limit = np.log(np.nanmax(scores[:, series, step])) + (step + 1) * rate
        assert max(theta) <= limit
        assert np.mean(misses) <= 0.1 + limit / (rate * len(misses))


@pytest.mark.parametrize(("periods", "alpha"), [(30, 0.1), (501, 0.1), (700, 0.25), (900, 0.07)])
def test_the_quantile_of_the_latest_errors(periods, alpha):
    values = np.where(NOISE[::-1] > 1.5, np.nan, NOISE.round(2))[:periods]
    window = (
        pd.Series(values).dropna().rolling(int(np.ceil(50 / alpha)), int(np.ceil(1 / alpha)) - 1)
    )
    expected = window.quantile(1 - alpha - 1e-12, interpolation="higher").reindex(range(periods))
    found = calibration._past_quantile(values[:, None, None], alpha)
    np.testing.assert_array_equal(found.ravel(), expected.ffill())


def test_on_a_calm_series_the_width_is_near_the_best_possible():
    result = pd.DataFrame({"t": T, "y": NOISE}).conformal.forecast("y ~ 1", time="t")
    summary = result.summary().iloc[0]
    assert summary["coverage"] == pytest.approx(0.9, abs=0.005)
    assert summary["mean_width"] == pytest.approx(2 * 1.645, rel=0.07)


@pytest.mark.parametrize(("times", "plus"), [(1e-9, 0), (1e12, 0), (1.8, -460)])
def test_the_units_do_not_matter(times, plus):
    data, options = monthly(), {"time": "month", "horizon": 3}
    plain = data.conformal.forecast("y ~ lag(y, 1)", **options).backtest()
    other = data.assign(y=data["y"] * times + plus).conformal.forecast("y ~ lag(y, 1)", **options)
    np.testing.assert_allclose((other.backtest()[BOUNDS] - plus) / times, plain[BOUNDS], rtol=1e-8)


def test_each_series_is_calibrated_on_its_own_errors():
    data = stores()
    data["y"] = np.where(data["store"] == "s1", 100, 1) * (data["y"] - data["y"].mean())
    width = data.conformal.forecast("y ~ store", time="month", series="store")["width"]
    assert 30 < width[1] / width[0] < 300


def test_several_alphas_are_nested():
    result = monthly().conformal.forecast("y ~ lag(y)", time="month", alpha=[0.2, 0.1, 0.15])
    widths = result.backtest().pivot(index="month", columns="alpha", values="width").dropna()
    assert (np.diff(widths) <= 0).all() and result["alpha"].tolist() == [0.2, 0.1, 0.15]


def test_sides_and_clipping():
    data, options = monthly(), {"time": "month", "horizon": 2}
    lower = data.conformal.forecast("log(y) ~ lag(y)", side="lower", **options)
    upper = data.conformal.forecast("log(y) ~ lag(y)", side="upper", **options)
    assert (lower["upper"] == np.inf).all() and (upper["lower"] == 0).all()
    assert (lower["lower"] < lower["pred"]).all() and (upper["pred"] < upper["upper"]).all()
    free = data.conformal.forecast("y ~ lag(y)", **options).backtest()
    clipped = data.conformal.forecast("y ~ lag(y)", clip=(19, 23), **options)
    np.testing.assert_array_equal(clipped.backtest()["upper"], free["upper"].clip(19, 23))
    assert "Nothing is promised, because" in clipped.summary()["note"].iloc[0]


@pytest.mark.parametrize("formula", ["y", "y ~ trend()"])
def test_bounds_are_not_negative_until_the_series_has_been(formula):
    y = np.r_[np.linspace(30, 1, 40) + NOISE[:40] / 4, -3, -4, -2]
    data, options = pd.DataFrame({"t": T[:43], "y": y}), {"time": "t", "horizon": 6}
    before = data[:40].conformal.forecast(formula, **options)
    assert before["lower"].min() == 0 and (before["pred"] >= 0).all()
    assert (before["width"] > 0).all() and before.total()["lower"].item() >= 0
    for clip in None, (-100, None):
        assert data[:40].conformal.forecast(formula, clip=clip, **options)["lower"].min() < 0
    after = data.conformal.forecast(formula, **options)
    assert (after["lower"] < 0).all()
    assert after.backtest().query("origin < 40")["lower"].min() == 0


def test_a_short_panel_borrows_errors_and_covers():
    rng, covered = np.random.default_rng(0), []
    for _ in range(8):
        y = rng.normal(size=(13, 18)).cumsum(axis=0) * 10 ** rng.uniform(-2, 4, 18)
        data = pd.DataFrame(y[:10]).melt(ignore_index=False, value_name="y").reset_index()
        found = data.conformal.forecast("y ~ lag(y, 1)", time="index", series="variable", horizon=3)
        future = y[10:].T.ravel()
        covered.append((found["lower"] <= future) & (future <= found["upper"]))
    assert 0.85 < np.mean(covered) < 0.97


def test_a_perfect_fit_is_covered():
    data = pd.DataFrame({"t": T[:80], "y": np.exp(0.1 * T[:80] + 1)})
    assert data.conformal.forecast("log(y) ~ trend()", time="t").backtest()["covered"].all()


@pytest.mark.parametrize("response", ["turnover", "log(turnover)"])
@pytest.mark.parametrize("first", [128, 132, 136])
def test_explosive_first_fits_leave_no_absurd_interval(response, first):
    data = pc.datasets.load("equipment")[first : first + 53]  # the crash is among their few rows
    formula = f"{response} ~ lag({response}, 1:3) + season()"
    result = data.conformal.forecast(formula, time="month", horizon=12)
    assert result["width"].max() < 10 * np.ptp(data["turnover"])


def test_the_limits_on_explosive_fits_use_no_later_data():
    data, formula = pc.datasets.load("equipment")[136:], "turnover ~ lag(turnover, 1:3) + season()"
    past = data.conformal.forecast(formula, time="month", horizon=12).backtest()
    then = data[:53].conformal.forecast(formula, time="month", horizon=12)
    at_origin = past[past["origin"] == data["month"].iloc[52]]
    np.testing.assert_allclose(at_origin[BOUNDS], then[BOUNDS], rtol=1e-9)


def test_the_bundled_series_is_covered_through_its_crash():
    formula = "log(turnover) ~ lag(log(turnover), 1:3) + season()"
    result = pc.datasets.load("equipment").conformal.forecast(formula, time="month", horizon=6)
    assert result.coverage()["coverage"].between(0.84, 0.96).all()
