"""What a model receives: its columns, levels, gaps, weights, offsets and per-row settings."""

import joblib
import lightgbm
import numpy as np
import pandas as pd
import pytest
import sklearn
import statsmodels.api as sm
import statsmodels.formula.api as smf
import xgboost
from catboost import CatBoost, CatBoostRegressor
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor, make_column_selector
from sklearn.compose import make_column_transformer as by_column
from sklearn.ensemble import (
    HistGradientBoostingRegressor,
    RandomForestRegressor,
    StackingRegressor,
    VotingRegressor,
)
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import (
    GammaRegressor,
    LinearRegression,
    PoissonRegressor,
    Ridge,
    TweedieRegressor,
)
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    PolynomialFeatures,
    StandardScaler,
)

import pdconformal as pc
from tests.common import ENDS, assert_close


def rows(n, seed):
    rng = np.random.default_rng(seed)
    x, z, t, w = *rng.normal(size=(2, n)), *rng.uniform(1, 9, (2, n))
    g, s = np.resize(["a", "b", "c"], n), rng.integers(6, size=n)
    text = [f"{word} house {seed}{i}" for i, word in enumerate(rng.choice(["big", "old"], n))]
    y = 2 * x - z + 3 * (g == "b") + s + rng.normal(size=n)
    columns = {"x": x, "z": z, "g": g, "s": s, "t": t, "w": w, "text": text, "y": y}
    frame = pd.DataFrame(columns, 1000 * seed + np.arange(n))
    return frame.assign(k=1 + rng.poisson(t * np.exp(1 + x / 3)))


TRAIN, CAL, NEW = rows(60, 0), rows(30, 1), rows(6, 2)


def pred(formula, model, new=NEW, train=TRAIN, **options):
    """The predictions of the fit to `train`."""
    frame, held = pd.concat([train, CAL]), np.arange(len(train) + len(CAL)) >= len(train)
    frame = frame.astype(dict.fromkeys(train.select_dtypes("category"), "category"))
    found = frame.conformal.split(formula, model=model, calibration=held, new_data=new, **options)
    return found["pred"]


def boosting(**settings):
    return HistGradientBoostingRegressor(max_iter=4, min_samples_leaf=3, **settings)


def lgbm(**settings):
    small = {"min_child_samples": 3, "min_data_per_group": 3, "verbose": -1, "n_jobs": 1}
    return lightgbm.LGBMRegressor(n_estimators=4, **small, **settings)


def xgb(**settings):
    return xgboost.XGBRegressor(n_estimators=4, n_jobs=1, **settings)


def cat(**settings):
    quiet = {"verbose": False, "allow_writing_files": False, "thread_count": 1}
    return CatBoostRegressor(iterations=4, depth=2, **quiet, **settings)


def encoding(g, numbers, last=None):
    steps = by_column((OneHotEncoder(), g), (StandardScaler(), numbers))
    return make_pipeline(steps, last or Ridge())


def searched(model, **grid):
    return GridSearchCV(model, grid, cv=2)


def category(frame):
    return frame.astype({"g": "category"})


LEVELS = {
    "positions": lambda: encoding([0], [1, 2]),
    "slice": lambda: encoding([0], slice(1, None)),
    "mask": lambda: encoding([True, False, False], [-2, -1]),
    "selector": lambda: encoding(make_column_selector(dtype_include="category"), ["z"]),
    "in a search": lambda: searched(encoding(["g"], ["x", "z"]), ridge__alpha=[1, 9]),
    "in a stack": lambda: StackingRegressor([("a", encoding(["g"], ["x"]))], cv=2),
    "remainder": lambda: make_pipeline(
        by_column((StandardScaler(), ["x", "z"]), remainder=OneHotEncoder()), Ridge()
    ),
    "own function": lambda: make_pipeline(
        FunctionTransformer(lambda f: f.assign(g=f["g"] == "b")), Ridge()
    ),
    "boosting by name": lambda: boosting(categorical_features=["g"], monotonic_cst={"x": -1}),
    "boosting by position": lambda: boosting(monotonic_cst=[0, -1, 0]),
    "LightGBM": lambda: lgbm(monotone_constraints=[0, -1, 0]),
    "XGBoost": lambda: xgb(enable_categorical=True, monotone_constraints="(0,-1)"),
    "CatBoost": lambda: cat(cat_features=["g"], monotone_constraints={"x": -1}),
    "CatBoost by position": lambda: make_pipeline(cat(cat_features=[0])),
}


