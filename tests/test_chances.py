"""`fit.probability`, against how often the events happen."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from crepes import ConformalPredictiveSystem
from scipy import optimize, special, stats
from sklearn.linear_model import LinearRegression

import pdconformal as pc
from pdconformal.fitting.chances import USUAL_SLOPE, _fit_curve
from pdconformal.methods import METHODS
from tests.common import FIVE, assert_close

#: How to draw each kind of response, and a limit at which residuals alone give the wrong chance.
KINDS = {
    "count": (lambda x, rng: rng.poisson(np.exp(-1.7 + 0.6 * x)), 0),
    "lognormal": (lambda x, rng: np.exp(x + rng.normal(size=len(x))), 2),
    "censored": (lambda x, rng: np.maximum(0, x + rng.normal(size=len(x))), 0),
    "rating": (lambda x, rng: np.clip(np.rint(3.5 + x + rng.normal(size=len(x))), 1, 5), 4),
}


def draw(kind, n, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    response = KINDS[kind][0] if kind in KINDS else kind
    return pd.DataFrame({"x": x, "y": response(x, rng)}, index=n * seed + np.arange(n))


def brier(chance, passed):
    return np.mean((np.asarray(chance) - np.asarray(passed)) ** 2)


def assert_is_useful(chance, passed):
    assert abs(chance.mean() - passed.mean()) < 0.03
    assert brier(chance, passed) < brier(passed.mean(), passed)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("method", FIVE)
def test_the_mean_chance_is_the_frequency_and_beats_a_constant(method, kind):
    new, limit, method = (
        draw(kind, 5000, 9),
        KINDS[kind][1],
        pc.JaB(30) if method == "jab" else method,
    )
    fits = [draw(kind, 1000, seed).conformal.fit("y ~ x", method=method) for seed in range(4)]
    chances = np.concatenate([fit.probability(new, above=limit) for fit in fits])
    assert_is_useful(chances, np.tile(new["y"] > limit, 4))


@pytest.mark.parametrize(
    "options",
    [{"method": name} for name in METHODS if name not in FIVE]
    + [{"method": "cv_plus", "score": score} for score in ("signed", "scaled", "quantile")]
    + [
        {"method": "split", "model": pc.Statsmodels(sm.GLM, family=sm.families.Poisson())},
        {"method": "full", "model": pc.Statsmodels(sm.GLM, family=sm.families.Poisson())},
    ],
    ids=lambda options: "-".join(map(str, options.values()))[:30],
)
def test_any_method_score_and_model_gives_them(options):
    train, new = draw("count", 3000, 0), draw("count", 10_000, 1)
    fit = train.conformal.fit("y ~ x", **options)
    assert_is_useful(fit.probability(new, above=0), new["y"] > 0)


def test_they_are_nearly_as_good_as_the_residuals_where_errors_are_normal():
    scores = []
    for seed in range(10):
        frame = draw(lambda x, rng: 2 * x + rng.normal(size=len(x)), 2200, seed)
        train, new, mask = frame[:200], frame[200:], np.arange(200) >= 100
        model = LinearRegression().fit(train.loc[~mask, ["x"]], train.y[~mask])
        peer = ConformalPredictiveSystem().fit(train.y[mask] - model.predict(train[["x"]][mask]))
        theirs = 1 - np.ravel(peer.predict(model.predict(new[["x"]]), y=1, seed=0))
        ours = train.conformal.fit("y ~ x", method=pc.Split(mask)).probability(new, above=1)
        scores.append([brier(chance, new["y"] > 1) for chance in (ours, theirs)])
    assert np.divide(*np.mean(scores, axis=0)) < 1.05


@pytest.mark.parametrize(
    ("change", "same"),
    [
        (lambda y: y, [0, 0.01, 0.99]),
        (lambda y: y, [-1, -0.01]),
        (lambda y: 10 * y, [30, 35, 39.9]),
        (lambda y: y, [40, 40.9]),
        (lambda y: y / 4, [0.25, 0.49]),
    ],
)
def test_one_event_has_one_chance(change, same):
    train = draw("count", 200, 0)
    fit = train.assign(y=change(train["y"])).conformal.fit("y ~ x")
    chances = [fit.probability({"x": [-1, 2]}, above=limit).tolist() for limit in same]
    assert all(chance == chances[0] for chance in chances)


def test_ranges_and_limits_for_each_row_agree_with_single_limits():
    fit = draw("lognormal", 200, 0).conformal.fit("y ~ x", method="cv_plus", score="scaled")
    new = pd.DataFrame({"x": np.linspace(-2, 2, 5), "t": [0.1, 3, 1, 500, 2]})
    above = fit.probability(new, above="t")
    assert_close(above, [fit.probability(new, above=t)[k] for k, t in enumerate(new["t"])])
    assert_close(fit.probability(new, below="t"), 1 - above)
    between = fit.probability(new, above="t", below=600)
    assert_close(between, above - fit.probability(new, above=600))
    curve = fit.probability({"x": 1.5, "t": np.linspace(-5, 90, 2000)}, above="t")
    assert curve.is_monotonic_decreasing and curve.iloc[0] > 0.99 and curve.iloc[-1] < 0.01


def test_a_tied_largest_response_stops_only_the_rows_that_are_like_the_training_rows():
    frame = draw("rating", 500, 0)
    chances = frame.conformal.fit("y ~ x").probability({"x": [0, 2, 20]}, above=5)
    assert chances[1] < 0.03 and chances[2] > 0.97


def test_limits_near_each_rows_prediction():
    """A close fit leaves few rows near any one cut, so it is the residuals that must be used."""
    scores = []
    for seed in range(5):
        frame = draw(lambda x, rng: x + rng.normal(0, 0.05, len(x)), 2200, seed).eval(
            "t = x + 0.05"
        )
        chance = frame[:200].conformal.fit("y ~ x").probability(frame[200:], above="t")
        passed = frame["y"][200:] > frame["t"][200:]
        scores.append([brier(chance, passed), brier(stats.norm.sf(1), passed)])
    assert np.divide(*np.mean(scores, axis=0)) < 1.05


def test_a_fitted_spread_is_used():
    frame = draw(lambda x, rng: np.exp(0.7 * x) * rng.normal(size=len(x)), 3000, 0)
    fit, x = frame.conformal.fit("y ~ x", method="cv_plus", score="scaled"), np.array([-1, 0, 1.5])
    assert_close(fit.probability({"x": x}, above=1), stats.norm.sf(np.exp(-0.7 * x)), 0.04)


def test_groups_clusters_and_shift_set_whose_frequency_it_is():
    """One cluster in a hundred is large, has half the rows, and always passes the limit."""
    large = np.arange(2000) >= 1000
    frame = pd.DataFrame({"large": large, "y": 1.0 * (large | (np.arange(2000) % 5 == 0))})
    frame = frame.assign(
        unit=np.arange(2000) // np.where(large, 1000, 10) - 2 * large, w=1 + 3 * large
    )

    def chances(**options):
        fit = frame.conformal.fit("y ~ 1", method="jackknife_plus", **options)
        return fit.probability({"large": [False, True], "w": 1}, above=0)

    assert_close(chances(), [0.6, 0.6], 0.01)
    assert_close(chances(by="large"), [0.2, 1], 0.01)
    assert_close(chances(cluster="unit"), [21 / 101] * 2, 0.01)
    assert_close(chances(shift="w"), [0.84, 0.84], 0.01)


@pytest.mark.parametrize("method", FIVE)
def test_an_own_rows_chance_does_not_use_its_response(method):
    frame, chances = draw("rating", 60, 0), []
    for y in (1, 5.5):
        frame.loc[7, "y"] = y
        chances.append(frame.conformal.fit("y ~ x", method=method).probability(above=3))
    assert chances[0][7] == pytest.approx(chances[1][7], abs=1e-9)
    assert not np.allclose(*chances)


@pytest.mark.parametrize("slope", [-1, 0.3, 5])
def test_the_curve_solves_its_penalised_problem(slope):
    rng = np.random.default_rng(0)
    z, weight = rng.normal(0.5, size=150), rng.uniform(0.5, 1.5, 150)
    passed = rng.random(150) < special.expit(slope * z)
    curve = _fit_curve(z, passed, weight)
    widths = np.diff(curve.knots)
    covariance = np.outer(widths, widths) + np.diag(widths**2 / 3 + 0.1)

    def log_odds(b, z):
        return USUAL_SLOPE * z + np.interp(z, curve.knots, np.cumsum(b))

    def loss(b):
        fit = -weight @ stats.bernoulli.logpmf(passed, special.expit(log_odds(b, z)))
        return fit + b[1:] @ np.linalg.solve(covariance, b[1:]) / 2 + log_odds(b, 0) ** 2 / 20

    bounds = [(None, None), *((-USUAL_SLOPE * width, None) for width in widths)]
    best = optimize.minimize(loss, np.zeros(7), bounds=bounds, tol=1e-13).x
    assert_close(curve(z), log_odds(best, z), 1e-3)


@pytest.mark.parametrize("y", [np.zeros(30), 3 * np.arange(30.0), np.arange(30) > 14])
def test_responses_with_no_noise(y):
    frame = pd.DataFrame({"x": np.arange(30.0), "y": 1.0 * y})
    new = frame.iloc[[2, 27]].to_dict("list")
    chance = frame.conformal.fit("y ~ x").probability(new, above=frame["y"].mean())
    assert_close(chance, frame["y"][[2, 27]] > frame["y"].mean(), 0.05)


def test_the_chances_and_their_chart_say_when_the_guarantee_is_withdrawn():
    fit, new = draw("lognormal", 200, 0).conformal.fit("y ~ x"), draw("lognormal", 50, 9)
    for rows in new.assign(y=new["y"] + 100), {"x": [10, 11, 12]}:
        chance = pickle.loads(pickle.dumps(fit.probability(rows, above=2)))
        for words in repr(chance), str(fit.plot_distribution(rows).to_dict()["title"]):
            assert "No guarantee" in words and "calibrated" not in words
    assert "calibrated on average" in repr(fit.probability(new, above=2))
