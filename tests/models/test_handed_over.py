"""Models as users hand them over: the right value, or the message."""

import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from lightgbm import LGBMRegressor
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import (
    Lasso,
    LinearRegression,
    LogisticRegression,
    PoissonRegressor,
    Ridge,
    SGDRegressor,
)
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor
from xgboost import XGBRegressor

import pdconformal as pc
from tests.common import COLUMNS, ENDS, FIVE, FORMULA, assert_close, sample

TRAIN, TEST, OTHER = sample(40), sample(4, 1, 100), sample(30, 2, 200)
X, Y = OTHER[COLUMNS], OTHER["y"]
POISSON = pc.Statsmodels(sm.GLM, family=sm.families.Poisson())
COUNTS = TRAIN.assign(y=np.random.default_rng(0).poisson(TRAIN.w * np.exp(TRAIN.x1 - 5)))


class Faulty(RegressorMixin, BaseEstimator):
    def __init__(self, fault):
        self.fault = fault

    def fit(self, X, y):
        if self.fault == "raise" and TRAIN.y[7] not in y:
            raise RuntimeError("singular")
        if self.fault == "warn":
            print("fitting")
            for _ in range(2):
                warnings.warn(f"no convergence after {y.sum():.3f} steps", stacklevel=1)
        return self

    def predict(self, X):
        return np.full(len(X), np.nan if self.fault == "nan" else 0.0)


class Remembers:
    def __init__(self):
        self.coef_ = 1

    def fit(self, X, y):
        return self

    def predict(self, X):
        return X[:, 0]


def selecting(*transformers, last=None):
    return make_pipeline(make_column_transformer(*transformers), last or LinearRegression())


REFUSED = [
    (RandomForestClassifier(), {}, "classifier.*RandomForestRegressor"),
    (make_pipeline(StandardScaler(), LogisticRegression()), {}, "LogisticRegression is a classif"),
    (sm.Logit, {}, "Logit is a classifier"),
    (Ridge, {}, r"Write model=Ridge\(\)"),
    (smf.rlm(FORMULA, OTHER).fit(), {}, r"model=sm\.RLM.*prefit=True"),
    (sm.OLS(Y, X), {}, r"model=sm\.OLS"),
    (sm.families.Poisson(), {}, r"pc\.Statsmodels\(sm\.GLM, family=sm\.families\.Poisson\(\)\)"),
    ("ridge", {}, "has no fit and predict"),
    (FrozenEstimator(Ridge().fit(X, Y)), {}, "keeps what it has learned.*prefit=True"),
    (make_pipeline(FrozenEstimator(StandardScaler().fit(X)), Ridge()), {}, "keeps what"),
    (Remembers(), {}, "keeps what"),
    (KNeighborsRegressor(), {"sample_weight": "w"}, "cannot be fitted with weights"),
    (sm.RLM, {"sample_weight": "w"}, "cannot be fitted with weights"),
    (Ridge(), {"score": "quantile"}, r"pc\.Quantile\(model="),
    (pc.Statsmodels(sm.OLS, fit_kwargs={"method": "typo"}), {}, "pinv"),
    (Faulty("nan"), {}, "fit without row 0 failed.*NaN"),
    (selecting((StandardScaler(), ["x3"])), {}, "selects the column 'x3'"),
]


@pytest.mark.parametrize("model, options, message", REFUSED)
def test_refused(model, options, message):
    with pytest.raises(pc.ConformalError, match=message):
        TRAIN.conformal.jackknife_plus(FORMULA, model=model, **options)


@pytest.mark.parametrize(
    "kind, settings, message",
    [
        (sm.GLM, {"famly": sm.families.Poisson()}, "no setting 'famly'. Did you mean 'family'"),
        (sm.GLM, {"family": sm.families.Poisson}, r"Write family=Poisson\(\)"),
        (sm.GLM, {"fit_kwargs": {"max_iter": 5}}, "Did you mean 'maxiter'"),
        (sm.GLM, {"exposure": TRAIN.w}, r"offset\(log\(column\)\)"),
        (sm.QuantReg, {"q": 0.9}, "Put it in fit_kwargs"),
        (sm.QuantReg, {"fit_kwargs": {"quantile": 0.9}}, "no setting 'quantile'"),
        (sm.RLM, {"m": sm.robust.norms.HuberT()}, "Did you mean 'M'"),
        (Ridge, {}, "needs a statsmodels class"),
    ],
)
def test_statsmodels_settings_are_checked(kind, settings, message):
    with pytest.raises(pc.ConformalError, match=message):
        pc.Statsmodels(kind, **settings)