@pytest.mark.parametrize("name", LEVELS)
@pytest.mark.one_case_in(3)
def test_a_model_that_asks_for_levels_gets_them(name):
    train, columns = category(TRAIN), ["g", "x", "z"]
    by_hand = LEVELS[name]().fit(train[columns], train.y).predict(category(NEW)[columns])
    assert_close(pred("y ~ g + x + z", LEVELS[name](), train=train), by_hand, 1e-6)
    with pytest.warns(pc.ConformalWarning, match="average level"):
        odd = pred("y ~ g + x + z", LEVELS[name](), {"g": [*"abc", "?"], "x": 1, "z": 0}, train)
    assert_close(odd[3], odd[:3].mean(), 1e-6)


@pytest.mark.parametrize("model", [encoding(["g"], ["x"]), cat(cat_features=["g"])])
@pytest.mark.parametrize("method", [pc.JackknifePlus(), pc.Full(3)], ids=["jackknife", "full"])
@pytest.mark.one_case_in(3)
def test_a_level_that_occurs_once_has_no_say_through_its_name(model, method):
    results = []
    for lone in "First", "last":
        train = TRAIN[:12].assign(g=[lone, *TRAIN.g[1:12]])
        fit = train.conformal.fit("y ~ g + x", model=model, method=method, alpha=0.3)
        results.append(fit.predict(NEW[:1])[ENDS])
    assert np.isfinite(results[0]).all(axis=None)
    assert_close(*results, 1e-5)


def test_a_held_out_row_is_treated_as_a_new_row_would_be():
    train, model = TRAIN[:15].assign(g=["lone", *TRAIN.g[1:15]]), encoding(["g"], ["x"])
    score = train.conformal.fit("y ~ g + x", model=model, method="jackknife_plus").scores()
    with pytest.warns(pc.ConformalWarning, match="average level"):
        new = pred("y ~ g + x", model, train[:1], train[1:])
    assert_close(score["score"][0], abs(train.y[0] - new[0]))


def test_a_factor_of_numbers_answers_to_its_columns_name():
    model = encoding(["s"], ["x"])
    assert_close(pred("y ~ factor(s) + x", model), clone(model).fit(TRAIN, TRAIN.y).predict(NEW))
    train = TRAIN.assign(s=TRAIN.s.mask(TRAIN.x > 1))
    expected = clone(model).fit(train, train.y).predict(NEW)
    assert_close(pred("y ~ factor(s) + x", model, train=train, missing="impute"), expected, 1e-5)


def test_names_reach_a_bare_estimator_and_positions_need_fixed_columns():
    model = boosting(monotonic_cst={"x": -1})
    by_hand = clone(model).fit(TRAIN[["z", "x"]], TRAIN.y).predict(NEW[["z", "x"]])
    assert_close(pred("y ~ z + x", model), by_hand)
    with pytest.raises(pc.ConformalError, match="by position.*g:x"):
        pred("y ~ g * x", encoding([0], [1]))


@pytest.mark.parametrize(
    "first, columns",
    [
        (by_column((TfidfVectorizer(), "text"), remainder="passthrough"), ["x", "text"]),
        (by_column((TfidfVectorizer(), 1), remainder="passthrough"), ["x", "text"]),
        (TfidfVectorizer(), "text"),
    ],
)
def test_text_reaches_a_vectorizer(first, columns):
    model, formula = make_pipeline(first, Ridge()), f"y ~ {' + '.join(np.atleast_1d(columns))}"
    fitted = clone(model).fit(TRAIN[columns], TRAIN.y)
    assert_close(pred(formula, model), fitted.predict(NEW[columns]), 1e-6)
    found = CAL.conformal.split(formula, model=fitted, prefit=True, new_data=NEW)
    assert_close(found["pred"], fitted.predict(NEW[columns]))
    gappy = NEW[:2].assign(text=[None, ""])
    assert pred(formula, model, gappy).isna().tolist() == [True, False]
    assert pred(formula, model, gappy, missing="impute").notna().all()
    assert TRAIN.conformal.full(formula, model=model, grid=2, new_data=NEW[:1])["width"].item() > 0


