"""The scikit-learn estimators: its own checks, its tools, and the same numbers as the accessor."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Lasso, LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils.estimator_checks import check_estimator

import pdconformal as pc
from pdconformal.methods import METHODS

BOUNDS = ["lower", "upper"]


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.uniform(1, 3, 90), "y": rng.normal(size=90)})
    frame["g"] = rng.choice(["a", "b"], 90)
    frame["target"] = 2 * frame["x"] + frame["y"] + (frame["g"] == "a") + rng.normal(size=90)
    return frame.set_axis([f"row {k}" for k in range(90)])


def parts(frame, columns=("x", "y", "g")):
    return frame[list(columns)][:70], frame["target"][:70], frame[list(columns)][70:]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "estimator", [pc.ConformalRegressor(), pc.ConformalClassifier(method=pc.CVPlus(2))], ids=repr
)
def test_scikit_learns_checks_pass_with_no_exception(estimator):
    results = check_estimator(estimator, on_fail=None)
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []
    assert sum(r["status"] == "passed" for r in results) > 40


def test_tab_completion_offers_them_though_they_are_imported_on_first_use():
    assert {"ConformalRegressor", "ConformalClassifier"} <= set(dir(pc)) - set(vars(pc))


@pytest.mark.parametrize(
    ("method", "model"),
    [
        *((name, None) for name in METHODS),
        *((m, DecisionTreeRegressor(max_depth=2)) for m in (pc.CVPlus(3), pc.Full(4), pc.JaB(10))),
    ],
    ids=repr,
)
def test_it_gives_the_accessors_numbers(frame, method, model):
    X, y, new = parts(frame[:73])
    options = {"model": model, "method": method, "alpha": 0.3}
    regressor = pc.ConformalRegressor(formula="~ log(x) + y + g", **options).fit(X, y)
    fit = X.assign(target=y).conformal.fit("target ~ log(x) + y + g", **options)
    expected = fit.predict(new)
    pd.testing.assert_frame_equal(regressor.predict_interval(new), expected[BOUNDS])
    np.testing.assert_allclose(regressor.predict(new), expected["pred"])


def test_every_option_reaches_the_fit(frame):
    frame = frame.assign(w=frame["x"], subject=np.arange(90) // 2)
    X, y, new = parts(frame, ["x", "g", "subject"])
    options = {"side": "upper", "by": "g", "cluster": "subject", "clip": (-9, 99), "alpha": 0.3}
    options |= {"method": "split", "missing": "impute", "random_state": 5}
    regressor = pc.ConformalRegressor(conformity_score="scaled", **options)
    regressor.fit(X, y, sample_weight=frame["w"][:70])
    fit = frame[:70].conformal.fit("target ~ x + g", score="scaled", sample_weight="w", **options)
    found = regressor.predict_interval(new, alpha=[0.2, 0.4])
    pd.testing.assert_frame_equal(found, fit.predict(new, [0.2, 0.4])[["alpha", *BOUNDS]])


@pytest.mark.parametrize(
    ("convert", "columns"),
    [
        (pd.DataFrame.to_numpy, ["x", "y"]),
        (pd.DataFrame.to_numpy, ["x", "y", "g"]),
        (lambda X: X.to_numpy().tolist(), ["x", "y", "g"]),
        (lambda X: sparse.csr_array(X.to_numpy()), ["x", "y"]),
        (lambda X: X.set_axis(range(3), axis=1), ["x", "y", "g"]),
        (lambda X: pl.DataFrame(X.to_dict("list")), ["x", "y", "g"]),
    ],
    ids=["array", "objects", "lists", "sparse", "numbered", "polars"],
)
def test_every_container_gives_the_same_intervals(frame, convert, columns):
    X, y, new = parts(frame, columns)
    before = X.copy()
    expected = pc.ConformalRegressor().fit(X, y).predict_interval(new)
    regressor = pc.ConformalRegressor().fit(convert(X), pl.Series(y.to_numpy()))
    regressor = pickle.loads(pickle.dumps(regressor))
    np.testing.assert_allclose(regressor.predict_interval(convert(new)), expected)
    pd.testing.assert_frame_equal(X, before)


def test_training_rows_are_held_out_of_intervals_but_not_of_predictions(frame):
    X, y, _ = parts(frame, ["x", "y"])
    regressor = pc.ConformalRegressor(method="jackknife_plus").fit(X, y)
    own = frame[:70].conformal.jackknife_plus("target ~ x + y")
    pd.testing.assert_frame_equal(regressor.predict_interval(X), own[BOUNDS])
    np.testing.assert_allclose(regressor.predict(X), LinearRegression().fit(X, y).predict(X))


def test_predict_makes_no_fits_and_a_gap_gives_nan(frame):
    fits = []

    class Counted(DecisionTreeRegressor):
        def fit(self, X, y):
            fits.append(len(y))
            return super().fit(X, y)

    X, y, new = parts(frame)
    regressor = pc.ConformalRegressor(Counted(), "full", missing="drop").fit(X, y)
    fits.clear()
    found = regressor.predict(new.assign(x=new["x"].mask(new.index == "row 71")))
    assert not fits
    assert np.flatnonzero(np.isnan(found)).tolist() == [1]


def test_it_works_in_scikit_learns_tools(frame):
    X, y, new = parts(frame)
    encode = make_column_transformer((OneHotEncoder(), ["g"]), remainder=StandardScaler())
    ours, plain = (
        make_pipeline(clone(encode), m) for m in (pc.ConformalRegressor(Ridge()), Ridge())
    )
    np.testing.assert_allclose(
        cross_val_score(ours, X, y, cv=3), cross_val_score(plain, X, y, cv=3)
    )

    grid = {"conformalregressor__model__alpha": [1e4, 0.1]}
    best = GridSearchCV(ours, grid, cv=2).fit(X, y).best_estimator_
    assert best[-1].model.alpha == 0.1
    bounds = best[-1].predict_interval(best[:-1].transform(new))
    assert (bounds["lower"] < best.predict(new)).all() and (
        best.predict(new) < bounds["upper"]
    ).all()


@pytest.mark.parametrize("model", [Lasso(0.1), RandomForestRegressor(20)])
def test_predictions_agree_with_the_fit_under_shortcuts(frame, model):
    X, y, new = parts(frame)
    regressor = pc.ConformalRegressor(model).fit(X, y)
    np.testing.assert_allclose(regressor.predict(new), regressor.fit_.predict(new)["pred"])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"formula": "log(target) ~ x"}, "right-hand side only"),
        ({"formula": "x + options"}, "'options', which is not a column"),
        ({"model": LogisticRegression()}, "ConformalClassifier"),
        ({"alpha": 90}, "alpha=0.1"),
    ],
)
def test_bad_parameters_are_refused_by_fit(frame, options, words):
    regressor = pc.ConformalRegressor(**options)
    with pytest.raises(pc.ConformalError, match=words):
        regressor.fit(*parts(frame)[:2])


def labelled(frame, names=("low", "mid", "high")):
    X, y, new = parts(frame, ["x", "g"])
    return X, pd.Series(np.array(names)[pd.qcut(y, 3, labels=False)], X.index), new


@pytest.mark.parametrize(
    "options",
    [
        {"method": "split", "by": "y"},
        {"method": pc.CVPlus(3), "score": "cumulative", "model": LogisticRegression()},
        {"method": pc.JaB(15)},
        {"method": "full"},
    ],
    ids=repr,
)
@pytest.mark.parametrize("names", [("low", "mid", "high"), (7, -1, 3)])
def test_the_classifier_gives_the_accessors_sets(frame, options, names):
    X, y, new = labelled(frame, names)
    new = new[:5]
    expected = X.assign(y=y).conformal.fit("factor(y) ~ x + g", **options).predict(new, alpha=0.3)
    renamed = {"conformity_score" if key == "score" else key: v for key, v in options.items()}
    classifier = pc.ConformalClassifier(**renamed).fit(X, y)
    sets = classifier.predict_set(new, alpha=0.3)
    assert list(sets.columns) == list(classifier.classes_) == sorted(names)
    assert set(sets.dtypes) == {np.dtype(bool)} and sets.index.equals(new.index)
    assert [set(sets.columns[row]) for row in sets.to_numpy()] == [*map(set, expected["labels"])]
    assert classifier.predict(new).tolist() == expected["pred"].tolist()
    pd.testing.assert_frame_equal(classifier.predict_set(new, [0.4, 0.3]).loc[0.3], sets)


def test_the_classifier_works_in_scikit_learns_tools(frame):
    X, y, _ = labelled(frame)
    X = pl.DataFrame({"x": X["x"].to_numpy()})
    ours = pc.ConformalClassifier(LogisticRegression(), "split")
    grid = {"conformalclassifier__model__class_weight": [{y.iloc[0]: 1000}, None]}
    search = GridSearchCV(make_pipeline(StandardScaler(), ours), grid, scoring="neg_log_loss", cv=2)
    assert search.fit(X, y).best_params_ == {"conformalclassifier__model__class_weight": None}
    scores = (
        cross_val_score(model, X, y, cv=2, scoring="neg_log_loss")
        for model in (ours.set_params(method=pc.CVPlus(2)), LogisticRegression())
    )
    np.testing.assert_allclose(*scores)


def test_a_fitted_classifier_keeps_the_classes_that_calibration_lacks(frame):
    X, y, new = labelled(frame)
    model = LogisticRegression().fit(X[["x"]][:35], y[:35])
    rest = y[35:][y[35:] != "low"]
    classifier = pc.ConformalClassifier(model, pc.Split(prefit=True)).fit(
        X.loc[rest.index, ["x"]], rest
    )
    assert list(classifier.classes_) == ["high", "low", "mid"]
    np.testing.assert_allclose(
        classifier.predict_proba(new[["x"]]), model.predict_proba(new[["x"]])
    )


def test_a_row_that_the_classifier_cannot_take_is_not_passed_off_as_an_answer(frame):
    X, y, new = labelled(frame)
    classifier, new = pc.ConformalClassifier(method="split").fit(X, y), new[:1].assign(x=np.nan)
    assert np.isnan(classifier.predict_proba(new)).all()
    with pytest.warns(pc.ConformalWarning, match="1 row.*every label"):
        assert classifier.predict_set(new).all(axis=None)
    with pytest.warns(pc.ConformalWarning, match="commonest"):
        assert classifier.predict(new).tolist() == [y.mode()[0]]
    with pytest.raises(pc.ConformalError, match="not a classifier"):
        pc.ConformalClassifier(Ridge()).fit(X, y)


class Fussy(Ridge):
    def predict(self, X):
        if np.max(X) > 100:
            raise OverflowError("too large")
        return super().predict(X)


def test_a_row_that_the_model_fails_on_does_not_stop_the_others(frame):
    X, y, new = parts(frame, ["x"])
    regressor = pc.ConformalRegressor(Fussy(), "split").fit(X, y)
    new, fit = new.assign(x=[1e3, *new["x"][1:]]), regressor.fit_
    for ask in (
        regressor.predict,
        lambda rows: fit.p_values(rows.assign(y=4.0)),
        lambda rows: fit.sets(rows)["lower"],
    ):
        with pytest.warns(pc.ConformalWarning, match="cannot predict 1 row"):
            found = np.asarray(ask(new))
        assert np.isnan(found[0])
        np.testing.assert_allclose(found[1:], ask(new[1:]))


@pytest.mark.parametrize("kind", [pc.ConformalRegressor, pc.ConformalClassifier])
def test_the_guarantee_excepts_steps_in_front_also_when_it_is_loaded(kind, tmp_path):
    X = np.random.default_rng(0).normal(size=(60, 3))
    pipeline = make_pipeline(StandardScaler(), kind(method="split")).fit(X, X[:, 0] > 0)
    fit = pipeline[-1].fit_
    fit.save(tmp_path / "fit.conformal")
    rebuilt = pc.load(tmp_path / "fit.conformal", objects={"model": None})
    for each in fit, pc.load(tmp_path / "fit.conformal"), rebuilt:
        assert "no step in front of this estimator" in " ".join(repr(each).split())
        assert "no step in front" in each.predict().summary()["note"].item()
    frame = pd.DataFrame(X, columns=["y", "a", "b"])
    assert "no step" not in frame.conformal.split("y ~ .").summary()["note"].item()