def test_a_failed_refit_is_named_and_its_cause_kept():
    frame = TRAIN.set_axis([f"r{i}" for i in range(40)])
    with pytest.raises(pc.ConformalError, match="without row 'r7' failed.*singular") as caught:
        frame.conformal.jackknife_plus(FORMULA, model=Faulty("raise"))
    assert isinstance(caught.value.__cause__, RuntimeError)


def test_warnings_come_once_with_a_count(capsys):
    with pytest.warns(pc.ConformalWarning, match="41 fits gave .* no convergence") as caught:
        TRAIN.conformal.jackknife_plus(FORMULA, model=Faulty("warn"), new_data=TEST)
    assert len(caught) == 1 and caught[0].filename == __file__
    assert capsys.readouterr().out == ""


SAME = [
    (lambda: Lasso(0.1).fit(X, Y), Lasso(0.1), FORMULA),
    (
        lambda: SGDRegressor(warm_start=True, random_state=1).fit(X, 9 * Y),
        SGDRegressor(random_state=1),
        FORMULA,
    ),
    (lambda: selecting((StandardScaler(), ["x2", "x1"])), None, FORMULA),
    (
        lambda: selecting(("passthrough", ["x1"]), (OneHotEncoder(drop="first"), ["g"])),
        None,
        "y ~ x1 + g",
    ),
    (lambda: selecting(("passthrough", ["x1", "g[T.b]"])), None, "y ~ x1 + g"),
    *(
        (
            lambda kind=kind: selecting(
                ("passthrough", make_column_selector(dtype_include="number")),
                (OneHotEncoder(drop="first"), make_column_selector(dtype_include=kind)),
            ),
            None,
            "y ~ x1 + g",
        )
        for kind in (object, "category")
    ),
    (lambda: make_pipeline(FunctionTransformer(lambda f: f[COLUMNS]), Ridge(0)), None, FORMULA),
    (lambda: Lasso(1e-8, tol=1e-9), None, "y ~ x1 - 1"),
    (lambda: make_pipeline(LinearRegression()), None, "y ~ x1 - 1"),
    (DecisionTreeRegressor, None, "y ~ 1"),
    (DecisionTreeRegressor, None, "y ~ 0 + g"),
    (lambda: make_pipeline(LinearRegression()), None, "y ~ x1 + offset(2 * x2)"),
    (lambda: sm.GLM, None, "y ~ x1 + offset(2 * x2)"),
    (lambda: sm.GLM, None, "y ~ I(x1 * 1e9) + I(x2 + 2000) + I((x2 + 2000)^2)"),
    (lambda: sm.GLM, None, "y ~ x1 + I(2 * x1)"),
]


@pytest.mark.parametrize("make, equivalent, formula", SAME)
@pytest.mark.one_case_in(3)
def test_same_as_its_plain_equivalent(make, equivalent, formula):
    a, b = (TRAIN.conformal.cv_plus(formula, model=m, folds=3) for m in (make(), equivalent))
    assert_close(a[["pred", *ENDS]], b[["pred", *ENDS]], 1e-6)


def test_a_model_that_needs_its_intercept_says_so():
    with pytest.raises(pc.ConformalError, match="no intercept, but RandomForestRegressor"):
        TRAIN.conformal.split("y ~ x1 - 1", model=RandomForestRegressor())


@pytest.mark.parametrize(
    "model", [XGBRegressor(n_estimators=5), LGBMRegressor(min_child_samples=3)]
)
def test_boosters_take_any_term_names(model):
    formula, options = "y ~ x1 * g + I(x2 < 0)", {"sample_weight": "w", "new_data": TEST}
    bare = TRAIN.conformal.split(formula, model=model, **options)
    piped = TRAIN.conformal.split(formula, model=make_pipeline(model), **options)
    assert bare["pred"].nunique() > 1
    assert_close(bare[ENDS], piped[ENDS])


@pytest.mark.parametrize("model", [make_pipeline(LinearRegression()), sm.GLM, sm.WLS])
def test_weights_reach_the_model(model):
    a, b = (TRAIN.conformal.cv_plus(FORMULA, model=m, sample_weight="w") for m in (model, None))
    assert_close(a[ENDS], b[ENDS])
    expected = smf.wls(FORMULA, TRAIN, weights=TRAIN.w).fit().predict(TEST)
    assert_close(a.predict(TEST)["pred"], expected)