def test_a_column_with_too_many_levels_for_dummies_reaches_its_encoder():
    train = rows(5200, 3).assign(g=lambda f: f.text)
    model = encoding(["g"], ["x"], Ridge(solver="lsqr", tol=1e-10))
    known = train[:3].rename(index=str)
    assert_close(pred("y ~ g + x", model, known, train), model.fit(train, train.y).predict(known))


def with_gaps(frame):
    turn = np.arange(len(frame)) % 12
    return frame.assign(x=frame.x.mask(turn == 0), z=frame.z.mask(turn == 1))


def imputing_x(last):
    return make_pipeline(by_column((SimpleImputer(), ["x"]), remainder="passthrough"), last)


GAPS = {
    "only x is imputed": (imputing_x(Ridge()), ["z"]),
    "and boosting takes z": (imputing_x(boosting()), []),
    "in a search": (searched(imputing_x(Ridge()), ridge__alpha=[1, 2]), ["z"]),
    "imputed too late": (make_pipeline(PolynomialFeatures(), SimpleImputer(), Ridge()), ["x", "z"]),
    "by a function": (make_pipeline(FunctionTransformer(lambda f: f.fillna(0)), Ridge()), []),
    "one candidate cannot": (
        searched(Pipeline([("last", boosting())]), last=[boosting(), Ridge()]),
        ["x", "z"],
    ),
    "a stack": (StackingRegressor([("a", boosting())], cv=2), []),
    "passed through it": (StackingRegressor([("a", boosting())], passthrough=True), ["x", "z"]),
    "a vote": (VotingRegressor([("a", boosting()), ("b", imputing_x(Ridge()))]), ["z"]),
}


@pytest.mark.parametrize("name", GAPS)
@pytest.mark.one_case_in(2)
def test_a_row_is_dropped_only_for_a_gap_that_the_model_cannot_take(name):
    (model, needed), train, new = GAPS[name], with_gaps(TRAIN), with_gaps(NEW)
    kept, usable = train.dropna(subset=needed), new.dropna(subset=needed)
    fitted = clone(model).fit(kept[["x", "z"]], kept.y)
    expected = pd.Series(fitted.predict(usable[["x", "z"]]), usable.index).reindex(new.index)
    assert_close(pred("y ~ x + z", model, new, train), expected)
    found = CAL.conformal.split("y ~ z + x", model=fitted, prefit=True, new_data=new)["pred"]
    if name != "one candidate cannot":  # only the chosen one counts once it is fitted
        assert_close(found, expected)


def test_a_gap_in_a_category_that_training_had_complete():
    found = pred("y ~ g + x", encoding(["g"], ["x"]), {"g": [*"abc", None], "x": 1})
    assert_close(found[3], found[:3].mean())


EXACT = {"alpha": 0, "tol": 1e-10, "solver": "newton-cholesky"}
F = sm.families


@pytest.mark.parametrize(
    "model, family",
    [
        (searched(PoissonRegressor(**EXACT), max_iter=[99, 100]), F.Poisson()),
        (VotingRegressor([("a", make_pipeline(PoissonRegressor(**EXACT)))]), F.Poisson()),
        (GammaRegressor(**EXACT), F.Gamma(F.links.Log())),
        (TweedieRegressor(power=1.3, **EXACT), F.Tweedie(var_power=1.3)),
        (TweedieRegressor(link="log", **EXACT), F.Gaussian(F.links.Log())),
    ],
)
def test_an_exposure_is_that_of_a_glm(model, family):
    glm = smf.glm("k ~ x", TRAIN, family=family, exposure=TRAIN.t, var_weights=TRAIN.w).fit(
        tol=1e-13
    )
    found = pred("k ~ x + offset(log(t))", model, sample_weight="w")
    assert_close(found, glm.predict(NEW, exposure=NEW.t), 1e-5)


