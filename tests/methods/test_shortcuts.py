"""Closed forms and shared factorisations against real refits, on awkward data."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.ensemble import BaggingRegressor, ExtraTreesRegressor, RandomForestRegressor
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.pipeline import make_pipeline

import pdconformal as pc
from tests import literal
from tests.common import (
    COLUMNS,
    ENDS,
    FIVE,
    FORMULA,
    assert_close,
    assert_is_the_set,
    infinite_bounds_allowed,
    sample,
)


@st.composite
def awkward(draw):
    """A few rows, with any of: ties, an outlier in x or y, collinear columns, a lone dummy."""
    n, p = draw(st.integers(3, 14)), draw(st.integers(1, 5))
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    table = rng.normal(size=(n + 2, p + 1))
    if draw(st.booleans()):
        table = table.round()
    table[0, 0] += draw(st.sampled_from([0, 0, 30, 1e4]))
    table[1, p] += draw(st.sampled_from([0, 0, 1e3]))
    if p > 1 and draw(st.booleans()):
        table[:, 1] = 2 * table[:, 0]
    if p > 2 and (lone := draw(st.integers(0, 2))):
        table[:, 2] = np.isin(np.arange(n + 2), [2, n][:lone] if draw(st.booleans()) else [1, 2])
    columns = [f"x{j}" for j in range(p)]
    frame = pd.DataFrame(table, columns=[*columns, "y"])
    frame["w"] = rng.uniform(0.2, 5, n + 2) if draw(st.booleans()) else 1.0
    return frame.iloc[:n], frame.iloc[n:], columns


CASES = {
    "case": awkward(),
    "alpha": st.sampled_from([0.1, 0.25, 1 / 3, 0.5]),
    "penalty": st.sampled_from([0, 0, 0.5]),
    "signed": st.booleans(),
}


def set_up(case, penalty, signed, method):
    train, test, columns = case
    fit = train.conformal.fit(
        "y ~ " + " + ".join(columns),
        method=method,
        model=Ridge(alpha=penalty) if penalty else None,
        score="signed" if signed else "absolute",
        sample_weight="w",
    )
    data, new = (literal.Data.of(frame, columns, "w") for frame in (train, test))
    rows = np.arange(len(train))
    problems = [(data, new.take([j])) for j in range(2)]
    problems += [(data.take(rows != i), data.take([i])) for i in rows]
    return fit, pd.concat([test, train]), problems, lambda d: literal.least_squares(d, penalty)


@given(**CASES)
@settings(max_examples=120)
@infinite_bounds_allowed()
def test_jackknife_plus_equals_refits(case, alpha, penalty, signed):
    fit, rows, problems, solve = set_up(case, penalty, signed, "jackknife_plus")
    result, rule = fit.predict(rows, alpha), literal.Rule(alpha, signed)
    for (data, new), (_, found) in zip(problems, result.iterrows(), strict=True):
        pairs = literal.by_folds(data, np.arange(len(data.y)), literal.plain(solve))
        lower, upper = literal.plus(data, pairs, new, rule)
        assert_close(found["pred"], solve(data)(new.X)[0], 1e-5)
        if np.isnan(found["lower"]):
            assert lower > upper - 1e-5
        else:
            assert_close(found[ENDS], [lower, upper], 1e-5)


@given(**CASES)
@settings(max_examples=120)
@infinite_bounds_allowed()
def test_full_equals_refits(case, alpha, penalty, signed):
    fit, rows, problems, solve = set_up(case, penalty, signed, "full")
    sets, rule = fit.sets(rows, alpha), literal.Rule(alpha, signed)
    for (data, new), label in zip(problems, rows.index, strict=True):
        assert_is_the_set(
            sets.loc[[label]],
            lambda y, d=data, n=new: literal.full_accepts(d, solve, n, rule, y),
            around=[-4321.1, -3.21, 0.123, 2.34, 5432.1],
            step=1e-3,
        )


@given(**CASES, seed=st.integers(0, 99))
@settings(max_examples=60)
@infinite_bounds_allowed()
def test_resample_fits_from_one_factorisation_equal_refits(case, alpha, penalty, signed, seed):
    n = len(case[0])
    resamples = list(np.random.default_rng(seed).integers(n, size=(12, n)))
    fit, rows, problems, solve = set_up(case, penalty, signed, pc.JaB(resamples))
    data, result = problems[0][0], fit.predict(rows.head(2), alpha)
    models = [literal.plain(solve)(data.take(drawn)) for drawn in resamples]
    pairs = literal.by_resamples(range(n), resamples, models, "mean")
    for (_, new), (_, found) in zip(problems, result.iterrows(), strict=False):
        lower, upper = literal.plus(data, pairs, new, literal.Rule(alpha, signed))
        if np.isnan(found["lower"]):
            assert lower > upper - 1e-5
        else:
            assert_close(found[ENDS], [lower, upper], 1e-5)


@pytest.mark.parametrize("method", FIVE)
@pytest.mark.parametrize("formula", [FORMULA, "y ~ bs(x1, df=5)"])
@pytest.mark.parametrize("value", [1e4, 1e7, 1e13, 9.97e36])
@pytest.mark.one_case_in(2)
def test_a_fill_value_leaves_its_own_rows_interval_alone(method, formula, value):
    frame = sample(60)
    filled = frame.assign(y=frame.y.where(frame.index != 4, value))
    a, b = (f.conformal.fit(formula, method=method).predict() for f in (frame, filled))
    assert_close(a.loc[4, ["pred", *ENDS]], b.loc[4, ["pred", *ENDS]], 1e-7)


@pytest.mark.parametrize("method", ["split", "jackknife_plus", "full"])
def test_a_steep_slope_does_not_change_the_width(method):
    train, test = sample(100), sample(50, 1, 100)
    a, b = (
        train.assign(y=train.y + k * train.x1)
        .conformal.fit(FORMULA, method=method)
        .predict(test.assign(y=test.y + k * test.x1))
        for k in (0, 1e10)
    )
    assert_close(a["width"], b["width"], 0.01)


def with_levels():
    """Levels with one, two and many rows."""
    frame = sample(24)
    return frame.assign(g=["one", "two", "two", *np.resize(["a", "b", "c"], 21)])


@pytest.mark.parametrize(
    "formula", ["y ~ x1 + g", "y ~ x1 * g", "y ~ 0 + g + x1", "y ~ g * I(x2 > 0)"]
)
@pytest.mark.one_case_in(2)
def test_rare_levels_equal_refits_and_ignore_names(formula):
    frame = with_levels()
    new = frame.head(6).drop(columns="y").assign(x1=0.3).rename(index=str)
    folds = pc.CVPlus(np.arange(24))
    # Cross-conformal has no closed form, and with one tail it is jackknife+.
    refits = frame.conformal.fit(formula, method=pc.CrossConformal(np.arange(24)), side="upper")
    closed = frame.conformal.fit(formula, method=folds, side="upper")
    assert (refits.predict(new).summary()["n_fits"].item()) == 25
    assert_close(closed.predict(new)["upper"], refits.predict(new)["upper"])
    own = closed.predict()
    for i in (1, 5):
        others = frame.drop(index=i).conformal.jackknife_plus(
            formula, new_data=frame.loc[[i]], side="upper"
        )
        assert_close(own.loc[[i], ["pred", "upper"]], others[["pred", "upper"]])
    renamed = frame.assign(g=frame["g"].map({"one": "A", "two": "B", "a": "z", "b": "y", "c": "x"}))
    for method in ("split", "full", "jackknife_plus", "cv_plus", "jab"):
        with infinite_bounds_allowed():
            a, b = (f.conformal.fit(formula, method=method).predict() for f in (frame, renamed))
        assert_close(a[["pred", *ENDS]], b[["pred", *ENDS]], 1e-7)


def test_an_unseen_level_gets_the_mean_over_the_seen_ones():
    frame = with_levels()
    rest = frame.iloc[1:].conformal.fit("y ~ x1 + g")
    seen = rest.predict({"x1": frame["x1"][0], "g": ["two", "a", "b", "c"]})["pred"]
    assert_close(frame.conformal.jackknife_plus("y ~ x1 + g")["pred"][0], seen.mean())


LEARNING = [
    "y ~ bs(x1, df=5)",
    "y ~ ns(x1, df=3) + poly(x2, 2)",
    "y ~ bs(x1, df=4) + ns(x2, df=2)",
    "y ~ scale(x1) * g",
    "y ~ center(x1):center(x2)",
    "y ~ cut(x1, 3)",
]


@pytest.mark.parametrize("formula", LEARNING)
@pytest.mark.parametrize("model", [None, Ridge(alpha=3)])
@pytest.mark.parametrize("digits", [1, 9])
@pytest.mark.one_case_in(6)
def test_terms_are_learned_again_in_each_refit(formula, model, digits):
    train, new = sample(30).round({"x1": digits}), sample(4, 1, 100).assign(x2=[0, 1, -1, 3.5])
    ends = []
    for i in train.index:
        rest = train.drop(index=i).conformal.fit(formula, method="naive", model=model)
        pred = rest.predict(pd.concat([train.loc[[i]], new]))["pred"].to_numpy()
        ends.append(pred[1:] + np.array([[-1], [1]]) * abs(train.y[i] - pred[0]))
    ends = np.sort(ends, axis=0)
    result = train.conformal.jackknife_plus(formula, new_data=new, model=model)
    assert_close(result[ENDS], np.column_stack([ends[2, 0], ends[27, 1]]), 1e-7)


@pytest.mark.parametrize("formula", LEARNING)
@pytest.mark.one_case_in(3)
def test_full_learns_terms_with_the_new_row(formula):
    train, new = sample(30), sample(5, 1, 100)
    result = train.conformal.full(formula, new_data=new, model=Ridge(alpha=3))
    for label in new.index:
        both = pd.concat([train, new.loc[[label]]])
        own = both.conformal.full(formula, model=Ridge(alpha=3))
        assert_close(result.loc[label, ENDS], own.loc[label, ENDS])


def test_spline_refits_share_a_few_factorisations():
    result = sample(400).conformal.jackknife_plus("y ~ bs(x1, df=5)", new_data={"x1": 0})
    assert result.summary()["n_fits"].item() < 15
    new = sample(30_000, 1, 10**6)
    result = sample(30_000).conformal.full("y ~ bs(x1, df=5)", new_data=new)
    assert result.summary()["n_fits"].item() < 25


@pytest.mark.parametrize(
    "ensemble",
    [
        RandomForestRegressor(30),
        ExtraTreesRegressor(30, bootstrap=True, max_samples=0.6),
        BaggingRegressor(LinearRegression(), 30, max_features=1),
    ],
)
@pytest.mark.one_case_in(3)
def test_jab_uses_the_members_of_one_ensemble(ensemble, monkeypatch):
    fitted, fit = [], type(ensemble).fit
    monkeypatch.setattr(type(ensemble), "fit", lambda s, *a: fitted.append(s) or fit(s, *a))
    train, test = sample(25), sample(3, 1, 100)
    result = train.conformal.jab(FORMULA, model=ensemble, new_data=test, alpha=0.2)
    result.predict()
    (forest,) = fitted
    features = getattr(forest, "estimators_features_", [[0, 1]] * len(forest))
    models = [
        literal.plain(lambda _, m=member, c=columns: lambda X: m.predict(X[:, c]))(None)
        for member, columns in zip(forest, features, strict=True)
    ]
    data, new = (literal.Data.of(frame, COLUMNS) for frame in (train, test))
    pairs = literal.by_resamples(range(25), forest.estimators_samples_, models, "mean")
    expected = [literal.plus(data, pairs, new.take([j]), literal.Rule(0.2)) for j in range(3)]
    assert_close(result[ENDS], expected)
    assert_close(result["pred"], forest.predict(new.X))


@infinite_bounds_allowed()
@pytest.mark.slow
def test_the_number_of_resamples_is_binomial():
    frame = sample(12)
    counts = [
        frame.conformal.jab(FORMULA, resamples=10, new_data={"x1": 0, "x2": 0}, random_state=seed)
        .summary()["n_fits"]
        .item()
        for seed in range(200)
    ]
    theta = (12 / 13) ** 12
    trials = int(10 / theta)
    assert np.mean(counts) == pytest.approx(trials * theta, abs=0.55)  # three standard errors
    assert np.var(counts) == pytest.approx(trials * theta * (1 - theta), rel=0.3)


class Peeks(RegressorMixin, BaseEstimator):
    """Takes weights, and yet looks at rows of weight zero."""

    def fit(self, X, y, sample_weight=None):
        self.level_ = y.mean()
        return self

    def predict(self, X):
        return np.full(len(X), self.level_)


def test_bagged_members_never_see_the_rows_that_they_omit():
    frame, model = sample(20), BaggingRegressor(Peeks(), 60)
    moved = frame.assign(y=frame.y + 100 * (frame.index == 3))
    a, b = (f.conformal.jab(FORMULA, model=model).loc[3, ENDS] for f in (frame, moved))
    assert_close(a, b)


@pytest.mark.parametrize(
    "model, formula",
    [
        (make_pipeline(RandomForestRegressor(2)), FORMULA),
        (RandomForestRegressor(2, bootstrap=False), FORMULA),
        (RandomForestRegressor(2), "y ~ bs(x1, df=4)"),
    ],
)
@infinite_bounds_allowed()
def test_other_ensembles_are_resampled(model, formula):
    result = sample(20).conformal.jab(formula, model=model, resamples=12)
    assert result.summary()["n_fits"].item() > 3