def test_weighted_quantile_regression_equals_repeated_rows():
    frame = TRAIN.assign(w=np.resize([0, 1, 3], 40))
    weighted = frame.conformal.fit(FORMULA, method="naive", model=sm.QuantReg, sample_weight="w")
    expected = smf.quantreg(FORMULA, frame.loc[frame.index.repeat(frame.w)]).fit().predict(TEST)
    assert_close(weighted.predict(TEST)["pred"], expected, 1e-3)


@pytest.mark.parametrize("model", [POISSON, sm.Poisson, PoissonRegressor(alpha=0, tol=1e-10)])
def test_count_models_apply_the_offset_and_stop_at_zero(model):
    result = COUNTS.conformal.cv_plus("y ~ x1 + offset(log(w))", model=model, new_data=TEST)
    glm = smf.glm("y ~ x1", COUNTS, family=sm.families.Poisson(), exposure=COUNTS.w).fit()
    assert_close(result["pred"], glm.predict(TEST, exposure=TEST.w), 1e-5)
    assert result["lower"].min() == 0


@pytest.mark.parametrize("method", FIVE[:1] + FIVE[2:])
def test_a_glm_survives_a_level_that_a_fit_never_sees(method):
    frame = COUNTS.assign(g=["rare", *COUNTS.g[1:]], y=COUNTS.y + 1)
    renamed = frame.assign(g=frame.g.replace("rare", "Rare"))
    method = pc.JaB(40) if method == "jab" else method
    a, b = (
        f.conformal.fit("y ~ x1 + g", method=method, model=POISSON).predict(f.head(2)[["x1", "g"]])
        for f in (frame, renamed)
    )
    assert_close(a[ENDS], b[ENDS], 1e-6)


def test_one_limit_keeps_the_models_other():
    result = COUNTS.conformal.cv_plus("y ~ x1", model=POISSON, clip=(None, 100), folds=3)
    assert result["lower"].min() == 0


def test_a_forests_settings_are_checked_and_its_size_rules():
    with pytest.raises(pc.ConformalError, match="n_estimators"):
        TRAIN.conformal.jab(FORMULA, model=RandomForestRegressor(-1))
    with pytest.warns(pc.ConformalWarning, match="resamples=5 has no effect.*n_estimators"):
        TRAIN.conformal.jab(FORMULA, model=RandomForestRegressor(30), resamples=5, new_data=TEST)


def test_estimators_in_a_search_grid_are_seeded():
    forest = RandomForestRegressor(2)
    search = GridSearchCV(Pipeline([("last", Ridge())]), {"last": [forest]}, cv=2)
    a, b = (TRAIN.conformal.split(FORMULA, model=search) for _ in range(2))
    assert a.equals(b) and forest.random_state is None


def test_clip():
    plain, clipped = (TRAIN.conformal.full(FORMULA, clip=c) for c in (None, (-20, 5)))
    assert_close(clipped[ENDS], plain[ENDS].clip(-20, 5))
    assert "outside the clipping limits" in clipped.summary()["note"].item()
    assert np.isnan(clipped.summary()["guarantee"].item())
    assert (clipped.fit.p_values()[TRAIN.y > 5] == 0).all()
    with pytest.raises(pc.ConformalError, match="low below high"):
        TRAIN.conformal.full(FORMULA, clip=(3, 1))


ONE_HOT = selecting(("passthrough", ["x1"]), (OneHotEncoder(), ["g"]))
PREFIT = [
    (lambda: Ridge().fit(X.to_numpy(), Y), FORMULA, lambda m, f: m.predict(f[COLUMNS].to_numpy())),
    (lambda: Ridge().fit(X, Y), "y ~ x2 + x1", lambda m, f: m.predict(f[COLUMNS])),
    (lambda: FrozenEstimator(Ridge().fit(X, Y)), FORMULA, lambda m, f: m.predict(f[COLUMNS])),
    (lambda: XGBRegressor(n_estimators=3).fit(X, Y), FORMULA, lambda m, f: m.predict(f[COLUMNS])),
    (lambda: ONE_HOT.fit(OTHER[["x1", "g"]], Y), "y ~ x1 + g", lambda m, f: m.predict(f)),
    (lambda: smf.ols("y ~ x1 * g", OTHER).fit(), "y ~ x1 * g", lambda m, f: m.predict(f)),
    (
        lambda: sm.RLM(Y, sm.add_constant(X, prepend=False)).fit(),
        "y ~ x2 + x1",
        lambda m, f: m.predict(sm.add_constant(f[COLUMNS], prepend=False)),
    ),
    (
        lambda: sm.OLS(Y.to_numpy(), sm.add_constant(X.to_numpy(), prepend=False)).fit(),
        FORMULA,
        lambda m, f: m.predict(sm.add_constant(f[COLUMNS].to_numpy(), prepend=False)),
    ),
]