@pytest.mark.parametrize(
    "model",
    [
        searched(boosting(), loss=["poisson", "squared_error"]),
        searched(TweedieRegressor(), power=[1, 2]),
        StackingRegressor([("a", PoissonRegressor())]),
        TransformedTargetRegressor(func=np.log, inverse_func=np.exp),
        xgb(objective="reg:squaredlogerror"),
    ],
)
def test_an_offset_with_no_one_meaning_is_refused(model):
    with pytest.raises(pc.ConformalError, match="could add or multiply"):
        pred("k ~ x + offset(log(t))", model)


@pytest.mark.parametrize(
    "model, score",
    [
        (boosting(loss="poisson"), "quantile"),
        (make_pipeline(lgbm(objective="gamma")), "quantile"),
        (pc.Statsmodels(sm.GLM, family=F.Poisson()), pc.Quantile(sm.QuantReg)),
    ],
)
def test_the_quantile_band_has_the_exposure_too(model, score):
    new = {"x": 0, "t": [100, 200, 300]}
    formula = "k ~ x + offset(log(t))"
    upper = TRAIN.conformal.split(formula, model=model, score=score, new_data=new)["upper"]
    assert_close(upper[2] - upper[1], upper[1] - upper[0], 1e-6)
    assert 3 < (upper[1] - upper[0]) / 100 < 8  # a high quantile of the rate, whose mean is 3


@pytest.mark.parametrize(
    "make, at",
    [
        (xgb, lambda q: {"objective": "reg:quantileerror", "quantile_alpha": q}),
        (lgbm, lambda q: {"objective": "quantile", "alpha": q}),
        (cat, lambda q: {"loss_function": f"Quantile:alpha={q}"}),
    ],
)
def test_a_boosters_quantile_loss(make, at):
    low, high = (make(**at(q)).fit(TRAIN[["x"]], TRAIN.y) for q in (0.05, 0.95))
    frame = pd.concat([TRAIN, CAL, NEW])
    frame = frame.assign(lo=low.predict(frame[["x"]]), hi=high.predict(frame[["x"]]))
    expected = frame[60:90].conformal.calibrate("y", lower="lo", upper="hi", new_data=frame[90:])
    options = {"calibration": np.arange(90) >= 60, "score": "quantile", "new_data": NEW}
    for model in make(), TransformedTargetRegressor(make_pipeline(make())):
        assert_close(
            frame[:90].conformal.split("y ~ x", model=model, **options)[ENDS], expected[ENDS], 1e-6
        )


@pytest.mark.parametrize("routing", [False, True])
def test_weights_reach_the_regressor_through_any_wrapper(routing):
    piped = make_pipeline(StandardScaler(), LinearRegression())
    models = [
        searched(piped, linearregression__n_jobs=[1]),
        VotingRegressor([("a", piped), ("b", LinearRegression())]),
        GridSearchCV(VotingRegressor([("a", piped)]), {}, scoring="r2", cv=2),
        TransformedTargetRegressor(piped),
    ]
    expected = smf.wls("y ~ x", TRAIN, weights=TRAIN.w).fit().predict(NEW)
    with sklearn.config_context(enable_metadata_routing=routing):
        if routing:
            asking = LinearRegression().set_fit_request(sample_weight=True)
            models.append(make_pipeline(StandardScaler(), asking))
        for model in models:
            assert_close(pred("y ~ x", model, sample_weight="w"), expected)


@pytest.mark.parametrize("model", [sm.QuantReg, pc.Statsmodels(sm.GLM, family=F.Poisson())])
def test_the_size_of_the_weights_does_not_matter(model):
    a, b = (
        TRAIN.assign(w=w).conformal.split("k ~ x", model=model, sample_weight="w")
        for w in (1, 1e-9)
    )
    assert_close(a[ENDS], b[ENDS], 1e-6)


