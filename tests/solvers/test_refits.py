"""Each solver gives what real refits of scikit-learn's estimator give."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.linear_model import ElasticNet, Lasso, LinearRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from tests.common import ENDS, assert_close, assert_is_the_set
from tests.solvers.common import (
    CONVERGED,
    FAMILIES,
    MODELS,
    SCORES,
    EveryTieBreak,
    Refitted,
    allow_any_set,
    draw,
    messy,
    refit_jackknife_plus,
    refit_p_value,
    scaled,
    tied,
)

pytestmark = allow_any_set

seeds = st.integers(0, 10**6)
shapes = st.sampled_from(["plain", "wide", "copies", "far"])


def arrays(frame):
    return frame.drop(columns="y").to_numpy(), frame["y"].to_numpy()


def assert_is_full_conformal(frame, model, options, alpha, own=False, reference=None):
    """The last row's set and p-value, as a new row or as one of the frame's own."""
    X, y = arrays(frame)
    reference = model if reference is None else reference
    train, new = (frame, None) if own else (frame.iloc[:-1], frame.iloc[-1:])
    fit = train.conformal.fit("y ~ .", method="full", model=model, alpha=alpha, **options)

    def p_value(value):
        return refit_p_value(reference, X, np.append(y[:-1], value), **options)

    pieces = fit.sets(new).loc[[len(y) - 1], ENDS].dropna()
    around = [y.mean() + 0.01, y.min() - 30, y.max() + 30]
    assert_is_the_set(pieces, lambda value: p_value(value) > alpha, around, step=1e-5)
    assert_close(fit.p_values(new).iloc[-1], p_value(y[-1]))
    return pieces


@pytest.mark.parametrize("name", MODELS)
@settings(max_examples=5)
@given(seeds, shapes, st.sampled_from(SCORES), st.booleans(), st.booleans())
@pytest.mark.one_case_in(3)
def test_full_conformal_is_the_set_that_refits_accept(name, seed, shape, options, scales, own):
    model = scaled(MODELS[name]) if scales else MODELS[name]
    assert_is_full_conformal(draw(shape, 13, seed), model, options, 0.33, own)


@pytest.mark.parametrize("name", [*MODELS, "weighted neighbours"])
@settings(max_examples=3)
@given(seeds, shapes, st.booleans())
@pytest.mark.one_case_in(3)
def test_jackknife_plus_is_that_of_refits(name, seed, shape, scales):
    model = MODELS.get(name, KNeighborsRegressor(3, weights="distance", p=3))
    model, frame = scaled(model) if scales else model, draw(shape, 11, seed)
    (X, y), options = arrays(frame), {"model": model, "alpha": 0.3}
    result = frame[:9].conformal.jackknife_plus("y ~ .", new_data=frame[9:], **options)
    assert_close(result[ENDS], refit_jackknife_plus(model, X[:9], y[:9], X[9:], 0.3), 1e-7)
    assert_close(result["pred"], clone(model).fit(X[:9], y[:9]).predict(X[9:]), 1e-12)


@pytest.mark.parametrize(
    "model",
    [
        *(MODELS[name] for name in FAMILIES),
        scaled(MODELS["elastic net"]),
        scaled(MODELS["ridge"]),
        scaled(MODELS["neighbours"]),
        KNeighborsRegressor(3, weights="distance"),
    ],
)
def test_an_own_row_gets_jackknife_plus_on_the_other_rows(model):
    frame = draw("copies", 12, 1)
    X, y = arrays(frame)
    result = frame.conformal.jackknife_plus("y ~ .", model=model, alpha=0.3)
    others = (np.delete(X, 4, axis=0), np.delete(y, 4))
    assert_close(result.loc[[4], ENDS], refit_jackknife_plus(model, *others, X[[4]], 0.3), 1e-7)
    assert_close(result.loc[[4], "pred"], clone(model).fit(*others).predict(X[[4]]), 1e-7)


@settings(max_examples=12)
@given(seeds, st.integers(1, 4), st.sampled_from(SCORES), st.booleans(), st.booleans())
def test_tied_neighbours_share_their_places(seed, k, options, scales, own):
    frame, wrap = tied(12, seed), scaled if scales else clone
    model, reference = wrap(KNeighborsRegressor(k)), wrap(EveryTieBreak(k))
    assert_is_full_conformal(frame, model, options, 0.35, own, reference)
    (X, y), (train, new) = arrays(frame), (frame, None) if own else (frame[:-1], frame[-1:])
    result = train.conformal.jackknife_plus("y ~ .", model=model, alpha=0.3, new_data=new)
    assert_close(result[ENDS][-1:], refit_jackknife_plus(reference, X[:-1], y[:-1], X[-1:], 0.3))


@settings(max_examples=10)
@given(seeds, st.sampled_from(SCORES), st.booleans())
def test_the_lasso_on_tied_rows_and_columns(seed, options, own):
    frame = tied(12, seed).assign(twin=lambda f: f["x0"], lone=np.eye(12)[3], new=np.eye(12)[-1])
    assert_is_full_conformal(frame, Lasso(0.01, **CONVERGED), options, 0.35, own)


def test_a_lasso_set_can_have_a_far_piece():
    """Found only by following the path on, after the central piece has ended."""
    sets = [
        assert_is_full_conformal(draw("wide", 10, seed), MODELS["lasso"], {}, 0.25)
        for seed in range(8)
    ]
    assert max(map(len, sets)) > 1


@pytest.mark.parametrize("l1_ratio", [1, 0.5])
def test_long_paths_and_many_changes_of_the_active_set(l1_ratio):
    """Hundreds of rank-one updates on each path, and held-out fits far from the full fit."""
    frame, model = draw("wide", 41, 0), ElasticNet(0.08, l1_ratio=l1_ratio, **CONVERGED)
    assert_is_full_conformal(frame, model, {"side": "upper"}, 0.03)
    (X, y), options = arrays(frame), {"model": model, "alpha": 0.2, "new_data": frame[38:]}
    result = frame[:38].conformal.jackknife_plus("y ~ .", **options)
    assert_close(result[ENDS], refit_jackknife_plus(model, X[:38], y[:38], X[38:], 0.2), 1e-7)


@pytest.mark.parametrize("model", [Lasso(), ElasticNet()])
def test_a_penalty_lost_in_rounding_does_not_let_a_row_fit_itself(model):
    """In millions, any fit through the rows meets the optimality conditions to 13 digits."""
    frame = draw("wide", 11, 0) * 1e7
    (X, y), options = arrays(frame), {"model": model, "alpha": 0.3, "new_data": frame[9:]}
    result = frame[:9].conformal.jackknife_plus("y ~ .", **options)
    assert_close(result[ENDS], refit_jackknife_plus(model, X[:9], y[:9], X[9:], 0.3), 1e-7)


def test_nor_does_it_in_a_column_that_one_row_has_alone():
    frame = draw("plain", 16, 0).assign(a=np.eye(16)[0], b=np.eye(16)[1], c=np.eye(16)[2]) * 1e8
    X, y = arrays(frame)
    options = {"model": Lasso(**CONVERGED), "alpha": 0.2, "new_data": frame[14:]}
    result = frame[:14].conformal.jackknife_plus("y ~ .", **options)
    assert_close(
        result[ENDS], refit_jackknife_plus(LinearRegression(), X[:14], y[:14], X[14:], 0.2)
    )


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x0 + x1 + scale(x2) + g",
        "y ~ ns(x2, df=3) + x0 + offset(x2)",
        "y ~ scale(x0) + scale(x2):g",
    ],
)
@pytest.mark.one_case_in(2)
def test_held_out_fits_learn_their_own_terms(name, formula):
    frame = messy(16, 2)
    train, new = frame[:13], frame[13:].assign(x2=[0.5, np.nan, -1], g=["c", "a", "unseen"])
    options = {"new_data": new, "alpha": 0.3, "missing": "impute"}
    solved, refitted = (
        train.conformal.jackknife_plus(formula, model=model, **options)
        for model in (MODELS[name], make_pipeline(FunctionTransformer(), MODELS[name]))
    )
    assert refitted.summary()["n_fits"].item() > len(train)  # the extra step hides the solver
    assert_close(solved[["pred", *ENDS]], refitted[["pred", *ENDS]], 1e-7)


@pytest.mark.parametrize("name", FAMILIES)
def test_scale_in_the_formula_learns_from_the_new_row_too(name):
    frame = draw("far", 14, 3)
    X, y = arrays(frame)
    X = np.column_stack([(X[:, :2] - X[:, :2].mean(0)) / X[:, :2].std(0, ddof=1), X[:, 2]])
    fit = frame[:-1].conformal.fit(
        "y ~ scale(x0) + scale(x1) + x2", method="full", model=MODELS[name], alpha=0.3
    )

    def accepts(value):
        return refit_p_value(MODELS[name], X, np.append(y[:-1], value)) > 0.3

    assert_is_the_set(fit.sets(frame[-1:])[ENDS], accepts, [0.0])


@pytest.mark.parametrize("name", ["lasso", "kernel ridge", "two neighbours"])
def test_groups_shift_and_offsets_use_the_same_residuals(name):
    frame, rng = draw("far", 25, 4), np.random.default_rng(0)
    (X, y), ratio, offset = arrays(frame), rng.uniform(0.5, 2, 25), rng.normal(size=25)
    frame = frame.assign(y=y + offset, o=offset, ratio=ratio, g=np.arange(25) % 2)
    options = {"method": "full", "model": MODELS[name], "alpha": 0.3, "by": "g", "shift": "ratio"}
    fit = frame[:-1].conformal.fit("y ~ x0 + x1 + x2 + offset(o)", **options)
    mass = ratio * (frame["g"] == 0).to_numpy()

    def accepts(value):
        return (
            refit_p_value(MODELS[name], X, np.append(y[:-1], value - offset[-1]), ratio=mass) > 0.3
        )

    assert_is_the_set(fit.sets(frame[-1:])[ENDS], accepts, [0.0])


@pytest.mark.parametrize("name", ["lasso", "neighbours"])
@pytest.mark.parametrize("method", ["full", "jackknife_plus"])
def test_many_rows_at_once_get_what_each_gets_alone(name, method):
    frame = draw("plain", 700, 5)
    frame.loc[[3, 650], "x1"] = 40, -60  # rows that change the scaling a great deal
    fit = frame[:300].conformal.fit("y ~ .", method=method, model=scaled(MODELS[name]))
    alone = pd.concat([fit.predict(frame.loc[[i]]) for i in (300, 650, 699)])
    assert_close(fit.predict(frame[300:]).loc[alone.index, ENDS], alone[ENDS])
    if method == "full":
        frame = frame.loc[[*range(300), 650]].reset_index(drop=True)
        assert_is_full_conformal(frame, scaled(MODELS[name]), {}, 0.1)


@pytest.mark.parametrize("method", ["jackknife_plus", "auto"])
def test_clusters_are_still_held_out_whole(method):
    frame = draw("plain", 20, 6).assign(c=np.arange(20) // 3)
    options = {"cluster": "c", "alpha": 0.3}
    fit = frame[:18].conformal.fit("y ~ x0 + x1", method=method, model=MODELS["lasso"], **options)
    refitted = frame[:18].conformal.fit(
        "y ~ x0 + x1", method=fit.method, model=Refitted(MODELS["lasso"]), **options
    )
    assert_close(fit.predict(frame[18:])[ENDS], refitted.predict(frame[18:])[ENDS])