@pytest.mark.parametrize("make, formula, predict", PREFIT)
def test_prefit(make, formula, predict):
    model = make()
    result = TRAIN.conformal.split(formula, model=model, prefit=True, new_data=TEST)
    residuals = np.abs(TRAIN.y - predict(model, TRAIN))
    assert_close(result["upper"], predict(model, TEST) + np.sort(residuals)[36], 1e-6)
    assert result.summary()["n_fits"].item() == 0
    assert "never saw these rows" in result.summary()["note"].item()
    own = result.predict()
    assert_close((own["upper"] - own["pred"])[0], np.sort(residuals[1:])[35], 1e-6)


@pytest.mark.parametrize(
    "model, formula, options, message",
    [
        (Ridge(), FORMULA, {}, "already fitted"),
        (None, FORMULA, {}, "already fitted"),
        (Ridge().fit(X, Y), "y ~ x1", {}, "takes the columns 'x2'"),
        (Ridge().fit(X.to_numpy(), Y), "y ~ x1", {}, "takes 2 columns"),
        (Ridge().fit(X.to_numpy(), Y), "y ~ poly(x1, 2)", {}, "learn knots"),
        (Ridge().fit(X, Y), FORMULA, {"score": "scaled"}, "scaled score"),
        (Ridge().fit(X, Y), FORMULA, {"calibration": 0.3}, "every row calibrates"),
        (smf.ols(FORMULA, TRAIN).fit(), FORMULA, {}, "fitted to .* of these very rows"),
    ],
)
def test_prefit_refused(model, formula, options, message):
    with pytest.raises(pc.ConformalError, match=message):
        TRAIN.conformal.split(formula, model=model, prefit=True, **options)


def test_units_do_not_matter_to_least_squares():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"year": rng.integers(1990, 2020, 60), "people": rng.normal(size=60)})
    frame["y"] = ((frame.year - 2005) / 9) ** 3 + frame.people + rng.normal(size=60)
    tame = "y ~ people + I(year - 2005) + I((year - 2005)^2) + I((year - 2005)^3)"
    wild = "y ~ I(people * 1e12) + year + I(year^2) + I(year^3)"
    for method in FIVE:
        a, b = (frame.conformal.fit(f, method=method).predict() for f in (tame, wild))
        assert_close(a[["pred", *ENDS]], b[["pred", *ENDS]], 1e-6)


def test_more_columns_than_rows_is_a_minimum_norm_fit():
    rng = np.random.default_rng(0)
    X, y, new = rng.normal(size=(12, 20)), rng.normal(size=12), rng.normal(size=(3, 20))
    frame, test = (pd.DataFrame(values).add_prefix("x") for values in (X, new))
    result = frame.assign(y=y).conformal.jackknife_plus("y ~ . - 1", new_data=test)
    fits = np.array([np.linalg.pinv(np.delete(X, i, 0)) @ np.delete(y, i) for i in range(12)])
    upper = (new @ fits.T + np.abs(y - (X * fits).sum(axis=1))).max(axis=1)
    assert_close(result["upper"], upper)
    assert_close(result["pred"], new @ np.linalg.pinv(X) @ y)
    with pytest.warns(pc.ConformalWarning, match="can pass through any new row"):
        assert np.isinf(frame.assign(y=y).conformal.full("y ~ .", new_data=test)["width"]).all()


def test_a_booster_that_takes_categories_takes_a_comparison():
    model = XGBRegressor(n_estimators=5, enable_categorical=True)
    a, b = (
        TRAIN.conformal.split(f"y ~ x1 + {term}", model=model, new_data=TEST)
        for term in ("I(x2 < 0)", "factor(as.integer(x2 < 0))")
    )
    assert a.equals(b)


@pytest.mark.filterwarnings("ignore:.*valid feature names")  # the forest says so by hand too
def test_a_forest_that_asks_for_categories_gets_levels():
    pytest.importorskip("sklearn", minversion="1.10")
    forest = RandomForestRegressor(5, categorical_features=["g"], random_state=0)
    fit = TRAIN.conformal.fit("y ~ x1 + g", method="cv_plus", model=forest)
    train, new = (frame[["x1", "g"]].astype({"g": "category"}) for frame in (TRAIN, TEST))
    assert_close(fit.predict(TEST)["pred"], forest.fit(train, TRAIN["y"]).predict(new))