@pytest.mark.parametrize("backend", ["threading", "multiprocessing"])
def test_workers_keep_scikit_learns_settings(backend):
    model = make_pipeline(StandardScaler(), by_column(("passthrough", ["x"])), Ridge())
    with sklearn.config_context(transform_output="pandas"):
        alone = TRAIN.conformal.cv_plus("y ~ x + z", model=model, folds=2, new_data=NEW)
        with joblib.parallel_config(backend=backend):
            shared = TRAIN.conformal.cv_plus(
                "y ~ x + z", model=model, folds=2, new_data=NEW, n_jobs=2
            )
    assert_close(shared.predict(NEW)[ENDS], alone[ENDS])


class Raised(RandomForestRegressor):
    def predict(self, X):
        return super().predict(X) + 100


def test_a_subclass_of_a_forest_is_really_refitted():
    found = TRAIN.conformal.jab("y ~ x", model=Raised(2), resamples=25, new_data=NEW)
    assert (found["pred"] > 90).all()


@pytest.mark.filterwarnings("ignore:.*(fits? gave|boundary|converge|optimiz|Hessian|singular)")
def test_a_per_row_setting_follows_its_rows():
    expected = smf.mixedlm("y ~ x", TRAIN, groups="s").fit()
    grouped = pc.Statsmodels(sm.MixedLM, groups="s")
    assert_close(pred("y ~ x", grouped, NEW[["x"]]), expected.predict(NEW), 1e-5)
    dot = TRAIN[["y", "x", "s"]].conformal.fit("y ~ .", model=grouped, method=pc.CVPlus(2))
    assert_close(dot.coefficients()["std_error"], expected.bse_fe, 1e-4)
    for kind, fitted in (sm.MixedLM, expected), (sm.GEE, smf.gee("y ~ x", "s", TRAIN).fit()):
        fit = TRAIN.conformal.fit("y ~ x", model=kind, cluster="s", method="jackknife_plus")
        assert_close(fit.coefficients()["std_error"], fitted.bse[:2], 1e-4)
    slopes = pc.Statsmodels(sm.MixedLM, groups="s", exog_re=["Intercept", "x"])
    expected = smf.mixedlm("y ~ x", TRAIN, groups="s", re_formula="~x").fit().predict(NEW)
    assert_close(pred("y ~ x", slopes), expected, 1e-4)
    by_hand = sm.GLS(TRAIN.y, sm.add_constant(TRAIN.x), sigma=TRAIN.w).fit()
    expected = by_hand.predict(sm.add_constant(NEW.x))
    assert_close(pred("y ~ x", pc.Statsmodels(sm.GLS, sigma="w")), expected)


@pytest.mark.parametrize(
    "kind, settings, message",
    [
        (sm.MixedLM, {"groups": "tex"}, "not a column. Did you mean 'text'"),
        (sm.MixedLM, {"groups": TRAIN.s}, "would not follow the rows"),
        (sm.MixedLM, {"groups": list(TRAIN.g)}, "would not follow the rows"),
        (sm.GLS, {"sigma": np.eye(60)}, "would not follow the rows"),
        (sm.GEE, {}, "needs groups.*cluster="),
        (sm.GLSAR, {}, "order of the rows"),
    ],
)
def test_a_per_row_setting_must_name_a_column(kind, settings, message):
    with pytest.raises(pc.ConformalError, match=message):
        pred("y ~ x", pc.Statsmodels(kind, **settings))


def own_function(x):
    return x**2


def fitted_models():
    """Each with the function by which its library predicts a frame."""
    X, y = TRAIN[["x", "z"]], TRAIN.y
    levels = pd.CategoricalDtype([*"abc"])

    def columns(frame):
        return frame[["x", "z", "g"]].astype({"g": levels})

    def dummies(frame):
        return pd.get_dummies(columns(frame), dtype=float)

    def matrix(frame):
        return xgboost.DMatrix(columns(frame), enable_categorical=True)

    yield lgbm().fit(X, y).booster_, lambda f: f[["x", "z"]]
    yield lgbm().fit(columns(TRAIN), y), columns
    yield lgbm().fit(columns(TRAIN), y).booster_, columns
    yield xgb(enable_categorical=True).fit(columns(TRAIN), y).get_booster(), matrix
    yield cat().fit(columns(TRAIN), y, cat_features=["g"]), columns
    yield make_pipeline(cat()).fit(X, y), lambda f: f[["x", "z"]]
    yield searched(encoding(["g"], ["x"]), ridge__alpha=[1]).fit(columns(TRAIN), y), columns
    yield VotingRegressor([("a", lgbm())]).fit(columns(TRAIN), y), columns
    yield Ridge().fit(dummies(TRAIN), y), dummies
    yield smf.ols("y ~ own_function(x) + z * g", TRAIN).fit(), columns


