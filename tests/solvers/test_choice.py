"""Which estimators get a solver, and what `method="auto"` makes of one."""

import pickle

import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ExpSineSquared
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import ElasticNet, Lasso, LassoCV, LinearRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

import pdconformal as pc
from tests.common import ENDS, assert_close
from tests.solvers.common import FAMILIES, MODELS, Refitted, allow_any_set, draw, messy, scaled

pytestmark = allow_any_set

FRAME = draw("plain", 13, 0)
TRAIN, NEW = FRAME[:10], FRAME[10:]


class Doubled(Lasso):
    def predict(self, X):
        return 2 * super().predict(X)


def summary(method, model, formula="y ~ .", train=TRAIN, **options):
    call = getattr(train.conformal, method)
    return call(formula, model=model, new_data=NEW, alpha=0.3, **options).summary().iloc[0]


@pytest.mark.parametrize("name", MODELS)
def test_one_fit_gives_the_whole_guarantee(name):
    full, jackknife = summary("full", MODELS[name]), summary("jackknife_plus", MODELS[name])
    assert (full["n_fits"], jackknife["n_fits"]) == (1, 1)
    assert full["guarantee"] == pytest.approx(0.7)


@pytest.mark.parametrize("method", ["full", "jackknife_plus"])
@pytest.mark.parametrize("name", ["elastic net", "ridge", "neighbours"])
def test_scaling_needs_no_refits(name, method):
    assert summary(method, scaled(MODELS[name]))["n_fits"] == 1
    assert summary(method, MODELS[name], "y ~ scale(x0) + scale(log(abs(x1))) + x2")["n_fits"] == 1


@pytest.mark.parametrize("method", ["full", "jackknife_plus"])
def test_ridge_needs_no_refits_for_scale_in_the_formula(method):
    call, options = getattr(TRAIN.conformal, method), {"new_data": NEW, "alpha": 0.3}
    result = call("y ~ scale(x0) + x1", model=Ridge(3), **options)
    assert result.summary()["n_fits"].item() == 1
    # In I(), the solver does not recognise it, and each row has a factorisation of its own.
    assert_close(result[ENDS], call("y ~ I(1 * scale(x0)) + x1", model=Ridge(3), **options)[ENDS])


@pytest.mark.parametrize("method", ["full", "jackknife_plus", "cv_plus"])
def test_scaled_least_squares_is_least_squares(method):
    frame = messy(27, 0)
    call, options = getattr(frame[:24].conformal, method), {"new_data": frame[24:], "alpha": 0.3}
    result = call("y ~ x2 + g", model=scaled(LinearRegression()), **options)
    reference = None if method == "full" else Refitted(scaled(LinearRegression()))
    assert_close(result[ENDS], call("y ~ x2 + g", model=reference, **options)[ENDS])
    assert method == "cv_plus" or result.summary()["n_fits"].item() < 5


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(Ridge()),
        scaled(Ridge(solver="lsqr")),
        scaled(LinearRegression()),  # with too few rows for its columns
        Doubled(0.1),
        Lasso(0.1, max_iter=2),
        Lasso(0.1, tol=0.1),
        LassoCV(alphas=[0.1], cv=2),
        make_pipeline(MinMaxScaler(), Lasso(0.1)),
        KernelRidge(kernel="sigmoid"),
        KernelRidge(0.0, kernel="rbf"),
        scaled(KernelRidge(kernel="rbf")),
        GaussianProcessRegressor(RBF(), alpha=0.1),
        GaussianProcessRegressor(RBF(1e3), optimizer=None),
        GaussianProcessRegressor(ExpSineSquared(), alpha=10.0, optimizer=None),
        KNeighborsRegressor(metric="cosine"),
        KNeighborsRegressor(weights=lambda distances: np.exp(-distances)),
    ],
)
def test_other_types_and_settings_are_refitted(model):
    assert summary("jackknife_plus", model)["n_fits"] == len(TRAIN) + 1


def test_a_row_that_dwarfs_a_column_is_really_left_out():
    train = TRAIN.assign(x0=np.where(TRAIN.index == 2, 1e10, TRAIN["x0"]))
    for name in ("lasso", "neighbours"):
        solved, refitted = (
            train.conformal.jackknife_plus("y ~ .", model=model, new_data=NEW, alpha=0.1)
            for model in (scaled(MODELS[name]), Refitted(scaled(MODELS[name])))
        )
        assert_close(solved[ENDS], refitted[ENDS], 1e-6)


def test_neighbours_refuse_or_refit_where_distances_would_overflow():
    tiny, model = TRAIN.assign(x0=TRAIN["x0"] * 1e-45), scaled(KNeighborsRegressor(p=8))
    assert summary("jackknife_plus", model, train=tiny)["n_fits"] == len(TRAIN) + 1
    with pytest.raises(pc.ConformalError, match="too far to have neighbours"):
        TRAIN.conformal.jackknife_plus("y ~ .", model=model, new_data=NEW * 1e200)


def test_weights_are_left_to_the_estimator():
    train = TRAIN.assign(w=np.arange(1, 11))
    found = summary("jackknife_plus", Lasso(0.1), "y ~ x0", train, sample_weight="w")
    assert found["n_fits"] == len(train) + 1


@pytest.mark.parametrize("model", [Lasso(-1), ElasticNet("a"), KNeighborsRegressor(0)])
@pytest.mark.parametrize("method", ["full", "jackknife_plus"])
def test_bad_settings_are_refused_in_scikit_learns_words(model, method):
    with pytest.raises(pc.ConformalError, match="parameter of"):
        summary(method, model)


@pytest.mark.parametrize(
    ("model", "shape", "n", "method"),
    [
        (scaled(Lasso(0.1)), "plain", 40, "full"),
        (Lasso(0.1), "wide", 40, "jackknife_plus"),
        (Lasso(0.1), "plain", 3000, "split"),
        (KernelRidge(kernel="rbf"), "plain", 40, "full"),
        (scaled(KernelRidge(kernel="rbf")), "plain", 40, "cv_plus"),
        (KNeighborsRegressor(), "plain", 40, "full"),
        (KNeighborsRegressor(2), "plain", 40, "jackknife_plus"),
        (KNeighborsRegressor(weights="distance"), "plain", 40, "jackknife_plus"),
    ],
)
def test_auto_uses_a_solver_within_its_sizes(model, shape, n, method):
    assert (
        draw(shape, n, 0).conformal.fit("y ~ .", model=model, score="absolute").method.name
        == method
    )


@pytest.mark.parametrize("method", ["full", "jackknife_plus"])
@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.one_case_in(3)
def test_a_fit_can_be_pickled_and_explained(name, method):
    fit = TRAIN.conformal.fit("y ~ .", method=method, model=MODELS[name], alpha=0.3)
    result = fit.predict(NEW)
    assert_close(pickle.loads(pickle.dumps(fit)).predict(NEW)[ENDS], result[ENDS], 0)
    assert "<table" in result.explain(NEW.index[0])._repr_html_()


def test_unbounded_sets_are_explained():
    with pytest.warns(pc.ConformalWarning, match="follow a new row.*more neighbours"):
        result = FRAME.conformal.full("y ~ .", model=KNeighborsRegressor(1), alpha=0.3)
    assert np.isinf(result["width"]).all()
