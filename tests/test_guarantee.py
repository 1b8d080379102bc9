"""The guarantee that each call reports, and simulations of it."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import Lasso, Ridge
from sklearn.model_selection import KFold, LeaveOneOut

import pdconformal as pc
from tests.common import FORMULA, infinite_bounds_allowed, sample

TRAIN, TEST, NONE = sample(100), sample(2, 1, 500), np.nan
FOLDS = np.arange(100) % 10


class Neighbours:
    """The mean of the two nearest. It has no exact solver, so full conformal uses its grid."""

    def fit(self, X, y):
        self.x_, self.y_ = X[:, 0], y

    def predict(self, X):
        return self.y_[np.abs(X[:, :1] - self.x_).argsort(axis=1)[:, :2]].mean(axis=1)


KNN = {"model": Neighbours()}

# The method, its options, and the guarantee for new rows and for own rows.
TABLE = [
    ("split", {}, 0.9, 0.9),
    ("full", {}, 0.9, 0.9),
    ("jackknife_plus", {}, 0.8, 0.8),
    ("jackknife_plus", {"score": "signed", "by": "g"}, 0.8, 0.8),
    ("jab", {}, 0.8, 0.8),
    (pc.JaB(aggregate="median"), {"side": "upper"}, 0.8, 0.8),
    ("cv_plus", {}, 0.8 - 0.9 / 11, 0.8 - 0.9 / 10),
    ("cross_conformal", {"score": "scaled"}, 0.8 - 0.9 / 11, 0.8 - 0.9 / 10),
    (pc.CVPlus(2), {}, 0.8 - 1.8 / 102, 0.8 - 1.8 / 82),
    (pc.CVPlus(3), {}, 0.8 - 3.6 / 103, 0.8 - 1.8 / 68),
    (pc.CVPlus(15), {}, 0.8 - 25.2 / 115, 0.8 - 23.4 / 107),  # unequal, so no Theorem 4
    ("cv_plus", {"score": "signed"}, 0.8 - 1.8 / 11, 0.8 - 1.8 / 10),
    (pc.CVPlus(100), {}, 0.8, 0.8),
    (pc.CVPlus(LeaveOneOut()), {}, 0.8, 0.8),
    (pc.CVPlus(KFold(10, shuffle=True)), {}, 0.8 - 0.9 / 11, 0.8 - 0.9 / 10),
    (pc.Full(grid=2), KNN, 0.9 - 2 / 101, 0.9 - 2 / 81),
    (pc.Full(grid=2), KNN | {"score": "signed"}, 0.9 - 2 / 101, 0.9 - 2 / 81),
    (pc.Full(grid=[-5, 5]), KNN, 0.9, 0.9),
    ("jackknife_minmax", {}, 0.9, 0.9),
    ("nested", {}, 0.9, 0.9),
    ("aggregated", {}, 0.8, 0.8),
    (pc.Split(delta=0.1), {}, 0.9, 0.9),
    (pc.Split(delta=0.9), {}, 43 / 51, 42 / 50),
    ("split", {"shift": "ratio"}, 0.9, NONE),
    ("full", {"shift": "ratio"}, 0.9, NONE),
    ("jackknife_plus", {"shift": "ratio"}, 0.8, NONE),
    ("cv_plus", {"shift": "ratio"}, NONE, NONE),
    ("jab", {"shift": "ratio"}, NONE, NONE),
    ("jackknife_minmax", {"shift": "ratio"}, NONE, NONE),
    (pc.Full(grid=2), KNN | {"shift": "ratio"}, NONE, NONE),
    ("naive", {}, NONE, NONE),
    ("classical", {}, NONE, NONE),
    ("jackknife", {}, NONE, NONE),
    (pc.JaB(20, "pooled"), {}, NONE, NONE),
]


@pytest.mark.parametrize("method, options, new, own", TABLE)
@infinite_bounds_allowed()
def test_reported(method, options, new, own):
    fit = TRAIN.conformal.fit(FORMULA, method=method, **options)
    mixed = pd.concat([TEST, TRAIN])
    for rows, expected in ((TEST, new), (None, own), (mixed, np.min([new, own]))):
        summary = fit.predict(rows).summary().iloc[0]
        assert summary["guarantee"] == pytest.approx(expected, nan_ok=True)
        assert summary["note"].startswith("No guarantee") == np.isnan(expected)


def test_cv_plus_within_groups_counts_the_smallest():
    frame = TRAIN.assign(g=np.arange(100) < 30)
    summary = frame.conformal.cv_plus(FORMULA, by="g", new_data=TEST.assign(g=True)).summary()
    assert summary["guarantee"].item() == pytest.approx(0.8 - 16.2 / 40)


def test_a_group_that_cannot_miss_does_not_lower_the_others_guarantee():
    frame = TRAIN.assign(g=np.arange(100) < 1)
    summary = frame.conformal.cv_plus(FORMULA, by="g", new_data=TEST.assign(g=False)).summary()
    assert summary["guarantee"].item() == pytest.approx(0.8 - 16.2 / 109)


def test_clipping_limits_are_an_assumption():
    wide, observed = (
        TRAIN.conformal.full(FORMULA, clip=(None, limit)).summary().iloc[0]
        for limit in (99, TRAIN.y.max())
    )
    assert wide["guarantee"] == 0.9 and "no response can lie outside" in wide["note"]
    assert np.isnan(observed["guarantee"]) and "most extreme response" in observed["note"]


@pytest.mark.parametrize(
    "method",
    [
        pc.Split(TRAIN.x1 < 0.5),
        pc.CVPlus(FOLDS),
        pc.CVPlus("g"),
        pc.CVPlus(KFold(10)),
        pc.JaB([np.arange(50), np.arange(50, 100)]),
    ],
)
def test_parts_that_the_user_chose_have_none(method):
    summary = TRAIN.conformal.fit(FORMULA, method=method).predict(TEST).summary().iloc[0]
    assert np.isnan(summary["guarantee"])
    assert "Had they been drawn at random" in summary["note"]


@pytest.mark.parametrize(
    "n, options, expected",
    [
        (149, {}, "full"),
        (150, {}, "holdout"),
        (150, {"alpha": 0.05}, "full"),
        (200, {"by": "g"}, "full"),
        (300, {"by": "g"}, "holdout"),
        (5000, {"score": "absolute"}, "full"),
        (100, {"model": Ridge(), "score": "signed", "by": "g", "shift": "ratio"}, "full"),
        (100, {"model": Ridge(), "formula": "y ~ scale(x1)"}, "full"),
        (4000, {"model": Ridge(), "formula": "y ~ scale(x1)", "score": "absolute"}, "split"),
        (100, {"sample_weight": "w"}, "jackknife_plus"),
        (60, {"score": "scaled"}, "jackknife_plus"),
        (60, {"model": sm.GLM}, "jackknife_plus"),
        (60, {"model": Lasso()}, "full"),
        (60, {"model": Lasso(max_iter=100)}, "jackknife_plus"),
        (1000, {"model": sm.GLM, "score": "absolute"}, "cv_plus"),
        (4000, {"model": sm.GLM, "score": "absolute"}, "split"),
        (100, {"model": RandomForestRegressor(30)}, "jab"),
        (100, {"model": RandomForestRegressor(2), "shift": "ratio"}, "split"),
        (100, {"model": GradientBoostingRegressor(n_estimators=2)}, "cv_plus"),
    ],
)
def test_auto(n, options, expected):
    fit = sample(n).conformal.fit(**{"formula": FORMULA} | options)
    summary = fit.predict(TEST, 0.2).summary().iloc[0]
    assert summary["method"] == expected and summary["guarantee"] > 0
    assert fit.reason in summary["note"] and fit.reason in " ".join(repr(fit).split())


def heavy_tailed(rng, n, start=0):
    x = rng.normal(size=n)
    columns = {"x": x, "y": x + rng.standard_t(2, n), "g": np.arange(n) % 2}
    return pd.DataFrame(columns, index=start + np.arange(n))


def simulate(method, repeats, alphas, own=False, **options):
    """The coverage given twenty rows, by alpha and repeat; and the first alpha's guarantee."""
    rng, found = np.random.default_rng(0), []
    test = heavy_tailed(rng, 200 * repeats, start=20)
    for seed in range(repeats):
        fit = heavy_tailed(rng, 20).conformal.fit(
            "y ~ x", method=method, random_state=seed, alpha=alphas, **options
        )
        result = fit.predict(None if own else test.iloc[200 * seed : 200 * (seed + 1)])
        covered, level = result["covered"].to_numpy(float), result["alpha"].to_numpy()
        found.append([covered[level == alpha].mean() for alpha in alphas])
    return np.transpose(found), result.summary()["guarantee"].iloc[0]