def test_a_fitted_model_gets_its_columns_by_name_and_keeps_the_levels_that_it_knows():
    new = NEW[["g", "z", "x"]].to_dict("list")
    for model, inputs in fitted_models():
        calibration = (
            CAL[CAL.g != "a"] if hasattr(xgboost.Booster, "get_categories") else category(CAL)
        )
        found = calibration.conformal.split("y ~ g + z + x", model=model, prefit=True, new_data=new)
        assert_close(found["pred"], model.predict(inputs(NEW)), 1e-6)
        assert "lacked" not in repr(found)


def test_a_level_that_a_fitted_model_would_refuse_gets_the_average():
    train, new = TRAIN[TRAIN.g != "b"], {"g": [*"acb"], "x": 1.0}
    models = [
        smf.ols("y ~ x * C(g)", train).fit(),
        encoding(["g"], ["x"]).fit(train[["g", "x"]], train.y),
    ]
    if hasattr(xgboost.Booster, "get_categories"):
        models.append(xgb(enable_categorical=True).fit(category(train)[["g", "x"]], train.y))
    for model in models:
        with pytest.warns(pc.ConformalWarning, match="g = 'b'.*average level"):
            found = CAL.conformal.split("y ~ g + x", model=model, prefit=True, new_data=new)["pred"]
        assert_close(found[:2], model.predict(category(pd.DataFrame(new)[:2])), 1e-6)
        assert_close(found[2], found[:2].mean(), 1e-6)


records_levels = pytest.mark.skipif(
    not hasattr(xgboost.Booster, "get_categories"), reason="this XGBoost records no levels"
)


@records_levels
@pytest.mark.parametrize("booster", ["gbtree", "dart"])
@pytest.mark.parametrize(
    "levels",
    [["Zürich", "Bern", "Genève", "Sion"], ["東京都", "大阪府", "北海道"], ["b", "d", "e"]],
    ids=["accents", "Chinese", "ASCII"],
)
def test_a_fitted_xgboost_reads_each_level_as_it_did_in_training(levels, booster):
    def with_levels(frame):
        codes = np.arange(len(frame)) % len(levels)
        return frame.assign(h=pd.Categorical.from_codes(codes, levels), y=frame.y + 9 * codes)

    train = category(with_levels(TRAIN)).assign(h=with_levels(TRAIN).h)
    model = xgb(enable_categorical=True, booster=booster).fit(train[["h", "g"]], train.y)
    by_code = model.predict(np.column_stack([range(len(levels)), np.ones(len(levels))]))
    fit = with_levels(CAL).conformal.fit("y ~ h + g", method=pc.Split(prefit=True), model=model)
    with pytest.warns(pc.ConformalWarning, match="h = 'c'.*average level"):
        found = fit.predict({"h": [*levels[:0:-1], "c"], "g": "b"})["pred"]
    assert_close(found, [*by_code[:0:-1], by_code.mean()], 1e-6)


@records_levels
@pytest.mark.parametrize(
    "levels, dtype, message",
    [
        ("aé", object, "not ASCII.*'g'.*category dtype"),
        ("aé", pd.CategoricalDtype([*"éa"]), "not ASCII.*'g'.*category dtype"),
        pytest.param(
            "北南大京東西上下中山川海",
            "category",
            "'g' alike.*Fit it again",
            marks=pytest.mark.skipif(
                [*map(int, xgboost.__version__.split(".")[:2])] >= [3, 4],
                reason="this XGBoost tells them apart",
            ),
        ),
    ],
)
def test_levels_that_a_fitted_xgboost_could_misread_are_refused(levels, dtype, message):
    train, cal = (frame.assign(g=np.resize([*levels], len(frame))) for frame in (TRAIN, CAL))
    model = xgb(enable_categorical=True).fit(category(train)[["g", "x"]], train.y)
    with pytest.raises(pc.ConformalError, match=message):
        cal.astype({"g": dtype}).conformal.split("y ~ g + x", model=model, prefit=True)


