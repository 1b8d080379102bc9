"""`fit.estimator`, `fit.coefficients()` and `calibrate`."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from sklearn.cross_decomposition import PLSRegression
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Lasso, LinearRegression, Ridge, SGDRegressor
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBRegressor

import pdconformal as pc
from tests.common import COLUMNS, ENDS, FORMULA, assert_close, sample

TRAIN, TEST = sample(40), sample(5, 1, 100)
METHODS = [pc.Split(), pc.Split(np.arange(40) < 15), pc.Full(4), pc.CVPlus(3), pc.JackknifePlus()]


@pytest.mark.parametrize("method", METHODS, ids=lambda method: method.name)
@pytest.mark.parametrize(
    "model", [None, sm.RLM, Ridge(3), Lasso(0.1, tol=1e-12), SGDRegressor(max_iter=5, tol=None)]
)
@pytest.mark.one_case_in(3)
def test_the_estimator_and_its_coefficients_give_pred(model, method):
    fit = TRAIN.conformal.fit(FORMULA, method=method, model=model)
    pred, X = fit.predict(TEST)["pred"], TEST[COLUMNS]
    assert_close(sm.add_constant(X) @ fit.coefficients()["estimate"].to_numpy(), pred, 1e-7)
    assert list(fit.coefficients().index) == ["Intercept", *COLUMNS]
    if model in (None, sm.RLM):
        X = sm.add_constant(X)
        assert_close(fit.coefficients()["std_error"], fit.estimator.bse)
    else:
        assert type(fit.estimator) is type(model) and not hasattr(model, "coef_")
        assert list(fit.estimator.feature_names_in_) == COLUMNS
    assert_close(fit.estimator.predict(X), pred, 1e-7)


def test_under_jab_it_is_the_forest_itself_or_a_fit_to_all_rows():
    fit = TRAIN.conformal.fit(FORMULA, method="jab", model=RandomForestRegressor(40))
    assert_close(fit.estimator.predict(TEST[COLUMNS]), fit.predict(TEST)["pred"])
    with pytest.raises(pc.ConformalError, match="no coefficients.*fit.estimator"):
        fit.coefficients()
    assert "estimate" not in repr(fit)
    whole = TRAIN.conformal.fit(FORMULA, method=pc.JaB(20))
    assert_close(whole.estimator.params, smf.ols(FORMULA, TRAIN).fit().params)


@pytest.mark.parametrize("model", [None, sm.GLM])
@pytest.mark.parametrize("formula", ["y ~ g * x1 + I(x2 + 1e7)", "y ~ x1 + g - 1"])
def test_standard_errors_are_statsmodels_own(formula, model):
    found = TRAIN.conformal.fit(formula, model=model, sample_weight="w").coefficients()
    tame = smf.wls(formula.replace("1e7", "0"), TRAIN, weights=TRAIN.w).fit()
    found = found.rename(index=lambda name: name.replace("1e7", "0"))
    slopes = tame.params.index.drop("Intercept", errors="ignore")
    expected = pd.concat(
        [tame.params, tame.bse, tame.tvalues, tame.pvalues, tame.conf_int()], axis=1
    )
    assert_close(found.loc[slopes], expected.loc[slopes], 1e-6)


@pytest.mark.parametrize("model", [None, sm.GLM])
def test_collinear_columns_have_no_standard_error(model):
    found = TRAIN.conformal.fit("y ~ x1 + I(2 * x1 + 3) + x2", model=model).coefficients()
    assert found["std_error"].isna().tolist() == [True, True, True, False]
    assert_close(found.loc["x2", "std_error"], smf.ols(FORMULA, TRAIN).fit().bse["x2"])


def test_coefficients_inside_wrappers_and_fitted_models():
    search = GridSearchCV(make_pipeline(StandardScaler(), Ridge()), {"ridge__alpha": [1, 9]}, cv=2)
    fit = TRAIN.conformal.fit(FORMULA, method=pc.CVPlus(2), model=search)
    by_hand = search.fit(TRAIN[COLUMNS], TRAIN.y).best_estimator_[-1]
    assert_close(fit.coefficients().loc[COLUMNS, "estimate"], by_hand.coef_)
    other = sample(30, 2, 200)
    for model in smf.ols(FORMULA, other).fit(), LinearRegression().fit(other[COLUMNS], other.y):
        fit = TRAIN.conformal.split("y ~ x2 + x1", model=model, prefit=True).fit
        expected = smf.ols(FORMULA, other).fit().params
        pd.testing.assert_series_equal(fit.coefficients()["estimate"], expected, check_names=False)


def test_changing_the_estimator_does_not_change_the_fit():
    fit = TRAIN.conformal.fit(FORMULA, method="split", model=SGDRegressor(max_iter=5, tol=None))
    before = fit.predict(TEST)
    fit.estimator.fit(TEST[COLUMNS], TEST.y)
    assert fit.predict(TEST).equals(before)
    assert pickle.loads(pickle.dumps(fit)).predict(TEST).equals(before)


def test_a_linear_fit_shows_its_coefficients_as_text():
    fit = TRAIN.rename(columns={"x1": "<b>"}).conformal.fit("y ~ `<b>` + x2")
    slope = f"{smf.ols(FORMULA, TRAIN).fit().params['x1']:.4g}"
    assert slope in repr(fit) and slope in fit._repr_html_()
    assert "&lt;b&gt;</th>" in fit._repr_html_()


def predicted(frame):
    p = 3 + 2 * frame.x1 - frame.x2
    return frame.assign(p=p, s=np.exp(frame.x1 / 3), lo=p - 1 - frame.x1**2, hi=p + 2)


CAL, NEW = predicted(TRAIN), predicted(TEST)


def test_calibrate_takes_the_right_order_statistic():
    def calibrate(**columns):
        return CAL.conformal.calibrate("y", new_data=NEW, **columns)

    q = np.sort(np.abs(CAL.y - CAL.p))[36]  # 37 = ceil(0.9 * 41)
    assert_close(calibrate(pred="p")[["pred", *ENDS]], np.add.outer(NEW.p.to_numpy(), [0, -q, q]))
    q = np.sort(np.abs(CAL.y - CAL.p) / CAL.s)[36]
    assert_close(calibrate(pred="p", scale="s")["upper"], NEW.p + q * NEW.s)
    q = np.sort(np.maximum(CAL.lo - CAL.y, CAL.y - CAL.hi))[36]
    banded = calibrate(lower="lo", upper="hi")
    assert_close(banded[["pred", *ENDS]].T, [(NEW.lo + NEW.hi) / 2, NEW.lo - q, NEW.hi + q])
    assert banded.fit.score == "quantile" and banded.summary()["guarantee"].item() == 0.9
    assert "never saw these rows" in banded.summary()["note"].item()
    one_sided = calibrate(upper="hi", side="upper")
    assert_close(one_sided["upper"], NEW.hi + np.sort(CAL.y - CAL.hi)[36])


@pytest.mark.parametrize(
    "options",
    [
        {"by": "g", "alpha": [0.2, 0.3]},
        {"cluster": "c"},
        {"shift": "ratio", "new_data": NEW, "alpha": 0.2},
        {"delta": 0.3, "side": "lower", "clip": (-20, None)},
    ],
    ids=lambda options: [*options][0],
)
def test_calibrate_is_split_with_a_fitted_model(options):
    frame = CAL.assign(c=np.arange(40) // 2)
    model = LinearRegression().fit(NEW[COLUMNS], NEW.p)
    expected = frame.conformal.split(FORMULA, model=model, prefit=True, **options)
    found = frame.conformal.calibrate("y", pred="p", **options)
    assert_close(found[ENDS], expected[ENDS])
    assert found.summary()["note"].equals(expected.summary()["note"])


def test_calibrate_takes_any_names_and_odd_rows():
    names = {"y": "sale price", "p": "pred", "lo": "lower", "hi": "upper", "s": 0}
    frame, expected = (
        CAL.rename(columns=names),
        CAL.conformal.calibrate("y", lower="lo", upper="hi"),
    )
    found = frame.conformal.calibrate("sale price", pred="pred", lower="lower", upper="upper")
    assert_close(found[ENDS], expected[ENDS])
    assert "the predictions in 'pred', 'lower', 'upper'" in " ".join(repr(found).split())
    new = {"pred": [1, np.nan, 1], 0: [1, 1, 0]}
    with pytest.warns(pc.ConformalWarning, match="no interval"):
        found = frame.conformal.calibrate("sale price", pred="pred", scale=0, new_data=new)
    assert found["width"].notna().tolist() == [True, False, False]
    logged = CAL.assign(y=np.exp(CAL.y)).conformal.calibrate("log(y)", pred="p")
    assert_close(np.log(logged[ENDS]), CAL.conformal.calibrate("y", pred="p")[ENDS])


@pytest.mark.parametrize(
    "columns, message",
    [
        ({}, "needs the column of predictions"),
        ({"pred": "pp"}, "Did you mean 'p'"),
        ({"pred": CAL.p}, "takes the name of a column"),
        ({"pred": "g"}, "text"),
        ({"pred": "y"}, "the response itself"),
        ({"pred": "p", "scale": "x1"}, "must be positive"),
        ({"lower": "lo"}, 'side="lower"'),
        ({"lower": "hi", "upper": "lo"}, "Swap them"),
        ({"scale": "s", "lower": "lo", "upper": "hi"}, "two scores"),
    ],
)
def test_calibrate_refuses(columns, message):
    with pytest.raises(pc.ConformalError, match=message):
        CAL.conformal.calibrate("y", **columns)


@pytest.mark.parametrize("prefit", [False, True])
@pytest.mark.parametrize("objective", ["reg:squarederror", "count:poisson"])
@pytest.mark.filterwarnings("ignore:.*gblinear. is deprecated")  # by the newest XGBoost
def test_a_linear_boosters_intercept_includes_its_base_score(objective, prefit):
    link = np.log if objective == "count:poisson" else np.asarray
    train, other = (frame.assign(y=50 + 2 * frame.x1) for frame in (TRAIN, sample(30, 2, 200)))
    model = XGBRegressor(booster="gblinear", objective=objective, n_jobs=1)
    model.fit(other[COLUMNS], other.y)
    fit = train.conformal.fit(FORMULA, model=model, method=pc.Split(prefit=prefit))
    estimate = fit.coefficients()["estimate"].to_numpy()
    assert_close(estimate[0], link(50), 0.01)
    assert_close(sm.add_constant(TEST[COLUMNS]) @ estimate, link(fit.predict(TEST)["pred"]), 1e-5)


class Doubled(LinearRegression):
    def predict(self, X):
        return 2 * super().predict(X)


def test_coefficients_are_shown_only_if_they_give_the_predictions():
    fit = TRAIN.conformal.fit(FORMULA, model=PLSRegression(1), method="split")
    estimate = fit.coefficients()["estimate"].to_numpy()
    assert_close(sm.add_constant(TEST[COLUMNS]) @ estimate, fit.predict(TEST)["pred"])
    with pytest.raises(pc.ConformalError, match="no coefficients"):
        TRAIN.conformal.fit(FORMULA, model=Doubled(), method="split").coefficients()


@pytest.mark.parametrize(
    "model",
    [
        LinearRegression(),
        Ridge(0, solver="lsqr"),
        make_pipeline(StandardScaler(), LinearRegression()),
    ],
    ids=["least squares", "iterative ridge", "scaled"],
)
@pytest.mark.parametrize("second", ["x2", "1e7 * x1 + x2"], ids=["small", "nearly collinear"])
def test_the_estimator_is_least_squares_on_an_ill_conditioned_design(model, second):
    train, test = (f.assign(x1=5e7 + 1e7 * f.x1, x2=f.eval(second)) for f in (TRAIN, TEST))
    fit = train.conformal.fit(FORMULA, model=model, method="jackknife_plus")
    expected = smf.ols(FORMULA, TRAIN).fit().predict(TEST)  # the columns have the same span
    assert_close(fit.predict(test)["pred"], expected, 1e-6)
    assert_close(fit.estimator.predict(test[COLUMNS]), expected, 1e-6)


def clustered(n=90):
    frame = sample(n).assign(c=np.arange(n) // 3 % 20)
    y = frame.y + 3 * np.sin(frame.c)
    return frame.assign(y=y, k=y.abs().round(), b=(y > 3) * 1, m=np.digitize(y, [1, 4]))


@pytest.mark.parametrize(
    "model, response, weighted",
    [
        (None, "y", False),
        (None, "y", True),
        (LinearRegression(), "y", False),
        (pc.Statsmodels(sm.GLM, family=sm.families.Poisson()), "k", False),
        (sm.NegativeBinomial, "k", False),
        (sm.Logit, "b", False),
        (sm.MNLogit, "m", False),
    ],
    ids=repr,
)
def test_standard_errors_allow_for_clusters(model, response, weighted, tmp_path):
    frame, formula = clustered(), f"{response} ~ x1 + x2"
    weights = {"sample_weight": "w"} if weighted else {}
    fit = frame.conformal.fit(formula, model=model, cluster="c", method=pc.CVPlus(2), **weights)
    if response == "y":
        by_hand = smf.wls(formula, frame, weights=frame.w if weighted else 1)
    elif isinstance(model, type):
        by_hand = model.from_formula(formula, frame)
    else:
        by_hand = smf.glm(formula, frame, family=sm.families.Poisson())
    expected = by_hand.fit(cov_type="cluster", cov_kwds={"groups": frame.c.to_numpy()}, disp=0).bse
    fit.save(tmp_path / "fit.conformal")
    for table in fit.coefficients(), pc.load(tmp_path / "fit.conformal").coefficients():
        assert_close(table["std_error"], np.ravel(expected, order="F")[: len(table)], 1e-5)
        assert "cluster-robust" in repr(table)
    if model is None:
        assert_close(fit.estimator.bse, expected)
        assert "cluster-robust" in repr(fit) and "cluster-robust" in fit._repr_html_()


@pytest.mark.filterwarnings("ignore:.*not fully supported with var_weights")
def test_clustered_errors_of_a_weighted_glm_and_of_a_splits_training_part():
    frame = clustered()
    held, options = frame.c >= 10, {"cluster": "c", "sample_weight": "w", "alpha": 0.2}
    train = frame[~held]
    by_hand = smf.wls(FORMULA, train, weights=train.w)
    expected = by_hand.fit(cov_type="cluster", cov_kwds={"groups": train.c}).bse
    for model in None, sm.GLM:
        fit = frame.conformal.fit(FORMULA, model=model, method=pc.Split(held), **options)
        assert_close(fit.coefficients()["std_error"], expected)


def test_standard_errors_that_would_ignore_clusters_are_left_out():
    def table(model):
        frame = clustered()
        return frame.conformal.fit(
            FORMULA, model=model, cluster="c", method=pc.CVPlus(2)
        ).coefficients()

    assert list(table(sm.RLM)) == list(table(sm.QuantReg)) == ["estimate"]
    assert_close(table(sm.GEE)["std_error"], smf.gee(FORMULA, "c", clustered()).fit().bse)
    assert "std_error" in table(sm.MixedLM)