def error(found):
    return 3.5 * found.std() / np.sqrt(len(found))


@pytest.mark.parametrize(
    "method, options, n, alpha, hits",
    [
        ("split", {}, 20, 0.1, 10),
        ("split", {}, 20, 0.2, 9),
        ("split", {"side": "upper"}, 20, 0.1, 10),
        ("split", {"score": "scaled"}, 20, 0.2, 9),
        ("split", {"score": "quantile"}, 20, 0.2, 9),
        ("split", {"score": "signed"}, 40, 0.2, 17),
        ("full", {}, 20, 0.1, 19),
        ("full", {"by": "g"}, 20, 0.2, 9),
        ("full", {"score": "signed"}, 20, 0.2, 17),
    ],
)
def test_coverage_is_exact_over_the_turns_of_the_new_row(method, options, n, alpha, hits):
    """The new row trades places with each of the m rows among which it is ranked.

    Exchangeability makes these m + 1 turns equally likely. In exactly ceil((1 - alpha)(m + 1)) of
    them it is covered, whatever the data; the signed score misses floor(alpha (m + 1) / 2) a side.
    """
    rows = heavy_tailed(np.random.default_rng(0), n + 1)

    def result(place):
        order = np.arange(n + 1)
        order[[place, n]] = n, place
        swapped = rows.iloc[order].reset_index(drop=True)
        fit = swapped.head(n).conformal.fit("y ~ x", method=method, alpha=alpha, **options)
        return fit.predict(swapped.tail(1))

    first = result(n)
    places = first.fit.scores().index if method == "split" else rows.index[:n]
    places = [k for k in places if "by" not in options or rows["g"][k] == rows["g"][n]]
    assert sum(r["covered"].item() for r in (first, *map(result, places))) == hits
    assert hits / (len(places) + 1) >= first.summary()["guarantee"].item() == 1 - alpha