def test_a_fitted_xgboost_that_was_given_codes_keeps_them():
    model = xgb(feature_types=["c", "q"], enable_categorical=True).fit(TRAIN[["s", "x"]], TRAIN.y)
    new = NEW.assign(s=[2, 5, 2, 5, 4, 4])
    found = CAL.conformal.split("y ~ s + x", model=model, prefit=True, new_data=new)
    assert_close(found["pred"], model.predict(new[["s", "x"]]), 1e-6)


@records_levels
@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32", "int64"])
def test_a_fitted_xgboost_gets_integer_levels_in_their_own_type(dtype):
    X = TRAIN[["s", "x"]].astype({"s": dtype}).astype({"s": "category"})
    model = xgb(enable_categorical=True).fit(X, TRAIN.y)
    new = X[:6].to_dict("list")
    found = CAL.conformal.split("y ~ s + x", model=model, prefit=True, new_data=new)
    assert_close(found["pred"], model.predict(X[:6]), 1e-6)


@pytest.mark.parametrize("fit, formula", [(smf.ols, "y ~ x"), (smf.logit, "b ~ x")])
def test_a_result_is_not_calibrated_on_rows_that_it_was_fitted_to(fit, formula):
    train, other = (frame.assign(b=(frame.y > 3) * 1) for frame in (TRAIN, CAL))
    model = fit(formula, train).fit(disp=0)
    for frame in train[::-1], train[20:], pd.concat([other, train]):
        with pytest.raises(pc.ConformalError, match=f"{min(len(frame), 60)} of these very rows"):
            frame.conformal.split(formula, model=model, prefit=True)
    same_index = other.reset_index(drop=True).conformal.split(formula, model=model, prefit=True)
    assert same_index.summary()["guarantee"].item() == 0.9


def test_an_empty_pipeline_is_refused():
    with pytest.raises(pc.ConformalError, match="no fit and predict"):
        pred("y ~ x", Pipeline([]))


def test_fitted_models_with_odd_names_or_none():
    X, spaced = TRAIN[["x", "z"]], {"x": "floor area"}
    model = lgbm().fit(X.rename(columns=spaced), TRAIN.y)
    cal, new = CAL.rename(columns=spaced), NEW.rename(columns=spaced)
    found = cal.conformal.split("y ~ z + `floor area`", model=model, prefit=True, new_data=new)
    assert_close(found["pred"], model.predict(new[["floor area", "z"]]))

    model = sm.NegativeBinomial(TRAIN.k.to_numpy(), sm.add_constant(X.to_numpy())).fit(disp=0)
    found = CAL.conformal.split("k ~ x + z", model=model, prefit=True, new_data=NEW)
    assert_close(found["pred"], model.predict(sm.add_constant(NEW[["x", "z"]].to_numpy())))
    assert_close(found.fit.coefficients()["estimate"], model.params[:3])

    numbered = {"x": 0, "z": 1}
    model = sm.OLS(TRAIN.y, sm.add_constant(X.rename(columns=numbered))).fit()
    cal, new = CAL.rename(columns=numbered), NEW.rename(columns=numbered)
    found = cal.conformal.split("y ~ `1` + `0`", model=model, prefit=True, new_data=new)
    assert_close(found["pred"], model.predict(sm.add_constant(new[[0, 1]])))


def test_a_fitted_models_response_must_be_the_formulas():
    train, cal = (frame.assign(k=frame.k + 100) for frame in (TRAIN, CAL))
    logged = smf.ols("np.log(k) ~ x", train).fit()
    for model in (
        logged,
        smf.ols("y ~ x", train).fit(),
        sm.OLS(np.log(train.k), sm.add_constant(train.x)).fit(),
    ):
        with pytest.raises(pc.ConformalError, match="was fitted to .*response is k"):
            cal.conformal.split("k ~ x", model=model, prefit=True)
    stored = smf.ols("logk ~ x", train.assign(logk=np.log(train.k))).fit()
    for model in logged, stored:
        found = cal.conformal.split("log(k) ~ x", model=model, prefit=True, new_data=NEW)
        assert_close(found["pred"], np.exp(logged.predict(NEW)))


