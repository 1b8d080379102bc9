"""Each kind of model under each method, against a bare loop of the library's own fits."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from lightgbm import LGBMRegressor
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBRegressor

import pdconformal as pc
from pdconformal.models.quantile import minimise_pinball
from tests import literal
from tests.common import COLUMNS, ENDS, FORMULA, assert_close, infinite_bounds_allowed, sample

N = 16
TRAIN, TEST = (f.assign(y=np.round(f.y.abs(), 1)) for f in (sample(N), sample(2, 1, 100)))
RNG = np.random.default_rng(1)
MASK, FOLDS, RESAMPLES = np.arange(N) < 7, np.arange(N) % 4, list(RNG.integers(N, size=(14, N)))


def scikit(estimator):
    return estimator, lambda data: clone(estimator).fit(data.X, data.y).predict


def statsmodels(kind, fit_kwargs=None, **kwargs):
    def fit(data):
        result = kind(data.y, sm.add_constant(data.X), **kwargs).fit(**fit_kwargs or {})
        return lambda X: result.predict(np.column_stack([np.ones(len(X)), X]))

    return pc.Statsmodels(kind, fit_kwargs=fit_kwargs, **kwargs), fit


KINDS = {
    "LinearRegression": scikit(LinearRegression()),
    "Ridge": scikit(Ridge(alpha=4)),
    "neighbours": scikit(make_pipeline(StandardScaler(), KNeighborsRegressor(3))),
    "OLS": statsmodels(sm.OLS),
    "GLM": statsmodels(sm.GLM, family=sm.families.Poisson()),
    "RLM": statsmodels(sm.RLM),
    "QuantReg": statsmodels(sm.QuantReg, {"q": 0.43}),
    "Poisson": statsmodels(sm.Poisson, {"disp": 0}),
}
METHODS = {
    "split": pc.Split(MASK),
    "jackknife_plus": pc.JackknifePlus(),
    "cv_plus": pc.CVPlus(FOLDS),
    "jab": pc.JaB(RESAMPLES),
    "full": pc.Full(grid=5),
}
pytestmark = pytest.mark.filterwarnings("ignore:.*(fits? gave|iterations|cycle|Estimated scale)")


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.one_case_in(3)
def test_equals_the_librarys_own_refits(kind, method):
    model, fit = KINDS[kind]
    result = TRAIN.conformal.fit(FORMULA, method=METHODS[method], model=model).predict(TEST, 0.25)
    data, test = (literal.Data.of(frame, COLUMNS) for frame in (TRAIN, TEST))
    learn, rule = literal.plain(fit), literal.Rule(0.25)
    floor = 0 if kind in ("GLM", "Poisson") else -np.inf
    if method == "full":
        exact = kind in ("LinearRegression", "Ridge", "OLS", "neighbours")
        grid = None if exact else np.linspace(data.y.min(), data.y.max(), 5)
        for j, (lower, upper) in enumerate(result[ENDS].to_numpy()):
            probes = [(upper - 1e-3, True), (upper + 1e-3, False), (lower + 1e-3, True)]
            for y, inside in probes + [(lower - 1e-3, False)] * int(lower > floor):
                assert literal.full_accepts(data, fit, test.take([j]), rule, y, grid) == inside
        return
    if method == "split":
        pairs = literal.by_split(data, MASK, learn)
    elif method == "jab":
        models = [learn(data.take(drawn)) for drawn in RESAMPLES]
        pairs = literal.by_resamples(range(N), RESAMPLES, models, "mean")
    else:
        pairs = literal.by_folds(data, FOLDS if method == "cv_plus" else np.arange(N), learn)
    expected = [literal.plus(data, pairs, test.take([j]), rule) for j in range(2)]
    assert_close(result[ENDS], np.maximum(expected, floor), 1e-5)
    if method in ("jackknife_plus", "cv_plus"):
        assert_close(result["pred"], fit(data)(test.X), 1e-5)


F, L = sm.families, sm.families.links


@pytest.mark.parametrize(
    "family",
    [
        F.Poisson(),
        F.NegativeBinomial(alpha=0.5),
        F.Gamma(L.Log()),
        F.Gaussian(L.Log()),
        F.InverseGaussian(L.Log()),
        F.Tweedie(var_power=1.5),
        F.Binomial(),
        F.Binomial(L.Probit()),
    ],
    ids=lambda family: f"{type(family).__name__}-{type(family.link).__name__}",
)
def test_a_glm_with_an_offset_and_weights_is_statsmodels_own(family):
    frame = sample(80).assign(y=lambda f: 1 / (1 + np.exp(-f.y / 4)), x2=lambda f: f.x2 / 9)
    X = sm.add_constant(frame[["x1"]])
    expected = sm.GLM(frame.y, X, family, offset=frame.x2, var_weights=frame.w).fit().mu
    model = pc.Statsmodels(sm.GLM, family=family)
    fit = frame.conformal.fit("y ~ x1 + offset(x2)", method="naive", model=model, sample_weight="w")
    assert_close(fit.predict(frame.rename(index=str))["pred"], expected, 1e-10)


def test_a_glm_in_trouble_warns_or_fails():
    model = pc.Statsmodels(sm.GLM, family=F.Poisson())
    with pytest.warns(pc.ConformalWarning, match="PerfectSeparation"):
        TRAIN.assign(y=np.exp(TRAIN.x1)).conformal.fit("y ~ x1", method="split", model=model)
    with pytest.raises(pc.ConformalError, match="failed"):
        TRAIN.assign(y=-TRAIN.y).conformal.fit("y ~ x1", method="split", model=model)


# A leak shows after a few iterations as well as after many.
RLM = pc.Statsmodels(sm.RLM, fit_kwargs={"maxiter": 3})
QUANTREG = pc.Statsmodels(sm.QuantReg, fit_kwargs={"max_iter": 5})
OWN = {name: model for name, (model, _) in KINDS.items()} | {
    "RLM": RLM,
    "QuantReg": QUANTREG,
    "default": None,
    "forest": RandomForestRegressor(3),
    "XGBoost": XGBRegressor(n_estimators=2, n_jobs=1),
    "LightGBM": LGBMRegressor(n_estimators=2, min_child_samples=2, n_jobs=1),
}
DRAWN = [pc.Split(), pc.Full(grid=3), pc.JackknifePlus(), pc.CVPlus(3), pc.JaB(25)]


@pytest.mark.parametrize("method", DRAWN, ids=lambda method: method.name)
@pytest.mark.parametrize("kind", OWN)
@infinite_bounds_allowed()
@pytest.mark.one_case_in(6)
def test_a_rows_interval_ignores_its_own_response(kind, method, capsys):
    model = RandomForestRegressor(25) if (kind, method.name) == ("forest", "jab") else OWN[kind]
    train, before = TRAIN.head(8 if method.name == "jackknife_plus" else 12), pickle.dumps(model)
    untouched, moved = train.copy(), train.assign(y=train.y + 100 * (train.index == 5))
    a, b = (
        frame.conformal.fit("y ~ x1 + I(x2 > 0)", method=method, model=model).predict(alpha=0.4)
        for frame in (train, moved)
    )
    assert np.isfinite(a.loc[5, "width"])
    assert_close(a.loc[5, ["pred", *ENDS]], b.loc[5, ["pred", *ENDS]])
    assert not np.allclose(a["upper"], b["upper"])
    pd.testing.assert_frame_equal(train, untouched)
    assert pickle.dumps(model) == before
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("method", [pc.Split(), pc.CVPlus(3), pc.JaB(15), pc.JackknifePlus()])
@pytest.mark.parametrize(
    "model, score",
    [
        (None, "scaled"),
        (KNeighborsRegressor(2), "scaled"),
        (RLM, pc.Scaled(KNeighborsRegressor(2), "~ bs(x1, df=4)")),
        (QUANTREG, "quantile"),
        (GradientBoostingRegressor(n_estimators=2), "quantile"),
        (Ridge(), pc.Quantile(LGBMRegressor(n_estimators=2, min_child_samples=2, n_jobs=1))),
    ],
)
@infinite_bounds_allowed()
@pytest.mark.one_case_in(6)
def test_every_part_of_a_score_is_fitted_without_the_row(model, score, method):
    train = TRAIN.head(8) if method.name == "jackknife_plus" else TRAIN  # it makes 4n fits and more
    moved = train.assign(y=train.y + 100 * (train.index == 5))
    a, b = (
        frame.conformal.fit("y ~ x1", method=method, model=model, score=score, alpha=0.4).predict()
        for frame in (train, moved)
    )
    assert np.isfinite(a.loc[5, "width"])
    assert_close(a.loc[5, ["pred", *ENDS]], b.loc[5, ["pred", *ENDS]])


@pytest.mark.parametrize("model", [LinearRegression(), KNeighborsRegressor(4)])
@pytest.mark.parametrize("folds", [-1, KFold(5, shuffle=True, random_state=3)])
def test_agrees_with_mapie(model, folds):
    from mapie.regression import CrossConformalRegressor

    train, test = sample(60), sample(25, 1, 100)
    peer = CrossConformalRegressor(model, confidence_level=0.9, method="plus", cv=folds)
    peer.fit_conformalize(train[COLUMNS], train["y"])
    method = "jackknife_plus" if folds == -1 else pc.CVPlus(folds)
    ours = train.conformal.fit(FORMULA, method=method, model=model).predict(test)
    assert_close(ours[ENDS], peer.predict_interval(test[COLUMNS])[1][:, :, 0])


class Records(RegressorMixin, BaseEstimator):
    seen: list = []

    def fit(self, X, y):
        self.seen.append(X[:, 0].copy())
        self.level_ = y[-1]
        return self

    def predict(self, X):
        return np.full(len(X), self.level_)


@pytest.mark.parametrize("method", DRAWN, ids=lambda method: method.name)
def test_held_out_fits_see_shuffled_rows(method, monkeypatch):
    monkeypatch.setattr(Records, "seen", [])
    ordered = sample(40).sort_values("x1")
    ordered.conformal.fit("y ~ x1", method=method, model=Records()).predict({"x1": 9})
    held_out = [x for x in Records.seen if not np.array_equal(x, ordered["x1"])]
    assert held_out and all(abs(np.corrcoef(x, np.arange(len(x)))[0, 1]) < 0.8 for x in held_out)


@pytest.mark.parametrize("method", DRAWN[:1] + DRAWN[2:], ids=lambda method: method.name)
def test_alpha_and_new_rows_never_refit(method, monkeypatch):
    monkeypatch.setattr(Records, "seen", [])
    fit = sample(30).conformal.fit(FORMULA, method=method, model=Records())
    at_first = len(Records.seen)
    assert fit.predict(TEST, [0.2, 0.3]).summary()["n_fits"][0] == len(Records.seen) == at_first
    own = fit.predict(alpha=0.3).summary()["n_fits"].item()
    fit.predict(alpha=0.4), fit.p_values(), fit.sets(TEST), fit.scores()
    assert own == len(Records.seen)
    assert own == {"split": 2, "cv_plus": 7, "jab": at_first, "jackknife_plus": 156}[method.name]


def test_an_unseeded_estimator_is_seeded_by_random_state():
    def run(seed):
        model = make_pipeline(RandomForestRegressor(3))
        return TRAIN.conformal.split(
            FORMULA, model=model, calibration=MASK, alpha=0.3, random_state=seed
        )

    assert run(1).equals(run(1)) and not run(1).equals(run(2))


def test_the_grid_moves_with_the_responses():
    train = sample(30).assign(y=lambda f: np.resize(np.arange(0, 9.0), 30))  # ties at midpoints
    model = KNeighborsRegressor(metric="chebyshev")  # it has no exact solver
    a, b = (
        frame.conformal.full(FORMULA, model=model, grid=5, new_data=TEST, alpha=0.3)
        for frame in (train, train.assign(y=train.y + 1000.1))
    )
    assert_close(a[["pred", *ENDS]] + 1000.1, b[["pred", *ENDS]])


@pytest.mark.parametrize("level", [0.005, 0.05, 0.5, 0.9])
@pytest.mark.parametrize("kind", ["plain", "ties", "outliers", "square"])
def test_quantile_regression_reaches_the_linear_programmes_optimum(kind, level):
    rng = np.random.default_rng(0)
    n = 5 if kind == "square" else 300
    X, y = rng.normal(size=(n, 3)), rng.standard_t(0.7 if kind == "outliers" else 5, n)
    X, y = (X.round(), y.round()) if kind == "ties" else (X, y)
    Z = np.linalg.qr(sm.add_constant(X))[0]
    exact = literal.quantile_regression(literal.Data(X, y, *np.ones((3, n))), level)(X)
    losses = [
        np.maximum(level * r, (level - 1) * r).sum()
        for r in (y - Z @ minimise_pinball(Z, y, level), y - exact)
    ]
    assert losses[0] == pytest.approx(losses[1], rel=1e-6)


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x - 1"])
def test_the_default_scale_follows_the_spread_and_only_then(formula):
    rng = np.random.default_rng(0)
    x, noise = rng.uniform(1, 3, 2000), rng.normal(size=2000)

    def ratio(sigma):
        frame = pd.DataFrame({"x": x, "y": 2 * x + sigma * noise})
        widths = frame.conformal.cv_plus(formula, score="scaled", new_data={"x": [1.5, 2.5]})[
            "width"
        ]
        return widths[1] / widths[0]

    assert ratio(np.exp(x)) == pytest.approx(np.e, rel=0.1)
    assert ratio(1) == pytest.approx(1, abs=0.08)


class Negative(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        return self

    def predict(self, X):
        return -np.abs(X[:, 0])


def test_a_scale_of_zero_or_less_is_floored():
    plain = TRAIN.conformal.split(FORMULA, new_data=TEST, alpha=0.3)
    floored = TRAIN.conformal.split(FORMULA, new_data=TEST, alpha=0.3, score=pc.Scaled(Negative()))
    assert_close(floored[ENDS], plain[ENDS])


def test_crossed_quantiles_give_an_empty_set():
    train = sample(200).assign(y=lambda f: np.abs(f.x1 + 4) * f.x2)
    new = pd.DataFrame({"x1": [0, -50], "y": [0.0, 0.0]})
    result = train.conformal.split("y ~ x1", score="quantile", new_data=new)
    assert result["covered"].tolist() == [True, False]
    assert result.loc[1, ENDS].isna().all() and result.loc[1, "width"] == 0
    assert result.fit.sets(new).loc[1].isna().all()
    assert np.isfinite(result.coverage()["interval_score"].item())