@pytest.mark.parametrize("method", ["jackknife_plus", pc.CVPlus(5), pc.JaB(30)])
@infinite_bounds_allowed()
@pytest.mark.one_case_in(3)
def test_twenty_rows_reach_the_target_and_one_rank_less_would_not(method):
    # The second alpha takes exactly one rank less, and the same check catches it.
    (found, lower), stated = simulate(method, 250, [0.1, 0.1 + 1 / 21])
    threshold = np.ceil(0.9 * 21) / 21 - error(found)
    assert found.mean() >= max(stated - error(found), threshold)
    assert lower.mean() < threshold


@pytest.mark.parametrize(
    "method, options",
    [
        ("split", {"own": True}),
        ("jackknife_plus", {"own": True}),
        (pc.CVPlus(3), {"own": True, "score": "scaled"}),
        (pc.JaB(40), {"own": True}),
        ("jackknife_minmax", {}),
        (pc.CrossConformal(4), {}),
        (pc.Nested(pc.JackknifePlus(), 0.5), {}),
        (pc.Aggregated(8), {}),
    ],
)
@infinite_bounds_allowed()
@pytest.mark.one_case_in(4)
def test_each_stated_guarantee_holds(method, options):
    (found,), stated = simulate(method, 100, [0.2], **options)
    assert stated - error(found) - 1e-9 <= found.mean() < 0.97


@pytest.mark.slow
def test_the_discretised_model_holds_on_a_coarse_grid():
    rng, covered = np.random.default_rng(0), []
    for _ in range(150):
        rows = heavy_tailed(rng, 22)
        result = rows.head(20).conformal.full(
            "y ~ x",
            model=Neighbours(),
            grid=[-2, 0, 2],
            new_data=rows.tail(2),
            alpha=0.2,
        )
        covered.append(result["covered"].mean())
    assert 0.8 - error(np.array(covered)) <= np.mean(covered) < 0.95


@pytest.mark.slow
def test_delta_holds_given_the_data():
    rng, short = np.random.default_rng(0), {None: [], 0.1: []}
    for seed in range(200):
        train = heavy_tailed(rng, 60).assign(x=0.0, y=rng.standard_t(2, 60))
        for delta, found in short.items():
            result = train.conformal.split(
                "y ~ 1", delta=delta, new_data={"x": 0}, alpha=0.2, random_state=seed
            )
            found.append(np.diff(stats.t.cdf(result.loc[0, ["lower", "upper"]].tolist(), 2)) < 0.8)
    assert np.mean(short[0.1]) < 0.1 + 3 * np.sqrt(0.09 / 200) < np.mean(short[None])


@pytest.mark.parametrize("method", ["split", "full", "jackknife_plus"])
@infinite_bounds_allowed()
@pytest.mark.one_case_in(3)
def test_weights_repair_a_covariate_shift(method):
    rng, found = np.random.default_rng(0), {None: [], "ratio": []}
    for repeat in range(80):
        x = np.append(rng.normal(size=100), rng.normal(1, size=100))
        rows = pd.DataFrame({"x": x, "y": np.exp(x / 2) * rng.normal(size=200), "ratio": np.exp(x)})
        for shift in found if repeat < 20 else ["ratio"]:  # a few show that the shift does harm
            fit = rows.head(100).conformal.fit("y ~ x", method=method, shift=shift)
            found[shift].append(fit.predict(rows.tail(100), 0.2)["covered"].mean())
    plain, weighted = map(np.array, found.values())
    assert plain.mean() < 0.7 and 0.8 - error(weighted) < weighted.mean() < 0.9


@pytest.mark.parametrize("method", ["split", "full", "jackknife_plus"])
@pytest.mark.parametrize("left", ["y", "log(y)"])
@pytest.mark.one_case_in(2)
def test_rounding_never_pushes_a_tied_response_out(method, left):
    for seed in range(25):
        rng = np.random.default_rng(seed)
        train = pd.DataFrame({"y": rng.choice([0.1, 0.7], 37)})
        fit = train.conformal.fit(f"{left} ~ 1", method=method, random_state=seed)
        bounds = fit.predict(pd.DataFrame(index=[99])).iloc[0]
        assert bounds["lower"] <= 0.1 and bounds["upper"] >= 0.7
        assert (fit.p_values({"y": [0.1, 0.7]}) > 0.1).all()