@pytest.mark.parametrize(
    "make, formula",
    [
        (lambda: smf.ols("y ~ x + z", TRAIN).fit(), "y ~ x"),
        (lambda: lgbm().fit(TRAIN[["x", "z"]], TRAIN.y).booster_, "y ~ x + t"),
        (cat, "y ~ x"),
    ],
)
def test_a_fitted_model_that_cannot_be_used_points_to_calibrate(make, formula):
    with pytest.raises(pc.ConformalError, match=r"conformal\.calibrate"):
        CAL.conformal.split(formula, model=make(), prefit=True)


def test_catboosts_base_class_predicts_counts_and_not_their_logarithm():
    settings = cat(loss_function="Poisson").get_params()
    base, whole = (
        m.fit(TRAIN[["x"]], TRAIN.k) for m in (CatBoost(settings), cat(loss_function="Poisson"))
    )
    found = CAL.conformal.split("k ~ x", model=base, prefit=True, new_data=NEW)
    assert_close(found["pred"], whole.predict(NEW[["x"]]))


@pytest.mark.parametrize(
    "model, message",
    [
        (Pipeline([Ridge()]), "make_pipeline"),
        (searched(Ridge(), solver="svd"), "wrong setting"),
        (CatBoost(), "Use CatBoostRegressor"),
        (StackingRegressor([("a", Ridge())], cv="prefit"), "keeps what it has learned"),
    ],
)
def test_a_model_that_cannot_be_refitted_says_why(model, message):
    with pytest.raises(pc.ConformalError, match=message):
        pred("y ~ x", model)


def test_a_catboost_fit_is_saved(tmp_path):
    fit = TRAIN.conformal.fit("y ~ x + g", model=cat(cat_features=["g"]), method="split")
    fit.save(tmp_path / "fit")
    assert_close(pc.load(tmp_path / "fit").predict(NEW)[ENDS], fit.predict(NEW)[ENDS])


def test_a_booster_cannot_be_refitted():
    with pytest.raises(pc.ConformalError, match="Booster has no fit.*prefit=True"):
        pred("y ~ x", lgbm().fit(TRAIN[["x"]], TRAIN.y).booster_)


@pytest.mark.parametrize("as_category", [[], ["g"], ["g", "s"]])
def test_a_fitted_lightgbm_takes_integer_levels_beside_categories(as_category):
    def inputs(frame):
        frame = frame[["s", "x", "g"]].assign(s=frame.s * 3 + 2, g=frame.g.map(ord))
        return frame.astype(dict.fromkeys(as_category, "category"))

    model = lgbm().fit(inputs(TRAIN), TRAIN.y, categorical_feature=["s", "g"])
    found = inputs(CAL).assign(y=CAL.y).conformal.split("y ~ .", model=model, prefit=True)
    assert_close(found["pred"], model.predict(inputs(CAL)))


@pytest.mark.parametrize(
    "kind, offset", [(sm.OLS, False), (sm.GLM, True), (sm.NegativeBinomial, False)]
)
def test_a_result_without_its_data_gives_its_own_predictions(kind, offset):
    train, calibration = (frame.assign(y=frame.y.abs().round() ** 2) for frame in (TRAIN, CAL))
    result = kind(
        train.y, sm.add_constant(train[["x", "z"]]), **{"offset": train.t} if offset else {}
    )
    result = result.fit(disp=0)
    inputs = sm.add_constant(calibration[["x", "z"]])
    expected = result.predict(inputs, **{"offset": calibration.t} if offset else {})
    named = result.params[:3].to_dict()  # statsmodels keeps the names once they have been used
    result.remove_data()
    formula = "y ~ z + x + offset(t)" if offset else "y ~ z + x"
    found = calibration.conformal.split(formula, model=result, prefit=True)
    assert_close(found["pred"], expected)
    assert found.fit.coefficients()["estimate"].to_dict() == named
