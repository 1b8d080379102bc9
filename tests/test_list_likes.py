"""Wherever a list is taken, so is a tuple, an array, a Series, an Index or a pandas array."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.linear_model import Ridge

import pdconformal as pc
from tests.common import FORMULA, sample

TRAIN = sample(80).assign(h=np.repeat(["u", "v"], 40), site=np.arange(80) % 20)
TRAIN["y"] += 5 * np.sin(TRAIN["site"])  # so that a mixed model has something to find
NEW = sample(4, seed=1, start=100).assign(h="u")
FIT = TRAIN.conformal.fit(FORMULA, method="split")
RESULT = FIT.predict()
RESAMPLES = np.random.default_rng(0).integers(80, size=(25, 80)).tolist()


def objects(values):
    return np.fromiter(values, dtype=object)


LIST_LIKES = {
    "tuple": tuple,
    "array": np.array,
    "array of objects": objects,
    "Series": lambda values: pd.Series(values, index=np.arange(len(values))[::-1] + 1000),
    "Index": lambda values: pd.Index(values, tupleize_cols=False),
    "pandas array": lambda values: pd.Series(values).convert_dtypes().array,
    "Categorical": lambda values: pd.Categorical(values, list(dict.fromkeys(values))),
}


def predict(method="split", **options):
    return TRAIN.conformal.fit(FORMULA, method=method, **options).predict(NEW)


def compare(formula=FORMULA, methods="split", **options):
    study = TRAIN.conformal.compare(formula, methods=methods, repeats=1, **options)
    return study.drop(columns="seconds")


def simulate(**options):
    options = {"n": 80, "methods": "split", "repeats": 1, "n_test": 10} | options
    return pc.simulate(lambda rows, rng: sample(rows), FORMULA, **options).drop(columns="seconds")


def spline(knots):
    return TRAIN.conformal.split("y ~ ns(x1, knots=knots)", new_data=NEW)


def member(levels):
    return TRAIN.conformal.split("y ~ I(g %in% levels)")


def reordered(levels):
    return TRAIN.conformal.fit("y ~ factor(g, levels=levels)").coefficients()


def cut(breaks):
    return TRAIN.conformal.split("y ~ cut(x1, breaks)", new_data=NEW)


def mixed(columns):
    return predict(model=pc.Statsmodels(sm.MixedLM, groups="site", exog_re=columns))


def estimator(**settings):
    X = TRAIN[["x1", "g", "h"]]
    fitted = pc.ConformalRegressor(method="split", **settings).fit(X, TRAIN["y"])
    return fitted.predict_interval(NEW[X.columns])


def array_estimator(y=None, sample_weight=None):
    y = TRAIN["y"] if y is None else y
    fitted = pc.ConformalRegressor(method="split").fit(TRAIN[["x1"]].to_numpy(), y, sample_weight)
    return fitted.predict_interval(NEW[["x1"]].to_numpy())


def explored(by):
    explorer = TRAIN.conformal.explore(FORMULA, method="split", by=by[:], alpha=0.3)
    return eval(explorer.code)


CALLS = {
    "alpha": (lambda v: predict(alpha=v), [0.1, 0.2]),
    "alpha of predict": (lambda v: FIT.predict(NEW, alpha=v), [0.1, 0.2]),
    "alpha of sets": (lambda v: FIT.sets(NEW, alpha=v), [0.1, 0.2]),
    "by": (lambda v: predict(by=v, alpha=0.3), ["g", "h"]),
    "by one": (lambda v: predict(by=v, alpha=0.3), ["g"]),
    "by class": (lambda v: TRAIN.conformal.split("h ~ x1", by=v, alpha=0.3), ["h", "g"]),
    "clip": (lambda v: predict(clip=v), [-20, 20]),
    "calibration": (lambda v: predict(pc.Split(v)), [True, False] * 40),
    "folds": (lambda v: predict(pc.CVPlus(v)), list("abcd") * 20),
    "grid": (lambda v: predict(pc.Full(v), model=sm.RLM), [0.0, 5.0]),
    "resamples": (lambda v: predict(pc.JaB(v)), [tuple(rows) for rows in RESAMPLES]),
    "new_data": (lambda v: FIT.predict({"x1": v, "x2": 0}).reset_index()["lower"], [1.5, 2.5]),
    "levels": (lambda v: FIT.quantiles(NEW, v), [0.2, 0.5]),
    "coverage by names": (lambda v: RESULT.coverage(by=v), ["g", "h"]),
    "coverage by one name": (lambda v: RESULT.coverage(by=v), ["g"]),
    "coverage by values": (lambda v: RESULT.coverage(by=v)["coverage"], ["p", "q"] * 40),
    "frame's coverage": (lambda v: RESULT.copy().conformal.coverage("y", by=v), ["g", "h"]),
    "formulas": (compare, ["y ~ x1", FORMULA]),
    "methods": (lambda v: compare(methods=v), ["split", "full"]),
    "method settings": (lambda v: compare(methods=v), [pc.CVPlus(2), pc.CVPlus(3)]),
    "models": (lambda v: compare(model=v), [Ridge(1), Ridge(2)]),
    "scores": (lambda v: compare(score=v), ["absolute", "signed"]),
    "study by": (lambda v: compare(by=v, alpha=0.4), ["g", "h"]),
    "study folds": (lambda v: compare(methods=pc.CVPlus(v)), list("abcd") * 20),
    "choose_folds": (
        lambda v: TRAIN.conformal.choose_folds(FORMULA, folds=v, repeats=1)["mean_width"],
        [2, 3],
    ),
    "sizes": (lambda v: simulate(n=v), [40, 60]),
    "knots": (spline, [-0.5, 0.5]),
    "%in%": (member, ["a", "z"]),
    "factor levels": (reordered, ["b", "a"]),
    "breaks": (cut, [-9, 0, 9]),
    "statsmodels columns": (mixed, ["Intercept"]),
    "estimator by": (lambda v: estimator(by=v, alpha=0.3), ["g", "h"]),
    "estimator y": (array_estimator, TRAIN["y"].tolist()),
    "estimator weights": (lambda v: array_estimator(sample_weight=v), TRAIN["w"].tolist()),
    "explorer": (explored, ["g", "h"]),
}


@pytest.mark.parametrize("name", CALLS)
def test_it_gives_what_the_list_gives(name):
    call, values = CALLS[name]
    expected = pd.DataFrame(call(values))
    for kind, convert in LIST_LIKES.items():
        pd.testing.assert_frame_equal(pd.DataFrame(call(convert(values))), expected, obj=kind)


@pytest.mark.parametrize("values", [TRAIN["g"], TRAIN["g"].to_numpy(), TRAIN[["g"]] == "a"])
def test_a_value_for_each_row_is_not_taken_for_names(values):
    with pytest.raises(pc.ConformalError, match="Add the values to the frame"):
        predict(by=values)
