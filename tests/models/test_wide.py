"""Least squares and ridge with far more columns than rows."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.pipeline import make_pipeline

import pdconformal as pc
from pdconformal.models.least_squares import factorisation
from tests.common import ENDS, FIVE, assert_close

pytestmark = pytest.mark.filterwarnings("ignore::pdconformal.ConformalWarning")


def frames(n, p, rank=None):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n + 4, p))
    if rank:
        X[:-1] = X[:-1, :rank] @ rng.normal(size=(rank, p))
    frame = pd.DataFrame(X).add_prefix("x").assign(y=X[:, 0] + rng.normal(size=n + 4))
    return frame[:n], frame[n:]


def answers(train, new, formula="y ~ .", **options):
    fit = train.conformal.fit(formula, alpha=0.3, **options)
    return pd.concat([fit.predict(rows)[["pred", *ENDS]] for rows in (new, None)]), fit


@pytest.mark.parametrize("method", ["split", "cv_plus", "jackknife_plus"])
@pytest.mark.parametrize("model", [LinearRegression(), Ridge(3), Ridge(1e-4)], ids=repr)
def test_new_rows_get_what_scikit_learns_refits_give(model, method):
    train, new = frames(12, 60)
    found, expected = (
        train.conformal.fit("y ~ .", model=given, method=method, alpha=0.3).predict(new)
        for given in (model, make_pipeline(model))
    )
    assert_close(found[["pred", *ENDS]], expected[["pred", *ENDS]], 1e-6)


@pytest.mark.parametrize("method", ["full", "jackknife_plus"])
@pytest.mark.parametrize("model", [None, Ridge(2), Ridge(1e-3)], ids=repr)
@pytest.mark.parametrize("formula, rank", [("y ~ . - w", 4), ("y ~ . - w + g:x3", None)])
def test_rotating_the_columns_changes_no_answer(formula, rank, model, method, monkeypatch):
    train, new = frames(16, 50, rank)
    train = train.assign(g=list("abcabcabcabcabde"), w=np.linspace(0.5, 2, 16))
    new, options = new.assign(g=list("adfe"), w=1.0), {"model": model, "method": method}
    found, fit = answers(train, new, formula, sample_weight="w", **options)
    coefficients = fit.coefficients()
    monkeypatch.setattr(factorisation, "is_wide", lambda n, layout: False)
    expected, fit = answers(train, new, formula, sample_weight="w", **options)
    assert_close(found, expected, 1e-6)
    assert_close(coefficients, fit.coefficients(), 1e-6)


@pytest.mark.parametrize("model", [None, Ridge()], ids=repr)
@pytest.mark.parametrize("method", FIVE)
@pytest.mark.one_case_in(4)
def test_no_square_matrix_of_the_columns_is_made(method, model):
    # Python's own objects take about 8 kB a column, so p must be well above 1,000.
    p, method = 2000, {"jab": pc.JaB(12), "cv_plus": pc.CVPlus(2)}.get(method, method)
    train, new = frames(20, p)
    tracemalloc.start()
    try:
        fit = answers(train, new, model=model, method=method)[1]
        fit.coefficients()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * p**2


def test_ridge_needs_no_refits_though_every_leverage_is_nearly_one():
    train, _ = frames(20, 200)
    assert (
        train.conformal.jackknife_plus("y ~ .", model=Ridge(1e-3)).summary()["n_fits"].item() == 1
    )
